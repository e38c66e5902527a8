//! One suite for both stores. `cargo test` runs each test on sled, and lists its PostgreSQL twin as
//! ignored. `tests/postgres/run` runs the twins, and they fail if they are given no server.

mod contract;
mod database;
mod fixture;
mod model;
mod replicas;
mod transfer;

use std::time::{Duration, Instant};

use tempfile::TempDir;

use self::database::Database;
use super::{Filter, Journal, Location};
use crate::call::{Digest, Subject};
use crate::operation::{Claim, Expect, Id, Outcome, Record, State};
use crate::state::Secret;

macro_rules! on_both {
    ($($module:ident::$test:ident),* $(,)?) => {
        mod on_sled {$(
            #[tokio::test]
            async fn $test() {
                super::$module::$test(super::Place::folder()).await;
            }
        )*}
        mod on_postgres {$(
            #[tokio::test]
            #[ignore = "needs PostgreSQL: tests/postgres/run"]
            async fn $test() {
                super::$module::$test(super::Place::database().await).await;
            }
        )*}
    };
}

on_both![
    contract::a_save_needs_the_version_that_it_read,
    contract::a_claim_needs_the_holder_that_it_read,
    contract::one_of_many_rivals_wins,
    contract::writes_of_one_batch_may_share_an_uncontested_key,
    contract::any_text_and_a_large_answer_are_kept_and_found,
    contract::a_save_wakes_a_waiter,
    contract::retention_drops_only_what_is_not_needed,
    contract::a_record_that_is_needed_again_keeps_its_keys,
    contract::a_closed_sender_is_dead,
    contract::another_secret_is_refused,
    contract::a_newer_format_is_refused,
    fixture::a_journal_of_format_1_opens_whole,
    fixture::an_export_of_format_1_imports_whole,
    model::random_histories_agree_with_a_model,
    transfer::an_export_moves_to_sled_and_back_whole,
    transfer::an_interrupted_import_can_be_run_again,
    transfer::a_foreign_or_clashing_export_is_refused,
];

/// Somewhere for one journal, empty at first.
enum Place {
    Folder(TempDir),
    Database(Database),
}

impl Place {
    fn folder() -> Self {
        Self::Folder(TempDir::new().unwrap())
    }

    async fn database() -> Self {
        Self::Database(Database::create().await)
    }

    async fn open(&self) -> Journal {
        self.open_keeping(DAY).await
    }

    async fn open_keeping(&self, retention: Duration) -> Journal {
        let journal = self.try_open(SECRET, retention).await.unwrap();
        until("the journal to be available", async || {
            journal.health().is_ok()
        })
        .await;
        journal
    }

    async fn try_open(&self, secret: &str, retention: Duration) -> Result<Journal, String> {
        let secret = Secret::new(secret).unwrap();
        eventually("the last owner to let go", async || {
            let location = match self {
                Self::Folder(folder) => Location::Folder(folder.path()),
                Self::Database(database) => Location::Postgres(&database.url, &[]),
            };
            let opened = Journal::open(location, &secret, retention).await;
            let opened = opened.map_err(|error| format!("{error:#}"));
            let locked = matches!(&opened, Err(error) if error.contains("locked by another"));
            (!locked).then_some(opened)
        })
        .await
    }
}

async fn until(what: &str, mut check: impl AsyncFnMut() -> bool) {
    eventually(what, async || check().await.then_some(())).await;
}

async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(value) = check().await {
            return value;
        }
        assert!(began.elapsed().as_secs() < 60, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

fn key(number: u32) -> Digest {
    blake3::hash(&number.to_be_bytes()).into()
}

fn claim(number: u32, expect: Expect) -> Claim {
    let key = key(number);
    Claim { key, expect }
}

/// A record that answers to these keys.
fn record(id: Id, state: State, keys: &[u32]) -> Record {
    let subject = Subject {
        tool: "acme.charge".into(),
        ..Subject::default()
    };
    let mut record = Record::new(id, subject, state);
    record.keys = keys.iter().copied().map(key).collect();
    record
}

/// Saves a new record that takes its keys from nobody.
async fn add(journal: &Journal, mut record: Record) -> Record {
    let expect = Expect::Nobody;
    let claims = record.keys.iter().map(|&key| Claim { key, expect });
    let claims = claims.collect();
    journal.swap(&mut record, claims).await.unwrap();
    record
}

async fn holder_of(journal: &Journal, number: u32) -> Option<Id> {
    let found = journal.find(&[key(number)]).await.unwrap();
    found.first().map(|held| held.holder.id)
}

/// Every record that is still stored, expired or not, newest first.
async fn stored(journal: &Journal) -> Vec<Record> {
    let all = Filter {
        limit: usize::MAX,
        ..Filter::default()
    };
    journal.store.scan(&all, Duration::MAX).await.unwrap()
}

const FAILED: State = State::NotApplied {
    outcome: Outcome::Failed,
};
const SECRET: &str = "the secret of the journal's tests";
const OTHER_SECRET: &str = "the secret of another installation";
const DAY: Duration = Duration::from_secs(24 * 3600);
