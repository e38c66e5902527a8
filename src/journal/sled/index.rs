//! Finds the latest version of a record and the holder of a key: in the tail, then in the segments
//! from the newest. The tail includes what only the log holds.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::disk::{Area, Disk, damaged};
use super::frame::{Claimed, Frame};
use super::segment::{Row, Segment};
use crate::call::Digest;
use crate::journal::store::Facets;
use crate::journal::{Error, format};
use crate::operation::{Holder, Id, Record, Time};

#[derive(Default)]
pub(super) struct Index {
    /// Oldest first.
    pub segments: Vec<Arc<Segment>>,
    pub tail: Tail,
    /// Few, and asked for all the time.
    pub unresolved: BTreeMap<Id, Row>,
}

#[derive(Default)]
pub(super) struct Tail {
    pub frames: std::ops::Range<u64>,
    pub rows: HashMap<Id, Row>,
    pub keys: HashMap<Digest, Holder>,
    /// The latest versions that are in no frame yet, and the keys that they claimed meanwhile.
    pub logged: HashMap<Id, (Vec<u8>, Claimed)>,
    /// When its oldest version was made.
    pub since: Option<Time>,
    /// What a restart would have to read.
    pub bytes: usize,
}

impl Tail {
    /// Notes that the next frame has been written, with these logged records.
    pub fn framed(&mut self, ids: &[Id]) {
        for id in ids {
            if let Some(((bytes, _), row)) = self.logged.remove(id).zip(self.rows.get_mut(id)) {
                row.frame = self.frames.end;
                self.bytes += bytes.len();
            }
        }
        self.frames.end += 1;
    }
}

impl Index {
    pub fn recover(disk: &Disk) -> Result<Self, Error> {
        let frames = disk.tail()?;
        let start = frames.start;
        // A segment that was being written is written anew, perhaps with other pages.
        for area in [Area::Header, Area::Rows, Area::Keys] {
            disk.remove(area, start..u64::MAX, usize::MAX)?;
        }
        disk.remove(Area::Unresolved, start + 1..u64::MAX, usize::MAX)?;
        let mut index = Self::default();
        let mut next = disk.next_number(Area::Header, 0)?.unwrap_or(start);
        while next < start {
            next = match Segment::read(disk, next)? {
                Some(segment) => {
                    let end = segment.end;
                    index.segments.push(Arc::new(segment));
                    end
                }
                // The oldest was being dropped.
                None if index.segments.is_empty() => {
                    disk.next_number(Area::Header, next + 1)?.unwrap_or(start)
                }
                None => return Err(damaged("part of its index is missing")),
            };
        }
        let unresolved = disk.get(Area::Unresolved, start)?.unwrap_or_default();
        index.unresolved = Row::read_all(&unresolved)
            .map(|row| (row.id, row))
            .collect();
        for number in frames.clone() {
            let frame = Frame::read(disk, number)?.ok_or_else(|| damaged("a frame is missing"))?;
            for entry in frame.entries() {
                let entry = entry?;
                let facets = Facets::of(&format::decode(entry.record)?);
                index.add(&facets, &entry.claimed, number);
                index.tail.bytes += entry.record.len();
            }
        }
        // What no checkpoint covers is still in the log.
        disk.remove(Area::Frame, frames.end..u64::MAX, usize::MAX)?;
        index.tail.frames = frames;
        Ok(index)
    }

    /// Takes in what the log holds, at a restart.
    pub fn replay(&mut self, logged: &Frame) -> Result<(), Error> {
        for entry in logged.entries() {
            let entry = entry?;
            let facets = Facets::of(&format::decode(entry.record)?);
            self.add_logged(&facets, entry.claimed, entry.record.to_vec());
        }
        Ok(())
    }

    pub fn add_logged(&mut self, facets: &Facets, claimed: Claimed, bytes: Vec<u8>) {
        self.add(facets, &claimed, IN_LOG);
        let (latest, keys) = self.tail.logged.entry(facets.id).or_default();
        *latest = bytes;
        keys.extend(claimed);
    }

    fn add(&mut self, facets: &Facets, claimed: &Claimed, frame: u64) {
        let (id, row, tail) = (facets.id, Row::new(facets, frame), &mut self.tail);
        tail.rows.insert(id, row);
        tail.keys.extend(
            claimed
                .iter()
                .map(|&(key, stamp)| (key, Holder { id, stamp })),
        );
        for key in &facets.releases {
            if tail.keys.get(key).is_some_and(|holder| holder.id == id) {
                tail.keys.remove(key);
            }
        }
        tail.since.get_or_insert(facets.updated);
        match row.is_unresolved() {
            true => self.unresolved.insert(id, row),
            false => self.unresolved.remove(&id),
        };
    }

    pub fn holder(&self, disk: &Disk, key: Digest) -> Result<Option<Holder>, Error> {
        match self.tail.keys.get(&key) {
            Some(holder) => Ok(Some(*holder)),
            None => self.newest_of(|segment| segment.holder(disk, key)),
        }
    }

    pub fn row(&self, disk: &Disk, id: Id) -> Result<Option<Row>, Error> {
        match self.tail.rows.get(&id) {
            Some(row) => Ok(Some(*row)),
            None => self.newest_of(|segment| segment.row(disk, id)),
        }
    }

    /// Whether a record in this segment has a later version.
    pub fn has_newer(&self, disk: &Disk, than: &Segment, id: Id) -> Result<bool, Error> {
        let later = |segment: &Segment| match segment.start > than.start {
            true => segment.row(disk, id),
            false => Ok(None),
        };
        Ok(self.tail.rows.contains_key(&id) || self.newest_of(later)?.is_some())
    }

    pub fn record(&self, disk: &Disk, id: Id) -> Result<Option<Record>, Error> {
        if let Some((bytes, _)) = self.tail.logged.get(&id) {
            return format::decode(bytes).map(Some);
        }
        self.row(disk, id)?
            .map(|row| Frame::record(disk, row.frame, id))
            .transpose()
    }

    fn newest_of<T>(
        &self,
        look: impl Fn(&Segment) -> Result<Option<T>, Error>,
    ) -> Result<Option<T>, Error> {
        self.segments
            .iter()
            .rev()
            .find_map(|segment| look(segment).transpose())
            .transpose()
    }
}

/// The frame of a row that has none yet.
const IN_LOG: u64 = u64::MAX;
