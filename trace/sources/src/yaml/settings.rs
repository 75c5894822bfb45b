//! What a request has beside its conversation. Each setting holds until a later step gives it again.

use bytes::Bytes;
use rollbook_core::json::quote;
use rollbook_core::wire::Wire;
use rollbook_core::wire::gemini::{Delivery, Route};

use super::message;
use super::node::{Checked, Node, map};
use super::part::{self, Position};
use crate::exchanges::{ID_FIELDS, Members};

/// The keys of a step that last, in the order in which they are written.
pub(super) const KEYS: [&str; 10] =
    ["api", "provider", "model", "stream", "options", "system", "tools", "own_ids", "echo", "response"];
pub(super) const PREVIOUS: &str = "previous_response_id";

/// The member of a request that holds its system prompt, if it has one for that.
fn system_member(wire: Wire) -> Option<&'static str> {
    match wire {
        Wire::Responses => Some("instructions"),
        Wire::Messages => Some("system"),
        Wire::Gemini => Some("systemInstruction"),
        _ => None,
    }
}

/// Whether a member holds an id that its client made up for this run. A replay does not compare such a member.
fn is_noise(name: &str, value: &Node) -> bool {
    let is_random = |word: &str| word.len() >= 12 && word.bytes().any(|byte| byte.is_ascii_digit());
    ID_FIELDS.contains(&name) && value.to_json().split(|it: char| !it.is_ascii_hexdigit() && it != '-').any(is_random)
}

/// The settings of a request. A system prompt among its `pieces` is taken from there.
pub(super) fn of_request(members: &Members<'_>, route: Option<&Route>, pieces: &mut Vec<&str>) -> Option<Node> {
    let wire = members.wire;
    let mut options = Node::empty_map();
    for (name, value) in members.all.iter().filter(|(name, _)| *name != wire.conversation() && *name != PREVIOUS) {
        options.set(name, Node::from_json(value.get().as_bytes())?);
    }
    options.retain_members(|name, value| !value.is_null() && !is_noise(name, value));
    let mut settings = Node::empty_map();
    if let Some(route) = route {
        settings.set("model", route.model.as_str());
        match route.delivery {
            Delivery::Document => {}
            Delivery::Events => settings.set("stream", true),
            Delivery::Array => settings.set("stream", "array"),
        }
    } else {
        move_if(&mut options, &mut settings, "model", |model| model.text().is_some());
        move_if(&mut options, &mut settings, "stream", |stream| stream.require_flag("").is_ok());
    }
    let tools = shorten_tools(wire, &options["tools"]);
    if expand_tools(wire, &tools).is_ok_and(|tools| tools == options["tools"]) {
        options.take("tools");
        settings.set("tools", tools);
    }
    settings.set_unless_empty("system", take_system(wire, &mut options, pieces));
    settings.set_unless_empty("options", options);
    Some(settings)
}

fn move_if(from: &mut Node, to: &mut Node, key: &str, holds: impl Fn(&Node) -> bool) {
    if holds(&from[key]) {
        to.set(key, from.take(key));
    }
}

fn take_system(wire: Wire, options: &mut Node, pieces: &mut Vec<&str>) -> Node {
    let shorten = |piece: &Node| {
        let mut entries = Vec::new();
        message::shorten(wire, piece, &mut entries);
        entries.pop().unwrap_or_default()
    };
    if let Some(member) = system_member(wire).filter(|member| options.get(member).is_some()) {
        let given = &options[member];
        let candidates = match wire {
            Wire::Gemini => vec![given["parts"].first()["text"].clone(), shorten(given)],
            _ => vec![part::shorten_content(wire, Position::Input, given)],
        };
        let stands_for_it = |short: &Node| matches!(expand_system(wire, short), Ok(System::Member(it)) if it == *given);
        let short = candidates.into_iter().filter(|short| !short.is_empty()).find(stands_for_it);
        return short.inspect(|_| drop(options.take(member))).unwrap_or_default();
    }
    let first = pieces.first().filter(|_| matches!(wire, Wire::Chat | Wire::Responses));
    let first = first.and_then(|piece| Node::from_json(piece.as_bytes()));
    let Some(mut first) = first.filter(|first| first["role"].is("system") || first["role"].is("developer")) else {
        return Node::default();
    };
    pieces.remove(0);
    message::tidy(wire, &mut first, true);
    let entry = shorten(&first);
    let is_plain = wire == Wire::Chat && entry.members().len() == 1 && entry["system"].text().is_some();
    if is_plain { entry["system"].clone() } else { entry }
}

enum System {
    Member(Node),
    FirstMessage(Node),
}

fn expand_system(wire: Wire, short: &Node) -> Checked<System> {
    if short.is_map() && wire != Wire::Messages {
        let message = message::expand(wire, std::slice::from_ref(short))?.pop().unwrap_or_default();
        return Ok(if wire == Wire::Gemini { System::Member(message) } else { System::FirstMessage(message) });
    }
    let content = part::content(wire, Position::Input, short, "`system`")?;
    Ok(match wire {
        Wire::Chat => System::FirstMessage(map! { "role" => "system", "content" => content }),
        Wire::Gemini if content.is_list() => System::Member(map! { "parts" => content }),
        Wire::Gemini => System::Member(map! { "parts" => vec![map! { "text" => content }] }),
        _ => System::Member(content),
    })
}

/// On OpenAI's APIs, a tool with no `type` is a function.
fn expand_tools(wire: Wire, short: &Node) -> Checked<Node> {
    let expand = |tool: &Node| match wire {
        _ if !tool.is_map() => tool.mistake("a tool must be a map, with a `name`"),
        Wire::Messages | Wire::Gemini => Ok(tool.clone()),
        _ if tool.get("type").is_some() => Ok(tool.clone()),
        _ if tool.get("name").is_none() => tool.mistake("a tool needs a `name`"),
        Wire::Chat => Ok(map! { "type" => "function", "function" => tool }),
        _ => Ok([map! { "type" => "function" }.members(), tool.members()].concat().into()),
    };
    Ok(short.require_list("`tools`")?.iter().map(expand).collect::<Checked<Vec<_>>>()?.into())
}

fn shorten_tools(wire: Wire, tools: &Node) -> Node {
    let mut tools = tools.clone();
    for tool in tools.elements_mut().iter_mut().filter(|tool| tool["type"].is("function")) {
        if wire == Wire::Responses {
            tool.take("type");
        } else if wire == Wire::Chat && tool.members().len() == 2 {
            *tool = tool.take("function");
        }
    }
    tools
}

/// The settings in force after `step`. Options are changed one by one, and any other setting as a whole.
pub(super) fn apply(settings: &mut Node, step: &Node) -> Checked<()> {
    for (key, value) in step.members().iter().filter(|(key, _)| KEYS.contains(&key.as_str())) {
        let value = match key.as_str() {
            "options" if !value.is_null() => settings.take(key).changed_by(value.require_map("`options`")?),
            _ => value.clone(),
        };
        if value.is_null() { drop(settings.take(key)) } else { settings.set(key, value) }
    }
    Ok(())
}

/// Writes into `step` those of `keys` that [`apply`] needs to make `new` of `old`.
pub(super) fn write_changes(old: &Node, new: &Node, keys: &[&str], step: &mut Node) {
    // The order of a schema's keys reaches the model, and decides whether the provider's cache is hit.
    for key in keys.iter().filter(|key| old[**key].to_json() != new[**key].to_json()) {
        match *key {
            "options" if !new[*key].is_null() => step.set_unless_empty(key, old[*key].changes_to(&new[*key])),
            _ => step.set(key, &new[*key]),
        }
    }
}

pub(super) fn is_streamed(settings: &Node) -> bool {
    settings["stream"].is_true()
}

/// What Gemini's URL says of a request.
pub(super) fn route(wire: Wire, settings: &Node) -> Checked<Option<Route>> {
    let delivery = match &settings["stream"] {
        stream if stream.is("array") && wire == Wire::Gemini => Delivery::Array,
        _ if settings.optional("stream", Node::require_flag)? == Some(true) => Delivery::Events,
        _ => Delivery::Document,
    };
    let model = settings.optional("model", Node::require_text)?.unwrap_or_default();
    Ok((wire == Wire::Gemini).then(|| Route { model: model.into(), delivery }))
}

/// What a request's conversation is.
pub(super) enum Conversation<'a> {
    /// The JSON of each message.
    Messages(&'a [Bytes]),
    /// One prompt, which the Responses API takes in place of a list.
    Text(&'a str),
}

pub(super) fn body(
    wire: Wire,
    settings: &Node,
    previous: Option<&str>,
    conversation: &Conversation<'_>,
) -> Checked<Vec<u8>> {
    let mut head = Node::empty_map();
    if wire != Wire::Gemini {
        head.set_unless_empty(
            "model",
            settings.optional("model", Node::require_text)?.map(Node::from).unwrap_or_default(),
        );
        head.set_unless_empty("stream", &settings["stream"]);
    }
    if let Some(misplaced) = settings["options"].get(wire.conversation()) {
        return misplaced.mistake("the conversation is no option; it goes under `send`");
    }
    head = head
        .changed_by(&settings["options"])
        .changed_by(&map! { PREVIOUS => previous.map(Node::from).unwrap_or_default() });
    if let Some(tools) = settings.get("tools") {
        head.set("tools", expand_tools(wire, tools)?);
    }
    let mut first = None;
    match settings.get("system").map(|short| expand_system(wire, short)).transpose()? {
        Some(System::Member(system)) => head.set(system_member(wire).unwrap_or_default(), system),
        Some(System::FirstMessage(message)) => first = Some(Bytes::from(message.to_json())),
        None => {}
    }
    head.set(wire.conversation(), Node::default());
    let head = head.to_json();
    let head = head.strip_suffix("null}").unwrap_or(&head);
    Ok(match conversation {
        Conversation::Text(text) => format!("{head}{}}}", quote(text)).into_bytes(),
        Conversation::Messages(pieces) => {
            let pieces: Vec<_> = first.iter().chain(*pieces).collect();
            rollbook_core::wire::body(format!("{head}[").as_bytes(), &pieces, ",", b"]}")
        }
    })
}
