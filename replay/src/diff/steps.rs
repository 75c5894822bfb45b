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
    Compaction(Compacted<'a>),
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

pub(super) struct Compacted<'a> {
    pub(super) compaction: &'a Compaction,
    /// How many items stayed in the context.
    pub(super) kept: usize,
    /// Its summary, and what the model was then told once more.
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
            [side.action(call), key(program.unwrap_or(call.name.as_bytes())), 0, 0]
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
        let plain = |kind: &str| [key(kind), key(kind), key(kind), 0];
        match self {
            Self::Input(Input { cause, subject, said, is_preamble, .. }) => {
                let topic = key((cause, subject));
                let exact = key((cause, side.normal_value(said.clone(), true)));
                [exact, topic, if *is_preamble { topic } else { key(cause) }, 0]
            }
            Self::Request(Request { inference, retried, calls }) => {
                let completed = inference.status == InferenceStatus::Completed;
                let by = |level: usize| key((completed, sorted(calls.keys.iter().map(|it| it[level]).collect())));
                [by(0), by(1), key(("request", retried)), bits(calls.keys.iter().map(|it| it[0]))]
            }
            Self::Compaction(_) => plain("compaction"),
            Self::Rollback(..) => plain("rollback"),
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
        [key((kind, self.prompt().map(|prompt| side.normal(prompt)))), kind, kind, 0]
    }
}

/// One thread's stretches, while they are gathered.
#[derive(Default)]
struct StretchBuilder<'a> {
    stretches: Vec<Stretch<'a>>,
    /// The preamble that the thread has been told so far.
    told: HashSet<u64>,
    /// Where a fork moved: what the thread was last told on each subject, normalised.
    latest: BTreeMap<String, u64>,
    /// The positions of the stretch and the step of a compaction that no request has followed yet.
    compacting: Option<(usize, usize)>,
}

impl<'a> StretchBuilder<'a> {
    /// The stretch that the event at `seq` is in.
    fn stretch(&mut self, seq: Seq) -> &mut Stretch<'a> {
        let open = self.stretches.pop_if(|last| last.end.is_none_or(|end| seq < end));
        self.stretches.push_mut(open.unwrap_or_default())
    }

    fn start(&mut self, turn: &'a Turn) {
        if let Some(last) = self.stretches.last_mut().filter(|last| last.turn.is_some()) {
            last.end = Some(last.end.map_or(turn.id.0, |end| end.min(turn.id.0)));
        }
        let stretch = self.stretch(turn.id.0);
        stretch.turn = Some(turn);
        stretch.end = turn.life.end;
    }

    fn add(&mut self, side: &Side<'a>, step: Step<'a>) {
        let is_compaction = matches!(step, Step::Compaction(_));
        let is_request = matches!(step, Step::Request(_));
        let stretch = self.stretch(step.seq());
        stretch.keys.push(step.keys(side));
        stretch.steps.push(step);
        let place = stretch.steps.len() - 1;
        if is_compaction || is_request {
            self.compacting = is_compaction.then_some((self.stretches.len() - 1, place));
        }
    }

    /// What a compaction puts back into the context is part of that compaction, and no new input.
    fn tell(&mut self, side: &Side<'a>, item: &Item, input: Input) {
        let is_repeat = input.is_preamble && !self.told.insert(key(&input.said));
        if input.is_preamble && !side.local.fork_folders.is_empty() {
            // A fork is told again whatever names its folder.
            let normal = key(side.normal_value(input.said.clone(), true));
            let is_no_news = self.latest.insert(input.subject.clone(), normal) == Some(normal);
            if is_no_news && !(is_repeat && self.compacting.is_some()) {
                return;
            }
        }
        let is_restated = is_repeat || matches!(item.origin, Origin::Summary | Origin::Carried);
        match self.compacting.filter(|_| is_restated).map(|(stretch, step)| &mut self.stretches[stretch].steps[step]) {
            Some(Step::Compaction(compacted)) => compacted.added.push(input),
            _ => self.add(side, Step::Input(input)),
        }
    }
}

/// Each thread's stretches, in order.
pub(super) fn threads<'a>(side: &Side<'a>) -> BTreeMap<ThreadId, Vec<Stretch<'a>>> {
    let session = side.session;
    let mut threads = BTreeMap::<_, StretchBuilder<'a>>::new();
    for record in side.trace.records() {
        let seq = record.seq;
        match &record.event {
            Event::TurnStarted { thread, .. } => {
                session
                    .turns
                    .get(&TurnId(seq))
                    .into_iter()
                    .for_each(|it| threads.entry(*thread).or_default().start(it));
            }
            Event::ItemAdded { thread, item, .. } => {
                for input in inputs(side, seq, item) {
                    threads.entry(*thread).or_default().tell(side, item, input);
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
    threads.into_iter().map(|(id, gathered)| (id, gathered.stretches)).collect()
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
    let input = |said: Value| {
        let topic = said.as_str().and_then(topic).filter(|_| item.origin != Origin::User);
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
        Input { seq, cause, is_preamble, subject: subject.to_owned(), said }
    };
    parts.flatten().unwrap_or_else(|| vec![side.said(&item.json)]).into_iter().map(input).collect()
}

/// Whether at least half of the words in two prompts are in both.
pub(super) fn are_alike(a: &str, b: &str) -> bool {
    let words = |text: &str| -> HashSet<String> {
        text.split(|it: char| !it.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
    };
    let a = words(a);
    let b = words(b);
    4 * a.intersection(&b).count() >= a.len() + b.len()
}
