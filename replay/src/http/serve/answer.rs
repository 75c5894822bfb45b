//! The response to a recorded request: its own bytes where they were kept, and otherwise one built from its items.

use axum::body::Body;
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use rollbook_core::wire::refusal::id_prefix;
use rollbook_core::wire::{Reply, ReplyEnd, Wire, without_usage_chunk};
use rollbook_trace::event::{
    Ending, Event, Exchange, Failure, FailureKind, Gap, InferenceStatus, Item, ItemKind, Origin, Owner, Role,
};
use rollbook_trace::{Inference, InferenceId, Result};
use serde_json::{Value, json};

use super::ids::IdMap;
use super::recording::Recording;
use crate::http::listener::{self, BEFORE_BREAK};
use crate::http::request::{Members, member};

pub(super) struct Answer {
    /// With no status, the client is left waiting.
    pub(super) status: Option<u16>,
    pub(super) headers: Vec<(String, String)>,
    pub(super) body: Bytes,
    pub(super) then: AfterBody,
}

/// What happens after the body's bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AfterBody {
    Close,
    Break,
    /// Nothing, until the client leaves.
    Hold,
}

/// Gives the JSON that is to be sent in place of a recorded item's, if that is another.
type Edit<'a> = &'a dyn Fn(&str) -> Option<String>;

/// How a client wants its answer.
pub(super) struct AnswerFormat {
    pub(super) wire: Wire,
    pub(super) is_streamed: bool,
    /// Whether the document goes in an array, as when Gemini is asked to stream but not for events.
    is_array: bool,
    pub(super) declines_usage: bool,
    pub(super) model: String,
}

impl AnswerFormat {
    pub(super) fn of(request: &Members<'_>) -> Self {
        Self {
            wire: request.wire,
            is_streamed: request.is_streamed(),
            is_array: request.text("stream").is_some_and(|form| form == "array"),
            declines_usage: request.declines_usage(),
            model: request.text("model").unwrap_or_default(),
        }
    }

    /// The status and the body that carry `reply`. A body that is not streamed has no way to fail halfway.
    pub(super) fn write(&self, reply: &Reply<'_>) -> (u16, String) {
        match reply.end {
            _ if self.declines_usage => {
                let stream = self.wire.stream_from(&self.model, reply);
                (200, String::from_utf8_lossy(&without_usage_chunk(stream.as_bytes())).into_owned())
            }
            _ if self.is_streamed => (200, self.wire.stream_from(&self.model, reply)),
            ReplyEnd::Failed { code, message } => {
                let status = ERROR_CODES.iter().find(|(_, _, own)| *own == code).map_or(500, |(_, status, _)| *status);
                (status, self.wire.error_body(status, code, message))
            }
            ReplyEnd::Cut => (200, "{".into()),
            _ if self.is_array => (200, format!("[{}]", self.wire.document(&self.model, reply))),
            ReplyEnd::Completed(_) | ReplyEnd::Incomplete(_) => (200, self.wire.document(&self.model, reply)),
        }
    }

    /// `items` with the members that a client needs and their source left out. If the next request is compared whole,
    /// as `is_whole` says, they get only ids, which every comparison ignores.
    pub(super) fn complete(&self, response_id: &str, items: &[Item], is_whole: bool) -> Vec<Item> {
        let complete = |(at, item): (usize, &Item)| {
            let json = std::str::from_utf8(item.json.bytes()?).ok()?;
            let completed = match (self.wire, &item.kind) {
                (Wire::Responses, _) if member(json, "id").is_none_or(|id| id == "null") => {
                    as_output(json, &item.kind, &format!("{response_id}_{at}"), is_whole)?
                }
                // A transcript has the blocks of Anthropic's own tools as they came.
                (Wire::Messages, ItemKind::Other(kind)) if member(json, "wire").is_none() => {
                    let is_block = kind.ends_with("_tool_use") || kind.ends_with("_tool_result");
                    is_block.then(|| format!(r#"{{"type":{},"wire":"messages","block":{json}}}"#, json!(kind)))?
                }
                _ => return None,
            };
            Item::from_json(item.origin, completed)
        };
        items.iter().enumerate().map(|it| complete(it).unwrap_or_else(|| it.1.clone())).collect()
    }
}

fn as_output(json: &str, kind: &ItemKind, id: &str, is_whole: bool) -> Option<String> {
    let mut item: serde_json::Map<String, Value> = serde_json::from_str(json).ok()?;
    item.retain(|name, _| !["wire", "block", "field", "extra_content"].contains(&name.as_str()));
    let prefix = id_prefix(item.get("type").and_then(Value::as_str).unwrap_or("message")).unwrap_or("fc");
    item.insert("id".into(), format!("{prefix}_{}", id.trim_start_matches("resp_")).into());
    if matches!(kind, ItemKind::Message(_)) && !is_whole {
        item.entry("status").or_insert("completed".into());
        for part in item.get_mut("content")?.as_array_mut()?.iter_mut().filter_map(Value::as_object_mut) {
            part.entry("annotations").or_insert(json!([]));
        }
    }
    Some(Value::from(item).to_string())
}

/// The status and the code that a provider gives each kind of failure.
const ERROR_CODES: [(FailureKind, u16, &str); 8] = [
    (FailureKind::ContextOverflow, 400, "context_length_exceeded"),
    (FailureKind::RateLimit, 429, "rate_limit_exceeded"),
    (FailureKind::Quota, 429, "insufficient_quota"),
    (FailureKind::Auth, 401, "invalid_api_key"),
    (FailureKind::BadRequest, 400, "invalid_prompt"),
    (FailureKind::Server, 500, "server_error"),
    (FailureKind::Network, 502, "server_error"),
    (FailureKind::Timeout, 408, "timeout"),
];

impl Recording {
    /// The answer to the recorded request at `at`. `format` is `None` unless it is a request to a model.
    pub(super) fn answer(
        &self,
        at: usize,
        format: Option<&AnswerFormat>,
        ids: &IdMap,
        edit: Option<Edit<'_>>,
    ) -> Result<Answer> {
        let expected = &self.expected[at];
        let inference = self.inference(at);
        let end = inference.map_or(Some(expected.event), |inference| inference.life.end);
        let (id, exchange) = match end.and_then(|end| self.trace.record(end)).map(|record| &record.event) {
            Some(Event::InferenceFinished { response, exchange, .. }) => (response.id.as_deref(), exchange.as_deref()),
            Some(Event::HttpExchanged { exchange, .. }) => (None, Some(&**exchange)),
            _ => (None, None),
        };
        let Some((inference, format)) = inference.zip(format) else {
            return self.as_recorded(at, exchange, None);
        };
        let is_same_format =
            expected.sent.is_some_and(|it| it.wire == format.wire && it.is_streamed == format.is_streamed);
        let has_bytes = is_same_format && (exchange.is_some() || !expected.chunks.is_empty());
        let as_recorded = || {
            let mut answer = self.as_recorded(at, exchange, Some(format.wire))?;
            // What a provider sent unasked is sent again.
            if format.declines_usage && expected.sent.is_some_and(|it| !it.declines_usage) {
                answer.body = without_usage_chunk(&answer.body).into();
            }
            Ok(answer)
        };
        if has_bytes && ids.is_empty() && edit.is_none() {
            return as_recorded();
        }
        // An id may be split between two events, so it is swapped in the items and not in the bytes.
        let mut items = Vec::new();
        let mut is_changed = false;
        for item in self.output(inference)? {
            let json = String::from_utf8_lossy(&item);
            let edited = edit.and_then(|edit| edit(&json));
            let swapped = ids.apply(edited.as_deref().unwrap_or(&json));
            is_changed |= swapped != json;
            items.extend(Item::from_json(Origin::Carried, swapped.into_owned()));
        }
        if has_bytes && !is_changed {
            return as_recorded();
        }
        let id = id.map_or_else(|| format!("resp_{}", inference.number), Into::into);
        let items = format.complete(&id, &items, expected.is_whole_on(format.wire));
        let answer = build_answer(inference, format, &id, &items);
        let headers = match exchange {
            Some(exchange) => {
                exchange.headers.clone().into_iter().filter(|(name, _)| !name.starts_with("content-")).collect()
            }
            // Codex repeats a request that was rate limited only if it is told when to.
            None if answer.status == Some(429) && self.was_retried(inference) => {
                vec![("retry-after".into(), "1".into())]
            }
            None => Vec::new(),
        };
        Ok(Answer { headers, ..answer })
    }

    fn was_retried(&self, inference: &Inference) -> bool {
        let mut later = self.trace.session().inferences.range(inference.id..).skip(1).map(|(_, later)| later);
        later.find(|later| later.thread == inference.thread).is_some_and(|next| next.attempt > inference.attempt)
    }

    fn as_recorded(&self, at: usize, exchange: Option<&Exchange>, wire: Option<Wire>) -> Result<Answer> {
        let mut chunks = self.expected[at].chunks.iter().map(|it| self.trace.read(it)).collect::<Result<Vec<_>>>()?;
        let body = if chunks.len() == 1 { chunks.swap_remove(0) } else { chunks.concat().into() };
        let Some(Exchange { status, headers, ending, .. }) = exchange else {
            // The writer of the log was killed. If that was a proxy, its client saw the connection break.
            let by_proxy = self.trace.session().not_recorded.contains(&Gap::ToolRuns);
            let then = match self.inference(at).and_then(|inference| inference.life.end) {
                Some(_) => AfterBody::Close,
                None if by_proxy => AfterBody::Break,
                None => AfterBody::Hold,
            };
            return Ok(Answer::new(200, body, then));
        };
        let then = match (ending, status) {
            (Ending::Broken(reason), None) => {
                return Ok(Answer::new(502, listener::error_body(wire, 502, reason), AfterBody::Close));
            }
            (Ending::Closed, _) => AfterBody::Close,
            (Ending::Broken(_), _) => AfterBody::Break,
            _ => AfterBody::Hold,
        };
        Ok(Answer { status: *status, headers: headers.clone().into_iter().collect(), body, then })
    }

    /// The model's output. Some sources have a compaction's summary only in the context that follows it.
    fn output(&self, inference: &Inference) -> Result<Vec<Bytes>> {
        let session = self.trace.session();
        let end = match inference.owner {
            Owner::Compaction(id) if inference.output.is_empty() && inference.status == InferenceStatus::Completed => {
                session.compactions.get(&id).and_then(|compaction| compaction.life.end)
            }
            _ => None,
        };
        let Some((end, thread)) = end.zip(session.threads.get(&inference.thread)) else {
            return inference.output.iter().map(|item| self.trace.read(&item.json)).collect();
        };
        let next = session.inferences.range(InferenceId(end)..).find(|(_, it)| it.thread == thread.id);
        let follows = |seq| seq >= end && next.is_none_or(|(next, _)| seq < next.0);
        let summary = thread.items.iter().rfind(|entry| follows(entry.seq) && entry.item.origin == Origin::Summary);
        let json = summary.map(|entry| match entry.item.kind {
            ItemKind::Message(_) => {
                Item::message(Role::Assistant, Origin::Summary, &self.trace.content(&entry.item.json).text, &[]).json
            }
            _ => entry.item.json.clone(),
        });
        json.iter().map(|json| self.trace.read(json)).collect()
    }
}

fn build_answer(inference: &Inference, format: &AnswerFormat, id: &str, items: &[Item]) -> Answer {
    let usage = inference.usage.unwrap_or_default();
    let (end, then) = match (inference.status, &inference.error) {
        (InferenceStatus::Completed, _) => (ReplyEnd::Completed(usage), AfterBody::Close),
        (InferenceStatus::Failed, None) => (ReplyEnd::Cut, AfterBody::Close),
        (InferenceStatus::Failed, Some(Failure { kind, message, http_status, .. })) => {
            let known = ERROR_CODES.iter().find(|(own, ..)| own == kind);
            let (status, code) = known.map_or((400, "invalid_prompt"), |(_, status, code)| (*status, *code));
            // Older releases of Codex know an overflow only inside a stream.
            let in_stream =
                !items.is_empty() || (*kind == FailureKind::ContextOverflow && format.wire == Wire::Responses);
            match (kind, http_status) {
                (FailureKind::Incomplete, None) => (ReplyEnd::Incomplete(usage), AfterBody::Close),
                (FailureKind::StreamCut, None) => (ReplyEnd::Cut, AfterBody::Close),
                (FailureKind::Timeout, None) => (ReplyEnd::Cut, AfterBody::Hold),
                (_, None) if in_stream => (ReplyEnd::Failed { code, message }, AfterBody::Close),
                _ => {
                    let status = http_status.filter(|status| (400..600).contains(status)).unwrap_or(status);
                    return Answer::new(status, format.wire.error_body(status, code, message), AfterBody::Close);
                }
            }
        }
        _ => (ReplyEnd::Cut, AfterBody::Hold),
    };
    let (status, body) = format.write(&Reply { id, items, end });
    let is_cut_document = !format.is_streamed && matches!(end, ReplyEnd::Cut) && then == AfterBody::Close;
    let then = if is_cut_document { AfterBody::Break } else { then };
    Answer::new(status, body, then)
}

impl Answer {
    pub(super) fn new(status: u16, body: impl Into<Bytes>, then: AfterBody) -> Self {
        Self { status: Some(status), headers: Vec::new(), body: body.into(), then }
    }

    /// An answer that no model gave, which has only `text`.
    pub(super) fn saying(text: &str, format: &AnswerFormat) -> Self {
        let id = "resp_unrecorded";
        let items = format.complete(id, &[Item::message(Role::Assistant, Origin::Carried, text, &[])], false);
        let (status, body) = format.write(&Reply { id, items: &items, end: ReplyEnd::Completed(Default::default()) });
        Self::new(status, body, AfterBody::Close)
    }

    pub(super) async fn send(self, is_streamed: bool) -> Response {
        let Self { status: Some(status), headers, body, then } = self else { return std::future::pending().await };
        let rest = async move {
            if then == AfterBody::Hold {
                std::future::pending::<()>().await;
            }
            tokio::time::sleep(BEFORE_BREAK).await;
            Err(std::io::Error::other("the recorded connection broke here"))
        };
        let mut response = Response::new(match then {
            AfterBody::Close => body.into(),
            AfterBody::Break | AfterBody::Hold => Body::from_stream(stream::iter([Ok(body)]).chain(stream::once(rest))),
        });
        *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
        let kind = if is_streamed && status < 300 { "text/event-stream" } else { "application/json" };
        response.headers_mut().insert("content-type", HeaderValue::from_static(kind));
        // A log may come from anyone, and must not decide how a response is framed or where the client goes next.
        let is_safe = |name: &str| {
            !["content-length", "transfer-encoding", "connection", "location", "set-cookie"].contains(&name)
        };
        for (name, value) in headers {
            if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value))
                && is_safe(name.as_str())
            {
                response.headers_mut().insert(name, value);
            }
        }
        response
    }
}
