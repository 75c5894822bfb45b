//! File operations that several parts of the runtime share.

use std::fs::{self, DirEntry};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use rollbook_core::os::{self, RealPath};

/// The first `limit` bytes of the regular file that `path` leads to. A pipe is refused, since it could block for ever.
pub(crate) fn read_start(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    let file = os::open_without_following(&path.real_path()?)?;
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes).map(|_| bytes)
}

/// The entries of `folder` that can be read, which are none if it cannot be listed.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// The paths of the [`entries`] of `folder`.
pub(crate) fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(folder).map(|entry| entry.path())
}

/// Whether `entry` is a folder, and not a link to one.
pub(crate) fn is_folder(entry: &DirEntry) -> bool {
    entry.file_type().is_ok_and(|kind| kind.is_dir())
}

/// Whether anything is at `path`, even a broken link.
pub(crate) fn is_present(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// Whether `folder` is the top of a Git repository. An empty `.git` is only the sandbox's placeholder.
pub(crate) fn is_repository(folder: &Path) -> bool {
    folder.join(".git").is_file() || folder.join(".git/HEAD").exists()
}

/// Where a worktree or a submodule keeps its repository, and the main repository, which has the hooks.
pub(crate) fn git_folders(root: &Path) -> Vec<PathBuf> {
    let named = first_line(&root.join(".git")).and_then(|line| Some(root.join(line.strip_prefix("gitdir:")?.trim())));
    let Some(own) = named else { return Vec::new() };
    let common = first_line(&own.join("commondir")).map(|line| own.join(line));
    [own].into_iter().chain(common).collect()
}

fn first_line(path: &Path) -> Option<String> {
    let text = String::from_utf8(read_start(path, 8192).ok()?).ok()?;
    text.lines().next().map(str::to_owned)
}

/// Creates `folder` and its missing parents, so that only their owner can enter them.
pub(crate) fn create_private_folder(folder: &Path) -> io::Result<()> {
    os::private_folder().recursive(true).create(folder)
}

/// Replaces the file at `path` atomically, by way of a private temporary file in `staging`.
pub(crate) fn replace(path: &Path, content: &[u8], staging: &Path) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(staging)?;
    draft.write_all(content)?;
    draft.as_file().sync_data()?;
    rollbook_core::files::rename_over(draft, path).map(drop)
}

/// Copies a file, a link or a folder with modes and times, except the `excluded` folders. An error comes with its path.
pub(crate) fn copy_tree(from: &Path, to: &Path, excluded: &[PathBuf]) -> Result<(), (PathBuf, io::Error)> {
    let failed = |error| (from.to_owned(), error);
    let metadata = from.symlink_metadata().map_err(failed)?;
    if metadata.is_symlink() {
        fs::read_link(from).and_then(|target| os::symlink(target, to)).map_err(failed)?;
    } else if metadata.is_dir() && !excluded.iter().any(|folder| folder == from) {
        fs::create_dir_all(to).map_err(failed)?;
        copy_children(from, to, excluded)?;
        fs::set_permissions(to, metadata.permissions()).map_err(failed)?;
    } else if metadata.is_file() {
        // Build tools compare modification times.
        fs::copy(from, to).and_then(|_| os::set_modified(to, metadata.modified()?)).map_err(failed)?;
    }
    Ok(())
}

/// Copies all that the folder `from` holds into the folder `to`, as [`copy_tree`] does.
pub(crate) fn copy_children(from: &Path, to: &Path, excluded: &[PathBuf]) -> Result<(), (PathBuf, io::Error)> {
    let failed = |error| (from.to_owned(), error);
    for entry in fs::read_dir(from).map_err(failed)? {
        let entry = entry.map_err(failed)?;
        copy_tree(&entry.path(), &to.join(entry.file_name()), excluded)?;
    }
    Ok(())
}

/// Gives `root` and every folder below it the mode 700, so that they can be removed. No command may be running there.
pub(crate) fn unlock_tree(root: &Path) {
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        _ = os::set_mode(&folder, 0o700);
        folders.extend(entries(&folder).filter(is_folder).map(|entry| entry.path()));
    }
}
