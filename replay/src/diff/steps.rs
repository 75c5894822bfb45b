//! A session as threads of turns of steps, with the keys by which those are aligned.

use std::collections::{BTreeMap, HashSet};

use rollbook_trace::event::{Event, InferenceStatus, Item, ItemKind, Origin, Owner};
use rollbook_trace::{Call, Compaction, Inference, InferenceId, Seq, ThreadId, Turn, TurnId};
use serde_json::Value;

use super::align::{Keys, key};
use super::change::{parse, sorted};
use super::request::{cause_of_topic, topic};
use super::side::Side;
use crate::Cause;
use crate::compare::cause_of_item;

/// A turn, with what came between it and the turn before; or what came after a thread's last turn.
#[derive(Default)]
pub(super) struct Stretch<'a> {
    pub(super) turn: Option<&'a Turn>,
    pub(super) steps: Vec<Step<'a>>,
    pub(super) keys: Vec<Keys>,
    /// The event that ends the turn, or else starts the next.
    pub(super) end: Option<Seq>,
}

pub(super) enum Step<'a> {
    Input(Input),
    Request(Request<'a>),
    Compaction(&'a Compaction),
    /// The context was cut back to this many earlier items.
    Rollback(Seq, usize),
}

/// Something that the model was told, other than a call's result.
pub(super) struct Input {
    pub(super) seq: Seq,
    pub(super) cause: Cause,
    /// Whether the agent wrote it to set the scene.
    pub(super) is_preamble: bool,
    pub(super) subject: String,
    pub(super) said: Value,
}

pub(super) struct Request<'a> {
    pub(super) inference: &'a Inference,
    /// Whether it failed, and the same turn went on with another request.
    pub(super) retried: bool,
    pub(super) calls: Calls<'a>,
}

/// The calls of one response or one code cell.
#[derive(Default)]
pub(super) struct Calls<'a> {
    pub(super) list: Vec<&'a Call>,
    pub(super) keys: Vec<Keys>,
}

impl<'a> Calls<'a> {
    pub(super) fn new(side: &Side<'a>, list: Vec<&'a Call>) -> Self {
        let keys = |call: &&Call| {
            let command = call.command.as_ref().and_then(|command| command.bytes());
            let program = command.and_then(|command| command.split(|byte| *byte == b' ').next());
            [side.action(call), key(program.unwrap_or(call.name.as_bytes())), 0]
        };
        Self { keys: list.iter().map(keys).collect(), list }
    }
}

impl Step<'_> {
    pub(super) fn seq(&self) -> Seq {
        match self {
            Self::Input(input) => input.seq,
            Self::Request(request) => request.inference.id.0,
            Self::Compaction(compaction) => compaction.id.0,
            Self::Rollback(seq, _) => *seq,
        }
    }

    fn keys(&self, side: &Side<'_>) -> Keys {
        match self {
            Self::Input(Input { cause, subject, said, .. }) => {
                [key((cause, side.normal_value(said.clone(), true))), key((cause, subject)), key(cause)]
            }
            Self::Request(Request { inference, retried, calls }) => {
                let completed = inference.status == InferenceStatus::Completed;
                let by =
                    |level: usize| key((completed, retried, sorted(calls.keys.iter().map(|it| it[level]).collect())));
                [by(0), by(1), key(("request", retried))]
            }
            Self::Compaction(_) => [key("compaction"); 3],
            Self::Rollback(..) => [key("rollback"); 3],
        }
    }
}

impl Stretch<'_> {
    /// What the user, or a parent agent, asked.
    pub(super) fn prompt(&self) -> Option<&str> {
        let start = self.turn?.id.0;
        self.steps.iter().find_map(|step| match step {
            Step::Input(input) if input.cause == Cause::UserInput && input.seq > start => input.said.as_str(),
            _ => None,
        })
    }

    pub(super) fn own_keys(&self, side: &Side<'_>) -> Keys {
        let kind = key(self.turn.is_some());
        [key((kind, self.prompt().map(|prompt| side.normal(prompt)))), kind, kind]
    }
}

/// Each thread's stretches, in order.
pub(super) fn threads<'a>(side: &Side<'a>) -> BTreeMap<ThreadId, Vec<Stretch<'a>>> {
    let session = side.session;
    let mut threads: BTreeMap<_, Vec<Stretch<'a>>> = session.threads.keys().map(|id| (*id, Vec::new())).collect();
    let mut add = |thread: ThreadId, seq: Seq, turn: Option<&'a Turn>, step: Option<Step<'a>>| {
        let stretches = threads.entry(thread).or_default();
        if let Some(last) = stretches.last_mut().filter(|last| last.turn.is_some() && turn.is_some()) {
            last.end = last.end.or(Some(seq));
        }
        if stretches.last().is_none_or(|last| last.end.is_some_and(|end| end <= seq)) {
            stretches.push(Stretch::default());
        }
        let Some(last) = stretches.last_mut() else { return };
        if let Some(turn) = turn {
            (last.turn, last.end) = (Some(turn), turn.life.end);
        }
        if let Some(step) = step {
            last.keys.push(step.keys(side));
            last.steps.push(step);
        }
    };
    for record in side.trace.records() {
        let seq = record.seq;
        match &record.event {
            Event::TurnStarted { thread } => add(*thread, seq, session.turns.get(&TurnId(seq)), None),
            Event::ItemAdded { thread, item } => {
                inputs(side, seq, item).into_iter().for_each(|it| add(*thread, seq, None, Some(Step::Input(it))));
            }
            Event::InferenceStarted { owner: Owner::Turn(_), .. } => {
                let Some(inference) = session.inferences.get(&InferenceId(seq)) else { continue };
                let next = || side.requests_around(Some(inference.thread), seq)[1];
                let retried =
                    inference.status == InferenceStatus::Failed && next().is_some_and(|it| it.turn == inference.turn);
                let calls = Calls::new(side, side.calls_of(inference));
                add(inference.thread, seq, None, Some(Step::Request(Request { inference, retried, calls })));
            }
            Event::CompactionStarted { thread, .. } => {
                add(
                    *thread,
                    seq,
                    None,
                    session.compactions.get(&rollbook_trace::CompactionId(seq)).map(Step::Compaction),
                );
            }
            Event::ContextReplaced { thread, keep } => {
                add(*thread, seq, None, Some(Step::Rollback(seq, keep.iter().map(ExactSizeIterator::len).sum())));
            }
            _ => {}
        }
    }
    threads
}

/// The inputs in an item. An agent may put several topics into the parts of one message.
pub(super) fn inputs(side: &Side<'_>, seq: Seq, item: &Item) -> Vec<Input> {
    let is_preamble = match item.origin {
        Origin::Model(_) | Origin::Tool(_) => return Vec::new(),
        origin => matches!(origin, Origin::Environment | Origin::Instructions),
    };
    let parts = is_preamble.then(|| {
        let json = parse(side.trace.text(&item.json).as_bytes());
        let text = |part: &Value| part.get("text").cloned();
        json["content"].as_array()?.iter().map(text).collect::<Option<Vec<_>>>()
    });
    let input = |said: Value| {
        let topic = said.as_str().and_then(topic).filter(|_| item.origin != Origin::User);
        let cause = cause_of_topic(topic).unwrap_or_else(|| match &item.kind {
            ItemKind::Other(kind) if kind == "additional_tools" => Cause::Tools,
            _ if is_preamble => Cause::Instructions,
            _ => cause_of_item(item),
        });
        let subject = topic.unwrap_or(match item.origin {
            _ if cause == Cause::Tools => "tools",
            Origin::User => "prompt",
            Origin::Instructions => "project instructions",
            Origin::Environment => "instructions",
            Origin::Agent => "message from an agent",
            Origin::Summary => "summary",
            Origin::Carried => "earlier history",
            _ => "notice",
        });
        Input { seq, cause, is_preamble, subject: subject.to_owned(), said }
    };
    parts.flatten().unwrap_or_else(|| vec![side.said(&item.json)]).into_iter().map(input).collect()
}

/// Whether at least half of the words in two prompts are in both.
pub(super) fn are_alike(a: &str, b: &str) -> bool {
    let words = |text: &str| -> HashSet<String> {
        text.split(|it: char| !it.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
    };
    let (a, b) = (words(a), words(b));
    4 * a.intersection(&b).count() >= a.len() + b.len()
}
