//! The results of `check` as JUnit XML: a suite for each session, and a case for each rule.
//!
//! | Rule | Case |
//! | --- | --- |
//! | has an error, as one of the user's that is not recorded does by default | `failure` |
//! | not exercised or not recorded | `skipped` |
//! | has only warnings | passes, with them in `system-out` |
//! | held | passes |
//!
//! A file that could not be read is a suite with one `error`. Records that were not understood are counted in their
//! suite's `system-out`.

use std::path::Path;

use rollbook_trace::{Checked, Finding, Severity, Standing};
use serde::Serialize;

use crate::text::objects::finding_place;
use crate::text::summary::unknown_records;
use crate::text::{Line, masked, one_line};

/// A file that could not be read, and why.
#[derive(Serialize)]
pub struct Unreadable {
    pub file: String,
    pub message: String,
}

/// The counts of a report whose suites the caller keeps.
#[derive(Default)]
pub struct Junit {
    counts: Counts,
}

#[derive(Default, Clone, Copy)]
struct Counts {
    tests: usize,
    failures: usize,
    errors: usize,
    skipped: usize,
}

impl Junit {
    /// The suite of one session.
    pub fn session(&mut self, path: &Path, checked: &Checked) -> String {
        let mut cases = String::new();
        let mut counts = Counts::default();
        let file = path.display().to_string();
        for (rule, standing) in &checked.report.rules {
            let findings: Vec<_> = checked.report.findings.iter().filter(|finding| finding.rule == *rule).collect();
            let details: String = findings.iter().map(|finding| finding_text(finding)).collect();
            let error = findings.iter().find(|finding| finding.severity == Severity::Error);
            let body = match (error, standing) {
                (Some(error), _) => {
                    counts.failures += 1;
                    let message = escaped(&one_line(&error.message));
                    format!(r#"<failure type="{}" message="{message}">{details}</failure>"#, escaped(rule))
                }
                (None, Standing::NotExercised | Standing::NotRecorded) => {
                    counts.skipped += 1;
                    let reason = checked.reasons.get(rule).map(|reason| format!(": {reason}")).unwrap_or_default();
                    format!(r#"<skipped message="{standing}{}"/>"#, escaped(&reason))
                }
                (None, Standing::Violated) => format!("<system-out>{details}</system-out>"),
                (None, _) => String::new(),
            };
            counts.tests += 1;
            let first = error.or(findings.first());
            let file = first.map_or_else(|| file.clone(), |finding| finding.file.display().to_string());
            cases += &case(rule, &checked.session, &file, first.and_then(|finding| finding.line), &body);
        }
        if let Some(unknown) = unknown_records(&checked.unknown_records) {
            cases += &format!("    <system-out>not understood: {}</system-out>\n", escaped(&unknown));
        }
        self.suite(&file, counts, &cases)
    }

    /// What goes before the sessions' suites, and what goes after them.
    pub fn finish(mut self, unreadable: &[Unreadable]) -> (String, String) {
        let mut end = String::new();
        for Unreadable { file, message } in unreadable {
            let error = format!(r#"<error type="unreadable" message="{}"/>"#, escaped(message));
            let counts = Counts { tests: 1, errors: 1, ..Counts::default() };
            end += &self.suite(file, counts, &case("can-be-read", file, file, None, &error));
        }
        // The schema that Jenkins validates against has no `skipped` on this element.
        let Counts { tests, failures, errors, .. } = self.counts;
        let root =
            format!(r#"<testsuites name="rollbook check" tests="{tests}" failures="{failures}" errors="{errors}">"#);
        (format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{root}\n"), end + "</testsuites>\n")
    }

    fn suite(&mut self, name: &str, Counts { tests, failures, errors, skipped }: Counts, cases: &str) -> String {
        let counts = format!(r#"tests="{tests}" failures="{failures}" errors="{errors}" skipped="{skipped}""#);
        self.counts.tests += tests;
        self.counts.failures += failures;
        self.counts.errors += errors;
        format!("  <testsuite name=\"{}\" {counts} time=\"0\">\n{cases}  </testsuite>\n", escaped(name))
    }
}

fn case(name: &str, class: &str, file: &str, line: Option<u64>, body: &str) -> String {
    let line = line.map(|line| format!(r#" line="{line}""#)).unwrap_or_default();
    let name = escaped(name);
    let class = escaped(class);
    let file = escaped(file);
    format!("    <testcase name=\"{name}\" classname=\"{class}\" file=\"{file}\"{line} time=\"0\">{body}</testcase>\n")
}

fn finding_text(finding: &Finding<String>) -> String {
    let first = format!("{}: {}: {}", finding_place(finding), finding.severity, one_line(&finding.message));
    format!("{}\n  {}\n", escaped(&first), escaped(&one_line(&finding.advice)))
}

/// Masks and escapes `text`. XML cannot hold most control characters even as references, so they are spelt out.
fn escaped(text: &str) -> String {
    // A finding quotes its session, and a report is uploaded from CI.
    let text = masked(text.to_owned());
    let mut escaped = String::with_capacity(text.len());
    for character in Line::from(text).render(false).chars() {
        match character {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '"' => escaped.push_str("&quot;"),
            '\u{fffe}' | '\u{ffff}' => escaped.extend(character.escape_unicode()),
            _ => escaped.push(character),
        }
    }
    escaped
}
