//! Making whole exchanges of a recording's steps, and saying where a step is wrong.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use rollbook_core::event::{CallStatus, Ending, Exchange, Gap, SidePurpose};
use rollbook_core::wire::Wire;
use rollbook_core::{Timestamp, build};

use super::aftermath::{self, Aftermath};
use super::message::{self, REPEAT};
use super::node::{Checked, Node};
use super::settings::{self, Conversation, PREVIOUS};
use super::stream::Document;
use super::traffic::{Header, Placement, Received, STATED_STATUSES, Sent, Step, VERSION};
use super::{answer, echo};
use crate::exchanges::Members;

const PLACEMENT_KEYS: [&str; 5] = ["conversation", "parent", "side", "turn", "compaction"];
const SEND_KEYS: [&str; 3] = ["keep", "send", PREVIOUS];
const ANSWER_KEYS: [&str; 5] = ["answer", "chunks", "stop", "response_id", "usage"];
const RAW_RESPONSE_KEYS: [&str; 5] = ["status", "body", "body_base64", "ending", "reason"];
const COMMON_KEYS: [&str; 5] = ["request", "request_base64", "headers", "overlaps", "clock"];
/// The server takes no larger request. A few `repeat` entries could otherwise double one again and again.
const MAX_REQUEST_BYTES: usize = 64 << 20;

pub(super) fn header(recording: &Node) -> Checked<Header> {
    let Some(version) = recording.get("rollbook") else {
        recording
            .require_map("a recording")?
            .require_keys("a recording", &["rollbook", "agent", "not_recorded", "steps"])?;
        return recording.mistake(format!("a recording starts with the line `rollbook: {VERSION}`"));
    };
    if version.require_count("`rollbook`, the version of the format,")? != VERSION {
        let found = version.to_json();
        return version.mistake(format!(
            "it has version {found} of the format, and this build reads version {VERSION}; update Rollbook"
        ));
    }
    recording.require_keys("a recording", &["rollbook", "agent", "not_recorded", "steps"])?;
    if recording["steps"].is_null() {
        return recording
            .get("steps")
            .unwrap_or(version)
            .mistake("a recording needs a list of `steps`, which may be []");
    }
    let gaps = recording["not_recorded"].require_list("`not_recorded`")?.iter();
    Ok(Header {
        agent: recording.optional("agent", Node::require_text)?.unwrap_or("unknown").into(),
        not_recorded: gaps
            .map(|gap| gap.require_word("what is not recorded", Gap::ALL, Gap::as_str))
            .collect::<Checked<_>>()?,
    })
}

/// What the steps so far have said.
#[derive(Default)]
pub(super) struct Loader {
    conversations: HashMap<usize, History>,
    /// The settings after the last step, which a new conversation starts with.
    settings: Node,
    steps: usize,
}

#[derive(Default)]
struct History {
    settings: Node,
    /// The messages of the latest request.
    sent: Vec<Bytes>,
    answer: Option<(Wire, Document)>,
    placement: Placement,
}

impl Loader {
    pub(super) fn step(&mut self, step: &Node) -> Checked<Step> {
        self.steps += 1;
        let (sent, received) = if step.get("route").is_some() { other_route(step)? } else { self.model_step(step)? };
        let clock =
            step.optional("clock", |clock, what| match clock.require_text(what)?.parse::<jiff::Timestamp>() {
                Ok(time) => Ok(Timestamp(time.as_millisecond())),
                Err(_) => clock.mistake("`clock` must be a time with its zone, such as 2026-01-31T09:00:00Z"),
            })?;
        Ok(Step { sent, received, overlaps: step.optional("overlaps", Node::require_count)?.unwrap_or(0), clock })
    }

    fn model_step(&mut self, step: &Node) -> Checked<(Sent, Received)> {
        let keys = [
            &settings::KEYS[..],
            &SEND_KEYS,
            &ANSWER_KEYS,
            &RAW_RESPONSE_KEYS,
            &PLACEMENT_KEYS,
            &STATED_STATUSES.map(CallStatus::as_str),
            &aftermath::KEYS,
            &COMMON_KEYS,
            &["route"],
        ];
        step.require_keys("a step", &keys.concat())?;
        let number = step.optional("conversation", Node::require_count)?;
        let known = self.conversations.remove(&number.unwrap_or(1));
        let mut history = known.unwrap_or_else(|| History { settings: self.settings.clone(), ..History::default() });
        settings::apply(&mut history.settings, step)?;
        let Some(wire) =
            history.settings.optional("api", |api, what| api.require_word(what, Wire::ALL, Wire::as_str))?
        else {
            return step.mistake("the first step needs an `api`: chat, responses, messages or gemini");
        };
        history.placement = self.placement(step, number, &history)?;
        let route = settings::route(wire, &history.settings)?;
        let body = match bytes(step, "request")? {
            Some(body) => {
                refuse_keys(step, &SEND_KEYS, "a step with a whole `request`")?;
                history.sent.clear();
                Members::parse(wire, &body).map(drop).or_else(|reason| step["request"].mistake(reason))?;
                body
            }
            None => request_body(wire, step, &mut history)?.into(),
        };
        history.answer = None;
        let received = if step.get("answer").is_some() {
            refuse_keys(step, &RAW_RESPONSE_KEYS, "a step with an `answer`")?;
            let document = answer::expand(wire, step, &history.settings, self.steps)?;
            let mut received = Received::success(answer_body(wire, &document, &history.settings));
            received.exchange.iter_mut().try_for_each(|exchange| add_headers(step, exchange))?;
            history.answer = Some((wire, document));
            received
        } else {
            raw_response(step)?
        };
        let placement = history.placement.clone();
        self.settings = history.settings.clone();
        self.conversations.insert(number.unwrap_or(1), history);
        Ok((Sent::ToModel { wire, route, body, placement }, received))
    }

    fn placement(&self, step: &Node, conversation: Option<usize>, history: &History) -> Checked<Placement> {
        let texts = |list: &Node, what: &str| -> Checked<Vec<String>> {
            list.require_list(what)?.iter().map(|text| Ok(text.require_text(what)?.into())).collect()
        };
        let parent = step.optional("parent", Node::require_count)?;
        if parent.is_some_and(|parent| !self.conversations.contains_key(&parent)) {
            return step["parent"].mistake("`parent` must be the number of another conversation that has started");
        }
        let side =
            step.optional("side", |side, what| side.require_word(what, SidePurpose::ALL, SidePurpose::as_str))?;
        let mut call_statuses = Vec::new();
        for status in STATED_STATUSES {
            let calls = texts(&step[status.as_str()], &format!("`{status}`"))?;
            call_statuses.extend(calls.into_iter().map(|id| (id, status)));
        }
        Ok(Placement {
            provider: history.settings.optional("provider", Node::require_text)?.map(Into::into),
            conversation,
            parent: parent.or(history.placement.parent),
            side: side.or(history.placement.side),
            is_compaction: step.optional("compaction", Node::require_flag)?.unwrap_or(false),
            turn: step.optional("turn", Node::require_count)?.or(history.placement.turn),
            own_ids: texts(&history.settings["own_ids"], "`own_ids`")?,
            call_statuses,
            aftermath: Aftermath::load(step)?,
        })
    }
}

fn refuse_keys(step: &Node, keys: &[&str], what: &str) -> Checked<()> {
    match step.members().iter().find(|(key, _)| keys.contains(&key.as_str())) {
        Some((key, value)) => value.mistake(format!("{what} cannot have `{key}`; remove one of the two")),
        None => Ok(()),
    }
}

/// Whether the provider keeps the conversation, so that a request has only what is new.
pub(super) fn is_stored_by_provider(step: &Node, settings: &Node) -> bool {
    step.get(PREVIOUS).is_some() || settings["options"].get("conversation").is_some()
}

fn request_body(wire: Wire, step: &Node, history: &mut History) -> Checked<Vec<u8>> {
    let previous = step.optional(PREVIOUS, Node::require_text)?;
    let send = &step["send"];
    if let Some(text) = send.text().filter(|_| wire == Wire::Responses) {
        history.sent.clear();
        return settings::body(wire, &history.settings, previous, &Conversation::Text(text));
    }
    let json = |pieces: Vec<Node>| pieces.into_iter().map(|piece| Bytes::from(piece.to_json()));
    let mut earlier = std::mem::take(&mut history.sent);
    if let Some((wire, answer)) = &history.answer {
        earlier.extend(json(echo::messages(*wire, answer, &history.settings["echo"])?));
    }
    let usual = if is_stored_by_provider(step, &history.settings) { 0 } else { earlier.len() };
    let kept = step.optional("keep", Node::require_count)?.unwrap_or(usual);
    let Some(kept) = earlier.get(..kept) else {
        return step["keep"]
            .mistake(format!("`keep` is more than the {} messages of the conversation so far", earlier.len()));
    };
    history.sent = kept.to_vec();
    let is_repeat = |entry: &Node| entry.get(REPEAT).is_some();
    for entries in send.require_list("`send`")?.chunk_by(|a, b| !is_repeat(a) && !is_repeat(b)) {
        match entries {
            [entry] if is_repeat(entry) => history.sent.extend_from_slice(repeated(entry, &earlier)?),
            _ => history.sent.extend(json(message::expand(wire, entries)?)),
        }
        if history.sent.iter().map(Bytes::len).sum::<usize>() > MAX_REQUEST_BYTES {
            return send.mistake(format!("this request is larger than {} MiB", MAX_REQUEST_BYTES >> 20));
        }
    }
    settings::body(wire, &history.settings, previous, &Conversation::Messages(&history.sent))
}

fn repeated<'a>(entry: &Node, earlier: &'a [Bytes]) -> Checked<&'a [Bytes]> {
    let range = &entry.require_keys("a repeat", &[REPEAT])?[REPEAT];
    let found = match range.elements() {
        [first, last] => {
            first.count().zip(last.count()).and_then(|(first, last)| earlier.get(first.checked_sub(1)?..last))
        }
        _ => None,
    };
    let problem = || format!("`repeat` must be [FIRST, LAST], from 1 to the {} messages so far", earlier.len());
    found.map_or_else(|| range.mistake(problem()), Ok)
}

/// The body that carries `document` to a client with these settings.
pub(super) fn answer_body(wire: Wire, document: &Document, settings: &Node) -> String {
    match &settings["stream"] {
        stream if stream.is("array") => Node::from(document.gemini_chunks()).to_json(),
        stream if stream.is_true() => {
            document.events(wire, settings["options"]["stream_options"]["include_usage"].is_true())
        }
        _ => document.node.to_json(),
    }
}

/// The body under `key`: JSON written as YAML, a text, or base64 under a key of its own.
fn bytes(step: &Node, key: &str) -> Checked<Option<Bytes>> {
    let encoded = step.optional(&format!("{key}_base64"), |text, what| {
        BASE64_STANDARD.decode(text.require_text(what)?).or_else(|_| text.mistake(format!("{what} is not base64")))
    })?;
    let plain = step.optional(key, |body, what| {
        Ok(if body.is_map() || body.is_list() { body.to_json() } else { body.require_text(what)?.into() }.into_bytes())
    })?;
    Ok(plain.or(encoded).map(Into::into))
}

fn add_headers(step: &Node, exchange: &mut Exchange) -> Checked<()> {
    for (name, value) in step["headers"].require_map("`headers`")?.members() {
        exchange.headers.insert(name.to_ascii_lowercase(), value.require_text("a header")?.into());
    }
    Ok(())
}

fn raw_response(step: &Node) -> Checked<Received> {
    let status = step.optional("status", |status, _| match status.count() {
        Some(code @ 200..=599) => Ok(code as u16),
        _ => status.mistake("`status` must be an HTTP status, from 200 to 599"),
    })?;
    let endings = ["broken", "timed_out", "cancelled", "unfinished"];
    let ending = match step.optional("ending", |ending, what| ending.require_word(what, &endings, |word| word))? {
        None if status.is_none() => {
            return step.mistake("this step has no response; give it an `answer`, or an HTTP `status`");
        }
        None => Some(Ending::Closed),
        Some("broken") => {
            Some(Ending::Broken(step.optional("reason", Node::require_text)?.unwrap_or("the connection broke").into()))
        }
        Some("timed_out") => Some(Ending::TimedOut),
        Some("cancelled") => Some(Ending::Cancelled),
        Some(_) => None,
    };
    refuse_keys(step, &ANSWER_KEYS, "a step with a `status` or an `ending`")?;
    let mut exchange = ending.map(|ending| build!(Exchange { status, ..Exchange::new(ending) }));
    exchange.iter_mut().try_for_each(|exchange| add_headers(step, exchange))?;
    Ok(Received { exchange, body: bytes(step, "body")?.unwrap_or_default() })
}

fn other_route(step: &Node) -> Checked<(Sent, Received)> {
    step.require_keys("a step with a `route`", &[&["route"][..], &COMMON_KEYS, &RAW_RESPONSE_KEYS].concat())?;
    let route = step["route"].require_text("`route`")?.split_once(' ').filter(|(_, path)| path.starts_with('/'));
    let Some((method, path)) = route else {
        return step["route"].mistake("`route` must be a method and a path, such as POST /v1/embeddings");
    };
    let body = bytes(step, "request")?.unwrap_or_default();
    Ok((Sent::ToOtherRoute { method: method.into(), path: path.into(), body }, raw_response(step)?))
}
