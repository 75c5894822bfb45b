//! Converting items to chat messages, and chat messages to items.

use super::{REASONING_FIELDS, reasoning_item};
use crate::event::{Item, ItemKind, Role};
use crate::items::text_of;
use crate::json::{self, Object, quote};
use crate::wire::Wire;
use crate::wire::compose::{Json, list};
use crate::wire::translate::{self, Step, is_blank, parts, text_part};
use crate::{Content, Payload};

pub(super) fn encode(items: &[Item]) -> Vec<Payload> {
    let messages = translate::steps(items).flat_map(|step| encode_step(&step));
    messages.map(|message| Payload::new(message.to_string())).collect()
}

fn encode_step(step: &Step<'_>) -> Vec<Json> {
    let mut messages = assistant_messages(step.output);
    // A tool message takes only text, so a result's images follow in a user message.
    let mut image_messages = Vec::new();
    for (id, Content { text, images, .. }) in step.results() {
        messages.push(Json::new().text("role", "tool").text("tool_call_id", id).text("content", &text));
        image_messages
            .extend((!images.is_empty()).then(|| user_message(&format!("The result of call {id} includes:"), &images)));
    }
    messages.extend(image_messages);
    messages.extend(step.messages().map(|message| user_message(&message.text, &message.images)));
    messages
}

fn user_message(text: &str, images: &[String]) -> Json {
    let message = Json::new().text("role", "user");
    if images.is_empty() {
        return message.text("content", text);
    }
    let images = images.iter().map(|url| Json::typed("image_url").raw("image_url", Json::new().text("url", url)));
    message.raw("content", list((!is_blank(text)).then(|| text_part(text)).into_iter().chain(images)))
}

/// An assistant message that is being filled.
#[derive(Default)]
struct AssistantMessage<'a> {
    reasoning: Option<&'a Item>,
    texts: Vec<String>,
    calls: Vec<Json>,
}

fn assistant_messages(output: &[Item]) -> Vec<Json> {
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
                Json::new().text("id", id).text("type", "function").raw("function", function)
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
