//! `rollbook diff --batch A B`

use std::path::{Path, PathBuf};

use rollbook_replay::diff::batch::{Failures, Report, Run};
use rollbook_report::junit::Unreadable;
use rollbook_report::page::Evaluation;
use rollbook_report::text::evals::{left_out, unmatched_label};
use rollbook_report::text::{Line, one_line};
use serde::Serialize;

use super::{Arguments, batch_text};
use crate::command::evals::page::{ReportPage, refuse_two_outputs};
use crate::command::evals::reading::{JudgedBy, Reading, Runs, Set};
use crate::command::evals::text::{Lists, MAX_ENTRIES};
use crate::failure::{Failure, Result};
use crate::sharing::Redaction;
use crate::{App, Status};

/// A range of trials may hold no more than this many.
const MAX_TRIALS: u64 = 100_000;

#[derive(clap::Args)]
#[command(next_help_heading = "Many runs")]
pub(super) struct Options {
    /// Compare two folders or files of runs of the same tasks: did the pass rate change by more than chance, and why?
    #[arg(long)]
    pub(super) batch: bool,
    /// Pair runs by what this matches in their paths below the folder, their tasks' ids or their prompts
    #[arg(long, value_name = "REGEX", requires = "batch")]
    key: Option<String>,
    /// Take pass or fail from this file; give it twice for A's and B's. By default it is a run's score, or else whether it completed
    #[arg(long, value_name = "FILE", requires = "batch")]
    labels: Vec<PathBuf>,
    /// Count these rules' findings; without labels or scores, a run passes if `check` with them does
    #[arg(long, value_name = "FILE", requires = "batch")]
    rules: Vec<PathBuf>,
    /// Only these trials or epochs, as in 0,1 or 1-5. Given twice, it chooses in A and then in B, which is A if left out
    #[arg(long, value_name = "LIST", requires = "batch", value_parser = parse_trials)]
    trials: Vec<Trials>,
    /// When to exit 1; by default, if any task flipped
    #[arg(long, value_name = "WHAT", requires = "batch")]
    fail_on: Option<FailOn>,
    /// Also write the report to this file as a page, with plots, groups of failures and runs side by side
    #[arg(short, long, value_name = "FILE", requires = "batch")]
    output: Option<PathBuf>,
    #[command(flatten)]
    redaction: Redaction,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FailOn {
    /// A task passes on one side and fails on the other
    Flip,
    /// Passes were lost by more than chance
    Significant,
}

#[derive(Clone)]
struct Trials {
    numbers: Vec<u64>,
    as_given: String,
}

fn parse_trials(list: &str) -> Result<Trials, &'static str> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let [first, last] = [first, last].map(|number| number.trim().parse::<u64>().ok());
        first
            .zip(last)
            .filter(|(first, last)| first <= last && last - first < MAX_TRIALS)
            .map(|(first, last)| first..=last)
    };
    let ranges: Vec<_> =
        list.split(',').map(range).collect::<Option<_>>().ok_or("write numbers or ranges, as in 0,1 or 1-5")?;
    Ok(Trials { numbers: ranges.into_iter().flatten().collect(), as_given: list.into() })
}

/// `--json` prints it as it is.
#[derive(Serialize)]
struct Summary<'a> {
    #[serde(flatten)]
    report: &'a Report,
    judged_by: JudgedBy,
    unreadable: &'a [Unreadable],
}

pub(super) fn run(app: &mut App, arguments: &Arguments, [a, b]: [&Path; 2]) -> Result<Status> {
    let options @ Options { labels, rules, output, redaction, .. } = &arguments.batch;
    options.validate(arguments)?;
    let paths = [a, if arguments.b.is_some() { b } else { a }];
    let trials = [options.trials.first(), options.trials.last()];
    let normalisers = &arguments.ignoring.normalisers(app)?;
    let sets = find_sets(app, arguments, paths, trials)?;
    let prepare = |path| ReportPage::prepare(app, path, &sets, labels.iter().chain(rules), redaction, normalisers);
    let page = output.as_deref().map(prepare).transpose()?;
    let reading = Reading {
        key: options.key.as_deref(),
        labels,
        rules,
        normalisers,
        secrets: redaction.finder()?,
        notes_secrets: page.is_some() && !redaction.keep_secrets,
    };
    let runs = reading.read(app, sets)?;
    let mut report = Report::of([&runs.sets[0], &runs.sets[1]]);
    runs.verdicts.iter().for_each(|verdicts| report.note_unmatched(verdicts));
    if report.tasks == 0 {
        return Err(nothing_in_common(&report, &runs));
    }
    if arguments.json {
        app.out.json(&Summary { report: &report, judged_by: runs.judged_by, unreadable: &runs.unreadable });
    } else if !page.as_ref().is_some_and(ReportPage::is_printed) {
        batch_text::print(&mut app.out, &report, &runs, Lists { shows_all: arguments.all });
    }
    if let Some(page) = page {
        let failures = [0, 1].map(|side| Failures::of(&runs.sets[side]));
        let name = |side: usize| match trials[side] {
            Some(trials) => format!("{}, trials {}", paths[side].display(), trials.as_given),
            None => paths[side].display().to_string(),
        };
        let evaluation = Evaluation {
            sets: Vec::from([0, 1].map(|side| (name(side), &failures[side]))),
            comparison: Some(&report),
            judged_by: runs.judged_by.describe(),
            unreadable: runs.unreadable.iter().map(|it| it.message.as_str()).collect(),
        };
        page.write(app, &evaluation, &runs)?;
    }
    Ok(Status::from(match options.fail_on {
        None | Some(FailOn::Flip) => report.same,
        Some(FailOn::Significant) => !report.is_regression() && !report.has_misnamed_run,
    }))
}

impl Options {
    fn validate(&self, arguments: &Arguments) -> Result<()> {
        if self.labels.len() > 2 {
            return Err(Failure::new("--labels is given more than twice").hint("give one file, or A's and then B's"));
        }
        if self.trials.len() > 2 {
            return Err(Failure::new("--trials is given more than twice").hint("give one list, or A's and then B's"));
        }
        if arguments.b.is_none() && self.trials.len() < 2 {
            return Err(Failure::new("--batch compares two sets of runs").hint("give A and B, or `--trials` twice"));
        }
        refuse_two_outputs(self.output.as_deref(), arguments.json)
    }
}

fn find_sets<'a>(
    app: &mut App,
    arguments: &Arguments,
    paths: [&'a Path; 2],
    trials: [Option<&'a Trials>; 2],
) -> Result<Vec<Set<'a>>> {
    let in_a = arguments.scope.find_all(app, &paths[..1])?;
    let in_b = if paths[0] == paths[1] { in_a.clone() } else { arguments.scope.find_all(app, &paths[1..])? };
    let set = |(side, sources): (usize, _)| Set {
        paths: vec![paths[side]],
        sources,
        trials: trials[side].map(|trials| trials.numbers.as_slice()),
    };
    Ok([in_a, in_b].into_iter().enumerate().map(set).collect())
}

fn nothing_in_common(report: &Report, runs: &Runs) -> Failure {
    let is_unjudged = |runs: &Vec<Run>| runs.iter().all(|run| run.passed.is_none());
    let hint = match runs.sets.iter().any(is_unjudged) {
        true => runs.judged_by.hint(),
        false => {
            "runs are paired by their tasks' ids, or else their first prompts; `--key REGEX` takes a part of those, or of their paths"
        }
    };
    let keys = runs.sets.iter().zip(["A", "B"]).map(|(runs, name)| {
        let keyed = runs.iter().filter(|run| run.key.is_some()).min_by_key(|run| run.passed.is_none());
        match (keyed.and_then(|run| run.key.as_deref()), runs.first()) {
            (Some(key), _) => format!("a key in {name}: {}", Line::from(one_line(key)).fitted(200).render(false)),
            (None, Some(run)) => format!("no run in {name} has a key; the first is {}", run.place.path),
            (None, None) => format!("{name} has no run"),
        }
    });
    let unmatched = report.unmatched_labels.iter().take(MAX_ENTRIES).map(unmatched_label);
    Failure::new("no task has a judged run in both A and B")
        .details(keys.chain(left_out(report)).chain(unmatched))
        .hint(hint)
}
