//! `rollbook check`

mod findings;
mod spool;
mod text;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use rollbook_report::junit::{Junit, Unreadable};
use rollbook_trace::{Checked, Finding, Level, Output, OutputFormat, RuleSet, Severity, Source, Standing};
use serde::Serialize;

use self::findings::RuleFindings;
use self::spool::Spool;
use crate::failure::{Failure, Result};
use crate::view::{Out, json_text};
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

/// The results for all the sessions, without their findings.
#[derive(Default, Serialize)]
struct Summary {
    /// `--json` prints this before the findings.
    #[serde(skip)]
    ok: bool,
    rules: BTreeMap<String, Standing>,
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
        self.ok &= report.ok;
        for (rule, standing) in report.rules {
            *self.tally.entry(rule.clone()).or_default().entry(standing).or_default() += 1;
            self.rules.entry(rule).and_modify(|so_far| *so_far = so_far.and(standing)).or_insert(standing);
        }
        for (rule, reason) in reasons {
            *self.not_recorded.entry(rule).or_default().entry(reason).or_default() += 1;
        }
        for (kind, count) in unknown_records {
            *self.unknown_records.entry(kind).or_default() += count;
        }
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
    let allowed = rules.allowed().map(String::from).collect();
    let mut summary = Summary { ok: true, allowed, ..Summary::default() };
    let mut junit = arguments.junit.is_some().then(|| (Junit::default(), Spool::default()));
    let mut json = Spool::default();
    let mut by_rule = BTreeMap::new();
    let check = |source: &Source| Ok((source.path().to_owned(), rules.check_source(source)?));
    sessions::map_sources(app, &sources, check, |_, (path, checked)| {
        if let Some((junit, suites)) = &mut junit {
            suites.add_line(junit.session(&path, &checked).trim_end())?;
        }
        let findings = &checked.report.findings;
        if arguments.json {
            findings.iter().try_for_each(|it| json.add_line(&json_text(it).map_err(Failure::new)?))?;
        } else if !prints_junit {
            add_by_rule(&mut by_rule, findings, arguments.all)?;
        }
        let needs_repair = |it: &Finding<String>| it.repairable && it.severity == Severity::Error;
        summary.repairable.extend(findings.iter().any(needs_repair).then_some(path));
        summary.add(checked);
        Ok(())
    })?;
    let unreadable = |(path, message): (PathBuf, _)| Unreadable { file: path.display().to_string(), message };
    summary.unreadable = app.unread.drain(..).map(unreadable).collect();
    summary.ok &= summary.unreadable.is_empty();

    if arguments.json {
        print_json(&mut app.out, &summary, json)?;
    } else if !prints_junit {
        text::print(&mut app.out, &summary, by_rule, arguments.all)?;
    }
    if let Some((junit, suites)) = junit {
        write_junit(&mut app.out, output.as_ref(), junit.finish(&summary.unreadable), suites)?;
    }
    Ok(summary.ok.into())
}

fn add_by_rule(by_rule: &mut BTreeMap<String, RuleFindings>, findings: &[Finding<String>], all: bool) -> Result<()> {
    findings.iter().try_for_each(|finding| by_rule.entry(finding.rule.clone()).or_default().add(finding, all))
}

/// Prints `ok`, the `findings`, which are a line of JSON each, and the rest of `summary` as one object.
fn print_json(out: &mut Out, summary: &Summary, findings: Spool) -> Result<()> {
    let rest = json_text(summary).map_err(Failure::new)?;
    out.text(&format!(r#"{{"ok":{},"findings":["#, summary.ok));
    for (at, finding) in findings.into_lines()?.enumerate() {
        out.text(if at == 0 { "" } else { "," });
        out.text(&finding?);
    }
    out.text(&format!("],{}\n", &rest[1..]));
    Ok(())
}

/// Writes the report to `output`, or else prints it.
fn write_junit(out: &mut Out, output: Option<&Output>, (start, end): (String, String), suites: Spool) -> Result<()> {
    let suites = suites.into_lines()?.map(|line| Ok(line? + "\n"));
    let mut parts = [Ok(start)].into_iter().chain(suites).chain([Ok(end)]);
    let Some(output) = output else { return parts.try_for_each(|part: Result<String>| part.map(|it| out.text(&it))) };
    out.flush();
    let write = |file: &mut dyn Write| {
        parts.try_for_each(|part| {
            file.write_all(part?.as_bytes()).map_err(|it| Failure::io("write", output.path(), &it))
        })
    };
    output.write(write).map(drop)
}

/// What `check` prints for one session, if that has an error.
pub(super) fn errors_as_text(checked: Checked) -> Option<String> {
    if checked.report.ok {
        return None;
    }
    let mut by_rule = BTreeMap::new();
    let mut summary = Summary::default();
    let added = add_by_rule(&mut by_rule, &checked.report.findings, false);
    summary.add(checked);
    Some(Out::capture(|out| {
        if let Err(failure) = added.and_then(|()| text::print(out, &summary, by_rule, false)) {
            out.line(failure.to_string());
        }
    }))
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
