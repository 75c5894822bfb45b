//! Finding what followed each answer of a session that a reader of its traffic could not derive.

use std::collections::{HashMap, HashSet};

use rollbook_core::ToolCall;
use rollbook_sources::frameworks::is_text_program;
use rollbook_sources::yaml::{Aftermath, CellCall};
use rollbook_trace::event::{Outcome, Owner, Requester};
use rollbook_trace::{InferenceId, Session, Trace};

/// `is_derived` says that the session was itself derived from its whole traffic, as its compactions then are.
pub(super) fn of(trace: &Trace, is_derived: bool) -> HashMap<InferenceId, Aftermath> {
    let mut all = HashMap::new();
    add_cell_calls(trace, &mut all);
    add_outcomes(trace.session(), &mut all);
    if !is_derived {
        add_compactions(trace.session(), &mut all);
    }
    all
}

fn add_cell_calls(trace: &Trace, all: &mut HashMap<InferenceId, Aftermath>) {
    let calls = &trace.session().calls;
    for call in calls.values() {
        let Requester::CodeCell(cell) = call.requester else { continue };
        // The calls of a program in an answer's text are read from that text again.
        let Some(cell) = calls.get(&cell).filter(|cell| !is_text_program(&cell.name)) else { continue };
        let Requester::Model(inference) = cell.requester else { continue };
        all.entry(inference).or_default().cell_calls.push(CellCall {
            cell: cell.call_id.clone(),
            call: ToolCall::new(&call.call_id, &call.name, trace.text(&call.input)),
            command: call.command.as_ref().map(|command| trace.text(command)),
            status: call.status,
            output: call.result.as_ref().map(|result| trace.text(&result.output)).unwrap_or_default(),
            exit_code: call.result.as_ref().and_then(|result| result.exit_code),
        });
    }
}

/// An answer without calls shows by itself how its turn ended.
fn add_outcomes(session: &Session, all: &mut HashMap<InferenceId, Aftermath>) {
    let mut seen = HashSet::new();
    for step in session.inferences.values().rev() {
        let Owner::Turn(turn) = step.owner else { continue };
        let Some(turn) = session.turns.get(&turn).filter(|_| seen.insert(turn) && !step.calls.is_empty()) else {
            continue;
        };
        if turn.life.end.is_some() && matches!(turn.outcome, Outcome::Completed | Outcome::Unfinished) {
            all.entry(step.id).or_default().outcome = Some(turn.outcome);
        }
    }
}

fn add_compactions(session: &Session, all: &mut HashMap<InferenceId, Aftermath>) {
    let requested = session.inferences.values().filter_map(|request| match request.owner {
        Owner::Compaction(compaction) => Some(compaction),
        _ => None,
    });
    let requested: HashSet<_> = requested.collect();
    for compaction in session.compactions.values().filter(|it| it.succeeded() && !requested.contains(&it.id)) {
        let mut earlier = session.inferences.range(..InferenceId(compaction.id.0)).map(|(_, request)| request);
        if let Some(step) = earlier.rfind(|it| it.thread == compaction.thread && matches!(it.owner, Owner::Turn(_))) {
            all.entry(step.id).or_default().is_compacted = true;
        }
    }
}
