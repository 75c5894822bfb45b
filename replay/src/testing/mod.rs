//! Replay assertions and scripted scenarios, for a plain `#[test]`.
//!
//! Queries and the other assertions are in [`rollbook_trace::testing`].
//!
//! ```no_run
//! use rollbook_replay::testing::{Scenario, assert_replays};
//! use rollbook_trace::testing::load;
//!
//! assert_replays(&load("tests/sessions/fix-total.rollbook"));
//!
//! let run = Scenario::new("run echo hi > greeting\n---\nsay Done.").prompt("Greet.").run();
//! assert_eq!(run.read("greeting"), "hi\n");
//! ```

mod scenario;

use rollbook_trace::Trace;
use rollbook_trace::testing::Failure;

pub use self::scenario::{Run, Scenario};
use crate::{Options, Report, replay};

/// Asserts that a session replays: for one of Rollbook's, that this build makes the same decisions and requests.
///
/// A session that failed, and fails in the same way, passes. The report says how it ended.
#[track_caller]
pub fn assert_replays(trace: &Trace) -> Report {
    assert_replays_with(trace, &Options::default())
}

/// As [`assert_replays`], with this build's prompts or other settings.
#[track_caller]
pub fn assert_replays_with(trace: &Trace, options: &Options) -> Report {
    let name = trace.path().display();
    let flags = flags(options);
    let report = match replay(trace, options) {
        Ok(report) if report.ok => return report,
        Ok(report) => report,
        Err(error) => Failure::new(format!("{name} cannot be replayed: {error}")).raise(),
    };
    let mut failure = Failure::new(format!("{name} does not replay")).command(trace, "replay", &flags);
    if let Some(damage) = &report.damage {
        failure = failure.note(format!("it is damaged {damage}")).command(trace, "check", "");
    }
    if let Some(divergence) = &report.divergence {
        let request = divergence.request.map(|number| format!(" of request {number}")).unwrap_or_default();
        failure = failure
            .event(trace, divergence.event, format!("the first difference is in {}{request}", divergence.field))
            .note(format!("recorded: {}", divergence.recorded))
            .note(format!("now:      {}", divergence.now))
            .note("If the change is intended, record this session again.");
    }
    failure.raise()
}

/// The flags of `rollbook replay` that mean `options`.
fn flags(options: &Options) -> String {
    let mut words = Vec::new();
    words.extend(options.latest.then(|| "--latest".to_owned()));
    words.extend(options.until.iter().flat_map(|until| ["--until".to_owned(), until.to_string()]));
    words.extend(options.overrides.iter().flat_map(|(key, value)| ["-c".to_owned(), format!("{key}={value}")]));
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_else(|_| words.join(" "))
}
