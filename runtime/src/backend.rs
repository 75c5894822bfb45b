//! Finding out which sandbox works on this machine.

use std::path::Path;

use rollbook_machine::Backend;

use crate::sandbox;

/// The best backend that works for a session in `folder`. No program from inside that folder is run. Landlock counts
/// only with `allow_fallback`.
pub fn detect_backend(folder: &Path, allow_fallback: bool) -> Option<Backend> {
    let fallback = allow_fallback.then_some(Backend::Landlock);
    let mut backends = [Backend::Bubblewrap, Backend::Namespaces, Backend::Seatbelt].into_iter().chain(fallback);
    backends.find(|backend| works_in(*backend, folder))
}

#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(crate) fn works_in(backend: Backend, folder: &Path) -> bool {
    match backend {
        #[cfg(target_os = "linux")]
        Backend::Bubblewrap => sandbox::bubblewrap::works_in(folder),
        #[cfg(target_os = "linux")]
        Backend::Namespaces => crate::process::can_start(&sandbox::namespaces::trial()),
        Backend::Landlock => sandbox::has_landlock(),
        #[cfg(unix)]
        Backend::Seatbelt => sandbox::seatbelt::works(),
        _ => false,
    }
}
