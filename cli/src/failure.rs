//! Why a command could not do its work, with what to do about it. An error that only one command meets has its
//! hint in that command's file.

use std::io::ErrorKind;
use std::path::Path;

use rollbook_report::text::{BAD, Line, WARN};
use rollbook_runtime::config::ConfigError;

use crate::view::{Out, hint_line, invocation};

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub(crate) struct Failure {
    message: String,
    details: Vec<String>,
    hint: Option<String>,
}

impl Failure {
    pub(crate) fn new(message: impl ToString) -> Self {
        Self { message: message.to_string(), details: Vec::new(), hint: None }
    }

    pub(crate) fn io(action: &str, path: &Path, cause: &std::io::Error) -> Self {
        Self { hint: io_hint(cause.kind()), ..Self::new(format!("cannot {action} {}: {cause}", path.display())) }
    }

    pub(crate) fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub(crate) fn details(self, details: impl IntoIterator<Item = String>) -> Self {
        Self { details: details.into_iter().collect(), ..self }
    }

    /// Puts the place of the cause, such as an option's name, before the message.
    pub(crate) fn within(self, place: &str) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    pub(crate) fn message(&self) -> &str {
        &self.message
    }

    pub(crate) fn lines(&self) -> Vec<Line> {
        self.lines_after(Line::styled(BAD, "error: "))
    }

    /// Prints it for a command that goes on all the same.
    pub(crate) fn warn(&self, err: &mut Out) {
        self.lines_after(Line::styled(WARN, "warning: ")).into_iter().for_each(|line| err.line(line));
    }

    fn lines_after(&self, label: Line) -> Vec<Line> {
        let details = self.details.iter().map(|detail| Line::from("  ").text(detail));
        let hint = self.hint.as_deref().map(hint_line);
        [label.text(&self.message)].into_iter().chain(details).chain(hint).collect()
    }

    /// Standard output could not be written.
    pub(crate) fn unprinted(error: std::io::Error) -> Self {
        Self::io("write", "the output".as_ref(), &error)
    }

    pub(crate) fn print(&self, err: &mut Out) {
        self.lines().into_iter().for_each(|line| err.line(line));
    }

    /// Prints the failures of a command that works on several sessions. If none of the sessions succeeded, the last
    /// failure is returned instead, so that the command fails as a whole.
    pub(crate) fn print_or_fail(mut failures: Vec<Self>, any_succeeded: bool, err: &mut Out) -> Result<()> {
        let fatal = failures.pop_if(|_| !any_succeeded);
        failures.iter().for_each(|failure| failure.print(err));
        fatal.map_or(Ok(()), Err)
    }
}

/// The message, details and hint as one text, for the error of a protocol.
impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)?;
        self.details.iter().try_for_each(|detail| write!(f, "\n  {detail}"))?;
        self.hint.iter().try_for_each(|hint| write!(f, "\nhint: {hint}"))
    }
}

fn io_hint(cause: ErrorKind) -> Option<String> {
    Some(match cause {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
            "free some space. Nothing that was recorded is lost, and a session can be resumed".into()
        }
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem | ErrorKind::NotADirectory => {
            "check the path and its permissions. ROLLBOOK_HOME moves the store".into()
        }
        ErrorKind::NotFound => "check the path".into(),
        _ => return None,
    })
}

impl From<rollbook_trace::Error> for Failure {
    fn from(error: rollbook_trace::Error) -> Self {
        use rollbook_trace::Error;
        let failure = Self::new(&error);
        match error {
            Error::Io { cause, .. } => Self { hint: io_hint(cause.kind()), ..failure },
            Error::NotASession { .. } => {
                failure.hint("give a session id, a .rollbook bundle, or an agent's session file or folder")
            }
            Error::SeveralSessions { sessions, .. } => failure
                .details(sessions.iter().map(|(id, path)| format!("{id}  {}", path.display())))
                .hint("choose one with `--session ID`, or give its file"),
            Error::NotReplaced { .. } => failure.hint("give another path, or add --force to write there anyway"),
            Error::NewerFormat { .. } => failure.hint("update Rollbook"),
            Error::Damaged { .. } | Error::MissingContent { .. } => failure
                .hint(format!("`{0} check` lists the damage, and `{0} show` shows what is readable", invocation())),
            Error::Locked { id, .. } => {
                failure.hint(format!("wait for that process, or watch it with `{} show {id} --follow`", invocation()))
            }
            Error::NoSuchSession { .. } => {
                failure.hint(format!("no file has that name either. `{} list` shows the sessions", invocation()))
            }
            Error::AmbiguousSession { ids, .. } => failure.details(ids).hint("give more of the id"),
            Error::Conflict { .. } => failure
                .hint(format!("read the file in place, or first remove the stored one with `{} rm`", invocation())),
            Error::NoSuchEvent { .. } => failure
                .hint(format!("`{} show SESSION` has each event's number or line in its first column", invocation())),
            _ => failure,
        }
    }
}

impl From<rollbook_runtime::Error> for Failure {
    fn from(error: rollbook_runtime::Error) -> Self {
        use rollbook_runtime::Error;
        let failure = Self::new(&error);
        match error {
            Error::Log(error) => error.into(),
            Error::Foreign { .. } => failure.hint("it can be shown, checked and replayed, but not resumed"),
            Error::NewerBehaviour { .. } => failure.hint("update Rollbook"),
            Error::IllegalEvent { .. } => {
                failure.hint(format!("`{} replay` shows where the log goes wrong", invocation()))
            }
            _ => failure,
        }
    }
}

impl From<rollbook_replay::Error> for Failure {
    fn from(error: rollbook_replay::Error) -> Self {
        match error {
            rollbook_replay::Error::Trace(error) => error.into(),
            rollbook_replay::Error::Runtime(error) => error.into(),
            error => Self::new(error),
        }
    }
}

impl From<ConfigError> for Failure {
    fn from(ConfigError { message, details, hint, io, .. }: ConfigError) -> Self {
        Self { message, details, hint: hint.or_else(|| io_hint(io?)) }
    }
}

impl From<rollbook_report::page::Error> for Failure {
    fn from(error: rollbook_report::page::Error) -> Self {
        use rollbook_report::page::Error;
        match error {
            Error::Trace(error) => error.into(),
            Error::TooLarge { .. } => Self::new(error).hint(format!("`{} show --turn N` shows a part", invocation())),
            Error::Json(_) => Self::new(error),
        }
    }
}
