//! Reading a session's exports into threads of steps.

use std::sync::Arc;

use rollbook_core::builder::SessionStart;
use rollbook_core::error::Result;
use rollbook_core::event::{Gap, Settings};
use rollbook_core::{build, json};

use super::NAME;
use super::conversation::Conversation;
use super::detect::Info;
use super::message::{Message, OPENED};
use super::rows::NEWER_TABLE;
use crate::derived::{At, Derived};
use crate::document;
use crate::file::SourceFile;
use crate::transcript::spawns::{self, SubAgent};
use crate::transcript::{self, Body, Thread};

const NOT_RECORDED: [Gap; 5] = [Gap::RequestBodies, Gap::Instructions, Gap::ToolSchemas, Gap::Retries, Gap::Approvals];
/// What OpenCode sends in place of an old output.
const CLEARED: &str = "[Old tool result content cleared]";

/// The first file is the session's own, and the others are its sub-agents'.
pub(super) fn read(id: &str, files: &[Arc<SourceFile>], out: &mut Derived) -> Result<()> {
    let mut start = SessionStart::new(id, NAME, NOT_RECORDED.to_vec());
    let mut threads = Vec::new();
    let mut sub_agents = Vec::new();
    let mut calls = Vec::new();
    for (index, file) in (0..).zip(files) {
        let text = document::load(file)?;
        let Some(info) = Info::of(text.as_bytes()) else { continue };
        let mut messages = Vec::new();
        document::records((file, index), &text, "messages", OPENED, out, |line, record| {
            messages.push(Message::read(line, record, info.cwd.as_deref()));
        });
        let at = At::start(index, info.created);
        let unread = if messages.is_empty() { newer_rows(&text) } else { Vec::new() };
        let thread = threads.len();
        let mut conversation = Conversation::of(thread, &info, messages);
        conversation.steps.extend(at, unread.into_iter().map(Body::Unknown));
        calls.append(&mut conversation.spawns);
        if thread == 0 {
            start.version = info.version;
        } else {
            sub_agents.push(SubAgent { thread, id: info.id, prompt: conversation.prompt });
        }
        let settings = build!(Settings { cwd: info.cwd, ..Settings::default() });
        let name = info.title.filter(|_| thread > 0);
        threads.push(Thread {
            name,
            cleared_output: CLEARED,
            ..Thread::new(at, settings, conversation.steps.finish())
        });
    }
    start.not_recorded.extend(spawns::link(&mut threads, &sub_agents, &calls).then_some(Gap::SubAgents));
    transcript::write_events(start, threads, out);
    Ok(())
}

/// The type of each row that the session has in a table that is not read.
fn newer_rows(export: &str) -> Vec<String> {
    let types = document::member(export.as_bytes(), NEWER_TABLE).map(json::array).unwrap_or_default();
    types.into_iter().filter_map(json::string).map(|kind| format!("{NEWER_TABLE}/{kind}")).collect()
}
