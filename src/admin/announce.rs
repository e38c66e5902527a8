//! Tells a webhook of each record that needs a person. The record itself says whether that is due,
//! claimed or done, so restarts and replicas agree, and no call waits for any of it.

use std::sync::Arc;
use std::time::Duration;

use http::header;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::{Endpoint, notice};
use crate::drain::Drain;
use crate::execution::Engine;
use crate::journal::Filter;
use crate::operation::{Announcement, Id, Proof, Record, Status};
use crate::telemetry;

pub(super) struct Webhook {
    pub endpoint: Endpoint,
    pub slack: bool,
    /// The console's URL.
    pub console: String,
}

struct Announcer {
    webhook: Webhook,
    engine: Arc<Engine>,
    drain: Drain,
    senders: Arc<Semaphore>,
}

pub(super) async fn run(webhook: Webhook, engine: Arc<Engine>, drain: Drain) {
    let announcer = Arc::new(Announcer {
        webhook,
        engine,
        drain,
        senders: Arc::new(Semaphore::new(SENDERS)),
    });
    // By status, or each replica would read all the calls that the others have in flight.
    let mut queues = [(Status::PendingApproval, None), (Status::Unknown, None)];
    loop {
        // One more round after the drain begins, for an agent that ends with its last call.
        let last = announcer.drain.is_stopping();
        for (status, older) in &mut queues {
            // Two pages however many records wait: the newest, and the next of the rest.
            let rest = announcer.announce_page(*status, None).await;
            *older = match older.or(rest) {
                Some(before) => announcer.announce_page(*status, Some(before)).await,
                None => None,
            };
        }
        if last {
            return;
        }
        announcer.pause(ROUND).await;
    }
}

impl Announcer {
    /// Returns where the next page begins, if there may be one.
    async fn announce_page(self: &Arc<Self>, status: Status, before: Option<Id>) -> Option<Id> {
        let journal = self.engine.journal();
        let filter = Filter {
            status: Some(status),
            needs_sweeping: true,
            before,
            limit: PAGE,
            ..Filter::default()
        };
        let mut records = journal.scan(&filter).await.ok()?;
        let next = records.get(PAGE - 1).map(|last| last.id);
        let now = journal.now();
        records.retain_mut(|copy| copy.claim_announcement(now, CLAIM));
        for id in records.iter().rev().map(|record| record.id) {
            let turn = tokio::select! {
                biased;
                turn = self.senders.clone().acquire_owned() => turn,
                () = self.drain.stopping() => return None,
            };
            let claim = |record: &mut Record, now| {
                let claimed = record.claim_announcement(now, CLAIM);
                (claimed, claimed)
            };
            if let Some((record, true)) = journal.update(id, claim).await.ok()? {
                let announcer = self.clone();
                self.drain.spawn(async move {
                    announcer.deliver(record).await;
                    drop(turn);
                });
            }
        }
        next
    }

    /// Tries while the claim lasts. After that it lapses, and the record is claimed afresh.
    async fn deliver(&self, mut record: Record) {
        let journal = self.engine.journal();
        let (id, claim) = (record.id, record.announcement);
        let Announcement::Claimed(until) = claim else {
            return;
        };
        let mut backoff = Duration::from_millis(500);
        let ending = loop {
            let sent = self.send(&Proof::of(&record, journal.now())).await;
            telemetry::announced(sent.is_ok());
            let Err((why, wait)) = sent else {
                break Announcement::Done;
            };
            tracing::warn!(%id, "the webhook was not notified, and will be tried again: {why}");
            self.pause(backoff.max(wait).min(CLAIM)).await;
            backoff *= 3;
            if self.drain.is_stopping() {
                break Announcement::Due;
            }
            let latest = journal.get(id).await.ok().flatten();
            let now = journal.now();
            match latest.filter(|it| it.announcement == claim && it.needs_person(now)) {
                Some(latest) if now + PATIENCE * 2 < until => record = latest,
                _ => return,
            }
        };
        let end = |record: &mut Record, _| {
            let ours = record.announcement == claim;
            if ours {
                record.announcement = ending;
            }
            (ours, ())
        };
        if let Err(error) = journal.update(id, end).await {
            tracing::warn!(%id, "a notification may be sent again: {error}");
        }
    }

    /// A failure comes with how long the webhook asked us to wait.
    async fn send(&self, proof: &Proof) -> Result<(), (String, Duration)> {
        let webhook = &self.webhook;
        let link = format!("{}/executions/{}", webhook.console, proof.execution_id);
        let body = match webhook.slack {
            true => notice::slack(proof, &link),
            false => notice::plain(proof, &link),
        };
        let exchange = async {
            let request = (webhook.endpoint.post())
                .header(header::CONTENT_TYPE, "application/json")
                .header(header::USER_AGENT, "onceward")
                .header("idempotency-key", notice::event_id(proof))
                .body(body.to_string().into())?;
            let upstream = self.engine.upstream();
            let answer = webhook.endpoint.fetch(upstream, request, PATIENCE, 1 << 20);
            answer.await
        };
        let answer = (exchange.await).map_err(|error| (format!("{error:#}"), Duration::ZERO))?;
        if answer.status().is_success() {
            return Ok(());
        }
        let wait = answer.headers().get(header::RETRY_AFTER);
        let seconds = wait.and_then(|value| value.to_str().ok()?.parse().ok());
        let wait = Duration::from_secs(seconds.unwrap_or(0));
        Err((format!("it answered {}", answer.status()), wait))
    }

    async fn pause(&self, time: Duration) {
        tokio::select! {
            () = sleep(time) => {}
            () = self.drain.stopping() => {}
        }
    }
}

const ROUND: Duration = Duration::from_secs(1);
const PAGE: usize = 100;
const SENDERS: usize = 8;
const CLAIM: Duration = Duration::from_secs(45);
const PATIENCE: Duration = Duration::from_secs(10);
