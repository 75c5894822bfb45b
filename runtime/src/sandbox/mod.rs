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
#[cfg(target_os = "linux")]
pub(crate) mod network;
mod placeholder;
mod plan;
mod rules;
mod seatbelt;
#[cfg(target_os = "linux")]
mod seccomp;
#[cfg(test)]
mod tests;
mod undo;

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::{env, fmt, io};

use serde::{Deserialize, Serialize};

pub(crate) use self::clones::Clones;
pub(crate) use self::jail::Jail;
use self::mounts::Mount;
pub(crate) use self::placeholder::Placeholders;
#[cfg(target_os = "linux")]
use self::plan::Region;
pub(crate) use self::plan::{Grants, Isolation, Limits, Network, Plan, Sandbox};
pub(crate) use self::rules::{Refusal, Rules, resolve, resolve_parent};
pub(crate) use self::undo::{Undo, UndoLease};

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
    /// The best backend that works here, for a session in the current folder. Landlock counts only with
    /// `allow_fallback`.
    pub fn detect(allow_fallback: bool) -> Option<Self> {
        Self::detect_in(&env::current_dir().unwrap_or_default(), allow_fallback)
    }

    /// The same for a session that works in `folder`. No program from inside that folder is run.
    pub fn detect_in(folder: &Path, allow_fallback: bool) -> Option<Self> {
        let fallback = allow_fallback.then_some(Self::Landlock);
        let mut backends = [Self::Bubblewrap, Self::Namespaces, Self::Seatbelt].into_iter().chain(fallback);
        backends.find(|backend| backend.works_in(folder))
    }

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

    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    fn works_in(self, folder: &Path) -> bool {
        match self {
            #[cfg(target_os = "linux")]
            Self::Bubblewrap => bubblewrap::works_in(folder),
            #[cfg(target_os = "linux")]
            Self::Namespaces => crate::process::can_start(&Sandbox {
                isolation: Isolation::Namespaces { mounts: vec![Mount::bind("/", "/", false), Mount::Kernel] },
                limits: Some(Limits { network: Network::Loopback, sockets: Vec::new() }),
                ..Sandbox::default()
            }),
            #[cfg(not(target_os = "linux"))]
            Self::Bubblewrap | Self::Namespaces => false,
            Self::Landlock => Self::has_landlock(),
            Self::Seatbelt => seatbelt::works(),
        }
    }

    fn has_landlock() -> bool {
        #[cfg(target_os = "linux")]
        {
            static WORKS: std::sync::LazyLock<bool> = std::sync::LazyLock::new(landlock::works);
            *WORKS
        }
        #[cfg(not(target_os = "linux"))]
        false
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
pub(crate) struct Confinement {
    /// Without one, commands are refused. Patches obey the roots all the same.
    pub backend: Option<Backend>,
    /// The folders that may be written, as absolute paths.
    pub writable: Vec<PathBuf>,
    /// What stays read-only even inside those, beside each root's `.git`, `.rollbook` and `.agents`.
    pub protected: Vec<PathBuf>,
    /// All else may be read.
    pub unreadable: Unreadable,
    /// Whether the machine's network may be used.
    pub network: bool,
}

/// What may be neither read nor written. Every path is resolved.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Unreadable {
    pub paths: Vec<PathBuf>,
    /// What may be read even inside those. A Unix socket among them may be connected to.
    pub except: Vec<PathBuf>,
    /// What commands get in place of some of the paths.
    pub stand_ins: Vec<StandIn>,
}

/// A file of settings, less the credentials in it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct StandIn {
    pub path: PathBuf,
    pub content: Vec<u8>,
    /// The variable that makes the file's program look for it elsewhere.
    pub variable: Option<&'static str>,
}

/// The last step before `exec`. It runs in a forked child, so it must neither allocate nor take a lock.
pub(crate) type Enter = Box<dyn Fn() -> io::Result<()> + Send + Sync>;

fn is_socket(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.file_type().is_socket())
}
