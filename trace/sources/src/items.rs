//! Turning the content blocks that agents store into Responses items.
//!
//! An item is put together only when it is read. Strings are copied with their escapes, so that a lone surrogate is
//! still there for `item-is-sendable` to find.

use rollbook_core::Payload;
use rollbook_core::event::Role;
use rollbook_core::items::image_url;
use rollbook_core::json::{self, Object, Raw, quote};

pub(crate) fn message(role: Role, content: Raw<'_>) -> String {
    format!(r#"{{"type":"message","role":"{role}","content":{}}}"#, content_parts(role, content))
}

/// `value` is a thinking block, or only its text.
pub(crate) fn reasoning(value: Raw<'_>) -> String {
    let text = Object::of(value).map_or(Some(value), |block| block.get("thinking"));
    let summary = text.map(|text| format!(r#"{{"type":"summary_text","text":{}}}"#, as_string(text)));
    // Anthropic takes its thinking back only with the signature, or as the data that stands for it.
    let signed = Object::of(value).filter(|block| block.get("signature").or(block.get("data")).is_some());
    let native = signed.map(|block| format!(r#","wire":"messages","block":{}"#, block.with("thinking", None)));
    format!(r#"{{"type":"reasoning","summary":[{}]{}}}"#, summary.unwrap_or_default(), native.unwrap_or_default())
}

/// The id, name and arguments in a call's block.
pub(crate) fn members_of_call<'a>(block: &Object<'a>) -> [Option<Raw<'a>>; 3] {
    [["id", "tool_call_id"], ["name", "function_name"], ["input", "arguments"]]
        .map(|keys| keys.into_iter().find_map(|key| block.get(key)))
}

pub(crate) fn call(block: Raw<'_>) -> String {
    let [id, name, arguments] = members_of_call(&Object::of(block).unwrap_or_default());
    function_call(&id.map_or_else(|| quote(""), as_string), name, arguments)
}

/// `id` is a JSON string.
pub(crate) fn function_call(id: &str, name: Option<Raw<'_>>, arguments: Option<Raw<'_>>) -> String {
    let name = name.map_or_else(|| quote(""), as_string);
    let arguments = arguments.map_or_else(|| quote("{}"), as_string);
    format!(r#"{{"type":"function_call","call_id":{id},"name":{name},"arguments":{arguments}}}"#)
}

pub(crate) fn output(id: Raw<'_>, content: Raw<'_>) -> String {
    let output = if content.get().starts_with('[') { content_parts(Role::User, content) } else { as_string(content) };
    output_item(&as_string(id), &output)
}

/// A result item whose text is not in any file.
pub(crate) fn output_with_text(call_id: &str, text: &str) -> Payload {
    Payload::new(output_item(&quote(call_id), &quote(text)))
}

/// A result item with the content parts `files` after its text. `id` and `text` are JSON strings.
pub(crate) fn output_with_files(id: &str, text: &str, files: Vec<String>) -> String {
    if files.is_empty() {
        output_item(id, text)
    } else {
        output_item(id, &format!("[{},{}]", input_text(text), files.join(",")))
    }
}

/// The content part for the JSON string `text`.
pub(crate) fn input_text(text: &str) -> String {
    format!(r#"{{"type":"input_text","text":{text}}}"#)
}

/// The content part for a file at `url`. Any medium but an image is only named.
pub(crate) fn input_file(media_type: &str, url: &str) -> String {
    if media_type.starts_with("image/") {
        format!(r#"{{"type":"input_image","image_url":{}}}"#, quote(url))
    } else {
        input_text(&quote(&format!("[file: {media_type}]")))
    }
}

fn output_item(id: &str, output: &str) -> String {
    format!(r#"{{"type":"function_call_output","call_id":{id},"output":{output}}}"#)
}

fn content_parts(role: Role, content: Raw<'_>) -> String {
    let kind = if role == Role::Assistant { "output_text" } else { "input_text" };
    let text = |string: String| format!(r#"{{"type":"{kind}","text":{string}}}"#);
    if !content.get().starts_with('[') {
        return format!("[{}]", text(as_string(content)));
    }
    let part = |(_, block): (&str, Object<'_>)| {
        let kind = block.str("type").unwrap_or_default();
        Some(match (kind.as_ref(), block.get("text"), image_url(&block)) {
            // A result that shares its line with a message is an item of its own.
            ("tool_result", ..) => return None,
            (_, Some(string), _) => text(as_string(string)),
            (_, _, Some(url)) => format!(r#"{{"type":"input_image","image_url":{}}}"#, quote(&url)),
            // A medium that is kept in a file of its own is named, and never opened.
            _ => {
                let name = block.object("source").string("path").or_else(|| block.string("tool_name"));
                text(quote(&name.map_or_else(|| format!("[{kind}]"), |name| format!("[{kind}: {name}]"))))
            }
        })
    };
    format!("[{}]", json::objects(content).filter_map(part).collect::<Vec<_>>().join(","))
}

/// A string as it is, and any other value as a string that holds its JSON.
pub(crate) fn as_string(value: Raw<'_>) -> String {
    if value.get().starts_with('"') {
        return value.get().to_owned();
    }
    let json = json::compact(value.get().as_bytes());
    let json = String::from_utf8_lossy(&json);
    let mut string = String::from('"');
    let mut from = 0;
    for at in json::lone_surrogates(json.as_bytes()).into_iter().chain([json.len()]) {
        let quoted = quote(&json[from..at]);
        string += &quoted[1..quoted.len() - 1];
        from = json.len().min(at + r"\ud800".len());
        string += &json[at..from];
    }
    string + "\""
}

/// A message's content as a list of blocks.
pub(crate) fn blocks(content: Raw<'_>) -> Vec<std::borrow::Cow<'_, str>> {
    match content.get().as_bytes().first() {
        Some(b'[') => json::array(content).into_iter().map(|block| block.get().into()).collect(),
        _ => vec![format!(r#"{{"type":"text","text":{}}}"#, content.get()).into()],
    }
}
