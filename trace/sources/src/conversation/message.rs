//! Reading one message, whichever dialect it is in: OpenAI's chat messages and Responses items, Anthropic's, Gemini's
//! and Bedrock's, the GenAI conventions', Inspect's, the Vercel AI SDK's and ShareGPT's.
//!
//! The dialects use different names for the same few things, and no name for two things, so none has to be told from
//! the others. Texts stay JSON strings, with their escapes, so that a lone surrogate is still there to be found.

use std::borrow::Cow;

use rollbook_core::event::{CallStatus, Role};
use rollbook_core::items::image_url;
use rollbook_core::json::{self, Object, Raw, quote};
use rollbook_core::short_hash;

use crate::items::as_string;

/// The members that may hold a message's content.
const CONTENT: [&str; 5] = ["content", "contents", "parts", "value", "text"];
/// The types of Responses items that have no role.
const ITEM_TYPES: [&str; 5] =
    ["function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output", "reasoning"];
/// A text is read as the list of blocks that it spells if the first has one of these types.
const BLOCK_TYPES: [&str; 7] =
    ["text", "input_text", "output_text", "tool_use", "tool_result", "thinking", "image_url"];

/// How the id of a Responses item that is a call starts. That is not the id by which a result names the call.
const ITEM_ID_START: &str = "fc_";

pub(crate) enum Message {
    System(Content),
    User(Content),
    /// What the model said, and whether it is an item that may be only part of a reply.
    Reply(Vec<Block>, bool),
    Result(Output),
    /// A message with this role, which is not known.
    Unknown(String),
}

#[derive(Default, Clone)]
pub(crate) struct Content {
    /// JSON strings.
    texts: Vec<String>,
    images: Vec<String>,
}

#[derive(Clone)]
pub(crate) enum Block {
    /// A JSON string.
    Text(String),
    /// A JSON string.
    Reasoning(String),
    Call(Call),
    /// A block's type, and its JSON.
    Other(String, String),
}

#[derive(Default, Clone)]
pub(crate) struct Call {
    /// Empty if it has none.
    pub(crate) id: String,
    pub(crate) name: String,
    /// A JSON string that holds the arguments' text.
    pub(crate) arguments: String,
    /// The index of the [`ToolRun`](super::ToolRun) that carried it out.
    pub(crate) run: Option<usize>,
    /// Only that run shows that there was such a call.
    pub(crate) is_inferred: bool,
}

/// What a tool gave.
#[derive(Default, Clone)]
pub(crate) struct Output {
    /// The call's id and the tool's name. Either may be empty.
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) content: Content,
    pub(crate) status: Option<CallStatus>,
    /// Whether it is in a dialect that marks errors.
    pub(crate) could_be_marked: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Speaker {
    System,
    User,
    Model,
    Tool,
}

fn first<'a>(object: &Object<'a>, keys: &[&str]) -> Option<Raw<'a>> {
    keys.iter().find_map(|key| object.get(key))
}

fn first_text(object: &Object<'_>, keys: &[&str]) -> String {
    let text = |value: Raw<'_>| json::string(value).map_or_else(|| value.get().to_owned(), Cow::into_owned);
    first(object, keys).map(text).unwrap_or_default()
}

fn role<'a>(message: &Object<'a>) -> Option<Cow<'a, str>> {
    message.str("role").or_else(|| message.str("from"))
}

/// Who wrote `message`, if it has a role that is known.
pub(crate) fn speaker(message: &Object<'_>) -> Option<Speaker> {
    let Some(role) = role(message) else {
        let kind = message.str("type").filter(|kind| ITEM_TYPES.contains(&kind.as_ref()))?;
        return Some(if kind.ends_with("_output") { Speaker::Tool } else { Speaker::Model });
    };
    Some(match role.trim_matches(|it: char| !it.is_alphanumeric()).to_ascii_lowercase().as_str() {
        "system" | "developer" => Speaker::System,
        "user" | "human" => Speaker::User,
        "assistant" | "ai" | "model" | "gpt" | "agent" | "function_call" => Speaker::Model,
        "tool" | "function" | "observation" | "ipython" => Speaker::Tool,
        _ => return None,
    })
}

/// Whether `object` is a message with a known role and something to say, and not some other record that has a `role`.
pub(crate) fn is_message(object: &Object<'_>) -> bool {
    let says = |key: &str| CONTENT.contains(&key) || ["tool_calls", "call_id", "summary"].contains(&key);
    speaker(object).is_some() && object.members().any(|(key, _)| says(key))
}

impl Speaker {
    pub(crate) fn is_model(self) -> bool {
        self == Self::Model
    }
}

impl Message {
    /// Reads `message`, whose JSON is `text`. It gives several if it holds results.
    pub(crate) fn read(text: &str, message: &Object<'_>) -> Vec<Self> {
        let mut gathered = Gathered::default();
        let kind = message.str("type").unwrap_or_default();
        if role(message).is_none() && (speaker(message).is_some() || kind.ends_with("_call")) {
            gathered.block(text, message);
            let reply = (!gathered.blocks.is_empty()).then_some(Self::Reply(gathered.blocks, true));
            return gathered.outputs.into_iter().map(Self::Result).chain(reply).collect();
        }
        let Some(speaker) = speaker(message) else {
            return vec![Self::Unknown(role(message).unwrap_or(kind).into_owned())];
        };
        if speaker == Speaker::Tool && !holds_results(message) {
            return vec![Self::Result(Output::of(message, &["tool_call_id", "call_id", "tool_use_id", "id"]))];
        }
        gathered.message(message);
        let own = match speaker {
            Speaker::Model => Some(Self::Reply(gathered.blocks, kind == "message" && message.get("usage").is_none())),
            Speaker::System => Some(Self::System(gathered.content)),
            _ => (gathered.outputs.is_empty() || !gathered.content.is_empty()).then_some(Self::User(gathered.content)),
        };
        let results = gathered.outputs.into_iter().map(Self::Result);
        if speaker == Speaker::Model { own.into_iter().chain(results).collect() } else { results.chain(own).collect() }
    }

    /// Reads a list of messages. What the model said in a row is one reply.
    pub(crate) fn read_all(list: Raw<'_>) -> Vec<Self> {
        let mut all = Vec::new();
        for message in json::objects(list).flat_map(|(text, message)| Self::read(text, &message)) {
            match (all.last_mut(), message) {
                (Some(Self::Reply(earlier, _)), Self::Reply(more, _)) => earlier.extend(more),
                (_, message) => all.push(message),
            }
        }
        // The results of calls that have only an item's id follow them in order.
        let mut unpaired = std::collections::VecDeque::new();
        for message in &mut all {
            match message {
                Self::Reply(blocks, _) => {
                    let calls = blocks.iter().filter_map(Block::call);
                    unpaired = calls.filter(|call| call.has_item_id()).map(|call| call.id.clone()).collect();
                }
                Self::Result(output) if !output.id.starts_with(ITEM_ID_START) => {
                    unpaired.pop_front().into_iter().for_each(|id| output.id = id);
                }
                _ => {}
            }
        }
        all
    }

    /// All that the model said in `messages`.
    pub(crate) fn blocks_in(messages: Vec<Self>) -> Vec<Block> {
        messages.into_iter().flat_map(|it| if let Self::Reply(blocks, _) = it { blocks } else { Vec::new() }).collect()
    }

    /// Whether it is a user's message that says something. A tracer may keep a message and leave out its text.
    pub(crate) fn is_prompt(&self) -> bool {
        matches!(self, Self::User(content) if !content.is_empty())
    }

    /// What stays the same when a message is sent again.
    pub(super) fn fingerprint(&self) -> u64 {
        match self {
            Self::System(content) => short_hash((0, content.text().trim())),
            Self::User(content) => short_hash((1, content.text().trim(), &content.images)),
            Self::Reply(blocks, _) => fingerprint_of_reply(blocks),
            Self::Result(output) => short_hash((3, &output.id, output.content.text().trim())),
            Self::Unknown(role) => short_hash((4, role)),
        }
    }
}

/// A client may drop the reasoning, the text beside calls and the calls' ids, and may lay the arguments out anew.
pub(super) fn fingerprint_of_reply(blocks: &[Block]) -> u64 {
    let names: Vec<_> = blocks.iter().filter_map(Block::call).map(|call| &call.name).collect();
    short_hash((2, names.is_empty().then(|| Block::text_of(blocks).split_whitespace().collect::<String>()), names))
}

pub(super) fn decoded(string: &str) -> Cow<'_, str> {
    Raw::parse(string.as_bytes()).and_then(json::string).unwrap_or_default()
}

/// Whether a message in the tool's role is a list of results, and not one result's content.
fn holds_results(message: &Object<'_>) -> bool {
    let Some(content) = first(message, &CONTENT) else { return false };
    let spelt = spelt_blocks(content);
    let list = spelt.as_ref().and_then(|list| Raw::parse(list.as_bytes())).unwrap_or(content);
    json::objects(list).next().is_some_and(|(_, block)| result_in(&block).is_some())
}

/// The list of blocks that `value` spells, if it is such a string. A table or a span's attribute may keep one so.
fn spelt_blocks(value: Raw<'_>) -> Option<Cow<'_, str>> {
    let spelt = value.get().starts_with("\"[{").then(|| json::string(value))??;
    let is_block = |(_, block): (&str, Object<'_>)| match block.str("type") {
        Some(kind) => BLOCK_TYPES.contains(&kind.as_ref()),
        None => block.members().count() == 1 && first(&block, &["text", "toolUse", "toolResult"]).is_some(),
    };
    let is_list = json::objects(Raw::parse(spelt.as_bytes())?).next().is_some_and(is_block);
    is_list.then_some(spelt)
}

/// The result that `block` is, if it is one.
fn result_in(block: &Object<'_>) -> Option<Output> {
    const IDS: [&str; 6] = ["tool_use_id", "call_id", "toolCallId", "toolUseId", "tool_call_id", "id"];
    if let Some(inner) = first(block, &["functionResponse", "function_response", "toolResult"]).and_then(Object::of) {
        return Some(Output::of(&inner, &IDS));
    }
    let kind = block.str("type")?;
    let is_result =
        matches!(&*kind, "tool_result" | "tool-result" | "tool_call_response") || kind.ends_with("_call_output");
    is_result.then(|| Output { could_be_marked: kind == "tool_result", ..Output::of(block, &IDS) })
}

impl Output {
    fn of(result: &Object<'_>, ids: &[&str]) -> Self {
        let error = result.object("error");
        let content = error.get("message").or(first(result, &["content", "response", "result", "output"]));
        let is_marked = ["is_error", "isError", "error"].iter().any(|key| result.flag(key) == Some(true))
            || error.get("message").is_some()
            || result.str("status").is_some_and(|status| status == "error");
        // SWE-agent has a list of ids.
        let listed = || result.array("tool_call_ids").first().and_then(|id| json::string(*id)).map(Cow::into_owned);
        Self {
            id: listed().unwrap_or_else(|| first_text(result, ids)),
            name: first_text(result, &["name", "toolName", "function"]),
            content: content.or(first(result, &CONTENT)).map(Content::of_result).unwrap_or_default(),
            status: is_marked.then_some(CallStatus::Failed),
            could_be_marked: false,
        }
    }
}

impl Call {
    /// Whether a tracer has given it the id of its item in place of its own.
    pub(super) fn has_item_id(&self) -> bool {
        self.id.starts_with(ITEM_ID_START)
    }
    /// Reads a call, whose name and arguments may be in a member `function`.
    pub(crate) fn of(call: &Object<'_>) -> Self {
        let inner = first(call, &["function", "custom"]).and_then(Object::of);
        let function = inner.as_ref().unwrap_or(call);
        Self {
            id: first_text(call, &["call_id", "toolCallId", "toolUseId", "id"]),
            name: first_text(function, &["name", "toolName", "function"]),
            arguments: first(function, &["arguments", "input", "args"]).map_or_else(|| quote("{}"), as_string),
            ..Self::default()
        }
    }
}

impl Block {
    pub(crate) fn call(&self) -> Option<&Call> {
        if let Self::Call(call) = self { Some(call) } else { None }
    }

    /// What a reply says.
    pub(crate) fn text_of(blocks: &[Self]) -> String {
        let texts =
            blocks.iter().filter_map(|block| if let Self::Text(text) = block { Some(decoded(text)) } else { None });
        texts.collect::<Vec<_>>().join("\n")
    }
}

impl Content {
    /// Reads a string or a list of blocks. Any other value is its own text.
    pub(crate) fn of(value: Raw<'_>) -> Self {
        let mut gathered = Gathered::default();
        gathered.value(value);
        gathered.content
    }

    pub(crate) fn of_text(text: &str) -> Self {
        Self { texts: vec![quote(text)], images: Vec::new() }
    }

    /// Like [`Content::of`]. A tool may also return a list that is data.
    pub(crate) fn of_result(value: Raw<'_>) -> Self {
        let is_block = |(_, block): (&str, Object<'_>)| {
            block.str("type").is_some_and(|kind| kind.ends_with("text") || kind.contains("image"))
                || (block.get("text").is_some() && block.members().count() == 1)
        };
        if json::objects(value).any(is_block) {
            return Self::of(value);
        }
        // The Vercel AI SDK wraps what a tool returned.
        let wrapper = Object::of(value).filter(|it| it.members().count() == 2 && it.get("type").is_some());
        Self { texts: vec![as_string(wrapper.and_then(|it| it.get("value")).unwrap_or(value))], images: Vec::new() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.texts.is_empty() && self.images.is_empty()
    }

    pub(crate) fn text(&self) -> String {
        self.texts.iter().map(|text| decoded(text)).collect::<Vec<_>>().join("\n")
    }

    pub(super) fn images(&self) -> &[String] {
        &self.images
    }

    fn parts(&self) -> String {
        let texts = self.texts.iter().map(|text| crate::items::input_text(text));
        let images = self.images.iter().map(|url| crate::items::input_file("image/", url));
        format!("[{}]", texts.chain(images).collect::<Vec<_>>().join(","))
    }

    /// The Responses item of a message.
    pub(super) fn message_item(&self, role: Role) -> String {
        format!(r#"{{"type":"message","role":"{role}","content":{}}}"#, self.parts())
    }

    /// The Responses item of a result.
    pub(super) fn result_item(&self, call_id: &str) -> String {
        let output = match (self.texts.as_slice(), self.images.is_empty()) {
            ([], true) => quote(""),
            ([text], true) => text.clone(),
            _ => self.parts(),
        };
        format!(r#"{{"type":"function_call_output","call_id":{},"output":{output}}}"#, quote(call_id))
    }
}

/// All that one message holds. Its role decides whether `blocks` or `content` is used.
#[derive(Default)]
struct Gathered {
    blocks: Vec<Block>,
    content: Content,
    outputs: Vec<Output>,
}

impl Gathered {
    fn message(&mut self, message: &Object<'_>) {
        let reasoning = first(message, &["reasoning_content", "reasoning"]).filter(|it| it.get().len() > "\"\"".len());
        self.blocks.extend(reasoning.map(|text| Block::Reasoning(as_string(text))));
        let has_text = |key: &&str| message.get(key).filter(|value| !matches!(value.get(), "\"\"" | "[]"));
        let content = CONTENT.iter().chain(&["refusal", "system_prompt"]).find_map(has_text);
        // ShareGPT gives a call a role of its own.
        if role(message).is_some_and(|role| role == "function_call") {
            return content.into_iter().for_each(|calls| self.calls(calls));
        }
        content.into_iter().for_each(|content| self.value(content));
        let in_content = std::mem::take(&mut self.blocks);
        ["tool_calls", "function_call"].iter().filter_map(|key| message.get(key)).for_each(|calls| self.calls(calls));
        // LangChain and OpenInference list a call there too if it is among the blocks.
        let is_listed = |call: &Call| self.blocks.iter().filter_map(Block::call).any(|listed| listed.id == call.id);
        let others: Vec<_> = in_content.into_iter().filter(|block| !block.call().is_some_and(is_listed)).collect();
        self.blocks.splice(..0, others);
    }

    /// Adds a call or a list of them. A table may keep the list, or each call, as a string.
    fn calls(&mut self, calls: Raw<'_>) {
        let text = json::string(calls).unwrap_or(calls.get().into());
        let Some(calls) = Raw::parse(text.as_bytes()) else { return };
        let listed = if calls.get().starts_with('[') { json::array(calls) } else { vec![calls] };
        let read =
            |call: Raw<'_>| Some(Call::of(&Object::parse(json::string(call).unwrap_or(call.get().into()).as_bytes())?));
        let calls = listed.into_iter().filter_map(read).filter(|call| !call.name.is_empty() || !call.id.is_empty());
        self.blocks.extend(calls.map(Block::Call));
    }

    fn value(&mut self, value: Raw<'_>) {
        if value.get().starts_with('[') {
            return self.list(value);
        }
        match spelt_blocks(value).as_ref().and_then(|list| Raw::parse(list.as_bytes())) {
            Some(list) => self.list(list),
            None => self.text(as_string(value)),
        }
    }

    fn list(&mut self, list: Raw<'_>) {
        for element in json::array(list) {
            match Object::of(element) {
                Some(block) => self.block(element.get(), &block),
                None => self.text(as_string(element)),
            }
        }
    }

    fn text(&mut self, string: String) {
        if string != "\"\"" {
            self.blocks.push(Block::Text(string.clone()));
            self.content.texts.push(string);
        }
    }

    fn block(&mut self, text: &str, block: &Object<'_>) {
        if let Some(output) = result_in(block) {
            return self.outputs.push(output);
        }
        if let Some(call) = first(block, &["functionCall", "function_call", "toolUse"]) {
            return self.calls(call);
        }
        let kind = block.str("type").unwrap_or_default();
        match kind.as_ref() {
            // With a `tool_type`, it is Inspect's record of a tool that the provider ran.
            "tool_use" | "tool_call" | "tool-call" | "function_call" | "custom_tool_call"
                if block.get("tool_type").is_none() =>
            {
                self.blocks.push(Block::Call(Call::of(block)));
            }
            "thinking" | "reasoning" | "redacted_thinking" => {
                let is_sealed = block.flag("redacted") == Some(true);
                let keys = ["thinking", "reasoning", "text", "content", "summary"];
                let said = first(block, if is_sealed { &keys[4..] } else { &keys });
                self.blocks.push(Block::Reasoning(quote(&said.map(rollbook_core::items::text_of).unwrap_or_default())));
            }
            "" | "text" | "input_text" | "output_text" | "refusal" => {
                first(block, &["text", "content", "refusal"]).into_iter().for_each(|it| self.text(as_string(it)));
            }
            _ => {
                match image_in(block) {
                    Some(url) => self.content.images.push(url),
                    None => self.content.texts.push(quote(&format!("[{kind}]"))),
                }
                let json = String::from_utf8_lossy(&json::compact(text.as_bytes())).into_owned();
                self.blocks.push(Block::Other(kind.into_owned(), json));
            }
        }
    }
}

/// The URL of the image in `block`. A tracer may have put a note in its place.
fn image_in(block: &Object<'_>) -> Option<String> {
    let url = image_url(block)
        .or_else(|| block.object("image_url").string("url"))
        .or_else(|| block.object("image").object("image").string("url"))
        .or_else(|| block.string("image_url").or_else(|| block.string("image")));
    url.filter(|url| url.starts_with("data:") || url.starts_with("http"))
}
