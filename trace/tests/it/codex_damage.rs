//! A rollout is read however it is stored, and damage to it stays on its line.

use rollbook_trace::{Error, Source, Trace, check};

use crate::rollout::{Folder, Read, Rollout};

/// Line 6 is the first answer.
fn healthy() -> Rollout {
    Rollout::legacy("a").turn("øne", "1").turn("two", "2")
}

const REQUESTS: [&str; 2] = ["completed: øne", "completed: øne, 1, two"];

fn packed(text: &str) -> Vec<u8> {
    zstd::encode_all(text.as_bytes(), 3).unwrap()
}

/// The file, with `edit` in place of one line and its newline.
fn edited(number: usize, edit: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let text = healthy().text();
    let lines = text.split_inclusive('\n').map(str::as_bytes).zip(1..);
    lines.flat_map(|(line, at)| if at == number { edit(line) } else { line.to_vec() }).collect()
}

#[test]
fn line_endings_marks_and_compression_change_nothing() {
    let text = healthy().text();
    let forms = [
        text.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{text}").into_bytes(),
        text.replace('\n', "\n\n").into_bytes(),
        text.trim_end().into(),
        packed(&text),
    ];
    for form in forms {
        let read = Read::bytes(form);
        assert_eq!(read.requests(), REQUESTS);
        read.assert_clean();
    }
}

#[test]
fn the_plain_file_wins_over_its_compressed_copy() {
    let folder = Folder::of(&[&healthy()]);
    folder.write(&format!("{}.zst", healthy().file_name()), packed(&Rollout::legacy("a").turn("old", "1").text()));
    assert_eq!(folder.only().requests(), REQUESTS);
}

#[test]
fn a_copy_is_passed_over_in_silence_only_if_it_has_nothing_of_its_own() {
    let unread = |copy: Rollout| {
        let folder = Folder::of(&[&healthy()]);
        let copy = folder.write(&format!("backup-{}", healthy().file_name()), copy.text());
        let (sessions, unread) = Source::find(&[folder.path()]).unwrap();
        assert_eq!(sessions.len(), 1);
        assert!(unread.iter().all(|error| matches!(error, Error::RivalCopy { path, .. } if *path == copy)));
        unread.len()
    };
    assert_eq!(unread(healthy()), 0);
    assert_eq!(unread(Rollout::legacy("a").turn("øne", "1")), 0);
    assert_eq!(unread(Rollout::legacy("a").turn("other", "1")), 1);
}

#[test]
fn a_whole_record_on_a_damaged_line_is_rescued() {
    let files = [
        (edited(6, |line| [&[0; 40], line].concat()), "error"),
        (edited(6, |line| [&line[..50], line].concat()), "error"),
        (edited(6, |line| line.trim_ascii_end().to_vec()), "warning"),
    ];
    for (file, severity) in files {
        let read = Read::bytes(file);
        assert_eq!(read.requests(), REQUESTS);
        assert_eq!(read.findings(), [format!("{severity} record-is-intact:6")]);
    }
}

#[test]
fn a_lost_record_costs_only_itself() {
    for junk in [&b"{\"type\":\"respon\n"[..], b"\xff\xfe\n", b"[1]\n", b"{\"a\":\"\xc3\"}\n"] {
        let read = Read::bytes(edited(6, |_| junk.to_vec()));
        assert_eq!(read.requests(), ["completed: øne", "completed: øne, two"]);
        assert_eq!(read.findings(), ["error record-is-intact:6"]);
    }
}

#[test]
fn a_damaged_first_line_does_not_hide_the_session() {
    let read = Read::bytes(edited(1, |line| [&line[..30], b"\n"].concat()));
    assert_eq!(read.requests(), REQUESTS);
    assert_eq!(read.findings(), ["error record-is-intact:1"]);
}

#[test]
fn a_file_copied_at_any_byte_gives_no_error() {
    let text = Rollout::paginated("a").prompt("é").step("c1", "ls", 0).answer("ok").text();
    let folder = Folder::of(&[]);
    for len in text.find('\n').unwrap()..text.len() {
        let report = check(&Trace::open(folder.write("cut.jsonl", &text.as_bytes()[..len])).unwrap());
        assert!(report.ok, "cut at {len}: {:?}", report.findings);
    }
}

#[test]
fn a_cut_archive_gives_what_unpacks_and_says_so() {
    let rest = packed(&Rollout::legacy("a").turn("more", "3").text());
    let read = Read::bytes([&packed(&healthy().text()), &rest[..rest.len() / 2]].concat());
    assert_eq!(read.requests(), REQUESTS);
    assert_eq!(read.findings(), [format!("error record-is-intact:{}", healthy().lines.len())]);
}

#[test]
fn no_missing_or_misplaced_line_stops_the_reader() {
    let start = Rollout::paginated("a").prompt("one").step("c1", "ls", 1).say("gist").spend(100);
    let whole = start.compacted("gist", &[]).command("c2", "ls").prompt("two").fail("other".into(), "no");
    for from in 1..whole.lines.len() {
        for to in 1..=whole.lines.len() {
            let mut changed = whole.clone();
            let line = changed.lines.remove(from);
            let dropped = to == whole.lines.len();
            if !dropped {
                changed.lines.insert(to, line);
            }
            let findings = changed.read().findings();
            let has = |rule| findings.iter().any(|finding| finding.contains(rule));
            assert_eq!(has("order-is-kept"), !dropped && from != to, "{from} to {to}: {findings:?}");
            assert!(!has("parent-exists"), "{from} to {to}: {findings:?}");
        }
    }
}

#[test]
fn other_json_is_not_taken_for_a_rollout() {
    let folder = Folder::of(&[]);
    for text in ["", "{}\n", "{\"id\":\"a\",\"timestamp\":\"x\"}\n{\"id\":\"b\"}\n", "{\"type\":\"session_meta\"}\n"] {
        let error = Trace::open(folder.write("rollout-a.jsonl", text)).unwrap_err();
        assert!(matches!(error, Error::NotASession { .. } | Error::Unsupported { .. }), "{text}: {error}");
    }
}
