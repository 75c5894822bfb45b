//! The table `turns`. A sub-agent's work counts for the turn that started it.

use rollbook_trace::Turn;

use super::column::Cells;
use super::work::Work;

/// Gives one row's cells. Without a row, it gives only the columns.
pub(super) fn cells(out: &mut Cells<'_>, row: Option<(&Work<'_>, &Turn)>) {
    let (work, turn) = row.unzip();
    let error = turn.and_then(|turn| turn.error.as_ref());
    let sums = row.and_then(|(work, turn)| work.sums_by_turn.get(&turn.id));

    out.id("turn_id", row.map(|(work, turn)| work.id_of(turn.id.0)));
    out.id("session_id", work.map(|work| work.id.clone()));
    out.count("event", turn.map(|turn| turn.id.0.0));
    out.count("number", turn.map(|turn| turn.number.into()));
    out.word("outcome", turn.map(|turn| turn.outcome.as_str()));
    out.word("error_kind", error.map(|error| error.kind.as_str()));
    out.message("error_message", error.map(|error| error.message.as_str()));
    out.times(turn.map(|turn| turn.life));
    out.count("duration_ms", turn.and_then(|turn| turn.life.duration_ms()));
    out.count("inferences", Some(sums.map_or(0, |sums| sums.inferences)));
    out.count("tool_calls", Some(sums.map_or(0, |sums| sums.tool_calls)));
    out.tokens(sums.and_then(|sums| sums.tokens), work.and_then(|work| work.sums.tokens));
    out.float("cost_usd", sums.and_then(|sums| sums.usd()));
    out.content("prompt", &|| Some(work?.trace.content(turn?.prompt.as_ref()?).text));
}
