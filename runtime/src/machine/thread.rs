//! One thread's turn loop.
//!
//! A turn settles the calls of the last response, adds what is new to the context, compacts it if it is too large,
//! and asks the model again. It ends when the model has answered without a call and no input is waiting.

use std::collections::VecDeque;

use rollbook_trace::event::{
    Event, Failure, FailureKind, InferenceStatus, Item, ItemKind, Origin, Outcome, Owner, Record, Response, Role,
    Trigger, Verdict,
};
use rollbook_trace::{CompactionId, InferenceId, Payload, Seq, ThreadId, TurnId};

use super::Setup;
use super::calls::Calls;
use super::compaction::Compaction;
use super::conversation::Conversation;
use super::preamble::{self, INTERRUPTED};
use super::retry::Step;
use crate::driver::Effect;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Thread {
    id: ThreadId,
    session: String,
    /// Absent from a start or resume until its settings arrive. Nothing is decided without it.
    ready: Option<Ready>,
    conversation: Conversation,
    pub(super) calls: Calls,
    /// Messages that have not joined the context yet.
    inbox: VecDeque<Payload>,
    /// Whether input has arrived that should start a turn. What an earlier turn left in the inbox starts none.
    woken: bool,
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
}

#[derive(Debug, Clone, Default, PartialEq)]
struct Turn {
    id: TurnId,
    /// The position of its first item.
    first_item: u32,
    steps: u64,
    tokens: u64,
    /// The model's last response had no call, and nobody has spoken since.
    answered: bool,
    /// The model has been told that the turn was interrupted.
    told: bool,
    /// Why the context was compacted since the last completed step.
    compacted: Option<Trigger>,
    /// The provider counted the first request after a compaction as still over the limit.
    still_full: bool,
    error: Option<Failure>,
}

impl Thread {
    pub(super) fn new(id: ThreadId, session: String) -> Self {
        let (conversation, calls, inbox, step) = Default::default();
        Self {
            id,
            session,
            ready: None,
            conversation,
            calls,
            inbox,
            woken: false,
            turn: None,
            compaction: None,
            step,
            interrupted: false,
        }
    }

    /// The process died, and with it the turn and whatever was running.
    pub(super) fn resume(&mut self) {
        (self.ready, self.turn, self.compaction, self.step, self.woken) = (None, None, None, Step::default(), false);
        self.calls.resume(std::mem::take(&mut self.interrupted));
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
        ];
        own.contains(&Some(object)) || self.calls.knows(object)
    }

    pub(super) fn open_effects(&self) -> impl Iterator<Item = Seq> {
        self.step.open_effect().into_iter().chain(self.calls.open_effects())
    }

    pub(super) fn unwanted_effects(&self) -> impl Iterator<Item = Seq> {
        self.open_effects().filter(|_| self.interrupted).chain(self.calls.unwanted_effects())
    }

    pub(super) fn apply(&mut self, record: &Record) -> Result<(), String> {
        if let Event::Configured { settings, .. } = &record.event {
            let setup = Setup::from_event(settings)?;
            self.conversation.reconfigured();
            self.calls.reconfigured(&setup);
            let preamble = preamble::items(&setup, &self.conversation);
            self.ready = Some(Ready { envelope: setup.envelope(&self.session, false), preamble, setup });
            return Ok(());
        }
        let busy = self.is_busy();
        let Ready { setup, .. } = self.ready.as_mut().ok_or("the thread has no settings yet")?;
        match &record.event {
            Event::InputReceived { message, .. } => {
                self.inbox.push_back(message.clone());
                self.woken = true;
            }
            Event::InterruptRequested { .. } => self.interrupt(busy),
            Event::TurnStarted { .. } => {
                self.turn =
                    Some(Turn { id: TurnId(record.seq), first_item: self.conversation.added(), ..Turn::default() });
            }
            Event::TurnEnded { .. } => {
                (self.turn, self.step, self.woken, self.interrupted) = (None, Step::default(), false, false);
                self.calls.end_turn();
            }
            Event::ItemAdded { item, .. } => self.add(item),
            Event::InferenceStarted { owner, request, .. } => {
                let request = request.as_ref().ok_or("it has no request")?;
                self.conversation.sent(InferenceId(record.seq), request, matches!(owner, Owner::Turn(_)))?;
                self.step.start(InferenceId(record.seq));
            }
            Event::InferenceFinished { inference, response, exchange } => {
                self.step.finish(*inference, response, exchange.as_deref(), record)?;
                self.answered(*inference, response);
            }
            Event::RetryScheduled { .. } | Event::RetryDue { .. } => self.step.pause(&record.event)?,
            Event::CompactionStarted { trigger, turn, .. } => {
                if *trigger == Trigger::Manual && (busy || !self.calls.is_empty() || turn.is_some()) {
                    return Err("a compaction is asked for while the thread is at work".into());
                }
                (self.compaction, self.step) =
                    (Some(Compaction::new(CompactionId(record.seq), *trigger)), Step::default());
            }
            Event::CompactionFinished { keep, summary, error, .. } => {
                let trigger = self.compaction.take().map(|compaction| compaction.trigger);
                self.step = Step::default();
                if error.is_none() {
                    self.conversation.replace(keep, summary);
                }
                match &mut self.turn {
                    Some(turn) => (turn.compacted, turn.error) = (trigger, error.clone()),
                    None => self.interrupted = false,
                }
            }
            event => {
                self.calls.apply(record, setup, self.turn.is_some())?;
                if matches!(event, Event::ApprovalResolved { verdict: Verdict::Aborted, .. }) {
                    self.interrupt(busy);
                }
            }
        }
        Ok(())
    }

    fn interrupt(&mut self, busy: bool) {
        self.interrupted = busy;
        self.calls.interrupt();
    }

    fn add(&mut self, item: &Item) {
        match (item.origin, &mut self.turn) {
            (Origin::User, turn) => {
                self.inbox.pop_front();
                turn.iter_mut().for_each(|turn| turn.answered = false);
            }
            (Origin::Tool(call), _) => self.calls.delivered(call),
            (Origin::Notice, Some(turn)) => turn.told = true,
            _ => {}
        }
        self.conversation.push(item.clone());
    }

    fn answered(&mut self, inference: InferenceId, response: &Response) {
        if let Some(turn) = &mut self.turn {
            turn.tokens = turn.tokens.saturating_add(response.usage.unwrap_or_default().total());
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
        let over_limit = response
            .usage
            .zip(ready.setup.settings.compaction_limit())
            .is_some_and(|(usage, limit)| usage.input >= limit);
        (turn.steps, turn.answered, turn.still_full) =
            (turn.steps + 1, self.calls.is_empty(), turn.compacted.take().is_some() && over_limit);
    }

    pub(super) fn next_decision(&self) -> Option<Event> {
        let ready = self.ready.as_ref()?;
        if let Some(decision) = self.calls.next_decision(self.id, &ready.setup, self.turn.is_some(), self.interrupted) {
            return Some(decision);
        }
        if self.step.is_waiting(self.interrupted) {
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
            return Some(compaction.next_decision(&view, &self.step, &self.calls.memo, self.interrupted));
        }
        match &self.turn {
            None => self.woken.then_some(Event::TurnStarted { thread: self.id }),
            Some(_) if !self.calls.is_empty() => None,
            Some(turn) => match self.continue_turn(turn, ready) {
                Event::TurnEnded { .. } if self.calls.has_live_cells() => self.calls.stop_cell(),
                decision => Some(decision),
            },
        }
    }

    fn continue_turn(&self, turn: &Turn, Ready { setup, envelope, preamble }: &Ready) -> Event {
        let settings = &setup.settings;
        let add = |item| Event::ItemAdded { thread: self.id, item };
        let end = |outcome, error| Event::TurnEnded { turn: turn.id, outcome, error };
        let compact = |trigger| Event::CompactionStarted { thread: self.id, turn: Some(turn.id), trigger };
        let limit = |message: String| end(Outcome::Failed, Some(Failure::new(FailureKind::Limit, message)));
        if self.interrupted {
            return if turn.told {
                end(Outcome::Interrupted, None)
            } else {
                add(Item::message(Role::User, Origin::Notice, INTERRUPTED, &[]))
            };
        }
        if turn.error.is_some() {
            return end(Outcome::Failed, turn.error.clone());
        }
        if let Some(failure) = self.step.failure() {
            if failure.kind == FailureKind::ContextOverflow && turn.compacted != Some(Trigger::Overflow) {
                return compact(Trigger::Overflow);
            }
            return self.step.retry(settings).unwrap_or_else(|failure| end(Outcome::Failed, Some(failure)));
        }
        if let Some(item) = preamble.iter().find(|item| !self.conversation.has_told(item)) {
            return add(item.clone());
        }
        if let Some(message) = self.inbox.front() {
            return add(Item { kind: ItemKind::Message(Role::User), origin: Origin::User, json: message.clone() });
        }
        if turn.answered {
            return end(Outcome::Completed, None);
        }
        if let Some(most) = settings.max_turn_steps.filter(|most| turn.steps >= *most) {
            return limit(format!("the turn reached max_turn_steps = {most}"));
        }
        if let Some(most) = settings.max_turn_tokens.filter(|most| turn.tokens >= *most) {
            return limit(format!("the turn used {} tokens, and max_turn_tokens = {most}", turn.tokens));
        }
        let size = self.conversation.tokens(&envelope.0);
        match settings.compaction_limit().filter(|most| size >= *most && self.conversation.has_history()) {
            Some(most) if turn.compacted.is_some() || turn.still_full => limit(format!(
                "compaction freed too little: the context still has about {size} tokens, and the limit is {most}. \
                 Raise the limit, or shorten the instructions or the prompt"
            )),
            Some(_) => compact(Trigger::Limit),
            None => {
                let request = self.conversation.request(settings, envelope);
                Event::InferenceStarted {
                    owner: Owner::Turn(turn.id),
                    attempt: self.step.attempt(),
                    request: Some(request.into()),
                }
            }
        }
    }

    pub(super) fn effects(&self, record: &Record) -> Vec<Effect> {
        let Some(Ready { setup, .. }) = &self.ready else { return Vec::new() };
        match &record.event {
            Event::InferenceStarted { request: Some(request), .. } if self.knows(record.seq) => {
                let outgoing = self.conversation.outgoing(setup.settings.wire_api, request);
                vec![Effect::Infer {
                    inference: InferenceId(record.seq),
                    request: outgoing,
                    idle_timeout_ms: setup.settings.stream_idle_timeout_ms,
                }]
            }
            Event::RetryScheduled { inference, delay_ms } if self.knows(inference.0) => {
                vec![Effect::Pause { inference: *inference, delay_ms: *delay_ms }]
            }
            Event::TurnStarted { thread } if *thread == self.id => self.calls.questions_again(setup),
            _ => self.calls.effect(record, setup).into_iter().collect(),
        }
    }
}
