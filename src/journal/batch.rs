//! Group commit: the writes that arrive together share one sync.

use std::sync::Arc;

use foldhash::HashSet;
use tokio::sync::{mpsc, oneshot};

use super::store::{Error, Store, Write};
use super::watch::Watchers;
use crate::operation::Expect;

pub(super) struct Batcher(mpsc::UnboundedSender<Job>);

type Reply = oneshot::Sender<Result<(), Error>>;
type Job = (Write, Reply);

impl Batcher {
    /// The queue needs no bound of its own: each call has one write in it at most.
    pub fn start(store: Arc<dyn Store>, watchers: Arc<Watchers>) -> Self {
        let (jobs, queue) = mpsc::unbounded_channel();
        tokio::spawn(run(store, watchers, queue));
        Self(jobs)
    }

    pub async fn submit(&self, write: Write) -> Result<(), Error> {
        let (reply, result) = oneshot::channel();
        let _ = self.0.send((write, reply));
        result
            .await
            .unwrap_or_else(|_| Err(Error::from_cause("its writer has stopped")))
    }
}

async fn run(
    store: Arc<dyn Store>,
    watchers: Arc<Watchers>,
    mut queue: mpsc::UnboundedReceiver<Job>,
) {
    let mut jobs = Vec::new();
    while queue.recv_many(&mut jobs, BATCH).await > 0 {
        // A sync costs as much for one write as for many, so let the calls that can run catch up.
        while jobs.len() < BATCH {
            tokio::task::yield_now().await;
            if queue.is_empty() {
                break;
            }
            let room = BATCH - jobs.len();
            queue.recv_many(&mut jobs, room).await;
        }
        let (jobs, rivals) = split_rivals(&mut jobs);
        let ids: Vec<_> = jobs.iter().map(|(write, _)| write.facets.id).collect();
        let (writes, replies): (Vec<_>, Vec<_>) = jobs.into_iter().unzip();
        let began = std::time::Instant::now();
        let results = store.apply(writes).await;
        crate::telemetry::journal_synced(began.elapsed());
        for ((id, reply), result) in ids.into_iter().zip(replies).zip(results) {
            if result.is_ok() {
                watchers.stir(id);
            }
            let _ = reply.send(result);
        }
        // Only now, so that what they read again includes the write that they lost to.
        for reply in rivals {
            let _ = reply.send(Err(Error::Conflict));
        }
    }
}

/// Sets aside each write that wants a record or a contested key of an earlier one in the batch.
fn split_rivals(jobs: &mut Vec<Job>) -> (Vec<Job>, Vec<Reply>) {
    let (mut records, mut keys) = (HashSet::default(), HashSet::default());
    records.reserve(jobs.len());
    keys.reserve(jobs.len() * 3);
    let (mut first, mut rivals) = (Vec::with_capacity(jobs.len()), Vec::new());
    for (write, reply) in jobs.drain(..) {
        let mut contested = write
            .claims
            .iter()
            .filter(|claim| claim.expect != Expect::Anyone);
        if contested.any(|claim| keys.contains(&claim.key)) || !records.insert(write.facets.id) {
            rivals.push(reply);
        } else {
            keys.extend(write.claims.iter().map(|claim| claim.key));
            first.push((write, reply));
        }
    }
    (first, rivals)
}

const BATCH: usize = 256;
