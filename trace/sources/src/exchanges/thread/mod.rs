//! One conversation, rebuilt from its requests and responses: its context, turns, calls and compactions.
//!
//! | Module | Does |
//! | --- | --- |
//! | `matching` | Says whether a request belongs to the thread |
//! | `following` | Writes what happened between the thread's last response and its next request |
//! | `ending` | Ends its turns when its program or its parent stops |

mod ending;
mod following;
mod matching;

use std::collections::HashSet;

use rollbook_core::builder::{ContextBuilder, ContextEntry, EventWriter, RequestChain, ThreadBuilder};
use rollbook_core::event::{
    Exchange, Failure, FailureKind, InferenceStatus, Item, ItemKind, Outcome, Owner, Response, Role, SidePurpose,
    Trigger,
};
use rollbook_core::wire::Wire;
use rollbook_core::{CallId, Content, Digest, InferenceId, Payload, ThreadId, ToolCall, TurnId};

pub use self::ending::Stop;
use super::calls::Calls;
use super::compaction::PendingCompaction;
use super::parsed_request::{ItemIdentity, ParsedRequest};
use crate::purpose::Client;

type Entry = ContextEntry<ItemIdentity>;

/// How a request goes on from its thread.
#[derive(Clone, Copy, Default)]
pub(super) struct Continuation {
    /// How many items at the start of the context the provider has, so that the request leaves them out.
    pub(super) given: usize,
    /// The item of the request that holds a summary of the thread.
    pub(super) summary: Option<usize>,
}

/// The indexes of the items of `request` that a change of system prompt, or of what reasoning is kept, leaves as they are.
fn steps_of<'a>(request: &'a ParsedRequest<'_>) -> impl Iterator<Item = usize> + 'a {
    let is_step = |kind: &ItemKind| !matches!(kind, ItemKind::Reasoning | ItemKind::Message(Role::Developer));
    request.items.iter().enumerate().filter(move |(_, item)| is_step(&item.kind)).map(|(at, _)| at)
}

/// The call that started a sub-agent.
#[derive(Clone)]
pub(super) struct Spawn {
    /// The index of the call's thread.
    pub(super) thread: usize,
    pub(super) id: CallId,
    pub(super) call: ToolCall,
}

pub(super) struct Thread {
    pub(super) builder: ThreadBuilder,
    /// What the client calls it.
    pub(super) name: Option<String>,
    pub(super) parent: Option<ThreadId>,
    pub(super) side: Option<SidePurpose>,
    /// The request that is open, other than for a summary.
    pub(super) open_step: Option<InferenceId>,
    pub(super) latest_request: InferenceId,
    pub(super) first_prompt: String,
    pub(super) first_answer: String,
    pub(super) last_answer: String,
    /// What its last turn gave as its answer, in its text or in a final call.
    pub(super) final_answer: String,
    pub(super) calls: Calls,
    pub(super) spawn: Option<Spawn>,
    pub(super) has_delivered: bool,
    /// Whether it is a sub-agent whose call got a result that is no error while its turn was running.
    pub(super) has_returned: bool,
    /// What its first request had beside its conversation.
    first_setup: (String, Option<Payload>),
    last_prompt: String,
    /// The messages, calls and results of its latest request.
    last_sent: Vec<Digest>,
    pub(super) requests: RequestChain,
    client: Option<&'static Client>,
    wire: Wire,
    context: ContextBuilder<ItemIdentity>,
    /// The messages and calls that the model wrote in this thread.
    own_answers: HashSet<Digest>,
    /// The items that the agent puts into every context, whatever the conversation.
    preamble: HashSet<Digest>,
    compaction: Option<PendingCompaction>,
    last_turn: Option<TurnId>,
    /// The client's name for the running turn.
    turn_name: Option<String>,
    /// The attempts at the current step that did not complete, with the error of each that failed.
    incomplete_attempts: Vec<Option<Failure>>,
    answers: u32,
    /// The latest request after which the program was seen to stop.
    stopped_after: Option<InferenceId>,
}

impl Thread {
    /// The thread that `request` is the first of.
    pub(super) fn new(
        builder: ThreadBuilder,
        request: &ParsedRequest<'_>,
        parent: Option<ThreadId>,
        side: Option<SidePurpose>,
    ) -> Self {
        Self {
            context: ContextBuilder::new(builder.id()),
            builder,
            name: request.labels.thread.clone(),
            parent,
            side,
            open_step: None,
            latest_request: InferenceId::default(),
            first_prompt: request.sent.outline.latest.last().cloned().unwrap_or_default(),
            first_answer: String::new(),
            last_answer: String::new(),
            final_answer: String::new(),
            calls: Calls::new(request),
            spawn: None,
            has_delivered: false,
            has_returned: false,
            first_setup: (request.sent.outline.system.clone(), request.settings.tools.clone()),
            last_prompt: String::new(),
            last_sent: Vec::new(),
            requests: RequestChain::default(),
            client: request.client,
            wire: request.wire(),
            own_answers: HashSet::new(),
            preamble: HashSet::new(),
            compaction: None,
            last_turn: None,
            turn_name: None,
            incomplete_attempts: Vec::new(),
            answers: 0,
            stopped_after: None,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.context.entries.len()
    }

    fn items(&self) -> impl Iterator<Item = &ItemIdentity> {
        self.context.entries.iter().map(|entry| &entry.note)
    }

    pub(super) fn has(&self, item: &ItemIdentity) -> bool {
        self.items().any(|own| own.digest == item.digest)
    }

    pub(super) fn said(&self, item: &ItemIdentity) -> bool {
        self.own_answers.contains(&item.digest) && self.has(item)
    }

    pub(super) fn is_in_turn(&self) -> bool {
        self.builder.turn().is_some()
    }

    pub(super) fn offers_tools(&self) -> bool {
        self.builder.settings.tools.as_ref().is_some_and(|tools| tools.len() > "[]".len() as u64)
    }

    pub(super) fn has_tools_of(&self, request: &ParsedRequest<'_>) -> bool {
        self.builder.settings.tools == request.settings.tools
    }

    /// Whether it has been summarised, and no request has shown the effect yet.
    pub(super) fn has_summary(&self) -> bool {
        self.compaction.as_ref().is_some_and(|it| it.summary.is_some())
    }

    pub(super) fn note_compaction(&mut self) {
        self.compaction = Some(PendingCompaction::stated());
    }

    /// Writes the request itself, after [`Thread::follow`].
    pub(super) fn start_request(&mut self, request: &ParsedRequest<'_>, out: &mut dyn EventWriter) -> InferenceId {
        let mut attempt = self.incomplete_attempts.len() as u32 + 1;
        let owner = if self.side.is_some() {
            Owner::Side(self.builder.id())
        } else if request.compacts() {
            attempt = self.compaction.get_or_insert_default().incomplete_attempts + 1;
            Owner::Compaction(self.builder.compaction_or_start(out, Trigger::Unknown))
        } else {
            Owner::Turn(self.builder.turn_or_start(out))
        };
        // A partial request is kept as plain bytes, so that readers show the context and not its few items.
        let mut stored = match request.is_partial() {
            true => RequestChain::default().split(None, request.sent.body),
            false => self.requests.split(Some(request.wire()), request.sent.body),
        };
        stored.route = request.sent.route.as_ref().map(ToString::to_string);
        self.latest_request = self.builder.start_attempt(out, owner, attempt, Some(stored.clone()));
        if stored.wire.is_some() {
            self.requests.stored_as(self.latest_request, &stored);
        }
        if owner.extends_context() {
            self.open_step = Some(self.latest_request);
        }
        self.latest_request
    }

    fn compacts_in_background(&self) -> bool {
        self.client.is_some_and(|client| client.compacts_in_background)
    }

    fn finish_compaction(&mut self, kept: Vec<Entry>, summary: Vec<Item>, out: &mut dyn EventWriter) {
        self.compaction = None;
        self.incomplete_attempts.clear();
        self.builder.compaction_or_start(out, Trigger::Unknown);
        self.context.entries = kept;
        self.builder.finish_compaction(out, self.context.ranges(), summary);
    }

    /// Ends the compaction that was asked for, if there is one, as having changed nothing.
    fn fail_compaction(&mut self, out: &mut dyn EventWriter) {
        let Some(compaction) = self.compaction.take() else { return };
        let unused = || Failure::new(FailureKind::Other, "the client went on without a summary");
        self.builder.fail_compaction(out, compaction.error.unwrap_or_else(unused));
    }

    /// Ends a turn that the model did not bring to an end.
    fn give_up_turn(&mut self, out: &mut dyn EventWriter) {
        let error = std::mem::take(&mut self.incomplete_attempts).pop().flatten();
        let error = error.or_else(|| self.compaction.as_ref()?.error.clone());
        self.builder.end_turn(out, if error.is_some() { Outcome::Failed } else { Outcome::Interrupted }, error);
    }

    pub(super) fn finish_request(
        &mut self,
        inference: InferenceId,
        response: Response,
        exchange: Exchange,
        out: &mut dyn EventWriter,
    ) {
        self.builder.finish_request(out, inference, response.clone(), Some(exchange));
        if self.open_step != Some(inference) {
            if let Some(compaction) = &mut self.compaction {
                compaction.note_response(&response);
            }
            return;
        }
        self.open_step = None;
        if response.status != InferenceStatus::Completed {
            return self.incomplete_attempts.push(response.error);
        }
        self.incomplete_attempts.clear();
        self.last_answer.clear();
        self.answers += 1;
        let mut requested = Vec::new();
        for json in response.output.iter().filter_map(|item| item.json.bytes()) {
            let Content { kind, text, call, .. } = Content::parse(json);
            if matches!(kind, ItemKind::Message(_)) {
                self.last_answer = text;
            }
            let identity = ItemIdentity::of(self.wire, json);
            self.own_answers.insert(identity.digest);
            self.context.add_written(identity);
            requested.extend(call);
        }
        if self.first_answer.is_empty() {
            self.first_answer = self.last_answer.clone();
        }
        if self.calls.open_all(inference, requested, &self.last_answer, &mut self.builder, out) {
            self.final_answer = self.calls.final_answer().unwrap_or_else(|| self.last_answer.clone());
            self.builder.end_turn(out, Outcome::Completed, None);
        }
    }
}
