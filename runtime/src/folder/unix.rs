//! A folder as a descriptor.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rollbook_trace::workspace::Kind;
use rustix::fs::{self, AtFlags, Dir, FileType, Gid, Mode, OFlags, RenameFlags, Stat, Uid};
use rustix::io::Errno;

use super::{Access, Listed, Stamp};

/// Flags that refuse a symbolic link as the last part of a path.
const NO_LINK: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

pub(crate) struct OpenFolder(OwnedFd);

impl OpenFolder {
    pub(crate) fn open(path: &Path, access: Access) -> io::Result<Self> {
        // A `/` at the end would follow a link.
        Ok(Self(fs::open(path.components().as_path(), folder_flags(access), Mode::empty())?))
    }

    pub(super) fn open_folder(&self, name: &OsStr, access: Access) -> io::Result<Self> {
        Ok(Self(fs::openat(&self.0, name, folder_flags(access), Mode::empty())?))
    }

    /// The stamp of what is at `path` below it. That of `.` is an error if the folder can be listed but not entered.
    pub(crate) fn stamp(&self, path: impl AsRef<Path>) -> io::Result<Stamp> {
        Ok(Stamp::from_stat(&fs::statat(&self.0, path.as_ref(), AtFlags::SYMLINK_NOFOLLOW)?))
    }

    /// Its names, which may include `.` and `..`.
    pub(crate) fn list(&self) -> io::Result<impl Iterator<Item = io::Result<Listed>>> {
        Ok(Dir::read_from(&self.0)?.map(|found| {
            let found = found?;
            let is_folder = (found.file_type() != FileType::Unknown).then(|| found.file_type().is_dir());
            Ok(Listed { name: OsStr::from_bytes(found.file_name().to_bytes()).into(), is_folder })
        }))
    }

    /// Opens a file that someone may have swapped for a link, a pipe or a terminal. It never blocks.
    pub(crate) fn read_file(&self, name: &OsStr) -> io::Result<File> {
        self.open_file(name, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY, 0)
    }

    /// Creates a file, unless something has that name.
    pub(crate) fn create_file(&self, name: &OsStr, mode: u16) -> io::Result<File> {
        self.open_file(name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, mode)
    }

    /// Opens a file for reading and writing, and creates it if it is missing.
    pub(crate) fn edit_file(&self, name: &OsStr) -> io::Result<File> {
        self.open_file(name, OFlags::RDWR | OFlags::CREATE | OFlags::NONBLOCK, 0o666)
    }

    fn open_file(&self, name: &OsStr, flags: OFlags, mode: u16) -> io::Result<File> {
        Ok(fs::openat(&self.0, name, flags | NO_LINK, mode_of(mode))?.into())
    }

    pub(crate) fn create_folder(&self, name: &OsStr) -> io::Result<()> {
        Ok(fs::mkdirat(&self.0, name, mode_of(0o777))?)
    }

    pub(crate) fn read_link(&self, name: &OsStr) -> io::Result<Vec<u8>> {
        Ok(fs::readlinkat(&self.0, name, [])?.into_bytes())
    }

    pub(crate) fn symlink(&self, target: &[u8], name: &OsStr) -> io::Result<()> {
        Ok(fs::symlinkat(target, &self.0, name)?)
    }

    pub(crate) fn hard_link(&self, name: &OsStr, second_name: &OsStr) -> io::Result<()> {
        Ok(fs::linkat(&self.0, name, &self.0, second_name, AtFlags::empty())?)
    }

    pub(crate) fn rename(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        Ok(fs::renameat(&self.0, from, &self.0, to)?)
    }

    /// Like [`Self::rename`], but fails if something has the name `to`, where the file system can tell.
    pub(crate) fn rename_to_new(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        match fs::renameat_with(&self.0, from, &self.0, to, RenameFlags::NOREPLACE) {
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => self.rename(from, to),
            renamed => Ok(renamed?),
        }
    }

    pub(crate) fn remove_file(&self, name: &OsStr) -> io::Result<()> {
        Ok(fs::unlinkat(&self.0, name, AtFlags::empty())?)
    }

    pub(crate) fn remove_folder(&self, name: &OsStr) -> io::Result<()> {
        Ok(fs::unlinkat(&self.0, name, AtFlags::REMOVEDIR)?)
    }
}

impl Stamp {
    /// Of what is at `path`, which may be a link.
    pub(crate) fn at(path: &Path) -> io::Result<Self> {
        Ok(Self::from_stat(&fs::lstat(path)?))
    }

    /// Of what `path` leads to.
    pub(crate) fn of_target(path: &Path) -> io::Result<Self> {
        Ok(Self::from_stat(&fs::stat(path)?))
    }

    pub(crate) fn of_open(file: &File) -> io::Result<Self> {
        Ok(Self::from_stat(&fs::fstat(file)?))
    }

    // The types of these fields differ from one target to the next.
    #[allow(clippy::unnecessary_cast)]
    fn from_stat(stat: &Stat) -> Self {
        Self {
            kind: match FileType::from_raw_mode(stat.st_mode) {
                FileType::RegularFile => Kind::File,
                FileType::Directory => Kind::Folder,
                FileType::Symlink => Kind::Link,
                _ => Kind::Special,
            },
            mode: (stat.st_mode & 0o7777) as u16,
            size: stat.st_size as u64,
            changed: (stat.st_ctime as i64, stat.st_ctime_nsec as u32),
            modified: (stat.st_mtime as i64, stat.st_mtime_nsec as u32),
            inode: stat.st_ino as u64,
            owner: (stat.st_uid, stat.st_gid),
        }
    }
}

/// Makes `file` like the one that it replaces.
pub(crate) fn copy_owner_and_mode(old: &Stamp, file: &File) -> io::Result<()> {
    let (user, group) = old.owner;
    // Only root may give a file away, but anybody may choose among their own groups.
    _ = fs::fchown(file, None, Some(Gid::from_raw(group)));
    let same_owner = fs::fchown(file, Some(Uid::from_raw(user)), None).is_ok();
    Ok(fs::fchmod(file, mode_of(old.mode & if same_owner { 0o7777 } else { 0o777 }))?)
}

fn folder_flags(access: Access) -> OFlags {
    let access = match access {
        #[cfg(target_os = "linux")]
        Access::Pass => OFlags::PATH,
        _ => OFlags::RDONLY,
    };
    access | OFlags::DIRECTORY | NO_LINK
}

fn mode_of(bits: u16) -> Mode {
    Mode::from_raw_mode(bits as _)
}
