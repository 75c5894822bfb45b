//! A store keeps sessions apart, private and whole.

#[cfg(unix)]
use std::os::unix::fs::PermissionsExt;

use rollbook_trace::{Error, Imported, Store, Trace};

use crate::support::*;

#[test]
fn a_second_writer_is_refused_by_name_and_readers_are_not() {
    let home = Home::new();
    let mut log = home.store.create("s").unwrap();
    append_all(&mut log, [started("s")]);
    assert_eq!(home.store.resume("s").err().unwrap().to_string(), "session s is being written by another process");
    assert!(home.store.create("s").is_err());
    let longer = Written::new(session(&[noise(0, 5)])).trace();
    assert!(matches!(home.store.import(&longer), Err(Error::Locked { .. })));

    let reader = Trace::open(home.log("s")).unwrap();
    assert!(reader.is_live());
    drop(log);
    drop(home.store.resume("s").unwrap());
    assert!(!reader.is_live());
}

#[test]
#[cfg(unix)]
fn nothing_in_a_store_is_open_to_other_users() {
    let home = Home::new();
    home.write("t", &[noise(0, 300 << 10)]);
    home.store.import(&Written::new(session(&[])).trace()).unwrap();
    let torn = [std::fs::read(home.log("s")).unwrap(), vec![0xF7]].concat();
    std::fs::write(home.log("s"), torn).unwrap();
    home.store.resume("s").unwrap().1.export_bundle(home.store.home().join("s.rollbook")).unwrap();
    assert_eq!((home.store.list(9, |_| true).unwrap().len(), home.tails().len()), (2, 1));

    let entries = walkdir::WalkDir::new(home.store.home()).into_iter().map(Result::unwrap);
    // sled chooses the modes of its own files, inside a folder that others cannot enter.
    let catalog = home.store.home().join("catalog");
    for entry in entries.filter(|entry| !entry.path().parent().unwrap().starts_with(&catalog)) {
        assert_eq!(entry.path().metadata().unwrap().permissions().mode() & 0o077, 0, "{}", entry.path().display());
    }
}

#[test]
fn reading_creates_nothing_and_an_unwritable_store_is_named() {
    let home = Home::new();
    assert_eq!(home.store.list(9, |_| true).unwrap(), []);
    assert!(matches!(home.store.find("last"), Err(Error::NoSuchSession { .. })));
    assert!(matches!(home.store.resume("s"), Err(Error::NoSuchSession { .. })));
    assert!(!home.store.home().exists());

    std::fs::write(home.store.home(), "a file").unwrap();
    assert!(home.store.create("s").err().unwrap().to_string().contains("störe"));
}

#[test]
#[cfg(unix)]
fn large_content_is_stored_once_for_all_sessions() {
    let home = Home::new();
    let large = [noise(0, 256 << 10)];
    let traces = [home.write("a", &large), home.write("b", &large)];
    let blobs: Vec<_> = home.files("blobs").into_iter().filter(|path| !path.ends_with("lock")).collect();
    assert_eq!(blobs.len(), 1);
    assert!(traces.iter().all(|trace| trace.intact_bytes() < 1000));
    let link = home.folder.path().join("link.log");
    std::os::unix::fs::symlink(home.log("a"), &link).unwrap();
    let read = |trace: &Trace| output_of(trace, &trace.records()[1]);
    assert!(read(&Trace::open(link).unwrap()).unwrap() == large[0]);

    std::fs::write(&blobs[0], "damaged").unwrap();
    assert!(read(&traces[0]).unwrap_err().to_string().contains("does not match its hash"));
    std::fs::remove_file(&blobs[0]).unwrap();
    assert!(read(&traces[0]).unwrap_err().to_string().contains(blobs[0].to_str().unwrap()));
    assert!(traces[0].export_bundle(home.folder.path().join("out")).is_err());

    std::fs::write(&blobs[0], "damaged").unwrap();
    home.write("c", &large);
    assert!(read(&traces[1]).unwrap() == large[0], "the next writer of that content repairs it");
}

#[test]
fn equal_content_is_stored_once_in_a_log_across_a_resume() {
    let home = Home::new();
    home.write("s", &[noise(0, 5000), noise(0, 5000)]);
    append_all(&mut home.store.resume("s").unwrap().0, [output(noise(0, 5000))]);
    let kinds: Vec<_> = frames(&std::fs::read(home.log("s")).unwrap()).into_iter().map(|(kind, _)| kind).collect();
    assert_eq!(kinds, [1, 2, 1, 1, 1]);
}

#[test]
fn an_import_adds_extends_or_refuses_and_never_loses_an_event() {
    let home = Home::new();
    let import = |seeds: &[u64]| {
        let outputs: Vec<_> = seeds.iter().map(|seed| noise(*seed, 200)).collect();
        home.store.import(&Written::new(session(&outputs)).trace())
    };
    assert_eq!(import(&[1]).unwrap(), Imported::Added);
    assert_eq!(import(&[1]).unwrap(), Imported::Unchanged);
    assert_eq!(import(&[1, 2]).unwrap(), Imported::Extended);
    let mut stored = std::fs::read(home.log("s")).unwrap();
    assert_eq!(import(&[1]).unwrap(), Imported::Unchanged);
    for other in [&[3][..], &[1, 3], &[3, 2], &[1, 3, 4]] {
        assert!(matches!(import(other), Err(Error::Conflict { id }) if id == "s"));
    }
    assert!(std::fs::read(home.log("s")).unwrap() == stored);

    // The damaged event might be one that the import lacks.
    *stored.last_mut().unwrap() ^= 1;
    std::fs::write(home.log("s"), &stored).unwrap();
    for seeds in [&[1][..], &[1, 3]] {
        assert!(matches!(import(seeds), Err(Error::Damaged { path, .. }) if path == home.log("s")));
    }
    assert!(std::fs::read(home.log("s")).unwrap() == stored);
}

#[test]
fn an_id_that_is_no_plain_name_stays_inside_the_store() {
    let home = Home::new();
    let long = "x".repeat(300);
    let ids = ["../../out", "a/b", "", ".", "..", "last", "--help", "nul\0", "né", "a b", "\u{1b}[2J", &long];
    for id in ids {
        assert_eq!(home.store.import(&Written::new([started(id)]).trace()).unwrap(), Imported::Added, "{id:?}");
        assert_eq!(home.store.resume(id).unwrap().1.session().id, id);
    }
    for (id, short) in ids.iter().zip(home.store.short_ids(&ids).unwrap()) {
        assert_eq!(home.store.find(&short).unwrap().read().unwrap().session().id, *id);
    }
    let listed = home.store.list(99, |_| true).unwrap();
    assert_eq!(listed.len(), ids.len());
    assert!(listed.iter().all(|summary| home.store.resume(&summary.id).is_ok()));
    assert_eq!(std::fs::read_dir(home.folder.path()).unwrap().count(), 1);
}

#[test]
fn a_session_is_found_by_its_id_a_prefix_or_as_the_last() {
    let home = Home::new();
    for (age, id) in ["abc", "abcdefghij-1", "abcdefghij-2", "xyz"].into_iter().enumerate() {
        home.write(id, &[]);
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(100 - age as u64);
        std::fs::File::open(home.log(id)).unwrap().set_modified(time).unwrap();
    }
    std::fs::copy(home.log("xyz"), home.log("xyz (copy)")).unwrap();
    drop(home.store.create("crashed-at-once").unwrap());

    let find = |query| Store::find(&home.store, query).map(|source| source.id());
    assert_eq!(["abc", "x", "last"].map(|query| find(query).unwrap()), ["abc", "xyz", "abc"]);
    assert!(matches!(find("abcd"), Err(Error::AmbiguousSession { ids, .. }) if ids.len() == 2));
    assert!(
        ["", "q", "../sessions/abc"].into_iter().all(|query| matches!(find(query), Err(Error::NoSuchSession { .. })))
    );
    assert_eq!(home.store.short_ids(&["abc", "abcdefghij-1"]).unwrap(), ["abc", "abcdefghij-1"]);
}
