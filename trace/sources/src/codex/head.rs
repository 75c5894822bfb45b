//! What the start of a rollout says of its thread.

use std::io::Read;
use std::sync::Arc;

use rollbook_core::Timestamp;
use rollbook_core::error::{IoContext, Result};
use rollbook_core::json::Object;

use super::document;
use crate::file::SourceFile;
use crate::lines::{self, Found};

/// A file is recognised within this many bytes and lines, so that a damaged first line does not hide it.
const SNIFF_BYTES: u64 = 16 << 20;
const SNIFF_LINES: u64 = 4;
const UUID_CHARS: usize = 36;

#[derive(Debug, Clone, Default)]
pub(super) struct Head {
    pub(super) thread: String,
    /// What `history_base` calls this file: the thread's id, unless a revert made the file.
    pub(super) rollout: String,
    pub(super) parent: Option<String>,
    pub(super) forked_from: Option<String>,
    /// The rollout that holds the start of this one's history, and the ordinal that the history stops before.
    pub(super) base: Option<(String, u64)>,
    /// Lines below this ordinal were copied from the parent.
    pub(super) own_from: Option<u64>,
    pub(super) agent_path: Option<String>,
    nickname: Option<String>,
    pub(super) version: String,
    pub(super) cwd: Option<String>,
    pub(super) started: Option<Timestamp>,
    /// The oldest format: items with no envelope, times or usage.
    pub(super) is_bare: bool,
    /// Older still: the same items, in one JSON document.
    pub(super) is_document: bool,
}

impl Head {
    /// Like [`Head::read`], but a file is read only once, however many sessions inherit from it.
    pub(super) fn remembered(file: &SourceFile) -> Result<Option<Arc<Self>>> {
        file.remembered(|| Ok(Self::read(file)?.map(Arc::new)))
    }

    /// `None` if `file` is not a rollout.
    pub(super) fn read(file: &SourceFile) -> Result<Option<Self>> {
        if let Some(session) = document::session(file)? {
            let head = Self::of(&Object::parse(&session).unwrap_or_default());
            return Ok(Some(Self { rollout: head.thread.clone(), is_bare: true, is_document: true, ..head }));
        }
        Ok(Self::in_first_lines(file)?.map(|head| head.with_ids_from(file.stem())))
    }

    fn in_first_lines(file: &SourceFile) -> Result<Option<Self>> {
        let mut content = file.content().doing("read", &file.path)?;
        if !content
            .fill_buf()
            .is_ok_and(|start| lines::mentions(start, "{\"") || start.trim_ascii_start().starts_with(b"{"))
        {
            return Ok(None);
        }
        let mut head = None;
        // Only its second line tells the bare format from any other file that starts with an id.
        let mut bare_head = None;
        // What cannot be unpacked is reported when the file is read, if enough of it is there to be recognised.
        let mut number = 0;
        let _ = lines::each(content.take(SNIFF_BYTES), 0, |_, found| {
            number += 1;
            let Found::Record(record) = found else { return number < SNIFF_LINES };
            let has = |key| record.get(key).is_some();
            let is_enveloped = has("payload") && has("timestamp");
            match (record.str("type").as_deref(), bare_head.take()) {
                (Some("session_meta"), None) if is_enveloped => head = Some(Self::of(&record.object("payload"))),
                (Some("response_item" | "event_msg" | "turn_context"), None) if is_enveloped => {
                    head = Some(Self::default());
                }
                (None, None) if number == 1 && has("id") && has("timestamp") => {
                    bare_head = Some(Self { is_bare: true, ..Self::of(&record) });
                }
                (kind, first) if has("record_type") || kind == Some("message") => head = first,
                _ => {}
            }
            bare_head.is_some()
        });
        Ok(head)
    }

    /// Fills in the ids that only the `stem` of the file's name gives.
    fn with_ids_from(mut self, stem: &str) -> Self {
        if self.thread.is_empty() {
            let named = stem.split('_').next().unwrap_or_default();
            self.thread = named.get(named.len().saturating_sub(UUID_CHARS)..).unwrap_or(named).to_owned();
        }
        let reverted = stem.rsplit_once('_').filter(|(thread, _)| thread.ends_with(&self.thread));
        self.rollout = match (reverted, &self.base) {
            (Some((_, rollout)), _) => rollout.to_owned(),
            // A revert that was renamed has lost its own id, and must still not be taken for its base.
            (None, Some((base, ordinal))) if *base == self.thread => format!("{base}@{ordinal}"),
            (None, _) => self.thread.clone(),
        };
        self
    }

    fn of(meta: &Object<'_>) -> Self {
        let spawn = meta.object("source").object("subagent").object("thread_spawn");
        let base = meta.object("history_base");
        let either = |key| meta.string(key).or_else(|| spawn.string(key));
        Self {
            thread: meta.string("id").unwrap_or_default(),
            parent: either("parent_thread_id"),
            forked_from: meta.string("forked_from_id"),
            base: base.string("thread_id").zip(base.number("end_ordinal_exclusive")),
            own_from: meta.number("subagent_history_start_ordinal"),
            agent_path: either("agent_path"),
            nickname: either("agent_nickname"),
            version: meta.string("cli_version").unwrap_or_default(),
            cwd: meta.string("cwd"),
            started: meta.str("timestamp").and_then(|time| Timestamp::parse(&time)),
            ..Self::default()
        }
    }

    pub(super) fn name(&self) -> Option<String> {
        self.agent_path.clone().or_else(|| self.nickname.clone())
    }

    /// The names by which its parent's calls may refer to it.
    pub(super) fn names(&self) -> [Option<&String>; 2] {
        [Some(&self.thread), self.agent_path.as_ref()]
    }

    /// Whether Codex was older than `0.<minor>` when it started the file.
    pub(super) fn is_older_than(&self, minor: u32) -> bool {
        let found = self.version.strip_prefix("0.").and_then(|rest| rest.split('.').next()?.parse::<u32>().ok());
        // A build from source calls itself 0.0.0.
        self.is_bare || found.is_some_and(|found| (1..minor).contains(&found))
    }
}
