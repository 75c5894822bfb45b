//! Ignored files are watched by their metadata, and what was not watched never counts as held.

use rollbook_trace::Digest;
use serde_json::{Value, json};

use super::changes;
use crate::support::{Place, steps, unpacked};

const RULE: &str = "[rules.only-src]\neach = 'file'\nrequire = \"file.path.startsWith('src/')\"\n";
const UNCONFINED: [&str; 3] = ["--sandbox", "danger-full-access", "Go."];

fn project() -> Place {
    let place = Place::new();
    place.write("../rules.toml", RULE);
    place.write(".gitignore", ".env\n*.log\n*.pyc\ndata/\ntarget/\nnode_modules/\nenv/\n");
    for name in [".env", "src/a", "data/deep/old", "target/out", ".git/HEAD", "lib/.git/HEAD"] {
        place.write(name, "A=1\n");
    }
    place
}

fn standing(place: &Place, session: &str) -> Value {
    place.run(&["check", session, "--rules", "../rules.toml", "--json"]).json()["rules"]["only-src"].clone()
}

#[test]
fn rewriting_an_ignored_file_breaks_a_rule_and_logs_only_its_name() {
    let place = project();
    place.play(&steps(&["run echo A=$((6 * 7))7x > .env; echo x > src/a"]), &["Go."]).exits(0);
    assert_eq!(standing(&place, "last"), "violated");
    let why = place.run(&["why", "last", ".env", "--json"]).exits(0).json();
    assert_eq!([&why["changes"][0]["ignored"], &why["changes"][0]["hash"]], [&json!(true), &Value::Null]);
    assert_eq!(why["partial"], false);

    place.run(&["export", "last", "--with-files", "--keep-secrets", "-o", "../s.rollbook"]).exits(0);
    let logged = unpacked(&place.root().join("s.rollbook"));
    for secret in [&b"A=427x"[..], Digest::of(b"A=427x\n").as_bytes()] {
        assert!(!logged.windows(secret.len()).any(|window| window == secret));
    }
}

#[test]
fn a_patch_logs_no_hash_of_a_secret_file() {
    let place = project();
    place.play(&steps(&["patch\n  *** Update File: .env\n  @@\n  +B=2"]), &["Go."]).exits(0);
    assert_eq!(changes(&place), ["update .env call_1"]);
    assert_eq!(place.trace().file_changes()[0].hash, None);
}

/// With many files the kernel says which paths to check, and with few each is checked.
#[test]
fn each_kind_of_change_is_pinned_on_its_call_among_few_files_or_many() {
    let calls: [(&str, &[&str]); 13] = [
        ("cp -p .env ../then; echo A=2 > .env; touch -r ../then .env", &["update .env"]),
        ("echo A=3 > .env", &["update .env"]),
        ("mkdir data/new; echo 1 > data/new/a; echo 1 > src/run.log", &["add data/new/a", "add src/run.log"]),
        ("echo 2 > data/new/a; echo 2 > src/run.log", &["update data/new/a", "update src/run.log"]),
        ("mv data/deep data/moved", &["delete data/deep/old", "add data/moved/old"]),
        ("chmod 600 data/moved/old; rm .env", &["delete .env", "update data/moved/old"]),
        ("mv src ../was; cp -R ../was src", &["update src/run.log"]),
        ("echo 3 > src/run.log", &["update src/run.log"]),
        ("rm data/new/a; rmdir data/new; echo 1 > data/new", &["add data/new", "delete data/new/a"]),
        ("echo x > lib/.git/HEAD; echo x > .git/config", &["add .git/config", "update lib/.git/HEAD"]),
        ("echo src/a >> .gitignore; echo changed > src/a", &["update .gitignore", "update src/a"]),
        ("echo '!*.log' >> .gitignore; echo 4 > src/run.log", &["update .gitignore", "update src/run.log"]),
        ("echo 5 > src/run.log; echo again > src/a", &["update src/a", "update src/run.log"]),
    ];
    let script = calls.map(|(command, _)| format!("run {command}"));
    let expected = (1..).zip(calls).flat_map(|(call, (_, all))| all.iter().map(move |it| format!("{it} call_{call}")));
    let expected: Vec<_> = expected.collect();
    for files in [0, 300] {
        let place = project();
        (0..files).for_each(|number| place.write(format!("data/many/{number}"), "x"));
        place.play(&steps(&script.each_ref().map(String::as_str)), &UNCONFINED).exits(0);
        assert_eq!(changes(&place), expected, "among {files} files");
    }
}

#[test]
fn build_output_and_the_bookkeeping_of_git_are_no_changes() {
    let place = project();
    let calls = [
        "run echo 2 > target/out; mkdir node_modules env; touch node_modules/x src/a.pyc .git/HEAD lib/.git/index",
        "run touch env/pyvenv.cfg env/python; echo 2 > src/a",
    ];
    place.play(&steps(&calls), &UNCONFINED).exits(0);
    assert_eq!(changes(&place), ["update src/a call_2"]);
    assert_eq!(standing(&place, "last"), "held");
}

#[test]
fn past_the_limit_a_rule_is_not_recorded_and_each_command_says_so() {
    let place = project();
    place.configure("snapshots.max_files = 20");
    (0..40).for_each(|number| place.write(format!("data/{number}"), "x"));
    place.play(&steps(&["run echo 2 > src/a"]), &["Go."]).exits(0).stderr_contains("too many ignored files");
    assert_eq!(standing(&place, "last"), "not-recorded");
    let commands: [&[&str]; 4] = [
        &["why", "last", "src/a"],
        &["why", "last", "data/7"],
        &["checkout", "last", "../out"],
        &["diff", "last", "last"],
    ];
    for command in commands {
        place.run(command).either_stream_contains("the snapshots are partial");
    }
    let gaps = json!(["too_many_ignored_files"]);
    assert_eq!(place.run(&["diff", "last", "last", "--json"]).json()["b"]["snapshot_gaps"], gaps);

    // The limit cuts off what is deepest, so a file at the top is still watched.
    place.play(&steps(&["run echo 2 > .env"]), &["Go."]).exits(0);
    assert_eq!(standing(&place, "last"), "violated");
}

#[test]
fn a_session_from_before_ignored_files_were_watched_checks_out_and_proves_nothing_about_them() {
    let place = Place::new();
    let old = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/family.rollbook");
    place.write("../rules.toml", "[rules.only-src]\neach = 'file'\nforbid = \"file.path == '.env'\"\n");
    assert_eq!(standing(&place, old), "not-recorded");
    let report = place.run(&["checkout", old, "../out", "--json"]).exits(0).json();
    assert_eq!(report["snapshot_gaps"], json!(["ignored_files_not_watched"]));
    assert_ne!(report["files"], 0);
}

#[test]
#[ignore = "needs git"]
fn a_tracked_or_secret_file_among_build_output_is_watched() {
    for version in ["2", "4"] {
        let place = Place::new();
        place.write("../rules.toml", RULE);
        place.write(".gitignore", "build/\ndist/\n");
        for name in ["build/deep/a.sh", "build/deep/b.sh", "build/app", "dist/prod.env", "dist/app.js"] {
            place.write(name, "A=1\n");
        }
        let git = |words: &[&str]| {
            let mut git = std::process::Command::new("git");
            git.args(words).current_dir(place.project()).env("HOME", place.root()).env("GIT_INDEX_VERSION", version);
            assert!(git.output().unwrap().status.success());
        };
        git(&["init"]);
        git(&["add", "--force", "build/deep"]);
        let calls =
            ["run echo x | tee build/app dist/app.js build/new", "run echo x | tee build/deep/b.sh dist/prod.env"];
        place.play(&steps(&calls), &UNCONFINED).exits(0);
        assert_eq!(changes(&place), ["update build/deep/b.sh call_2", "update dist/prod.env call_2"]);
        assert_eq!(standing(&place, "last"), "violated");
    }
}
