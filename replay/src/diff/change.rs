//! How two values differ: field by field, then line by line, then word by word.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use regex::Regex;
use serde::Serialize;
use serde_json::Value;
use similar::{Algorithm, DiffOp, DiffTag};

/// How many equal lines are kept on each side of a change.
const CONTEXT_LINES: usize = 2;
/// After this long, the rest of two huge texts is shown as replaced. That they differ is already known.
const PATIENCE: Duration = Duration::from_secs(1);

/// One field that differs.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// The field, such as `output` or `tools[shell].description`.
    pub field: String,
    /// What the first side has there, from just before the first line that differs to just after the last.
    pub a: Option<String>,
    /// What the second side has there.
    pub b: Option<String>,
    /// The line of the field at which `a` and `b` start, from 1.
    pub line: usize,
    /// Whether both have the same lines or elements, in another order.
    pub order_only: bool,
}

/// A line of a [`Change`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ChangedLine {
    /// ` ` if both sides have it, `-` if the first has, `+` if the second has, and `…` for equal lines left out.
    pub sign: char,
    /// Its text in pieces, each with whether it is among the words that changed.
    pub words: Vec<(bool, String)>,
}

impl Change {
    /// How two texts differ, if they do. `None` stands for a field that is absent.
    pub(crate) fn of_texts(field: impl Into<String>, a: Option<&str>, b: Option<&str>) -> Option<Self> {
        if a == b {
            return None;
        }
        let old = lines(a);
        let new = lines(b);
        let start = old.iter().zip(&new).take_while(|(a, b)| a == b).count();
        let end = old[start..].iter().rev().zip(new[start..].iter().rev()).take_while(|(a, b)| a == b).count();
        let skip = start.saturating_sub(CONTEXT_LINES);
        let cut = end.saturating_sub(CONTEXT_LINES);
        let old = &old[skip..old.len() - cut];
        let new = &new[skip..new.len() - cut];
        let order_only = old.len() > 1 && old.len() == new.len() && {
            let old = Vec::from_iter(old.iter().map(bare));
            let new = Vec::from_iter(new.iter().map(bare));
            old != new && sorted(old) == sorted(new)
        };
        let a = a.map(|_| old.concat());
        let b = b.map(|_| new.concat());
        Some(Self { field: field.into(), a, b, line: skip + 1, order_only })
    }

    /// Each place at which two JSON values differ, below `field`. Lists of named things are compared by name.
    pub(crate) fn of_values(field: &str, a: &Value, b: &Value) -> Vec<Self> {
        let mut changes = Vec::new();
        values(field, Some(a), Some(b), &mut changes);
        changes
    }

    /// The two sides as one list of lines, with the words that changed marked.
    pub fn lines(&self) -> Vec<ChangedLine> {
        let old = lines(self.a.as_deref());
        let new = lines(self.b.as_deref());
        let deadline = Instant::now() + PATIENCE;
        let whole = |sign, line: &&str| ChangedLine { sign, words: vec![(false, bare(line).to_owned())] };
        let mut shown = Vec::new();
        for group in similar::group_diff_ops(operations(&old, &new, deadline), CONTEXT_LINES) {
            if !shown.is_empty() {
                shown.push(ChangedLine { sign: '…', words: Vec::new() });
            }
            for (tag, from, to) in group.iter().map(DiffOp::as_tag_tuple) {
                match tag {
                    DiffTag::Equal => shown.extend(old[from].iter().map(|line| whole(' ', line))),
                    DiffTag::Delete => shown.extend(old[from].iter().map(|line| whole('-', line))),
                    DiffTag::Insert => shown.extend(new[to].iter().map(|line| whole('+', line))),
                    DiffTag::Replace => shown.extend(reworded(&old[from].concat(), &new[to].concat(), deadline)),
                }
            }
        }
        shown
    }
}

fn lines(text: Option<&str>) -> Vec<&str> {
    text.unwrap_or_default().split_inclusive('\n').collect()
}

fn bare<'a>(line: &&'a str) -> &'a str {
    line.strip_suffix('\n').unwrap_or(line)
}

pub(super) fn sorted<T: Ord>(mut list: Vec<T>) -> Vec<T> {
    list.sort_unstable();
    list
}

fn operations(old: &[&str], new: &[&str], deadline: Instant) -> Vec<DiffOp> {
    similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, Some(deadline))
}

/// Runs of letters and digits, and each other character alone.
fn words(mut text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    while let Some(first) = text.chars().next() {
        let run = text.find(|character: char| !character.is_alphanumeric()).unwrap_or(text.len());
        let (word, rest) = text.split_at(run.max(first.len_utf8()));
        words.push(word);
        text = rest;
    }
    words
}

/// The lines of `old` and then those of `new`.
fn reworded(old: &str, new: &str, deadline: Instant) -> Vec<ChangedLine> {
    // Otherwise the two lines would look the same.
    let unended = |text: &str, other: &str| other.strip_suffix('\n') == Some(text);
    let note = |text: &str, other| if unended(text, other) { format!("{text} (no line end)") } else { text.into() };
    let (old, new) = (note(old, new), note(new, old));
    let old = words(&old);
    let new = words(&new);
    let mut sides = [('-', Vec::new()), ('+', Vec::new())];
    for (tag, from, to) in operations(&old, &new, deadline).iter().map(DiffOp::as_tag_tuple) {
        sides[0].1.extend(old[from].iter().map(|word| (tag != DiffTag::Equal, *word)));
        sides[1].1.extend(new[to].iter().map(|word| (tag != DiffTag::Equal, *word)));
    }
    let mut shown = Vec::new();
    for (sign, mut marked) in sides {
        // A phrase that changed is marked as one.
        for at in 1..marked.len().saturating_sub(1) {
            marked[at].0 |= marked[at].1 == " " && marked[at - 1].0 && marked[at + 1].0;
        }
        for line in marked.split_inclusive(|(_, word)| *word == "\n") {
            let line = if let [rest @ .., (_, "\n")] = line { rest } else { line };
            let runs = line.chunk_by(|a, b| a.0 == b.0);
            let words = runs.map(|run| (run[0].0, run.iter().map(|(_, word)| *word).collect())).collect();
            shown.push(ChangedLine { sign, words });
        }
    }
    shown
}

fn values(field: &str, a: Option<&Value>, b: Option<&Value>, changes: &mut Vec<Change>) {
    match (a, b) {
        _ if a == b => {}
        (Some(Value::Object(a)), Some(Value::Object(b))) => {
            for key in BTreeSet::from_iter(a.keys().chain(b.keys())) {
                let inner = if field.is_empty() { key.clone() } else { format!("{field}.{key}") };
                values(&inner, a.get(key), b.get(key), changes);
            }
        }
        (Some(Value::Array(a)), Some(Value::Array(b))) if a.iter().chain(b).all(Value::is_object) => {
            elements(field, a, b, changes);
        }
        _ => {
            // `"1"` and `1` must not look the same.
            let both_text = [a, b].into_iter().flatten().all(Value::is_string);
            let shown =
                |value: &Value| value.as_str().filter(|_| both_text).map_or_else(|| value.to_string(), Into::into);
            let order_only =
                a.and_then(Value::as_array).zip(b.and_then(Value::as_array)).map(|(a, b)| is_shuffled(a, b));
            let change = Change::of_texts(field, a.map(shown).as_deref(), b.map(shown).as_deref());
            changes
                .extend(change.map(|change| Change { order_only: order_only.unwrap_or(change.order_only), ..change }));
        }
    }
}

fn is_shuffled(a: &[Value], b: &[Value]) -> bool {
    let printed = |list: &[Value]| sorted(list.iter().map(Value::to_string).collect());
    a.len() == b.len() && printed(a) == printed(b)
}

/// The names of tools or the like, if each has its own.
fn names(list: &[Value]) -> Option<Vec<&str>> {
    let names =
        list.iter().map(|it| [&it["name"], &it["function"]["name"], &it["type"]].into_iter().find_map(Value::as_str));
    let names: Vec<_> = names.collect::<Option<_>>()?;
    (BTreeSet::from_iter(&names).len() == names.len()).then_some(names)
}

fn elements(field: &str, a: &[Value], b: &[Value], changes: &mut Vec<Change>) {
    let Some((old, new)) = names(a).zip(names(b)).filter(|_| field.ends_with("tools")) else {
        let first = changes.len();
        (0..a.len().max(b.len())).for_each(|at| values(&format!("{field}[{at}]"), a.get(at), b.get(at), changes));
        if is_shuffled(a, b) {
            changes[first..].iter_mut().for_each(|change| change.order_only = true);
        }
        return;
    };
    for name in old.iter().chain(new.iter().filter(|name| !old.contains(name))) {
        let place = |names: &[&str]| names.iter().position(|it| it == name);
        values(&format!("{field}[{name}]"), place(&old).map(|at| &a[at]), place(&new).map(|at| &b[at]), changes);
    }
    let shared = |own: &[&str], other: &[&str]| {
        Vec::from_iter(own.iter().copied().filter(|name| other.contains(name))).join(", ")
    };
    let order = Change::of_texts(field, Some(&shared(&old, &new)), Some(&shared(&new, &old)));
    changes.extend(order.map(|change| Change { order_only: true, ..change }));
}

/// Reads JSON. A lone surrogate is kept as the text of its escape, and what is not JSON becomes one string.
pub(super) fn parse(json: &[u8]) -> Value {
    static SURROGATE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\\(u[dD][89a-fA-F][0-9a-fA-F]{2})").expect("the pattern is valid"));
    serde_json::from_slice(json).unwrap_or_else(|_| {
        let text = String::from_utf8_lossy(json);
        serde_json::from_str(&SURROGATE.replace_all(&text, r"\u005c$1")).unwrap_or_else(|_| text.into())
    })
}
