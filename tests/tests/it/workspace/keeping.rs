//! Workspace files in the store and in bundles.

use std::path::PathBuf;

use rollbook_core::build;
use rollbook_core::log::Log;
use rollbook_trace::event::Snapshot;
use rollbook_trace::workspace::{Entry, Kind, Packer};
use rollbook_trace::{Digest, Trace};

use super::{checked_out, listing, noise};
use crate::support::{Place, steps, unpacked};

fn shared_bytes(place: &Place) -> usize {
    listing(&place.home().join("blobs")).values().map(|(_, content)| content.len()).sum()
}

#[test]
fn workspace_files_go_into_a_bundle_only_on_request() {
    let place = Place::new();
    place.write("unread-name", "tiny private");
    place.write("large", noise(1, 300_000));
    // The content of `shown` is a file's first, and then a command's output.
    let calls = ["run seq 100 > shown; rev unread* > made", "run cat shown"];
    place.play(&steps(&calls), &["Go."]).exits(0);
    place.run(&["export", "last", "-o", "../bare.rollbook"]).exits(0).stderr_contains("--with-files");
    place.run(&["export", "last", "--with-files", "-o", "../full.rollbook"]).exits(0);
    let [bare, full] = ["bare", "full"]
        .map(|name| String::from_utf8_lossy(&unpacked(&place.root().join(format!("{name}.rollbook")))).into_owned());
    for private in ["unread-name", "tiny private", "etavirp ynit", &noise(1, 50)] {
        assert!(full.contains(private) && !bare.contains(private), "{private}");
    }
    let last_id = |trace: Trace| trace.records().last().unwrap().id;
    assert_eq!(last_id(Trace::open(place.root().join("bare.rollbook")).unwrap()), last_id(place.trace()));

    std::fs::remove_dir_all(place.home()).unwrap();
    for command in ["check", "replay", "show"] {
        place.run(&[command, "../bare.rollbook"]).exits(0).neither_stream_contains("warning:");
    }
    place.run(&["why", "../bare.rollbook", "made"]).exits(0).stdout_contains("seq 100");
    place
        .run(&["checkout", "../bare.rollbook", "../out"])
        .exits(2)
        .stderr_contains("without its workspace files")
        .stderr_contains("--with-files");
    place
        .run(&["export", "../bare.rollbook", "--with-files", "-o", "../x.rollbook"])
        .exits(2)
        .stderr_contains("without its workspace files");
    assert_eq!(checked_out(&place, &["../full.rollbook"]), listing(&place.project()));
}

#[test]
fn an_import_adds_workspace_files_and_never_takes_them_away() {
    let place = Place::new();
    let other = Place::new();
    place.write("large", noise(1, 300_000));
    let export = |name: &str, flags: &[&str]| {
        let path = place.root().join(name).to_str().unwrap().to_owned();
        place.run(&[&["export", "last", "-o", &path], flags].concat()).exits(0);
        path
    };
    place.play(&steps(&["run echo 1 > a"]), &["Go."]).exits(0);
    let bare = export("bare.rollbook", &[]);
    let full = export("full.rollbook", &["--with-files"]);
    let files = listing(&place.project());
    place.play(&steps(&["run echo 2 > a"]), &["resume", "--last", "More."]).exits(0);
    let longer = export("longer.rollbook", &[]);

    other.run(&["import", &bare]).exits(0);
    other.run(&["checkout", "last", "../out"]).exits(2).stderr_contains("without its workspace files");
    for bundle in [&full, &bare, &longer] {
        other.run(&["import", bundle]).exits(0);
        other.run(&["gc"]).exits(0);
        assert_eq!(checked_out(&other, &["last", "--at", "request:2"]), files, "{bundle}");
    }
    // A resume starts from a snapshot of its own.
    other.write("here", "x");
    other.play(&steps(&["run echo 3 > a"]), &["resume", "--last", "--all", "Elsewhere."]).exits(0);
    assert_eq!(checked_out(&other, &["last"]), listing(&other.project()));
    other.verified();
}

#[test]
fn sessions_share_their_files_until_the_last_of_them_is_removed() {
    let place = Place::new();
    (0..2_000).for_each(|number| place.write(format!("{}/{number}", number % 7), noise(number, 300)));
    place.play(&steps(&["run echo changed > 0/0"]), &["Go."]).exits(0);
    let first = place.trace().session().id.clone();
    let one = shared_bytes(&place);
    place.play("say Again.", &["Go."]).exits(0);
    assert!(one > 400_000 && shared_bytes(&place) < one * 17 / 10, "{one}, then {}", shared_bytes(&place));
    assert!(place.trace().intact_bytes() < 60_000);

    place.run(&["rm", &first]).exits(0);
    place.run(&["gc"]).exits(0);
    assert_eq!(checked_out(&place, &["last"]), listing(&place.project()));
    place.run(&["rm", "last"]).exits(0);
    assert_eq!(shared_bytes(&place), 0);
}

#[test]
fn a_change_to_a_large_file_stores_only_the_chunks_that_it_touches() {
    let place = Place::new();
    let start = noise(1, 3_000_000);
    place.write("large", &start);
    let mut calls = vec!["run echo line >> large"; 10];
    calls.push("run { echo first; cat large; } > ../new; cp ../new large");
    place.play(&steps(&calls), &["--sandbox", "danger-full-access", "Go."]).exits(0);
    let stored = shared_bytes(&place) + place.trace().intact_bytes() as usize;
    assert!(stored < start.len() * 3 / 2, "{stored}");

    place.run(&["export", "last", "--with-files", "-o", "../full.rollbook"]).exits(0);
    place.run(&["export", "last", "-o", "../bare.rollbook"]).exits(0);
    assert!(unpacked(&place.root().join("bare.rollbook")).len() < 200_000);
    place.run(&["gc"]).exits(0);
    for session in ["last", "../full.rollbook"] {
        let third = checked_out(&place, &[session, "--after", "call_3"]);
        assert!(third.values().map(|(_, content)| content).eq([(start.clone() + &"line\n".repeat(3)).as_bytes()]));
        assert!(checked_out(&place, &[session]) == listing(&place.project()));
    }
}

#[test]
fn replay_and_resume_need_no_workspace_blob() {
    let place = Place::new();
    place.write("large", noise(1, 300_000));
    place.write("small", "x");
    place.play(&steps(&["run echo 1 >> large"]), &["Go."]).exits(0);
    std::fs::remove_dir_all(place.home().join("blobs")).unwrap();
    place.run(&["replay", "last"]).exits(0);
    place.run(&["export", "last", "-o", "../s.rollbook"]).exits(0);
    place.run(&["checkout", "last", "../out"]).exits(2).stderr_contains("cannot read the shared blob");
    assert!(!place.root().join("out").exists());

    // The files are still there, so the next snapshot can put their content back.
    place.play("say Back.", &["resume", "--last", "More."]).exits(0);
    assert_eq!(checked_out(&place, &["last"]), listing(&place.project()));
}

/// A bundle whose one snapshot has these entries.
fn forged(place: &Place, entries: &[(&str, Kind, &str)]) -> PathBuf {
    let folder = tempfile::tempdir_in(place.root()).unwrap().keep();
    let mut packer = Packer::new(true);
    for (path, kind, content) in entries {
        let hash = (*kind != Kind::Folder).then(|| Digest::of(content.as_bytes()));
        let entry = build!(Entry { size: content.len() as u64, hash, ..Entry::bare(path.into(), *kind, 0o755) });
        packer.add(&entry, content.as_bytes()).unwrap();
    }
    let (parts, blobs) = packer.finish().unwrap();
    let mut log = Log::create(&folder.join("s.log")).unwrap();
    let start = serde_json::json!({"session_started": {"id": "s", "agent": "a", "version": "1", "not_recorded": []}});
    log.append(None, serde_json::from_value(start).unwrap()).unwrap();
    log.keep(&blobs).unwrap();
    log.append(
        None,
        build!(Event::SnapshotTaken {
            snapshot: build!(Snapshot { whole: true, parts, ..Snapshot::default() }).into()
        }),
    )
    .unwrap();
    Trace::open(folder.join("s.log")).unwrap().export_bundle_with_files(folder.join("s.rollbook")).unwrap();
    folder.join("s.rollbook")
}

#[test]
fn a_snapshot_cannot_write_outside_the_target_folder() {
    use Kind::{File, Folder, Link};
    let place = Place::new();
    place.write("mine", "untouched");
    let project = place.project().to_str().unwrap().to_owned();
    let mine = format!("{project}/mine");
    let new = format!("{project}/new");
    let refused: [&[(&str, Kind, &str)]; 9] = [
        &[("../project/new", File, "x")],
        &[("a", Folder, ""), ("a/../../project/new", File, "x")],
        &[(&new, File, "x")],
        &[("link", Link, &project), ("link/new", File, "x")],
        &[("a", Folder, ""), ("a/new", File, "x"), ("a", Link, &project)],
        &[("link", Link, &project), ("link/new", Folder, "")],
        &[("link", Link, &mine), ("link/", File, "x")],
        &[("", File, "x")],
        &[(".GIT", Folder, ""), (".GIT/config", File, "x")],
    ];
    let before = listing(&place.project());
    let target = place.root().join("out");
    for entries in refused {
        let bundle = forged(&place, &[&[("first", File, "x")], entries].concat());
        place
            .run(&["checkout", bundle.to_str().unwrap(), "../out"])
            .exits(2)
            .stderr_contains("the snapshot cannot be used");
        assert!(!target.exists() && listing(&place.project()) == before, "{entries:?}");
    }
    // A link may point anywhere, since nothing is written through it. A later entry replaces it.
    let bundle = forged(&place, &[("kept", Link, &mine), ("replaced", Link, &mine), ("replaced", File, "x")]);
    place.run(&["checkout", bundle.to_str().unwrap(), "../out"]).exits(0);
    assert!(target.join("kept").is_symlink() && !target.join("replaced").is_symlink());
    assert_eq!(listing(&place.project()), before);
}
