//! The diff and the line counts of each agent's edits.

use std::path::Path;

use serde_json::{Value, json};

use super::Page;
use crate::support::{Place, corpus};

/// Each change in the page of `session`: its kind, its file, its counts, and its note.
fn changes(place: &Place, session: &str) -> Vec<String> {
    let page = Page::of(place, session);
    let line = |change: &Value| {
        let [kind, path, note] = ["change", "path", "note"].map(|key| change[key].as_str().unwrap());
        let bound = if change["is_exact"] == true { "" } else { "at least " };
        format!("{kind} {path} {bound}+{} -{} {note}", change["added"], change["removed"]).trim_end().to_owned()
    };
    page.all("changes").iter().map(line).collect()
}

fn fixture(agent: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/edits").join(agent).display().to_string()
}

#[test]
fn each_real_agents_edits_have_the_lines_that_changed_or_say_what_is_not_known() {
    let overwritten = "update list.txt +2 -1";
    let created = "add new.txt +2 -0";
    let renamed = "update names.txt +3 -3";
    let whole = |path| format!("update {path} at least +0 -0 the new content; what it replaced is not recorded");
    let [whole_list, whole_new] = ["list.txt", "new.txt"].map(whole);
    let codex = [
        // Codex reports a file that it writes over as a new one.
        "add list.txt +4 -0",
        created,
        "delete moved.txt +0 -0 moved to there.txt",
        "add there.txt +1 -1 moved from moved.txt",
        renamed,
        "delete gone.txt +0 -2",
    ];
    let expected: [(&str, &[&str]); 7] = [
        ("claude-code", &[overwritten, created]),
        ("codex", &codex),
        ("copilot", &[created, "update names.txt +1 -1"]),
        ("gemini", &[overwritten, created, renamed]),
        ("opencode", &[&whole_list, created, renamed]),
        ("pi", &[&whole_list, &whole_new, renamed]),
        ("qwen", &[overwritten, created, renamed]),
    ];
    for (agent, lines) in expected {
        assert_eq!(changes(&Place::new(), &fixture(agent)), lines, "{agent}");
    }
}

#[test]
fn a_diff_has_the_files_own_line_numbers() {
    let page = Page::of(&Place::new(), &fixture("pi"));
    let diff = page.text(&page.all("changes")[2]["diff"]);
    assert!(
        diff.contains(" line 5\n@@ -8 +8 @@\n line 8\n") && diff.ends_with("-line 24 old\n+line 24 new\n"),
        "{diff}"
    );
}

/// The changes of a Claude Code transcript with one `Edit`, whose result has these `details`.
fn changes_of_an_edit(input: Value, details: Value) -> Vec<String> {
    let call = json!([{"type": "tool_use", "id": "t", "name": "Edit", "input": input}]);
    let result = json!([{"type": "tool_result", "tool_use_id": "t", "content": "Done."}]);
    let messages = [("user", json!("Edit it.")), ("assistant", call), ("user", result)];
    let line = |(at, (role, content)): (u32, (&str, Value))| {
        let parent = (at > 1).then(|| format!("u{}", at - 1));
        let message = json!({"role": role, "id": format!("m{at}"), "content": content});
        let mut line = json!({"type": role, "uuid": format!("u{at}"), "parentUuid": parent, "sessionId": "s"});
        line["message"] = message;
        line["toolUseResult"] = if at == 3 { details.clone() } else { Value::Null };
        format!("{line}\n")
    };
    let place = Place::new();
    place.write("s.jsonl", (1..).zip(messages).map(line).collect::<String>());
    changes(&place, "s.jsonl")
}

#[test]
fn a_replacement_everywhere_counts_each_place_or_is_a_lower_bound() {
    let input = json!({"file_path": "a.txt", "old_string": "old", "new_string": "new", "replace_all": true});
    let hunk = |at| json!({"oldStart": at, "oldLines": 1, "newStart": at, "newLines": 1, "lines": ["-old", "+new"]});
    let details = json!({"structuredPatch": [hunk(1), hunk(20)]});
    assert_eq!(changes_of_an_edit(input.clone(), details), ["update a.txt +2 -2"]);
    let unknown = "update a.txt at least +1 -1 in every place; how many is not recorded";
    assert_eq!(changes_of_an_edit(input, Value::Null), [unknown]);
}

#[test]
fn removing_a_whole_line_or_a_word_counts_as_a_diff_of_the_file_would() {
    let removing =
        |old| changes_of_an_edit(json!({"file_path": "a", "old_string": old, "new_string": ""}), Value::Null);
    assert_eq!(removing("a line\n"), ["update a +0 -1"]);
    assert_eq!(removing("word"), ["update a +1 -1"]);
}

#[test]
#[ignore = "needs the corpus"]
fn a_patch_that_a_codex_cell_made_has_its_diff() {
    let sessions = corpus().join("codex/0.177.3/handbook/sessions");
    let page = Page::of(&Place::new(), sessions.to_str().unwrap());
    let change = &page.all("changes")[0];
    assert!(change["added"] == 1 && page.text(&change["diff"]).starts_with("@@ -0,0 +1 @@\n+"), "{change}");
}
