//! Resolves the SESSION arguments of commands, reads those sessions, and warns of their flaws.

mod dates;
mod filters;
mod scope;
mod selection;
mod short_ids;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use rollbook_core::parallel;
use rollbook_report::text::{Line, WARN, count};
use rollbook_trace::{Error, Inference, Prices, Source, Summary, Trace};

pub(crate) use self::filters::Filters;
pub(crate) use self::scope::{Page, Scope, homes};
pub(crate) use self::selection::Selection;
pub(crate) use self::short_ids::ShortIds;
use crate::App;
use crate::failure::{Failure, Result};
use crate::view::{Meter, invocation, quoted};

/// The name that stands for standard input.
const STDIN: &str = "-";
/// What a [`Meter`] says while files are sorted into sessions.
pub(crate) const LOOKING: &str = "Looking for sessions";

/// The argument of a command that reads one session.
#[derive(clap::Args)]
pub(crate) struct SessionArgument {
    /// An id, the start of one, `last`, a bundle, another agent's file, a folder, an archive, or `-` for standard input
    #[arg(value_name = "SESSION")]
    name: PathBuf,
    /// Which session, where a folder, an archive or a database holds several
    #[arg(long = "session", value_name = "ID")]
    choice: Option<String>,
    // This is no flattened `Scope`, since clap then cannot tell whether an optional `SessionArgument` was given.
    #[arg(long = "agent", value_name = "NAME", value_delimiter = ',', value_parser = scope::parser(), help = scope::HELP)]
    agents: Vec<String>,
}

/// The option of a command that reads any number of sessions.
#[derive(clap::Args)]
pub(crate) struct Choices {
    /// Only this session of those in a folder, an archive or a database; give it again for more
    #[arg(long = "session", value_name = "ID")]
    choices: Vec<String>,
}

impl Choices {
    /// Those of the `sources` under `names` that were chosen, or all if none was.
    pub(crate) fn among(&self, app: &mut App, names: &[impl AsRef<Path>], sources: Vec<Source>) -> Result<Vec<Source>> {
        if self.choices.is_empty() {
            return Ok(sources);
        }
        // The files that could not be read are not among those that were asked for.
        app.unread.clear();
        let place = names.iter().map(|name| name.as_ref().to_string_lossy()).collect::<Vec<_>>().join(", ");
        let mut chosen = Vec::<Source>::new();
        for choice in &self.choices {
            let source = choose(Path::new(&place), sources.clone(), choice)?;
            if chosen.iter().all(|known| (known.path(), known.id()) != (source.path(), source.id())) {
                chosen.push(source);
            }
        }
        Ok(chosen)
    }
}

/// `name` as the id of a stored session, unless it means a file or folder. `last` is an id even if a file has that name.
pub(crate) fn as_id(name: &Path) -> Option<&str> {
    name.to_str().filter(|id| *id == "last" || !(*id == STDIN || id.contains(['/', '.']) || name.exists()))
}

impl SessionArgument {
    pub(crate) fn named(name: impl Into<PathBuf>) -> Self {
        Self { name: name.into(), choice: None, agents: Vec::new() }
    }

    /// The same argument, with `choice` for its `--session`.
    pub(crate) fn choosing(self, choice: Option<&String>) -> Self {
        Self { choice: choice.cloned(), ..self }
    }

    /// The same argument, which is looked for in `scope`.
    pub(crate) fn within(self, scope: &Scope) -> Self {
        Self { agents: scope.agents.clone(), ..self }
    }

    /// Where it is looked for.
    pub(crate) fn scope(&self) -> Scope {
        Scope { agents: self.agents.clone() }
    }

    /// The argument as it was typed.
    pub(crate) fn name(&self) -> &Path {
        &self.name
    }

    /// Reads the session, and warns of the files beside it that were not read.
    pub(crate) fn read(&self, app: &mut App) -> Result<Trace> {
        let source = self.find(app)?;
        let _meter = Meter::reading("Reading", std::slice::from_ref(&source));
        Ok(source.read()?)
    }

    /// Like [`Self::read`], without reading the session itself.
    pub(crate) fn find(&self, app: &mut App) -> Result<Source> {
        let scope = self.scope();
        Ok(match (as_id(&self.name), &self.choice) {
            (Some(id), None) => scope.find(app, id)?,
            (Some(id), Some(_)) => {
                return Err(Failure::new(format!(
                    "--session chooses within a folder or a database, and `{id}` is neither"
                ))
                .hint("leave it out: the id of a session is given as SESSION"));
            }
            (None, None) => Source::only(&self.name, scope.among(at_paths(app, &[&self.name])?)?)?,
            (None, Some(choice)) => choose(&self.name, search(&[&self.name])?.0, choice)?,
        })
    }

    /// Whether an option narrows which sessions are meant.
    pub(crate) fn has_options(&self) -> bool {
        self.choice.is_some() || !self.agents.is_empty()
    }

    /// Every session that `names` name, with this argument's options.
    pub(crate) fn find_all(&self, app: &mut App, names: &[PathBuf]) -> Result<Vec<Source>> {
        let sources = self.scope().find_all(app, names)?;
        Choices { choices: Vec::from_iter(self.choice.clone()) }.among(app, names, sources)
    }

    /// Reads the session, and warns if parts of it are damaged or missing.
    pub(crate) fn read_and_warn(&self, app: &mut App) -> Result<Trace> {
        self.read(app).inspect(|trace| warn_of_flaws(app, trace))
    }

    /// A command line that runs `command` on the same session.
    pub(crate) fn command(&self, command: &str, rest: &str) -> String {
        let choice = self.choice.as_ref().map(|choice| format!(" --session {}", quoted(choice))).unwrap_or_default();
        let agents = if self.agents.is_empty() { String::new() } else { format!(" --agent {}", self.agents.join(",")) };
        let name = self.name.to_string_lossy();
        format!("{} {command} {}{choice}{agents} {rest}", invocation(), quoted(&name)).trim_end().to_owned()
    }
}

/// Of the `sources` under `path`, the one whose id is `choice`, or else the only one whose id starts with it.
pub(crate) fn choose(path: &Path, sources: Vec<Source>, choice: &str) -> Result<Source> {
    let (mut chosen, others): (Vec<_>, Vec<_>) = sources.into_iter().partition(|it| it.id().starts_with(choice));
    if chosen.iter().any(|it| it.id() == choice) {
        chosen.retain(|it| it.id() == choice);
    }
    if chosen.len() == 1 {
        return Ok(chosen.remove(0));
    }
    let message = format!("{} sessions in {} have an id that starts with `{choice}`", chosen.len(), path.display());
    let candidates = if chosen.is_empty() { others } else { chosen };
    let details = candidates.iter().map(|it| format!("{}  {}", it.id(), it.path().display()));
    Err(Failure::new(message).details(details).hint("give one of these ids, or its file"))
}

/// The request with this number.
pub(crate) fn request(trace: &Trace, number: u32) -> Result<&Inference> {
    trace.session().request(number).ok_or_else(|| match trace.session().inferences.len() {
        0 => Failure::new("the session has made no request"),
        made => {
            let requests = count(made, "request");
            Failure::new(format!("there is no request {number}: the session has {requests}, numbered from 1"))
        }
    })
}

/// Every session in these files and folders. A file in a folder that cannot be read is skipped with a warning.
pub(crate) fn at_paths(app: &mut App, paths: &[impl AsRef<Path>]) -> Result<Vec<Source>> {
    let (sources, unreadable) = search(paths)?;
    skip_all_unreadable(app, &unreadable);
    Ok(sources)
}

/// [`Source::find`], with standard input for `-`.
fn search(paths: &[impl AsRef<Path>]) -> Result<(Vec<Source>, Vec<Error>)> {
    let (piped, paths): (Vec<_>, Vec<_>) = paths.iter().map(AsRef::as_ref).partition(|it| *it == Path::new(STDIN));
    let meter = Meter::waiting(LOOKING);
    let (mut sources, mut unreadable) = Source::find(&paths)?;
    drop(meter);
    if !piped.is_empty() {
        if std::io::stdin().is_terminal() {
            return Err(Failure::new("`-` stands for standard input, which is a terminal").hint("pipe a session in"));
        }
        let mut found = Source::find_in_stream(STDIN, std::io::stdin().lock())
            .map_err(|error| Failure::from(error).within("standard input"))?;
        sources.append(&mut found.0);
        unreadable.append(&mut found.1);
    }
    Ok((sources, unreadable))
}

/// Does `work` on each of `sources`, on all cores, and visits the results in order. A result should not hold a trace.
///
/// It fails only if none could be read, or if `visit` does.
pub(crate) fn map_sources<T: Send>(
    app: &mut App,
    sources: &[Source],
    work: impl Fn(&Source) -> rollbook_trace::Result<T> + Sync,
    mut visit: impl FnMut(&mut App, T) -> Result<()>,
) -> Result<()> {
    let mut unread = 0;
    let meter = Meter::reading("Reading", sources);
    let take = |source: &Source, result: rollbook_trace::Result<T>| {
        meter.finished(source);
        match result {
            Ok(value) => visit(app, value),
            Err(error) if unread + 1 == sources.len() => Err(error.into()),
            Err(error) => {
                unread += 1;
                skip_unreadable(app, source.path(), &error);
                Ok(())
            }
        }
    };
    parallel::in_order(sources, weight, work, take)
}

/// A summary of each of `sources`, with its cost if there are `prices`. One that cannot be read has its error.
pub(crate) fn summaries(sources: &[Source], prices: Option<&Prices>) -> Vec<Summary> {
    let meter = Meter::reading("Reading", sources);
    let read = |source: &Source| prices.map_or_else(|| Summary::read(source), |it| Summary::read_priced(source, it));
    let mut summaries = Vec::new();
    let Ok(()) = parallel::in_order(sources, weight, read, |source, summary| {
        meter.finished(source);
        summaries.push(summary);
        Ok::<_, std::convert::Infallible>(())
    });
    summaries
}

/// The memory that reading `source` takes, as the size of a plain file that would take as much.
pub(crate) fn weight(source: &Source) -> u64 {
    let factor = match source.path().extension().and_then(|extension| extension.to_str()) {
        // It is unpacked into memory, where a plain file stays on disk.
        Some("zst" | "gz") => 32,
        Some("log" | "rollbook") => 8,
        _ => 1,
    };
    source.bytes().saturating_mul(factor)
}

/// Warns that `path` cannot be read, and records that for the commands whose exit status depends on it.
pub(crate) fn skip_unreadable(app: &mut App, path: &Path, error: &Error) {
    warn(app, &error.to_string());
    app.unread.push((path.to_owned(), error.to_string()));
}

fn skip_all_unreadable(app: &mut App, errors: &[Error]) {
    errors.iter().for_each(|error| skip_unreadable(app, error.path().unwrap_or(Path::new("")), error));
}

pub(crate) fn warn(app: &mut App, message: &str) {
    app.err.line(Line::styled(WARN, "warning: ").text(message));
}

/// Warns that parts of the session are damaged or missing.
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
