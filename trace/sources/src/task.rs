//! The task of an eval that a session was a run of, and how the run was scored.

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
