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
}

impl Task {
    /// What the columns of a dataset's row say, or the members of an object in it that holds its metadata.
    pub(crate) fn of_row(row: &Object<'_>) -> Self {
        let nested = NESTED.iter().filter_map(|name| Object::of(row.get(name)?));
        let mut task = nested.fold(Self::of_members(row), |task, members| task.or(Self::of_members(&members)));
        task.key = task.key.or_else(|| key_in(row, &["id"]));
        task
    }

    /// What these members say, under names that can mean nothing else.
    pub(crate) fn of_members(members: &Object<'_>) -> Self {
        let is_flag = |value: &Raw<'_>| matches!(value.get(), "true" | "false");
        let flag = || FLAGS.iter().find_map(|name| members.get(name).filter(is_flag));
        let verdict = VERDICTS.iter().find_map(|name| score_of(members.get(name)?)).or_else(|| score_of(flag()?));
        let score = SCORES.iter().find_map(|name| score_of(members.get(name)?));
        // Under this name, a text with spaces is the prompt.
        let named = || key_in(members, &["task"]).filter(|key| !key.contains(char::is_whitespace));
        Self {
            key: key_in(members, &KEYS).or_else(named),
            trial: TRIALS.iter().find_map(|name| members.number(name)),
            score: score.or(verdict),
            passed: verdict.or(score).and_then(passes),
        }
    }

    /// A run with this score.
    pub(crate) fn scored(score: Option<f64>) -> Self {
        Self { score, passed: score.and_then(passes), ..Self::default() }
    }

    /// Each part that it has, and otherwise that of `other`.
    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            key: self.key.or(other.key),
            trial: self.trial.or(other.trial),
            passed: if self.score.is_some() { self.passed } else { other.passed },
            score: self.score.or(other.score),
        }
    }

    /// `None` if it says nothing.
    pub(crate) fn if_any(self) -> Option<Self> {
        (self != Self::default()).then_some(self)
    }
}

/// The first of `names` that holds an id. A table with gaps in a column of whole numbers writes 7 as `7.0`.
pub(crate) fn key_in(members: &Object<'_>, names: &[&str]) -> Option<String> {
    let key = |name: &&str| members.string(name).or_else(|| Some(members.number::<i128>(name)?.to_string()));
    names.iter().filter_map(key).find(|key| !key.is_empty())
}

/// The score that a number, a truth value or a word stands for. The letters are Inspect's.
pub(crate) fn score_of(value: Raw<'_>) -> Option<f64> {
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
