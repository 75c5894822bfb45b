//! Writing a tree into an empty folder.
//!
//! Each name is created by a call that fails if the name is taken, and links come last. So nothing is written through a
//! link, even on a file system that ignores case or normalises names.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use rollbook_core::error::IoContext;
use rollbook_core::os;

use super::private::PrivateFile;
use super::{Entry, Error, Kind, Tree};

impl Tree<'_> {
    /// Writes the files into `folder`, which is created with mode 700 if it is missing. What the snapshot left out is
    /// not there, unless it has a private copy.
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
        os::private_folder().recursive(true).create(folder).doing("create", folder)?;
        let mut made = Vec::new();
        self.write(folder, &mut made).inspect_err(|_| {
            for path in made.iter().rev() {
                let _ = fs::remove_file(path).or_else(|_| fs::remove_dir(path));
            }
            if is_new {
                let _ = fs::remove_dir(folder);
            }
        })
    }

    fn write(&self, folder: &Path, made: &mut Vec<PathBuf>) -> Result<(), Error> {
        let of_kind = |kind| self.versions.values().filter(move |version| version.entry.kind == kind);
        let listed = of_kind(Kind::Folder).map(|version| version.entry.path.as_path());
        let ignored = self.private_entries().flat_map(|entry| entry.path.ancestors().skip(1));
        for path in listed.chain(ignored).filter(|path| *path != "").collect::<BTreeSet<_>>() {
            let path = folder.join(path);
            os::private_folder().create(&path).doing("create", &path)?;
            made.push(path);
        }
        for kind in [Kind::File, Kind::Link] {
            // In this order, each pack is unpacked once for the files and once for the links.
            let mut versions: Vec<_> = of_kind(kind).collect();
            versions.sort_by_key(|version| version.place.as_ref().map(|(chunks, _)| chunks[0].blob));
            for version in versions {
                if let Some(content) = self.content(version)? {
                    create(folder, &version.entry, &content[..], made)?;
                }
            }
            for PrivateFile { entry, copy } in self.private.current.values().filter(|file| file.entry.kind == kind) {
                create(folder, entry, File::open(copy).doing("read", copy)?.take(entry.size), made)?;
            }
        }
        // Modes are set last, and from the inside out, since a folder may be read-only.
        for entry in of_kind(Kind::Folder).rev().map(|version| &version.entry) {
            let path = folder.join(&entry.path);
            os::set_mode(&path, mode(entry)).doing("set the mode of", &path)?;
        }
        Ok(())
    }
}

/// Creates a file or a link in `folder`, and notes it in `made`.
fn create(folder: &Path, entry: &Entry, mut content: impl Read, made: &mut Vec<PathBuf>) -> Result<(), Error> {
    let path = folder.join(&entry.path);
    if entry.kind == Kind::Link {
        let mut target = Vec::new();
        content
            .read_to_end(&mut target)
            .and_then(|_| os::symlink(os::name_from(target), &path))
            .doing("create", &path)?;
        made.push(path);
        return Ok(());
    }
    let mut file = os::private_file().write(true).create_new(true).open(&path).doing("create", &path)?;
    made.push(path.clone());
    Ok(io::copy(&mut content, &mut file).and_then(|_| os::set_file_mode(&file, mode(entry))).doing("write", &path)?)
}

/// Drops a file's setuid and setgid bits: a file from a bundle must not run with the rights of whoever checked it out.
fn mode(entry: &Entry) -> u32 {
    u32::from(entry.mode) & if entry.kind == Kind::Folder { 0o3777 } else { 0o777 }
}
