//! A session as threads of turns of steps, with the keys by which those are aligned.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use rollbook_trace::event::{Event, InferenceStatus, Item, ItemKind, Origin, Owner, Record};
use rollbook_trace::{Call, Compaction, CompactionId, Inference, InferenceId, Seq, ThreadId, Turn, TurnId};
use serde_json::Value;

use super::align::{Keys, bits, key};
use super::change::{parse, sorted};
use super::side::Side;
use crate::Cause;
use crate::cause::topic;

/// The steps of a turn, including those since the previous turn. After a thread's last turn, the remaining steps.
#[derive(Default)]
pub(super) struct TurnSteps<'a> {
    pub(super) turn: Option<&'a Turn>,
    pub(super) steps: Vec<Step<'a>>,
    pub(super) keys: Vec<Keys>,
    /// The event that ends the turn, or else starts the next.
    pub(super) end: Option<Seq>,
}

pub(super) enum Step<'a> {
    Input(Input),
    Request(Request<'a>),
    Compaction(Compacted<'a>),
    /// The context was cut back to this many earlier items.
    Rollback(Seq, usize),
}

/// Any input to the model other than a call's result.
pub(super) struct Input {
    pub(super) seq: Seq,
    pub(super) cause: Cause,
    /// Whether the agent wrote it as instructions, or as a description of the environment.
    pub(super) is_preamble: bool,
    pub(super) subject: String,
    pub(super) content: Value,
}

pub(super) struct Request<'a> {
    pub(super) inference: &'a Inference,
    /// Whether it failed, and the same turn went on with another request.
    pub(super) retried: bool,
    pub(super) calls: Calls<'a>,
}

pub(super) struct Compacted<'a> {
    pub(super) compaction: &'a Compaction,
    /// How many items stayed in the context.
    pub(super) kept: usize,
    /// Its summary, and the inputs that were then repeated.
    pub(super) added: Vec<Input>,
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
            Keys::new(side.action(call), key(program.unwrap_or(call.name.as_bytes())), 0)
        };
        Self { keys: list.iter().map(keys).collect(), list }
    }
}

impl Step<'_> {
    pub(super) fn seq(&self) -> Seq {
        match self {
            Self::Input(input) => input.seq,
            Self::Request(request) => request.inference.id.0,
            Self::Compaction(it) => it.compaction.id.0,
            Self::Rollback(seq, _) => *seq,
        }
    }

    fn keys(&self, side: &Side<'_>) -> Keys {
        let plain = |kind: &str| Keys::new(key(kind), key(kind), key(kind));
        match self {
            Self::Input(Input { cause, subject, content, is_preamble, .. }) => {
                let topic = key((cause, subject));
                let exact = key((cause, side.normalised_value(content.clone(), true)));
                Keys::new(exact, topic, if *is_preamble { topic } else { key(cause) })
            }
            Self::Request(Request { inference, retried, calls }) => {
                let completed = inference.status == InferenceStatus::Completed;
                let by = |each: fn(&Keys) -> u64| key((completed, sorted(calls.keys.iter().map(each).collect())));
                let parts = bits(calls.keys.iter().map(|it| it.exact));
                Keys { exact: by(|it| it.exact), similar: by(|it| it.similar), kind: key(("request", retried)), parts }
            }
            Self::Compaction(_) => plain("compaction"),
            Self::Rollback(..) => plain("rollback"),
        }
    }
}

impl TurnSteps<'_> {
    /// The prompt from the user, or from a parent agent.
    pub(super) fn prompt(&self) -> Option<&str> {
        let start = self.turn?.id.0;
        self.steps.iter().find_map(|step| match step {
            Step::Input(input) if input.cause == Cause::UserInput && input.seq > start => input.content.as_str(),
            _ => None,
        })
    }

    pub(super) fn own_keys(&self, side: &Side<'_>) -> Keys {
        let kind = key(self.turn.is_some());
        Keys::new(key((kind, self.prompt().map(|prompt| side.normalised(prompt)))), kind, kind)
    }
}

/// One thread's turns, while they are being collected.
#[derive(Default)]
struct ThreadSteps<'a> {
    turns: Vec<TurnSteps<'a>>,
    /// The hashes of the preamble inputs so far.
    preamble: HashSet<u64>,
    /// The hash of the latest normalised input on each subject. It is kept only if a fork moved to another folder.
    latest: BTreeMap<String, u64>,
    /// The indexes of the turn and the step of a compaction that no request has followed yet.
    compacting: Option<(usize, usize)>,
}

impl<'a> ThreadSteps<'a> {
    /// The turn that the event at `seq` belongs to.
    fn turn_steps(&mut self, seq: Seq) -> &mut TurnSteps<'a> {
        let open = self.turns.pop_if(|last| last.end.is_none_or(|end| seq < end));
        self.turns.push_mut(open.unwrap_or_default())
    }

    fn start(&mut self, turn: &'a Turn) {
        if let Some(last) = self.turns.last_mut().filter(|last| last.turn.is_some()) {
            last.end = Some(last.end.map_or(turn.id.0, |end| end.min(turn.id.0)));
        }
        let turn_steps = self.turn_steps(turn.id.0);
        turn_steps.turn = Some(turn);
        turn_steps.end = turn.life.end;
    }

    fn add(&mut self, side: &Side<'a>, step: Step<'a>) {
        let is_compaction = matches!(step, Step::Compaction(_));
        let is_request = matches!(step, Step::Request(_));
        let turn_steps = self.turn_steps(step.seq());
        turn_steps.keys.push(step.keys(side));
        turn_steps.steps.push(step);
        let place = turn_steps.steps.len() - 1;
        if is_compaction || is_request {
            self.compacting = is_compaction.then_some((self.turns.len() - 1, place));
        }
    }

    /// Adds an input. What a compaction puts back into the context is part of that compaction, and is not a new input.
    fn add_input(&mut self, side: &Side<'a>, item: &Item, input: Input) {
        let is_repeat = input.is_preamble && !self.preamble.insert(key(&input.content));
        if input.is_preamble && !side.facts.fork_folders.is_empty() {
            // A fork repeats each input that names the working folder.
            let normalised = key(side.normalised_value(input.content.clone(), true));
            let is_unchanged = self.latest.insert(input.subject.clone(), normalised) == Some(normalised);
            if is_unchanged && !(is_repeat && self.compacting.is_some()) {
                return;
            }
        }
        let is_restated = is_repeat || matches!(item.origin, Origin::Summary | Origin::Carried);
        match self.compacting.filter(|_| is_restated).map(|(turn_steps, step)| &mut self.turns[turn_steps].steps[step])
        {
            Some(Step::Compaction(compacted)) => compacted.added.push(input),
            _ => self.add(side, Step::Input(input)),
        }
    }
}

/// Each thread's turns, in order.
pub(super) fn threads<'a>(side: &Side<'a>) -> BTreeMap<ThreadId, Vec<TurnSteps<'a>>> {
    let session = side.session;
    let mut threads = BTreeMap::<_, ThreadSteps<'a>>::new();
    for record in side.trace.records() {
        let seq = record.seq;
        match &record.event {
            Event::TurnStarted { thread, .. } => {
                let Some(turn) = session.turns.get(&TurnId(seq)) else { continue };
                threads.entry(*thread).or_default().start(turn);
            }
            Event::ItemAdded { thread, item, .. } => {
                for input in inputs(side, seq, item) {
                    threads.entry(*thread).or_default().add_input(side, item, input);
                }
            }
            Event::InferenceStarted { owner: Owner::Turn(_), .. } => {
                let Some(inference) = session.inferences.get(&InferenceId(seq)) else { continue };
                let next = || side.requests_around(Some(inference.thread), seq)[1];
                let retried =
                    inference.status == InferenceStatus::Failed && next().is_some_and(|it| it.turn == inference.turn);
                let request = Request { inference, retried, calls: Calls::new(side, side.calls_of(inference)) };
                threads.entry(inference.thread).or_default().add(side, Step::Request(request));
            }
            Event::CompactionStarted { thread, .. } => {
                let Some(compaction) = session.compactions.get(&CompactionId(seq)) else { continue };
                threads.entry(*thread).or_default().add(side, Step::Compaction(compacted(side, compaction)));
            }
            Event::ContextReplaced { thread, keep, .. } => {
                threads.entry(*thread).or_default().add(side, Step::Rollback(seq, items_in(keep)));
            }
            _ => {}
        }
    }
    threads.into_iter().map(|(id, steps)| (id, steps.turns)).collect()
}

fn items_in(ranges: &[Range<u32>]) -> usize {
    ranges.iter().map(ExactSizeIterator::len).sum()
}

fn compacted<'a>(side: &Side<'a>, compaction: &'a Compaction) -> Compacted<'a> {
    match compaction.life.end.and_then(|end| side.trace.record(end)) {
        Some(Record { seq, event: Event::CompactionFinished { keep, summary, .. }, .. }) => {
            let added = summary.iter().flat_map(|item| inputs(side, *seq, item)).collect();
            Compacted { compaction, kept: items_in(keep), added }
        }
        _ => Compacted { compaction, kept: 0, added: Vec::new() },
    }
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
    let input = |content: Value| {
        let topic = content.as_str().and_then(topic).filter(|_| item.origin != Origin::User);
        let cause = topic.and_then(Cause::of_topic).unwrap_or_else(|| match &item.kind {
            ItemKind::Other(kind) if kind == "additional_tools" => Cause::Tools,
            _ if is_preamble => Cause::Instructions,
            _ => Cause::of_item(item),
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
        Input { seq, cause, is_preamble, subject: subject.to_owned(), content }
    };
    parts.flatten().unwrap_or_else(|| vec![side.content(&item.json)]).into_iter().map(input).collect()
}

/// The words of `text`, in lower case.
pub(super) fn words(text: &str) -> HashSet<String> {
    text.split(|it: char| !it.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

/// Whether at least half of the words in two prompts are in both.
pub(super) fn are_alike(a: &str, b: &str) -> bool {
    let a = words(a);
    let b = words(b);
    4 * a.intersection(&b).count() >= a.len() + b.len()
}
