//! The lines of a bundle's event log.

use rollbook_core::error::{IoContext, Result};
use rollbook_core::event::Place;
use rollbook_core::json::Object;
use rollbook_core::{FlawKind, Timestamp};

use crate::lines::{self, Found};
use crate::{At, Derived, SourceFile};

/// The newest schema that this reader was written for.
pub(super) const NEWEST_SCHEMA: u32 = 3;

/// One event.
pub(super) struct Step {
    pub(super) at: At,
    pub(super) kind: String,
    pub(super) thread: Option<String>,
    pub(super) turn: Option<String>,
    fields: String,
}

impl Step {
    pub(super) fn fields(&self) -> Object<'_> {
        Object::parse(self.fields.as_bytes()).unwrap_or_default()
    }
}

pub(super) fn read(file: &SourceFile, index: u32, out: &mut Derived) -> Result<Vec<Step>> {
    let mut steps = Vec::new();
    let mut last = None;
    let visit = |line: lines::RawLine<'_>, found: Found<'_>| {
        let place = Place::new(index, line.number);
        let record = match found {
            Found::Record(record) => record,
            Found::Flaw(kind, message) => {
                out.flaw(kind, place, message);
                return true;
            }
        };
        let seq: Option<u64> = record.number("seq");
        if let Some((seq, last)) = seq.zip(last).filter(|(seq, last)| seq <= last) {
            out.flaw(FlawKind::Disorder, place, format!("event {seq} comes after event {last}"));
        }
        last = seq.or(last);
        let fields = record.object("payload");
        let Some(kind) = fields.string("type") else {
            out.flaw(FlawKind::Damage, place, "the record has no `payload` with a `type`".into());
            return true;
        };
        let either = |key| fields.string(key).or_else(|| record.string(key));
        steps.push(Step {
            at: At { place, time: record.number("wall_time_unix_ms").map(Timestamp) },
            thread: either("thread_id"),
            turn: either("codex_turn_id"),
            // That reference lists every item so far, and says nothing that the request does not.
            fields: fields.with("prepared_prompt_payload", None),
            kind,
        });
        true
    };
    let file = file.opened()?;
    file.content().and_then(|content| lines::each(content, index, visit)).doing("read", &file.path)?;
    if let Some(error) = file.unpack_error() {
        let place = steps.last().map_or(Place::new(index, 1), |step| step.at.place);
        out.flaw(FlawKind::Damage, place, format!("the file cannot be unpacked past this line: {error}"));
    }
    Ok(steps)
}
