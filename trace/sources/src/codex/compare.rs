//! Checking a rollout against its bundles, turn by turn.
//!
//! Either may stop early, and a process may have run untraced, so a record is missed only where the other source
//! was being written at the time.

use std::collections::HashMap;

use rollbook_core::event::{InferenceStatus, ItemKind, Outcome, Place, Record, Requester, Role};
use rollbook_core::flaw::{Comparison, Difference};
use rollbook_core::{Call, Inference, Seq, Session, Severity, Turn, TurnId};

use super::guide::Traced;

/// What one source has of one turn.
struct Side<'a> {
    turn: &'a Turn,
    attempts: Vec<&'a Inference>,
    calls: Vec<&'a Call>,
    records: &'a [Record],
}

impl Side<'_> {
    fn place(&self, seq: Seq) -> Place {
        self.records.get(seq.0 as usize - 1).and_then(|record| record.place).unwrap_or(Place::new(0, 1))
    }
}

/// By the turns' names. A turn whose start was written twice is one side, which ends as its later part does.
fn sides<'a>(
    session: &'a Session,
    records: &'a [Record],
    names: &'a HashMap<TurnId, String>,
) -> HashMap<&'a str, Side<'a>> {
    let side = |turn| Side { turn, attempts: Vec::new(), calls: Vec::new(), records };
    let name = |turn| names.get(&turn).map(String::as_str);
    let mut sides: HashMap<_, _> =
        session.turns.values().filter_map(|turn| Some((name(turn.id)?, side(turn)))).collect();
    for attempt in session.inferences.values().filter(|it| matches!(it.owner, rollbook_core::event::Owner::Turn(_))) {
        let Some(side) = attempt.turn.and_then(|turn| sides.get_mut(name(turn)?)) else { continue };
        side.attempts.push(attempt);
        // A call that the provider runs itself has no id to find it by.
        let has_id =
            |call: &&Call| matches!(call.requester, Requester::Model(_)) && !HOSTED.contains(&call.name.as_str());
        side.calls.extend(attempt.calls.iter().filter_map(|call| session.calls.get(call)).filter(has_id));
    }
    sides
}

const HOSTED: [&str; 2] = ["web_search", "image_generation"];

/// Compares the rollouts' `records`, whose turns Codex calls by `names`, with `traced`.
///
/// `threads` are the bundles' threads that have a rollout, and `differences` those found while the two were joined.
pub(super) fn compare(
    records: &[Record],
    names: &HashMap<TurnId, String>,
    traced: &Traced<'_>,
    threads: &[rollbook_core::ThreadId],
    mut differences: Vec<Difference>,
) -> Comparison {
    let mut session = Session::default();
    records.iter().for_each(|record| session.apply(record));
    let ours = sides(&session, records, names);
    let theirs = sides(&traced.session, &traced.records, &traced.names.turns);
    let whole = !traced.names.incomplete;
    let mut note = |severity, place, message| differences.push(Difference { severity, place, message });
    let mut compared = false;
    for (name, rollout) in &ours {
        let Some(bundle) = theirs.get(name) else {
            let traced_then = |time| traced.names.spans.iter().any(|(first, last)| (first..last).contains(&&time));
            if whole && !rollout.attempts.is_empty() && rollout.turn.life.started.is_some_and(traced_then) {
                let message = format!("turn {name} is not in the bundle that was being written at the time");
                note(Severity::Warning, rollout.place(rollout.turn.id.0), message);
            }
            continue;
        };
        compared = true;
        turn(rollout, bundle, whole, traced, &mut note);
    }
    for (name, bundle) in &theirs {
        if !ours.contains_key(name) && !bundle.attempts.is_empty() && threads.contains(&bundle.turn.thread) {
            let message = format!("turn {name} is in no rollout, so its work is left out of every view");
            note(Severity::Warning, bundle.place(bundle.turn.id.0), message);
        }
    }
    differences.sort_by_key(|it| (it.place.file, it.place.line, it.message.clone()));
    Comparison { complete: compared && whole, differences }
}

fn turn(
    rollout: &Side<'_>,
    bundle: &Side<'_>,
    whole: bool,
    traced: &Traced<'_>,
    note: &mut impl FnMut(Severity, Place, String),
) {
    if let (Some(end), Some(_)) = (rollout.turn.life.end, bundle.turn.life.end)
        && whole
        && rollout.turn.outcome != bundle.turn.outcome
    {
        let message = format!("the turn {} here, but {} in the bundle", rollout.turn.outcome, bundle.turn.outcome);
        note(Severity::Warning, rollout.place(end), message);
    }
    // An interrupt can come between the two writes of one item.
    let settled = |side: &Side<'_>| matches!(side.turn.outcome, Outcome::Completed | Outcome::Failed);
    let mut theirs: HashMap<&str, Vec<&Call>> = HashMap::new();
    bundle.calls.iter().rev().for_each(|call| theirs.entry(&call.call_id).or_default().push(call));
    for call in &rollout.calls {
        let problem = match theirs.get_mut(call.call_id.as_str()).and_then(Vec::pop) {
            None if whole && settled(bundle) => "is not in the bundle".into(),
            Some(other) if whole => match mismatch(call, other, traced) {
                Some(problem) => problem,
                None => continue,
            },
            _ => continue,
        };
        note(Severity::Error, rollout.place(call.id.0), format!("{} ({}) {problem}", call.call_id, call.name));
    }
    let lost = |call: &&Call| settled(rollout) || (rollout.turn.life.end.is_some() && call.start.is_some());
    for call in theirs.into_values().flatten().filter(lost) {
        note(
            Severity::Error,
            bundle.place(call.id.0),
            format!("{} ({}) is not in the rollout", call.call_id, call.name),
        );
    }
    if whole && settled(rollout) && settled(bundle) {
        let ours = messages(rollout, traced);
        let theirs = messages(bundle, traced);
        for (side, own, others, other) in [(rollout, &ours, &theirs, "bundle"), (bundle, &theirs, &ours, "rollout")] {
            for (seq, _) in own.iter().filter(|(_, text)| !others.iter().any(|(_, other)| other == text)) {
                note(Severity::Warning, side.place(*seq), format!("a message of this response is not in the {other}"));
            }
        }
    }
}

/// How the bundle's record of a call differs from the rollout's.
fn mismatch(call: &Call, other: &Call, traced: &Traced<'_>) -> Option<String> {
    // Schema 1 indents arguments that are not a string.
    let input = |call: &Call| {
        Some(Vec::from_iter(traced.content(&call.input)?.into_iter().filter(|byte| !byte.is_ascii_whitespace())))
    };
    let exit_code = |call: &Call| call.result.as_ref()?.exit_code;
    if call.name != other.name {
        return Some(format!("calls {} in the bundle", other.name));
    }
    if input(call).zip(input(other)).is_some_and(|(ours, theirs)| ours != theirs) {
        return Some("has other arguments in the bundle".into());
    }
    let (ours, theirs) = exit_code(call).zip(exit_code(other)).filter(|(ours, theirs)| ours != theirs)?;
    Some(format!("exited with {ours} here, but with {theirs} in the bundle"))
}

/// What the model said in completed responses, each with the event that ended its response.
fn messages(side: &Side<'_>, traced: &Traced<'_>) -> Vec<(Seq, rollbook_core::Digest)> {
    let mut found = Vec::new();
    for attempt in side.attempts.iter().filter(|attempt| attempt.status == InferenceStatus::Completed) {
        let said = attempt.output.iter().filter(|item| item.kind == ItemKind::Message(Role::Assistant));
        let said = said.filter_map(|item| traced.content(&item.json)).map(|json| super::bundle::likeness(&json));
        found.extend(said.map(|text| (attempt.life.end.unwrap_or(attempt.id.0), text)));
    }
    found
}
