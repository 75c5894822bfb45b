//! ATIF trajectories give threads, requests and calls, and name no file outside the folder given.

#[cfg(unix)]
use rollbook_trace::event::Gap;
use rollbook_trace::event::Usage;
use rollbook_trace::{Answer, Recorder, Stats, Trace};
use serde_json::{Value, json};

use crate::rollout::{Folder, Read};
use crate::transcript::{children, effects};

fn trajectory(name: &str, steps: &[Value]) -> Value {
    let mut steps = steps.to_vec();
    steps.iter_mut().zip(1..).for_each(|(step, id)| step["step_id"] = id.into());
    json!({"schema_version": "ATIF-v1.7", "trajectory_id": name, "agent": {"name": name, "version": "1"}, "steps": steps})
}

fn step(source: &str, message: impl Into<Value>) -> Value {
    let metrics =
        (source == "agent").then(|| json!({"prompt_tokens": 100, "cached_tokens": 60, "completion_tokens": 10}));
    json!({"source": source, "message": message.into(), "metrics": metrics})
}

fn calls(ids: &[&str], results: Value) -> Value {
    let call = |id| json!({"tool_call_id": id, "function_name": "shell", "arguments": {"command": "make"}});
    let mut step = step("agent", "");
    step["tool_calls"] = ids.iter().map(call).collect();
    step["observation"] = json!({"results": results});
    step
}

fn delegating(name: &str, reference: Value) -> Value {
    let result = json!([{"source_call_id": "d", "content": "found", "subagent_trajectory_ref": [reference]}]);
    trajectory(name, &[step("user", "go"), calls(&["d"], result), step("agent", "done")])
}

fn scout() -> Value {
    let mut copied = step("agent", "earlier");
    copied["is_copied_context"] = true.into();
    trajectory("scout", &[copied, step("user", "look"), step("agent", "found")])
}

#[test]
fn every_version_and_layout_gives_the_same_session() {
    let picture = json!([{"type": "text", "text": "go"}, {"type": "image", "source": {"path": "../a.png"}}]);
    let steps = [
        step("system", "Be brief."),
        step("user", picture),
        calls(&["a"], json!([{"content": "1"}])),
        step("agent", "done"),
    ];
    let mut document = trajectory("main", &steps);
    let id = Read::bytes(document.to_string()).trace.session().id.clone();
    for version in (0..=8).map(|minor| json!(format!("ATIF-v1.{minor}"))).chain([Value::Null]) {
        document["schema_version"] = version;
        let read = Read::bytes(format!("\u{feff}{document:#}").replace('\n', "\r\n"));
        assert_eq!(read.requests()[1], "completed: go\n[image: ../a.png], call a, result a");
        let session = read.trace.session();
        assert_eq!(read.trace.text(&session.calls.values().next().unwrap().input), r#"{"command":"make"}"#);
        assert_eq!(read.trace.text(session.root().unwrap().settings.instructions.as_ref().unwrap()), "Be brief.");
        assert_eq!((&session.id, read.stats().tokens.input, read.outcomes()), (&id, 200, vec!["unknown"]));
        read.assert_clean();
    }
}

#[test]
fn results_need_no_ids_and_calls_no_results() {
    let failed = json!([{"source_call_id": "c", "content": "", "extra": {"exit_code": 2}}, {"content": "note"}]);
    let steps = [
        step("user", "go"),
        calls(&["a", "b"], json!([{"content": "both"}])),
        calls(&["c"], failed),
        calls(&["d"], json!([])),
    ];
    let read = Read::bytes(trajectory("main", &[&steps[..], &[step("agent", "done")]].concat()).to_string());
    assert_eq!(read.requests()[3], "completed: go, call a, call b, result a, result b, call c, result c, note");
    assert_eq!(effects(&read)[1..], ["shell succeeded make", "shell failed 2 make", "shell outcome_unknown make"]);
    read.assert_clean();

    let orphan = trajectory("main", &[calls(&[], json!([{"source_call_id": "z", "content": ""}]))]);
    assert_eq!(Read::bytes(orphan.to_string()).findings(), ["error result-has-call:1"]);
}

#[test]
fn a_sub_agent_is_embedded_or_in_a_file_and_its_copied_steps_are_not_counted() {
    let mut embedding = delegating("main", json!({"trajectory_id": "scout"}));
    embedding["subagent_trajectories"] = json!([scout()]);
    let folder = Folder::of(&[]);
    folder.write("a-scout.json", scout().to_string());
    folder.write("main.json", delegating("main", json!({"trajectory_path": "./a-scout.json"})).to_string());
    for read in [Read::bytes(embedding.to_string()), folder.only()] {
        assert_eq!(children(&read), ["scout <- d"]);
        assert_eq!(read.requests(), ["completed: go", "completed: earlier, look", "completed: go, call d, result d"]);
        assert_eq!(read.stats().tokens.input, 300);
    }
}

#[test]
fn a_compaction_or_a_continuation_replaces_the_context() {
    let mut compaction = step("system", "so far");
    compaction["extra"] = json!({"context_management": {"type": "compaction", "boundary": "replace"}});
    let mut first = trajectory("main", &[step("user", "go"), step("agent", "1"), compaction, step("agent", "2")]);
    first["continued_trajectory_ref"] = "next.json".into();
    let folder = Folder::of(&[]);
    folder.write("main.json", first.to_string());
    folder.write("next.json", scout().to_string());
    assert_eq!(folder.only().requests(), ["completed: go", "completed: so far", "completed: earlier, look"]);
}

#[test]
#[cfg(unix)]
fn no_path_in_a_file_is_followed_out_of_the_folder() {
    let folder = Folder::of(&[]);
    let outside = folder.write("scout.json", scout().to_string());
    let inside = folder.path().join("in");
    std::fs::create_dir(&inside).unwrap();
    std::os::unix::fs::symlink(folder.path(), inside.join("up")).unwrap();
    let naming = |path| folder.write("in/main.json", delegating("main", json!({"trajectory_path": path})).to_string());
    let lacks_scout = |given: &std::path::Path| {
        let trace = Trace::open(given).unwrap();
        trace.files().len() == 1 && trace.session().not_recorded.contains(&Gap::SubAgents)
    };
    for path in ["../scout.json", outside.to_str().unwrap(), "up/scout.json"] {
        assert!(lacks_scout(&naming(path)) && lacks_scout(&inside), "{path}");
    }
    // The search of a folder finds a link by itself, whatever any file says.
    std::os::unix::fs::symlink(&outside, inside.join("link.json")).unwrap();
    assert!(lacks_scout(&naming("link.json")) && !lacks_scout(&inside));
    naming("../scout.json");
    assert_eq!(children(&folder.only()), ["scout <- d"]);
}

#[test]
fn files_that_name_each_other_end_in_a_finding() {
    let folder = Folder::of(&[]);
    folder.write("a.json", delegating("a", json!({"trajectory_path": "b.json"})).to_string());
    folder.write("b.json", delegating("b", json!({"trajectory_path": "a.json"})).to_string());
    assert_eq!(folder.only().findings(), ["error parent-exists:1"]);
}

#[test]
fn what_cannot_be_read_is_refused_with_its_cause() {
    let text = format!("{:#}", scout());
    let deep = text.replace("\"look\"", &format!("{}{}", "[".repeat(5000), "]".repeat(5000)));
    let cases = [
        (&text[..text.len() - 9], "JSON is broken"),
        (&text.replace("v1.7", "v2.0"), "ATIF-v2.0"),
        (&deep, "levels deep"),
    ];
    for (text, cause) in cases {
        let folder = Folder::of(&[]);
        let error = Trace::open(folder.write("trajectory.json", text)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn every_token_count_of_an_export_is_read_back() -> Result<(), Box<dyn std::error::Error>> {
    let mut usage = Usage::new(900, 50);
    usage.cached_input = 600;
    usage.cache_write_input = 200;
    usage.reasoning_output = 30;
    let mut recorder = Recorder::in_memory("agent", "model")?;
    let turn = recorder.start_turn("go")?;
    let request = recorder.start_inference(turn)?;
    recorder.finish_inference(request, Answer::new().text("done").usage(usage))?;
    let file = tempfile::Builder::new().suffix(".json").tempfile()?;
    recorder.finish()?.export_atif(&file)?;
    assert_eq!(Stats::of(Trace::open(&file)?.session()).tokens, usage);
    Ok(())
}

#[test]
fn a_trajectory_that_starts_with_many_tools_is_read_under_any_name() {
    let tool = json!({"type": "function", "function": {"name": "shell", "description": "Runs it. ".repeat(2000)}});
    let agent = json!({"name": "main", "version": "1", "tool_definitions": [tool]});
    let steps = &trajectory("main", &[step("user", "go"), step("agent", "done")])["steps"];
    let text = format!(r#"{{"agent": {agent:#}, "schema_version": "ATIF-v1.7", "steps": {steps:#}}}"#);
    for name in ["run.json", "run.atif", "run"] {
        let folder = Folder::of(&[]);
        folder.write(name, &text);
        assert_eq!(folder.only().stats().tokens.input, 100, "{name}");
    }
}

#[test]
fn no_step_is_dropped_for_how_its_source_is_spelt() {
    let steps =
        [step("user", "go"), calls(&["a"], json!([{"content": "1"}])), step("tool", "note"), step("agent", "done")];
    let expected = ["completed: go", "completed: go, call a, result a, note"];
    for (user, agent, unknown) in [("User", "AGENT ", 1), ("human", "assistant", 1), ("user.", "bot", 3)] {
        let mut document = trajectory("main", &steps);
        for (at, source) in [(0, user), (1, agent), (3, agent)] {
            document["steps"][at]["source"] = source.into();
        }
        let read = Read::bytes(document.to_string());
        assert_eq!(read.requests(), expected, "{agent}");
        assert_eq!(read.stats().unknown_records.values().sum::<u64>(), unknown, "{agent}");
    }
}

#[test]
fn a_step_id_that_repeats_or_goes_back_breaks_the_order() {
    for ids in [[1, 2, 2], [1, 3, 2]] {
        let mut document = trajectory("main", &[step("user", "go"), step("agent", "one"), step("agent", "two")]);
        (0..3).for_each(|at| document["steps"][at]["step_id"] = ids[at].into());
        let read = Read::bytes(document.to_string());
        assert_eq!((read.findings(), read.requests().len()), (vec!["error order-is-kept:1".into()], 2));
    }
}

#[test]
fn a_trajectory_that_was_compressed_is_still_found_by_its_name() {
    let folder = Folder::of(&[]);
    let root = folder.write("main.json", delegating("main", json!({"trajectory_path": "scout.json"})).to_string());
    folder.write("scout.json.zst", zstd::encode_all(scout().to_string().as_bytes(), 0).unwrap());
    assert_eq!(Trace::open(root).unwrap().session().threads.len(), 2);
    assert_eq!(children(&folder.only()), ["scout <- d"]);
}
