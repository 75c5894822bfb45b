//! Showing a copy at the path of its original, to one thread and to all that this thread starts.
//!
//! This is no sandbox. The rest of the machine, its network and its processes stay as they are, so that a user's own
//! agent and judge work as ever, and only their project is another.
#![allow(unsafe_code)]

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::CWD;
use rustix::mount::{self, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags};
use rustix::process::{chdir, geteuid, pivot_root};
use rustix::thread::{CapabilitySet, CapabilitySets, UnshareFlags, set_capabilities, unshare_unsafe};

use crate::network_namespace::unshare_as_self;

/// That of a main thread, since the work is what a main thread would do.
const STACK_BYTES: usize = 8 << 20;

/// The right to give a thread mounts of its own.
#[derive(Debug, Clone, Copy)]
pub struct PrivateMounts(());

impl PrivateMounts {
    /// Gets that right. Any user but root gets it by moving this process into a user namespace, with the same ids. So
    /// call this before the process has started a thread.
    ///
    /// # Errors
    /// If this machine allows no such namespace. The process is then as it was.
    pub fn enable() -> io::Result<Self> {
        if succeeds_in_a_child(unshare_mounts).is_err() {
            // A machine may allow the namespace and nothing in it, and there is no way back out.
            succeeds_in_a_child(|| unshare_as_self(UnshareFlags::empty()).and_then(|()| unshare_mounts()))?;
            unshare_as_self(UnshareFlags::empty())?;
        }
        Ok(Self(()))
    }

    /// Runs `work` on a thread that sees `copy` at each of `targets`, which need not exist. The folders in `kept` stay
    /// the machine's own, even inside a target.
    ///
    /// # Errors
    /// If the mounts cannot be made. `work` has not run then.
    pub fn run<T: Send>(
        self,
        copy: &Path,
        targets: &[PathBuf],
        kept: &[PathBuf],
        work: impl FnOnce() -> T + Send,
    ) -> io::Result<T> {
        let inside = || {
            unshare_mounts()?;
            mount_copy(copy, targets, kept)?;
            drop_capabilities()?;
            Ok(work())
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, inside)?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}

fn succeeds_in_a_child(step: fn() -> io::Result<()>) -> io::Result<()> {
    let mut trial = Command::new("/bin/sh");
    trial.args(["-c", ":"]).env_clear().stdin(Stdio::null());
    // SAFETY: the caller has no other thread, so none held a lock at the fork.
    unsafe { trial.pre_exec(step) }.status().map(drop)
}

fn unshare_mounts() -> io::Result<()> {
    // SAFETY: the table of descriptors is not among what is unshared.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
    // Without this, the mounts that follow would appear on the machine too.
    Ok(mount::mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
}

fn mount_copy(copy: &Path, targets: &[PathBuf], kept: &[PathBuf]) -> io::Result<()> {
    let is_covered = |path: &&PathBuf| targets.iter().any(|target| path.starts_with(target) && *path != target);
    let copies = targets.iter().map(|target| (copy, target));
    let all = copies.chain(kept.iter().filter(is_covered).map(|path| (path.as_path(), path)));
    // Each source is taken first, since a mount may cover it.
    let trees = all.map(|(source, target)| Ok((clone_tree(source)?, target))).collect::<io::Result<Vec<_>>>()?;
    for target in targets.iter().filter(|target| !target.exists()) {
        make_room_in(target.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("/")))?;
        fs::create_dir_all(target)?;
    }
    trees.into_iter().try_for_each(|(tree, target)| fs::create_dir_all(target).and_then(|()| attach(tree, target)))
}

/// Puts `folder` together anew in memory from what it holds, so that a mount point in it is not made on the machine.
fn make_room_in(folder: &Path) -> io::Result<()> {
    let is_root = folder.parent().is_none();
    let cwd = std::env::current_dir();
    let permissions = folder.metadata()?.permissions();
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder)?.flatten() {
        let path = entry.path();
        // What has gone since it was listed, or cannot be reached, is left out.
        let content = fs::read_link(&path).map(Entry::Link).or_else(|_| clone_tree(&path).map(Entry::Tree));
        entries.extend(content.map(|content| (entry.file_name(), path.is_dir(), content)));
    }
    // A mount over the root would not be seen. Any other folder will do, since the pivot moves the mount away again.
    let new = if is_root { Path::new("/dev") } else { folder };
    mount::mount("tmpfs", new, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, None)?;
    fs::set_permissions(new, permissions)?;
    for (name, is_folder, content) in entries {
        let path = new.join(name);
        match content {
            Entry::Link(leads_to) => std::os::unix::fs::symlink(leads_to, path)?,
            Entry::Tree(tree) if is_folder => fs::create_dir(&path).and_then(|()| attach(tree, &path))?,
            Entry::Tree(tree) => fs::write(&path, "").and_then(|()| attach(tree, &path))?,
        }
    }
    if is_root {
        chdir(new)?;
        pivot_root(".", ".")?;
        mount::unmount(".", UnmountFlags::DETACH)?;
        chdir(cwd.as_deref().unwrap_or(folder))?;
    }
    Ok(())
}

enum Entry {
    Link(PathBuf),
    Tree(OwnedFd),
}

/// A mount of `path` and of all that is mounted below it, which is not attached anywhere yet.
fn clone_tree(path: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    Ok(mount::open_tree(CWD, path, flags)?)
}

fn attach(tree: OwnedFd, target: &Path) -> io::Result<()> {
    Ok(mount::move_mount(tree, "", CWD, target, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

/// The user namespace gave an ordinary user the rights of root over their own files, such as to write a read-only one.
fn drop_capabilities() -> io::Result<()> {
    if geteuid().is_root() {
        return Ok(());
    }
    let none = CapabilitySet::empty();
    Ok(set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?)
}
