//! sled, made durable.
//!
//! On Linux it takes for stable what it has only written, and then reuses the space that this
//! freed. So its file is marked for synchronous writes, and is synced at each checkpoint. It writes
//! a large message, which may be a whole leaf of 17 values, to a file that it never syncs, so values
//! are kept small.

use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, bail, ensure};
#[cfg(target_os = "linux")]
use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};
use sled::IVec;

use super::log::Log;
use crate::journal::{Error, format};

pub(super) struct Disk {
    db: sled::Db,
    file: File,
    /// After a failed write or sync, nobody can say what the file holds until it is read anew.
    failure: OnceLock<String>,
}

/// The first byte of a key. A number follows: of the frame, or of the segment's first frame.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum Area {
    Frame = b'f',
    /// A segment's summary and filter.
    Header = b'h',
    Keys = b'k',
    Rows = b'r',
    /// The unresolved rows, as they were when the tail began.
    Unresolved = b'u',
}

/// The largest values. They keep a leaf well under sled's threshold, and small in its cache, which
/// holds 256 leaves whatever its capacity.
const PIECE: usize = 4096;
pub(super) const PAGE: usize = 2048;

impl Disk {
    pub fn open(path: &Path, seal: &str) -> anyhow::Result<Self> {
        // The log is made last, so a journal that has one was once whole.
        let made = path.join(LOG).exists();
        if made && fs::metadata(path.join("db")).map_or(true, |file| file.len() == 0) {
            bail!(damaged("its `db` file is missing or empty"));
        }
        let db = match sled::Config::new().path(path).cache_capacity(CACHE).open() {
            Ok(db) => db,
            // sled gives this case no kind of its own.
            Err(sled::Error::Io(error)) if error.to_string().contains("could not acquire lock") => {
                bail!("it is locked by another process: stop that one, or use another --state")
            }
            Err(sled::Error::Io(error)) if error.raw_os_error().is_some() => {
                return Err(error.into());
            }
            Err(error) => bail!(damaged(error)),
        };
        let file = File::open(path.join("db"))?;
        // Some file systems, such as tmpfs, have no such flag.
        #[cfg(target_os = "linux")]
        let _ = ioctl_getflags(&file).and_then(|flags| ioctl_setflags(&file, flags | IFlags::SYNC));
        match db.get(FORMAT)? {
            Some(stored) => {
                let (version, made_with) = postcard::from_bytes(&stored).map_err(damaged)?;
                format::admit(version, made_with, seal)?;
            }
            None if made || !db.is_empty() => bail!(damaged("it does not say its format")),
            None => {
                db.insert(FORMAT, postcard::to_stdvec(&(format::VERSION, seal))?)?;
                db.flush()?;
                file.sync_data()?;
            }
        }
        let disk = Self {
            db,
            file,
            failure: OnceLock::new(),
        };
        if !made {
            ensure!(
                disk.db.get(TAIL)?.is_none(),
                damaged("its `log` file is missing")
            );
            Log::create(&path.join(LOG))?;
            for name in ["conf", ".", ".."] {
                File::open(path.join(name))?
                    .sync_all()
                    .context("cannot sync its files")?;
            }
        }
        Ok(disk)
    }

    /// Puts everything written so far on stable storage, with the frames that now make the tail.
    /// Whatever lies beyond them is not part of the journal.
    pub fn checkpoint(&self, tail: &Range<u64>) -> Result<(), Error> {
        self.insert(TAIL, &postcard::to_stdvec(tail).map_err(Error::from_cause)?)?;
        self.db.flush().map_err(|error| self.fail(error))?;
        self.file.sync_data().map_err(|error| self.fail(error))
    }

    pub fn fail(&self, cause: impl std::fmt::Display) -> Error {
        let text =
            || format!("a write to its disk failed ({cause}): mend that, then restart Onceward");
        Error::Unavailable(self.failure.get_or_init(text).clone())
    }

    pub fn health(&self) -> Result<(), Error> {
        self.failure
            .get()
            .map_or(Ok(()), |failure| Err(Error::Unavailable(failure.clone())))
    }

    /// New operations stop short of a full disk, so that those under way can still be recorded,
    /// and service returns by itself when space does.
    pub fn has_room(&self) -> Result<(), Error> {
        let disk = rustix::fs::fstatvfs(&self.file).map_err(Error::from_cause)?;
        let (free, total) = (
            disk.f_bavail.saturating_mul(disk.f_frsize),
            disk.f_blocks.saturating_mul(disk.f_frsize),
        );
        match free >= RESERVE.min(total / 4) {
            true => Ok(()),
            false => Err(Error::Unavailable(format!(
                "its disk is full, with {} KiB of space left",
                free >> 10
            ))),
        }
    }

    pub fn size(&self) -> Result<u64, Error> {
        Ok(self.file.metadata().map_err(Error::from_cause)?.len())
    }

    /// As of the last checkpoint.
    pub fn tail(&self) -> Result<Range<u64>, Error> {
        let stored = self.db.get(TAIL).map_err(damaged)?;
        stored.map_or(Ok(0..0), |stored| {
            postcard::from_bytes(&stored).map_err(damaged)
        })
    }

    fn insert(&self, key: &[u8], value: &[u8]) -> Result<(), Error> {
        self.health()?;
        self.db
            .insert(key, value)
            .map_err(|error| self.fail(error))?;
        self.hasten_eviction(key)
    }

    /// Each of the 256 shards of sled's cache evicts only at every 64th use. These reads bring that
    /// round once a leaf, where a long run of values would otherwise leave several in each shard.
    fn hasten_eviction(&self, key: &[u8]) -> Result<(), Error> {
        (0..6)
            .try_for_each(|_| self.db.contains_key(key).map(drop))
            .map_err(damaged)
    }

    /// Stores bytes of any length, in pieces that each say whether another follows.
    pub fn put(&self, area: Area, number: u64, bytes: &[u8]) -> Result<(), Error> {
        let mut pieces = bytes.chunks(PIECE - 1).zip(0_u32..).peekable();
        while let Some((piece, index)) = pieces.next() {
            let value = [&[u8::from(pieces.peek().is_some())], piece].concat();
            self.insert(&key(area, number, &index.to_be_bytes()), &value)?;
        }
        Ok(())
    }

    /// Gives a frame that is yet to come a leaf of its own. sled writes every value of a leaf again
    /// when it splits, and again when it collects what that left, so leaves are split while empty.
    pub fn reserve(&self, frame: u64) -> Result<(), Error> {
        for index in 0..LEAF {
            let key = key(Area::Frame, frame, &index.to_be_bytes());
            self.db.insert(key, &[]).map_err(|error| self.fail(error))?;
        }
        Ok(())
    }

    /// `None` if it was never stored whole.
    pub fn get(&self, area: Area, number: u64) -> Result<Option<Vec<u8>>, Error> {
        let mut bytes = Vec::new();
        for index in 0_u32.. {
            let key = key(area, number, &index.to_be_bytes());
            let value = self.db.get(&key).map_err(damaged)?;
            if index >= 16 {
                self.hasten_eviction(&key)?;
            }
            let Some((more, piece)) = value.as_deref().and_then(<[u8]>::split_first) else {
                break;
            };
            bytes.extend_from_slice(piece);
            if *more == 0 {
                return Ok(Some(bytes));
            }
        }
        Ok(None)
    }

    /// Stores a page of sorted entries under the least of them.
    pub fn put_page(
        &self,
        area: Area,
        segment: u64,
        least: &[u8],
        page: &[u8],
    ) -> Result<(), Error> {
        self.insert(&key(area, segment, least), page)
    }

    /// The page that would hold `entry`.
    pub fn page(&self, area: Area, segment: u64, entry: &[u8]) -> Result<Option<IVec>, Error> {
        let page = self
            .db
            .range(key(area, segment, &[])..=key(area, segment, entry))
            .next_back();
        Ok(page.transpose().map_err(damaged)?.map(|(_, page)| page))
    }

    /// The first number in use at or after `from`.
    pub fn next_number(&self, area: Area, from: u64) -> Result<Option<u64>, Error> {
        let first = self
            .db
            .range(key(area, from, &[])..key(area, u64::MAX, &[]))
            .keys()
            .next();
        let number = |key: IVec| Some(u64::from_be_bytes(*key.get(1..)?.first_chunk()?));
        Ok(first.transpose().map_err(damaged)?.and_then(number))
    }

    /// Removes up to `limit` values in a range of numbers. Returns whether it reached the limit.
    pub fn remove(&self, area: Area, numbers: Range<u64>, limit: usize) -> Result<bool, Error> {
        let range = key(area, numbers.start, &[])..key(area, numbers.end, &[]);
        let keys: Result<Vec<_>, _> = self.db.range(range).keys().take(limit).collect();
        let keys = keys.map_err(damaged)?;
        for key in &keys {
            self.db.remove(key).map_err(|error| self.fail(error))?;
        }
        Ok(keys.len() == limit)
    }
}

fn key(area: Area, number: u64, rest: &[u8]) -> Vec<u8> {
    [&[area as u8][..], &number.to_be_bytes(), rest].concat()
}

pub(super) fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!(
        "it is damaged ({cause}). Restore it from a backup, or move it aside to start an empty \
         one, which will not know what was already done"
    ))
}

const FORMAT: &[u8] = b"\0format";
const TAIL: &[u8] = b"\0tail";
pub(super) const LOG: &str = "log";
/// The values that a leaf is left with when ascending keys split it.
const LEAF: u32 = 8;
const CACHE: u64 = 1 << 20;
const RESERVE: u64 = 32 << 20;
