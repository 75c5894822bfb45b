//! `rollbook failures`

use std::path::PathBuf;

use rollbook_replay::diff::batch::{Failures, Group, GroupRuns, UnmatchedLabel};
use rollbook_report::junit::Unreadable;
use rollbook_report::page::Evaluation;
use rollbook_report::text::evals::{self, interval, percent};
use rollbook_report::text::{BOLD, DIM, Line, count, number};
use serde::Serialize;

use super::diff::IgnoreOptions;
use super::evals::page::{ReportPage, refuse_two_outputs};
use super::evals::reading::{JudgedBy, Reading, Set};
use super::evals::text::{Lists, open_command, print_passes_by_k};
use crate::failure::{Failure, Result};
use crate::sharing::Redaction;
use crate::view::Out;
use crate::{App, Status, sessions};

#[derive(clap::Args)]
#[command(mut_args(Redaction::only_with_output))]
pub(crate) struct Arguments {
    /// Folders of runs, or files that hold many
    #[arg(value_name = "RUNS", required = true)]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    scope: sessions::Scope,
    /// Take a run's task from what this matches in its path below the folder, its task's id or its prompt
    #[arg(long, value_name = "REGEX")]
    key: Option<String>,
    /// Take pass or fail from this file. By default it is the run's score, or else whether it completed
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// Also group by these rules; without labels or scores, a run passes if `check` with them does
    #[arg(long, value_name = "FILE")]
    rules: Vec<PathBuf>,
    /// Print every group
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also write the report to this file as a page, with plots and a run from each group
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    redaction: Redaction,
    #[command(flatten)]
    ignoring: IgnoreOptions,
}

/// `--json` prints it as it is.
#[derive(Serialize)]
struct Summary<'a> {
    #[serde(flatten)]
    failures: &'a Failures,
    judged_by: JudgedBy,
    unmatched_labels: &'a [UnmatchedLabel],
    unreadable: &'a [Unreadable],
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let Arguments { paths, labels, rules, output, redaction, .. } = arguments;
    refuse_two_outputs(output.as_deref(), arguments.json)?;
    let normalisers = &arguments.ignoring.normalisers(app)?;
    let sources = arguments.scope.find_all(app, paths)?;
    let sets = vec![Set { paths: paths.iter().map(PathBuf::as_path).collect(), sources, trials: None }];
    let prepare = |path| ReportPage::prepare(app, path, &sets, labels.iter().chain(rules), redaction, normalisers);
    let page = output.as_deref().map(prepare).transpose()?;
    let reading = Reading {
        key: arguments.key.as_deref(),
        labels: labels.as_slice(),
        rules,
        normalisers,
        secrets: redaction.finder()?,
        notes_secrets: page.is_some() && !redaction.keep_secrets,
    };
    let runs = reading.read(app, sets)?;
    let failures = &Failures::of(&runs.sets[0]);
    let unmatched_labels = runs.verdicts.first().map_or(&[][..], |verdicts| &verdicts.unmatched);
    if failures.runs == 0 {
        let message = format!("nothing says whether any of the {} passed", count(failures.unjudged, "run"));
        return Err(Failure::new(message)
            .details(unmatched_labels.iter().take(3).map(evals::unmatched_label))
            .hint(runs.judged_by.hint()));
    }
    let summary = Summary { failures, judged_by: runs.judged_by, unmatched_labels, unreadable: &runs.unreadable };
    if arguments.json {
        app.out.json(&summary);
    } else if !page.as_ref().is_some_and(ReportPage::is_printed) {
        print(&mut app.out, &summary, Lists { shows_all: arguments.all });
    }
    if let Some(page) = page {
        let name = Vec::from_iter(paths.iter().map(|path| path.to_string_lossy())).join(", ");
        let unreadable = runs.unreadable.iter().map(|it| it.message.as_str()).collect();
        let judged_by = runs.judged_by.describe();
        page.write(app, &Evaluation { sets: vec![(name, failures)], comparison: None, judged_by, unreadable }, &runs)?;
    }
    Ok(Status::Holds)
}

fn print(out: &mut Out, summary: &Summary<'_>, lists: Lists) {
    let Failures { scores, groups, ungrouped, failed, unjudged, .. } = summary.failures;
    let rate = format!("{} (95% interval {})", percent(scores.pass_rate), interval(scores.interval, percent));
    out.line(Line::styled(BOLD, evals::failed_runs(summary.failures)).text(format!(". Pass rate {rate}")));
    out.note(summary.judged_by.describe());
    print_passes_by_k(out, &[("", scores)]);
    for (by, heading) in evals::GROUPINGS {
        let groups: Vec<_> = groups.iter().filter(|group| group.by == by).collect();
        lists.print(out, heading, &groups, |out, it| group(out, it, lists));
    }
    lists.print(out, "In no group", ungrouped.as_slice(), |out, runs| {
        counts(out, evals::UNGROUPED, runs);
        example(out, runs);
    });
    lists.print_faults(out, summary.unreadable, summary.unmatched_labels);
    if *failed > 0 || *unjudged > 0 {
        out.blank();
    }
    if *unjudged > 0 {
        out.note(format!("Left out: {} with no verdict", count(*unjudged, "run")));
    }
    if *failed > 0 {
        out.note(evals::GROUPS_ARE_FACTS);
    }
}

fn group(out: &mut Out, group: &Group, lists: Lists) {
    counts(out, &group.name, &group.runs);
    for wording in group.other_wordings.iter().take(if lists.shows_all { usize::MAX } else { 1 }) {
        out.fitted(Line::styled(DIM, format!("         also as {wording}")));
    }
    example(out, &group.runs);
}

fn counts(out: &mut Out, name: &str, runs: &GroupRuns) {
    let others = format!("  ({}; {} passed)", count(runs.tasks, "task"), number(runs.passed as u64));
    let failed = Line::styled(BOLD, format!("  {:>5}  ", number(runs.failed as u64)));
    out.line(failed.text(name).with(DIM, others));
}

fn example(out: &mut Out, runs: &GroupRuns) {
    out.note(format!("         {}", open_command("show", &runs.example)));
}
