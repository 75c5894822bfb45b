//! The working folder: snapshots of it while a session runs, and a scratch copy in which its calls can run again.
//!
//! The files are looked at when a turn starts and after each call that may write. A look that finds nothing new costs
//! one `stat` for each file, and logs nothing. `rollbook_trace::workspace` reads what is logged.

mod ignored;
mod look;
mod scan;
mod scratch;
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
}

impl Default for Snapshots {
    fn default() -> Self {
        Self { enabled: true, max_file_bytes: 8 << 20, max_bytes: 256 << 20, max_files: 50_000 }
    }
}
