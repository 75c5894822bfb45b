//! Files below a folder in which untrusted commands have run. No link is followed, and no path leads out.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};

use rollbook_trace::workspace::{Entry, Kind};
use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;

use crate::files::NO_LINK;

/// Opens the folder that holds `path`, and gives the name in it.
pub(super) fn parent<'a>(root: &Path, path: &'a Path, create: bool) -> io::Result<(OwnedFd, &'a OsStr)> {
    let names = path.components().map(|part| if let Component::Normal(name) = part { Some(name) } else { None });
    let names = names.collect::<Option<Vec<_>>>().unwrap_or_default();
    let (last, above) = names.split_last().ok_or(Errno::INVAL)?;
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | NO_LINK;
    let mut folder = fs::open(root, flags, Mode::empty())?;
    for name in above {
        if create {
            // An error is ignored: unless the folder exists already, opening it fails next.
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
