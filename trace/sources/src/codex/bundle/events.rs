//! The lines of a bundle's event log.

use std::sync::Arc;

use rollbook_core::error::Result;
use rollbook_core::event::Place;
use rollbook_core::json::Object;
use rollbook_core::{FlawKind, Timestamp};

use crate::derived::{At, Derived};
use crate::file::SourceFile;
use crate::lines;

/// The newest schema that this reader was written for.
pub(super) const NEWEST_SCHEMA: u32 = 3;

pub(super) struct LogEvent {
    pub(super) at: At,
    pub(super) kind: String,
    pub(super) thread: Option<String>,
    pub(super) turn: Option<String>,
    fields: String,
}

impl LogEvent {
    pub(super) fn fields(&self) -> Object<'_> {
        Object::parse(self.fields.as_bytes()).unwrap_or_default()
    }
}

pub(super) fn read(file: &Arc<SourceFile>, index: u32, out: &mut Derived) -> Result<Vec<LogEvent>> {
    let mut events = Vec::new();
    let mut last = None;
    lines::records(&file.opened(), index, &[], out, |line, record, out| {
        let place = Place::new(index, line.number);
        let seq: Option<u64> = record.number("seq");
        if let Some((seq, last)) = seq.zip(last).filter(|(seq, last)| seq <= last) {
            out.flaw(FlawKind::Disorder, place, format!("event {seq} comes after event {last}"));
        }
        last = seq.or(last);
        let fields = record.object("payload");
        let Some(kind) = fields.string("type") else {
            return out.flaw(FlawKind::Damage, place, "the record has no `payload` with a `type`".into());
        };
        let either = |key| fields.string(key).or_else(|| record.string(key));
        events.push(LogEvent {
            at: At { place, time: record.number("wall_time_unix_ms").map(Timestamp) },
            thread: either("thread_id"),
            turn: either("codex_turn_id"),
            // That reference lists every item so far, and says nothing that the request does not.
            fields: fields.with("prepared_prompt_payload", None),
            kind,
        });
    })?;
    Ok(events)
}
