//! The part of `rollbook export` that is about secrets: `--redact`, and the warning without it.

use std::path::PathBuf;

use rollbook_replay::redact::{self, Error, Redacted, Secret};
use rollbook_trace::secret::Finder;
use rollbook_trace::{Position, Trace};

use crate::config::read_text;
use crate::failure::{Failure, Result};
use crate::view::{DIM, Line, count, invocation};
use crate::{App, sessions};

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Options {
    /// Replace keys, tokens and passwords, so that the session can be shared
    #[arg(long)]
    redact: bool,
    /// Redact, and also replace the matches of this regular expression, or of its group named `secret`
    #[arg(long = "redact-pattern", value_name = "REGEX")]
    patterns: Vec<String>,
    /// The same for each line of this file, but for empty ones and those that start with `#`
    #[arg(long = "redact-patterns", value_name = "FILE")]
    pattern_files: Vec<PathBuf>,
}

/// What an export holds of a session.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// Its events, to be read.
    Events,
    /// All that a replay needs.
    Replay,
    /// The same, and its workspace files.
    Files,
}

impl Options {
    fn is_on(&self) -> bool {
        self.redact || !self.patterns.is_empty() || !self.pattern_files.is_empty()
    }

    /// Runs `export` on the session, redacted if that is asked for, and then says what became of its secrets.
    pub(super) fn around(
        &self,
        app: &mut App,
        trace: &Trace,
        reach: Reach,
        export: impl FnOnce(&mut App, &Trace) -> Result<()>,
    ) -> Result<()> {
        if !self.is_on() {
            export(app, trace)?;
            warn(app, trace, reach);
            return Ok(());
        }
        let Redacted { trace: redacted, secrets, .. } = match reach {
            Reach::Events => redact::redact_for_reading(trace, &self.finder()?)?,
            Reach::Replay => redact::redact(trace, &self.finder()?)?,
            Reach::Files => {
                return Err(Failure::new("workspace files cannot be redacted").hint("leave out --with-files"));
            }
        };
        if redacted.flaws().is_empty() {
            sessions::warn_of_flaws(app, trace);
        }
        export(app, &redacted)?;
        app.err.line(match secrets.len() {
            0 => "Found nothing to redact.".into(),
            found => format!("Redacted {}:", count(found, "value")),
        });
        list(app, trace, &secrets);
        app.err.line(Line::styled(DIM, "Only what a pattern matches is replaced. Read it before you share it."));
        Ok(())
    }

    /// A mistake is reported by its place, since the pattern may be the secret itself.
    fn finder(&self) -> Result<Finder> {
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

/// The export has been written, so nothing here may fail it.
fn warn(app: &mut App, trace: &Trace, reach: Reach) {
    let finder = Finder::default();
    let secrets = redact::likely_secrets(trace, &finder).unwrap_or_default();
    if !secrets.is_empty() {
        sessions::warn(app, &format!("the session holds {}:", count(secrets.len(), "likely secret")));
        list(app, trace, &secrets);
        app.err.line(Line::styled(DIM, "hint: ").text("export it with --redact before you share it"));
    }
    if reach == Reach::Files {
        for (path, kind) in redact::likely_secrets_in_files(trace, &finder).unwrap_or_default() {
            sessions::warn(app, &format!("the workspace file {path} holds a likely secret ({kind})"));
        }
    }
}

/// One line for each kind, with where the first is. No value is shown.
fn list(app: &mut App, trace: &Trace, secrets: &[Secret]) {
    let mut kinds: Vec<(&Secret, usize)> = Vec::new();
    for secret in secrets {
        match kinds.iter_mut().find(|(first, _)| first.kind == secret.kind) {
            Some((_, found)) => *found += 1,
            None => kinds.push((secret, 1)),
        }
    }
    let files = trace.files();
    for (first, found) in kinds {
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
        app.err.line(Line::from("  ").text(first.kind).text(format!(", {how_many} {place}")));
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        const AS_TEXT: &str = "`--format jsonl` redacts the events as they stand, and does not replay";
        let failure = Self::new(&error);
        match error {
            Error::Trace(error) => error.into(),
            Error::NotReplayable => failure.hint(format!("`{} replay` shows why. {AS_TEXT}", invocation())),
            Error::Left { .. } => failure.hint(format!("add a pattern for its parts. {AS_TEXT}")),
            _ => failure.hint(format!("nothing was written. Narrow the patterns; or {AS_TEXT}")),
        }
    }
}
