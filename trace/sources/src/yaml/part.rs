//! The short forms of a text, a call, a result and reasoning, which are the same for every API.
//!
//! [`expand`] defines what a short form means. [`shorten`] only guesses one, and keeps it if it expands to what it was
//! given. So nothing is lost: what has no short form is written under `raw`.

use rollbook_core::wire::Wire;

use super::node::{Checked, Node, map, suggestion};

const KINDS: [&str; 5] = ["text", "call", "result", "reasoning", "raw"];

/// Where a part stands, which decides its form on the wire.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Position {
    /// In a message of the user or the system.
    Input,
    /// In a message of the model that the client sends.
    History,
    /// In a response. On the Responses API it is then a whole item.
    Answer,
}

pub(super) fn expand(wire: Wire, position: Position, short: &Node) -> Checked<Node> {
    if !short.is_map() {
        return Ok(text(wire, position, short.require_text("a text")?, &Node::default(), &Node::default()));
    }
    let with = short["with"].require_map("`with`")?;
    match kind_of(short, &KINDS)? {
        "text" => {
            short.require_keys("a text", &["text", "with", "item"])?;
            Ok(text(wire, position, short["text"].require_text("`text`")?, with, short["item"].require_map("`item`")?))
        }
        "call" => Ok(call(wire, position, short)?.changed_by(with)),
        "result" => Ok(result(wire, short)?.changed_by(with)),
        "reasoning" => {
            short.require_keys("reasoning", &["reasoning", "with"])?;
            Ok(reasoning(wire, short["reasoning"].require_text("`reasoning`")?).changed_by(with))
        }
        _ => match &short.require_keys("a raw entry", &["raw"])?["raw"] {
            raw if raw.is_map() => Ok(raw.clone()),
            raw => raw.mistake("`raw` must be a map, in the API's own form"),
        },
    }
}

/// Which of `kinds` an entry is.
pub(super) fn kind_of(entry: &Node, kinds: &[&'static str]) -> Checked<&'static str> {
    if let Some(kind) = kinds.iter().find(|kind| entry.get(kind).is_some()) {
        return Ok(kind);
    }
    let details = ["id", "name", "arguments", "spaced", "error", "with", "item"];
    match entry.members().iter().find(|(key, _)| !details.contains(&key.as_str())) {
        Some((key, value)) => value.mistake(format!("`{key}` is no kind of entry here; {}", suggestion(key, kinds))),
        None => entry.mistake(format!("this entry needs one of the keys {}", kinds.join(", "))),
    }
}

fn text(wire: Wire, position: Position, text: &str, with: &Node, item: &Node) -> Node {
    let part = match (wire, position) {
        (Wire::Gemini, _) => map! { "text" => text },
        (Wire::Responses, Position::Input) => map! { "type" => "input_text", "text" => text },
        (Wire::Responses, _) => map! { "type" => "output_text", "text" => text, "annotations" => Node::empty_list() },
        _ => map! { "type" => "text", "text" => text },
    };
    let part = part.changed_by(with);
    if (wire, position) != (Wire::Responses, Position::Answer) {
        return part;
    }
    map! { "type" => "message", "status" => "completed", "role" => "assistant", "content" => vec![part] }
        .changed_by(item)
}

fn required_id(wire: Wire, short: &Node, what: &str) -> Checked<Node> {
    match short.optional("id", Node::require_text)? {
        Some(id) => Ok(id.into()),
        None if wire == Wire::Gemini => Ok(Node::default()),
        None => short.mistake(format!("{what} needs an `id`, such as call_1, which ties a result to its call")),
    }
}

fn call(wire: Wire, position: Position, short: &Node) -> Checked<Node> {
    short.require_keys("a call", &["call", "id", "arguments", "spaced", "with"])?;
    let name = short["call"].require_text("`call`")?;
    let id = required_id(wire, short, "a call")?;
    let given = &short["arguments"];
    if matches!(wire, Wire::Messages | Wire::Gemini) {
        let Some(input) = given.text().map_or(Some(given.clone()), |json| Node::from_json(json.as_bytes())) else {
            return given.mistake("on this API, `arguments` must be a map or valid JSON");
        };
        input.require_map("`arguments`").or_else(|mistake| given.mistake(mistake.message))?;
        let input = if input.is_null() { Node::empty_map() } else { input };
        return Ok(match wire {
            Wire::Gemini => {
                map! { "functionCall" => map! { "name" => name, "args" => input }.changed_by(&map! { "id" => id }) }
            }
            _ => map! { "type" => "tool_use", "id" => id, "name" => name, "input" => input },
        });
    }
    let arguments = match short.optional("spaced", Node::require_flag)? {
        _ if given.is_null() => "{}".into(),
        _ if !given.is_map() => given.require_text("`arguments`")?.into(),
        Some(true) => given.to_spaced_json(),
        _ => given.to_json(),
    };
    if wire == Wire::Chat {
        return Ok(
            map! { "id" => id, "type" => "function", "function" => map! { "name" => name, "arguments" => arguments } },
        );
    }
    let mut item = map! { "type" => "function_call", "call_id" => id, "name" => name, "arguments" => arguments };
    if position == Position::Answer {
        item.set("status", "completed");
    }
    Ok(item)
}

fn result(wire: Wire, short: &Node) -> Checked<Node> {
    let keys: &[&str] = match wire {
        Wire::Messages => &["result", "id", "error", "with"],
        Wire::Gemini => &["result", "name", "id", "with"],
        _ => &["result", "id", "with"],
    };
    short.require_keys("a result on this API", keys)?;
    let id = required_id(wire, short, "a result")?;
    let given = &short["result"];
    if wire == Wire::Gemini {
        let Some(name) = short.optional("name", Node::require_text)? else {
            return short.mistake("on this API, a result needs the `name` of its function");
        };
        let function = map! { "name" => name, "response" => given.require_map("on this API, `result`")? };
        return Ok(map! { "functionResponse" => function.changed_by(&map! { "id" => id }) });
    }
    let content = content(wire, Position::Input, given, "`result`")?;
    Ok(match wire {
        Wire::Chat => map! { "role" => "tool", "tool_call_id" => id, "content" => content },
        Wire::Responses => map! { "type" => "function_call_output", "call_id" => id, "output" => content },
        _ => {
            let is_error = short.optional("error", Node::require_flag)?.map(Node::from).unwrap_or_default();
            map! { "type" => "tool_result", "tool_use_id" => id, "content" => content }
                .changed_by(&map! { "is_error" => is_error })
        }
    })
}

fn reasoning(wire: Wire, text: &str) -> Node {
    match wire {
        Wire::Messages => map! { "type" => "thinking", "thinking" => text },
        Wire::Gemini => map! { "text" => text, "thought" => true },
        Wire::Responses => {
            let summary = (!text.is_empty()).then(|| map! { "type" => "summary_text", "text" => text });
            map! { "type" => "reasoning", "summary" => Vec::from_iter(summary) }
        }
        // A chat message has a member for it, which `answer` fills from this.
        _ => map! { "type" => "reasoning", "field" => "reasoning_content", "text" => text },
    }
}

/// A text as it is, or each part of a list.
pub(super) fn content(wire: Wire, position: Position, short: &Node, what: &str) -> Checked<Node> {
    if !short.is_list() {
        return Ok(short.require_text(what)?.into());
    }
    Ok(short.elements().iter().map(|part| expand(wire, position, part)).collect::<Checked<Vec<_>>>()?.into())
}

pub(super) fn shorten_content(wire: Wire, position: Position, content: &Node) -> Node {
    if !content.is_list() {
        return content.clone();
    }
    content.elements().iter().map(|part| shorten(wire, position, part)).collect::<Vec<_>>().into()
}

pub(super) fn shorten(wire: Wire, position: Position, native: &Node) -> Node {
    let expanded = |short: &Node| expand(wire, position, short).ok();
    let short = guess(wire, position, native).and_then(|mut short| {
        let plain = expanded(&short)?;
        if (wire, position) == (Wire::Responses, Position::Answer) && short.get("text").is_some() {
            short.set_unless_empty("with", plain["content"].first().changes_to(native["content"].first()));
            short.set_unless_empty("item", expanded(&short)?.changes_to(native));
        } else {
            short.set_unless_empty("with", plain.changes_to(native));
        }
        // An edit of the short form would have no effect if its content were overridden.
        let overrides = ["content", "output", "function", "functionCall", "functionResponse", "summary"];
        let is_overridden =
            overrides.iter().any(|key| short["with"].get(key).is_some() || short["item"].get(key).is_some());
        (!is_overridden && expanded(&short)? == *native).then_some(short)
    });
    match short {
        Some(short) if position != Position::Answer && short.members().len() == 1 && short.get("text").is_some() => {
            short["text"].clone()
        }
        short => short.unwrap_or_else(|| map! { "raw" => native }),
    }
}

fn guess(wire: Wire, position: Position, native: &Node) -> Option<Node> {
    let text_of = |kind: &str, text: &Node| Some(map! { kind => text.text()? });
    if wire == Wire::Gemini {
        let without_nulls = |short: Node| Some(Node::empty_map().changed_by(&short));
        return match (native.get("functionCall"), native.get("functionResponse")) {
            (Some(call), _) => {
                without_nulls(map! { "call" => &call["name"], "id" => &call["id"], "arguments" => &call["args"] })
            }
            (_, Some(it)) => {
                without_nulls(map! { "result" => &it["response"], "name" => &it["name"], "id" => &it["id"] })
            }
            _ => text_of(if native["thought"].is_true() { "reasoning" } else { "text" }, &native["text"]),
        };
    }
    let result = |content: &str, id: &str| {
        map! { "result" => shorten_content(wire, Position::Input, &native[content]), "id" => &native[id] }
    };
    match native["type"].text().or(native["role"].text())? {
        "text" | "input_text" | "output_text" => text_of("text", &native["text"]),
        "message" if position == Position::Answer => text_of("text", &native["content"].first()["text"]),
        "thinking" => text_of("reasoning", &native["thinking"]),
        "reasoning" if wire == Wire::Chat => text_of("reasoning", &native["text"]),
        "reasoning" => Some(map! { "reasoning" => native["summary"].first()["text"].text().unwrap_or_default() }),
        "function" => guess_call(&native["function"], &native["id"]),
        "function_call" => guess_call(native, &native["call_id"]),
        "tool_use" => Some(map! { "call" => &native["name"], "id" => &native["id"], "arguments" => &native["input"] }),
        "tool" => Some(result("content", "tool_call_id")),
        "function_call_output" => Some(result("output", "call_id")),
        "tool_result" => Some(result("content", "tool_use_id").changed_by(&map! { "error" => &native["is_error"] })),
        _ => None,
    }
}

/// Arguments are a text on OpenAI's APIs. They are shown as a map only where that lets lines be read as lines.
fn guess_call(function: &Node, id: &Node) -> Option<Node> {
    let json = function["arguments"].text()?;
    let mut short = map! { "call" => &function["name"], "id" => id, "arguments" => json };
    match Node::from_json(json.as_bytes()).filter(|arguments| arguments.is_map() && json.contains("\\n")) {
        Some(arguments) if arguments.to_json() == json => short.set("arguments", arguments),
        Some(arguments) if arguments.to_spaced_json() == json => {
            short.set("arguments", arguments);
            short.set("spaced", true);
        }
        _ => {}
    }
    Some(short)
}
