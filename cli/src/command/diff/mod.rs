//! `rollbook diff`

mod batch;
mod batch_text;
mod cache;
mod change;
mod steps;
mod text;

use std::path::{Path, PathBuf};

use rollbook_replay::diff::{Normalisers, diff};
use rollbook_report::text::{BOLD, DIM, Line, WARN};
use rollbook_trace::{Prices, Source};

use crate::failure::{Failure, Result};
use crate::sharing::Redaction;
use crate::view::Meter;
use crate::{App, Status, prices, sessions};

/// The file in the store's folder whose normalisers always apply.
const OWN_NORMALISERS: &str = "normalisers.toml";
/// How many sessions of a folder are named when one was wanted.
const MAX_LISTED: usize = 20;

#[derive(clap::Args)]
#[command(mut_args(Redaction::only_with_output))]
pub(crate) struct Arguments {
    /// The earlier or the good session; with --batch, a folder or a file of many
    #[arg(value_name = "A", required_unless_present = "list_normalisers")]
    a: Option<PathBuf>,
    /// The session, or the runs, to compare it with
    #[arg(value_name = "B", required_unless_present_any = ["list_normalisers", "requests", "choices", "trials"])]
    b: Option<PathBuf>,
    /// Which session, where A or B holds several. Given twice, it chooses in A and then in B, which is A if left out
    #[arg(long = "session", value_name = "ID", conflicts_with = "batch")]
    choices: Vec<String>,
    #[command(flatten)]
    scope: sessions::Scope,
    /// Compare two requests of A, and name what broke the prompt cache; with one number, that and the one before it
    #[arg(long, alias = "request", value_name = "N", num_args = 1..=2, conflicts_with_all = ["b", "batch"])]
    requests: Vec<u32>,
    /// Print every difference and every step, in full
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// List what is ignored, and stop
    #[arg(long, alias = "list-normalizers", help_heading = "What to ignore")]
    list_normalisers: bool,
    #[command(flatten)]
    ignoring: IgnoreOptions,
    #[command(flatten)]
    batch: batch::Options,
}

/// The options of a command that compares through normalisers.
#[derive(clap::Args)]
pub(crate) struct IgnoreOptions {
    /// Also ignore what this regular expression matches or, if it has groups, what they match
    #[arg(long, value_name = "REGEX", help_heading = "What to ignore")]
    ignore: Vec<String>,
    /// Switch these normalisers off; `all` stands for every built-in one
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = "What to ignore")]
    keep: Vec<String>,
    /// Also apply the normalisers in this TOML file
    #[arg(long = "normalisers", alias = "normalizers", value_name = "FILE", help_heading = "What to ignore")]
    files: Vec<PathBuf>,
}

impl IgnoreOptions {
    /// The built-in normalisers, then the store's file, then the files given, then the flags.
    pub(crate) fn normalisers(&self, app: &App) -> Result<Normalisers> {
        let own = Some(app.store.home().join(OWN_NORMALISERS)).filter(|path| path.exists());
        let mut files = own.iter().chain(&self.files);
        let mut all = files.try_fold(Normalisers::default(), Normalisers::with_file).map_err(Failure::new)?;
        for pattern in &self.ignore {
            all = all.with_pattern("ignore", pattern).map_err(|error| Failure::new(error).within(pattern))?;
        }
        self.keep.iter().try_fold(all, |all, name| all.without(name)).map_err(|it| Failure::new(it).within("--keep"))
    }
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let names = [&arguments.a, &arguments.b].map(|name| name.as_deref().unwrap_or(Path::new("")));
    if arguments.list_normalisers {
        return list(app, arguments);
    }
    if !arguments.requests.is_empty() {
        let session = sessions::SessionArgument::named(names[0]).choosing(arguments.choices.first());
        let trace = session.within(&arguments.scope).read(app)?;
        sessions::warn_of_flaws(app, &trace);
        return cache::run(app, arguments, &trace);
    }
    if arguments.batch.batch {
        return batch::run(app, arguments, names);
    }
    let prices = prices::load(app)?;
    Prices::prepare();
    let sources = sources(app, arguments, names)?;
    let meter = Meter::reading("Reading", &sources);
    // Compiling the normalisers takes as long as reading a short session, so it runs while the sessions are read.
    let (a, b, normalisers) = std::thread::scope(|scope| {
        let [a, b] = sources.map(|source| scope.spawn(move || source.read()));
        let normalisers = arguments.ignoring.normalisers(app);
        let [a, b] = [a, b].map(|reader| reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        (a, b, normalisers)
    });
    drop(meter);
    let traces = [a?, b?];
    let normalisers = normalisers?;
    traces.iter().for_each(|trace| sessions::warn_of_flaws(app, trace));
    let meter = Meter::waiting("Comparing");
    let mut found = diff(&traces[0], &traces[1], &normalisers);
    drop(meter);
    for (totals, trace) in [&mut found.a, &mut found.b].into_iter().zip(&traces) {
        totals.cost = totals.tokens.map(|_| prices.of_history(trace.session()));
    }
    if arguments.json {
        app.out.json(&found);
    } else {
        text::print(&mut app.out, &found, traces.each_ref(), arguments.all);
    }
    let same = found.same;
    // The process is about to end, and freeing each event would be a tenth of its time.
    std::mem::forget((traces, found));
    Ok(same.into())
}

/// The two sessions. One `--session` chooses on each side that holds several.
fn sources(app: &mut App, arguments: &Arguments, [a, b]: [&Path; 2]) -> Result<[Source; 2]> {
    let mut find = |name| arguments.scope.find_all(app, &[name]);
    match (arguments.choices.as_slice(), &arguments.b) {
        ([first, second], None) => {
            let found = find(a)?;
            Ok([sessions::choose(a, found.clone(), first)?, sessions::choose(a, found, second)?])
        }
        ([first, second], Some(_)) => {
            Ok([sessions::choose(a, find(a)?, first)?, sessions::choose(b, find(b)?, second)?])
        }
        (choices @ ([] | [_]), Some(_)) => {
            Ok([only(a, find(a)?, choices.first())?, only(b, find(b)?, choices.first())?])
        }
        _ => Err(Failure::new("diff compares two sessions").hint("give A and B, or `--session` twice")),
    }
}

fn only(name: &Path, mut found: Vec<Source>, choice: Option<&String>) -> Result<Source> {
    if found.len() == 1 {
        return Ok(found.remove(0));
    }
    if let Some(choice) = choice {
        return sessions::choose(name, found, choice);
    }
    let listed = found.iter().take(MAX_LISTED).map(|it| format!("{}  {}", it.id(), it.path().display()));
    let failure = Failure::new(format!("{} holds {} sessions", name.display(), found.len())).details(listed);
    Err(failure.hint("choose one with `--session ID`, or compare two folders of runs with `--batch`"))
}

fn list(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let normalisers = arguments.ignoring.normalisers(app)?;
    if arguments.json {
        app.out.json(&serde_json::json!({"normalisers": normalisers.list()}));
        return Ok(Status::Holds);
    }
    let rows = normalisers.list().iter().map(|it| {
        let state = if it.on { Line::styled(DIM, "on") } else { Line::styled(WARN, "off") };
        vec![Line::styled(BOLD, &it.name), state, Line::from(&it.about)]
    });
    app.out.table(rows.collect(), &[]);
    Ok(Status::Holds)
}
