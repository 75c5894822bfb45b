//! The ids of sessions, which depend neither on where their files are nor on how those are shared out.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rollbook_core::error::{IoContext, Result};
use rollbook_sources::Agent;
use rollbook_trace::{Digest, Source, Trace, file_fingerprint};

pub(super) const ID_CHARS: usize = 24;

pub(super) fn id_from(digest: Digest) -> String {
    format!("{digest:.ID_CHARS$}")
}

/// Gives ids to sessions. Two that get the same one are copies, and are in one share of the files.
#[derive(Default)]
pub struct SessionIds {
    /// The latest file and its fingerprint, since a file may hold many sessions.
    latest: Mutex<Option<(PathBuf, Digest)>>,
}

impl SessionIds {
    /// An id that was drawn at random, with the time of the start, names one session however long it grows. Any other
    /// session is known by its content and its file's, since two datasets may have the same row.
    pub(super) fn of(&self, source: &Source, trace: &Trace) -> Result<String> {
        let session = trace.session();
        let format = source.agent().map_or_else(|| trace.source_agent(), |name| Ok(Agent::by_name(name)))?;
        if let Some(started) = session.life.started.filter(|_| format.is_none_or(|format| format.has_random_ids)) {
            let named = format!("{}\0{}\0", session.agent, session.id);
            return Ok(id_from(Digest::of(&[named.as_bytes(), &started.0.to_le_bytes()].concat())));
        }
        let last_event = trace.records().last().and_then(|record| record.id);
        let known: Vec<_> =
            self.fingerprint(source.path()).into_iter().chain(last_event).flat_map(<[u8; 32]>::from).collect();
        let content = trace.original_contents().next().unwrap_or_else(|| Ok(Box::new(std::io::empty())));
        content.and_then(|content| Digest::of_reader(known.chain(content))).map(id_from).doing("read", trace.path())
    }

    /// That of the file on this machine that `path` is, or leads into.
    fn fingerprint(&self, path: &Path) -> Option<Digest> {
        let latest = || self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        let known = latest().as_ref().filter(|(file, _)| path.starts_with(file)).map(|(_, fingerprint)| *fingerprint);
        known.or_else(|| {
            let file = path.ancestors().find(|place| place.exists())?;
            file_fingerprint(file).inspect(|fingerprint| *latest() = Some((file.to_owned(), *fingerprint)))
        })
    }
}
