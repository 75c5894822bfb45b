//! What the system says of the user's account. Windows has no sandbox to keep files from, so nothing is asked there.

use std::path::PathBuf;

/// The home in the account database. OpenSSH looks there, whatever `HOME` says.
#[cfg(unix)]
#[allow(unsafe_code)]
pub(super) fn home() -> Option<PathBuf> {
    let mut strings = vec![0; 16 << 10];
    let mut found = std::ptr::null_mut();
    // SAFETY: zeroes are a valid entry. On success its strings are terminated, and lie in the buffer of the given size.
    unsafe {
        let mut entry: libc::passwd = std::mem::zeroed();
        libc::getpwuid_r(libc::geteuid(), &mut entry, strings.as_mut_ptr(), strings.len(), &mut found);
        (!found.is_null() && !entry.pw_dir.is_null())
            .then(|| rollbook_core::os::name_from(std::ffi::CStr::from_ptr(entry.pw_dir).to_bytes()).into())
    }
}

#[cfg(unix)]
pub(super) fn can_read(path: &str) -> bool {
    rustix::fs::access(path, rustix::fs::Access::READ_OK).is_ok()
}

#[cfg(windows)]
pub(super) fn home() -> Option<PathBuf> {
    None
}

#[cfg(windows)]
pub(super) fn can_read(_: &str) -> bool {
    false
}
