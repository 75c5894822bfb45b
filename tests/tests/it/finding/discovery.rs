//! `--agent`, ids of any agent, and the filters.

use std::os::unix::fs::symlink;

use serde_json::json;

use super::{FOLDERS, HAIKU, Transcript, column, full_home, id, install, json_of};
use crate::support::Place;

#[test]
fn each_agents_sessions_are_found_by_name_by_id_and_as_its_last() {
    let place = full_home();
    let listed = json_of(&place, "list --agent all");
    let mut agents = column(&listed["sessions"], "agent");
    for (agent, id) in agents.iter().zip(column(&listed["sessions"], "id")) {
        assert_eq!(json_of(&place, &format!("show last --agent {agent}"))["session"]["id"], id);
        assert_eq!(json_of(&place, &format!("show {}", &id[..13]))["session"]["id"], id);
    }
    agents.sort_unstable();
    assert_eq!(agents, FOLDERS.map(|(agent, ..)| agent));
    let stats = json_of(&place, "stats");
    assert_eq!((&stats["sessions"], &stats["threads"]), (&json!(7), &json!(13)));
    assert_eq!(json_of(&place, "check")["sessions"], 7);

    // Without the option, these mean the store alone.
    place.run(&["list"]).exits(0).stdout_contains("Found 7 sessions elsewhere: 1 claude-code, 1 codex,");
    place.run(&["show", "last"]).exits(2).stderr_contains("--agent all");
    place.run(&["rm", column(&listed["sessions"], "id")[0]]).exits(2);
}

#[test]
fn each_agents_own_variable_moves_its_folder() {
    let mut place = Place::new();
    for (agent, _, below, variable) in FOLDERS {
        let moved = place.root().join("moved").join(agent);
        install(&place, agent, &moved.join(below));
        place.env.push((variable.into(), moved.display().to_string()));
    }
    Transcript::new(1).turn("2026-06-01T10:00", HAIKU, "In the usual place.").save(&place);
    assert_eq!(json_of(&place, "check")["sessions"], 7);
    place.env.push(("OPENCODE_DB".into(), "other.db".into()));
    place.run(&["check", "--agent", "opencode"]).exits(2).stderr_contains("opencode/other.db");
    let folder = place.root().join("moved/opencode/opencode");
    std::fs::rename(folder.join("opencode.db"), folder.join("other.db")).unwrap();
    assert_eq!(json_of(&place, "check --agent opencode")["sessions"], 1);
}

/// Each of these holds a session, which would be counted if the file were opened.
#[test]
fn no_login_or_settings_file_is_opened() {
    let place = full_home();
    let files = [
        ".claude.json",
        ".claude/.credentials.json",
        ".claude/settings.json",
        ".claude/history.jsonl",
        ".claude/projects/p/sessions-index.json",
        ".claude/projects/p/memory/notes.jsonl",
        ".codex/auth.json",
        ".codex/history.jsonl",
        ".codex/sessions/auth.json",
        ".copilot/config.json",
        ".copilot/session-state/1/workspace.yaml",
        ".copilot/session-state/1/files/made.jsonl",
        ".gemini/oauth_creds.json",
        ".gemini/tmp/project/logs.json",
        ".gemini/tmp/project/tool-outputs/output.json",
        ".local/share/opencode/auth.json",
        ".pi/agent/auth.json",
        ".qwen/oauth_creds.json",
        ".qwen/projects/p/settings.json",
    ];
    for (number, file) in (1..).zip(files) {
        let bait = Transcript::new(number).turn("2026-06-01T10:00", HAIKU, "Bait.").lines;
        place.write(place.root().join(file), format!("{}\n{}\n", bait[0], bait[1]));
    }
    // Opening this would never return.
    place.shell("mkfifo ../.claude/projects/p/pipe.jsonl").exits(0);
    let ran = place.run(&["check", "--json"]).exits(0);
    assert_eq!((&ran.json()["sessions"], ran.stderr.as_str()), (&json!(7), ""));
}

#[test]
fn what_cannot_be_read_is_named_and_the_rest_is_searched() {
    let place = Place::new();
    Transcript::new(1).turn("2026-06-01T10:00", HAIKU, "A zebra.").save(&place);
    // Even root cannot list a link to itself.
    symlink("circle", place.root().join(".claude/projects/circle")).unwrap();
    place.run(&["search", "zebra"]).exits(0).stdout_contains("A zebra.").stderr_contains("projects/circle");
    place.run(&["check"]).exits(1).stdout_contains("1 file could not be read");
}

#[test]
fn a_machine_with_no_session_says_where_it_looked_and_passes_no_check() {
    let place = Place::new();
    place.run(&["check"]).exits(2).stderr_contains(".codex/sessions");
    place.run(&["search", "zebra"]).exits(1).stderr_contains(".codex/sessions");
    place.run(&["list", "--agent", "pi"]).exits(0).stdout_contains(".pi/agent/sessions");
    assert_eq!(json_of(&place, "stats")["sessions"], 0);
}

#[test]
fn an_imported_session_counts_once() {
    let place = Place::new();
    let session = Transcript::new(1).turn("2026-06-01T10:00", HAIKU, "One.").save(&place);
    place.run(&["import", &session.path()]).exits(0);
    session.turn("2026-06-01T11:00", HAIKU, "Two.").save(&place);
    assert_eq!(json_of(&place, "stats")["turns"], json!({"completed": 2}));
    assert_eq!(column(&json_of(&place, "list --agent all")["sessions"], "id"), [id(1)]);
    // The store's copy lacks the second turn, so the reference must not lead there.
    let reference = &json_of(&place, "search Two")["matches"][0]["reference"];
    assert_eq!(reference.as_array().unwrap()[..3], ["00000001", "--agent", "claude-code"]);
}

#[test]
fn the_filters_choose_by_project_local_day_model_and_outcome() {
    let mut place = Place::new();
    place.write(".git/HEAD", "");
    let here = Transcript { cwd: place.project().join("src").display().to_string(), ..Transcript::new(1) };
    here.turn("2026-06-01T16:00", HAIKU, "Here.").save(&place);
    let beside = Transcript { cwd: format!("{}-old", place.project().display()), ..Transcript::new(2) };
    beside.turn("2026-06-02T14:59", "claude-opus-4-6", "Beside.").save(&place);
    Transcript::new(3).failed_turn("2026-06-02T15:00").save(&place);
    // Nine hours east of Greenwich, the first two are on 2 June.
    place.env.push(("TZ".into(), "JST-9".into()));
    let cases: [(&str, &[u32]); 6] = [
        ("--here", &[1]),
        ("--since 2026-06-02 --until 20260602", &[2, 1]),
        ("--since 2026-06-03", &[3]),
        ("--until 2026-06-01", &[]),
        ("--model OPUS", &[2]),
        ("--failed", &[3]),
    ];
    for (filter, expected) in cases {
        let listed = json_of(&place, &format!("list --agent claude {filter}"));
        assert_eq!(column(&listed["sessions"], "id"), Vec::from_iter(expected.iter().copied().map(id)), "{filter}");
        assert_eq!(json_of(&place, &format!("check {filter}"))["sessions"], expected.len(), "{filter}");
    }
    place.run(&["list", "--since", "soon"]).exits(2).stderr_contains("2026-12-01");
    place.run(&["stats", "--since", "2026-06-02", "--until", "2026-06-01"]).exits(2).stderr_contains("swap them");
}

#[test]
fn a_first_page_is_the_start_of_the_whole_listing() {
    let place = Place::new();
    let parent = Transcript::new(1).turn("2026-01-01T10:00", HAIKU, "Long ago.").save(&place);
    parent.fork(2).turn("2026-07-01T10:00", HAIKU, "A fork.").save(&place);
    Transcript::new(3)
        .turn("2026-02-01T10:00", HAIKU, "Begun.")
        .turn("2026-07-02T10:00", HAIKU, "Resumed.")
        .save(&place);
    for day in 1..=28 {
        Transcript::new(100 + day).turn(&format!("2026-06-{day:02}T10:00"), HAIKU, "Another.").save(&place);
    }
    let whole = json_of(&place, "list --agent all --all");
    let page = json_of(&place, "list --agent all -n 3");
    assert_eq!(page["sessions"].as_array().unwrap()[..], whole["sessions"].as_array().unwrap()[..3]);
    assert_eq!(column(&page["sessions"], "id"), [3, 2, 128].map(id));
    assert_eq!((&page["sessions"][1]["cost"]["usd"], &page["more"]), (&json!(0.15), &json!(true)));
}
