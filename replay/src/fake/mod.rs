//! A provider that follows a script. Its answers are real response bytes, which go through the real codec.

mod script;
mod strict;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::convert::Infallible;
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use rollbook_core::build;
use rollbook_core::wire::{Reply, ReplyEnd, Wire};
use rollbook_runtime::{Body, BoxFuture, Incoming, Outgoing, Provider};
use rollbook_trace::event::{Item, Origin, Role, Usage};
use rollbook_trace::{ToolCall, estimate_tokens};
use serde_json::json;

use self::script::{End, Part};
pub use self::script::{Script, ScriptError};
pub(crate) use self::strict::{Refusal, Strict};

/// A [`Provider`] that gives a [`Script`]'s replies in order, on whichever wire it is asked.
///
/// A request that a real provider would refuse gets HTTP 400 and uses up no reply. So does one past the last reply.
pub struct FakeProvider(Mutex<State>);

struct State {
    replies: VecDeque<script::Reply>,
    window: Option<u64>,
    /// The agents that replies have been marked for. Any other takes the unmarked ones.
    named: BTreeSet<String>,
    strict: BTreeMap<Option<String>, Strict>,
    requests: u64,
    calls: u64,
}

/// A whole HTTP response.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Served {
    /// Its status.
    pub status: u16,
    /// Its headers.
    pub headers: Vec<(String, String)>,
    /// Its body.
    pub body: String,
    /// Whether the connection then stays open and silent.
    pub stalls: bool,
    /// Why the request was refused, if that was not the script's doing.
    pub refusal: Option<String>,
}

impl FakeProvider {
    /// A provider at the start of `script`.
    pub fn new(script: Script) -> Self {
        Self(Mutex::new(State {
            named: script.replies.iter().filter_map(|reply| reply.agent.clone()).collect(),
            replies: script.replies.into(),
            window: script.window,
            strict: BTreeMap::new(),
            requests: 0,
            calls: 0,
        }))
    }

    /// Adds the replies of `script` after those that are left.
    pub fn extend(&self, script: Script) {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        state.named.extend(script.replies.iter().filter_map(|reply| reply.agent.clone()));
        state.replies.extend(script.replies);
    }

    /// The answer to `request`.
    pub fn answer(&self, request: &Outgoing) -> Served {
        self.answer_with(request, &mut |reply| request.wire.stream(reply))
    }

    /// The same, with a body that `write` makes of a reply.
    pub(crate) fn answer_with(&self, request: &Outgoing, write: &mut dyn FnMut(&Reply<'_>) -> String) -> Served {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).answer(request, write)
    }

    /// How many replies have not been given.
    pub fn left(&self) -> usize {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).replies.len()
    }
}

impl State {
    fn answer(&mut self, request: &Outgoing, write: &mut dyn FnMut(&Reply<'_>) -> String) -> Served {
        let Outgoing { wire, agent, head, pieces, kept, tail, .. } = request;
        let error = |status, code: &str, message: &str| Served {
            status,
            headers: Vec::new(),
            body: wire.error_body(status, code, message),
            stalls: false,
            refusal: None,
        };
        let refuse =
            |reason: String| Served { refusal: Some(reason.clone()), ..error(400, "invalid_request", &reason) };
        self.requests += 1;
        let strict = self.strict.entry(agent.clone()).or_default();
        let Ok(refusal) = strict.judge(Some(*wire), pieces.len(), *kept, |at| Ok::<_, Infallible>(pieces[at].clone()));
        if let Some(Refusal { at, reason, .. }) = refusal {
            return refuse(format!("{}[{at}]: {reason}", wire.conversation()));
        }
        let size = |pieces: &[Bytes]| {
            estimate_tokens(pieces.iter().map(Bytes::len).sum::<usize>() as u64 + (head.len() + tail.len()) as u64)
        };
        if let Some(window) = self.window.filter(|window| size(pieces) > *window) {
            return error(
                400,
                "context_length_exceeded",
                &format!("The request has {} tokens, and exceeds the context window of {window}.", size(pieces)),
            );
        }
        let mark = agent.as_ref().filter(|agent| self.named.contains(*agent));
        let next = self.replies.iter().position(|reply| reply.agent.as_ref() == mark);
        let Some(reply) = next.and_then(|at| self.replies.remove(at)) else {
            return refuse(format!(
                "the script has no reply left for request {}; add one after a line `---`",
                self.requests
            ));
        };
        // A resumed session has calls from an earlier script, whose ids must not come again.
        let latest = strict.call_ids().rev().find_map(|id| id.strip_prefix("call_")?.parse().ok());
        self.calls = self.calls.max(latest.unwrap_or(0));
        let items: Vec<_> = reply.parts.iter().filter_map(|part| self.item(part, *wire)).collect();
        let cached_input = if *kept > 0 { size(&pieces[..pieces.len().min(*kept)]) } else { 0 };
        let output = estimate_tokens(items.iter().map(|item| item.json.len()).sum());
        let end = match &reply.end {
            End::Completed => ReplyEnd::Completed(reply.usage.unwrap_or(build!(Usage {
                input: size(pieces),
                cached_input,
                output,
                ..Usage::default()
            }))),
            End::Http { status, code, message } => {
                return Served { headers: reply.headers.clone(), ..error(*status, code, message) };
            }
            End::Failed { code, message } => ReplyEnd::Failed { code, message },
            End::Cut | End::Stall => ReplyEnd::Cut,
        };
        let body = write(&Reply { id: &format!("resp_{}", self.requests), items: &items, end });
        Served { status: 200, headers: reply.headers.clone(), body, stalls: reply.end == End::Stall, refusal: None }
    }

    fn item(&mut self, part: &Part, wire: Wire) -> Option<Item> {
        let mut call = |name: &str, input: String, freeform| {
            self.calls = self.calls.saturating_add(1);
            Some(Item::call(
                Origin::Carried,
                &build!(ToolCall { freeform, ..ToolCall::new(format!("call_{}", self.calls), name, input) }),
            ))
        };
        match part {
            Part::Say(text) => Some(Item::message(Role::Assistant, Origin::Carried, text, &[])),
            Part::Think(text) => {
                let reasoning = format!(
                    r#"{{"type":"reasoning","summary":[{{"type":"summary_text","text":{}}}],"encrypted_content":"scripted"}}"#,
                    json!(text)
                );
                Item::from_json(Origin::Carried, reasoning)
            }
            Part::Compaction(text) => Item::from_json(
                Origin::Carried,
                format!(r#"{{"type":"compaction","encrypted_content":{}}}"#, json!(text)),
            ),
            Part::Raw { name, text } if wire == Wire::Responses => call(name, text.clone(), true),
            Part::Raw { name, text } => call(name, json!({"input": text}).to_string(), false),
            Part::Call { name, arguments } => call(name, arguments.clone(), false),
        }
    }
}

impl Provider for FakeProvider {
    fn send(&self, request: Outgoing) -> BoxFuture<'_, Result<Incoming, String>> {
        let Served { status, headers, body, stalls, .. } = self.answer(&request);
        Box::pin(async move { Ok(Incoming::new(status, headers, Rest { bytes: Some(body.into()), stalls })) })
    }
}

struct Rest {
    bytes: Option<Bytes>,
    stalls: bool,
}

impl Body for Rest {
    fn chunk(&mut self) -> BoxFuture<'_, Result<Option<Bytes>, String>> {
        Box::pin(async {
            if self.bytes.is_none() && self.stalls {
                std::future::pending::<()>().await;
            }
            Ok(self.bytes.take())
        })
    }
}
