//! The rows that take more than their own event to tell: a request, a call's result, and the files that it changed.

use anstyle::Style;
use rollbook_core::tool::ToolKind;
use rollbook_trace::event::{CallStatus, Event, InferenceStatus, ItemKind, Origin, Requester};
use rollbook_trace::{Call, Inference};

use super::{Row, Timeline};
use crate::text::objects::{call_ending, call_title, purpose, request_ending, subject, title};
use crate::text::{ACCENT, DIM, Depth, Line, PLAIN, bytes, duration, one_line};

impl Timeline<'_> {
    pub(super) fn request(&self, inference: &Inference, row: &dyn Fn(Style, &str, Line) -> Row) -> Row {
        let trace = self.trace;
        let session = self.trace.session();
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
    pub(super) fn changes(&self, snapshot: &rollbook_trace::event::Snapshot) -> Option<Line> {
        const MAX_NAMED: usize = 8;
        let is_patch =
            |call| self.trace.session().calls.get(call).is_some_and(|call| ToolKind::of(&call.name) == ToolKind::Patch);
        let by_patches = !snapshot.whole && !snapshot.calls.is_empty() && snapshot.calls.iter().all(is_patch);
        if snapshot.changes.is_empty() || by_patches {
            return None;
        }
        let named = snapshot.changes.iter().take(MAX_NAMED).map(|file| format!("{} {}", file.change, file.path));
        let more = snapshot
            .changes
            .get(MAX_NAMED..)
            .filter(|rest| !rest.is_empty())
            .map(|rest| format!("{} more", rest.len()));
        let note = if snapshot.calls.is_empty() { "  (by no call)" } else { "" };
        Some(Line::from(named.chain(more).collect::<Vec<_>>().join(", ")).with(DIM, note))
    }

    pub(super) fn result(&self, call: &Call, row: &dyn Fn(Style, &str, Line) -> Row) -> Row {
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
        let result = call.result.as_ref()?;
        let items = &self.trace.session().threads.get(&call.thread)?.items;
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
}
