//! `repair` and `handoff` through the real binary, on sessions that the real agents wrote.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{Place, files_below};

const TARGETS: [(&str, &str); 3] =
    [("claude-code", ".claude/projects"), ("codex", ".codex/sessions"), ("pi", ".pi/agent/sessions")];

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures/agents").join(name)
}

/// Copies a fixture into `folder` with a broken line at the end of its root's file, and returns that file.
fn damaged_copy(place: &Place, name: &str, folder: &Path) -> String {
    let mut files = files_below(&fixture(name));
    files.sort_by_key(|file| (file.components().count(), file.clone()));
    let copy = |file: &Path| folder.join(file.strip_prefix(fixture(name)).unwrap());
    files.iter().for_each(|file| place.write(copy(file), std::fs::read(file).unwrap()));
    place.write(copy(&files[0]), place.read(copy(&files[0])).unwrap() + "{\"cut\n");
    copy(&files[0]).display().to_string()
}

/// What the model would be sent next: each message's text, each call's name, and each result's output.
fn conversation(path: &Path) -> Vec<String> {
    use rollbook_trace::event::{ItemKind, Origin, Role};
    let trace = rollbook_trace::Trace::open(path).unwrap();
    let root = trace.session().root().unwrap();
    let items = root.context.positions().map(|at| &root.items[at].item);
    let spoken = items.filter(|item| {
        !matches!(item.origin, Origin::Environment | Origin::Instructions)
            && !matches!(item.kind, ItemKind::Reasoning | ItemKind::Message(Role::Developer))
    });
    let mut texts: Vec<_> =
        spoken.map(|item| trace.content(&item.json)).map(|it| it.call.map_or(it.text, |call| call.name)).collect();
    // Results follow their calls in the calls' order.
    texts.sort();
    texts
}

#[test]
fn a_repaired_copy_has_its_sub_agents_and_the_work_still_counts_once() {
    for (agent, home) in [("claude-code", ".claude/projects/shop"), ("codex", ".codex/sessions/2026/12/31")] {
        let place = Place::new();
        let file = damaged_copy(&place, &format!("{agent}/sub-agent"), &place.root().join(home));
        let all = place.root().join(home.split('/').next().unwrap());
        let tokens = || place.run(&["stats", all.to_str().unwrap(), "--json"]).exits(0).json()["tokens"].clone();
        let before = (files_below(&all), place.read(&file), tokens());
        place.run(&["check", &file]).exits(1).stdout_contains(&format!("rollbook repair {file}"));

        let dry = place.run(&["repair", &file, "--dry-run", "--json"]).exits(0).json();
        assert_eq!((files_below(&all), &dry["session"]), (before.0.clone(), &Value::Null));
        let report = place.run(&["repair", &file, "--json"]).exits(0).json();
        assert_eq!((&report["changes"], &report["changes"][0]["rule"]), (&dry["changes"], &json!("record-is-intact")));
        assert_eq!((files_below(&all).len(), place.read(&file), tokens()), (2 * before.0.len(), before.1, before.2));
        assert_eq!(report["resume"][2], report["session"]);

        before.0.iter().for_each(|file| std::fs::remove_file(file).unwrap());
        let stats = place.run(&["stats", all.to_str().unwrap(), "--json"]).exits(0).json();
        assert_eq!(
            (&stats["sessions"], &stats["threads"], &stats["lower_bound"]),
            (&json!(1), &json!(2), &json!(false))
        );
        place.run(&["repair", report["path"].as_str().unwrap()]).exits(0).stdout_contains("There is nothing to repair");
    }
}

#[test]
fn a_sub_agents_file_alone_is_not_repaired() {
    let mut files = files_below(&fixture("claude-code/sub-agent"));
    files.retain(|file| {
        file.extension().is_some_and(|it| it == "jsonl") && file.parent().unwrap().ends_with("subagents")
    });
    Place::new().run(&["repair", files[0].to_str().unwrap()]).exits(2).stderr_contains("give the file of its session");
}

#[test]
fn an_image_that_is_too_large_is_scaled_and_the_agents_own_variable_is_followed() {
    use base64::Engine;
    let mut png = std::io::Cursor::new(Vec::new());
    image::GrayImage::new(8200, 4).write_to(&mut png, image::ImageFormat::Png).unwrap();
    let data = base64::engine::general_purpose::STANDARD.encode(png.into_inner());
    let place = Place::new();
    let source = std::fs::read_to_string(&files_below(&fixture("pi/tools"))[0]).unwrap();
    let image = format!(r#""content":[{{"type":"image","mimeType":"image/png","data":"{data}"}},"#);
    place.write("s.jsonl", source.replacen(r#""content":["#, &image, 1));
    let ran = place.shell(r#"PI_CODING_AGENT_DIR=../elsewhere "$ROLLBOOK" repair s.jsonl"#).exits(0);
    ran.stdout_contains("scaled the image down [item-is-sendable]").stdout_contains("Go on with: pi --session");
    let copy = &files_below(&place.root().join("elsewhere/sessions"))[0];
    assert!(place.read(copy).unwrap().contains(r#""type":"image""#));
    place.run(&["check", copy.to_str().unwrap()]).exits(0);
}

#[test]
fn every_agents_session_is_handed_to_each_target_with_its_whole_conversation() {
    let place = Place::new();
    for source in ["claude-code", "codex", "pi", "gemini", "qwen", "opencode", "copilot"] {
        let source = fixture(&format!("{source}/two-turns"));
        for (target, home) in TARGETS {
            let report = place.run(&["handoff", source.to_str().unwrap(), "--to", target, "--json"]).exits(0).json();
            let path = Path::new(report["path"].as_str().unwrap());
            assert!(path.starts_with(place.root().join(home)), "{path:?}");
            assert_eq!(conversation(path), conversation(&source), "{source:?} to {target}");
            assert!(report["changes"][0]["action"].as_str().unwrap().starts_with("left out the system prompt"));
            let written = place.read(path).unwrap();
            assert!(
                ["permission", "approval", "sandbox", "hook"].iter().all(|word| !written.contains(word)),
                "{written}"
            );
        }
    }
}

#[test]
fn a_handoff_can_go_back_and_takes_rollbooks_own_sessions() {
    let place = Place::new();
    place.play(&crate::support::steps(&["run echo early", "run echo late"]), &["Say two things."]).exits(0);
    let report = place.run(&["handoff", "last", "--to", "claude-code", "--at", "request:2", "--json"]).exits(0).json();
    let written = place.read(report["path"].as_str().unwrap()).unwrap();
    assert!(written.contains("Say two things.") && written.contains("early") && !written.contains("echo late"));
    place.run(&["repair", "last"]).exits(2).stderr_contains("handoff last --to AGENT");
    place.run(&["handoff", "last", "--to", "gemini"]).exits(2).stderr_contains("claude-code, pi, codex");
}
