//! The conversation, and the source lines and summaries that a reader looks for.

use std::path::Path;

use serde_json::{Value, json};

use super::{Page, browse, index, record};
use crate::support::Place;

const AGENTS: [&str; 7] = ["claude-code", "codex", "copilot", "gemini", "opencode", "pi", "qwen"];

/// An answer with every kind of markup, and with what must stay text.
const ANSWER: &str = "# Result\n\nIt is **fixed** in `a<b>.py`:\n\n1. one\n2. two\n\n| n | name |\n| -: | - |\n| 1 | x |\n\n\
    ```sh\nmake test\n```\n\n<img src=x onerror=alert(1)> ![cat](https://example.test/cat.png) \
    [run](javascript:alert(1)) [docs](https://example.test/docs)";

fn fixture(name: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/agents").join(name).display().to_string()
}

/// The prompts, answers, calls and sub-agents of each thread, with the texts of the first two.
fn outline(page: &Page) -> Vec<String> {
    let line = |passage: &Value| match passage["kind"].as_str().unwrap() {
        kind @ ("prompt" | "answer") => {
            Some(format!("{kind}: {}", page.text(&page.all("items")[index(&passage["items"][0])]["text"]).trim()))
        }
        kind @ ("call" | "thread") => Some(kind.into()),
        _ => None,
    };
    page.all("conversation").iter().filter_map(line).collect()
}

#[test]
fn every_agents_conversation_has_what_was_said_and_done_in_order() {
    for agent in AGENTS {
        let shown = outline(&Page::of(&Place::new(), &fixture(&format!("{agent}/tools"))));
        let shown: Vec<_> = shown.iter().map(|line| line.replace('"', "")).collect();
        let start = ["prompt: Find the bug and note it down.", "answer: I will read the code."];
        assert_eq!(shown, [&start[..], &["call"; 4], &["answer: The bug is noted in NOTES.md."]].concat(), "{agent}");
    }
}

#[test]
fn a_sub_agent_is_below_the_call_that_started_it() {
    for agent in AGENTS.into_iter().filter(|agent| *agent != "pi") {
        let shown = outline(&Page::of(&Place::new(), &fixture(&format!("{agent}/sub-agent"))));
        assert_eq!(shown[1..3], ["call", "thread"], "{agent}");
    }
}

#[test]
fn every_agents_compaction_shows_its_summary() {
    for agent in AGENTS {
        let page = Page::of(&Place::new(), &fixture(&format!("{agent}/compact-between-turns")));
        let compaction = page.all("objects").iter().find(|object| object["kind"] == "compaction").unwrap();
        let summary = compaction["parts"].as_array().unwrap().iter().find(|part| part[0] == "Summary");
        assert!(summary.is_some_and(|it| page.text(&it[1]).contains("Summary of the work")), "{agent}: {compaction}");
    }
}

/// Writes a Claude Code transcript in which line 2 is bookkeeping, line 5 is damaged, one output is long, and
/// the last call has two results.
fn write_transcript(place: &Place) {
    let line = |kind: &str, at: u32, content: Value| {
        let message = json!({"role": kind, "id": format!("m{at}"), "content": content});
        let parent = (at > 1).then(|| format!("u{}", at - 1));
        json!({"type": kind, "uuid": format!("u{at}"), "parentUuid": parent, "sessionId": "s", "message": message})
            .to_string()
    };
    let call = |id: &str| json!({"type": "tool_use", "id": id, "name": "Bash", "input": {"command": "seq 300"}});
    let result = |id: &str, text: &str| json!([{"type": "tool_result", "tool_use_id": id, "content": text}]);
    let thinking = json!({"type": "thinking", "thinking": "First line.\nThe needle is here.", "signature": "s"});
    let output: String = (1..=300).map(|number| format!("{number}\n")).collect();
    let lines = [
        line("user", 1, json!("Fix it.")),
        json!({"type": "custom-title", "customTitle": "A haystack", "sessionId": "s"}).to_string(),
        line("assistant", 2, json!([thinking, call("t")])),
        line("user", 3, result("t", &output)),
        "{\"type\": \"torn".into(),
        line("assistant", 4, json!([{"type": "text", "text": ANSWER}])),
        line("user", 5, json!("Go on.")),
        line("assistant", 6, json!([call("twice")])),
        line("user", 7, result("twice", "Once.")),
        line("user", 8, result("twice", "Again.")),
        line("assistant", 9, json!([{"type": "text", "text": "Done."}])),
    ];
    place.write("s.jsonl", lines.join("\n") + "\n");
}

#[test]
fn a_line_that_gave_no_event_is_in_the_page_and_its_finding_points_at_it() {
    let place = Place::new();
    write_transcript(&place);
    let page = Page::written_by(&place, &["view", "s.jsonl", "--at", "line:2"]);
    assert_eq!(page.0["start"], "line:2");
    let damage = page.all("findings").iter().find(|finding| finding["rule"] == "record-is-intact").unwrap();
    let line = &page.all("lines")[index(&damage["line"])];
    assert_eq!((&line["name"], page.text(&line["text"])), (&json!("5"), "{\"type\": \"torn".into()));
    assert_eq!(page.all("lines").len(), 11);
    place.run(&["view", "s.jsonl", "--at", "line:12", "-o", "-"]).exits(2).stderr_contains("line:12");
}

#[test]
#[ignore = "needs Chromium, Node and playwright-core"]
fn in_a_browser_a_transcript_reads_as_a_conversation() {
    let place = Place::new();
    write_transcript(&place);
    browse(&place, "conversation", &["s.jsonl"]);
}

#[test]
#[ignore = "needs Chromium, Node and playwright-core"]
fn in_a_browser_the_debugger_hides_no_line_or_match_and_keeps_the_focus_history_and_theme() {
    let place = Place::new();
    write_transcript(&place);
    browse(&place, "manners", &["s.jsonl"]);
}

#[test]
#[ignore = "needs Chromium, Node and playwright-core"]
fn in_a_browser_the_conversation_shows_each_match_and_keeps_the_readers_place() {
    let call = |name: &str, input: Value| json!([{"type": "tool_use", "id": name, "name": name, "input": input}]);
    let result = |id: &str, text: &str| json!([{"type": "tool_result", "tool_use_id": id, "content": text}]);
    let mut messages = vec![
        ("user", json!("Build it.")),
        ("assistant", call("Bash", json!({"command": "make", "description": "say \"hello\""}))),
        ("user", result("Bash", "\x1b[31merror\x1b[0m: no linker")),
        (
            "assistant",
            call("Write", json!({"file_path": "a", "content": format!("needle\n{}needle", "hay\n".repeat(50))})),
        ),
        ("user", result("Write", "Done.")),
    ];
    messages.extend((1..=20).map(|number| ("user", json!(format!("Prompt {number}.{}", "\nMore.".repeat(12))))));
    let line = |(at, (role, content)): (u32, (&str, Value))| {
        let message = json!({"role": role, "id": format!("m{at}"), "content": content});
        let parent = (at > 1).then(|| format!("u{}", at - 1));
        let line =
            json!({"type": role, "uuid": format!("u{at}"), "parentUuid": parent, "sessionId": "s", "message": message});
        format!("{line}\n")
    };
    let place = Place::new();
    place.write("s.jsonl", (1..).zip(messages).map(line).collect::<String>());
    browse(&place, "reading", &["s.jsonl"]);
}

#[test]
#[ignore = "needs Chromium, Node and playwright-core"]
fn in_a_browser_a_sub_agent_opens_inside_the_conversation() {
    browse(&Place::new(), "nested", &[&fixture("claude-code/sub-agent")]);
}

#[test]
#[ignore = "needs Chromium, Node and playwright-core"]
fn in_a_browser_both_views_fit_a_narrow_window_and_edits_are_diffs() {
    let place = Place::new();
    record(&place, "A note.", &[]);
    browse(&place, "narrow", &["last"]);
}
