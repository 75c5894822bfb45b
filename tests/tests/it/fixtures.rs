//! What a released build wrote keeps its meaning. `fixtures/README.md` says what each file is.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rmpv::Value as Packed;
use rollbook_trace::event::Event;
use rollbook_trace::{Digest, Stats, Trace};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use crate::support::{Place, files_below};

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("fixtures")
}

/// The bundles and every file of the stores.
fn frozen() -> Vec<PathBuf> {
    let mut files = files_below(&fixtures());
    files.retain(|path| {
        is_session(path) || is_yaml(path) || path.strip_prefix(fixtures()).unwrap().iter().any(|name| name == "store")
    });
    files
}

fn is_session(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "rollbook" || it == "log")
}

fn is_yaml(path: &Path) -> bool {
    path.starts_with(fixtures().join("yaml"))
}

fn sessions() -> impl Iterator<Item = PathBuf> {
    frozen().into_iter().filter(|path| is_session(path))
}

fn sha256(path: &Path) -> String {
    Sha256::digest(std::fs::read(path).unwrap()).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The events as they are in the file. A `Trace` of an import has those that are derived from them instead.
fn stored(path: &Path) -> Vec<Packed> {
    bodies(path).iter().map(|body| rmpv::decode::read_value(&mut &body[..]).unwrap()).collect()
}

fn bodies(path: &Path) -> Vec<Vec<u8>> {
    const HEADER: usize = 16;
    const EVENT: u8 = 1;
    let file = std::fs::read(path).unwrap();
    let mut rest = &file[HEADER..];
    let mut bodies = Vec::new();
    while !rest.is_empty() {
        let end = HEADER + u32::from_le_bytes(rest[4..8].try_into().unwrap()) as usize;
        bodies.extend((rest[2] == EVENT).then(|| rest[HEADER..end].to_vec()));
        rest = &rest[end..];
    }
    bodies
}

fn kind(envelope: &Packed) -> String {
    envelope["event"].as_map().unwrap()[0].0.as_str().unwrap().to_owned()
}

#[test]
fn every_frozen_file_is_unchanged_and_opens_checks_and_replays() {
    let place = Place::new();
    let line = |path: &PathBuf| {
        let line = format!("{} sha256={}", path.strip_prefix(fixtures()).unwrap().display(), sha256(path));
        if !is_session(path) {
            return line;
        }
        let name = path.to_str().unwrap();
        assert_eq!(place.run(&["check", name, "--json"]).exits(0).json()["rules"]["record-is-intact"], "held");
        let replayed = place.run(&["replay", name, "--json"]).exits(0).json();
        let [mode, outcome] = ["mode", "outcome"].map(|key| replayed[key].as_str().unwrap());
        let head = Digest::of(bodies(path).last().unwrap());
        format!("{line} head={head} {mode} requests={} {outcome}", replayed["requests"])
    };
    let found: BTreeSet<_> = frozen().iter().map(line).collect();
    let pinned = std::fs::read_to_string(fixtures().join("FROZEN")).unwrap();
    let pinned: BTreeSet<_> = pinned.lines().map(String::from).collect();
    let only = |these: &BTreeSet<String>, those: &BTreeSet<String>| {
        these.difference(those).cloned().collect::<Vec<_>>().join("\n")
    };
    assert!(found == pinned, "only in FROZEN:\n{}\nfound:\n{}", only(&pinned, &found), only(&found, &pinned));
}

#[test]
fn every_kind_of_event_is_in_a_frozen_bundle() {
    // Serde lists the kinds that this build reads when it meets another, so a new one is noticed.
    let error = serde_json::from_str::<Event>("\"?\"").unwrap_err().to_string();
    let known: BTreeSet<_> = error.split('`').skip(3).step_by(2).map(String::from).collect();
    let bundles = sessions().filter(|path| path.extension().unwrap() == "rollbook");
    let present: BTreeSet<_> = bundles.flat_map(|path| stored(&path)).map(|envelope| kind(&envelope)).collect();
    let differing: Vec<_> = known.symmetric_difference(&present).collect();
    assert!(differing.is_empty(), "in no fixture, or no longer read: {differing:?}");
}

/// A reader passes over what it does not know, so a field or a word that was renamed would be lost without an error.
#[test]
fn every_stored_value_is_still_read() {
    fn kept(stored: &Packed, read: Option<&Value>, at: &str) {
        let read = || read.filter(|it| !it.is_null()).unwrap_or_else(|| panic!("{at} is not read"));
        match stored {
            Packed::Nil => {}
            // A hash or a payload, which JSON shows in another form.
            Packed::Binary(_) => _ = read(),
            Packed::Map(_) if stored["blob"].is_bin() => _ = read(),
            Packed::Map(members) => members.iter().for_each(|(name, value)| {
                let name = name.as_str().unwrap();
                kept(value, read().get(name), &format!("{at}.{name}"));
            }),
            Packed::Array(values) => {
                values.iter().enumerate().for_each(|(n, value)| kept(value, read().get(n), &format!("{at}[{n}]")));
            }
            Packed::String(text) => assert_eq!(read().as_str(), text.as_str(), "{at}"),
            Packed::Boolean(flag) => assert_eq!(read(), flag, "{at}"),
            number => assert_eq!(read(), number.as_i64().unwrap(), "{at}"),
        }
    }
    for path in sessions() {
        let trace = Trace::open(&path).unwrap();
        let stored = stored(&path);
        // An import's events are read as files, which the test of the store compares.
        if kind(stored.last().unwrap()) == "file_stored" {
            continue;
        }
        let ids: Vec<_> = bodies(&path).iter().map(|body| Some(Digest::of(body))).collect();
        assert_eq!(trace.records().iter().map(|record| record.id).collect::<Vec<_>>(), ids, "{}", path.display());
        for (envelope, record) in stored.iter().zip(trace.records()) {
            let at = format!("{}, event {}: ", path.display(), record.seq);
            kept(&envelope["event"], Some(&json!(record.event)), &at);
            kept(&envelope["time_ms"], json!(record).get("time_ms"), &at);
        }
    }
}

#[test]
fn frozen_bundles_reduce_to_what_happened_and_give_their_files_back() {
    let counts = |name: &str| {
        let trace = Trace::open(fixtures().join(name)).unwrap();
        let session = trace.session();
        let stats = Stats::of(trace.session());
        (session.threads.len(), session.approvals.len(), session.hooks.len(), stats.code_cells, stats.compactions)
    };
    assert_eq!(counts("tour.rollbook"), (1, 1, 0, 1, 1));
    assert_eq!(counts("family.rollbook"), (2, 2, 1, 0, 0));

    let place = Place::new();
    let family = fixtures().join("family.rollbook");
    place.run(&["checkout", family.to_str().unwrap(), "files"]).exits(0);
    assert_eq!(place.read("files/stock.txt").unwrap(), "bolts 12\nnuts 30\n");
    assert_eq!(place.read("files/total.txt").unwrap(), "42\n");
}

#[test]
fn a_frozen_store_lists_keeps_its_content_and_goes_on() {
    const ROLLOUTS: [&str; 2] = [
        "667a0005c149ee478026b6f9cdc66bc90324dfb3a13ca449acca0197af8c358b",
        "93f0114d53117d1f015238f77377c63627dc508090782a19cf34053840f4b343",
    ];
    let place = Place::new();
    let store = fixtures().join("store");
    for path in files_below(&store) {
        place.write(place.home().join(path.strip_prefix(&store).unwrap()), std::fs::read(&path).unwrap());
    }
    let listed = place.run(&["list", "--json"]).exits(0).json()["sessions"].take();
    let listed = listed.as_array().unwrap();
    assert_eq!(listed.len(), 3);
    let [own, imported, fork] = ["Fill the bins.", "Have the bins counted.", "How many nuts?"]
        .map(|title| listed.iter().find(|session| session["title"] == title).expect(title)["id"].as_str().unwrap());

    // What follows reads shared blobs, so it fails if the collector took one for garbage.
    place.run(&["gc"]).exits(0);
    place.run(&["export", imported, "--format", "original", "-o", "rollouts/"]).exits(0);
    assert_eq!(
        files_below(&place.project().join("rollouts")).iter().map(|it| sha256(it)).collect::<Vec<_>>(),
        ROLLOUTS
    );
    place.run(&["checkout", own, "files"]).exits(0);
    assert!(place.read("files/bins.txt").unwrap() == "a bin of bolts\n".repeat(20_000));

    for id in [own, fork] {
        place.play("say Still here.", &["resume", id, "Go on."]).exits(0);
        assert_eq!(place.verified().session().id, id);
    }
    let trace = place.trace();
    let options = trace.text(trace.session().root().unwrap().settings.options.as_ref().unwrap());
    let brought = stored(&fixtures().join("fork.rollbook")).len();
    assert!(options.contains(&format!(r#""imported_until":{brought}"#)), "{options}");
}
