//! Replaying sessions offline, and providers that follow a script.
//!
//! [`replay`] opens no socket, starts no process and writes no file. A session that Rollbook ran is **verified**: the
//! same machine is driven through it, and must make the same decisions and send the same bytes. Any other is
//! **rebuilt**: each request is put together again and shown to a fake that refuses what a real provider would.
//!
//! ```no_run
//! let trace = rollbook_trace::Trace::open("fixtures/regression.rollbook")?;
//! let report = rollbook_replay::replay(&trace, &Default::default())?;
//! assert!(report.ok, "{:#?}", report.divergence);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! What is documented here is promised, and types that are marked non-exhaustive may gain fields and variants. Whatever
//! is hidden from this documentation is for Rollbook's own crates, and may change in any release.

mod cells;
mod compare;
pub mod diff;
mod excerpt;
mod fake;
pub mod fork;
pub mod http;
pub mod live;
mod rebuild;
pub mod redact;
mod report;
pub mod shrink;
pub mod testing;
mod verify;

use rollbook_trace::{FlawKind, Position, Seq, Trace};

#[doc(hidden)]
pub use self::fake::Served;
pub use self::fake::{FakeProvider, Script, ScriptError};
pub use self::report::{Cause, Divergence, Mode, Report, TurnFailure};

/// What to change for a replay.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// Stop after this event.
    pub until: Option<Seq>,
    /// Use this build's prompts and built-in tools in place of the recorded ones.
    pub latest: bool,
    /// Settings to change, by their dotted keys.
    pub overrides: Vec<(String, serde_json::Value)>,
}

/// Why a replay could not be tried. One that is tried and does not hold is a [`Report`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Error {
    #[error(transparent)]
    Trace(#[from] rollbook_trace::Error),
    #[error(transparent)]
    Runtime(#[from] rollbook_runtime::Error),
    #[error("settings and prompts can be changed only for a session that Rollbook ran, and {agent} ran this one")]
    #[non_exhaustive]
    NotOurs { agent: String },
    #[error("`{key}` decides what a run reads or waits for, and a replay takes that from the record")]
    #[non_exhaustive]
    NotReplayable { key: String },
}

/// Replays a session. A failure that replays faithfully is `ok`.
///
/// # Errors
/// If the session's content cannot be read, or `options` do not fit it.
pub fn replay(trace: &Trace, options: &Options) -> Result<Report, Error> {
    let session = trace.session();
    let ours = session.behaviour.is_some();
    if !ours && (options.latest || !options.overrides.is_empty()) {
        return Err(Error::NotOurs { agent: session.agent.clone() });
    }
    // What follows damage to a log rests on events that are gone, so the replay stops before it.
    let damage = trace.flaws().iter().filter(|flaw| flaw.kind != FlawKind::TornTail).find_map(|flaw| match flaw.at {
        Position::Byte { offset, after } => {
            Some((after.unwrap_or_default(), format!("at byte {offset}, {}", flaw.message)))
        }
        _ => None,
    });
    let damage = damage.filter(|(after, _)| options.until.is_none_or(|until| until > *after));
    let end = damage.as_ref().map(|(after, _)| *after).filter(|_| trace.files().is_empty()).or(options.until);
    let cut = end.map(|end| trace.until(end));
    let trace = cut.as_ref().unwrap_or(trace);
    let mut report = Report::new(trace, if ours { Mode::Verified } else { Mode::Rebuilt });
    if ours {
        verify::verify(trace, options, &mut report)?
    } else {
        rebuild::rebuild(trace, &mut report)?
    }
    report.damage = damage.map(|(_, message)| message);
    report.ok = report.divergence.is_none() && report.damage.is_none();
    Ok(report)
}
