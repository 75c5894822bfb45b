//! Choosing how a session is replayed, and how far.

use rollbook_trace::event::Outcome;
use rollbook_trace::{FlawKind, InferenceId, Position, Seq, Trace, Turn};

use crate::report::line_of;
use crate::{Error, Mode, Options, Report, TurnFailure, rebuild, verify};

/// Replays a session. A failure that replays faithfully is `ok`.
///
/// # Errors
/// If the session's content cannot be read, or `options` do not fit it.
pub fn replay(trace: &Trace, options: &Options) -> Result<Report, Error> {
    let is_ours = trace.session().behaviour.is_some();
    if !is_ours && options.changes_setup() {
        return Err(Error::NotOurs { agent: trace.session().agent.clone() });
    }
    // The events after damage to a log depend on events that are lost, so the replay stops before the damage.
    let damage = first_damage(trace).filter(|(after, _)| options.until.is_none_or(|until| until > *after));
    let end = damage.as_ref().map(|(after, _)| *after).filter(|_| trace.files().is_empty()).or(options.until);
    let cut = end.map(|end| trace.until(end));
    let trace = cut.as_ref().unwrap_or(trace);
    let session = trace.session();
    let failed_turns = session.turns.values().filter(|turn| turn.outcome == Outcome::Failed);
    let mut report = Report {
        ok: false,
        requests: 0,
        outcome: session.outcome(),
        divergence: None,
        mode: if is_ours { Mode::Verified } else { Mode::Rebuilt },
        session: session.id.clone(),
        decisions: 0,
        failures: failed_turns.map(|turn| turn_failure(trace, turn)).collect(),
        next: None,
        damage: damage.map(|(_, message)| message),
        not_recorded: session.not_recorded.clone(),
    };
    if is_ours {
        verify::verify(trace, options, &mut report)?
    } else {
        rebuild::rebuild(trace, &mut report)?
    }
    report.ok = report.divergence.is_none() && report.damage.is_none();
    Ok(report)
}

/// The last event before the first damage to a log, and a description of the damage.
fn first_damage(trace: &Trace) -> Option<(Seq, String)> {
    trace.flaws().iter().filter(|flaw| flaw.kind != FlawKind::TornTail).find_map(|flaw| {
        let Position::Byte { offset, after } = flaw.at else { return None };
        Some((after.unwrap_or_default(), format!("at byte {offset}, {}", flaw.message)))
    })
}

fn turn_failure(trace: &Trace, turn: &Turn) -> TurnFailure {
    let event = turn.life.end.unwrap_or(turn.id.0);
    let mut during = trace.session().inferences.range(InferenceId(turn.id.0)..=InferenceId(event.max(turn.id.0)));
    let request = during.rfind(|(_, inference)| inference.turn == Some(turn.id)).map(|(_, last)| last.number);
    let line = line_of(trace, event);
    TurnFailure { turn: turn.number, thread: turn.thread, request, event, line, error: turn.error.clone() }
}
