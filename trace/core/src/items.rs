//! Writing and reading the OpenAI Responses items in which every conversation is kept.

use crate::event::{CallKind, Event, Item, ItemKind, Origin, Requester, Role};
use crate::json::{self, Object, Raw, quote};
use crate::{CallId, Payload};

impl Item {
    /// A message of text, followed by images given as data URLs.
    pub fn message(role: Role, origin: Origin, text: &str, images: &[String]) -> Self {
        let parts = if role == Role::Assistant {
            format!(r#"[{{"type":"output_text","text":{}}}]"#, quote(text))
        } else {
            input_parts(text, images)
        };
        let json = format!(r#"{{"type":"message","role":"{role}","content":{parts}}}"#);
        Self { kind: ItemKind::Message(role), origin, json: Payload::new(json) }
    }

    /// A call to a tool.
    pub fn call(origin: Origin, call: &ToolCall) -> Self {
        let (kind, field) = if call.freeform { ("custom_tool_call", "input") } else { ("function_call", "arguments") };
        let namespace = call.namespace.as_deref().map(|name| format!(r#","namespace":{}"#, quote(name)));
        let json = format!(
            r#"{{"type":"{kind}","call_id":{},"name":{}{},"{field}":{}}}"#,
            quote(&call.call_id),
            quote(&call.name),
            namespace.unwrap_or_default(),
            quote(&call.input)
        );
        Self { kind: ItemKind::Call(call.call_id.clone()), origin, json: Payload::new(json) }
    }

    /// The result of a call: text, followed by images given as data URLs.
    pub fn result(id: CallId, call: &ToolCall, text: &str, images: &[String]) -> Self {
        let kind = if call.freeform { "custom_tool_call_output" } else { "function_call_output" };
        let output = if images.is_empty() { quote(text) } else { input_parts(text, images) };
        let json = format!(r#"{{"type":"{kind}","call_id":{},"output":{output}}}"#, quote(&call.call_id));
        Self { kind: ItemKind::Result(call.call_id.clone()), origin: Origin::Tool(id), json: Payload::new(json) }
    }

    /// An item that is already JSON, or `None` if that is not an object.
    pub fn from_json(origin: Origin, json: impl Into<bytes::Bytes>) -> Option<Self> {
        let json = json.into();
        let kind = kind_of(&Object::parse(&json)?);
        Some(Self { kind, origin, json: Payload::new(json) })
    }
}

/// How a result's item ends if its call failed. Responses has no such member, so only the Messages codec sends it.
const FAILED_ENDING: &str = r#","is_error":true}"#;

/// An item that [`Item::result`] made, marked as the result of a call that failed.
pub fn mark_failed(result: Item) -> Item {
    let mut json = result.json.held_text();
    json.pop();
    Item { json: Payload::new(json + FAILED_ENDING), ..result }
}

/// Whether [`mark_failed`] made this item.
pub fn is_marked_failed(result: &Item) -> bool {
    result.json.bytes().is_some_and(|json| json.ends_with(FAILED_ENDING.as_bytes()))
}

fn input_parts(text: &str, images: &[String]) -> String {
    let text =
        (!text.is_empty() || images.is_empty()).then(|| format!(r#"{{"type":"input_text","text":{}}}"#, quote(text)));
    let images = images.iter().map(|url| format!(r#"{{"type":"input_image","image_url":{}}}"#, quote(url)));
    format!("[{}]", text.into_iter().chain(images).collect::<Vec<_>>().join(","))
}

pub fn kind_of(item: &Object<'_>) -> ItemKind {
    let kind = item.str("type").unwrap_or("message".into());
    match (kind.as_ref(), item.string("call_id")) {
        ("message", _) => ItemKind::Message(match item.str("role").as_deref() {
            Some("assistant") => Role::Assistant,
            Some("developer" | "system") => Role::Developer,
            _ => Role::User,
        }),
        ("reasoning", _) => ItemKind::Reasoning,
        (kind, Some(id)) if kind.ends_with("_call") => ItemKind::Call(id),
        (kind, Some(id)) if kind.ends_with("_output") => ItemKind::Result(id),
        (kind, _) => ItemKind::Other(kind.to_owned()),
    }
}

/// A call as the model wrote it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolCall {
    /// The provider's id for it.
    pub call_id: String,
    /// The tool's name.
    pub name: String,
    /// The group of tools that the name is in.
    pub namespace: Option<String>,
    /// The arguments. Unless `freeform`, they are meant to be JSON, and may not be.
    pub input: String,
    /// Whether the tool takes raw text, as `apply_patch` does.
    pub freeform: bool,
}

impl ToolCall {
    /// A call to a tool that takes JSON arguments.
    pub fn new(call_id: impl Into<String>, name: impl Into<String>, arguments: impl Into<String>) -> Self {
        Self { call_id: call_id.into(), name: name.into(), input: arguments.into(), ..Self::default() }
    }

    /// The shell command in the arguments, under any of the names that agents give it.
    pub fn command(&self) -> Option<String> {
        let arguments = Object::parse(self.input.as_bytes()).filter(|_| !self.freeform)?;
        command_line(arguments.get("cmd").or_else(|| arguments.get("command"))?)
    }
}

/// A command given as a string or as an argument list. `sh -c SCRIPT` is its script.
pub fn command_line(value: Raw<'_>) -> Option<String> {
    if let Some(text) = json::string(value) {
        return Some(text.into_owned());
    }
    let words: Vec<_> = json::array(value).into_iter().filter_map(json::string).collect();
    match words.as_slice() {
        [] => None,
        [shell, flag, script] if shell.ends_with("sh") && matches!(flag.as_ref(), "-c" | "-lc") => {
            Some(script.to_string())
        }
        words => Some(shlex::try_join(words.iter().map(AsRef::as_ref)).unwrap_or_else(|_| words.join(" "))),
    }
}

/// What an item says, for reading.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Content {
    /// What the item is.
    pub kind: ItemKind,
    /// The text of a message or result, or the readable part of reasoning.
    pub text: String,
    /// The URLs of its images.
    pub images: Vec<String>,
    /// The call, if it is one.
    pub call: Option<ToolCall>,
}

impl Content {
    /// Reads an item's JSON. What is not an item reads as plain text of an unknown kind.
    pub fn parse(json: &[u8]) -> Self {
        let Some(item) = Object::parse(json) else {
            let text = String::from_utf8_lossy(json).into_owned();
            return Self { kind: ItemKind::Other("unreadable".into()), text, images: Vec::new(), call: None };
        };
        let kind = kind_of(&item);
        let mut texts = Vec::new();
        let mut images = Vec::new();
        for body in ["summary", "content", "output"].into_iter().filter_map(|key| item.get(key)) {
            gather(body, &mut texts, &mut images);
        }
        let call = matches!(kind, ItemKind::Call(_)).then(|| call_of(&item));
        Self { kind, text: joined(texts), images, call }
    }
}

pub fn call_of(item: &Object<'_>) -> ToolCall {
    let kind = item.str("type").unwrap_or_default();
    let input = input_of(item).map(|value| json::string(value).map_or_else(|| value.get().to_owned(), Into::into));
    ToolCall {
        call_id: item.string("call_id").or_else(|| item.string("id")).unwrap_or_default(),
        name: item.string("name").unwrap_or_else(|| kind.trim_end_matches("_call").to_owned()),
        namespace: item.string("namespace"),
        input: input.unwrap_or_default(),
        freeform: kind == "custom_tool_call",
    }
}

/// The member of a call item that holds its arguments.
pub fn input_of<'a>(item: &Object<'a>) -> Option<Raw<'a>> {
    ["arguments", "input", "action"].into_iter().find_map(|key| item.get(key))
}

/// The text of a JSON string or of a list of content parts. Any other value is its own text.
pub fn text_of(value: Raw<'_>) -> String {
    let mut texts = Vec::new();
    gather(value, &mut texts, &mut Vec::new());
    joined(texts)
}

fn gather(body: Raw<'_>, texts: &mut Vec<String>, images: &mut Vec<String>) {
    if !body.get().starts_with('[') {
        return texts.push(json::string(body).map_or_else(|| body.get().to_owned(), Into::into));
    }
    for part in json::array(body).into_iter().filter_map(Object::of) {
        texts.extend(part.string("text").or_else(|| part.string("refusal")));
        images.extend(part.string("image_url"));
    }
}

/// The URL of the image in one of Anthropic's or pi's blocks.
pub fn image_url(block: &Object<'_>) -> Option<String> {
    block.str("type").filter(|kind| kind == "image")?;
    let source = block.object("source");
    let inline = || {
        let media_type = source.str("media_type").or_else(|| block.str("mimeType"))?;
        Some(format!("data:{media_type};base64,{}", source.str("data").or_else(|| block.str("data"))?))
    };
    inline().or_else(|| source.string("url"))
}

/// Joins parts so that each starts on a line of its own.
fn joined(texts: Vec<String>) -> String {
    let join = |all: String, part: String| {
        if all.is_empty() || all.ends_with('\n') { all + &part } else { all + "\n" + &part }
    };
    texts.into_iter().reduce(join).unwrap_or_default()
}

/// What an image is taken to cost in tokens, whatever its size.
pub const IMAGE_TOKENS: u64 = 1_800;

/// A rough token count for this many bytes of text.
pub fn estimate_tokens(bytes: u64) -> u64 {
    bytes.div_ceil(4)
}

impl Event {
    /// The event for a call that `requester` is known to have asked for.
    pub fn call_requested(requester: Requester, kind: CallKind, call: &ToolCall) -> Self {
        Self::CallRequested {
            requester,
            inferred: false,
            kind,
            call_id: call.call_id.clone(),
            name: call.name.clone(),
            namespace: call.namespace.clone(),
            input: call.input.as_str().into(),
            command: call.command().map(Payload::new),
        }
    }
}

/// An answer without the code fence that models like to put around JSON.
pub fn strip_code_fence(answer: &str) -> &str {
    let inside = answer.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    inside.map_or(answer, |inside| inside.strip_prefix("json").unwrap_or(inside))
}
