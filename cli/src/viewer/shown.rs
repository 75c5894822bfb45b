//! A session as a page shows it: itself or its redacted copy, with the diffs between its snapshots.

use rollbook_replay::redact::Redactor;
use rollbook_trace::Trace;

use super::changes::{self, SnapshotDiff};
use crate::App;
use crate::failure::Result;
use crate::sharing::{Reach, Redaction};

pub(crate) struct Shown<'a> {
    source: &'a Trace,
    redacted: Option<Trace>,
    /// One for each of its changes to a file.
    pub(super) diffs: Vec<SnapshotDiff>,
}

impl<'a> Shown<'a> {
    /// The sessions of one page, without the secrets that `redactor` knows or finds in their diffs. Like a bundle, a
    /// page has what only snapshots hold of the files only `with_files`.
    pub(crate) fn shared(
        app: &mut App,
        traces: &[&'a Trace],
        redaction: &Redaction,
        mut redactor: Option<&mut Redactor>,
        with_files: bool,
    ) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for source in traces {
            let diffs = changes::snapshot_diffs(source, with_files, redactor.as_deref_mut());
            all.push(Self { source, redacted: None, diffs });
        }
        if let Some(redactor) = redactor.filter(|redactor| !redactor.secrets().is_empty()) {
            for shown in &mut all {
                // A secret that was recognised in a later file may stand bare in an earlier one.
                shown.diffs = changes::snapshot_diffs(shown.source, with_files, Some(redactor));
                shown.redacted = redaction.copy(app, redactor, shown.source, Reach::Events)?;
            }
        }
        Ok(all)
    }

    pub(crate) fn trace(&self) -> &Trace {
        self.redacted.as_ref().unwrap_or(self.source)
    }
}
