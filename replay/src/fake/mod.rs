//! A provider that follows a script. Its answers are real response bytes, which go through the real codec.

mod output;
mod script;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use rollbook_core::build;
use rollbook_core::wire::refusal::{Checker, Place, Refusal, Seal, Vendor};
use rollbook_core::wire::{Reply, ReplyEnd, Wire};
use rollbook_runtime::{Body, BoxFuture, Incoming, Outgoing, Provider};
use rollbook_trace::estimate_tokens;
use rollbook_trace::event::Usage;

use self::output::OutputWriter;
use self::script::End;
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
    /// The provider that the script says to be.
    vendor: Option<Vendor>,
    /// The agents that the script has marked replies for. Any other agent gets the unmarked replies.
    named_agents: BTreeSet<String>,
    checkers: BTreeMap<Option<String>, Checker>,
    requests: u64,
    calls: u64,
}

/// Who sends the requests, which decides how strict the fake is when its script names no provider.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Client {
    /// Rollbook's own agent, whose requests must pass with the strictest providers.
    Rollbook,
    /// Any program. Real agents send two user messages in a row, and change what came before a thinking block.
    Other,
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
        state.vendor = script.vendor.or(state.vendor);
        state.replies.extend(script.replies);
    }

    /// The answer to `request`.
    pub fn answer(&self, request: &Outgoing) -> Served {
        self.state().answer(request, Client::Rollbook, &mut |reply| request.wire.stream(reply))
    }

    /// As [`FakeProvider::answer`], for any client, with `write` producing the body of a reply.
    pub(crate) fn answer_with(&self, request: &Outgoing, write: &mut dyn FnMut(&Reply<'_>) -> String) -> Served {
        self.state().answer(request, Client::Other, write)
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
    /// The provider whose refusals apply.
    fn vendor(&self, wire: Wire, client: Client) -> Option<Vendor> {
        self.vendor.or(match wire {
            Wire::Responses => Some(Vendor::OpenAi),
            Wire::Messages => Some(Vendor::Anthropic),
            Wire::Chat if client == Client::Rollbook => Some(Vendor::Mistral),
            _ => None,
        })
    }

    fn answer(&mut self, request: &Outgoing, client: Client, write: &mut dyn FnMut(&Reply<'_>) -> String) -> Served {
        let Outgoing { wire, agent, head, pieces, kept, tail, .. } = request;
        let error = |status, code: &str, message: &str| Served {
            status,
            headers: Vec::new(),
            body: wire.error_body(status, code, message),
            stalls: false,
            refusal: None,
        };
        let refuse = |status, reason: String| Served {
            refusal: Some(reason.clone()),
            ..error(status, "invalid_request", &reason)
        };
        self.requests += 1;
        let vendor = self.vendor(*wire, client);
        let checker = self.checkers.entry(agent.clone()).or_default();
        if checker.vendor() != vendor {
            *checker = Checker::of_vendor(vendor);
        }
        if let Some(Refusal { place, reason, .. }) = checker.check_request(*wire, [head, tail], pieces, *kept) {
            return refuse(if place == Place::Body { 413 } else { 400 }, format!("{}: {reason}", place.path(*wire)));
        }
        let size =
            |pieces: &[Bytes]| estimate_tokens(pieces.iter().chain([head, tail]).map(|it| it.len() as u64).sum());
        let input = match (size(pieces), self.window) {
            // Ollama keeps half a window of such a request, and says so only through its count.
            (input, Some(window)) if input > window && vendor == Some(Vendor::Ollama) => window / 2,
            (input, Some(window)) if input > window => {
                let message = format!("The request has {input} tokens, and exceeds the context window of {window}.");
                return error(400, "context_length_exceeded", &message);
            }
            (input, _) => input,
        };
        let mark = agent.as_ref().filter(|agent| self.named_agents.contains(*agent));
        let next = self.replies.iter().position(|reply| reply.agent.as_ref() == mark);
        let Some(reply) = next.and_then(|at| self.replies.remove(at)) else {
            let number = self.requests;
            return refuse(
                400,
                format!("the script has no reply left for request {number}; add one after a line `---`"),
            );
        };
        // A resumed session has calls from an earlier script, whose ids must not come again.
        let latest = checker.call_ids().rev().find_map(|id| id.strip_prefix("call_")?.parse().ok());
        self.calls = self.calls.max(latest.unwrap_or(0));
        let prefix = checker.prefix().filter(|_| client == Client::Rollbook || self.vendor.is_some());
        let seal = Seal { writer: self.vendor, prefix: prefix.map(str::to_owned) };
        let items = OutputWriter { request, seal, calls: &mut self.calls }.items(&reply.parts);
        let cached_input = if *kept > 0 { size(&pieces[..pieces.len().min(*kept)]) } else { 0 };
        let output = estimate_tokens(items.iter().map(|item| item.json.len()).sum());
        let estimate = build!(Usage { input, cached_input, output, ..Usage::default() });
        let end = match &reply.end {
            End::Completed => ReplyEnd::Completed(reply.usage.unwrap_or(estimate)),
            End::Limit => ReplyEnd::Incomplete(reply.usage.unwrap_or(estimate)),
            End::Http { status, code, message } => {
                return Served { headers: reply.headers.clone(), ..error(*status, code, message) };
            }
            End::Failed { code, message } => ReplyEnd::Failed { code, message },
            End::Cut | End::Stall => ReplyEnd::Cut,
        };
        let body = write(&Reply { id: &format!("resp_{}", self.requests), items: &items, end });
        Served { status: 200, headers: reply.headers.clone(), body, stalls: reply.end == End::Stall, refusal: None }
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
