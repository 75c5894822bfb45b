//! One conversation, rebuilt from its requests and responses: its context, turns, calls and compactions.

use bytes::Bytes;
use rollbook_core::build;
use rollbook_core::builder::{CallRequest, ContextBuilder, ContextEntry, EventWriter, RequestChain, ThreadBuilder};
use rollbook_sources::traffic::call_kind;
use rollbook_trace::event::{
    CallStatus, Exchange, Failure, InferenceStatus, Item, ItemKind, Origin, Outcome, Owner, Requester, Response, Role,
    Settings, Trigger,
};
use rollbook_trace::{CallId, CompactionId, Content, InferenceId, ToolCall};

use super::parsed_request::{ItemIdentity, ParsedRequest};

type Entry = ContextEntry<ItemIdentity>;

/// How a request goes on from its thread.
#[derive(Clone, Copy, Default)]
pub(super) struct Continuation {
    /// How many items at the start of the context the provider has, so that the request leaves them out.
    pub(super) given: usize,
    /// The item of the request that holds a summary of the thread.
    pub(super) summary: Option<usize>,
}

pub(super) struct Call {
    pub(super) id: CallId,
    pub(super) call: ToolCall,
    pub(super) is_open: bool,
}

pub(super) struct Thread {
    pub(super) builder: ThreadBuilder,
    /// What the client calls it.
    pub(super) name: Option<String>,
    pub(super) has_open_request: bool,
    pub(super) latest_request: InferenceId,
    pub(super) last_answer: String,
    /// The calls that are open, and those that the latest request answered.
    pub(super) calls: Vec<Call>,
    pub(super) requests: RequestChain,
    context: ContextBuilder<ItemIdentity>,
    /// The client's name for the running turn.
    turn_name: Option<String>,
    /// The attempts at the current step that did not complete, with the error of each that failed.
    incomplete_attempts: Vec<Option<Failure>>,
    answers: u32,
}

impl Thread {
    pub(super) fn new(builder: ThreadBuilder, name: Option<String>) -> Self {
        Self {
            context: ContextBuilder::new(builder.id()),
            builder,
            name,
            has_open_request: false,
            latest_request: InferenceId::default(),
            last_answer: String::new(),
            calls: Vec::new(),
            requests: RequestChain::default(),
            turn_name: None,
            incomplete_attempts: Vec::new(),
            answers: 0,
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

    pub(super) fn is_start_of(&self, request: &ParsedRequest<'_>) -> bool {
        let counts = |item: &&ItemIdentity| item.kind != ItemKind::Reasoning;
        let mut theirs = request.items.iter().filter(counts);
        self.items().filter(counts).all(|own| theirs.next().is_some_and(|item| item.digest == own.digest))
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

    pub(super) fn start_request(
        &mut self,
        request: &ParsedRequest<'_>,
        continuation: Continuation,
        body: &Bytes,
        out: &mut dyn EventWriter,
    ) -> InferenceId {
        let compacts = request.labels.compacts;
        if !compacts || self.builder.written_settings().is_none() {
            self.builder.settings = request.settings.clone();
            self.builder.write_settings(out);
        }
        self.follow(request, continuation, out);
        let owner = match self.builder.turn() {
            Some(turn) if !compacts => Owner::Turn(turn),
            _ => Owner::Compaction(self.compaction_or_start(out)),
        };
        // A partial request is kept as plain bytes, so that readers show the context and not its few items.
        let mut chain = std::mem::take(&mut self.requests);
        let stored = match request.is_partial() {
            true => RequestChain::default().split(None, body),
            false => chain.split(Some(request.members.wire), body),
        };
        let attempt = self.incomplete_attempts.len() as u32 + 1;
        self.latest_request = self.builder.start_attempt(out, owner, attempt, Some(stored.clone()));
        self.has_open_request = true;
        if stored.wire.is_some() {
            chain.stored_as(self.latest_request, &stored);
            self.requests = chain;
        }
        self.latest_request
    }

    /// Writes what must have happened for the context to become what `request` carries.
    fn follow(&mut self, request: &ParsedRequest<'_>, continuation: Continuation, out: &mut dyn EventWriter) {
        self.calls.retain(|call| call.is_open);
        let given = self.context.entries[..continuation.given.min(self.len())].to_vec();
        let digests = request.items.iter().map(|item| item.digest);
        let mut found = self.context.find_from(given.len(), |item| item.digest, digests);
        let new: Vec<_> = (0..found.len()).filter(|at| found[*at].is_none()).map(|at| (at, request.item(at))).collect();
        let summary = self.find_summary(request, continuation, &found, &new);
        // Only the request after a compaction shows what that kept.
        let ends_compaction = self.builder.compaction().is_some() && !request.labels.compacts;
        let is_compacted = summary.is_some() || (ends_compaction && self.incomplete_attempts.is_empty());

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
        if is_compacted || ends_compaction {
            self.end_compaction(kept(&found), out);
        }
        self.context.replace_from(out, 0, kept(&found));

        let has_prompt = late.iter().any(|(at, item)| item.origin == Origin::User && Some(*at) != summary);
        self.follow_turn(request, has_prompt && last_result.is_none() && !is_compacted, out);
        for (at, item) in late {
            let origin = if Some(at) == summary { Origin::Summary } else { item.origin };
            found[at] = self.add_item(request, at, build!(Item { origin, ..item }), out);
        }
        self.context.replace_from(out, 0, kept(&found));
    }

    /// Starts the turn that `request` is in, if that is new. `looks_new` decides where the client names no turns.
    fn follow_turn(&mut self, request: &ParsedRequest<'_>, looks_new: bool, out: &mut dyn EventWriter) {
        let names = self.turn_name.as_ref().zip(request.labels.turn.as_ref());
        if self.builder.turn().is_some() && names.map_or(looks_new, |(old, new)| old != new) {
            self.give_up_turn(out);
        }
        if self.builder.turn().is_none() && !request.labels.compacts {
            self.builder.start_turn(out);
            self.turn_name = request.labels.turn.clone();
        }
    }

    /// The `new` item that stands for answers of the model's that `request` lacks, if there is one.
    fn find_summary(
        &self,
        request: &ParsedRequest<'_>,
        continuation: Continuation,
        found: &[Option<Entry>],
        new: &[(usize, Item)],
    ) -> Option<usize> {
        let own = self.items().skip(continuation.given).filter(|item| item.is_answer()).count();
        if found.iter().flatten().filter(|entry| entry.note.is_answer()).count() == own {
            return None;
        }
        let marked = new.iter().find(|(_, item)| item.origin == Origin::Summary);
        let last_kept = found.iter().rposition(|entry| entry.as_ref().is_some_and(|entry| entry.note.is_answer()));
        let in_place = new.iter().find(|(at, item)| {
            let is_message = matches!(item.kind, ItemKind::Message(_)) && item.origin != Origin::Instructions;
            is_message && Some(*at) < last_kept && request.items.len() < self.len()
        });
        marked.map(|(at, _)| *at).or(continuation.summary).or(in_place.map(|(at, _)| *at))
    }

    /// The index of the open call that `item` answers.
    fn open_call(&self, item: &Item) -> Option<usize> {
        let ItemKind::Result(id) = &item.kind else { return None };
        self.calls.iter().position(|call| call.is_open && call.call.call_id == *id)
    }

    /// Adds the item that `request` has at `at`, and returns its entry.
    fn add_item(
        &mut self,
        request: &ParsedRequest<'_>,
        at: usize,
        mut item: Item,
        out: &mut dyn EventWriter,
    ) -> Option<Entry> {
        if let Some(call) = self.open_call(&item).map(|call| &mut self.calls[call]) {
            self.builder.finish_call(out, call.id, request.call_result(at, &call.call));
            call.is_open = false;
            item.origin = Origin::Tool(call.id);
        }
        self.context.add(out, item, request.items[at].clone());
        self.context.entries.last().cloned()
    }

    /// Closes the open calls that are not in `kept`. The client may have answered them, but never on the wire.
    fn abandon_calls(&mut self, kept: &[Entry], out: &mut dyn EventWriter) {
        let is_call =
            |entry: &Entry, call: &Call| matches!(&entry.note.kind, ItemKind::Call(id) if *id == call.call.call_id);
        let is_gone = |call: &mut Call| call.is_open && !kept.iter().any(|entry| is_call(entry, call));
        let gone: Vec<_> = self.calls.extract_if(.., is_gone).collect();
        for call in &gone {
            self.builder.close_call(out, call.id, CallStatus::OutcomeUnknown, "no request carried its result");
        }
        let rest = self.context.entries.iter().filter(|entry| !gone.iter().any(|call| is_call(entry, call)));
        self.context.replace_from(out, 0, rest.cloned().collect());
    }

    fn compaction_or_start(&mut self, out: &mut dyn EventWriter) -> CompactionId {
        if self.builder.compaction().is_none() {
            self.incomplete_attempts.clear();
        }
        self.builder.compaction_or_start(out, Trigger::Unknown)
    }

    /// Forgets the attempts at the current step, and returns the error of the last one.
    fn take_error(&mut self) -> Option<Failure> {
        std::mem::take(&mut self.incomplete_attempts).pop().flatten()
    }

    fn end_compaction(&mut self, kept: Vec<Entry>, out: &mut dyn EventWriter) {
        self.compaction_or_start(out);
        match self.take_error() {
            Some(error) => self.builder.fail_compaction(out, error),
            None => {
                self.context.entries = kept;
                self.builder.finish_compaction(out, self.context.ranges(), Vec::new());
            }
        }
    }

    /// Ends a turn that the model did not bring to an end.
    fn give_up_turn(&mut self, out: &mut dyn EventWriter) {
        let error = self.take_error();
        self.builder.end_turn(out, if error.is_some() { Outcome::Failed } else { Outcome::Interrupted }, error);
    }

    pub(super) fn finish_request(
        &mut self,
        inference: InferenceId,
        response: Response,
        exchange: Exchange,
        out: &mut dyn EventWriter,
    ) {
        self.has_open_request = false;
        self.builder.finish_request(out, inference, response.clone(), Some(exchange));
        if response.status != InferenceStatus::Completed {
            return self.incomplete_attempts.push(response.error);
        }
        self.incomplete_attempts.clear();
        self.last_answer.clear();
        self.answers += 1;
        let is_summary = self.builder.compaction().is_some();
        let mut has_calls = false;
        for json in response.output.iter().filter_map(|item| item.json.bytes()) {
            let Content { kind, text, call, .. } = Content::parse(json);
            if matches!(kind, ItemKind::Message(_)) {
                self.last_answer = text;
            }
            if is_summary {
                continue;
            }
            self.context.add_written(ItemIdentity::of(json));
            if let Some(call) = call {
                let request = CallRequest { kind: call_kind(&call), ..CallRequest::from(&call) };
                let id = self.builder.request_call(out, Requester::Model(inference), request);
                self.calls.push(Call { id, call, is_open: true });
                has_calls = true;
            }
        }
        if !has_calls && !is_summary {
            self.builder.end_turn(out, Outcome::Completed, None);
        }
    }

    /// No more requests will come. A turn that waits for the results of its calls stays unfinished.
    pub(super) fn close(&mut self, out: &mut dyn EventWriter) {
        let Some(last) = self.incomplete_attempts.last() else { return };
        if let Some(error) = last.clone() {
            self.builder.fail_compaction(out, error);
        }
        self.give_up_turn(out);
    }
}
