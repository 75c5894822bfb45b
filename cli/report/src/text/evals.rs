//! Pass rates, their comparison and groups of failures, in the words that the terminal and the page share.

use rollbook_replay::diff::batch::{Failures, GroupBy, Report, Scores, Suspect, SuspectKind, UnmatchedLabel, Verdict};

use super::format::{count, number, one_line};

pub const GROUPINGS: [(GroupBy, &str); 4] = [
    (GroupBy::Error, "By last error"),
    (GroupBy::Tool, "By last failing tool"),
    (GroupBy::Ending, "By how the last turn ended"),
    (GroupBy::Rule, "By broken rule"),
];
pub const GROUPS_ARE_FACTS: &str =
    "A group says what its runs show, and not why they failed. Beside it is how many runs show the same and passed.";
pub const UNGROUPED: &str = "No error, failing tool, bad ending or broken rule";
pub const SUSPECTS_ARE_LEADS: &str =
    "A suspect goes with the loss. To prove that it is the cause, run again without it.";
pub const NO_SUSPECT: &str = "No changed input, error or rule goes with the loss by more than chance.";
pub const MISNAMED: &str = "Some runs have no label either, so a task may have flipped unseen. Correct the names.";

/// `0.425` as `42.5%`.
pub fn percent(rate: f64) -> String {
    format!("{:.1}%", 100.0 * rate)
}

/// `-0.02` as `-2.0`.
pub fn points(change: f64) -> String {
    let text = format!("{:+.1}", 100.0 * change);
    if text[1..] == *"0.0" { "0.0".into() } else { text }
}

pub fn interval([low, high]: [f64; 2], each: fn(f64) -> String) -> String {
    format!("{} to {}", each(low), each(high))
}

pub fn p_value(p: f64) -> String {
    match p {
        ..0.001 => "p < 0.001".into(),
        ..0.1 => format!("p = {p:.3}"),
        _ => format!("p = {p:.2}"),
    }
}

/// The values of k that a table shows: the first few, the powers of two, and the last.
pub fn shown_ks(scores: &Scores) -> Vec<usize> {
    let last = scores.pass_hat_k.len();
    (1..=last).filter(|k| *k <= 5 || k.is_power_of_two() || *k == last).collect()
}

/// What comes first: whether chance can explain the change.
pub fn verdict(report: &Report) -> String {
    let size = format!("{:.1} points", 100.0 * report.change.estimate.abs());
    match report.verdict {
        Verdict::Chance if report.same && report.change.estimate == 0.0 => "The pass rate is the same".into(),
        Verdict::Chance if report.change.estimate == 0.0 => {
            "The pass rate is the same, and chance can explain the flips".into()
        }
        Verdict::Chance => format!("Chance can explain this change of {size}"),
        Verdict::Fell => format!("The pass rate fell by {size}, which is more than chance"),
        Verdict::Rose => format!("The pass rate rose by {size}, which is more than chance"),
        Verdict::FellInPart => {
            "Some tasks broke by more than chance, though the pass rate alone does not show it".into()
        }
    }
}

/// How large a change the runs could have shown, where they showed none.
pub fn sensitivity(report: &Report) -> Option<String> {
    (!report.change.significant).then(|| match report.change.detectable {
        Some(size) => format!(
            "These runs could have shown a change of about {:.*} points or more, four times in five.",
            usize::from(size < 0.1),
            100.0 * size
        ),
        None => "These runs are too few to show a change of any size reliably. Add tasks, or runs of each.".into(),
    })
}

/// `3 broke, 1 fixed, 7 flaky (2 of them flipped)`. No task is counted twice.
pub fn flips(report: &Report) -> String {
    let [broke, fixed] = [&report.broke, &report.fixed].map(|tasks| tasks.iter().filter(|task| !task.flaky).count());
    let steady = format!("{} broke, {} fixed", number(broke as u64), number(fixed as u64));
    let flaky = number(report.flaky.len() as u64);
    match (report.flaky.len(), report.broke.len() + report.fixed.len() - broke - fixed) {
        (0, _) => steady,
        (_, 0) => format!("{steady}, {flaky} flaky"),
        (_, flipped) => format!("{steady}, {flaky} flaky ({} of them flipped)", number(flipped as u64)),
    }
}

pub fn suspect_name(suspect: &Suspect) -> String {
    match (suspect.cause, suspect.kind) {
        (Some(cause), _) => format!("{} ({})", suspect.name, cause.describe()),
        (None, SuspectKind::Finding) => format!("rule {}", suspect.name),
        (None, _) => suspect.name.clone(),
    }
}

/// `about 12 of 20 lost passes`
pub fn share(suspect: &Suspect, report: &Report) -> String {
    let passes = |value: f64| if report.lost < 10.0 { value.to_string() } else { number(value as u64) };
    match suspect.beyond_noise {
        true => format!("about {} of {} lost passes", passes(suspect.accounts_for), passes(report.lost)),
        false => "no loss is shown for it".into(),
    }
}

/// Why a suspect is one.
pub fn grounds(suspect: &Suspect, report: &Report) -> String {
    let [a, b] = suspect.runs;
    let runs = format!("In {} of A and {} of B", count(a, "run"), number(b as u64));
    let others = report.suspects.iter().filter(|it| !it.separates).count().saturating_sub(1);
    match suspect.p_value {
        Some(p) => format!(
            "{runs}. It rose in {}, of which {} lost passes ({}, corrected for {}).",
            count(suspect.tasks, "task"),
            number(suspect.tasks_that_lost as u64),
            p_value(p),
            count(report.candidates, "candidate")
        ),
        None if !suspect.beyond_noise => "It reached every task, and chance can explain the rest of the loss.".into(),
        None if others == 0 => "It reached every task, so it gets the loss that nothing else accounts for.".into(),
        None => format!(
            "It reached every task, so these runs cannot tell it from {}. They share what is left of the loss.",
            count(others, "other such change")
        ),
    }
}

pub fn left_out(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, it) in [("A", &report.a), ("B", &report.b)] {
        let reasons = [(it.unpaired, "no counterpart"), (it.without_key, "no key"), (it.unjudged, "no verdict")];
        let reasons = reasons.into_iter().filter(|(runs, _)| *runs > 0);
        lines.extend(reasons.map(|(runs, reason)| format!("{} of {name} with {reason}", count(runs, "run"))));
    }
    lines
}

pub fn unmatched_label(UnmatchedLabel { file, line, name, .. }: &UnmatchedLabel) -> String {
    format!("{file}: line {line}: no run is named `{}`", one_line(name))
}

/// `116 of 200 runs failed, over 50 tasks`
pub fn failed_runs(failures: &Failures) -> String {
    let tasks = count(failures.scores.tasks, "task");
    format!("{} of {} failed, over {tasks}", number(failures.failed as u64), count(failures.runs, "run"))
}
