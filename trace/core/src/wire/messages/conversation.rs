//! Converting items to Anthropic messages, and Anthropic messages to items.

use super::{marked, native_block, native_item, tool_use};
use crate::event::{Item, ItemKind, Origin, Role};
use crate::items::{image_url, is_marked_failed, text_of};
use crate::json::{Object, quote};
use crate::wire::Revision;
use crate::wire::compose::{Json, list};
use crate::wire::translate::{self, Step, is_blank, is_legal_id, parts, text_part};
use crate::{Content, Digest, Payload};

const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
/// The result of a call that failed may not be empty.
const NO_OUTPUT: &str = "(no output)";
/// From a cache mark, Anthropic looks for a cached prefix among this many blocks and no further back.
const CACHE_LOOK_BACK: usize = 20;

/// The last step ends in a cache mark, so the mark moves forward with each request. If that step is long, the one
/// before it keeps its mark, since the last request's prefix could not be found from the new one.
pub(super) fn encode(items: &[Item], revision: Revision) -> Vec<Payload> {
    let mut steps: Vec<_> = translate::steps(items).map(|step| StepBlocks::of(&step, revision)).collect();
    let is_long = steps.last().is_some_and(|step| step.len() >= CACHE_LOOK_BACK / 2);
    let marks = if is_long && revision > Revision::V1 { 2 } else { 1 };
    steps.iter_mut().rev().take(marks).for_each(StepBlocks::mark_end);
    let messages = steps.into_iter().flat_map(|step| [("assistant", step.output), ("user", step.input)]);
    let message =
        |(role, blocks)| Payload::new(Json::new().text("role", role).raw("content", list(blocks)).to_string());
    messages.filter(|(_, blocks)| !blocks.is_empty()).map(message).collect()
}

/// The step before the last may gain a mark or lose it.
pub(super) fn restart(items: &[Item], revision: Revision) -> usize {
    let last = translate::last_step(items);
    if revision == Revision::V1 { last } else { translate::last_step(&items[..last]) }
}

/// The blocks of a step's assistant message and of its user message.
struct StepBlocks {
    output: Vec<Json>,
    input: Vec<Json>,
}

impl StepBlocks {
    fn of(step: &Step<'_>, revision: Revision) -> Self {
        let mut output: Vec<_> = step.output.iter().filter_map(|it| Some((it, output_block(step, it)?))).collect();
        // A message may not end in thinking, and thinking cannot carry a mark.
        while output.pop_if(|(item, _)| item.kind == ItemKind::Reasoning).is_some() {}
        let results = step.result_items().map(|(id, item)| result_block(&legal_id(step, id), item, revision));
        Self {
            output: output.into_iter().map(|(_, block)| block).collect(),
            input: results.chain(step.messages().flat_map(|message| blocks(&message))).collect(),
        }
    }

    fn len(&self) -> usize {
        self.output.len() + self.input.len()
    }

    fn mark_end(&mut self) {
        let end = if self.input.is_empty() { &mut self.output } else { &mut self.input };
        let mark = end.pop().map(marked);
        end.extend(mark);
    }
}

fn result_block(id: &str, item: &Item, revision: Revision) -> Json {
    let result = translate::content(item);
    let has_failed = revision > Revision::V1 && is_marked_failed(item);
    let content = match result.images.as_slice() {
        [] if has_failed && is_blank(&result.text) => quote(NO_OUTPUT),
        [] => quote(&result.text),
        _ => list(blocks(&result)),
    };
    let block = Json::typed("tool_result").text("tool_use_id", id).raw("content", content);
    block.optional("is_error", has_failed.then_some(true))
}

fn output_block(step: &Step<'_>, item: &Item) -> Option<Json> {
    match &item.kind {
        ItemKind::Message(_) => text_block(&translate::content(item)),
        ItemKind::Call(id) => {
            let call = translate::content(item).call?;
            Some(tool_use(&legal_id(step, id), &translate::flat_name(&call), &translate::argument_object(&call)))
        }
        ItemKind::Reasoning | ItemKind::Result(_) | ItemKind::Other(_) => native_block(item),
    }
}

/// Another provider's call id, made legal. No id may appear twice in a request. Servers that only number their calls
/// restart in each response, so such an id is qualified with its response.
fn legal_id(step: &Step<'_>, id: &str) -> String {
    if is_legal_id(id) && !id.bytes().all(|byte| byte.is_ascii_digit()) {
        return id.into();
    }
    let call = step.output.iter().find(|item| matches!(&item.kind, ItemKind::Call(own) if own == id));
    let response = if let Some(Origin::Model(inference)) = call.map(|call| call.origin) { inference.0.0 } else { 0 };
    format!("call_{response}_{:.12}", Digest::of(id.as_bytes()))
}

fn text_block(content: &Content) -> Option<Json> {
    (!is_blank(&content.text)).then(|| text_part(&content.text))
}

fn blocks(content: &Content) -> Vec<Json> {
    text_block(content).into_iter().chain(content.images.iter().map(|url| image(url))).collect()
}

fn image(url: &str) -> Json {
    let source = match url.strip_prefix("data:").map(|rest| rest.split_once(";base64,")) {
        None => Json::typed("url").text("url", url),
        Some(Some((kind, data))) if IMAGE_TYPES.contains(&kind) => {
            Json::typed("base64").text("media_type", kind).text("data", data)
        }
        Some(_) => return text_part("(an image in a format that this model does not take)"),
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
