//! A folder as a path. Each item is documented beside its Unix twin.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rollbook_core::os;
use rollbook_trace::workspace::Kind;

use super::{Access, Listed, Stamp};

pub(crate) struct OpenFolder(PathBuf);

impl OpenFolder {
    pub(crate) fn open(path: &Path, _: Access) -> io::Result<Self> {
        let is_folder = path.symlink_metadata()?.is_dir();
        if is_folder { Ok(Self(path.to_owned())) } else { Err(ErrorKind::NotADirectory.into()) }
    }

    pub(super) fn open_folder(&self, name: &OsStr, access: Access) -> io::Result<Self> {
        Self::open(&self.0.join(name), access)
    }

    pub(crate) fn stamp(&self, path: impl AsRef<Path>) -> io::Result<Stamp> {
        Stamp::at(&self.0.join(path))
    }

    pub(crate) fn list(&self) -> io::Result<impl Iterator<Item = io::Result<Listed>>> {
        Ok(self.0.read_dir()?.map(|found| {
            let found = found?;
            Ok(Listed { name: found.file_name(), is_folder: found.file_type().ok().map(|kind| kind.is_dir()) })
        }))
    }

    pub(crate) fn read_file(&self, name: &OsStr) -> io::Result<File> {
        os::open_without_following(&self.0.join(name))
    }

    pub(crate) fn create_file(&self, name: &OsStr, _mode: u16) -> io::Result<File> {
        File::create_new(self.0.join(name))
    }

    pub(crate) fn edit_file(&self, name: &OsStr) -> io::Result<File> {
        let path = self.0.join(name);
        if path.is_symlink() {
            return Err(os::too_many_links());
        }
        File::options().read(true).write(true).create(true).truncate(false).open(path)
    }

    pub(crate) fn create_folder(&self, name: &OsStr) -> io::Result<()> {
        fs::create_dir(self.0.join(name))
    }

    pub(crate) fn read_link(&self, name: &OsStr) -> io::Result<Vec<u8>> {
        Ok(os::portable_name(&self.0.join(name).read_link()?).into_bytes())
    }

    pub(crate) fn symlink(&self, target: &[u8], name: &OsStr) -> io::Result<()> {
        os::symlink(os::name_from(target), &self.0.join(name))
    }

    pub(crate) fn hard_link(&self, name: &OsStr, second_name: &OsStr) -> io::Result<()> {
        fs::hard_link(self.0.join(name), self.0.join(second_name))
    }

    pub(crate) fn rename(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        fs::rename(self.0.join(from), self.0.join(to))
    }

    pub(crate) fn rename_to_new(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        if self.stamp(to).is_ok() { Err(ErrorKind::AlreadyExists.into()) } else { self.rename(from, to) }
    }

    pub(crate) fn remove_file(&self, name: &OsStr) -> io::Result<()> {
        fs::remove_file(self.0.join(name))
    }

    pub(crate) fn remove_folder(&self, name: &OsStr) -> io::Result<()> {
        fs::remove_dir(self.0.join(name))
    }
}

impl Stamp {
    pub(crate) fn at(path: &Path) -> io::Result<Self> {
        path.symlink_metadata().map(Self::from_metadata)
    }

    pub(crate) fn of_target(path: &Path) -> io::Result<Self> {
        path.metadata().map(Self::from_metadata)
    }

    pub(crate) fn of_open(file: &File) -> io::Result<Self> {
        file.metadata().map(Self::from_metadata)
    }

    /// The modes are those that Git would give.
    fn from_metadata(file: Metadata) -> Self {
        let (kind, mode) = match file.file_type() {
            kind if kind.is_symlink() => (Kind::Link, 0o777),
            kind if kind.is_dir() => (Kind::Folder, 0o755),
            _ => (Kind::File, if file.permissions().readonly() { 0o444 } else { 0o644 }),
        };
        let (seconds, nanoseconds) = os::modified_at(&file);
        let modified = (seconds, nanoseconds as u32);
        Self { kind, mode, size: file.len(), changed: modified, modified, inode: os::inode(&file), owner: (0, 0) }
    }
}

pub(crate) fn copy_owner_and_mode(old: &Stamp, file: &File) -> io::Result<()> {
    os::set_file_mode(file, old.mode.into())
}
