//! The rule that no item would be refused by a provider.
//!
//! Converting every item of another agent's file would cost more than reading the file did. So the stored bytes are
//! prefiltered first, many items for each read, and only the suspects are converted and checked.

use std::collections::BTreeMap;
use std::ops::Range;

use rollbook_core::fault::Fault;
use rollbook_core::json::Object;
use rollbook_core::payload::{Span, View};
use rollbook_core::wire::refusal::{Stored, Vendor, all_unsendable, unsendable};
use rollbook_sources::resume::Resumer;

use super::provider::ProviderNotes;
use super::{Found, Judge, Rule};
use crate::event::{InferenceStatus, Item, ItemKind};
use crate::{Position, Seq, Session, Severity, Thread, ThreadId, Trace};

/// How much of a file is read at once, unless an item is larger.
const WINDOW_BYTES: u64 = 64 << 10;

/// `first_position` is the number of the thread's items that were evicted before those that it holds.
pub(super) fn judge(
    judge: &mut Judge<'_>,
    thread: &Thread,
    first_position: usize,
    illegal_names: &mut IllegalNames,
    mut provider: Option<(&Resumer, &mut ProviderNotes)>,
) {
    let trace = judge.trace;
    judge.applied(Rule::ItemIsSendable, !thread.items.is_empty());
    let mut window = Window::default();
    for (position, entry) in (first_position..).zip(&thread.items) {
        // Rollbook's own codecs replace an illegal tool name when they send a call, so the provider never sees it.
        if trace.session().behaviour.is_some() && matches!(entry.item.kind, ItemKind::Call(_)) {
            continue;
        }
        let is_surely_sendable = window.is_surely_sendable(trace, &entry.item);
        // Outputs are most of a rollout, and OpenAI finds fault only with their images.
        let is_plain_output = is_surely_sendable && matches!(entry.item.kind, ItemKind::Result(_));
        if let Some((resumer, notes)) = provider.as_mut().filter(|it| !is_plain_output || it.0.vendor != Vendor::OpenAi)
            && let Some(stored) = entry.item.json.span().and_then(|span| window.read(trace, span))
        {
            notes.see_item(resumer, trace.session(), position, entry, stored);
        }
        if is_surely_sendable {
            continue;
        }
        // An item may be very large, and is about to be in memory twice.
        if entry.item.json.len() > WINDOW_BYTES {
            window = Window::default();
        }
        let Ok(json) = trace.read(&entry.item.json) else { continue };
        for (fault, reason) in all_unsendable(&json) {
            if only_name_is_illegal(&entry.item, &json) {
                let name = IllegalName { thread: thread.id, seq: entry.seq, reason };
                illegal_names.unaccepted.insert((thread.id, position), name);
            } else {
                judge.add(refused(thread.id, entry.seq, fault, &reason));
            }
        }
    }
}

fn refused(thread: ThreadId, seq: Seq, fault: Option<Fault>, reason: &str) -> Found {
    let message = format!("an item cannot be sent: {reason}");
    let found = Found::new(Rule::ItemIsSendable, Position::Event(seq), message);
    Found { object: thread.0, thread: Some(thread), fault, ..found }
}

/// Whether a call that cannot be sent could be under another name.
fn only_name_is_illegal(item: &Item, json: &[u8]) -> bool {
    let renamed = || Object::parse(json).map(|call| call.with("name", Some("\"tool\"")));
    matches!(&item.kind, ItemKind::Call(id) if !id.is_empty())
        && renamed().is_some_and(|call| unsendable(call.as_bytes()).is_none())
}

/// The calls whose only fault is their tool's name. Some providers take any name, so a request that carried one and
/// succeeded shows that the session can go on.
#[derive(Default)]
pub(super) struct IllegalNames {
    /// By their threads, and their positions among the thread's items.
    unaccepted: BTreeMap<(ThreadId, usize), IllegalName>,
    /// Each with the number of the first request that got through with it.
    accepted: Vec<(IllegalName, u32)>,
}

struct IllegalName {
    thread: ThreadId,
    seq: Seq,
    reason: String,
}

impl IllegalNames {
    /// Looks at the requests that the session holds now. It must be called before any of them is evicted.
    pub(super) fn note_accepted(&mut self, session: &Session) {
        for request in session.inferences.values().filter(|request| request.status == InferenceStatus::Completed) {
            let in_thread = self.unaccepted.range((request.thread, 0)..=(request.thread, usize::MAX));
            let earlier = in_thread.take_while(|(_, name)| name.seq < request.id.0).map(|(key, _)| *key);
            let carried: Vec<_> = earlier.filter(|(_, position)| request.context.contains(*position)).collect();
            let names = carried.iter().filter_map(|key| self.unaccepted.remove(key));
            self.accepted.extend(names.map(|name| (name, request.number)));
        }
    }

    pub(super) fn finish(mut self, judge: &mut Judge<'_>) {
        self.accepted.sort_by_key(|(name, _)| name.seq);
        for (IllegalName { thread, seq, reason }, request) in self.accepted {
            let message = format!("{reason}, though request {request} carried it and succeeded");
            judge.add(Found {
                severity: Severity::Warning,
                message,
                ..refused(thread, seq, Some(Fault::IllegalName), &reason)
            });
        }
        for IllegalName { thread, seq, reason } in self.unaccepted.into_values() {
            judge.add(refused(thread, seq, Some(Fault::IllegalName), &reason));
        }
    }
}

/// The part of a file that was read last.
#[derive(Default)]
struct Window {
    file: u32,
    offset: u64,
    bytes: Vec<u8>,
}

impl Window {
    /// Whether the stored bytes of `item` show that it can be sent.
    fn is_surely_sendable(&mut self, trace: &Trace, item: &Item) -> bool {
        let Some(span) = item.json.span() else { return false };
        let is_call = match (span.view, &item.kind) {
            (View::Call, _) | (View::Item(_), ItemKind::Call(_)) => true,
            (View::Item(_) | View::Message(_) | View::Reasoning, _) => false,
            // The id is stored outside the span. A lone surrogate in it has become U+FFFD here.
            (View::Output { .. }, ItemKind::Result(id)) if !id.is_empty() && id.is_ascii() => false,
            _ => return false,
        };
        self.read(trace, span).is_some_and(|json| !Stored { json, is_call }.may_be_unsendable())
    }

    fn read(&mut self, trace: &Trace, span: Span) -> Option<&[u8]> {
        if self.find(span).is_none() {
            self.file = span.file;
            self.offset = span.offset;
            self.bytes.clear();
            let file = trace.source_files().get(span.file as usize)?;
            file.read_up_to(span.offset, span.len.max(WINDOW_BYTES), &mut self.bytes).ok()?;
        }
        self.bytes.get(self.find(span)?)
    }

    fn find(&self, span: Span) -> Option<Range<usize>> {
        let start = usize::try_from(span.offset.checked_sub(self.offset)?).ok()?;
        let end = start.checked_add(usize::try_from(span.len).ok()?)?;
        (span.file == self.file && end <= self.bytes.len()).then_some(start..end)
    }
}
