//! A file that has no name while it is written, so that a process that is killed leaves nothing behind.

use std::fs::{File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rollbook_core::files::folder_of;
use rustix::fs::{Access, AtFlags, CWD};

pub(super) struct Draft<'a> {
    file: File,
    target: &'a Path,
}

impl<'a> Draft<'a> {
    pub(super) fn new(target: &'a Path) -> io::Result<Self> {
        let file = match tempfile::tempfile_in(folder_of(target)) {
            Ok(file) => file,
            Err(error) if forbids_rename(&error) && rustix::fs::access(target, Access::WRITE_OK).is_ok() => {
                tempfile::tempfile()?
            }
            // The error may name a temporary file, which would only puzzle its reader.
            Err(error) => return Err(error.kind().into()),
        };
        make_private(&file);
        Ok(Self { file, target })
    }

    pub(super) fn file(&self) -> &File {
        &self.file
    }

    /// Puts the content at the target. If it had to be copied to another file for that, this returns that file.
    ///
    /// With `fills_empty_file`, an empty target is filled and not replaced, for a caller that holds it open.
    pub(super) fn publish(self, fills_empty_file: bool) -> io::Result<Option<File>> {
        self.file.sync_data()?;
        let _held = HeldSignals::new();
        let is_empty = self.target.metadata().is_ok_and(|present| present.len() == 0);
        if fills_empty_file && is_empty && rustix::fs::access(self.target, Access::WRITE_OK).is_ok() {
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
        if self.link(self.target).is_ok() {
            return Ok(None);
        }
        // A link cannot replace a file, so the draft has a name for the moment between two calls.
        let folder = folder_of(self.target);
        let mut names = tempfile::Builder::new();
        names.prefix(".draft-");
        if let Ok(linked) = names.make_in(folder, |name| self.link(name)) {
            return linked.persist(self.target).map(|()| None).map_err(|error| error.error);
        }
        let copy = names.tempfile_in(folder).map_err(|error| error.kind())?;
        self.copy_to(copy.as_file())?;
        copy.persist(self.target).map(Some).map_err(|error| error.error)
    }

    /// It fails where the system or the file system cannot give a name to a file that has none.
    fn link(&self, name: &Path) -> io::Result<()> {
        let own = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        Ok(rustix::fs::linkat(CWD, own, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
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

/// Some file systems have no modes, and another user's file keeps its own.
fn make_private(file: &File) {
    let _ = file.set_permissions(Permissions::from_mode(0o600));
}

/// While it lives, the signals that stop a command wait, so that they find no draft that has a name.
struct HeldSignals(libc::sigset_t);

#[allow(unsafe_code)]
impl HeldSignals {
    fn new() -> Self {
        // SAFETY: all zeros is a valid `sigset_t`, and each call writes only to the sets that it is given.
        unsafe {
            let mut held = std::mem::zeroed();
            let mut before = std::mem::zeroed();
            libc::sigemptyset(&mut held);
            for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT] {
                libc::sigaddset(&mut held, signal);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &held, &mut before);
            Self(before)
        }
    }
}

#[allow(unsafe_code)]
impl Drop for HeldSignals {
    fn drop(&mut self) {
        // SAFETY: the set is the one that `pthread_sigmask` gave.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, std::ptr::null_mut()) };
    }
}
