//! The report on an eval: two sets of runs compared, and the failures of each in groups.
//!
//! It is plain markup, which reads without a script. The runs that it links to are data in the same file, which the
//! viewer shows in its place. Every list has a limit, so the report's size does not grow with the number of runs.

mod comparison;
mod groups;
mod html;
mod plots;
mod scores;

use std::collections::HashMap;

use rollbook_replay::diff::batch::{Failures, Report};

use self::html::Html;
pub use self::html::View;
use crate::text::count;
use crate::text::evals::{self, interval, percent};

const MAX_LEFT_OUT: usize = 20;

/// What a report shows.
pub struct Evaluation<'a> {
    /// The name of each set of runs, and its failures. With a comparison, these are A and B.
    pub sets: Vec<(String, &'a Failures)>,
    pub comparison: Option<&'a Report>,
    /// A sentence that says when a run counts as passed.
    pub judged_by: &'a str,
    /// Why each file or row that could not be read could not.
    pub unreadable: Vec<&'a str>,
}

impl<'a> Evaluation<'a> {
    /// All that the report links to, the most wanted first: the first of each list, then the second of each.
    pub fn views(&self) -> Vec<View<'a>> {
        let mut lists = self.comparison.map(comparison::views).unwrap_or_default();
        lists.extend(self.sets.iter().rev().flat_map(|(_, failures)| groups::views(failures)));
        let mut views: Vec<_> = lists.into_iter().flat_map(|list| list.into_iter().enumerate()).collect();
        views.sort_by_key(|(rank, _)| *rank);
        views.into_iter().map(|(_, view)| view).collect()
    }

    /// `held` has the number of the data of each view that the page holds, by its sources.
    pub(super) fn markup(
        &self,
        held: HashMap<Vec<usize>, usize>,
        command: &dyn Fn(View<'_>) -> String,
        mask: &mut dyn FnMut(&str) -> String,
    ) -> String {
        let mut html = Html { markup: String::new(), held, command, mask };
        html.add(r#"<div class="report"><header class="top"><span class="brand">Rollbook</span>"#);
        for ((name, _), class) in self.sets.iter().zip(["a", "b"]) {
            let mark = self.comparison.map(|_| scores::side_mark(class)).unwrap_or_default();
            let name = html.quote(name);
            html.add(format!(r#"<span class="set">{mark}{name}</span>"#));
        }
        html.add("</header><main>");
        match self.comparison {
            Some(report) => self.write_comparison(&mut html, report),
            None => self.sets.iter().for_each(|(_, failures)| write_one_set(&mut html, failures)),
        }
        self.write_notes(&mut html);
        html.add("</main></div>");
        html.markup
    }

    fn write_comparison(&self, html: &mut Html<'_>, report: &Report) {
        comparison::write_verdict(html, report);
        comparison::write_suspects(html, report);
        comparison::write_tasks(html, report);
        for ((_, failures), name) in self.sets.iter().zip(["A", "B"]).rev() {
            html.add(format!("<h2>How {name}'s runs failed</h2>"));
            let advice = if failures.failed > 0 { evals::GROUPS_ARE_FACTS } else { "" };
            html.paragraph("intro", &format!("{}. {advice}", evals::failed_runs(failures)));
            groups::write(html, failures);
        }
    }

    fn write_notes(&self, html: &mut Html<'_>) {
        let mut left_out = Vec::new();
        if let Some(report) = self.comparison {
            left_out.extend(evals::left_out(report));
            left_out.extend(report.has_misnamed_run.then(|| evals::MISNAMED.into()));
        } else if let [(_, Failures { unjudged: unjudged @ 1.., .. })] = self.sets[..] {
            left_out.push(format!("{} with no verdict", count(*unjudged, "run")));
        }
        left_out.extend(self.unreadable.iter().map(|reason| (*reason).to_owned()));
        left_out.extend(self.comparison.iter().flat_map(|it| &it.unmatched_labels).map(evals::unmatched_label));
        if !left_out.is_empty() {
            html.add("<h2>Left out</h2><ul>");
            for line in left_out.iter().take(MAX_LEFT_OUT) {
                let line = html.quote(line);
                html.add(format!("<li>{line}</li>"));
            }
            html.add("</ul>");
            html.more(left_out.len(), MAX_LEFT_OUT, "more note");
        }
        let method = match self.comparison {
            Some(_) => {
                " The paired test deals each task's runs out between A and B in every way, and is two-sided at 5%."
            }
            None => "",
        };
        html.paragraph("method", &format!("{} Each task has the same weight in a pass rate.{method}", self.judged_by));
    }
}

fn write_one_set(html: &mut Html<'_>, failures: &Failures) {
    html.add(format!(r#"<section class="verdict on-plain"><h1>{}</h1>"#, evals::failed_runs(failures)));
    let reach = interval(failures.scores.interval, percent);
    html.paragraph(
        "",
        &format!("The pass rate is {}, with a 95% interval of {reach}.", percent(failures.scores.pass_rate)),
    );
    html.add("</section>");
    let sides = [("b", &failures.scores)];
    if scores::has_repeats(&sides) {
        scores::write(html, &sides);
    }
    if failures.failed > 0 {
        html.add("<h2>How the runs failed</h2>");
        html.paragraph("intro", evals::GROUPS_ARE_FACTS);
        groups::write(html, failures);
    }
}
