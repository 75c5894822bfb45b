//! Reading the payloads that a bundle's events refer to, and reporting those that are lost.

use bytes::Bytes;
use rollbook_core::FlawKind;
use rollbook_core::json::Object;

use super::events::LogEvent;
use super::payloads::{Absent, Payloads};
use crate::derived::{At, Derived};

pub(super) struct Bodies<'a> {
    payloads: Payloads<'a>,
    /// Whether its process wrote it to the end. If not, a shard that stops early is no damage.
    is_closed: bool,
    /// Where the first payload was that Codex did not keep whole, and how many there are.
    pub(super) left_out: Option<(At, u64)>,
}

impl<'a> Bodies<'a> {
    pub(super) fn new(payloads: Payloads<'a>, events: &[LogEvent]) -> Self {
        Self { payloads, is_closed: events.iter().any(|event| event.kind == "recording_completed"), left_out: None }
    }

    /// The body that the member `key` of `step` refers to, if it has one and that can be read.
    pub(super) fn body(&mut self, event: &LogEvent, key: &str, out: &mut Derived) -> Option<Bytes> {
        let reference = event.fields().get(key).and_then(Object::of)?;
        let (kind, reason) = match self.payloads.read(&reference) {
            Ok(body) => return Some(body),
            Err(Absent::LeftOut) => {
                self.left_out.get_or_insert((event.at, 0)).1 += 1;
                return None;
            }
            Err(Absent::Torn(reason)) if !self.is_closed => (FlawKind::TornTail, reason),
            Err(Absent::Torn(reason) | Absent::Damaged(reason)) => (FlawKind::Damage, reason),
        };
        out.flaw(kind, event.at.place, format!("its `{key}` is lost: {reason}"));
        None
    }

    /// Like [`Self::body`] for an event that is yet to be read. It reports no fault, so that none is reported twice.
    pub(super) fn peek(&mut self, event: &LogEvent, key: &str) -> Option<Bytes> {
        self.payloads.read(&event.fields().object(key)).ok()
    }

    /// What `take` makes of that body, which should be a JSON object.
    pub(super) fn parse<T>(
        &mut self,
        event: &LogEvent,
        key: &str,
        out: &mut Derived,
        take: impl FnOnce(&Object<'_>) -> T,
    ) -> Option<T> {
        let body = self.body(event, key, out)?;
        let taken = Object::parse(rollbook_core::json::without_bom(&body)).map(|body| take(&body));
        if taken.is_none() {
            out.flaw(FlawKind::Damage, event.at.place, format!("its `{key}` is lost: it is not a JSON object"));
        }
        taken
    }
}
