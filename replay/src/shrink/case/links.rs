//! Keeping records linked when those between them go.
//!
//! Where an agent chains each line to its parent, a line whose parent is deleted gets its nearest ancestor instead. An
//! event of a log names its owners by number, and is deleted with them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rollbook_sources::layout::Link;

use super::log;
use super::{Body, CaseFile, FileKind, Record, RecordId};
use crate::shrink::Result;

pub(in crate::shrink) fn of(part: &CaseFile, text: &[u8]) -> Option<Arc<Link>> {
    match part.kind {
        FileKind::Log(_) => log::link(text),
        FileKind::Lines => part.layout.link(text).map(Arc::new),
        _ => None,
    }
}

/// The link of a payload, which has only an id.
pub(in crate::shrink) fn of_payload(id: impl Into<Vec<u8>>) -> Arc<Link> {
    Arc::new(Link { id: id.into(), ..Link::default() })
}

/// The records of `part` that `keeps` chooses, each linked to what is left.
pub(in crate::shrink) fn keeping(part: &CaseFile, keeps: impl Fn(RecordId) -> bool) -> Result<Vec<Record>> {
    if let FileKind::Log(_) = part.kind {
        return Ok(with_owners(part, keeps));
    }
    // For each line that is deleted, the new parent of its children.
    let mut new_parents = HashMap::<&[u8], &[u8]>::new();
    for record in part.records.iter().filter(|record| !keeps(record.id)) {
        if let Some((link, parent)) = record.link.as_ref().and_then(|link| Some((link, link.parents.first()?))) {
            new_parents.insert(&link.id, new_parents.get(parent.as_slice()).copied().unwrap_or(parent));
        }
    }
    let mut reader = part.reader();
    let mut kept = Vec::new();
    for record in part.records.iter().filter(|record| keeps(record.id)) {
        let parent = record.link.as_ref().and_then(|link| new_parents.get(link.parents.first()?.as_slice()).copied());
        if parent.is_none() && !record.link.as_ref().is_some_and(|link| link.has_position) {
            kept.push(record.clone());
            continue;
        }
        // A child may come before its parent, and parents may form a cycle.
        let parent = std::iter::successors(parent, |id| new_parents.get(id).copied()).take(new_parents.len()).last();
        let kept_before = |position| part.records.iter().take(position).filter(|record| keeps(record.id)).count();
        let text = part.layout.relink(&reader.read(record)?, parent, kept_before);
        kept.push(Record { id: record.id, link: of(part, &text), body: Body::Memory(text.into()) });
    }
    Ok(kept)
}

fn with_owners(part: &CaseFile, keeps: impl Fn(RecordId) -> bool) -> Vec<Record> {
    let mut deleted = HashSet::new();
    let mut kept = Vec::new();
    for record in &part.records {
        let Some(link) = &record.link else { continue };
        if keeps(record.id) && !link.parents.iter().any(|owner| deleted.contains(owner)) {
            kept.push(record.clone());
        } else {
            deleted.insert(&link.id);
        }
    }
    kept
}
