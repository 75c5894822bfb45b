//! Writing the events of a session that Rollbook's own machine did not run: one that is imported, proxied or recorded.
//!
//! | Type | Keeps track of |
//! | --- | --- |
//! | [`ThreadBuilder`] | A thread's settings, running turn, attempts, compaction and open calls |
//! | [`ContextBuilder`] | The numbers of a thread's items, and which of them the model has |
//! | [`RequestChain`] | The last request's body, so that the next one stores only what is new |
//!
//! The caller decides what its records mean. The builders write what they are told, mistakes included.

mod context;
mod request_chain;
mod thread;

pub use self::context::{ContextBuilder, ContextEntry};
pub use self::request_chain::RequestChain;
pub use self::thread::ThreadBuilder;
use crate::event::{CallKind, Event, Gap};
use crate::{Payload, Seq, ToolCall};

/// Takes the events that a builder writes, and gives each one its time.
pub trait EventWriter {
    /// Returns the event's number. A writer that can fail keeps its first error for its owner, and drops later events.
    fn write(&mut self, event: Event) -> Seq;
}

/// The fields of [`Event::SessionStarted`] that a session of another program has.
#[derive(Default)]
pub struct SessionStart {
    pub id: String,
    pub agent: String,
    pub version: String,
    pub forked_from: Option<String>,
    pub not_recorded: Vec<Gap>,
}

impl SessionStart {
    pub fn new(id: impl Into<String>, agent: impl Into<String>, not_recorded: Vec<Gap>) -> Self {
        Self { id: id.into(), agent: agent.into(), not_recorded, ..Self::default() }
    }
}

impl From<SessionStart> for Event {
    fn from(SessionStart { id, agent, version, forked_from, not_recorded }: SessionStart) -> Self {
        Self::SessionStarted { id, agent, version, behaviour: None, forked_from, not_recorded }
    }
}

/// The fields of [`Event::CallRequested`] that describe the call.
#[derive(Clone)]
pub struct CallRequest {
    pub call_id: String,
    pub name: String,
    pub namespace: Option<String>,
    pub kind: CallKind,
    pub input: Payload,
    pub command: Option<Payload>,
    /// The source does not say who asked for the call, so the requester is a guess.
    pub inferred: bool,
}

impl CallRequest {
    pub fn new(call_id: String, name: String, input: Payload) -> Self {
        Self { call_id, name, namespace: None, kind: CallKind::Tool, input, command: None, inferred: false }
    }
}

impl From<&ToolCall> for CallRequest {
    fn from(call: &ToolCall) -> Self {
        Self {
            namespace: call.namespace.clone(),
            command: call.command().map(Payload::new),
            ..Self::new(call.call_id.clone(), call.name.clone(), call.input.as_str().into())
        }
    }
}
