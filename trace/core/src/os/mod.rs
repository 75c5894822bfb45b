//! All that the reading side does differently on Unix and on Windows.
//!
//! The crates `rollbook-core`, `rollbook-sources`, `rollbook-trace`, `rollbook-replay` and `rollbook-report` use only
//! this module and the portable parts of the standard library. Its two halves have the same items.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::borrow::Cow;
use std::io;
use std::path::{MAIN_SEPARATOR, Path, PathBuf};

#[cfg(unix)]
pub use self::unix::*;
#[cfg(windows)]
pub use self::windows::*;

/// A lock keeps out only those who ask for one, and lasts until its file is closed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lock {
    Shared,
    Exclusive,
}

/// Use this in place of `canonicalize`, whose paths on Windows start with `\\?\`, which few programs take.
pub trait RealPath {
    /// The absolute path, with no link in it.
    fn real_path(&self) -> io::Result<PathBuf>;
}

impl RealPath for Path {
    fn real_path(&self) -> io::Result<PathBuf> {
        dunce::canonicalize(self)
    }
}

/// A relative `path` as it is stored and compared on every system: with `/` between its parts.
pub fn portable_name(path: &Path) -> String {
    let name = path.to_string_lossy();
    if MAIN_SEPARATOR == '/' { name.into_owned() } else { name.replace(MAIN_SEPARATOR, "/") }
}

/// The `file` of a finding, a match or an event in JSON. It has `/` between its parts on Windows too, so that one script reads
/// it on every system. Only a path in the verbatim form `\\?\` must keep its backslashes.
pub fn path_in_json(path: &Path) -> String {
    if path.as_os_str().as_encoded_bytes().starts_with(br"\\?\") {
        path.display().to_string()
    } else {
        portable_name(path)
    }
}

/// [`path_in_json`] for `serialize_with`.
pub fn serialize_path<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path_in_json(path))
}

/// A [`portable_name`] as bytes, which on Unix need not be UTF-8.
pub fn portable_bytes(path: &Path) -> Cow<'_, [u8]> {
    if cfg!(unix) { path.as_os_str().as_encoded_bytes().into() } else { portable_name(path).into_bytes().into() }
}

#[cfg(test)]
mod tests {
    use std::fs::TryLockError;
    use std::io::Write;

    use super::*;

    #[test]
    fn a_locked_file_can_be_read_and_cannot_be_locked_again() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let mut writer = private_file().append(true).create(true).open(&path).unwrap();
        lock(&writer, Lock::Exclusive).unwrap();
        writer.write_all(b"event").unwrap();
        assert_eq!(std::fs::read(&path).unwrap(), b"event");
        let reader = std::fs::File::open(&path).unwrap();
        assert!(matches!(try_lock(&reader, Lock::Shared), Err(TryLockError::WouldBlock)));
    }

    #[test]
    fn two_names_of_one_file_have_one_identity() {
        let folder = tempfile::tempdir().unwrap();
        let [first, link, other] = ["first", "link", "other"].map(|name| folder.path().join(name));
        std::fs::write(&first, "same").unwrap();
        std::fs::write(&other, "same").unwrap();
        std::fs::hard_link(&first, &link).unwrap();
        let of = |path: &Path| identity(path, &path.metadata().unwrap()).unwrap();
        assert_eq!(of(&first), of(&link));
        assert_ne!(of(&first), of(&other));
    }

    #[test]
    fn a_portable_name_has_slashes() {
        assert_eq!(portable_name(&Path::new("logs").join("a.jsonl")), "logs/a.jsonl");
    }
}
