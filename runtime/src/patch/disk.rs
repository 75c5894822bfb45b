//! Reads and changes files by resolved paths, following no link.
//!
//! Every folder is opened from the one above it. A link that appears after a path was resolved and checked therefore
//! gives an error, and never leads somewhere else.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use rollbook_trace::workspace::Kind;

use crate::folder::{Access, OpenFolder, Stamp, copy_owner_and_mode};

/// A file is patched in memory, so no larger one is read.
const MAX_BYTES: u64 = 256 << 20;

/// A file's content, and the old file whose mode and owner it is to have.
#[derive(Clone)]
pub(super) struct Content {
    pub bytes: Vec<u8>,
    pub template: Option<Stamp>,
}

/// One path's part in a commit.
pub(super) struct Step {
    pub path: PathBuf,
    pub existed: bool,
    /// `None` deletes it.
    pub content: Option<Content>,
}

/// What is at `path`, if anything.
pub(super) fn kind(path: &Path) -> io::Result<Option<Kind>> {
    match open_parent(path).and_then(|(folder, name)| folder.stamp(name)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(|found| Some(found.kind)),
    }
}

pub(super) fn read(path: &Path) -> io::Result<Content> {
    let (folder, name) = open_parent(path)?;
    let mut file = folder.read_file(name)?;
    let found = Stamp::of_open(&file)?;
    if found.kind != Kind::File {
        return Err(io::Error::other("it is not a regular file"));
    }
    if found.size > MAX_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB, so use a command", MAX_BYTES >> 20)));
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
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
            self.swap(step, draft.as_deref()).map_err(|error| (&*step.path, error))?;
        }
        Ok(())
    }

    /// Writes `content` to a new file beside `path`. Writing in place could tear the file, and would reach through a
    /// hard link.
    fn write_draft(&mut self, path: &Path, content: &Content) -> io::Result<OsString> {
        let (folder, _) = walk(path, |folder, name, whole| {
            folder.create_folder(name)?;
            self.0.push((whole.to_owned(), Undo::RemoveFolder));
            Ok(())
        })?;
        let name = temporary_name();
        let mut file = folder.create_file(&name, if content.template.is_some() { 0o600 } else { 0o666 })?;
        self.0.push((path.with_file_name(&name), Undo::RemoveFile));
        file.write_all(&content.bytes)?;
        if let Some(template) = &content.template {
            copy_owner_and_mode(template, &file)?;
        }
        Ok(name)
    }

    fn swap(&mut self, step: &Step, draft: Option<&OsStr>) -> io::Result<()> {
        let (folder, name) = open_parent(&step.path)?;
        if step.existed {
            // With a second name for the old file, there is no moment at which the path is missing.
            let backup = temporary_name();
            if draft.is_none() || folder.hard_link(name, &backup).is_err() {
                folder.rename(name, &backup)?;
            }
            self.0.push((step.path.clone(), Undo::Restore(backup)));
            return draft.map_or(Ok(()), |draft| folder.rename(draft, name));
        }
        let Some(draft) = draft else { return Ok(()) };
        folder.rename_to_new(draft, name)?;
        self.0.push((step.path.clone(), Undo::RemoveFile));
        Ok(())
    }

    fn discard_backups(self) {
        for (path, undo) in &self.0 {
            if let Undo::Restore(backup) = undo {
                _ = open_parent(path).and_then(|(folder, _)| folder.remove_file(backup));
            }
        }
    }

    /// Returns the paths that it failed on.
    fn roll_back(self) -> Vec<PathBuf> {
        let has_failed =
            |(path, undo): &(PathBuf, Undo)| undo.run(path).is_err_and(|it| it.kind() != ErrorKind::NotFound);
        let failed = self.0.into_iter().rev().filter(has_failed);
        failed.map(|(path, _)| path).collect()
    }
}

impl Undo {
    fn run(&self, path: &Path) -> io::Result<()> {
        let (folder, name) = open_parent(path)?;
        match self {
            Self::RemoveFolder => folder.remove_folder(name),
            Self::RemoveFile => folder.remove_file(name),
            Self::Restore(backup) => {
                folder.rename(backup, name)?;
                // Renaming one name of a file to another of the same file leaves both.
                folder.remove_file(backup)
            }
        }
    }
}

fn temporary_name() -> OsString {
    format!(".rollbook-{}.tmp", uuid::Uuid::new_v4().simple()).into()
}

fn open_parent(path: &Path) -> io::Result<(OpenFolder, &OsStr)> {
    walk(path, |_, _, _| Err(ErrorKind::NotFound.into()))
}

/// Opens the folder that holds the absolute `path`. `make` is called for a missing folder, as [`OpenFolder::below`]
/// describes.
fn walk(
    path: &Path,
    make: impl FnMut(&OpenFolder, &OsStr, &Path) -> io::Result<()>,
) -> io::Result<(OpenFolder, &OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::IsADirectory)?;
    let root = parent.ancestors().last().unwrap_or(parent);
    Ok((OpenFolder::below(root, parent.strip_prefix(root).unwrap_or(parent), Access::Pass, make)?, name))
}
