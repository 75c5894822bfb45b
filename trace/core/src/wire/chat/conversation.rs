//! Converting items to chat messages, and chat messages to items.

use super::{EXTRA_CONTENT, REASONING_FIELDS, extra_content, reasoning_item};
use crate::event::{Item, ItemKind, Role};
use crate::items::text_of;
use crate::json::{self, Object, quote};
use crate::wire::compose::{Json, list};
use crate::wire::translate::{self, Step, is_blank, parts, text_part};
use crate::wire::{Revision, Wire};
use crate::{Content, Payload};

pub(super) fn encode(items: &[Item], revision: Revision) -> Vec<Payload> {
    let mut messages = Vec::new();
    // The user messages since the last message of another role.
    let mut pending = Vec::new();
    for step in translate::steps(items) {
        let mut others = assistant_messages(step.output, revision);
        let mut of_user = Vec::new();
        for (id, Content { text, images, .. }) in step.results() {
            others.push(Json::new().text("role", "tool").text("tool_call_id", id).text("content", &text));
            // A tool message takes only text, so a result's images follow in a user message.
            let text = format!("The result of call {id} includes:");
            of_user.extend((!images.is_empty()).then_some(UserContent { text, images }));
        }
        if !others.is_empty() {
            messages.extend(user_messages(&std::mem::take(&mut pending), revision));
            messages.append(&mut others);
        }
        pending.append(&mut of_user);
        pending.extend(step.messages().map(|Content { text, images, .. }| UserContent { text, images }));
    }
    messages.extend(user_messages(&pending, revision));
    messages.iter().map(|message| Payload::new(message.to_string())).collect()
}

/// A step in which the model said nothing adds to the user message of the step before it.
pub(super) fn restart(items: &[Item], revision: Revision) -> usize {
    let has_answer = |step: &Step<'_>| !assistant_messages(step.output, revision).is_empty();
    translate::latest_step(items, |step| revision == Revision::V1 || has_answer(step))
}

struct UserContent {
    text: String,
    images: Vec<String>,
}

/// Adjacent user messages become one, since the templates of Mistral and Gemma refuse two in a row.
fn user_messages(adjacent: &[UserContent], revision: Revision) -> Vec<Json> {
    adjacent.chunks(if revision == Revision::V1 { 1 } else { usize::MAX }).map(user_message).collect()
}

/// Without images the content is one string, which is the only form that every server takes.
fn user_message(contents: &[UserContent]) -> Json {
    let message = Json::new().text("role", "user");
    let mut parts = Vec::new();
    for run in contents.split_inclusive(|content| !content.images.is_empty()) {
        let texts: Vec<_> = run.iter().map(|content| content.text.as_str()).filter(|text| !is_blank(text)).collect();
        let text = texts.join("\n\n");
        let images = run.last().map_or(&[][..], |content| &content.images);
        if parts.is_empty() && images.is_empty() {
            return message.text("content", &text);
        }
        parts.extend((!text.is_empty()).then(|| text_part(&text)));
        parts.extend(images.iter().map(|url| Json::typed("image_url").raw("image_url", Json::new().text("url", url))));
    }
    message.raw("content", list(parts))
}

/// An assistant message that is being filled.
#[derive(Default)]
struct AssistantMessage<'a> {
    reasoning: Option<&'a Item>,
    texts: Vec<String>,
    calls: Vec<Json>,
}

fn assistant_messages(output: &[Item], revision: Revision) -> Vec<Json> {
    let mut messages = Vec::new();
    let mut answer = AssistantMessage::default();
    for item in output {
        match &item.kind {
            // A message holds one reasoning item, so a second starts a new message. Only results may follow calls.
            ItemKind::Reasoning if answer.calls.is_empty() && translate::native(item, Wire::Chat).is_some() => {
                messages.extend(std::mem::take(&mut answer).message());
                answer.reasoning = Some(item);
            }
            ItemKind::Message(_) => answer.texts.extend(Some(translate::content(item).text).filter(|it| !is_blank(it))),
            ItemKind::Call(id) => answer.calls.extend(translate::content(item).call.map(|call| {
                let function = Json::new().text("name", &translate::flat_name(&call));
                let function = function.text("arguments", &translate::argument_object(&call));
                let call = Json::new().text("id", id).text("type", "function").raw("function", function);
                call.optional(EXTRA_CONTENT, extra_content(item).filter(|_| revision > Revision::V1))
            })),
            ItemKind::Reasoning | ItemKind::Result(_) | ItemKind::Other(_) => {}
        }
    }
    messages.extend(answer.message());
    messages
}

impl AssistantMessage<'_> {
    fn message(self) -> Option<Json> {
        let content = match self.texts.as_slice() {
            [] if self.calls.is_empty() => return None,
            // Some chat templates fail on null.
            [] => quote(""),
            [text] => quote(text),
            texts => list(texts.iter().map(|text| text_part(text))),
        };
        let mut message = Json::new().text("role", "assistant").raw("content", content);
        if let Some((item, reasoning)) = self.reasoning.and_then(|it| Some((it, translate::native(it, Wire::Chat)?))) {
            if let Some(field) = reasoning.str("field").filter(|field| REASONING_FIELDS.contains(&field.as_ref())) {
                message = message.text(&field, &translate::content(item).text);
            }
            message = message.optional("reasoning_details", reasoning.get("reasoning_details"));
        }
        Some(message.optional("tool_calls", (!self.calls.is_empty()).then(|| list(self.calls))))
    }
}

pub(super) fn items(piece: &[u8]) -> Option<Vec<String>> {
    let message = Object::parse(piece)?;
    let text = || message.get("content").map(text_of).unwrap_or_default();
    let role = match message.str("role")?.as_ref() {
        "assistant" => return Some(assistant_items(&message)),
        "tool" => return Some(vec![translate::result_item(&message.str("tool_call_id")?, &text(), &[])]),
        "system" | "developer" => Role::Developer,
        _ => Role::User,
    };
    let images: Vec<_> = parts(&message).iter().filter_map(|part| part.object("image_url").string("url")).collect();
    Some(vec![translate::message_item(role, &text(), &images)])
}

fn assistant_items(message: &Object<'_>) -> Vec<String> {
    let mut items = Vec::new();
    let (field, text) = REASONING_FIELDS.into_iter().find_map(|field| Some((field, message.str(field)?))).unzip();
    let details = message.get("reasoning_details").map(|details| details.get());
    if field.is_some() || details.is_some() {
        items.push(reasoning_item(field, &text.unwrap_or_default(), details));
    }
    let texts = message.str("content").into_iter().chain(parts(message).into_iter().filter_map(|it| it.str("text")));
    items
        .extend(texts.filter(|text| !text.is_empty()).map(|text| translate::message_item(Role::Assistant, &text, &[])));
    for call in message.array("tool_calls").into_iter().filter_map(Object::of) {
        let function = call.object("function");
        let arguments = function.get("arguments").map(|value| json::string(value).unwrap_or(value.get().into()));
        let [id, name, arguments] = [call.str("id"), function.str("name"), arguments].map(Option::unwrap_or_default);
        items.push(translate::call_item(&id, &name, &arguments));
    }
    items
}
