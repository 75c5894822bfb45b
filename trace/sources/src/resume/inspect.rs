//! Showing a stored item to its vendor's rows in the table of refusals, in the shape in which the agent sends it.

use rollbook_core::event::ItemKind;
use rollbook_core::fault::Fault;
use rollbook_core::json::{self, Object, Raw, quote};
use rollbook_core::payload::View;
use rollbook_core::wire::refusal::{Inspection, Vendor};

use super::Resumer;

/// A longer string is not taken to be white space alone, and so need not be read.
const MAX_BLANK_BYTES: usize = 64;

impl Resumer {
    /// The verdict on an item whose bytes in the file are `stored`. `has_failed` says that it is a failed call's result.
    pub fn inspect(&self, kind: &ItemKind, view: View, stored: &[u8], has_failed: bool) -> Inspection {
        let mut found = Inspection::default();
        let mut add = |piece: &[u8]| Object::parse(piece).iter().for_each(|piece| self.add(&mut found, piece));
        let is_list = stored.starts_with(b"[");
        let blocks = || Raw::parse(stored).into_iter().flat_map(json::objects);
        match (view, kind) {
            (View::Item(_), _) if self.vendor == Vendor::OpenAi => add(stored),
            (View::Call, ItemKind::Call(id)) => {
                add(format!(r#"{{"type":"tool_use","id":{}}}"#, quote(id)).as_bytes());
            }
            (View::Reasoning | View::Json, _) => add(stored),
            (View::Message(_), _) if is_list => blocks()
                .filter(|(_, block)| block.get("tool_use_id").is_none())
                .for_each(|(_, block)| self.add(&mut found, &block)),
            (View::Message(_), _) if stored.starts_with(b"\"") && stored.len() <= MAX_BLANK_BYTES => {
                add(&[br#"{"type":"text","text":"#, stored, b"}"].concat());
            }
            (View::Output { .. }, _) => {
                let mut is_empty = is_list || stored == b"\"\"";
                for (_, block) in is_list.then(blocks).into_iter().flatten() {
                    is_empty &= block.get("text").is_some_and(|text| text.get() == "\"\"");
                    if block.get("text").is_none() {
                        self.add(&mut found, &block);
                    }
                }
                if is_empty && has_failed {
                    let result = Object::parse(br#"{"type":"tool_result","is_error":true}"#);
                    found.add(self.vendor, &result.unwrap_or_default());
                }
            }
            _ => {}
        }
        // A call's id is reported once, at the call.
        found.faults.retain(|fault| *fault != Fault::LongCallId || matches!(kind, ItemKind::Call(_)));
        if found.faults.contains(&Fault::EmptyText) {
            found.faults.retain(|fault| *fault != Fault::BlankText);
        }
        found
    }

    /// Whether one stored block or item has `fault`.
    pub(super) fn finds(&self, piece: &Object<'_>, fault: Fault) -> bool {
        let mut found = Inspection::default();
        self.add(&mut found, piece);
        found.faults.contains(&fault)
    }

    fn add(&self, found: &mut Inspection, piece: &Object<'_>) {
        let sent = self.format.as_sent(piece);
        let sent = sent.as_ref().and_then(|sent| Object::parse(sent.as_bytes()));
        found.add(self.vendor, sent.as_ref().unwrap_or(piece));
    }
}
