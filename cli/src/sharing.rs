//! Keeps secrets out of outputs that are made to be shared: the options of redaction, and its messages.

use std::borrow::Cow;
use std::path::PathBuf;

use rollbook_core::secret::Finder;
use rollbook_replay::redact::{self, Error, Redacted, Redactor, Secret, WorkspaceFiles};
use rollbook_report::page::{PageSession, snapshot_diffs};
use rollbook_report::text::{count, masked};
use rollbook_trace::{Position, Trace};

use crate::config::read_text;
use crate::failure::{Failure, Result};
use crate::{App, sessions};

/// A refusal names at most this many files.
const MAX_FILES_NAMED: usize = 10;

#[derive(Default, clap::Args)]
#[group(skip)]
pub(crate) struct Redaction {
    /// Write the exact content. Without this, keys, tokens and passwords are replaced
    #[arg(long, conflicts_with_all = ["redact", "patterns", "pattern_files"])]
    pub(crate) keep_secrets: bool,
    /// Replace secrets, as is the default, and also say so if there are none
    #[arg(long)]
    redact: bool,
    /// Also replace the matches of this regular expression, or of its group named `secret`
    #[arg(long = "redact-pattern", value_name = "REGEX")]
    patterns: Vec<String>,
    /// The same for each line of this file, but for empty ones and those that start with `#`
    #[arg(long = "redact-patterns", value_name = "FILE")]
    pub(crate) pattern_files: Vec<PathBuf>,
}

/// How much of a session an output holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ExportScope {
    /// Its events, for reading only.
    Events,
    /// All that a replay needs.
    Replay,
    /// All that a replay needs, and the workspace files.
    Files,
}

impl Redaction {
    /// Makes these options need `--output`, for a command that also prints what it finds as it is.
    pub(crate) fn only_with_output(argument: clap::Arg) -> clap::Arg {
        let is_own = ["keep_secrets", "redact", "patterns", "pattern_files"].contains(&argument.get_id().as_str());
        if is_own { argument.requires("output") } else { argument }
    }

    /// Runs `write` on a redacted copy of the session, and then reports what was replaced.
    pub(crate) fn with_redacted<T>(
        &self,
        app: &mut App,
        trace: &Trace,
        scope: ExportScope,
        write: impl FnOnce(&mut App, &Trace) -> Result<T>,
    ) -> Result<T> {
        let Some(mut redactor) = self.redactor(&[trace])? else { return write(app, trace) };
        if scope == ExportScope::Files {
            refuse_secret_files(&redactor, trace)?;
        }
        let redacted = self.redacted_copy(app, &mut redactor, trace, scope)?;
        let written = write(app, redacted.as_ref().unwrap_or(trace))?;
        self.report(app, &[trace], redactor.secrets());
        Ok(written)
    }

    /// A redactor that knows the secrets of `traces`, unless they are to be kept.
    pub(crate) fn redactor(&self, traces: &[&Trace]) -> Result<Option<Redactor>> {
        if self.keep_secrets {
            return Ok(None);
        }
        let mut redactor = Redactor::new(self.finder()?);
        traces.iter().try_for_each(|trace| redactor.learn(trace))?;
        Ok(Some(redactor))
    }

    /// Prepares the sessions of one page, without the secrets that `redactor` knows or finds in their diffs. As in a
    /// bundle, file content that only snapshots hold is included only `with_files`.
    pub(crate) fn page_sessions<'a>(
        &self,
        app: &mut App,
        traces: &[&'a Trace],
        mut redactor: Option<&mut Redactor>,
        with_files: bool,
    ) -> Result<Vec<PageSession<'a>>> {
        let mut sessions = Vec::new();
        for trace in traces {
            let diffs = snapshot_diffs(trace, with_files, redactor.as_deref_mut());
            sessions.push(PageSession { trace: Cow::Borrowed(*trace), diffs });
        }
        if let Some(redactor) = redactor.filter(|redactor| !redactor.secrets().is_empty()) {
            for (session, trace) in sessions.iter_mut().zip(traces) {
                // A secret that was recognised in a later file may be unmasked in an earlier one, so diff again.
                session.diffs = snapshot_diffs(trace, with_files, Some(redactor));
                if let Some(redacted) = self.redacted_copy(app, redactor, trace, ExportScope::Events)? {
                    session.trace = Cow::Owned(redacted);
                }
            }
        }
        Ok(sessions)
    }

    /// A redacted copy of a session, or `None` if the session may be shared as it is.
    fn redacted_copy(
        &self,
        app: &mut App,
        redactor: &mut Redactor,
        trace: &Trace,
        scope: ExportScope,
    ) -> Result<Option<Trace>> {
        // The frames of a damaged log cannot be copied, so its events are written again even if they hold no secret.
        if redactor.secrets().is_empty() && (scope == ExportScope::Events || redact::damage(trace).is_none()) {
            return Ok(None);
        }
        let files = if scope == ExportScope::Files { WorkspaceFiles::Kept } else { WorkspaceFiles::LeftOut };
        let Redacted { trace: redacted, as_it_stands, .. } = redactor.redact(trace, files)?;
        if redacted.flaws().is_empty() {
            sessions::warn_of_flaws(app, trace);
        }
        match as_it_stands {
            Some(error @ (Error::Changed { .. } | Error::ChecksOtherwise))
                if scope != ExportScope::Events && self.has_own_patterns() =>
            {
                let hint = "nothing was written. Narrow the patterns, or use `--format jsonl`, which needs no replay";
                return Err(Failure::new(error).hint(hint));
            }
            Some(reason) => {
                let reason = match reason {
                    Error::Trace(_) => "the session is damaged".into(),
                    Error::NotReplayable => "the session does not replay with this build".into(),
                    reason => reason.to_string(),
                };
                sessions::warn(app, &format!("{reason}, so it was masked as it stands, and the result may not replay"));
            }
            None => {}
        }
        Ok(Some(redacted))
    }

    /// Says what was replaced in `traces`. No value is shown.
    pub(crate) fn report(&self, app: &mut App, traces: &[&Trace], secrets: &[Secret]) {
        if secrets.is_empty() {
            if self.is_asked_for() {
                app.err.line("Found nothing to redact.");
            }
            return;
        }
        app.err.line(format!("Redacted {}:", count(secrets.len(), "value")));
        print_kinds(app, traces, secrets);
        app.err.note("Read it before you share it. --keep-secrets writes the exact content.");
    }

    /// Whether an option explicitly asks for redaction.
    pub(crate) fn is_asked_for(&self) -> bool {
        self.redact || self.has_own_patterns()
    }

    fn has_own_patterns(&self) -> bool {
        !self.patterns.is_empty() || !self.pattern_files.is_empty()
    }

    /// The finder of secrets. An invalid pattern is reported by its place, since the pattern may be the secret itself.
    pub(crate) fn finder(&self) -> Result<Finder> {
        let given = (1..).zip(&self.patterns);
        let mut patterns: Vec<_> =
            given.map(|(at, it)| (format!("--redact-pattern number {at}"), it.clone())).collect();
        for path in &self.pattern_files {
            let text = read_text(path)?;
            let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty() && !line.starts_with('#'));
            let before = patterns.len();
            patterns.extend(lines.map(|(at, line)| (format!("{}:{at}", path.display()), line.trim().to_owned())));
            if patterns.len() == before {
                return Err(Failure::new(format!("{} has no pattern", path.display()))
                    .hint("write one regular expression a line, and \\# for a # that starts one"));
            }
        }
        patterns.into_iter().try_fold(Finder::default(), |finder, (place, pattern)| {
            finder.with_pattern(&pattern).map_err(|error| {
                Failure::new(format!("{place} is not a regular expression: {error}"))
                    .hint("put a backslash before any of ( ) [ { . * + ? | ^ $ \\ that stands for itself")
            })
        })
    }
}

/// Fails if a workspace file holds a secret. A masked file would check out with other content, so none is masked.
pub(crate) fn refuse_secret_files(redactor: &Redactor, trace: &Trace) -> Result<()> {
    if !trace.has_workspace_files() {
        return Ok(());
    }
    let files = redactor.secrets_in_files(trace)?;
    if files.is_empty() {
        return Ok(());
    }
    let mut named: Vec<_> = files.iter().take(MAX_FILES_NAMED).map(|(path, kind)| format!("{path} ({kind})")).collect();
    named.extend((files.len() > MAX_FILES_NAMED).then(|| "and more".into()));
    let message = format!("a likely secret is in {}: {}", count(files.len(), "workspace file"), named.join(", "));
    Err(Failure::new(masked(message))
        .hint("nothing was written. Leave out --with-files, or add --keep-secrets to write everything as it is"))
}

/// Prints one line for each kind of secret. For a single session, the line says where the first of that kind is.
fn print_kinds(app: &mut App, traces: &[&Trace], secrets: &[Secret]) {
    let mut kinds: Vec<(&Secret, usize)> = Vec::new();
    for secret in secrets {
        match kinds.iter_mut().find(|(first, _)| first.kind == secret.kind) {
            Some((_, found)) => *found += 1,
            None => kinds.push((secret, 1)),
        }
    }
    for (first, found) in kinds {
        let [trace] = traces else {
            app.err.line(format!("  {}, {}", first.kind, count(found, "value")));
            continue;
        };
        let files = trace.files();
        let place = match first.at {
            Position::Line { line, .. } if files.len() == 1 => format!("line {line}"),
            Position::Line { file, line } => {
                format!("{}:{line}", files.get(file as usize).unwrap_or(&trace.path()).display())
            }
            Position::Event(seq) => format!("event {seq}"),
            Position::Byte { offset, .. } => format!("byte {offset}"),
            _ => "the session".into(),
        };
        let how_many = if found > 1 { format!("{found} of them, the first at") } else { "at".into() };
        app.err.line(format!("  {}, {how_many} {place}", first.kind));
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Trace(error) => error.into(),
            error => Self::new(error).hint("add a --redact-pattern for its parts, or --keep-secrets to leave it in"),
        }
    }
}
