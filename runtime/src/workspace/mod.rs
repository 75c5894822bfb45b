//! The working folder: snapshots of it while a session runs, and a scratch copy in which its calls can run again.
//!
//! The files are looked at when a turn starts and after each call that may write. A look that finds nothing new costs
//! one `stat` for each file, and logs nothing. `rollbook_trace::workspace` reads what is logged. A file that
//! snapshots leave out gets a private copy before a call may change it, or else is read-only for that call.

mod backup;
mod guard;
mod ignored;
mod look;
mod scan;
mod scratch;
mod secret;
mod stamp;
mod watch;
mod within;

use serde::{Deserialize, Serialize};

pub use self::scratch::{Scratch, Shell, Writes};
pub(crate) use self::watch::Watcher;
pub use self::watch::{Moment, Taken};

/// Whether the working folder's files are recorded, and how many of them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Snapshots {
    /// Whether they are.
    pub enabled: bool,
    /// Of a larger file only the name, size and mode are kept.
    pub max_file_bytes: u64,
    /// How much new content one snapshot may keep.
    pub max_bytes: u64,
    /// How many files and folders are kept in view.
    pub max_files: u64,
    /// How much may be copied of the files that snapshots leave out. The rest are read-only until a change is approved.
    pub max_private_bytes: u64,
    /// The same for their number, folders included.
    pub max_private_files: u64,
}

impl Default for Snapshots {
    fn default() -> Self {
        Self {
            enabled: true,
            max_file_bytes: 8 << 20,
            max_bytes: 256 << 20,
            max_files: 50_000,
            max_private_bytes: 256 << 20,
            max_private_files: 5_000,
        }
    }
}
