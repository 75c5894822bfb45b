//! A log that stops anywhere reopens to its whole events, and loses no byte.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use proptest::prelude::*;
use proptest::sample::Index;
use rollbook_core::log::{Log, Medium, MemoryMedium};
use rollbook_trace::{Error, FlawKind, Seq, Trace};

use crate::support::*;

/// Resumes from `left`, which has the first `whole` events of `written`, and writes the others again.
#[track_caller]
fn recovers(written: &Written, left: &[u8], whole: usize) {
    let home = Home::holding(left);
    if whole == 0 {
        assert!(matches!(home.store.resume("s"), Err(Error::NotASession { .. })));
        return assert_eq!(std::fs::read(home.log("s")).unwrap(), left);
    }
    let (mut log, trace) = home.store.resume("s").unwrap();
    assert_eq!(trace.records(), &written.records[..whole]);
    let tail = &left[written.ends[whole - 1]..];
    let kinds: Vec<_> = trace.flaws().iter().map(|flaw| flaw.kind).collect();
    assert_eq!(kinds, Vec::from_iter((!tail.is_empty()).then_some(FlawKind::TornTail)));
    assert_eq!(home.tails(), Vec::from_iter((!tail.is_empty()).then_some(tail)));

    append_all(&mut log, written.records[whole..].iter().map(|record| record.event.clone()));
    assert!(std::fs::read(home.log("s")).unwrap() == written.bytes, "the crash left a trace in the log");
}

fn whole_before(written: &Written, cut: usize) -> usize {
    written.ends.iter().filter(|end| **end <= cut).count()
}

#[test]
fn one_log_cut_at_every_byte_reopens() {
    let written = Written::new(session(&[noise(0, 100), b"short".to_vec()]));
    for cut in 0..=written.bytes.len() {
        recovers(&written, &written.bytes[..cut], whole_before(&written, cut));
    }
}

#[test]
fn zeros_in_only_the_last_few_bytes_are_a_torn_tail() {
    let candidates = (97..700).map(|len| Written::new(session(&[noise(0, len)])));
    let barely_over: Vec<_> = candidates.filter(|written| (1..20).contains(&(written.bytes.len() % 512))).collect();
    assert!(barely_over.len() >= 19);
    for written in barely_over {
        let mut left = written.bytes.clone();
        left[written.bytes.len() / 512 * 512..].fill(0);
        recovers(&written, &left, 1);
    }
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn any_log_cut_anywhere_reopens(outputs in outputs(), cut: Index) {
        let written = Written::new(session(&outputs));
        let cut = cut.index(written.bytes.len() + 1);
        recovers(&written, &written.bytes[..cut], whole_before(&written, cut));
    }

    #[test]
    fn sectors_that_a_power_cut_left_as_zeros_are_a_torn_tail(outputs in outputs(), sector: Index, synced: Index) {
        let written = Written::new(session(&outputs));
        for cut in [sector.index(written.bytes.len()) / 512 * 512, *synced.get(&written.ends)] {
            let mut left = written.bytes.clone();
            left[cut..].fill(0);
            recovers(&written, &left, whole_before(&written, cut));
        }
    }

    #[test]
    fn a_follower_sees_each_event_once_however_the_bytes_arrive(outputs in outputs(), step in 1..400_usize) {
        let written = Written::new(session(&outputs));
        let home = Home::holding(&written.bytes[..written.ends[0]]);
        let mut follower = Trace::open(home.log("s")).unwrap();
        let mut file = std::fs::File::options().append(true).open(home.log("s")).unwrap();
        let mut seen = 1;
        for piece in written.bytes[written.ends[0]..].chunks(step) {
            file.append(piece).unwrap();
            seen += follower.refresh().unwrap();
        }
        prop_assert_eq!(
            (seen, follower.records(), follower.flaws()),
            (outputs.len() + 1, &written.records[..], &[][..]),
        );
        for (record, expected) in follower.records()[1..].iter().zip(&outputs) {
            prop_assert_eq!(&output_of(&follower, record).unwrap(), expected);
        }
    }

    #[test]
    fn a_full_disk_stops_the_writer_and_the_log_still_opens(outputs in outputs(), room: Index) {
        let written = Written::new(session(&outputs));
        let disk = Disk::with_room(room.index(written.bytes.len()));
        let mut log = Log::new(disk.clone());
        let time = written.records[0].time;
        let accepted = session(&outputs).map_while(|event| log.append(time, event).ok()).count();
        prop_assert!(accepted < written.records.len());

        disk.room.store(usize::MAX, Ordering::SeqCst);
        let left = disk.memory.contents();
        prop_assert!(log.append(None, output("more")).is_err() && log.sync().is_err());
        prop_assert_eq!(&disk.memory.contents(), &left);
        recovers(&written, &left, accepted);
    }
}

#[test]
fn a_follower_goes_on_after_the_tail_is_repaired() {
    let written = Written::new(session(&[noise(0, 700)]));
    let home = Home::holding(&written.bytes[..written.bytes.len() - 1]);
    let mut follower = Trace::open(home.log("s")).unwrap();
    let (mut log, _) = home.store.resume("s").unwrap();
    append_all(&mut log, [output(noise(1, 200)), output(noise(0, 700))]);

    assert_eq!((follower.refresh().unwrap(), follower.flaws()), (2, &[][..]));
    assert_eq!(output_of(&follower, &follower.records()[2]).unwrap(), noise(0, 700));
}

#[test]
fn a_failed_sync_is_never_tried_again() {
    let disk = Disk::with_room(usize::MAX);
    let mut log = Log::new(disk.clone());
    append_all(&mut log, [started("s")]);
    disk.room.store(0, Ordering::SeqCst);
    assert!(log.sync().unwrap_err().to_string().starts_with("cannot sync"));
    // The kernel may have dropped the pages, so a second sync could succeed and mean nothing.
    disk.room.store(usize::MAX, Ordering::SeqCst);
    assert!(log.sync().is_err() && log.append(None, output("more")).is_err());
}

#[test]
fn only_the_end_of_an_open_log_can_be_continued() {
    let trace = Written::new(session(&[noise(0, 5)])).trace();
    assert_eq!(trace.continue_log(MemoryMedium::default()).unwrap().next_seq(), Seq(3));
    for other in [trace.until(Seq(1)), Trace::from_bytes("b", bundle_of(&trace)).unwrap()] {
        assert!(matches!(other.continue_log(MemoryMedium::default()), Err(Error::Unrecordable(_))));
    }
}

#[test]
fn an_event_whose_content_was_not_loaded_is_refused() {
    let trace = Written::new(session(&[noise(0, 500)])).trace();
    let mut log = Log::new(MemoryMedium::default());
    let record = &trace.records()[1];
    assert!(matches!(log.append(None, record.event.clone()), Err(Error::Unrecordable(_))));
    assert_eq!(log.append(None, trace.load(record).unwrap().event).unwrap().seq, Seq(1));
}

/// A medium that takes only so many more bytes, and cannot sync when it is full.
#[derive(Clone)]
struct Disk {
    memory: MemoryMedium,
    room: Arc<AtomicUsize>,
}

impl Disk {
    fn with_room(bytes: usize) -> Self {
        Self { memory: MemoryMedium::default(), room: Arc::new(bytes.into()) }
    }
}

impl Medium for Disk {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let taken = bytes.len().min(self.room.load(Ordering::SeqCst));
        self.room.fetch_sub(taken, Ordering::SeqCst);
        self.memory.append(&bytes[..taken])?;
        if taken < bytes.len() { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn sync(&mut self) -> io::Result<()> {
        if self.room.load(Ordering::SeqCst) == 0 { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }
}
