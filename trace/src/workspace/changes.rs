//! Which calls changed which files, from what patches report and what snapshots saw. It needs no workspace blob.

use std::collections::HashMap;

use rollbook_sources::ToolKind;

use crate::event::{CallStatus, Change, FileChange};
use crate::{Call, CallId, Digest, Seq, Trace};

/// One change to one file.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Changed {
    /// The file, relative to the working folder if it is inside it.
    pub path: String,
    /// What happened to it. A new mode is an update.
    pub change: Change,
    /// The hash of its new content, where that is known.
    pub hash: Option<Digest>,
    /// The event that records it: a call's result, or a snapshot.
    pub event: Seq,
    /// The snapshot that saw it.
    pub snapshot: Option<Seq>,
    /// The calls that may have made it. There are several if they ran at the same time.
    pub calls: Vec<CallId>,
    /// Whether it came from outside the session or, if there are `calls`, may have.
    pub outside: bool,
    /// Whether only its metadata showed the change, because the file is ignored or in a `.git`.
    pub ignored: bool,
}

impl Changed {
    fn new(file: &FileChange, event: Seq, calls: Vec<CallId>) -> Self {
        let FileChange { path, change, hash, ignored, .. } = file.clone();
        Self { path, change, hash, event, snapshot: None, outside: calls.is_empty(), ignored, calls }
    }

    /// The call that made it, if it can be attributed to exactly one.
    pub fn call(&self) -> Option<CallId> {
        self.calls.first().copied().filter(|_| self.calls.len() == 1 && !self.outside)
    }

    /// Whether the call's own result names it.
    pub(crate) fn is_reported(&self) -> bool {
        self.snapshot != Some(self.event)
    }
}

impl Trace {
    /// Every change to a file that a call reported or a snapshot saw, in order, and each once.
    pub fn file_changes(&self) -> Vec<Changed> {
        let calls = &self.session().calls;
        let mut all = Vec::new();
        let mut reported = HashMap::new();
        for call in calls.values() {
            for file in call.result.iter().flat_map(|result| &result.files) {
                reported.insert((call.id, file.path.as_str()), all.len());
                all.push(Changed::new(file, call.life.end.unwrap_or(call.id.0), vec![call.id]));
            }
        }
        for (record, snapshot) in self.snapshots() {
            let suspects: Vec<_> = snapshot
                .calls
                .iter()
                .copied()
                .filter(|id| calls.get(id).is_some_and(|it| !names_its_files(it)))
                .collect();
            for file in &snapshot.changes {
                let same = |other: &Changed| {
                    (other.change == Change::Delete) == (file.change == Change::Delete)
                        && (file.hash.is_none() || other.hash == file.hash)
                };
                let mut own = snapshot.calls.iter().filter_map(|call| reported.get(&(*call, file.path.as_str())));
                match own.find(|at| same(&all[**at])) {
                    Some(at) => all[*at].snapshot = Some(record.seq),
                    None => {
                        let changed = Changed::new(file, record.seq, suspects.clone());
                        // No process was watching the folder before a whole snapshot, so anyone may have made the
                        // change.
                        let outside = changed.outside || snapshot.whole;
                        all.push(Changed { snapshot: Some(record.seq), outside, ..changed });
                    }
                }
            }
        }
        all.sort_by_key(|changed| changed.event);
        all
    }
}

/// A patch that came to its end changed no file but those in its result.
fn names_its_files(call: &Call) -> bool {
    let named = call.result.as_ref().is_some_and(|result| !result.files.is_empty());
    ToolKind::of(&call.name) == ToolKind::Patch && (named || call.status == CallStatus::Failed)
}
