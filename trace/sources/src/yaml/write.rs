//! Writing exchanges as a recording: each step gets only what the steps before it do not say.

use std::collections::{HashMap, HashSet};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rollbook_core::event::{Ending, FailureKind, InferenceStatus, Response, Usage};
use rollbook_core::wire::Wire;
use rollbook_core::wire::gemini::Route;
use rollbook_core::{Content, Digest, InferenceId};

use super::node::{Node, map};
use super::settings::{self, PREVIOUS};
use super::stream::{self, Document};
use super::traffic::{Header, Placement, Received, STATED_STATUSES, Sent, Step, VERSION};
use super::{answer, echo, emit, ids, load, message};
use crate::agent::Agent;
use crate::exchanges::Members;

/// Anthropic refuses a request with more cache marks. Fewer say nothing, and move with each request.
const MAX_CACHE_MARKS: usize = 4;
/// The response headers that make a client act otherwise. The others have ids and counts that change on each run.
const HEADERS: [&str; 4] = ["retry-after", "retry-after-ms", "x-should-retry", "content-encoding"];
/// In how many places of a request the last answer is looked for.
const MAX_ECHO_PLACES: usize = 4;

/// Writes a recording, one step at a time.
pub struct Writer {
    header: Header,
    steps: Vec<Node>,
    messages: Messages,
    conversations: HashMap<Option<usize>, Conversation>,
    /// The settings after the last step, which a new conversation starts with.
    settings: Node,
}

/// Every different message so far. A request repeats most of the one before it, so each is parsed once.
#[derive(Default)]
struct Messages {
    all: Vec<Node>,
    by_bytes: HashMap<(Digest, bool), usize>,
    by_json: HashMap<Digest, usize>,
    /// The ids that Gemini gave its calls. A framework makes up the others anew on each run, and Gemini pairs by order.
    /// A known agent's are all kept, since its own files name them.
    gemini_ids: Option<HashSet<String>>,
}

impl Messages {
    fn number(&mut self, wire: Wire, piece: &str, keeps_cache_marks: bool) -> Option<usize> {
        let key = (Digest::of(piece.as_bytes()), keeps_cache_marks);
        if let Some(known) = self.by_bytes.get(&key) {
            return Some(*known);
        }
        let mut node = Node::from_json(piece.as_bytes()).filter(Node::is_map)?;
        message::tidy(wire, &mut node, keeps_cache_marks);
        if let Some((given, parts)) = self.gemini_ids.as_ref().zip(node.get_mut("parts")) {
            let members = parts.elements_mut().iter_mut().flat_map(Node::members_mut);
            for (_, function) in members.filter(|(key, _)| key == "functionCall" || key == "functionResponse") {
                function.retain_members(|key, id| key != "id" || id.text().is_some_and(|id| given.contains(id)));
            }
        }
        let number = *self.by_json.entry(Digest::of(node.to_json().as_bytes())).or_insert(self.all.len());
        self.all.extend((number == self.all.len()).then_some(node));
        self.by_bytes.insert(key, number);
        Some(number)
    }
}

#[derive(Default)]
struct Conversation {
    settings: Node,
    /// The messages of its latest request.
    sent: Vec<usize>,
    answer: Option<Answered>,
    turn: Option<usize>,
}

/// The latest answer of a conversation.
struct Answered {
    wire: Wire,
    /// As it is written.
    document: Document,
    /// As it was streamed, with the place of its step and its usage.
    chunked: (Document, usize, Option<Usage>),
}

impl Writer {
    pub fn new(header: Header) -> Self {
        let settings = Node::empty_map();
        let is_known = Agent::by_name(&header.agent).is_some_and(|agent| agent.client.is_some());
        let messages = Messages { gemini_ids: (!is_known).then(HashSet::new), ..Messages::default() };
        Self { header, steps: Vec::new(), messages, conversations: HashMap::new(), settings }
    }

    pub fn add(&mut self, step: &Step) {
        let mut out = Node::empty_map();
        match &step.sent {
            Sent::ToModel { wire, route, body, placement } => {
                self.add_model_step(*wire, route.as_ref(), body, placement, &step.received, &mut out);
            }
            Sent::ToOtherRoute { method, path, body } => {
                out.set("route", format!("{method} {path}"));
                write_bytes("request", body, &mut out);
                write_raw_response(&step.received, "application/json", &mut out);
            }
        }
        if step.overlaps > 0 {
            out.set("overlaps", step.overlaps);
        }
        if let Some(time) = step.clock.and_then(|time| jiff::Timestamp::from_millisecond(time.0).ok()) {
            out.set("clock", format!("{time:.0}"));
        }
        self.steps.push(out);
    }

    /// The text of the file.
    pub fn finish(mut self) -> String {
        let mut header = map! { "rollbook" => VERSION, "agent" => self.header.agent };
        let gaps = self.header.not_recorded.iter().map(|gap| Node::from(gap.as_str()));
        header.set_unless_empty("not_recorded", gaps.collect::<Vec<_>>());
        ids::settle(&mut self.steps);
        emit::recording(&header, &self.steps)
    }

    fn add_model_step(
        &mut self,
        wire: Wire,
        route: Option<&Route>,
        body: &[u8],
        placement: &Placement,
        received: &Received,
        out: &mut Node,
    ) {
        let known = self.conversations.remove(&placement.conversation);
        write_placement(placement, known.as_ref(), out);
        let mut conversation =
            known.unwrap_or_else(|| Conversation { settings: self.settings.clone(), ..Conversation::default() });
        let old = conversation.settings.clone();
        let mut added = Node::empty_map();
        let mut new = self.shorten_request(wire, route, body, &mut conversation, &mut added).unwrap_or_else(|| {
            conversation.sent.clear();
            added = Node::empty_map();
            write_bytes("request", body, &mut added);
            settings_of_raw_request(wire, route, body, &old)
        });
        new.set("api", wire.as_str());
        new.set_unless_empty("provider", placement.provider.clone().map(Node::from).unwrap_or_default());
        new.set_unless_empty("own_ids", texts(&placement.own_ids));
        new.set_unless_empty("echo", &conversation.settings["echo"]);
        let (request_keys, response_keys) = settings::KEYS.split_at(settings::KEYS.len() - 1);
        settings::write_changes(&old, &new, request_keys, out);
        added.members().iter().for_each(|(key, value)| out.set(key, value));
        for status in STATED_STATUSES {
            let calls = placement.call_statuses.iter().filter(|(_, own)| *own == status);
            out.set_unless_empty(status.as_str(), calls.map(|(id, _)| Node::from(id.as_str())).collect::<Vec<_>>());
        }

        conversation.answer = match self.shorten_response(wire, &new, received) {
            Some((mut short, answered)) => {
                new.set_unless_empty("response", short.take("response"));
                short.members().iter().for_each(|(key, value)| out.set(key, value));
                write_headers(received, None, out);
                let ids = short["answer"].elements().iter().filter_map(|call| call["id"].text()).map(String::from);
                if let Some(given) = &mut self.messages.gemini_ids {
                    given.extend(ids);
                }
                Some(answered)
            }
            None => {
                new.set_unless_empty("response", &old["response"]);
                let is_stream =
                    settings::is_streamed(&new) && received.exchange.as_ref().is_none_or(|it| it.status < Some(300));
                write_raw_response(received, if is_stream { "text/event-stream" } else { "application/json" }, out);
                None
            }
        };
        settings::write_changes(&old, &new, response_keys, out);
        placement.aftermath.write(out);
        self.settings = new.clone();
        self.conversations
            .insert(placement.conversation, Conversation { settings: new, turn: placement.turn, ..conversation });
    }

    /// Writes to `out` what a request adds to its conversation, and returns its settings.
    fn shorten_request(
        &mut self,
        wire: Wire,
        route: Option<&Route>,
        body: &[u8],
        conversation: &mut Conversation,
        out: &mut Node,
    ) -> Option<Node> {
        let members = Members::parse(wire, body).ok()?;
        let given = members.get(wire.conversation()).filter(|json| !json.starts_with('{'))?;
        let mut pieces = members.pieces();
        let settings = settings::of_request(&members, route, &mut pieces)?;
        if members.has(PREVIOUS) {
            out.set(PREVIOUS, members.text(PREVIOUS)?);
        }
        if given.starts_with('"') {
            out.set("send", Node::from_json(given.as_bytes())?);
            conversation.sent.clear();
            return Some(settings);
        }
        let keeps_marks = memchr::memmem::find_iter(body, b"\"cache_control\"").count() > MAX_CACHE_MARKS;
        let sent =
            pieces.iter().map(|piece| self.messages.number(wire, piece, keeps_marks)).collect::<Option<Vec<_>>>()?;
        let mut history = std::mem::take(&mut conversation.sent);
        history.extend(self.find_echo(conversation, &history, &sent));
        let kept = history.iter().zip(&sent).take_while(|(old, new)| old == new).count();
        if kept != if load::is_stored_by_provider(out, &settings) { 0 } else { history.len() } {
            out.set("keep", kept);
        }
        out.set_unless_empty("send", self.entries(wire, &history, &sent, kept));
        conversation.sent = sent;
        Some(settings)
    }

    /// The messages that follow `history` as its last answer. One that `sent` does not repeat has a number of no message.
    fn find_echo(&mut self, conversation: &mut Conversation, history: &[usize], sent: &[usize]) -> Vec<usize> {
        let Some(Answered { wire, document, chunked: (chunked, step, usage) }) = conversation.answer.take() else {
            return Vec::new();
        };
        let current = conversation.settings["echo"].clone();
        let known: HashSet<_> = history.iter().collect();
        let new_places = (0..sent.len()).filter(|at| !known.contains(&sent[*at]));
        let places = [history.len()].into_iter().filter(|at| *at < sent.len()).chain(new_places).take(MAX_ECHO_PLACES);
        for at in places {
            let following: Vec<_> = sent[at..].iter().map(|number| &self.messages.all[*number]).collect();
            let mut found = echo::find(wire, &document, &current, &following);
            if found.is_none() && chunked.chunks.len() > 1 {
                found = echo::find(wire, &chunked, &current, &following);
                found.iter().for_each(|_| self.write_chunks(step, wire, &chunked, usage));
            }
            if let Some((echo, count)) = found {
                conversation.settings.set("echo", echo);
                return sent[at..at + count].to_vec();
            }
        }
        // The client repeats the answer in a way of its own, which may depend on how it was streamed.
        let follows_history = sent.len() > history.len() && sent.starts_with(history);
        let written = if chunked.chunks.len() > 1 && follows_history { &chunked } else { &document };
        self.write_chunks(step, wire, written, usage);
        vec![usize::MAX; echo::messages(wire, written, &current).map_or(0, |pieces| pieces.len())]
    }

    /// Writes the answer of an earlier step again, in the chunks in which it came.
    fn write_chunks(&mut self, step: usize, wire: Wire, document: &Document, usage: Option<Usage>) {
        let short = (document.chunks.len() > 1).then(|| answer::shorten(wire, document, usage, &Node::default()));
        if let Some(short) = short.flatten() {
            ["answer", "chunks"].into_iter().for_each(|key| self.steps[step].set(key, &short[key]));
        }
    }

    /// The entries for the messages of `sent` after the first `kept`.
    fn entries(&self, wire: Wire, history: &[usize], sent: &[usize], kept: usize) -> Vec<Node> {
        let later: HashMap<_, _> =
            history.iter().enumerate().skip(kept).rev().map(|(at, number)| (*number, at)).collect();
        let mut entries = Vec::new();
        let mut at = kept;
        while let Some(number) = sent.get(at) {
            let Some(&start) = later.get(number) else {
                message::shorten(wire, &self.messages.all[*number], &mut entries);
                at += 1;
                continue;
            };
            let count = history[start..].iter().zip(&sent[at..]).take_while(|(old, new)| old == new).count();
            entries.push(map! { message::REPEAT => vec![Node::from(start + 1), Node::from(start + count)] });
            at += count;
        }
        entries
    }

    /// The keys that stand for a response, if it is a whole answer and they stand for all that it says.
    fn shorten_response(&self, wire: Wire, settings: &Node, received: &Received) -> Option<(Node, Answered)> {
        let decoded = received.decode(wire, InferenceId::default())?;
        let was_stopped = decoded.error.as_ref().is_some_and(|error| error.kind == FailureKind::Incomplete);
        let is_success = received.exchange.as_ref()?.status == Some(200);
        (is_success && (decoded.status == InferenceStatus::Completed || was_stopped)).then_some(())?;
        let chunked = match &settings["stream"] {
            stream if !stream.is_true() && !stream.is("array") => {
                Document { node: Node::from_json(&received.body)?, chunks: Vec::new() }
            }
            stream => stream::join(wire, &received.body, stream.is("array"))?,
        };
        let document = chunked.with_joined_texts();
        let short = answer::shorten(wire, &document, decoded.usage, &settings["model"])?;
        let in_force = settings.clone().changed_by(&map! { "response" => &short["response"] });
        let made = load::answer_body(wire, &answer::expand(wire, &short, &in_force, 1).ok()?, &in_force);
        let again = Received::success(made).decode(wire, InferenceId::default())?;
        let answered = Answered { wire, document, chunked: (chunked, self.steps.len(), decoded.usage) };
        says_the_same(&decoded, &again).then_some((short, answered))
    }
}

fn says_the_same(a: &Response, b: &Response) -> bool {
    let said = |response: &Response| -> Vec<_> {
        let contents = response.output.iter().map(|item| Content::parse(item.json.held_text().as_bytes()));
        let arguments = |json: &str| Node::from_json(json.as_bytes()).unwrap_or_else(|| json.into());
        contents.map(|it| (it.kind, it.text, it.call.map(|call| (arguments(&call.input), call.name)))).collect()
    };
    let usage = |response: &Response| response.usage.unwrap_or_default();
    (a.status, &a.error, usage(a)) == (b.status, &b.error, usage(b)) && said(a) == said(b)
}

fn texts(all: &[String]) -> Node {
    all.iter().map(|text| Node::from(text.as_str())).collect::<Vec<_>>().into()
}

fn write_placement(placement: &Placement, known: Option<&Conversation>, out: &mut Node) {
    let number = |number: Option<usize>| number.map(Node::from).unwrap_or_default();
    out.set_unless_empty("conversation", number(placement.conversation));
    if known.is_none() {
        out.set_unless_empty("parent", number(placement.parent));
        out.set_unless_empty("side", placement.side.map(|side| Node::from(side.as_str())).unwrap_or_default());
    }
    out.set_unless_empty("turn", number(placement.turn.filter(|_| placement.turn != known.and_then(|it| it.turn))));
    if placement.is_compaction {
        out.set("compaction", true);
    }
}

/// A request that is written whole changes only the settings that its response depends on.
fn settings_of_raw_request(wire: Wire, route: Option<&Route>, body: &[u8], old: &Node) -> Node {
    let readable = crate::exchanges::with_route(route, body);
    let members = Members::parse(wire, &readable).ok();
    let member = |name| members.as_ref().and_then(|it| Node::from_json(it.get(name)?.as_bytes())).unwrap_or_default();
    let stream = Some(member("stream")).filter(|stream| stream.is_true() || (route.is_some() && stream.is("array")));
    let model = Some(member("model")).filter(|model| model.text().is_some());
    let mut new =
        old.clone().changed_by(&map! { "model" => model.unwrap_or_default(), "stream" => stream.unwrap_or_default() });
    new.retain_members(|key, _| !["provider", "own_ids", "response"].contains(&key));
    new
}

/// Writes a body as YAML if it is JSON, else as a text, and else in base64.
fn write_bytes(key: &str, bytes: &[u8], out: &mut Node) {
    match (Node::from_json(bytes).filter(|json| json.is_map() || json.is_list()), str::from_utf8(bytes)) {
        (Some(json), _) => out.set(key, json),
        (None, Ok("")) => {}
        (None, Ok(text)) => out.set(key, text),
        (None, Err(_)) => out.set(&format!("{key}_base64"), BASE64_STANDARD.encode(bytes)),
    }
}

/// `usual_type` is the type of content that a replay gives such a response unless it is told another.
fn write_headers(received: &Received, usual_type: Option<&str>, out: &mut Node) {
    let is_kept = |(name, value): &(&String, &String)| {
        HEADERS.contains(&name.as_str())
            || (*name == "content-type" && usual_type.is_some_and(|usual| !value.starts_with(usual)))
    };
    let headers = received.exchange.iter().flat_map(|exchange| &exchange.headers).filter(is_kept);
    out.set_unless_empty(
        "headers",
        headers.map(|(name, value)| (name.clone(), Node::from(value.as_str()))).collect::<Vec<_>>(),
    );
}

fn write_raw_response(received: &Received, usual_type: &str, out: &mut Node) {
    if let Some(status) = received.exchange.as_ref().and_then(|exchange| exchange.status) {
        out.set("status", usize::from(status));
    }
    write_headers(received, Some(usual_type), out);
    write_bytes("body", &received.body, out);
    match received.exchange.as_ref().map(|exchange| &exchange.ending) {
        Some(Ending::Closed) => {}
        Some(Ending::Broken(reason)) => {
            out.set("ending", "broken");
            out.set("reason", reason.as_str());
        }
        Some(Ending::TimedOut) => out.set("ending", "timed_out"),
        Some(_) => out.set("ending", "cancelled"),
        None => out.set("ending", "unfinished"),
    }
}
