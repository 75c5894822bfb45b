//! A checkout gives the files as they really were.

use std::path::Path;

use rollbook_trace::event::Event;

use super::{changes, checked_out, listing, names, noise};
use crate::support::{Place, steps};

/// Runs each of `calls`, and has the shell copy the project before the first and after each. Then every event of the
/// session must check out as the copy that was the latest there.
#[track_caller]
fn check_every_step(place: &Place, calls: &[String]) {
    let copy = |number: usize| format!("run cp -pPR . ../copy-{number}");
    let all: Vec<_> =
        std::iter::once(copy(0)).chain((1..).zip(calls).flat_map(|(n, call)| [call.clone(), copy(n)])).collect();
    let script = steps(&all.iter().map(String::as_str).collect::<Vec<_>>());
    place.play(&script, &["-c", "approval_policy=never", "Edit."]).exits(0);
    let trace = place.verified();
    let ends: Vec<_> = trace.session().calls.values().skip(1).step_by(2).map(|call| call.life.end.unwrap()).collect();
    assert!(trace.session().calls.values().all(|call| call.start.is_some()), "{script}");
    let real = |number: usize| listing(&place.root().join(format!("copy-{number}")));
    for (number, end) in (1..).zip(&ends) {
        assert_eq!(
            checked_out(place, &["last", "--at", &end.to_string()]),
            real(number),
            "after {}",
            calls[number - 1]
        );
    }
    // A snapshot stands just ahead of the result that it belongs to.
    for record in trace.records().iter().filter(|record| !matches!(record.event, Event::SnapshotTaken { .. })) {
        let folder = tempfile::tempdir_in(place.root()).unwrap();
        trace.files_at(record.seq).unwrap().check_out(folder.path()).unwrap();
        assert_eq!(
            listing(folder.path()),
            real(ends.partition_point(|end| *end <= record.seq)),
            "event {}",
            record.seq
        );
    }
    assert_eq!(checked_out(place, &["last"]), listing(&place.project()));
}

#[test]
fn checkout_at_every_step_equals_the_files_as_they_were() {
    let place = Place::new();
    place.write("src/naïve 日本.txt", "\u{feff}one\r\ntwo\r\n");
    place.write("big.bin", noise(1, 300_000));
    place.write("empty", "");
    let calls = [
        "patch\n  *** Add File: src/new.py\n  +x = 1",
        "run echo 2 >> src/new.py; mkdir -p deep/er/empty; printf '\\377\\000' > deep/raw",
        "patch\n  *** Update File: src/naïve 日本.txt\n  *** Move to: moved.txt\n  @@\n  -two\n  +three",
        "run chmod 750 src/new.py; chmod 700 deep; ln -s src/new.py link; ln -s /nowhere dangling; ln -s deep folder-link",
        // The same size and the same modification time.
        "run cp -p src/new.py ../then; echo 'y = 1' > src/new.py; echo 2 >> src/new.py; touch -r ../then src/new.py",
        "run mv deep deeper; rm empty; mkdir empty; echo in > empty/file",
        "run rm empty/file; rmdir empty; echo file > empty; rm link; ln -s moved.txt link",
        "run echo more >> big.bin; mv src was-src; ln -s was-src src",
        "patch\n  *** Delete File: moved.txt",
        "run echo written > failed; exit 3",
        "run true",
    ];
    check_every_step(&place, &calls.map(String::from));
    assert_eq!(checked_out(&place, &["last", "--at", "call_4"]), listing(&place.root().join("copy-1")));
    assert_eq!(checked_out(&place, &["last", "--after", "call_4"]), listing(&place.root().join("copy-2")));
}

#[test]
fn so_it_does_after_random_edits() {
    for seed in 0..4 {
        let place = Place::new();
        let mut rng = fastrand::Rng::with_seed(seed);
        let path = |rng: &mut fastrand::Rng| {
            (0..rng.usize(1..4)).map(|_| ["a", "b", "é"][rng.usize(..3)]).collect::<Vec<_>>().join("/")
        };
        let mut edit = || {
            let a = path(&mut rng);
            let b = path(&mut rng);
            let digit = rng.u8(..10);
            match rng.u8(..9) {
                0 | 1 => format!("mkdir -p {a}"),
                2..=4 => format!("echo {digit} > {a}"),
                5 => format!("mv {a} {b}"),
                6 => format!("ln -s {b} {a}"),
                7 => format!("chmod 7{}0 {a}", digit % 8),
                _ => format!("mv {a} \"$(mktemp -d ../bin-XXXXXX)\""),
            }
        };
        let calls: Vec<_> = (0..12).map(|_| format!("run {}; {}; {}", edit(), edit(), edit())).collect();
        check_every_step(&place, &calls);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_name_that_is_not_utf8_is_kept() {
    let place = Place::new();
    check_every_step(&place, &[r#"run echo x > "$(printf 'a\377')"; echo y > "$(printf 'b\nc')""#.into()]);
    assert_eq!(changes(&place), ["add a\u{fffd} call_2", "add b\nc call_2"]);
}

#[test]
fn what_is_ignored_is_left_alone_with_or_without_a_repository() {
    for is_repository in [false, true] {
        let place = Place::new();
        place.write(".gitignore", "\u{feff}*.log\r\n/build/\r\n!keep.log\r\n");
        place.write("sub/.gitignore", "local\n!wanted.log\n");
        place.write("cache/.gitignore", "*\n");
        for name in ["a.log", "keep.log", "build/out", "sub/build/in", "sub/local", "sub/wanted.log", "cache/x", "mine"]
        {
            place.write(name, name);
        }
        let mut kept = vec![
            ".gitignore",
            "cache",
            // It ignores itself, and has a private copy because the second call changes it.
            "cache/.gitignore",
            "keep.log",
            "mine",
            "sub",
            "sub/.gitignore",
            "sub/build",
            "sub/build/in",
            "sub/wanted.log",
        ];
        if is_repository {
            place.write(".git/HEAD", "ref: refs/heads/main\n");
            place.write(".git/info/exclude", "mine\n");
            kept.retain(|name| *name != "mine");
        }
        let git = || is_repository.then(|| listing(&place.project().join(".git")));
        let before = git();
        let calls =
            ["run echo x >> a.log; echo x > build/new", "run echo keep.log > .gitignore; echo '' > cache/.gitignore"];
        place.play(&steps(&calls), &["Go."]).exits(0);
        assert_eq!(names(&checked_out(&place, &["last", "--at", "call_2"])), kept);
        let end = checked_out(&place, &["last"]);
        assert!(["a.log", "build/new", "cache/x"].iter().all(|name| end.contains_key(Path::new(name))));
        assert!(!end.contains_key(Path::new("keep.log")));
        // A file that only comes into view, or leaves it, has not changed.
        assert_eq!(
            changes(&place),
            ["update a.log call_1", "update .gitignore call_2", "update cache/.gitignore call_2"]
        );
        assert_eq!(git(), before);
    }
}

#[test]
fn the_rules_of_the_repository_above_apply_unless_it_ignores_the_working_folder() {
    let place = Place::new();
    place.write(".git/HEAD", "ref: refs/heads/main\n");
    place.write(".gitignore", "*.o\n/scratch/\n");
    for (folder, kept) in [("part", &["a.c"][..]), ("scratch", &["a.c", "a.o"])] {
        ["a.c", "a.o"].iter().for_each(|name| place.write(format!("{folder}/{name}"), "x"));
        place.play("say Hi.", &["-C", folder, "Go."]).exits(0);
        assert_eq!(names(&checked_out(&place, &["last"])), kept);
    }
}

#[test]
fn a_step_that_changes_nothing_logs_nothing() {
    let place = Place::new();
    place.write("a", "x\n");
    place.play(&steps(&["run touch a", "run sh -c true", "run echo x > a", "run cat a"]), &["Go."]).exits(0);
    assert_eq!(place.verified().snapshots().count(), 1);
}

#[test]
fn checkout_refuses_a_folder_that_is_not_empty() {
    let place = Place::new();
    place.write("a", "recorded");
    place.play("say Hi.", &["Go."]).exits(0);
    place.write("a", "mine");
    for target in [".", "a"] {
        place
            .run(&["checkout", "last", target])
            .exits(2)
            .stderr_contains("is not an empty folder")
            .stderr_contains("hint:");
    }
    assert_eq!(place.read("a").unwrap(), "mine");
    place.run(&["checkout", "last", "--at", "999", "new"]).exits(2).stderr_contains("no event matches");
    place.run(&["checkout", "last", "--after", "1", "new"]).exits(2).stderr_contains("is not a call");
    place.run(&["checkout", "last", "new/below"]).exits(0).stdout_contains("1 file");
    assert_eq!(place.read("new/below/a").unwrap(), "recorded");
}

#[test]
fn where_snapshots_were_off_the_files_are_not_recorded() {
    let place = Place::new();
    let off = ["-c", "snapshots.enabled=false"];
    place.play(&steps(&["run echo 1 > a"]), &[&off[..], &["Go."]].concat()).exits(0);
    assert_eq!(place.verified().snapshots().count(), 0);
    place.run(&["checkout", "last", "../out"]).exits(2).stderr_contains("has no snapshots");

    place.play(&steps(&["run echo 2 > a"]), &["resume", "--last", "On."]).exits(0);
    assert_eq!(checked_out(&place, &["last"]), listing(&place.project()));
    place.run(&["checkout", "last", "--at", "request:1", "../out"]).exits(2).stderr_contains("snapshots were off");

    place.play(&steps(&["run echo 3 > a"]), &[&off[..], &["resume", "--last", "Off."]].concat()).exits(0);
    place.run(&["checkout", "last", "../out"]).exits(2).stderr_contains("snapshots were off");
    assert!(!place.root().join("out").exists());
}
