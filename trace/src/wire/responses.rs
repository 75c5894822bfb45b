//! OpenAI Responses. Its items are Rollbook's own, so they pass through byte for byte.

use std::fmt::Write;

use bytes::Bytes;
use serde_json::json;

use super::decoder::{Assemble, Delta, Draft};
use super::sendable::legal_name;
use super::{Codec, Prompt, Reply, ReplyEnd, ToolSpec, classify};
use crate::event::{Failure, FailureKind, Item, ItemKind, Usage};
use crate::json::{Object, quote};
use crate::{Content, Payload};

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

    fn assembler(&self) -> Box<dyn Assemble> {
        Box::new(Self)
    }

    fn stream(&self, reply: &Reply<'_>) -> String {
        let (mut stream, mut number) = (String::new(), 0);
        let mut send = |kind: &str, members: String| {
            let _ = write!(
                stream,
                "event: {kind}\ndata: {{\"type\":\"{kind}\",\"sequence_number\":{number},{members}}}\n\n"
            );
            number += 1;
        };
        let response = |status: &str, more: &str| {
            format!(r#""response":{{"id":{},"object":"response","status":"{status}"{more}}}"#, quote(reply.id))
        };
        send("response.created", response("in_progress", r#","output":[]"#));
        let mut output = Vec::new();
        for (index, item) in reply.items.iter().enumerate() {
            let json = item.json.bytes().map_or(&[][..], |bytes| bytes);
            let (kind, place) = match item.kind {
                ItemKind::Message(_) => ("response.output_text.delta", "content_index"),
                _ => ("response.reasoning_summary_text.delta", "summary_index"),
            };
            let whole = String::from_utf8_lossy(json);
            send("response.output_item.added", format!(r#""output_index":{index},"item":{whole}"#));
            for words in Content::parse(json).text.split_inclusive(' ').collect::<Vec<_>>().chunks(8) {
                send(kind, format!(r#""output_index":{index},"{place}":0,"delta":{}"#, quote(&words.concat())));
            }
            send("response.output_item.done", format!(r#""output_index":{index},"item":{whole}"#));
            output.push(whole);
        }
        match reply.end {
            ReplyEnd::Completed(usage) => {
                let usage = json!({
                    "input_tokens": usage.input,
                    "input_tokens_details": {"cached_tokens": usage.cached_input, "cache_write_tokens": usage.cache_write_input},
                    "output_tokens": usage.output,
                    "output_tokens_details": {"reasoning_tokens": usage.reasoning_output},
                    "total_tokens": usage.total(),
                });
                send(
                    "response.completed",
                    response("completed", &format!(r#","output":[{}],"usage":{usage}"#, output.join(","))),
                );
            }
            ReplyEnd::Failed { code, message } => {
                send(
                    "response.failed",
                    response("failed", &format!(r#","error":{}"#, json!({"code": code, "message": message}))),
                );
            }
            ReplyEnd::Cut => {}
        }
        stream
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
        // With `store: false` the provider keeps nothing, and refuses reasoning that is only an id and a summary.
        ItemKind::Reasoning => {
            let reasoning = object()?;
            (reasoning.get("encrypted_content").is_some() || !reasoning.array("content").is_empty())
                .then(|| item.json.clone())
        }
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
        ItemKind::Message(_) | ItemKind::Result(_) | ItemKind::Other(_) => Some(item.json.clone()),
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
                draft.end = Some(match kind {
                    "response.completed" => Ok(()),
                    "response.failed" => Err(classify(None, response.get("error").map_or("", |error| error.get()))),
                    _ => {
                        let reason =
                            response.object("incomplete_details").string("reason").unwrap_or("no reason given".into());
                        Err(Failure::new(FailureKind::Incomplete, format!("the model was stopped: {reason}")))
                    }
                });
            }
            _ => {}
        }
    }
}

fn usage(counts: &Object<'_>) -> Usage {
    let (input, output) = (counts.object("input_tokens_details"), counts.object("output_tokens_details"));
    Usage {
        input: counts.number("input_tokens").unwrap_or(0),
        cached_input: input.number("cached_tokens").unwrap_or(0),
        cache_write_input: input.number("cache_write_tokens").unwrap_or(0),
        output: counts.number("output_tokens").unwrap_or(0),
        reasoning_output: output.number("reasoning_tokens").unwrap_or(0),
    }
}
