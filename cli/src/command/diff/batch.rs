//! `rollbook diff --batch DIR_A DIR_B`

use std::path::{Path, PathBuf};

use regex::Regex;
use rollbook_replay::diff::batch::{Batch, Example, Flip, Labels, Report, Run, Suspect, SuspectKind, UnmatchedLabel};
use rollbook_report::text::{BAD, BOLD, DIM, GOOD, Line, WARN, count, number, one_line};
use rollbook_trace::event::Outcome;
use rollbook_trace::{RuleSet, Trace};

use super::Arguments;
use super::change::print_lines;
use crate::failure::{Failure, Result};
use crate::view::{Out, invocation, quoted};
use crate::{App, Status, sessions};

/// How many entries of a list, and lines of a change, are printed unless all are asked for.
const MAX_NAMED: usize = 5;
const MAX_LINES: usize = 6;

#[derive(clap::Args)]
pub(super) struct Options {
    /// Compare two folders of runs of the same tasks, and rank what may have made them fail
    #[arg(long, help_heading = "Many runs")]
    pub(super) batch: bool,
    /// Pair runs by what this matches in their paths below the folder, or else in their prompts; by default, by prompt
    #[arg(long, value_name = "REGEX", requires = "batch", help_heading = "Many runs")]
    key: Option<String>,
    /// Take pass or fail from this file; give it twice for A's and B's. By default a run passes if it completed
    #[arg(long, value_name = "FILE", requires = "batch", help_heading = "Many runs")]
    labels: Vec<PathBuf>,
    /// Count these rules' findings; without --labels, a run passes if `check` with them does
    #[arg(long, value_name = "FILE", requires = "batch", help_heading = "Many runs")]
    rules: Vec<PathBuf>,
}

pub(super) fn run(app: &mut App, arguments: &Arguments, folders: [&Path; 2]) -> Result<Status> {
    let options = &arguments.batch;
    let normalisers = arguments.ignoring.normalisers(app)?;
    let rules = options.rules.iter().try_fold(RuleSet::built_in(), RuleSet::with_file).map_err(Failure::new)?;
    let rules = rules.with_prices(crate::prices::load(app)?);
    let labels: Vec<_> = options.labels.iter().map(Labels::read).collect::<Result<_, _>>().map_err(Failure::new)?;
    if labels.len() > 2 {
        return Err(Failure::new("--labels is given more than twice").hint("give one file, or A's and then B's"));
    }
    let pattern = options.key.as_deref().map(Regex::new).transpose().map_err(|error| {
        Failure::new(error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ")).within("--key")
    })?;

    let mut batch = Batch::default();
    let mut runs = Vec::new();
    for (side, folder) in folders.into_iter().enumerate() {
        let read = |trace: Trace| {
            let checked = rules.check(&trace).report;
            let run = Run::of(&trace, &checked.findings, &normalisers);
            let below = below(folder, trace.path());
            let key = match &pattern {
                Some(pattern) => matched(pattern, &below).or_else(|| matched(pattern, run.prompt()?)),
                None => run.prompt().map(String::from),
            };
            let passed = match trace.session().outcome() {
                _ if !options.rules.is_empty() => Some(checked.ok),
                Outcome::Unknown => None,
                outcome => Some(outcome == Outcome::Completed),
            };
            let names = names(&trace, folder, key.as_deref(), labels.len() > 1);
            let prompt = trace.session().root_turns().find_map(|turn| turn.prompt.as_ref());
            let prompt = prompt.filter(|_| pattern.is_none()).map(|prompt| trace.content(prompt).text);
            ReadRun { is_in_b: side == 1, key, prompt, names, passed, run }
        };
        let sources = arguments.scope.find_all(app, &[folder])?;
        sessions::map_sources(
            app,
            &sources,
            |source| source.read().map(&read),
            |_, mut read| {
                batch.share_inputs(&mut read.run);
                runs.push(read);
                Ok(())
            },
        )?;
    }
    share_keys(&mut runs);
    apply_labels(&labels, &mut runs, &mut batch)?;
    runs.into_iter().for_each(|it| batch.add(it.is_in_b, it.key, it.passed, it.run));
    let report = batch.report();
    if report.tasks == 0 {
        let hint = match report.a.unjudged + report.b.unjudged {
            0 => "runs are paired by their first prompts; `--key REGEX` pairs them by a part of their paths",
            _ if labels.is_empty() => "these sources do not record how a turn ended; give `--labels` or `--rules`",
            _ => "name each run in the labels by its session id or its path",
        };
        let unmatched = report.unmatched_labels.iter().take(MAX_NAMED).map(unmatched_label);
        let details = left_out(&report).into_iter().chain(unmatched);
        return Err(Failure::new("no task has a judged run in both folders").details(details).hint(hint));
    }
    if arguments.json {
        app.out.json(&report);
    } else {
        print(&mut app.out, &report, if arguments.all { usize::MAX } else { MAX_NAMED });
    }
    Ok(report.same.into())
}

/// A run that has been read, and that labels may yet judge.
struct ReadRun {
    is_in_b: bool,
    key: Option<String>,
    /// Its first prompt as it was written, if that is what runs are paired by.
    prompt: Option<String>,
    names: Vec<String>,
    passed: Option<bool>,
    run: Run,
}

/// Gives one key to the runs that have the same prompt. A date in it is masked only in a run that happened on that day.
fn share_keys(runs: &mut [ReadRun]) {
    let mut keys = std::collections::HashMap::new();
    for run in runs {
        if let Some(prompt) = run.prompt.take() {
            run.key = keys.entry(prompt).or_insert(run.key.take()).clone();
        }
    }
}

/// Gives each run the verdict of its labels file: the only one, or the one for its folder.
fn apply_labels(files: &[Labels], runs: &mut [ReadRun], batch: &mut Batch) -> Result<()> {
    for (side, labels) in files.iter().enumerate() {
        let own: Vec<_> = runs.iter_mut().filter(|run| files.len() == 1 || run.is_in_b == (side == 1)).collect();
        let names: Vec<_> = own.iter().map(|run| run.names.as_slice()).collect();
        let verdicts = labels.judge(&names).map_err(Failure::new)?;
        batch.note_unmatched(&verdicts);
        own.into_iter().zip(verdicts.passed).for_each(|(run, passed)| run.passed = passed);
    }
    Ok(())
}

fn unmatched_label(UnmatchedLabel { file, line, name, .. }: &UnmatchedLabel) -> String {
    format!("{file}: line {line}: no run is named `{}`", one_line(name))
}

fn below(folder: &Path, path: &Path) -> String {
    path.strip_prefix(folder).unwrap_or(path).display().to_string()
}

/// What the first group matches, or else the whole pattern.
fn matched(pattern: &Regex, text: &str) -> Option<String> {
    let captures = pattern.captures(text)?;
    Some(captures.get(1).or(captures.get(0))?.as_str().to_owned())
}

/// The names that a labels file may use for a run. Names that both folders share count only if each folder has its own
/// file.
fn names(trace: &Trace, folder: &Path, key: Option<&str>, is_per_folder: bool) -> Vec<String> {
    let path = trace.path();
    let below = below(folder, path);
    let from_folder = folder.file_name().map(|name| Path::new(name).join(&below));
    let paths = [Some(path.to_owned()), std::path::absolute(path).ok(), from_folder].into_iter().flatten();
    let mut names = vec![trace.session().id.clone()];
    names.extend(paths.map(|path| path.display().to_string()));
    if is_per_folder {
        names.push(below);
        names.extend(path.file_stem().map(|stem| stem.to_string_lossy().into_owned()));
        names.extend(key.map(String::from));
    }
    names
}

fn left_out(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, it) in [("A", &report.a), ("B", &report.b)] {
        let reasons = [(it.unpaired, "no counterpart"), (it.without_key, "no key"), (it.unjudged, "no verdict")];
        let reasons = reasons.into_iter().filter(|(runs, _)| *runs > 0);
        lines.extend(reasons.map(|(runs, reason)| format!("{} of {name} with {reason}", count(runs, "run"))));
    }
    lines
}

fn print(out: &mut Out, report: &Report, max_entries: usize) {
    let [a, b] = [&report.a, &report.b].map(|it| 100.0 * it.passed as f64 / it.runs as f64);
    let tasks = count(report.tasks, "task");
    let broke = report.broke.len();
    let fixed = report.fixed.len();
    let chance = if report.beyond_noise || broke + fixed == 0 { "" } else { ", which could be chance" };
    let flips = format!(": {} broke, {} fixed{chance}", number(broke as u64), number(fixed as u64));
    let rate = Line::styled(if b < a { BAD } else { GOOD }, format!("Pass rate {a:.1}% → {b:.1}%"));
    out.line(rate.text(format!(" over {tasks}{flips}")));
    if let Some(first) = report.suspects.first().filter(|first| first.accounts_for > 0.0) {
        let lead = if first.beyond_noise && report.beyond_noise { "Likeliest cause: " } else { "First suspect: " };
        let share = format!("  (about {:.0} of {:.0} lost passes)", first.accounts_for.ceil(), report.lost.ceil());
        out.fitted(Line::styled(BOLD, lead).then(Line::from(name(first)).fitted(70)).with(DIM, share));
    }

    let ranked = || report.suspects.iter().zip(1..);
    let is_input = |it: &(&Suspect, usize)| it.0.kind == SuspectKind::Input;
    let mut frequent: Vec<_> = ranked().filter(|it| !is_input(it)).collect();
    // Among thousands of runs, many errors are a little more frequent by chance.
    if max_entries < usize::MAX && report.beyond_noise && report.suspects.iter().any(|it| it.beyond_noise) {
        frequent.retain(|(suspect, rank)| suspect.beyond_noise || *rank == 1);
    }
    let sections = [
        ("Changed throughout", ranked().filter(|it| it.0.throughout).collect::<Vec<_>>()),
        ("Changed for some tasks", ranked().filter(|it| is_input(it) && !it.0.throughout).collect()),
        ("More frequent", frequent),
    ];
    for (heading, suspects) in sections {
        section(out, heading, &suspects, max_entries, |out, (it, rank)| suspect(out, it, *rank, max_entries));
    }
    section(out, "Broke", &report.broke, max_entries, flip);
    section(out, "Fixed", &report.fixed, max_entries, flip);
    let unmatched = |out: &mut Out, label: &UnmatchedLabel| out.line(format!("  {}", unmatched_label(label)));
    section(out, "Labels that match no run", &report.unmatched_labels, max_entries, unmatched);
    if !report.same && broke + fixed == 0 {
        out.line(Line::styled(
            WARN,
            "Some runs have no label either, so a task may have flipped unseen. Correct the names.",
        ));
    }
    let left_out = left_out(report);
    if !left_out.is_empty() {
        out.blank();
        out.line(Line::styled(DIM, format!("Left out: {}", left_out.join(", "))));
    }
}

fn section<T>(out: &mut Out, heading: &str, entries: &[T], max_entries: usize, print: impl Fn(&mut Out, &T)) {
    if entries.is_empty() {
        return;
    }
    out.blank();
    out.line(Line::styled(BOLD, format!("{heading}:")));
    entries.iter().take(max_entries).for_each(|entry| print(out, entry));
    if let more @ 1.. = entries.len().saturating_sub(max_entries) {
        out.line(Line::styled(DIM, format!("  … {} more; --all prints them", number(more as u64))));
    }
}

fn name(suspect: &Suspect) -> String {
    match (suspect.cause, suspect.kind) {
        (Some(cause), _) => format!("{} ({})", suspect.name, cause.describe()),
        (None, SuspectKind::Finding) => format!("rule {}", suspect.name),
        (None, _) => suspect.name.clone(),
    }
}

fn suspect(out: &mut Out, suspect: &Suspect, rank: usize, max_entries: usize) {
    let [a, b] = suspect.runs.map(|runs| runs as u64);
    let before = if suspect.kind == SuspectKind::Input { String::new() } else { format!("{} → ", number(a)) };
    let runs = before + &count(b, "run");
    let chance = if suspect.beyond_noise { "" } else { ", could be chance" };
    out.line(Line::from(format!("  {rank}. {}", name(suspect))).fitted(85).with(DIM, format!("  {runs}{chance}")));
    if let Some(change) = &suspect.change {
        print_lines(out, change, 5, (max_entries < usize::MAX).then_some(MAX_LINES));
    }
    example(out, &suspect.example);
}

fn flip(out: &mut Out, Flip { example: pair, passed, runs, .. }: &Flip) {
    let [a, b] = [0, 1].map(|side| format!("{}/{}", passed[side], runs[side]));
    let samples = if *runs == [1, 1] { String::new() } else { format!("  {a} → {b}") };
    out.line(Line::from(format!("  {}", one_line(&pair.task))).fitted(100).with(DIM, samples));
    example(out, pair);
}

fn example(out: &mut Out, example: &Example) {
    let [a, b] = [&example.a, &example.b].map(|path| quoted(&path.to_string_lossy()));
    out.line(Line::styled(DIM, format!("     {} diff {a} {b}", invocation())));
}
