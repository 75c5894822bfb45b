//! What only some transcripts record of a step: a request as it was sent, and the decision that let a call run.

use rollbook_core::builder::EventWriter;
use rollbook_core::event::{Decider, Item, Scope, Verdict, Wire};
use rollbook_core::{ApprovalId, CallId, Payload, Timestamp, build};

/// A request as it was sent.
pub(crate) struct SentRequest {
    pub(crate) time: Option<Timestamp>,
    pub(crate) model: Option<String>,
    pub(crate) system_prompt: Option<Payload>,
    pub(crate) tools: Option<Payload>,
    /// The project's instructions, if they are known to be among its messages.
    pub(crate) instructions: Option<Item>,
    /// `None` if some message cannot be found, or if the reader has no use for it.
    pub(crate) body: Option<RequestBody>,
}

/// The first `kept` messages of the thread's latest request that had a body, and then `rest`.
pub(crate) struct RequestBody {
    pub(crate) wire: Wire,
    pub(crate) head_and_tail: (Payload, Payload),
    pub(crate) kept: usize,
    pub(crate) rest: Vec<Payload>,
}

/// Whether a call was allowed to run, and who said so.
pub(crate) struct Permission {
    pub(crate) verdict: Verdict,
    pub(crate) by: Decider,
    pub(crate) scope: Scope,
    pub(crate) reason: Option<String>,
}

impl Permission {
    /// Why it had to be decided is not recorded, so the request has no reason.
    pub(super) fn write(self, call: CallId, out: &mut dyn EventWriter) {
        let Self { verdict, by, scope, reason } = self;
        let approval =
            ApprovalId(out.write(build!(Event::ApprovalRequested { call, reason: String::new(), grant: None })));
        out.write(build!(Event::ApprovalResolved { approval, verdict, by, scope, reason }));
    }
}
