//! Where the path of an output leads.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rollbook_core::error::{IoContext, Result};
use rollbook_core::files::{folder_of, names_folder};
use rollbook_core::os::{self, RealPath};

/// As many links as Linux follows.
const MAX_LINKS: usize = 40;

#[derive(Debug)]
pub(super) enum Destination {
    /// A regular file, or a name that is free. The path has no link in it.
    File(PathBuf),
    /// A pipe or a device. It is opened only to be written, since opening a pipe waits for its reader.
    Device(PathBuf),
    /// A duplicate of one of this process's descriptors. Opening its name again would lose its position in a file.
    Descriptor(File),
}

impl Destination {
    pub(super) fn of(path: &Path) -> Result<Self> {
        Self::resolve(path).doing("write", path)
    }

    fn resolve(path: &Path) -> io::Result<Self> {
        let mut path = path.to_owned();
        for _ in 0..MAX_LINKS {
            let Some(name) = path.file_name().filter(|_| !names_folder(&path)) else {
                return Err(io::Error::other("it is not a regular file; give the name of a file"));
            };
            let folder = folder_of(&path).real_path().map_err(|error| match error.kind() {
                ErrorKind::NotFound => io::Error::new(error.kind(), "its folder does not exist; make that first"),
                _ => error,
            })?;
            let is_descriptors = Path::new("/dev/fd").real_path().is_ok_and(|own| own == folder);
            if let Some(number) = name.to_str().and_then(|name| name.parse().ok()).filter(|_| is_descriptors) {
                return os::duplicate_for_writing(number).map(Self::Descriptor);
            }
            path = folder.join(name);
            match path.metadata().map(|metadata| metadata.file_type()) {
                Ok(kind) if os::is_socket(kind) && !path.is_symlink() => {
                    return Err(io::Error::other("it is a socket"));
                }
                _ if path.is_symlink() => path = folder.join(path.read_link()?),
                Ok(kind) if !kind.is_file() => {
                    os::check_writable(&path)?;
                    return Ok(Self::Device(path));
                }
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => return Ok(Self::File(path)),
            }
        }
        Err(os::too_many_links())
    }

    pub(super) fn open_stream(&self) -> io::Result<File> {
        match self {
            Self::File(path) | Self::Device(path) => OpenOptions::new().write(true).open(path),
            Self::Descriptor(file) => file.try_clone(),
        }
    }
}
