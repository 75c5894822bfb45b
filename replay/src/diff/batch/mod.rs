//! Many runs of the same tasks: their pass rates, whether those changed and why, and how the runs failed.
//!
//! A [`Summariser`] reduces each session to a small [`Run`] as soon as it is read, so that very many fit in memory.
//! [`Report`] compares two sets of runs, and [`Failures`] groups one. Nothing here is random, so the same runs always
//! give the same report.

mod candidates;
mod evidence;
mod exact;
mod failures;
mod labels;
mod paired;
mod rates;
mod report;
mod rewordings;
mod run;
mod summary;
mod suspects;
mod wording;

pub use self::candidates::ChangedInput;
pub use self::failures::{FailedRun, Failures, Group, GroupRuns};
pub use self::labels::{Labels, LabelsError, UnmatchedLabel, Verdicts};
pub use self::paired::Example;
pub use self::rates::{Passes, RateChange, Scores};
pub use self::report::{Flip, Report, Tally, Verdict};
pub use self::run::{GroupBy, Place, Run, SuspectKind};
pub use self::summary::Summariser;
pub use self::suspects::{Suspect, Wording};

#[cfg(test)]
mod tests;
