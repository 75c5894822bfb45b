//! What a snapshot leaves out, and that it says so.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::{changes, checked_out, listing, names, noise};
use crate::support::{Place, steps, unpacked};

#[test]
fn what_is_left_out_for_size_is_recorded_and_its_changes_are_seen() {
    let place = Place::new();
    place.configure("[snapshots]\nmax_file_bytes = 1000\nmax_bytes = 1500");
    [("a", 900), ("b", 900), ("huge", 1001), ("small", 10)]
        .iter()
        .for_each(|(name, size)| place.write(name, noise(0, *size)));
    place.shell("mkfifo pipe").exits(0);
    place.play(&steps(&["run echo more >> huge"]), &["Go."]).exits(0).stderr_contains("snapshots.max_bytes");
    assert_eq!(changes(&place), ["update huge call_1"]);
    let left_out = json!([
        {"path": "b", "kind": "file", "size": 900, "reason": "over_budget"},
        {"path": "huge", "kind": "file", "size": 1006, "reason": "too_large"},
        {"path": "pipe", "kind": "special", "size": 0, "reason": "unreadable"},
    ]);
    assert_eq!(place.run(&["checkout", "last", "../one", "--json"]).exits(0).json()["left_out"], left_out);
    assert_eq!(names(&listing(&place.root().join("one"))), ["a", "small"]);
    place
        .run(&["checkout", "last", "../two"])
        .exits(0)
        .stderr_contains("huge (1.0 kB): larger than snapshots.max_file_bytes");
}

#[test]
fn of_a_folder_with_too_many_files_the_top_is_kept_and_the_run_goes_on() {
    let place = Place::new();
    place.configure("snapshots.max_files = 50");
    place.write("top", "x");
    (0..300).for_each(|number| place.write(format!("deep/{}/{number}", number % 3), "x"));
    let calls = ["run echo 1 > new", "run echo deep/ > .gitignore"];
    place.play(&steps(&calls), &["Go."]).exits(0).stderr_contains("raise `snapshots.max_files`");
    assert_eq!(place.trace().session().warnings.len(), 1);
    assert_eq!(changes(&place), ["add new call_1", "add .gitignore call_2"]);
    let report = place.run(&["checkout", "last", "--after", "call_1", "../cut", "--json"]).exits(0).json();
    assert_eq!((&report["partial"], &report["left_out"][0]["reason"]), (&json!(true), &json!("too_many")));
    assert_eq!(listing(&place.root().join("cut")).len(), 51);
    assert_eq!(place.run(&["checkout", "last", "../whole", "--json"]).exits(0).json()["partial"], false);
}

#[test]
fn a_file_that_holds_a_key_is_not_stored() {
    const KEY: &str = "sk-test-4f9a7c21d0e8b653";
    let mut place = Place::new();
    place.env.push(("OPENAI_API_KEY".into(), KEY.into()));
    place.write(".env", format!("OPENAI_API_KEY={KEY}\n"));
    place.write("plain", "x");
    place.play(&steps(&["run cp .env copy; touch \"$(cut -d= -f2 .env)\""]), &["Go."]).exits(0);
    place
        .run(&["checkout", "last", "../out"])
        .exits(0)
        .stderr_contains(".env (40 B): holds a key")
        .stderr_contains("copy (40 B): holds a key");
    assert_eq!(names(&listing(&place.root().join("out"))), ["************************", "plain"]);
    place.run(&["export", "last", "--with-files", "-o", "../s.rollbook"]).exits(0);
    let plain = String::from_utf8_lossy(&unpacked(&place.root().join("s.rollbook"))).into_owned();
    assert!(plain.contains("plain") && !plain.contains(KEY));
}

#[test]
fn a_store_inside_the_working_folder_is_not_snapshotted() {
    let place = Place::new();
    place.play(&steps(&["run echo 1 > a"]), &["-C", "..", "Go."]).exits(0);
    assert_eq!(changes(&place), ["add a call_1"]);
    assert!(!names(&checked_out(&place, &["last"])).contains(&"home"));
}

#[test]
fn a_closed_folder_or_a_deleted_working_folder_stops_nothing() {
    let place = Place::new();
    place.write("closed/inside", "x");
    let calls = ["run chmod 000 closed", "run chmod 755 closed", "run mv ../project ../elsewhere"];
    place.play(&steps(&calls), &["Go."]).exits(0);
    assert!(changes(&place).contains(&"delete closed/inside call_3".into()));
    assert_eq!(checked_out(&place, &["last", "--at", "call_3"]), listing(&place.root().join("elsewhere")));
    assert!(checked_out(&place, &["last"]).is_empty());
}

#[test]
fn a_checkout_gives_no_file_the_rights_of_its_owner() {
    let place = Place::new();
    place.play(&steps(&["run echo x > tool; chmod 4755 tool"]), &["Go."]).exits(0);
    place.run(&["checkout", "last", "../out"]).exits(0);
    assert_eq!(place.root().join("out/tool").metadata().unwrap().permissions().mode() & 0o7777, 0o755);
}
