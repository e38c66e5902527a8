//! Rules of this layout that the suite for both stores reaches too rarely, or cannot see.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use super::disk::Area;
use super::segment::Row;
use super::*;
use crate::call::Subject;
use crate::journal::store::Facets;
use crate::operation::{Claim, Expect, Outcome, State};

const HOUR: Duration = Duration::from_secs(3600);
const KEY: Digest = Digest([7; 16]);

struct Rig {
    writer: Writer,
    shared: Arc<Shared>,
    folder: TempDir,
}

impl Rig {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let (writer, shared) = recover(folder.path(), "seal").unwrap();
        Self {
            writer,
            shared,
            folder,
        }
    }

    fn save(&mut self, record: &mut Record, keys: &[Digest]) {
        record.version += 1;
        let expect = Expect::Anyone;
        let claims = keys.iter().map(|&key| Claim { key, expect }).collect();
        let write = Write::new(record, record.version - 1, claims).unwrap();
        assert_eq!(self.writer.apply(vec![write]).unwrap(), [Ok(())]);
    }

    fn fill(&mut self, numbers: std::ops::Range<u32>) {
        numbers.for_each(|number| self.save(&mut ended(number), &[]));
    }

    fn segments(&self) -> Vec<Arc<segment::Segment>> {
        self.shared.index.read().segments.clone()
    }

    fn holder(&self) -> Option<Id> {
        let holder = self.shared.index.read().holder(&self.shared.disk, KEY);
        holder.unwrap().map(|holder| holder.id)
    }

    /// Forgets the index, and reads it from sled alone.
    fn reread(&mut self) -> Result<(), Error> {
        self.writer.checkpoint()?;
        *self.shared.index.write() = Index::recover(&self.shared.disk)?;
        Ok(())
    }

    /// A turn of retention that has waited long enough to finish.
    fn prune(&mut self, retention: Duration, now: Time) {
        let turn = self.writer.take_turn(retention, now, Instant::now() - HOUR);
        assert_eq!(turn, Ok(None));
    }
}

/// A record that has not been needed since 1970.
fn ended(number: u32) -> Record {
    let outcome = Outcome::Failed;
    let id = Id::new(Time(1), number);
    Record::new(id, Subject::default(), State::NotApplied { outcome })
}

#[test]
fn a_key_outlasts_the_version_that_claimed_it() {
    let (mut rig, mut record) = (Rig::new(), ended(1));
    rig.save(&mut record, &[KEY]);
    rig.save(&mut record, &[]);
    rig.reread().unwrap();
    assert_eq!(rig.holder(), Some(record.id));
}

#[test]
fn a_key_stays_with_its_last_claimant_though_a_frame_sorts_them() {
    let (mut rig, mut last) = (Rig::new(), ended(1));
    rig.save(&mut ended(2), &[KEY]);
    rig.save(&mut last, &[KEY]);
    rig.reread().unwrap();
    assert_eq!(rig.holder(), Some(last.id));
}

#[test]
fn pages_of_an_unfinished_segment_do_not_hide_the_finished_one() {
    let (mut rig, mut record) = (Rig::new(), ended(1));
    rig.save(&mut record, &[Digest([0; 16]), KEY]);
    let disk = &rig.shared.disk;
    disk.put_page(Area::Keys, 0, &[1; 16], &[1; 32]).unwrap();
    rig.reread().unwrap();
    rig.writer.seal().unwrap();
    assert_eq!(rig.holder(), Some(record.id));
}

#[test]
fn a_missing_segment_is_damage() {
    let mut rig = Rig::new();
    rig.fill(0..150);
    let second = &rig.segments()[1];
    let (disk, frames) = (&rig.shared.disk, second.start..second.end);
    disk.remove(Area::Header, frames, usize::MAX).unwrap();
    assert!(rig.reread().unwrap_err().to_string().contains("damaged"));
}

#[test]
fn a_row_is_needed_for_no_less_than_its_record() {
    let record = ended(1);
    assert!(Row::new(&Facets::of(&record), 0).needed_until() >= record.needed_until());
}

#[test]
fn a_turn_of_retention_is_as_long_as_the_wait_for_it() {
    let mut rig = Rig::new();
    rig.fill(0..400);
    let (backlog, later) = (rig.segments(), rig.shared.clock.now() + HOUR);
    let no_wait = Instant::now() + HOUR;
    let turn = rig.writer.take_turn(Duration::ZERO, later, no_wait);
    assert!(turn.unwrap().is_some());
    assert_eq!(rig.segments().len(), backlog.len());

    rig.prune(Duration::ZERO, later);
    let end = backlog.last().unwrap().end;
    for area in [Area::Frame, Area::Header, Area::Keys, Area::Rows] {
        let first = rig.shared.disk.next_number(area, 0).unwrap();
        assert!(first.is_none_or(|first| first >= end));
    }
}

#[test]
fn a_recent_change_keeps_a_record_and_its_key_past_their_segment() {
    let (mut rig, mut record) = (Rig::new(), ended(0));
    record.keys.push(KEY);
    rig.save(&mut record, &[KEY]);
    rig.fill(1..50);
    let now = rig.shared.clock.now();
    record.updated = Time(now.0 - 1_000_000);
    rig.save(&mut record, &[]);
    rig.prune(HOUR, now + HOUR * 2);
    assert!(rig.segments().iter().all(|segment| segment.start > 0));
    assert_eq!(rig.holder(), Some(record.id));
}

#[test]
fn the_log_does_not_grow() {
    let (mut rig, mut record) = (Rig::new(), ended(1));
    let path = rig.folder.path().join(disk::LOG);
    let size = fs::metadata(&path).unwrap().len();
    (0..100).for_each(|_| rig.save(&mut record, &[]));
    assert_eq!(fs::metadata(&path).unwrap().len(), size);
}

/// A log of three entries that follow checkpoint 5, with one of them spoiled.
fn spoiled_log(folder: &TempDir, spoil: &str, marked: bool) -> PathBuf {
    let path = folder.path().join(disk::LOG);
    Log::create(&path).unwrap();
    let (mut log, _) = Log::open(&path, "seal", 5).unwrap();
    for entry in ["first", "second", "third"] {
        log.commit(entry.as_bytes()).unwrap();
    }
    let mut bytes = fs::read(&path).unwrap();
    let at = memchr::memmem::find(&bytes, spoil.as_bytes()).unwrap();
    bytes[at] ^= 1;
    fs::write(&path, bytes).unwrap();
    if !marked {
        fs::remove_file(folder.path().join("mark")).unwrap();
    }
    path
}

#[test]
fn only_a_last_entry_that_was_never_known_to_be_synced_may_be_lost() {
    for (spoil, marked, checkpoint, expected) in [
        ("third", false, 5, Some("firstsecond")),
        ("third", true, 5, None),
        ("second", false, 5, None),
        // sled is behind the log, or already has all of it.
        ("third", false, 4, None),
        ("third", true, 6, Some("")),
    ] {
        let folder = TempDir::new().unwrap();
        let opened = Log::open(&spoiled_log(&folder, spoil, marked), "seal", checkpoint);
        let found = opened.ok().map(|(_, it)| String::from_utf8(it).unwrap());
        assert_eq!(found.as_deref(), expected, "{spoil} {marked} {checkpoint}");
    }
}
