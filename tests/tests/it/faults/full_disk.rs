//! A store on a tmpfs of 4 MiB that really fills up.

use std::io::Write;
use std::path::PathBuf;

use super::{Acknowledged, checks_and_replays, noise, ran_once, rollout, step};
use crate::support::{Place, Ran};

const INSIDE: &str = "ROLLBOOK_TEST_HAS_OWN_MOUNTS";

/// Runs the test `name` again in a mount namespace of its own, and there calls `test`.
pub(super) fn with_small_disk(name: &str, test: impl FnOnce(&Disk)) {
    if std::env::var_os(INSIDE).is_some() {
        let disk = Disk(Place::new());
        disk.0.shell(r#"mount -t tmpfs -o size=4m,mode=700 small "$ROLLBOOK_HOME""#).exits(0);
        disk.0.configure("tool_output_token_limit = 100");
        return test(&disk);
    }
    let mut again = std::process::Command::new("unshare");
    again.args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"));
    again.args(["--mount", "--propagation", "private"]).arg(std::env::current_exe().unwrap());
    Ran::from(again.args([name, "--ignored"]).env(INSIDE, "1").output().unwrap()).exits(0).stdout_contains(" 1 passed");
}

/// A place whose home is the small disk.
pub(super) struct Disk(pub(super) Place);

impl Disk {
    fn ballast(&self) -> PathBuf {
        self.0.home().join("ballast")
    }

    /// Takes all the space but `free_kib`.
    fn fill(&self, free_kib: u64) {
        let mut ballast = std::fs::File::create(self.ballast()).unwrap();
        let refusal = ballast.write_all(&vec![1; 5 << 20]).unwrap_err();
        assert_eq!(refusal.kind(), std::io::ErrorKind::StorageFull);
        ballast.set_len(ballast.metadata().unwrap().len() - (free_kib << 10)).unwrap();
    }

    fn free(&self) {
        std::fs::remove_file(self.ballast()).unwrap();
    }

    #[track_caller]
    fn assert_no_drafts(&self) {
        assert_eq!(self.0.shell(r#"find "$ROLLBOOK_HOME" -name '.*'"#).exits(0).stdout, "");
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.0.shell(r#"umount -l "$ROLLBOOK_HOME""#);
    }
}

#[track_caller]
fn lacks_space(ran: Ran) -> Ran {
    let ran = ran.exits(2).stderr_contains("hint: free some space").neither_stream_contains("panicked");
    assert!(ran.stderr.contains("No space left") || ran.stderr.contains("no storage space"), "{}", ran.stderr);
    ran
}

#[test]
#[ignore = "needs root or user namespaces, to mount a tmpfs"]
fn a_run_stops_on_a_disk_that_is_full_and_resumes_once_there_is_room() {
    with_small_disk("a_run_stops_on_a_disk_that_is_full_and_resumes_once_there_is_room", |disk| {
        let place = &disk.0;
        // Every fifth output is a shared blob, so the disk fills inside the log, and inside such a blob.
        let script = |run: &str| -> String {
            let bytes = |at: u32| if at % 5 == 4 { 200_000 } else { 4_000 };
            let random = |at| format!("head -c {} /dev/urandom | base64", bytes(at));
            (0..40).map(|at| step(&format!("{run}-{at}"), &random(at)) + "---\n").collect()
        };
        disk.fill(0);
        assert_eq!(lacks_space(place.play(&script("none"), &["--json", "Go."])).stdout, "");
        assert_eq!(place.read("ran"), None);

        let mut heard = Acknowledged::default();
        for free_kib in [40, 0, 4, 12, 100, 260] {
            disk.fill(free_kib);
            let resume = heard.session().map_or(Vec::new(), |id| vec!["resume", id]);
            let ran = place.play(&script(&free_kib.to_string()), &[&resume[..], &["--json", "Go."]].concat());
            heard.hear(&lacks_space(ran).stdout);
            // All that only reads works without a free byte, and so does a listing, whose catalog cannot be written.
            disk.fill(0);
            let trace = heard.kept(place);
            ran_once(place, &trace);
            checks_and_replays(place, &trace.session().id);
            let listed = place.run(&["list", "--json"]).exits(0);
            assert_eq!((listed.json()["sessions"][0]["id"].as_str(), &*listed.stderr), (heard.session(), ""));
        }
        disk.free();
        heard.hear(&place.play("say Back.", &["resume", "--last", "--json"]).exits(0).stdout);
        let trace = heard.kept(place);
        assert!(ran_once(place, &trace) > 10 && trace.flaws().is_empty());
        checks_and_replays(place, "last");
        disk.assert_no_drafts();
    });
}

#[test]
#[ignore = "needs root or user namespaces, to mount a tmpfs"]
fn an_import_that_does_not_fit_keeps_the_earlier_one_and_gc_and_rm_free_a_full_disk() {
    with_small_disk("an_import_that_does_not_fit_keeps_the_earlier_one_and_gc_and_rm_free_a_full_disk", |disk| {
        let place = &disk.0;
        let lines = rollout(1, 20);
        let stored = |id: &str| {
            place.shell("rm -f back.jsonl");
            place.run(&["export", id, "--format", "original", "-o", "back.jsonl"]).exits(0);
            place.read("back.jsonl").unwrap()
        };
        place.write("grows.jsonl", lines[..15].concat());
        let id = place.run(&["import", "grows.jsonl", "--json"]).exits(0).json()["sessions"][0]["id"].take();
        let id = id.as_str().unwrap();
        place.write("grows.jsonl", lines.concat());
        let elsewhere = Place::new();
        elsewhere.write("large", noise(99, 600_000));
        elsewhere.play("run cat large\n---\nsay Done.", &["Go."]).exits(0);
        elsewhere.run(&["export", "last", "-o", place.project().join("s.rollbook").to_str().unwrap()]).exits(0);

        for free_kib in [0, 8, 300] {
            disk.fill(free_kib);
            lacks_space(place.run(&["import", "s.rollbook"]));
            lacks_space(place.run(&["import", "grows.jsonl"]));
            disk.assert_no_drafts();
            assert!(stored(id) == lines[..15].concat());
            assert_eq!(place.run(&["list", "--json"]).exits(0).json()["sessions"].as_array().unwrap().len(), 1);
        }
        disk.fill(0);
        assert!(place.run(&["gc", "--json"]).exits(0).json()["bytes"].as_u64().unwrap() > 100_000);
        assert!(stored(id) == lines[..15].concat());

        disk.free();
        place.run(&["import", "grows.jsonl", "s.rollbook"]).exits(0).stdout_contains("1 added, 1 extended");
        assert!(stored(id) == lines.concat());
        disk.fill(0);
        assert!(place.run(&["rm", id, "--json"]).exits(0).json()["bytes"].as_u64().unwrap() > 600_000);
        checks_and_replays(place, "last");
    });
}

#[test]
#[ignore = "needs root or user namespaces, to mount a tmpfs"]
fn an_export_that_does_not_fit_leaves_the_file_that_was_there() {
    with_small_disk("an_export_that_does_not_fit_leaves_the_file_that_was_there", |disk| {
        let place = &disk.0;
        let target = disk.0.home().join("out");
        place.write("r.jsonl", rollout(1, 1).concat());
        let export = |format: &str| {
            place.run(&[
                "export",
                "r.jsonl",
                "--content",
                "--force",
                "--format",
                format,
                "-o",
                target.to_str().unwrap(),
            ])
        };
        for format in ["bundle", "jsonl", "atif", "html", "otlp"] {
            place.write(&target, "precious");
            disk.fill(4);
            lacks_space(export(format)).stderr_contains(target.to_str().unwrap());
            assert_eq!(place.read(&target).as_deref(), Some("precious"), "{format}");
            disk.assert_no_drafts();
            disk.free();
            export(format).exits(0);
        }
        std::fs::remove_file(&target).unwrap();
        disk.fill(4);
        lacks_space(export("original"));
        assert!(!target.exists());
        lacks_space(place.shell(r#""$ROLLBOOK" export r.jsonl --format jsonl -o - > "$ROLLBOOK_HOME/out""#));
        disk.assert_no_drafts();
    });
}
