//! Writing a tree into an empty folder.
//!
//! Each name is created by a call that fails if it is taken, and links come last. So nothing is written through a link,
//! even on a file system that takes two spellings for one name.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::Path;

use super::{Entry, Error, Kind, Tree};
use crate::error::IoContext;
use crate::files;

impl Tree<'_> {
    /// Writes the files into `folder`, which is created if it is missing. What the snapshot left out is not there.
    ///
    /// # Errors
    /// If `folder` is not empty, or content is missing, or a write fails. What was written is then removed.
    pub fn check_out(&self, folder: &Path) -> Result<(), Error> {
        let is_new = match fs::read_dir(folder).map(|mut entries| entries.next().is_none()) {
            Ok(true) => false,
            Err(error) if error.kind() == ErrorKind::NotFound => true,
            Err(error) if error.kind() != ErrorKind::NotADirectory || !folder.exists() => {
                Err(error).doing("read", folder)?
            }
            Ok(false) | Err(_) => return Err(Error::NotEmpty { path: folder.to_owned() }),
        };
        fs::create_dir_all(folder).doing("create", folder)?;
        let mut made = Vec::new();
        self.write(folder, &mut made).inspect_err(|_| {
            for entry in made.iter().rev() {
                let path = folder.join(&entry.path);
                let _ = if entry.kind == Kind::Folder { fs::remove_dir(path) } else { fs::remove_file(path) };
            }
            if is_new {
                let _ = fs::remove_dir(folder);
            }
        })
    }

    fn write<'b>(&'b self, folder: &Path, made: &mut Vec<&'b Entry>) -> Result<(), Error> {
        let of_kind = |kind| self.versions.values().filter(move |version| version.entry.kind == kind);
        for entry in of_kind(Kind::Folder).map(|version| &version.entry) {
            let path = folder.join(&entry.path);
            DirBuilder::new().mode(0o700).create(&path).doing("create", &path)?;
            made.push(entry);
        }
        // In this order, each pack is unpacked once for the files and once for the links.
        let mut rest: Vec<_> = of_kind(Kind::File).chain(of_kind(Kind::Link)).collect();
        rest.sort_by_key(|version| (version.entry.kind, version.place.map(|(name, _)| name.blob)));
        for version in rest {
            let (entry, path) = (&version.entry, folder.join(&version.entry.path));
            let Some(content) = self.content(version)? else { continue };
            if entry.kind == Kind::Link {
                symlink(OsStr::from_bytes(&content), &path).doing("create", &path)?;
                made.push(entry);
            } else {
                let mut file = files::private().write(true).create_new(true).open(&path).doing("create", &path)?;
                made.push(entry);
                file.write_all(&content)
                    .and_then(|()| file.set_permissions(permissions(entry)))
                    .doing("write", &path)?;
            }
        }
        // Only now, and from the inside out, since a folder may be closed to writing.
        for entry in of_kind(Kind::Folder).rev().map(|version| &version.entry) {
            let path = folder.join(&entry.path);
            fs::set_permissions(&path, permissions(entry)).doing("set the mode of", &path)?;
        }
        Ok(())
    }
}

/// A file from a bundle must not run with the rights of whoever checked it out.
fn permissions(entry: &Entry) -> Permissions {
    Permissions::from_mode(u32::from(entry.mode) & if entry.kind == Kind::Folder { 0o3777 } else { 0o777 })
}
