//! Exporting the files that a session was read or imported from.
//!
//! Their names may come from a bundle that anyone wrote, so no name is trusted as a path. Every destination is checked
//! before the first file is written, and only an earlier export is replaced.

use std::collections::HashSet;
use std::io;
use std::path::{Component, Path, PathBuf};

use rollbook_core::error::{IoContext, Result};
use rollbook_core::files;
use rollbook_core::log::undamaged;
use rollbook_sources::SourceFile;

use crate::{Digest, OutputFormat, OutputGuard, Trace};

const LINK: &str = "it is a link, which may lead out of the folder; export to a new folder";

impl Trace {
    /// Writes the other agent's files that the session comes from, byte for byte, and gives their paths.
    ///
    /// They go below the folder `target`, under the names that they were found by. A session of one file becomes
    /// `target` itself, unless that is a folder or ends with `/`. A file that is there with the same bytes is left.
    ///
    /// # Errors
    /// If the session is a log and has no such files, if some of their content is lost, or if anything but an earlier
    /// export is in the place of one of them.
    pub fn export_original(&self, target: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        self.write_original(target.as_ref(), &OutputGuard::default().session(self))
    }

    /// Like [`Trace::export_original`], with `guard` deciding what may be replaced.
    ///
    /// # Errors
    /// As for [`Trace::export_original`].
    pub fn write_original(&self, target: &Path, guard: &OutputGuard) -> Result<Vec<PathBuf>> {
        // A damaged record may have held one of the files.
        undamaged(self.path(), self.flaws())?;
        let paths = match self.source_files() {
            [] => return refuse(target, "the session is a Rollbook log, with no other original; export a bundle"),
            [_] if !files::names_folder(target) => vec![target.to_owned()],
            several => destinations(target, several.iter().map(|file| file.name()))?,
        };
        let mut to_write = Vec::new();
        for (file, path) in self.source_files().iter().zip(&paths) {
            let is_inside_target = path != target;
            if is_inside_target && path.is_symlink() {
                return refuse(path, LINK);
            }
            if path.symlink_metadata().is_ok_and(|present| present.is_file()) && has_bytes_of(path, file)? {
                continue;
            }
            let folder = files::folder_of(path);
            if folder.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
                guard.check_folder(folder)?;
            } else {
                guard.check(path, OutputFormat::Original)?;
            }
            to_write.push((file, path));
        }
        // The first file stands for the session, so a killed export must not leave it without the others.
        to_write.into_iter().rev().try_for_each(|(file, path)| write(file, path, guard))?;
        Ok(paths)
    }
}

fn refuse<T>(path: &Path, reason: &str) -> Result<T> {
    Err(io::Error::other(reason)).doing("write", path)
}

/// A distinct path below `folder` for each of `names`. Fails if a path would lead through a link.
fn destinations<'a>(folder: &Path, names: impl Iterator<Item = &'a str>) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    let mut taken = HashSet::new();
    for name in names {
        let parts = Path::new(name).components().filter(|part| matches!(part, Component::Normal(_)));
        let name = Some(parts.collect::<PathBuf>()).filter(|name| name.file_name().is_some()).unwrap_or("file".into());
        // Files from two folders may have the same name. The later file goes into a numbered folder.
        let mut relative = name.clone();
        let mut number = 1;
        while !taken.insert(relative.clone()) {
            number += 1;
            relative = Path::new(&number.to_string()).join(&name);
        }
        let between = relative.ancestors().skip(1).filter(|part| part.file_name().is_some());
        if let Some(link) = between.map(|part| folder.join(part)).find(|part| part.is_symlink()) {
            return refuse(&link, LINK);
        }
        paths.push(folder.join(relative));
    }
    Ok(paths)
}

fn has_bytes_of(path: &Path, file: &SourceFile) -> Result<bool> {
    let present = std::fs::File::open(path).and_then(Digest::of_reader).doing("read", path)?;
    Ok(present == Digest::of_reader(file.bytes()?).doing("read", &file.path)?)
}

fn write(file: &SourceFile, path: &Path, guard: &OutputGuard) -> Result<()> {
    files::create_folder(files::folder_of(path))?;
    let output = guard.check(path, OutputFormat::Original)?;
    output.write(|out| io::copy(&mut file.bytes()?, out).map(drop).doing("read", &file.path)).map(drop)
}
