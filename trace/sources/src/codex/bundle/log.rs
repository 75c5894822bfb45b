//! One bundle while it is read: its payloads, and the faults found in them.

use bytes::Bytes;
use rollbook_core::FlawKind;
use rollbook_core::json::Object;

use super::payloads::{Absent, Payloads};
use super::steps::Step;
use crate::{At, Derived};

pub(super) struct Log<'a> {
    payloads: Payloads<'a>,
    /// Whether its process wrote it to the end. If not, a shard that stops early is no damage.
    closed: bool,
    /// Where the first payload was that Codex did not keep whole, and how many there are.
    pub(super) left_out: Option<(At, u64)>,
}

impl<'a> Log<'a> {
    pub(super) fn new(payloads: Payloads<'a>, steps: &[Step]) -> Self {
        Self { payloads, closed: steps.iter().any(|step| step.kind == "recording_completed"), left_out: None }
    }

    /// The body that the member `key` of `step` refers to, if it has one and that can be read.
    pub(super) fn body(&mut self, step: &Step, key: &str, out: &mut Derived) -> Option<Bytes> {
        let reference = step.fields().get(key).and_then(Object::of)?;
        let (kind, reason) = match self.payloads.read(&reference) {
            Ok(body) => return Some(body),
            Err(Absent::LeftOut) => {
                self.left_out.get_or_insert((step.at, 0)).1 += 1;
                return None;
            }
            Err(Absent::Torn(reason)) if !self.closed => (FlawKind::TornTail, reason),
            Err(Absent::Torn(reason) | Absent::Damaged(reason)) => (FlawKind::Damage, reason),
        };
        out.flaw(kind, step.at.place, format!("its `{key}` is lost: {reason}"));
        None
    }

    /// The same for an event that is yet to be read, so that no fault is reported twice.
    pub(super) fn peek(&mut self, step: &Step, key: &str) -> Option<Bytes> {
        self.payloads.read(&step.fields().object(key)).ok()
    }

    /// What `take` makes of that body, which should be a JSON object.
    pub(super) fn with<T>(
        &mut self,
        step: &Step,
        key: &str,
        out: &mut Derived,
        take: impl FnOnce(&Object<'_>) -> T,
    ) -> Option<T> {
        let body = self.body(step, key, out)?;
        let taken = Object::parse(rollbook_core::json::without_bom(&body)).map(|body| take(&body));
        if taken.is_none() {
            out.flaw(FlawKind::Damage, step.at.place, format!("its `{key}` is lost: it is not a JSON object"));
        }
        taken
    }
}
