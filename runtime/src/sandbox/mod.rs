//! What commands may touch, as the operating system enforces it.
//!
//! A [`Confinement`] names the roots. [`Rules`] resolves them against the file system, afresh for each command and
//! each patch, and a backend turns the rules into a [`Plan`]. Whatever cannot be enforced is refused: nothing here
//! falls back to running a command unconfined. The `process` module starts the sandboxes that plans describe.

#[cfg(target_os = "linux")]
pub(crate) mod bubblewrap;
mod clones;
mod jail;
#[cfg(target_os = "linux")]
pub(crate) mod landlock;
mod mounts;
#[cfg(target_os = "linux")]
pub(crate) mod namespaces;
mod placeholder;
mod plan;
mod rules;
pub(crate) mod seatbelt;
#[cfg(target_os = "linux")]
mod seccomp;
#[cfg(test)]
mod tests;
mod undo;

use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

pub(crate) use self::clones::Clones;
pub(crate) use self::jail::Jail;
pub use self::jail::Writes;
use self::mounts::Mount;
pub(crate) use self::placeholder::Placeholders;
#[cfg(target_os = "linux")]
use self::plan::Region;
pub(crate) use self::plan::{Grants, Isolation, Limits, Network, Plan, Sandbox};
pub(crate) use self::rules::{Refusal, Rules, resolve, resolve_parent};
pub(crate) use self::undo::{UNDO_NOTE, Undo, UndoLease};

/// The devices that every command may use.
const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

/// The last step before `exec`. It runs in a forked child, so it must neither allocate nor take a lock.
pub(crate) type Enter = Box<dyn Fn() -> io::Result<()> + Send + Sync>;

fn is_socket(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.file_type().is_socket())
}

pub(crate) fn has_landlock() -> bool {
    #[cfg(target_os = "linux")]
    {
        static WORKS: std::sync::LazyLock<bool> = std::sync::LazyLock::new(landlock::works);
        *WORKS
    }
    #[cfg(not(target_os = "linux"))]
    false
}
