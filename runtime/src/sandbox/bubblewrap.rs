//! The bubblewrap backend: the `bwrap` program makes the namespaces and the mounts.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::fd::IntoRawFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::{Access, MemfdFlags, access, memfd_create};
use rustix::process::geteuid;

use super::Mount;

const ISOLATION: [&str; 7] =
    ["--die-with-parent", "--unshare-user-try", "--unshare-pid", "--as-pid-1", "--unshare-ipc", "--cap-drop", "ALL"];

/// Starts one empty sandbox. Only a real start shows whether it works: sysctls, AppArmor and containers each forbid a
/// different step.
pub(crate) fn works_in(folder: &Path) -> bool {
    let mounts = [Mount::bind("/", "/", false), Mount::Kernel];
    let trial = program(&[folder.to_owned()]).and_then(|bwrap| command(bwrap.as_os_str(), &mounts, true));
    trial.is_ok_and(|mut trial| {
        trial.args(["/bin/sh", "-c", ":"]).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        trial.status().is_ok_and(|status| status.success())
    })
}

/// A `bwrap` that is in none of the `untrusted` folders.
pub(super) fn program(untrusted: &[PathBuf]) -> io::Result<PathBuf> {
    find(&env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into()), "bwrap", untrusted)
        .ok_or_else(|| io::Error::other("there is no bwrap on PATH outside the writable roots. Install bubblewrap"))
}

/// `bwrap` with its options, to which the caller adds the program to run.
///
/// It leaves a descriptor open for each [`Mount::File`], so with those it is only for a process that is about to `exec`.
pub(crate) fn command(bwrap: &OsStr, mounts: &[Mount], new_network: bool) -> io::Result<Command> {
    let mut command = Command::new(bwrap);
    command.env_clear().args(ISOLATION).args(new_network.then_some("--unshare-net")).args(["--chdir", "/"]);
    for mount in mounts {
        match mount {
            Mount::Bind { source, target, writable } => {
                command.arg(if *writable { "--bind" } else { "--ro-bind" }).args([source, target])
            }
            // Root needs no capability to change the kernel's settings.
            Mount::Kernel if geteuid().is_root() => {
                command.args(["--dev", "/dev", "--proc", "/proc", "--ro-bind", "/proc/sys", "/proc/sys"])
            }
            Mount::Kernel => command.args(["--dev", "/dev", "--proc", "/proc"]),
            Mount::Empty { target } => command.arg("--tmpfs").arg(target),
            Mount::Seal { target } => command.arg("--remount-ro").arg(target),
            Mount::Link { target, leads_to } => command.arg("--symlink").args([leads_to, target]),
            Mount::File { target, content } => {
                let mut file = File::from(memfd_create("stand-in", MemfdFlags::empty())?);
                file.write_all(content)?;
                file.rewind()?;
                command.arg("--ro-bind-data").arg(file.into_raw_fd().to_string()).arg(target)
            }
        };
    }
    Ok(command)
}

/// The first program of that name on `search_path` that neither a repository nor a command can have supplied.
pub(super) fn find(search_path: &OsStr, name: &str, untrusted: &[PathBuf]) -> Option<PathBuf> {
    // `/` is never untrusted, since a session that works there would otherwise rule out every program.
    let untrusted = untrusted.iter().filter_map(|path| fs::canonicalize(path).ok());
    let untrusted: Vec<_> = untrusted.filter(|path| path.parent().is_some()).collect();
    let trusted =
        |path: &Path| fs::canonicalize(path).ok().filter(|path| !untrusted.iter().any(|u| path.starts_with(u)));
    env::split_paths(search_path)
        .filter(|folder| folder.is_absolute() && access(folder.join(name), Access::EXEC_OK).is_ok())
        .filter_map(|folder| Some(trusted(&folder)?.join(name)))
        .find(|program| trusted(program).is_some_and(|target| target.is_file()))
}
