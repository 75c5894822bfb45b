//! A transcript is read however it is stored, and damage to it stays on its line.

use serde_json::json;

use crate::rollout::Read;
use crate::transcript::Transcript;

fn healthy() -> Transcript {
    Transcript::new("s")
        .user("ø\u{2028}")
        .bash("a")
        .line("progress", json!({}))
        .under(2)
        .result("a", "out")
        .says("done")
}

const REQUESTS: [&str; 2] = ["completed: ø\u{2028}", "completed: ø\u{2028}, call a, result a"];

/// The file, with `edit` in place of one line and its newline.
fn edited(number: usize, edit: impl Fn(&[u8]) -> Vec<u8>) -> Read {
    let text = healthy().text();
    let lines = text.split_inclusive('\n').map(str::as_bytes).zip(1..);
    Read::bytes(lines.flat_map(|(line, at)| if at == number { edit(line) } else { line.to_vec() }).collect::<Vec<_>>())
}

#[test]
fn line_endings_marks_and_compression_change_nothing() {
    let text = healthy().text();
    let plain =
        [text.replace('\n', "\r\n"), format!("\u{feff}{text}"), text.replace('\n', "\n\n"), text.trim_end().into()];
    for form in plain.map(String::into_bytes).into_iter().chain([zstd::encode_all(text.as_bytes(), 3).unwrap()]) {
        let read = Read::bytes(form);
        assert_eq!(read.requests(), REQUESTS);
        read.assert_clean();
    }
}

#[test]
fn a_count_is_read_however_it_is_spelt() {
    for count in ["60.0", "6e1", "\"60\""] {
        let text = healthy().text().replace("tokens\":60", &format!("tokens\":{count}"));
        assert!(text.contains(count));
        assert_eq!(Read::bytes(text).stats().tokens.cached_input, 120);
    }
}

#[test]
fn damage_costs_at_most_its_record() {
    let deep = format!("{{\"a\":{}{}}}\n", "[".repeat(100_000), "]".repeat(100_000));
    let cases = [
        (edited(2, |line| [&[0; 40], line].concat()), "error record-is-intact:2"),
        (edited(2, |line| [&line[..150], line].concat()), "error record-is-intact:2"),
        (edited(2, |line| line.trim_ascii_end().to_vec()), "warning record-is-intact:2"),
        (edited(1, |line| [b"{\"torn\n", line].concat()), "error record-is-intact:1"),
        (edited(3, |_| b"{\"a\":\"\xc3\"}\n".to_vec()), "error record-is-intact:3"),
        (edited(3, |_| deep.clone().into_bytes()), "error record-is-intact:3"),
    ];
    for (read, finding) in cases {
        assert_eq!(read.requests(), REQUESTS);
        assert_eq!(read.findings(), [finding]);
    }
}

#[test]
fn a_file_copied_at_any_point_gives_no_error() {
    let text = healthy().text();
    for len in (text.find('\n').unwrap()..text.len()).step_by(7) {
        let findings = Read::bytes(&text.as_bytes()[..len]).findings();
        assert!(findings.iter().all(|finding| finding.starts_with("warning")), "at {len}: {findings:?}");
    }
}

#[test]
fn a_lone_surrogate_is_found_wherever_the_model_would_get_it() {
    for (text, line) in [("ø", 1), ("make", 2), ("\"out", 4), ("\"done", 5)] {
        let read = Read::bytes(healthy().text().replace(text, &format!(r"{text}\ud83d")));
        assert_eq!(read.findings(), [format!("error item-is-sendable:{line}")]);
        Read::bytes(healthy().text().replace(text, &format!(r"{text}\ud83d\ude00 \\ud83d"))).assert_clean();
    }
}

#[test]
fn a_large_record_is_read_even_as_the_first() {
    let prompt = "[".repeat(17 << 20);
    let read = Read::bytes(healthy().text().replace("ø\u{2028}", &prompt));
    let first = read.trace.session().root_turns().next().unwrap().prompt.as_ref().unwrap();
    assert!(first.bytes().is_none(), "the body is held in memory");
    assert_eq!(read.trace.content(first).text.len(), prompt.len());
}

#[test]
fn a_missing_parent_is_a_fault_except_at_the_start() {
    let turns = Transcript::new("s").user("one").with("parentUuid", "gone").says("1");
    turns.read().assert_clean();
    let read = turns.user("two").with("parentUuid", "gone").says("2").read();
    assert_eq!(read.requests()[1], "completed: one, 1, two");
    assert_eq!(read.findings(), ["error parent-exists:3"]);
}

#[test]
fn a_cycle_of_parents_ends_in_a_finding() {
    for (line, parent) in [(0, 4), (2, 2)] {
        let mut file = healthy();
        file.lines[line]["parentUuid"] = file.lines[parent]["uuid"].clone();
        assert_eq!(file.read().findings(), [format!("error parent-exists:{}", line + 1)]);
    }
}

#[test]
fn a_member_of_the_wrong_type_never_stops_the_reading() {
    let members =
        ["message", "message/content", "message/usage", "message/id", "type", "uuid", "toolUseResult", "data"];
    for member in members {
        for value in [json!(null), json!(-1), json!("x"), json!([1, {}, {"type": "tool_use"}]), json!({})] {
            let read = healthy().with(member, value).read();
            assert_eq!(read.requests()[0], REQUESTS[0]);
            assert!(!read.findings().iter().any(|finding| finding.contains("record-is-intact")));
        }
    }
}
