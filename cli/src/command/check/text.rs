//! The results as text: a few findings for each rule, the worst rule first, and then every rule's standing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use rollbook_report::text::objects::finding_place;
use rollbook_report::text::summary::unknown_records;
use rollbook_report::text::{BAD, BOLD, DIM, GOOD, Line, PLAIN, WARN, count, number, one_line};
use rollbook_trace::{Finding, Severity, Standing};

use super::Summary;
use crate::view::{Out, invocation, quoted};

/// How many findings of a rule are shown without `--all`.
const MAX_SHOWN: usize = 3;
const STANDINGS: [Standing; 4] = [Standing::Violated, Standing::Held, Standing::NotExercised, Standing::NotRecorded];

/// The findings of one rule, errors first.
struct Group<'a> {
    rule: &'a str,
    findings: Vec<&'a Finding<String>>,
}

impl Group<'_> {
    fn count(&self, severity: Severity) -> usize {
        self.findings.iter().filter(|finding| finding.severity == severity).count()
    }
}

pub(super) fn print(out: &mut Out, summary: &Summary, all: bool) {
    let groups = worst_first(summary);
    let limit = if all { usize::MAX } else { MAX_SHOWN };
    groups.iter().for_each(|group| print_findings(out, group, limit));
    for unreadable in summary.unreadable.iter().take(limit) {
        out.line(Line::styled(BAD, "not checked").text(format!(": {}", unreadable.message)));
    }
    if !summary.unreadable.is_empty() {
        print_hidden_count(out, summary.unreadable.len().saturating_sub(limit), "such file");
        out.blank();
    }
    if summary.sessions > 1 {
        print_table(out, summary, &groups);
        out.blank();
    }
    let total = |severity| count(groups.iter().map(|group| group.count(severity)).sum::<usize>(), severity.as_str());
    let verdict = format!("{}, {}", total(Severity::Error), total(Severity::Warning));
    let mut line = Line::styled(if summary.report.ok { GOOD } else { BAD }, verdict)
        .text(format!(" in {}", count(summary.sessions, "session")));
    if !summary.unreadable.is_empty() {
        line = line.text("; ").with(BAD, format!("{} could not be read", count(summary.unreadable.len(), "file")));
    }
    out.line(line);
    print_standings(out, summary);
    if let Some(unknown) = unknown_records(&summary.unknown_records) {
        out.line(Line::styled(WARN, "not understood").text(format!(": {unknown}")));
    }
    if !summary.repairable.is_empty() {
        out.line("To write a mended copy, and leave the session as it is:");
        for path in summary.repairable.iter().take(limit) {
            out.line(format!("  {} repair {}", invocation(), quoted(&path.to_string_lossy())));
        }
        print_hidden_count(out, summary.repairable.len().saturating_sub(limit), "such session");
    }
}

fn print_standings(out: &mut Out, summary: &Summary) {
    // For several sessions, the table has the standings.
    for standing in STANDINGS.into_iter().filter(|_| summary.sessions <= 1) {
        let rules = summary.report.rules.iter().filter(|(_, found)| **found == standing);
        print_rules(out, &heading(standing), &rules.map(|(rule, _)| rule.as_str()).collect::<Vec<_>>());
    }
    print_rules(out, "allowed", &summary.allowed.iter().map(String::as_str).collect::<Vec<_>>());
    for (rule, reasons) in &summary.not_recorded {
        for (reason, sessions) in reasons {
            let scope =
                if summary.sessions > 1 { format!(" in {}", count(*sessions, "session")) } else { String::new() };
            let label = Line::styled(WARN, "not recorded").with(BOLD, format!("[{rule}]"));
            out.line(label.text(format!("{scope}: {reason}")));
        }
    }
}

/// Groups the findings by rule. Rules with errors come first, and then those that affect more sessions.
fn worst_first(summary: &Summary) -> Vec<Group<'_>> {
    let mut by_rule: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    summary.report.findings.iter().for_each(|finding| by_rule.entry(&finding.rule).or_default().push(finding));
    let mut groups: Vec<_> = by_rule.into_iter().map(|(rule, findings)| Group { rule, findings }).collect();
    groups.iter_mut().for_each(|group| group.findings.sort_by_key(|finding| Reverse(finding.severity)));
    groups.sort_by_cached_key(|group| {
        let sessions = sessions(summary, group.rule, Standing::Violated);
        Reverse((group.count(Severity::Error) > 0, sessions, group.findings.len()))
    });
    groups
}

fn sessions(summary: &Summary, rule: &str, standing: Standing) -> u64 {
    summary.tally.get(rule).and_then(|tally| tally.get(&standing)).copied().unwrap_or(0)
}

fn print_findings(out: &mut Out, group: &Group<'_>, limit: usize) {
    let mut shown = group.findings.clone();
    if shown.len() > limit {
        // One finding from each of several sessions tells more than several from the first.
        let mut seen = HashSet::new();
        let mut ranked: Vec<_> = shown.iter().map(|it| (Reverse(it.severity), !seen.insert(&it.file), *it)).collect();
        ranked.sort_by_key(|(severity, is_repeat, _)| (*severity, *is_repeat));
        shown = ranked.into_iter().take(limit).map(|(.., finding)| finding).collect();
    }
    for (at, finding) in shown.iter().enumerate() {
        let style = if finding.severity == Severity::Error { BAD } else { WARN };
        let label = Line::styled(style, finding.severity.as_str()).with(BOLD, format!("[{}]", group.rule));
        out.line(label.reason(Some(one_line(&finding.message))));
        out.line(Line::styled(DIM, "  at ").text(finding_place(finding)));
        if shown.get(at + 1).is_none_or(|next| next.advice != finding.advice) {
            out.note(format!("  {}", one_line(&finding.advice)));
        }
    }
    print_hidden_count(out, group.findings.len() - shown.len(), "such finding");
    out.blank();
}

fn print_hidden_count(out: &mut Out, hidden: usize, noun: &str) {
    if hidden > 0 {
        out.note(format!("  `--all` shows {}", count(hidden, &format!("more {noun}"))));
    }
}

fn print_table(out: &mut Out, summary: &Summary, groups: &[Group<'_>]) {
    let cell = |value: u64, style| if value == 0 { Line::styled(DIM, "-") } else { Line::styled(style, number(value)) };
    let headings = ["rule".into(), "errors".into(), "warnings".into()].into_iter().chain(STANDINGS.map(heading));
    let mut rows = vec![headings.map(|heading| Line::styled(BOLD, heading)).collect::<Vec<_>>()];
    rows[0][3] = Line::styled(BOLD, "sessions: violated");
    let clean = summary.tally.keys().filter(|rule| groups.iter().all(|group| group.rule != *rule));
    let clean: Vec<_> = clean.map(|rule| Group { rule, findings: Vec::new() }).collect();
    for group in groups.iter().chain(&clean) {
        let mut row = vec![
            Line::from(group.rule),
            cell(group.count(Severity::Error) as u64, BAD),
            cell(group.count(Severity::Warning) as u64, WARN),
        ];
        row.extend(STANDINGS.map(|standing| cell(sessions(summary, group.rule, standing), PLAIN)));
        rows.push(row);
    }
    out.table(rows, &[1, 2, 3, 4, 5, 6]);
}

fn heading(standing: Standing) -> String {
    standing.as_str().replace('-', " ")
}

fn print_rules(out: &mut Out, heading: &str, rules: &[&str]) {
    for (at, some) in rules.chunks(4).enumerate() {
        out.note(format!("  {:<15}{}", if at == 0 { heading } else { "" }, some.join(", ")));
    }
}
