//! Whether the files that are being imported are a later state of those that a store has.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use rollbook_core::error::Result;
use rollbook_sources::{Agent, SourceFile};

pub(super) type Files = [Arc<SourceFile>];

/// How the imported files relate to those in a slot.
pub(super) enum Merged {
    /// The slot has all of their content.
    Unchanged,
    /// They add to the slot, which should now hold these files.
    Extended(Vec<Arc<SourceFile>>),
    /// They are a different history.
    Diverged,
}

/// Pairs each of `found` with the stored file that it is a version of, and keeps the longer of each pair.
///
/// A stored file with no partner is kept too: agents delete old files, and a user may name only one of several.
pub(super) fn merge(stored: &Files, found: &Files) -> Result<Merged> {
    let mut unpaired: HashMap<&str, Vec<usize>> = HashMap::new();
    for (at, file) in stored.iter().enumerate() {
        unpaired.entry(base_name(file)).or_default().push(at);
    }
    let mut merged = Vec::new();
    let mut paired = vec![false; stored.len()];
    let mut grown = false;
    let mut same_root = false;
    for (index, file) in found.iter().enumerate() {
        let namesakes = unpaired.get(base_name(file)).map_or(&[][..], Vec::as_slice);
        let free = || namesakes.iter().copied().filter(|at| !paired[*at]);
        let at_same_path = free().find(|at| same_path(&stored[*at], file));
        // A file may have been moved, as Codex archives one, and a session's main file even renamed.
        let moved = || free().chain((index == 0 && !paired[0]).then_some(0)).collect();
        let mut partner = None;
        for at in at_same_path.map_or_else(moved, |at| vec![at]) {
            if let Some(order) = compare(file, &stored[at])? {
                partner = Some((at, order));
                break;
            }
        }
        if partner.is_none() && at_same_path.is_some() {
            return Ok(Merged::Diverged);
        }
        if let Some((at, _)) = partner {
            paired[at] = true;
            same_root |= index == 0 || at == 0;
        }
        match partner {
            Some((at, Ordering::Less)) => merged.push(stored[at].named(file.name()).into()),
            Some((_, Ordering::Equal)) => merged.push(file.clone()),
            Some((_, Ordering::Greater)) | None => {
                merged.push(file.clone());
                grown = true;
            }
        }
    }
    let kept = stored.iter().zip(&paired).filter(|(_, paired)| !**paired).map(|(file, _)| file.clone());
    // The main file stays first.
    let place = if paired[0] { merged.len() } else { 0 };
    merged.splice(place..place, kept);
    Ok(match (same_root, grown) {
        (false, _) => Merged::Diverged,
        (true, false) => Merged::Unchanged,
        (true, true) => Merged::Extended(merged),
    })
}

fn compare(file: &Arc<SourceFile>, stored: &SourceFile) -> Result<Option<Ordering>> {
    if let Some(order) = file.compare(stored)? {
        return Ok(Some(order));
    }
    let agent = Agent::of_files(std::slice::from_ref(file)).ok().flatten();
    Ok(agent.and_then(|agent| agent.layout.compare_documents(file, stored)))
}

fn base_name(file: &SourceFile) -> &str {
    file.plain_name().rsplit('/').next().unwrap_or_default()
}

/// Names are relative to the folder that the user gave, which may be higher or lower this time.
fn same_path(a: &SourceFile, b: &SourceFile) -> bool {
    let a = Path::new(a.plain_name());
    let b = Path::new(b.plain_name());
    a.ends_with(b) || b.ends_with(a)
}
