//! The table `calls`, which has tool calls and code cells.

use rollbook_trace::Call;
use rollbook_trace::event::Requester;

use super::column::Cells;
use super::work::Work;

/// Gives one row's cells. Without a row, it gives only the columns.
pub(super) fn cells(out: &mut Cells<'_>, row: Option<(&Work<'_>, &Call)>) {
    let (work, call) = row.unzip();
    let result = call.and_then(|call| call.result.as_deref());
    // What a fork inherited has no row here, and so no id.
    let (inference, cell) = match row.map(|(work, call)| (work, call.requester)) {
        Some((work, Requester::Model(id))) => (work.own.inferences.contains_key(&id).then(|| work.id_of(id.0)), None),
        Some((work, Requester::CodeCell(id))) => (None, work.own.calls.contains_key(&id).then(|| work.id_of(id.0))),
        _ => (None, None),
    };
    let answer = row.and_then(|(work, call)| work.trace.session().approvals.get(&call.approval?)?.answer);

    out.id("call_id", row.map(|(work, call)| work.id_of(call.id.0)));
    out.id("session_id", work.map(|work| work.id.clone()));
    out.id("turn_id", row.and_then(|(work, call)| Some(work.id_of(work.root_turn(call.thread, call.turn)?.0))));
    out.id("inference_id", inference);
    out.id("cell_id", cell);
    out.id("thread_id", row.map(|(work, call)| work.id_of(call.thread.0)));
    out.boolean("in_sub_agent", row.map(|(work, call)| work.is_sub_agent(call.thread)));
    out.count("event", call.map(|call| call.id.0.0));
    out.word("provider_call_id", call.map(|call| call.call_id.as_str()));
    out.word("kind", call.map(|call| call.kind.as_str()));
    out.word("requester", call.map(|call| call.requester.kind()));
    out.word("name", call.map(|call| call.name.as_str()));
    out.label("model", row.and_then(|(work, call)| work.trace.session().model_behind(call)).map(String::as_str));
    out.word("status", call.map(|call| call.status.as_str()));
    out.integer("exit_code", result.and_then(|result| result.exit_code).map(i64::from));
    out.word("approval", answer.map(|(verdict, ..)| verdict.as_str()));
    out.times(call.map(|call| call.life));
    out.count("duration_ms", result.and_then(|result| result.duration_ms).or_else(|| call?.life.duration_ms()));
    out.content("arguments", &|| Some(work?.trace.text(&call?.input)));
    out.content("command", &|| Some(work?.trace.text(call?.command.as_ref()?)));
    out.content("output", &|| Some(work?.trace.text(&result?.output)));
}
