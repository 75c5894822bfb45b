//! What Codex does with a damaged rollout, and writing rollouts that it resumes.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use rollbook_core::error::{Error, Result};
use rollbook_core::event::{Item, ItemKind, Origin, Role};
use rollbook_core::fault::Fault;
use rollbook_core::items::{call_of, kind_of};
use rollbook_core::json::{Object, quote};
use rollbook_core::wire::refusal::Vendor;
use rollbook_core::{CallId, Timestamp};
use serde_json::{Value, json};

use super::bundle::Bundle;
use super::detect::Nearby;
use super::detect::{SESSIONS, own_folder};
use super::head::Head;
use crate::file::SourceFile;
use crate::resume::{
    CopiedFile, CopyPlan, Destination, Format, Holder, Homes, Rename, Resumer, Said, Side, new_uuid, set, with_member,
};

pub(super) const RESUMER: Resumer = Resumer {
    vendor: Vendor::OpenAi,
    tried_version: &[0, 177, 3],
    heals: &[Fault::UnansweredCall, Fault::StrayResult, Fault::MislabelledImage],
    refused: &[
        Fault::SecondResult,
        Fault::RepeatedCallId,
        Fault::RepeatedItemId,
        Fault::LongCallId,
        Fault::WrongItemId,
        Fault::UnsignedReasoning,
    ],
    relinks_within_ms: None,
    rewrites_foreign_replies: false,
    format: &Rollouts,
};

struct Rollouts;

impl Format for Rollouts {
    fn holder(&self, record: &Object<'_>) -> Option<Holder> {
        match record.str("type")?.as_ref() {
            "response_item" => Some(Holder::One(&["payload"])),
            "compacted" => Some(Holder::Items(&["payload", "replacement_history"])),
            _ => None,
        }
    }

    fn side(&self, item: &Object<'_>) -> Option<(Side, &'static str)> {
        match kind_of(item) {
            ItemKind::Call(_) => Some((Side::Call, "call_id")),
            ItemKind::Result(_) => Some((Side::Result, "call_id")),
            _ => None,
        }
    }

    fn error_result(&self, call: &Object<'_>, text: &str) -> String {
        if call.str("type").is_some_and(|kind| kind == "tool_search_call") {
            let output = r#"{"type":"tool_search_output","status":"completed","execution":"client","tools":[]}"#;
            return set(output, &["call_id"], &quote(&call_of(call).call_id));
        }
        Item::result(CallId::default(), &call_of(call), text, &[]).json.held_text()
    }

    fn result_record(&self, previous: &Object<'_>, result: &str) -> String {
        line_like(previous, "response_item", result)
    }

    fn emptied(&self, record: &Object<'_>, note: &str) -> String {
        line_like(record, "event_msg", &json!({"type": "warning", "message": note}).to_string())
    }

    fn ordinal(&self) -> Option<&'static str> {
        Some("ordinal")
    }

    fn destination(&self, id: String, project: &Path, homes: &Homes) -> Destination {
        let now = Timestamp::now().to_rfc3339();
        let time = now.split('.').next().unwrap_or_default().replace(':', "-");
        let day = now.split('T').next().unwrap_or_default().replace('-', "/");
        let path = own_folder(homes).join(format!("{SESSIONS}/{day}/rollout-{time}-{id}.jsonl"));
        let command = vec!["codex".into(), "resume".into(), id.clone()];
        Destination { id, project: project.to_owned(), path, command }
    }

    fn plan_copy(&self, id: &str, files: &[Arc<SourceFile>], homes: &Homes) -> Result<CopyPlan> {
        let rollouts = with_sub_agents(&files[..Bundle::among(files)?.1])?;
        let threads = latest_of_each_thread(id, &rollouts);
        let Some((_, root)) = threads.first().filter(|(_, head)| head.thread == id && !head.is_bare) else {
            let reason = "it has no rollout in a format that Codex resumes; `handoff --to codex` writes one".into();
            return Err(Error::Unsupported { path: files[0].path.clone(), reason });
        };
        let project = homes.project(root.cwd.clone());
        let destinations = Vec::from_iter(threads.iter().map(|_| self.destination(new_uuid(), &project, homes)));
        let ids: Arc<[_]> =
            threads.iter().zip(&destinations).map(|(old, new)| (old.1.thread.clone(), new.id.clone())).collect();
        let copy = |((source, head), new): (&&Rollout, &Destination)| CopiedFile {
            source: source.clone(),
            path: new.path.clone(),
            rename: renamer(head.thread.clone(), ids.clone()),
        };
        let mut bases = Vec::<&Rollout>::new();
        for (_, head) in &threads {
            let mut next = head.base.as_ref();
            while let Some(base) = next.and_then(|(name, _)| rollouts.iter().find(|(_, it)| it.rollout == *name)) {
                let is_new = bases.iter().all(|known| known.1.rollout != base.1.rollout);
                bases.extend(is_new.then_some(base));
                next = base.1.base.as_ref().filter(|_| is_new);
            }
        }
        Ok(CopyPlan {
            destination: destinations[0].clone(),
            threads: threads.iter().zip(&destinations).map(copy).collect(),
            companions: Vec::new(),
            bases: bases.into_iter().map(|(file, _)| file.clone()).collect(),
        })
    }

    fn write(&self, conversation: &[Said], Destination { id, project, .. }: &Destination) -> Vec<Value> {
        let time = Timestamp::now().to_rfc3339();
        let line = |kind, payload| json!({"timestamp": time, "type": kind, "payload": payload});
        let meta = json!({
            "id": id, "timestamp": time, "cwd": project.to_string_lossy(), "originator": "rollbook", "source": "cli",
            "cli_version": "0.0.0",
        });
        let mut lines = vec![line("session_meta", meta)];
        for said in conversation {
            let (item, shown) = item_and_event(said);
            lines.push(line("response_item", serde_json::from_str(&item.json.held_text()).unwrap_or_default()));
            lines.extend(shown.map(|event| line("event_msg", event)));
        }
        lines
    }
}

/// What the model is sent, and what Codex shows on its screen and in its list of sessions.
fn item_and_event(said: &Said) -> (Item, Option<Value>) {
    match said {
        Said::Prompt { text, images } => (
            Item::message(Role::User, Origin::User, text, images),
            Some(json!({"type": "user_message", "message": text})),
        ),
        Said::Answer(text) => (
            Item::message(Role::Assistant, Origin::Carried, text, &[]),
            Some(json!({"type": "agent_message", "message": text})),
        ),
        Said::Call(call) => (Item::call(Origin::Carried, call), None),
        Said::Result { call, text, images, .. } => (Item::result(CallId::default(), call, text, images), None),
    }
}

/// A line with the time of `other`, and with its ordinal until the lines are numbered again.
fn line_like(other: &Object<'_>, kind: &str, payload: &str) -> String {
    set(&set(&other.only(&["timestamp", "ordinal"]), &["type"], &quote(kind)), &["payload"], payload)
}

type Rollout = (Arc<SourceFile>, Arc<Head>);

/// The rollouts in `files`, and those nearby that descend from them. A sub-agent's file lies beside its parent's.
fn with_sub_agents(files: &[Arc<SourceFile>]) -> Result<Vec<Rollout>> {
    let mut rollouts = Vec::new();
    for file in files {
        rollouts.extend(Head::remembered(file)?.map(|head| (file.clone(), head)));
    }
    let Some(root) = files.first().filter(|root| root.is_on_disk()) else { return Ok(rollouts) };
    let mut threads: HashSet<_> = rollouts.iter().map(|(_, head)| head.thread.clone()).collect();
    let mut later = Nearby::default().later_than(root);
    later.sort_by_key(|(_, head)| head.started);
    for (file, head) in later {
        if head.parent.as_ref().is_some_and(|parent| threads.contains(parent)) && threads.insert(head.thread.clone()) {
            rollouts.push((file, head));
        }
    }
    Ok(rollouts)
}

/// The file in which each thread of the session `id` goes on, the root's first. A revert gives a thread a later file.
fn latest_of_each_thread<'a>(id: &str, rollouts: &'a [Rollout]) -> Vec<&'a Rollout> {
    let mut by_time = Vec::from_iter(rollouts);
    by_time.sort_by_key(|(_, head)| (head.thread != id, head.started, head.base.is_some()));
    let mut threads = Vec::<&Rollout>::new();
    for rollout @ (_, head) in by_time {
        let is_child = threads.iter().any(|(_, other)| Some(&other.thread) == head.parent.as_ref());
        match threads.iter_mut().find(|(_, other)| other.thread == head.thread) {
            Some(earlier) => *earlier = rollout,
            None => threads.extend((head.thread == id || is_child).then_some(rollout)),
        }
    }
    threads
}

/// Replaces each thread's old id with its new one, except in what a person or the model said.
///
/// The copy says that it is a fork of the `original`, so that the work that the two share is counted once.
fn renamer(original: String, ids: Arc<[(String, String)]>) -> Box<Rename> {
    let mut original = Some(original);
    Box::new(move |record| {
        let text = record.with("", None);
        if !ids.iter().any(|(old, _)| text.contains(old)) {
            return text;
        }
        let renamed = |text: &str| ids.iter().fold(text.to_owned(), |text, (old, new)| text.replace(old, new));
        let payload = record.object("payload");
        let is_meta = record.str("type").is_some_and(|kind| kind == "session_meta");
        match original.take_if(|_| is_meta) {
            Some(original) if payload.get("history_base").is_none() => {
                set(&renamed(&text), &["payload", "forked_from_id"], &quote(&original))
            }
            // A revert's history starts in its thread's first rollout, which keeps the old id.
            Some(_) => {
                let base = payload.get("history_base").map_or("null", |base| base.get());
                let payload = renamed(&payload.with("", None));
                let payload = with_member(&Object::parse(payload.as_bytes()).unwrap_or_default(), "history_base", base);
                record.with("payload", Some(&payload))
            }
            None if is_meta || payload.get("role").is_some() => text,
            None => renamed(&text),
        }
    })
}
