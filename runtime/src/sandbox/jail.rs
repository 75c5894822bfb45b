//! The sandbox for commands that come from a recording.
//!
//! It always has namespaces, and never has the network. A scratch copy stands where the recording's working folder was,
//! another folder stands at `/tmp`, and empty ones cover the homes.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use rollbook_machine::Backend;

use super::{Isolation, Mount, Sandbox, resolve};

const ALWAYS_HIDDEN: [&str; 3] = ["/home", "/root", "/run/user"];

/// What a command may write to. None of it outlasts the scratch folder.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Writes {
    /// Nothing.
    Nothing,
    /// The copy, and its own `/tmp`.
    Workspace,
    /// Also the empty folders that stand for homes.
    Anywhere,
}

pub(crate) struct Jail {
    backend: Backend,
    copy: PathBuf,
    tmp: PathBuf,
    /// Where the copy is mounted.
    mount_point: PathBuf,
    /// The folders that are covered by empty ones. None is inside another, or inside `/tmp`.
    hidden: Vec<PathBuf>,
}

impl Jail {
    /// A jail that shows `copy` at the path `recorded`. No command may have run in `tmp` yet.
    pub(crate) fn new(
        backend: Backend,
        copy: &Path,
        tmp: &Path,
        recorded: &Path,
        hide: &[PathBuf],
    ) -> io::Result<Self> {
        let named = hide.iter().map(PathBuf::as_path).chain(ALWAYS_HIDDEN.map(Path::new));
        let mut hidden: Vec<_> = named.filter_map(|path| path.canonicalize().ok()).collect();
        hidden.retain(|path| path.is_dir() && path != "/" && !path.starts_with("/tmp"));
        hidden.sort();
        hidden.dedup_by(|inner, outer| inner.starts_with(outer));
        let mut jail = Self { backend, copy: copy.into(), tmp: tmp.into(), mount_point: recorded.into(), hidden };
        if !jail.is_covered(recorded) {
            jail.mount_point = resolve(recorded)?;
        }
        let is_plain = recorded.is_absolute() && !recorded.components().any(|part| part == Component::ParentDir);
        let is_reserved = jail.mount_point == Path::new("/")
            || ["/dev", "/proc", "/sys"].iter().any(|it| jail.mount_point.starts_with(it));
        if !is_plain || is_reserved {
            return Err(io::Error::other("a copy cannot be mounted there"));
        }
        if let Ok(inside) = jail.mount_point.strip_prefix("/tmp") {
            fs::create_dir_all(tmp.join(inside))?;
        }
        Ok(jail)
    }

    fn is_covered(&self, path: &Path) -> bool {
        path.starts_with("/tmp") || self.hidden.iter().any(|hidden| path.starts_with(hidden))
    }

    /// The sandbox for a command that may write to this much.
    pub(crate) fn sandbox(&self, writes: Writes) -> io::Result<Sandbox> {
        let untrusted = [self.copy.clone(), self.tmp.clone()];
        Isolation::mounting(self.backend, self.mounts(writes)?, &untrusted).map(Sandbox::offline)
    }

    fn mounts(&self, writes: Writes) -> io::Result<Vec<Mount>> {
        let mut mounts = Vec::new();
        // A mount point cannot be made in a read-only folder, so that folder is put together anew from what it holds.
        let nearest = self.mount_point.ancestors().find(|path| path.exists());
        let rebuilt = nearest.filter(|nearest| *nearest != self.mount_point && !self.is_covered(&self.mount_point));
        if rebuilt != Some(Path::new("/")) {
            mounts.push(Mount::bind("/", "/", false));
            mounts.extend(rebuilt.map(|folder| Mount::Empty { target: folder.into() }));
        }
        for entry in rebuilt.map(fs::read_dir).transpose()?.into_iter().flatten() {
            let path = entry?.path();
            mounts.push(match fs::read_link(&path) {
                Ok(leads_to) => Mount::Link { target: path.into(), leads_to: leads_to.into() },
                Err(_) => Mount::bind(&path, &path, false),
            });
        }
        mounts.push(Mount::Kernel);
        mounts.extend(self.hidden.iter().map(|folder| Mount::Empty { target: folder.into() }));
        let writable = writes != Writes::Nothing;
        mounts.push(Mount::bind(&self.tmp, "/tmp", writable));
        // A mount point cannot be renamed. A plain folder above the copy could be swapped for a link, which the next
        // sandbox would follow while it is set up.
        let above: Vec<_> =
            self.mount_point.strip_prefix("/tmp").iter().flat_map(|it| it.ancestors().skip(1)).collect();
        for folder in above.into_iter().rev().skip(1) {
            mounts.push(Mount::bind(self.tmp.join(folder), Path::new("/tmp").join(folder), writable));
        }
        mounts.push(Mount::bind(&self.copy, &self.mount_point, writable));
        let closed = self.hidden.iter().map(PathBuf::as_path).filter(|_| writes != Writes::Anywhere).chain(rebuilt);
        let closed = closed.filter(|folder| !folder.starts_with(&self.mount_point));
        mounts.extend(closed.map(|folder| Mount::Seal { target: folder.into() }));
        Ok(mounts)
    }
}
