//! The files in which a fork works: a scratch copy of one step, which the fork sees at the session's own path.
//!
//! | The session has | The copy is |
//! | --- | --- |
//! | Snapshots | That step's snapshot, with `.git` and the ignored files of the project |
//! | None | The project, less what it holds of the session's work, in which the recorded calls up to that step run again, sandboxed |
//! | None, and no later call may have changed a file | The project as it is, if it holds the session's work |

mod layout;
mod leftovers;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use rollbook_core::os;
use rollbook_runtime::workspace::{PrivateMounts, ProjectCopy, Scratch};
use rollbook_trace::event::Change;
use rollbook_trace::workspace::{self, Tree};
use rollbook_trace::{Seq, Store, Trace};

use self::layout::Layout;
use self::leftovers::Leftovers;
use crate::diff::Normalisers;
use crate::{Divergence, live};

/// What a copy is made from.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// The folder that the user is in. It is only read.
    pub current: PathBuf,
    /// A folder to copy in its place.
    pub workspace: Option<PathBuf>,
    /// The user's home.
    pub home: Option<PathBuf>,
    /// The store's folder, which is never copied.
    pub store: PathBuf,
    /// The environment, of which recorded commands get little.
    pub env: Vec<(OsString, OsString)>,
    /// What to ignore in the outputs of recorded commands.
    pub normalisers: Normalisers,
    /// Whether to go on although the files may not be those of the step.
    pub loose: bool,
    /// Whether an earlier copy has shown that the session's work can be undone in this project.
    pub is_start_checked: bool,
    /// Without these, a fork sees its copy at the copy's own path.
    pub mounts: Option<PrivateMounts>,
}

/// Why there is no copy of a step's files.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Error {
    #[error(transparent)]
    Runtime(#[from] rollbook_runtime::Error),
    #[error(transparent)]
    Workspace(#[from] workspace::Error),
    #[error("the session has no snapshots, and its steps cannot be run again: {0}")]
    Rebuild(#[from] crate::Error),
    #[error(
        "the session has no snapshots, and {} does not do in a copy of {} what it did then",
        divergence.call_id.as_deref().unwrap_or("a call"),
        folder.display()
    )]
    #[non_exhaustive]
    Differs { folder: PathBuf, divergence: Box<Divergence> },
    #[error("the session has no snapshots, and {} still holds its work: what {} was before is not known", folder.display(), file.display())]
    #[non_exhaustive]
    AlreadyChanged { folder: PathBuf, file: PathBuf },
    #[error("{} holds far more than a project, and each fork would get a copy of it", folder.display())]
    #[non_exhaustive]
    TooBroad { folder: PathBuf },
    #[error("cannot use {}: {cause}", path.display())]
    #[non_exhaustive]
    Path { path: PathBuf, cause: std::io::Error },
    #[error("cannot show the copy at {}: {cause}", path.display())]
    #[non_exhaustive]
    Mount { path: PathBuf, cause: std::io::Error },
}

/// The files of one step. They are removed when this is dropped, unless they are kept.
#[derive(Debug)]
pub struct StepCopy {
    copy: ProjectCopy,
    layout: Layout,
    mounts: Option<PrivateMounts>,
    is_from_snapshot: bool,
    calls_run_again: u64,
    warnings: Vec<String>,
}

impl StepCopy {
    /// The files as they were just after the event `at`. It needs a tokio runtime.
    ///
    /// # Errors
    /// If they can be neither checked out nor rebuilt.
    pub async fn at(trace: &Trace, at: Seq, options: &Options) -> Result<Self, Error> {
        let mut step = Self::in_folder(ProjectCopy::temporary()?, trace, at, options)?;
        if let Some(tree) = snapshot(trace, at)? {
            return step.check_out(trace, at, &tree).map(|()| step);
        }
        step.copy_project()?;
        let left = Leftovers::find(trace, &step.layout.project);
        if !left.is_empty() && !leftovers::may_write_after(trace, at) {
            return Ok(step);
        }
        if let Some(file) = left.unknown().next().filter(|_| !options.loose) {
            return Err(Error::AlreadyChanged { folder: step.source(), file: file.into() });
        }
        step.undo(&left)?;
        if left.restored().next().is_some() && !options.loose && !options.is_start_checked {
            step.duplicate()?.check_start(trace, &left, options).await?;
        }
        step.rebuild(trace, at, options).await.map(|()| step)
    }

    /// Fails unless the whole session, run again from the files that Git gave, makes them what they are in the project.
    async fn check_start(mut self, trace: &Trace, left: &Leftovers, options: &Options) -> Result<(), Error> {
        self.rebuild(trace, Seq(u64::MAX), options).await?;
        // A recorded command may have put a link or a pipe in a file's place.
        let read = |path: PathBuf| {
            path.symlink_metadata().ok().filter(|it| it.is_file()).and_then(|_| std::fs::read(path).ok())
        };
        let differing = left.restored().find(|path| read(self.folder().join(path)) != read(self.source().join(path)));
        differing.map_or(Ok(()), |file| Err(Error::AlreadyChanged { folder: self.source(), file: file.into() }))
    }

    /// The files that the session started from, in the empty `copy`, for a client that takes every step again itself.
    ///
    /// # Errors
    /// If the files cannot be read or written.
    pub fn at_start(copy: ProjectCopy, trace: &Trace, options: &Options) -> Result<Self, Error> {
        let start = trace.session().inferences.keys().next().map(|first| first.0).unwrap_or_default();
        let mut step = Self::in_folder(copy, trace, start, options)?;
        if let Some(tree) = snapshot(trace, start)? {
            return step.check_out(trace, start, &tree).map(|()| step);
        }
        step.copy_project()?;
        let left = Leftovers::find(trace, &step.layout.project);
        step.undo(&left)?;
        step.warnings.extend(listed("the copy has files as Git had them before the session", &names(left.restored())));
        Ok(step)
    }

    /// The project as it is now, for a fork from the end of the session.
    ///
    /// # Errors
    /// If the files cannot be read or written.
    pub fn as_it_is(trace: &Trace, at: Seq, options: &Options) -> Result<Self, Error> {
        let step = Self::in_folder(ProjectCopy::temporary()?, trace, at, options)?;
        step.copy_project().map(|()| step)
    }

    /// The copy for the event `at` that is in `copy` already.
    ///
    /// # Errors
    /// If the project cannot be found.
    pub fn in_folder(copy: ProjectCopy, trace: &Trace, at: Seq, options: &Options) -> Result<Self, Error> {
        let layout = Layout::of(trace, at, options)?;
        let is_from_snapshot = trace.has_workspace_files();
        Ok(Self { copy, layout, mounts: options.mounts, is_from_snapshot, calls_run_again: 0, warnings: Vec::new() })
    }

    /// Another copy with the same files.
    ///
    /// # Errors
    /// If the files cannot be read or written.
    pub fn duplicate(&self) -> Result<Self, Error> {
        Ok(Self { copy: self.copy.duplicate()?, layout: self.layout.clone(), warnings: Vec::new(), ..*self })
    }

    fn check_out(&mut self, trace: &Trace, at: Seq, tree: &Tree<'_>) -> Result<(), Error> {
        tree.check_out(&self.folder())?;
        let is_later =
            |changed: &workspace::Changed| changed.change == Change::Add && !changed.outside && changed.event > at;
        let made_later = leftovers::first_changes(trace).into_iter().filter(is_later).map(|it| PathBuf::from(it.path));
        if self.layout.is_too_broad {
            self.warnings.push(format!(
                "the copy has no .git or ignored files, since {} is no project",
                self.source().display()
            ));
        } else {
            self.layout.project.complete(&self.copy, tree, &Vec::from_iter(made_later))?;
        }
        let is_lacking = |path: &&Path| self.folder().join(path).symlink_metadata().is_err();
        let left_out = tree.entries().filter(|entry| entry.left_out.is_some()).map(|entry| entry.path.as_path());
        let lacking = names(left_out.filter(is_lacking));
        self.warnings.extend(listed("the copy lacks files that the snapshots left out", &lacking));
        Ok(())
    }

    fn copy_project(&self) -> Result<(), Error> {
        if self.layout.is_too_broad {
            return Err(Error::TooBroad { folder: self.source() });
        }
        Ok(self.layout.project.copy_whole(&self.copy)?)
    }

    fn undo(&mut self, left: &Leftovers) -> Result<(), Error> {
        let what = format!("{} still holds the session's work, and so does the copy", self.source().display());
        self.warnings.extend(listed(&what, &names(left.unknown())));
        left.undo(&self.copy, self.layout.project.inner()).map_err(|cause| Error::Path { path: self.folder(), cause })
    }

    async fn rebuild(&mut self, trace: &Trace, at: Seq, options: &Options) -> Result<(), Error> {
        let hidden: Vec<_> = options.home.iter().chain([&options.store]).cloned().collect();
        let folder = self.layout.recorded.as_ref().unwrap_or(&self.layout.cwd);
        let scratch = || Scratch::over(&self.copy, self.layout.project.inner(), folder, &hidden, &options.env);
        let running = live::Options { until: Some(at), normalisers: options.normalisers.clone(), ..Default::default() };
        let mut rebuilt = live::rebuild(trace, &running, folder, scratch, options.loose).await?;
        // A recorded command may have opened the copy to everyone.
        let _ = os::set_mode(self.copy.path(), 0o700);
        if !options.loose && !rebuilt.differences.is_empty() {
            return Err(Error::Differs { folder: self.source(), divergence: rebuilt.differences.remove(0).into() });
        }
        self.calls_run_again = rebuilt.calls;
        let differing: Vec<_> = rebuilt.differences.into_iter().filter_map(|difference| difference.call_id).collect();
        let warnings = [
            listed("the files may not be that step's, since calls did something else", &differing),
            listed("commands printed something else when they ran again", &rebuilt.other_outputs),
            listed("the copy lacks the work of calls that cannot be run again", &rebuilt.skipped),
        ];
        self.warnings.extend(warnings.into_iter().flatten());
        Ok(())
    }

    /// Runs `work` where the copy stands in the place of the project. It gets the working folder's path there.
    ///
    /// # Errors
    /// If the copy cannot be mounted.
    pub fn inside<T: Send>(&self, work: impl FnOnce(&Path) -> T + Send) -> Result<T, Error> {
        let cwd = self.cwd();
        let Some(mounts) = self.mounts else { return Ok(work(&cwd)) };
        let mut targets = vec![self.layout.mount_point().to_owned()];
        // A judge or an installed package may name the project's own path. A snapshot lacks the other files of a folder
        // that the user only happens to be in, and so does not cover that.
        let top = self.layout.project.top();
        let stands_for_project = !self.is_from_snapshot || self.layout.is_repository;
        if stands_for_project && !top.starts_with(&targets[0]) && !targets[0].starts_with(top) {
            targets.push(top.to_owned());
        }
        let ran = mounts.run(self.copy.path(), &targets, &self.layout.kept, || work(&cwd));
        ran.map_err(|cause| Error::Mount { path: cwd.clone(), cause })
    }

    /// The working folder as the fork sees it.
    pub fn cwd(&self) -> PathBuf {
        if self.mounts.is_some() { self.layout.cwd.clone() } else { self.folder() }
    }

    /// Where the fork would see its working folder if the copy could be mounted.
    pub fn original_path(&self) -> &Path {
        &self.layout.cwd
    }

    /// The session's working folder, if the copy may not stand there.
    pub fn refused_path(&self) -> Option<&Path> {
        self.layout.recorded.as_deref().filter(|_| self.layout.has_moved())
    }

    /// Where the files of the working folder really are.
    pub fn folder(&self) -> PathBuf {
        self.copy.path().iter().chain(self.layout.project.inner()).collect()
    }

    /// The top of the copy, which may be above its working folder.
    pub fn top(&self) -> &Path {
        self.copy.path()
    }

    /// The user's folder that it was made from.
    pub fn source(&self) -> PathBuf {
        self.layout.project.folder()
    }

    /// How many recorded calls were run to make it.
    pub fn calls_run_again(&self) -> u64 {
        self.calls_run_again
    }

    /// Each way in which it may not be as that step was.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Writes an executable file at `path` in the working folder, unless something is there already.
    ///
    /// # Errors
    /// If something is there, or the file cannot be written.
    pub fn add_script(&self, path: &Path, content: &[u8]) -> std::io::Result<()> {
        self.copy.add_file(&self.layout.project.inner().join(path), content, true)
    }

    /// Keeps the files until the session `id` is removed from `store`.
    pub fn keep(&mut self, store: &Store, id: &str) {
        self.copy.keep(store, id);
    }
}

/// The files just after the event `at`, if the session has them.
fn snapshot(trace: &Trace, at: Seq) -> Result<Option<Tree<'_>>, Error> {
    match trace.files_at(at) {
        Err(workspace::Error::NotRecorded(_) | workspace::Error::NotExported { .. }) => Ok(None),
        tree => Ok(Some(tree?)),
    }
}

fn names<'a>(paths: impl Iterator<Item = &'a Path>) -> Vec<String> {
    paths.map(|path| path.display().to_string()).collect()
}

/// `what: a, b, c and 2 more`, unless there are no `names`.
fn listed(what: &str, names: &[String]) -> Option<String> {
    const MAX_NAMED: usize = 3;
    let (named, rest) = names.split_at(names.len().min(MAX_NAMED));
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    (!named.is_empty()).then(|| format!("{what}: {}{more}", named.join(", ")))
}
