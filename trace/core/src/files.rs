//! Creating files and folders that only their owner can read, and that survive a crash.

use std::fs::File;
use std::path::{Path, PathBuf};

use crate::error::{IoContext, Result};
use crate::os;

pub fn create_folder(path: &Path) -> Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    // One at a time, since each new name must be made durable.
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).map_or(Ok(()), create_folder)?;
    os::private_folder().recursive(true).create(path).doing("create the folder", path)?;
    sync_name(path)
}

/// The folder that `path` is in, also if it is a bare name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Whether `path` is a folder, or is written as one, with a slash at its end.
pub fn names_folder(path: &Path) -> bool {
    path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator)
}

/// The entries of `folder` that can be read, sorted.
pub fn entries_or_none(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Makes the folder entry for `path` durable.
pub fn sync_name(path: &Path) -> Result<()> {
    let folder = folder_of(path);
    os::sync_folder(folder).doing("sync", folder)
}

/// Gives `path` the content that `write` produces: all of it, or none and no change.
pub fn replace<T>(path: &Path, write: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
    // Renaming would put a file in the place of a device or a pipe.
    if path.metadata().is_ok_and(|present| !present.is_file()) {
        return Err(std::io::Error::other("it is not a regular file")).doing("write", path);
    }
    let mut draft = tempfile::Builder::new()
        .prefix(".draft-")
        .tempfile_in(folder_of(path))
        .map_err(without_draft_name)
        .doing("create", path)?;
    let value = write(draft.as_file_mut())?;
    draft.as_file().sync_data().doing("sync", path)?;
    rename_over(draft, path).doing("write", path)?;
    sync_name(path)?;
    Ok(value)
}

/// Renames `draft` to `path`, or else removes it. Unlike `persist`, this replaces a file that a reader has open on
/// Windows too.
pub fn rename_over<F>(draft: tempfile::NamedTempFile<F>, path: &Path) -> std::io::Result<F> {
    let (file, name) = draft.keep().map_err(|error| error.error)?;
    std::fs::rename(&name, path).map(|()| file).inspect_err(|_| drop(std::fs::remove_file(&name)))
}

/// Drops the draft's random name from an error, where it would only confuse the user.
fn without_draft_name(error: std::io::Error) -> std::io::Error {
    match error.kind() {
        std::io::ErrorKind::NotFound => std::io::Error::new(error.kind(), "its folder does not exist; make that first"),
        kind => kind.into(),
    }
}
