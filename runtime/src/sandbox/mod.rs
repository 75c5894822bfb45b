//! What commands may touch, as the operating system enforces it.
//!
//! A [`Confinement`] names the roots. [`Rules`] resolves them against the file system, afresh for each command and
//! each patch, and a backend turns the rules into a [`Plan`]. Whatever cannot be enforced is refused: nothing here
//! falls back to running a command unconfined. The `process` module starts the sandboxes that plans describe.

#[cfg(windows)]
mod absent;
#[cfg(target_os = "linux")]
pub(crate) mod bubblewrap;
mod clones;
#[cfg(unix)]
mod jail;
#[cfg(target_os = "linux")]
pub(crate) mod landlock;
#[cfg(target_os = "linux")]
mod layout;
#[cfg(unix)]
mod mounts;
#[cfg(target_os = "linux")]
pub(crate) mod namespaces;
#[cfg(unix)]
mod placeholder;
#[cfg(unix)]
mod plan;
mod rules;
#[cfg(unix)]
pub(crate) mod seatbelt;
#[cfg(target_os = "linux")]
mod seccomp;
#[cfg(all(test, unix))]
mod tests;
#[cfg(unix)]
mod undo;

use rollbook_machine::Confinement;

#[cfg(windows)]
pub(crate) use self::absent::{Jail, Sandbox};
pub(crate) use self::clones::Clones;
#[cfg(unix)]
pub(crate) use self::jail::Jail;
#[cfg(unix)]
use self::mounts::Mount;
#[cfg(unix)]
pub(crate) use self::placeholder::Placeholders;
#[cfg(target_os = "linux")]
use self::plan::Region;
#[cfg(unix)]
pub(crate) use self::plan::{Grants, Isolation, Limits, Network, Plan, Sandbox};
pub(crate) use self::rules::{Refusal, Rules, resolve, resolve_parent};
#[cfg(unix)]
pub(crate) use self::undo::{Undo, UndoLease};

/// How a report starts.
pub(crate) const UNDO_NOTE: &str = "Protected paths changed while a sandboxed command ran";

/// The devices that every command may use.
#[cfg(unix)]
const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

/// What a command may write to, from least to most. None of it outlasts the scratch folder.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Writes {
    /// Nothing.
    Nothing,
    /// The copy, and its own `/tmp`.
    Workspace,
    /// Also the throwaway home, if there is one.
    Home,
    /// Also the empty folders that stand for homes.
    Anywhere,
}

#[cfg(unix)]
fn is_socket(path: &std::path::Path) -> bool {
    path.metadata().is_ok_and(|found| rollbook_core::os::is_socket(found.file_type()))
}

/// Whether `folder` can be [frozen](Confinement::frozen) for a command under `confinement`, and nothing else with it.
///
/// A root above the folder would be frozen too, and a command that only reads may still need a temporary file there.
/// All of `/dev` stays writable.
pub(crate) fn can_freeze(confinement: &Confinement, folder: &std::path::Path) -> bool {
    let is_below_a_root = confinement.writable.iter().any(|root| folder.starts_with(root) && folder != root);
    confinement.writable.is_empty() || (has_landlock() && !is_below_a_root && !folder.starts_with("/dev"))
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
