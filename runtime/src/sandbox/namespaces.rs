//! The backend that makes the namespaces and the mounts itself, where bubblewrap is missing. It needs Linux 5.12.
//!
//! [`enter`] and [`build`] change the calling process, which must have a single thread.
#![allow(unsafe_code)]

use std::ffi::{CString, OsStr};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::process::{chdir, pivot_root};
use rustix::thread::UnshareFlags;

use super::{DEVICES, Isolation, Mount, Sandbox};
use crate::network_namespace::{raise_loopback, unshare_as_self};

/// While the mounts are made, the machine's files are in the first of these folders and the sandbox's in the second.
const OLD_ROOT: &str = "/old";
const NEW_ROOT: &str = "/new";

const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];
/// Root needs no capability to change the kernel through these.
const KERNEL_CONTROLS: [&str; 4] = ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus"];

/// The smallest sandbox that shows whether this backend works.
pub(crate) fn trial() -> Sandbox {
    Sandbox::offline(Isolation::Namespaces { mounts: vec![Mount::bind("/", "/", false), Mount::Kernel] })
}

/// Makes the namespaces. The caller's next child is the first process in them, and calls [`build`].
pub(crate) fn enter(new_network: bool) -> io::Result<()> {
    let kinds = UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWIPC;
    if !new_network {
        return unshare_as_self(kinds);
    }
    unshare_as_self(kinds | UnshareFlags::NEWNET)?;
    raise_loopback()
}

/// Replaces the caller's file system by what `mounts` describe.
pub(crate) fn build(mounts: &[Mount]) -> io::Result<()> {
    // Without this, file systems that the machine mounts later would appear writable in the sandbox.
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    // Any folder that exists would do: the pivot moves this mount away again.
    mount_tmpfs(Path::new("/dev"))?;
    chdir("/dev")?;
    fs::create_dir("old")?;
    fs::create_dir("new")?;
    mount::mount_bind("new", "new")?;
    pivot_root(".", "old")?;
    chdir("/")?;
    for (number, step) in mounts.iter().enumerate() {
        apply(step, number)?;
    }
    chdir(NEW_ROOT)?;
    pivot_root(".", ".")?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    Ok(chdir("/")?)
}

fn apply(step: &Mount, number: usize) -> io::Result<()> {
    let (target, done) = match step {
        Mount::Bind { source, target, writable } => {
            let read_only = if *writable { 0 } else { libc::MOUNT_ATTR_RDONLY };
            (&**target, bind(&below(OLD_ROOT, source), &inside(target), read_only | libc::MOUNT_ATTR_NODEV))
        }
        Mount::Kernel => (OsStr::new("/dev and /proc"), mount_devices().and_then(|()| mount_proc())),
        Mount::Empty { target } => (&**target, mount_tmpfs(&inside(target))),
        Mount::Seal { target } => (&**target, set_attributes(&inside(target), libc::MOUNT_ATTR_RDONLY, 0)),
        Mount::Link { target, leads_to } => {
            let link = inside(target);
            (&**target, create_parent(&link).and_then(|()| symlink(leads_to, &link)))
        }
        Mount::File { target, content } => (&**target, mount_file(&inside(target), content, number)),
    };
    done.map_err(|error| io::Error::other(format!("cannot mount {}: {error}", target.display())))
}

/// Mounts a read-only file. `number` makes the name of its source unique.
fn mount_file(target: &Path, content: &[u8], number: usize) -> io::Result<()> {
    let source = PathBuf::from(format!("/file-{number}"));
    fs::write(&source, content)?;
    bind(&source, target, libc::MOUNT_ATTR_RDONLY)
}

fn mount_devices() -> io::Result<()> {
    mount_tmpfs(&inside("/dev"))?;
    DEVICES.iter().try_for_each(|device| bind(&below(OLD_ROOT, device), &inside(device), 0))?;
    DEVICE_LINKS.iter().try_for_each(|(link, leads_to)| symlink(leads_to, inside(link)))?;
    fs::create_dir(inside("/dev/shm"))?;
    fs::create_dir(inside("/dev/pts"))?;
    let flags = MountFlags::NOSUID | MountFlags::NOEXEC;
    Ok(mount::mount("devpts", inside("/dev/pts"), "devpts", flags, c"newinstance,ptmxmode=0666,mode=620")?)
}

fn mount_proc() -> io::Result<()> {
    fs::create_dir_all(inside("/proc"))?;
    mount::mount("proc", inside("/proc"), "proc", MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC, None)?;
    let mut controls = KERNEL_CONTROLS.iter().map(inside).filter(|path| path.exists());
    controls.try_for_each(|path| bind(&path, &path, libc::MOUNT_ATTR_RDONLY))
}

fn mount_tmpfs(target: &Path) -> io::Result<()> {
    fs::create_dir_all(target)?;
    Ok(mount::mount("tmpfs", target, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=0755")?)
}

fn bind(source: &Path, target: &Path, attributes: u64) -> io::Result<()> {
    match target.symlink_metadata() {
        // The paths were resolved, so a link has been swapped in since.
        Ok(found) if found.is_symlink() => return Err(io::Error::other("it is a symbolic link")),
        Ok(_) => {}
        Err(_) if source.is_dir() => fs::create_dir_all(target)?,
        Err(_) => create_parent(target).and_then(|()| File::create(target).map(drop))?,
    }
    mount::mount_bind_recursive(source, target)?;
    set_attributes(target, attributes | libc::MOUNT_ATTR_NOSUID, libc::AT_RECURSIVE)
}

fn set_attributes(target: &Path, attributes: u64, flags: libc::c_int) -> io::Result<()> {
    let target = CString::new(target.as_os_str().as_bytes())?;
    let request = libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: 0, userns_fd: 0 };
    // SAFETY: the call reads a terminated string, and a request of the size that it is given.
    let status = unsafe {
        libc::syscall(libc::SYS_mount_setattr, libc::AT_FDCWD, target.as_ptr(), flags, &request, size_of_val(&request))
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// Where the sandbox's `path` is while it is built.
fn inside(path: impl AsRef<Path>) -> PathBuf {
    below(NEW_ROOT, path)
}

fn below(root: &str, path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    Path::new(root).join(path.strip_prefix("/").unwrap_or(path))
}
