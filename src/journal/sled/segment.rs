//! A segment: the sorted index of a run of frames. Only its summary and a filter of its keys stay
//! in memory, at about five bytes a record.

use serde::{Deserialize, Serialize};
use xorf::{BinaryFuse16, Filter};

use super::disk::{Area, Disk, PAGE, damaged};
use super::index::Tail;
use crate::call::Digest;
use crate::journal::Error;
use crate::journal::store::Facets;
use crate::operation::{Holder, Id, Time};

#[derive(Serialize, Deserialize)]
pub(super) struct Segment {
    /// Its first frame, which is also its name.
    pub start: u64,
    pub end: u64,
    pub oldest: Id,
    pub newest: Id,
    pub sealed: Time,
    /// When half of its records are no longer needed.
    pub half_life: Time,
    #[serde(with = "StoredFilter")]
    keys: BinaryFuse16,
}

/// The filter's own serialisation flattens a field, which postcard cannot do.
#[derive(Serialize, Deserialize)]
#[serde(remote = "BinaryFuse16")]
struct StoredFilter {
    descriptor: xorf::Descriptor,
    fingerprints: Box<[u16]>,
}

/// Where a record's latest version is, and enough of it to rule it out of a scan.
#[derive(Clone, Copy, Debug)]
pub(super) struct Row {
    pub id: Id,
    pub frame: u64,
    pub version: u32,
    /// Seconds since 1970.
    pub needed_until: u32,
    /// Of the tool, the agent, the workflow, the provider key and the caller's key.
    pub tags: [u16; 5],
    pub status: u8,
    pub needs_sweeping: bool,
}

const ROW: usize = 40;
const KEY: usize = 32;

impl Row {
    pub fn new(facets: &Facets, frame: u64) -> Self {
        let texts = [
            Some(&*facets.tool),
            facets.agent.as_deref(),
            facets.workflow.as_deref(),
            facets.key.as_deref(),
            facets.caller_key.as_deref(),
        ];
        Self {
            id: facets.id,
            frame,
            version: facets.version,
            needed_until: u32::try_from(facets.needed_until.0.div_ceil(1_000_000))
                .unwrap_or(u32::MAX),
            tags: texts.map(|text| text.map_or(0, tag)),
            status: facets.status as u8,
            needs_sweeping: facets.needs_sweeping,
        }
    }

    pub fn is_unresolved(&self) -> bool {
        self.needed_until == u32::MAX
    }

    pub fn needed_until(&self) -> Time {
        if self.is_unresolved() {
            Time::NEVER
        } else {
            Time(u64::from(self.needed_until) * 1_000_000)
        }
    }

    pub fn write(&self, to: &mut Vec<u8>) {
        to.extend(self.id.to_bytes());
        to.extend(self.frame.to_be_bytes());
        to.extend(self.version.to_be_bytes());
        to.extend(self.needed_until.to_be_bytes());
        to.extend(self.tags.iter().flat_map(|tag| tag.to_be_bytes()));
        to.extend([self.status, self.needs_sweeping.into()]);
    }

    pub fn read_all(page: &[u8]) -> impl DoubleEndedIterator<Item = Self> {
        page.as_chunks::<ROW>().0.iter().map(|row| Self {
            id: Id::from_bytes(part(row, 0)),
            frame: u64::from_be_bytes(part(row, 12)),
            version: u32::from_be_bytes(part(row, 20)),
            needed_until: u32::from_be_bytes(part(row, 24)),
            tags: std::array::from_fn(|at| u16::from_be_bytes(part(row, 28 + 2 * at))),
            status: row[38],
            needs_sweeping: row[39] != 0,
        })
    }
}

fn part<const N: usize, const M: usize>(bytes: &[u8; M], from: usize) -> [u8; N] {
    std::array::from_fn(|at| bytes[from + at])
}

/// Tags are stored, so this is a hash whose value no library can change: FNV-1a, folded.
pub(super) fn tag(text: &str) -> u16 {
    let step = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let hash = text.bytes().fold(0x811c_9dc5, step);
    (hash ^ (hash >> 16)) as u16
}

impl Segment {
    /// Writes the index of a tail, which must have a row and nothing that is only logged.
    pub fn write(disk: &Disk, tail: &Tail, sealed: Time) -> Result<Self, Error> {
        let frames = &tail.frames;
        // One after the other, since each takes megabytes.
        let (oldest, newest, half_life) = write_rows(disk, tail)?;
        let shorts = write_keys(disk, tail)?;
        let segment = Self {
            start: frames.start,
            end: frames.end,
            oldest,
            newest,
            sealed,
            half_life,
            keys: BinaryFuse16::try_from(&shorts).map_err(Error::from_cause)?,
        };
        disk.put(
            Area::Header,
            frames.start,
            &postcard::to_stdvec(&segment).map_err(Error::from_cause)?,
        )?;
        Ok(segment)
    }

    pub fn read(disk: &Disk, start: u64) -> Result<Option<Self>, Error> {
        let header = disk.get(Area::Header, start)?;
        header
            .map(|header| postcard::from_bytes(&header).map_err(damaged))
            .transpose()
    }

    pub fn holder(&self, disk: &Disk, key: Digest) -> Result<Option<Holder>, Error> {
        if !self.keys.contains(&key.short()) {
            return Ok(None);
        }
        let page = disk
            .page(Area::Keys, self.start, &key.0)?
            .unwrap_or_default();
        let entry = page
            .as_chunks::<KEY>()
            .0
            .iter()
            .find(|entry| entry.starts_with(&key.0));
        Ok(entry.map(|entry| Holder {
            id: Id::from_bytes(part(entry, 16)),
            stamp: u32::from_be_bytes(part(entry, 28)),
        }))
    }

    pub fn row(&self, disk: &Disk, id: Id) -> Result<Option<Row>, Error> {
        if id < self.oldest || id > self.newest {
            return Ok(None);
        }
        let page = disk
            .page(Area::Rows, self.start, &id.to_bytes())?
            .unwrap_or_default();
        Ok(Row::read_all(&page).find(|row| row.id == id))
    }

    /// The next rows below `before`, newest first. Empty once there are none.
    pub fn rows_before(&self, disk: &Disk, before: Option<Id>) -> Result<Vec<Row>, Error> {
        let last = match before {
            Some(id) if id <= self.oldest => return Ok(Vec::new()),
            Some(id) => id.previous(),
            None => self.newest,
        };
        let page = disk
            .page(Area::Rows, self.start, &last.to_bytes())?
            .unwrap_or_default();
        Ok(Row::read_all(&page)
            .rev()
            .filter(|row| row.id <= last)
            .collect())
    }
}

/// Returns the oldest and newest ids, and when half of the records are no longer needed.
fn write_rows(disk: &Disk, tail: &Tail) -> Result<(Id, Id, Time), Error> {
    let mut rows: Vec<_> = tail.rows.values().collect();
    let middle = rows.len() / 2;
    let (_, median, _) = rows.select_nth_unstable_by_key(middle, |row| row.needed_until);
    let half_life = median.needed_until();
    rows.sort_unstable_by_key(|row| (row.id.created(), row.id.random()));
    let mut page = Vec::with_capacity(PAGE);
    for rows in rows.chunks(PAGE / ROW) {
        page.clear();
        rows.iter().for_each(|row| row.write(&mut page));
        disk.put_page(Area::Rows, tail.frames.start, &rows[0].id.to_bytes(), &page)?;
    }
    let id = |row: Option<&&Row>| row.map(|row| row.id).unwrap_or_default();
    Ok((id(rows.first()), id(rows.last()), half_life))
}

/// Returns what to build their filter from.
fn write_keys(disk: &Disk, tail: &Tail) -> Result<Vec<u64>, Error> {
    let mut keys: Vec<_> = tail.keys.iter().map(|(key, it)| (*key, it)).collect();
    keys.sort_unstable_by_key(|(key, _)| u128::from_be_bytes(key.0));
    let mut page = Vec::with_capacity(PAGE);
    for keys in keys.chunks(PAGE / KEY) {
        page.clear();
        for (key, holder) in keys {
            page.extend(key.0);
            page.extend(holder.id.to_bytes());
            page.extend(holder.stamp.to_be_bytes());
        }
        disk.put_page(Area::Keys, tail.frames.start, &keys[0].0.0, &page)?;
    }
    // The filter needs distinct values, and cannot be built from very few.
    let shorts = keys.iter().map(|(key, _)| key.short());
    let mut shorts: Vec<_> = (0..16).chain(shorts).collect();
    shorts.sort_unstable();
    shorts.dedup();
    Ok(shorts)
}
