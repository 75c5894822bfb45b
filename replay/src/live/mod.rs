//! Running a recording's commands and patches again, to see whether they still do the same.
//!
//! The model is not asked: its calls are the recorded ones. They run in a scratch copy of the starting files, under
//! bubblewrap and with no network, whatever the recording was allowed to do.

mod compare;
mod edit;
mod files;
mod plan;
mod run;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use rollbook_runtime::workspace::Scratch;
use rollbook_trace::event::Outcome;
use rollbook_trace::{Seq, Trace};
use serde::Serialize;

use crate::diff::Normalisers;
use crate::{Divergence, Error, Mode};

/// Where the calls run, and what counts as a difference.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// A folder with the files that the session started from, in place of its snapshot. It is only read.
    pub workspace: Option<PathBuf>,
    /// Folders that commands must not see, such as the user's home and store. `/home` and `/root` never are seen.
    pub hidden: Vec<PathBuf>,
    /// The environment, of which commands get `PATH`, `HOME`, the locale and little else.
    pub env: Vec<(OsString, OsString)>,
    /// Run only the calls that had ended by this event.
    pub until: Option<Seq>,
    /// What to ignore in outputs.
    pub normalisers: Normalisers,
}

/// The result of running the calls again.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Whether every call that ran gave its recorded result.
    pub ok: bool,
    /// How many requests the session had made by the point that was reached.
    pub requests: u32,
    /// How the recording's last turn ended.
    pub outcome: Outcome,
    /// The first output or file that differs.
    pub divergence: Option<Divergence>,
    /// Always [`Mode::Live`].
    pub mode: Mode,
    /// The session's id.
    pub session: String,
    /// How many calls ran again with the same result.
    pub calls: u64,
    /// How many changes to files were as recorded.
    pub files: u64,
    /// Whether the recording has every change that its commands made, so that an extra change would have been found.
    pub files_complete: bool,
    /// The calls up to that point that may have had an effect, and were not run again.
    pub skipped: Vec<Skipped>,
    /// The files that the copy lacked, or had in an older state, because the recording lacks their content.
    pub missing: Vec<String>,
}

/// A call that was not run again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Skipped {
    /// The provider's id for it.
    pub call_id: String,
    /// Its tool.
    pub name: String,
    /// Why not.
    pub reason: String,
}

/// Runs the commands and patches of `trace` again, up to the first that differs. It needs a tokio runtime.
///
/// # Errors
/// If there are no starting files, bubblewrap does not work here, or a call that later calls depend on cannot be run.
pub async fn replay(trace: &Trace, options: &Options) -> Result<Report, Error> {
    let plan = plan::Plan::of(trace, options.until.unwrap_or(Seq(u64::MAX)))?;
    run::Runner::new(trace, options, &plan).run().await
}

/// What came of running a session's calls again for the sake of their files.
#[derive(Default)]
pub(crate) struct Rebuilt {
    /// How many calls ran.
    pub(crate) calls: u64,
    /// Each sign that the files are not as they were: another exit status, an edit that does not fit, another content.
    pub(crate) differences: Vec<Divergence>,
    /// The ids of the commands that ended as they had, and printed something else.
    pub(crate) other_outputs: Vec<String>,
    /// The ids of the calls that may have had an effect, and could not be run.
    pub(crate) skipped: Vec<String>,
}

/// Runs the calls of `trace` on the files of the scratch folder that `scratch` gives, which is not asked for if there
/// are none. That shows the files at `folder`. Unless `goes_on`, it stops at the first difference.
pub(crate) async fn rebuild(
    trace: &Trace,
    options: &Options,
    folder: &Path,
    scratch: impl FnOnce() -> Result<Scratch, rollbook_runtime::Error>,
    goes_on: bool,
) -> Result<Rebuilt, Error> {
    let plan = match plan::Plan::of(trace, options.until.unwrap_or(Seq(u64::MAX))) {
        Err(Error::NothingToRun) => return Ok(Rebuilt::default()),
        plan => plan?,
    };
    run::Runner::new(trace, options, &plan).rebuild(scratch()?, folder, goes_on).await
}
