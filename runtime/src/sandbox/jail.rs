//! The sandbox for commands that come from a recording.
//!
//! It always has namespaces, and never has the network. A scratch copy stands where the recording's working folder was,
//! another folder stands at `/tmp`, and empty ones cover the homes. A throwaway home and single paths that stay
//! readable can be added before the first command runs.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use rollbook_core::os::RealPath;
use rollbook_machine::Backend;

use super::{Isolation, Mount, Sandbox, Writes, resolve};

const ALWAYS_HIDDEN: [&str; 3] = ["/home", "/root", "/run/user"];
/// A copy over one of these would supply the system's programs and their settings.
const SYSTEM_FOLDERS: [&str; 7] = ["/bin", "/etc", "/lib", "/lib64", "/sbin", "/usr/bin", "/usr/lib"];

/// A folder or a file that is mounted over the view of the machine.
#[derive(Clone)]
struct Layer {
    source: PathBuf,
    /// The least that a command must be allowed for it to be writable. `None` is never.
    writable_from: Option<Writes>,
}

pub(crate) struct Jail {
    backend: Backend,
    /// Where the copy is mounted.
    mount_point: PathBuf,
    /// The folders that are covered by empty ones. None is inside another, or inside `/tmp`.
    hidden: Vec<PathBuf>,
    /// By where each is mounted. A folder sorts before what it holds.
    layers: BTreeMap<PathBuf, Layer>,
}

impl Jail {
    /// A jail that shows `copy` at the path `recorded`.
    pub(crate) fn new(
        backend: Backend,
        copy: &Path,
        tmp: &Path,
        recorded: &Path,
        hide: &[PathBuf],
    ) -> io::Result<Self> {
        let named = hide.iter().map(PathBuf::as_path).chain(ALWAYS_HIDDEN.map(Path::new));
        let mut hidden: Vec<_> = named.filter_map(|path| path.real_path().ok()).collect();
        hidden.retain(|path| path.is_dir() && path != "/" && !path.starts_with("/tmp"));
        hidden.sort();
        hidden.dedup_by(|inner, outer| inner.starts_with(outer));
        let mut jail = Self { backend, mount_point: recorded.components().collect(), hidden, layers: BTreeMap::new() };
        let is_plain = recorded.is_absolute() && !recorded.components().any(|part| part == Component::ParentDir);
        if is_plain && !jail.is_covered(recorded) {
            jail.mount_point = resolve(recorded)?;
        }
        if !is_plain || is_reserved(&jail.mount_point) {
            return Err(io::Error::other("a copy cannot be mounted there"));
        }
        jail.add(Path::new("/tmp"), tmp, Some(Writes::Workspace));
        jail.add(&jail.mount_point.clone(), copy, Some(Writes::Workspace));
        Ok(jail)
    }

    pub(crate) fn mount_point(&self) -> &Path {
        &self.mount_point
    }

    /// Whether commands see something else at `path` than the machine has there.
    pub(crate) fn is_covered(&self, path: &Path) -> bool {
        path.starts_with("/tmp") || self.hidden.iter().any(|hidden| path.starts_with(hidden))
    }

    /// Mounts `source` at `target`. No command may have run yet.
    pub(crate) fn add(&mut self, target: &Path, source: &Path, writable_from: Option<Writes>) {
        self.layers.insert(target.into(), Layer { source: source.into(), writable_from });
    }

    /// The sandbox for a command that may write to this much.
    pub(crate) fn sandbox(&self, writes: Writes) -> io::Result<Sandbox> {
        let writable = self.layers.values().filter(|layer| layer.writable_from.is_some());
        let untrusted: Vec<_> = writable.map(|layer| layer.source.clone()).collect();
        Isolation::mounting(self.backend, self.mounts(writes)?, &untrusted).map(Sandbox::offline)
    }

    /// The layers, and one more for each folder between a writable layer and a layer inside it.
    ///
    /// A mount point cannot be renamed. A plain folder above one could be swapped for a link, which the next sandbox
    /// would follow while it is set up.
    fn pinned_layers(&self) -> io::Result<BTreeMap<PathBuf, Layer>> {
        let mut pinned = self.layers.clone();
        for (target, layer) in &self.layers {
            let around = target.ancestors().skip(1).find_map(|folder| self.layers.get_key_value(folder));
            let Some((root, around)) = around.filter(|(_, around)| around.writable_from.is_some()) else { continue };
            let Ok(inside) = target.strip_prefix(root) else { continue };
            create_mount_point(&around.source.join(inside), layer.source.is_dir())?;
            for folder in inside.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty()) {
                pinned.insert(root.join(folder), Layer { source: around.source.join(folder), ..around.clone() });
            }
        }
        Ok(pinned)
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
        for (target, Layer { source, writable_from }) in self.pinned_layers()? {
            mounts.push(Mount::bind(source, target, writable_from.is_some_and(|least| writes >= least)));
        }
        let closed = self.hidden.iter().map(PathBuf::as_path).filter(|_| writes != Writes::Anywhere).chain(rebuilt);
        let closed = closed.filter(|folder| !self.layers.keys().any(|target| folder.starts_with(target)));
        mounts.extend(closed.map(|folder| Mount::Seal { target: folder.into() }));
        Ok(mounts)
    }
}

fn is_reserved(mount_point: &Path) -> bool {
    let mut system = SYSTEM_FOLDERS.iter().filter_map(|folder| fs::canonicalize(folder).ok());
    ["/dev", "/proc", "/sys"].iter().any(|folder| mount_point.starts_with(folder))
        || system.any(|folder| folder.starts_with(mount_point))
}

/// Creates an empty folder or file. After the first command it is there already, and cannot have been replaced.
fn create_mount_point(path: &Path, is_folder: bool) -> io::Result<()> {
    if path.symlink_metadata().is_ok() {
        return Ok(());
    }
    fs::create_dir_all(if is_folder { path } else { path.parent().unwrap_or(path) })?;
    if is_folder { Ok(()) } else { fs::File::create_new(path).map(drop) }
}
