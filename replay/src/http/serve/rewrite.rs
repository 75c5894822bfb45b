//! What a fork changes in a client's requests on their way to the provider: the model, and one call's result.
//!
//! The client knows of neither, so each request that it sends is changed again. All other bytes stay as they were.

use bytes::Bytes;
use rollbook_core::json::{Object, quote, splice};
use rollbook_core::wire::Wire;
use rollbook_sources::purpose::Purpose;
use rollbook_trace::event::{Origin, Requester};
use rollbook_trace::{Call, CallId, Session};

use crate::http::request::{IncomingRequest, Members, elements, member, text_headers};

/// What the model is told of one call, whatever the client's tool gave.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplacedResult {
    /// The call, in the session that is played.
    pub call: CallId,
    /// Its output.
    pub text: String,
    /// Whether it is marked as an error, on the APIs that can say so.
    pub is_error: bool,
}

impl ReplacedResult {
    /// Has the model told `text` of `call`.
    pub fn new(call: CallId, text: String, is_error: bool) -> Self {
        Self { call, text, is_error }
    }
}

pub(super) struct Rewriter {
    model: Option<String>,
    result: Option<ResultRewriter>,
}

struct ResultRewriter {
    replacement: ReplacedResult,
    /// The call's id and its tool's name, each with the number of earlier results in the conversation that have it too.
    by_id: (String, usize),
    by_name: (String, usize),
    /// The JSON that was replaced first.
    original: Option<String>,
}

impl Rewriter {
    pub(super) fn new(session: &Session, model: Option<String>, result: Option<ReplacedResult>) -> Self {
        Self { model, result: result.and_then(|result| ResultRewriter::new(session, result)) }
    }

    /// `None` if there is no result to replace.
    pub(super) fn has_replaced_result(&self) -> Option<bool> {
        self.result.as_ref().map(|result| result.original.is_some())
    }

    pub(super) fn rewrite(&mut self, arrival: &mut IncomingRequest) {
        let Some(wire) = arrival.wire().filter(|_| self.model.is_some() || self.result.is_some()) else { return };
        let body = arrival.body.clone();
        let Ok(request) = Members::parse(wire, &body) else { return };
        let is_side = || matches!(request.outline(text_headers(&arrival.headers)).labels().purpose, Purpose::Side(_));
        let mut edits = Vec::from_iter(self.result.as_mut().and_then(|result| result.edit(&request)));
        if let Some(model) = self.model.as_ref().filter(|_| !is_side()) {
            edits.extend(request.get("model").map(|old| (old, quote(model))));
            set_model_in_path(arrival, model);
        }
        if edits.is_empty() {
            return;
        }
        edits.sort_by_key(|(old, _)| old.as_ptr());
        let spans = edits.into_iter().map(|(old, new)| {
            let start = old.as_ptr().addr() - body.as_ptr().addr();
            (start..start + old.len(), new)
        });
        arrival.body = Bytes::from(splice(&body, spans));
        arrival.sent = arrival.body.clone();
        arrival.headers.remove("content-encoding");
        arrival.headers.remove("content-length");
    }
}

/// Gemini's requests name their model in the URL.
fn set_model_in_path(arrival: &mut IncomingRequest, model: &str) {
    let Some(route) = arrival.route() else { return };
    let target = arrival.uri.to_string().replacen(&format!("/{}:", route.model), &format!("/{model}:"), 1);
    if let Ok(uri) = target.parse() {
        arrival.uri = uri;
    }
}

impl ResultRewriter {
    fn new(session: &Session, replacement: ReplacedResult) -> Option<Self> {
        let call = session.calls.get(&replacement.call)?;
        let earlier = answered_before(session, call);
        let by_id = (call.call_id.clone(), earlier.iter().filter(|other| other.call_id == call.call_id).count());
        let by_name = (call.name.clone(), earlier.iter().filter(|other| other.name == call.name).count());
        Some(Self { replacement, by_id, by_name, original: None })
    }

    /// The JSON of the call's result in `request`, and what is to stand in its place.
    fn edit<'a>(&mut self, request: &Members<'a>) -> Option<(&'a str, String)> {
        let wire = request.wire;
        let (key, (wanted, earlier)) = match wire {
            Wire::Chat => ("tool_call_id", &self.by_id),
            Wire::Messages => ("tool_use_id", &self.by_id),
            Wire::Gemini => ("name", &self.by_name),
            _ => ("call_id", &self.by_id),
        };
        let results = request.pieces().into_iter().flat_map(|piece| results_in(wire, piece));
        let key_of = |json: &str| Object::parse(json.as_bytes())?.string(key);
        let old = results.filter(|json| key_of(json).as_ref() == Some(wanted)).nth(*earlier)?;
        // A name does not tell the calls of one tool apart, so after a compaction another result may have this place.
        if self.original.get_or_insert_with(|| old.into()) != old && wire == Wire::Gemini {
            return None;
        }
        let ReplacedResult { text, is_error, .. } = &self.replacement;
        let text = quote(text);
        let new = match wire {
            Wire::Chat => with_member(old, "content", Some(&text)),
            Wire::Messages => {
                with_member(&with_member(old, "content", Some(&text)), "is_error", is_error.then_some("true"))
            }
            Wire::Gemini => {
                let name = if *is_error { "error" } else { "output" };
                with_member(old, "response", Some(&format!(r#"{{"{name}":{text}}}"#)))
            }
            _ => with_member(old, "output", Some(&text)),
        };
        Some((old, new))
    }
}

/// An object that has other members too, with this JSON as its member `name`, or without that member.
fn with_member(object: &str, name: &str, json: Option<&str>) -> String {
    let mut others = Object::parse(object.as_bytes()).unwrap_or_default().with(name, None);
    if let Some(json) = json {
        others.insert_str(others.len() - 1, &format!(",{}:{json}", quote(name)));
    }
    others
}

/// The calls whose results stand before that of `call` in its conversation.
fn answered_before<'a>(session: &'a Session, call: &Call) -> Vec<&'a Call> {
    let Requester::Model(request) = call.requester else { return Vec::new() };
    let Some(request) = session.inferences.get(&request) else { return Vec::new() };
    let origins = session.seen_by(request).map(|entry| entry.item.origin);
    let seen = origins.filter_map(|origin| if let Origin::Tool(id) = origin { Some(id) } else { None });
    let siblings = request.calls.iter().copied().take_while(|id| *id != call.id);
    seen.chain(siblings).filter_map(|id| session.calls.get(&id)).collect()
}

/// The JSON of each result that one element of a conversation may hold.
fn results_in(wire: Wire, piece: &str) -> Vec<&str> {
    let list = |name| elements(member(piece, name).unwrap_or_default());
    match wire {
        Wire::Chat => vec![piece],
        Wire::Messages => list("content"),
        Wire::Gemini => {
            let response = |part| member(part, "functionResponse").or(member(part, "function_response"));
            list("parts").into_iter().filter_map(response).collect()
        }
        _ => Vec::from_iter(member(piece, "output").map(|_| piece)),
    }
}

#[cfg(test)]
mod tests {
    use axum::http::{HeaderMap, Method};

    use super::*;

    /// The target and the body after the second result with the id `c` or the name `f` has been replaced.
    fn rewritten(target: &str, body: &str) -> (String, String) {
        let replacement = ReplacedResult::new(CallId::default(), "new".into(), true);
        let result = ResultRewriter { replacement, by_id: ("c".into(), 1), by_name: ("f".into(), 1), original: None };
        let mut rewriter = Rewriter { model: Some("other".into()), result: Some(result) };
        let body = Bytes::from(body.to_owned());
        let uri = target.parse().unwrap();
        let mut arrival =
            IncomingRequest { method: Method::POST, uri, headers: HeaderMap::new(), sent: body.clone(), body };
        rewriter.rewrite(&mut arrival);
        assert_eq!(rewriter.has_replaced_result(), Some(true));
        (arrival.uri.to_string(), String::from_utf8(arrival.sent.to_vec()).unwrap())
    }

    #[test]
    fn only_the_model_and_the_one_result_change_on_each_wire() {
        let cases = [
            (
                "/v1/responses",
                r#"{"input": [{"call_id":"c","arguments":"{}"}, RESULTS], "model": "m"}"#,
                r#"{"call_id":"c","output":"old"}"#,
                r#"{"call_id":"c","output":"new"}"#,
            ),
            (
                "/v1/chat/completions",
                r#"{"model": "m", "messages": [RESULTS]}"#,
                r#"{"tool_call_id":"c","content":"old"}"#,
                r#"{"tool_call_id":"c","content":"new"}"#,
            ),
            (
                "/v1/messages",
                r#"{"model": "m", "messages": [{"content": "Go."}, {"content": [RESULTS]}]}"#,
                r#"{"tool_use_id":"c","content":[]}"#,
                r#"{"tool_use_id":"c","content":"new","is_error":true}"#,
            ),
            (
                "/v1beta/models/m:generateContent?alt=json",
                r#"{"contents": [{"parts": [RESULTS]}]}"#,
                r#"{"functionResponse":{"name":"f","response":{}}}"#,
                r#"{"functionResponse":{"name":"f","response":{"error":"new"}}}"#,
            ),
        ];
        for (target, body, old, new) in cases {
            let sent = body.replace("RESULTS", &[old, old, old].join(", "));
            let expected = body.replace("RESULTS", &[old, new, old].join(", ")).replace(r#""m""#, r#""other""#);
            assert_eq!(rewritten(target, &sent), (target.replace("/m:", "/other:"), expected));
        }
    }
}
