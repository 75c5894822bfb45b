//! Private copies: the way back for files that snapshots leave out, and that no untouched secret stays in the store.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use rollbook_trace::Store;
use rollbook_trace::workspace::{Entry, Kind, PrivateCopies};
use serde_json::json;

use super::{Listing, checked_out, listing, names, noise};
use crate::support::{Place, steps, unpacked, wait_until};

const SECRET: &str = "MadeUpMadeUpMadeUpMadeUpMadeUpMadeUp0001";

fn private_key() -> String {
    format!("-----BEGIN OPENSSH PRIVATE KEY-----\n{SECRET}\n-----END OPENSSH PRIVATE KEY-----\n")
}

/// Only the files and links, since an ignored folder comes back with mode 700.
fn files(listing: Listing) -> Listing {
    listing.into_iter().filter(|(_, (mode, _))| mode & 0o170_000 != 0o040_000).collect()
}

/// The content of each private copy in the store. One may be deleted while they are read.
fn copies(place: &Place) -> Vec<String> {
    let children = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let all = children(place.home().join("private")).flat_map(children).flat_map(children);
    let mut copies: Vec<_> =
        all.filter(|path| !path.ends_with("index")).filter_map(|path| std::fs::read_to_string(path).ok()).collect();
    copies.sort();
    copies
}

fn exported_with_files(place: &Place) -> String {
    place.run(&["export", "last", "--with-files", "-o", "../s.rollbook"]).exits(0);
    String::from_utf8_lossy(&unpacked(&place.root().join("s.rollbook"))).into_owned()
}

#[test]
fn appending_to_an_ignored_file_costs_only_what_is_appended() {
    let place = Place::new();
    place.write(".gitignore", "app.log\n");
    let start = "early\n".repeat(50_000);
    place.write("app.log", &start);
    let mut calls = vec!["run echo late >> app.log"; 20];
    calls.push("run echo gone > app.log");
    // Twenty whole copies would not fit, and the file would become read-only.
    place.play(&steps(&calls), &["-c", "snapshots.max_private_bytes=400000", "Go."]).exits(0);
    assert_eq!(std::fs::read_to_string(place.project().join("app.log")).unwrap(), "gone\n");
    for appends in [0, 1, 7, 20] {
        let then = checked_out(&place, &["last", "--at", &format!("request:{}", appends + 1)]);
        assert!(
            then[&PathBuf::from("app.log")].1 == (start.clone() + &"late\n".repeat(appends)).as_bytes(),
            "{appends}"
        );
    }
}

#[test]
fn however_an_ignored_file_is_lost_a_checkout_has_it() {
    let place = Place::new();
    place.write(".gitignore", "data/\n*.db\nlatest\n");
    for name in ["data/a", "data/b", "data/c", "data/d", "data/deep/er/e", "data/odd\n name ", "app.db", "other.db"] {
        place.write(name, format!("precious {name}\n"));
    }
    std::fs::set_permissions(place.project().join("data/a"), PermissionsExt::from_mode(0o750)).unwrap();
    symlink("data/a", place.project().join("latest")).unwrap();
    let before = files(listing(&place.project()));
    let calls = [
        "run rm data/a latest",
        "run touch -r data/b stamp; printf P | dd conv=notrunc 1<> data/b; touch -r stamp data/b",
        "patch *** Delete File: data/c",
        "patch *** Update File: data/d\n  @@\n  -precious data/d\n  +spoilt",
        "run mv other.db app.db",
        "run echo Signature > data/CACHEDIR.TAG",
        "run mv data /tmp/$$.gone; find /tmp/$$.gone -depth | xargs -d '\\n' rm -d 2>/dev/null; true",
    ];
    let script = steps(&calls).replace("/tmp/$$.gone", place.root().join("gone").to_str().unwrap());
    place.play(&script, &["Go."]).exits(0).neither_stream_contains("denied");
    assert_eq!(names(&listing(&place.project())), [".gitignore", "app.db", "stamp"]);
    place.verified();

    assert_eq!(files(checked_out(&place, &["last", "--at", "request:1"])), before);
    let later = checked_out(&place, &["last", "--after", "call_4"]);
    assert_eq!(later[&PathBuf::from("data/d")].1, b"spoilt\n");
    assert!(!names(&later).contains(&"data/a") && names(&later).contains(&"other.db"));

    let report = place.run(&["checkout", "last", "../end", "--json"]).exits(0).json();
    let app = report["earlier"].as_array().unwrap().iter().find(|it| it["path"] == "app.db").unwrap();
    let then = checked_out(&place, &["last", "--at", &app["event"].to_string()]);
    assert_eq!((&then[&PathBuf::from("app.db")].1[..], &report["private"]), (&b"precious app.db\n"[..], &json!([])));
    place.run(&["checkout", "last", "../told"]).exits(0).stdout_contains("app.db had been changed or deleted; `--at ");
    assert!(!exported_with_files(&place).contains("precious data/a"));
}

#[test]
fn among_many_copies_each_version_belongs_to_its_own_calls() {
    let place = Place::new();
    place.write(".gitignore", "data/\n");
    (0..300).for_each(|number| place.write(format!("app/data/{}/{number}", number % 3), "first\n"));
    let idle = "run X=1 true";
    let calls = [
        idle,
        idle,
        "run echo again > app/data/0/0",
        idle,
        "run mkdir app/data/new; echo new > app/data/new/a",
        idle,
        "run rm app/data/0/0 app/data/new/a",
        idle,
        "run mv app moved",
    ];
    place.play(&steps(&calls), &["Go."]).exits(0);
    let at = |call: &str, path: &str| {
        let file = checked_out(&place, &["last", "--at", call]).remove(&PathBuf::from("app/data").join(path));
        file.map(|(_, content)| String::from_utf8(content).unwrap())
    };
    let versions =
        [at("call_3", "0/0"), at("call_4", "0/0"), at("call_8", "0/0"), at("call_6", "new/a"), at("call_9", "1/1")];
    let expected = [Some("first\n"), Some("again\n"), None, Some("new\n"), Some("first\n")];
    assert_eq!(versions, expected.map(|text| text.map(String::from)));
}

#[test]
fn the_homes_of_credentials_are_never_read() {
    let mut place = Place::new();
    place.env.push(("HOME".into(), place.project().to_str().unwrap().into()));
    place.write(".gitignore", ".config/\n");
    for name in [".ssh/config", ".config/gcloud/token", ".config/editor"] {
        place.write(name, name);
    }
    let calls = ["run rm .ssh/config .config/gcloud/token .config/editor"];
    place.play(&steps(&calls), &["Go."]).exits(0);
    assert_eq!(names(&checked_out(&place, &["last", "--at", "call_1"])), [".config", ".config/editor", ".gitignore"]);
}

#[test]
fn removing_a_session_removes_its_copies() {
    let place = Place::new();
    place.write(".env", SECRET);
    place.play(&steps(&["run rm .env"]), &["Go."]).exits(0);
    place.run(&["gc"]).exits(0);
    assert_eq!(copies(&place), [SECRET]);
    place.run(&["rm", "last"]).exits(0);
    assert_eq!(copies(&place), [""; 0]);
}

#[test]
fn a_file_past_a_limit_of_the_snapshots_has_a_way_back_too() {
    let place = Place::new();
    place.configure("[snapshots]\nmax_file_bytes = 1000\nmax_bytes = 1500\nmax_files = 20");
    for (name, size) in [("a", 900), ("b", 900), ("huge", 5_000)] {
        place.write(name, noise(size as u64, size));
    }
    (0..60).for_each(|number| place.write(format!("deep/{}/{number}", number % 3), number.to_string()));
    let before = files(listing(&place.project()));
    place.play(&steps(&["run rm a b huge deep/*/*"]), &["Go."]).exits(0);
    assert!(files(listing(&place.project())).is_empty());
    assert_eq!(files(checked_out(&place, &["last", "--at", "call_1"])), before);
}

#[test]
fn a_secret_that_nothing_changed_is_not_kept_and_one_that_changed_is_not_exported() {
    let place = Place::new();
    place.write(".gitignore", "local/\n");
    place.write("local/settings", SECRET);
    place.write(".env", format!("A={SECRET}"));
    place.write("deploy.pem", private_key());
    place.play(&steps(&["run touch a .env; chmod 600 deploy.pem"]), &["Go."]).exits(0);
    assert_eq!(copies(&place), [""; 0]);
    assert!(!exported_with_files(&place).contains(SECRET));
    place
        .run(&["checkout", "last", "../out"])
        .exits(0)
        .stderr_contains(".env (42 B): holds a key")
        .stderr_contains("left out: ignored files");
    assert_eq!(names(&listing(&place.root().join("out"))), [".gitignore", "a"]);

    place.play(&steps(&["run echo B=2 >> .env"]), &["Go."]).exits(0);
    assert_eq!(copies(&place), [format!("A={SECRET}")]);
    assert!(!exported_with_files(&place).contains(SECRET));
    place
        .run(&["checkout", "last", "--at", "call_1", "../back"])
        .exits(0)
        .stdout_contains("such as .env")
        .neither_stream_contains(".env (");
    assert_eq!(place.read("../back/.env"), Some(format!("A={SECRET}")));
}

#[test]
fn build_output_and_caches_are_never_copied() {
    let place = Place::new();
    place.configure("snapshots.max_file_bytes = 100");
    place.write(".gitignore", "node_modules/\n/build/\ndata/\nenv/\n*.o\n");
    let exempt =
        ["node_modules/a/b", "build/app", "env/pyvenv.cfg", "env/lib", "main.o", "data/__pycache__/x", "out/big"];
    exempt.iter().for_each(|name| place.write(name, noise(0, 200)));
    place.write("out/CACHEDIR.TAG", "");
    place.write("data/build/results", "results");
    place.play(&steps(&[&format!("run rm data/build/results {}", exempt.join(" "))]), &["Go."]).exits(0);
    assert_eq!(copies(&place), ["results"]);
}

#[test]
fn after_a_kill_what_was_deleted_comes_back_and_what_was_not_is_dropped() {
    let place = Place::new();
    place.write(".gitignore", "notes\n");
    place.write("notes", "precious");
    place.write(".env", SECRET);
    let mut agent = place.play_until_started("run rm notes; echo > started; sleep 60", &["Go."]);
    assert_eq!(copies(&place), [SECRET, "precious"]);
    assert!(!names(&checked_out(&place, &["last"])).contains(&".env"));
    agent.kill().unwrap();
    agent.wait().unwrap();
    wait_until("the unchanged copy is deleted", || copies(&place) == ["precious"]);
    assert_eq!(checked_out(&place, &["last", "--at", "call_1"])[&PathBuf::from("notes")].1, b"precious");

    place.play("say Back.", &["resume", "--last", "More."]).exits(0);
    assert!(names(&checked_out(&place, &["last", "--at", "request:1"])).contains(&"notes"));
    assert!(!names(&checked_out(&place, &["last"])).contains(&"notes"));
}

#[test]
fn the_next_run_drops_what_a_crash_of_the_machine_left() {
    let place = Place::new();
    place.write("same", "same");
    let mut open = PrivateCopies::create(&Store::new(place.home()), "crashed", &place.project()).unwrap();
    for name in ["same", "gone"] {
        open.add(&Entry::bare(name.into(), Kind::File, 0o600), name.as_bytes(), Default::default(), None).unwrap();
    }
    place.play("say Hello.", &["Go."]).exits(0);
    assert_eq!(copies(&place), ["gone", "same"], "copies that are in use are left alone");
    place.shell("cp -r ../home/private ../as-it-was").exits(0);
    drop(open);
    place.shell("rm -r ../home/private && mv ../as-it-was ../home/private").exits(0);
    place.play("say Hello.", &["Go."]).exits(0);
    assert_eq!(copies(&place), ["gone"]);
}

#[test]
fn what_a_process_deletes_after_its_call_comes_back() {
    let place = Place::new();
    place.write(".gitignore", "notes\n");
    place.write("notes", "precious");
    let late = r#"call exec_command {"cmd": "until [ -e go ]; do sleep 0.05; done; rm notes", "yield_time_ms": 250}"#;
    place.play(&steps(&[late, "run touch go; while [ -e notes ]; do sleep 0.05; done"]), &["Go."]).exits(0);
    assert_eq!(checked_out(&place, &["last", "--after", "call_1"])[&PathBuf::from("notes")].1, b"precious");
}

#[test]
fn a_fork_starts_with_the_files_that_its_parent_went_on_to_delete() {
    let place = Place::new();
    place.write(".gitignore", "notes\n");
    place.write("notes", "precious");
    place.write(".env", SECRET);
    place.play(&steps(&["run rm notes"]), &["Go."]).exits(0);
    place.write("../fork.script", steps(&["run cp notes seen"]));
    let fork = ["fork", "last", "--at", "request:1", "--into", "../forked", "--script", "../fork.script"];
    place.run(&fork).exits(0).stderr_contains("such as .env");
    assert_eq!(place.read("../forked/seen").as_deref(), Some("precious"));
}

#[test]
#[ignore = "needs bubblewrap"]
fn live_tools_have_the_files_that_the_session_deleted() {
    let place = Place::new();
    place.write(".gitignore", "notes\n");
    place.write("notes", "precious");
    place.write(".env", "A=1\n");
    place.write("deploy.pem", private_key());
    place.play(&steps(&["run cat notes; rm notes", "run echo B=2 >> .env; wc -l .env"]), &["Go."]).exits(0);
    assert_eq!(
        place.run(&["replay", "last", "--live-tools", "--json"]).exits(0).json()["missing"],
        json!(["deploy.pem"])
    );
}
