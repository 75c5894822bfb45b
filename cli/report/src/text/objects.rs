//! A session's objects in a few words each.

use anstyle::Style;
use rollbook_core::build;
use rollbook_machine::{SandboxMode, Setup};
use rollbook_sources::{ToolKind, call_subject};
use rollbook_trace::event::{
    CallKind, CallStatus, Decider, Failure, FailureKind, HookResult, HookVerdict, InferenceStatus, Outcome, Owner,
    Place, Record, Scope, Settings, Verdict,
};
use rollbook_trace::{Call, Inference, Node, Payload, Seq, Session, ThreadId, ToolCall, Trace, Turn, TurnId};
use serde_json::json;

use super::{BAD, DIM, GOOD, Line, PLAIN, WARN, number, one_line};

/// Where an event is, as an EVENT argument: its line in another agent's file, or its number.
pub fn place(trace: &Trace, seq: Seq) -> String {
    match trace.record(seq).and_then(|record| record.place) {
        Some(place) => format!("line {}", line_number(place)),
        None => format!("event {seq}"),
    }
}

/// A line as `line:` takes it. In any file but the session's first, the file's number comes before it.
pub fn line_number(place: Place) -> String {
    if place.file == 0 { place.line.to_string() } else { format!("{}:{}", place.file + 1, place.line) }
}

pub fn outcome_style(outcome: Outcome) -> Style {
    match outcome {
        Outcome::Completed => GOOD,
        Outcome::Failed => BAD,
        Outcome::Interrupted | Outcome::Unfinished => WARN,
        _ => DIM,
    }
}

/// What Rollbook's runtime ran under; `None` for another agent's settings.
pub fn setup(trace: &Trace, settings: &Settings) -> Option<Setup> {
    let options = trace.read(settings.options.as_ref()?).ok()?;
    Setup::from_event(&build!(Settings { options: Some(Payload::new(options)), ..Settings::default() })).ok()
}

/// `some-model over chat, workspace-write (bubblewrap), approvals on-request, in /project`
pub fn permissions(Setup { settings, surroundings, .. }: &Setup) -> String {
    let word = |value: serde_json::Value| value.as_str().unwrap_or_default().to_owned();
    let backend = match surroundings.backend {
        _ if settings.sandbox_mode == SandboxMode::DangerFullAccess => String::new(),
        Some(backend) => format!(" ({backend})"),
        None => " (no backend)".into(),
    };
    let sandbox = word(json!(settings.sandbox_mode));
    let policy = word(json!(settings.approval_policy));
    format!(
        "{} over {}, {sandbox}{backend}, approvals {policy}, in {}",
        settings.model,
        settings.wire_api,
        surroundings.cwd.display()
    )
}

/// `exec_command: cat stats.py`
pub fn call_title(trace: &Trace, call: &Call) -> String {
    let subject = match &call.command {
        Some(command) => trace.text(command),
        None => call_subject(&ToolCall::new("", &call.name, trace.text(&call.input))),
    };
    if !subject.is_empty() {
        return title(&call.name, &subject);
    }
    let files = call.result.iter().flat_map(|result| &result.files);
    title(&call.name, &files.map(|file| file.path.as_str()).collect::<Vec<_>>().join(", "))
}

pub fn title(name: &str, subject: &str) -> String {
    if subject.trim().is_empty() { name.to_owned() } else { format!("{name}: {}", one_line(subject)) }
}

/// `exit 0`, `denied`, `outcome unknown`.
pub fn ending(status: CallStatus, exit_code: Option<i32>, process: Option<u64>) -> Line {
    match (status, exit_code, process) {
        (CallStatus::Succeeded, None, Some(process)) => Line::from(format!("still running as process {process}")),
        (CallStatus::Succeeded, Some(code), _) => Line::styled(GOOD, format!("exit {code}")),
        (CallStatus::Succeeded, ..) => Line::styled(GOOD, "ok"),
        (CallStatus::Failed, Some(code), _) => Line::styled(BAD, format!("exit {code}")),
        (CallStatus::Failed | CallStatus::Invalid | CallStatus::Denied, ..) => Line::styled(BAD, status.as_str()),
        (CallStatus::NotRecorded, ..) => Line::styled(DIM, "status not recorded"),
        _ => Line::styled(WARN, status.as_str().replace('_', " ")),
    }
}

pub fn call_ending(call: &Call) -> Line {
    let (exit_code, process) = call.result.as_ref().map_or((None, None), |result| (result.exit_code, result.process));
    // A patch is no process, whatever exit code it reports to the model.
    ending(call.status, exit_code.filter(|_| ToolKind::of(&call.name) != ToolKind::Patch), process)
}

pub fn failure(error: &Failure) -> String {
    let status = error.http_status.map(|status| format!(" (HTTP {status})")).unwrap_or_default();
    format!("{}{status}", error.kind.describe())
}

/// `8,261 in, 30 out`, or how the request failed.
pub fn request_ending(inference: &Inference) -> Line {
    match (inference.status, &inference.error, inference.usage) {
        (InferenceStatus::Completed, _, Some(usage)) => {
            Line::styled(DIM, format!("{} in, {} out", number(usage.input), number(usage.output)))
        }
        (InferenceStatus::Completed, ..) => Line::styled(DIM, "usage not recorded"),
        (_, Some(error), _) => match error.kind {
            FailureKind::ContextOverflow | FailureKind::BadRequest | FailureKind::Auth | FailureKind::Quota => {
                Line::styled(BAD, "refused by the provider").text(format!(": {}", failure(error)))
            }
            _ => Line::styled(BAD, failure(error)),
        },
        (status, ..) => Line::styled(WARN, status.as_str()),
    }
}

/// What marks a request that is not a step of a turn.
pub(crate) fn purpose(inference: &Inference) -> &'static str {
    match inference.owner {
        Owner::Compaction(_) => " (summary)",
        Owner::Approval(_) => " (review)",
        Owner::Side(_) => " (side request)",
        _ => "",
    }
}

/// `passed, and rewrote the call`, `blocked: not on a Friday`.
pub fn hook_ending(result: &HookResult) -> Line {
    let style = match result.verdict {
        HookVerdict::Passed | HookVerdict::Approved => GOOD,
        HookVerdict::Blocked | HookVerdict::Failed => BAD,
        _ => WARN,
    };
    let did = [(&result.input, ", and rewrote the call"), (&result.context, ", and added context")];
    let did: String = did.into_iter().filter(|(given, _)| given.is_some()).map(|(_, words)| words).collect();
    let reason = result.reason.as_ref().map(|reason| format!(": {}", one_line(reason)));
    Line::styled(style, result.verdict.as_str()).text(did).text(reason.unwrap_or_default())
}

/// A node of the owner graph, as graphs and chains of owners show it.
pub struct Label {
    /// `turn`, `inference`, `call` and so on.
    pub kind: &'static str,
    /// `request 2`, `exec_command: ls`.
    pub title: String,
    /// How it ended, in the words of the JSON.
    pub status: Option<&'static str>,
    pub detail: Line,
}

impl Label {
    fn new(kind: &'static str, title: String, status: Option<&'static str>, detail: Line) -> Self {
        Self { kind, title, status, detail }
    }

    fn plain(kind: &'static str, title: String) -> Self {
        Self::new(kind, title, None, Line::default())
    }
}

pub fn label(trace: &Trace, node: &Node) -> Label {
    find_label(trace, node).unwrap_or_else(|| Label::plain("missing", "an object that is not in the session".into()))
}

fn find_label(trace: &Trace, node: &Node) -> Option<Label> {
    let session = trace.session();
    Some(match node {
        Node::Session => Label::plain("session", format!("session {}", session.id)),
        Node::Thread(id) => {
            let thread = session.threads.get(id)?;
            let name = thread.name.as_deref().unwrap_or(if thread.parent.is_none() { "root" } else { "child" });
            let model = Line::styled(DIM, thread.settings.model.as_deref().unwrap_or_default());
            match thread.side {
                Some(purpose) => Label::new("side", format!("side request: {purpose}"), None, model),
                None => Label::new("thread", format!("thread {name}"), None, model),
            }
        }
        Node::Turn(id) => {
            let Turn { number, prompt, outcome, .. } = session.turns.get(id)?;
            let prompt = prompt.as_ref().map(|prompt| trace.content(prompt).text).unwrap_or_default();
            let detail = Line::styled(outcome_style(*outcome), outcome.as_str());
            Label::new("turn", title(&format!("turn {number}"), &prompt), Some(outcome.as_str()), detail)
        }
        Node::Inference(id) => {
            let inference = session.inferences.get(id)?;
            let title = format!("request {}{}", inference.number, purpose(inference));
            Label::new("inference", title, Some(inference.status.as_str()), request_ending(inference))
        }
        Node::Call(id) => {
            let call = session.calls.get(id)?;
            let kind = if call.kind == CallKind::CodeCell { "code_cell" } else { "call" };
            let note = format!("  {}{}", call.call_id, if call.inferred { ", owner inferred" } else { "" });
            Label::new(kind, call_title(trace, call), Some(call.status.as_str()), call_ending(call).with(DIM, note))
        }
        Node::Approval(id) => {
            let approval = session.approvals.get(id)?;
            let status = approval.answer.map(|(verdict, ..)| verdict.as_str());
            let detail = approval.answer.map(|(verdict, by, scope)| answer(verdict, by, scope));
            let detail = detail.unwrap_or_else(|| Line::styled(WARN, "unanswered"));
            Label::new("approval", title("approval", &approval.reason), status, detail)
        }
        Node::Compaction(id) => {
            let compaction = session.compactions.get(id)?;
            let (style, status) = match compaction.error {
                _ if compaction.succeeded() => (PLAIN, "completed"),
                Some(_) => (BAD, "failed"),
                None => (BAD, "unfinished"),
            };
            let title = format!("compaction ({})", compaction.trigger);
            Label::new("compaction", title, Some(status), Line::styled(style, status))
        }
        Node::Hook(id) => {
            let hook = session.hooks.get(id)?;
            let status = hook.result.as_ref().map(|result| result.verdict.as_str());
            let detail = hook.result.as_deref().map_or_else(|| Line::styled(WARN, "unfinished"), hook_ending);
            Label::new("hook", title(&format!("hook {}", hook.point), &hook.handler), status, detail)
        }
        Node::File(path) => Label::plain("file", path.clone()),
        _ => return None,
    })
}

pub fn answer(verdict: Verdict, by: Decider, scope: Scope) -> Line {
    let scope = match scope {
        Scope::Turn => " for the turn",
        Scope::Session => " for the session",
        Scope::Rule => " for good",
        _ => "",
    };
    Line::styled(if verdict == Verdict::Approved { GOOD } else { BAD }, verdict.as_str())
        .text(format!("{scope} by the {by}"))
}

/// The thread and the turn that an event happened in.
pub fn belonging(record: &Record, session: &Session) -> (Option<ThreadId>, Option<TurnId>) {
    let of_call = |id| session.calls.get(&id).map(|call| (call.thread, call.turn));
    let found = match Node::of(record, session) {
        Node::Thread(id) => Some((id, None)),
        Node::Turn(id) => session.turns.get(&id).map(|turn| (turn.thread, Some(id))),
        Node::Inference(id) => session.inferences.get(&id).map(|inference| (inference.thread, inference.turn)),
        Node::Call(id) => of_call(id),
        Node::Approval(id) => session.approvals.get(&id).and_then(|approval| of_call(approval.call)),
        Node::Hook(id) => session.hooks.get(&id).map(|hook| (hook.thread, hook.turn)),
        Node::Compaction(id) => session.compactions.get(&id).map(|compaction| (compaction.thread, compaction.turn)),
        _ => None,
    };
    found.map_or((None, None), |(thread, turn)| (Some(thread), turn))
}

/// Where a finding is: `file:line`, or the byte or event in a log.
pub fn finding_place(finding: &rollbook_trace::Finding<String>) -> String {
    let file = finding.file.display();
    match (finding.line, finding.offset, finding.event) {
        (Some(line), ..) => format!("{file}:{line}"),
        (_, Some(offset), _) => format!("{file}, byte {offset}"),
        (_, _, Some(event)) => format!("{file}, event {event}"),
        _ => file.to_string(),
    }
}
