//! The arguments that lead `show`, `view` and `handoff` to a match.
//!
//! A session's events are numbered by the files that it is read from, so a reference must find those same files.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rollbook_trace::{Match, Source};

use crate::App;
use crate::failure::Result;
use crate::sessions::{self, ShortIds};

pub(super) struct References<'a> {
    /// The files and folders that were given, each with whether it is the file of one session.
    paths: Vec<(&'a Path, bool)>,
    /// Whether ids were given, so that not all sessions on this machine are known.
    has_named_ids: bool,
    searched: ShortIds,
    stored: ShortIds,
    all: ShortIds,
    store: PathBuf,
}

impl<'a> References<'a> {
    pub(super) fn new(app: &App, names: &'a [PathBuf], sources: &[Source]) -> Result<Self> {
        let (ids, paths): (Vec<_>, Vec<_>) = names.iter().partition(|name| sessions::as_id(name).is_some());
        let first_files: HashSet<_> = sources.iter().map(Source::path).collect();
        let stored = if paths.len() == names.len() && !names.is_empty() { Vec::new() } else { app.store.ids()? };
        let searched = || sources.iter().map(Source::id);
        Ok(Self {
            paths: paths.into_iter().map(|path| (path.as_path(), first_files.contains(path.as_path()))).collect(),
            has_named_ids: !ids.is_empty(),
            searched: ShortIds::among(searched()),
            all: ShortIds::among(searched().chain(stored.clone())),
            stored: ShortIds::among(stored),
            store: app.store.home().to_owned(),
        })
    }

    pub(super) fn to(&self, source: &Source, found: &Match) -> Vec<String> {
        let (mut words, event) = match (self.session(source), found.line) {
            (Some(words), _) => (words, found.event.to_string()),
            // A line has the same number whichever other files are read.
            (None, Some(line)) => (vec![word(&found.file)], format!("line:{line}")),
            (None, None) => (vec![word(&found.file)], found.event.to_string()),
        };
        words.extend(["--at".into(), event]);
        words
    }

    /// The arguments that name `source` with the files that it has here, if any do.
    fn session(&self, source: &Source) -> Option<Vec<String>> {
        let id = source.id();
        let is_unique = self.searched.count(&id) == 1;
        if let Some((path, holds_one)) = self.paths.iter().find(|(path, _)| source.path().starts_with(path)) {
            let has_all_files = self.paths.len() == 1 || source.paths().iter().all(|file| file.starts_with(path));
            return match (has_all_files, holds_one) {
                (true, true) => Some(vec![word(path)]),
                (true, false) if is_unique => Some(vec![word(path), "--session".into(), self.searched.of(&id).into()]),
                _ => None,
            };
        }
        let short_id = if self.has_named_ids { id.clone() } else { self.all.of(&id).to_owned() };
        match source.agent() {
            None => source.path().starts_with(&self.store).then(|| vec![short_id]),
            Some(_) if !is_unique || sessions::as_id(id.as_ref()).is_none() => None,
            // The store has an import of it, which may be older and is found first.
            Some(agent) if self.stored.count(&id) > 0 => Some(vec![short_id, "--agent".into(), agent.into()]),
            Some(_) => Some(vec![short_id]),
        }
    }
}

/// `path` as an argument that cannot be taken for an option.
fn word(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text.starts_with('-') && text != "-" { format!("./{text}") } else { text.into_owned() }
}
