//! Turning what a user typed as SESSION into sessions.

use std::path::Path;

use rollbook_report::text::{Line, WARN, count};
use rollbook_trace::{Inference, Source, Trace};

use crate::App;
use crate::failure::{Failure, Result};
use crate::parallel::{self, BudgetHold};
use crate::view::{invocation, quoted};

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

    /// The argument as it was typed.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn read(&self, app: &App) -> Result<Trace> {
        let path = Path::new(&self.name);
        let source = match &self.choice {
            None if !is_path(&self.name) => app.store.find(&self.name)?,
            Some(_) if !is_path(&self.name) => {
                return Err(Failure::new(format!("--session chooses within a folder, and `{}` is none", self.name))
                    .hint("leave it out: the id of a session in the store is given as SESSION"));
            }
            None => Source::one(path)?,
            Some(choice) => {
                let (mut chosen, others): (Vec<_>, Vec<_>) =
                    Source::find(&[path])?.0.into_iter().partition(|it| it.id().starts_with(choice));
                if chosen.iter().any(|it| it.id() == *choice) {
                    chosen.retain(|it| it.id() == *choice);
                }
                let candidates = if chosen.is_empty() { &others } else { &chosen };
                let refusal = Failure::new(format!(
                    "{} sessions in {} have an id that starts with `{choice}`",
                    chosen.len(),
                    path.display()
                ));
                let refusal = refusal
                    .details(candidates.iter().map(|it| format!("{}  {}", it.id(), it.path().display())))
                    .hint("give one of these ids, or its file");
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

/// The request with this number.
pub(crate) fn request(trace: &Trace, number: u32) -> Result<&Inference> {
    trace.session().request(number).ok_or_else(|| match trace.session().inferences.len() {
        0 => Failure::new("the session has made no request"),
        made => Failure::new(format!(
            "there is no request {number}: the session has {}, numbered from 1",
            count(made, "request")
        )),
    })
}

/// Every session that `names` name.
pub(crate) fn find(app: &mut App, names: &[String]) -> Result<Vec<Source>> {
    let (paths, stored): (Vec<_>, Vec<_>) = names.iter().partition(|name| is_path(name));
    let mut sources = at_paths(app, &paths)?;
    for name in stored {
        let source = app.store.find(name)?;
        if sources.iter().all(|known| known.path() != source.path()) {
            sources.push(source);
        }
    }
    Ok(sources)
}

/// Every session in these files and folders. What cannot be read inside a folder is passed over.
pub(crate) fn at_paths(app: &mut App, paths: &[impl AsRef<Path>]) -> Result<Vec<Source>> {
    let (sources, unreadable) = Source::find(paths)?;
    unreadable.iter().for_each(|error| pass_over(app, error.path().unwrap_or(Path::new("")), error));
    Ok(sources)
}

/// Reads those sessions on all cores, and visits them in order.
///
/// It fails only if none could be read, or if `visit` does.
pub(crate) fn each(app: &mut App, names: &[String], visit: impl FnMut(&mut App, Trace) -> Result<()>) -> Result<()> {
    read_all(app, names, BudgetHold::UntilTaken, Source::read, visit)
}

/// The same, with `work` done on the core that read the session. Its result should not hold on to the trace.
pub(crate) fn map<T: Send>(
    app: &mut App,
    names: &[String],
    work: impl Fn(Trace) -> T + Sync,
    visit: impl FnMut(&mut App, T) -> Result<()>,
) -> Result<()> {
    map_unread(app, names, |source| source.read().map(&work), visit)
}

/// The same, for `work` that has its own way of reading.
pub(crate) fn map_unread<T: Send>(
    app: &mut App,
    names: &[String],
    work: impl Fn(&Source) -> rollbook_trace::Result<T> + Sync,
    visit: impl FnMut(&mut App, T) -> Result<()>,
) -> Result<()> {
    read_all(app, names, BudgetHold::WhileWorked, work, visit)
}

fn read_all<T: Send>(
    app: &mut App,
    names: &[String],
    heavy: BudgetHold,
    work: impl Fn(&Source) -> rollbook_trace::Result<T> + Sync,
    mut visit: impl FnMut(&mut App, T) -> Result<()>,
) -> Result<()> {
    let sources = find(app, names)?;
    let mut unread = 0;
    let take = |source: &Source, result: rollbook_trace::Result<T>| match result {
        Ok(value) => visit(app, value),
        Err(error) if unread + 1 == sources.len() => Err(error.into()),
        Err(error) => {
            unread += 1;
            pass_over(app, source.path(), &error);
            Ok(())
        }
    };
    parallel::in_order(&sources, weight, heavy, work, take)
}

/// How large a plain file would be that takes as much memory to read as `source` does.
pub(crate) fn weight(source: &Source) -> u64 {
    let factor = match source.path().extension().and_then(|extension| extension.to_str()) {
        // It is unpacked into memory, where a plain file stays on disk.
        Some("zst") => 32,
        Some("log" | "rollbook") => 8,
        _ => 1,
    };
    source.bytes().saturating_mul(factor)
}

/// Warns that `path` cannot be read, and notes that for a command whose verdict must take it in.
fn pass_over(app: &mut App, path: &Path, error: &rollbook_trace::Error) {
    warn(app, &error.to_string());
    app.unread.push((path.to_owned(), error.to_string()));
}

pub(crate) fn warn(app: &mut App, message: &str) {
    app.err.line(Line::styled(WARN, "warning: ").text(message));
}

/// Says on stderr that what is shown is not all there was.
pub(crate) fn warn_of_flaws(app: &mut App, trace: &Trace) {
    flaw_warnings(trace).iter().for_each(|warning| warn(app, warning));
}

pub(crate) fn flaw_warnings(trace: &Trace) -> Vec<String> {
    use rollbook_trace::{FlawKind, Position};
    const MAX_NAMED: usize = 3;
    let flaws: Vec<_> =
        trace.flaws().iter().filter(|flaw| flaw.kind != FlawKind::TornTail || !trace.is_live()).collect();
    let mut warnings = Vec::new();
    for flaw in flaws.iter().take(MAX_NAMED) {
        let place = match flaw.at {
            Position::Byte { offset, .. } => format!("{}, byte {offset}", trace.path().display()),
            Position::Line { file, line } => {
                format!("{}:{line}", trace.files().get(file as usize).unwrap_or(&trace.path()).display())
            }
            Position::Event(seq) => format!("{}, event {seq}", trace.path().display()),
            _ => trace.path().display().to_string(),
        };
        warnings.push(format!("{place}: {}", flaw.message));
    }
    if flaws.len() > MAX_NAMED {
        warnings.push(format!("{} more faults; `{} check` lists them", flaws.len() - MAX_NAMED, invocation()));
    }
    warnings
}
