//! One thread's turn loop.
//!
//! A turn settles the calls of the last response, adds what is new to the context, compacts it if it is too large,
//! and asks the model again. It ends when the model has answered without a call and no input is waiting. An answer that
//! does not fit the output schema goes back to the model once in a turn, and the next such answer fails the turn.

mod refusals;
mod turn_hooks;

use std::collections::VecDeque;

use rollbook_core::event::{
    Event, Failure, FailureKind, HookOwner, HookPoint, InferenceStatus, Item, ItemKind, Origin, Outcome, Owner, Record,
    Response, Role, Trigger,
};
use rollbook_core::wire::Expectation;
use rollbook_core::{CompactionId, InferenceId, Payload, Seq, ThreadId, TurnId, build};

use super::ThreadView;
use super::calls::Calls;
use super::compaction::Compaction;
use super::conversation::Conversation;
use super::hooks::{self, Hooks};
use super::preamble::{self, INTERRUPTED};
use super::retry::{Attempts, needs_less_context};
use crate::schema::{self, OutputSchema};
use crate::{Behaviour, Effect, Setup, layout};

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Thread {
    id: ThreadId,
    session: String,
    /// `None` from a start or resume until the settings arrive. Nothing is decided without them.
    config: Option<Config>,
    conversation: Conversation,
    pub(super) calls: Calls,
    /// Messages that have not joined the context yet. Adding one starts no turn by itself.
    pub(super) inbox: VecDeque<Item>,
    /// The items that hooks have added for the model, and that have not joined the context yet.
    notes: VecDeque<Item>,
    hooks: Hooks,
    /// The `source` that the next `SessionStart` hooks are given.
    start_source: &'static str,
    /// Whether input has arrived that should start a turn. What an earlier turn left in the inbox starts none.
    has_new_input: bool,
    /// A parent's message arrived during the turn. It starts another turn if this one ends without reading it.
    follow_up: bool,
    turn: Option<Turn>,
    compaction: Option<Compaction>,
    attempts: Attempts,
    /// What the user has yet to be told of a change to requests.
    warning: Option<String>,
    interrupted: bool,
}

/// A setup, and the values that are computed from it once.
#[derive(Debug, Clone, PartialEq)]
struct Config {
    setup: Setup,
    envelope: (Payload, Payload),
    preamble: Vec<Item>,
    schema: Option<OutputSchema>,
    /// How often a refusal has changed the form of requests.
    form_changes: u32,
}

#[derive(Debug, Clone, Default, PartialEq)]
struct Turn {
    id: TurnId,
    /// The position of its first item.
    first_item: u32,
    steps: u64,
    tokens: u64,
    phase: TurnPhase,
    /// The items of the model's last response.
    output: Vec<Item>,
    /// How often a hook has sent the model back to work.
    stop_blocks: u32,
    /// The model has been told that an answer did not fit the output schema.
    corrected: bool,
    compaction: CompactionState,
    error: Option<Failure>,
}

/// Where a turn stands.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum TurnPhase {
    /// No message has joined the context yet.
    #[default]
    AwaitingMessage,
    Working,
    /// The model's last response had no call, and nobody has spoken since.
    Answered,
    /// The model has been told that the turn was interrupted.
    Interrupted,
}

/// What compaction has lately done to make room in the context.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum CompactionState {
    #[default]
    Untouched,
    /// The context was compacted since the last completed step.
    Compacted(Trigger),
    /// The provider counted the first request after a compaction as still over the limit.
    StillFull,
}

impl Turn {
    fn end_event(&self, outcome: Outcome, error: Option<Failure>) -> Event {
        build!(Event::TurnEnded { turn: self.id, outcome, error })
    }
}

impl Thread {
    pub(super) fn new(id: ThreadId, session: String) -> Self {
        Self { id, session, start_source: "startup", ..Self::default() }
    }

    /// Drops the turn and whatever was running, after the process has died.
    pub(super) fn resume(&mut self) {
        self.config = None;
        self.turn = None;
        self.compaction = None;
        self.attempts = Attempts::default();
        self.has_new_input = false;
        self.hooks = Hooks::default();
        self.start_source = "resume";
        self.follow_up = false;
        self.calls.resume(std::mem::take(&mut self.interrupted));
    }

    /// Hands the thread to a fork. Its turn may continue once it has the fork's settings, whose hooks start afresh.
    pub(super) fn fork(&mut self) {
        if self.config.take().is_some() {
            self.hooks = Hooks::default();
            self.start_source = "resume";
        }
        self.calls.fork();
    }

    /// Appends a conversation that was carried over from another agent.
    pub(super) fn append_history(&mut self, history: &[Item]) {
        history.iter().for_each(|item| self.conversation.push(item.clone()));
    }

    /// Makes the resume that follows close all of the thread's calls, even those that wait for a person.
    pub(super) fn abandon_calls(&mut self) {
        self.interrupted = true;
    }

    pub(super) fn setup(&self) -> Option<&Setup> {
        self.config.as_ref().map(|config| &config.setup)
    }

    pub(super) fn is_interrupting_turn(&self) -> bool {
        self.interrupted && self.turn.is_some()
    }

    /// The event that interrupts the thread, unless it is idle or already interrupted.
    pub(super) fn interruption(&self) -> Option<Event> {
        (self.is_busy() && !self.interrupted).then_some(build!(Event::InterruptRequested { thread: self.id }))
    }

    pub(super) fn has_follow_up(&self) -> bool {
        self.follow_up && !self.inbox.is_empty()
    }

    /// What the model said last in this turn.
    pub(super) fn last_message(&self) -> String {
        self.turn.as_ref().map(|turn| layout::message_text(&turn.output)).unwrap_or_default()
    }

    /// Whether this thread's `decision` is about an answer that does not fit the output schema.
    pub(super) fn rejects_answer(&self, decision: &Event) -> bool {
        let has_answer =
            self.turn.as_ref().is_some_and(|turn| turn.phase == TurnPhase::Answered && turn.error.is_none());
        let is_objection = match decision {
            Event::ItemAdded { item, .. } => item.origin == Origin::Notice,
            Event::TurnEnded { outcome, .. } => *outcome == Outcome::Failed,
            _ => false,
        };
        is_objection
            && has_answer
            && !self.interrupted
            && self.config.as_ref().is_some_and(|config| config.schema.is_some())
    }

    /// Queues a message from the thread's parent.
    pub(super) fn receive_task(&mut self, message: Payload, interrupts: bool) {
        self.inbox.push_back(Item::new(ItemKind::Message(Role::User), Origin::Agent, message));
        self.follow_up = self.is_busy();
        self.has_new_input = true;
        if interrupts {
            self.interrupt();
        }
    }

    pub(super) fn has_work(&self) -> bool {
        self.turn.is_some() || self.has_new_input
    }

    pub(super) fn is_busy(&self) -> bool {
        self.turn.is_some() || self.compaction.is_some()
    }

    pub(super) fn owns(&self, object: Seq) -> bool {
        let own = [
            Some(self.id.0),
            self.turn.as_ref().map(|turn| turn.id.0),
            self.compaction.as_ref().map(|it| it.id.0),
            self.attempts.inference(),
            self.hooks.running(),
        ];
        own.contains(&Some(object)) || self.calls.owns(object)
    }

    pub(super) fn open_effects(&self) -> impl Iterator<Item = Seq> {
        self.attempts.open_effect().into_iter().chain(self.hooks.running()).chain(self.calls.open_effects())
    }

    pub(super) fn unwanted_effects(&self) -> impl Iterator<Item = Seq> {
        self.open_effects().filter(|_| self.interrupted).chain(self.calls.unwanted_effects())
    }

    pub(super) fn apply(&mut self, record: &Record, behaviour: Behaviour) -> Result<(), String> {
        self.fold(record, behaviour)?;
        self.settle();
        Ok(())
    }

    fn settle(&mut self) {
        if let Some(Config { setup, .. }) = &self.config {
            self.calls.settle(setup, self.turn.is_some(), self.interrupted);
        }
    }

    fn fold(&mut self, record: &Record, behaviour: Behaviour) -> Result<(), String> {
        if let Event::Configured { settings, .. } = &record.event {
            return self.configure(Setup { behaviour, ..Setup::from_event(settings)? });
        }
        // A fork's message is logged before its settings, so that no decision is made without the message.
        if let Event::InputReceived { message, .. } = &record.event {
            self.inbox.push_back(Item::new(ItemKind::Message(Role::User), Origin::User, message.clone()));
            self.has_new_input = true;
            return Ok(());
        }
        let busy = self.is_busy();
        let follow_up = self.has_follow_up();
        let is_own = |inference: &InferenceId| self.attempts.inference() == Some(inference.0);
        let Config { setup, .. } = self.config.as_mut().ok_or("the thread has no settings yet")?;
        match &record.event {
            Event::InterruptRequested { .. } => self.interrupt(),
            Event::TurnStarted { .. } => {
                self.turn =
                    Some(Turn { id: TurnId(record.seq), first_item: self.conversation.added(), ..Turn::default() });
            }
            Event::TurnEnded { .. } => {
                self.turn = None;
                self.attempts = Attempts::default();
                self.has_new_input = follow_up;
                self.interrupted = false;
                self.follow_up = false;
                self.calls.end_turn();
            }
            Event::ItemAdded { item, .. } => self.add(item, behaviour),
            Event::InferenceStarted { owner: Owner::Turn(_) | Owner::Compaction(_), .. } => {
                self.attempts.apply(record, &mut self.conversation)?
            }
            Event::InferenceFinished { inference, response, .. } if is_own(inference) => {
                self.attempts.apply(record, &mut self.conversation)?;
                if !self.answer_objection() {
                    self.receive_response(*inference, response, behaviour);
                }
            }
            Event::RetryScheduled { inference, .. } | Event::RetryDue { inference, .. } if is_own(inference) => {
                self.attempts.apply(record, &mut self.conversation)?
            }
            Event::HookStarted { owner: HookOwner::Turn(_) | HookOwner::Compaction(_), point, handler, .. } => {
                self.hooks.start(record.seq, *point, handler);
            }
            Event::HookFinished { hook, result, .. } if self.hooks.running() == Some(hook.0) => {
                self.finish_hook(*hook, result)?
            }
            Event::CompactionStarted { trigger, turn, .. } => {
                if *trigger == Trigger::Manual && (busy || !self.calls.is_empty() || turn.is_some()) {
                    return Err("a compaction is asked for while the thread is at work".into());
                }
                self.compaction = Some(Compaction::new(CompactionId(record.seq), *trigger));
                self.attempts = Attempts::default();
                self.hooks.reset(HookPoint::PreCompact);
                self.hooks.reset(HookPoint::PostCompact);
            }
            Event::CompactionFinished { keep, summary, error, .. } => {
                let trigger = self.compaction.take().map(|compaction| compaction.trigger);
                self.attempts = Attempts::default();
                if error.is_none() {
                    self.conversation.replace(keep, summary);
                    // What the `SessionStart` hooks told the model is gone, so they run again.
                    self.start_source = "compact";
                    self.hooks.reset(HookPoint::SessionStart);
                }
                match &mut self.turn {
                    Some(turn) => {
                        turn.compaction = trigger.map_or(turn.compaction, CompactionState::Compacted);
                        turn.error = error.clone();
                    }
                    None => self.interrupted = false,
                }
            }
            _ => self.notes.extend(self.calls.apply(record, setup)?),
        }
        // The requests of compactions and reviews count towards the turn's tokens too.
        if let (Event::InferenceFinished { response, .. }, Some(turn)) = (&record.event, &mut self.turn) {
            turn.tokens = turn.tokens.saturating_add(response.usage.unwrap_or_default().total());
        }
        Ok(())
    }

    fn configure(&mut self, setup: Setup) -> Result<(), String> {
        self.conversation.configure(&setup);
        self.calls.reconfigured(&setup);
        let has_topic = |topic: &str| self.conversation.preamble_topics().any(|(known, _)| known == topic);
        let preamble = preamble::items(&setup, has_topic);
        let schema = setup.settings.output_schema.as_deref().filter(|_| setup.behaviour >= Behaviour::V2);
        let schema = schema.map(OutputSchema::new).transpose().map_err(|why| format!("its output schema {why}"))?;
        let envelope = setup.envelope(&self.session, false);
        self.config = Some(Config { envelope, preamble, schema, setup, form_changes: 0 });
        Ok(())
    }

    pub(super) fn interrupt(&mut self) {
        self.interrupted = self.is_busy();
        self.calls.interrupt();
        self.settle();
    }

    fn add(&mut self, item: &Item, behaviour: Behaviour) {
        let is_failure = matches!(item.origin, Origin::Tool(call) if self.calls.has_failed(call));
        match (item.origin, &mut self.turn) {
            (Origin::User | Origin::Agent, turn) => {
                self.inbox.pop_front();
                self.hooks.reset(HookPoint::UserPromptSubmit);
                turn.iter_mut().for_each(|turn| turn.phase = TurnPhase::Working);
            }
            (Origin::Hook(_), _) => drop(self.notes.pop_front()),
            (Origin::Tool(call), _) => self.calls.delivered(call),
            (Origin::Notice, Some(turn)) if self.interrupted => turn.phase = TurnPhase::Interrupted,
            (Origin::Notice, Some(turn)) => {
                turn.corrected = true;
                turn.phase = TurnPhase::Working;
            }
            _ => {}
        }
        if is_failure && behaviour >= Behaviour::V2 {
            self.conversation.push_failure(item.clone());
        } else {
            self.conversation.push(item.clone());
        }
    }

    /// What is known about the answer to `inference`, if that is this thread's own request.
    pub(super) fn expectation(&self, inference: InferenceId) -> Option<Expectation> {
        let setup = self.setup().filter(|_| self.attempts.inference() == Some(inference.0))?;
        Some(Expectation {
            revision: setup.behaviour.revision(),
            least_input_tokens: self.conversation.least_tokens(),
            cuts_requests: setup.settings.cuts_long_requests,
        })
    }

    fn receive_response(&mut self, inference: InferenceId, response: &Response, behaviour: Behaviour) {
        if let Some(compaction) = &mut self.compaction {
            return compaction.receive_response(response, &mut self.attempts, behaviour);
        }
        let (Some(turn), Some(config), InferenceStatus::Completed) = (&mut self.turn, &self.config, response.status)
        else {
            return;
        };
        self.conversation.push_response(&response.output, response.usage);
        self.calls.receive(inference, &response.output);
        self.hooks.reset(HookPoint::Stop);
        turn.output.clone_from(&response.output);
        let limit = config.setup.settings.compaction_limit();
        let over_limit = response.usage.zip(limit).is_some_and(|(usage, limit)| usage.input >= limit);
        turn.steps += 1;
        turn.phase = if self.calls.is_empty() { TurnPhase::Answered } else { TurnPhase::Working };
        turn.compaction = if over_limit && matches!(turn.compaction, CompactionState::Compacted(_)) {
            CompactionState::StillFull
        } else {
            CompactionState::Untouched
        };
    }

    fn view<'a>(&'a self, root: &'a Self) -> Option<ThreadView<'a>> {
        Some(ThreadView {
            session: &self.session,
            thread: self.id,
            turn: self.turn.as_ref().map(|turn| turn.id),
            setup: self.setup()?,
            interrupted: self.interrupted,
            conversation: &self.conversation,
            first_item: self.turn.as_ref().map(|turn| turn.first_item),
            root_conversation: &root.conversation,
        })
    }

    /// The thread's next decision, before the state of its sub-agents is taken into account.
    pub(super) fn next_decision(&self, root: &Self) -> Option<Event> {
        let config = self.config.as_ref()?;
        let view = &self.view(root)?;
        if let Some(decision) = self.calls.next_decision(view) {
            return Some(decision);
        }
        if self.attempts.is_waiting(self.interrupted) || self.hooks.running().is_some() {
            return None;
        }
        if let Some(warning) = self.warning_event() {
            return Some(warning);
        }
        if let Some(compaction) = &self.compaction {
            let decision = compaction.next_decision(view, &self.attempts, &self.calls.memo);
            return self.compaction_hook(compaction, &decision, view).or(Some(decision));
        }
        match &self.turn {
            None => self.has_new_input.then_some(build!(Event::TurnStarted { thread: self.id })),
            Some(_) if !self.calls.is_empty() => None,
            Some(turn) => match self.continue_turn(turn, config, view) {
                Event::TurnEnded { .. } if self.calls.has_live_cells() => self.calls.stop_cell(),
                decision => Some(decision),
            },
        }
    }

    fn continue_turn(&self, turn: &Turn, config: &Config, view: &ThreadView<'_>) -> Event {
        let Config { setup, preamble, schema, .. } = config;
        let add = |item| build!(Event::ItemAdded { thread: self.id, item });
        let end = |outcome, error| turn.end_event(outcome, error);
        if self.interrupted {
            return if turn.phase == TurnPhase::Interrupted {
                end(Outcome::Interrupted, None)
            } else {
                add(Item::message(Role::User, Origin::Notice, INTERRUPTED, &[]))
            };
        }
        if turn.error.is_some() {
            return end(Outcome::Failed, turn.error.clone());
        }
        if let Some(failure) = self.attempts.failure() {
            if needs_less_context(failure, setup.behaviour)
                && turn.compaction != CompactionState::Compacted(Trigger::Overflow)
            {
                return self.compaction_start(turn, Trigger::Overflow);
            }
            return self.attempts.retry(setup).unwrap_or_else(|failure| end(Outcome::Failed, Some(failure)));
        }
        if let Some(item) = preamble.iter().find(|item| !self.conversation.has_preamble_item(item)) {
            return add(item.clone());
        }
        if let Some(decision) = self.start_hook(turn, view).or_else(|| self.notes.front().cloned().map(add)) {
            return decision;
        }
        if let Some(message) = self.inbox.front() {
            let hook = (message.origin == Origin::User).then(|| self.prompt_hook(turn, message, view));
            return hook.flatten().unwrap_or_else(|| add(message.clone()));
        }
        if turn.phase == TurnPhase::Answered {
            return match schema.as_ref().and_then(|schema| schema.mismatch(&layout::final_answer(&turn.output))) {
                None => self.stop_hook(turn, view).unwrap_or_else(|| end(Outcome::Completed, None)),
                Some(mismatch) if turn.corrected => {
                    let message = format!("the second answer does not fit the output schema either: {mismatch}");
                    end(Outcome::Failed, Some(Failure::new(FailureKind::Other, message)))
                }
                Some(mismatch) => add(Item::message(Role::User, Origin::Notice, &schema::correction(&mismatch), &[])),
            };
        }
        self.request_or_compact(turn, config)
    }

    fn compaction_start(&self, turn: &Turn, trigger: Trigger) -> Event {
        build!(Event::CompactionStarted { thread: self.id, turn: Some(turn.id), trigger })
    }

    /// Sends the next request, unless the turn has reached a limit or the context must be compacted first.
    fn request_or_compact(&self, turn: &Turn, Config { setup, envelope, .. }: &Config) -> Event {
        let settings = &setup.settings;
        let limit = |message: String| turn.end_event(Outcome::Failed, Some(Failure::new(FailureKind::Limit, message)));
        if let Some(max) = settings.max_turn_steps.filter(|max| turn.steps >= *max) {
            return limit(format!("the turn reached max_turn_steps = {max}"));
        }
        if let Some(max) = settings.max_turn_tokens.filter(|max| turn.tokens >= *max) {
            return limit(format!("the turn used {} tokens, and max_turn_tokens = {max}", turn.tokens));
        }
        let size = self.conversation.tokens(&envelope.0);
        match settings.compaction_limit().filter(|max| size >= *max && self.conversation.has_history()) {
            Some(max) if turn.compaction != CompactionState::Untouched => limit(format!(
                "compaction freed too little: the context still has about {size} tokens, and the limit is {max}. \
                 Raise the limit, or shorten the instructions or the prompt"
            )),
            Some(_) => self.compaction_start(turn, Trigger::Limit),
            None => self.attempts.start_event(Owner::Turn(turn.id), self.conversation.request(setup, envelope)),
        }
    }

    pub(super) fn effects(&self, record: &Record) -> Vec<Effect> {
        let Some(view) = self.view(self) else { return Vec::new() };
        let name = view.setup.agent_name();
        let effect = match &record.event {
            Event::TurnStarted { thread, .. } if *thread == self.id => return self.calls.repeat_questions(&view),
            Event::HookStarted { .. } if self.hooks.running() == Some(record.seq) => hooks::effect(record, &view, None),
            _ => self.attempts.effect(record, &self.conversation, &view.setup.settings, name),
        };
        effect.or_else(|| self.calls.effect(record, &view)).into_iter().collect()
    }
}
