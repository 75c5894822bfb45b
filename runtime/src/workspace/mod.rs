//! The working folder: snapshots of it while a session runs, and a scratch copy in which its calls can run again.
//!
//! The files are scanned when a turn starts and after each call that may write. A scan that finds nothing new costs one
//! `stat` for each file, and logs nothing. `rollbook_trace::workspace` reads what is logged. A file that snapshots
//! leave out gets a private copy before a call may change it, or else is read-only for that call. Ignored files are
//! watched by their metadata alone.

mod background;
mod backup;
mod exempt;
mod guard;
mod ignored;
mod metadata;
mod not_output;
#[cfg_attr(not(target_os = "linux"), path = "no_notifier.rs")]
mod notifier;
mod packing;
mod publisher;
mod reading;
mod scan;
mod scratch;
mod unlisted;
mod watch;
mod within;

pub use self::scratch::{Commit, Guest, GuestCommand, GuestSetup, PrivateMounts, Project, ProjectCopy, Scratch, Shell};
pub(crate) use self::watch::Watcher;
pub use self::watch::{PackedSnapshot, SnapshotPoint, Snapshotter};
pub use crate::sandbox::Writes;
