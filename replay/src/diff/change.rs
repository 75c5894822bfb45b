//! How two values differ: field by field, then line by line, then word by word.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use regex::Regex;
use rollbook_core::wire::diff::Difference;
use serde::Serialize;
use serde_json::Value;
use similar::{Algorithm, DiffOp, DiffTag};

/// How many equal lines are kept on each side of a change.
const CONTEXT_LINES: usize = 2;
/// After this long, the rest of two huge texts is shown as replaced. It is already known that they differ.
const TIME_LIMIT: Duration = Duration::from_secs(1);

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
            let old = Vec::from_iter(old.iter().map(without_newline));
            let new = Vec::from_iter(new.iter().map(without_newline));
            old != new && sorted(old) == sorted(new)
        };
        let a = a.map(|_| old.concat());
        let b = b.map(|_| new.concat());
        Some(Self { field: field.into(), a, b, line: skip + 1, order_only })
    }

    /// As [`Change::of_texts`], for owned texts.
    pub(super) fn of_strings(field: &str, [a, b]: [Option<String>; 2]) -> Option<Self> {
        Self::of_texts(field, a.as_deref(), b.as_deref())
    }

    /// Each place below `field` at which two JSON values differ.
    pub(super) fn of_values(field: &str, a: &Value, b: &Value) -> Vec<Self> {
        Self::of(Difference::new(field, a, b))
    }

    /// Each place within `difference` at which its sides differ. Lists of tools are compared by name.
    pub(super) fn of(difference: Difference<&Value>) -> Vec<Self> {
        let Difference { path, sides } = &difference;
        let nested = || Vec::from_iter(difference.children().into_iter().flatten().flat_map(Self::of));
        match sides {
            [a, b] if a == b => Vec::new(),
            [Some(Value::Object(_)), Some(Value::Object(_))] => nested(),
            [Some(Value::Array(a)), Some(Value::Array(b))] => {
                let are_objects = a.iter().chain(b).all(Value::is_object);
                if let Some(changes) =
                    (are_objects && path.ends_with("tools")).then(|| tool_changes(path, a, b)).flatten()
                {
                    return changes;
                }
                let mut changes = if are_objects { nested() } else { Vec::from_iter(Self::of_leaves(path, *sides)) };
                if is_shuffled(a, b) {
                    changes.iter_mut().for_each(|change| change.order_only = true);
                }
                changes
            }
            _ => Vec::from_iter(Self::of_leaves(path, *sides)),
        }
    }

    fn of_leaves(field: &str, sides: [Option<&Value>; 2]) -> Option<Self> {
        // Strings lose their quotes only if neither side is another type, since `"1"` and `1` must not look the same.
        let are_texts = sides.into_iter().flatten().all(Value::is_string);
        let shown = |value: &Value| value.as_str().filter(|_| are_texts).map_or_else(|| value.to_string(), Into::into);
        Self::of_strings(field, sides.map(|side| side.map(shown)))
    }

    /// The two sides as one list of lines, with the words that changed marked.
    pub fn lines(&self) -> Vec<ChangedLine> {
        let old = lines(self.a.as_deref());
        let new = lines(self.b.as_deref());
        let deadline = Instant::now() + TIME_LIMIT;
        let whole = |sign, line: &&str| ChangedLine { sign, words: vec![(false, without_newline(line).to_owned())] };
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
                    DiffTag::Replace => shown.extend(word_diff(&old[from].concat(), &new[to].concat(), deadline)),
                }
            }
        }
        shown
    }
}

fn lines(text: Option<&str>) -> Vec<&str> {
    text.unwrap_or_default().split_inclusive('\n').collect()
}

fn without_newline<'a>(line: &&'a str) -> &'a str {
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
fn word_diff(old: &str, new: &str, deadline: Instant) -> Vec<ChangedLine> {
    // Otherwise the two lines would look the same.
    let lacks_newline = |text: &str, other: &str| other.strip_suffix('\n') == Some(text);
    let note =
        |text: &str, other| if lacks_newline(text, other) { format!("{text} (no line end)") } else { text.into() };
    let [old, new] = [note(old, new), note(new, old)];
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

fn is_shuffled(a: &[Value], b: &[Value]) -> bool {
    let printed = |list: &[Value]| sorted(list.iter().map(Value::to_string).collect());
    a.len() == b.len() && printed(a) == printed(b)
}

/// The name of each tool, if all have names and no two are the same.
fn names(list: &[Value]) -> Option<Vec<&str>> {
    let names =
        list.iter().map(|it| [&it["name"], &it["function"]["name"], &it["type"]].into_iter().find_map(Value::as_str));
    let names: Vec<_> = names.collect::<Option<_>>()?;
    (BTreeSet::from_iter(&names).len() == names.len()).then_some(names)
}

/// How two lists of tools differ, by name and in order. `None` unless each tool has a name of its own.
fn tool_changes(field: &str, a: &[Value], b: &[Value]) -> Option<Vec<Change>> {
    let old = names(a)?;
    let new = names(b)?;
    let mut changes = Vec::new();
    for name in old.iter().chain(new.iter().filter(|name| !old.contains(name))) {
        let sides = [(&old, a), (&new, b)].map(|(names, tools)| tools.get(names.iter().position(|it| it == name)?));
        changes.extend(Change::of(Difference { path: format!("{field}[{name}]"), sides }));
    }
    let shared = |own: &[&str], other: &[&str]| {
        Vec::from_iter(own.iter().copied().filter(|name| other.contains(name))).join(", ")
    };
    let order = Change::of_texts(field, Some(&shared(&old, &new)), Some(&shared(&new, &old)));
    changes.extend(order.map(|change| Change { order_only: true, ..change }));
    Some(changes)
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
