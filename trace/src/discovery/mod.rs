//! Finding the sessions that agents keep on this machine, in their usual folders.
//!
//! Only files that are named as an agent names its sessions are opened, so a login or a settings file never is.

mod latest;
mod order;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rollbook_core::os::RealPath;
use rollbook_core::parallel;
use rollbook_sources::{AGENTS, Finder, Homes, SourceFile};

pub use self::latest::Latest;
pub use self::order::newest_first;
use crate::{Error, Source};

/// The files in some agents' folders of sessions. None has been opened yet.
pub struct Discovery {
    /// Each holds one session, or part of one.
    transcripts: Vec<Arc<SourceFile>>,
    databases: Vec<Arc<SourceFile>>,
    folders: Vec<PathBuf>,
    unlisted: Vec<Error>,
}

impl Discovery {
    /// The names of the agents whose sessions can be found.
    pub fn agents() -> impl Iterator<Item = &'static str> {
        AGENTS.iter().filter(|agent| agent.session_folders.is_some()).map(|agent| agent.name)
    }

    /// Lists the folders of those of [`Discovery::agents`] that `is_wanted` accepts.
    pub fn of(is_wanted: impl Fn(&str) -> bool, homes: &Homes) -> Self {
        let mut found =
            Self { transcripts: Vec::new(), databases: Vec::new(), folders: Vec::new(), unlisted: Vec::new() };
        let agents = AGENTS.iter().filter(|agent| is_wanted(agent.name));
        let mut listed = HashSet::new();
        for folder in agents.filter_map(|agent| agent.session_folders).flat_map(|folders| folders(homes)) {
            // Links and variables may give one folder two names.
            if listed.insert(folder.path.real_path().unwrap_or_else(|_| folder.path.clone())) {
                let files = if folder.holds_databases { &mut found.databases } else { &mut found.transcripts };
                files.extend(folder.files(&mut found.unlisted).into_iter().map(Arc::new));
                found.folders.push(folder.path);
            }
        }
        found
    }

    /// The folders that were looked in, whether or not they exist.
    pub fn folders(&self) -> &[PathBuf] {
        &self.folders
    }

    /// Every session, in no order, and what could not be read. A folder that cannot be listed hides no other.
    pub fn sessions(mut self) -> (Vec<Source>, Vec<Error>) {
        let (sources, mut unreadable) = self.sessions_in(self.transcripts.iter());
        self.unlisted.append(&mut unreadable);
        (sources, self.unlisted)
    }

    /// The sessions in the databases, and in these `transcripts`.
    fn sessions_in<'a>(&'a self, transcripts: impl Iterator<Item = &'a Arc<SourceFile>>) -> (Vec<Source>, Vec<Error>) {
        let files: Vec<_> = transcripts.chain(&self.databases).collect();
        let mut finder = Finder::default();
        let mut unreadable = Vec::new();
        for (found, errors) in parallel::map_batches(&files, recognise) {
            finder.absorb(found);
            unreadable.extend(errors);
        }
        let sessions = finder.sessions(&[], &mut unreadable);
        (sessions.into_iter().map(Source::in_format).collect(), unreadable)
    }
}

fn recognise(files: &[&Arc<SourceFile>]) -> (Finder, Vec<Error>) {
    let mut finder = Finder::default();
    let offer = |file: &&Arc<SourceFile>| {
        let offered =
            file.start().and_then(|start| Ok(!start.is_empty() && finder.offer(Arc::clone(file), &start, false)?));
        // An agent may delete an old session at any moment.
        offered.err().filter(|_| !is_gone(&file.path))
    };
    let errors = files.iter().filter_map(offer).collect();
    (finder, errors)
}

fn is_gone(path: &Path) -> bool {
    matches!(path.try_exists(), Ok(false))
}
