//! The memory across sessions. It is built in two phases: notes from each finished session, then one MEMORY.md.
//!
//! Each phase is an ordinary session in the store. Neither has a shell, a network, hooks or MCP servers. The first has
//! no tool at all, and the second can only patch a draft, which becomes MEMORY.md once it has been checked.

mod consolidate;
mod digest;
mod extract;
mod folder;

use std::fs::File;
use std::path::{Path, PathBuf};

use rollbook_trace::event::Outcome;
use rollbook_trace::{Digest, Seq, Store, Summary};
use serde::{Deserialize, Serialize};

use crate::{Agent, Error, Result, TurnResult, memory_file};

/// How much of a session's id is in a link.
const LINK_CHARS: usize = 8;

/// The memory in one home, open for changing. Only one process at a time has it open.
pub struct Memory {
    path: PathBuf,
    _lock: File,
}

/// What was learnt from one session.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Notes {
    /// The id of that session.
    pub session: String,
    /// The folder that it ran in.
    pub cwd: Option<String>,
    /// When it started.
    pub started: Option<rollbook_trace::Timestamp>,
    /// How many turns it had. It is read again when it has more, unless it was forgotten.
    pub turns: u64,
    /// The session that read it.
    pub extracted_by: Option<String>,
    /// The session that took these notes into MEMORY.md.
    pub consolidated_by: Option<String>,
    /// The notes.
    pub notes: Vec<Note>,
}

/// One fact.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Note {
    /// What it says.
    pub text: String,
    /// The events that show it, by number and by id.
    pub events: Vec<(Seq, Option<Digest>)>,
}

/// A phase that ran, and whose outcome cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{problem}")]
#[non_exhaustive]
pub struct PhaseFailure {
    /// The session in which it ran.
    pub session: String,
    /// What went wrong.
    pub problem: String,
}

impl Notes {
    /// How MEMORY.md cites the events of `note`: `[1a2b3c4d#17]`.
    pub fn links(&self, note: &Note) -> Vec<String> {
        note.events.iter().map(|(seq, _)| format!("{}{seq}]", link_start(&self.session))).collect()
    }
}

fn link_start(session: &str) -> String {
    format!("[{}#", session.chars().take(LINK_CHARS).collect::<String>())
}

impl Memory {
    /// The file in `home` that later sessions are given.
    pub fn file(home: &Path) -> PathBuf {
        memory_file::file(home)
    }

    /// The sessions in `agent`'s store that have finished and have not been read to their end, the latest first.
    ///
    /// # Errors
    /// If the store or the notes cannot be read.
    pub fn unread(&self, agent: &Agent) -> Result<Vec<Summary>> {
        let read = self.notes()?;
        let wanted = |summary: &Summary| {
            let is_read = |notes: &Notes| notes.session == summary.id && notes.turns >= summary.turns;
            summary.resumable
                && matches!(summary.outcome, Outcome::Completed | Outcome::Failed | Outcome::Interrupted)
                && !summary.cwd.as_ref().is_some_and(|cwd| Path::new(cwd).starts_with(&self.path))
                && !read.iter().any(is_read)
        };
        Ok(agent.store().list(usize::MAX, wanted)?)
    }

    /// Removes a session's notes and every line of MEMORY.md that cites it, and keeps it from being read again.
    /// Returns how many lines that was.
    ///
    /// # Errors
    /// If `session` names none in `store` and not exactly one among the notes, or the files cannot be written.
    pub fn forget(&self, store: &Store, session: &str) -> Result<usize> {
        let noted = self.notes()?.into_iter().map(|notes| notes.session);
        let mut ids: Vec<_> = noted.filter(|id| !session.is_empty() && id.starts_with(session)).collect();
        let id = store.find(session).ok().map(|source| source.id()).or_else(|| ids.pop().filter(|_| ids.is_empty()));
        let session = id.ok_or_else(|| Error::Memory(format!("`{session}` does not name one session")))?;
        let text = self.text()?;
        let link = link_start(&session);
        let (removed, kept): (Vec<_>, Vec<_>) = text.split_inclusive('\n').partition(|line| line.contains(&link));
        self.publish(&kept.concat())?;
        self.save(&Notes { session, turns: u64::MAX, ..Notes::default() })?;
        Ok(removed.len())
    }
}

/// The answer of a phase's turn, or why there is none.
fn answer(turn: TurnResult) -> Result<String, String> {
    match (turn.outcome, turn.error) {
        (Outcome::Completed, _) => Ok(turn.answer.unwrap_or_default()),
        (_, Some(error)) => Err(format!("{}: {}", error.kind.describe(), error.message)),
        (outcome, None) => Err(format!("its turn was {outcome}")),
    }
}
