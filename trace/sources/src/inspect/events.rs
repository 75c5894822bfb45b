//! The requests and the runs of tools among a sample's events.
//!
//! Events are in spans, which nest. Older logs have no spans, and nest the events themselves. A long text is kept once,
//! as an attachment, and newer logs keep each message once too, in a pool.

use std::borrow::Cow;
use std::collections::HashMap;
use std::rc::Rc;

use rollbook_core::event::{
    CallStatus, Decider, Failure, FailureKind, InferenceStatus, Response, Scope, SidePurpose, Usage, Verdict,
};
use rollbook_core::json::{self, Object, Raw};
use rollbook_core::{Payload, Timestamp, build};

use crate::conversation::{self, Content, Message, Output, Request, ToolRun, time_of};
use crate::dataset::Document;
use crate::derived::At;
use crate::transcript::{Permission, blocks};

/// How deeply the events of an older log may nest.
const MAX_NESTING: usize = 32;
/// How a reference to an attachment starts, now and in the first logs.
const PROTOCOLS: [&str; 2] = ["\"attachment://", "\"tc://"];

/// The texts that a sample keeps apart, as JSON strings.
pub(super) struct Attachments<'a>(HashMap<String, Raw<'a>>);

impl<'a> Attachments<'a> {
    pub(super) fn of(sample: &Object<'a>) -> Self {
        Self(sample.object("attachments").members().map(|(hash, text)| (hash.to_owned(), text)).collect())
    }

    /// `json` with each attachment in the place of its reference.
    pub(super) fn resolve<'b>(&self, json: &'b str) -> Cow<'b, str> {
        let mut resolved = Cow::Borrowed(json);
        for protocol in PROTOCOLS.iter().filter(|protocol| !self.0.is_empty() && json.contains(**protocol)) {
            let mut pieces = resolved.split(protocol);
            let mut whole = pieces.next().unwrap_or_default().to_owned();
            for piece in pieces {
                match piece.split_once('"').and_then(|(hash, rest)| Some((self.0.get(hash)?, rest))) {
                    Some((text, rest)) => whole.extend([text.get(), rest]),
                    None => whole.extend([protocol, piece]),
                }
            }
            resolved = whole.into();
        }
        resolved
    }

    fn messages(&self, json: &str) -> Vec<Message> {
        let json = self.resolve(json);
        Object::parse(json.as_bytes()).map(|message| Message::read(&json, &message)).unwrap_or_default()
    }
}

/// What the spans around an event say of it.
#[derive(Clone, Default)]
struct Enclosing {
    /// The index of the innermost tool's span.
    tool: Option<usize>,
    agent: Option<String>,
    is_scoring: bool,
}

/// The span of a tool, and the run that it turned out to be for.
struct ToolSpan {
    name: String,
    outer: Option<usize>,
    run: Option<usize>,
}

pub(super) struct Walk<'a> {
    document: &'a Document<'a>,
    attachments: &'a Attachments<'a>,
    pool: Vec<&'a str>,
    /// Each request repeats most of the one before it, so a message is read once.
    messages: HashMap<&'a str, Vec<Rc<Message>>>,
    spans: HashMap<String, Enclosing>,
    tool_spans: Vec<ToolSpan>,
    permissions: HashMap<String, Permission>,
    was_compacted: bool,
    /// Until the end, `within` is the index of a tool's span.
    requests: Vec<Request>,
    runs: Vec<ToolRun>,
}

impl<'a> Walk<'a> {
    pub(super) fn through(
        document: &'a Document<'a>,
        attachments: &'a Attachments<'a>,
        sample: &Object<'a>,
    ) -> (Vec<Request>, Vec<ToolRun>) {
        let mut walk = Self {
            document,
            attachments,
            pool: sample.object("events_data").array("messages").into_iter().map(Raw::get).collect(),
            messages: HashMap::new(),
            spans: HashMap::new(),
            tool_spans: Vec::new(),
            permissions: HashMap::new(),
            was_compacted: false,
            requests: Vec::new(),
            runs: Vec::new(),
        };
        walk.events(
            sample.get("events").or_else(|| sample.object("transcript").get("events")),
            &Enclosing::default(),
            0,
        );
        let Self { mut requests, mut runs, tool_spans, mut permissions, .. } = walk;
        let run_of = |span: Option<usize>| {
            std::iter::successors(span, |span| tool_spans[*span].outer).find_map(|span| tool_spans[span].run)
        };
        requests.iter_mut().for_each(|request| request.within = run_of(request.within));
        for run in &mut runs {
            run.within = run_of(run.within);
            run.permission = permissions.remove(&run.output.id);
        }
        (requests, runs)
    }

    fn events(&mut self, events: Option<Raw<'a>>, outer: &Enclosing, depth: usize) {
        let mut outer = outer.clone();
        for (text, event) in events.into_iter().flat_map(json::objects).filter(|_| depth < MAX_NESTING) {
            let at = At { time: time_of(&event), ..self.document.at(text) };
            let completed = event.str("completed").and_then(|time| Timestamp::parse(&time));
            let end = At { time: completed.or(at.time), ..at };
            let around = |key| event.str(key).and_then(|id| self.spans.get(&*id)).unwrap_or(&outer).clone();
            match event.str("event").unwrap_or_default().as_ref() {
                "span_begin" => self.span(&event, around("parent_id")),
                // Older logs mark only where a scorer begins and ends.
                "step" if event.str("type").is_some_and(|kind| kind == "scorer") => {
                    outer.is_scoring = event.str("action").is_some_and(|action| action == "begin");
                }
                "model" => self.model(at, end, &event, around("span_id")),
                "tool" => {
                    let inner = self.tool(end, &event, around("span_id"));
                    self.events(event.get("events"), &inner, depth + 1);
                }
                "subtask" => self.events(event.get("events"), &around("span_id"), depth + 1),
                "approval" => self.permissions.extend(event.object("call").string("id").zip(permission(&event))),
                "compaction" => self.was_compacted = event.object("metadata").get("error").is_none(),
                _ => {}
            }
        }
    }

    fn span(&mut self, event: &Object<'_>, mut enclosing: Enclosing) {
        let name = event.string("name").unwrap_or_default();
        match event.str("type").unwrap_or_default().as_ref() {
            "tool" => enclosing.tool = Some(self.open_tool_span(name, enclosing.tool)),
            "agent" => enclosing.agent = Some(name),
            "scorers" | "scorer" => enclosing.is_scoring = true,
            _ => {}
        }
        self.spans.extend(event.string("id").map(|id| (id, enclosing)));
    }

    fn open_tool_span(&mut self, name: String, outer: Option<usize>) -> usize {
        self.tool_spans.push(ToolSpan { name, outer, run: None });
        self.tool_spans.len() - 1
    }

    /// Adds a run, and returns what is around the events in it.
    fn tool(&mut self, end: At, event: &Object<'_>, enclosing: Enclosing) -> Enclosing {
        let name = event.string("function").unwrap_or_default();
        // The event follows the start of its span, and names either that span or the one around it.
        let is_own = |span: &usize| self.tool_spans[*span].run.is_none() && self.tool_spans[*span].name == name;
        let own = enclosing.tool.filter(is_own).or(self.tool_spans.len().checked_sub(1).filter(is_own));
        let span = own.unwrap_or_else(|| self.open_tool_span(name.clone(), enclosing.tool));
        self.tool_spans[span].run = Some(self.runs.len());
        let error = event.object("error");
        let said = error.get("message").or(event.get("result")).map(|it| self.attachments.resolve(it.get()));
        let content =
            said.as_ref().and_then(|it| Raw::parse(it.as_bytes())).map(Content::of_result).unwrap_or_default();
        let status = match error.str("type").as_deref() {
            None if event.flag("failed") != Some(true) => CallStatus::Succeeded,
            Some("parsing") => CallStatus::Invalid,
            Some("approval") => CallStatus::Denied,
            Some("cancelled") => CallStatus::Interrupted,
            _ => CallStatus::Failed,
        };
        let id = event.string("id").unwrap_or_default();
        self.runs.push(ToolRun {
            end: (event.flag("pending") != Some(true)).then_some(end),
            after: self.requests.len(),
            within: self.tool_spans[span].outer,
            arguments: event.get("arguments").map(|it| self.attachments.resolve(it.get()).into_owned()),
            output: Output { id, name, content, status: Some(status), could_be_marked: true },
            permission: None,
        });
        Enclosing { tool: Some(span), agent: event.string("agent"), ..enclosing }
    }

    fn model(&mut self, at: At, end: At, event: &Object<'a>, enclosing: Enclosing) {
        let output = event.object("output");
        let choice = output.get("choices").and_then(|choices| json::objects(choices).next()).unwrap_or_default().1;
        let said = choice.get("message").map(|message| self.attachments.messages(message.get())).unwrap_or_default();
        let named = event.string("model").unwrap_or_default();
        let (provider, model) = named.split_once('/').unwrap_or(("", &named));
        let side = match event.str("origin").as_deref() {
            _ if enclosing.is_scoring => Some(SidePurpose::Check),
            None | Some("agent" | "tool") => None,
            Some("scorer" | "approval" | "review" | "sentinel") => Some(SidePurpose::Check),
            Some("compaction") => Some(SidePurpose::Summary),
            Some(_) => Some(SidePurpose::Other),
        };
        let request = Request {
            within: enclosing.tool,
            side,
            agent: enclosing.agent,
            tools: event
                .get("tools")
                .map(|it| Payload::new(json::compact(self.attachments.resolve(it.get()).as_bytes()))),
            input: if side.is_none() { self.input(event) } else { Vec::new() },
            follows_compaction: side.is_none() && std::mem::take(&mut self.was_compacted),
            output: Message::blocks_in(said),
            model: output.string("model").filter(|it| !it.is_empty() && *it != named).or(Some(model.into())),
            provider: (!provider.is_empty()).then(|| provider.into()),
            ..Request::new(at, end, response(event, &output, &choice))
        };
        self.requests.push(request);
    }

    fn input(&mut self, event: &Object<'a>) -> Vec<Rc<Message>> {
        let mut texts: Vec<_> = event.array("input").into_iter().map(Raw::get).collect();
        for range in event.array("input_refs") {
            let Ok([start, end]) = serde_json::from_str::<[usize; 2]>(range.get()) else { continue };
            texts.extend(self.pool.get(start..end.min(self.pool.len())).unwrap_or_default());
        }
        let mut input = Vec::new();
        for text in texts {
            let read = || self.attachments.messages(text).into_iter().map(Rc::new).collect();
            input.extend_from_slice(self.messages.entry(text).or_insert_with(read));
        }
        input
    }
}

fn response(event: &Object<'_>, output: &Object<'_>, choice: &Object<'_>) -> Response {
    let counts = output.get("usage").and_then(Object::of).map(|counts| {
        let names = ["input_tokens", "input_tokens_cache_read", "input_tokens_cache_write", "output_tokens"];
        build!(Usage {
            reasoning_output: counts.number("reasoning_tokens").unwrap_or(0),
            ..blocks::usage(&counts, names)
        })
    });
    // An answer from Inspect's own cache repeats the counts of the request that was paid for.
    let usage = if event.str("cache").is_some_and(|cache| cache == "read") { Some(Usage::default()) } else { counts };
    let ended = match event.string("error") {
        Some(error) => Response::failed(conversation::failure(&error)),
        None if event.flag("pending") == Some(true) => Response::empty(InferenceStatus::Unfinished),
        None if choice.str("stop_reason").is_some_and(|reason| reason == "model_length") => {
            let message = output.string("error").unwrap_or_else(|| "the context is longer than the model takes".into());
            Response::failed(Failure::new(FailureKind::ContextOverflow, message))
        }
        None => Response::empty(InferenceStatus::Completed),
    };
    build!(Response { usage, id: output.string("response_id"), ..ended })
}

/// An approver that escalates has decided nothing.
fn permission(event: &Object<'_>) -> Option<Permission> {
    let verdict = match event.str("decision")?.as_ref() {
        "approve" | "modify" => Verdict::Approved,
        "reject" => Verdict::Denied,
        "terminate" => Verdict::Aborted,
        _ => return None,
    };
    let by = if event.str("approver").is_some_and(|it| it == "human") { Decider::User } else { Decider::Program };
    Some(Permission { verdict, by, scope: Scope::Once, reason: event.string("explanation") })
}
