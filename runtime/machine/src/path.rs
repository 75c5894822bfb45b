//! Paths, by the rules of the system on which a session ran, so that a replay on another system decides the same.

use std::path::{Path, PathBuf};

use typed_path::{PathType, Utf8TypedPath, Utf8TypedPathBuf, Utf8WindowsPath};

/// Whether a session in the folder `cwd` runs on Windows.
pub(crate) fn is_windows(cwd: &Path) -> bool {
    let cwd = cwd.to_string_lossy();
    !cwd.starts_with('/') && Utf8WindowsPath::new(&cwd).is_absolute()
}

/// `path` from `cwd`, with `.` and `..` worked out from the text alone.
pub(crate) fn resolve(cwd: &Path, path: &Path) -> PathBuf {
    typed(cwd).join(path.to_string_lossy()).normalize().into_string().into()
}

/// Whether `path` names the folder `cwd` from inside it, with no `..`, which a link could lead elsewhere.
pub(crate) fn names_itself(cwd: &Path, path: &Path) -> bool {
    let cwd = typed(cwd);
    cwd.join(path.to_string_lossy()) == cwd
}

/// Whether the resolved `path` is `folder`, or is below it.
pub(crate) fn is_within(path: &Path, folder: &Path) -> bool {
    typed(path).starts_with(folder.to_string_lossy())
}

fn typed(absolute: &Path) -> Utf8TypedPathBuf {
    let system = if is_windows(absolute) { PathType::Windows } else { PathType::Unix };
    Utf8TypedPath::new(&absolute.to_string_lossy(), system).to_path_buf()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_resolved_as_on_the_system_of_its_session() {
        let resolved = |cwd: &str, path: &str| resolve(cwd.as_ref(), path.as_ref()).to_string_lossy().into_owned();
        assert_eq!(resolved("/work/shop", "./a//b/../c"), "/work/shop/a/c");
        assert_eq!(resolved("/work/shop", r"..\a"), r"/work/shop/..\a");
        assert_eq!(resolved("/work", "../../../a"), "/a");
        assert_eq!(resolved(r"C:\work\shop", "../a/b"), r"C:\work\a\b");
        assert_eq!(resolved(r"C:\work", r"D:\a"), r"D:\a");
        assert!(is_within(r"C:\work\a".as_ref(), r"C:\work".as_ref()));
        assert!(!is_within("/workshop".as_ref(), "/work".as_ref()));
        let names = [".", "", "/work/", "./", "link/.."].map(|path| names_itself("/work".as_ref(), path.as_ref()));
        assert_eq!(names, [true, true, true, true, false]);
    }
}
