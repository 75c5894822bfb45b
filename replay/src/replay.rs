//! Choosing how a session is replayed, and how far.

use rollbook_trace::{FlawKind, Position, Trace};

use crate::{Error, Mode, Options, Report, rebuild, verify};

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
