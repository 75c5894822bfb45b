//! The task of an eval that a session was a run of, and how the run was scored.

use rollbook_core::json::{Object, Raw};

/// The names that datasets give each part. Of several, the first counts.
const KEYS: [&str; 9] = [
    "task_id",
    "instance_id",
    "problem_id",
    "question_id",
    "sample_id",
    "example_id",
    "task_name",
    "task.id",
    "taskId",
];
const TRIALS: [&str; 6] = ["trial", "epoch", "trial_id", "trial_index", "attempt", "repetition"];
const SCORES: [&str; 3] = ["reward", "score", "final_reward"];
const VERDICTS: [&str; 9] =
    ["resolved", "is_resolved", "passed", "pass", "success", "is_success", "solved", "correct", "is_correct"];
/// These hold a verdict only if they hold a truth value. Otherwise they are the expected answer.
const FLAGS: [&str; 2] = ["target", "label"];
/// The members of a row that may hold more of those.
const NESTED: [&str; 6] = ["metadata", "meta", "info", "extra_info", "reward_info", "result"];
/// A sum of partial rewards may miss 1 by this much.
const ROUNDING: f64 = 1e-6;

/// Remembered with each session of a file in which some run has a score above 1.
#[derive(Clone, Copy)]
pub(crate) struct OtherScale;

/// What a session's file says of the task that it ran. Each part is there only if the file has it.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Task {
    /// The task's id, which all its runs share.
    pub key: Option<String>,
    /// Which run of the task this is, as the file numbers them: a trial or an epoch.
    pub trial: Option<u64>,
    /// The run's score or reward. It is a finite number.
    pub score: Option<f64>,
    /// Whether the run passed. `None` if it was not scored, or if its score is on a scale that has no known pass mark.
    pub passed: Option<bool>,
    /// Whether `passed` only follows from a number, on the assumption that the best score is 1.
    is_inferred: bool,
}

impl Task {
    /// Whether its score is above 1. A 1 is then no pass in the runs that were scored in the same way.
    pub fn shows_other_scale(&self) -> bool {
        self.score.is_some_and(|score| passes(score).is_none())
    }

    /// The same run among scores that go above 1, where it has a verdict only if its file states one.
    #[must_use]
    pub fn on_other_scale(self) -> Self {
        Self { passed: self.passed.filter(|_| !self.is_inferred), ..self }
    }

    /// What the columns of a dataset's row say, or the members of an object in it that holds its metadata.
    pub(crate) fn of_row(row: &Object<'_>) -> Self {
        let nested = NESTED.iter().filter_map(|name| Object::of(column(row, name)?));
        let mut task = nested.fold(Self::of_members(row), |task, members| task.or(Self::of_members(&members)));
        task.key = task.key.or_else(|| key_in(row, &["id"]));
        task
    }

    /// What these members say, under names that can mean nothing else.
    pub(crate) fn of_members(members: &Object<'_>) -> Self {
        let is_flag = |value: &Raw<'_>| matches!(value.get(), "true" | "false");
        let flag = || FLAGS.iter().find_map(|name| column(members, name).filter(is_flag));
        let first = |names: &[&str]| names.iter().find_map(|name| Self::scored(column(members, name)).if_any());
        let verdict = first(&VERDICTS).unwrap_or_else(|| Self::scored(flag()));
        // Under this name, a text with spaces is the prompt.
        let named = || key_in(members, &["task"]).filter(|key| !key.contains(char::is_whitespace));
        Self {
            key: key_in(members, &KEYS).or_else(named),
            trial: TRIALS.iter().find_map(|name| members.number(spelling(members, name)?)),
            ..first(&SCORES).unwrap_or_default().with_verdict(verdict)
        }
    }

    /// A run that was scored with `value`.
    pub(crate) fn scored(value: Option<Raw<'_>>) -> Self {
        let score = value.and_then(score_of);
        let is_number = value.is_some_and(|value| value.get().trim_matches('"').parse::<f64>().is_ok());
        Self { score, passed: score.and_then(passes), is_inferred: is_number && score.is_some(), ..Self::default() }
    }

    /// This score with the `verdict` that stands beside it. Either may be missing.
    pub(crate) fn with_verdict(self, verdict: Self) -> Self {
        match (self.score, verdict.score) {
            (_, None) => self,
            (None, _) => verdict,
            _ => Self { passed: verdict.passed, is_inferred: false, ..self },
        }
    }

    /// Each part that it has, and otherwise that of `other`.
    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            key: self.key.or(other.key),
            trial: self.trial.or(other.trial),
            passed: if self.score.is_some() { self.passed } else { other.passed },
            is_inferred: if self.score.is_some() { self.is_inferred } else { other.is_inferred },
            score: self.score.or(other.score),
        }
    }

    /// `None` if it says nothing.
    pub(crate) fn if_any(self) -> Option<Self> {
        (self != Self::default()).then_some(self)
    }
}

/// Whether `spelt` is the column's `name` as someone may write it: `Task ID` is `task_id`.
pub(crate) fn is_named(spelt: &str, name: &str) -> bool {
    let is_same = |(spelt, named): (u8, u8)| spelt.eq_ignore_ascii_case(&named) || (spelt, named) == (b' ', b'_');
    spelt.len() == name.len() && spelt.bytes().zip(name.bytes()).all(is_same)
}

/// Whether a column that is `spelt` so may hold a run's score.
pub(crate) fn names_a_score(spelt: &str) -> bool {
    SCORES.iter().chain(&VERDICTS).any(|name| is_named(spelt, name))
}

/// How `row` spells the column `name`, if that has a value.
pub(crate) fn spelling<'a>(row: &'a Object<'_>, name: &str) -> Option<&'a str> {
    row.members().find(|(spelt, value)| is_named(spelt, name) && value.get() != "null").map(|(spelt, _)| spelt)
}

/// The value of the column `name`, however that is spelt.
pub(crate) fn column<'a>(row: &Object<'a>, name: &str) -> Option<Raw<'a>> {
    row.get(spelling(row, name)?)
}

/// The first of `names` that holds an id. A table with gaps in a column of whole numbers writes 7 as `7.0`.
pub(crate) fn key_in(members: &Object<'_>, names: &[&str]) -> Option<String> {
    let key = |name: &str| members.string(name).or_else(|| Some(members.number::<i128>(name)?.to_string()));
    names.iter().filter_map(|name| key(spelling(members, name)?)).find(|key| !key.is_empty())
}

/// The score that a number, a truth value or a word stands for. The letters are Inspect's.
fn score_of(value: Raw<'_>) -> Option<f64> {
    match value.get().trim_matches('"').to_ascii_lowercase().as_str() {
        "true" | "yes" | "c" | "pass" | "passed" | "correct" | "success" | "resolved" => Some(1.0),
        "false" | "no" | "i" | "n" | "fail" | "failed" | "incorrect" | "failure" | "unresolved" => Some(0.0),
        "p" => Some(0.5),
        number => number.parse().ok().filter(|score: &f64| score.is_finite()),
    }
}

/// Partial credit is no pass, and a score above 1 is on a scale whose pass mark is not known.
fn passes(score: f64) -> Option<bool> {
    (score <= 1.0 + ROUNDING).then_some(score >= 1.0 - ROUNDING)
}
