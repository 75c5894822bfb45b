//! Landlock. It is the backend where no namespace can be made, and a second layer of confinement inside the others.
//!
//! It has two layers. The helper's, which all commands of a sandbox share, keeps signals and Unix sockets inside the
//! sandbox. Each command's own says which files it may read and write.
//!
//! A Landlock rule only grants. To leave a hole in a folder, each of its other entries is granted instead, so the folder
//! itself gets no right: nothing can be added to it, and what is added later from outside is closed too.

use std::ffi::OsString;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use landlock::{
    ABI, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};
use rustix::fs::{Mode, OFlags};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};

use super::layout::Layout;
use super::seccomp::{self, UnixSockets};
use super::{Grants, Limits, Network, Region};

/// The first version that governs truncation (Linux 6.2). Under an older one any file could be emptied.
const MIN_ABI: ABI = ABI::V3;

pub(super) fn works() -> bool {
    supports(AccessFs::from_write(MIN_ABI)) && seccomp::program(Network::None, UnixSockets::Refused).is_ok()
}

fn supports(rights: BitFlags<AccessFs>) -> bool {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(rights).is_ok()
}

/// Puts `limits` on the calling process, which must have a single thread, and on all that it starts.
pub(crate) fn confine_helper(limits: &Limits) -> io::Result<()> {
    // With this set, not even root gets its capabilities back at `exec`.
    set_no_new_privs(true)?;
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;

    // From Linux 7.1, a socket that was made outside the sandbox can be told from one that was made inside it.
    let governs_sockets = supports(AccessFs::ResolveUnix.into());
    if let Some(ruleset) = helper_ruleset(&limits.sockets, governs_sockets).map_err(unusable)? {
        restrict_self(ruleset.as_fd())?;
    }
    let unix_sockets =
        if governs_sockets || !limits.sockets.is_empty() { UnixSockets::Allowed } else { UnixSockets::Refused };
    seccompiler::apply_filter(&seccomp::program(limits.network, unix_sockets)?).map_err(io::Error::other)
}

/// `None` on a kernel that has no scopes, which came with Linux 6.12.
fn helper_ruleset(sockets: &[OsString], governs_sockets: bool) -> Result<Option<OwnedFd>, RulesetError> {
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let Ok(ruleset) = strict.scope(Scope::Signal | Scope::AbstractUnixSocket) else { return Ok(None) };
    // Each layer forbids moving a file to another folder unless it grants that.
    let mut ruleset = ruleset.handle_access(AccessFs::Refer)?;
    if governs_sockets {
        ruleset = ruleset.handle_access(AccessFs::ResolveUnix)?;
    }
    let sockets = sockets.iter().filter(|_| governs_sockets);
    let ruleset = ruleset
        .create()?
        .add_rules(path_beneath_rules(["/"], AccessFs::Refer))?
        .add_rules(path_beneath_rules(sockets, AccessFs::ResolveUnix))?;
    Ok(ruleset.into())
}

/// Makes the rulesets of a helper's commands. A ruleset has hundreds of rules, so the last one is kept for the next.
#[derive(Default)]
pub(crate) struct CommandRulesets {
    last: Option<(Grants, Layout, OwnedFd)>,
}

impl CommandRulesets {
    /// The ruleset that restricts one command to `grants`. It may also write to its `terminal`, which `/dev/stderr`
    /// opens anew.
    pub(crate) fn get(&mut self, grants: Grants, terminal: Option<BorrowedFd<'_>>) -> io::Result<OwnedFd> {
        // Where Landlock alone hides credentials, no reliance is put on a file system's time stamps.
        let is_reusable = grants.holes_are_mounted && terminal.is_none();
        self.last.take_if(|(last, layout, _)| !(is_reusable && *last == grants && layout.is_current()));
        if let Some((.., ruleset)) = &self.last {
            return ruleset.try_clone();
        }
        let mut layout = Layout::new();
        let ruleset = command_ruleset(&grants, terminal, &mut layout).map_err(unusable)?;
        let ruleset = ruleset.ok_or_else(|| io::Error::other("this kernel has no Landlock"))?;
        if is_reusable {
            self.last = Some((grants, layout, ruleset.try_clone()?));
        }
        Ok(ruleset)
    }
}

fn command_ruleset(
    grants: &Grants,
    terminal: Option<BorrowedFd<'_>>,
    layout: &mut Layout,
) -> Result<Option<OwnedFd>, RulesetError> {
    let write = AccessFs::from_write(MIN_ABI);
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(write | AccessFs::ReadFile)?
        .set_compatibility(CompatLevel::BestEffort)
        .create()?;
    for (region, rights) in [(&grants.read, AccessFs::ReadFile.into()), (&grants.write, write)] {
        for path in granted_paths(region, grants.holes_are_mounted, layout) {
            grant(&mut ruleset, &path, rights)?;
        }
    }
    if let Some(terminal) = terminal {
        ruleset = ruleset.add_rule(PathBeneath::new(terminal, AccessFs::WriteFile | AccessFs::Truncate))?;
    }
    Ok(ruleset.into())
}

fn grant(ruleset: &mut RulesetCreated, path: &Path, rights: BitFlags<AccessFs>) -> Result<(), RulesetError> {
    // A link gets no rights: those of its target decide.
    match rustix::fs::open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()) {
        Ok(opened) => ruleset.add_rule(PathBeneath::new(opened, rights)).map(drop),
        Err(_) => Ok(()),
    }
}

/// The paths that together make up `region`. What they depend on is added to `layout`.
fn granted_paths(region: &Region, holes_are_mounted: bool, layout: &mut Layout) -> Vec<PathBuf> {
    region.roots.iter().for_each(|root| layout.add_root(Path::new(root)));
    let holes: Vec<_> = region.holes.iter().map(Path::new).collect();
    let mut pending: Vec<_> = region.roots.iter().map(|root| (PathBuf::from(root), holes.clone())).collect();
    let mut granted = Vec::new();
    while let Some((path, mut holes)) = pending.pop() {
        holes.retain(|hole| hole.starts_with(&path));
        if holes.is_empty() {
            granted.push(path);
            continue;
        }
        if holes.contains(&path.as_path()) || path.is_symlink() {
            continue;
        }
        let mut on_the_way: Vec<_> =
            holes.iter().filter_map(|hole| hole.strip_prefix(&path).ok()?.iter().next()).collect();
        on_the_way.sort_unstable();
        on_the_way.dedup();
        layout.add_folder(&path);
        match fs::read_dir(&path) {
            Ok(entries) => {
                let others = entries.flatten().filter(|entry| !on_the_way.contains(&&*entry.file_name()));
                granted.extend(others.map(|entry| entry.path()));
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            Err(error) if holes_are_mounted || error.kind() == io::ErrorKind::NotADirectory => {
                granted.push(path);
                continue;
            }
            Err(_) => {}
        }
        pending.extend(on_the_way.into_iter().map(|name| (path.join(name), holes.clone())));
    }
    granted
}

fn unusable(error: RulesetError) -> io::Error {
    io::Error::other(format!("Landlock is not usable: {error}"))
}

/// The crate's own method consumes the ruleset and makes no promise about forked children.
#[allow(unsafe_code)]
pub(crate) fn restrict_self(ruleset: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the call takes an open descriptor and flags, and touches no memory.
    match unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
