//! Making records smaller: deleting what is inside them, and shortening their strings.
//!
//! Sources repeat themselves: a request carries every earlier item, and a call is recorded twice. So equal content is
//! changed everywhere at once, and what was equal stays equal.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use rollbook_core::json::{self, Node};

use super::case::{Case, RecordId, log};
use super::oracle::MessageMatch;
use super::search::{NEIGHBOURS, minimise};
use super::{Result, Shrinker, strings};

/// A member is part of the format, and stays, unless it is a container of more bytes than this.
const BULKY_BYTES: usize = 200;
/// A string with no space in it is taken for an id or a name, and stays, up to this length.
const NAME_BYTES: usize = 64;
/// Below this depth, values go only with their containers.
const MAX_DEPTH: usize = 16;
/// What says what a record is. These members stay even where others need not.
const IDENTITY: [&str; 5] = ["type", "role", "id", "timestamp", "call_id"];

impl Case {
    /// Shows each record to `visit`, with its values if it is JSON.
    pub(super) fn visit(&self, mut visit: impl FnMut(RecordId, &[u8], Option<Vec<Node>>)) -> Result<()> {
        for part in &self.parts {
            let mut reader = part.reader();
            for record in &part.records {
                let text = reader.read(record)?;
                visit(record.id, &text, json::nodes(&text, usize::MAX));
            }
        }
        Ok(())
    }

    /// The case with each string that `replace` knows replaced.
    fn replacing<'a>(&self, replace: impl Fn(&[u8]) -> Option<&'a [u8]>) -> Result<Self> {
        self.edited(|_, _, text| {
            let strings = strings::in_record(text, json::nodes(text, usize::MAX).as_deref()).into_iter();
            Some(json::splice(text, strings.filter_map(|(_, span)| Some((span.clone(), replace(&text[span])?)))))
        })
    }
}

impl Shrinker<'_> {
    /// Deletes elements of lists, and bulky members, from the outside in. With `any_member`, small members go too.
    pub(super) fn delete_values(&mut self, any_member: bool) -> Result<()> {
        for depth in 1..=MAX_DEPTH {
            let case = self.case.clone();
            let hasher = RandomState::new();
            let mut values = Vec::new();
            // For each record: its nodes, and a name for each that may go, which equal ones share.
            let mut records = HashMap::<RecordId, (Vec<Node>, HashMap<usize, u64>)>::new();
            case.visit(|id, text, nodes| {
                let nodes = nodes.unwrap_or_default();
                let mut names = HashMap::new();
                let mut repeats = HashMap::<_, u32>::new();
                for (at, node) in nodes.iter().enumerate().filter(|(_, node)| node.depth == depth) {
                    let name = node.name(text);
                    let is_bulky = node.is_container(text) && node.value.len() > BULKY_BYTES;
                    let is_spare = any_member && !IDENTITY.iter().any(|key| key.as_bytes() == name);
                    if node.key.is_none() || ((is_bulky || is_spare) && name != log::EMBEDDED) {
                        let content = &text[node.whole()];
                        let repeat = repeats.entry((node.parent, content)).and_modify(|count| *count += 1).or_default();
                        let name = hasher.hash_one((content, *repeat));
                        names.insert(at, name);
                        values.push(name);
                    }
                }
                records.insert(id, (nodes, names));
            })?;
            minimise(distinct(values), NEIGHBOURS, |kept| {
                if self.is_stopped {
                    return Ok(false);
                }
                let kept: HashSet<_> = kept.iter().collect();
                let smaller = case.edited(|_, id, text| {
                    let (nodes, names) = records.get(&id)?;
                    Some(json::without_nodes(text, nodes, |at| names.get(&at).is_some_and(|name| !kept.contains(name))))
                });
                self.attempt(smaller?, MessageMatch::Names)
            })?;
        }
        Ok(())
    }

    /// Empties the strings that can be emptied, and takes words out of the others.
    pub(super) fn shorten_strings(&mut self) -> Result<()> {
        let case = self.case.clone();
        let mut texts = Vec::new();
        case.visit(|_, text, nodes| {
            let strings = strings::in_record(text, nodes.as_deref()).into_iter().map(|(_, span)| &text[span]);
            let is_text = |text: &&[u8]| text.len() > NAME_BYTES || text.contains(&b' ') || text.contains(&b'\\');
            texts.extend(strings.filter(is_text).map(<[u8]>::to_vec));
        })?;
        let texts = distinct(texts);
        let all: HashSet<_> = texts.iter().map(Vec::as_slice).collect();
        let needed = minimise(texts.iter().map(Vec::as_slice).collect(), 1, |kept| {
            if self.is_stopped {
                return Ok(false);
            }
            let kept: HashSet<_> = kept.iter().copied().collect();
            // A call's arguments stay JSON.
            let empty = |text: &[u8]| if text.starts_with(b"{") && text.ends_with(b"}") { &b"{}"[..] } else { b"" };
            let smaller = case.replacing(|text| (all.contains(text) && !kept.contains(text)).then(|| empty(text)));
            self.attempt(smaller?, MessageMatch::Reason)
        })?;
        for old in needed {
            let case = self.case.clone();
            minimise(strings::atoms(old, true), 1, |atoms| {
                if self.is_stopped {
                    return Ok(false);
                }
                let new: Vec<_> = atoms.iter().flat_map(|(span, _)| &old[span.clone()]).copied().collect();
                self.attempt(case.replacing(|text| (text == old).then_some(&new))?, MessageMatch::Reason)
            })?;
        }
        Ok(())
    }
}

/// Each of `items` once, in the order in which they first come.
pub(super) fn distinct<T: Clone + Eq + std::hash::Hash>(mut items: Vec<T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(item.clone()));
    items
}
