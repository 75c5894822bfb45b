//! Code cells, through the real binary and the real JavaScript engine.

use rollbook_core::log::{Log, MemoryMedium};
use rollbook_trace::event::{CallKind, CallStatus, Event, Requester};
use rollbook_trace::{Payload, Stats, Trace};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::support::{Place, Server, wait_until};

const CODE_MODE: &str = "features.code_mode = true\n";

fn place() -> Place {
    let place = Place::new();
    place.configure(CODE_MODE);
    place
}

fn indented(source: &str) -> String {
    format!("cell {}", source.replace('\n', "\n  "))
}

/// What the model was told of each call, in the last request.
fn told(place: &Place) -> Vec<String> {
    let input = place.run(&["context", "last", "--json"]).json()["input"].take();
    let outputs = input
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|item| item["output"].as_str().or(item["output"][0]["text"].as_str()));
    let untimed = |output: &str| {
        output
            .lines()
            .filter(|line| !line.starts_with("Wall time") && *line != "Output:")
            .collect::<Vec<_>>()
            .join("\n")
    };
    outputs.map(untimed).collect()
}

/// Runs each source as a cell of one turn, which must replay.
#[track_caller]
fn cells(place: &Place, sources: &[&str]) -> Vec<String> {
    let script: String = sources.iter().map(|source| indented(source) + "\n---\n").collect();
    place.play(&(script + "say Done."), &["Go."]).exits(0);
    place.verified();
    told(place)
}

fn handbook(settings: &str, answer: Option<&str>) {
    let source = r#"text(await tools.apply_patch("*** Begin Patch\n*** Add File: effect.txt\n+handbook e2e side effect\n*** End Patch\n"));"#;
    let mut place = Place::new();
    let server = Server::new(&[&indented(source), "say Created.", "say One file."]);
    place.env.push(("OPENAI_API_KEY".into(), "not-a-real-key".into()));
    place.configure(&format!("model = 'm'\n{CODE_MODE}{settings}"));
    let url = format!("openai_base_url={}", server.url());
    let first = ["run", "-c", &url, "MARKER-7 Create the file."];
    match answer {
        Some(answer) => crate::terminal::Terminal::open(place.command(&first))
            .shows("+handbook e2e")
            .shows("the turn:")
            .types(answer)
            .succeeds(),
        None => drop(place.run(&first).exits(0)),
    }
    place.run(&["run", "-c", &url, "resume", "--last", "What did you create?"]).exits(0);

    let request: serde_json::Value = serde_json::from_str(&server.seen()[0].body).unwrap();
    let contract = request["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == "exec").unwrap();
    assert!(
        request["input"].to_string().contains("MARKER-7")
            && contract["description"].as_str().unwrap().contains("apply_patch")
    );
    let hash: String =
        Sha256::digest(place.read("effect.txt").unwrap()).iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(hash, "a907eb01bd391443cf4b48174c04ec6155d728d3d59aa29d99f08b8559e9908e");
    assert_eq!(server.seen().len(), 3);
    let trace = place.verified();
    let stats = json!(Stats::of(trace.session()));
    assert_eq!(
        (&stats["inferences"], &stats["code_cells"], &stats["tools"]),
        (&json!({"completed": 3}), &json!(1), &json!({"apply_patch": 1}))
    );
    let [cell, patch] = trace.session().calls.values().collect::<Vec<_>>()[..] else { panic!() };
    assert_eq!(
        (cell.kind, patch.requester, patch.status),
        (CallKind::CodeCell, Requester::CodeCell(cell.id), CallStatus::Succeeded)
    );
    assert_eq!(patch.approval.is_some(), answer.is_some());
    place
        .run(&["why", "last", "effect.txt"])
        .stdout_contains("← exec: text(await tools.apply_patch")
        .stdout_contains("← turn 1: MARKER-7");
}

#[test]
fn a_cell_patches_a_file_in_the_sandbox_and_the_graph_names_it_as_the_requester() {
    handbook("sandbox_mode = 'workspace-write'", None);
}

#[test]
fn the_same_with_an_approval_in_the_way() {
    handbook("sandbox_mode = 'read-only'", Some("y"));
}

#[test]
fn cells_are_offered_on_every_wire_and_only_when_asked_for() {
    for wire in ["responses", "chat", "messages"] {
        let place = Place::new();
        let server = Server::new(&["cell text(6 * 7)", "say Done.", "cell text(6 * 7)", "say Done."]);
        place.configure(&server.config(wire));
        place.run(&["run", "Go."]).exits(0).stderr_contains("unsupported call: exec");
        place.run(&["run", "-c", "features.code_mode=true", "Go."]).exits(0);
        assert!(server.seen()[3].body.contains(r"Output:\n42"), "{wire}");
        place.verified();
    }
}

#[test]
fn the_globals_work_and_nothing_else_is_there() {
    let place = place();
    let told = cells(
        &place,
        &[
            "store('n', {a: 1}); text('one'); text({b: [2]}); text('\\ud800'); exit(); text('never')",
            "text(load('n').a); text(load('none')); await new Promise(done => setTimeout(done, 5)); text(ALL_TOOLS.map(tool => tool.name).join())",
            "text([typeof console, typeof require, typeof process, typeof fetch, typeof std, typeof os, typeof performance, typeof WeakRef].every(it => it == 'undefined')); await import('os')",
            "const {output, exit_code} = await tools.exec_command({cmd: 'echo out; exit 3'}); text([output, exit_code])",
            "for (const call of [() => tools.absent({}), () => tools.exec('1'), () => tools.exec_command({cmd: 'rm -rf x'})]) await call().catch(error => text(error.message.slice(0, 26)))",
            "text('before'); report.lines",
            "let = = 1",
            "await new Promise(() => {})",
            "// @exec: {\"timeout\": 1}\n1",
            "image('data:image/png;base64,not base64')",
        ],
    );
    insta::assert_snapshot!(told.join("\n--\n"));
}

#[test]
fn time_randomness_and_settle_order_come_out_the_same_in_a_replay_anywhere() {
    let mut place = place();
    place.env.push(("TZ".into(), "AAA-9".into()));
    let source = "const run = cmd => tools.exec_command({cmd}), order = [];
await Promise.all(['while [ ! -e done ]; do sleep 0.02; done; echo slow', 'echo fast'].map(async cmd => {
  order.push((await run(cmd)).output.trim());
  await run('touch done');
}));
const local = [new Date(2020, 0, 1).getTime(), Date.parse('2020-01-01T00:00'), Date.parse('Jan 1, 2020'), +new Date('2020-01-01')];
await run(`echo ${order} ${new Set(local).size} ${new Date(0).getHours()} ${Math.random()} ${Date.now()} '${new Date()}' >> seen`);";
    cells(&place, &[source]);
    place.env.push(("TZ".into(), "BBB+5".into()));
    place.run(&["replay", "last"]).exits(0);
    std::fs::remove_file(place.project().join("done")).unwrap();
    cells(&place, &[source]);
    let seen = place.read("seen").unwrap();
    let runs: Vec<Vec<_>> = seen.lines().map(|line| line.split(' ').collect()).collect();
    assert!(
        runs.iter().all(|run| run[..3] == ["fast,slow", "1", "0"])
            && runs[0][3] != runs[1][3]
            && runs[0][4] < runs[1][4],
        "{seen}"
    );
}

#[test]
fn replay_runs_the_javascript_again() {
    let place = place();
    cells(&place, &["await tools.exec_command({cmd: 'echo ' + 6 * 7})"]);
    let trace = place.trace();
    let medium = MemoryMedium::default();
    let mut log = Log::new(medium.clone());
    let mut forged = None;
    for record in trace.records() {
        let mut event = trace.load(record).unwrap().event;
        if let (Event::CellPaused { json, .. }, None) = (&mut event, forged) {
            *json = Payload::new(trace.text(json).replace("echo 42", "echo 43"));
            forged = Some(record.seq);
        }
        log.append(record.time, event).unwrap();
    }
    let report =
        rollbook_replay::replay(&Trace::from_bytes("forged", medium.contents()).unwrap(), &Default::default()).unwrap();
    let found = report.divergence.unwrap();
    assert_eq!((Some(found.event), found.field.as_str()), (forged, "cell_paused.calls[0].input"));
}

#[test]
fn a_cell_that_loops_allocates_or_recurses_is_stopped_and_replays_to_the_same_error() {
    let cases = [
        ("for (;;) try { for (;;); } catch {}", "limit on work"),
        ("for (;;) await null", "limit on work"),
        ("const all = []; for (;;) all.push(new Array(1e5).fill(0))", "out of memory"),
        ("const deeper = () => deeper() + 1; deeper()", "Maximum call stack size exceeded"),
        ("for (;;) text('x'.repeat(1e5))", "may print at most"),
    ];
    let place = place();
    let patient = cases.map(|(source, _)| format!("// @exec: {{\"yield_time_ms\": 300000}}\n{source}"));
    for (told, (source, error)) in cells(&place, &patient.each_ref().map(String::as_str)).iter().zip(cases) {
        assert!(told.starts_with("Script failed") && told.contains(error), "{source}: {told:.300}");
    }
}

#[test]
fn a_cell_yields_is_waited_for_or_terminated_and_does_not_outlive_its_turn() {
    let gated = |name: &str| {
        format!(
            "cell notify('early'); await tools.exec_command({{cmd: 'while [ ! -e {name} ]; do sleep 0.02; done', yield_time_ms: 30000}}); text('late')"
        )
    };
    let place = Place::new();
    let server = Server::answering(move |seen| {
        let id =
            seen.body.rsplit_once("running with cell ID ").map_or("", |(_, rest)| rest.split('\\').next().unwrap());
        match seen.number {
            1 => gated("go"),
            2 => format!(
                "call wait {{\"cell_id\": \"{id}\", \"yield_time_ms\": 1}}\nrun touch go\ncall wait {{\"cell_id\": {id}, \"yield_time_ms\": 300000}}"
            ),
            3 | 5 => gated("never"),
            4 => format!("call wait {{\"cell_id\": \"{id}\", \"terminate\": true}}\ncall wait {{\"cell_id\": \"1\"}}"),
            _ => "say Done.".into(),
        }
    });
    place.configure(&format!("{CODE_MODE}{}", server.config("responses")));
    place.run(&["run", "Go."]).exits(0);
    let first_lines: Vec<_> = told(&place)
        .iter()
        .map(|told| told.chars().filter(|c| !c.is_ascii_digit()).collect::<String>().replace('\n', " "))
        .collect();
    let expected = [
        "Script running with cell ID  early",
        "Script running with cell ID ",
        "Chunk",
        "Script completed late",
        "Script running",
        "Script terminated",
        "No cell with the ID",
        "Script running",
    ];
    assert!(
        first_lines.len() == expected.len()
            && first_lines.iter().zip(expected).all(|(line, start)| line.starts_with(start)),
        "{first_lines:#?}"
    );
    let trace = place.verified();
    let ends: Vec<_> =
        trace.session().calls.values().filter(|call| call.kind == CallKind::CodeCell).map(|cell| cell.status).collect();
    assert_eq!(ends, [CallStatus::Succeeded, CallStatus::Interrupted, CallStatus::Interrupted]);
    assert!(trace.session().calls.values().all(|call| call.status != CallStatus::Unfinished));
}

#[test]
fn a_kill_closes_a_cell_and_its_call_and_runs_neither_again() {
    let place = place();
    let mut child =
        place.play_until_started("cell await tools.exec_command({cmd: 'echo >> started; sleep 600'})", &["Go."]);
    child.kill().unwrap();
    wait_until("it is gone", || child.try_wait().unwrap().is_some());
    place.play("say Back.", &["resume", "--last"]).exits(0);
    assert!(place.verified().session().calls.values().map(|call| call.status).eq([CallStatus::OutcomeUnknown; 2]));
    assert_eq!(place.read("started").unwrap(), "\n");
}
