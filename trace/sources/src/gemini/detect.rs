//! Recognising Gemini CLI's files, and finding those of its sub-agents.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rollbook_core::Timestamp;
use rollbook_core::error::Result;
use rollbook_core::json::{self, Raw};

use super::message::SESSION_CONTEXT;
use crate::copies::SkippedCopies;
use crate::detect::{Candidate, Detect, SessionFiles};
use crate::document;
use crate::family::{self, Member};
use crate::file::SourceFile;
use crate::home::{Homes, SessionFolder};
use crate::lines::{self, mentions};
use crate::tie::Tie;
use crate::transcript::blocks;

/// A file is recognised within this many lines, so that a damaged header does not hide it.
const SNIFF_LINES: u64 = 8;

/// The variable that Gemini CLI takes in place of the user's home.
pub(super) const HOME_VARIABLE: &str = "GEMINI_CLI_HOME";

/// The folder that its own, `.gemini`, is in.
pub(super) fn home(homes: &Homes) -> PathBuf {
    homes.folder(HOME_VARIABLE, "")
}

/// Each has a folder for each project. The second is used inside the sandbox of macOS.
pub(super) fn session_folders(homes: &Homes) -> Vec<SessionFolder> {
    let folder = |name| SessionFolder {
        enters: |depth, name| depth != 2 || name == "chats",
        opens: |depth, name| depth > 2 && (name.ends_with(".jsonl") || name.ends_with(".json")),
        ..SessionFolder::of_lines(home(homes).join(name))
    };
    [".gemini/tmp", ".cache/.gemini/tmp"].map(folder).into()
}

#[derive(Default)]
pub(super) struct Head {
    pub(super) id: String,
    pub(super) started: Option<Timestamp>,
    is_sub_agent: bool,
    /// It is one JSON document over many lines, as older versions wrote.
    pub(super) is_document: bool,
}

impl Detect for Head {
    /// Gemini CLI starts a file each time it is opened. One with no conversation is not recognised.
    fn recognise(file: &SourceFile, start: &[u8]) -> Result<Option<Self>> {
        if !mentions(start, "\"projectHash\"") && !mentions(start, "\"$set\"") {
            return Ok(None);
        }
        let header = document::member(start, "projectHash").and_then(|_| Self::of(|key| document::member(start, key)));
        let first_line = start.split(|byte| *byte == b'\n').next().unwrap_or_default();
        let mut cursor = json::Cursor::new(start);
        if header.is_some() && !first_line.trim_ascii_end().ends_with(b"}") && cursor.enter("messages").is_some() {
            return Ok(header.map(|header| Self { is_document: true, ..header }));
        }
        let mut has_conversation = false;
        lines::first_records(file, |number, record| {
            let is_message = record.get("id").and(record.get("content")).is_some();
            let text = record.get("content").map(blocks::raw_text).unwrap_or_default();
            has_conversation = match record.str("type").as_deref() {
                Some("gemini") => is_message,
                Some("user") => is_message && !text.starts_with(SESSION_CONTEXT),
                _ => header.is_some() && record.get("messages").or(record.object("$set").get("messages")).is_some(),
            };
            !has_conversation && (header.is_some() || number < SNIFF_LINES)
        })?;
        Ok(has_conversation.then(|| header.unwrap_or_else(|| Self { id: file.stem().into(), ..Self::default() })))
    }

    fn ties(file: &SourceFile, start: &[u8], _: bool) -> Result<Vec<Tie>> {
        let Some(head) = Self::recognise(file, start)? else { return Ok(Vec::new()) };
        Ok(Tie::names([head.parent(file), Some(head.id)]))
    }

    fn group(mut candidates: Vec<Candidate<Self>>, skipped_copies: &mut SkippedCopies) -> Vec<SessionFiles> {
        add_sub_agents(&mut candidates);
        // Resuming a document copies it into a file of lines, and leaves it in place.
        let is_lines = |it: &&Candidate<Self>| it.file.plain_name().ends_with(".jsonl");
        let key = |it: &Candidate<Self>| (it.head.id.clone(), it.head.started);
        let as_lines: HashSet<_> = candidates.iter().filter(is_lines).map(key).collect();
        candidates.retain(|it| !it.head.is_document || is_lines(&it) || !as_lines.contains(&key(it)));
        let member = |Candidate { file, head, .. }: Candidate<Self>| {
            let parent = head.parent(&file);
            Member { file, id: head.id, parent, started: head.started }
        };
        family::group(candidates.into_iter().map(member).collect(), skipped_copies)
    }
}

impl Head {
    /// A sub-agent's `file` is in a folder that is named by the id of its parent.
    fn parent(&self, file: &SourceFile) -> Option<String> {
        let folder = file.path.parent().and_then(Path::file_name).filter(|_| self.is_sub_agent);
        folder.map(|folder| folder.to_string_lossy().into_owned())
    }

    fn of<'a>(member: impl Fn(&str) -> Option<Raw<'a>>) -> Option<Self> {
        let text = |key| json::string(member(key)?);
        Some(Self {
            id: text("sessionId")?.into(),
            started: text("startTime").and_then(|time| Timestamp::parse(&time)),
            is_sub_agent: text("kind").is_some_and(|kind| kind == "subagent"),
            is_document: false,
        })
    }
}

/// Adds the sub-agents of each session that was named by its file. They are beside it, in a folder named by the id of
/// their parent, which may be a sub-agent itself.
fn add_sub_agents(candidates: &mut Vec<Candidate<Head>>) {
    let named = candidates.iter().filter(|it| it.is_named && !it.head.is_sub_agent);
    let beside_root =
        |it: &Candidate<Head>| (it.file.link_target().map_or(it.file.clone(), Into::into), it.head.id.clone());
    let mut waiting: Vec<_> = named.map(beside_root).collect();
    let mut searched = HashSet::new();
    while let Some((root, id)) = waiting.pop() {
        if !searched.insert((root.path.clone(), id.clone())) {
            continue;
        }
        for file in root.companions_in(&id) {
            let head = file.start().and_then(|start| Head::recognise(&file, &start));
            if let Some(head) = head.ok().flatten().filter(|head| head.is_sub_agent) {
                waiting.push((root.clone(), head.id.clone()));
                candidates.push(Candidate { file, head, is_named: false });
            }
        }
    }
}
