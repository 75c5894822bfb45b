//! The sandbox for commands that come from a recording.
//!
//! It is always bubblewrap, and never has the network. A scratch copy stands where the recording's working folder was,
//! another folder stands at `/tmp`, and empty ones cover the homes.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

use std::ffi::{OsStr, OsString};
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use super::{Launch, resolve};
use crate::workspace::Writes;

const ALWAYS_HIDDEN: [&str; 3] = ["/home", "/root", "/run/user"];

pub(crate) struct Jail {
    copy: PathBuf,
    tmp: PathBuf,
    /// Where the copy is mounted.
    place: PathBuf,
    /// None is inside another, or inside `/tmp`.
    hidden: Vec<PathBuf>,
}

impl Jail {
    /// No command may have run in `tmp` yet.
    pub(crate) fn new(copy: &Path, tmp: &Path, recorded: &Path, hide: &[PathBuf]) -> io::Result<Self> {
        let named = hide.iter().map(PathBuf::as_path).chain(ALWAYS_HIDDEN.map(Path::new));
        let mut hidden: Vec<_> = named.filter_map(|path| path.canonicalize().ok()).collect();
        hidden.retain(|path| path.is_dir() && path != "/" && !path.starts_with("/tmp"));
        hidden.sort();
        hidden.dedup_by(|inner, outer| inner.starts_with(outer));
        let mut jail = Self { copy: copy.into(), tmp: tmp.into(), place: recorded.into(), hidden };
        if !jail.is_covered(recorded) {
            jail.place = resolve(recorded)?;
        }
        let is_plain = recorded.is_absolute() && !recorded.components().any(|part| part == Component::ParentDir);
        if !is_plain
            || jail.place == Path::new("/")
            || ["/dev", "/proc", "/sys"].iter().any(|it| jail.place.starts_with(it))
        {
            return Err(io::Error::other("a copy cannot be mounted there"));
        }
        if let Ok(inside) = jail.place.strip_prefix("/tmp") {
            fs::create_dir_all(tmp.join(inside))?;
        }
        Ok(jail)
    }

    fn is_covered(&self, path: &Path) -> bool {
        path.starts_with("/tmp") || self.hidden.iter().any(|hidden| path.starts_with(hidden))
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn launch(&self, argv: &[String], cwd: &Path, writes: Writes, on_terminal: bool) -> io::Result<Launch> {
        let launcher = super::bubblewrap::Launcher::new(&[self.copy.clone(), self.tmp.clone()], false)?;
        Ok(launcher.launch(self.mounts(writes)?, argv, cwd, on_terminal))
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn launch(&self, _: &[String], _: &Path, _: Writes, _: bool) -> io::Result<Launch> {
        Err(io::Error::other("bubblewrap needs Linux"))
    }

    /// bubblewrap's arguments for the file system.
    #[cfg(target_os = "linux")]
    fn mounts(&self, writes: Writes) -> io::Result<Vec<OsString>> {
        let mut words = Vec::new();
        let mut add = |more: &[&dyn AsRef<OsStr>]| words.extend(more.iter().map(OsString::from));
        // A mount point cannot be made in a read-only folder, so that folder is put together anew from what it holds.
        let nearest = self.place.ancestors().find(|path| path.exists());
        let rebuilt = nearest.filter(|nearest| *nearest != self.place && !self.is_covered(&self.place));
        if rebuilt != Some(Path::new("/")) {
            add(&[&"--ro-bind", &"/", &"/"]);
            rebuilt.iter().for_each(|folder| add(&[&"--tmpfs", folder]));
        }
        for entry in rebuilt.map(fs::read_dir).transpose()?.into_iter().flatten() {
            let path = entry?.path();
            match fs::read_link(&path) {
                Ok(target) => add(&[&"--symlink", &target, &path]),
                Err(_) => add(&[&"--ro-bind-try", &path, &path]),
            }
        }
        super::bubblewrap::kernel_mounts().for_each(|word| add(&[&word]));
        self.hidden.iter().for_each(|folder| add(&[&"--tmpfs", folder]));
        let bind = if writes == Writes::Nothing { "--ro-bind" } else { "--bind" };
        add(&[&bind, &self.tmp, &"/tmp"]);
        // A mount point cannot be renamed. A plain folder above the copy could be swapped for a link, which the next
        // sandbox would follow while it is set up.
        let above: Vec<_> = self.place.strip_prefix("/tmp").iter().flat_map(|it| it.ancestors().skip(1)).collect();
        for folder in above.into_iter().rev().skip(1) {
            add(&[&bind, &self.tmp.join(folder), &Path::new("/tmp").join(folder)]);
        }
        add(&[&bind, &self.copy, &self.place]);
        let closed = self.hidden.iter().map(PathBuf::as_path).filter(|_| writes != Writes::Anywhere).chain(rebuilt);
        closed.filter(|folder| !folder.starts_with(&self.place)).for_each(|folder| add(&[&"--remount-ro", &folder]));
        Ok(words)
    }
}
