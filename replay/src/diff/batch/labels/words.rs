//! The words of a labels file: its verdicts, and the headings that say what a column or a member holds.

/// Where a file has several of these, the first counts. Each may be followed by `id` or `name`.
const NAME_HEADINGS: [&str; 15] = [
    "session", "path", "file", "id", "task", "key", "name", "run", "instance", "trial", "test", "case", "testcase",
    "problem", "sample",
];
const VERDICT_HEADINGS: [&str; 16] = [
    "pass", "passed", "resolved", "reward", "label", "verdict", "passfail", "ok", "success", "solved", "correct",
    "result", "outcome", "grade", "score", "status",
];
/// Headings under which `true` means that a run failed.
const FAILURE_HEADINGS: [&str; 10] =
    ["failed", "failure", "failures", "error", "errors", "broken", "unresolved", "timeout", "timedout", "crashed"];

/// A spreadsheet saves true and false in the language of its user.
const PASSES: [&str; 9] = ["pass", "passed", "true", "yes", "wahr", "vrai", "verdadero", "verdadeiro", "vero"];
const FAILS: [&str; 7] = ["fail", "failed", "false", "no", "falsch", "faux", "falso"];

/// Whether `word` says that a run passed, if it is a verdict.
pub(super) fn verdict(word: &str) -> Option<bool> {
    let word = word.trim().to_lowercase();
    match word.replace(',', ".").parse::<f64>() {
        Ok(1.0) => Some(true),
        Ok(0.0) => Some(false),
        _ if PASSES.contains(&word.as_str()) => Some(true),
        _ => FAILS.contains(&word.as_str()).then_some(false),
    }
}

/// The rank of a heading for names. The lowest is the best.
pub(super) fn name_rank(heading: &str) -> Option<usize> {
    let heading = letters(heading);
    let stem = ["id", "name"].iter().find_map(|ending| heading.strip_suffix(ending)).filter(|stem| !stem.is_empty());
    NAME_HEADINGS.iter().position(|known| *known == stem.unwrap_or(&heading))
}

/// The rank of a heading for verdicts. The lowest is the best.
pub(super) fn verdict_rank(heading: &str) -> Option<usize> {
    let heading = letters(heading);
    VERDICT_HEADINGS.iter().position(|known| *known == heading.strip_prefix("is").unwrap_or(&heading))
}

pub(super) fn is_failure_heading(heading: &str) -> bool {
    let heading = letters(heading);
    FAILURE_HEADINGS.contains(&heading.strip_prefix("is").unwrap_or(&heading))
}

fn letters(heading: &str) -> String {
    heading.to_lowercase().chars().filter(|character| character.is_alphanumeric()).collect()
}
