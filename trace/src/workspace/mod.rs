//! Workspace history: the files of the working folder at each event, and the calls that changed them.
//!
//! A snapshot's event names the files that changed. Its listings and content are blobs that no payload names, so
//! replay never reads them and a bundle may leave them out. What snapshots leave out may have a private copy in the
//! store, which a checkout restores and no bundle holds.
//!
//! ```no_run
//! let trace = rollbook_trace::Trace::open("session.rollbook")?;
//! for changed in trace.file_changes() {
//!     println!("{} {} by {:?}", changed.change, changed.path, changed.call());
//! }
//! trace.files_at(trace.locate("request:3")?.seq)?.check_out("step-3".as_ref())?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod changes;
mod checkout;
mod coverage;
mod listing;
mod pack;
mod private;
mod tree;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

pub use self::changes::Changed;
pub(crate) use self::coverage::SnapshotCoverage;
pub use self::coverage::SnapshotGap;
pub use self::listing::{Entry, Kind, Reason};
pub use self::pack::Packer;
pub use self::private::{CopyId, PrivateCopies};
pub use self::tree::{Tree, Version, Versions};
use crate::event::{BlobName, Event, Record, Snapshot};
use crate::{Digest, Trace};

/// Why a session's workspace files are not available.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Error {
    #[error(transparent)]
    Trace(#[from] crate::Error),
    #[error("the files are not recorded: {0}")]
    NotRecorded(&'static str),
    #[error("{} was exported without its workspace files", path.display())]
    NotExported { path: PathBuf },
    #[error("the snapshot cannot be used: {0}")]
    Malformed(String),
    #[error("{} is not an empty folder", path.display())]
    NotEmpty { path: PathBuf },
}

impl Trace {
    /// Its snapshots, each with its event.
    pub fn snapshots(&self) -> impl DoubleEndedIterator<Item = (&Record, &Snapshot)> {
        self.records().iter().filter_map(|record| match &record.event {
            Event::SnapshotTaken { snapshot, .. } => Some((record, &**snapshot)),
            _ => None,
        })
    }

    /// Whether it has any of the listings and content of its snapshots. A bundle has them only on request.
    pub fn has_workspace_files(&self) -> bool {
        self.snapshots().flat_map(|(_, snapshot)| &snapshot.parts).any(|part| self.holds(part.listing))
    }

    fn holds(&self, name: BlobName) -> bool {
        self.reader().is_some_and(|reader| reader.blobs.holds(name.blob))
    }

    /// The blobs that only snapshots name. A file's content may also be a command's output, which must stay.
    pub(crate) fn workspace_blobs(&self) -> HashSet<Digest> {
        let mut blobs: HashSet<_> = self.snapshots().flat_map(|(_, it)| it.blobs()).map(|name| name.blob).collect();
        if !blobs.is_empty() {
            for record in self.records() {
                for digest in record.event.clone().payloads_mut().into_iter().filter_map(|payload| payload.digest()) {
                    blobs.remove(&digest);
                }
            }
        }
        blobs
    }

    /// The workspace blobs that this session lacks and `other` has, by the id of the first event that names each.
    pub(crate) fn lacking_from(&self, other: &Self) -> HashMap<Digest, Vec<BlobName>> {
        let mut taken = HashSet::new();
        let lacking = self.snapshots().filter_map(|(record, snapshot)| {
            let wanted = |name: &BlobName| !self.holds(*name) && other.holds(*name) && taken.insert(name.blob);
            Some((record.id?, snapshot.blobs().filter(wanted).collect::<Vec<_>>()))
        });
        lacking.filter(|(_, names)| !names.is_empty()).collect()
    }
}
