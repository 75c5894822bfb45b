//! Following the tree of a pi session's entries, to list its steps.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rollbook_core::builder::SessionStart;
use rollbook_core::error::Result;
use rollbook_core::event::{Gap, Origin};
use rollbook_core::json::Object;
use rollbook_core::{Digest, FlawKind};

use super::detect::Head;
use super::{NAME, entry};
use crate::derived::{At, Derived};
use crate::detect::Detect;
use crate::file::SourceFile;
use crate::lines;
use crate::transcript::{self, Body, Step, Thread};

/// The first file is the session's own, and the others are those of the sessions that it was forked from.
pub(super) fn read(id: &str, files: &[Arc<SourceFile>], out: &mut Derived) -> Result<()> {
    let Some((file, ancestors)) = files.split_first() else { return Ok(()) };
    let head = Head::recognise(file, &file.start()?)?.unwrap_or_default();
    let mut copied = HashSet::new();
    for ancestor in ancestors {
        lines::records(ancestor, 0, &[], &mut Derived::default(), |_, record, _| copied.extend(identity(&record)))?;
    }
    let mut tree = Tree::default();
    lines::records(file, 0, &["message"], out, |line, mut record, _| {
        let is_own = copied.is_empty() || identity(&record).is_none_or(|entry| !copied.contains(&entry));
        let at = line.at(&record);
        tree.enter(at, is_own, &record);
        let keep_from = tree.first_kept(&record);
        if let Some(body) = entry::read(line, at, &mut record, keep_from) {
            tree.push(Step { at, is_own, body });
        }
    })?;
    for (at, message) in tree.flaws {
        out.flaw(FlawKind::MissingParent, at.place, message);
    }
    // A fork's copy is older than its header.
    let first = tree.steps.iter().filter(|step| step.is_own).find_map(|step| step.at.time);
    let start = At::start(0, first.into_iter().chain(head.started).min());
    let not_recorded = vec![Gap::RequestBodies, Gap::Instructions, Gap::ToolSchemas, Gap::Approvals];
    let session = SessionStart { forked_from: head.parent, ..SessionStart::new(id, NAME, not_recorded) };
    transcript::write_events(session, vec![Thread::new(start, head.settings, tree.steps)], out);
    Ok(())
}

/// What an entry and its copy in a fork share. An id would not do: each file gets its own when it is upgraded.
fn identity(entry: &Object<'_>) -> Option<Digest> {
    Some(Digest::of(format!("{} {}", entry.str("type")?, entry.str("timestamp")?).as_bytes()))
}

/// Follows the entries' parents, and lists the steps.
#[derive(Default)]
struct Tree {
    steps: Vec<Step>,
    /// For each entry, the header included, how many steps came before it.
    entries: Vec<usize>,
    by_id: HashMap<String, usize>,
    /// How many calls of the latest reply have no result.
    open_calls: usize,
    flaws: Vec<(At, String)>,
}

impl Tree {
    /// Notes the start of an entry. If it is not the child of the one before it, the context goes back to its parent's.
    fn enter(&mut self, at: At, is_own: bool, entry: &Object<'_>) {
        let is_linked = entry.members().any(|(key, _)| key == "parentId");
        let end = match entry.str("parentId").map(|parent| (self.by_id.get(parent.as_ref()), parent)) {
            Some((Some(parent), _)) => self.entries.get(parent + 1).copied(),
            Some((None, parent)) => {
                self.flaws.push((at, format!("its parent {parent} is not among the entries before it")));
                None
            }
            None => is_linked.then_some(0),
        };
        let start = self.steps.len();
        if let Some(end) = end.filter(|end| *end != start) {
            self.steps.push(Step { at, is_own, body: Body::Rewind(end.checked_sub(1)) });
            self.open_calls = 0;
        }
        self.by_id.extend(entry.string("id").map(|id| (id, self.entries.len())));
        self.entries.push(start);
    }

    /// The first step that the compaction `entry` keeps.
    fn first_kept(&self, entry: &Object<'_>) -> Option<usize> {
        let by_id = entry.str("firstKeptEntryId").and_then(|id| self.by_id.get(id.as_ref()).copied());
        self.entries.get(by_id.or_else(|| entry.number("firstKeptEntryIndex"))?).copied()
    }

    fn push(&mut self, step: Step) {
        match &step.body {
            Body::Reply(reply) => self.open_calls = reply.call_ids().count(),
            Body::Result(_) => self.open_calls = self.open_calls.saturating_sub(1),
            // The process died while calls ran, and pi repairs that as it sends.
            Body::Input(item) if item.origin == Origin::User && self.open_calls > 0 => {
                self.open_calls = 0;
                self.steps.push(Step { at: step.at, is_own: step.is_own, body: Body::Abandon });
            }
            _ => {}
        }
        self.steps.push(step);
    }
}
