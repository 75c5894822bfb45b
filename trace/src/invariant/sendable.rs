//! The rule that no item would be refused by a provider.
//!
//! Converting every item of another agent's file would cost more than reading the file did. So the stored bytes are
//! prefiltered first, many items for each read, and only the suspects are converted and checked.

use std::ops::Range;

use rollbook_core::payload::{Span, View};
use rollbook_core::wire::refusal::{Stored, unsendable};

use super::{Judge, Rule};
use crate::event::{Item, ItemKind};
use crate::{Thread, Trace};

/// How much of a file is read at once, unless an item is larger.
const WINDOW_BYTES: u64 = 64 << 10;

pub(super) fn judge(judge: &mut Judge<'_>, thread: &Thread) {
    let trace = judge.trace;
    judge.applied(Rule::ItemIsSendable, !thread.items.is_empty());
    let mut window = Window::default();
    for entry in &thread.items {
        // Rollbook's own codecs replace an illegal tool name when they send a call, so the provider never sees it.
        let is_mended_on_sending = trace.session().behaviour.is_some() && matches!(entry.item.kind, ItemKind::Call(_));
        if is_mended_on_sending || window.is_surely_sendable(trace, &entry.item) {
            continue;
        }
        // An item may be very large, and is about to be in memory twice.
        if entry.item.json.len() > WINDOW_BYTES {
            window = Window::default();
        }
        if let Some(reason) = trace.read(&entry.item.json).ok().and_then(|json| unsendable(&json)) {
            judge.found_in(thread.id.0, Rule::ItemIsSendable, entry.seq, format!("an item cannot be sent: {reason}"));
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
