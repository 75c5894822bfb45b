//! What pi does with a damaged session, and writing sessions that it resumes.

use std::path::Path;
use std::sync::Arc;

use rollbook_core::Timestamp;
use rollbook_core::error::Result;
use rollbook_core::fault::Fault;
use rollbook_core::json::{Object, quote};
use rollbook_core::wire::flat_name;
use rollbook_core::wire::refusal::Vendor;
use serde_json::{Value, json};

use super::detect::Head;
use crate::detect::Detect;
use crate::file::SourceFile;
use crate::resume::conversation::{input_blocks, messages, reply_blocks};
use crate::resume::{
    CopiedFile, CopyPlan, Destination, Format, Holder, Homes, Members, Resumer, Said, Side, new_uuid, set,
};

/// Tried with pi 0.73.1. Its files do not say which version wrote them.
pub(super) const RESUMER: Resumer = Resumer {
    vendor: Vendor::Anthropic,
    tried_version: &[],
    heals: &[Fault::UnansweredCall, Fault::EmptyText, Fault::LoneSurrogate, Fault::UnsignedReasoning],
    refused: &[
        Fault::SecondResult,
        Fault::StrayResult,
        Fault::RepeatedCallId,
        Fault::IllegalCallId,
        Fault::MislabelledImage,
        Fault::OversizedImage,
    ],
    relinks_within_ms: Some(0),
    rewrites_foreign_replies: true,
    format: &Sessions,
};

const ENTRY_ID_CHARS: usize = 8;

struct Sessions;

impl Format for Sessions {
    fn holder(&self, entry: &Object<'_>) -> Option<Holder> {
        match entry.str("type")?.as_ref() {
            "message" if entry.object("message").get("toolCallId").is_some() => Some(Holder::One(&["message"])),
            "message" => Some(Holder::Blocks(&["message", "content"])),
            "custom_message" => Some(Holder::Blocks(&["content"])),
            _ => None,
        }
    }

    fn side(&self, piece: &Object<'_>) -> Option<(Side, &'static str)> {
        let call = piece.str("type").filter(|kind| kind == "toolCall").map(|_| (Side::Call, "id"));
        call.or(piece.get("toolCallId").map(|_| (Side::Result, "toolCallId")))
    }

    fn as_sent(&self, block: &Object<'_>) -> Option<String> {
        let member = |key| block.get(key).map_or("\"\"", |value| value.get());
        match block.str("type")?.as_ref() {
            "image" => {
                let [media_type, data] = ["mimeType", "data"].map(member);
                Some(format!(r#"{{"type":"image","source":{{"media_type":{media_type},"data":{data}}}}}"#))
            }
            "thinking" if block.flag("redacted") == Some(true) => Some(r#"{"type":"redacted_thinking"}"#.into()),
            "thinking" => Some(format!(r#"{{"type":"thinking","signature":{}}}"#, member("thinkingSignature"))),
            _ => None,
        }
    }

    fn error_result(&self, call: &Object<'_>, text: &str) -> String {
        let [id, name] = ["id", "name"].map(|key| call.string(key).unwrap_or_default());
        result(&id, &name, input_blocks(text, &[], image), true, Timestamp::now()).to_string()
    }

    fn result_record(&self, previous: &Object<'_>, result: &str) -> String {
        let links = previous.get("id").map(|parent| format!(r#","id":"{}","parentId":{parent}"#, new_entry_id()));
        let time = previous.get("timestamp").map_or("null", |time| time.get());
        format!(r#"{{"type":"message"{},"timestamp":{time},"message":{result}}}"#, links.unwrap_or_default())
    }

    fn emptied(&self, entry: &Object<'_>, note: &str) -> String {
        let text = entry.with("", None);
        // pi passes over a reply with no content, which still says what it cost.
        if entry.object("message").get("usage").is_some() {
            return set(&text, &["message", "content"], "[]");
        }
        let text = set(
            &entry.with(if entry.get("message").is_some() { "message" } else { "content" }, None),
            &["type"],
            r#""custom""#,
        );
        set(&set(&text, &["customType"], r#""rollbook-repair""#), &["data"], &quote(note))
    }

    fn first_kept(&self) -> Option<Members> {
        Some(&["firstKeptEntryId"])
    }

    fn destination(&self, id: String, project: &Path, homes: &Homes) -> Destination {
        let folder = project.to_string_lossy();
        let folder = folder.strip_prefix(['/', '\\']).unwrap_or(&folder).replace(['/', '\\', ':'], "-");
        let time = Timestamp::now().to_rfc3339().replace([':', '.'], "-");
        let path = super::detect::projects_folder(homes).join(format!("--{folder}--/{time}_{id}.jsonl"));
        let command = vec!["pi".into(), "--session".into(), path.to_string_lossy().into_owned()];
        Destination { id, project: project.to_owned(), path, command }
    }

    fn plan_copy(&self, _: &str, files: &[Arc<SourceFile>], homes: &Homes) -> Result<CopyPlan> {
        let source = files[0].clone();
        let head = Head::recognise(&source, &source.start()?)?.unwrap_or_default();
        let destination = self.destination(new_uuid(), &homes.project(head.settings.cwd), homes);
        let mut header = header(&destination);
        header["parentSession"] = homes.cwd.join(&source.path).to_string_lossy().into();
        let mut header = Some(header);
        let rename = Box::new(move |entry: &Object<'_>| {
            let text = entry.with("", None);
            match header.take() {
                Some(header) if entry.str("type").is_some_and(|kind| kind == "session") => {
                    let keys = ["id", "timestamp", "cwd", "parentSession"];
                    keys.iter().fold(text, |text, key| set(&text, &[key], &header[key].to_string()))
                }
                Some(header) => format!("{header}\n{text}"),
                None => text,
            }
        });
        let threads = vec![CopiedFile { source, path: destination.path.clone(), rename }];
        Ok(CopyPlan { destination, threads, companions: Vec::new(), bases: Vec::new() })
    }

    fn write(&self, conversation: &[Said], destination: &Destination) -> Vec<Value> {
        let mut parent = None;
        let entry = |(number, (time, said)): (u32, (Timestamp, &[Said]))| {
            let id = format!("{number:0ENTRY_ID_CHARS$x}");
            json!({
                "type": "message", "parentId": parent.replace(id.clone()), "id": id, "timestamp": time.to_rfc3339(),
                "message": message(said, time),
            })
        };
        [header(destination)].into_iter().chain((1..).zip(messages(conversation)).map(entry)).collect()
    }
}

fn new_entry_id() -> String {
    new_uuid()[..ENTRY_ID_CHARS].into()
}

fn header(Destination { id, project, .. }: &Destination) -> Value {
    let time = Timestamp::now().to_rfc3339();
    json!({"type": "session", "version": 3, "id": id, "timestamp": time, "cwd": project.to_string_lossy()})
}

fn image(media_type: &str, data: &str) -> Value {
    json!({"type": "image", "mimeType": media_type, "data": data})
}

fn result(id: &str, name: &str, content: Vec<Value>, is_error: bool, time: Timestamp) -> Value {
    json!({
        "role": "toolResult", "toolCallId": id, "toolName": name, "content": content, "isError": is_error,
        "timestamp": time.0,
    })
}

fn message(said: &[Said], time: Timestamp) -> Value {
    match said {
        [Said::Prompt { text, images }] => {
            json!({"role": "user", "content": input_blocks(text, images, image), "timestamp": time.0})
        }
        [Said::Result { call, text, images, is_error }] => {
            result(&call.call_id, &flat_name(call), input_blocks(text, images, image), *is_error, time)
        }
        // With no model to restore, pi takes the user's own. It crashes on a reply that has no usage.
        reply => json!({
            "role": "assistant", "content": reply_blocks(reply, "toolCall", "arguments"), "timestamp": time.0,
            "api": "", "provider": "", "model": "",
            "stopReason": if reply.iter().any(|it| matches!(it, Said::Call(_))) { "toolUse" } else { "stop" },
            "usage": {
                "input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0, "totalTokens": 0,
                "cost": {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0, "total": 0},
            },
        }),
    }
}
