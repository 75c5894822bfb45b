//! Files below a folder in which untrusted commands have run. No link is followed, and no path leads out.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, Cursor, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};

use rollbook_trace::workspace::{Entry, Kind};
use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::stamp::Stamp;
use crate::files::{NO_LINK, READ_UNTRUSTED, open_below};

/// Opens the folder that holds `path`, and gives the name in it.
pub(super) fn parent<'a>(root: &Path, path: &'a Path, create: bool) -> io::Result<(OwnedFd, &'a OsStr)> {
    let is_plain = path.components().all(|part| matches!(part, Component::Normal(_)));
    let (above, name) = path.parent().zip(path.file_name()).filter(|_| is_plain).ok_or(Errno::INVAL)?;
    let make = |folder: &OwnedFd, name: &OsStr, _: &Path| {
        // An error is ignored: unless the folder exists by now, opening it fails next.
        _ = create.then(|| fs::mkdirat(folder, name, Mode::from_raw_mode(0o777)));
        Ok(())
    };
    Ok((open_below(root, above, OFlags::RDONLY, make)?, name))
}

/// A reader of a file's content or of a link's target, whichever `stamp` describes. Anything else counts as not found.
pub(super) fn open(folder: &OwnedFd, name: &OsStr, stamp: &Stamp) -> io::Result<Box<dyn Read>> {
    match stamp.entry_kind() {
        Kind::File => Ok(Box::new(File::from(fs::openat(folder, name, READ_UNTRUSTED, Mode::empty())?))),
        Kind::Link => Ok(Box::new(Cursor::new(fs::readlinkat(folder, name, [])?.into_bytes()))),
        _ => Err(io::ErrorKind::NotFound.into()),
    }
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
