//! Preparing sessions for a page that may be shared.

use std::borrow::Cow;

use rollbook_replay::redact::Redactor;
use rollbook_report::page::{Shown, snapshot_diffs};
use rollbook_trace::Trace;

use crate::App;
use crate::failure::Result;
use crate::sharing::{Reach, Redaction};

/// The sessions of one page, without the secrets that `redactor` knows or finds in their diffs. Like a bundle, a page has
/// what only snapshots hold of the files only `with_files`.
pub(crate) fn for_page<'a>(
    app: &mut App,
    traces: &[&'a Trace],
    redaction: &Redaction,
    mut redactor: Option<&mut Redactor>,
    with_files: bool,
) -> Result<Vec<Shown<'a>>> {
    let mut all = Vec::new();
    for source in traces {
        let diffs = snapshot_diffs(source, with_files, redactor.as_deref_mut());
        all.push(Shown { trace: Cow::Borrowed(*source), diffs });
    }
    if let Some(redactor) = redactor.filter(|redactor| !redactor.secrets().is_empty()) {
        for (shown, source) in all.iter_mut().zip(traces) {
            // A secret that was recognised in a later file may stand bare in an earlier one.
            shown.diffs = snapshot_diffs(source, with_files, Some(redactor));
            if let Some(redacted) = redaction.copy(app, redactor, source, Reach::Events)? {
                shown.trace = Cow::Owned(redacted);
            }
        }
    }
    Ok(all)
}
