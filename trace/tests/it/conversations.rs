//! Items and requests for the tests of the wires to work on.

use bytes::Bytes;
use rollbook_core::wire::{self, Prompt, ToolSpec, Wire};
use rollbook_trace::event::{Item, ItemKind, Origin, Role};
use rollbook_trace::{CallId, Content, Payload, ToolCall};
use serde_json::Value;

use crate::support::*;

pub(crate) const PNG: &str = "data:image/png;base64,AAAA";
pub(crate) const MODEL: Origin = Origin::Model(INFERENCE);

pub(crate) fn user(text: &str) -> Item {
    Item::message(Role::User, Origin::User, text, &[])
}

pub(crate) fn assistant(text: &str) -> Item {
    Item::message(Role::Assistant, MODEL, text, &[])
}

pub(crate) fn call(id: &str, name: &str, arguments: &str) -> Item {
    Item::call(MODEL, &ToolCall::new(id, name, arguments))
}

pub(crate) fn result(id: &str, text: &str, images: &[String]) -> Item {
    Item::result(CallId::default(), &ToolCall::new(id, "", ""), text, images)
}

pub(crate) fn bytes_of(pieces: &[Payload]) -> Vec<Bytes> {
    pieces.iter().map(|piece| piece.bytes().unwrap().clone()).collect()
}

pub(crate) fn body(wire: Wire, prompt: &Prompt<'_>, items: &[Item]) -> Vec<u8> {
    let (head, tail) = wire.envelope(prompt);
    wire::body(head.bytes().unwrap(), &bytes_of(&wire.encode_as(prompt.revision, items)), ",", tail.bytes().unwrap())
}

pub(crate) fn request(wire: Wire, prompt: &Prompt<'_>, items: &[Item]) -> Value {
    serde_json::from_slice(&body(wire, prompt, items)).unwrap()
}

/// The conversation that carries `items`, which the wire's own rules must accept.
#[track_caller]
pub(crate) fn encoded(wire: Wire, items: &[Item]) -> Value {
    let pieces = wire.encode(items);
    assert_eq!(wire.refusal(&bytes_of(&pieces)), None);
    pieces.iter().map(json_of).collect()
}

#[track_caller]
pub(crate) fn assert_refused(wire: Wire, messages: &[Value], words: &str) {
    let pieces: Vec<_> = messages.iter().map(|message| Bytes::from(message.to_string())).collect();
    let refusal = wire.refusal(&pieces).unwrap_or_default();
    assert!(refusal.contains(words), "{messages:?} got {refusal:?}");
}

/// Each item in a few words.
pub(crate) fn outline(items: &[Item]) -> Vec<String> {
    let line = |item: &Item| match Content::parse(item.json.bytes().unwrap()) {
        Content { call: Some(call), .. } => format!("{} {} {}", call.call_id, call.name, call.input),
        Content { kind: ItemKind::Reasoning, text, .. } => format!("({text})"),
        Content { kind: ItemKind::Other(kind), .. } => format!("<{kind}>"),
        Content { text, .. } => text,
    };
    items.iter().map(line).collect()
}

pub(crate) fn tools() -> [ToolSpec; 2] {
    let tool = |name: &str, parameters| ToolSpec { name: name.into(), description: "d".into(), parameters };
    [tool("run", Some(r#"{"type":"object"}"#.into())), tool("patch", None)]
}
