//! A provider that follows a script. Its answers are real response bytes, which go through the real codec.

mod script;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use rollbook_core::build;
use rollbook_core::wire::refusal::{Checker, Refusal};
use rollbook_core::wire::{Reply, ReplyEnd, Wire};
use rollbook_runtime::{Body, BoxFuture, Incoming, Outgoing, Provider};
use rollbook_trace::event::{Item, Origin, Role, Usage};
use rollbook_trace::{ToolCall, estimate_tokens};
use serde_json::json;

use self::script::{End, Part};
pub use self::script::{Script, ScriptError};

/// A [`Provider`] that gives a [`Script`]'s replies in order, on whichever wire it is asked.
///
/// A request that a real provider would refuse gets HTTP 400 and uses up no reply. A request after the last reply also
/// gets HTTP 400.
pub struct FakeProvider(Mutex<State>);

#[derive(Default)]
struct State {
    replies: VecDeque<script::Reply>,
    window: Option<u64>,
    /// The agents that the script has marked replies for. Any other agent gets the unmarked replies.
    named_agents: BTreeSet<String>,
    checkers: BTreeMap<Option<String>, Checker>,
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
    /// Why the request was refused, unless the script asked for the error.
    pub refusal: Option<String>,
}

impl FakeProvider {
    /// A provider at the start of `script`.
    pub fn new(script: Script) -> Self {
        let fake = Self(Mutex::new(State { window: script.window, ..State::default() }));
        fake.extend(script);
        fake
    }

    /// Adds the replies of `script` after those that are left.
    pub fn extend(&self, script: Script) {
        let mut state = self.state();
        state.named_agents.extend(script.replies.iter().filter_map(|reply| reply.agent.clone()));
        state.replies.extend(script.replies);
    }

    /// The answer to `request`.
    pub fn answer(&self, request: &Outgoing) -> Served {
        self.answer_with(request, &mut |reply| request.wire.stream(reply))
    }

    /// As [`FakeProvider::answer`], with `write` producing the body of a reply.
    pub(crate) fn answer_with(&self, request: &Outgoing, write: &mut dyn FnMut(&Reply<'_>) -> String) -> Served {
        self.state().answer(request, write)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How many replies have not been given.
    pub fn left(&self) -> usize {
        self.state().replies.len()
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
        let checker = self.checkers.entry(agent.clone()).or_default();
        let Ok(refusal) = checker.check(Some(*wire), pieces.len(), *kept, |at| Ok::<_, Infallible>(pieces[at].clone()));
        if let Some(Refusal { at, reason, .. }) = refusal {
            return refuse(format!("{}[{at}]: {reason}", wire.conversation()));
        }
        let size =
            |pieces: &[Bytes]| estimate_tokens(pieces.iter().chain([head, tail]).map(|it| it.len() as u64).sum());
        let input = size(pieces);
        if let Some(window) = self.window.filter(|window| input > *window) {
            let message = format!("The request has {input} tokens, and exceeds the context window of {window}.");
            return error(400, "context_length_exceeded", &message);
        }
        let mark = agent.as_ref().filter(|agent| self.named_agents.contains(*agent));
        let next = self.replies.iter().position(|reply| reply.agent.as_ref() == mark);
        let Some(reply) = next.and_then(|at| self.replies.remove(at)) else {
            let number = self.requests;
            return refuse(format!("the script has no reply left for request {number}; add one after a line `---`"));
        };
        // A resumed session has calls from an earlier script, whose ids must not come again.
        let latest = checker.call_ids().rev().find_map(|id| id.strip_prefix("call_")?.parse().ok());
        self.calls = self.calls.max(latest.unwrap_or(0));
        let items: Vec<_> = reply.parts.iter().filter_map(|part| self.item(part, *wire)).collect();
        let cached_input = if *kept > 0 { size(&pieces[..pieces.len().min(*kept)]) } else { 0 };
        let output = estimate_tokens(items.iter().map(|item| item.json.len()).sum());
        let estimate = build!(Usage { input, cached_input, output, ..Usage::default() });
        let end = match &reply.end {
            End::Completed => ReplyEnd::Completed(reply.usage.unwrap_or(estimate)),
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
            let call = ToolCall::new(format!("call_{}", self.calls), name, input);
            Some(Item::call(Origin::Carried, &build!(ToolCall { freeform, ..call })))
        };
        let encrypted = |members: String, content: &str| {
            Item::from_json(Origin::Carried, format!(r#"{{{members},"encrypted_content":{}}}"#, json!(content)))
        };
        match part {
            Part::Say(text) => Some(Item::message(Role::Assistant, Origin::Carried, text, &[])),
            Part::Think(text) => {
                let summary = format!(r#"{{"type":"summary_text","text":{}}}"#, json!(text));
                encrypted(format!(r#""type":"reasoning","summary":[{summary}]"#), "scripted")
            }
            Part::Compaction(text) => encrypted(r#""type":"compaction""#.into(), text),
            Part::Raw { name, text } if wire == Wire::Responses => call(name, text.clone(), true),
            Part::Raw { name, text } => call(name, json!({"input": text}).to_string(), false),
            Part::Call { name, arguments } => call(name, arguments.clone(), false),
        }
    }
}

impl Provider for FakeProvider {
    fn send(&self, request: Outgoing) -> BoxFuture<'_, Result<Incoming, String>> {
        let Served { status, headers, body, stalls, .. } = self.answer(&request);
        Box::pin(async move { Ok(Incoming::new(status, headers, WholeBody { bytes: Some(body.into()), stalls })) })
    }
}

struct WholeBody {
    bytes: Option<Bytes>,
    stalls: bool,
}

impl Body for WholeBody {
    fn chunk(&mut self) -> BoxFuture<'_, Result<Option<Bytes>, String>> {
        Box::pin(async {
            if self.bytes.is_none() && self.stalls {
                std::future::pending::<()>().await;
            }
            Ok(self.bytes.take())
        })
    }
}
