//! Items as Anthropic messages, messages as items, and the order that the API insists on.

use std::collections::HashSet;

use super::{marked, native_block, native_item, text};
use crate::event::{Item, ItemKind, Origin, Role};
use crate::items::{image_url, text_of};
use crate::json::{Object, quote};
use crate::wire::compose::{Json, list};
use crate::wire::translate::{self, Step, is_blank, parts};
use crate::{Content, Digest};

const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const MAX_CACHE_MARKS: usize = 4;

/// The step's assistant and user message. The `last` step ends in a cache mark, which so moves on with each request.
pub(super) fn encode(step: &Step<'_>, last: bool) -> Vec<Json> {
    let mut said: Vec<_> = step.said.iter().filter_map(|item| Some((item, said(step, item)?))).collect();
    // A message may not end in thinking, and thinking cannot carry a mark.
    while said.pop_if(|(item, _)| item.kind == ItemKind::Reasoning).is_some() {}
    let mut said: Vec<_> = said.into_iter().map(|(_, block)| block).collect();

    let results = step.results().map(|(id, result)| {
        let content = if result.images.is_empty() { quote(&result.text) } else { list(blocks(&result)) };
        Json::typed("tool_result").text("tool_use_id", &legal_id(step, id)).raw("content", content)
    });
    let mut told: Vec<_> = results.chain(step.messages().flat_map(|message| blocks(&message))).collect();

    let end = if told.is_empty() { &mut said } else { &mut told };
    let mark = end.pop_if(|_| last).map(marked);
    end.extend(mark);
    let messages = [("assistant", said), ("user", told)].into_iter().filter(|(_, blocks)| !blocks.is_empty());
    messages.map(|(role, blocks)| Json::new().text("role", role).raw("content", list(blocks))).collect()
}

fn said(step: &Step<'_>, item: &Item) -> Option<Json> {
    match &item.kind {
        ItemKind::Message(_) => Some(translate::content(item).text).filter(|it| !is_blank(it)).map(|it| text(&it)),
        ItemKind::Call(id) => translate::content(item).call.map(|call| {
            let named =
                Json::typed("tool_use").text("id", &legal_id(step, id)).text("name", &translate::flat_name(&call));
            named.raw("input", translate::argument_object(&call))
        }),
        ItemKind::Reasoning | ItemKind::Result(_) | ItemKind::Other(_) => native_block(item),
    }
}

fn is_legal(id: &str) -> bool {
    !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
}

/// Another provider's id, made legal. No id may come twice in a request, and servers that only number their calls
/// start again in each response, so such an id also gets the response that it came from.
fn legal_id(step: &Step<'_>, id: &str) -> String {
    if is_legal(id) && !id.bytes().all(|byte| byte.is_ascii_digit()) {
        return id.into();
    }
    let call = step.said.iter().find(|item| matches!(&item.kind, ItemKind::Call(own) if own == id));
    let response = if let Some(Origin::Model(inference)) = call.map(|call| call.origin) { inference.0.0 } else { 0 };
    format!("call_{response}_{:.12}", Digest::of(id.as_bytes()))
}

fn blocks(content: &Content) -> Vec<Json> {
    let words = (!is_blank(&content.text)).then(|| text(&content.text));
    words.into_iter().chain(content.images.iter().map(|url| image(url))).collect()
}

fn image(url: &str) -> Json {
    let source = match url.strip_prefix("data:").map(|rest| rest.split_once(";base64,")) {
        None => Json::typed("url").text("url", url),
        Some(Some((kind, data))) if IMAGE_TYPES.contains(&kind) => {
            Json::typed("base64").text("media_type", kind).text("data", data)
        }
        Some(_) => return text("(an image in a format that this model does not take)"),
    };
    Json::typed("image").raw("source", source)
}

/// One item for each block, so that a message that gains blocks keeps its earlier items.
pub(super) fn items(piece: &[u8]) -> Option<Vec<String>> {
    let message = Object::parse(piece)?;
    let role = match message.str("role")?.as_ref() {
        "assistant" => Role::Assistant,
        "system" => Role::Developer,
        _ => Role::User,
    };
    if let Some(text) = message.str("content") {
        return Some(vec![translate::message_item(role, &text, &[])]);
    }
    let item = |block: &Object<'_>| {
        let member = |key| block.str(key).unwrap_or_default();
        match member("type").as_ref() {
            "text" => translate::message_item(role, &member("text"), &[]),
            "image" => translate::message_item(role, "", image_url(block).as_slice()),
            "tool_use" => {
                translate::call_item(&member("id"), &member("name"), block.get("input").map_or("{}", |it| it.get()))
            }
            "tool_result" => {
                let images: Vec<_> = parts(block).iter().filter_map(image_url).collect();
                let text = block.get("content").map(text_of).unwrap_or_default();
                translate::result_item(&member("tool_use_id"), &text, &images)
            }
            _ => native_item(block),
        }
    };
    Some(parts(&message).iter().map(item).collect())
}

/// What the API remembers as it judges one message after another.
#[derive(Default)]
pub(super) struct Rules {
    /// The calls of the last message.
    open: Vec<String>,
    ids: HashSet<String>,
    marks: usize,
}

impl Rules {
    pub(super) fn judge(&mut self, message: &Object<'_>) -> Result<(), String> {
        let role = message.str("role").unwrap_or_default();
        if !matches!(role.as_ref(), "user" | "assistant") {
            return Err(format!("a message has the role {role:?}"));
        }
        let blocks = parts(message);
        if blocks.is_empty() && message.str("content").is_none_or(|text| text.is_empty()) {
            return Err(format!("a message with the role `{role}` has no content"));
        }
        let mut awaited = std::mem::take(&mut self.open);
        let mut only_results = true;
        for block in &blocks {
            let kind = block.str("type").unwrap_or_default();
            self.block(&role, &kind, block)?;
            only_results &= kind == "tool_result";
            if kind == "tool_result" {
                let id = block.str("tool_use_id").unwrap_or_default();
                if !only_results {
                    return Err(format!("the tool_result for {id:?} comes after other content"));
                }
                let at = awaited.iter().position(|call| *call == id);
                awaited.remove(
                    at.ok_or_else(|| format!("the tool_result for {id:?} does not come right after its call"))?,
                );
                parts(block).iter().try_for_each(|it| self.block(&role, &it.str("type").unwrap_or_default(), it))?;
            }
        }
        awaited.first().map_or(Ok(()), |id| Err(format!("the message after the tool_use {id:?} lacks its tool_result")))
    }

    fn block(&mut self, role: &str, kind: &str, block: &Object<'_>) -> Result<(), String> {
        let lacks = |key| block.str(key).is_none_or(|text| text.is_empty());
        let is_marked = block.get("cache_control").is_some();
        self.marks += usize::from(is_marked);
        match (kind, role) {
            _ if self.marks > MAX_CACHE_MARKS => Err(format!("more than {MAX_CACHE_MARKS} blocks have a cache mark")),
            ("tool_use" | "thinking" | "redacted_thinking", "user")
            | ("tool_result" | "image", "assistant")
            | ("" | "input_text" | "output_text" | "input_image" | "image_url", _) => {
                Err(format!("a message with the role `{role}` has a block of type {kind:?}"))
            }
            ("text", _) if lacks("text") => Err("a text block is empty".into()),
            ("thinking", _) if lacks("signature") => Err("a thinking block has no signature".into()),
            ("thinking" | "redacted_thinking", _) if is_marked => Err("a thinking block has a cache mark".into()),
            ("tool_use", _) => self.call(block),
            _ => Ok(()),
        }
    }

    fn call(&mut self, block: &Object<'_>) -> Result<(), String> {
        let id = block.string("id").unwrap_or_default();
        if !is_legal(&id) {
            return Err(format!("the tool_use id {id:?} is not letters, digits, `_` and `-`"));
        }
        if !self.ids.insert(id.clone()) {
            return Err(format!("two tool_use blocks have the id {id:?}"));
        }
        if block.get("input").and_then(Object::of).is_none() {
            return Err(format!("the input of {id:?} is not a JSON object"));
        }
        self.open.push(id);
        Ok(())
    }
}
