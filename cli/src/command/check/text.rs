//! The results as text: a few findings for each rule, the worst rule first, and then every rule's standing.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rollbook_report::text::summary::unknown_records;
use rollbook_report::text::{BAD, BOLD, DIM, GOOD, Line, PLAIN, WARN, count, number};
use rollbook_trace::{Severity, Standing};

use super::Summary;
use super::findings::{MAX_SHOWN, RuleFindings, Shown};
use crate::failure::Result;
use crate::view::{Out, invocation, quoted};

const STANDINGS: [Standing; 4] = [Standing::Violated, Standing::Held, Standing::NotExercised, Standing::NotRecorded];

struct Group {
    rule: String,
    findings: RuleFindings,
}

pub(super) fn print(
    out: &mut Out,
    summary: &Summary,
    by_rule: BTreeMap<String, RuleFindings>,
    all: bool,
) -> Result<()> {
    let mut groups = worst_first(summary, by_rule);
    let limit = if all { usize::MAX } else { MAX_SHOWN };
    groups.iter_mut().try_for_each(|group| print_findings(out, group))?;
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
    let total =
        |severity| count(groups.iter().map(|group| group.findings.count(severity)).sum::<usize>(), severity.as_str());
    let verdict = format!("{}, {}", total(Severity::Error), total(Severity::Warning));
    let mut line = Line::styled(if summary.ok { GOOD } else { BAD }, verdict)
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
    Ok(())
}

fn print_standings(out: &mut Out, summary: &Summary) {
    // For several sessions, the table has the standings.
    for standing in STANDINGS.into_iter().filter(|_| summary.sessions <= 1) {
        let rules = summary.rules.iter().filter(|(_, found)| **found == standing);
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

/// Rules with errors come first, and then those that affect more sessions.
fn worst_first(summary: &Summary, by_rule: BTreeMap<String, RuleFindings>) -> Vec<Group> {
    let mut groups: Vec<_> = by_rule.into_iter().map(|(rule, findings)| Group { rule, findings }).collect();
    groups.sort_by_cached_key(|Group { rule, findings }| {
        Reverse((findings.count(Severity::Error) > 0, sessions(summary, rule, Standing::Violated), findings.total()))
    });
    groups
}

fn sessions(summary: &Summary, rule: &str, standing: Standing) -> u64 {
    summary.tally.get(rule).and_then(|tally| tally.get(&standing)).copied().unwrap_or(0)
}

fn print_findings(out: &mut Out, Group { rule, findings }: &mut Group) -> Result<()> {
    let mut hidden = findings.total();
    // Findings in a row that have the same advice are followed by it once.
    let mut pending_advice = None::<String>;
    let print_advice = |out: &mut Out, advice: Option<String>| advice.iter().for_each(|it| out.note(format!("  {it}")));
    findings.drain(&mut |Shown { is_error, message, place, advice }| {
        print_advice(out, pending_advice.take().filter(|earlier| *earlier != advice));
        pending_advice = Some(advice);
        let (style, severity) = if is_error { (BAD, Severity::Error) } else { (WARN, Severity::Warning) };
        out.line(Line::styled(style, severity.as_str()).with(BOLD, format!("[{rule}]")).reason(Some(message)));
        out.line(Line::styled(DIM, "  at ").text(place));
        hidden -= 1;
    })?;
    print_advice(out, pending_advice);
    print_hidden_count(out, hidden, "such finding");
    out.blank();
    Ok(())
}

fn print_hidden_count(out: &mut Out, hidden: usize, noun: &str) {
    if hidden > 0 {
        out.note(format!("  `--all` shows {}", count(hidden, &format!("more {noun}"))));
    }
}

fn print_table(out: &mut Out, summary: &Summary, groups: &[Group]) {
    let cell = |value: u64, style| if value == 0 { Line::styled(DIM, "-") } else { Line::styled(style, number(value)) };
    let headings = ["rule".into(), "errors".into(), "warnings".into()].into_iter().chain(STANDINGS.map(heading));
    let mut rows = vec![headings.map(|heading| Line::styled(BOLD, heading)).collect::<Vec<_>>()];
    rows[0][3] = Line::styled(BOLD, "sessions: violated");
    let clean = summary.tally.keys().filter(|rule| groups.iter().all(|group| group.rule != **rule));
    let clean: Vec<_> = clean.map(|rule| Group { rule: rule.clone(), findings: RuleFindings::default() }).collect();
    for group in groups.iter().chain(&clean) {
        let mut row = vec![
            Line::from(&group.rule),
            cell(group.findings.count(Severity::Error) as u64, BAD),
            cell(group.findings.count(Severity::Warning) as u64, WARN),
        ];
        row.extend(STANDINGS.map(|standing| cell(sessions(summary, &group.rule, standing), PLAIN)));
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
