//! Linux and macOS.

use std::ffi::{OsStr, OsString};
use std::fs::{DirBuilder, DirEntry, File, FileType, Metadata, OpenOptions, Permissions, TryLockError};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{
    DirBuilderExt, DirEntryExt, FileExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt,
};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use rustix::fs::{Access, AtFlags, CWD, OFlags, XattrFlags};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group};

use super::Lock;

/// Options that create a file which only its owner can read.
pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600);
    options
}

/// A builder of folders that only their owner can enter.
pub fn private_folder() -> DirBuilder {
    let mut builder = DirBuilder::new();
    builder.mode(0o700);
    builder
}

/// A builder of temporary folders that only their owner can enter.
pub fn private_temporary<'a, 'b>() -> tempfile::Builder<'a, 'b> {
    let mut builder = tempfile::Builder::new();
    builder.permissions(Permissions::from_mode(0o700));
    builder
}

/// Sets the permission bits of the file or folder at `path`.
pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    std::fs::set_permissions(path, Permissions::from_mode(mode))
}

/// Sets the permission bits of an open file.
pub fn set_file_mode(file: &File, mode: u32) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(mode))
}

/// Sets when the file at `path` was last written, even if it is read-only.
pub fn set_modified(path: &Path, time: SystemTime) -> io::Result<()> {
    File::open(path)?.set_modified(time)
}

/// Waits for a lock on `file`.
pub fn lock(file: &File, kind: Lock) -> io::Result<()> {
    if kind == Lock::Shared { file.lock_shared() } else { file.lock() }
}

pub fn try_lock(file: &File, kind: Lock) -> Result<(), TryLockError> {
    if kind == Lock::Shared { file.try_lock_shared() } else { file.try_lock() }
}

/// Makes the content of the file at `path` durable.
pub fn sync_file(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_data()
}

/// Makes the names in `folder` durable.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// Whether this process may write to `path`, asked without opening it.
pub fn check_writable(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::access(path, Access::WRITE_OK)?)
}

/// Whether the file belongs to the user, or the user is root.
pub fn is_own(file: &Metadata) -> bool {
    let user = rustix::process::geteuid();
    user.is_root() || file.uid() == user.as_raw()
}

/// Whether the user is the file's owner. Root gets no exception here.
pub fn is_owner_of(file: &Metadata) -> bool {
    file.uid() == rustix::process::geteuid().as_raw()
}

/// The device and the inode of the `file` at a path, which identify it whatever its names are.
pub fn identity(_: &Path, file: &Metadata) -> io::Result<(u64, u64)> {
    Ok((file.dev(), file.ino()))
}

/// The same for an open file.
pub fn identity_of_open(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|file| (file.dev(), file.ino()))
}

/// Whether anyone may run it.
pub fn is_executable(file: &Metadata) -> bool {
    file.mode() & 0o111 != 0
}

/// A number that changes when another file takes this one's name.
pub fn inode(file: &Metadata) -> u64 {
    file.ino()
}

/// The inode as the folder lists it, which costs no further call.
pub fn listed_inode(entry: &DirEntry) -> u64 {
    entry.ino()
}

/// When the content was last written, in seconds and nanoseconds.
pub fn modified_at(file: &Metadata) -> (i64, i64) {
    (file.mtime(), file.mtime_nsec())
}

/// When anything about the file last changed, in seconds and nanoseconds. No program can set this back.
pub fn changed_at(file: &Metadata) -> (i64, i64) {
    (file.ctime(), file.ctime_nsec())
}

pub fn is_socket(kind: FileType) -> bool {
    kind.is_socket()
}

pub fn is_disk(kind: FileType) -> bool {
    kind.is_block_device()
}

/// The name with these bytes, which need not be UTF-8.
pub fn name_from(bytes: impl Into<Vec<u8>>) -> OsString {
    OsString::from_vec(bytes.into())
}

/// On Windows this moves the position of `file`, so seek before you write to it again.
pub fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    file.read_at(buffer, offset)
}

/// Opens `path` for reading. It fails on a link, and does not wait for the writer of a pipe.
pub fn open_without_following(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}

pub fn symlink(target: impl AsRef<Path>, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

/// Gives what is at the absolute path `target` the second name `link`, in a way that needs no special right.
pub fn link_to(target: &Path, link: &Path) -> io::Result<()> {
    symlink(target, link)
}

/// Removes a link to a folder.
pub fn remove_folder_link(link: &Path) -> io::Result<()> {
    std::fs::remove_file(link)
}

/// The error of a path whose links lead in a circle.
pub fn too_many_links() -> io::Error {
    Errno::LOOP.into()
}

/// Gives a name to a file that has none. It fails where the system or the file system cannot.
pub fn name_file(file: &File, name: &Path) -> io::Result<()> {
    let own = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok(rustix::fs::linkat(CWD, own, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
}

/// Sets an extended attribute.
pub fn set_attribute(file: &File, name: &str, value: &[u8]) -> io::Result<()> {
    Ok(rustix::fs::fsetxattr(file, name, value, XattrFlags::empty())?)
}

/// An extended attribute of at most `max_bytes`.
pub fn attribute(path: &Path, name: &str, max_bytes: usize) -> io::Result<Vec<u8>> {
    let mut value = vec![0; max_bytes];
    let len = rustix::fs::getxattr(path, name, &mut value[..])?;
    value.truncate(len);
    Ok(value)
}

/// A copy of this process's descriptor `number`, which must be open for writing.
#[allow(unsafe_code)]
pub fn duplicate_for_writing(number: i32) -> io::Result<File> {
    // SAFETY: `fcntl` takes any number, and fails if it is not an open descriptor.
    let copy = unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3) };
    if copy < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    let file = unsafe { File::from_raw_fd(copy) };
    if !rustix::fs::fcntl_getfl(&file)?.intersects(OFlags::WRONLY | OFlags::RDWR) {
        return Err(io::Error::other("it is open only for reading"));
    }
    Ok(file)
}

/// The POSIX shell that runs a user's command lines.
pub fn shell() -> PathBuf {
    "/bin/sh".into()
}

/// What to start for the program that a user has named.
pub fn program(name: &OsStr) -> OsString {
    name.to_owned()
}

/// Keeps the terminal's Ctrl-C from reaching `command`, and lets it lead a [`ProcessGroup`].
pub fn detach_from_terminal(command: &mut Command) -> &mut Command {
    command.process_group(0)
}

/// A command and all that it starts.
pub struct ProcessGroup(Pid);

impl ProcessGroup {
    /// The group of a command that was [detached](detach_from_terminal) and has just started.
    pub fn led_by(process: u32) -> io::Result<Self> {
        process.try_into().ok().and_then(Pid::from_raw).map(Self).ok_or(Errno::SRCH.into())
    }

    pub fn ask_to_end(&self) {
        let _ = kill_process_group(self.0, Signal::TERM);
    }

    pub fn kill(&self) {
        let _ = kill_process_group(self.0, Signal::KILL);
    }
}

/// While it lives, the signals that stop a command wait.
pub struct HeldSignals(libc::sigset_t);

#[allow(unsafe_code)]
impl HeldSignals {
    pub fn hold() -> Self {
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
