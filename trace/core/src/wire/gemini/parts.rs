//! Converting the parts of one content to items, and items to parts.

use std::collections::HashMap;

use crate::event::{Item, ItemKind, Role};
use crate::json::{self, Object, Raw, TokenKind, quote};
use crate::wire::compose::{Fragments, Json, list};
use crate::wire::{Wire, translate};

const SIGNATURE: &str = "thoughtSignature";
/// How the id starts that a call with none is given.
const UNNAMED: &str = "unnamed_";

/// The member that has this name in camel case, or the same in snake case.
pub(super) fn member<'a>(object: &Object<'a>, name: &str) -> Option<Raw<'a>> {
    let is_spelling = |key: &str| key.replace('_', "").eq_ignore_ascii_case(name);
    let other_spelling = || object.members().find(|(key, _)| key.contains('_') && is_spelling(key));
    object.get(name).or_else(|| other_spelling().map(|(_, value)| value).filter(|value| value.get() != "null"))
}

pub(super) fn object<'a>(parent: &Object<'a>, name: &str) -> Option<Object<'a>> {
    Object::of(member(parent, name)?)
}

/// The JSON of each of a content's parts.
pub(super) fn raw_parts<'a>(content: &Object<'a>) -> Vec<Raw<'a>> {
    match content.get("parts") {
        Some(only) if only.get().starts_with('{') => vec![only],
        _ => content.array("parts"),
    }
}

pub(super) fn parts<'a>(content: &Object<'a>) -> Vec<Object<'a>> {
    raw_parts(content).into_iter().filter_map(Object::of).collect()
}

/// The text of a request's `systemInstruction`.
pub fn system_text(json: &str) -> String {
    let content = Object::parse(json.as_bytes()).unwrap_or_default();
    parts(&content).iter().filter_map(|part| part.str("text")).collect::<Vec<_>>().join("\n")
}

/// What the `response` of a function tells the model: its one `output` or `error`, or else all its JSON.
pub fn result_text(response: Raw<'_>) -> String {
    let object = Object::of(response).unwrap_or_default();
    let members: Vec<_> = object.members().collect();
    let text = match members.as_slice() {
        [("output" | "error", value)] => json::string(*value),
        _ => None,
    };
    text.map_or_else(|| respelt(response.get()), Into::into)
}

/// `json` without the spaces and the escapes that its client chose. The model is sent the value, and sees neither.
fn respelt(json: &str) -> String {
    let compact = String::from_utf8_lossy(&json::compact(json.as_bytes())).into_owned();
    let mut plain = String::with_capacity(compact.len());
    let mut done = 0;
    for (kind, inner) in json::tokens(compact.as_bytes()) {
        let is_text = matches!(kind, TokenKind::Key | TokenKind::String);
        let quoted = is_text.then(|| compact.get(inner.start - 1..inner.end + 1)).flatten();
        let quoted = quoted.filter(|it| it.contains('\\') && json::lone_surrogates(it.as_bytes()).is_empty());
        if let Some(text) = quoted.and_then(|quoted| json::string(Raw::parse(quoted.as_bytes())?)) {
            plain.extend([&compact[done..inner.start - 1], &quote(&text)]);
            done = inner.end + 1;
        }
    }
    plain + &compact[done..]
}

/// The URL of the file in a part.
fn file_url(part: &Object<'_>) -> Option<String> {
    let inline = || {
        let blob = object(part, "inlineData")?;
        Some(format!("data:{};base64,{}", json::string(member(&blob, "mimeType")?)?, blob.str("data")?))
    };
    inline().or_else(|| Some(json::string(member(&object(part, "fileData")?, "fileUri")?)?.into()))
}

/// Builds the items of one content from its parts.
#[derive(Default)]
pub(super) struct ItemBuilder {
    items: Vec<String>,
    /// The model's text that is still growing.
    text: Option<OpenText>,
    /// How many calls or results of each name there have been.
    counts: HashMap<String, usize>,
}

struct OpenText {
    is_thought: bool,
    fragments: Fragments,
    signature: Option<String>,
}

impl ItemBuilder {
    pub(super) fn add(&mut self, role: Role, part: &Object<'_>) {
        let signature = member(part, SIGNATURE).map(|signature| signature.get().to_owned());
        if let Some(text) = part.get("text").filter(|_| role == Role::Assistant) {
            return self.add_model_text(text, part.flag("thought") == Some(true), signature);
        }
        self.end_text();
        self.items.extend(signature.as_deref().map(signature_item));
        let item = self.item(role, part);
        self.items.extend(item);
    }

    /// A stream cuts a text anywhere, and a client may send it back cut or joined. So neighbours are always joined.
    fn add_model_text(&mut self, text: Raw<'_>, is_thought: bool, signature: Option<String>) {
        let is_signed_twice = |open: &OpenText| open.signature.is_some() && signature.is_some();
        if self.text.as_ref().is_some_and(|open| open.is_thought != is_thought || is_signed_twice(open)) {
            self.end_text();
        }
        let open = self.text.get_or_insert(OpenText { is_thought, fragments: Fragments::default(), signature: None });
        open.fragments.push(text);
        open.signature = open.signature.take().or(signature);
    }

    fn end_text(&mut self) {
        let Some(OpenText { is_thought, fragments, signature }) = self.text.take() else { return };
        self.items.extend(signature.as_deref().map(signature_item));
        match fragments.text() {
            text if text.is_empty() => {}
            text if is_thought => {
                self.items.push(reasoning(list([Json::typed("summary_text").text("text", &text)])).to_string())
            }
            text => self.items.push(translate::message_item(Role::Assistant, &text, &[])),
        }
    }

    fn item(&mut self, role: Role, part: &Object<'_>) -> Option<String> {
        if let Some(call) = object(part, "functionCall") {
            let arguments = call.get("args").map_or("{}", Raw::get);
            return Some(translate::call_item(&self.id(&call), &call.str("name").unwrap_or_default(), arguments));
        }
        if let Some(result) = object(part, "functionResponse") {
            let files: Vec<_> = parts(&result).iter().filter_map(file_url).collect();
            let text = result.get("response").map(result_text).unwrap_or_default();
            return Some(translate::result_item(&self.id(&result), &text, &files));
        }
        if let Some(text) = part.str("text") {
            return Some(translate::message_item(role, &text, &[]));
        }
        if let Some(url) = file_url(part).filter(|_| role != Role::Assistant) {
            return Some(translate::message_item(role, "", &[url]));
        }
        // Code that the provider ran, a generated image and the like are kept as they came.
        let is_content = |(key, value): &(&str, Raw<'_>)| !key.starts_with("thought") && value.get() != "null";
        let (kind, _) = part.members().find(is_content)?;
        let block = part.members().filter(is_content).fold(Json::new(), |all, (key, value)| all.raw(key, value));
        Some(Json::typed(kind).text("wire", Wire::Gemini.as_str()).raw("block", block).to_string())
    }

    /// The id of a call or a result. With none, the nth result of a name answers the nth call of that name.
    fn id(&mut self, function: &Object<'_>) -> String {
        let name = function.string("name").unwrap_or_default();
        let count = *self.counts.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
        let given = function.string("id").filter(|id| !id.is_empty());
        given.unwrap_or_else(|| format!("{UNNAMED}{}_{count}", translate::legal_name(&name)))
    }

    pub(super) fn finish(mut self) -> Vec<String> {
        self.end_text();
        self.items
    }
}

fn reasoning(summary: String) -> Json {
    Json::typed("reasoning").raw("summary", summary).text("wire", Wire::Gemini.as_str())
}

fn signature_item(signature: &str) -> String {
    reasoning("[]".into()).raw("signature", signature).to_string()
}

/// A call or a result so far as its id and name. An id that was made up here is not sent.
pub(super) fn function(id: &str, name: &str) -> Json {
    Json::new().optional("id", (!id.starts_with(UNNAMED)).then(|| quote(id))).text("name", name)
}

/// Whether parts go to a client in a response, or back to the provider in a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Response,
    Request,
}

/// The parts that carry the model's `output`.
pub(super) fn model_parts(output: &[Item], direction: Direction) -> Vec<Json> {
    let mut parts = Vec::new();
    let mut signature = None;
    let mut has_call = false;
    for item in output {
        if let Some(own) = translate::native(item, Wire::Gemini).and_then(|native| native.get("signature")) {
            signature = Some(own.get());
            continue;
        }
        let Some(part) = model_part(item, direction) else { continue };
        // Gemini 3 refuses a first call with no signature, and takes this stand-in for another model's call.
        let is_first_call = matches!(item.kind, ItemKind::Call(_)) && !std::mem::replace(&mut has_call, true);
        let stand_in =
            (is_first_call && direction == Direction::Request).then_some(r#""skip_thought_signature_validator""#);
        parts.push(part.optional(SIGNATURE, signature.take().or(stand_in)));
    }
    parts.extend(signature.map(|signature| Json::new().text("text", "").raw(SIGNATURE, signature)));
    parts
}

fn model_part(item: &Item, direction: Direction) -> Option<Json> {
    let content = translate::content(item);
    let text = (!content.text.is_empty()).then(|| Json::new().text("text", &content.text));
    match (&item.kind, &content.call) {
        (_, Some(call)) => {
            let call = function(&call.call_id, &call.name).raw("args", translate::argument_object(call));
            Some(Json::new().raw("functionCall", call))
        }
        (ItemKind::Message(_), _) => text,
        (ItemKind::Reasoning, _) => Some(text.filter(|_| direction == Direction::Response)?.raw("thought", true)),
        _ => Some(Json::without(&Object::of(translate::native(item, Wire::Gemini)?.get("block")?)?, SIGNATURE)),
    }
}

/// The part for the file at `url`.
pub(super) fn file_part(url: &str) -> Json {
    match url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
        Some((kind, data)) => Json::new().raw("inlineData", Json::new().text("mimeType", kind).text("data", data)),
        None => Json::new().raw("fileData", Json::new().text("fileUri", url)),
    }
}
