//! How a client sends the model's answer back in its next request.
//!
//! A recording has each answer once, so that editing it is one change. The messages that repeat it are made from it, in
//! the way that the setting `echo` describes. With no such setting, they are the answer as the provider gave it.

use rollbook_core::wire::Wire;

use super::answer::REASONING_FIELDS;
use super::message::{self, CONTAINERS, parts_key};
use super::node::{Checked, Node, map};
use super::stream::Document;

const KEYS: [&str; 9] =
    ["reasoning", "text", "arguments", "chunks", "index", "parsed_arguments", "message", "part", "call"];
const TEXT_FORMS: [&str; 2] = ["string", "list"];
const ARGUMENT_FORMS: [&str; 3] = ["compact", "spaced", "spaced-ascii"];
/// What the helpers of OpenAI's SDKs put in a call's `parsed_arguments`: null, or the arguments of a strict tool.
const PARSED_FORMS: [&str; 2] = ["empty", "filled"];
/// The members that hold what the model said. `echo` may leave one out, but gives one a value only if that is empty.
const SAID: [&str; 9] =
    ["content", "tool_calls", "parts", "text", "thinking", "arguments", "input", "function", "summary"];

/// The messages that repeat `answer`.
pub(super) fn messages(wire: Wire, answer: &Document, echo: &Node) -> Checked<Vec<Node>> {
    echo.require_keys("`echo`", &KEYS)?;
    let word = |key, words: &[&'static str]| echo.optional(key, |it, what| it.require_word(what, words, |word| word));
    let mut pieces = match wire {
        Wire::Chat => vec![answer.node["choices"].first()["message"].clone()],
        Wire::Messages => vec![map! { "role" => "assistant", "content" => &answer.node["content"] }],
        Wire::Gemini if echo.optional("chunks", Node::require_flag)? == Some(true) => answer
            .parts_by_chunk()
            .into_iter()
            .map(|parts| map! { "role" => "model", "parts" => parts.to_vec() })
            .collect(),
        Wire::Gemini => vec![answer.node["candidates"].first()["content"].clone()],
        _ => answer.node["output"].elements().to_vec(),
    };
    if echo.optional("reasoning", Node::require_flag)? == Some(false) {
        pieces.retain(|piece| !is_reasoning(piece));
        pieces.iter_mut().for_each(|piece| drop_reasoning(wire, piece));
    }
    let text_form = word("text", &TEXT_FORMS)?;
    let argument_form = word("arguments", &ARGUMENT_FORMS)?;
    ["message", "part", "call"].iter().try_for_each(|key| echo.optional(key, Node::require_map).map(drop))?;
    let parsed_form = word("parsed_arguments", &PARSED_FORMS)?;
    let has_indexes = echo.optional("index", Node::require_flag)? == Some(true);
    for piece in &mut pieces {
        message::tidy(wire, piece, true);
        let calls = piece.get_mut("tool_calls").filter(|_| has_indexes).into_iter().flat_map(Node::elements_mut);
        calls.enumerate().for_each(|(index, call)| call.set("index", index));
        text_form.into_iter().for_each(|form| reform_text(piece, form));
        visit_objects(piece, &mut |level, object| {
            argument_form.into_iter().for_each(|form| reform_arguments(object, form));
            parsed_form.into_iter().for_each(|form| add_parsed_arguments(object, form));
            for (key, value) in echo[level].members() {
                if value.is_null() {
                    object.take(key);
                } else if object.get(key).is_none() {
                    object.set(key, value);
                }
            }
        });
    }
    Ok(pieces)
}

fn is_reasoning(part: &Node) -> bool {
    ["reasoning", "thinking", "redacted_thinking"].iter().any(|kind| part["type"].is(kind)) || part["thought"].is_true()
}

fn is_call(part: &Node) -> bool {
    part.get("functionCall").is_some()
        || ["function", "function_call", "tool_use"].iter().any(|kind| part["type"].is(kind))
}

fn drop_reasoning(wire: Wire, piece: &mut Node) {
    piece.retain_members(|key, _| !REASONING_FIELDS.contains(&key) && key != "reasoning_details");
    piece.get_mut(parts_key(wire)).into_iter().for_each(|parts| parts.retain_elements(|part| !is_reasoning(part)));
}

/// Gives a message that has only text its content as one string, or as a list of one part.
fn reform_text(piece: &mut Node, form: &str) {
    let Some(content) = piece.get_mut("content") else { return };
    let texts: Option<String> = content.elements().iter().map(|part| part["text"].text()).collect();
    match (form, content.text(), texts) {
        ("list", Some(text), _) if !text.is_empty() => {
            *content = vec![map! { "type" => "text", "text" => text }].into()
        }
        ("string", None, Some(text)) => *content = text.into(),
        _ => {}
    }
}

fn reform_arguments(call: &mut Node, form: &str) {
    let function = if call.get("function").is_some() { call.entry("function") } else { call };
    let Some(parsed) = function["arguments"].text().and_then(|json| Node::from_json(json.as_bytes())) else { return };
    let json = if form == "compact" { parsed.to_json() } else { parsed.to_spaced_json() };
    let escaped =
        |unit: u16| char::from_u32(unit.into()).filter(char::is_ascii).map_or(format!("\\u{unit:04x}"), String::from);
    function.set("arguments", if form == "spaced-ascii" { json.encode_utf16().map(escaped).collect() } else { json });
}

fn add_parsed_arguments(call: &mut Node, form: &str) {
    let function = if call.get("function").is_some() { call.entry("function") } else { call };
    if let Some(json) = function["arguments"].text() {
        let parsed = Node::from_json(json.as_bytes()).filter(|_| form == "filled");
        function.set("parsed_arguments", parsed.unwrap_or_default());
    }
}

/// The settings for what an SDK's helper has added to the first call in `sent`.
fn added_by_helper(sent: &[&Node]) -> Node {
    let calls = sent.iter().take_while(|piece| !piece["role"].is("user"));
    let mut calls = calls.map(|piece| piece["tool_calls"].elements().first().unwrap_or(piece));
    let mut echo = Node::empty_map();
    let Some(call) = calls.find(|call| is_call(call)) else { return echo };
    if call.get("index").is_some() {
        echo.set("index", true);
    }
    if let Some(parsed) = call.get("function").unwrap_or(call).get("parsed_arguments") {
        echo.set("parsed_arguments", PARSED_FORMS[usize::from(!parsed.is_null())]);
    }
    echo
}

/// Visits a message and its parts, each with the key of `echo` that changes it. Reasoning is changed by none.
fn visit_objects(piece: &mut Node, visit: &mut impl FnMut(&'static str, &mut Node)) {
    if is_reasoning(piece) {
        return;
    }
    visit(if is_call(piece) { "call" } else { "message" }, piece);
    for (_, parts) in piece.members_mut().iter_mut().filter(|(key, _)| CONTAINERS.contains(&key.as_str())) {
        for part in parts.elements_mut().iter_mut().filter(|part| part.is_map() && !is_reasoning(part)) {
            visit(if is_call(part) { "call" } else { "part" }, part);
        }
    }
}

/// An `echo` under which `sent` starts with the messages that repeat `answer`, and how many those are.
///
/// The one in force, `current`, is kept if it fits, so that it is written as seldom as possible.
pub(super) fn find(wire: Wire, answer: &Document, current: &Node, sent: &[&Node]) -> Option<(Node, usize)> {
    let fits = |echo: Node| {
        let pieces = messages(wire, answer, &echo).ok().filter(|pieces| !pieces.is_empty())?;
        pieces.iter().eq(sent.iter().copied().take(pieces.len())).then_some((echo, pieces.len()))
    };
    let options = |key: &'static str, values: Vec<Node>| {
        [Node::default()].into_iter().chain(values).map(move |value| map! { key => value })
    };
    let words = |words: &[&str]| words.iter().map(|word| Node::from(*word)).collect();
    let mut forms = vec![added_by_helper(sent)];
    for (key, values) in [
        ("reasoning", vec![false.into()]),
        ("text", words(&TEXT_FORMS)),
        ("arguments", words(&ARGUMENT_FORMS)),
        ("chunks", Vec::from_iter((answer.chunks.len() > 1).then(|| true.into()))),
    ] {
        let changes = options(key, values);
        forms = changes.flat_map(|change| forms.iter().map(move |form| form.clone().changed_by(&change))).collect();
    }
    fits(current.clone()).or_else(|| {
        let updated = current.clone().changed_by(&added_by_helper(sent));
        [updated].into_iter().chain(forms).find_map(|form| fits(with_changes(wire, answer, form, sent)?))
    })
}

/// `echo` with the members that the client added to the answer, and those that it left out.
fn with_changes(wire: Wire, answer: &Document, mut echo: Node, sent: &[&Node]) -> Option<Node> {
    let objects = |mut piece: Node| {
        let mut all = Vec::new();
        visit_objects(&mut piece, &mut |level, object| all.push((level, object.clone())));
        all
    };
    for (made, sent) in messages(wire, answer, &echo).ok()?.into_iter().zip(sent) {
        let sent = objects((*sent).clone());
        let made = objects(made);
        for level in ["message", "part", "call"] {
            let of_level =
                |all: &[(&str, Node)]| Vec::from_iter(all.iter().filter(|it| it.0 == level).map(|it| it.1.clone()));
            for (made, sent) in of_level(&made).iter().zip(of_level(&sent)) {
                for (key, value) in made.changes_to(&sent).members() {
                    let is_blank = |node: &Node| node.is_empty() || node.is("");
                    let is_added_or_removed = value.is_null() || made.get(key).is_none();
                    if is_added_or_removed
                        && (!SAID.contains(&key.as_str()) || (is_blank(value) && is_blank(&made[key])))
                    {
                        echo.entry(level).set(key, value);
                    }
                }
            }
        }
    }
    for level in ["message", "part", "call"] {
        echo.get_mut(level).into_iter().for_each(|changes| changes.members_mut().sort_by(|a, b| a.0.cmp(&b.0)));
    }
    Some(echo)
}
