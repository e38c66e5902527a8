//! The journal on PostgreSQL, shared by any number of replicas.
//!
//! Each request is one statement. A replica has four in flight at most: a batch of saves, a batch
//! of reads, a renewal of its lease, and a listing or other chore.

mod address;
mod clock;
mod pool;
mod presence;
mod read;
mod save;
mod scan;
mod schema;
mod tls;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use tokio_postgres::Row;
use tokio_postgres::types::Type;
use tokio_util::task::AbortOnDropHandle;

use self::address::Address;
use self::pool::{Param, Pool};
use self::presence::Presence;
use self::read::Reader;
use super::store::{Error, Store, Tally, Write};
use super::{Filter, Lease};
use crate::call::Digest;
use crate::operation::{Held, Id, Record, Sender, Status, Time};

/// Succeeds while the database is out of reach, so that other traffic flows. Nothing is read or
/// written until its format and secret have been checked.
pub(super) async fn open(
    url: &str,
    roots: &[PathBuf],
    seal: &str,
) -> anyhow::Result<Arc<dyn Store>> {
    let opened = async { Presence::join(Pool::new(Address::parse(url, roots)?), seal).await };
    let presence = Arc::new(opened.await.context("cannot open the PostgreSQL journal")?);
    Ok(Arc::new(Postgres {
        reader: Reader::start(presence.clone()),
        _heartbeat: AbortOnDropHandle::new(tokio::spawn(presence.clone().keep_alive())),
        presence,
        chores: tokio::sync::Mutex::default(),
    }))
}

struct Postgres {
    presence: Arc<Presence>,
    reader: Reader,
    /// They take turns on one connection, so that they never hold up a call.
    chores: tokio::sync::Mutex<()>,
    _heartbeat: AbortOnDropHandle<()>,
}

impl Postgres {
    async fn chore(&self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>, Error> {
        let _turn = self.chores.lock().await;
        Ok(self.presence.pool()?.query(sql, params).await?)
    }
}

#[async_trait]
impl Store for Postgres {
    fn now(&self) -> Time {
        self.presence.now()
    }

    fn sender(&self) -> Sender {
        self.presence.sender()
    }

    fn lease(&self, sender: Sender) -> Option<Lease> {
        self.presence.lease(sender)
    }

    async fn dead(&self, senders: Vec<Sender>) -> Result<Vec<Sender>, Error> {
        self.reader.dead(senders).await
    }

    async fn get(&self, id: Id) -> Result<Option<Record>, Error> {
        self.reader.get(id).await
    }

    async fn find(&self, keys: &[Digest]) -> Result<Vec<Held>, Error> {
        self.reader.find(keys).await
    }

    async fn apply(&self, batch: Vec<Write>) -> Vec<Result<(), Error>> {
        save::apply(&self.presence, &batch).await
    }

    async fn scan(&self, filter: &Filter, retention: Duration) -> Result<Vec<Record>, Error> {
        scan::scan(self, filter, retention).await
    }

    async fn tally(&self, status: Status) -> Result<Tally, Error> {
        let params: [Param; 1] = [(&(status as i16), Type::INT2)];
        let rows = self.chore("SELECT * FROM onceward.tally($1)", &params);
        let rows = rows.await?;
        Ok(Tally {
            count: pool::cell::<i64>(&rows, 0)?.cast_unsigned(),
            oldest: pool::cell::<Option<i64>>(&rows, 1)?.map(|time| Time(time.cast_unsigned())),
        })
    }

    async fn prune(&self, retention: Duration) -> Result<bool, Error> {
        self.presence.keep_for(retention);
        for done in 0..SLICES {
            let params: [Param; 3] = [
                (&self.now().0.cast_signed(), Type::INT8),
                (&micros(retention), Type::INT8),
                (&SLICE, Type::INT4),
            ];
            let rows = self.chore("SELECT onceward.prune($1, $2, $3)", &params);
            match pool::cell(&rows.await?, 0)? {
                None => return Ok(done > 0),
                Some(false) => break,
                Some(true) => {}
            }
        }
        Ok(true)
    }

    /// `LISTEN` would need a session of its own for each replica.
    fn poll_interval(&self) -> Option<Duration> {
        Some(Duration::from_millis(100))
    }

    fn health(&self) -> Result<(), Error> {
        self.presence.pool().map(drop)
    }

    async fn size(&self) -> Result<u64, Error> {
        let sql = "SELECT pg_total_relation_size('onceward.records') \
                   + pg_total_relation_size('onceward.keys')";
        Ok(pool::cell::<i64>(&self.chore(sql, &[]).await?, 0)?.cast_unsigned())
    }

    async fn close(&self) {
        self.presence.close().await;
    }
}

fn micros(span: Duration) -> i64 {
    (Time(0) + span).0.cast_signed()
}

/// What listings know of a text. Two texts may share one, so the record has the last word.
fn tag(text: &str) -> i32 {
    let hash = blake3::hash(text.as_bytes());
    i32::from_be_bytes(std::array::from_fn(|at| hash.as_bytes()[at]))
}

/// Records that one transaction of retention looks at.
const SLICE: i32 = if cfg!(test) { 40 } else { 1000 };
/// A backlog is left for the next call after this many, so that the caller's other duties go on.
const SLICES: usize = 50;
