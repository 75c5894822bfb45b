//! Tuning the C library's allocator.

/// Lets the heaps of the threads that start after this grow in large steps.
///
/// glibc grows such a heap by a page at a time, each with a system call that stalls the other threads. The pages take no
/// memory until they are used.
#[allow(unsafe_code)]
pub(crate) fn grow_in_large_steps() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the call only sets a number, under the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_TOP_PAD, 24 << 20);
    }
}
