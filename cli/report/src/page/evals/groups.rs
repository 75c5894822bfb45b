//! The part of the report that shows failures in groups.

use rollbook_replay::diff::batch::{Failures, Group, GroupBy, GroupRuns};

use super::html::{Html, View};
use super::plots;
use crate::text::evals::{GROUPINGS, UNGROUPED};
use crate::text::{count, number};

const MAX_GROUPS: usize = 10;

fn grouped_by(failures: &Failures, by: GroupBy) -> impl Iterator<Item = &Group> {
    failures.groups.iter().filter(move |group| group.by == by)
}

/// The views of each of its lists.
pub(super) fn views(failures: &Failures) -> Vec<Vec<View<'_>>> {
    let examples = |by| grouped_by(failures, by).take(MAX_GROUPS).map(|it| View::Run(&it.runs.example)).collect();
    let ungrouped = failures.ungrouped.iter().map(|runs| View::Run(&runs.example)).collect();
    GROUPINGS.into_iter().map(|(by, _)| examples(by)).chain([ungrouped]).collect()
}

pub(super) fn write(html: &mut Html<'_>, failures: &Failures) {
    for (by, heading) in GROUPINGS {
        let groups: Vec<_> = grouped_by(failures, by).collect();
        if groups.is_empty() {
            continue;
        }
        start_table(html, heading);
        for group in groups.iter().take(MAX_GROUPS) {
            let name = html.quote(&group.name);
            let wordings = html.folded("Other wordings", group.other_wordings.iter().cloned());
            row(html, failures, &format!("<code>{name}</code>{wordings}"), &group.runs);
        }
        html.add("</tbody></table>");
        html.more(groups.len(), MAX_GROUPS, "more group");
    }
    if let Some(runs) = &failures.ungrouped {
        start_table(html, "In no group");
        row(html, failures, UNGROUPED, runs);
        html.add("</tbody></table>");
    }
}

fn start_table(html: &mut Html<'_>, heading: &str) {
    let counts = r#"<th class="count">Failed runs</th><th class="count">Passed runs</th><th class="action"></th>"#;
    html.add(format!(r#"<table class="listing"><thead><tr><th>{heading}</th>{counts}</tr></thead><tbody>"#));
}

/// Each bar is a share of all failed, or of all passed runs, so two bars of one length mean nothing special.
fn row(html: &mut Html<'_>, failures: &Failures, name: &str, runs: &GroupRuns) {
    let cells = [("worse", runs.failed, failures.failed), ("level", runs.passed, failures.runs - failures.failed)];
    let [failed, passed] = cells.map(|(class, some, all)| {
        let bar = plots::bar(class, some as f64 / all as f64);
        let figure = number(some as u64);
        format!(
            r#"<td title="{figure} of {}"><div class="amount">{bar}<span>{figure}</span></div></td>"#,
            count(all, "run")
        )
    });
    let link = html.link(View::Run(&runs.example));
    html.add(format!(r#"<tr><td>{name}</td>{failed}{passed}<td class="action">{link}</td></tr>"#));
}
