//! `rollbook check`

mod text;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rollbook_report::junit::{Junit, Unreadable};
use rollbook_trace::{Checked, Finding, Level, OutputFormat, Report, RuleSet, Severity, Source, Standing};
use serde::Serialize;

use crate::failure::{Failure, Result};
use crate::{App, Status, prices, sessions};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Ids, bundles, or other agents' files and folders; by default, every agent's sessions on this machine
    #[arg(value_name = "SESSION")]
    sessions: Vec<PathBuf>,
    #[command(flatten)]
    selection: sessions::Selection,
    /// Also check by the rules and levels in this TOML file
    #[arg(long, value_name = "FILE")]
    rules: Vec<PathBuf>,
    /// Leave these rules out
    #[arg(long, value_name = "RULE", value_delimiter = ',')]
    allow: Vec<String>,
    /// Make these rules' findings warnings
    #[arg(long, value_name = "RULE", value_delimiter = ',')]
    warn: Vec<String>,
    /// Make these rules' findings errors; `warnings` stands for all warnings
    #[arg(long, value_name = "RULE", value_delimiter = ',')]
    deny: Vec<String>,
    /// Let one of your own rules pass where a session does not record enough to judge it
    #[arg(long, overrides_with = "strict")]
    no_strict: bool,
    /// Fail such a rule, which is the default
    #[arg(long, overrides_with = "no_strict")]
    strict: bool,
    /// Print every finding, not only a few for each rule
    #[arg(long)]
    all: bool,
    /// Print JSON, with every finding
    #[arg(long)]
    json: bool,
    /// Also write JUnit XML to this file; with `-`, print only that
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

/// The results for all the sessions. `--json` prints it as it is.
#[derive(Default, Serialize)]
struct Summary {
    #[serde(flatten)]
    report: Report<String>,
    /// How many sessions were read and judged.
    sessions: u64,
    /// For each rule, how many sessions have each standing.
    tally: BTreeMap<String, BTreeMap<Standing, u64>>,
    /// For each own rule that is not recorded somewhere, what is missing, and in how many sessions.
    not_recorded: BTreeMap<String, BTreeMap<String, u64>>,
    /// The records that no rule has seen because this build does not know their types, by type.
    unknown_records: BTreeMap<String, u64>,
    allowed: Vec<String>,
    unreadable: Vec<Unreadable>,
    /// The sessions with an error that `repair` has a cure for.
    #[serde(skip)]
    repairable: Vec<PathBuf>,
}

impl Summary {
    fn add(&mut self, Checked { report, reasons, unknown_records, .. }: Checked) {
        self.sessions += 1;
        for (rule, standing) in &report.rules {
            *self.tally.entry(rule.clone()).or_default().entry(*standing).or_default() += 1;
        }
        for (rule, reason) in reasons {
            *self.not_recorded.entry(rule).or_default().entry(reason).or_default() += 1;
        }
        for (kind, count) in unknown_records {
            *self.unknown_records.entry(kind).or_default() += count;
        }
        self.report.merge(report);
    }
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let prints_junit = arguments.junit.as_deref() == Some(Path::new("-"));
    if prints_junit && arguments.json {
        return Err(Failure::new("JSON and JUnit XML cannot both be printed").hint("give `--junit` a file"));
    }
    let rules = rules(arguments)?.with_prices(prices::load(app)?);
    let sources = arguments.selection.sessions(app, &arguments.sessions)?;
    let guard = app.output_guard().inputs(&arguments.sessions).inputs(&arguments.rules);
    let guard = guard.inputs(sources.iter().filter(|_| arguments.junit.is_some()).flat_map(Source::paths));
    let file = arguments.junit.as_ref().filter(|_| !prints_junit);
    let output = file.map(|path| guard.check(path, OutputFormat::Junit)).transpose()?;
    let mut summary = Summary { allowed: rules.allowed().map(String::from).collect(), ..Summary::default() };
    let mut junit = arguments.junit.is_some().then(Junit::default);
    let check = |source: &Source| Ok((source.path().to_owned(), rules.check_source(source)?));
    sessions::map_sources(app, &sources, check, |_, (path, checked)| {
        junit.iter_mut().for_each(|junit| junit.session(&path, &checked));
        let needs_repair = |it: &Finding<String>| it.repairable && it.severity == Severity::Error;
        summary.repairable.extend(checked.report.findings.iter().any(needs_repair).then_some(path));
        summary.add(checked);
        Ok(())
    })?;
    let unreadable = |(path, message): (PathBuf, _)| Unreadable { file: path.display().to_string(), message };
    summary.unreadable = app.unread.drain(..).map(unreadable).collect();
    summary.report.ok &= summary.unreadable.is_empty();

    if arguments.json {
        app.out.json(&summary);
    } else if !prints_junit {
        text::print(&mut app.out, &summary, arguments.all);
    }
    match (junit.map(|junit| junit.finish(&summary.unreadable)), output) {
        (Some(xml), Some(output)) => {
            app.out.flush();
            output.write_bytes(xml.as_bytes())?;
        }
        (Some(xml), None) => app.out.text(&xml),
        (None, _) => {}
    }
    Ok(summary.report.ok.into())
}

/// What `check` prints for one session, if that has an error.
pub(super) fn errors_as_text(checked: Checked) -> Option<String> {
    let mut summary = Summary::default();
    summary.add(checked);
    (!summary.report.ok).then(|| crate::view::Out::capture(|out| text::print(out, &summary, false)))
}

/// Loads the rules files, and then applies the flags, which override the files' levels.
fn rules(arguments: &Arguments) -> Result<RuleSet> {
    let mut rules = arguments.rules.iter().try_fold(RuleSet::built_in(), RuleSet::with_file).map_err(Failure::new)?;
    let flags = [
        ("--allow", &arguments.allow, Level::Allow),
        ("--warn", &arguments.warn, Level::Warning),
        ("--deny", &arguments.deny, Level::Error),
    ];
    let mut given = BTreeMap::new();
    for (flag, names, level) in flags {
        for name in names {
            if let Some(other) = given.insert(name, flag).filter(|other| *other != flag) {
                return Err(Failure::new(format!("`{name}` is given to both {other} and {flag}")).hint("keep one"));
            }
            rules = rules.with_level(name, level).map_err(|error| Failure::new(error).within(flag))?;
        }
    }
    Ok(if arguments.no_strict { rules.no_strict() } else { rules })
}
