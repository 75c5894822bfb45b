//! What providers refuse. The refusals are the rows in `table.rs`; this module runs them.
//!
//! | To check | Call | Used by |
//! | --- | --- | --- |
//! | One item, whatever surrounds it | [`unsendable`] | the rule `item-is-sendable`, forks |
//! | Consecutive pieces of a request | [`Wire::refusal`] | [`Checker`] |
//! | Each request of a thread | [`Checker`] | the fake provider, `serve --script`, `replay` |
//!
//! The Responses encoder leaves out reasoning and unknown items that a `message` row refuses. A new row that refuses
//! such an item therefore changes requests, and needs a new behaviour version.

mod checker;
mod table;

use std::collections::HashSet;
use std::fmt;

use bytes::Bytes;

use self::checker::Call;
pub use self::checker::{Checker, Refusal};
use self::table::TABLE;
use super::{Wire, translate};
use crate::event::ItemKind;
use crate::items::kind_of;
use crate::json::Object;

struct Row {
    wires: &'static [Wire],
    test: Test,
}

/// Declares each kind of [`Test`] with the constructor of its rows.
macro_rules! tests {
    ($($(#[$doc:meta])* $constructor:ident => $variant:ident($($field:ident: $kind:ty),+);)+) => {
        enum Test {
            $($(#[$doc])* $variant($($kind),+),)+
        }

        impl Row {
            $(const fn $constructor(wires: &'static [Wire], $($field: $kind),+) -> Self {
                Self { wires, test: Test::$variant($($field),+) }
            })+
        }
    };
}

tests! {
    /// A Responses item. The prefilter must be true of the stored text of every item that the test refuses.
    item => Item(prefilter: fn(&Stored<'_>) -> bool, test: fn(&Text<'_>) -> Option<String>);
    /// An output's call id, and the latest earlier call with that id.
    output => Output(test: fn(&str, Option<&Call>) -> Option<String>);
    /// A call, at the end of the conversation.
    call => Call(test: fn(&Call) -> Option<String>);
    /// The text of one element of the conversation, as it is sent.
    piece => Piece(test: fn(&Text<'_>) -> Option<String>);
    /// The same element once it is parsed.
    message => Message(test: fn(&Message<'_>) -> Option<String>);
    /// Each content block of an Anthropic message, or each tool call of a chat message.
    block => Block(test: fn(&Block<'_>) -> Option<String>);
    /// The state after a message's last block.
    message_end => MessageEnd(test: fn(&History) -> Option<String>);
}

/// The first message that `$run` gives, among the tests of `$wire` that match the pattern.
macro_rules! first_refusal {
    ($wire:expr, $test:pat => $run:expr) => {
        $crate::wire::refusal::tests_of($wire).find_map(|test| if let $test = test { $run } else { None })
    };
}
use first_refusal;

/// The tests of `wire`. With no wire, the tests that hold on every wire.
fn tests_of(wire: Option<Wire>) -> impl Iterator<Item = &'static Test> {
    let applies = move |row: &&Row| wire.map_or(row.wires == Wire::ALL, |wire| row.wires.contains(&wire));
    TABLE.iter().filter(applies).map(|row| &row.test)
}

/// An item as an agent's file stores it, which may be in that agent's own shape.
pub struct Stored<'a> {
    pub json: &'a [u8],
    pub is_call: bool,
}

struct Text<'a> {
    json: &'a [u8],
    object: Option<Object<'a>>,
}

impl<'a> Text<'a> {
    fn parse(json: &'a [u8]) -> Self {
        Self { json, object: Object::parse(json) }
    }
}

struct Message<'a> {
    object: &'a Object<'a>,
    role: &'a str,
    /// What the object is, if it is a Responses item.
    kind: ItemKind,
    /// The objects in its `content`.
    parts: &'a [Object<'a>],
    history: &'a History,
}

impl fmt::Display for Message<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a message with the role `{}`", self.role)
    }
}

struct Block<'a> {
    object: &'a Object<'a>,
    role: &'a str,
    kind: &'a str,
    /// The id of the call that the block makes or answers.
    id: String,
    /// Whether the block is part of a tool result's content.
    is_nested: bool,
    history: &'a History,
}

impl Block<'_> {
    fn is_result(&self) -> bool {
        self.kind == "tool_result" && !self.is_nested
    }
}

/// What a provider remembers as it reads one message after another.
#[derive(Default)]
struct History {
    /// The calls of earlier messages that have no result yet.
    open_calls: Vec<String>,
    /// The calls of the current message so far.
    new_calls: Vec<String>,
    /// The ids of all calls so far.
    call_ids: HashSet<String>,
    /// The cache marks so far, including that of the current block.
    cache_marks: usize,
    /// Whether the current message has had a block that is not a tool result.
    has_other_content: bool,
}

impl History {
    fn read_message(&mut self, wire: Wire, object: &Object<'_>) -> Option<String> {
        let role = &object.str("role").unwrap_or_default();
        let parts = translate::parts(object);
        let message = Message { object, role, kind: kind_of(object), parts: &parts, history: self };
        if let Some(reason) = first_refusal!(Some(wire), Test::Message(test) => test(&message)) {
            return Some(reason);
        }
        let blocks = match wire {
            Wire::Responses | Wire::Gemini => Vec::new(),
            Wire::Chat if role == "tool" => {
                self.close_call(&object.str("tool_call_id").unwrap_or_default());
                Vec::new()
            }
            Wire::Chat => object.array("tool_calls").into_iter().map(|it| Object::of(it).unwrap_or_default()).collect(),
            Wire::Messages => parts,
        };
        self.has_other_content = false;
        let refusal = blocks.iter().find_map(|block| self.read_block(wire, role, block, false));
        let refusal = refusal.or_else(|| first_refusal!(Some(wire), Test::MessageEnd(test) => test(self)));
        self.open_calls.append(&mut self.new_calls);
        refusal
    }

    fn read_block(&mut self, wire: Wire, role: &str, object: &Object<'_>, is_nested: bool) -> Option<String> {
        let kind = if wire == Wire::Chat { "tool_use".into() } else { object.str("type").unwrap_or_default() };
        let id = object.string(if kind == "tool_result" { "tool_use_id" } else { "id" }).unwrap_or_default();
        self.cache_marks += usize::from(object.get("cache_control").is_some());
        let block = Block { object, role, kind: &kind, id, is_nested, history: self };
        if let Some(reason) = first_refusal!(Some(wire), Test::Block(test) => test(&block)) {
            return Some(reason);
        }
        let is_result = block.is_result();
        let id = block.id;
        if is_result {
            self.close_call(&id);
            return translate::parts(object).iter().find_map(|part| self.read_block(wire, role, part, true));
        }
        self.has_other_content |= !is_nested;
        if kind == "tool_use" {
            self.call_ids.insert(id.clone());
            self.new_calls.push(id);
        }
        None
    }

    fn close_call(&mut self, id: &str) {
        self.open_calls.retain(|open| open != id);
    }
}

impl Wire {
    /// Why a provider would refuse these consecutive pieces. No call may be open before the first of them.
    ///
    /// This covers the wire format's own rules of order, roles, ids and content. A [`Checker`] also checks each item,
    /// and that each call has an output.
    pub fn refusal(self, pieces: &[Bytes]) -> Option<String> {
        let mut history = History::default();
        pieces.iter().map(|piece| Text::parse(piece)).find_map(|piece| {
            first_refusal!(Some(self), Test::Piece(test) => test(&piece))
                .or_else(|| history.read_message(self, piece.object.as_ref()?))
        })
    }

    /// Whether a provider would refuse `message` as the first of a conversation.
    pub(super) fn refuses_message(self, message: &Object<'_>) -> bool {
        History::default().read_message(self, message).is_some()
    }
}

/// Why every provider would refuse this Responses item, whatever surrounds it.
pub fn unsendable(json: &[u8]) -> Option<String> {
    item_refusal(None, json)
}

fn item_refusal(wire: Option<Wire>, json: &[u8]) -> Option<String> {
    let item = Text::parse(json);
    first_refusal!(wire, Test::Item(_, test) => test(&item))
}

impl Stored<'_> {
    /// A fast prefilter for [`unsendable`]. If it is false, the item need not be converted and checked.
    pub fn may_be_unsendable(&self) -> bool {
        tests_of(None).any(|test| matches!(test, Test::Item(prefilter, _) if prefilter(self)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_prefilter_passes_no_unsendable_item_however_it_is_spelled() {
        let is_suspect = |json: &[u8]| Stored { json, is_call: false }.may_be_unsendable();
        let parts = [
            r#""text":"\ud800""#,
            r#""text":"\uDC00""#,
            r#""image_url":"data:,""#,
            r#""\u0069mage_url":"data:,""#,
            r#""image\u005Furl":"data:,""#,
            r#""image_\u0075rl":"data:,""#,
        ];
        for item in parts.map(|part| format!(r#"{{"content":[{{{part}}}]}}"#)) {
            assert!(unsendable(item.as_bytes()).is_some() && is_suspect(item.as_bytes()), "{item}");
        }
        assert!(!is_suspect(br#"{"content":[{"text":"an image, \u001b[0m"}]}"#));
    }
}
