//! Windows. Each item is documented beside its Unix twin, and here only where it differs.
//!
//! A file takes its access rights from its folder, and the store and the temporary folder are the user's own. Of a
//! mode, only whether the file is read-only is kept.
#![allow(unsafe_code)]

use std::ffi::{OsStr, OsString};
use std::fs::{DirBuilder, DirEntry, File, FileType, Metadata, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::windows::fs::{FileExt, MetadataExt, OpenOptionsExt, symlink_dir, symlink_file};
use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::ptr;
use std::time::SystemTime;

use windows_sys::Win32::Foundation::{ERROR_CANT_RESOLVE_FILENAME, ERROR_LOCK_VIOLATION, HANDLE};
use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, FILE_FLAG_BACKUP_SEMANTICS, FILE_FLAG_OPEN_REPARSE_POINT, FILE_WRITE_ATTRIBUTES,
    GetFileInformationByHandle, LOCKFILE_EXCLUSIVE_LOCK, LOCKFILE_FAIL_IMMEDIATELY, LockFileEx,
};
use windows_sys::Win32::System::IO::OVERLAPPED;
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectExtendedLimitInformation, SetInformationJobObject,
    TerminateJobObject,
};
use windows_sys::Win32::System::Threading::{
    CREATE_NEW_PROCESS_GROUP, OpenProcess, PROCESS_SET_QUOTA, PROCESS_TERMINATE,
};

use super::Lock;

/// Windows counts time in ticks of 100 ns since 1601.
const TICKS_A_SECOND: u64 = 10_000_000;
const SECONDS_BEFORE_1970: i64 = 11_644_473_600;
/// The exit code of a killed process, as a POSIX shell reports it.
const KILLED: u32 = 137;

/// They also ask to read, since a file that is open only for appending cannot be locked.
pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true);
    options
}

pub fn private_folder() -> DirBuilder {
    DirBuilder::new()
}

pub fn private_temporary<'a, 'b>() -> tempfile::Builder<'a, 'b> {
    tempfile::Builder::new()
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    let file = path.metadata()?;
    // On a folder the attribute has another meaning.
    if file.is_dir() { Ok(()) } else { std::fs::set_permissions(path, permissions(&file, mode)) }
}

pub fn set_file_mode(file: &File, mode: u32) -> io::Result<()> {
    file.set_permissions(permissions(&file.metadata()?, mode))
}

fn permissions(file: &Metadata, mode: u32) -> std::fs::Permissions {
    let mut permissions = file.permissions();
    permissions.set_readonly(mode & 0o200 == 0);
    permissions
}

pub fn set_modified(path: &Path, time: SystemTime) -> io::Result<()> {
    // Without that flag, a folder cannot be opened.
    let file =
        File::options().access_mode(FILE_WRITE_ATTRIBUTES).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)?;
    file.set_modified(time)
}

pub fn lock(file: &File, kind: Lock) -> io::Result<()> {
    lock_far_byte(file, kind, 0)
}

pub fn try_lock(file: &File, kind: Lock) -> Result<(), TryLockError> {
    lock_far_byte(file, kind, LOCKFILE_FAIL_IMMEDIATELY).map_err(|error| match error.raw_os_error() {
        Some(code) if code.cast_unsigned() == ERROR_LOCK_VIOLATION => TryLockError::WouldBlock,
        _ => TryLockError::Error(error),
    })
}

/// Nobody else can read a locked range, and a log is read while it is written. So the lock is on a byte past any end.
fn lock_far_byte(file: &File, kind: Lock, flags: u32) -> io::Result<()> {
    let flags = if kind == Lock::Exclusive { flags | LOCKFILE_EXCLUSIVE_LOCK } else { flags };
    let mut place = OVERLAPPED::default();
    place.Anonymous.Anonymous.OffsetHigh = 1 << 30;
    // SAFETY: the handle is open, and not for overlapped calls, so the call has finished with `place` when it returns.
    succeeded(unsafe { LockFileEx(file.as_raw_handle(), flags, 0, 1, 0, &mut place) })
}

pub fn sync_file(path: &Path) -> io::Result<()> {
    File::options().append(true).open(path)?.sync_data()
}

/// NTFS keeps names in its journal, and has no documented call for this.
pub fn sync_folder(_: &Path) -> io::Result<()> {
    Ok(())
}

pub fn check_writable(path: &Path) -> io::Result<()> {
    if path.metadata()?.permissions().readonly() { Err(ErrorKind::PermissionDenied.into()) } else { Ok(()) }
}

/// This is asked of the temporary folder, which no other user can write to.
pub fn is_own(_: &Metadata) -> bool {
    true
}

/// The agents that ask this on Unix do not ask it here.
pub fn is_owner_of(_: &Metadata) -> bool {
    true
}

pub fn identity(path: &Path, _: &Metadata) -> io::Result<(u64, u64)> {
    // This opens a folder too, and a file that another program holds for itself.
    identity_of_open(&File::options().access_mode(0).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)?)
}

pub fn identity_of_open(file: &File) -> io::Result<(u64, u64)> {
    let mut found = BY_HANDLE_FILE_INFORMATION::default();
    // SAFETY: the handle is open, and the call writes only to `found`.
    succeeded(unsafe { GetFileInformationByHandle(file.as_raw_handle(), &mut found) })?;
    Ok((found.dwVolumeSerialNumber.into(), u64::from(found.nFileIndexHigh) << 32 | u64::from(found.nFileIndexLow)))
}

/// A file's name says that here, and its metadata does not.
pub fn is_executable(_: &Metadata) -> bool {
    false
}

/// The time at which the file was created stands in for it.
pub fn inode(file: &Metadata) -> u64 {
    file.creation_time()
}

pub fn listed_inode(entry: &DirEntry) -> u64 {
    entry.metadata().map_or(0, |file| inode(&file))
}

pub fn modified_at(file: &Metadata) -> (i64, i64) {
    let ticks = file.last_write_time();
    ((ticks / TICKS_A_SECOND).cast_signed() - SECONDS_BEFORE_1970, (ticks % TICKS_A_SECOND * 100).cast_signed())
}

/// The standard library gives only the time of the last write, which a program can set back.
pub fn changed_at(file: &Metadata) -> (i64, i64) {
    modified_at(file)
}

pub fn is_socket(_: FileType) -> bool {
    false
}

pub fn is_disk(_: FileType) -> bool {
    false
}

/// Bytes that are not UTF-8 are replaced.
pub fn name_from(bytes: impl Into<Vec<u8>>) -> OsString {
    String::from_utf8_lossy(&bytes.into()).into_owned().into()
}

pub fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    file.seek_read(buffer, offset)
}

pub fn open_without_following(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(FILE_FLAG_OPEN_REPARSE_POINT).open(path)?;
    if file.metadata()?.is_symlink() { Err(too_many_links()) } else { Ok(file) }
}

/// This needs Developer Mode, or an administrator's rights.
pub fn symlink(target: impl AsRef<Path>, link: &Path) -> io::Result<()> {
    let target: PathBuf = target.as_ref().components().collect();
    if link.with_file_name(&target).is_dir() { symlink_dir(target, link) } else { symlink_file(target, link) }
}

/// A junction for a folder, and a hard link for a file.
pub fn link_to(target: &Path, link: &Path) -> io::Result<()> {
    if target.is_dir() { junction::create(target, link) } else { std::fs::hard_link(target, link) }
}

pub fn remove_folder_link(link: &Path) -> io::Result<()> {
    std::fs::remove_dir(link)
}

pub fn too_many_links() -> io::Error {
    io::Error::from_raw_os_error(ERROR_CANT_RESOLVE_FILENAME.cast_signed())
}

pub fn name_file(_: &File, _: &Path) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}

pub fn set_attribute(_: &File, _: &str, _: &[u8]) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}

pub fn attribute(_: &Path, _: &str, _: usize) -> io::Result<Vec<u8>> {
    Err(ErrorKind::Unsupported.into())
}

pub fn duplicate_for_writing(_: i32) -> io::Result<File> {
    Err(ErrorKind::Unsupported.into())
}

/// The bash of Git for Windows, or else any `sh` on PATH. The `bash` on PATH is usually WSL's, which sees other files.
pub fn shell() -> PathBuf {
    let git = which::which_global("git").unwrap_or_default();
    let usual = std::env::var_os("ProgramFiles").map(|folder| Path::new(&folder).join("Git"));
    let installations = git.ancestors().skip(2).take(2).chain(usual.as_deref());
    installations.map(|folder| folder.join(r"bin\bash.exe")).find(|bash| bash.is_file()).unwrap_or("sh".into())
}

/// `Command` looks only for an `.exe`, and npm installs its programs as `.cmd` files.
pub fn program(name: &OsStr) -> OsString {
    which::which(name).map_or_else(|_| name.to_owned(), PathBuf::into_os_string)
}

pub fn detach_from_terminal(command: &mut Command) -> &mut Command {
    command.creation_flags(CREATE_NEW_PROCESS_GROUP)
}

/// A job object. Its processes also end when this is dropped, and when Rollbook dies.
pub struct ProcessGroup(OwnedHandle);

impl ProcessGroup {
    pub fn led_by(process: u32) -> io::Result<Self> {
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE;
        let size = size_of_val(&limits) as u32;
        // SAFETY: each handle is new and is checked before its use, and `limits` has the type that its class names.
        unsafe {
            let job = owned(CreateJobObjectW(ptr::null(), ptr::null()))?;
            let class = JobObjectExtendedLimitInformation;
            succeeded(SetInformationJobObject(job.as_raw_handle(), class, ptr::from_ref(&limits).cast(), size))?;
            let process = owned(OpenProcess(PROCESS_SET_QUOTA | PROCESS_TERMINATE, 0, process))?;
            // This fails for a command that has ended already, which leaves the group empty.
            AssignProcessToJobObject(job.as_raw_handle(), process.as_raw_handle());
            Ok(Self(job))
        }
    }

    /// Nothing here asks a process that has no window, so this kills it.
    pub fn ask_to_end(&self) {
        self.kill();
    }

    pub fn kill(&self) {
        // SAFETY: the handle is an open job's.
        unsafe { TerminateJobObject(self.0.as_raw_handle(), KILLED) };
    }
}

/// Ctrl-C cannot be put off here.
pub struct HeldSignals;

impl HeldSignals {
    pub fn hold() -> Self {
        Self
    }
}

fn succeeded(status: i32) -> io::Result<()> {
    if status == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// # Safety
/// `handle` must be null, or open and owned by nothing else.
unsafe fn owned(handle: HANDLE) -> io::Result<OwnedHandle> {
    // SAFETY: the caller keeps to the rule above.
    unsafe { HandleOrNull::from_raw_handle(handle) }.try_into().map_err(|_| io::Error::last_os_error())
}
