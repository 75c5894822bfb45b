//! Removing and collecting free what nothing names, and nothing else.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rollbook_core::os;
use rollbook_trace::{Error, Freed, Trace};

use crate::importing::{contents, long};
use crate::rollout::Folder;
use crate::support::*;

fn large(seed: u64) -> Vec<u8> {
    noise(seed, 256 << 10)
}

fn collect(home: &Home) -> Freed {
    home.store.collect(|| true).unwrap().unwrap()
}

#[test]
fn shared_content_goes_with_the_last_session_that_names_it() {
    let home = Home::new();
    assert_eq!((collect(&home).files, home.store.home().exists()), (0, false));
    home.write("a", &[large(1), large(2)]);
    let kept = home.write("b", &[large(2)]);
    std::fs::write(home.log("a").with_extension("torn-9-abcd"), "tail").unwrap();
    std::fs::write(home.log("a").with_extension("imported"), "3\n").unwrap();
    std::fs::write(home.files("blobs")[0].with_file_name(".draft-x"), "left by a crash").unwrap();
    assert_eq!(collect(&home).files, 1);

    let before = home.size() as u64;
    let removed = home.store.remove("a").unwrap();
    let collected = collect(&home);
    assert_eq!((removed.files, collected.files), (3, 1));
    assert_eq!(before - home.size() as u64, removed.bytes + collected.bytes);
    assert!(output_of(&kept, &kept.records()[1]).unwrap() == large(2));
    assert!(matches!(home.store.remove("a"), Err(Error::NoSuchSession { .. })));

    drop(kept);
    home.store.remove("b").unwrap();
    collect(&home);
    assert_eq!(home.size(), 0);
}

#[test]
fn a_session_that_is_being_written_is_not_removed() {
    let home = Home::new();
    let mut log = home.store.create("s").unwrap();
    append_all(&mut log, session(&[large(1)]));
    assert_eq!(home.store.remove("s").unwrap_err().to_string(), "session s is being written by another process");
    assert_eq!(collect(&home).files, 0);
    drop(log);
    assert!(home.store.remove("s").is_ok());
}

#[test]
#[cfg(unix)]
fn a_log_that_cannot_be_read_stops_a_collection() {
    let home = Home::new();
    home.write("s", &[large(1)]);
    home.write("gone", &[large(2)]);
    home.store.remove("gone").unwrap();
    let log = std::fs::read(home.log("s")).unwrap();
    let blobs = home.files("blobs");
    let mut damaged = log.clone();
    damaged[frames(&log)[1].1.end - 1] ^= 1;
    for bytes in [damaged, [&file_header(2, 0), &log[16..]].concat(), noise(0, 500)] {
        std::fs::write(home.log("s"), bytes).unwrap();
        assert!(home.store.collect(|| true).unwrap_err().to_string().contains("s.log"));
    }
    home.store.remove("s").unwrap();
    std::os::unix::fs::symlink("on-a-disk-that-is-away", home.log("s")).unwrap();
    assert!(home.store.collect(|| true).is_err());
    assert_eq!(home.files("blobs"), blobs);

    // A copy under any name keeps its content, even from a torn append.
    home.store.remove("s").unwrap();
    std::fs::write(home.log("s").with_extension("bak"), &log[..log.len() - 1]).unwrap();
    assert_eq!(collect(&home).files, 1);
}

#[test]
fn a_collection_waits_for_a_writer_that_has_published_a_blob() {
    let home = Home::new();
    home.write("s", &[large(1)]);
    let log = std::fs::read(home.log("s")).unwrap();
    std::fs::write(home.log("s"), &log[..frames(&log)[0].1.end]).unwrap();
    let writer = std::fs::File::open(home.store.home().join("blobs/lock")).unwrap();
    os::lock(&writer, os::Lock::Shared).unwrap();
    assert_eq!(home.store.collect(|| false).unwrap(), None);
    let finish_the_append = || {
        std::fs::write(home.log("s"), &log).unwrap();
        drop(writer);
        true
    };
    assert_eq!(home.store.collect(finish_the_append).unwrap().unwrap().files, 0);
}

#[test]
fn writers_and_imports_lose_nothing_to_collections_beside_them() {
    let home = Home::new();
    let done = AtomicBool::new(false);
    let folder = Folder::of(&[&long("imported", 1, 150)]);
    let bundle = Written::new([started("copied"), output(large(2))]).trace();
    let intact = |id: &str, content: Vec<u8>| {
        let trace = Trace::open(home.log(id)).unwrap();
        output_of(&trace, &trace.records()[1]).unwrap() == content
    };
    // Each round finds the last one's blobs as garbage, just when a collector may be deleting them.
    let rounds = || {
        for _ in 0..8 {
            home.write("written", &[large(1)]);
            home.store.import(&bundle).unwrap();
            home.import(folder.path());
            collect(&home);
            assert!(intact("written", large(1)) && intact("copied", large(2)));
            assert!(home.originals("imported") == contents(folder.path()));
            for id in ["written", "copied", "imported"] {
                home.store.remove(id).unwrap();
            }
        }
    };
    std::thread::scope(|scope| {
        let working = scope.spawn(rounds);
        scope.spawn(|| {
            while !done.load(SeqCst) {
                collect(&home);
            }
        });
        let result = working.join();
        done.store(true, SeqCst);
        result.unwrap();
    });
}
