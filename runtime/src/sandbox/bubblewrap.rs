//! The bubblewrap backend: a read-only view of the machine, with the writable roots mounted over it and the protected
//! paths mounted over those.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use rustix::fs::{Access, access};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::geteuid;

use super::{Launch, Placeholders, Rules, seccomp};

const ISOLATION: [&str; 6] =
    ["--die-with-parent", "--unshare-user-try", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mount {
    Writable,
    ReadOnly,
}

/// Starts one empty sandbox. Nothing short of that tells: sysctls, AppArmor and containers each forbid another step.
pub(super) fn works_in(folder: &Path) -> bool {
    let Some(bwrap) = find(&search_path(), "bwrap", &[folder.to_owned()]) else { return false };
    let Ok(filter) = filter_pipe(false) else { return false };
    let status = Command::new(bwrap)
        .args(ISOLATION)
        .args(["--unshare-net", "--ro-bind", "/", "/", "--proc", "/proc", "--seccomp", "0", "/bin/sh", "-c", ":"])
        .env_clear()
        .stdin(filter)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status();
    status.is_ok_and(|status| status.success())
}

pub(super) fn launch(rules: &Rules, argv: &[String], cwd: &Path, on_terminal: bool) -> io::Result<Launch> {
    let launcher = Launcher::new(&rules.writable, rules.network)?;
    let cwd = fs::canonicalize(cwd)?;

    let (mut words, mut placeholders) = (Vec::new(), Placeholders::default());
    let mut mounts = mounts(rules, &mut placeholders);
    let mut add = |more: &[&dyn AsRef<OsStr>]| words.extend(more.iter().map(OsString::from));
    let top = mounts.remove(Path::new("/")).unwrap_or(Mount::ReadOnly);
    add(&[&top.flag(), &"/", &"/"]);
    kernel_mounts().for_each(|word| add(&[&word]));
    for (path, mount) in &mounts {
        add(&[&mount.flag(), path, path]);
    }
    Ok(Launch { placeholders, ..launcher.launch(words, argv, &cwd, on_terminal) })
}

/// The arguments for `/dev` and `/proc`.
pub(super) fn kernel_mounts() -> impl Iterator<Item = &'static str> {
    // Root needs no capability to change the kernel's settings.
    let settings = geteuid().is_root().then_some(["--ro-bind", "/proc/sys", "/proc/sys"]);
    ["--dev", "/dev", "--proc", "/proc"].into_iter().chain(settings.into_iter().flatten())
}

/// All of a sandbox but its mounts.
pub(super) struct Launcher {
    bwrap: PathBuf,
    filter: io::PipeReader,
    network: bool,
}

impl Launcher {
    pub(super) fn new(writable: &[PathBuf], network: bool) -> io::Result<Self> {
        let bwrap = find(&search_path(), "bwrap", writable).ok_or_else(|| {
            io::Error::other("there is no bwrap on PATH outside the writable roots. Install bubblewrap")
        })?;
        Ok(Self { bwrap, filter: filter_pipe(network)?, network })
    }

    pub(super) fn launch(self, mounts: Vec<OsString>, argv: &[String], cwd: &Path, on_terminal: bool) -> Launch {
        let Self { bwrap, filter, network } = self;
        let mut launch = Launch::new([bwrap]);
        launch.argv.extend(ISOLATION.iter().chain((!network).then_some(&"--unshare-net")).map(OsString::from));
        launch.argv.extend(mounts);
        let mut add = |words: &[&dyn AsRef<OsStr>]| launch.argv.extend(words.iter().map(OsString::from));
        add(&[&"--seccomp", &filter.as_raw_fd().to_string(), &"--chdir", &cwd, &"--"]);
        // If bwrap itself were on the terminal, Ctrl-C would end it and the whole sandbox, not just reach the command.
        let setsid = on_terminal.then(|| find(OsStr::new("/usr/bin:/bin"), "setsid", &[])).flatten();
        if let Some(setsid) = &setsid {
            add(&[setsid, &"-c", &"--"]);
        }
        launch.argv.extend(argv.iter().map(OsString::from));
        launch.enter = Some(Box::new(move || Ok(fcntl_setfd(&filter, FdFlags::empty())?)));
        Launch { takes_terminal: setsid.is_some(), keeps_background: false, ..launch }
    }
}

impl Mount {
    fn flag(self) -> &'static str {
        match self {
            Self::Writable => "--bind",
            Self::ReadOnly => "--ro-bind",
        }
    }
}

/// What to mount, each folder before what it holds.
fn mounts(rules: &Rules, placeholders: &mut Placeholders) -> BTreeMap<PathBuf, Mount> {
    let mut mounts: BTreeMap<_, _> = rules.writable.iter().map(|root| (root.clone(), Mount::Writable)).collect();
    for path in &rules.protected {
        let is_root = rules.root_of(path) == Some(path);
        let in_writable_folder = path.parent().is_some_and(|parent| rules.check(parent).is_ok());
        // A link cannot be mounted on. Its target has an entry of its own.
        if (is_root || in_writable_folder) && !path.is_symlink() {
            mounts.extend(cover(path, placeholders).map(|covered| (covered.to_owned(), Mount::ReadOnly)));
        }
    }
    // A mount point cannot be renamed, but a plain folder above it can, which would free the path for a forgery.
    let above: Vec<_> = mounts.keys().flat_map(|path| path.ancestors().skip(1)).map(Path::to_owned).collect();
    for folder in above {
        let nearest = folder.ancestors().find_map(|path| mounts.get(path));
        if nearest == Some(&Mount::Writable) {
            mounts.insert(folder, Mount::Writable);
        }
    }
    mounts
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

/// A pipe that holds the seccomp filter, which is far smaller than a pipe's buffer.
fn filter_pipe(network: bool) -> io::Result<io::PipeReader> {
    let (reader, mut writer) = io::pipe()?;
    writer.write_all(&seccomp::bytes(&seccomp::program(network)?))?;
    Ok(reader)
}

fn search_path() -> OsString {
    env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into())
}

/// The first program of that name on `search_path` that neither a repository nor a command can have supplied.
pub(super) fn find(search_path: &OsStr, name: &str, untrusted: &[PathBuf]) -> Option<PathBuf> {
    // Work in `/` would rule out every program.
    let untrusted: Vec<_> = untrusted
        .iter()
        .filter_map(|path| fs::canonicalize(path).ok())
        .filter(|path| path.parent().is_some())
        .collect();
    let trusted =
        |path: &Path| fs::canonicalize(path).ok().filter(|path| !untrusted.iter().any(|u| path.starts_with(u)));
    env::split_paths(search_path)
        .filter(|folder| folder.is_absolute() && access(folder.join(name), Access::EXEC_OK).is_ok())
        .filter_map(|folder| Some(trusted(&folder)?.join(name)))
        .find(|program| trusted(program).is_some_and(|target| target.is_file()))
}
