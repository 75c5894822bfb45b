//! The scripted fake behind HTTP.

use rollbook_core::wire::{Reply, ReplyEnd};
use rollbook_runtime::Outgoing;

use super::answer::{AfterBody, Answer, AnswerFormat};
use crate::FakeProvider;
use crate::http::request::Members;

/// The script's next reply, or why the fake refuses the request.
pub(super) fn answer(fake: &FakeProvider, request: &Members<'_>) -> Result<Answer, String> {
    let format = AnswerFormat::of(request);
    let mut pieces = request.pieces();
    // The fake checks a whole conversation. A plain prompt has no rule to break, and a partial conversation cannot be
    // checked, so either is passed as one user message.
    let prompt = format!(r#"{{"role":"user","content":{}}}"#, serde_json::json!(pieces.concat()));
    if request.is_partial() || pieces.first().is_some_and(|piece| piece.starts_with('"')) {
        pieces = vec![&prompt];
    }
    let name = format.wire.conversation();
    let others = request.all.iter().filter(|(other, _)| *other != name);
    let others: String = others.map(|(name, value)| format!("{}:{value},", serde_json::json!(name))).collect();
    let outgoing = Outgoing::parse(format.wire, format!(r#"{{{others}"{name}":[{}]}}"#, pieces.join(",")));
    let outgoing = outgoing.ok_or_else(|| format!("`{name}` is empty"))?;
    let mut status = None;
    let mut is_cut = false;
    let served = fake.answer_with(&outgoing, &mut |reply| {
        let (own, body) = format.write(&Reply { items: &format.complete(reply.id, reply.items, false), ..*reply });
        status = Some(own);
        is_cut = matches!(reply.end, ReplyEnd::Cut);
        body
    });
    let then = match served.refusal {
        Some(reason) => return Err(reason),
        None if served.stalls => AfterBody::Hold,
        None if is_cut && !format.is_streamed => AfterBody::Break,
        None => AfterBody::Close,
    };
    Ok(Answer { status: status.or(Some(served.status)), headers: served.headers, body: served.body.into(), then })
}
