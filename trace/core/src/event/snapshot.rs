//! The parts of the event that says what the working folder held.

use serde::{Deserialize, Serialize};

use super::FileChange;
use crate::{CallId, Digest, Seq};

/// The working folder's files, or what has changed in them since the snapshot before.
///
/// A scan that finds nothing changed is not logged.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Snapshot {
    /// The earlier event from which it is valid, if later events were logged while the files were being read.
    pub as_of: Option<Seq>,
    /// Whether it lists everything, as the first one of each process does.
    pub whole: bool,
    /// Its listings and content.
    pub parts: Vec<Part>,
    /// The files that differ from the snapshot before.
    pub changes: Vec<FileChange>,
    /// The calls that may have written since then. With none, the changes came from outside the session.
    pub calls: Vec<CallId>,
    /// How many files and folders it leaves out, apart from those that are ignored.
    pub left_out: u64,
    /// Whether a folder had too many files to be listed, so that a change may go unseen.
    pub partial: bool,
    /// Whether the ignored files were all watched, or only those within a limit. `None` if none was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub all_ignored_watched: Option<bool>,
}

/// Some entries of a snapshot. These blobs are not payloads: a session is complete without them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Part {
    /// The entries.
    pub listing: BlobName,
    /// Their content, joined; `None` if it is empty.
    pub content: Option<BlobName>,
    /// Whether it only adds a chunk to the content of the part before it, whose listing it names again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub continues: bool,
}

impl Part {
    /// The part with these entries and this content.
    pub fn new(listing: BlobName, content: Option<BlobName>) -> Self {
        Self { listing, content, continues: false }
    }

    /// The part that adds `chunk` to the content of this one.
    pub fn continued_with(self, chunk: BlobName) -> Self {
        Self { listing: self.listing, content: Some(chunk), continues: true }
    }
}

/// Names a blob.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlobName {
    /// The hash of its plain content.
    pub blob: Digest,
    /// The length of that.
    pub len: u64,
}

impl Snapshot {
    pub fn blobs(&self) -> impl Iterator<Item = BlobName> {
        self.parts.iter().flat_map(|part| [part.listing].into_iter().chain(part.content))
    }
}
