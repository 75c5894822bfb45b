//! The model and its provider: what is answered, and how that answer breaks on its way.

use std::collections::VecDeque;

use fastrand::Rng;
use rollbook_replay::Served;
use rollbook_runtime::Outgoing;
use rollbook_runtime::driver::Report;
use rollbook_trace::InferenceId;
use rollbook_trace::event::{Ending, Owner};

use super::ledger::Ledger;
use super::setups::{Kind, Part};

/// What a model calls, by topic. `CELL` and `PROCESS` stand for the latest of each.
pub(super) const TOPICS: [&[&str]; 4] = [AGENTS, CELLS, COMMANDS, OTHERS];
const AGENTS: &[&str] = &[
    r#"call spawn_agent {"message": "Help."}"#,
    r#"call spawn_agent {"message": "Look.", "agent_type": "reader"}"#,
    r#"call send_input {"target": "agent_1", "message": "More."}"#,
    r#"call send_input {"target": "reader_1", "message": "Stop that.", "interrupt": true}"#,
    "call wait_agent",
    r#"call close_agent {"target": "agent_1"}"#,
];
const CELLS: &[&str] = &[
    "cell text(await Promise.all(['ls', 'make', 'rm -rf build'].map(cmd => tools.exec_command({cmd}))));",
    "cell const run = cmd => tools.exec_command({cmd});\n  store('won', await Promise.race([run('make'), run('ls')]));",
    "cell notify(load('won'));\n  await new Promise(done => setTimeout(done, 50));\n  await \
        tools.exec_command({cmd: `echo ${Math.random()} ${Date.now()}`});",
    "cell await tools.nothing();",
    r#"call wait {"cell_id": "CELL"}"#,
    r#"call wait {"cell_id": "CELL", "terminate": true}"#,
];
const COMMANDS: &[&str] = &[
    "run ls",
    "run cat notes",
    "run make",
    "run make test",
    "run rm -rf build",
    r#"call exec_command {"cmd": "git push", "sandbox_permissions": "require_escalated"}"#,
    r#"call exec_command {"cmd": "#,
    r#"call write_stdin {"session_id": PROCESS, "chars": "q"}"#,
];
const OTHERS: &[&str] = &[
    "call mcp__notes__find",
    r#"call mcp__notes__save {"text": "it"}"#,
    r#"call update_plan {"plan": [{"step": "Try", "status": "in_progress"}]}"#,
    r#"call request_user_input {"questions": [{"id": "which", "question": "Which?"}]}"#,
    r#"call view_image {"path": "plot.png"}"#,
    "call no.such.tool",
    "patch *** Add File: new\n  +text",
];
/// Only the first stays in the draft.
const MEMORY_PATCHES: &[&str] = &[
    "patch *** Update File: MEMORY.md\n  @@\n   # Memory\n  +- Tests run with make check. [session#9]",
    "patch *** Add File: ../outside\n  +text",
    "patch *** Add File: /tmp/outside\n  +text",
];
const FAULTS: &[&str] = &[
    "say Half\nrun make\ncut",
    "think Hm\nstall",
    "http 500 Oops",
    "http 429 Slow down\nheader retry-after 2",
    "http 400 context_length_exceeded Too long",
    "http 401 Who are you?",
    "http 429 insufficient_quota Pay up",
    "say Half\nfail server_error Oops",
];
const RULINGS: &[&str] = &[r#"say {"outcome": "allow"}"#, r#"say {"outcome": "deny", "rationale": "No."}"#, "say Hm."];

fn any(rng: &mut Rng, of: &[&'static str]) -> &'static str {
    of[rng.usize(..of.len())]
}

/// Half are on one topic. Calls that were drawn evenly would seldom build on each other.
fn call(rng: &mut Rng, part: &Part) -> &'static str {
    let topic = if rng.bool() { part.topic } else { rng.usize(..TOPICS.len()) };
    any(rng, TOPICS[topic])
}

/// One reply of a script.
pub(super) fn reply(rng: &mut Rng, part: &Part, owner: Owner, request: &Outgoing) -> String {
    let is_remote =
        || request.pieces.last().is_some_and(|it| String::from_utf8_lossy(it).contains("compaction_trigger"));
    match (rng.u8(0..20), owner, part.kind) {
        (0..=2, ..) => any(rng, FAULTS),
        // A summary or a ruling, too, may come as calls.
        (4.., Owner::Approval(_), _) => any(rng, RULINGS),
        (4.., Owner::Compaction(_), _) if is_remote() => "compaction opaque",
        (4.., Owner::Compaction(_), _) => "say So far, so good.",
        (4..14, _, Kind::Extraction) => r#"say {"notes": [{"text": "Tests run with make check.", "events": [9]}]}"#,
        (8..16, _, Kind::Consolidation) => any(rng, MEMORY_PATCHES),
        (4, ..) => "think Nothing to say",
        (5..7, ..) if part.setup.settings.output_schema.is_some() => r#"say {"done": true}"#,
        (5..8, ..) => "say Done 🙂",
        (8..12, ..) if request.agent.is_some() && TOPICS[part.topic] == AGENTS => AGENTS[0],
        (8..14, ..) if request.agent.is_some() => "say Found it.",
        _ => return (0..rng.u8(1..5)).fold("think Next".into(), |reply: String, _| reply + "\n" + call(rng, part)),
    }
    .into()
}

/// What the network makes of `served`.
pub(super) fn carry(rng: &mut Rng, inference: InferenceId, served: Served, ledger: &mut Ledger) -> VecDeque<Report> {
    let mut body = served.body.into_bytes();
    let mut ending = if served.stalls { Ending::TimedOut } else { Ending::Closed };
    match rng.u8(0..60) {
        0 | 1 => return [Report::End { inference, ending: Ending::Broken("refused".into()) }].into(),
        2..5 => {
            ledger.note("stream cut at any byte");
            body.truncate(rng.usize(..=body.len()));
            ending = [Ending::Closed, Ending::TimedOut, Ending::Broken("reset".into())][rng.usize(..3)].clone();
        }
        5 => {
            ledger.note("page in place of a stream");
            body = "<html>Sign in to this network</html>".into();
        }
        _ => {}
    }
    let mut reports = VecDeque::from([Report::Head { inference, status: served.status, headers: served.headers }]);
    let mut rest = bytes::Bytes::from(body);
    while !rest.is_empty() {
        let bytes = rest.split_to(rng.usize(1..=rest.len() * 2).min(rest.len()));
        reports.push_back(Report::Body { inference, bytes });
    }
    reports.push_back(Report::End { inference, ending });
    reports
}
