//! The entries of `send`, and the elements of a request's conversation that they stand for.

use rollbook_core::wire::Wire;

use super::node::{Checked, Node, map};
use super::part::{self, Position};

const ROLES: [&str; 4] = ["user", "assistant", "system", "developer"];
pub(super) const REPEAT: &str = "repeat";
const KINDS: [&str; 9] = ["user", "assistant", "system", "developer", "result", "call", "reasoning", "raw", REPEAT];
/// The members whose elements are the API's own objects, and not a tool's data.
pub(super) const CONTAINERS: [&str; 5] = ["content", "tool_calls", "output", "summary", "parts"];

/// Removes what the model does not read and a replay does not compare: nulls and, unless they are kept, cache marks.
pub(super) fn tidy(wire: Wire, piece: &mut Node, keeps_cache_marks: bool) {
    piece.retain_members(|key, value| !value.is_null() && (keeps_cache_marks || key != "cache_control"));
    for (key, value) in piece.members_mut().iter_mut().filter(|_| wire != Wire::Gemini) {
        if CONTAINERS.contains(&key.as_str()) {
            value.elements_mut().iter_mut().for_each(|part| tidy(wire, part, keeps_cache_marks));
        }
    }
}

fn position_of(role: &str) -> Position {
    if role == "assistant" { Position::History } else { Position::Input }
}

/// The member of a message that holds its parts.
pub(super) fn parts_key(wire: Wire) -> &'static str {
    if wire == Wire::Gemini { "parts" } else { "content" }
}

/// Whether results are parts of a user's message, so that neighbouring ones share a message.
fn groups_results(wire: Wire) -> bool {
    matches!(wire, Wire::Messages | Wire::Gemini)
}

/// The messages that `entries` stand for. None of them may be a `repeat`.
pub(super) fn expand(wire: Wire, entries: &[Node]) -> Checked<Vec<Node>> {
    let mut pieces = Vec::<Node>::new();
    let mut follows_result = false;
    for entry in entries {
        let kind = part::kind_of(entry.require_map("an entry of `send`, such as `user: Hello`,")?, &KINDS)?;
        let piece = match kind {
            role if ROLES.contains(&role) => message(wire, role, entry)?,
            "call" | "reasoning" if wire != Wire::Responses => {
                return entry.mistake(format!("on this API, a {kind} is in the list of an `assistant` entry"));
            }
            REPEAT => return entry.mistake("only an entry of `send` can be a `repeat`"),
            _ => part::expand(wire, Position::History, entry)?,
        };
        let is_grouped = kind == "result" && groups_results(wire);
        match pieces.last_mut() {
            Some(last) if is_grouped && follows_result => last.entry(parts_key(wire)).push(piece),
            _ if is_grouped => pieces.push(map! { "role" => "user", parts_key(wire) => vec![piece] }),
            _ => pieces.push(piece),
        }
        follows_result = is_grouped;
    }
    Ok(pieces)
}

fn message(wire: Wire, role: &str, entry: &Node) -> Checked<Node> {
    entry.require_keys("a message", &[role, "with"])?;
    let content = part::content(wire, position_of(role), &entry[role], &format!("`{role}`"))?;
    let mut message = match wire {
        Wire::Gemini => {
            let parts = if content.is_list() { content } else { vec![map! { "text" => content }].into() };
            map! { "role" => if role == "assistant" { "model" } else { role }, "parts" => parts }
        }
        _ => map! { "role" => role, "content" => content },
    };
    let (calls, others): (Vec<_>, Vec<_>) =
        message["content"].elements().iter().cloned().partition(|it| it["type"].is("function"));
    if wire == Wire::Chat && !calls.is_empty() {
        let content = if let [only] = others.as_slice() { only["text"].clone() } else { others.into() };
        message.take("content");
        message.set_unless_empty("content", content);
        message.set("tool_calls", calls);
    }
    Ok(message.changed_by(entry["with"].require_map("`with`")?))
}

/// Adds the entries that stand for `piece`.
pub(super) fn shorten(wire: Wire, piece: &Node, entries: &mut Vec<Node>) {
    let stands_for_it =
        |short: &Vec<Node>| expand(wire, short).is_ok_and(|pieces| pieces == std::slice::from_ref(piece));
    let is_result = |entry: &Node| entry.get("result").is_some();
    let as_parts = || match groups_results(wire) {
        true if entries.last().is_some_and(is_result) => None,
        true => {
            let parts = part::shorten_content(wire, Position::Input, &piece[parts_key(wire)]);
            parts.elements().iter().all(is_result).then(|| parts.elements().to_vec())
        }
        false => {
            Some(vec![part::shorten(wire, Position::History, piece)]).filter(|short| short[0].get("raw").is_none())
        }
    };
    let as_message = || Some(vec![guess_message(wire, piece)?]).filter(stands_for_it);
    let short = as_parts().filter(stands_for_it).or_else(as_message);
    entries.extend(short.unwrap_or_else(|| vec![map! { "raw" => piece }]));
}

fn guess_message(wire: Wire, piece: &Node) -> Option<Node> {
    let role = piece["role"].text().map(|role| if role == "model" { "assistant" } else { role });
    let role = role.filter(|role| ROLES.contains(role))?;
    let mut content = part::shorten_content(wire, position_of(role), &piece[parts_key(wire)]);
    if wire == Wire::Gemini && content.elements().len() == 1 && content.first().text().is_some() {
        content = content.first().clone();
    }
    if wire == Wire::Chat && !piece["tool_calls"].is_empty() {
        let calls = piece["tool_calls"].elements().iter().map(|call| part::shorten(wire, Position::History, call));
        content = content.text().map(Node::from).into_iter().chain(calls).collect::<Vec<_>>().into();
    }
    let mut entry = map! { role => content };
    entry.set_unless_empty("with", message(wire, role, &entry).ok()?.changes_to(piece));
    Some(entry)
}
