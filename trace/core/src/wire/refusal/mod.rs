//! What providers refuse. The refusals are the rows in `table.rs`; this module runs them.
//!
//! | To check | Call | Used by |
//! | --- | --- | --- |
//! | One item, whatever surrounds it | [`unsendable`] | the rule `item-is-sendable`, forks |
//! | One stored item, for its vendor | [`Inspection`] | the same rule, `repair` |
//! | Consecutive pieces of a request | [`Wire::refusal`] | [`Checker`] |
//! | Each request of a thread | [`Checker`] | the fake provider, `serve --script`, `replay` |
//!
//! A row holds for every server of its wire formats, or for one [`Vendor`]. A vendor's rows apply only in a [`Checker`]
//! that was made for that vendor, since another server may accept the same request, or even demand it.
//!
//! The Responses encoder leaves out reasoning and unknown items that a `message` row for every server refuses. A new
//! row that refuses such an item therefore changes requests, and needs a new behaviour version.

mod alone;
mod binary;
mod checker;
mod history;
mod seal;
mod table;
mod vendor;

use std::fmt;

use bytes::Bytes;

pub use self::alone::{Inspection, all_unsendable};
pub use self::binary::is_cut_signature;
use self::checker::Call;
pub use self::checker::{Checker, Refusal};
use self::history::History;
pub use self::seal::Seal;
use self::table::TABLE;
pub use self::table::{MAX_ARGUMENT_CHARS, MAX_BODY_BYTES, MAX_CHAT_ID_CHARS, MAX_ID_CHARS, MAX_KEY_CHARS, id_prefix};
pub use self::vendor::Vendor;
use super::Wire;
use crate::event::ItemKind;
use crate::fault::Fault;
use crate::image;
use crate::json::Object;

struct Row {
    wires: &'static [Wire],
    /// The one provider that refuses this, if not every server does.
    vendor: Option<Vendor>,
    /// The kind of fault, if the test needs nothing but the item or block that it is shown.
    fault: Option<Fault>,
    test: Test,
}

impl Row {
    const fn by(self, vendor: Vendor) -> Self {
        Self { vendor: Some(vendor), ..self }
    }

    const fn is(self, fault: Fault) -> Self {
        Self { fault: Some(fault), ..self }
    }
}

/// Whose rows apply.
#[derive(Clone, Copy)]
struct Scope {
    /// With no wire, only the rows that hold on every wire apply.
    wire: Option<Wire>,
    vendor: Option<Vendor>,
}

/// Declares each kind of [`Test`] with the constructor of its rows.
macro_rules! tests {
    ($($(#[$doc:meta])* $constructor:ident => $variant:ident($($field:ident: $kind:ty),+);)+) => {
        enum Test {
            $($(#[$doc])* $variant($($kind),+),)+
        }

        impl Row {
            $(const fn $constructor(wires: &'static [Wire], $($field: $kind),+) -> Self {
                Self { wires, vendor: None, fault: None, test: Test::$variant($($field),+) }
            })+
        }
    };
}

tests! {
    /// The size of the whole body, in bytes. Such a refusal is HTTP 413.
    size => Size(test: fn(usize) -> Option<String>);
    /// The member of a request that has this name. The test is shown the request without its conversation.
    member => Member(name: &'static str, test: fn(&Object<'_>) -> Option<String>);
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
    /// The state after the last message. The test names the place that is at fault.
    end => End(test: fn(&History) -> Option<(Place, String)>);
}

/// The first message that `$run` gives, among the tests in `$scope` that match the pattern.
macro_rules! first_refusal {
    ($scope:expr, $test:pat => $run:expr) => {
        $crate::wire::refusal::tests_of($scope).find_map(|test| if let $test = test { $run } else { None })
    };
}
use first_refusal;

fn tests_of(scope: Scope) -> impl Iterator<Item = &'static Test> {
    rows_of(scope).map(|row| &row.test)
}

fn rows_of(Scope { wire, vendor }: Scope) -> impl Iterator<Item = &'static Row> {
    let is_of_wire = move |row: &&Row| wire.map_or(row.wires == Wire::ALL, |wire| row.wires.contains(&wire));
    let is_of_vendor = move |row: &&Row| row.vendor.is_none() || row.vendor == vendor;
    TABLE.iter().filter(is_of_vendor).filter(is_of_wire)
}

/// Where in a request a fault is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// In the size of the whole body.
    Body,
    /// In the member of this name, which is not the conversation.
    Member(&'static str),
    /// In the conversation's element at this index.
    Element(usize),
    /// In one content block of an Anthropic message, or in one tool call of a chat message.
    Block { element: usize, block: usize },
}

impl Place {
    /// The index of the conversation's element, if the fault is in one.
    pub fn element(self) -> Option<usize> {
        match self {
            Self::Body | Self::Member(_) => None,
            Self::Element(element) | Self::Block { element, .. } => Some(element),
        }
    }

    /// Its JSON path in a request on `wire`.
    pub fn path(self, wire: Wire) -> String {
        let blocks = if wire == Wire::Chat { "tool_calls" } else { "content" };
        match self {
            Self::Body => "the request".into(),
            Self::Member(name) => name.into(),
            Self::Element(element) => format!("{}[{element}]", wire.conversation()),
            Self::Block { element, block } => format!("{}[{element}].{blocks}[{block}]", wire.conversation()),
        }
    }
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
    /// What an image's bytes say. They are read only for a vendor's rows.
    image: Option<image::Header>,
    history: &'a History,
}

impl Block<'_> {
    fn is_result(&self) -> bool {
        self.kind == "tool_result" && !self.is_nested
    }
}

impl Wire {
    /// Why every server would refuse these consecutive pieces. No call may be open before the first of them.
    ///
    /// This covers the wire format's own rules of order, roles, ids and content. A [`Checker`] also checks each item,
    /// and that each call has an output.
    pub fn refusal(self, pieces: &[Bytes]) -> Option<String> {
        History::new(self, None).read(0, pieces).map(|(_, reason)| reason)
    }

    /// Whether every server would refuse `message` as the first of a conversation.
    pub(super) fn refuses_message(self, message: &Object<'_>) -> bool {
        History::new(self, None).read_message(0, message).is_some()
    }
}

/// Why every provider would refuse this Responses item, whatever surrounds it.
pub fn unsendable(json: &[u8]) -> Option<String> {
    item_refusal(EVERYWHERE, json)
}

const EVERYWHERE: Scope = Scope { wire: None, vendor: None };

fn item_refusal(scope: Scope, json: &[u8]) -> Option<String> {
    let item = Text::parse(json);
    first_refusal!(scope, Test::Item(_, test) => test(&item))
}

impl Stored<'_> {
    /// A fast prefilter for [`unsendable`]. If it is false, the item need not be converted and checked.
    pub fn may_be_unsendable(&self) -> bool {
        tests_of(EVERYWHERE).any(|test| matches!(test, Test::Item(prefilter, _) if prefilter(self)))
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
