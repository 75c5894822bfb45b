//! Looking for secrets in the workspace files of a session's snapshots.

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;
use rollbook_trace::Trace;
use rollbook_trace::workspace::Error;

/// The files in whose name or in any of whose versions `look` finds a secret, each with the kind of one.
pub(super) fn with_secrets(
    trace: &Trace,
    look: impl Fn(&[u8]) -> Option<&'static str>,
) -> Result<BTreeMap<String, &'static str>, Error> {
    let mut found = BTreeMap::new();
    let mut note = |path: &str, content: Option<Bytes>| {
        let kind = look(path.as_bytes()).or_else(|| look(&content?));
        found.extend(kind.map(|kind| (path.to_owned(), kind)));
    };
    let mut seen = HashSet::new();
    let last = trace.snapshots().next_back().map(|(record, _)| record.seq);
    for (record, snapshot) in trace.snapshots() {
        // A file that is no longer ignored enters a snapshot without being a change.
        let has_new_rules = snapshot.changes.iter().any(|change| change.path.ends_with("ignore"));
        if snapshot.whole || has_new_rules || Some(record.seq) == last {
            let tree = trace.files_at(snapshot.as_of.unwrap_or(record.seq))?;
            for entry in tree.entries().filter(|entry| seen.insert((entry.path.clone(), entry.hash))) {
                let content = entry.hash.map(|_| tree.read(&entry.path)).transpose()?.flatten();
                note(&entry.path.to_string_lossy(), content);
            }
        }
    }
    let versions = trace.file_versions()?;
    for changed in trace.file_changes() {
        if changed.ignored {
            note(&changed.path, None);
        }
        for version in versions.around(&changed).into_iter().flat_map(|(before, after)| [before, after]).flatten() {
            note(&changed.path, versions.read(version)?);
        }
    }
    Ok(found)
}
