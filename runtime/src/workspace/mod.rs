//! The working folder: snapshots of it while a session runs, and a scratch copy in which its calls can run again.
//!
//! The files are scanned when a turn starts and after each call that may write. A scan that finds nothing new costs one
//! `stat` for each file, and logs nothing. `rollbook_trace::workspace` reads what is logged. A file that snapshots
//! leave out gets a private copy before a call may change it, or else is read-only for that call.

mod backup;
mod guard;
mod ignored;
mod reading;
mod scan;
mod scratch;
mod secret;
mod stamp;
mod watch;
mod within;

pub use self::scratch::{Scratch, Shell};
pub(crate) use self::watch::Watcher;
pub use self::watch::{PackedSnapshot, SnapshotPoint};
pub use crate::sandbox::Writes;
