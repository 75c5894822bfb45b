//! Files below a folder in which untrusted commands have run. No link is followed, and no path leads out.

use std::ffi::OsStr;
use std::fs::{self as std_fs, File, Permissions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use rollbook_trace::workspace::{Entry, Kind};
use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;

const NO_LINK: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

/// Opens the folder that holds `path`, and gives the name in it.
pub(super) fn parent<'a>(root: &Path, path: &'a Path, create: bool) -> io::Result<(OwnedFd, &'a OsStr)> {
    let names = path.components().map(|part| if let Component::Normal(name) = part { Some(name) } else { None });
    let names = names.collect::<Option<Vec<_>>>().unwrap_or_default();
    let (last, above) = names.split_last().ok_or(Errno::INVAL)?;
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | NO_LINK;
    let mut folder = fs::open(root, flags, Mode::empty())?;
    for name in above {
        if create {
            // If this fails for any reason but that it is there, so does the next step.
            let _ = fs::mkdirat(&folder, *name, Mode::from_raw_mode(0o777));
        }
        folder = fs::openat(&folder, *name, flags, Mode::empty())?;
    }
    Ok((folder, last))
}

pub(super) fn remove(root: &Path, path: &Path) -> io::Result<()> {
    let removed = parent(root, path, false).and_then(|(folder, name)| {
        let unlink = |flags| fs::unlinkat(&folder, name, flags);
        Ok(unlink(AtFlags::empty()).or_else(|_| unlink(AtFlags::REMOVEDIR))?)
    });
    removed.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

pub(super) fn put(root: &Path, entry: &Entry, content: &[u8]) -> io::Result<()> {
    remove(root, &entry.path)?;
    let (folder, name) = parent(root, &entry.path, true)?;
    if entry.kind == Kind::Link {
        return Ok(fs::symlinkat(OsStr::from_bytes(content), folder, name)?);
    }
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | NO_LINK;
    let mut file = File::from(fs::openat(folder, name, flags, Mode::from_raw_mode(0o600))?);
    file.write_all(content)?;
    file.set_permissions(Permissions::from_mode(u32::from(entry.mode) & 0o777))
}

/// Copies all that `from` holds into the empty folder `to`, with modes and times. An error comes with its path.
pub(super) fn copy(from: &Path, to: &Path, excluded: &[PathBuf]) -> Result<(), (PathBuf, io::Error)> {
    for entry in std_fs::read_dir(from).map_err(|error| (from.to_owned(), error))? {
        let entry = entry.map_err(|error| (from.to_owned(), error))?;
        let source = entry.path();
        let target = to.join(entry.file_name());
        let failed = |error| (source.clone(), error);
        let metadata = entry.metadata().map_err(failed)?;
        if metadata.is_symlink() {
            std_fs::read_link(&source).and_then(|link| symlink(link, &target)).map_err(failed)?;
        } else if metadata.is_dir() && !excluded.contains(&source) {
            std_fs::create_dir(&target).map_err(failed)?;
            copy(&source, &target, excluded)?;
            std_fs::set_permissions(&target, metadata.permissions()).map_err(failed)?;
        } else if metadata.is_file() {
            // Build tools go by the times.
            let dated = |_| File::open(&target)?.set_modified(metadata.modified()?);
            std_fs::copy(&source, &target).and_then(dated).map_err(failed)?;
        }
    }
    Ok(())
}

/// Opens every folder below `root` to its owner, so that it can be removed. Nothing may be running in it.
pub(super) fn unlock(root: &Path) {
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        let _ = std_fs::set_permissions(&folder, Permissions::from_mode(0o700));
        let entries = std_fs::read_dir(&folder).into_iter().flatten().flatten();
        folders.extend(entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path()));
    }
}
