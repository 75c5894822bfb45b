//! OpenAI Responses. Its items are Rollbook's own, so they pass through byte for byte.

mod reply;

use bytes::Bytes;

use super::decoder::{Assemble, Delta, Draft};
use super::sendable::legal_name;
use super::{Codec, Prompt, Reply, ToolSpec, classify, translate};
use crate::Payload;
use crate::event::{FailureKind, Item, ItemKind, Usage};
use crate::items::kind_of;
use crate::json::{Object, quote};

pub(super) struct Responses;

impl Codec for Responses {
    fn path(&self) -> &'static str {
        "/responses"
    }

    fn conversation(&self) -> &'static str {
        "input"
    }

    // Written out by hand: these bytes are hashed, and must not depend on how a JSON library orders keys.
    fn envelope(&self, prompt: &Prompt<'_>) -> (String, String) {
        let mut members = vec![
            format!(r#""model":{}"#, quote(prompt.model)),
            format!(r#""instructions":{}"#, quote(prompt.instructions)),
        ];
        if !prompt.tools.is_empty() {
            let tools: Vec<_> = prompt.tools.iter().map(tool).collect();
            members.push(format!(r#""tools":[{}],"tool_choice":"auto","parallel_tool_calls":true"#, tools.join(",")));
        }
        let reasoning = [("effort", prompt.reasoning_effort), ("summary", prompt.reasoning_summary)];
        let reasoning: Vec<_> =
            reasoning.iter().filter_map(|(key, value)| Some(format!(r#""{key}":{}"#, quote((*value)?)))).collect();
        if !reasoning.is_empty() {
            members.push(format!(r#""reasoning":{{{}}}"#, reasoning.join(",")));
        }
        members.extend(prompt.max_output_tokens.map(|most| format!(r#""max_output_tokens":{most}"#)));
        members.extend(prompt.output_schema.map(|schema| {
            format!(r#""text":{{"format":{{"type":"json_schema","name":"output","strict":true,"schema":{schema}}}}}"#)
        }));
        members.push(r#""store":false,"stream":true,"include":["reasoning.encrypted_content"]"#.into());
        members.push(format!(r#""prompt_cache_key":{}"#, quote(prompt.cache_key)));
        (format!(r#"{{{},"input":["#, members.join(",")), "]}".into())
    }

    fn encode(&self, items: &[Item]) -> Vec<Payload> {
        items.iter().filter_map(piece).collect()
    }

    fn restart(&self, items: &[Item]) -> usize {
        items.len()
    }

    fn items(&self, piece: &Bytes) -> Vec<Bytes> {
        vec![piece.clone()]
    }

    fn refusal(&self, pieces: &[Bytes]) -> Option<String> {
        translate::first_refusal(pieces, judge)
    }

    fn assembler(&self) -> Box<dyn Assemble> {
        Box::new(Self)
    }

    fn stream(&self, reply: &Reply<'_>, model: Option<&str>) -> String {
        reply::stream(reply, model)
    }

    fn document(&self, reply: &Reply<'_>, model: &str) -> String {
        reply::document(reply, Some(model)).to_string()
    }

    fn events_of(&self, document: &Object<'_>) -> Option<String> {
        reply::events_of(document)
    }
}

fn tool(spec: &ToolSpec) -> String {
    let common = format!(r#""name":{},"description":{}"#, quote(&spec.name), quote(&spec.description));
    match &spec.parameters {
        // Strict mode would need every property to be required.
        Some(schema) => format!(r#"{{"type":"function",{common},"strict":false,"parameters":{schema}}}"#),
        None => format!(r#"{{"type":"custom",{common}}}"#),
    }
}

fn piece(item: &Item) -> Option<Payload> {
    let object = || Object::parse(item.json.bytes()?);
    match item.kind {
        ItemKind::Reasoning | ItemKind::Other(_) => judge(&object()?).ok().map(|()| item.json.clone()),
        ItemKind::Call(_) => {
            let call = object()?;
            let mended = call.str("name").map(|name| (legal_name(&name), name)).filter(|(legal, name)| legal != name);
            Some(
                mended.map_or_else(
                    || item.json.clone(),
                    |(legal, _)| Payload::new(call.with("name", Some(&quote(&legal)))),
                ),
            )
        }
        ItemKind::Message(_) | ItemKind::Result(_) => Some(item.json.clone()),
    }
}

/// Whether the provider takes this item. New kinds of item and part appear often, so only known mistakes are refused.
fn judge(item: &Object<'_>) -> Result<(), String> {
    if let Some(wire) = item.str("wire") {
        return Err(format!("an item is for the `{wire}` wire alone"));
    }
    let role = item.str("role").unwrap_or_default();
    let (holder, key, wrong): (_, _, &[&str]) = match (kind_of(item), role.as_ref()) {
        // With `store: false` the provider keeps nothing, and refuses reasoning that is only an id and a summary.
        (ItemKind::Reasoning, _) if item.get("encrypted_content").is_none() && item.array("content").is_empty() => {
            return Err("a reasoning item has no encrypted content".into());
        }
        (ItemKind::Call(id) | ItemKind::Result(id), _) if id.is_empty() => return Err("a call_id is empty".into()),
        (ItemKind::Other(kind), _) if kind.starts_with("function_call") || kind.starts_with("custom_tool_call") => {
            return Err(format!("a {kind} item has no call_id"));
        }
        (ItemKind::Result(_), _) => ("a call's output".into(), "output", &["output_text", "refusal"]),
        (ItemKind::Message(_), "assistant") => {
            ("a message with the role `assistant`".into(), "content", &["input_text", "input_image", "input_file"])
        }
        (ItemKind::Message(_), "user" | "developer" | "system") => {
            (format!("a message with the role `{role}`"), "content", &["output_text", "refusal"])
        }
        (ItemKind::Message(_), _) => return Err(format!("a message has the role {role:?}")),
        (ItemKind::Reasoning | ItemKind::Call(_) | ItemKind::Other(_), _) => return Ok(()),
    };
    let of_other_wires = ["", "text", "image", "image_url"];
    let mut kinds =
        item.array(key).into_iter().map(|it| Object::of(it).and_then(|it| it.str("type")).unwrap_or_default());
    match kinds.find(|kind| wrong.contains(&kind.as_ref()) || of_other_wires.contains(&kind.as_ref())) {
        Some(kind) => Err(format!("{holder} has a content part of type {kind:?}")),
        None => Ok(()),
    }
}

impl Assemble for Responses {
    fn event(&mut self, data: &str, draft: &mut Draft, progress: &mut dyn FnMut(Delta<'_>)) {
        let Some(event) = Object::parse(data.as_bytes()) else { return };
        let delta = || event.str("delta").unwrap_or_default();
        match event.str("type").unwrap_or_default().as_ref() {
            "response.output_text.delta" | "response.refusal.delta" => progress(Delta::Text(&delta())),
            "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" => {
                progress(Delta::Reasoning(&delta()))
            }
            "response.output_item.done" => draft.items.extend(event.get("item").map(|item| item.get().to_owned())),
            "response.created" => draft.id = event.object("response").string("id"),
            "error" => draft.end = Some(Err(classify(None, data))),
            kind @ ("response.completed" | "response.incomplete" | "response.failed") => {
                let response = event.object("response");
                draft.id = response.string("id").or(draft.id.take());
                draft.usage = response.get("usage").and_then(Object::of).map(|counts| usage(&counts));
                // Some compatible servers list the items only here.
                if draft.items.is_empty() {
                    draft.items = response.array("output").iter().map(|item| item.get().to_owned()).collect();
                }
                let error = || classify(None, response.get("error").map_or("", |error| error.get()));
                match kind {
                    "response.completed" => draft.end = Some(Ok(())),
                    "response.failed" => draft.end = Some(Err(error())),
                    _ => {
                        let reason = response.object("incomplete_details").str("reason");
                        draft.stop(FailureKind::Incomplete, reason.as_deref().unwrap_or("no reason given"));
                    }
                }
            }
            _ => {}
        }
    }
}

fn usage(counts: &Object<'_>) -> Usage {
    let input = counts.object("input_tokens_details");
    let output = counts.object("output_tokens_details");
    Usage {
        input: counts.number("input_tokens").unwrap_or(0),
        cached_input: input.number("cached_tokens").unwrap_or(0),
        cache_write_input: input.number("cache_write_tokens").unwrap_or(0),
        output: counts.number("output_tokens").unwrap_or(0),
        reasoning_output: output.number("reasoning_tokens").unwrap_or(0),
    }
}
