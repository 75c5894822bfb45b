//! A session as rows: one for each thing that a person would want to see happen.

mod steps;

use anstyle::Style;
use rollbook_trace::event::{
    CallStatus, Event, HookPoint, HookResult, HookVerdict, Origin, Outcome, Record, Requester,
};
use rollbook_trace::{CallId, Seq, ThreadId, Trace};

use super::objects::{answer, belonging, call_title, hook_ending, line_number, outcome_style, permissions, setup};
use super::{ACCENT, BAD, BOLD, DIM, Depth, Line, WARN, count, duration, fold, one_line};

pub struct Row {
    pub(crate) seq: Seq,
    pub(crate) thread: Option<ThreadId>,
    label: Line,
    /// What it is, then more lines of the same rank, such as a response's further calls.
    lines: Vec<Line>,
    /// Text that is folded below it.
    pub body: String,
    pub is_error: bool,
    /// The tools that it is about.
    pub tools: Vec<String>,
}

impl Row {
    /// All that it says, for searching.
    pub fn text(&self) -> String {
        self.lines.iter().map(|line| line.render(false) + "\n").collect::<String>() + &self.body
    }
}

pub struct Timeline<'a> {
    trace: &'a Trace,
    depth: Depth,
    /// Whether rows are shown as events arrive, so that a request's row waits for its end.
    live: bool,
    number_width: usize,
    label_width: usize,
}

impl<'a> Timeline<'a> {
    pub fn new(trace: &'a Trace, depth: Depth, live: bool) -> Self {
        let number_width = trace.records().iter().map(|record| position(record).len()).max().unwrap_or(0).max(4);
        let label_width = format!("request {}", trace.session().inferences.len()).len().max(if live { 11 } else { 9 });
        Self { trace, depth, live, number_width, label_width }
    }

    pub fn row(&self, record: &Record) -> Option<Row> {
        let trace = self.trace;
        let session = self.trace.session();
        let (thread, turn) = belonging(record, session);
        let row = |style: Style, label: &str, line: Line| Row {
            seq: record.seq,
            thread,
            label: Line::styled(style, label),
            lines: vec![line],
            body: String::new(),
            is_error: false,
            tools: Vec::new(),
        };
        let tools_of = |call: &CallId| session.calls.get(call).map(|call| call.name.clone()).into_iter().collect();
        Some(match &record.event {
            Event::ItemAdded { item, .. } => {
                let (style, label) = match item.origin {
                    Origin::User => (BOLD, "user"),
                    Origin::Agent => (BOLD, "agent"),
                    Origin::Instructions | Origin::Environment | Origin::Notice | Origin::Hook(_) | Origin::Summary
                        if self.depth == Depth::Full =>
                    {
                        (DIM, "context")
                    }
                    _ => return None,
                };
                let content = trace.content(&item.json);
                let images = if content.images.is_empty() {
                    String::new()
                } else {
                    format!(" [{}]", count(content.images.len(), "image"))
                };
                let (first, rest) = self.split(&content.text);
                Row { body: rest, ..row(style, label, Line::styled(style, first).with(DIM, images)) }
            }
            Event::InputReceived { thread, message, .. } if !self.live => {
                let end = session.turns.get(&turn?)?.life.end.or(session
                    .threads
                    .get(thread)?
                    .turn
                    .filter(|last| Some(*last) != turn)
                    .map(|last| last.0));
                let items = &session.threads.get(thread)?.items;
                let later = &items[items.partition_point(|entry| entry.seq < record.seq)..];
                if later
                    .iter()
                    .take_while(|entry| end.is_none_or(|end| entry.seq < end))
                    .any(|entry| entry.item.json == *message)
                {
                    return None;
                }
                let mut hooks = session.hooks.range(rollbook_trace::HookId(record.seq)..).map(|(_, hook)| hook);
                let stops = |result: &HookResult| matches!(result.verdict, HookVerdict::Blocked | HookVerdict::Failed);
                let blocked = hooks.any(|hook| {
                    (hook.turn, hook.point) == (turn, HookPoint::UserPromptSubmit)
                        && hook.result.as_deref().is_some_and(stops)
                });
                let note = if blocked { "  (not sent)" } else { "  (not sent in this turn; it goes with the next)" };
                row(
                    WARN,
                    if blocked { "user" } else { "queued" },
                    Line::from(one_line(&trace.content(message).text)).with(DIM, note),
                )
            }
            Event::InferenceStarted { .. } if !self.live => {
                self.request(session.inferences.get(&rollbook_trace::InferenceId(record.seq))?, &row)
            }
            Event::InferenceFinished { inference, .. } if self.live => {
                self.request(session.inferences.get(inference)?, &row)
            }
            Event::RetryScheduled { delay_ms, .. } => {
                row(WARN, "retry", Line::from(format!("after {}", duration(*delay_ms))))
            }
            Event::CallRequested { requester: Requester::CodeCell(_), .. } => {
                let call = session.calls.get(&CallId(record.seq))?;
                Row {
                    tools: tools_of(&call.id),
                    ..row(ACCENT, "nested", Line::styled(ACCENT, call_title(trace, call)))
                }
            }
            Event::OutputReceived { call, bytes, .. }
                if self.live
                    || session
                        .calls
                        .get(call)?
                        .result
                        .as_ref()
                        .is_none_or(|it| it.status == CallStatus::OutcomeUnknown) =>
            {
                Row {
                    body: trace.text(bytes),
                    tools: tools_of(call),
                    ..row(DIM, "output", Line::styled(DIM, call_title(trace, session.calls.get(call)?)))
                }
            }
            Event::CallFinished { call, .. } | Event::CallClosed { call, .. } => {
                self.result(session.calls.get(call)?, &row)
            }
            Event::ApprovalRequested { call, reason, .. } => {
                Row { tools: tools_of(call), ..row(WARN, "approval", Line::from(format!("needed, because {reason}"))) }
            }
            Event::ApprovalResolved { approval, verdict, by, scope, reason, .. } => {
                let line = answer(*verdict, *by, *scope)
                    .text(reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default());
                Row { tools: tools_of(&session.approvals.get(approval)?.call), ..row(WARN, "approval", line) }
            }
            Event::HookFinished { hook, result, .. } => {
                let is_error = matches!(result.verdict, HookVerdict::Blocked | HookVerdict::Failed);
                let hook = session.hooks.get(hook).filter(|_| is_error || self.depth != Depth::Brief)?;
                let line = Line::from(format!("{} ", hook.point)).then(hook_ending(result));
                let body = match result.command.as_ref().or(result.input.as_ref()).or(result.context.as_ref()) {
                    _ if self.depth == Depth::Full => trace.text(&result.stdout) + &trace.text(&result.stderr),
                    shown => shown.map(|text| trace.text(text)).unwrap_or_default(),
                };
                Row { is_error, body, ..row(WARN, "hook", line.with(DIM, format!("  {}", one_line(&hook.handler)))) }
            }
            Event::ResultDelivered { call, .. } if self.depth != Depth::Brief => {
                let call = call.and_then(|call| session.calls.get(&call));
                let how =
                    call.map_or("as a message".into(), |call| format!("through {} ({})", call.call_id, call.name));
                row(ACCENT, "delivered", Line::styled(DIM, how))
            }
            Event::ThreadClosed { .. } if self.depth != Depth::Brief => row(ACCENT, "closed", Line::default()),
            Event::CompactionFinished { error: Some(error), .. } => {
                Row { is_error: true, ..row(BAD, "compact", Line::styled(BAD, "failed: ").text(&error.message)) }
            }
            Event::CompactionFinished { compaction, .. } => {
                let compaction = session.compactions.get(compaction)?;
                row(
                    WARN,
                    "compact",
                    Line::from(format!(
                        "replaced a context of {} ({})",
                        count(compaction.before.len(), "item"),
                        compaction.trigger
                    )),
                )
            }
            Event::TurnEnded { outcome, error, .. } if *outcome != Outcome::Completed => {
                // The request's own row has said it.
                let last = session.inferences.range(..rollbook_trace::InferenceId(record.seq)).next_back();
                if error.is_some() && last.is_some_and(|(_, last)| last.error == *error) {
                    return None;
                }
                let line = Line::styled(outcome_style(*outcome), outcome.as_str())
                    .text(error.as_ref().map(|it| format!(": {}", it.message)).unwrap_or_default());
                Row { is_error: true, ..row(outcome_style(*outcome), "turn", line) }
            }
            Event::ThreadStarted { parent: Some(_), .. } => row(ACCENT, "spawned", Line::default()),
            Event::Configured { settings, .. } if self.depth != Depth::Brief => {
                row(DIM, "settings", Line::styled(DIM, permissions(&setup(trace, settings)?)))
            }
            Event::ContextReplaced { .. } if self.depth != Depth::Brief => {
                row(WARN, "context", Line::from("replaced by some of its earlier items"))
            }
            Event::Forked { forked_from, history, .. } => {
                let carried = (!history.is_empty()).then(|| format!(", with {}", count(history.len(), "item")));
                row(WARN, "forked", Line::from(format!("from {forked_from}{}", carried.unwrap_or_default())))
            }
            Event::SnapshotTaken { snapshot, .. } if self.depth != Depth::Brief => Row {
                tools: snapshot.calls.iter().flat_map(tools_of).collect(),
                ..row(DIM, "files", self.changes(snapshot)?)
            },
            Event::SessionResumed { .. } => row(DIM, "resumed", Line::default()),
            Event::InterruptRequested { .. } => row(WARN, "interrupt", Line::default()),
            Event::Warned { message, .. } if self.depth != Depth::Brief => {
                let id = record.id.map(|id| format!("{id:.8} ")).unwrap_or_default();
                row(WARN, "warning", Line::styled(DIM, id).text(message))
            }
            Event::HttpExchanged { method, path, exchange, .. } if self.depth != Depth::Brief => {
                let status = exchange.status.map_or_else(|| "no answer".into(), |status| status.to_string());
                row(DIM, "http", Line::styled(DIM, format!("{method} {path} → {status}")))
            }
            // Another agent may write one at every step, so they are counted below the timeline.
            Event::Unknown { kind, .. } if record.place.is_none() || self.depth == Depth::Full => {
                row(WARN, "unknown", Line::from(kind))
            }
            _ => return None,
        })
    }

    /// What goes on a row's own line, and what below it.
    fn split(&self, text: &str) -> (String, String) {
        match text.trim().split_once('\n') {
            Some((first, rest)) if self.depth != Depth::Brief => (first.trim_end().to_owned(), rest.to_owned()),
            _ if self.depth == Depth::Full => (text.trim().to_owned(), String::new()),
            _ => (one_line(text), String::new()),
        }
    }

    pub fn depth(&self) -> Depth {
        self.depth
    }

    /// The lines of `row`, each after its margin.
    pub fn lines(&self, row: Row) -> impl Iterator<Item = Line> {
        let session = self.trace.session();
        let child = row.thread.and_then(|id| session.threads.get(&id)).filter(|thread| thread.parent.is_some());
        let lane = child
            .map(|thread| Line::styled(DIM, format!("[{}] ", thread.name.as_deref().unwrap_or("sub-agent"))))
            .unwrap_or_default();
        let number = self.trace.record(row.seq).map(position).unwrap_or_default();
        let mut margin = Line::styled(DIM, format!("{number:>0$}  ", self.number_width))
            .then(row.label.padded(self.label_width + 2));
        let blank = Line::default().padded(margin.width());
        let body = fold(&row.body, self.depth).into_iter().map(|line| Line::styled(DIM, "│ ").then(line));
        let lines = row.lines.into_iter().chain(body);
        lines.map(move |line| std::mem::replace(&mut margin, blank.clone()).then(lane.clone()).then(line))
    }
}

/// The number that a row is known by: its line in another agent's file, or its event's.
fn position(record: &Record) -> String {
    record.place.map_or_else(|| record.seq.to_string(), line_number)
}
