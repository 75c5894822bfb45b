//! Keeping records linked when those between them go.
//!
//! Claude Code and pi chain each line to its parent, so a line whose parent goes is hung from its nearest ancestor. An
//! event of a log names its owners by number, and goes with them.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use regex::bytes::Regex;

use super::case::{Body, Layout, Origin, Part, Record};
use super::{Result, json, log};

/// The members that hold a line's id and its parent's.
const CHAINS: [(&str, &str); 2] = [("uuid", "parentUuid"), ("id", "parentId")];
/// The first version of pi counts the entries before the one that a compaction keeps from.
const INDEX: &str = "firstKeptEntryIndex";

#[derive(Default)]
pub(super) struct Link {
    pub(super) id: Vec<u8>,
    pub(super) parents: Vec<Vec<u8>>,
    has_index: bool,
}

impl Link {
    pub(super) fn new(id: Vec<u8>, parents: Vec<Vec<u8>>) -> Arc<Self> {
        Arc::new(Self { id, parents, has_index: false })
    }
}

pub(super) fn of(layout: &Layout, text: &[u8]) -> Option<Arc<Link>> {
    static SIGN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!("\"(parentUuid|parentId|{INDEX})\"")).expect("a valid pattern"));
    match layout {
        Layout::Log(_) => log::link(text),
        Layout::Lines if SIGN.is_match(text) => {
            let nodes = json::nodes(text, 1)?;
            let value = |name| json::member(text, &nodes, name).map(|span| text[span].to_vec());
            let chain = CHAINS.into_iter().find_map(|(id, parent)| Some((value(id)?, vec![value(parent)?])));
            let (id, parents) = chain.unwrap_or_default();
            Some(Arc::new(Link { id, parents, has_index: value(INDEX).is_some() }))
        }
        _ => None,
    }
}

/// The records of `part` that `keeps` chooses, each linked to what is left.
pub(super) fn keeping(part: &Part, keeps: impl Fn(Origin) -> bool) -> Result<Vec<Record>> {
    if let Layout::Log(_) = part.layout {
        return Ok(with_owners(part, keeps));
    }
    // For each line that goes, what its children hang from.
    let mut heirs = HashMap::<&[u8], &[u8]>::new();
    for record in part.records.iter().filter(|record| !keeps(record.origin)) {
        if let Some((link, parent)) = record.link.as_ref().and_then(|link| Some((link, link.parents.first()?))) {
            heirs.insert(&link.id, heirs.get(parent.as_slice()).copied().unwrap_or(parent));
        }
    }
    let mut reader = part.reader();
    let mut kept = Vec::new();
    for record in part.records.iter().filter(|record| keeps(record.origin)) {
        let parent = record.link.as_ref().and_then(|link| heirs.get(link.parents.first()?.as_slice()).copied());
        if parent.is_none() && !record.link.as_ref().is_some_and(|link| link.has_index) {
            kept.push(record.clone());
            continue;
        }
        // A child may come before its parent, and parents may form a cycle.
        let parent = std::iter::successors(parent, |id| heirs.get(id).copied()).take(heirs.len()).last();
        let text = reader.read(record)?;
        let nodes = json::nodes(&text, 1).unwrap_or_default();
        let edit = |node: &json::Node| {
            let name = node.name(&text);
            let value = if name == INDEX.as_bytes() {
                let before = part.records.iter().take(usize::try_from(node.number(&text)?).ok()?);
                before.filter(|record| keeps(record.origin)).count().to_string().into_bytes()
            } else {
                parent.filter(|_| CHAINS.iter().any(|(_, key)| key.as_bytes() == name))?.to_vec()
            };
            Some((node.value.clone(), value))
        };
        let text = json::splice(&text, nodes.iter().filter_map(edit));
        kept.push(Record { origin: record.origin, link: of(&part.layout, &text), body: Body::Memory(text.into()) });
    }
    Ok(kept)
}

fn with_owners(part: &Part, keeps: impl Fn(Origin) -> bool) -> Vec<Record> {
    let mut gone = HashSet::new();
    let mut kept = Vec::new();
    for record in &part.records {
        let Some(link) = &record.link else { continue };
        if keeps(record.origin) && !link.parents.iter().any(|owner| gone.contains(owner)) {
            kept.push(record.clone());
        } else {
            gone.insert(&link.id);
        }
    }
    kept
}
