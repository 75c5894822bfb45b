//! The parser of a fake provider's script.

#[allow(unreachable_pub, reason = "it is public in its own crate")]
#[path = "../../replay/src/fake/script.rs"]
mod source;

use rollbook_core::wire::{Reply, ReplyEnd};
use rollbook_trace::event::{Item, Origin, Role};
use rollbook_trace::{Content, ToolCall};

use self::source::{Part, Script};
use super::{WIRES, stream};

/// The input is a script.
pub(super) fn parse(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let text = text.trim_start_matches('\u{feff}');
    let parsed = text.parse::<Script>();
    if !text.contains('\r') {
        assert_eq!(format!("\u{feff}{}", text.replace('\n', "\r\n")).parse(), parsed, "with CRLF");
    }
    let script = match parsed {
        Ok(script) => script,
        Err(error) => {
            assert!((1..=text.lines().count().max(1)).contains(&error.line), "{error}");
            return false;
        }
    };
    if !text.contains('\r') {
        let twice: Script = format!("{text}\n---\n# Again.\n{text}").parse().unwrap();
        assert_eq!(twice.replies, [&script.replies[..], &script.replies].concat());
    }
    script.replies.iter().for_each(|reply| assert_arrives(&reply.parts));
    true
}

/// What a reply says and calls comes through each wire as it was written.
fn assert_arrives(parts: &[Part]) {
    let item = |(at, part): (usize, &Part)| match part {
        Part::Say(text) => Some(Item::message(Role::Assistant, Origin::Carried, text, &[])),
        Part::Call { name, arguments } => {
            Some(Item::call(Origin::Carried, &ToolCall::new(format!("call_{at}"), name, arguments)))
        }
        _ => None,
    };
    let gist = |items: &[Item]| -> (String, Vec<String>) {
        let contents = || items.iter().map(|item| Content::parse(item.json.bytes().unwrap()));
        (contents().map(|it| it.text).collect(), contents().filter_map(|it| Some(it.call?.name)).collect())
    };
    let items: Vec<_> = parts.iter().enumerate().filter_map(item).collect();
    for wire in WIRES {
        let body = wire.stream(&Reply { id: "r", items: &items, end: ReplyEnd::Completed(Default::default()) });
        assert_eq!(gist(&stream::decoded(wire, 200, [body.as_bytes()]).0.output), gist(&items), "{wire}");
    }
}
