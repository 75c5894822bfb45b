//! A working folder in memory, and snapshots of it that the real packer makes.

use std::collections::BTreeMap;

use fastrand::Rng;
use rollbook_core::build;
use rollbook_runtime::workspace::PackedSnapshot;
use rollbook_trace::event::{Change, FileChange, Snapshot};
use rollbook_trace::workspace::{Entry, Kind, Packer};
use rollbook_trace::{CallId, Digest, Seq};

use super::Bug;

/// Few names and few contents, so that both come back and a blob is named again after a crash.
const NAMES: [&str; 3] = ["Makefile", "new", "notes"];
const CONTENTS: [&str; 4] = ["", "text\n", "all:\n\ttrue\n", "é output\n"];

/// The content of each file.
pub(super) type Files = BTreeMap<&'static str, &'static str>;

#[derive(Default)]
pub(super) struct Folder {
    pub(super) files: Files,
    /// The files at the last snapshot.
    seen: Files,
}

impl Folder {
    pub(super) fn change(&mut self, rng: &mut Rng) {
        let name = NAMES[rng.usize(..NAMES.len())];
        match CONTENTS.get(rng.usize(..=CONTENTS.len())) {
            Some(content) => self.files.insert(name, content),
            None => self.files.remove(name),
        };
    }

    /// Everything, as of an earlier event, if `whole` names one. Otherwise what has changed, if anything has.
    pub(super) fn snapshot(
        &mut self,
        whole: Option<Seq>,
        by: Option<CallId>,
        warning: Option<String>,
        bug: Option<Bug>,
    ) -> Option<PackedSnapshot> {
        if whole.is_none() && self.files == self.seen {
            return None;
        }
        let mut snapshot = Snapshot::default();
        let mut packer = Packer::new(whole.is_some());
        for name in NAMES {
            let was = self.seen.get(name);
            let now = self.files.get(name);
            let hash = now.map(|content| Digest::of(content.as_bytes()));
            let (change, kind) = match (was, now) {
                (_, None) => (Change::Delete, Kind::Gone),
                (None, _) => (Change::Add, Kind::File),
                _ => (Change::Update, Kind::File),
            };
            snapshot.changes.extend((was != now).then(|| build!(FileChange { hash, ..FileChange::new(name, change) })));
            let is_listed = if whole.is_some() { now.is_some() } else { was != now };
            if is_listed && (now.is_some() || bug != Some(Bug::MissedRemoval)) {
                let mut entry = Entry::bare(name.into(), kind, 0o644);
                let content = now.copied().unwrap_or_default();
                entry.size = content.len() as u64;
                entry.hash = hash;
                packer.add(&entry, content.as_bytes()).expect("memory");
            }
        }
        self.seen.clone_from(&self.files);
        let (parts, blobs) = packer.finish().expect("memory");
        snapshot.as_of = whole;
        snapshot.whole = whole.is_some();
        snapshot.parts = parts;
        snapshot.all_ignored_watched = Some(true);
        snapshot.calls.extend(by);
        Some(PackedSnapshot::new(snapshot, blobs, warning))
    }
}
