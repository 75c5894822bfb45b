//! Making the place in which the agent runs: the copy, the throwaway home and its settings.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rollbook_core::os::RealPath;
use rollbook_runtime::workspace::{Guest, GuestSetup, Scratch, Writes};
use rollbook_sources::AGENTS;
use rollbook_sources::redrive::{Headless, Limits, ModelName, Redriver, Target, Writable};
use rollbook_trace::event::{ItemKind, Owner};
use rollbook_trace::{Session, Trace};

use super::error::Error;
use super::installation::Installation;
use crate::diff::Normalisers;

/// Where the agent runs, and what counts as a difference.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// A folder with the files that the session started from. It is only read.
    pub workspace: PathBuf,
    /// The user's home. It is hidden, and the throwaway one takes its path.
    pub home: Option<PathBuf>,
    /// More folders that the agent must not see. `/home` and `/root` never are seen.
    pub hidden: Vec<PathBuf>,
    /// Paths that it may read all the same, besides its own installation.
    pub readable: Vec<PathBuf>,
    /// The environment, of which the agent gets `PATH`, `SHELL`, the locale and little else.
    pub env: Vec<(OsString, OsString)>,
    /// How long the agent may be silent, beyond what the turn's slowest call took, before it counts as hung.
    pub timeout: Duration,
    /// What to ignore in results.
    pub normalisers: Normalisers,
}

impl Options {
    /// Options that start from a copy of `workspace`, with no environment and a timeout of a minute.
    pub fn new(workspace: impl Into<PathBuf>) -> Self {
        Self {
            workspace: workspace.into(),
            home: None,
            hidden: Vec::new(),
            readable: Vec::new(),
            env: Vec::new(),
            timeout: Duration::from_secs(60),
            normalisers: Normalisers::default(),
        }
    }

    /// False for a folder inside a repository, whose copy lacks the instruction files above it.
    pub(super) fn is_whole_project(&self) -> bool {
        let workspace = self.workspace.real_path().unwrap_or_default();
        workspace.ancestors().find(|folder| folder.join(".git").exists()).is_none_or(|top| top == workspace)
    }

    /// Empty if it is not set.
    pub(super) fn variable(&self, name: &str) -> &OsStr {
        self.env.iter().find(|(own, _)| own == name).map_or(OsStr::new(""), |(_, value)| value)
    }
}

fn real(path: &Path) -> Result<PathBuf, Error> {
    path.real_path().map_err(|cause| Error::Path { path: path.into(), cause })
}

pub(super) fn guest(
    session: &Session,
    options: &Options,
    redriver: &Redriver,
    installation: &Installation,
    limits: &Limits,
) -> Result<Guest, Error> {
    let workspace = real(&options.workspace)?;
    let home = options.home.as_ref().and_then(|home| home.real_path().ok());
    if workspace.parent().is_none() || home.is_some_and(|home| home.starts_with(&workspace)) {
        return Err(Error::HomeAsWorkspace { folder: workspace });
    }
    let settings = session.inferences.values().map(|it| &it.settings).chain(session.root().map(|it| &it.settings));
    let recorded = settings.filter_map(|it| it.cwd.as_ref()).next().map_or(workspace.clone(), PathBuf::from);
    let moved = AGENTS.iter().filter_map(|agent| agent.redriver.as_ref()).flat_map(|it| it.folder_variables);
    let moved = moved.map(|name| PathBuf::from(options.variable(name)));
    let hidden: Vec<_> = options.home.iter().chain(&options.hidden).cloned().chain(moved).collect();
    let scratch = Scratch::new(&recorded, &hidden, &options.env).map_err(|error| match error {
        rollbook_runtime::Error::Path { path, reason, .. } if path == recorded => {
            Error::RecordedFolder { folder: path, reason }
        }
        other => other.into(),
    })?;
    scratch.copy_from(&workspace)?;

    let mut readable = options.readable.iter().map(|path| real(path)).collect::<Result<Vec<_>, _>>()?;
    readable.extend_from_slice(&installation.readable);
    // What is installed inside the project is in the copy, at its own path.
    readable.retain(|path| recorded != workspace || !path.starts_with(&workspace));
    let writes = match limits.writable {
        Writable::Nothing => Writes::Nothing,
        Writable::Project => Writes::Workspace,
        Writable::ProjectAndHome => Writes::Home,
    };
    let setup = GuestSetup {
        home: options.home.as_deref(),
        state_folders: redriver.state_folders,
        readable: &readable,
        protected: limits.protected,
        writes,
    };
    Ok(Guest::new(scratch, &setup)?)
}

/// Writes the agent's settings, and says how to run it.
pub(super) fn configure(
    trace: &Trace,
    options: &Options,
    redriver: &Redriver,
    limits: &Limits,
    guest: &Guest,
    origin: &str,
) -> Result<Headless, Error> {
    let requests = || trace.session().inferences.values().filter(|it| matches!(it.owner, Owner::Turn(_)));
    let model = requests().find_map(|request| ModelName::new(request.settings.model.as_ref()?));
    let mut calls = requests().flat_map(|request| &request.output).filter(|it| matches!(it.kind, ItemKind::Call(_)));
    let has_raw_calls = calls.any(|item| trace.content(&item.json).call.is_some_and(|call| call.freeform));
    let home = guest.home().to_string_lossy();
    let mut headless =
        (redriver.headless)(&Target { origin, home: &home, model: model.as_ref(), has_raw_calls, limits });
    headless.files.iter().try_for_each(|(path, content)| guest.write_in_home(path, content))?;
    let shell = options.variable("SHELL").to_str().filter(|shell| !shell.is_empty());
    headless.variables.extend(shell.map(|shell| ("SHELL".into(), shell.into())));
    Ok(headless)
}
