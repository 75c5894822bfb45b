//! Checking a rollout against its bundles, turn by turn.
//!
//! Either may stop early, and a process may have run untraced, so a record counts as missing only where the other source
//! was being written at the time.

use std::collections::HashMap;

use rollbook_core::event::{InferenceStatus, ItemKind, Outcome, Place, Record, Requester, Role};
use rollbook_core::flaw::{Comparison, Difference};
use rollbook_core::{Call, Inference, Seq, Session, Severity, Turn, TurnId};

use super::join::BundleSession;
use super::tools::HOSTED;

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

/// Each turn, by Codex's id for it. A turn whose start was written twice is one side, which ends as its later part does.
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

/// Compares the rollouts' `records`, whose turns Codex calls by `names`, with `traced`.
///
/// `threads` are the bundles' threads that have a rollout, and `differences` those found while the two were joined.
pub(super) fn compare(
    records: &[Record],
    names: &HashMap<TurnId, String>,
    traced: &BundleSession<'_>,
    threads: &[rollbook_core::ThreadId],
    mut differences: Vec<Difference>,
) -> Comparison {
    let mut session = Session::default();
    records.iter().for_each(|record| session.apply(record));
    let in_rollout = sides(&session, records, names);
    let in_bundle = sides(&traced.session, &traced.records, &traced.ids.turns);
    let is_complete = !traced.ids.incomplete;
    let mut note = |severity, place, message| differences.push(Difference { severity, place, message });
    let mut compared = false;
    for (name, rollout) in &in_rollout {
        let Some(bundle) = in_bundle.get(name) else {
            let traced_then = |time| traced.ids.spans.iter().any(|(first, last)| (first..last).contains(&&time));
            if is_complete && !rollout.attempts.is_empty() && rollout.turn.life.started.is_some_and(traced_then) {
                let message = format!("turn {name} is not in the bundle that was being written at the time");
                note(Severity::Warning, rollout.place(rollout.turn.id.0), message);
            }
            continue;
        };
        compared = true;
        compare_turn(rollout, bundle, is_complete, traced, &mut note);
    }
    for (name, bundle) in &in_bundle {
        if !in_rollout.contains_key(name) && !bundle.attempts.is_empty() && threads.contains(&bundle.turn.thread) {
            let message = format!("turn {name} is in no rollout, so its work is left out of every view");
            note(Severity::Warning, bundle.place(bundle.turn.id.0), message);
        }
    }
    differences.sort_by_key(|it| (it.place.file, it.place.line, it.message.clone()));
    Comparison { complete: compared && is_complete, differences }
}

fn compare_turn(
    rollout: &Side<'_>,
    bundle: &Side<'_>,
    is_complete: bool,
    traced: &BundleSession<'_>,
    note: &mut impl FnMut(Severity, Place, String),
) {
    if let (Some(end), Some(_)) = (rollout.turn.life.end, bundle.turn.life.end)
        && is_complete
        && rollout.turn.outcome != bundle.turn.outcome
    {
        let message = format!("the turn {} here, but {} in the bundle", rollout.turn.outcome, bundle.turn.outcome);
        note(Severity::Warning, rollout.place(end), message);
    }
    // An interrupt can come between the two writes of one item.
    let settled = |side: &Side<'_>| matches!(side.turn.outcome, Outcome::Completed | Outcome::Failed);
    let mut in_bundle: HashMap<&str, Vec<&Call>> = HashMap::new();
    bundle.calls.iter().rev().for_each(|call| in_bundle.entry(&call.call_id).or_default().push(call));
    for call in &rollout.calls {
        let problem = match in_bundle.get_mut(call.call_id.as_str()).and_then(Vec::pop) {
            None if is_complete && settled(bundle) => "is not in the bundle".into(),
            Some(other) if is_complete => match mismatch(call, other, traced) {
                Some(problem) => problem,
                None => continue,
            },
            _ => continue,
        };
        note(Severity::Error, rollout.place(call.id.0), format!("{} ({}) {problem}", call.call_id, call.name));
    }
    let lost = |call: &&Call| settled(rollout) || (rollout.turn.life.end.is_some() && call.start.is_some());
    for call in in_bundle.into_values().flatten().filter(lost) {
        let message = format!("{} ({}) is not in the rollout", call.call_id, call.name);
        note(Severity::Error, bundle.place(call.id.0), message);
    }
    if is_complete && settled(rollout) && settled(bundle) {
        let in_rollout = messages(rollout, traced);
        let in_bundle = messages(bundle, traced);
        for (side, own, others, other) in
            [(rollout, &in_rollout, &in_bundle, "bundle"), (bundle, &in_bundle, &in_rollout, "rollout")]
        {
            for (seq, _) in own.iter().filter(|(_, text)| !others.iter().any(|(_, other)| other == text)) {
                note(Severity::Warning, side.place(*seq), format!("a message of this response is not in the {other}"));
            }
        }
    }
}

/// How the bundle's record of a call differs from the rollout's.
fn mismatch(call: &Call, other: &Call, traced: &BundleSession<'_>) -> Option<String> {
    // Schema 1 indents arguments that are not a string.
    let input = |call: &Call| {
        Some(Vec::from_iter(traced.content(&call.input)?.into_iter().filter(|byte| !byte.is_ascii_whitespace())))
    };
    let exit_code = |call: &Call| call.result.as_ref()?.exit_code;
    if call.name != other.name {
        return Some(format!("calls {} in the bundle", other.name));
    }
    if input(call).zip(input(other)).is_some_and(|(in_rollout, in_bundle)| in_rollout != in_bundle) {
        return Some("has other arguments in the bundle".into());
    }
    let (in_rollout, in_bundle) =
        exit_code(call).zip(exit_code(other)).filter(|(in_rollout, in_bundle)| in_rollout != in_bundle)?;
    Some(format!("exited with {in_rollout} here, but with {in_bundle} in the bundle"))
}

/// What the model said in completed responses, each with the event that ended its response.
fn messages(side: &Side<'_>, traced: &BundleSession<'_>) -> Vec<(Seq, rollbook_core::Digest)> {
    let mut found = Vec::new();
    for attempt in side.attempts.iter().filter(|attempt| attempt.status == InferenceStatus::Completed) {
        let messages = attempt.output.iter().filter(|item| item.kind == ItemKind::Message(Role::Assistant));
        let messages =
            messages.filter_map(|item| traced.content(&item.json)).map(|json| super::bundle::fingerprint(&json));
        found.extend(messages.map(|text| (attempt.life.end.unwrap_or(attempt.id.0), text)));
    }
    found
}
