//! What a call may touch, and what enforces that.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The folders that stay read-only directly inside a writable root, because programs outside the sandbox act on them.
pub const PROTECTED_NAMES: [&str; 3] = [".git", ".rollbook", ".agents"];

/// The means by which the operating system confines a command.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Backend {
    /// Linux namespaces, set up by the `bwrap` program, with a seccomp filter.
    Bubblewrap,
    /// The same namespaces and filter, set up by Rollbook itself.
    Namespaces,
    /// Linux's Landlock, with a seccomp filter. It is weaker: see [`Backend::caveat`].
    Landlock,
    /// The sandbox of macOS, through `sandbox-exec`.
    Seatbelt,
}

impl Backend {
    /// What this backend does less well than the others.
    pub fn caveat(self) -> Option<&'static str> {
        match self {
            Self::Bubblewrap | Self::Namespaces | Self::Seatbelt => None,
            Self::Landlock => Some(
                "this machine allows no namespaces, so commands run under Landlock. They have no loopback, and can \
                 change the mode and times of your other files. A change to .git, .rollbook or .agents while one runs \
                 is undone, so do not commit meanwhile. Set sandbox_fallback = false to refuse commands instead.",
            ),
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Bubblewrap => "bubblewrap",
            Self::Namespaces => "namespaces",
            Self::Landlock => "landlock",
            Self::Seatbelt => "seatbelt",
        })
    }
}

/// What a command or a patch may touch.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Confinement {
    /// Without a backend, commands are refused. Patches are held to the writable roots even then.
    pub backend: Option<Backend>,
    /// The folders that may be written, as absolute paths.
    pub writable: Vec<PathBuf>,
    /// The paths that stay read-only inside the writable folders, in addition to [`PROTECTED_NAMES`].
    pub protected: Vec<PathBuf>,
    /// A folder that a command may not write to although its sandbox is the same as if it might. Only Landlock can
    /// enforce that, and the command then cannot write to a root above or below the folder either.
    pub frozen: Option<PathBuf>,
    /// The paths that may not be read. Every other path may be.
    pub unreadable: Unreadable,
    /// Whether the machine's network may be used.
    pub network: bool,
}

/// What may be neither read nor written. Every path is resolved.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Unreadable {
    pub paths: Vec<PathBuf>,
    /// The exceptions inside `paths`, which may be read. A Unix socket among them may be connected to.
    pub except: Vec<PathBuf>,
    /// What commands get in place of some of the paths.
    pub stand_ins: Vec<StandIn>,
}

/// A copy of a settings file with its credentials removed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StandIn {
    pub path: PathBuf,
    pub content: Vec<u8>,
    /// The variable that makes the file's program look for it elsewhere.
    pub variable: Option<&'static str>,
}
