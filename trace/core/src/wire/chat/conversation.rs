//! Items as chat messages, messages as items, and the order that a server insists on.

use super::{REASONING_FIELDS, reasoning_item};
use crate::Content;
use crate::event::{Item, ItemKind, Role};
use crate::items::text_of;
use crate::json::{self, Object, quote};
use crate::wire::Wire;
use crate::wire::compose::{Json, list};
use crate::wire::translate::{self, Step, is_blank, parts};

pub(super) fn encode(step: &Step<'_>) -> Vec<Json> {
    let mut messages = answers(step.said);
    // A tool message takes only text, so a result's images follow as the user's.
    let mut shown = Vec::new();
    for (id, Content { text, images, .. }) in step.results() {
        messages.push(Json::new().text("role", "tool").text("tool_call_id", id).text("content", &text));
        shown.extend((!images.is_empty()).then(|| user(&format!("The result of call {id} includes:"), &images)));
    }
    messages.extend(shown);
    messages.extend(step.messages().map(|message| user(&message.text, &message.images)));
    messages
}

fn text_part(text: &str) -> Json {
    Json::typed("text").text("text", text)
}

fn user(text: &str, images: &[String]) -> Json {
    let message = Json::new().text("role", "user");
    if images.is_empty() {
        return message.text("content", text);
    }
    let images = images.iter().map(|url| Json::typed("image_url").raw("image_url", Json::new().text("url", url)));
    message.raw("content", list((!is_blank(text)).then(|| text_part(text)).into_iter().chain(images)))
}

/// An assistant message that is being filled.
#[derive(Default)]
struct Answer<'a> {
    reasoning: Option<&'a Item>,
    texts: Vec<String>,
    calls: Vec<Json>,
}

fn answers(said: &[Item]) -> Vec<Json> {
    let mut messages = Vec::new();
    let mut answer = Answer::default();
    for item in said {
        match &item.kind {
            // A message has room for one reasoning, so another starts a new one. Nothing may follow calls but results.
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

impl Answer<'_> {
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
            message = message.maybe("reasoning_details", reasoning.get("reasoning_details"));
        }
        Some(message.maybe("tool_calls", (!self.calls.is_empty()).then(|| list(self.calls))))
    }
}

pub(super) fn items(piece: &[u8]) -> Option<Vec<String>> {
    let message = Object::parse(piece)?;
    let text = || message.get("content").map(text_of).unwrap_or_default();
    let role = match message.str("role")?.as_ref() {
        "assistant" => return Some(said(&message)),
        "tool" => return Some(vec![translate::result_item(&message.str("tool_call_id")?, &text(), &[])]),
        "system" | "developer" => Role::Developer,
        _ => Role::User,
    };
    let images: Vec<_> = parts(&message).iter().filter_map(|part| part.object("image_url").string("url")).collect();
    Some(vec![translate::message_item(role, &text(), &images)])
}

fn said(message: &Object<'_>) -> Vec<String> {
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

/// Judges the next message. `open` has the ids of the calls that await a tool message.
pub(super) fn judge(message: &Object<'_>, open: &mut Vec<String>) -> Result<(), String> {
    let role = message.str("role").unwrap_or_default();
    let allowed: &[&str] = match role.as_ref() {
        "user" => &["text", "image_url", "input_audio", "file"],
        "assistant" => &["text", "refusal"],
        "system" | "developer" | "tool" => &["text"],
        _ => return Err(format!("a message has the role {role:?}")),
    };
    let mut kinds = parts(message).into_iter().map(|part| part.str("type").unwrap_or_default());
    if let Some(kind) = kinds.find(|kind| !allowed.contains(&kind.as_ref())) {
        return Err(format!("a message with the role `{role}` has a content part of type {kind:?}"));
    }
    let calls = message.array("tool_calls");
    if message.get("content").is_none() && calls.is_empty() {
        return Err(format!("a message with the role `{role}` has no content"));
    }
    if role == "tool" {
        let id = message.str("tool_call_id").unwrap_or_default();
        let at = open.iter().position(|call| *call == id);
        open.remove(at.ok_or_else(|| format!("the tool message for {id:?} does not come right after its call"))?);
        return Ok(());
    }
    if let Some(id) = open.first() {
        return Err(format!("a message with the role `{role}` comes before the tool message for {id:?}"));
    }
    for call in calls.into_iter().map(|call| Object::of(call).unwrap_or_default()) {
        let id = call.string("id").filter(|id| !id.is_empty()).ok_or("a tool call has no id")?;
        if open.contains(&id) {
            return Err(format!("two tool calls have the id {id:?}"));
        }
        if !call.object("function").str("arguments").is_some_and(|arguments| translate::is_object(&arguments)) {
            return Err(format!("the arguments of {id:?} are not a string that holds a JSON object"));
        }
        open.push(id);
    }
    Ok(())
}
