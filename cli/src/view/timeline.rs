//! A session as rows: one for each thing that a person would want to see happen.

use anstyle::Style;
use rollbook_trace::event::{
    CallStatus, Event, HookPoint, HookResult, HookVerdict, InferenceStatus, ItemKind, Origin, Outcome, Record,
    Requester,
};
use rollbook_trace::{Call, CallId, Inference, Node, Seq, Session, ThreadId, Trace, TurnId};

use super::objects::{
    answer, call_ending, call_title, hook_ending, line_number, outcome_style, permissions, purpose, request_ending,
    setup, subject, title,
};
use super::{ACCENT, BAD, BOLD, DIM, Line, Out, PLAIN, WARN, bytes, count, duration, one_line};

/// How many lines of a long text are shown at its start, and at its end.
const FOLD: (usize, usize) = (2, 2);

/// How much of each row is shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    /// One line, and the start of what went wrong.
    Brief,
    /// Long text is folded.
    Folded,
    /// All text, and the preamble too.
    Full,
}

pub(crate) struct Row {
    pub(crate) seq: Seq,
    pub(crate) thread: Option<ThreadId>,
    label: Line,
    /// What it is, then more lines of the same rank, such as a response's further calls.
    lines: Vec<Line>,
    /// Text that is folded below it.
    pub(crate) body: String,
    pub(crate) is_error: bool,
    /// The tools that it is about.
    pub(crate) tools: Vec<String>,
}

impl Row {
    /// All that it says, for searching.
    pub(crate) fn text(&self) -> String {
        self.lines.iter().map(|line| line.render(false) + "\n").collect::<String>() + &self.body
    }
}

pub(crate) struct Timeline<'a> {
    trace: &'a Trace,
    depth: Depth,
    /// Whether rows are shown as events arrive, so that a request's row waits for its end.
    live: bool,
    number_width: usize,
    label_width: usize,
}

impl<'a> Timeline<'a> {
    pub(crate) fn new(trace: &'a Trace, depth: Depth, live: bool) -> Self {
        let number_width = trace.records().iter().map(|record| position(record).len()).max().unwrap_or(0).max(4);
        let label_width = format!("request {}", trace.session().inferences.len()).len().max(if live { 11 } else { 9 });
        Self { trace, depth, live, number_width, label_width }
    }

    pub(crate) fn row(&self, record: &Record) -> Option<Row> {
        let (trace, session) = (self.trace, self.trace.session());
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
                let carried = (!history.is_empty()).then(|| format!(", with {}", super::count(history.len(), "item")));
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

    fn request(&self, inference: &Inference, row: &dyn Fn(Style, &str, Line) -> Row) -> Row {
        let (trace, session) = (self.trace, self.trace.session());
        let mut request = row(
            PLAIN,
            &format!("request {}", inference.number),
            request_ending(inference).with(DIM, purpose(inference)),
        );
        let mut parts = Vec::new();
        for item in &inference.output {
            let content = trace.content(&item.json);
            match (&item.kind, content.call) {
                (_, Some(call)) => {
                    let asked = inference
                        .calls
                        .iter()
                        .filter_map(|id| session.calls.get(id))
                        .find(|it| it.call_id == call.call_id);
                    let parallel = asked.is_some_and(|call| !session.parallel_with(call).is_empty());
                    let note = if asked.is_none() && inference.status != InferenceStatus::Completed {
                        " (not run)"
                    } else {
                        ""
                    };
                    let subject = subject(&call);
                    parts.push(
                        Line::styled(DIM, if parallel { "∥ " } else { "" })
                            .with(ACCENT, title(&call.name, &subject))
                            .with(DIM, note),
                    );
                    if self.depth == Depth::Full {
                        let whole = call.command().unwrap_or(call.input);
                        parts.extend(
                            whole
                                .lines()
                                .filter(|_| one_line(&subject) != whole)
                                .map(|line| Line::styled(DIM, format!("  {line}"))),
                        );
                    }
                    request.tools.push(call.name);
                }
                (ItemKind::Message(_), None) if self.depth == Depth::Full => {
                    parts.extend(content.text.lines().map(Line::from))
                }
                (ItemKind::Message(_), None) => parts.push(Line::from(one_line(&content.text))),
                (ItemKind::Reasoning, None) if self.depth == Depth::Full => {
                    parts.extend(content.text.lines().map(|line| Line::styled(DIM, line)))
                }
                (ItemKind::Other(kind), None) => parts.push(Line::styled(DIM, kind)),
                _ => {}
            }
        }
        let mut parts = parts.into_iter();
        if let Some(first) = parts.next()
            && let Some(ending) = request.lines.pop()
        {
            let indent = ending.width() + 3;
            request.lines.push(ending.with(DIM, " → ").then(first));
            request.lines.extend(parts.map(|part| Line::default().padded(indent).then(part)));
        }
        request.body = inference.error.as_ref().map(|error| error.message.clone()).unwrap_or_default();
        if let (Depth::Full, Some(Event::InferenceFinished { exchange: Some(exchange), .. })) =
            (self.depth, inference.life.end.and_then(|end| trace.record(end)).map(|record| &record.event))
        {
            request.body.extend(exchange.headers.iter().map(|(name, value)| format!("\n{name}: {value}")));
        }
        Row { is_error: inference.status == InferenceStatus::Failed, ..request }
    }

    /// What a snapshot saw change, unless a patch's own row says it.
    fn changes(&self, snapshot: &rollbook_trace::event::Snapshot) -> Option<Line> {
        const MOST: usize = 8;
        let is_patch = |call| self.trace.session().calls.get(call).is_some_and(|call| call.name == "apply_patch");
        let by_patches = !snapshot.whole && !snapshot.calls.is_empty() && snapshot.calls.iter().all(is_patch);
        if snapshot.changes.is_empty() || by_patches {
            return None;
        }
        let named = snapshot.changes.iter().take(MOST).map(|file| format!("{} {}", file.change, file.path));
        let more =
            snapshot.changes.get(MOST..).filter(|rest| !rest.is_empty()).map(|rest| format!("{} more", rest.len()));
        let note = if snapshot.calls.is_empty() { "  (by no call)" } else { "" };
        Some(Line::from(named.chain(more).collect::<Vec<_>>().join(", ")).with(DIM, note))
    }

    fn result(&self, call: &Call, row: &dyn Fn(Style, &str, Line) -> Row) -> Row {
        let session = self.trace.session();
        let mut line = call_ending(call);
        let siblings = if let Requester::Model(id) = call.requester {
            session.inferences.get(&id).map_or(0, |it| it.calls.len())
        } else {
            0
        };
        let files = call
            .result
            .iter()
            .flat_map(|result| &result.files)
            .map(|file| format!("{} {}", file.change, file.path))
            .collect::<Vec<_>>();
        if !files.is_empty() {
            line = line.text(format!(": {}", files.join(", ")));
        } else if siblings > 1 {
            line = line.with(
                DIM,
                format!(
                    "  {}{}",
                    if session.parallel_with(call).is_empty() { "" } else { "∥ " },
                    call_title(self.trace, call)
                ),
            );
        }
        let mut notes = Vec::from_iter(
            call.life.duration_ms().filter(|ms| *ms >= 1000 && call.status != CallStatus::OutcomeUnknown).map(duration),
        );
        if call.access == Some(rollbook_trace::event::Access::Full) && call.approval.is_some() {
            notes.push("outside the sandbox".into());
        }
        notes.extend(self.truncation(call));
        if !notes.is_empty() && self.depth != Depth::Brief {
            line = line.with(DIM, format!("  ({})", notes.join("; ")));
        }
        let is_error = call.status != CallStatus::Succeeded;
        let shown = call
            .result
            .as_ref()
            .filter(|_| is_error || self.depth == Depth::Full || (self.depth == Depth::Folded && files.is_empty()));
        let body = shown.map(|result| self.trace.text(&result.output)).unwrap_or_default();
        Row { body, is_error, tools: vec![call.name.clone()], ..row(PLAIN, "result", line) }
    }

    /// Says so if the model saw less of a result than the log has, or the log less than there was.
    fn truncation(&self, call: &Call) -> Option<String> {
        let (result, items) = (call.result.as_ref()?, &self.trace.session().threads.get(&call.thread)?.items);
        let later = &items[items.partition_point(|entry| entry.seq < call.id.0)..];
        let told = later.iter().find(|entry| entry.item.origin == Origin::Tool(call.id))?;
        let seen = self.trace.content(&told.item.json).text;
        let cut = seen.contains(" tokens truncated…")
            && (seen.len() as u64) < result.output.len().saturating_add(result.dropped_bytes);
        let printed = (result.dropped_bytes > 0)
            .then(|| format!(" of {}", bytes(result.output.len().saturating_add(result.dropped_bytes))));
        cut.then(|| {
            format!(
                "the model saw {}, the log has {}{}",
                bytes(seen.len() as u64),
                bytes(result.output.len()),
                printed.unwrap_or_default()
            )
        })
    }

    pub(crate) fn print(&self, out: &mut Out, row: Row) {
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
        for line in row.lines.into_iter().chain(body) {
            let line = std::mem::replace(&mut margin, blank.clone()).then(lane.clone()).then(line);
            if self.depth == Depth::Full { out.line(line) } else { out.fitted(line) }
        }
    }

    /// One line for each turn of the root thread.
    pub(crate) fn overview(&self, out: &mut Out) {
        let session = self.trace.session();
        let mut counts = std::collections::BTreeMap::<Option<TurnId>, [usize; 3]>::new();
        session.inferences.values().for_each(|inference| counts.entry(inference.turn).or_default()[0] += 1);
        for call in session.calls.values() {
            let [_, calls, failed] = counts.entry(call.turn).or_default();
            (*calls, *failed) = (*calls + 1, *failed + usize::from(call.status != CallStatus::Succeeded));
        }
        let rows = session.root_turns().map(|turn| {
            let [requests, calls, failed] = counts.get(&Some(turn.id)).copied().unwrap_or_default();
            vec![
                Line::from(format!("turn {}", turn.number)),
                Line::styled(outcome_style(turn.outcome), turn.outcome.as_str()),
                Line::styled(DIM, count(requests, "request")),
                Line::styled(DIM, count(calls, "call")),
                Line::styled(WARN, if failed > 0 { format!("{failed} failed") } else { String::new() }),
                Line::styled(DIM, turn.life.duration_ms().map(duration).unwrap_or_default()),
                Line::from(turn.prompt.as_ref().map(|it| one_line(&self.trace.content(it).text)).unwrap_or_default()),
            ]
        });
        out.table(rows.collect(), &[2, 3, 4, 5]);
    }
}

/// The number that a row is known by: its line in another agent's file, or its event's.
fn position(record: &Record) -> String {
    record.place.map_or_else(|| record.seq.to_string(), line_number)
}

/// The thread and the turn that an event happened in.
pub(crate) fn belonging(record: &Record, session: &Session) -> (Option<ThreadId>, Option<TurnId>) {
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

/// The lines of `text`, with the middle of a long one left out.
pub(crate) fn fold(text: &str, depth: Depth) -> Vec<Line> {
    // Colours and cursor movements are noise in a summary. In full they are spelt out.
    let text = if depth == Depth::Full { text.to_owned() } else { anstream::adapter::strip_str(text).to_string() };
    let lines: Vec<_> = text.trim_matches(['\n', '\r']).lines().collect();
    let (head, tail) = match depth {
        Depth::Full => (usize::MAX / 2, 0),
        Depth::Folded => FOLD,
        Depth::Brief => (1, 1),
    };
    let shown = |line: &&str| Line::styled(DIM, line);
    if lines.len() <= head + tail + 1 {
        return lines.iter().map(shown).collect();
    }
    let gap = Line::styled(DIM, format!("… {} more lines", lines.len() - head - tail));
    lines[..head].iter().map(shown).chain([gap]).chain(lines[lines.len() - tail..].iter().map(shown)).collect()
}
