//! The work that no request does: closing dead senders' attempts, expiring approvals, retention.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::Engine;
use crate::journal::{Error, Filter, Journal};

impl Engine {
    pub(super) async fn sweep(self: Arc<Self>) {
        let (mut failure, mut due) = (None, Instant::now());
        loop {
            let began = Instant::now();
            let round = async {
                self.meters.tidy();
                // Replicas take turns, or each would read what all the others have in flight.
                let swept = match self.journal.prune().await {
                    Ok(false) => Ok(()),
                    Ok(true) if began < due => Ok(()),
                    pruned => {
                        let reading = Instant::now();
                        let recovered = recover(&self.journal).await;
                        // Unknowns can pile up for weeks, and rereading them must stay cheap: a
                        // fiftieth of the time, or up to a fifth if that would leave them too long.
                        let took = reading.elapsed();
                        due = reading + LONGEST_PAUSE.min(took * 50).max(took * 5);
                        recovered.and(pruned.map(drop))
                    }
                };
                match (&failure, swept.and(self.journal.health()).err()) {
                    (known, Some(error)) if known.as_ref() != Some(&error) => {
                        tracing::error!(
                            "the journal is unavailable, so writes are refused: {error}"
                        );
                        failure = Some(error);
                    }
                    (Some(_), None) => {
                        tracing::info!("the journal is available again");
                        failure = None;
                    }
                    _ => {}
                }
                // A pause that grew with the round would leave more for the next, without end.
                tokio::time::sleep(PAUSE).await;
            };
            tokio::select! {
                () = round => {}
                () = self.drain.stopping() => return,
            }
        }
    }
}

/// Saves what time and dead senders have done to the unresolved records. Requests work this out
/// for themselves, so it is for operators and announcements.
pub async fn recover(journal: &Journal) -> Result<(), Error> {
    let mut filter = Filter {
        needs_sweeping: true,
        limit: PAGE,
        ..Filter::default()
    };
    loop {
        let mut page = journal.scan(&filter).await?;
        filter.before = page
            .last()
            .map(|last| last.id)
            .filter(|_| page.len() == PAGE);
        let mut senders: Vec<_> = page.iter().flat_map(|record| record.senders()).collect();
        senders.sort_unstable_by_key(|sender| sender.0);
        senders.dedup();
        let dead = journal.dead(senders).await?;
        page.retain_mut(|record| record.lapse(journal.now(), &dead));
        try_join_all(
            page.iter()
                .map(|record| journal.update(record.id, |_, _| (false, ()))),
        )
        .await?;
        if filter.before.is_none() {
            return Ok(());
        }
    }
}

const PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const PAGE: usize = 256;
