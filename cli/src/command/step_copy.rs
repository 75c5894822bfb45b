//! The scratch copy in which a fork or a rerun works: its options, its errors, and what the user is told of it.

use std::path::{Path, PathBuf};

use rollbook_replay::fork::files::{Error, Options, StepCopy};
use rollbook_runtime::workspace::PrivateMounts;
use rollbook_trace::Trace;
use tokio::process::{Child, Command};

use super::diff::IgnoreOptions;
use crate::failure::{Failure, Result};
use crate::view::{invocation, quoted};
use crate::{App, sessions};

const FROM_THE_START: &str = "run this in the project as it was before the session (`git stash -u` may give that), or \
                              name such a folder with --workspace DIR";

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct CopyOptions {
    /// Make the copy from this folder, in place of the current one
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Go on although the recorded steps give other results when they run again
    #[arg(long)]
    loose: bool,
    #[command(flatten)]
    ignoring: IgnoreOptions,
}

impl CopyOptions {
    /// For a user who is in `current`. Call this first: it must come before any thread is started.
    pub(super) fn resolve(&self, app: &App, current: Option<&Path>) -> Result<Options> {
        let mut options = Options::default();
        options.mounts = PrivateMounts::enable().inspect_err(|cause| tracing::debug!(%cause, "no mounts")).ok();
        options.current = current.unwrap_or(Path::new(".")).into();
        options.workspace.clone_from(&self.workspace);
        options.home = std::env::home_dir();
        options.store = app.store.home().into();
        options.env = std::env::vars_os().collect();
        options.normalisers = self.ignoring.normalisers(app)?;
        options.loose = self.loose;
        Ok(options)
    }

    /// How a client's requests are compared with those before the fork point.
    pub(super) fn matching(&self, app: &App) -> Result<rollbook_replay::http::Matching> {
        let mut matching = rollbook_replay::http::Matching::default();
        matching.normalisers = self.ignoring.normalisers(app)?;
        matching.loose = self.loose;
        Ok(matching)
    }
}

/// Each way in which `copy` is not what the session had.
pub(super) fn warnings(copy: &StepCopy) -> Vec<String> {
    let cwd = copy.cwd();
    let moved = match copy.refused_path() {
        _ if cwd != copy.original_path() => Some(format!(
            "this system gives no mount namespace, so the copy is seen at its own path, and not at {}",
            copy.original_path().display()
        )),
        Some(recorded) => {
            Some(format!("a copy may not stand at {}, so it is seen at {}", recorded.display(), cwd.display()))
        }
        None => None,
    };
    moved.into_iter().chain(copy.warnings().iter().cloned()).collect()
}

/// Refuses to serve a client a call that would reach the user's project past the copy.
pub(super) fn check_for_client(app: &mut App, copy: &StepCopy, trace: &Trace) -> Result<()> {
    let project = copy.original_path().to_string_lossy();
    let mut calls = trace.session().calls.values().filter(|_| copy.cwd() != copy.original_path());
    if let Some(call) = calls.find(|call| trace.text(&call.input).contains(&*project)) {
        let cause = "this system gives no mount namespace in which a copy could stand there";
        return Err(Failure::new(format!("the recorded call {} names {project}, and {cause}", call.call_id))
            .hint("allow user namespaces. `fork -C DIR` works in a folder itself"));
    }
    warnings(copy).iter().for_each(|warning| sessions::warn(app, warning));
    Ok(())
}

/// Starts `command` in the working folder of `copy`. It needs a tokio runtime.
pub(super) fn spawn(copy: &StepCopy, command: &mut Command) -> Result<std::io::Result<Child>> {
    let runtime = tokio::runtime::Handle::current();
    Ok(copy.inside(|cwd| {
        let _context = runtime.enter();
        command.current_dir(cwd).env("PWD", cwd).spawn()
    })?)
}

/// Says where the files of a fork are, and how to get them. A temporary copy lasts as long as the session `owner`.
pub(super) fn tell_of_files(app: &mut App, copy: &StepCopy, owner: Option<&str>) {
    let [project, files] = [copy.source(), copy.folder()].map(|path| path.to_string_lossy().into_owned());
    let owner = owner.map(|id| app.short_id(id).unwrap_or_else(|_| id.into()));
    let until = owner.map(|id| format!(" until `{} rm {id}`", invocation())).unwrap_or_default();
    app.err.line(format!("The fork's files are in {files}{until}. To see what to copy over from there:"));
    app.err.line(format!("  diff -ruN -x .git {} {}", quoted(&project), quoted(&files)));
}

/// A fork's log has the project's path, so nothing else would show that a resume leaves the fork's files behind.
pub(super) fn warn_of_resume(app: &mut App, id: &str, cwd: &Path) {
    let Some(copy) = app.store.temporary_folders(id, "fork").pop() else { return };
    let Ok(trace) = app.store.find(id).and_then(|source| source.read()) else { return };
    if trace.session().forked_at.is_some() && !cwd.starts_with(&copy) {
        let places = format!("in a copy, {}, and a resume works in {} as it is", copy.display(), cwd.display());
        sessions::warn(app, &format!("this fork worked {places}. `{} fork {id}` goes on in a copy", invocation()));
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let failure = Self::new(&error);
        match error {
            Error::Runtime(error) => error.into(),
            Error::Workspace(rollbook_trace::workspace::Error::Trace(error)) => error.into(),
            Error::Rebuild(rollbook_replay::Error::Trace(error)) => error.into(),
            Error::Rebuild(_) => failure.hint(
                "give the session's own agent after `--`, which takes the steps itself. `fork -C DIR` works in a folder \
                 as it is",
            ),
            Error::Differs { divergence, .. } => {
                let rollbook_replay::Divergence { field, recorded, now, .. } = *divergence;
                let sides = [format!("at:       {field}"), format!("recorded: {recorded}"), format!("now:      {now}")];
                failure.details(sides).hint(format!(
                    "{FROM_THE_START}. If the call only lacks the network or your home, which are hidden, add --loose"
                ))
            }
            Error::AlreadyChanged { .. } => failure.hint(FROM_THE_START),
            Error::TooBroad { .. } => failure.hint("run this in the project's folder, or name that with --workspace DIR"),
            Error::Path { .. } => failure.hint("check the path"),
            Error::Mount { .. } => failure.hint("`fork --into DIR` and `fork -C DIR` need no mount"),
            _ => failure,
        }
    }
}
