//! The Landlock backend. It needs no program and no namespace, but its rules only grant: nothing inside a writable
//! root can be taken back.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use landlock::{
    ABI, AccessFs, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope,
    path_beneath_rules,
};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};

use super::{Launch, Rules, seccomp};

/// The first version that governs truncation (Linux 6.2). Under an older one any file could be emptied.
const NEEDED: ABI = ABI::V3;

const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

pub(super) fn works() -> bool {
    let nothing = Rules { writable: Vec::new(), protected: Vec::new(), network: false };
    launch(&nothing, &[], None).is_ok()
}

pub(super) fn launch(rules: &Rules, argv: &[String], terminal: Option<BorrowedFd<'_>>) -> io::Result<Launch> {
    let ruleset = ruleset(rules, terminal)
        .map_err(|error| io::Error::other(format!("Landlock is not usable: {error}")))?
        .ok_or_else(|| io::Error::other("this kernel has no Landlock"))?;
    let filter = seccomp::program(rules.network)?;
    let enter = move || {
        // With this set, not even root gets its capabilities back at `exec`.
        set_no_new_privs(true)?;
        let none = CapabilitySet::empty();
        set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
        restrict_self(&ruleset)?;
        seccompiler::apply_filter(&filter).map_err(|_| io::Error::last_os_error())
    };
    Ok(Launch { enter: Some(Box::new(enter)), ..Launch::new(argv) })
}

fn ruleset(rules: &Rules, terminal: Option<BorrowedFd<'_>>) -> Result<Option<OwnedFd>, RulesetError> {
    let write = AccessFs::from_write(NEEDED);
    let roots = rules.writable.iter().filter(|root| rules.check(root).is_ok());
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(write)?
        .set_compatibility(CompatLevel::BestEffort)
        .scope(Scope::Signal)?
        .create()?
        .add_rules(path_beneath_rules(roots, write))?
        .add_rules(path_beneath_rules(DEVICES, write))?;
    if let Some(terminal) = terminal {
        // `/dev/stderr` opens it anew.
        ruleset = ruleset.add_rule(PathBeneath::new(terminal, AccessFs::WriteFile | AccessFs::Truncate))?;
    }
    Ok(ruleset.into())
}

/// The crate's own method consumes the ruleset and makes no promise about forked children.
#[allow(unsafe_code)]
fn restrict_self(ruleset: &OwnedFd) -> io::Result<()> {
    // SAFETY: the call takes an open descriptor and flags, and touches no memory.
    match unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
