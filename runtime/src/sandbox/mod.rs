//! What commands may touch, as the operating system enforces it.
//!
//! A [`Confinement`] names the roots. [`Rules`] resolves them against the file system, afresh for each command and
//! each patch, and a backend turns the rules into a [`Launch`]. Whatever cannot be enforced is refused: nothing here
//! falls back to running a command unconfined.

#[cfg(target_os = "linux")]
mod bubblewrap;
mod jail;
#[cfg(target_os = "linux")]
mod landlock;
mod placeholder;
mod rules;
mod seatbelt;
#[cfg(target_os = "linux")]
mod seccomp;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::{env, fmt, io};

use serde::{Deserialize, Serialize};

pub(crate) use self::jail::Jail;
pub(crate) use self::placeholder::Placeholders;
pub(crate) use self::rules::{Refusal, Rules, resolve, resolve_parent};

/// The means by which the operating system confines a command.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Backend {
    /// Linux namespaces, set up by the `bwrap` program, with a seccomp filter.
    Bubblewrap,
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
        [Self::Bubblewrap, Self::Seatbelt].into_iter().chain(fallback).find(|backend| backend.works_in(folder))
    }

    /// What this backend leaves open that the others close.
    pub fn caveat(self) -> Option<&'static str> {
        match self {
            Self::Bubblewrap | Self::Seatbelt => None,
            Self::Landlock => Some(
                "bubblewrap is not usable here, so commands run under Landlock. It cannot protect .git, .rollbook, \
                 .agents or Rollbook's home inside a writable root, and it lets a command change the mode and times \
                 of your other files and see your other processes. Install bubblewrap, or set \
                 sandbox_fallback = false to refuse commands instead.",
            ),
        }
    }

    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    fn works_in(self, folder: &Path) -> bool {
        match self {
            #[cfg(target_os = "linux")]
            Self::Bubblewrap => bubblewrap::works_in(folder),
            #[cfg(target_os = "linux")]
            Self::Landlock => landlock::works(),
            #[cfg(not(target_os = "linux"))]
            Self::Bubblewrap | Self::Landlock => false,
            Self::Seatbelt => seatbelt::works(),
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Bubblewrap => "bubblewrap",
            Self::Landlock => "landlock",
            Self::Seatbelt => "seatbelt",
        })
    }
}

/// What a command or a patch may touch. Everything may be read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Confinement {
    /// Without one, commands are refused. Patches obey the roots all the same.
    pub backend: Option<Backend>,
    /// The folders that may be written, as absolute paths.
    pub writable: Vec<PathBuf>,
    /// What stays read-only even inside those, beside each root's `.git`, `.rollbook` and `.agents`.
    pub protected: Vec<PathBuf>,
    /// Whether sockets may be opened.
    pub network: bool,
}

impl Confinement {
    /// Prepares `argv` to run confined in `cwd`, on `terminal` if it has one.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub(crate) fn launch(&self, argv: &[String], cwd: &Path, terminal: Option<BorrowedFd<'_>>) -> io::Result<Launch> {
        let Some(backend) = self.backend else {
            return Err(io::Error::other(
                "no sandbox works on this machine. Install bubblewrap, or run with --sandbox danger-full-access",
            ));
        };
        let rules = Rules::of(self);
        match backend {
            #[cfg(target_os = "linux")]
            Backend::Bubblewrap => bubblewrap::launch(&rules, argv, cwd, terminal.is_some()),
            #[cfg(target_os = "linux")]
            Backend::Landlock => landlock::launch(&rules, argv, terminal),
            #[cfg(not(target_os = "linux"))]
            Backend::Bubblewrap | Backend::Landlock => Err(io::Error::other(format!("{backend} needs Linux"))),
            Backend::Seatbelt => Ok(Launch::new(seatbelt::command_line(&rules, argv))),
        }
    }
}

/// The last step before `exec`. It runs in a forked child, so it must neither allocate nor take a lock.
pub(crate) type Enter = Box<dyn Fn() -> io::Result<()> + Send + Sync>;

/// How to start one command.
pub(crate) struct Launch {
    /// The command line, with the sandbox's own program in front if it has one.
    pub argv: Vec<OsString>,
    pub enter: Option<Enter>,
    /// To be released once every process of the command is gone.
    pub placeholders: Placeholders,
    /// Whether the command line itself makes the terminal its controlling one.
    pub takes_terminal: bool,
    /// Whether the command's background jobs can go on after it.
    pub keeps_background: bool,
}

impl Launch {
    /// Runs `argv` as it is.
    pub(crate) fn new(argv: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self {
            argv: argv.into_iter().map(Into::into).collect(),
            enter: None,
            placeholders: Placeholders::default(),
            takes_terminal: false,
            // Elsewhere an orphan cannot be found again when the session ends.
            keeps_background: cfg!(target_os = "linux"),
        }
    }
}
