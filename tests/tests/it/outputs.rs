//! Output files: what they may replace, how they are written, and the temporary folders of a session.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rollbook_trace::{Error, OutputFormat, OutputGuard};

use crate::support::{Place, Ran, files_below};

/// Each command that writes a file. `OUT` stands for that file, and `ran` is created if the command starts its work.
const WRITERS: [&str; 14] = [
    "export a.jsonl -o OUT",
    "export a.jsonl --format original -o OUT",
    "export a.jsonl --format jsonl -o OUT",
    "export a.jsonl --format atif -o OUT",
    "export a.jsonl --format html -o OUT",
    "export a.jsonl --format otlp -o OUT",
    "view a.jsonl -o OUT",
    "shrink a.jsonl --rule result-has-call -o OUT",
    "check a.jsonl --junit OUT",
    "replay a.jsonl --report OUT -- touch ran",
    "run --script a.script -o OUT Go.",
    "fork last --script a.script -C . -o OUT Go.",
    "run --script a.script --log-file OUT Go.",
    "record --upstream http://127.0.0.1:1 -o OUT -- touch ran",
];

/// Another agent's session, in which a result has no call.
fn session(id: &str) -> String {
    let start = format!(r#"{{"type": "session_started", "session": "{id}", "agent": "mine"}}"#);
    let rest = r#"{"type": "user", "text": "Go."}
{"type": "assistant", "text": "Yes."}
{"type": "tool_result", "call_id": "c1", "output": "lost"}"#;
    format!("{start}\n{rest}\n")
}

fn place() -> Place {
    let mut place = Place::new();
    std::fs::create_dir(place.root().join("tmp")).unwrap();
    place.env.push(("TMPDIR".into(), place.root().join("tmp").display().to_string()));
    place.write("a.jsonl", session("a"));
    place.write("b.jsonl", session("b"));
    place.write("a.script", "run touch ran\n---\nsay Done.");
    place.play("run echo private > note.txt\n---\nsay Done.", &["Go."]).exits(0);
    place
}

fn run(place: &Place, line: &str, output: &str) -> Ran {
    place.run(&line.split(' ').map(|word| if word == "OUT" { output } else { word }).collect::<Vec<_>>())
}

fn bytes(place: &Place, path: &str) -> Vec<u8> {
    std::fs::read(place.project().join(path)).unwrap()
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

/// `record` writes nothing when no request comes, and has its own test.
fn writers_that_succeed() -> impl Iterator<Item = &'static str> {
    WRITERS.into_iter().filter(|line| !line.starts_with("record"))
}

#[test]
fn no_output_replaces_a_session_a_log_or_another_kind_of_file() {
    let place = place();
    let log = place.trace().path().display().to_string();
    place.write("notes.txt", "My own notes.");
    place.write("pom.xml", "<?xml version=\"1.0\"?>\n<project/>");
    place
        .shell(&format!(
            "ln -s b.jsonl link && ln {log} hard && ln -s {} sessions",
            place.home().join("sessions").display()
        ))
        .exits(0);
    for line in WRITERS {
        for kept in ["b.jsonl", "link", &log, "hard", "notes.txt", "pom.xml", "a.script", "../home/config.toml"] {
            let before = bytes(&place, kept);
            let ran = run(&place, line, kept).exits(2);
            assert!(!ran.stderr.is_empty() && bytes(&place, kept) == before, "{line} with {kept}");
        }
        run(&place, line, "../home/trusted.toml").exits(2).stderr_contains("inside the store");
        run(&place, line, "sessions/new.log").exits(2).stderr_contains("inside the store").stderr_contains("--force");
        run(&place, line, "notes.txt/below").exits(2);
        assert_eq!(place.read("ran"), None, "{line} started its work");
    }
}

#[test]
fn an_input_is_kept_under_any_name_even_if_it_is_an_earlier_output() {
    let place = place();
    place.run(&["export", "a.jsonl", "--format", "jsonl", "-o", "flat.jsonl"]).exits(0);
    place.shell("ln -s flat.jsonl link && ln flat.jsonl hard && mkdir below").exits(0);
    for name in ["flat.jsonl", "link", "hard", "below/../flat.jsonl"] {
        run(&place, "export flat.jsonl --format jsonl -o OUT", name)
            .exits(2)
            .stderr_contains("an input of this command");
    }
    place.play("say say Again.", &["-o", "answer.txt", "Go."]).exits(0);
    run(&place, "run --script answer.txt -o OUT Go.", "answer.txt")
        .exits(2)
        .stderr_contains("an input of this command");
    place.shell(r#""$ROLLBOOK" run --script a.script -o answer.txt < answer.txt"#).exits(2).stderr_contains("an input");
}

#[test]
fn each_command_replaces_its_own_earlier_output_and_keeps_it_private() {
    let place = place();
    for (number, line) in writers_that_succeed().enumerate() {
        let name = format!("out-{number}");
        assert_ne!(run(&place, line, &name).status, Some(2), "{line}");
        let again = run(&place, &line.replace("a.jsonl", "b.jsonl"), &name);
        assert_ne!(again.status, Some(2), "{line}: {}", again.stderr);
        assert!(!bytes(&place, &name).is_empty(), "{line}");
        assert_eq!(mode(&place.project().join(&name)), 0o600, "{line}");
    }
    assert_eq!(place.read("out-1"), Some(session("b")));
    run(&place, "export a.jsonl --format html -o OUT", "out-0").exits(2).stderr_contains("is not a page");
}

#[test]
fn an_answer_that_the_user_edited_is_theirs_and_force_replaces_it() {
    let place = place();
    place.play("say One.", &["-o", "answer.txt", "Go."]).exits(0);
    place.write("answer.txt", "One. And my notes.");
    place.play("say Two.", &["-o", "answer.txt", "Go."]).exits(2).stderr_contains("--force");
    place.play("say Two.", &["-o", "answer.txt", "--force", "Go."]).exits(0);
    assert_eq!(place.read("answer.txt").as_deref(), Some("Two."));
}

#[test]
fn what_takes_the_place_of_an_output_during_the_run_is_kept() {
    let place = place();
    place.play("run echo mine > one.txt\n---\nsay Done.", &["-o", "one.txt", "Go."]).exits(2).stdout_contains("Done.");
    assert_eq!(place.read("one.txt").as_deref(), Some("mine\n"));
    place.play("run ln -s ../elsewhere two.txt\n---\nsay Done.", &["-o", "two.txt", "Go."]).exits(2);
    assert_eq!(place.read("../elsewhere"), None);
}

#[test]
fn streams_links_and_empty_files_are_written() {
    let place = place();
    for line in writers_that_succeed() {
        let line = line.replace("fork last", "fork last --ephemeral");
        assert_ne!(run(&place, &line, "/dev/null").status, Some(2), "{line}");
        place.write("empty", "");
        run(&place, &line, "empty");
        assert!(!bytes(&place, "empty").is_empty(), "{line}");
    }
    let script = r#"(echo first; "$ROLLBOOK" check a.jsonl --json --junit /dev/stdout; echo last) > all
        mkfifo pipe; cat pipe > piped & "$ROLLBOOK" export a.jsonl -o pipe; wait
        ln -s target link; "$ROLLBOOK" export a.jsonl -o link && test -L link && cmp target piped"#;
    place.shell(script).exits(0);
    let all = place.read("all").unwrap();
    assert!(all.starts_with("first\n{") && all.ends_with("</testsuites>\nlast\n"), "{all}");

    let mut held = tempfile::NamedTempFile::new_in(place.root()).unwrap();
    place.play("say Done.", &["-o", held.path().to_str().unwrap(), "Go."]).exits(0);
    let mut answer = String::new();
    held.read_to_string(&mut answer).unwrap();
    assert_eq!(answer, "Done.");
}

#[test]
fn a_draft_has_no_name_and_a_failure_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("answer.txt");
    let output = OutputGuard::default().check(&path, OutputFormat::Answer).unwrap();
    output.write_bytes(b"Earlier.").unwrap();
    let failed = output.write(|out| {
        out.write_all(&[b'x'; 100_000]).unwrap();
        // This is what a process that is killed here leaves behind.
        assert_eq!(files_below(folder.path()), std::slice::from_ref(&path));
        Err(Error::Unrecordable("the work failed".into()))
    });
    assert!(failed.is_err());
    assert_eq!(files_below(folder.path()), std::slice::from_ref(&path));
    assert_eq!(std::fs::read(&path).unwrap(), b"Earlier.");
}

#[test]
fn the_library_keeps_other_files_too() {
    let place = place();
    let trace = rollbook_trace::Trace::open(place.project().join("a.jsonl")).unwrap();
    let other = place.project().join("b.jsonl");
    assert!(matches!(trace.export_bundle(&other), Err(Error::NotReplaced { .. })));
    assert!(matches!(trace.export_original(&other), Err(Error::NotReplaced { .. })));
    assert!(matches!(trace.export_bundle(place.trace().path()), Err(Error::NotReplaced { .. })));
    assert_eq!(place.read("b.jsonl"), Some(session("b")));
}

#[test]
fn a_debug_log_is_added_to() {
    let place = place();
    let mut log = std::fs::File::create(place.project().join("debug.log")).unwrap();
    writeln!(log, "2026-01-02T03:04:05.678901Z DEBUG rollbook_runtime::driver: earlier").unwrap();
    run(&place, "run --script a.script --log-file OUT Go.", "debug.log").exits(0);
    let text = place.read("debug.log").unwrap();
    assert!(text.lines().next().unwrap().ends_with("earlier") && text.lines().count() > 1, "{text}");
}

fn temporary(place: &Place) -> Vec<PathBuf> {
    place.root().join("tmp").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn pages_and_checkouts_are_private_and_go_with_their_session() {
    let mut place = place();
    let parent = place.trace().session().id.clone();
    place.run(&["view", "last"]).exits(0);
    place.run(&["fork", "last", "--script", "a.script"]).exits(0);
    let folders = temporary(&place);
    assert_eq!(folders.iter().map(|folder| mode(folder)).collect::<Vec<_>>(), [0o700; 2]);

    // They are found whatever the temporary folder is by now.
    place.env.clear();
    place
        .run(&["rm", &parent])
        .exits(0)
        .stdout_contains("Removed the temporary folder")
        .stdout_contains("rollbook-view-");
    let [checkout] = temporary(&place).try_into().unwrap();
    assert!(checkout.join("note.txt").exists());
    let removed = place.run(&["rm", "last", "--json"]).exits(0).json();
    assert_eq!(removed["temporary"][0]["path"], checkout.to_str().unwrap());
    assert_eq!(temporary(&place), Vec::<PathBuf>::new());
}

#[test]
fn a_checkout_stays_while_another_session_works_in_it() {
    let place = place();
    place.run(&["fork", "last", "--script", "a.script"]).exits(0);
    let fork = place.trace().session().id.clone();
    let [checkout] = temporary(&place).try_into().unwrap();
    place.play("say Done.", &["-C", checkout.to_str().unwrap(), "Go."]).exits(0);
    place.run(&["rm", &fork]).exits(0).stdout_contains("Kept the temporary folder");
    assert!(checkout.exists());
    place.run(&["rm", "last"]).exits(0).stdout_contains("Removed the temporary folder");
    assert!(!checkout.exists());
}
