//! One thread's turn loop.
//!
//! A turn settles the calls of the last response, adds what is new to the context, compacts it if it is too large,
//! and asks the model again. It ends when the model has answered without a call and no input is waiting. An answer that
//! does not fit the output schema goes back to the model once in a turn, and the next such answer fails the turn.

mod hooked;

use std::collections::VecDeque;

use rollbook_core::event::{
    Event, Failure, FailureKind, HookOwner, HookPoint, InferenceStatus, Item, ItemKind, Origin, Outcome, Owner, Record,
    Response, Role, Trigger,
};
use rollbook_core::{CompactionId, InferenceId, Payload, Seq, ThreadId, TurnId, build};

use super::Scene;
use super::calls::Calls;
use super::compaction::Compaction;
use super::conversation::Conversation;
use super::hooks::{self, Hooks};
use super::preamble::{self, INTERRUPTED};
use super::retry::Step;
use crate::schema::{self, OutputSchema};
use crate::{Behaviour, Effect, Setup, layout};

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Thread {
    id: ThreadId,
    session: String,
    /// Absent from a start or resume until its settings arrive. Nothing is decided without it.
    ready: Option<Ready>,
    conversation: Conversation,
    pub(super) calls: Calls,
    /// Messages that have not joined the context yet.
    inbox: VecDeque<Item>,
    /// What hooks have for the model.
    notes: VecDeque<Item>,
    hooks: Hooks,
    /// Why the hooks for the start of a session run next, in their own words.
    source: &'static str,
    /// Whether input has arrived that should start a turn. What an earlier turn left in the inbox starts none.
    woken: bool,
    /// A parent's message came during the turn. It gets a turn of its own if this one ends without it.
    follow_up: bool,
    turn: Option<Turn>,
    compaction: Option<Compaction>,
    step: Step,
    interrupted: bool,
}

/// A setup, and what follows from it alone.
#[derive(Debug, Clone, PartialEq)]
struct Ready {
    setup: Setup,
    envelope: (Payload, Payload),
    preamble: Vec<Item>,
    schema: Option<OutputSchema>,
}

#[derive(Debug, Clone, Default, PartialEq)]
struct Turn {
    pub id: TurnId,
    /// The position of its first item.
    first_item: u32,
    steps: u64,
    tokens: u64,
    phase: TurnPhase,
    /// The items of the model's last response.
    output: Vec<Item>,
    /// How often a hook has sent the model back to work.
    returns: u32,
    /// The model has been told that an answer did not fit the output schema.
    corrected: bool,
    room: Room,
    pub error: Option<Failure>,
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
enum Room {
    #[default]
    Untouched,
    /// The context was compacted since the last completed step.
    Compacted(Trigger),
    /// The provider counted the first request after a compaction as still over the limit.
    StillFull,
}

impl Turn {
    fn spend(&mut self, response: &Response) {
        self.tokens = self.tokens.saturating_add(response.usage.unwrap_or_default().total());
    }
}

impl Thread {
    pub(super) fn new(id: ThreadId, session: String) -> Self {
        Self {
            id,
            session,
            ready: None,
            conversation: Default::default(),
            calls: Default::default(),
            inbox: Default::default(),
            notes: Default::default(),
            hooks: Default::default(),
            source: "startup",
            woken: false,
            follow_up: false,
            turn: None,
            compaction: None,
            step: Default::default(),
            interrupted: false,
        }
    }

    /// The process died, and with it the turn and whatever was running.
    pub(super) fn resume(&mut self) {
        self.ready = None;
        self.turn = None;
        self.compaction = None;
        self.step = Step::default();
        self.woken = false;
        self.hooks = Hooks::default();
        self.source = "resume";
        self.follow_up = false;
        self.calls.resume(std::mem::take(&mut self.interrupted));
    }

    /// It is a fork's now. Its turn may go on, once it has this machine's settings, whose hooks have seen nothing yet.
    pub(super) fn fork(&mut self) {
        if self.ready.take().is_some() {
            self.hooks = Hooks::default();
            self.source = "resume";
        }
        self.calls.fork();
    }

    /// Takes another agent's conversation.
    pub(super) fn carry(&mut self, history: &[Item]) {
        history.iter().for_each(|item| self.conversation.push(item.clone()));
    }

    /// The resume that follows is to keep none of its calls waiting.
    pub(super) fn give_up(&mut self) {
        self.interrupted = true;
    }

    pub(super) fn setup(&self) -> Option<&Setup> {
        self.ready.as_ref().map(|ready| &ready.setup)
    }

    pub(super) fn is_stopping_a_turn(&self) -> bool {
        self.interrupted && self.turn.is_some()
    }

    /// The event that stops its work, unless it has none or is stopping.
    pub(super) fn interruption(&self) -> Option<Event> {
        (self.is_busy() && !self.interrupted).then_some(build!(Event::InterruptRequested { thread: self.id }))
    }

    pub(super) fn has_mail(&self) -> bool {
        !self.inbox.is_empty()
    }

    pub(super) fn has_follow_up(&self) -> bool {
        self.follow_up && self.has_mail()
    }

    /// What the model said last in this turn.
    pub(super) fn last_message(&self) -> String {
        self.turn.as_ref().map(|turn| layout::said(&turn.output)).unwrap_or_default()
    }

    /// Whether its `decision` is about an answer that does not fit the output schema.
    pub(super) fn rejects_answer(&self, decision: &Event) -> bool {
        let has_answer =
            self.turn.as_ref().is_some_and(|turn| turn.phase == TurnPhase::Answered && turn.error.is_none());
        let objects = match decision {
            Event::ItemAdded { item, .. } => item.origin == Origin::Notice,
            Event::TurnEnded { outcome, .. } => *outcome == Outcome::Failed,
            _ => false,
        };
        objects && has_answer && !self.interrupted && self.ready.as_ref().is_some_and(|ready| ready.schema.is_some())
    }

    /// Its parent speaks.
    pub(super) fn receive_task(&mut self, message: Payload, interrupts: bool) {
        self.inbox.push_back(Item::new(ItemKind::Message(Role::User), Origin::Agent, message));
        self.follow_up = self.is_busy();
        self.woken = true;
        if interrupts {
            self.interrupt();
        }
    }

    /// A child's result arrives, which starts no turn.
    pub(super) fn take_news(&mut self, item: Item) {
        self.inbox.push_back(item);
    }

    pub(super) fn has_work(&self) -> bool {
        self.turn.is_some() || self.woken
    }

    pub(super) fn is_busy(&self) -> bool {
        self.turn.is_some() || self.compaction.is_some()
    }

    pub(super) fn knows(&self, object: Seq) -> bool {
        let own = [
            Some(self.id.0),
            self.turn.as_ref().map(|turn| turn.id.0),
            self.compaction.as_ref().map(|it| it.id.0),
            self.step.inference(),
            self.hooks.running(),
        ];
        own.contains(&Some(object)) || self.calls.knows(object)
    }

    pub(super) fn open_effects(&self) -> impl Iterator<Item = Seq> {
        self.step.open_effect().into_iter().chain(self.hooks.running()).chain(self.calls.open_effects())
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
        if let Some(Ready { setup, .. }) = &self.ready {
            self.calls.settle(setup, self.turn.is_some(), self.interrupted);
        }
    }

    fn fold(&mut self, record: &Record, behaviour: Behaviour) -> Result<(), String> {
        if let Event::Configured { settings, .. } = &record.event {
            let setup = Setup { behaviour, ..Setup::from_event(settings)? };
            self.conversation.reconfigured();
            self.calls.reconfigured(&setup);
            let preamble = preamble::items(&setup, &self.conversation);
            let schema = setup.settings.output_schema.as_deref().filter(|_| behaviour >= Behaviour::V2);
            let schema = schema.map(OutputSchema::new).transpose().map_err(|why| format!("its output schema {why}"))?;
            self.ready = Some(Ready { envelope: setup.envelope(&self.session, false), preamble, schema, setup });
            return Ok(());
        }
        // A fork's message comes before its settings, so that nothing is decided without it.
        if let Event::InputReceived { message, .. } = &record.event {
            let json = message.clone();
            self.inbox.push_back(Item::new(ItemKind::Message(Role::User), Origin::User, json));
            self.woken = true;
            return Ok(());
        }
        let busy = self.is_busy();
        let follow_up = self.has_follow_up();
        let is_own = |inference: &InferenceId| self.step.inference() == Some(inference.0);
        let Ready { setup, .. } = self.ready.as_mut().ok_or("the thread has no settings yet")?;
        match &record.event {
            Event::InterruptRequested { .. } => self.interrupt(),
            Event::TurnStarted { .. } => {
                self.turn =
                    Some(Turn { id: TurnId(record.seq), first_item: self.conversation.added(), ..Turn::default() });
            }
            Event::TurnEnded { .. } => {
                self.turn = None;
                self.step = Step::default();
                self.woken = follow_up;
                self.interrupted = false;
                self.follow_up = false;
                self.calls.end_turn();
            }
            Event::ItemAdded { item, .. } => self.add(item),
            Event::InferenceStarted { owner: owner @ (Owner::Turn(_) | Owner::Compaction(_)), request, .. } => {
                let request = request.as_ref().ok_or("it has no request")?;
                self.conversation.sent(InferenceId(record.seq), request, matches!(owner, Owner::Turn(_)))?;
                self.step.start(InferenceId(record.seq));
            }
            Event::InferenceFinished { inference, response, exchange, .. } if is_own(inference) => {
                self.step.finish(*inference, response, exchange.as_deref(), record)?;
                self.answered(*inference, response);
            }
            Event::RetryScheduled { inference, .. } | Event::RetryDue { inference, .. } if is_own(inference) => {
                self.step.pause(&record.event)?
            }
            Event::HookStarted { owner: HookOwner::Turn(_) | HookOwner::Compaction(_), point, handler, .. } => {
                self.hooks.start(record.seq, *point, handler);
            }
            Event::HookFinished { hook, result, .. } if self.hooks.running() == Some(hook.0) => {
                self.hooked(*hook, result)?
            }
            Event::CompactionStarted { trigger, turn, .. } => {
                if *trigger == Trigger::Manual && (busy || !self.calls.is_empty() || turn.is_some()) {
                    return Err("a compaction is asked for while the thread is at work".into());
                }
                self.compaction = Some(Compaction::new(CompactionId(record.seq), *trigger));
                self.step = Step::default();
                self.hooks.reached(HookPoint::PreCompact);
                self.hooks.reached(HookPoint::PostCompact);
            }
            Event::CompactionFinished { keep, summary, error, .. } => {
                let trigger = self.compaction.take().map(|compaction| compaction.trigger);
                self.step = Step::default();
                if error.is_none() {
                    self.conversation.replace(keep, summary);
                    // What those hooks told the model is gone.
                    self.source = "compact";
                    self.hooks.reached(HookPoint::SessionStart);
                }
                match &mut self.turn {
                    Some(turn) => {
                        turn.room = trigger.map_or(turn.room, Room::Compacted);
                        turn.error = error.clone();
                    }
                    None => self.interrupted = false,
                }
            }
            event => {
                self.notes.extend(self.calls.apply(record, setup)?);
                if let (Event::InferenceFinished { response, .. }, Some(turn)) = (event, &mut self.turn) {
                    turn.spend(response);
                }
            }
        }
        Ok(())
    }

    pub(super) fn interrupt(&mut self) {
        self.interrupted = self.is_busy();
        self.calls.interrupt();
        self.settle();
    }

    fn add(&mut self, item: &Item) {
        match (item.origin, &mut self.turn) {
            (Origin::User | Origin::Agent, turn) => {
                self.inbox.pop_front();
                self.hooks.reached(HookPoint::UserPromptSubmit);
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
        self.conversation.push(item.clone());
    }

    fn answered(&mut self, inference: InferenceId, response: &Response) {
        if let Some(turn) = &mut self.turn {
            turn.spend(response);
        }
        if let Some(compaction) = &mut self.compaction {
            return compaction.answered(response, &mut self.step);
        }
        let (Some(turn), Some(ready), InferenceStatus::Completed) = (&mut self.turn, &self.ready, response.status)
        else {
            return;
        };
        response.output.iter().for_each(|item| self.conversation.push(item.clone()));
        self.conversation.measured(response.usage);
        self.calls.receive(inference, &response.output);
        self.hooks.reached(HookPoint::Stop);
        turn.output.clone_from(&response.output);
        let over_limit = response
            .usage
            .zip(ready.setup.settings.compaction_limit())
            .is_some_and(|(usage, limit)| usage.input >= limit);
        turn.steps += 1;
        turn.phase = if self.calls.is_empty() { TurnPhase::Answered } else { TurnPhase::Working };
        turn.room =
            if over_limit && matches!(turn.room, Room::Compacted(_)) { Room::StillFull } else { Room::Untouched };
    }

    fn scene<'a>(&'a self, root: &'a Self) -> Option<Scene<'a>> {
        Some(Scene {
            session: &self.session,
            thread: self.id,
            turn: self.turn.as_ref().map(|turn| turn.id),
            setup: self.setup()?,
            interrupted: self.interrupted,
            own: &self.conversation,
            root: &root.conversation,
        })
    }

    /// What it would do next, were it not for any sub-agents that it has.
    pub(super) fn next_decision(&self, root: &Self) -> Option<Event> {
        let ready = self.ready.as_ref()?;
        let scene = &self.scene(root)?;
        if let Some(decision) = self.calls.next_decision(scene) {
            return Some(decision);
        }
        if self.step.is_waiting(self.interrupted) || self.hooks.running().is_some() {
            return None;
        }
        if let Some(compaction) = &self.compaction {
            let first_item = self.turn.as_ref().map(|turn| turn.first_item);
            let view = super::compaction::View {
                setup: &ready.setup,
                session: &self.session,
                conversation: &self.conversation,
                first_item,
            };
            let decision = compaction.next_decision(&view, &self.step, &self.calls.memo, self.interrupted);
            return self.compaction_hook(compaction, &decision, scene).or(Some(decision));
        }
        match &self.turn {
            None => self.woken.then_some(build!(Event::TurnStarted { thread: self.id })),
            Some(_) if !self.calls.is_empty() => None,
            Some(turn) => match self.continue_turn(turn, ready, scene) {
                Event::TurnEnded { .. } if self.calls.has_live_cells() => self.calls.stop_cell(),
                decision => Some(decision),
            },
        }
    }

    fn continue_turn(&self, turn: &Turn, ready: &Ready, scene: &Scene<'_>) -> Event {
        let Ready { setup, envelope, preamble, schema } = ready;
        let settings = &setup.settings;
        let add = |item| build!(Event::ItemAdded { thread: self.id, item });
        let end = |outcome, error| build!(Event::TurnEnded { turn: turn.id, outcome, error });
        let compact = |trigger| build!(Event::CompactionStarted { thread: self.id, turn: Some(turn.id), trigger });
        let limit = |message: String| end(Outcome::Failed, Some(Failure::new(FailureKind::Limit, message)));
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
        if let Some(failure) = self.step.failure() {
            if failure.kind == FailureKind::ContextOverflow && turn.room != Room::Compacted(Trigger::Overflow) {
                return compact(Trigger::Overflow);
            }
            return self.step.retry(settings).unwrap_or_else(|failure| end(Outcome::Failed, Some(failure)));
        }
        if let Some(item) = preamble.iter().find(|item| !self.conversation.has_told(item)) {
            return add(item.clone());
        }
        if let Some(decision) = self.start_hook(turn, scene).or_else(|| self.notes.front().cloned().map(add)) {
            return decision;
        }
        if let Some(message) = self.inbox.front() {
            let hook = (message.origin == Origin::User).then(|| self.prompt_hook(turn, message, scene));
            return hook.flatten().unwrap_or_else(|| add(message.clone()));
        }
        if turn.phase == TurnPhase::Answered {
            return match schema.as_ref().and_then(|schema| schema.misfit(&layout::final_answer(&turn.output))) {
                None => self.stop_hook(turn, scene).unwrap_or_else(|| end(Outcome::Completed, None)),
                Some(misfit) if turn.corrected => {
                    let message = format!("the second answer does not fit the output schema either: {misfit}");
                    end(Outcome::Failed, Some(Failure::new(FailureKind::Other, message)))
                }
                Some(misfit) => add(Item::message(Role::User, Origin::Notice, &schema::correction(&misfit), &[])),
            };
        }
        if let Some(most) = settings.max_turn_steps.filter(|most| turn.steps >= *most) {
            return limit(format!("the turn reached max_turn_steps = {most}"));
        }
        if let Some(most) = settings.max_turn_tokens.filter(|most| turn.tokens >= *most) {
            return limit(format!("the turn used {} tokens, and max_turn_tokens = {most}", turn.tokens));
        }
        let size = self.conversation.tokens(&envelope.0);
        match settings.compaction_limit().filter(|most| size >= *most && self.conversation.has_history()) {
            Some(most) if turn.room != Room::Untouched => limit(format!(
                "compaction freed too little: the context still has about {size} tokens, and the limit is {most}. \
                 Raise the limit, or shorten the instructions or the prompt"
            )),
            Some(_) => compact(Trigger::Limit),
            None => {
                let request = self.conversation.request(settings, envelope);
                build!(Event::InferenceStarted {
                    owner: Owner::Turn(turn.id),
                    attempt: self.step.attempt(),
                    request: Some(request.into()),
                })
            }
        }
    }

    pub(super) fn effects(&self, record: &Record) -> Vec<Effect> {
        let Some(scene) = self.scene(self) else { return Vec::new() };
        let name = scene.setup.delegate.as_ref().map(|delegate| delegate.name.as_str());
        let effect = match &record.event {
            Event::TurnStarted { thread, .. } if *thread == self.id => return self.calls.questions_again(&scene),
            Event::HookStarted { .. } if self.hooks.running() == Some(record.seq) => {
                hooks::effect(record, &scene, None)
            }
            _ => self.step.effect(record, &self.conversation, &scene.setup.settings, name),
        };
        effect.or_else(|| self.calls.effect(record, &scene)).into_iter().collect()
    }
}
