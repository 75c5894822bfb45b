//! The table `inferences`, which has every request that may have cost tokens.

use rollbook_trace::event::ItemKind;
use rollbook_trace::{Embedding, Inference, Trace};

use super::column::Cells;
use super::work::Work;

#[derive(Clone, Copy)]
pub(super) enum Request<'a> {
    Inference(&'a Inference),
    Embedding(&'a Embedding),
}

/// Gives one row's cells. Without a row, it gives only the columns.
pub(super) fn cells(out: &mut Cells<'_>, row: Option<(&Work<'_>, Request<'_>)>) {
    let (work, request) = row.unzip();
    let (inference, seq, model, usage) = match request {
        Some(Request::Inference(it)) => (Some(it), Some(it.id.0), it.settings.model.as_deref(), it.usage),
        Some(Request::Embedding(it)) => (None, Some(it.seq), it.model.as_deref(), it.usage),
        None => (None, None, None, None),
    };
    let both = work.zip(inference);
    let error = inference.and_then(|it| it.error.as_ref());

    out.id("inference_id", work.zip(seq).map(|(work, seq)| work.id_of(seq)));
    out.id("session_id", work.map(|work| work.id.clone()));
    out.id("turn_id", both.and_then(|(work, it)| Some(work.id_of(work.root_turn(it.thread, it.turn)?.0))));
    out.id("thread_id", both.map(|(work, it)| work.id_of(it.thread.0)));
    out.boolean("in_sub_agent", Some(both.is_some_and(|(work, it)| work.is_sub_agent(it.thread))));
    out.count("event", seq.map(|seq| seq.0));
    out.count("number", inference.map(|it| it.number.into()));
    out.count("attempt", inference.map(|it| it.attempt.into()));
    out.word("purpose", Some(both.map_or("embedding", |(work, it)| work.purpose(it))));
    out.word("side_purpose", both.and_then(|(work, it)| work.own.side_purpose(it)).map(|it| it.as_str()));
    out.label("model", model);
    out.label("provider", inference.and_then(|it| it.settings.provider.as_deref()));
    out.word("status", Some(inference.map_or("completed", |it| it.status.as_str())));
    out.word("error_kind", error.map(|error| error.kind.as_str()));
    out.message("error_message", error.map(|error| error.message.as_str()));
    out.count("http_status", error.and_then(|error| error.http_status).map(u64::from));
    out.times(inference.map(|it| it.life));
    out.count("duration_ms", inference.and_then(|it| it.life.duration_ms()));
    out.tokens(usage, work.and_then(|work| work.sums.tokens));
    out.float("cost_usd", work.zip(seq).and_then(|(work, seq)| work.cost(seq)?.whole_usd()));
    out.content("text", &|| said(work?.trace, inference?));
}

/// What the model said, without its reasoning and its calls.
fn said(trace: &Trace, inference: &Inference) -> Option<String> {
    let messages = inference.output.iter().filter(|item| matches!(item.kind, ItemKind::Message(_)));
    let texts: Vec<_> = messages.map(|item| trace.content(&item.json).text).collect();
    (!texts.is_empty()).then(|| texts.join("\n"))
}
