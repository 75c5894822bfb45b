//! Loading the next test's recording while this test runs. That is most of the server's work for a short test.

use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

use rollbook_replay::http::{Matching, Server};
use rollbook_trace::Trace;

use super::protocol::{RecordMode, Start};

/// A larger recording is not held beside the current one.
const MAX_BYTES: u64 = 4 << 20;

pub(super) struct ReadAhead {
    path: PathBuf,
    /// The file's bytes, and the server that plays them. A file that cannot be played is read again for its error.
    loading: JoinHandle<Option<(Vec<u8>, Server)>>,
}

impl ReadAhead {
    pub(super) fn start(path: PathBuf) -> Option<Self> {
        let file = path.clone();
        let load = move || {
            let bytes = small_file(&file)?;
            Some((bytes, Server::session(Trace::open(&file).ok()?, Matching::default()).ok()?))
        };
        Some(Self { path, loading: std::thread::Builder::new().spawn(load).ok()? })
    }

    /// The server, if `start` only replays this file and nothing has changed the file since.
    pub(super) fn server_for(self, start: &Start) -> Option<Server> {
        let only_replays = matches!(start.record, RecordMode::None | RecordMode::Missing);
        (only_replays && start.path == self.path && start.ignore.is_empty()).then_some(())?;
        let (bytes, server) = self.loading.join().ok()??;
        (small_file(&self.path)? == bytes).then_some(server)
    }
}

fn small_file(path: &Path) -> Option<Vec<u8>> {
    path.metadata().ok().filter(|found| found.is_file() && found.len() <= MAX_BYTES)?;
    std::fs::read(path).ok()
}
