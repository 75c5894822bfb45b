//! The rows that need more than their own event: messages, requests, hooks, results and changed files.

use rollbook_sources::frameworks::is_text_program;
use rollbook_sources::{ToolKind, call_subject};
use rollbook_trace::event::{
    Access, CallStatus, Event, HookPoint, HookResult, HookVerdict, InferenceStatus, Item, ItemKind, Origin, Record,
    Requester, Snapshot,
};
use rollbook_trace::{Call, Hook, HookId, Inference, InferenceId, Payload, ThreadId, ToolCall};

use super::{Row, Timeline};
use crate::text::objects::{belonging, call_ending, call_title, hook_ending, purpose, request_ending, title};
use crate::text::{ACCENT, BOLD, DIM, Depth, Line, PLAIN, WARN, bytes, count, duration, one_line};

fn blocked_or_failed(result: &HookResult) -> bool {
    matches!(result.verdict, HookVerdict::Blocked | HookVerdict::Failed)
}

impl Timeline<'_> {
    pub(super) fn message(&self, item: &Item) -> Option<Row> {
        let (style, label) = match item.origin {
            Origin::User => (BOLD, "user"),
            Origin::Agent => (BOLD, "agent"),
            _ if self.depth != Depth::Full => return None,
            Origin::Instructions | Origin::Environment | Origin::Notice | Origin::Hook(_) | Origin::Summary => {
                (DIM, "context")
            }
            _ => return None,
        };
        let content = self.trace.content(&item.json);
        let (first, rest) = match content.text.trim().split_once('\n') {
            Some((first, rest)) if self.depth != Depth::Brief => (first.trim_end().to_owned(), rest),
            _ if self.depth == Depth::Full => (content.text.trim().to_owned(), ""),
            _ => (one_line(&content.text), ""),
        };
        let images = (!content.images.is_empty()).then(|| format!(" [{}]", count(content.images.len(), "image")));
        let line = Line::styled(style, first).with(DIM, images.unwrap_or_default());
        Some(Row { body: rest.to_owned(), ..Row::new(style, label, line) })
    }

    /// The row for a message that the user gave, if it did not reach the model in its turn.
    pub(super) fn unsent_input(&self, record: &Record, thread: ThreadId, message: &Payload) -> Option<Row> {
        let session = self.trace.session();
        let turn = belonging(record, session).1?;
        let thread = session.threads.get(&thread)?;
        let later_turn = thread.turn.filter(|last| *last != turn).map(|last| last.0);
        let end = session.turns.get(&turn)?.life.end.or(later_turn);
        let later = &thread.items[thread.items.partition_point(|entry| entry.seq < record.seq)..];
        let mut in_turn = later.iter().take_while(|entry| end.is_none_or(|end| entry.seq < end));
        if in_turn.any(|entry| entry.item.json == *message) {
            return None;
        }
        let blocked = session.hooks.range(HookId(record.seq)..).any(|(_, hook)| {
            (hook.turn, hook.point) == (Some(turn), HookPoint::UserPromptSubmit)
                && hook.result.as_deref().is_some_and(blocked_or_failed)
        });
        let note = if blocked { "  (not sent)" } else { "  (not sent in this turn; it goes with the next)" };
        let line = Line::from(one_line(&self.trace.content(message).text)).with(DIM, note);
        Some(Row::new(WARN, if blocked { "user" } else { "queued" }, line))
    }

    pub(super) fn hook(&self, hook: &Hook, result: &HookResult) -> Option<Row> {
        let is_error = blocked_or_failed(result);
        if self.depth == Depth::Brief && !is_error {
            return None;
        }
        let line = Line::from(format!("{} ", hook.point)).then(hook_ending(result));
        let body = match result.command.as_ref().or(result.input.as_ref()).or(result.context.as_ref()) {
            _ if self.depth == Depth::Full => self.trace.text(&result.stdout) + &self.trace.text(&result.stderr),
            shown => shown.map(|text| self.trace.text(text)).unwrap_or_default(),
        };
        Some(Row { is_error, body, ..Row::new(WARN, "hook", line.with(DIM, format!("  {}", one_line(&hook.handler)))) })
    }

    pub(super) fn request(&self, id: InferenceId) -> Option<Row> {
        let inference = self.trace.session().inferences.get(&id)?;
        let is_full = self.depth == Depth::Full;
        let mut tools = Vec::new();
        let mut output = Vec::new();
        for item in &inference.output {
            let content = self.trace.content(&item.json);
            match (&item.kind, content.call) {
                (_, Some(call)) => {
                    tools.push(call.name.clone());
                    output.extend(self.call_lines(inference, call));
                }
                (ItemKind::Message(_), None) if is_full => output.extend(content.text.lines().map(Line::from)),
                (ItemKind::Message(_), None) => output.push(Line::from(one_line(&content.text))),
                (ItemKind::Reasoning, None) if is_full => {
                    output.extend(content.text.lines().map(|line| Line::styled(DIM, line)))
                }
                (ItemKind::Other(kind), None) => output.push(Line::styled(DIM, kind)),
                _ => {}
            }
        }
        // The output's first line follows the ending, and the others line up below it.
        let mut first = request_ending(inference).with(DIM, purpose(inference));
        let indent = Line::default().padded(first.width() + 3);
        let mut output = output.into_iter();
        if let Some(line) = output.next() {
            first = first.with(DIM, " → ").then(line);
        }
        let mut row = Row::new(PLAIN, &format!("request {}", inference.number), first);
        row.lines.extend(output.map(|line| indent.clone().then(line)));
        row.body = inference.error.as_ref().map(|error| error.message.clone()).unwrap_or_default();
        let end = inference.life.end.and_then(|end| self.trace.record(end)).map(|record| &record.event);
        if is_full && let Some(Event::InferenceFinished { exchange: Some(exchange), .. }) = end {
            row.body.extend(exchange.headers.iter().map(|(name, value)| format!("\n{name}: {value}")));
        }
        Some(Row { is_error: inference.status == InferenceStatus::Failed, tools, ..row })
    }

    /// The title of a call in a response. At full depth its whole input follows, unless the title has all of it.
    fn call_lines(&self, inference: &Inference, call: ToolCall) -> Vec<Line> {
        let session = self.trace.session();
        let run = inference.calls.iter().filter_map(|id| session.calls.get(id)).find(|it| it.call_id == call.call_id);
        let mark = run.map_or("", |call| self.parallel_mark(call));
        let note = if run.is_none() && inference.status != InferenceStatus::Completed { " (not run)" } else { "" };
        let subject = call_subject(&call);
        let mut lines = vec![Line::styled(DIM, mark).with(ACCENT, title(&call.name, &subject)).with(DIM, note)];
        if self.depth == Depth::Full {
            let whole = call.command().unwrap_or(call.input);
            if one_line(&subject) != whole {
                lines.extend(whole.lines().map(|line| Line::styled(DIM, format!("  {line}"))));
            }
        }
        lines
    }

    fn parallel_mark(&self, call: &Call) -> &'static str {
        if self.trace.session().parallel_with(call).is_empty() { "" } else { "∥ " }
    }

    /// The files that changed in a snapshot, unless only patches changed them, whose own rows name them.
    pub(super) fn file_changes(&self, snapshot: &Snapshot) -> Option<Row> {
        const MAX_NAMED: usize = 8;
        let is_patch =
            |call| self.trace.session().calls.get(call).is_some_and(|call| ToolKind::of(&call.name) == ToolKind::Patch);
        let by_patches = !snapshot.whole && !snapshot.calls.is_empty() && snapshot.calls.iter().all(is_patch);
        if snapshot.changes.is_empty() || by_patches {
            return None;
        }
        let named = snapshot.changes.iter().take(MAX_NAMED).map(|file| format!("{} {}", file.change, file.path));
        let more = (snapshot.changes.len() > MAX_NAMED).then(|| format!("{} more", snapshot.changes.len() - MAX_NAMED));
        let note = if snapshot.calls.is_empty() { "  (by no call)" } else { "" };
        let line = Line::from(named.chain(more).collect::<Vec<_>>().join(", ")).with(DIM, note);
        Some(Row { tools: self.tools(&snapshot.calls), ..Row::new(DIM, "files", line) })
    }

    pub(super) fn result(&self, call: &Call) -> Row {
        let mut line = call_ending(call);
        let files = call.result.iter().flat_map(|result| &result.files);
        let files: Vec<_> = files.map(|file| format!("{} {}", file.change, file.path)).collect();
        if !files.is_empty() {
            line = line.reason(Some(files.join(", ")));
        } else if let Requester::Model(id) = call.requester
            && (is_text_program(&call.name)
                || self.trace.session().inferences.get(&id).is_some_and(|inference| inference.calls.len() > 1))
        {
            line = line.with(DIM, format!("  {}{}", self.parallel_mark(call), call_title(self.trace, call)));
        }
        let time = call.life.duration_ms().filter(|ms| *ms >= 1000 && call.status != CallStatus::OutcomeUnknown);
        let mut notes = Vec::from_iter(time.map(duration));
        if call.access == Some(Access::Full) && call.approval.is_some() {
            notes.push("outside the sandbox".into());
        }
        notes.extend(self.truncation(call));
        if !notes.is_empty() && self.depth != Depth::Brief {
            line = line.with(DIM, format!("  ({})", notes.join("; ")));
        }
        let is_error = !matches!(call.status, CallStatus::Succeeded | CallStatus::NotRecorded);
        let shows_output = is_error || self.depth == Depth::Full || (self.depth == Depth::Folded && files.is_empty());
        let body = call.result.as_ref().filter(|_| shows_output).map(|result| self.trace.text(&result.output));
        Row {
            body: body.unwrap_or_default(),
            is_error,
            tools: vec![call.name.clone()],
            ..Row::new(PLAIN, "result", line)
        }
    }

    /// A note that the model saw less of a result than the log has, or than the call printed.
    fn truncation(&self, call: &Call) -> Option<String> {
        let result = call.result.as_ref()?;
        let items = &self.trace.session().threads.get(&call.thread)?.items;
        let later = &items[items.partition_point(|entry| entry.seq < call.id.0)..];
        let entry = later.iter().find(|entry| entry.item.origin == Origin::Tool(call.id))?;
        let seen = self.trace.content(&entry.item.json).text;
        let printed = result.output.len().saturating_add(result.dropped_bytes);
        if !seen.contains(" tokens truncated…") || seen.len() as u64 >= printed {
            return None;
        }
        let of_printed = if result.dropped_bytes > 0 { format!(" of {}", bytes(printed)) } else { String::new() };
        Some(format!(
            "the model saw {}, the log has {}{of_printed}",
            bytes(seen.len() as u64),
            bytes(result.output.len())
        ))
    }
}
