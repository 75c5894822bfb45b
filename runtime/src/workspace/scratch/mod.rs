//! A throwaway working folder, in which a recording's commands and patches can do no harm; and the copy of a
//! project in which a fork works.

mod commit;
mod guest;
#[cfg_attr(not(target_os = "linux"), path = "no_mounts.rs")]
mod mounts;
mod project;

use std::ffi::OsString;
use std::future::pending;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use rollbook_core::os::RealPath;
use rollbook_core::{build, os};
use rollbook_machine::Confinement;
use rollbook_machine::payload::text;
use rollbook_trace::event::{CallResult, FileChange};
use rollbook_trace::workspace::{Entry, Kind, Tree};
use rollbook_trace::{Digest, Payload};
use tempfile::TempDir;

pub use self::commit::Commit;
pub use self::guest::{Guest, GuestCommand, GuestSetup};
pub use self::mounts::PrivateMounts;
pub use self::project::{Project, ProjectCopy};
use super::scan::Scanner;
use super::{reading, within};
use crate::call_result::failed;
use crate::error::unusable;
use crate::process::{Command, Environment, Processes};
use crate::sandbox::{Jail, Writes};
use crate::sync::lock;
use crate::{Backend, Error, Result, Secrets, Snapshots, detect_backend, files, patch};

/// What commands get of the environment. The rest may hold keys, or name what is hidden.
const VARIABLES: [&str; 7] = ["HOME", "LANG", "LOGNAME", "PATH", "TERM", "TZ", "USER"];
/// A larger file is not read back.
const MAX_FILE_BYTES: u64 = 256 << 20;

/// A command from a recording.
#[derive(Debug, Clone)]
pub struct Shell {
    /// The program and its arguments.
    pub argv: Vec<String>,
    /// Where it runs, as the recording names it.
    pub cwd: PathBuf,
    /// Whether it gets a terminal.
    pub tty: bool,
    /// What it may write to.
    pub writes: Writes,
}

/// A copy of a working folder, which commands see at the folder's recorded path. Dropping it ends them and removes it.
pub struct Scratch {
    processes: Processes,
    env: Environment,
    jail: Jail,
    recorded: PathBuf,
    hidden: Vec<PathBuf>,
    scanner: Mutex<Scanner>,
    copy: PathBuf,
    tmp: PathBuf,
    folder: TempDir,
}

impl Scratch {
    /// An empty scratch folder. Commands get a few variables of `env`, and see nothing of the folders in `hidden`.
    ///
    /// # Errors
    /// If no namespace can be made here, or nothing can be mounted at `recorded`.
    pub fn new(recorded: &Path, hidden: &[PathBuf], env: &[(OsString, OsString)]) -> Result<Self> {
        Self::create(None, recorded, hidden, env)
    }

    /// The same on the files of `copy`, which stay when this is dropped. The working folder is at `inner` in it.
    ///
    /// # Errors
    /// As for [`Scratch::new`].
    pub fn over(
        copy: &ProjectCopy,
        inner: &Path,
        recorded: &Path,
        hidden: &[PathBuf],
        env: &[(OsString, OsString)],
    ) -> Result<Self> {
        let top = recorded.ancestors().nth(inner.components().count()).unwrap_or(recorded);
        let mut scratch = Self::create(Some(copy.path()), top, hidden, env)?;
        scratch.copy.extend(inner);
        scratch.recorded = recorded.to_owned();
        scratch.scanner = Mutex::new(new_scanner(&scratch.copy));
        Ok(scratch)
    }

    fn create(copy: Option<&Path>, recorded: &Path, hidden: &[PathBuf], env: &[(OsString, OsString)]) -> Result<Self> {
        let temporary = std::env::temp_dir();
        let folder = tempfile::Builder::new().prefix("rollbook-live-").tempdir().map_err(unusable(&temporary))?;
        let root = folder.path().real_path().map_err(unusable(&temporary))?;
        // This makes the folder private, since a recorded command may open the copy inside it to everyone.
        files::unlock_tree(&root);
        let copy = copy.map_or_else(|| root.join("copy"), Path::to_owned);
        let tmp = root.join("tmp");
        [&copy, &tmp].into_iter().try_for_each(std::fs::create_dir_all).map_err(unusable(&temporary))?;
        let Some(backend @ (Backend::Bubblewrap | Backend::Namespaces)) = detect_backend(&copy, false) else {
            return Err(Error::NoBubblewrap);
        };
        let passes = |name: &str| VARIABLES.contains(&name) || name.starts_with("LC_");
        let env = env.iter().filter(|(name, _)| name.to_str().is_some_and(passes)).cloned().collect();
        Ok(Self {
            processes: Processes::new(root.clone()),
            env,
            jail: Jail::new(backend, &copy, &tmp, recorded, hidden).map_err(unusable(recorded))?,
            recorded: recorded.to_owned(),
            hidden: hidden.iter().filter_map(|path| path.real_path().ok()).chain([root]).collect(),
            scanner: Mutex::new(new_scanner(&copy)),
            copy,
            tmp,
            folder,
        })
    }

    /// Fills it from a snapshot.
    ///
    /// # Errors
    /// If the files cannot be read or written.
    pub fn check_out(&self, tree: &Tree<'_>) -> Result<(), rollbook_trace::workspace::Error> {
        tree.check_out(&self.copy)
    }

    /// Fills it with all that `folder` holds, ignored files and `.git` included, but for the hidden folders.
    ///
    /// # Errors
    /// If the files cannot be read or written.
    pub fn copy_from(&self, folder: &Path) -> Result<()> {
        let real = folder.real_path().map_err(unusable(folder))?;
        files::copy_children(&real, &self.copy, &self.hidden).map_err(|(path, error)| unusable(&path)(error))
    }

    /// Fills it with the files of `other`, after ending the commands that run there.
    ///
    /// # Errors
    /// If the files cannot be read or written.
    pub fn take_over(&self, other: &Self) -> Result<()> {
        other.end_processes();
        self.copy_from(&other.copy)
    }

    /// Starts a command as process `number`, and waits for it for at most `wait`.
    pub async fn run(&self, number: u64, shell: Shell, wait: Duration) -> CallResult {
        let Shell { argv, cwd, tty, writes } = shell;
        let sandbox = match self.jail.sandbox(writes) {
            Ok(sandbox) => Some(sandbox),
            Err(error) => return failed(format!("Cannot run it: {error}.")),
        };
        let env = self.env.clone();
        let command = Command { number, argv, cwd, tty, yield_time: wait, confinement: None, sandbox, env };
        self.processes.exec(command, |_: &[u8]| {}, pending()).await
    }

    /// Types into the process `number`, and waits for it for at most `wait`.
    pub async fn type_in(&self, number: u64, chars: &str, wait: Duration) -> CallResult {
        self.processes.write_stdin(number, chars, wait, |_: &[u8]| {}, pending()).await
    }

    /// Ends every command.
    pub fn end_processes(&self) {
        self.processes.kill_all();
    }

    /// The folders that commands can write to, each as they see it and where it really is.
    fn places(&self) -> [(&Path, &PathBuf); 2] {
        [(self.recorded.as_path(), &self.copy), (Path::new("/tmp"), &self.tmp)]
    }

    /// Gives the file that commands see at `path` the text that `change` makes of its own, which is empty for a new
    /// file. A file that no command could write to is left alone.
    ///
    /// # Errors
    /// If it is no text file, a link is on the way to it, or `change` fails.
    pub fn rewrite(&self, path: &Path, change: impl FnOnce(String) -> io::Result<String>) -> io::Result<()> {
        let place =
            self.places().into_iter().find_map(|(visible, real)| Some((real, path.strip_prefix(visible).ok()?)));
        let Some((root, inside)) = place else { return Ok(()) };
        let (folder, name) = within::parent(root, inside, true)?;
        let mut file = folder.edit_file(name)?;
        let new = change(io::read_to_string((&file).take(MAX_FILE_BYTES))?)?;
        file.set_len(0)?;
        file.rewind()?;
        file.write_all(new.as_bytes())
    }

    /// Applies a patch that was written for `cwd`. It reaches only what a command could write to.
    pub fn patch(&self, patch: &str, cwd: &Path) -> CallResult {
        let places = self.places();
        let real = |path: &Path| {
            let inside = places.iter().find_map(|(visible, real)| Some(real.join(path.strip_prefix(visible).ok()?)));
            inside.unwrap_or_else(|| path.to_owned())
        };
        let moved = |line: &str| {
            let (_, path) = rollbook_core::patch::header(line)?;
            let (before, after) = line.rsplit_once(path)?;
            Some(format!("{before}{}{after}", real(Path::new(path)).display()))
        };
        let patch: String =
            patch.split_inclusive('\n').map(|line| moved(line).unwrap_or_else(|| line.into())).collect();
        let writable = vec![self.copy.clone(), self.tmp.clone()];
        let confinement = Confinement { writable, ..Confinement::default() };
        let result = patch::apply(&patch, &real(cwd), Some(&confinement));
        let as_seen = |output: String, (visible, real): &(&Path, &PathBuf)| {
            output.replace(&*real.to_string_lossy(), &visible.to_string_lossy())
        };
        let output = places.iter().fold(text(&result.output).into_owned(), as_seen);
        build!(CallResult { output: Payload::new(output), ..result })
    }

    /// The files that have changed since this was last asked, by the rules of a snapshot. The first answer is empty.
    pub fn changes(&self) -> Vec<FileChange> {
        // Only packing can fail, and nothing is packed.
        let scan = lock(&self.scanner).scan(None);
        scan.map(|scan| scan.changes).unwrap_or_default()
    }

    /// What is at `path`, unless that is nothing or a folder, with its content if that can be read.
    pub fn read(&self, path: &Path) -> Option<(Entry, Option<Vec<u8>>)> {
        let (folder, name) = within::parent(&self.copy, path, false).ok()?;
        let stamp = folder.stamp(name).ok()?;
        if stamp.kind == Kind::Folder {
            return None;
        }
        let content = reading::read(&folder, name, &stamp, MAX_FILE_BYTES).ok();
        let bare = Entry::bare(path.to_owned(), stamp.kind, stamp.mode);
        Some((build!(Entry { size: stamp.size, hash: content.as_deref().map(Digest::of), ..bare }), content))
    }

    /// Writes a file or a link, in place of what is there.
    ///
    /// # Errors
    /// If that fails, or a link or a file is on the way to it.
    pub fn put(&self, entry: &Entry, content: &[u8]) -> io::Result<()> {
        self.remove(&entry.path)?;
        let (folder, name) = within::parent(&self.copy, &entry.path, true)?;
        if entry.kind == Kind::Link {
            return folder.symlink(content, name);
        }
        let mut file = folder.create_file(name, 0o600)?;
        file.write_all(content)?;
        os::set_file_mode(&file, u32::from(entry.mode) & 0o777)
    }

    /// Removes a file or a link, if it is there.
    ///
    /// # Errors
    /// As for [`Scratch::put`].
    pub fn remove(&self, path: &Path) -> io::Result<()> {
        within::remove(&self.copy, path)
    }
}

fn new_scanner(folder: &Path) -> Scanner {
    Scanner::new(folder, &Snapshots::default(), Secrets::default(), Vec::new())
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.end_processes();
        files::unlock_tree(self.folder.path());
    }
}
