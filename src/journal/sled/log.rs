//! The commit log: a small file, overwritten in place, in which each group commit is made stable
//! before sled has it.
//!
//! A sync through sled wakes seven of its threads and grows its file, which costs several times
//! what this does. The log is reused once a checkpoint has moved its contents into sled. Each entry
//! names the checkpoint that it follows, so the two files also vouch for each other.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::disk::damaged;

pub(super) struct Log {
    file: File,
    /// Where the log last ended. It is written after each sync and never synced itself, so it is
    /// never ahead, and tells a last entry that was damaged from one that was torn.
    mark: File,
    /// Keyed, so that no text of an agent's can pass for an entry.
    key: [u8; 32],
    /// The checkpoint that new entries follow.
    follows: u64,
    end: usize,
    entry: Vec<u8>,
}

impl Log {
    /// Makes the file whole before it has its name, so that one which exists must be sound.
    pub fn create(path: &Path) -> io::Result<()> {
        let draft = path.with_extension("new");
        let file = File::create(&draft)?;
        // Written out, so that a commit changes no metadata and needs no space. A page at a time,
        // or the kernel may cache it in larger pieces and write a whole one at each sync.
        for offset in (0..SIZE).step_by(4096) {
            file.write_all_at(&[0; 4096], offset as u64)?;
        }
        file.write_all_at(MAGIC, 0)?;
        file.sync_all()?;
        std::fs::rename(draft, path)
    }

    /// Also returns what was committed after `checkpoint`, in order.
    pub fn open(path: &Path, seal: &str, checkpoint: u64) -> anyhow::Result<(Self, Vec<u8>)> {
        let mut file = File::options().read(true).write(true).open(path)?;
        // What survived a crash only in the page cache must be stable before anyone is told of it.
        file.sync_data()?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        anyhow::ensure!(
            bytes.len() >= SIZE && bytes.starts_with(MAGIC),
            damaged("its `log` file is not whole")
        );
        let key = blake3::derive_key("onceward 1 commit log", seal.as_bytes());
        let mut options = File::options();
        let mark = options
            .read(true)
            .write(true)
            .create(true)
            .open(path.with_file_name("mark"))?;
        let mut log = Self {
            file,
            mark,
            key,
            follows: checkpoint,
            end: SECTOR,
            entry: Vec::new(),
        };
        let (mut committed, mut offset, mut lost) = (Vec::new(), SECTOR, false);
        while offset < bytes.len() {
            let Some((follows, payload)) = log.read(&bytes[offset..]) else {
                offset += SECTOR;
                continue;
            };
            // Only the last entry can be torn, and only after the checkpoint that it follows.
            lost |= follows > checkpoint || follows == checkpoint && offset != log.end;
            offset += room_for(payload);
            if follows == checkpoint {
                committed.extend_from_slice(payload);
                log.end = offset;
            }
        }
        let mut marked = [0; 16];
        lost |= log.mark.read_exact_at(&mut marked, 0).is_ok() && marked > log.position();
        anyhow::ensure!(
            !lost,
            damaged("records that were saved are no longer in it")
        );
        Ok((log, committed))
    }

    fn read<'a>(&self, bytes: &'a [u8]) -> Option<(u64, &'a [u8])> {
        let (sum, rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk::<16>()?;
        let (follows, length) = rest.first_chunk::<16>()?.split_at(8);
        let number = |bytes: &[u8]| Some(u64::from_be_bytes(bytes.try_into().ok()?));
        let summed = rest.get(..usize::try_from(number(length)?).ok()?.checked_add(16)?)?;
        blake3::keyed_hash(&self.key, summed)
            .as_bytes()
            .starts_with(sum)
            .then_some((number(follows)?, &summed[16..]))
    }

    /// An empty log takes an entry of any size.
    pub fn has_room(&self, payload: &[u8]) -> bool {
        self.end == SECTOR || self.end + room_for(payload) <= SIZE
    }

    /// Returns once the entry is on stable storage.
    pub fn commit(&mut self, payload: &[u8]) -> io::Result<()> {
        let entry = &mut self.entry;
        entry.clear();
        entry.extend(MAGIC.iter().chain(&[0; 16]));
        entry.extend(
            [self.follows, payload.len() as u64]
                .map(u64::to_be_bytes)
                .as_flattened(),
        );
        entry.extend_from_slice(payload);
        let (sum, summed) = entry[MAGIC.len()..].split_at_mut(16);
        sum.copy_from_slice(&blake3::keyed_hash(&self.key, summed).as_bytes()[..16]);
        self.file.write_all_at(entry, self.end as u64)?;
        self.file.sync_data()?;
        self.end += room_for(payload);
        self.mark.write_all_at(&self.position(), 0)
    }

    /// Bytes that sort as positions do.
    fn position(&self) -> [u8; 16] {
        (u128::from(self.follows) << 64 | self.end as u128).to_be_bytes()
    }

    pub fn follows(&self) -> u64 {
        self.follows
    }

    /// Starts again from the top, after a checkpoint.
    pub fn rewind(&mut self, checkpoint: u64) -> io::Result<()> {
        self.follows = checkpoint;
        if std::mem::replace(&mut self.end, SECTOR) > SIZE {
            self.entry = Vec::new();
            self.file.set_len(SIZE as u64)?;
        }
        Ok(())
    }
}

/// Entries share no sector, so that tearing one cannot harm another.
fn room_for(payload: &[u8]) -> usize {
    (MAGIC.len() + 32 + payload.len()).next_multiple_of(SECTOR)
}

const MAGIC: &[u8] = b"onceward";
const SECTOR: usize = 512;
const SIZE: usize = if cfg!(test) { 16 << 10 } else { 2 << 20 };
