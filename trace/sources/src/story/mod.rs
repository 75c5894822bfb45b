//! What Claude Code, pi and ATIF have in common: threads of prompts, whole replies and results, with no record of
//! turns or requests. A format lists each thread's [`Step`]s, and this module derives the events.

mod context;
mod turn_builder;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use rollbook_core::event::{CallResult, Gap, InferenceStatus, Item, ItemKind, Outcome, Response, Settings, Trigger};
use rollbook_core::{Payload, ThreadId, Timestamp, build};

use self::turn_builder::TurnBuilder;
use super::{At, Derived};

/// A session, before its events are derived.
pub(super) struct Story {
    pub(super) id: String,
    pub(super) agent: String,
    pub(super) version: String,
    pub(super) forked_from: Option<String>,
    pub(super) not_recorded: Vec<Gap>,
    /// The first is the root.
    pub(super) threads: Vec<Thread>,
}

pub(super) struct Thread {
    pub(super) at: At,
    pub(super) name: Option<String>,
    pub(super) settings: Settings,
    pub(super) spawn: Option<Spawn>,
    /// How a turn ended that the steps leave open, where that is known from elsewhere.
    pub(super) ending: Option<Outcome>,
    pub(super) steps: Vec<Step>,
}

impl Thread {
    pub(super) fn new(at: At, settings: Settings, steps: Vec<Step>) -> Self {
        Self { at, name: None, settings, spawn: None, ending: None, steps }
    }
}

/// The step of another thread that started a thread, and the call in it.
pub(crate) struct Spawn {
    pub(super) thread: usize,
    pub(super) step: usize,
    pub(super) call_id: Option<String>,
}

pub(super) struct Step {
    pub(super) at: At,
    /// False for a copy of work that is counted elsewhere, and is only history here.
    pub(super) own: bool,
    pub(super) body: Body,
}

pub(crate) enum Body {
    /// A message to the model. One from a person or another agent starts a turn, unless it joins a running one.
    Input(Item),
    Reply(Box<Reply>),
    Answer(Box<Answer>),
    /// A person stopped the turn.
    Interrupt,
    /// The calls that have no result will get none, and the agent does not send them again.
    Abandon,
    /// The context goes back to what it was after this step, or to nothing.
    Rewind(Option<usize>),
    Compaction(Box<Compaction>),
    /// The outputs of these calls leave the context.
    Clear(Vec<String>),
    Unknown(String),
}

/// One attempt at a request.
pub(super) struct Reply {
    pub(super) parts: Vec<Part>,
    pub(super) response: Response,
    /// Where and when it ended.
    pub(super) last: At,
    pub(super) model: Option<String>,
    pub(super) provider: Option<String>,
    /// It was written only in part, so its having no call does not show that the turn is over.
    pub(super) partial: bool,
    /// The pause before a failed attempt was repeated.
    pub(super) retry_ms: Option<u64>,
}

impl Reply {
    pub(super) fn new(last: At, response: Response) -> Self {
        Self { parts: Vec::new(), response, last, model: None, provider: None, partial: false, retry_ms: None }
    }

    pub(super) fn call_ids(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| if let ItemKind::Call(id) = &part.kind { Some(id.as_str()) } else { None })
    }

    fn completed(&self) -> bool {
        self.response.status == InferenceStatus::Completed
    }
}

/// One block of a reply.
pub(super) struct Part {
    pub(super) at: At,
    pub(super) kind: ItemKind,
    pub(super) json: Payload,
    pub(super) call: Option<Box<Request>>,
}

/// What a call asks for.
pub(super) struct Request {
    pub(super) name: String,
    pub(super) input: Payload,
    pub(super) command: Option<Payload>,
    /// The file that it writes, if it succeeds.
    pub(super) writes: Option<String>,
}

/// A call's result.
pub(crate) struct Answer {
    pub(super) call_id: String,
    pub(super) json: Payload,
    pub(super) result: CallResult,
    /// If the call is a command and succeeded, its exit status was 0.
    pub(super) implies_zero: bool,
    /// The file that the call wrote is new.
    pub(super) created: bool,
}

pub(super) struct Compaction {
    pub(super) trigger: Trigger,
    pub(super) summary: Option<Payload>,
    /// What the context has from this step on is kept, after the summary.
    pub(super) keep_from: Option<usize>,
    /// The requests for the summary.
    pub(super) requests: Vec<Reply>,
}

impl Story {
    /// Derives the events. Threads ran at once, so their steps are merged by time; a child waits for its spawn.
    pub(super) fn tell(self, out: &mut Derived) {
        let Self { id, agent, version, forked_from, not_recorded, threads } = self;
        let Some(root) = threads.first() else { return };
        let marks_ends = !not_recorded.contains(&Gap::TurnEnds);
        out.stream();
        out.push(
            root.at,
            build!(Event::SessionStarted { id, agent, version, behaviour: None, forked_from, not_recorded }),
        );

        let mut waiting: HashMap<(usize, usize), Vec<usize>> = HashMap::new();
        let mut queue = Queue::default();
        queue.push(0, None);
        for (index, thread) in threads.iter().enumerate().skip(1) {
            match &thread.spawn {
                Some(spawn) => waiting.entry((spawn.thread, spawn.step)).or_default().push(index),
                None => queue.push(index, Some(thread.at.time.unwrap_or(Timestamp(i64::MAX)))),
            }
        }
        let mut turn_builders: Vec<_> =
            threads.into_iter().map(|thread| TurnBuilder::new(thread, marks_ends)).collect();
        // Threads that claim to have spawned each other are told last, as the root's.
        let mut unstarted = 1..turn_builders.len();
        while let Some((index, now)) =
            queue.pop().or_else(|| Some((unstarted.find(|index| turn_builders[*index].id().is_none())?, None)))
        {
            if turn_builders[index].id().is_none() {
                let (parent, call) = parentage(&turn_builders, index);
                turn_builders[index].start(parent, call, out);
            } else if let Some(step) = turn_builders[index].step(out) {
                for child in waiting.remove(&(index, step)).unwrap_or_default() {
                    queue.push(child, now);
                }
            } else {
                continue;
            }
            queue.push(index, now.max(turn_builders[index].next_time()));
        }
    }
}

fn parentage(turn_builders: &[TurnBuilder], child: usize) -> (Option<ThreadId>, Option<rollbook_core::CallId>) {
    let known = turn_builders[child].spawn().and_then(|spawn| {
        let parent = turn_builders.get(spawn.thread)?;
        Some((Some(parent.id()?), spawn.call_id.as_deref().and_then(|call_id| parent.call(call_id))))
    });
    known.unwrap_or((turn_builders[0].id(), None))
}

/// Threads by the time of their next step. Where times are equal or missing, a child goes before its parent.
#[derive(Default)]
struct Queue(BinaryHeap<Reverse<(Option<Timestamp>, bool, usize)>>);

impl Queue {
    fn push(&mut self, thread: usize, time: Option<Timestamp>) {
        self.0.push(Reverse((time, thread == 0, thread)));
    }

    fn pop(&mut self) -> Option<(usize, Option<Timestamp>)> {
        self.0.pop().map(|Reverse((time, _, thread))| (thread, time))
    }
}
