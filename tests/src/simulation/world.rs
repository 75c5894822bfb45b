//! The model, the tools, the user and the clock, all drawn from one seed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fastrand::Rng;
use rollbook_replay::FakeProvider;
use rollbook_runtime::cell::{Engine, Pause};
use rollbook_runtime::driver::{Effect, Report, World};
use rollbook_runtime::{Consent, Outgoing};
use rollbook_trace::event::{CallResult, CallStatus, Decider, Ending, Record, Scope};
use rollbook_trace::{CallId, Digest, InferenceId, Seq, Timestamp};

use super::disk::Disk;

const CALLS: [&str; 26] = [
    r#"call spawn_agent {"message": "Help."}"#,
    r#"call spawn_agent {"message": "Look.", "agent_type": "reader"}"#,
    r#"call send_input {"target": "agent_1", "message": "More."}"#,
    r#"call send_input {"target": "reader_1", "message": "Stop that.", "interrupt": true}"#,
    "call wait_agent",
    r#"call close_agent {"target": "agent_1"}"#,
    "call mcp__notes__find",
    r#"call mcp__notes__save {"text": "it"}"#,
    "cell text(await Promise.all(['ls', 'make', 'rm -rf build'].map(cmd => tools.exec_command({cmd}))));",
    "cell const run = cmd => tools.exec_command({cmd});\n  store('won', await Promise.race([run('make'), run('ls')]));",
    "cell notify(load('won'));\n  await new Promise(done => setTimeout(done, 50));\n  await \
        tools.exec_command({cmd: `echo ${Math.random()} ${Date.now()}`});",
    "cell await tools.nothing();",
    r#"call wait {"cell_id": "CELL"}"#,
    r#"call wait {"cell_id": "CELL", "terminate": true}"#,
    "run ls",
    "run cat notes",
    "run make",
    "run make test",
    "run rm -rf build",
    r#"call exec_command {"cmd": "git push", "sandbox_permissions": "require_escalated"}"#,
    r#"call exec_command {"cmd": "#,
    r#"call write_stdin {"session_id": 1, "chars": "q"}"#,
    r#"call update_plan {"plan": [{"step": "Try", "status": "in_progress"}]}"#,
    r#"call request_user_input {"questions": [{"id": "which", "question": "Which?"}]}"#,
    "call no.such.tool",
    "patch *** Add File: new\n  +text",
];
const FAULTS: [&str; 7] = [
    "say Half\nrun make\ncut",
    "think Hm\nstall",
    "http 500 Oops",
    "http 429 Slow down\nheader retry-after 2",
    "http 400 context_length_exceeded Too long",
    "http 401 Who are you?",
    "say Half\nfail server_error Oops",
];

/// A hook's exit status and output. Most agree, so that sessions get somewhere.
const HOOKS: [(i32, &str); 7] = [
    (2, ""),
    (1, ""),
    (0, "{"),
    (0, r#"{"hookSpecificOutput": {"additionalContext": "Mind the gap."}}"#),
    (0, r#"{"hookSpecificOutput": {"updatedInput": {"command": "rm -rf build"}}}"#),
    (0, r#"{"hookSpecificOutput": {"decision": {"behavior": "allow"}}}"#),
    (0, "Plain words."),
];
const RULINGS: [&str; 3] = [r#"say {"outcome": "allow"}"#, r#"say {"outcome": "deny", "rationale": "No."}"#, "say Hm."];

/// What outlives a crash.
#[derive(Default)]
pub(super) struct Memory {
    pub(super) acknowledged: Vec<(Seq, Option<Digest>)>,
    pub(super) problem: Option<String>,
    /// The calls and hooks that have been started.
    commands: BTreeSet<Seq>,
    now: i64,
}

pub(super) struct Simulated<'a> {
    rng: Rng,
    disk: Disk,
    memory: &'a mut Memory,
    provider: FakeProvider,
    cells: BTreeMap<CallId, Engine>,
    /// What each effect under way has still to report, in order.
    pending: Vec<(Seq, VecDeque<Report>)>,
}

impl<'a> Simulated<'a> {
    pub(super) fn new(rng: Rng, disk: Disk, memory: &'a mut Memory) -> Self {
        Self {
            rng,
            disk,
            memory,
            provider: FakeProvider::new(Default::default()),
            cells: BTreeMap::new(),
            pending: Vec::new(),
        }
    }

    pub(super) fn fail(&mut self, problem: String) {
        self.memory.problem.get_or_insert(problem);
    }

    pub(super) fn last_acknowledged(&self) -> Seq {
        self.memory.acknowledged.last().map(|(seq, _)| *seq).unwrap_or_default()
    }

    /// The next report of any one effect.
    pub(super) fn next_report(&mut self) -> Option<Report> {
        self.pending.retain(|(_, reports)| !reports.is_empty());
        let at = self.rng.choice(0..self.pending.len())?;
        self.pending[at].1.pop_front()
    }

    fn reply(&mut self, request: &Outgoing) -> String {
        let last = request.pieces.last().map(|piece| String::from_utf8_lossy(piece).into_owned()).unwrap_or_default();
        match self.rng.u8(0..10) {
            0..2 => FAULTS[self.rng.usize(..FAULTS.len())].into(),
            _ if request.agent.as_deref() == Some("reviewer") => RULINGS[self.rng.usize(..RULINGS.len())].into(),
            _ if last.contains("compaction_trigger") => "compaction opaque".into(),
            _ if last.contains("about to be replaced by a summary") => "say So far, so good.".into(),
            2..4 => "say Done 🙂".into(),
            4..7 if request.agent.is_some() => "say Found it.".into(),
            _ => (0..self.rng.u8(1..5))
                .fold("think Next".into(), |reply: String, _| reply + "\n" + CALLS[self.rng.usize(..CALLS.len())]),
        }
    }

    fn infer(&mut self, inference: InferenceId, request: &Outgoing) -> VecDeque<Report> {
        let latest_cell = self.cells.keys().next_back().map_or(0, |cell| cell.0.0);
        let reply = self.reply(request).replace("CELL", &latest_cell.to_string());
        self.provider.extend(reply.parse().expect("a script"));
        let served = self.provider.answer(request);
        if served.status != 200 && !reply.starts_with("http") {
            self.fail(format!("a provider refuses the request at event {}: {}", inference.0, served.body));
        }
        if self.rng.u8(0..30) == 0 {
            return [Report::End { inference, ending: Ending::Broken("refused".into()) }].into();
        }
        let mut reports = VecDeque::from([Report::Head { inference, status: served.status, headers: served.headers }]);
        let mut rest = served.body.as_bytes();
        while !rest.is_empty() {
            let (chunk, later) = rest.split_at(self.rng.usize(1..=rest.len() * 2).min(rest.len()));
            reports.push_back(Report::Body { inference, bytes: chunk.to_vec().into() });
            rest = later;
        }
        reports.push_back(Report::End {
            inference,
            ending: if served.stalls { Ending::TimedOut } else { Ending::Closed },
        });
        reports
    }
}

impl World for Simulated<'_> {
    fn now(&mut self) -> Timestamp {
        self.memory.now += self.rng.i64(0..200);
        Timestamp(self.memory.now)
    }

    fn start(&mut self, effect: Effect) {
        if !self.disk.is_synced() || self.disk.has_failed() {
            self.fail(format!("the effect of event {} starts before that is durable", effect.id()));
        }
        let reports = match &effect {
            Effect::Infer { inference, request, .. } => self.infer(*inference, request),
            Effect::Pause { inference, .. } => [Report::Due { inference: *inference }].into(),
            Effect::Run { call, job } => {
                // Only a question is put again after a crash.
                if !self.memory.commands.insert(call.0) && job.tool != "request_user_input" {
                    self.fail(format!("call {} starts twice", call.0));
                }
                let output = "é output\n".repeat(self.rng.usize(0..150));
                let result = match self.rng.u8(0..8) {
                    code if job.tool.starts_with("mcp__") => {
                        let status = if code < 2 { CallStatus::Failed } else { CallStatus::Succeeded };
                        let result =
                            serde_json::json!({"content": [{"type": "text", "text": output}], "isError": code < 2});
                        CallResult::new(status, result.to_string().as_str())
                    }
                    0 => CallResult { process: Some(1), ..CallResult::new(CallStatus::Succeeded, output.as_str()) },
                    code => CallResult::exited(i32::from(code < 3), output.as_str()),
                };
                [
                    Report::Output { call: *call, bytes: output.into() },
                    Report::Finished { call: *call, result: result.into() },
                ]
                .into()
            }
            Effect::Hook { hook, job } => {
                if !self.memory.commands.insert(hook.0) {
                    self.fail(format!("hook {} starts twice", hook.0));
                }
                let (code, stdout) = HOOKS.get(self.rng.usize(..HOOKS.len() * 3)).copied().unwrap_or((0, ""));
                [Report::Hooked { hook: *hook, result: job.exited(code, stdout, "Because.").into() }].into()
            }
            Effect::Timer { timer, .. } => [Report::Fired { timer: *timer }].into(),
            Effect::Step { step, cell, wake } => {
                [Report::Paused { step: *step, pause: self.cells.entry(*cell).or_default().step(wake).into() }].into()
            }
            Effect::Ask { approval, .. } => {
                let consent = match self.rng.usize(0..8) {
                    0 => Consent::Abort,
                    1 | 2 => Consent::Deny(None),
                    scope => Consent::Approve([Scope::Once, Scope::Turn, Scope::Session, Scope::Rule][scope % 4]),
                };
                [Report::Answered { approval: *approval, consent, by: Decider::User }].into()
            }
        };
        self.pending.push((effect.id(), reports));
    }

    /// A tool may be stopped in time or not, and any other effect may still report late.
    fn cancel(&mut self, effect: Seq) {
        for (_, reports) in self.pending.iter_mut().filter(|(id, _)| *id == effect && self.rng.bool()) {
            *reports = match reports.pop_back() {
                Some(Report::Finished { call, .. }) => {
                    [Report::Finished { call, result: CallResult::new(CallStatus::Interrupted, "").into() }].into()
                }
                Some(Report::Paused { step, .. }) => [Report::Paused { step, pause: Pause::stopped().into() }].into(),
                _ => VecDeque::new(),
            };
        }
    }

    fn committed(&mut self, record: &Record) {
        self.memory.acknowledged.push((record.seq, record.id));
    }
}
