//! Reads and changes files by resolved paths, following no link.
//!
//! Every folder is opened from the one above it. A link that appears after a path was resolved and checked therefore
//! gives an error, and never leads somewhere else.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, RenameFlags, Stat, Uid};
use rustix::io::Errno;

use crate::files::{NO_LINK, READ_UNTRUSTED, open_below};

/// A file is patched in memory, so no larger one is read.
const MAX_BYTES: u64 = 256 << 20;
/// On Linux, passing through a folder does not need the right to list it.
#[cfg(target_os = "linux")]
const TRAVERSE: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const TRAVERSE: OFlags = OFlags::RDONLY;

/// A file's content, and the old file whose mode and owner it is to have.
#[derive(Clone)]
pub(super) struct Content {
    pub bytes: Vec<u8>,
    pub template: Option<Stat>,
}

/// One path's part in a commit.
pub(super) struct Step {
    pub path: PathBuf,
    pub existed: bool,
    /// `None` deletes it.
    pub content: Option<Content>,
}

/// What is at `path`, if anything.
pub(super) fn kind(path: &Path) -> io::Result<Option<FileType>> {
    match open_parent(path).and_then(|(folder, name)| fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)) {
        Ok(found) => Ok(Some(FileType::from_raw_mode(found.st_mode))),
        Err(Errno::NOENT) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

pub(super) fn read(path: &Path) -> io::Result<Content> {
    let (folder, name) = open_parent(path)?;
    let file = fs::openat(folder, name, READ_UNTRUSTED, Mode::empty())?;
    let found = fs::fstat(&file)?;
    if FileType::from_raw_mode(found.st_mode) != FileType::RegularFile {
        return Err(io::Error::other("it is not a regular file"));
    }
    if u64::try_from(found.st_size).is_ok_and(|size| size > MAX_BYTES) {
        return Err(io::Error::other(format!("it is larger than {} MiB, so use a command", MAX_BYTES >> 20)));
    }
    let mut bytes = Vec::new();
    File::from(file).read_to_end(&mut bytes)?;
    Ok(Content { bytes, template: Some(found) })
}

/// Why a commit failed.
pub(super) struct Failure<'a> {
    pub path: &'a Path,
    pub error: io::Error,
    /// The paths that could not be restored. Every other path is as it was.
    pub not_restored: Vec<PathBuf>,
}

/// Performs all of the steps, or none.
pub(super) fn commit(steps: &[Step]) -> Result<(), Failure<'_>> {
    let mut journal = Journal::default();
    if let Err((path, error)) = journal.run(steps) {
        return Err(Failure { path, error, not_restored: journal.roll_back() });
    }
    journal.discard_backups();
    Ok(())
}

/// How to undo one change at a path.
enum Undo {
    RemoveFolder,
    RemoveFile,
    /// Rename this file, in the same folder, back to the path.
    Restore(OsString),
}

#[derive(Default)]
struct Journal(Vec<(PathBuf, Undo)>);

impl Journal {
    fn run<'a>(&mut self, steps: &'a [Step]) -> Result<(), (&'a Path, io::Error)> {
        // All that needs space comes first, so that a full disk stops the patch before any file has changed.
        let mut drafts = Vec::new();
        for step in steps {
            let draft = step.content.as_ref().map(|content| self.write_draft(&step.path, content));
            drafts.push(draft.transpose().map_err(|error| (&*step.path, error))?);
        }
        for (step, draft) in steps.iter().zip(drafts) {
            self.swap(step, draft.as_deref()).map_err(|error| (&*step.path, error.into()))?;
        }
        Ok(())
    }

    /// Writes `content` to a new file beside `path`. Writing in place could tear the file, and would reach through a
    /// hard link.
    fn write_draft(&mut self, path: &Path, content: &Content) -> io::Result<OsString> {
        let (folder, _) = walk(path, |folder, name, whole| {
            fs::mkdirat(folder, name, Mode::from_raw_mode(0o777))?;
            self.0.push((whole.to_owned(), Undo::RemoveFolder));
            Ok(())
        })?;
        let name = temporary_name();
        let mode = Mode::from_raw_mode(if content.template.is_some() { 0o600 } else { 0o666 });
        let mut file =
            File::from(fs::openat(folder, &name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | NO_LINK, mode)?);
        self.0.push((path.with_file_name(&name), Undo::RemoveFile));
        file.write_all(&content.bytes)?;
        if let Some(template) = &content.template {
            // Only root may give a file away, but anybody may choose among their own groups.
            _ = fs::fchown(&file, None, Some(Gid::from_raw(template.st_gid)));
            let same_owner = fs::fchown(&file, Some(Uid::from_raw(template.st_uid)), None).is_ok();
            fs::fchmod(&file, Mode::from_raw_mode(template.st_mode & if same_owner { 0o7777 } else { 0o777 }))?;
        }
        Ok(name)
    }

    fn swap(&mut self, step: &Step, draft: Option<&OsStr>) -> Result<(), Errno> {
        let (folder, name) = open_parent(&step.path)?;
        if step.existed {
            // With a second name for the old file, there is no moment at which the path is missing.
            let backup = temporary_name();
            if draft.is_none() || fs::linkat(&folder, name, &folder, &backup, AtFlags::empty()).is_err() {
                fs::renameat(&folder, name, &folder, &backup)?;
            }
            self.0.push((step.path.clone(), Undo::Restore(backup)));
            return draft.map_or(Ok(()), |draft| fs::renameat(&folder, draft, &folder, name));
        }
        let Some(draft) = draft else { return Ok(()) };
        match fs::renameat_with(&folder, draft, &folder, name, RenameFlags::NOREPLACE) {
            // Not every file system knows the flag.
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => fs::renameat(&folder, draft, &folder, name)?,
            renamed => renamed?,
        }
        self.0.push((step.path.clone(), Undo::RemoveFile));
        Ok(())
    }

    fn discard_backups(self) {
        for (path, undo) in &self.0 {
            if let Undo::Restore(backup) = undo {
                _ = open_parent(path).and_then(|(folder, _)| fs::unlinkat(folder, backup, AtFlags::empty()));
            }
        }
    }

    /// Returns the paths that it failed on.
    fn roll_back(self) -> Vec<PathBuf> {
        let failed =
            self.0.into_iter().rev().filter(|(path, undo)| !matches!(undo.run(path), Ok(()) | Err(Errno::NOENT)));
        failed.map(|(path, _)| path).collect()
    }
}

impl Undo {
    fn run(&self, path: &Path) -> Result<(), Errno> {
        let (folder, name) = open_parent(path)?;
        match self {
            Self::RemoveFolder => fs::unlinkat(folder, name, AtFlags::REMOVEDIR),
            Self::RemoveFile => fs::unlinkat(folder, name, AtFlags::empty()),
            Self::Restore(backup) => {
                fs::renameat(&folder, backup, &folder, name)?;
                // Renaming one name of a file to another of the same file leaves both.
                fs::unlinkat(&folder, backup, AtFlags::empty())
            }
        }
    }
}

fn temporary_name() -> OsString {
    format!(".rollbook-{}.tmp", uuid::Uuid::new_v4().simple()).into()
}

fn open_parent(path: &Path) -> Result<(OwnedFd, &OsStr), Errno> {
    walk(path, |_, _, _| Err(Errno::NOENT))
}

/// Opens the folder that holds the absolute `path`. `make` is called for a missing folder, as [`open_below`] describes.
fn walk(
    path: &Path,
    make: impl FnMut(&OwnedFd, &OsStr, &Path) -> Result<(), Errno>,
) -> Result<(OwnedFd, &OsStr), Errno> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::ISDIR)?;
    Ok((open_below(Path::new("/"), parent.strip_prefix("/").unwrap_or(parent), TRAVERSE, make)?, name))
}
