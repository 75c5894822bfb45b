//! The reruns of a search that has not ended, kept in the store so that none is paid for twice.
//!
//! A journal has ids, verdicts and counts, and nothing of a session's content.

use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use rollbook_core::error::IoContext;
use rollbook_core::files;
use rollbook_trace::{Digest, Result, Store};
use serde::{Deserialize, Serialize};

use super::search::Verdict;

/// One rerun, or one judgement of the session as it ended.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rerun {
    /// The request that it started from; `None` for the end.
    pub request: Option<u32>,
    /// The id of its session.
    pub session: Option<String>,
    /// `None` if the search was interrupted between the run and its verdict.
    pub verdict: Option<Verdict>,
    /// Where its files wait for the judge.
    pub folder: Option<PathBuf>,
    /// The input tokens that it cost.
    pub input_tokens: u64,
    /// The output tokens that it cost.
    pub output_tokens: u64,
}

/// The file of one search.
pub struct Journal {
    path: PathBuf,
}

impl Journal {
    /// That of the search with this `question`: the session, the agent, the judge, and all else that decides a verdict.
    pub fn of(store: &Store, question: &str) -> Self {
        Self { path: store.home().join("bisect").join(format!("{:.32}.json", Digest::of(question.as_bytes()))) }
    }

    /// Whether the search has begun and not ended.
    pub fn exists(&self) -> bool {
        self.path.is_file()
    }

    pub(super) fn read(&self) -> Result<Vec<Rerun>> {
        match std::fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            json => json.and_then(|json| Ok(serde_json::from_slice(&json)?)).doing("read", &self.path),
        }
    }

    pub(super) fn write(&self, reruns: &[Rerun]) -> Result<()> {
        files::create_folder(files::folder_of(&self.path))?;
        let write = |file: &mut std::fs::File| file.write_all(&serde_json::to_vec(reruns)?);
        files::replace(&self.path, |file| write(file).doing("write", &self.path))
    }

    /// Forgets the search.
    ///
    /// # Errors
    /// If the file cannot be deleted.
    pub fn remove(&self) -> Result<()> {
        match std::fs::remove_file(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.doing("delete", &self.path),
        }
    }
}
