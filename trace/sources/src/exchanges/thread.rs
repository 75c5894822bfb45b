//! One conversation, rebuilt from its requests and responses: its context, turns, calls and compactions.

use std::collections::HashSet;

use crate::frameworks::Speaker;
use crate::purpose::{Client, Purpose};
use rollbook_core::build;
use rollbook_core::builder::{ContextBuilder, ContextEntry, EventWriter, RequestChain, ThreadBuilder};
use rollbook_core::event::{
    Event, Exchange, Failure, FailureKind, InferenceStatus, Item, ItemKind, Origin, Outcome, Owner, Response, Role,
    Settings, SidePurpose, Trigger,
};
use rollbook_core::json::{Object, quote};
use rollbook_core::wire::Wire;
use rollbook_core::{CallId, Content, Digest, InferenceId, Payload, ThreadId, ToolCall, TurnId};

use super::calls::{Call, Calls};
use super::compaction::{MIN_QUOTE_BYTES, PendingCompaction};
use super::parsed_request::{ItemIdentity, ParsedRequest};

type Entry = ContextEntry<ItemIdentity>;

/// How a program stopped working on its runs. Its requests cannot show that, since no last result reaches the model.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// It returned, or exited with success.
    Returned,
    /// It raised an exception, failed or was killed.
    Died,
}

/// How a request goes on from its thread.
#[derive(Clone, Copy, Default)]
pub(super) struct Continuation {
    /// How many items at the start of the context the provider has, so that the request leaves them out.
    pub(super) given: usize,
    /// The item of the request that holds a summary of the thread.
    pub(super) summary: Option<usize>,
}

/// How the items of a request stand to its thread's context.
struct Changes {
    /// The entries that the provider has, so that the request leaves them out.
    given: Vec<Entry>,
    /// The entry of each of the request's items, and the items that have none, with their indexes.
    found: Vec<Option<Entry>>,
    new: Vec<(usize, Item)>,
    /// Whether a new message is a program's report on the last answer.
    has_feedback: bool,
    handoff: Option<Event>,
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

    /// Whether what `request` says of its purpose allows it to be in this thread.
    pub(super) fn may_take(&self, request: &ParsedRequest<'_>) -> bool {
        match request.labels.purpose {
            Purpose::Side(_) => self.side.is_some(),
            Purpose::SubAgent => self.parent.is_some() || self.name.is_some(),
            Purpose::Conversation | Purpose::Compaction => true,
        }
    }

    /// How much of this thread a request for a summary has: as items, or else quoted in a text.
    pub(super) fn likeness(&self, request: &ParsedRequest<'_>) -> (usize, bool) {
        let own: HashSet<_> = self.items().map(|item| item.digest).collect();
        let shared = request.items.iter().filter(|item| own.contains(&item.digest)).count();
        (shared, self.first_prompt.len() >= MIN_QUOTE_BYTES && request.quotes(&self.first_prompt))
    }

    /// Whether `request` quotes the summary that the client has just asked for.
    pub(super) fn is_summarised_in(&self, request: &ParsedRequest<'_>) -> bool {
        self.compaction.as_ref().is_some_and(|it| it.quoted_in(request, 0..request.items.len()).is_some())
    }

    /// Whether it has been summarised, and no request has shown the effect yet.
    pub(super) fn has_summary(&self) -> bool {
        self.compaction.as_ref().is_some_and(|it| it.summary.is_some())
    }

    pub(super) fn note_compaction(&mut self) {
        self.compaction = Some(PendingCompaction::stated());
    }

    pub(super) fn is_start_of(&self, request: &ParsedRequest<'_>) -> bool {
        let counts = |item: &&ItemIdentity| item.kind != ItemKind::Reasoning;
        let mut theirs = request.items.iter().filter(counts);
        self.items().filter(counts).all(|own| theirs.next().is_some_and(|item| item.digest == own.digest))
    }

    /// Whether `request` goes on from this thread's latest one with what a framework made of the answer. Such a
    /// framework may drop the answer or rewrite it. The value ranks the threads for which that holds.
    pub(super) fn is_reported_on_by(&self, request: &ParsedRequest<'_>) -> Option<(bool, usize, bool)> {
        let mut places = steps_of(request);
        let is_repeated =
            self.last_sent.iter().all(|own| places.next().is_some_and(|at| request.items[at].digest == *own));
        let added: Vec<_> = places.filter(|_| is_repeated && self.answers > 0).collect();
        let texts = |role| {
            added
                .iter()
                .filter(move |at| request.items[**at].kind == ItemKind::Message(role))
                .map(|at| request.text(*at))
        };
        let reply = texts(Role::User).next()?;
        let is_echo = |text: String| {
            let said = self.last_answer.trim();
            (!said.is_empty() && text.contains(said)) || self.calls.open().any(|call| text.contains(&call.call.call_id))
        };
        let is_echoed = texts(Role::Assistant).any(is_echo);
        let is_cut = || texts(Role::Assistant).all(|text| self.last_answer.contains(text.trim()));
        let is_report = request.framework.speaker(&reply) == Speaker::Framework
            || (self.calls.awaits_message() && (is_echoed || is_cut()));
        is_report.then_some((is_echoed, self.last_sent.len(), self.is_in_turn()))
    }

    /// Whether `request` is for the agent that an open call hands off to, which was given only part of the history.
    pub(super) fn hands_off_to(&self, request: &ParsedRequest<'_>) -> bool {
        self.calls.awaits_handoff()
            && (self.calls.system() != request.sent.outline.system || !self.has_tools_of(request))
            && !self.last_prompt.is_empty()
            && request.quotes(&self.last_prompt)
    }

    /// Whether `request` starts another run of the agent that this thread started as, on the same prompt.
    pub(super) fn is_run_again_by(&self, request: &ParsedRequest<'_>) -> bool {
        let (system, tools) = &self.first_setup;
        request.client.is_none()
            && (system, tools) == (&request.sent.outline.system, &request.settings.tools)
            && request.sent.outline.latest.last() == Some(&self.first_prompt)
    }

    pub(super) fn started_as(&self, other: &Self) -> bool {
        self.first_setup == other.first_setup
    }

    pub(super) fn is_of_known_agent(&self) -> bool {
        self.client.is_some()
    }

    /// Whether `request` is shorter and has the same system prompt and tools, as it would after a compaction.
    pub(super) fn could_shrink_to(&self, request: &ParsedRequest<'_>) -> bool {
        let system = request.items.first().filter(|first| first.kind == ItemKind::Message(Role::Developer));
        let is_alike =
            |own: &Settings| own.instructions == request.settings.instructions && own.tools == request.settings.tools;
        self.answers > 1
            && request.items.len() < self.len()
            && self.builder.written_settings().is_some_and(is_alike)
            && system.is_none_or(|system| self.has(system))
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

    /// Writes what must have happened for the client to send `request`.
    pub(super) fn follow(
        &mut self,
        request: &ParsedRequest<'_>,
        continuation: Continuation,
        out: &mut dyn EventWriter,
    ) {
        if request.compacts() && !self.is_carried_by(request) {
            return self.write_settings(request, out);
        }
        self.calls.forget_ended();
        let given = self.context.entries[..continuation.given.min(self.len())].to_vec();
        let digests = request.items.iter().map(|item| item.digest);
        let found = self.context.find_from(given.len(), |item| item.digest, digests);
        let mut new: Vec<_> =
            (0..found.len()).filter(|at| found[*at].is_none()).map(|at| (at, request.item(at))).collect();
        self.pair_by_name(request, &mut new);
        let mut changes = Changes { given, found, new, has_feedback: false, handoff: None };
        if self.client.is_none() && self.side.is_none() {
            self.follow_program(request, &mut changes, out);
        }
        self.write_settings(request, out);
        self.follow_context(request, continuation, changes, out);
    }

    fn write_settings(&mut self, request: &ParsedRequest<'_>, out: &mut dyn EventWriter) {
        if !request.compacts() || self.builder.written_settings().is_none() {
            self.builder.settings = request.settings.clone();
            self.builder.write_settings(out);
            self.wire = request.wire();
        }
    }

    /// Reads what a program, or its framework, says in the user's role, and whether it has changed agents.
    fn follow_program(&mut self, request: &ParsedRequest<'_>, changes: &mut Changes, out: &mut dyn EventWriter) {
        if self.answers > 0 || request.framework.flattens_history {
            changes.has_feedback = self.calls.take_feedback(request, &mut changes.new, &mut self.builder, out);
        }
        let is_first = self.builder.written_settings().is_none();
        if is_first || self.builder.settings != request.settings || self.calls.system() != request.sent.outline.system {
            changes.handoff = self.calls.follow_settings(request, &changes.new, &mut self.builder, out);
        }
        if let Some((at, _)) = changes.new.iter().rfind(|(_, item)| item.origin == Origin::User) {
            self.last_prompt = request.text(*at);
            let has_result = changes.new.iter().any(|(_, item)| self.open_call(item).is_some());
            if has_result && request.framework.adds_no_prompts && changes.handoff.is_none() && self.calls.may_end_run()
            {
                self.complete_turn(out);
            }
        }
        self.last_sent = steps_of(request).map(|at| request.items[at].digest).collect();
    }

    /// Whether a request for a summary carries the context as it is now. It may have only the older part, or a
    /// transcript of it, or an earlier summary to improve.
    fn is_carried_by(&self, request: &ParsedRequest<'_>) -> bool {
        let last = self.items().filter(|item| item.kind != ItemKind::Reasoning).last();
        let has_last = last.is_none_or(|last| request.items.iter().any(|item| item.digest == last.digest));
        (has_last || request.is_partial()) && !self.has_summary() && self.open_step.is_none()
    }

    /// Writes what made the context become what `request` carries.
    fn follow_context(
        &mut self,
        request: &ParsedRequest<'_>,
        continuation: Continuation,
        Changes { given, mut found, new, has_feedback, handoff }: Changes,
        out: &mut dyn EventWriter,
    ) {
        // Without a prompt, a program goes on in its turn unless it only took the answer back or replaced the history.
        let adds_history =
            new.iter().any(|(_, it)| (&it.kind, it.origin) == (&ItemKind::Message(Role::User), Origin::Carried));
        let has_all = given.len() + found.iter().flatten().count() == self.len();
        let goes_on = self.client.is_some()
            || has_feedback
            || handoff.is_some()
            || (!adds_history && (has_all || !new.is_empty()));
        let (is_compacted, summary) = match request.compacts() || has_feedback || handoff.is_some() {
            true => (false, None),
            false => self.find_summary(request, continuation, &found, &new),
        };

        // Results end the work before them, so they belong to its turn and to the context before a compaction.
        let last_result = new.iter().rfind(|(_, item)| self.open_call(item).is_some()).map(|(at, _)| *at);
        let is_early = |(at, item): &(usize, Item)| {
            if is_compacted { self.open_call(item).is_some() } else { Some(*at) <= last_result }
        };
        let (early, late): (Vec<_>, Vec<_>) = new.into_iter().partition(is_early);
        for (at, item) in early {
            found[at] = self.add_item(request, at, item, out);
        }
        let kept = |found: &[Option<Entry>]| given.iter().chain(found.iter().flatten()).cloned().collect::<Vec<_>>();
        self.abandon_calls(&kept(&found), out);
        // Only the request after a compaction shows what that kept.
        if is_compacted {
            self.finish_compaction(kept(&found), Vec::new(), out);
        } else if !request.compacts() && !self.compacts_in_background() {
            self.fail_compaction(out);
        }
        self.context.replace_from(out, 0, kept(&found));

        let has_prompt = late.iter().any(|(at, item)| item.origin == Origin::User && Some(*at) != summary);
        if has_prompt {
            self.calls.note_prompt();
        }
        let may_interrupt = last_result.is_none() && !is_compacted;
        self.follow_turn(request, has_prompt, may_interrupt, goes_on, out);
        handoff.map(|event| out.write(event));
        for (at, item) in late {
            let origin = if Some(at) == summary { Origin::Summary } else { item.origin };
            found[at] = self.add_item(request, at, build!(Item { origin, ..item }), out);
        }
        self.context.replace_from(out, 0, kept(&found));
    }

    fn compacts_in_background(&self) -> bool {
        self.client.is_some_and(|client| client.compacts_in_background)
    }

    /// Gives each of Gemini's results that names no open call the id of the first unanswered one of its function.
    fn pair_by_name(&self, request: &ParsedRequest<'_>, new: &mut [(usize, Item)]) {
        let answered: Vec<_> = new.iter().filter_map(|(_, item)| self.open_call(item)).collect();
        let open = self.calls.list.iter().enumerate().filter(|(at, call)| call.is_open && !answered.contains(at));
        let mut unanswered: Vec<_> = open.map(|(_, call)| &call.call).collect();
        for (at, item) in new.iter_mut().filter(|(_, item)| matches!(item.kind, ItemKind::Result(_))) {
            let Some(result) = request.function_response(*at).filter(|_| self.open_call(item).is_none()) else {
                continue;
            };
            let Some(place) = unanswered.iter().position(|call| call.name == result.name) else { continue };
            let id = &unanswered.remove(place).call_id;
            let json = item.json.bytes().and_then(|json| Object::parse(json)).unwrap_or_default();
            let json = Payload::new(json.with("call_id", Some(&quote(id))));
            *item = Item::new(ItemKind::Result(id.clone()), item.origin, json);
        }
    }

    /// Starts the turn that `request` is in, if that is new. Where the client names no turns, a prompt ends the running
    /// one if `may_interrupt`, and a request without a prompt is still in the last turn if it `goes_on`.
    fn follow_turn(
        &mut self,
        request: &ParsedRequest<'_>,
        has_prompt: bool,
        may_interrupt: bool,
        goes_on: bool,
        out: &mut dyn EventWriter,
    ) {
        let names = self.turn_name.as_ref().zip(request.labels.turn.as_ref());
        let is_new = names.map(|(old, new)| old != new);
        if self.is_in_turn() && is_new.unwrap_or(has_prompt && may_interrupt) {
            self.give_up_turn(out);
        }
        if self.is_in_turn() || request.compacts() || self.side.is_some() {
            return;
        }
        // An agent may tell the model to go on after an answer, as after a compaction or when a hook objects.
        match self.last_turn.filter(|_| goes_on && !is_new.unwrap_or(has_prompt)) {
            Some(turn) => self.builder.reopen_turn(turn),
            None => self.last_turn = Some(self.builder.start_turn(out)),
        }
        self.turn_name = request.labels.turn.clone();
    }

    /// Whether `request` shows that the context was compacted, and the `new` item that holds the summary.
    fn find_summary(
        &self,
        request: &ParsedRequest<'_>,
        continuation: Continuation,
        found: &[Option<Entry>],
        new: &[(usize, Item)],
    ) -> (bool, Option<usize>) {
        let own = self.items().skip(continuation.given).filter(|item| item.is_answer()).count();
        let lacks_answers = found.iter().flatten().filter(|entry| entry.note.is_answer()).count() < own;
        let marked = new.iter().find(|(_, item)| item.origin == Origin::Summary).map(|(at, _)| *at);
        if self.compaction.as_ref().is_some_and(|it| it.is_stated) {
            let messages = new.iter().filter(|(_, item)| item.kind == ItemKind::Message(Role::User));
            return (true, marked.or(messages.map(|(at, _)| *at).next()));
        }
        if let Some(compaction) = &self.compaction {
            // A summary may be word for word the one before it, and then no item is new.
            let summary = marked.or_else(|| compaction.quoted_in(request, new.iter().map(|(at, _)| *at)));
            return (compaction.summary.is_some() && (lacks_answers || summary.is_some()), summary);
        }
        if !lacks_answers {
            return (false, None);
        }
        let last_kept = found.iter().rposition(|entry| entry.as_ref().is_some_and(|entry| entry.note.is_answer()));
        let in_place = new.iter().find(|(at, item)| {
            let is_message = matches!(item.kind, ItemKind::Message(_)) && item.origin != Origin::Instructions;
            is_message && Some(*at) < last_kept && request.items.len() < self.len()
        });
        // A known agent says when it compacts, so its other changes to the history are not taken for that.
        let guessed = continuation.summary.or(in_place.map(|(at, _)| *at)).filter(|_| self.client.is_none());
        let summary = marked.or(guessed);
        (summary.is_some(), summary)
    }

    /// The index of the open call that `item` answers.
    fn open_call(&self, item: &Item) -> Option<usize> {
        self.calls.answered_by(item)
    }

    /// Adds the item that `request` has at `at`, and returns its entry.
    fn add_item(
        &mut self,
        request: &ParsedRequest<'_>,
        at: usize,
        mut item: Item,
        out: &mut dyn EventWriter,
    ) -> Option<Entry> {
        if let Some(call) = self.open_call(&item) {
            let result = request.call_result(at, &self.calls.list[call].call, self.client.or(request.client));
            item.origin = Origin::Tool(self.calls.list[call].id);
            self.calls.finish(call, result, &mut self.builder, out);
        }
        match item.origin {
            // No person wrote what an agent asks on the side.
            Origin::User if self.side.is_some() => item.origin = Origin::Environment,
            Origin::Instructions | Origin::Environment if self.answers == 0 => {
                self.preamble.insert(request.items[at].digest);
            }
            _ => {}
        }
        self.context.add(out, item, request.items[at].clone());
        self.context.entries.last().cloned()
    }

    /// Closes the open calls that are not in `kept`. The client may have answered them, but never on the wire.
    fn abandon_calls(&mut self, kept: &[Entry], out: &mut dyn EventWriter) {
        let is_call = |entry: &Entry, call_id: &str| matches!(&entry.note.kind, ItemKind::Call(id) if id == call_id);
        let is_gone = |call: &Call| !kept.iter().any(|entry| is_call(entry, &call.call.call_id));
        let gone = self.calls.abandon(is_gone, &mut self.builder, out);
        let rest = self.context.entries.iter().filter(|entry| !gone.iter().any(|id| is_call(entry, id)));
        self.context.replace_from(out, 0, rest.cloned().collect());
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

    /// The program has stopped working on its runs. Only the first word of that after a request counts. `is_latest` says
    /// that no other thread has sent a request since.
    pub(super) fn note_stop(&mut self, stop: Stop, is_latest: bool, out: &mut dyn EventWriter) {
        let is_waiting = self.open_step.is_some() || !self.incomplete_attempts.is_empty();
        if self.client.is_some() || is_waiting {
            return;
        }
        let is_new = self.stopped_after.replace(self.latest_request) != Some(self.latest_request);
        let has_returned = self.parent.is_none() || self.has_returned;
        match stop {
            Stop::Returned if is_new && has_returned && self.calls.may_end_run() => self.complete_turn(out),
            Stop::Died if is_new && is_latest => self.undo_final_call(out),
            Stop::Returned | Stop::Died => {}
        }
    }

    /// The program's `function` has raised. If an open call has that name, the run has died unless it goes on.
    pub(super) fn note_exception(&mut self, function: &str, out: &mut dyn EventWriter) {
        if self.calls.open().any(|call| call.call.name == function) {
            self.note_stop(Stop::Died, true, out);
        }
    }

    /// Ends the running turn at the calls of its last answer.
    pub(super) fn complete_turn(&mut self, out: &mut dyn EventWriter) {
        if self.is_in_turn() {
            self.calls.make_final();
            self.final_answer = self.calls.final_answer().unwrap_or_else(|| self.last_answer.clone());
            self.builder.end_turn(out, Outcome::Completed, None);
        }
    }

    /// Takes back the end of a turn whose program died in its final call.
    pub(super) fn undo_final_call(&mut self, out: &mut dyn EventWriter) {
        if let Some(turn) = self.last_turn.filter(|_| self.calls.has_open_final()) {
            self.calls.make_none_final();
            self.builder.reopen_turn(turn);
            self.builder.end_turn(out, Outcome::Unfinished, None);
        }
    }

    /// The call that started this sub-agent has its result. Says whether the sub-agent's work was over by then.
    pub(super) fn hand_back(&mut self, out: &mut dyn EventWriter) -> bool {
        if !self.incomplete_attempts.is_empty() && self.open_step.is_none() {
            self.give_up_turn(out);
        }
        if self.is_in_turn() {
            return false;
        }
        self.calls.end_final(&mut self.builder, out);
        self.has_delivered = true;
        true
    }

    /// No more requests will come. A turn that waits for the results of its calls stays unfinished.
    pub(super) fn close(&mut self, out: &mut dyn EventWriter) {
        if !self.is_in_turn() {
            self.calls.end_final(&mut self.builder, out);
        }
        let could_not_compact = self.compaction.as_ref().is_some_and(|it| it.incomplete_attempts > 0);
        let is_stuck = !self.incomplete_attempts.is_empty() || (could_not_compact && !self.compacts_in_background());
        if is_stuck {
            self.give_up_turn(out);
        }
        match self.compaction.as_ref().and_then(|it| it.summary.as_deref()).filter(|_| !could_not_compact) {
            // No request shows what else the client kept.
            Some(summary) => {
                let summary = Item::message(Role::User, Origin::Summary, summary, &[]);
                let kept = self.context.entries.iter().filter(|entry| self.preamble.contains(&entry.note.digest));
                self.finish_compaction(kept.cloned().collect(), vec![summary], out);
            }
            None => self.fail_compaction(out),
        }
    }
}
