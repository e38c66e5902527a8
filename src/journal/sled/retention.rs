//! The writer's chores: retiring old segments, and tidying up while nothing is being committed.

use std::time::{Duration, Instant};

use super::disk::Area;
use super::frame::Claimed;
use super::index::Index;
use super::segment::Segment;
use super::writer::Writer;
use crate::journal::Error;
use crate::journal::store::Write;
use crate::operation::{Id, Record, Time};

#[derive(Default)]
pub(super) struct Progress {
    /// How far the oldest segment has been searched for records to keep.
    reached: Option<Id>,
    /// Every value below this frame is gone.
    cleared: u64,
}

impl Writer {
    /// Works for as long as commits have had since its last turn. Dropping a record costs less than
    /// making it, so this keeps up with batches of any size. Returns when it paused, if there is more.
    pub fn take_turn(
        &mut self,
        retention: Duration,
        now: Time,
        paused: Instant,
    ) -> Result<Option<Instant>, Error> {
        let (began, share) = (Instant::now(), paused.elapsed());
        while self.tidy(retention, now)? {
            if began.elapsed() >= share {
                return Ok(Some(Instant::now()));
            }
        }
        Ok(None)
    }

    /// Does one short slice of retention's work. Returns whether there is more.
    fn tidy(&mut self, retention: Duration, now: Time) -> Result<bool, Error> {
        let shared = self.shared.clone();
        let disk = &shared.disk;
        let (since, oldest, floor) = {
            let index = shared.index.read();
            let oldest = index.segments.first().cloned();
            let floor = oldest
                .as_ref()
                .map_or(index.tail.frames.start, |oldest| oldest.start);
            (index.tail.since, oldest, floor)
        };
        if self.retention.cleared < floor {
            for area in [Area::Header, Area::Rows, Area::Keys, Area::Frame] {
                if disk.remove(area, 0..floor, SLICE)? {
                    return Ok(true);
                }
            }
            self.retention.cleared = floor;
        }
        // Segments go in order: a later one may hold the newer version of a record in an earlier.
        if let Some(oldest) = oldest {
            let due = oldest.sealed + retention;
            if now > oldest.half_life.clamp(due, due + LONGEST_DELAY) {
                return self.retire(&oldest, retention).map(|()| true);
            }
        }
        if since.is_some_and(|since| now.since(since) > (retention / 4).max(SHORTEST_TAIL)) {
            self.seal()?;
        } else if !std::mem::take(&mut self.busy) {
            self.checkpoint()?;
        }
        Ok(false)
    }

    /// Copies forward what one page of the segment still needs, or drops it after its last page.
    fn retire(&mut self, segment: &Segment, retention: Duration) -> Result<(), Error> {
        let shared = self.shared.clone();
        let (disk, now) = (&shared.disk, shared.clock.now());
        let rows = segment.rows_before(disk, self.retention.reached)?;
        let Some(last) = rows.last() else {
            disk.remove(Area::Header, segment.start..segment.end, usize::MAX)?;
            shared.index.write().segments.remove(0);
            self.retention.reached = None;
            return Ok(());
        };
        let mut kept = Vec::new();
        for row in &rows {
            let index = shared.index.read();
            // A newer version elsewhere may still owe its keys to this segment.
            if now > row.needed_until() && !index.has_newer(disk, segment, row.id)? {
                continue;
            }
            let Some(record) = index.record(disk, row.id)? else {
                continue;
            };
            if now <= record.expiry(retention) {
                kept.push((
                    Write::new(&record, 0, Vec::new())?,
                    self.held_by(&record, &index)?,
                ));
            }
        }
        self.append(kept.into_iter())?;
        self.retention.reached = Some(last.id);
        self.make_room(0)
    }

    fn held_by(&self, record: &Record, index: &Index) -> Result<Claimed, Error> {
        let mut claimed = Claimed::new();
        for &key in record.keys.iter().chain(&record.open_keys) {
            let holder = index.holder(&self.shared.disk, key)?;
            claimed.extend(
                holder
                    .filter(|holder| holder.id == record.id)
                    .map(|it| (key, it.stamp)),
            );
        }
        Ok(claimed)
    }
}

const SHORTEST_TAIL: Duration = Duration::from_millis(if cfg!(test) { 1 } else { 1000 });
/// Waiting for most of a segment to expire saves copying, but holds up the segments after it.
const LONGEST_DELAY: Duration = Duration::from_secs(if cfg!(test) { 0 } else { 24 * 3600 });
const SLICE: usize = 128;
