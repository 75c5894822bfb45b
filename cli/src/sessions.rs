//! Turning what a user typed as SESSION into sessions.

use std::path::Path;

use rollbook_trace::{Source, Trace};

use crate::App;
use crate::failure::{Failure, Result};
use crate::view::{Line, WARN, invocation, quoted};

/// The argument of a command that reads one session.
#[derive(clap::Args)]
pub(crate) struct One {
    /// An id, the start of one, `last`, a bundle, or another agent's file or folder
    #[arg(value_name = "SESSION")]
    name: String,
    /// Which session, where a folder holds several
    #[arg(long = "session", value_name = "ID")]
    choice: Option<String>,
}

/// Whether `name` means a file or folder. `last` is the store's, even beside a file of that name.
fn is_path(name: &str) -> bool {
    name != "last" && (name.contains(['/', '.']) || Path::new(name).exists())
}

impl One {
    pub(crate) fn named(name: String) -> Self {
        Self { name, choice: None }
    }

    pub(crate) fn read(&self, app: &App) -> Result<Trace> {
        let path = Path::new(&self.name);
        let source = match &self.choice {
            _ if !is_path(&self.name) => app.store.find(&self.name)?,
            None => Source::one(path)?,
            Some(choice) => {
                let (mut chosen, others): (Vec<_>, Vec<_>) =
                    Source::find(&[path])?.0.into_iter().partition(|it| it.id().starts_with(choice));
                let candidates = if chosen.is_empty() { &others } else { &chosen };
                let refusal = Failure::new(format!(
                    "{} sessions in {} have an id that starts with `{choice}`",
                    chosen.len(),
                    path.display()
                ));
                let refusal = refusal.details(candidates.iter().map(Source::id)).hint("give one of these ids");
                chosen.pop().filter(|_| chosen.is_empty()).ok_or(refusal)?
            }
        };
        Ok(source.read()?)
    }

    /// A command line that runs `command` on the same session.
    pub(crate) fn command(&self, command: &str, rest: &str) -> String {
        let choice = self.choice.as_ref().map(|choice| format!(" --session {}", quoted(choice))).unwrap_or_default();
        format!("{} {command} {}{choice} {rest}", invocation(), quoted(&self.name)).trim_end().to_owned()
    }
}

/// Every session that `names` name. What cannot be read inside a folder gets a warning.
pub(crate) fn find(app: &mut App, names: &[String]) -> Result<Vec<Source>> {
    let (paths, stored): (Vec<_>, Vec<_>) = names.iter().partition(|name| is_path(name));
    let (mut sources, unreadable) = Source::find(&paths)?;
    unreadable.iter().for_each(|error| warn(app, &error.to_string()));
    for name in stored {
        let source = app.store.find(name)?;
        if sources.iter().all(|known| known.path() != source.path()) {
            sources.push(source);
        }
    }
    Ok(sources)
}

/// Reads each of those sessions in turn, and says whether all could be read. It fails only if none could.
pub(crate) fn each(
    app: &mut App,
    names: &[String],
    mut visit: impl FnMut(&mut App, Trace) -> Result<()>,
) -> Result<bool> {
    let sources = find(app, names)?;
    let mut unread = 0;
    for source in &sources {
        match source.read() {
            Ok(trace) => visit(app, trace)?,
            Err(error) if unread + 1 == sources.len() => return Err(error.into()),
            Err(error) => {
                unread += 1;
                warn(app, &error.to_string());
            }
        }
    }
    Ok(unread == 0)
}

pub(crate) fn warn(app: &mut App, message: &str) {
    app.err.line(Line::styled(WARN, "warning: ").text(message));
}

/// Says on stderr that what is shown is not all there was.
pub(crate) fn warn_of_flaws(app: &mut App, trace: &Trace) {
    use rollbook_trace::{FlawKind, Position};
    const MOST: usize = 3;
    let flaws: Vec<_> =
        trace.flaws().iter().filter(|flaw| flaw.kind != FlawKind::TornTail || !trace.is_live()).collect();
    for flaw in flaws.iter().take(MOST) {
        let place = match flaw.at {
            Position::Byte { offset, .. } => format!("{}, byte {offset}", trace.path().display()),
            Position::Line { file, line } => {
                format!("{}:{line}", trace.files().get(file as usize).unwrap_or(&trace.path()).display())
            }
            Position::Event(seq) => format!("{}, event {seq}", trace.path().display()),
        };
        warn(app, &format!("{place}: {}", flaw.message));
    }
    if flaws.len() > MOST {
        warn(app, &format!("{} more faults; `{} check` lists them", flaws.len() - MOST, invocation()));
    }
}
