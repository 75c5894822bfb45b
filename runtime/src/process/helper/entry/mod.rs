//! How any program that links this crate can be started again as a helper, with no change to its `main`.
//!
//! The loader calls [`run_role`] before `main`. If the role variable is set, that function runs the role and never
//! returns.
#![allow(unsafe_code)]

mod setup;

use std::ffi::OsString;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::{env, hint};

use super::message::CONTROL;
use super::serve;
use crate::process::{Environment, keeper};

const ROLE_VARIABLE: &str = "ROLLBOOK_SANDBOX_ROLE";

/// What the loader may need to start the program.
const LOADER_VARIABLES: [&str; 3] = ["LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH"];

/// The role that sets a sandbox up, and stays outside it.
pub(super) const KEEPER: &str = "sandbox-keeper";
pub(super) const HELPER: &str = "sandbox-helper";
/// The role that makes a loopback, hands it over and exits.
#[cfg(target_os = "linux")]
pub(super) const NETWORK: &str = "sandbox-network";

/// The whole environment with which this program is started in `role`.
pub(super) fn environment(role: &str) -> Environment {
    // This use keeps a linker from dropping the hook.
    hint::black_box(&HOOK);
    let for_loader = LOADER_VARIABLES.iter().filter_map(|name| Some((name.into(), env::var_os(name)?)));
    for_loader.chain(preload()).chain([(ROLE_VARIABLE.into(), role.into())]).collect()
}

/// This program. On Linux that holds even if its file has been replaced since it started.
pub(super) fn program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { env::current_exe() }
}

// The section's number orders the hook after the start-up of the C library and of Rust, and before the program's.
#[used]
#[cfg_attr(not(target_os = "macos"), unsafe(link_section = ".init_array.00101"))]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
static HOOK: extern "C" fn() = run_role;

extern "C" fn run_role() {
    let Some(role) = env::var_os(ROLE_VARIABLE).filter(|_| !is_privileged()) else { return };
    // SAFETY: whoever sets the role gives the control socket as this descriptor, and it is never closed through this value.
    let control = ManuallyDrop::new(unsafe { UnixStream::from_raw_fd(CONTROL) });
    let outcome = match role.to_str() {
        Some(KEEPER) => setup::keep(&control),
        Some(HELPER) => serve::serve(&control),
        #[cfg(target_os = "linux")]
        Some(NETWORK) => setup::hand_over_network(&control),
        _ => Err(io::Error::other(format!("{ROLE_VARIABLE} is for Rollbook's own use. Unset it"))),
    };
    finish(outcome)
}

/// Ends a process that has run a role. Rollbook reads its standard error if the helper never answers.
pub(super) fn finish(outcome: io::Result<()>) -> ! {
    if let Err(error) = &outcome {
        _ = writeln!(io::stderr(), "{error}");
    }
    keeper::exit(outcome.is_err().into())
}

/// A set-user-id program must not run commands for whoever sets a variable.
fn is_privileged() -> bool {
    #[cfg(target_os = "linux")]
    // SAFETY: the call only reads what the kernel left for the program.
    return unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    #[cfg(not(target_os = "linux"))]
    // SAFETY: the call takes no argument.
    return unsafe { libc::issetugid() } != 0;
}

/// If this crate is in a shared library, such as a Python extension, the program must load that before its `main`.
#[cfg(target_os = "linux")]
fn preload() -> Option<(OsString, OsString)> {
    use std::ffi::{CStr, OsStr};
    use std::os::unix::ffi::OsStrExt;

    let object_at = |address: *const libc::c_void| {
        // SAFETY: zeroes are a valid answer, which the call fills in. It does not read what is at the address.
        unsafe {
            let mut object: libc::Dl_info = std::mem::zeroed();
            (libc::dladdr(address, &mut object) != 0).then_some(object)
        }
    };
    let ours = object_at(run_role as *const _)?;
    // SAFETY: the call only reads what the kernel left for the program.
    let program = object_at(unsafe { libc::getauxval(libc::AT_PHDR) } as *const _)?;
    // SAFETY: a loaded object has a terminated name, which lasts while its code runs.
    let library = (ours.dli_fbase != program.dli_fbase).then(|| unsafe { CStr::from_ptr(ours.dli_fname) })?;
    Some(("LD_PRELOAD".into(), std::path::absolute(OsStr::from_bytes(library.to_bytes())).ok()?.into()))
}

#[cfg(not(target_os = "linux"))]
fn preload() -> Option<(OsString, OsString)> {
    None
}
