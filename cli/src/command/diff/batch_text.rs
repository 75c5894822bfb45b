//! Two sets of runs, compared in the terminal.

use rollbook_replay::diff::batch::{Example, Flip, Report, Scores, Suspect, Verdict};
use rollbook_report::text::evals::{self, interval, percent, points};
use rollbook_report::text::{BAD, BOLD, DIM, GOOD, Line, WARN, count, number, one_line};

use super::change::print_lines;
use crate::command::evals::reading::Runs;
use crate::command::evals::text::{Lists, diff_command, print_passes_by_k};
use crate::view::{Out, headings, invocation};

/// How many lines of a change, and other wordings of an error, are printed unless all are asked for.
const MAX_LINES: usize = 6;
const MAX_WORDINGS: usize = 3;

pub(super) fn print(out: &mut Out, report: &Report, runs: &Runs, lists: Lists) {
    print_verdict(out, report);
    print_rates(out, report);
    print_passes_by_k(out, &[("A ", &report.a.scores), ("B ", &report.b.scores)]);

    let ranked: Vec<_> = report.suspects.iter().zip(1..).collect();
    lists.print(out, "Suspects", &ranked, |out, (it, rank)| suspect(out, report, it, *rank, lists));
    if !report.suspects.is_empty() {
        out.note(format!("  {}", evals::SUSPECTS_ARE_LEADS));
    } else if report.is_regression() {
        out.blank();
        out.line(format!("{} `{} failures` shows how B's runs failed.", evals::NO_SUSPECT, invocation()));
    }
    let is_suspect = |cause, name: &str| report.suspects.iter().any(|it| it.cause == Some(cause) && it.name == name);
    let changed: Vec<_> = report.changed_inputs.iter().filter(|it| !is_suspect(it.cause, &it.name)).collect();
    lists.print(out, "Inputs that differ", &changed, |out, input| {
        let name = format!("  {} ({})", input.name, input.cause.describe());
        out.line(Line::from(name).fitted(85).with(DIM, format!("  {}", count(input.tasks, "task"))));
        print_lines(out, &input.change, 5, (!lists.shows_all).then_some(MAX_LINES));
    });

    for (heading, tasks) in [("Broke", &report.broke), ("Fixed", &report.fixed)] {
        lists.print(out, heading, &Vec::from_iter(tasks.iter().filter(|task| !task.flaky)), |out, it| flip(out, it));
    }
    lists.print(out, "Flaky", &report.flaky, flip);
    lists.print_faults(out, &runs.unreadable, &report.unmatched_labels);
    if report.has_misnamed_run {
        out.line(Line::styled(WARN, evals::MISNAMED));
    }
    out.blank();
    let left_out = evals::left_out(report);
    if !left_out.is_empty() {
        out.note(format!("Left out: {}", left_out.join(", ")));
    }
    out.note(runs.judged_by.describe());
}

fn print_verdict(out: &mut Out, report: &Report) {
    let style = match report.verdict {
        Verdict::Chance => BOLD,
        Verdict::Fell | Verdict::FellInPart => BAD,
        Verdict::Rose => GOOD,
    };
    let test = format!(" (paired test, {}).", evals::p_value(report.change.p_value));
    out.line(Line::styled(style, evals::verdict(report)).text(test));
    evals::sensitivity(report).into_iter().for_each(|text| out.line(text));
    if let Some(first) = report.suspects.first() {
        let name = Line::from(evals::suspect_name(first)).fitted(70);
        out.fitted(
            Line::styled(BOLD, "First suspect: ").then(name).with(DIM, format!("  ({})", evals::share(first, report))),
        );
    }
}

fn print_rates(out: &mut Out, report: &Report) {
    let [a, b] = [&report.a, &report.b].map(|side| percent(side.scores.pass_rate));
    out.blank();
    out.line(format!("Pass rate {a} → {b} over {}: {}", count(report.tasks, "task"), evals::flips(report)));
    let side = |name: &str, it: &Scores| {
        let runs = format!("{} of {}", number(it.passed as u64), number(it.runs as u64));
        [name.into(), percent(it.pass_rate), interval(it.interval, percent), runs].map(Line::from).to_vec()
    };
    let change = ["Change".into(), points(report.change.estimate), interval(report.change.interval, points)];
    let rows = vec![
        headings(["", "rate", "95% interval", "runs passed"]),
        side("A", &report.a.scores),
        side("B", &report.b.scores),
        change.map(Line::from).to_vec(),
    ];
    out.table(rows, &[1]);
}

fn suspect(out: &mut Out, report: &Report, suspect: &Suspect, rank: usize, lists: Lists) {
    let name = Line::from(format!("  {rank}. {}", evals::suspect_name(suspect)));
    out.line(
        if lists.shows_all { name } else { name.fitted(85) }.with(DIM, format!("  {}", evals::share(suspect, report))),
    );
    out.line(format!("     {}", evals::grounds(suspect, report)));
    if let Some(change) = &suspect.change {
        print_lines(out, change, 5, (!lists.shows_all).then_some(MAX_LINES));
    }
    let shown = if lists.shows_all { usize::MAX } else { MAX_WORDINGS };
    let wordings: Vec<_> = suspect.wordings.iter().skip(1).take(shown).collect();
    wordings.iter().for_each(|wording| out.fitted(Line::styled(DIM, "     also as ").text(&wording.name)));
    if let more @ 1.. = suspect.wording_count.saturating_sub(wordings.len() + 1) {
        out.note(format!("     and in {}", count(more, "more wording")));
    }
    suspect.comes_with.iter().take(shown).for_each(|name| out.fitted(Line::styled(DIM, "     comes with ").text(name)));
    example(out, &suspect.example);
}

fn flip(out: &mut Out, Flip { example: pair, passed, runs, .. }: &Flip) {
    let [a, b] = [0, 1].map(|side| format!("{}/{}", passed[side], runs[side]));
    let samples = if *runs == [1, 1] { String::new() } else { format!("  {a} → {b}") };
    out.line(Line::from(format!("  {}", one_line(&pair.task))).fitted(100).with(DIM, samples));
    example(out, pair);
}

fn example(out: &mut Out, example: &Example) {
    out.note(format!("     {}", diff_command(example)));
}
