//! Converting items to a request's contents, and contents to items.

use std::borrow::Cow;

use super::parts::{self, Direction, ItemBuilder};
use crate::Payload;
use crate::event::{Item, Role};
use crate::json::Object;
use crate::wire::compose::{Json, list};
use crate::wire::translate::{self, Step, is_blank};

pub(super) fn content(role: &str, parts: impl IntoIterator<Item = impl std::fmt::Display>) -> Json {
    Json::new().text("role", role).raw("parts", list(parts))
}

pub(super) fn encode(items: &[Item]) -> Vec<Payload> {
    let contents = translate::steps(items).flat_map(|step| encode_step(&step));
    contents.map(|content| Payload::new(content.to_string())).collect()
}

/// The model's content, then one with the results of all its calls, then one with any messages.
fn encode_step(step: &Step<'_>) -> Vec<Json> {
    let calls: Vec<_> = step.output.iter().filter_map(|item| translate::content(item).call).collect();
    let results: Vec<_> = step.results().collect();
    // Calls without ids are paired by their order, so the results go in the order of the calls.
    let results = calls.iter().filter_map(|call| {
        let (id, result) = results.iter().find(|(id, _)| *id == call.call_id)?;
        let files = (!result.images.is_empty()).then(|| list(result.images.iter().map(|url| parts::file_part(url))));
        let response = parts::function(id, &call.name).raw("response", Json::new().text("output", &result.text));
        Some(Json::new().raw("functionResponse", response.optional("parts", files)))
    });
    let messages = step.messages().flat_map(|message| {
        let text = (!is_blank(&message.text)).then(|| Json::new().text("text", &message.text));
        text.into_iter().chain(message.images.into_iter().map(|url| parts::file_part(&url)))
    });
    let output = parts::model_parts(step.output, Direction::Request);
    let all = [("model", output), ("user", results.collect()), ("user", messages.collect())];
    all.into_iter().filter(|(_, parts)| !parts.is_empty()).map(|(role, parts)| content(role, parts)).collect()
}

fn is_models(content: &Object<'_>) -> bool {
    content.str("role").is_some_and(|role| role.eq_ignore_ascii_case("model"))
}

pub(super) fn items(piece: &[u8]) -> Option<Vec<String>> {
    let content = Object::parse(piece)?;
    let role = if is_models(&content) { Role::Assistant } else { Role::User };
    let mut builder = ItemBuilder::default();
    parts::parts(&content).iter().for_each(|part| builder.add(role, part));
    Some(builder.finish())
}

/// `contents` with each run of the model's as one content. The SDKs' chats keep a content for each chunk of a stream.
pub fn join_model_contents<'a>(contents: &[&'a str]) -> Vec<Cow<'a, str>> {
    let parsed: Vec<_> =
        contents.iter().map(|json| (*json, Object::parse(json.as_bytes()).unwrap_or_default())).collect();
    let runs = parsed.chunk_by(|(_, earlier), (_, later)| is_models(earlier) && is_models(later));
    runs.map(|run| match run {
        [(only, _)] => (*only).into(),
        _ => content("model", run.iter().flat_map(|(_, chunk)| parts::raw_parts(chunk))).to_string().into(),
    })
    .collect()
}

/// What a result says that its item does not.
pub struct FunctionResponse {
    /// The function's name.
    pub name: String,
    pub is_error: bool,
}

/// The results in one content, in the order of their items.
pub fn function_responses(content: &str) -> Vec<FunctionResponse> {
    let content = Object::parse(content.as_bytes()).unwrap_or_default();
    let results = parts::parts(&content).into_iter().filter_map(|part| parts::object(&part, "functionResponse"));
    let read = |result: Object<'_>| FunctionResponse {
        name: result.string("name").unwrap_or_default(),
        is_error: result.object("response").get("error").is_some(),
    };
    results.map(read).collect()
}
