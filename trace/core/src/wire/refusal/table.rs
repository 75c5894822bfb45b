//! Everything that providers are known to refuse, one row for each refusal.
//!
//! A row names its wire formats and has a test, which returns the provider's message if the request is refused. The
//! row's constructor says what the test is shown. Of the rows that are shown the same thing, the first that fails wins.
//! A row that ends in `by` holds for that vendor alone, and its message has that vendor's words. A row with `is`
//! names its fault, so that `check` finds it in stored sessions too.

use std::borrow::Cow;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use memchr::memmem::Finder;

use super::binary::{is_cut_signature, is_pdf};
use super::seal::Seal;
use super::vendor::Vendor::{Anthropic, DeepSeek, Gemini, Groq, LlamaCpp, Mistral, OpenAi};
use super::{Block, Message, Row, Stored, Text};
use crate::event::ItemKind;
use crate::fault::Fault;
use crate::image::{MANY_IMAGES, MAX_BASE64_BYTES, MAX_IMAGES, MAX_SIDE, MAX_SIDE_AMONG_MANY};
use crate::items::{input_of, kind_of};
use crate::json::{self, Object};
use crate::wire::Wire;
use crate::wire::translate::{MAX_NAME_CHARS, is_blank, is_legal_id, is_object, legal_name, parts};

const ALL: &[Wire] = Wire::ALL;
const RESPONSES: &[Wire] = &[Wire::Responses];
const CHAT: &[Wire] = &[Wire::Chat];
const MESSAGES: &[Wire] = &[Wire::Messages];

const MAX_CACHE_MARKS: usize = 4;
/// The largest request that Anthropic takes.
pub const MAX_BODY_BYTES: usize = 32_000_000;
/// The longest key of a call's arguments that OpenAI takes, where those are an object.
pub const MAX_KEY_CHARS: usize = 256;
/// The longest id of a call or an item that OpenAI takes on Responses.
pub const MAX_ID_CHARS: usize = 64;
/// The longest id of a call that OpenAI takes on Chat Completions.
pub const MAX_CHAT_ID_CHARS: usize = 40;
/// The longest arguments that OpenAI takes back on Responses.
pub const MAX_ARGUMENT_CHARS: usize = 1 << 20;
const WHITE_SPACE: &str = "text content blocks must contain non-whitespace text";
const EFFORTS: &[&str] = &["none", "minimal", "low", "medium", "high", "xhigh", "max"];

/// The message, if the condition holds.
macro_rules! refuse_if {
    ($condition:expr, $($message:tt)+) => {
        $condition.then(|| format!($($message)+))
    };
}

pub(super) static TABLE: &[Row] = &[
    // An item, whatever surrounds it.
    Row::item(ALL, has_suspect_escape, |Text { json, .. }| {
        let at = *json::lone_surrogates(json).first()?;
        Some(format!("it holds {}, half of a surrogate pair", String::from_utf8_lossy(&json[at..at + 6])))
    })
    .is(Fault::LoneSurrogate),
    Row::item(ALL, |_| false, |item| refuse_if!(item.object.is_none(), "it is not a JSON object")),
    Row::item(ALL, has_suspect_name, |item| {
        let name = item.object.as_ref().filter(|it| matches!(kind_of(it), ItemKind::Call(_)))?.str("name")?;
        let legal = format_args!("1 to {MAX_NAME_CHARS} letters, digits, `_` and `-`");
        refuse_if!(legal_name(&name) != name, "the tool name {name:?} is not {legal}")
    })
    .is(Fault::IllegalName),
    Row::item(ALL, mentions_image, |item| {
        refuse_if!(has_broken_image(item.object.as_ref()?), "an image's data URL is not valid base64")
    })
    .is(Fault::BrokenImage),
    // The pairing of calls and outputs.
    Row::output(ALL, |id, call| refuse_if!(call.is_none(), "the output for {id} has no call before it")),
    Row::output(ALL, |id, call| {
        refuse_if!(call?.has_output && !call?.is_cell, "the output for {id} is the second for that call")
    }),
    Row::call(ALL, |call| refuse_if!(!call.has_output, "the call {} has no output", call.id)),
    // The text of a piece, as it is sent.
    Row::piece(ALL, |piece| {
        refuse_if!(!json::lone_surrogates(piece.json).is_empty(), "a message holds half of a surrogate pair")
    }),
    Row::piece(ALL, |piece| refuse_if!(piece.object.is_none(), "a message is not a JSON object")),
    // OpenAI Responses. New kinds of item and part appear often, so only known mistakes are refused.
    Row::message(RESPONSES, |it| Some(format!("an item is for the `{}` wire alone", it.object.str("wire")?))),
    // With `store: false` the provider keeps nothing, and refuses reasoning that is only an id and a summary.
    Row::message(RESPONSES, |it| {
        let is_bare = it.object.get("encrypted_content").is_none() && it.parts.is_empty();
        refuse_if!(it.kind == ItemKind::Reasoning && is_bare, "a reasoning item has no encrypted content")
    })
    .is(Fault::UnsignedReasoning),
    Row::message(RESPONSES, |it| {
        refuse_if!(matches!(&it.kind, ItemKind::Call(id) | ItemKind::Result(id) if id.is_empty()), "a call_id is empty")
    }),
    Row::message(RESPONSES, |it| {
        let ItemKind::Other(kind) = &it.kind else { return None };
        let needs_id = kind.starts_with("function_call") || kind.starts_with("custom_tool_call");
        refuse_if!(needs_id, "a {kind} item has no call_id")
    }),
    Row::message(RESPONSES, |it| {
        let ItemKind::Result(_) = it.kind else { return None };
        let parts: Vec<_> =
            it.object.array("output").into_iter().map(|it| Object::of(it).unwrap_or_default()).collect();
        wrong_part("a call's output", &parts, |kind| is_output_part(kind) || is_foreign_part(kind))
    }),
    Row::message(RESPONSES, |it| match (&it.kind, it.role) {
        (ItemKind::Message(_), "assistant") => it.wrong_part(|kind| is_input_part(kind) || is_foreign_part(kind)),
        (ItemKind::Message(_), _) => it
            .wrong_role(&["user", "developer", "system"])
            .or_else(|| it.wrong_part(|kind| is_output_part(kind) || is_foreign_part(kind))),
        _ => None,
    }),
    // OpenAI's own Responses.
    Row::member(RESPONSES, "reasoning", |it| not_among(&it.object("reasoning"), "effort", EFFORTS)).by(OpenAi),
    Row::member(RESPONSES, "reasoning", |it| {
        not_among(&it.object("reasoning"), "summary", &["auto", "concise", "detailed"])
    })
    .by(OpenAi),
    Row::message(RESPONSES, |it| {
        let has_content = it.kind == ItemKind::Reasoning && !it.parts.is_empty();
        refuse_if!(has_content, "array_above_max_length: `content`: array too long. Expected maximum length 0")
    })
    .by(OpenAi)
    .is(Fault::ForeignReasoning),
    Row::message(RESPONSES, |it| {
        let is_foreign = Seal::is_foreign(&it.object.str("encrypted_content")?, OpenAi);
        refuse_if!(is_foreign, "invalid_encrypted_content: the encrypted content could not be verified")
    })
    .by(OpenAi),
    Row::message(RESPONSES, |it| {
        let id = it.history.last_reasoning.as_ref()?;
        let is_input = matches!(it.role, "user" | "developer" | "system");
        refuse_if!(is_input, "the reasoning item {id:?} was provided without its required following item")
    })
    .by(OpenAi),
    Row::message(RESPONSES, |it| too_long(it.object, "call_id", MAX_ID_CHARS)).by(OpenAi).is(Fault::LongCallId),
    Row::message(RESPONSES, |it| too_long(it.object, "id", MAX_ID_CHARS)).by(OpenAi).is(Fault::WrongItemId),
    Row::message(RESPONSES, |it| {
        let is_other = data_urls(it.object).any(|url| !url.starts_with("data:image/"));
        refuse_if!(is_other, "Expected a base64-encoded data URL with an image MIME type")
    })
    .by(OpenAi)
    .is(Fault::MislabelledImage),
    Row::message(RESPONSES, |it| {
        ["arguments", "input"].iter().find_map(|key| too_long(it.object, key, MAX_ARGUMENT_CHARS))
    })
    .by(OpenAi)
    .is(Fault::LongArguments),
    Row::message(RESPONSES, |it| {
        let arguments = Object::of(input_of(it.object)?)?;
        let has_long_key = arguments.members().any(|(key, _)| key.chars().count() > MAX_KEY_CHARS);
        refuse_if!(has_long_key, "a key of the arguments is too long. Expected maximum length {MAX_KEY_CHARS}")
    })
    .by(OpenAi)
    .is(Fault::LongKey),
    Row::message(RESPONSES, |it| {
        let id = it.object.str("id")?;
        let prefix = id_prefix(&it.object.str("type").unwrap_or("message".into()))?;
        refuse_if!(!id.starts_with(prefix), "the id {id:?} is invalid. Expected an ID that begins with '{prefix}'")
    })
    .by(OpenAi)
    .is(Fault::WrongItemId),
    // llama.cpp's Responses. It drops such a tool with only a line in its own log, which is worse than a refusal.
    Row::member(RESPONSES, "tools", |it| {
        let mut kinds = it.array("tools").into_iter().filter_map(|tool| Object::of(tool)?.str("type"));
        Some(format!("unsupported Responses tool type '{}' skipped", kinds.find(|kind| kind != "function")?))
    })
    .by(LlamaCpp),
    Row::message(RESPONSES, |it| {
        let kind = it.object.str("type")?;
        let is_known = matches!(kind.as_ref(), "message" | "reasoning" | "function_call" | "function_call_output");
        refuse_if!(!is_known, "Cannot determine type of 'item' for {kind}")
    })
    .by(LlamaCpp),
    Row::message(RESPONSES, |it| {
        refuse_if!(it.kind == ItemKind::Reasoning && it.parts.is_empty(), "item['content'] is not an array")
    })
    .by(LlamaCpp),
    // Chat Completions.
    Row::message(CHAT, |it| it.wrong_role(&["user", "assistant", "system", "developer", "tool"])),
    Row::message(CHAT, |it| match it.role {
        "user" => it.wrong_part(|kind| !matches!(kind, "text" | "image_url" | "input_audio" | "file")),
        "assistant" => it.wrong_part(|kind| !matches!(kind, "text" | "refusal")),
        _ => it.wrong_part(|kind| kind != "text"),
    }),
    Row::message(CHAT, |it| {
        refuse_if!(
            it.object.get("content").is_none() && it.object.array("tool_calls").is_empty(),
            "{it} has no content"
        )
    }),
    Row::message(CHAT, |it| {
        let id = it.object.string("tool_call_id").unwrap_or_default();
        let is_stray = it.role == "tool" && !it.history.open_calls.contains(&id);
        refuse_if!(is_stray, "the tool message for {id:?} does not come right after its call")
    }),
    Row::message(CHAT, |it| {
        let id = it.history.open_calls.first()?;
        refuse_if!(it.role != "tool", "{it} comes before the tool message for {id:?}")
    }),
    Row::block(CHAT, |call| refuse_if!(call.id.is_empty(), "a tool call has no id")),
    Row::block(CHAT, |Block { id, history, .. }| {
        refuse_if!(history.new_calls.contains(id), "two tool calls have the id {id:?}")
    }),
    Row::block(CHAT, |Block { id, object, .. }| {
        let is_valid = object.object("function").str("arguments").is_some_and(|arguments| is_object(&arguments));
        refuse_if!(!is_valid, "the arguments of {id:?} are not a string that holds a JSON object")
    }),
    // The vendors of Chat Completions. OpenAI refuses `max_tokens` for every model that reasons.
    Row::member(CHAT, "max_tokens", |it| {
        refuse_if!(it.get("max_tokens").is_some(), "'max_tokens' is not supported. Use 'max_completion_tokens' instead")
    })
    .by(OpenAi),
    Row::member(CHAT, "reasoning_effort", |it| not_among(it, "reasoning_effort", EFFORTS)).by(OpenAi),
    Row::block(CHAT, |call| too_long(call.object, "id", MAX_CHAT_ID_CHARS)).by(OpenAi),
    Row::end(CHAT, |history| Some((history.unsigned_call?, "the call is missing a thought_signature".into())))
        .by(Gemini),
    Row::message(CHAT, |it| {
        refuse_if!(it.object.get("reasoning_content").is_some(), "property 'reasoning_content' is unsupported")
    })
    .by(Groq),
    Row::block(CHAT, |call| {
        refuse_if!(call.object.get("extra_content").is_some(), "property 'extra_content' is unsupported")
    })
    .by(Groq),
    Row::message(CHAT, |it| {
        let is_bare = !it.object.array("tool_calls").is_empty() && it.object.get("reasoning_content").is_none();
        refuse_if!(is_bare, "the `reasoning_content` in the thinking mode must be passed back to the API")
    })
    .by(DeepSeek),
    Row::message(CHAT, |it| {
        refuse_if!(it.role == "user" && it.history.last_role == "user", "conversation roles must alternate")
    })
    .by(Mistral),
    // Anthropic Messages.
    Row::message(MESSAGES, |it| it.wrong_role(&["user", "assistant", "system"])),
    Row::message(MESSAGES, |it| {
        refuse_if!(it.role != "system" && it.parts.is_empty() && lacks(it.object, "content"), "{it} has no content")
    }),
    Row::block(MESSAGES, |it| {
        refuse_if!(it.history.cache_marks > MAX_CACHE_MARKS, "more than {MAX_CACHE_MARKS} blocks have a cache mark")
    }),
    Row::block(MESSAGES, |Block { kind, role, .. }| {
        let is_wrong = match *kind {
            "tool_use" | "thinking" | "redacted_thinking" => *role != "assistant",
            "tool_result" | "image" => *role != "user",
            other => matches!(other, "" | "input_text" | "output_text" | "input_image" | "image_url"),
        };
        refuse_if!(is_wrong, "a message with the role `{role}` has a block of type {kind:?}")
    }),
    Row::block(MESSAGES, |it| refuse_if!(it.kind == "text" && lacks(it.object, "text"), "a text block is empty"))
        .is(Fault::EmptyText),
    Row::block(MESSAGES, |it| {
        refuse_if!(it.kind == "thinking" && lacks(it.object, "signature"), "a thinking block has no signature")
    })
    .is(Fault::UnsignedReasoning),
    Row::block(MESSAGES, |it| {
        let is_thinking = matches!(it.kind, "thinking" | "redacted_thinking");
        refuse_if!(is_thinking && it.object.get("cache_control").is_some(), "a thinking block has a cache mark")
    }),
    Row::block(MESSAGES, |Block { kind, id, .. }| {
        refuse_if!(
            *kind == "tool_use" && !is_legal_id(id),
            "the tool_use id {id:?} is not letters, digits, `_` and `-`"
        )
    })
    .is(Fault::IllegalCallId),
    Row::block(MESSAGES, |Block { kind, id, history, .. }| {
        refuse_if!(*kind == "tool_use" && history.call_ids.contains(id), "two tool_use blocks have the id {id:?}")
    }),
    Row::block(MESSAGES, |Block { kind, id, object, .. }| {
        let is_wrong = *kind == "tool_use" && object.get("input").and_then(Object::of).is_none();
        refuse_if!(is_wrong, "the input of {id:?} is not a JSON object")
    }),
    Row::block(MESSAGES, |it| {
        let is_late = it.is_result() && it.history.has_other_content;
        refuse_if!(is_late, "the tool_result for {:?} comes after other content", it.id)
    }),
    Row::block(MESSAGES, |it| {
        let is_stray = it.is_result() && !it.history.open_calls.contains(&it.id);
        refuse_if!(is_stray, "the tool_result for {:?} does not come right after its call", it.id)
    }),
    Row::message_end(MESSAGES, |history| {
        Some(format!("the message after the tool_use {:?} lacks its tool_result", history.open_calls.first()?))
    }),
    // Anthropic's own Messages.
    Row::size(MESSAGES, |bytes| refuse_if!(bytes > MAX_BODY_BYTES, "request_too_large: it has over 32 MB"))
        .by(Anthropic),
    Row::member(MESSAGES, "output_config", |it| {
        not_among(&it.object("output_config"), "effort", &["low", "medium", "high", "xhigh", "max"])
    })
    .by(Anthropic),
    // Anthropic has been seen to accept white space beside other blocks of an assistant message.
    Row::block(MESSAGES, |it| refuse_if!(it.role != "assistant" && is_white_space(it.object), "{WHITE_SPACE}"))
        .by(Anthropic),
    Row::message(MESSAGES, |it| {
        let is_blank_list = it.role == "assistant" && !it.parts.is_empty() && it.parts.iter().all(is_white_space);
        let is_blank_string = it.role != "system" && it.object.str("content").is_some_and(|text| is_blank(&text));
        refuse_if!(is_blank_list || is_blank_string, "{WHITE_SPACE}")
    })
    .by(Anthropic)
    .is(Fault::BlankText),
    Row::block(MESSAGES, |it| {
        let signature = it.object.str("signature")?;
        let is_invalid = is_cut_signature(&signature) || Seal::is_foreign(&signature, Anthropic);
        refuse_if!(is_invalid, "Invalid `signature` in `thinking` block")
    })
    .by(Anthropic)
    .is(Fault::UnsignedReasoning),
    Row::block(MESSAGES, |it| {
        let bound_to = Seal::parse(&it.object.str("signature")?)?.prefix?;
        refuse_if!(it.history.prefix != Some(bound_to), "the thinking block is bound to a different conversation")
    })
    .by(Anthropic),
    Row::block(MESSAGES, |it| {
        let is_error = it.is_result() && it.object.flag("is_error")?;
        let is_empty = is_error && lacks(it.object, "content") && parts(it.object).is_empty();
        refuse_if!(is_empty, "content cannot be empty if `is_error` is true")
    })
    .by(Anthropic)
    .is(Fault::EmptyError),
    Row::block(MESSAGES, |it| {
        let media_type = it.object.object("source").str("media_type").filter(|_| it.kind == "image")?;
        let is_other = it.image.is_none_or(|image| image.media_type != media_type);
        refuse_if!(is_other, "the image does not match the provided media type {media_type}")
    })
    .by(Anthropic)
    .is(Fault::MislabelledImage),
    Row::block(MESSAGES, |it| {
        refuse_if!(
            it.image?.longest_side > MAX_SIDE,
            "the image's dimensions exceed max allowed size: {MAX_SIDE} pixels"
        )
    })
    .by(Anthropic)
    .is(Fault::OversizedImage),
    Row::block(MESSAGES, |it| {
        let data = it.image.and(it.object.object("source").str("data"))?;
        refuse_if!(data.len() > MAX_BASE64_BYTES, "the image exceeds 5 MB maximum")
    })
    .by(Anthropic)
    .is(Fault::OversizedImage),
    Row::block(MESSAGES, |it| refuse_if!(it.history.images > MAX_IMAGES, "more than {MAX_IMAGES} images"))
        .by(Anthropic),
    Row::end(MESSAGES, |history| {
        let limit = format!("max allowed size for many-image requests: {MAX_SIDE_AMONG_MANY} pixels");
        let place = history.large_image.filter(|_| history.images > MANY_IMAGES)?;
        Some((place, format!("the image's dimensions exceed {limit}")))
    })
    .by(Anthropic),
    Row::block(MESSAGES, |it| {
        let source = it.object.object("source");
        let is_false = source.str("media_type")? == "application/pdf" && !is_pdf(&source.str("data")?);
        refuse_if!(is_false, "The PDF specified was not valid")
    })
    .by(Anthropic)
    .is(Fault::FalsePdf),
    Row::block(MESSAGES, |Block { kind, id, history, .. }| {
        let is_stray = kind.ends_with("_tool_result") && !history.server_calls.contains(id);
        refuse_if!(is_stray, "the {kind} for {id:?} must have a corresponding `server_tool_use` block before it")
    })
    .by(Anthropic),
    Row::block(MESSAGES, |Block { kind, id, .. }| {
        let is_legal = || id.strip_prefix("srvtoolu_").is_some_and(|rest| is_legal_id(rest) && !rest.contains('-'));
        let pattern = "^srvtoolu_[a-zA-Z0-9_]+$";
        refuse_if!(*kind == "server_tool_use" && !is_legal(), "the id {id:?} should match pattern '{pattern}'")
    })
    .by(Anthropic)
    .is(Fault::ForeignServerId),
];

/// How OpenAI's id for an item of this type starts.
pub fn id_prefix(kind: &str) -> Option<&'static str> {
    let prefixes = [("message", "msg"), ("reasoning", "rs"), ("function_call", "fc"), ("custom_tool_call", "ctc")];
    prefixes.into_iter().find(|(own, _)| *own == kind).map(|(_, prefix)| prefix)
}

fn is_white_space(block: &Object<'_>) -> bool {
    block.str("type").as_deref() == Some("text") && block.str("text").is_some_and(|text| is_blank(&text))
}

fn not_among(object: &Object<'_>, key: &str, words: &[&str]) -> Option<String> {
    let given = object.str(key)?;
    refuse_if!(!words.contains(&given.as_ref()), "`{key}` is {given:?}, and must be one of {}", words.join(", "))
}

fn too_long(object: &Object<'_>, key: &str, max_chars: usize) -> Option<String> {
    let text = object.get(key).filter(|json| json.get().len() > max_chars).and_then(json::string)?;
    refuse_if!(text.chars().count() > max_chars, "string_above_max_length: `{key}` has over {max_chars} characters")
}

impl Message<'_> {
    fn wrong_role(&self, allowed: &[&str]) -> Option<String> {
        refuse_if!(!allowed.contains(&self.role), "a message has the role {:?}", self.role)
    }

    fn wrong_part(&self, is_wrong: fn(&str) -> bool) -> Option<String> {
        wrong_part(self, self.parts, is_wrong)
    }
}

fn wrong_part(holder: impl std::fmt::Display, parts: &[Object<'_>], is_wrong: fn(&str) -> bool) -> Option<String> {
    let kind = parts.iter().map(|part| part.str("type").unwrap_or_default()).find(|kind| is_wrong(kind))?;
    Some(format!("{holder} has a content part of type {kind:?}"))
}

fn is_input_part(kind: &str) -> bool {
    matches!(kind, "input_text" | "input_image" | "input_file")
}

fn is_output_part(kind: &str) -> bool {
    matches!(kind, "output_text" | "refusal")
}

/// Whether a content part has no type, or a type that belongs to another wire format than Responses.
fn is_foreign_part(kind: &str) -> bool {
    matches!(kind, "" | "text" | "image" | "image_url")
}

fn lacks(object: &Object<'_>, key: &str) -> bool {
    object.str(key).is_none_or(|text| text.is_empty())
}

fn has_broken_image(item: &Object<'_>) -> bool {
    let is_base64 = |(_, data): (&str, &str)| !data.is_empty() && STANDARD.decode(data).is_ok();
    data_urls(item).any(|url| !url.split_once(";base64,").is_some_and(is_base64))
}

fn data_urls<'a>(item: &Object<'a>) -> impl Iterator<Item = Cow<'a, str>> {
    let parts = ["content", "output"].into_iter().flat_map(|key| item.array(key)).filter_map(Object::of);
    parts.filter_map(|part| part.str("image_url")).filter(|url| url.starts_with("data:"))
}

/// Finds the escapes of surrogates. It also finds escaped lower-case letters, which could hide a word that another
/// prefilter looks for.
fn has_suspect_escape(Stored { json, .. }: &Stored<'_>) -> bool {
    static ESCAPE: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(r"\u"));
    ESCAPE.find_iter(json).any(|at| matches!(json[at + 2..], [b'd' | b'D', ..] | [b'0', b'0', b'5'..=b'7', ..]))
}

fn has_suspect_name(Stored { json, is_call }: &Stored<'_>) -> bool {
    *is_call && Object::parse(json).and_then(|call| call.str("name")).is_none_or(|name| legal_name(&name) != name)
}

fn mentions_image(Stored { json, .. }: &Stored<'_>) -> bool {
    static IMAGE: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new("image"));
    let mut endings = IMAGE.find_iter(json).map(|at| &json[at + "image".len()..]);
    endings.any(|rest| rest.starts_with(b"\"") || rest.starts_with(b"_url"))
}
