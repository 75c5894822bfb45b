//! The part of the report that compares two sets of runs.

use rollbook_replay::diff::Change;
use rollbook_replay::diff::batch::{Flip, Report, Suspect, Verdict};

use super::html::{Html, View, escaped, start_of};
use super::plots;
use super::scores::{self, figure};
use crate::text::evals::{self, interval, percent, points};
use crate::text::{count, number};

const MAX_SUSPECTS: usize = 12;
const MAX_TASKS: usize = 12;
const MAX_CHANGED_INPUTS: usize = 12;
const MAX_CHANGED_LINES: usize = 10;
/// How much of a line's unchanged start is kept before the words that changed.
const LEAD_BYTES: usize = 80;

/// The views of each of its lists.
pub(super) fn views(report: &Report) -> Vec<Vec<View<'_>>> {
    let suspects = report.suspects.iter().take(MAX_SUSPECTS).map(|it| View::Pair(&it.example)).collect();
    let tasks =
        task_lists(report).map(|(_, tasks)| tasks.into_iter().take(MAX_TASKS).map(|it| View::Pair(&it.example)));
    [suspects].into_iter().chain(tasks.map(Vec::from_iter)).collect()
}

fn task_lists(report: &Report) -> [(&'static str, Vec<&Flip>); 3] {
    let [broke, fixed] = [&report.broke, &report.fixed].map(|tasks| tasks.iter().filter(|task| !task.flaky).collect());
    [("Broke", broke), ("Fixed", fixed), ("Flaky", report.flaky.iter().collect())]
}

pub(super) fn write_verdict(html: &mut Html<'_>, report: &Report) {
    let (tone, class) = match report.verdict {
        Verdict::Chance => ("on-plain", "level"),
        Verdict::Fell => ("on-bad", "worse"),
        Verdict::FellInPart => ("on-warn", "level"),
        Verdict::Rose => ("on-good", "better"),
    };
    html.add(format!(r#"<section class="verdict {tone}"><h1>{}</h1>"#, escaped(&evals::verdict(report))));
    evals::sensitivity(report).into_iter().for_each(|text| html.paragraph("", &text));
    let test = evals::p_value(report.change.p_value);
    html.paragraph("", &format!("Paired test: {test}. Of {}, {}.", count(report.tasks, "task"), evals::flips(report)));
    html.add(r#"</section><div class="plots">"#);
    let [a, b] = [("A", &report.a.scores), ("B", &report.b.scores)].map(|(name, it)| {
        let runs = format!("{} of {} passed", number(it.passed as u64), count(it.runs, "run"));
        format!("{name}: {runs}; 95% interval {}.", interval(it.interval, percent))
    });
    html.add(figure("Pass rate", &plots::rates(report), &format!("{a}<br>{b}")));
    let reach = interval(report.change.interval, points);
    let caption =
        format!("95% interval {reach}.<br>A change inside the shaded band could well go unseen in these runs.");
    html.add(figure("Change from A to B, in points", &plots::change(report, class), &caption));
    html.add("</div>");
}

pub(super) fn write_suspects(html: &mut Html<'_>, report: &Report) {
    if report.is_regression() {
        html.add("<h2>Suspects</h2>");
        html.paragraph("intro", if report.suspects.is_empty() { evals::NO_SUSPECT } else { evals::SUSPECTS_ARE_LEADS });
    }
    report.suspects.iter().take(MAX_SUSPECTS).zip(1..).for_each(|(it, rank)| suspect(html, report, it, rank));
    html.more(report.suspects.len(), MAX_SUSPECTS, "more suspect");

    let is_suspect = |cause, name: &str| report.suspects.iter().any(|it| it.cause == Some(cause) && it.name == name);
    let changed: Vec<_> = report.changed_inputs.iter().filter(|it| !is_suspect(it.cause, &it.name)).collect();
    if !changed.is_empty() {
        html.add("<h2>Inputs that differ</h2>");
        html.paragraph(
            "intro",
            "These are facts about the two sides. The runs single out none of them as a cause of a loss.",
        );
    }
    for input in changed.iter().take(MAX_CHANGED_INPUTS) {
        let name = html.quote(&input.name);
        let extent = format!("{}, in {}", input.cause.describe(), count(input.tasks, "task"));
        html.add(format!(r#"<article><h3>{name} <span class="note">{extent}</span></h3>"#));
        change(html, &input.change);
        html.add("</article>");
    }
    html.more(changed.len(), MAX_CHANGED_INPUTS, "more input");
}

fn suspect(html: &mut Html<'_>, report: &Report, suspect: &Suspect, rank: usize) {
    let name = html.quote(&evals::suspect_name(suspect));
    let link = html.link(View::Pair(&suspect.example));
    let bar = plots::bar("worse", suspect.accounts_for / report.lost);
    html.add(format!(r#"<article><header><span class="rank">{rank}</span><h3>{name}</h3>{link}</header>"#));
    html.add(format!(r#"<div class="share">{bar}<b>{}</b></div>"#, evals::share(suspect, report)));
    html.paragraph("plain", &evals::grounds(suspect, report));
    suspect.change.iter().for_each(|it| change(html, it));
    let wordings = suspect.wordings.iter().map(|it| format!("{} → {}  {}", it.runs[0], it.runs[1], it.name));
    let wordings = html.folded(&count(suspect.wording_count, "wording"), wordings);
    let comes_with = html.folded("What comes with it", suspect.comes_with.iter().take(MAX_SUSPECTS).cloned());
    html.add(format!("{wordings}{comes_with}</article>"));
}

fn change(html: &mut Html<'_>, change: &Change) {
    let mut masked = change.clone();
    for text in [&mut masked.a, &mut masked.b].into_iter().flatten() {
        *text = (html.mask)(text);
    }
    let lines = masked.lines();
    // A long run of removed lines must not push what replaced them out of sight.
    let mut removed = 0;
    let shown = lines.iter().filter(|line| {
        removed += usize::from(line.sign == '-');
        line.sign != '-' || removed <= MAX_CHANGED_LINES / 2
    });
    let shown: Vec<_> = shown.take(MAX_CHANGED_LINES).collect();
    html.add(r#"<div class="lines">"#);
    for line in &shown {
        let class = match line.sign {
            '-' => "on-bad",
            '+' => "on-good",
            _ => "on-plain",
        };
        html.add(format!(r#"<pre class="{class}">{} {}</pre>"#, line.sign, words(&line.words)));
    }
    html.add("</div>");
    html.more(lines.len(), shown.len(), "more line");
}

/// A line from just before its first changed words, which are marked.
fn words(words: &[(bool, String)]) -> String {
    const MAX_PIECES: usize = 20;
    let piece = |(at, (is_changed, text)): (usize, &(bool, String))| {
        let skipped = if at == 0 && words.len() > 1 { text.len().saturating_sub(LEAD_BYTES) } else { 0 };
        match (is_changed, skipped) {
            (true, _) => format!("<b>{}</b>", escaped(&start_of(text))),
            (false, 0) => escaped(&start_of(text)),
            (false, _) => format!("…{}", escaped(&text[text.ceil_char_boundary(skipped)..])),
        }
    };
    let rest = (words.len() > MAX_PIECES).then(|| "…".to_owned());
    words.iter().take(MAX_PIECES).enumerate().map(piece).chain(rest).collect()
}

pub(super) fn write_tasks(html: &mut Html<'_>, report: &Report) {
    html.add("<h2>Tasks</h2>");
    let sides = [("a", &report.a.scores), ("b", &report.b.scores)];
    if scores::has_repeats(&sides) {
        scores::write(html, &sides);
    }
    let caption = "Tasks below the diagonal did worse in B. A circle's area is its number of tasks.";
    html.add(format!(
        r#"<div class="plots joined">{}"#,
        figure("Where each task stands", &plots::tasks(report), caption)
    ));
    let [broke, fixed, flaky] = task_lists(report).map(|(_, tasks)| tasks.len());
    html.add("<figure><table><tbody>");
    for (name, meaning, class, tasks) in [
        ("Broke", "always passed in A, and never in B", "worse", broke),
        ("Fixed", "never passed in A, and always in B", "better", fixed),
        ("Flaky", "both passed and failed on one side", "mixed", flaky),
        ("Unchanged", "came out the same every time", "level", report.tasks - broke - fixed - flaky),
    ] {
        let bar = plots::bar(class, tasks as f64 / report.tasks as f64);
        let name = format!(r#"<b>{name}</b> <span class="note">{meaning}</span>"#);
        html.add(format!(r#"<tr><td>{name}{bar}</td><td class="number">{}</td></tr>"#, number(tasks as u64)));
    }
    html.add("</tbody></table></figure></div>");
    task_lists(report).into_iter().filter(|(_, tasks)| !tasks.is_empty()).for_each(|(name, it)| tasks(html, name, &it));
}

fn tasks(html: &mut Html<'_>, name: &str, tasks: &[&Flip]) {
    let headings = r#"<th class="count">Passed in A</th><th class="count">Passed in B</th><th class="action"></th>"#;
    let name = format!(r#"{name} <span class="note">{}</span>"#, count(tasks.len(), "task"));
    html.add(format!(r#"<table class="listing"><thead><tr><th>{name}</th>{headings}</tr></thead><tbody>"#));
    for Flip { example, passed, runs, .. } in tasks.iter().take(MAX_TASKS) {
        let [a, b] = [(0, "a"), (1, "b")].map(|(side, class)| {
            let bar = plots::bar(class, passed[side] as f64 / runs[side] as f64);
            format!(r#"<td><div class="amount">{bar}<span>{}/{}</span></div></td>"#, passed[side], runs[side])
        });
        let task = html.quote(&example.task);
        let link = html.link(View::Pair(example));
        html.add(format!(r#"<tr><td>{task}</td>{a}{b}<td class="action">{link}</td></tr>"#));
    }
    html.add("</tbody></table>");
    html.more(tasks.len(), MAX_TASKS, "more task");
}
