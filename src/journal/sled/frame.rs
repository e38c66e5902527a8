//! A frame: versions of records, and the keys that they claimed. In sled it is compressed.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::disk::{Area, Disk, damaged};
use crate::call::Digest;
use crate::journal::{Error, format};
use crate::operation::{Id, Record};

/// Keys, each with its holder's stamp.
pub(super) type Claimed = SmallVec<[(Digest, u32); 4]>;

#[derive(Serialize, Deserialize)]
pub(super) struct Entry<'a> {
    pub id: Id,
    pub claimed: Claimed,
    #[serde(serialize_with = "as_bytes")]
    pub record: &'a [u8],
}

fn as_bytes<S: serde::Serializer>(bytes: &&[u8], to: S) -> Result<S::Ok, S::Error> {
    to.serialize_bytes(bytes)
}

#[derive(Default)]
pub(super) struct Frame(pub Vec<u8>);

/// Bytes that make a frame worth compressing.
pub(super) const ENOUGH: usize = if cfg!(test) { 1 << 10 } else { 32 << 10 };
/// No entry is added past this, since reading one record means unpacking its whole frame.
pub(super) const LARGEST: usize = ENOUGH + ENOUGH / 2;

impl Frame {
    pub fn with_room() -> Self {
        Self(Vec::with_capacity(LARGEST))
    }

    pub fn push(&mut self, entry: &Entry) -> Result<(), Error> {
        postcard::to_io(entry, &mut self.0)
            .map(drop)
            .map_err(Error::from_cause)
    }

    /// It is not stable until the next checkpoint.
    pub fn write(self, disk: &Disk, number: u64) -> Result<(), Error> {
        let packed = lz4_flex::block::compress_prepend_size(&self.0);
        // Large frames come in runs. The last two leaves may yet split, so this is the one after.
        if self.0.len() >= ENOUGH {
            disk.reserve(number + 3)?;
        }
        disk.put(Area::Frame, number, &packed)
    }

    pub fn read(disk: &Disk, number: u64) -> Result<Option<Self>, Error> {
        let Some(packed) = disk.get(Area::Frame, number)? else {
            return Ok(None);
        };
        lz4_flex::block::decompress_size_prepended(&packed)
            .map(Self)
            .map(Some)
            .map_err(damaged)
    }

    pub fn entries(&self) -> impl Iterator<Item = Result<Entry<'_>, Error>> {
        let mut rest = self.0.as_slice();
        std::iter::from_fn(move || {
            let bytes = Some(std::mem::take(&mut rest)).filter(|bytes| !bytes.is_empty())?;
            Some(
                postcard::take_from_bytes(bytes)
                    .map_err(damaged)
                    .map(|(entry, after)| {
                        rest = after;
                        entry
                    }),
            )
        })
    }

    pub fn record(disk: &Disk, number: u64, id: Id) -> Result<Record, Error> {
        let frame = Self::read(disk, number)?.unwrap_or_default();
        let entry = frame
            .entries()
            .find(|entry| entry.as_ref().map_or(true, |entry| entry.id == id));
        format::decode(entry.ok_or_else(|| damaged("a record is missing"))??.record)
    }
}
