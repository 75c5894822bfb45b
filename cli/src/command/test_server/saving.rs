//! Writing a test's recording, and never in the place of a better one.

use std::path::{Path, PathBuf};

use rollbook_core::secret::Finder;
use rollbook_replay::http::export_yaml;
use rollbook_replay::redact::{Redactor, WorkspaceFiles};
use rollbook_report::text::count;
use rollbook_sources::yaml::{Header, Writer, differ_only_in_ids};
use rollbook_trace::event::{FailureKind, InferenceStatus};
use rollbook_trace::{Inference, OutputFormat, OutputGuard, Trace};

use crate::failure::{Failure, Result};

pub(super) struct RecordingFile {
    path: PathBuf,
    finder: Finder,
}

impl RecordingFile {
    /// Call this before the test, so that a bad pattern does not cost a run.
    pub(super) fn new(path: &Path, patterns: &[String]) -> Result<Self> {
        let finder = (1..).zip(patterns).try_fold(Finder::default(), |finder, (number, pattern)| {
            let unusable =
                |error| Failure::new(format!("pattern {number} of `redact` is not a regular expression: {error}"));
            finder.with_pattern(pattern).map_err(unusable)
        })?;
        Ok(Self { path: path.to_owned(), finder })
    }

    /// The recording of `trace`, or of a run with no request, and how many secrets it leaves out.
    pub(super) fn text(&self, trace: Option<&Trace>) -> Result<(String, usize)> {
        let Some(trace) = trace else {
            return Ok((Writer::new(Header { agent: "unknown".into(), not_recorded: Vec::new() }).finish(), 0));
        };
        let mut redactor = Redactor::new(self.finder.clone());
        redactor.learn(trace)?;
        match redactor.secrets().len() {
            0 => Ok((export_yaml(trace)?, 0)),
            secrets => Ok((export_yaml(&redactor.redact(trace, WorkspaceFiles::LeftOut)?.trace)?, secrets)),
        }
    }

    /// Writes the run of a test that passed, and says what became of the file. The last `live_requests` of the run went
    /// to a provider, and `arrived` counts those that got a fault too.
    pub(super) fn save(&self, trace: Option<&Trace>, live_requests: u32, arrived: u32) -> Result<String> {
        let old = Trace::open(&self.path).ok();
        let was_answered = old.iter().flat_map(|old| old.session().inferences.values()).any(is_completed);
        if arrived == 0 && trace.is_none() && was_answered {
            return Err(Failure::new("No request reached Rollbook, so the recording was left as it was.").hint(
                "give the client the base URL in the environment, or delete the recording if the test needs no model",
            ));
        }
        let requests = trace.iter().flat_map(|trace| trace.session().inferences.values().rev());
        require_answer(&requests.take(live_requests as usize).collect::<Vec<_>>(), was_answered)?;
        let (text, secrets) = self.text(trace)?;
        if rollbook_core::text::read_text(&self.path).is_ok_and(|old| differ_only_in_ids(&old, &text)) {
            return Ok("is unchanged".into());
        }
        let folder = self.path.parent().unwrap_or(Path::new(""));
        std::fs::create_dir_all(folder).map_err(|cause| Failure::io("create", folder, &cause))?;
        // The path is the test's own, so whatever is there is an earlier recording, however damaged.
        OutputGuard::default().force(true).check(&self.path, OutputFormat::Yaml)?.write_bytes(text.as_bytes())?;
        let requests = count(trace.map_or(0, |trace| trace.session().inferences.len()), "request");
        let redacted = if secrets > 0 { format!(", {} redacted", count(secrets, "secret")) } else { String::new() };
        Ok(format!("was written: {requests}{redacted}"))
    }
}

fn is_completed(request: &Inference) -> bool {
    request.status == InferenceStatus::Completed || !request.output.is_empty()
}

/// A test can swallow every error of a provider that is down, and still pass. `live` has the latest request first.
fn require_answer(live: &[&Inference], has_better_recording: bool) -> Result<()> {
    let Some(error) = live.iter().find_map(|request| request.error.as_ref()) else { return Ok(()) };
    let is_setup = matches!(error.kind, FailureKind::Network | FailureKind::Auth);
    if live.iter().any(|request| is_completed(request)) || !(is_setup || has_better_recording) {
        return Ok(());
    }
    Err(Failure::new(format!("The provider answered no request, so nothing was recorded: {}", error.message))
        .hint("check the key and the base URL. To test how the agent takes an error, ask for a fault"))
}
