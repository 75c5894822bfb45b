//! Mapping the ids that a client generates afresh in each run, such as those of processes and sub-agents.
//!
//! Each such id first appears in the result of a call. The ids in a live result are paired with the ids at the same
//! places in the recorded result of that call. From then on, requests are read with the recorded ids and answered with
//! the live ids. A UUID is paired only if a result was the first to have it, and the live one is nowhere in the recording.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use regex::Regex;
use rollbook_trace::Content;
use rollbook_trace::event::ItemKind;

use crate::diff::Normalisers;
use crate::diff::normalise::built_in::{IDS, NAMES, PROCESS_IDS, normaliser_of, variations};
use crate::diff::normalise::token::{UUID, uuid};
use crate::diff::normalise::{Author, Fresh};

/// Patterns for the ids in a result, each with the normaliser that switches it off.
fn id_patterns() -> impl Iterator<Item = (&'static str, String)> {
    let processes = variations().flat_map(|it| it.processes).map(|(_, pattern)| (PROCESS_IDS, (*pattern).into()));
    let handed_out = variations().flat_map(|it| it.handed_out).map(|(kind, it)| (normaliser_of(*kind), (*it).into()));
    let names = NAMES.iter().map(|kind| {
        let labels: Vec<_> = kind.labels.iter().map(|label| regex::escape(label)).collect();
        (kind.normaliser, format!("(?:{})((?-u:{}))", labels.join("|"), kind.shape))
    });
    processes.chain(handed_out).chain([(IDS, format!("({UUID})"))]).chain(names)
}

#[derive(Default)]
pub(super) struct Ids {
    patterns: Option<Regex>,
    /// For each `call_id`, the ids in each recorded result that has any.
    recorded: HashMap<String, Vec<Vec<String>>>,
    pub(super) to_recorded: IdMap,
    pub(super) to_live: IdMap,
}

#[derive(Default)]
pub(super) struct IdMap {
    pairs: HashMap<String, String>,
    /// The patterns of the ids that map to a different id. One pattern stands for all UUIDs.
    patterns: BTreeSet<(Reverse<usize>, String)>,
    /// Matches any of `patterns`, the longest first.
    changed: Option<Regex>,
}

impl Ids {
    pub(super) fn new(normalisers: &Normalisers) -> Self {
        let patterns: Vec<_> = id_patterns().filter(|(name, _)| normalisers.is_on(name)).map(|(_, it)| it).collect();
        // One process may play a recording for each of thousands of tests, and compiling takes longer than a short one.
        static USUAL: LazyLock<Option<Regex>> =
            LazyLock::new(|| any_of(&Vec::from_iter(id_patterns().map(|(_, it)| it))));
        let is_usual = id_patterns().count() == patterns.len();
        Self { patterns: if is_usual { USUAL.clone() } else { any_of(&patterns) }, ..Self::default() }
    }

    fn in_result(&self, item: &[u8]) -> Option<(String, Vec<String>)> {
        let Content { kind: ItemKind::Result(call_id), text, .. } = Content::parse(item) else { return None };
        let found = self.patterns.as_ref()?.captures_iter(&text);
        let ids: Vec<_> =
            found.filter_map(|groups| Some(groups.iter().skip(1).flatten().next()?.as_str().into())).collect();
        (!ids.is_empty()).then_some((call_id, ids))
    }

    pub(super) fn note_recorded(&mut self, item: &[u8]) {
        if let Some((call_id, ids)) = self.in_result(item) {
            self.recorded.entry(call_id).or_default().push(ids);
        }
    }

    pub(super) fn has_any(&self) -> bool {
        !self.recorded.is_empty()
    }

    pub(super) fn note_live(&mut self, item: &[u8], recording: &Fresh) {
        let Some((call_id, live)) = self.in_result(item) else { return };
        let is_unpaired = |id: &String| !self.to_live.pairs.contains_key(id);
        let mut results = self.recorded.get(&call_id).into_iter().flatten();
        let Some(recorded) = results.find(|ids| ids.len() == live.len() && ids.iter().any(is_unpaired)) else { return };
        for (recorded, live) in recorded.iter().zip(&live) {
            let was_handed = uuid(recorded).is_none_or(|id| recording.first_author(id) == Some(Author::Tool));
            let is_new = uuid(live).is_none_or(|id| recording.first_author(id).is_none());
            let are_free = !self.to_live.pairs.contains_key(recorded) && !self.to_recorded.pairs.contains_key(live);
            if are_free && (recorded == live || (was_handed && is_new)) {
                self.to_live.insert(recorded, live);
                self.to_recorded.insert(live, recorded);
            }
        }
        self.to_live.compile();
        self.to_recorded.compile();
    }
}

fn any_of(patterns: &[impl std::borrow::Borrow<str>]) -> Option<Regex> {
    if patterns.is_empty() { None } else { Regex::new(&patterns.join("|")).ok() }
}

impl IdMap {
    /// Gives a client its own secrets back where an answer has their replacements.
    pub(super) fn add_secrets(&mut self, values: Vec<(String, String)>) {
        // Ids are swapped in JSON that may be nested in strings, so neither side may need an escape. `<…>` is a
        // normaliser's mask.
        let is_plain = |text: &str| !text.contains(|it: char| it.is_control() || "\"\\<".contains(it));
        for (mask, value) in values.iter().filter(|(mask, value)| is_plain(mask) && is_plain(value)) {
            if !self.pairs.contains_key(mask) {
                self.insert(mask, value);
            }
        }
        self.compile();
    }

    /// Adds a pair. It is swapped only after the next [`IdMap::compile`].
    fn insert(&mut self, from: &str, to: &str) {
        self.pairs.insert(from.into(), to.into());
        let pattern = if uuid(from).is_some() { UUID.into() } else { regex::escape(from) };
        if from != to && self.patterns.insert((Reverse(from.len()), pattern)) {
            self.changed = None;
        }
    }

    fn compile(&mut self) {
        if self.changed.is_none() {
            self.changed = any_of(&Vec::from_iter(self.patterns.iter().map(|(_, pattern)| pattern.as_str())));
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.changed.is_none()
    }

    /// `json` with each id swapped where it stands as a whole word.
    pub(super) fn apply<'a>(&self, json: &'a str) -> Cow<'a, str> {
        let Some(changed) = &self.changed else { return json.into() };
        let in_word = |character: char| character.is_alphanumeric() || character == '_';
        let mut swapped = String::new();
        let mut done = 0;
        for found in changed.find_iter(json) {
            let before = &json[..found.start()];
            let after = &json[found.end()..];
            let starts = !before.ends_with(in_word) || [r"\n", r"\r", r"\t"].iter().any(|it| before.ends_with(it));
            if let Some(other) = self.pairs.get(found.as_str()).filter(|_| starts && !after.starts_with(in_word)) {
                swapped.extend([&json[done..found.start()], other]);
                done = found.end();
            }
        }
        if done == 0 { json.into() } else { (swapped + &json[done..]).into() }
    }
}
