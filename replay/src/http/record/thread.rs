//! One conversation, rebuilt from its requests and responses: its context, turns, calls and compactions.

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;
use rollbook_core::build;
use rollbook_core::wire::Request;
use rollbook_trace::event::{
    CallKind, CallStatus, Event, Exchange, Failure, InferenceStatus, Item, ItemKind, Origin, Outcome, Owner, Requester,
    Response, Role, Settings, Trigger,
};
use rollbook_trace::{
    CallId, CompactionId, Content, Context, Digest, InferenceId, Payload, Result, ThreadId, ToolCall, TurnId,
};

use super::exchange_writer::EventWriter;
use super::heard::{ItemIdentity, ParsedRequest};
use super::result;

/// How a request goes on from its thread.
#[derive(Clone, Copy, Default)]
pub(super) struct Link {
    /// How many items at the start of the context the provider has, so that the request leaves them out.
    pub(super) given: usize,
    /// The item of the request that holds a summary of the thread.
    pub(super) summary: Option<usize>,
}

#[derive(Clone)]
struct Held {
    position: u32,
    likeness: ItemIdentity,
}

pub(super) struct Call {
    pub(super) id: CallId,
    pub(super) asked: ToolCall,
    pub(super) is_open: bool,
}

#[derive(Default)]
pub(super) struct Thread {
    pub(super) id: ThreadId,
    /// What the client calls it.
    pub(super) name: Option<String>,
    pub(super) is_asking: bool,
    pub(super) latest: InferenceId,
    pub(super) last_answer: String,
    /// The calls that are open, and those that the latest request answered.
    pub(super) calls: Vec<Call>,
    /// Its last request, and the pieces of that.
    pub(super) sent: Option<(InferenceId, Vec<Payload>)>,
    context: Vec<Held>,
    added: u32,
    settings: Option<Settings>,
    /// The turn that is running, with the client's name for it.
    turn: Option<(TurnId, Option<String>)>,
    /// A compaction that was asked for. Only the next request shows what it kept.
    compaction: Option<CompactionId>,
    /// The attempts at the current step that did not complete, with the error of each that failed.
    setbacks: Vec<Option<Failure>>,
    answers: u32,
}

impl Thread {
    pub(super) fn new(id: ThreadId, name: Option<String>) -> Self {
        Self { id, name, ..Self::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.context.len()
    }

    pub(super) fn has(&self, item: &ItemIdentity) -> bool {
        self.context.iter().any(|held| held.likeness.digest == item.digest)
    }

    pub(super) fn is_start_of(&self, heard: &ParsedRequest<'_>) -> bool {
        let counts = |item: &&ItemIdentity| item.kind != ItemKind::Reasoning;
        let mut theirs = heard.items.iter().filter(counts);
        let mut own = self.context.iter().map(|held| &held.likeness).filter(counts);
        own.all(|own| theirs.next().is_some_and(|item| item.digest == own.digest))
    }

    /// Whether `heard` is shorter and has the same system prompt and tools, as it would after a compaction.
    pub(super) fn could_shrink_to(&self, heard: &ParsedRequest<'_>) -> bool {
        let system = heard.items.first().filter(|first| first.kind == ItemKind::Message(Role::Developer));
        let is_alike =
            |own: &Settings| own.instructions == heard.settings.instructions && own.tools == heard.settings.tools;
        self.answers > 1
            && heard.items.len() < self.len()
            && self.settings.as_ref().is_some_and(is_alike)
            && system.is_none_or(|system| self.has(system))
    }

    pub(super) fn ask(
        &mut self,
        heard: &ParsedRequest<'_>,
        link: Link,
        body: &Bytes,
        writer: &mut EventWriter,
    ) -> Result<InferenceId> {
        if self.settings.as_ref().is_none_or(|settings| !heard.compacts && *settings != heard.settings) {
            self.settings = Some(heard.settings.clone());
            writer.write(build!(Event::Configured { thread: self.id, settings: heard.settings.clone().into() }))?;
        }
        self.follow(heard, link, writer)?;
        let owner = match (&self.turn, self.compaction) {
            (Some((turn, _)), _) if !heard.compacts => Owner::Turn(*turn),
            (_, Some(compaction)) => Owner::Compaction(compaction),
            (_, None) => {
                let compaction = self.start_compaction(writer)?;
                Owner::Compaction(*self.compaction.insert(compaction))
            }
        };
        // A partial request is kept as plain bytes, so that readers show the context and not its few items.
        let sent = self.sent.take().filter(|_| !heard.is_partial());
        let wire = Some(heard.members.wire).filter(|_| !heard.is_partial());
        let request = Request::split(wire, body, sent.as_ref().map(|(id, pieces)| (*id, pieces.as_slice())));
        let mut pieces = sent.map(|(_, pieces)| pieces).unwrap_or_default();
        let is_base = request.apply(&mut pieces).is_some() && request.wire.is_some();
        let attempt = self.setbacks.len() as u32 + 1;
        self.latest = InferenceId(writer.write(build!(Event::InferenceStarted {
            owner,
            attempt,
            request: Some(request.into())
        }))?);
        self.is_asking = true;
        self.sent = is_base.then_some((self.latest, pieces));
        Ok(self.latest)
    }

    /// Writes what must have happened for the context to become what `heard` carries.
    fn follow(&mut self, heard: &ParsedRequest<'_>, link: Link, writer: &mut EventWriter) -> Result<()> {
        self.calls.retain(|call| call.is_open);
        let given = self.context[..link.given.min(self.len())].to_vec();
        let mut found = self.find(heard, given.len());
        let new: Vec<_> = (0..found.len()).filter(|at| found[*at].is_none()).map(|at| (at, heard.item(at))).collect();
        let summary = self.summary(heard, link, &found, &new);
        let was_asked = self.compaction.is_some() && !heard.compacts;
        let compacted = summary.is_some() || (was_asked && self.setbacks.is_empty());

        // Results end the work before them, so they belong to its turn and to the context before a compaction.
        let last_result = new.iter().rfind(|(_, item)| self.open_call(item).is_some()).map(|(at, _)| *at);
        let is_early = |(at, item): &(usize, Item)| {
            if compacted { self.open_call(item).is_some() } else { Some(*at) <= last_result }
        };
        let (early, late): (Vec<_>, Vec<_>) = new.into_iter().partition(is_early);
        for (at, item) in early {
            found[at] = Some(self.add_heard(heard, at, item, writer)?);
        }
        let kept = |found: &[Option<Held>]| given.iter().chain(found.iter().flatten()).cloned().collect::<Vec<_>>();
        self.abandon_calls(&kept(&found), writer)?;
        if compacted || was_asked {
            self.finish_compaction(kept(&found), writer)?;
        }
        self.replace(kept(&found), writer)?;

        let is_prompt = |(at, item): &(usize, Item)| item.origin == Origin::User && Some(*at) != summary;
        let moved_on = self.turn.as_ref().is_some_and(|(_, name)| match name.as_ref().zip(heard.turn.as_ref()) {
            Some((old, new)) => old != new,
            None => late.iter().any(is_prompt) && last_result.is_none() && !compacted,
        });
        if moved_on {
            self.give_up_turn(writer)?;
        }
        if self.turn.is_none() && !heard.compacts {
            self.turn =
                Some((TurnId(writer.write(build!(Event::TurnStarted { thread: self.id }))?), heard.turn.clone()));
        }
        for (at, item) in late {
            let origin = if Some(at) == summary { Origin::Summary } else { item.origin };
            found[at] = Some(self.add_heard(heard, at, build!(Item { origin, ..item }), writer)?);
        }
        self.replace(kept(&found), writer)
    }

    /// For each item of `heard`, the same one in the context from `start` on.
    fn find(&self, heard: &ParsedRequest<'_>, start: usize) -> Vec<Option<Held>> {
        let mut places: HashMap<Digest, VecDeque<&Held>> = HashMap::new();
        for held in &self.context[start..] {
            places.entry(held.likeness.digest).or_default().push_back(held);
        }
        heard.items.iter().map(|item| places.get_mut(&item.digest)?.pop_front().cloned()).collect()
    }

    /// The new item that stands for what the model said and `heard` lacks, if there is one.
    fn summary(
        &self,
        heard: &ParsedRequest<'_>,
        link: Link,
        found: &[Option<Held>],
        new: &[(usize, Item)],
    ) -> Option<usize> {
        let own = self.context.iter().skip(link.given).filter(|held| held.likeness.is_said()).count();
        if found.iter().flatten().filter(|held| held.likeness.is_said()).count() == own {
            return None;
        }
        let marked = new.iter().find(|(_, item)| item.origin == Origin::Summary);
        let last_kept = found.iter().rposition(|held| held.as_ref().is_some_and(|held| held.likeness.is_said()));
        let in_place = new.iter().find(|(at, item)| {
            let is_message = matches!(item.kind, ItemKind::Message(_)) && item.origin != Origin::Instructions;
            is_message && Some(*at) < last_kept && heard.items.len() < self.len()
        });
        marked.map(|(at, _)| *at).or(link.summary).or(in_place.map(|(at, _)| *at))
    }

    fn open_call(&self, item: &Item) -> Option<usize> {
        let ItemKind::Result(id) = &item.kind else { return None };
        self.calls.iter().position(|call| call.is_open && call.asked.call_id == *id)
    }

    fn add_heard(
        &mut self,
        heard: &ParsedRequest<'_>,
        at: usize,
        mut item: Item,
        writer: &mut EventWriter,
    ) -> Result<Held> {
        if let Some(call) = self.open_call(&item).map(|call| &mut self.calls[call]) {
            let result = result::of(&call.asked, &heard.json(at), heard.is_error(at));
            writer.write(build!(Event::CallFinished { call: call.id, result: result.into() }))?;
            call.is_open = false;
            item.origin = Origin::Tool(call.id);
        }
        writer.write(build!(Event::ItemAdded { thread: self.id, item }))?;
        Ok(self.hold(heard.items[at].clone()))
    }

    fn hold(&mut self, likeness: ItemIdentity) -> Held {
        let held = Held { position: self.added, likeness };
        self.added += 1;
        self.context.push(held.clone());
        held
    }

    fn replace(&mut self, context: Vec<Held>, writer: &mut EventWriter) -> Result<()> {
        let positions = |context: &[Held]| Context::ranges(context.iter().map(|held| held.position));
        let keep = positions(&context);
        if keep != positions(&std::mem::replace(&mut self.context, context)) {
            writer.write(build!(Event::ContextReplaced { thread: self.id, keep }))?;
        }
        Ok(())
    }

    /// Closes the open calls that are not in `kept`. The client may have answered them, but never on the wire.
    fn abandon_calls(&mut self, kept: &[Held], writer: &mut EventWriter) -> Result<()> {
        let is_call =
            |held: &Held, call: &Call| matches!(&held.likeness.kind, ItemKind::Call(id) if *id == call.asked.call_id);
        let is_gone = |call: &mut Call| call.is_open && !kept.iter().any(|held| is_call(held, call));
        let gone: Vec<_> = self.calls.extract_if(.., is_gone).collect();
        for call in &gone {
            let message = "no request carried its result".into();
            writer.write(build!(Event::CallClosed { call: call.id, status: CallStatus::OutcomeUnknown, message }))?;
        }
        let rest = self.context.iter().filter(|held| !gone.iter().any(|call| is_call(held, call)));
        self.replace(rest.cloned().collect(), writer)
    }

    fn start_compaction(&mut self, writer: &mut EventWriter) -> Result<CompactionId> {
        let turn = self.turn.as_ref().map(|(turn, _)| *turn);
        self.setbacks.clear();
        writer
            .write(build!(Event::CompactionStarted { thread: self.id, turn, trigger: Trigger::Unknown }))
            .map(CompactionId)
    }

    fn finish_compaction(&mut self, kept: Vec<Held>, writer: &mut EventWriter) -> Result<()> {
        let compaction = match self.compaction.take() {
            Some(compaction) => compaction,
            None => self.start_compaction(writer)?,
        };
        let error = std::mem::take(&mut self.setbacks).pop().flatten();
        let keep = Context::ranges(kept.iter().map(|held| held.position));
        if error.is_none() {
            self.context = kept;
        }
        writer.write(build!(Event::CompactionFinished { compaction, keep, summary: Vec::new(), error })).map(drop)
    }

    /// Ends a turn that the model did not bring to an end.
    fn give_up_turn(&mut self, writer: &mut EventWriter) -> Result<()> {
        let error = std::mem::take(&mut self.setbacks).pop().flatten();
        self.end_turn(if error.is_some() { Outcome::Failed } else { Outcome::Interrupted }, error, writer)
    }

    fn end_turn(&mut self, outcome: Outcome, error: Option<Failure>, writer: &mut EventWriter) -> Result<()> {
        let Some((turn, _)) = self.turn.take() else { return Ok(()) };
        writer.write(build!(Event::TurnEnded { turn, outcome, error })).map(drop)
    }

    pub(super) fn answer(
        &mut self,
        inference: InferenceId,
        response: Response,
        exchange: Exchange,
        writer: &mut EventWriter,
    ) -> Result<()> {
        self.is_asking = false;
        let status = response.status;
        let error = response.error.clone();
        let output = response.output.clone();
        writer.write(build!(Event::InferenceFinished {
            inference,
            response: response.into(),
            exchange: Some(exchange.into())
        }))?;
        if status != InferenceStatus::Completed {
            self.setbacks.push(error);
            return Ok(());
        }
        self.setbacks.clear();
        self.last_answer.clear();
        self.answers += 1;
        let mut has_calls = false;
        for json in output.iter().filter_map(|item| item.json.bytes()) {
            let Content { kind, text, call, .. } = Content::parse(json);
            if matches!(kind, ItemKind::Message(_)) {
                self.last_answer = text;
            }
            if self.compaction.is_some() {
                continue;
            }
            self.hold(ItemIdentity::of(json));
            if let Some(asked) = call {
                let kind = if asked.freeform && asked.name == "exec" { CallKind::CodeCell } else { CallKind::Tool };
                let id = CallId(writer.write(Event::call_requested(Requester::Model(inference), kind, &asked))?);
                self.calls.push(Call { id, asked, is_open: true });
                has_calls = true;
            }
        }
        if has_calls || self.compaction.is_some() { Ok(()) } else { self.end_turn(Outcome::Completed, None, writer) }
    }

    /// No more requests will come. A turn that waits for the results of its calls stays unfinished.
    pub(super) fn close(&mut self, writer: &mut EventWriter) -> Result<()> {
        if self.setbacks.is_empty() {
            return Ok(());
        }
        if let Some((compaction, error)) = self.compaction.zip(self.setbacks.last().cloned().flatten()) {
            writer.write(build!(Event::CompactionFinished {
                compaction,
                keep: Default::default(),
                summary: Default::default(),
                error: Some(error)
            }))?;
        }
        self.give_up_turn(writer)
    }
}
