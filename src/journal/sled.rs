//! The journal on sled.
//!
//! A group commit is made stable in a small *log*, and moved into sled by the next checkpoint. sled
//! is quick and small with few, ascending keys, and slow and large with many random ones. So it is
//! given compressed *frames* of records, which are found through an index of ours: recent frames
//! from memory (the *tail*), older ones from sorted, immutable *segments*. Retention drops whole
//! segments, after copying forward what is still needed.

mod disk;
mod frame;
mod index;
mod log;
mod retention;
mod scan;
mod segment;
#[cfg(test)]
mod tests;
mod worker;
mod writer;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use async_trait::async_trait;
use parking_lot::RwLock;

use self::disk::Disk;
use self::frame::Frame;
use self::index::Index;
use self::log::Log;
use self::worker::Worker;
use self::writer::Writer;
use super::clock::Clock;
use super::store::{Error, Store, Tally, Write};
use super::{Filter, Lease};
use crate::call::Digest;
use crate::operation::{Held, Id, Record, Sender, Status, Time};

pub(super) struct Sled {
    shared: Arc<Shared>,
    writer: Worker,
    sender: Sender,
}

struct Shared {
    disk: Disk,
    /// Holds only what is stable.
    index: RwLock<Index>,
    clock: Clock,
}

impl Sled {
    pub fn open(path: &Path, seal: &str) -> anyhow::Result<Self> {
        let (folder, seal) = (path.to_owned(), seal.to_owned());
        let (writer, shared) = Worker::start(move || recover(&folder, &seal))
            .with_context(|| format!("cannot open the journal {}", path.display()))?;
        Ok(Self {
            shared,
            writer,
            sender: Sender::new(rand::random()),
        })
    }
}

fn recover(path: &Path, seal: &str) -> anyhow::Result<(Writer, Arc<Shared>)> {
    let disk = Disk::open(path, seal)?;
    let mut index = Index::recover(&disk)?;
    let (log, logged) = Log::open(&path.join(disk::LOG), seal, index.tail.frames.end)?;
    index.replay(&Frame(logged))?;
    // A checkpoint that survived a crash only in the page cache must be stable before the log is
    // written over.
    disk.checkpoint(&index.tail.frames)?;
    let (index, clock) = (RwLock::new(index), Clock::set_to(SystemTime::now().into()));
    let shared = Arc::new(Shared { disk, index, clock });
    Ok((Writer::new(shared.clone(), log), shared))
}

#[async_trait]
impl Store for Sled {
    fn now(&self) -> Time {
        self.shared.clock.now()
    }

    fn sender(&self) -> Sender {
        self.sender
    }

    fn lease(&self, _: Sender) -> Option<Lease> {
        Some(Lease::default())
    }

    /// sled's lock admits one process, so every other sender has ended.
    async fn dead(&self, senders: Vec<Sender>) -> Result<Vec<Sender>, Error> {
        Ok(senders)
    }

    // Point reads stay on the caller's thread: nearly all are answered from memory, and a handover
    // would cost more than the rest.
    async fn get(&self, id: Id) -> Result<Option<Record>, Error> {
        self.shared.index.read().record(&self.shared.disk, id)
    }

    async fn find(&self, keys: &[Digest]) -> Result<Vec<Held>, Error> {
        let (index, disk) = (self.shared.index.read(), &self.shared.disk);
        let mut found: Vec<Held> = Vec::new();
        for &key in keys {
            let Some(holder) = index.holder(disk, key)? else {
                continue;
            };
            let record = match found.iter().find(|held| held.holder.id == holder.id) {
                Some(held) => Some(held.record.clone()),
                None => index.record(disk, holder.id)?,
            };
            let record = record.ok_or_else(|| disk::damaged("a key has lost its record"))?;
            found.push(Held {
                key,
                holder,
                record,
            });
        }
        Ok(found)
    }

    async fn apply(&self, batch: Vec<Write>) -> Vec<Result<(), Error>> {
        let count = batch.len();
        let results = self.writer.run(|writer| writer.apply(batch)).await;
        results.unwrap_or_else(|error| vec![Err(error); count])
    }

    async fn scan(&self, filter: &Filter, retention: Duration) -> Result<Vec<Record>, Error> {
        let (shared, filter) = (self.shared.clone(), filter.clone());
        let scanned = tokio::task::spawn_blocking(move || scan::scan(&shared, &filter, retention));
        scanned.await.map_err(Error::from_cause)?
    }

    async fn tally(&self, status: Status) -> Result<Tally, Error> {
        let index = self.shared.index.read();
        let mut rows = index
            .unresolved
            .values()
            .filter(|row| row.status == status as u8)
            .peekable();
        let oldest = rows.peek().map(|row| row.id.created());
        Ok(Tally {
            count: rows.count() as u64,
            oldest,
        })
    }

    async fn prune(&self, retention: Duration) -> Result<bool, Error> {
        // What this round copies forward waits for another, however short the retention.
        let now = self.now();
        let mut paused = Some(Instant::now());
        while let Some(since) = paused {
            let turn = move |writer: &mut Writer| writer.take_turn(retention, now, since);
            paused = self.writer.run(turn).await?;
        }
        Ok(true)
    }

    fn poll_interval(&self) -> Option<Duration> {
        None
    }

    fn health(&self) -> Result<(), Error> {
        self.writer.health()?;
        self.shared.disk.health()?;
        self.shared.disk.has_room()
    }

    async fn size(&self) -> Result<u64, Error> {
        self.shared.disk.size()
    }

    async fn close(&self) {
        // If this fails, the log still has it all.
        let _ = self.writer.run(Writer::checkpoint).await;
    }
}
