//! A session as a timeline, with a row for each event that a reader would want to see.

mod steps;

use anstyle::Style;
use rollbook_trace::event::{CallStatus, Decider, Event, Outcome, Record, Requester, SidePurpose, Verdict};
use rollbook_trace::{CallId, InferenceId, Seq, ThreadId, Trace};

use super::objects::{answer, belonging, call_title, line_number, outcome_style, permissions, setup};
use super::{ACCENT, BAD, DIM, Depth, Line, WARN, count, duration, fold, one_line};

#[derive(Default)]
pub struct Row {
    seq: Seq,
    thread: Option<ThreadId>,
    label: Line,
    /// The row's main line, followed by lines of the same rank, such as a response's further calls.
    lines: Vec<Line>,
    /// Text that is folded below the lines.
    pub body: String,
    pub is_error: bool,
    /// The names of the tools that the row is about.
    pub tools: Vec<String>,
}

impl Row {
    fn new(style: Style, label: &str, line: impl Into<Line>) -> Self {
        Self { label: Line::styled(style, label), lines: vec![line.into()], ..Self::default() }
    }

    /// A row whose label and text have one style.
    fn styled(style: Style, label: &str, text: String) -> Self {
        Self::new(style, label, Line::styled(style, text))
    }

    /// The whole text, for searching.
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

    /// The row for an event, if it has one at this depth.
    pub fn row(&self, record: &Record) -> Option<Row> {
        let row = self.essential_row(record).or_else(|| self.detail_row(record))?;
        Some(Row { seq: record.seq, thread: belonging(record, self.trace.session()).0, ..row })
    }

    fn essential_row(&self, record: &Record) -> Option<Row> {
        let trace = self.trace;
        let session = trace.session();
        Some(match &record.event {
            Event::ItemAdded { item, .. } => self.message(item)?,
            Event::InputReceived { thread, message, .. } if !self.live => {
                self.unsent_input(record, *thread, message)?
            }
            Event::InferenceStarted { .. } if !self.live => self.request(InferenceId(record.seq))?,
            Event::InferenceFinished { inference, .. } if self.live => self.request(*inference)?,
            Event::RetryScheduled { delay_ms, .. } => Row::new(WARN, "retry", format!("after {}", duration(*delay_ms))),
            Event::CallRequested { requester: Requester::CodeCell(_), .. } => {
                let call = session.calls.get(&CallId(record.seq))?;
                Row { tools: vec![call.name.clone()], ..Row::styled(ACCENT, "nested", call_title(trace, call)) }
            }
            Event::OutputReceived { call, bytes, .. } => {
                let call = session.calls.get(call)?;
                // A result's row has the whole output.
                if !self.live && call.result.as_ref().is_some_and(|it| it.status != CallStatus::OutcomeUnknown) {
                    return None;
                }
                let row = Row::styled(DIM, "output", call_title(trace, call));
                Row { body: trace.text(bytes), tools: vec![call.name.clone()], ..row }
            }
            Event::CallFinished { call, .. } | Event::CallClosed { call, .. } => self.result(session.calls.get(call)?),
            Event::ApprovalRequested { call, reason, .. } if !reason.is_empty() => {
                Row { tools: self.tools(&[*call]), ..Row::new(WARN, "approval", format!("needed, because {reason}")) }
            }
            Event::ApprovalResolved { approval, verdict, by, scope, reason, .. } => {
                // Some agents record a decision for each call, although their rules allow most without a question.
                let has_no_question =
                    |it: &Record| matches!(&it.event, Event::ApprovalRequested { reason, .. } if reason.is_empty());
                let is_routine = (*verdict, *by) == (Verdict::Approved, Decider::Program)
                    && trace.record(approval.0).is_some_and(has_no_question);
                if is_routine && self.depth != Depth::Full {
                    return None;
                }
                let tools = self.tools(&[session.approvals.get(approval)?.call]);
                Row { tools, ..Row::new(WARN, "approval", answer(*verdict, *by, *scope).reason(reason.as_ref())) }
            }
            Event::HookFinished { hook, result, .. } => self.hook(session.hooks.get(hook)?, result)?,
            Event::CompactionFinished { error: Some(error), .. } => {
                Row { is_error: true, ..Row::new(BAD, "compact", Line::styled(BAD, "failed: ").text(&error.message)) }
            }
            Event::CompactionFinished { compaction, .. } => {
                let compaction = session.compactions.get(compaction)?;
                let items = count(compaction.before.len(), "item");
                Row::new(WARN, "compact", format!("replaced a context of {items} ({})", compaction.trigger))
            }
            Event::TurnEnded { outcome, error, .. } if *outcome != Outcome::Completed => {
                // If the last request failed with the same error, its row shows that already.
                let last = session.inferences.range(..InferenceId(record.seq)).next_back();
                if error.is_some() && last.is_some_and(|(_, last)| last.error == *error) {
                    return None;
                }
                let style = outcome_style(*outcome);
                let line = Line::styled(style, outcome.as_str()).reason(error.as_ref().map(|it| &it.message));
                Row { is_error: true, ..Row::new(style, "turn", line) }
            }
            Event::ThreadStarted { parent: Some(_), .. } => Row::new(ACCENT, "spawned", ""),
            Event::HandedOff { to, .. } => {
                Row::new(ACCENT, "handoff", format!("to {}", to.as_deref().map_or("another agent".into(), one_line)))
            }
            Event::Forked { forked_from, history, .. } => {
                let carried = (!history.is_empty()).then(|| format!(", with {}", count(history.len(), "item")));
                Row::new(WARN, "forked", format!("from {forked_from}{}", carried.unwrap_or_default()))
            }
            Event::SessionResumed { .. } => Row::new(DIM, "resumed", ""),
            Event::InterruptRequested { .. } => Row::new(WARN, "interrupt", ""),
            // Another agent may write an unknown record at every step, so those are counted below the timeline.
            Event::Unknown { kind, .. } if record.place.is_none() || self.depth == Depth::Full => {
                Row::new(WARN, "unknown", kind)
            }
            _ => return None,
        })
    }

    /// The rows that a brief timeline leaves out.
    fn detail_row(&self, record: &Record) -> Option<Row> {
        Some(match &record.event {
            _ if self.depth == Depth::Brief => return None,
            Event::ResultDelivered { call, .. } => {
                let call = call.and_then(|call| self.trace.session().calls.get(&call));
                let how = call.map_or("as a message".into(), |it| format!("through {} ({})", it.call_id, it.name));
                Row::new(ACCENT, "delivered", Line::styled(DIM, how))
            }
            Event::ThreadClosed { .. } => Row::new(ACCENT, "closed", ""),
            Event::Configured { settings, .. } => {
                Row::styled(DIM, "settings", permissions(&setup(self.trace, settings)?))
            }
            Event::ContextReplaced { .. } => Row::new(WARN, "context", "replaced by some of its earlier items"),
            Event::SnapshotTaken { snapshot, .. } => self.file_changes(snapshot)?,
            Event::Warned { message, .. } => {
                let id = record.id.map(|id| format!("{id:.8} ")).unwrap_or_default();
                Row::new(WARN, "warning", Line::styled(DIM, id).text(message))
            }
            Event::HttpExchanged { method, path, exchange, .. } => {
                let status = exchange.status.map_or_else(|| "no answer".into(), |status| status.to_string());
                Row::styled(DIM, "http", format!("{method} {path} → {status}"))
            }
            _ => return None,
        })
    }

    fn tools(&self, calls: &[CallId]) -> Vec<String> {
        calls.iter().filter_map(|id| Some(self.trace.session().calls.get(id)?.name.clone())).collect()
    }

    pub fn depth(&self) -> Depth {
        self.depth
    }

    /// The lines of `row`, each after its margin.
    pub fn lines(&self, row: Row) -> impl Iterator<Item = Line> {
        let session = self.trace.session();
        let name = row.thread.and_then(|id| session.threads.get(&id)).and_then(|thread| {
            let child = thread.parent.map(|_| thread.name.as_deref().unwrap_or("sub-agent"));
            Some(format!("[{}] ", thread.side.map(SidePurpose::as_str).or(child)?))
        });
        let lane = Line::styled(DIM, name.unwrap_or_default());
        let number = self.trace.record(row.seq).map(position).unwrap_or_default();
        let number = Line::styled(DIM, format!("{number:>0$}  ", self.number_width));
        let mut margin = number.then(row.label.padded(self.label_width + 2));
        let blank = Line::default().padded(margin.width());
        let body = fold(&row.body, self.depth).into_iter().map(|line| Line::styled(DIM, "│ ").then(line));
        let lines = row.lines.into_iter().chain(body);
        lines.map(move |line| std::mem::replace(&mut margin, blank.clone()).then(lane.clone()).then(line))
    }
}

/// The number in a row's margin: its line in another agent's file, or else its event's sequence number.
fn position(record: &Record) -> String {
    record.place.map_or_else(|| record.seq.to_string(), line_number)
}
