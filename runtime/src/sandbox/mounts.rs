//! The file system that commands see in a mount namespace: a read-only view of the machine, with the writable roots
//! mounted over it, and the protected and unreadable paths mounted over those.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rollbook_machine::StandIn;
use rustix::fs::{Access, access};
use rustix::process::geteuid;
use serde::{Deserialize, Serialize};

use super::{Placeholders, Rules};

use crate::files;

/// One step in building that file system. Paths are `OsString`s, since a `PathBuf` is serialised only if it is UTF-8.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Mount {
    /// Shows the machine's `source`, with all that is mounted below it, at `target`. No device in it can be opened.
    Bind { source: OsString, target: OsString, writable: bool },
    /// A private `/dev` and `/proc`.
    Kernel,
    /// An empty folder in memory.
    Empty { target: OsString },
    /// Makes such a folder read-only, once all that it is to hold is in it.
    Seal { target: OsString },
    /// A read-only file.
    File { target: OsString, content: Vec<u8> },
    /// A symbolic link in such a folder.
    Link { target: OsString, leads_to: OsString },
}

impl Mount {
    pub(super) fn bind(source: impl AsRef<Path>, target: impl AsRef<Path>, writable: bool) -> Self {
        Self::Bind { source: source.as_ref().into(), target: target.as_ref().into(), writable }
    }

    /// Which file this step covers now. Replacing or removing that file outside the sandbox takes the mount away.
    pub(super) fn covered_file(&self) -> Option<FileIdentity> {
        let (Self::Bind { target, .. } | Self::Empty { target } | Self::File { target, .. }) = self else {
            return None;
        };
        let found = fs::symlink_metadata(target).ok()?;
        // The creation time counts too, because a new file often gets the inode of one that was just removed.
        let created =
            found.created().or_else(|_| if found.is_dir() { Ok(SystemTime::UNIX_EPOCH) } else { found.modified() });
        Some(FileIdentity { device: found.dev(), inode: found.ino(), created: created.ok() })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct FileIdentity {
    device: u64,
    inode: u64,
    created: Option<SystemTime>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum View {
    Writable,
    ReadOnly,
    Hidden,
}

/// The steps that enforce `rules`. A protected path that is missing gets one of the `placeholders`.
pub(super) fn enforcing(rules: &Rules, stand_ins: &[StandIn], placeholders: &mut Placeholders) -> Vec<Mount> {
    let mut views = views(rules, placeholders);
    let top = views.remove(Path::new("/"));
    let mut mounts = vec![Mount::bind("/", "/", top == Some(View::Writable)), Mount::Kernel];
    let mut seals = Vec::new();
    for (path, view) in views {
        let target = OsString::from(&path);
        let stand_in = stand_ins.iter().find(|stand_in| stand_in.path == path);
        mounts.push(match (view, stand_in) {
            (View::Writable, _) => Mount::bind(&path, &path, true),
            (View::ReadOnly, _) => match fs::read_link(&path) {
                Ok(leads_to) => Mount::Link { target, leads_to: leads_to.into() },
                Err(_) => Mount::bind(&path, &path, false),
            },
            (View::Hidden, Some(stand_in)) => Mount::File { target, content: stand_in.content.clone() },
            (View::Hidden, None) if path.is_dir() => {
                seals.push(Mount::Seal { target: target.clone() });
                Mount::Empty { target }
            }
            // A device cannot be opened through a bind, so a read gets "Permission denied".
            (View::Hidden, None) => Mount::bind("/dev/null", &path, false),
        });
    }
    mounts.extend(seals);
    mounts
}

/// How each path is shown. A folder sorts before what it holds.
fn views(rules: &Rules, placeholders: &mut Placeholders) -> BTreeMap<PathBuf, View> {
    let mut views: BTreeMap<_, _> = rules.writable.iter().map(|root| (root.clone(), View::Writable)).collect();
    for path in rules.protected_in_roots().filter(|path| can_be_covered(path)) {
        views.extend(cover(path, placeholders).map(|covered| (covered.to_owned(), View::ReadOnly)));
    }
    let parent_is_hidden = |path: &Path| path.parent().is_some_and(|parent| rules.hidden_by(parent).is_some());
    for path in rules.hidden().filter(|path| path.exists() && !parent_is_hidden(path)) {
        views.insert(path.to_owned(), View::Hidden);
    }
    for path in rules.readable.iter().filter(|path| parent_is_hidden(path) && files::is_present(path)) {
        views.entry(path.clone()).or_insert(View::ReadOnly);
    }
    // A mount point cannot be renamed, but a plain folder above it can, which would free the path for a forgery.
    let above: Vec<_> = views.keys().flat_map(|path| path.ancestors().skip(1)).map(Path::to_owned).collect();
    for folder in above {
        if folder.ancestors().find_map(|path| views.get(path)) == Some(&View::Writable) {
            views.insert(folder, View::Writable);
        }
    }
    views
}

/// Whether a mount can protect `path`. Nothing can be mounted on a link. And a placeholder for `/tmp/.git` would make
/// all of that folder look like a repository to the machine's other programs.
pub(super) fn can_be_covered(path: &Path) -> bool {
    let is_shared = |folder: &Path| fs::metadata(folder).is_ok_and(|found| found.mode() & 0o1002 == 0o1002);
    match path.symlink_metadata() {
        Ok(found) => !found.is_symlink(),
        Err(_) => !path.parent().is_some_and(is_shared),
    }
}

/// What to mount read-only so that `path` can be neither changed nor created.
fn cover<'a>(path: &'a Path, placeholders: &mut Placeholders) -> Option<&'a Path> {
    let first_missing = path.ancestors().take_while(|path| !path.exists()).last().unwrap_or(path);
    if placeholders.hold(first_missing).is_ok() {
        return Some(first_missing);
    }
    // If the folder is closed to us it is closed to the command, unless the command may open it with chmod.
    let folder = first_missing.parent()?;
    let is_ours = fs::metadata(folder).is_ok_and(|found| found.uid() == geteuid().as_raw());
    (is_ours || access(folder, Access::WRITE_OK).is_ok()).then_some(folder)
}
