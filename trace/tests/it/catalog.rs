//! The catalog only makes a listing faster. Whatever state it is in, the listing is right.

use proptest::prelude::*;
use proptest::sample::Index;
use rollbook_core::build;
use rollbook_trace::event::Outcome;
use rollbook_trace::{Recorder, Summary};

use crate::support::*;

fn list(home: &Home) -> Vec<Summary> {
    home.store.list(usize::MAX, |_| true).unwrap()
}

fn listed_once() -> (Home, Vec<Summary>) {
    let home = Home::new();
    for prompt in ["one", "two", "three"] {
        let mut recorder = Recorder::in_store(&home.store, "agent", "model").unwrap();
        let turn = recorder.start_turn(prompt).unwrap();
        recorder.end_turn(turn, Outcome::Completed).unwrap();
    }
    let listing = list(&home);
    let mut titles: Vec<_> = listing.iter().map(|summary| summary.title.as_str()).collect();
    titles.sort_unstable();
    assert_eq!(titles, ["one", "three", "two"]);
    (home, listing)
}

/// Whether a listing takes `id` from the catalog: it then misses a change that keeps the log's size and time.
fn is_cached(home: &Home, id: &str) -> bool {
    let path = home.log(id);
    let content = std::fs::read(&path).unwrap();
    let time = path.metadata().unwrap().modified().unwrap();
    let put = |content: &[u8]| {
        std::fs::write(&path, content).unwrap();
        std::fs::File::open(&path).unwrap().set_modified(time).unwrap();
    };
    put(&vec![1; content.len()]);
    // The lock of the last listing may linger on a busy machine.
    let cached = (0..5).any(|_| list(home).iter().all(|summary| summary.error.is_none()));
    put(&content);
    cached
}

#[test]
fn a_missing_catalog_is_rebuilt() {
    let (home, expected) = listed_once();
    assert!(is_cached(&home, &expected[0].id));
    std::fs::remove_dir_all(home.store.home().join("catalog")).unwrap();
    assert!(!is_cached(&home, &expected[0].id));
    assert_eq!(list(&home), expected);
    assert!(is_cached(&home, &expected[0].id));
}

#[test]
fn a_log_that_grows_or_goes_is_listed_as_it_is() {
    let home = Home::new();
    let mut recorder = Recorder::in_store(&home.store, "agent", "model").unwrap();
    let turn = recorder.start_turn("one").unwrap();
    assert_eq!(list(&home)[0].outcome, Outcome::Unfinished);
    recorder.end_turn(turn, Outcome::Failed).unwrap();
    assert_eq!(list(&home)[0].outcome, Outcome::Failed);
    std::fs::remove_file(recorder.finish().unwrap().path()).unwrap();
    assert_eq!(list(&home), []);
}

#[test]
fn an_unreadable_log_is_listed_with_its_error() {
    let (home, _) = listed_once();
    std::fs::write(home.log("broken"), "not a log").unwrap();
    let broken = home.store.list(1, |summary| summary.error.is_some()).unwrap();
    assert_eq!((list(&home).len(), broken[0].id.as_str()), (4, "broken"));
}

#[test]
fn a_locked_catalog_is_passed_over_and_left_alone() {
    let (home, expected) = listed_once();
    let database = home.store.home().join("catalog/db");
    let holder = std::fs::File::open(&database).unwrap();
    holder.lock().unwrap();
    assert_eq!(list(&home), expected);
    drop(holder);
    assert!(is_cached(&home, &expected[0].id));
}

#[test]
fn listings_at_the_same_time_agree() {
    let (home, expected) = listed_once();
    std::fs::remove_dir_all(home.store.home().join("catalog")).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..3).for_each(|_| assert_eq!(list(&home), expected)));
        }
    });
}

#[test]
fn a_file_in_the_catalogs_place_is_passed_over() {
    let (home, expected) = listed_once();
    let catalog = home.store.home().join("catalog");
    std::fs::remove_dir_all(&catalog).unwrap();
    std::fs::write(&catalog, "a file").unwrap();
    assert_eq!(list(&home), expected);
}

/// More sessions than a listing looks at anyway, named `s0` for the oldest and so on, and listed once.
fn crowded(home: &Home) {
    let mut recorder = Recorder::in_store(&home.store, "agent", "model").unwrap();
    recorder.start_turn("one").unwrap();
    let first = recorder.finish().unwrap().path().to_owned();
    for number in 0..300 {
        let path = home.log(&format!("s{number}"));
        std::fs::copy(&first, &path).unwrap();
        date(&path, 1_000 + number);
    }
    std::fs::remove_file(first).unwrap();
    assert_eq!(first_page(home), ["s299", "s298"]);
}

fn date(path: &std::path::Path, seconds: u64) {
    let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(seconds);
    rollbook_core::os::set_modified(path, time).unwrap();
}

fn first_page(home: &Home) -> Vec<String> {
    home.store.list(2, |_| true).unwrap().into_iter().map(|summary| summary.id).collect()
}

fn append(log: &mut rollbook_core::log::Log) {
    log.append(None, build!(Event::SessionStopped {})).unwrap();
}

#[test]
fn a_first_page_does_not_look_at_old_logs_and_a_full_listing_does() {
    let home = Home::new();
    crowded(&home);
    // Another test's child may hold the catalog's lock for an instant, and that listing looks at every log.
    date(&home.log("s0"), 5_000);
    assert!((0..5).any(|_| first_page(&home) == ["s299", "s298"]));
    assert_eq!(list(&home)[0].id, "s0");
}

#[test]
fn an_old_session_that_is_resumed_comes_first() {
    let home = Home::new();
    crowded(&home);
    append(&mut home.store.resume("s3").unwrap().0);
    assert_eq!(first_page(&home), ["s3", "s299"]);
}

#[test]
fn an_old_session_whose_writer_wakes_up_comes_first() {
    let home = Home::new();
    crowded(&home);
    let (mut log, _) = home.store.resume("s3").unwrap();
    (0..2).for_each(|_| assert_eq!(first_page(&home), ["s299", "s298"]));
    append(&mut log);
    drop(log);
    assert_eq!(first_page(&home), ["s3", "s299"]);
}

#[test]
fn a_log_that_is_copied_in_or_deleted_by_hand_is_noticed_in_a_crowded_store() {
    let home = Home::new();
    crowded(&home);
    std::fs::copy(home.log("s0"), home.log("copied-in-a")).unwrap();
    // On Windows a copy keeps its original's time.
    date(&home.log("copied-in-a"), 5_000);
    std::fs::remove_file(home.log("s299")).unwrap();
    assert_eq!(first_page(&home), ["copied-in-a", "s298"]);
    std::fs::copy(home.log("s0"), home.log("copied-in-b")).unwrap();
    assert_eq!(home.store.short_ids(&["copied-in-a"]).unwrap(), ["copied-in-a"]);
}

#[test]
fn a_page_reaches_the_old_logs_when_the_newer_ones_do_not_fill_it() {
    let home = Home::new();
    crowded(&home);
    assert_eq!(home.store.list(1, |summary| summary.id == "s7").unwrap()[0].id, "s7");
    std::fs::copy(home.log("s0"), home.log("restored")).unwrap();
    date(&home.log("restored"), 1);
    (100..299).for_each(|number| std::fs::remove_file(home.log(&format!("s{number}"))).unwrap());
    assert_eq!(first_page(&home), ["s299", "s99"]);
}

#[test]
fn a_crowded_store_is_listed_in_order_while_the_catalog_is_held_or_after_its_notes_are_lost() {
    let home = Home::new();
    crowded(&home);
    let catalog = home.store.home().join("catalog");
    let holder = std::fs::File::open(catalog.join("db")).unwrap();
    holder.lock().unwrap();
    append(&mut home.store.resume("s3").unwrap().0);
    assert_eq!(first_page(&home), ["s3", "s299"]);
    drop(holder);
    std::fs::remove_dir_all(catalog.join("changed")).unwrap();
    (0..2).for_each(|_| assert_eq!(first_page(&home), ["s3", "s299"]));
}

#[test]
fn the_order_file_of_an_earlier_release_is_ignored() {
    let (home, expected) = listed_once();
    std::fs::write(home.store.home().join("catalog/order"), noise(0, 100)).unwrap();
    assert_eq!(list(&home), expected);
    assert!(is_cached(&home, &expected[0].id));
}

#[test]
fn a_listing_gives_the_short_id_of_each_session() {
    let (home, expected) = listed_once();
    let id = &expected[0].id;
    std::fs::copy(home.log(id), home.log(&format!("{id:.12}_"))).unwrap();
    let listed = home.store.list(1, |summary| summary.id == *id).unwrap();
    assert_eq!(listed[0].short_id, id[..13]);
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn a_corrupt_catalog_changes_no_listing(file: Index, at: Index, how in 0..4) {
        let (home, expected) = listed_once();
        assert_eq!(list(&home), expected);
        let path = file.get(&home.files("catalog")).clone();
        let mut content = std::fs::read(&path).unwrap();
        let used = content.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
        match how {
            0 if used > 0 => content[at.index(used)] ^= 0x10,
            1 => content.truncate(at.index(used + 1)),
            2 => content = noise(0, content.len()),
            _ => content = noise(1, at.index(40)),
        }
        std::fs::write(&path, content).unwrap();
        prop_assert_eq!(list(&home), expected.clone());
        prop_assert_eq!(list(&home), expected.clone());
        prop_assert!(is_cached(&home, &expected[0].id));
    }
}

/// Records a session through the store, and dates it after the crowd.
fn created(home: &Home, id: &str, seconds: u64) {
    append(&mut home.store.create(id).unwrap());
    date(&home.log(id), seconds);
}

/// A crowded store whose folder a listing has stamped.
fn stamped(home: &Home) {
    crowded(home);
    // Another test's child may hold the catalog's lock for an instant, and that listing stores nothing.
    (0..3).for_each(|_| drop(first_page(home)));
}

#[test]
#[cfg(unix)]
fn a_first_page_after_new_sessions_does_not_read_the_names() {
    let home = Home::new();
    stamped(&home);
    created(&home, "new-a", 5_000);
    created(&home, "new-b", 5_001);
    // Only a listing that reads the names can find a log behind a folder's time that was put back.
    let folder = home.store.home().join("sessions");
    let time = folder.metadata().unwrap().modified().unwrap();
    std::fs::copy(home.log("s0"), home.log("hidden")).unwrap();
    rollbook_core::os::set_modified(&folder, time).unwrap();
    assert!((0..5).any(|_| first_page(&home) == ["new-b", "new-a"]));
    assert_eq!(list(&home)[0].id, "hidden");
    assert_eq!(first_page(&home), ["hidden", "new-b"]);
}

#[test]
fn a_log_that_is_copied_in_just_before_or_after_a_new_session_is_noticed() {
    let home = Home::new();
    stamped(&home);
    let copy_in = |id, seconds| {
        std::fs::copy(home.log("s0"), home.log(id)).unwrap();
        date(&home.log(id), seconds);
    };
    copy_in("before", 5_000);
    created(&home, "first", 5_001);
    assert_eq!(first_page(&home), ["first", "before"]);
    created(&home, "second", 5_002);
    copy_in("after", 5_003);
    assert_eq!(first_page(&home), ["after", "second"]);
    created(&home, "third", 5_004);
    std::fs::remove_file(home.log("after")).unwrap();
    assert_eq!(first_page(&home), ["third", "second"]);
    created(&home, "fourth", 5_005);
    std::fs::write(home.store.home().join("catalog/created"), noise(0, 40)).unwrap();
    assert_eq!(first_page(&home), ["fourth", "third"]);
}

#[test]
fn a_new_sessions_short_id_is_not_the_start_of_an_old_ones() {
    let home = Home::new();
    created(&home, "0123456789-old", 1);
    stamped(&home);
    created(&home, "0123456789-new", 5_000);
    assert_eq!(home.store.list(1, |_| true).unwrap()[0].short_id, "0123456789-n");
}
