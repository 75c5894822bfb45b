//! A store that cannot be written, by its modes or by its mount.

use std::os::unix::process::CommandExt;

use super::full_disk::with_small_disk;
use super::{noise, rollout};
use crate::support::{Place, Ran};

const NOBODY: u32 = 65_534;

/// Gives the store a session with a shared blob and snapshots, and a catalog that is out of date.
fn stock(place: &Place) {
    place.write("r.jsonl", rollout(1, 1).concat());
    place.write("other.jsonl", rollout(2, 0).concat());
    place.write("script", "run touch forbidden\n---\nsay Done.");
    place.run(&["import", "r.jsonl"]).exits(0);
    place.run(&["list"]).exits(0);
    place.write("large", noise(1, 300_000));
    place.play("run cat large; echo new > made\n---\nsay Done.", &["Go."]).exits(0);
}

fn reads_and_refuses_to_write(place: &Place, cause: &str, run: impl Fn(&str) -> Ran) {
    let contents = || place.shell(r#"find "$ROLLBOOK_HOME" -type f -exec cksum {} + | sort"#).exits(0).stdout;
    let before = contents();
    for (command, shown) in [
        ("list", "codex"),
        ("show last", "Done."),
        ("why last made", "cat large"),
        ("graph last", "exec_command"),
        ("context last --request 2", "Go."),
        ("stats last --json", "exec_command"),
        ("check last --json", r#""ok":true"#),
        ("replay last", "Verified 2 requests"),
        ("diff last last --json", r#""same":true"#),
        ("view last -o page.html", "page.html"),
        ("export last --with-files -o s.rollbook", "Wrote"),
        ("export last --redact --format jsonl -o -", "session_started"),
        ("checkout last copy", "copy"),
        ("config", "sandbox_mode"),
        ("memory", ""),
        ("run --ephemeral --script script -C copy --json Go.", "turn.completed"),
    ] {
        run(command)
            .exits(0)
            .either_stream_contains(shown)
            .neither_stream_contains(cause)
            .neither_stream_contains("panicked");
    }
    for command in [
        "run --script script Go.",
        "run --script script resume --last",
        "run --script script compact --last",
        "fork last --script script Again.",
        "import other.jsonl",
        "import s.rollbook other.jsonl",
        "rm last",
        "gc",
        "trust",
        "memory forget last",
        "record --upstream UPSTREAM -- true",
    ] {
        let upstream = crate::support::Server::new(&[]).url();
        let ran = run(&command.replace("UPSTREAM", &upstream)).exits(2).stderr_contains(place.home().to_str().unwrap());
        assert!(ran.stderr.to_lowercase().contains(cause), "{command}: {}", ran.stderr);
        ran.stderr_contains("hint: ").stderr_contains("ROLLBOOK_HOME");
    }
    assert_eq!((place.read("forbidden"), contents()), (None, before));
}

#[test]
fn a_store_without_write_permission_is_read_and_each_write_names_cause_and_fix() {
    let place = Place::new();
    stock(&place);
    // Modes do not bind root, and another user may be unable to reach the binary where it was built.
    let is_root = rustix::process::geteuid().is_root();
    let binary = if is_root { place.root().join("rollbook") } else { env!("CARGO_BIN_EXE_rollbook-under-test").into() };
    if is_root {
        place.shell(r#"cp "$ROLLBOOK" ../rollbook && chmod -R a+rX .. && chmod a+w ."#).exits(0);
    }
    place.shell(r#"chmod -R a-w "$ROLLBOOK_HOME""#).exits(0);
    reads_and_refuses_to_write(&place, "permission denied", |arguments| {
        let mut command = place.program(binary.to_str().unwrap());
        if is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.args(arguments.split(' ')).output().unwrap().into()
    });
    place.shell(r#"chmod -R u+w "$ROLLBOOK_HOME""#).exits(0);
}

#[test]
#[ignore = "needs root or user namespaces, to mount a tmpfs"]
fn a_store_on_a_read_only_mount_is_read_and_each_write_names_cause_and_fix() {
    with_small_disk("a_store_on_a_read_only_mount_is_read_and_each_write_names_cause_and_fix", |disk| {
        let place = &disk.0;
        stock(place);
        place.shell(r#"mount -o remount,bind,ro "$ROLLBOOK_HOME""#).exits(0);
        reads_and_refuses_to_write(place, "read-only file", |it| place.run(&Vec::from_iter(it.split(' '))));
    });
}
