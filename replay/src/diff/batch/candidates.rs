//! Everything that could be a suspect, each with the runs that have it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use rollbook_core::wire::diff::Difference;
use serde::Serialize;
use serde_json::Value;

use super::paired::{Paired, Task};
use super::run::SuspectKind;
use super::wording::families;
use crate::Cause;
use crate::diff::Change;

/// Of the ways in which one field changed, this many are tried by themselves.
const MAX_VARIANTS: usize = 20;
/// The share of tasks in which two runs must differ in an input, for that to count as each run's own.
const PER_RUN_SHARE: f64 = 0.75;

/// An input that is not the same on both sides. That is a fact, and no claim that it matters.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ChangedInput {
    /// What kind of input it is.
    pub cause: Cause,
    /// The field.
    pub name: String,
    /// Its commonest change.
    pub change: Change,
    /// In how many tasks the sides have no value of it in common.
    pub tasks: usize,
}

pub(super) struct Candidate {
    pub(super) kind: SuspectKind,
    pub(super) name: String,
    pub(super) input: Option<(Cause, Change)>,
    /// The members that have it, sorted.
    pub(super) members: Vec<usize>,
    pub(super) scope: Scope,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Scope {
    /// One thing that a run has or lacks.
    Single,
    /// An error in several wordings: how many runs of each side have each, the one that rose most first.
    Family(Vec<(String, [usize; 2])>),
    /// One wording of the candidate with this number, which is tried in case the others hide it.
    WordingOf(usize),
    /// Any change of one field. Only B can have that, so its rise proves nothing.
    AnyChange,
}

impl Candidate {
    fn symptom(kind: SuspectKind, name: &str, members: Vec<usize>, scope: Scope) -> Self {
        Self { kind, name: name.to_owned(), input: None, members, scope }
    }
}

/// The candidates, and the inputs that changed.
pub(super) fn all(paired: &Paired<'_>) -> (Vec<Candidate>, Vec<ChangedInput>) {
    let mut candidates = symptoms(paired);
    let mut changed = Vec::new();
    let mut changes = InputChanges { per_run: per_run_inputs(paired), ..InputChanges::default() };
    paired.tasks.iter().for_each(|task| changes.note_task(paired, task));
    let holders = changes.holders(paired);
    for ((cause, name), field) in changes.fields {
        let mut variants: Vec<_> = field.variants.into_values().collect();
        variants.sort_by_key(|variant| Reverse(variant.runs));
        let candidate = |change: &Change, members, scope| {
            let input = Some((cause, change.clone()));
            Candidate { kind: SuspectKind::Input, name: name.clone(), input, members, scope }
        };
        let mut any_change = sorted(field.replaced);
        if let tasks @ 1.. = paired.by_task(&any_change).count() {
            changed.push(ChangedInput { cause, name: name.clone(), change: variants[0].change.clone(), tasks });
        }
        for variant in variants.iter().take(MAX_VARIANTS) {
            let members = sorted(variant.values.iter().flat_map(|value| &holders[value]).copied().collect());
            if members == any_change {
                any_change.clear();
            }
            candidates.push(candidate(&variant.change, members, Scope::Single));
        }
        candidates
            .extend((!any_change.is_empty()).then(|| candidate(&variants[0].change, any_change, Scope::AnyChange)));
    }
    changed.sort_by_key(|it| (Reverse(it.tasks), input_order(&it.name)));
    (candidates, changed)
}

/// Among changes that the runs cannot tell apart, the model comes first, and those that seldom matter come last.
pub(super) fn input_order(name: &str) -> (bool, bool) {
    (name != "model", name == "agent" || name == "cwd")
}

fn sorted(mut members: Vec<usize>) -> Vec<usize> {
    members.sort_unstable();
    members.dedup();
    members
}

fn symptoms(paired: &Paired<'_>) -> Vec<Candidate> {
    let mut holders: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (at, member) in paired.members.iter().enumerate() {
        member.run.symptoms.iter().for_each(|it| holders.entry((it.kind, it.name.as_str())).or_default().push(at));
    }
    let errors = holders.iter().filter(|((kind, _), _)| *kind == SuspectKind::Error);
    let family_of = families(&errors.map(|((_, name), members)| (*name, members.len())).collect());
    let mut candidates = Vec::new();
    let mut errors: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for ((kind, name), members) in holders {
        match kind {
            SuspectKind::Error => errors.entry(family_of[name]).or_default().push((name, members)),
            _ => candidates.push(Candidate::symptom(kind, name, members, Scope::Single)),
        }
    }
    let [all_a, all_b] = [0, 1].map(|side| paired.tasks.iter().map(|it| it.failures.runs[side] as i64).sum::<i64>());
    for mut wordings in errors.into_values() {
        let mut scope = Scope::Single;
        if wordings.len() > 1 {
            let fall = |[a, b]: [usize; 2]| a as i64 * all_b - b as i64 * all_a;
            wordings.sort_by_cached_key(|(_, members)| fall(paired.by_side(members)));
            let counts = wordings.iter().map(|(name, members)| ((*name).to_owned(), paired.by_side(members)));
            let members = sorted(wordings.iter().flat_map(|(_, members)| members).copied().collect());
            scope = Scope::WordingOf(candidates.len());
            let family = Scope::Family(counts.collect());
            candidates.push(Candidate::symptom(SuspectKind::Error, wordings[0].0, members, family));
        }
        let each = |(name, members)| Candidate::symptom(SuspectKind::Error, name, members, scope.clone());
        candidates.extend(wordings.into_iter().map(each));
    }
    candidates
}

type InputName = (Cause, String);
/// A change with the text of its changed lines. The lines around them may differ from task to task.
type ChangeWithText = (Change, Arc<str>);
/// Equal values share one allocation, so an address names a value.
type Address = Option<*const Value>;

fn address(value: Option<&Arc<Value>>) -> Address {
    value.map(Arc::as_ptr)
}

/// The settings and prompts that differ between nearly any two runs of one task on one side, such as a seed or the words
/// of a simulated user. The sides do not differ in those.
fn per_run_inputs<'a>(paired: &Paired<'a>) -> BTreeSet<&'a InputName> {
    let mut repeated = [0, 0];
    let mut differing: BTreeMap<_, [usize; 2]> = BTreeMap::new();
    for (side, members) in paired.tasks.iter().flat_map(|task| [0, 1].map(|side| (side, task.members(side)))) {
        let [first, second, ..] = paired.members[members] else { continue };
        repeated[side] += 1;
        let differs = |name: &&InputName| first.run.inputs.get(*name) != second.run.inputs.get(*name);
        first.run.inputs.keys().filter(differs).for_each(|name| differing.entry(name).or_default()[side] += 1);
    }
    differing.retain(|(cause, _), tasks| {
        matches!(cause, Cause::Settings | Cause::UserInput)
            && (0..2).all(|side| tasks[side] as f64 >= PER_RUN_SHARE * repeated[side] as f64)
    });
    differing.into_keys().collect()
}

/// One way in which a field changed.
struct Variant<'a> {
    change: Change,
    /// How many of B's runs were seen to change so.
    runs: usize,
    /// What it changed to. A run of either side that has one of these has the variant, so that a setting which both
    /// sides draw at random does not seem to be new.
    values: BTreeSet<(&'a InputName, Address)>,
}

#[derive(Default)]
struct Field<'a> {
    /// By the text of the changed lines.
    variants: BTreeMap<Arc<str>, Variant<'a>>,
    /// B's members in the tasks whose sides have no value in common.
    replaced: Vec<usize>,
}

#[derive(Default)]
struct InputChanges<'a> {
    per_run: BTreeSet<&'a InputName>,
    fields: BTreeMap<InputName, Field<'a>>,
    known: HashMap<(&'a InputName, [Address; 2]), Vec<ChangeWithText>>,
}

impl<'a> InputChanges<'a> {
    fn note_task(&mut self, paired: &Paired<'a>, task: &Task<'_>) {
        let inputs = |at: usize| &paired.members[at].run.inputs;
        let before = inputs(task.members(0).start);
        if task.members(1).all(|at| inputs(at) == before) {
            return;
        }
        for name in BTreeSet::from_iter(before.keys().chain(task.members(1).flat_map(|at| inputs(at).keys()))) {
            if self.per_run.contains(name) {
                continue;
            }
            let values = |side| BTreeSet::from_iter(task.members(side).map(|at| address(inputs(at).get(name))));
            let [old, new] = [0, 1].map(values);
            let is_replaced = old.is_disjoint(&new);
            for at in task.members(1).filter(|at| !old.contains(&address(inputs(*at).get(name)))) {
                self.note(name, [before.get(name), inputs(at).get(name)], is_replaced.then_some(at));
            }
        }
    }

    fn note(&mut self, name: &'a InputName, values: [Option<&Arc<Value>>; 2], replaced: Option<usize>) {
        for (change, text) in self.known.entry((name, values.map(address))).or_insert_with(|| changes(name, values)) {
            let field = self.fields.entry((name.0, change.field.clone())).or_default();
            field.replaced.extend(replaced);
            let new = || Variant { change: change.clone(), runs: 0, values: BTreeSet::new() };
            let variant = field.variants.entry(text.clone()).or_insert_with(new);
            variant.runs += 1;
            variant.values.insert((name, address(values[1])));
        }
    }

    /// The members that have each value of the inputs that changed.
    fn holders(&self, paired: &Paired<'_>) -> HashMap<(&'a InputName, Address), Vec<usize>> {
        let mut holders: HashMap<_, Vec<_>> = HashMap::new();
        for name in BTreeSet::from_iter(self.known.keys().map(|(name, _)| *name)) {
            for (at, member) in paired.members.iter().enumerate() {
                holders.entry((name, address(member.run.inputs.get(name)))).or_default().push(at);
            }
        }
        holders
    }
}

fn changes(name: &InputName, values: [Option<&Arc<Value>>; 2]) -> Vec<ChangeWithText> {
    let with_text = |change: Change| {
        let lines = change.lines().into_iter().filter(|line| matches!(line.sign, '-' | '+'));
        let words =
            lines.flat_map(|line| [line.sign.to_string()].into_iter().chain(line.words.into_iter().map(|it| it.1)));
        let text: String = words.collect();
        (change, text.into())
    };
    let sides = values.map(|value| value.map(Arc::as_ref));
    Change::of(Difference { path: name.1.clone(), sides }).into_iter().map(with_text).collect()
}
