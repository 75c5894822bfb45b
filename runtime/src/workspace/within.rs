//! Files below a folder in which untrusted commands have run. No link is followed, and no path leads out.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::os::fd::OwnedFd;
use std::path::{Component, Path};

use rollbook_trace::workspace::Kind;
use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::stamp::Stamp;
use crate::files::{READ_UNTRUSTED, open_below};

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

/// Removes a file, a link or an empty folder, if it is there.
pub(super) fn remove(root: &Path, path: &Path) -> io::Result<()> {
    let removed = parent(root, path, false).and_then(|(folder, name)| {
        let unlink = |flags| fs::unlinkat(&folder, name, flags);
        Ok(unlink(AtFlags::empty()).or_else(|_| unlink(AtFlags::REMOVEDIR))?)
    });
    removed.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// A reader of a file's content or of a link's target, whichever `stamp` describes. Anything else counts as not found.
pub(super) fn open(folder: &OwnedFd, name: &OsStr, stamp: &Stamp) -> io::Result<Box<dyn Read>> {
    match stamp.entry_kind() {
        Kind::File => Ok(Box::new(File::from(fs::openat(folder, name, READ_UNTRUSTED, Mode::empty())?))),
        Kind::Link => Ok(Box::new(Cursor::new(fs::readlinkat(folder, name, [])?.into_bytes()))),
        _ => Err(io::ErrorKind::NotFound.into()),
    }
}
