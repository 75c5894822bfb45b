//! A file that has no name while it is written, so that a process that is killed leaves nothing behind.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Seek};
use std::path::Path;

use rollbook_core::files::{folder_of, rename_over};
use rollbook_core::os;

pub(crate) struct Draft<'a> {
    file: File,
    target: &'a Path,
}

impl<'a> Draft<'a> {
    pub(crate) fn new(target: &'a Path) -> io::Result<Self> {
        let file = match tempfile::tempfile_in(folder_of(target)) {
            Ok(file) => file,
            Err(error) if forbids_rename(&error) && os::check_writable(target).is_ok() => tempfile::tempfile()?,
            // The error may name a temporary file, which would only confuse the user.
            Err(error) => return Err(error.kind().into()),
        };
        make_private(&file);
        Ok(Self { file, target })
    }

    pub(super) fn target(&self) -> &'a Path {
        self.target
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    /// Puts the content at the target. If the content had to be copied into another file, that file is returned.
    ///
    /// With `fills_empty_file`, an empty target is filled and not replaced, for a caller that holds it open.
    pub(crate) fn publish(self, fills_empty_file: bool) -> io::Result<Option<File>> {
        self.file.sync_data()?;
        // From here on the draft may have a name, and would be left behind if a signal ended the process.
        let _held = os::HeldSignals::hold();
        let is_empty = self.target.metadata().is_ok_and(|present| present.len() == 0);
        if fills_empty_file && is_empty && os::check_writable(self.target).is_ok() {
            return self.copy_in_place().map(Some);
        }
        let copy = match self.rename() {
            // A file that is mounted by itself, or is in a folder that the user cannot write, cannot be replaced.
            Err(error) if forbids_rename(&error) && self.target.exists() => return self.copy_in_place().map(Some),
            renamed => renamed?,
        };
        // A folder that can be written but not read cannot be synced, and the file is in its place by now.
        if let Err(error) = rollbook_core::files::sync_name(self.target) {
            tracing::debug!(%error, "the name of an output was not synced");
        }
        Ok(copy)
    }

    fn rename(&self) -> io::Result<Option<File>> {
        if os::name_file(&self.file, self.target).is_ok() {
            return Ok(None);
        }
        // A link cannot replace a file, so the draft gets a temporary name and is then renamed.
        let folder = folder_of(self.target);
        let mut names = tempfile::Builder::new();
        names.prefix(".draft-");
        if let Ok(linked) = names.make_in(folder, |name| os::name_file(&self.file, name)) {
            return rename_over(linked, self.target).map(|()| None);
        }
        let copy = names.tempfile_in(folder).map_err(|error| error.kind())?;
        self.copy_to(copy.as_file())?;
        rename_over(copy, self.target).map(Some)
    }

    fn copy_in_place(&self) -> io::Result<File> {
        let file = OpenOptions::new().write(true).truncate(true).open(self.target)?;
        make_private(&file);
        // Half of an output must not pass for all of it.
        self.copy_to(&file).inspect_err(|_| drop(file.set_len(0)))?;
        Ok(file)
    }

    fn copy_to(&self, mut other: &File) -> io::Result<()> {
        let mut content = &self.file;
        content.rewind()?;
        io::copy(&mut content, &mut other)?;
        other.sync_data()
    }
}

fn forbids_rename(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem | ErrorKind::ResourceBusy)
}

/// A failure is ignored: some file systems have no modes, and another user's file keeps its own.
fn make_private(file: &File) {
    let _ = os::set_file_mode(file, 0o600);
}
