//! Files below a folder in which untrusted commands have run. No link is followed, and no path leads out.

use std::ffi::OsStr;
use std::io::{self, Cursor, ErrorKind, Read};
use std::path::{Component, Path};

use rollbook_trace::workspace::Kind;

use crate::folder::{Access, OpenFolder, Stamp};

/// Opens the folder that holds `path`, and gives the name in it.
pub(super) fn parent<'a>(root: &Path, path: &'a Path, create: bool) -> io::Result<(OpenFolder, &'a OsStr)> {
    let is_plain = path.components().all(|part| matches!(part, Component::Normal(_)));
    let (above, name) = path.parent().zip(path.file_name()).filter(|_| is_plain).ok_or(ErrorKind::InvalidInput)?;
    let make = |folder: &OpenFolder, name: &OsStr, _: &Path| {
        // An error is ignored: unless the folder exists by now, opening it fails next.
        _ = create.then(|| folder.create_folder(name));
        Ok(())
    };
    Ok((OpenFolder::below(root, above, Access::List, make)?, name))
}

/// Removes a file, a link or an empty folder, if it is there.
pub(super) fn remove(root: &Path, path: &Path) -> io::Result<()> {
    let removed = parent(root, path, false)
        .and_then(|(folder, name)| folder.remove_file(name).or_else(|_| folder.remove_folder(name)));
    removed.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// A reader of a file's content or of a link's target, whichever `stamp` describes. Anything else counts as not found.
pub(super) fn open(folder: &OpenFolder, name: &OsStr, stamp: &Stamp) -> io::Result<Box<dyn Read>> {
    match stamp.kind {
        Kind::File => Ok(Box::new(folder.read_file(name)?)),
        Kind::Link => Ok(Box::new(Cursor::new(folder.read_link(name)?))),
        _ => Err(ErrorKind::NotFound.into()),
    }
}
