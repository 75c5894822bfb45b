//! Walking through two sessions side by side: their threads, then their turns, then their steps.

mod calls;
mod conversations;
mod exchanges;
mod notes;
mod steps;

use std::collections::{BTreeMap, HashMap, HashSet};

use rollbook_core::wire::Request;
use rollbook_trace::event::{Gap, Outcome, Settings};
use rollbook_trace::{CallId, Seq, Session, Thread, ThreadId, Turn};

use self::notes::{LocatedDifference, Note};
use super::align::{Keys, align, key};
use super::comparer::Comparer;
use super::steps::{TurnSteps, are_alike, threads};
use super::{Change, Diff, Nature, RowKind, ThreadPair, Totals, totals};
use crate::Cause;

/// The gaps in a source that leave something uncompared.
const COMPARED: [Gap; 8] = [
    Gap::Prompts,
    Gap::SilentSteps,
    Gap::Instructions,
    Gap::ToolSchemas,
    Gap::Approvals,
    Gap::Retries,
    Gap::TurnEnds,
    Gap::SubAgents,
];
/// Sessions with unlike prompts are unrelated if fewer than one of this many steps are the same.
const RELATED_SHARE: usize = 5;

/// A value from A and its counterpart in B. At least one of them is present.
type Both<T> = [Option<T>; 2];

pub(super) struct Walk<'a> {
    comparer: &'a Comparer<'a>,
    threads: Vec<ThreadPair>,
    found: Vec<LocatedDifference>,
    here: WalkPosition,
    /// Each call of A that was paired, with B's.
    paired_calls: HashMap<CallId, CallId>,
    /// The settings and the requests that were compared last, and the changes to them that have been reported.
    last_settings: Option<[&'a Settings; 2]>,
    last_requests: Option<[&'a Request; 2]>,
    reported: HashSet<Change>,
    /// What turned out to be recorded on one side only.
    unchecked: Vec<Gap>,
    alike_prompts: bool,
    same_steps: usize,
}

/// Where the walk is on each side.
#[derive(Default)]
struct WalkPosition {
    threads: Both<ThreadId>,
    turn: Option<u32>,
    /// The latest step that the walk has reached.
    latest_step: [Seq; 2],
    /// The number of A's latest request in this turn that B has too.
    shared_request: Option<u32>,
    /// The end of the turn.
    end: Both<Seq>,
}

fn pick<T>(lists: [&[T]; 2], places: Both<usize>) -> Both<&T> {
    [0, 1].map(|side| places[side].and_then(|at| lists[side].get(at)))
}

fn either<T: Copy>([a, b]: Both<T>) -> Option<T> {
    a.or(b)
}

/// `only in A` or `only in B`.
fn only<T>(both: &Both<T>) -> &'static str {
    if both[0].is_some() { "only in A" } else { "only in B" }
}

/// The children of each thread. Under `None` are the threads that have no parent.
fn children_by_parent(session: &Session) -> HashMap<Option<ThreadId>, Vec<&Thread>> {
    let mut children: HashMap<_, Vec<_>> = HashMap::new();
    for thread in session.threads.values() {
        // A parent comes before its child, so a damaged file cannot make the walk go round in a circle.
        let parent = thread.parent.filter(|id| *id < thread.id && session.threads.contains_key(id));
        children.entry(parent).or_default().push(thread);
    }
    children
}

impl<'a> Walk<'a> {
    pub(super) fn new(comparer: &'a Comparer<'a>) -> Self {
        Self {
            comparer,
            threads: Vec::new(),
            found: Vec::new(),
            here: WalkPosition::default(),
            paired_calls: HashMap::new(),
            last_settings: None,
            last_requests: None,
            reported: HashSet::new(),
            unchecked: Vec::new(),
            alike_prompts: false,
            same_steps: 0,
        }
    }

    pub(super) fn run(mut self) -> Diff {
        let comparer = self.comparer;
        let mut turns_by_thread = comparer.sides.each_ref().map(threads);
        let families = comparer.sides.each_ref().map(|side| children_by_parent(side.session));
        let children = |parents: Both<&Thread>| {
            [0, 1]
                .map(|side| parents[side].and_then(|it| families[side].get(&Some(it.id))).cloned().unwrap_or_default())
        };
        let roots = families.each_ref().map(|all| all.get(&None).map_or(&[][..], Vec::as_slice));
        let paired = conversations::pair(comparer, roots).into_iter().rev();
        let mut pending = Vec::from_iter(paired.map(|places| pick(roots, places).map(Option::<&&Thread>::copied)));
        while let Some(pair) = pending.pop() {
            self.thread(pair, &mut turns_by_thread);
            pending.extend(self.pair_children(children(pair)));
        }
        self.exchanges();
        let [a, b] = comparer.sides.each_ref().map(Totals::of);
        let has_prompts = comparer.sides.iter().all(|side| side.session.root_turns().any(|turn| turn.prompt.is_some()));
        let few_shared = self.same_steps * RELATED_SHARE < (a.requests.min(b.requests) as usize).max(1);
        let unrelated = has_prompts && !self.alike_prompts && few_shared;
        // A recorder's user may give the tools, although the recorder cannot promise them.
        let has_tools =
            comparer.sides.iter().all(|side| side.session.root().is_some_and(|it| it.settings.tools.is_some()));
        let is_lacking = |gap: &Gap| comparer.either_lacks(*gap) && !(*gap == Gap::ToolSchemas && has_tools);
        let lacking = COMPARED.into_iter().filter(|gap| is_lacking(gap) || self.unchecked.contains(gap));
        let not_compared = lacking.chain(Some(Gap::RequestBodies).filter(|gap| self.unchecked.contains(gap))).collect();
        let (differences, threads) = self.in_order();
        Diff {
            same: differences.is_empty(),
            first: differences.first().cloned(),
            unrelated: unrelated && !differences.is_empty(),
            differences,
            threads,
            files: totals::files(comparer),
            a,
            b,
            ignored: comparer.ignored(),
            not_compared,
        }
    }

    /// Pairs the children of two threads. The last pair comes first.
    fn pair_children(&self, [mut a, mut b]: [Vec<&'a Thread>; 2]) -> Vec<Both<&'a Thread>> {
        let mut pairs = Vec::new();
        a.retain(|ours| {
            let spawn = ours.spawned_by.and_then(|call| self.paired_calls.get(&call));
            let theirs = b.iter().position(|theirs| spawn.is_some() && theirs.spawned_by.as_ref() == spawn);
            pairs.extend(theirs.map(|at| [Some(*ours), Some(b.remove(at))]));
            theirs.is_none()
        });
        let [keys_a, keys_b] = self.comparer.each([&a, &b], |side, threads| {
            let prompt = |thread: &Thread| {
                let first = side.session.turns.get(&thread.turn?)?.prompt.as_ref()?;
                Some(side.normalised_value(side.content(first), true))
            };
            let keys = |it: &&Thread| Keys::new(key(prompt(it)), key(&it.name), 0);
            Vec::from_iter(threads.iter().map(keys))
        });
        let rest = align(&keys_a, &keys_b).pairs.into_iter();
        pairs.extend(rest.map(|places| pick([&a, &b], places).map(Option::<&&Thread>::copied)));
        pairs.reverse();
        pairs
    }

    fn thread(&mut self, both: Both<&'a Thread>, all: &mut [BTreeMap<ThreadId, Vec<TurnSteps<'a>>>; 2]) {
        let ids = both.map(|thread| thread.map(|thread| thread.id));
        let number = self.threads.len();
        let is_root = either(both).is_none_or(|thread| thread.parent.is_none()) || number == 0;
        let name = (!is_root).then(|| either(both).and_then(|it| it.name.clone()).unwrap_or(number.to_string()));
        self.threads.push(ThreadPair { a: ids[0], b: ids[1], name, rows: Vec::new() });
        self.here = WalkPosition { threads: ids, ..WalkPosition::default() };
        let [a, b] = [0, 1].map(|side| ids[side].and_then(|id| all[side].remove(&id)).unwrap_or_default());
        let [keys_a, keys_b] =
            self.comparer.each([&a, &b], |side, all| Vec::from_iter(all.iter().map(|it| it.own_keys(side))));
        let alignment = align(&keys_a, &keys_b);
        if both.contains(&None) && (is_root || !self.comparer.either_lacks(Gap::SubAgents)) {
            let prompts = [&a, &b].map(|all| all.iter().find_map(TurnSteps::prompt).map(String::from));
            let (cause, nature, what, field) = match is_root {
                true => (Cause::UserInput, Nature::Input, "a conversation", "prompt"),
                false => (Cause::ModelOutput, Nature::Action, "a sub-agent", "task"),
            };
            self.here.turn = [&a, &b].iter().find_map(|all| all.first()?.turn).filter(|_| is_root).map(|it| it.number);
            let note = Note::new(cause, nature, format!("{what} {}", only(&both)), ids.map(|id| id.map(|id| id.0)));
            self.note(note.with_texts(field, prompts));
        }
        for (at, places) in alignment.pairs.into_iter().enumerate() {
            self.turn_steps(pick([&a, &b], places), alignment.reordered == Some(at));
        }
        if let ([Some(a), Some(b)], None) = (both, self.last_settings) {
            self.here.latest_step = Default::default();
            self.settings([&a.settings, &b.settings], [None, None]);
        }
    }

    fn turn_steps(&mut self, both: Both<&TurnSteps<'a>>, reordered: bool) {
        let turns = both.map(|it| it?.turn);
        let starts = turns.map(|turn| turn.map(|turn| turn.id.0));
        let prompts = both.map(|it| it?.prompt());
        self.here.turn = either(turns).map(|turn| turn.number);
        self.here.shared_request = None;
        self.here.end = both.map(|it| it?.end);
        let is_root = self.threads.last().is_some_and(|thread| thread.name.is_none());
        if let ([Some(a), Some(b)], true, false) = (prompts, is_root, self.alike_prompts) {
            self.alike_prompts = are_alike(a, b);
        }
        // Whatever is in a turn or a thread that the other side lacks is one difference.
        let is_paired = !self.here.threads.contains(&None);
        let compared = is_paired && turns[0].is_some() == turns[1].is_some();
        if either(turns).is_some() {
            self.row(RowKind::Turn, starts);
            if is_paired && !compared {
                let note = Note::new(Cause::UserInput, Nature::Input, format!("a turn {}", only(&turns)), starts);
                self.note(note.with_texts("prompt", prompts.map(|prompt| prompt.map(String::from))));
            } else if reordered {
                self.note(Note::new(Cause::UserInput, Nature::Input, "the same turns", starts).of_order());
            }
        }
        let ended = self.endings(turns);
        self.steps(both, compared, ended.is_empty());
        if either(turns).is_some() {
            let ends = turns.map(|turn| turn.map(|turn| turn.life.end.unwrap_or(turn.id.0)));
            self.row(RowKind::End, ends);
            if !ended.is_empty() {
                self.note(Note::new(Cause::Outcome, Nature::Outcome, "how the turn ended", ends).with(ended));
            }
            self.advance(ends);
        }
    }

    fn endings(&self, turns: Both<&Turn>) -> Vec<Change> {
        let [Some(a), Some(b)] = turns.map(|turn| turn.filter(|turn| turn.outcome != Outcome::Unknown)) else {
            return Vec::new();
        };
        let [a, b] = [a, b].map(|turn| match &turn.error {
            Some(error) => format!("{}: {}", turn.outcome, error.message),
            None => turn.outcome.to_string(),
        });
        Vec::from_iter(self.comparer.texts("outcome", [&a, &b]))
    }

    fn advance(&mut self, steps: Both<Seq>) {
        self.here.latest_step = [0, 1].map(|side| self.here.latest_step[side].max(steps[side].unwrap_or_default()));
    }
}
