//! The one writer: it checks and commits batches, moves them from the log into sled, and seals the
//! tail. The index changes only after a sync.

use std::sync::Arc;

use parking_lot::RwLockReadGuard;

use super::disk::Area;
use super::frame::{self, Claimed, Entry, Frame};
use super::log::Log;
use super::segment::Segment;
use super::{Shared, retention};
use crate::call::Digest;
use crate::journal::Error;
use crate::journal::store::Write;
use crate::operation::{Expect, Holder, Id, Time};

pub(super) struct Writer {
    pub shared: Arc<Shared>,
    log: Log,
    batch: Frame,
    /// Resolved records that only the log holds, and their size.
    finished: (Vec<Id>, usize),
    /// Something was committed since the last round of tidying.
    pub busy: bool,
    pub retention: retention::Progress,
}

impl Writer {
    pub fn new(shared: Arc<Shared>, log: Log) -> Self {
        Self {
            shared,
            log,
            batch: Frame::default(),
            finished: Default::default(),
            busy: false,
            retention: Default::default(),
        }
    }

    pub fn apply(&mut self, batch: Vec<Write>) -> Result<Vec<Result<(), Error>>, Error> {
        self.shared.disk.health()?;
        self.make_room(batch.len())?;
        let room = self.shared.disk.has_room();
        let results: Vec<_> = batch.iter().map(|write| self.check(write, &room)).collect();
        let accepted = batch
            .into_iter()
            .zip(&results)
            .filter(|(_, result)| result.is_ok());
        self.append(accepted.map(|(write, _)| {
            let claimed = write
                .claims
                .iter()
                .map(|claim| (claim.key, write.facets.version))
                .collect();
            (write, claimed)
        }))?;
        Ok(results)
    }

    fn check(&self, write: &Write, room: &Result<(), Error>) -> Result<(), Error> {
        let (index, disk) = (self.shared.index.read(), &self.shared.disk);
        if write.expected == 0 {
            room.clone()?;
        }
        if index
            .row(disk, write.facets.id)?
            .map_or(0, |row| row.version)
            != write.expected
        {
            return Err(Error::Conflict);
        }
        for claim in write
            .claims
            .iter()
            .filter(|claim| claim.expect != Expect::Anyone)
        {
            if !claim.expect.allows(index.holder(disk, claim.key)?) {
                return Err(Error::Conflict);
            }
        }
        Ok(())
    }

    pub fn append(&mut self, writes: impl Iterator<Item = (Write, Claimed)>) -> Result<(), Error> {
        let writes: Vec<_> = writes.collect();
        if writes.is_empty() {
            return Ok(());
        }
        self.batch.0.clear();
        self.batch.0.shrink_to(ROOM);
        for (write, claimed) in &writes {
            self.batch.push(&Entry {
                id: write.facets.id,
                claimed: claimed.clone(),
                record: &write.bytes,
            })?;
        }
        if !self.log.has_room(&self.batch.0) {
            self.checkpoint()?;
        }
        let Shared { disk, index, .. } = &*self.shared;
        disk.health()?;
        self.log
            .commit(&self.batch.0)
            .map_err(|error| disk.fail(error))?;
        self.busy = true;
        let mut index = index.write();
        for (write, claimed) in writes {
            if write.facets.needed_until != Time::NEVER {
                self.finished.0.push(write.facets.id);
                self.finished.1 += write.bytes.len();
            }
            index.add_logged(&write.facets, claimed, write.bytes);
        }
        Ok(())
    }

    /// Hands finished records to sled while they are still in the processor's cache. sled writes
    /// them out in the background, which leaves a checkpoint little to wait for.
    pub fn spill(&mut self) -> Result<(), Error> {
        if self.finished.1 < frame::ENOUGH {
            return Ok(());
        }
        let (ids, _) = std::mem::take(&mut self.finished);
        self.frame(ids)
    }

    /// Makes sled hold all that the log does, on stable storage, so that the log can be reused.
    pub fn checkpoint(&mut self) -> Result<(), Error> {
        let Shared { disk, index, .. } = &*self.shared;
        let ids = index.read().tail.logged.keys().copied().collect();
        self.frame(ids)?;
        self.finished = Default::default();
        let frames = index.read().tail.frames.clone();
        if frames.end != self.log.follows() {
            disk.checkpoint(&frames)?;
            self.log
                .rewind(frames.end)
                .map_err(|error| disk.fail(error))?;
        }
        Ok(())
    }

    /// Moves the latest versions of logged records into frames.
    fn frame(&self, mut ids: Vec<Id>) -> Result<(), Error> {
        let Shared { disk, index, .. } = &*self.shared;
        ids.sort_unstable();
        ids.dedup();
        let mut rest = ids.as_slice();
        while !rest.is_empty() {
            let (mut frame, mut taken) = (Frame::with_room(), 0);
            let tail = RwLockReadGuard::map(index.read(), |index| &index.tail);
            while let Some(&id) = rest.get(taken)
                && frame.0.len() < frame::LARGEST
            {
                taken += 1;
                let Some((record, claimed)) = tail.logged.get(&id) else {
                    continue;
                };
                // Entries lose their order here, so each keeps only the keys that it still holds.
                let held = |&(key, stamp): &(Digest, u32)| {
                    tail.keys.get(&key) == Some(&Holder { id, stamp })
                };
                frame.push(&Entry {
                    id,
                    claimed: claimed.iter().copied().filter(held).collect(),
                    record,
                })?;
            }
            let number = tail.frames.end;
            drop(tail);
            frame.write(disk, number)?;
            index.write().tail.framed(&rest[..taken]);
            rest = &rest[taken..];
        }
        Ok(())
    }

    /// Seals the tail if it cannot take this many more rows.
    pub fn make_room(&mut self, rows: usize) -> Result<(), Error> {
        let is_full = {
            let tail = &self.shared.index.read().tail;
            tail.rows.len() + rows > TAIL_ROWS || tail.bytes >= TAIL_BYTES
        };
        if is_full { self.seal() } else { Ok(()) }
    }

    /// Turns the tail into a segment.
    pub fn seal(&mut self) -> Result<(), Error> {
        self.checkpoint()?;
        let Shared { disk, index, clock } = &*self.shared;
        let mut unresolved = Vec::new();
        let (segment, frames) = {
            let index = index.read();
            if index.tail.rows.is_empty() {
                return Ok(());
            }
            let rows = index.unresolved.values();
            rows.for_each(|row| row.write(&mut unresolved));
            let segment = Segment::write(disk, &index.tail, clock.now())?;
            (segment, index.tail.frames.clone())
        };
        disk.put(Area::Unresolved, frames.end, &unresolved)?;
        disk.checkpoint(&(frames.end..frames.end))?;
        disk.remove(Area::Unresolved, 0..frames.end, usize::MAX)?;
        let mut index = index.write();
        index.segments.push(Arc::new(segment));
        let tail = &mut index.tail;
        (tail.frames, tail.since, tail.bytes) = (frames.end..frames.end, None, 0);
        tail.rows.clear();
        tail.keys.clear();
        Ok(())
    }
}

/// Just under a size at which the tail's tables would double.
const TAIL_ROWS: usize = if cfg!(test) { 40 } else { 28_000 };
const TAIL_BYTES: usize = 64 << 20;
/// Of the buffer that is kept between batches.
const ROOM: usize = 256 << 10;
