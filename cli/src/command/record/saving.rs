//! Writing a new recording to the file that `-o` names, for every command that records.

use std::path::Path;

use rollbook_replay::http::export_yaml;
use rollbook_trace::event::InferenceStatus;
use rollbook_trace::{Output, OutputFormat, Trace};

use crate::failure::{Failure, Result};
use crate::sharing::{ExportScope, Redaction};
use crate::view::{invocation, quoted};
use crate::{App, sessions};

pub(in crate::command) struct Saving<'a> {
    output: Option<Output>,
    redaction: &'a Redaction,
}

impl<'a> Saving<'a> {
    /// Call this before the run, so that a bad path or a bad pattern does not cost one.
    pub(in crate::command) fn check(app: &App, path: Option<&Path>, redaction: &'a Redaction) -> Result<Self> {
        let guard = app.output_guard().inputs(&redaction.pattern_files);
        let output = path.map(|path| guard.check(path, OutputFormat::of_recording(path))).transpose()?;
        if output.is_none() && redaction.is_asked_for() {
            return Err(Failure::new("only the file that -o names is redacted, and the store keeps the exact session")
                .hint("add -o FILE"));
        }
        redaction.finder()?;
        Ok(Self { output, redaction })
    }

    /// Writes the session `id`, if a file was named. False if an earlier file was left as it was, since the run failed.
    pub(in crate::command) fn save(&self, app: &mut App, id: &str, succeeded: bool) -> Result<bool> {
        let Some(output) = &self.output else { return Ok(true) };
        let trace = app.store.find(id)?.read()?;
        if output.replaces_file() && !(succeeded && was_answered(&trace)) {
            warn_of_kept_file(app, output, &app.short_id(id)?);
            return Ok(false);
        }
        self.redaction.with_redacted(app, &trace, ExportScope::Replay, |app, shared| {
            match OutputFormat::of_recording(output.path()) {
                OutputFormat::Yaml => output.write_bytes(export_yaml(shared)?.as_bytes())?,
                _ => shared.write_bundle(output)?,
            };
            app.err.line(format!("Wrote {}", output.path().display()));
            Ok(true)
        })
    }
}

/// A client can swallow every error of a provider that is down, and still exit 0.
fn was_answered(trace: &Trace) -> bool {
    let requests = &trace.session().inferences;
    requests.is_empty() || requests.values().any(|request| request.status == InferenceStatus::Completed)
}

fn warn_of_kept_file(app: &mut App, output: &Output, session: &str) {
    let path = output.path().to_string_lossy();
    let export = format!("{} export {session} -o {}", invocation(), quoted(&path));
    sessions::warn(app, &format!("the run failed, so {path} is left as it was. `{export}` replaces it"));
}
