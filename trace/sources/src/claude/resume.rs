//! What Claude Code does with a damaged transcript, and writing transcripts that it resumes.

use std::path::Path;
use std::sync::Arc;

use rollbook_core::error::{Error, Result};
use rollbook_core::fault::Fault;
use rollbook_core::json::{Object, quote};
use rollbook_core::wire::refusal::Vendor;
use serde_json::{Value, json};

use super::detect::Head;
use crate::detect::Detect;
use crate::file::SourceFile;
use crate::lines;
use crate::resume::conversation::{input_blocks, messages, reply_blocks};
use crate::resume::{
    CopiedFile, CopyPlan, Destination, Format, Holder, Homes, Members, Rename, Resumer, Said, Side, new_uuid, set,
};

pub(super) const RESUMER: Resumer = Resumer {
    vendor: Vendor::Anthropic,
    tried_version: &[2, 1, 328],
    heals: &[
        Fault::SecondResult,
        Fault::UnansweredCall,
        Fault::StrayResult,
        Fault::RepeatedCallId,
        Fault::EmptyText,
        Fault::LoneSurrogate,
        Fault::UnsignedReasoning,
        Fault::MislabelledImage,
        Fault::OversizedImage,
    ],
    refused: &[Fault::IllegalCallId],
    relinks_within_ms: Some(5_000),
    rewrites_foreign_replies: false,
    format: &Transcripts,
};

/// The members of a line that say where and when it was written.
const SURROUNDINGS: [&str; 8] =
    ["isSidechain", "agentId", "userType", "cwd", "sessionId", "version", "gitBranch", "timestamp"];
/// Claude Code shortens a longer name of a project's folder. It finds a session by its id in any folder.
const MAX_FOLDER_CHARS: usize = 200;

struct Transcripts;

impl Format for Transcripts {
    fn holder(&self, record: &Object<'_>) -> Option<Holder> {
        match record.str("type")?.as_ref() {
            "user" | "assistant" => Some(Holder::Blocks(&["message", "content"])),
            "attachment" => Some(Holder::Blocks(&["attachment", "prompt"])),
            _ => None,
        }
    }

    fn side(&self, block: &Object<'_>) -> Option<(Side, &'static str)> {
        let kind = block.str("type")?;
        let call = kind.ends_with("tool_use").then_some((Side::Call, "id"));
        call.or(kind.ends_with("tool_result").then_some((Side::Result, "tool_use_id")))
    }

    fn error_result(&self, call: &Object<'_>, text: &str) -> String {
        json!({"type": "tool_result", "tool_use_id": call.str("id"), "content": text, "is_error": true}).to_string()
    }

    fn result_record(&self, previous: &Object<'_>, result: &str) -> String {
        let members = format!(r#""type":"user","message":{{"role":"user","content":[{result}]}}"#);
        line_like(previous, previous.get("uuid").map_or("null", |it| it.get()), &quote(&new_uuid()), &members)
    }

    fn emptied(&self, record: &Object<'_>, note: &str) -> String {
        let [parent, uuid] = ["parentUuid", "uuid"].map(|key| record.get(key).map_or("null", |it| it.get()));
        let members = format!(r#""type":"system","subtype":"informational","level":"info","content":{}"#, quote(note));
        line_like(record, parent, uuid, &members)
    }

    fn first_kept(&self) -> Option<Members> {
        Some(&["compactMetadata", "preservedSegment", "headUuid"])
    }

    fn destination(&self, id: String, project: &Path, homes: &Homes) -> Destination {
        let legal = |character: char| if character.is_ascii_alphanumeric() { character } else { '-' };
        let folder: String = project.to_string_lossy().chars().map(legal).take(MAX_FOLDER_CHARS).collect();
        let path = super::detect::projects_folder(homes).join(format!("{folder}/{id}.jsonl"));
        let command = vec!["claude".into(), "--resume".into(), id.clone()];
        Destination { id, project: project.to_owned(), path, command }
    }

    fn plan_copy(&self, id: &str, files: &[Arc<SourceFile>], homes: &Homes) -> Result<CopyPlan> {
        let own = Head::recognise(&files[0], &files[0].start()?)?.unwrap_or_default();
        if own.agent.is_some() {
            let reason = "it is a sub-agent's, which cannot be resumed alone; give the file of its session".into();
            return Err(Error::Unsupported { path: files[0].path.clone(), reason });
        }
        let mut cwd = None;
        lines::first_records(&files[0], |_, record| {
            cwd = record.string("cwd");
            cwd.is_none()
        })?;
        let destination = self.destination(new_uuid(), &homes.project(cwd), homes);
        let copy = |source: &Arc<SourceFile>, path, original| CopiedFile {
            source: source.clone(),
            path,
            rename: renamer(&destination.id, original),
        };
        let mut threads = vec![copy(&files[0], destination.path.clone(), Some(id.to_owned()))];
        let mut companions = Vec::new();
        let folder = destination.path.with_extension("").join("subagents");
        for file in &files[1..] {
            let Some(head) = Head::recognise(file, &file.start()?)?.filter(|it| it.is_agent_of(&own)) else { continue };
            // An agent's id comes from the file, and so must not choose a path.
            let name = head.id.replace(|it: char| !it.is_ascii_alphanumeric() && it != '_', "-");
            threads.push(copy(file, folder.join(format!("{name}.jsonl")), None));
            let details = file.companion(&format!("{}.meta.json", file.stem()));
            companions.extend(details.map(|details| (details, folder.join(format!("{name}.meta.json")))));
        }
        Ok(CopyPlan { destination, threads, companions, bases: Vec::new() })
    }

    fn write(&self, conversation: &[Said], Destination { id, project, .. }: &Destination) -> Vec<Value> {
        let mut parent = None;
        let line = |(time, said): (rollbook_core::Timestamp, &[Said])| {
            let uuid = new_uuid();
            let message = message(said, &uuid);
            json!({
                "parentUuid": parent.replace(uuid.clone()), "uuid": uuid, "type": message["role"], "message": message,
                "isSidechain": false, "sessionId": id, "cwd": project.to_string_lossy(), "timestamp": time.to_rfc3339(),
            })
        };
        messages(conversation).map(line).collect()
    }
}

/// A line with these links and `members`, from the same place and time as `other`.
fn line_like(other: &Object<'_>, parent: &str, uuid: &str, members: &str) -> String {
    let surroundings = SURROUNDINGS.iter().filter_map(|key| Some(format!(r#","{key}":{}"#, other.get(key)?)));
    // Claude Code finds the links of a large file by this start of its lines.
    format!(r#"{{"parentUuid":{parent},{members},"uuid":{uuid}{}}}"#, surroundings.collect::<String>())
}

/// The first line of the tree names the `original`, so that the work that the two share is counted for that one.
fn renamer(id: &str, mut original: Option<String>) -> Box<Rename> {
    let id = quote(id);
    Box::new(move |record| {
        let text = record.with("sessionId", Some(&id));
        match record.str("uuid").and_then(|uuid| Some((uuid, original.take()?))) {
            Some((uuid, id)) => set(&text, &["forkedFrom"], &json!({"sessionId": id, "messageUuid": uuid}).to_string()),
            None => text,
        }
    })
}

fn message(said: &[Said], uuid: &str) -> Value {
    let image = |media_type: &str, data: &str| json!({"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}});
    match said {
        [Said::Prompt { text, images }] => json!({"role": "user", "content": input_blocks(text, images, image)}),
        [Said::Result { call, text, images, is_error }] => {
            let content = if images.is_empty() { json!(text) } else { json!(input_blocks(text, images, image)) };
            let result =
                json!({"type": "tool_result", "tool_use_id": call.call_id, "content": content, "is_error": is_error});
            json!({"role": "user", "content": [result]})
        }
        reply => json!({
            "id": format!("msg_{}", uuid.replace('-', "")), "type": "message", "role": "assistant",
            "content": reply_blocks(reply, "tool_use", "input"),
            "stop_reason": if reply.iter().any(|it| matches!(it, Said::Call(_))) { "tool_use" } else { "end_turn" },
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }),
    }
}
