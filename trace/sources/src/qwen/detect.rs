//! Recognising Qwen Code's files, and finding those of its sub-agents.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rollbook_core::Timestamp;
use rollbook_core::error::Result;
use rollbook_core::json::Object;
use rollbook_core::os::RealPath;

use crate::copies::SkippedCopies;
use crate::detect::{Candidate, Detect, SessionFiles};
use crate::family::{self, Member};
use crate::file::SourceFile;
use crate::home::{Homes, SessionFolder};
use crate::lines::{self, mentions};
use crate::tie::Tie;

/// A file is recognised within this many lines, so that a damaged one does not hide it.
const SNIFF_LINES: u64 = 4;
/// The folder of a project's sessions. That of their sub-agents is beside it.
const CHATS: &str = "chats";

pub(super) fn own_folder(homes: &Homes) -> PathBuf {
    homes.given_with_tilde("QWEN_HOME").unwrap_or_else(|| homes.home.join(".qwen"))
}

pub(super) fn session_folders(homes: &Homes) -> Vec<SessionFolder> {
    let runtime = homes.given_with_tilde("QWEN_RUNTIME_DIR").unwrap_or_else(|| own_folder(homes));
    vec![SessionFolder {
        enters: |depth, name| depth != 2 || name == CHATS || name == "subagents",
        opens: |depth, name| depth > 2 && name.ends_with(".jsonl"),
        ..SessionFolder::of_lines(runtime.join("projects"))
    }]
}

pub(super) struct Head {
    /// For a sub-agent, this is the id of the root session.
    pub(super) session: String,
    pub(super) agent: Option<String>,
    pub(super) agent_name: Option<String>,
    pub(super) started: Option<Timestamp>,
    pub(super) version: String,
    pub(super) cwd: Option<String>,
}

impl Detect for Head {
    /// Its lines have the members of Claude Code's, but a message has `parts` in place of `content`.
    fn recognise(file: &SourceFile, start: &[u8]) -> Result<Option<Self>> {
        if !mentions(start, "\"parts\"") && !mentions(start, "\"systemPayload\"") {
            return Ok(None);
        }
        lines::find_in_first(file, SNIFF_LINES, Self::of)
    }

    fn ties(file: &SourceFile, start: &[u8], _: bool) -> Result<Vec<Tie>> {
        let Some(head) = Self::recognise(file, start)? else { return Ok(Vec::new()) };
        Ok(Tie::names([Some(head.session), head.agent.map(|agent| format!("agent-{agent}"))]))
    }

    fn group(mut candidates: Vec<Candidate<Self>>, skipped_copies: &mut SkippedCopies) -> Vec<SessionFiles> {
        let sub_agents: Vec<_> = candidates.iter_mut().flat_map(sub_agents_beside).collect();
        let member = |Candidate { file, head, .. }: Candidate<Self>| match head.agent {
            Some(agent) => {
                Member { file, id: format!("agent-{agent}"), parent: Some(head.session), started: head.started }
            }
            None => Member { file, id: head.session, parent: None, started: head.started },
        };
        family::group(candidates.into_iter().chain(sub_agents).map(member).collect(), skipped_copies)
    }
}

impl Head {
    fn of(record: &Object<'_>) -> Option<Self> {
        record.get("uuid")?;
        record.object("message").get("parts").or(record.get("systemPayload"))?;
        Some(Self {
            session: record.string("sessionId")?,
            agent: record.string("agentId").filter(|_| record.flag("isSidechain") == Some(true)),
            agent_name: record.string("agentName"),
            started: record.str("timestamp").and_then(|time| Timestamp::parse(&time)),
            version: record.string("version").unwrap_or_default(),
            cwd: record.string("cwd"),
        })
    }
}

/// The sub-agents of a session that is in Qwen Code's own folder of chats, where the search has not reached them. The
/// session's file is then named from the project's folder, as theirs are.
fn sub_agents_beside(session: &mut Candidate<Head>) -> Vec<Candidate<Head>> {
    let Some(file) = named_from_project(session) else { return Vec::new() };
    let candidate = |file: Arc<SourceFile>| {
        let head = Head::recognise(&file, &file.start().ok()?).ok()??;
        (head.agent.is_some() && head.session == session.head.session).then_some(Candidate {
            file,
            head,
            is_named: false,
        })
    };
    let files = file.companions_in(&format!("../subagents/{}", session.head.session));
    let found: Vec<_> = files.into_iter().filter_map(candidate).collect();
    if !found.is_empty() {
        session.file = file.into();
    }
    found
}

fn named_from_project(Candidate { file, head, is_named }: &Candidate<Head>) -> Option<SourceFile> {
    // The id becomes part of a path, so only a UUID will do.
    let is_session = head.agent.is_none() && uuid::Uuid::try_parse(&head.session).is_ok();
    (is_session && file.is_on_disk() && (*is_named || !file.name.contains('/'))).then_some(())?;
    let is_in_chats = |path: &Path| path.parent().is_some_and(|folder| folder.ends_with(CHATS));
    let path = if is_in_chats(&file.path) { file.path.clone() } else { file.path.real_path().ok()? };
    let name = format!("{CHATS}/{}", path.file_name()?.to_str()?);
    is_in_chats(&path).then(|| SourceFile::on_disk(&path, name))
}
