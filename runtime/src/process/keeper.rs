//! The process that stands above each command, hook and sandbox, so that none outlives its session.
//!
//! A keeper is in a session of its own. It shares a socket with Rollbook, the lifeline. When that closes, because
//! Rollbook closed it or died, the keeper ends everything that its command started. On Linux it adopts the command's
//! orphans, so `setsid` and double forks do not escape; elsewhere it reaches the command's process group.
//!
//! | On the lifeline | Means |
//! | --- | --- |
//! | a byte to the keeper | send the command's group SIGINT |
//! | the end, to the keeper | end everything |
//! | an [`Exit`] from the keeper | the command has ended |
//! | the end, from the keeper | nothing is left |
//!
//! A command's keeper is a fork that never calls `exec`. Its parent may have threads, so nothing here may allocate,
//! take a lock or panic.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::mem::zeroed;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use std::{io, ptr};

use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};

/// How long a command has between SIGTERM and SIGKILL, to remove its lock files.
pub(super) const GRACE: Duration = Duration::from_millis(200);

/// Where the keeper moves the lifeline, since `pselect` takes only low numbers.
pub(super) const LIFELINE: RawFd = 0;

/// How a command ended.
#[derive(Debug, Clone, Copy)]
pub(super) struct Exit {
    /// 128 and the signal's number, if one ended it.
    pub code: u8,
    /// Whether background jobs of its own go on.
    pub left_jobs: bool,
}

impl Exit {
    pub(super) fn from_bytes([code, left_jobs]: [u8; 2]) -> Self {
        Self { code, left_jobs: left_jobs != 0 }
    }
}

/// All that the forked child needs, prepared before the fork.
pub(super) struct Fork {
    pub lifeline: UnixStream,
    /// Whether the command's background jobs can go on after it.
    pub keeps_background: bool,
}

impl Fork {
    /// Splits the calling child in two. It returns only in the half that is to call [`reset_for_exec`] and
    /// `exec` the command.
    ///
    /// # Safety
    /// Only for a freshly forked child: the keeper closes descriptors that other values own.
    pub(super) unsafe fn split(&self) -> io::Result<()> {
        detach()?;
        let keeper = process::getpid();
        // SAFETY: this process has one thread, and both halves keep to async-signal-safe calls.
        match unsafe { fork() }? {
            Some(command) => self.keep(command),
            None => attach_to(keeper),
        }
    }

    fn keep(&self, command: Pid) -> ! {
        // SAFETY: both are open descriptors, and the keeper has no use for standard input.
        unsafe { libc::dup2(self.lifeline.as_raw_fd(), LIFELINE) };
        // This matters most for the other commands' lifelines, and for the lock on the session's log.
        close_from(LIFELINE + 1);
        _ = process::chdir(c"/");
        rename(c"command-keeper");

        let mut keeper = Keeper::of(command);
        keeper.watch(self.keeps_background);
        keeper.end_all();
        keeper.report(false);
        exit(0)
    }
}

/// Gives a command's process a session of its own, and has it die with its `keeper`.
fn attach_to(keeper: Pid) -> io::Result<()> {
    process::setsid()?;
    #[cfg(target_os = "linux")]
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if process::getppid() != Some(keeper) {
        return Err(Errno::SRCH.into());
    }
    Ok(())
}

/// Keeps a command from inheriting descriptors, and signals that are blocked or ignored.
pub(super) fn reset_for_exec() {
    #[cfg(target_os = "linux")]
    // The command must not get the descriptors that Rollbook inherited from its own parent.
    // SAFETY: this only sets a flag on descriptors.
    unsafe {
        libc::syscall(libc::SYS_close_range, 3, RawFd::MAX, libc::CLOSE_RANGE_CLOEXEC);
    }
    // An ignored signal would stay ignored across `exec`, as after `nohup rollbook`.
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
        set_handler(signal, libc::SIG_DFL);
    }
    set_mask(&signals(libc::sigemptyset));
}

/// Forks. Returns the child's id in the parent, and `None` in the child.
///
/// # Safety
/// If this process has other threads, the child may make only async-signal-safe calls.
pub(super) unsafe fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the caller keeps to the rule above.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        child => Ok(Pid::from_raw(child)),
    }
}

/// The first steps of a sandbox's keeper and of its helper.
pub(super) fn begin_role(name: &CStr) -> io::Result<()> {
    // Inherited descriptors lead outside the sandbox.
    close_from(3);
    rename(name);
    detach()
}

/// Gives this process a session of its own and its descendants' orphans, and lets no signal but SIGKILL end it.
fn detach() -> io::Result<()> {
    set_mask(&signals(libc::sigfillset));
    process::setsid()?;
    #[cfg(target_os = "linux")]
    process::set_child_subreaper(Some(process::getpid()))?;
    set_handler(libc::SIGCHLD, wake as *const () as libc::sighandler_t);
    Ok(())
}

/// Sets the process's name, so that `killall -9 rollbook` does not kill it too.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(super) fn rename(name: &CStr) {
    #[cfg(target_os = "linux")]
    {
        _ = rustix::thread::set_name(name);
    }
}

pub(super) fn exit(status: i32) -> ! {
    // SAFETY: `_exit` runs none of the program's destructors or exit handlers.
    unsafe { libc::_exit(status) }
}

pub(super) struct Keeper {
    command: Pid,
    exit_code: Option<u8>,
    reported: bool,
}

impl Keeper {
    pub(super) fn of(command: Pid) -> Self {
        Self { command, exit_code: None, reported: false }
    }

    /// Returns when the command has ended, or `timeout` after the lifeline has closed.
    pub(super) fn wait_for_exit(&mut self, timeout: Duration) {
        while self.reap() && self.exit_code.is_none() && !sleep(Some(LIFELINE), None) {}
        self.wait(timeout);
    }

    /// Returns when no process is left, or when those that are left must be killed.
    fn watch(&mut self, keeps_background: bool) {
        while self.reap() {
            if self.exit_code.is_some() && !keeps_background {
                return;
            }
            self.report(true);
            if !sleep(Some(LIFELINE), None) {
                continue;
            }
            match rustix::io::read(lifeline(), &mut [0]) {
                Ok(1) => self.signal(Signal::INT),
                _ => return self.terminate(),
            }
        }
    }

    fn terminate(&mut self) {
        self.signal(Signal::TERM);
        self.wait(GRACE);
    }

    fn wait(&mut self, timeout: Duration) {
        let began = Instant::now();
        while self.reap() && self.exit_code.is_none() && began.elapsed() < timeout {
            sleep(None, Some(timeout.saturating_sub(began.elapsed())));
        }
    }

    pub(super) fn end_all(&mut self) {
        // Where orphans are not adopted, the process group is all that can be found, even after its leader has exited.
        if self.exit_code.is_none() || !cfg!(target_os = "linux") {
            _ = process::kill_process_group(self.command, Signal::KILL);
        }
        // Each killed child's children are adopted in turn. The loop gives up on what it may not signal, such as
        // `sudo`.
        while self.reap() && kill_children() {
            sleep(None, Some(Duration::from_millis(20)));
        }
        self.reap();
    }

    fn signal(&self, signal: Signal) {
        // Once the command is reaped, its number may be somebody else's.
        if self.exit_code.is_none() && process::kill_process_group(self.command, signal).is_err() {
            _ = process::kill_process(self.command, signal);
        }
    }

    /// Reaps the children that have exited, keeps the command's exit code, and says whether any child is left.
    fn reap(&mut self) -> bool {
        reap(|pid, status| {
            if pid == self.command {
                let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                self.exit_code = code.map(|code| code as u8);
            }
        })
    }

    fn report(&mut self, left_jobs: bool) {
        if let Some(code) = self.exit_code.filter(|_| !self.reported) {
            _ = rustix::io::write(lifeline(), &[code, left_jobs.into()]);
            self.reported = true;
        }
    }
}

/// Calls `on_exit` for each child that has exited, and says whether any child is left.
pub(super) fn reap(mut on_exit: impl FnMut(Pid, WaitStatus)) -> bool {
    loop {
        match process::wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) => on_exit(pid, status),
            ended => return ended.is_ok(),
        }
    }
}

/// Kills every child of this process, and says whether there was one that it could.
#[cfg(target_os = "linux")]
fn kill_children() -> bool {
    kill_listed_children() || kill_children_among_all()
}

/// The kernel's own list saves a look at each process of the machine. Not every kernel has it, and it may miss a child.
#[cfg(target_os = "linux")]
fn kill_listed_children() -> bool {
    use rustix::fs::{Mode, OFlags, open};

    let mut list = [0; 4096];
    let read = open(c"/proc/thread-self/children", OFlags::RDONLY, Mode::empty())
        .and_then(|file| rustix::io::read(file, &mut list));
    let numbers = str::from_utf8(&list[..read.unwrap_or(0)]).unwrap_or_default();
    numbers.split_ascii_whitespace().filter(|number| kill_if_child(number)).count() > 0
}

#[cfg(target_os = "linux")]
fn kill_children_among_all() -> bool {
    use rustix::fs::{Mode, OFlags, RawDir, open};

    let Ok(all) = open(c"/proc", OFlags::RDONLY | OFlags::DIRECTORY, Mode::empty()) else { return false };
    let mut buffer = [std::mem::MaybeUninit::uninit(); 4096];
    let mut entries = RawDir::new(all, &mut buffer);
    let mut killed = false;
    while let Some(Ok(entry)) = entries.next() {
        killed |= entry.file_name().to_str().is_ok_and(kill_if_child);
    }
    killed
}

#[cfg(target_os = "linux")]
fn kill_if_child(number: &str) -> bool {
    use rustix::process::{WaitId, WaitIdOptions};

    let Some(pid) = number.parse().ok().and_then(Pid::from_raw) else { return false };
    // Only a parent can wait for a process, and a pid is not reused before it is reaped. So no other process is killed.
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    process::waitid(WaitId::Pid(pid), peek).is_ok() && process::kill_process(pid, Signal::KILL).is_ok()
}

#[cfg(not(target_os = "linux"))]
fn kill_children() -> bool {
    false
}

pub(super) fn lifeline() -> BorrowedFd<'static> {
    // SAFETY: the keeper puts the lifeline there first of all, and never closes it.
    unsafe { BorrowedFd::borrow_raw(LIFELINE) }
}

/// Sleeps until a child ends, `watched` can be read or the time is up. Says whether it was `watched`.
pub(super) fn sleep(watched: Option<RawFd>, time: Option<Duration>) -> bool {
    let time = time.map(|time| libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos() as _ });
    let time = time.as_ref().map_or(ptr::null(), ptr::from_ref);
    let mut mask = signals(libc::sigfillset);
    // SAFETY: zeroes are an empty set, the descriptor is below FD_SETSIZE, and every pointer is null or to a local.
    unsafe {
        // SIGCHLD gets through only during the call, so none is lost between a look at the children and the sleep.
        libc::sigdelset(&mut mask, libc::SIGCHLD);
        let mut readable: libc::fd_set = zeroed();
        if let Some(watched) = watched {
            libc::FD_SET(watched, &mut readable);
        }
        libc::pselect(LIFELINE + 1, &mut readable, ptr::null_mut(), ptr::null_mut(), time, &mask) > 0
    }
}

/// Closes the descriptors from `first` up.
pub(super) fn close_from(first: RawFd) {
    #[cfg(target_os = "linux")]
    // SAFETY: the values that own these descriptors are never used or dropped in this process.
    if unsafe { libc::syscall(libc::SYS_close_range, first, RawFd::MAX, 0) } == 0 {
        return;
    }
    let limit = process::getrlimit(process::Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 16);
    for descriptor in first..limit as RawFd {
        // SAFETY: as above.
        unsafe { libc::close(descriptor) };
    }
}

extern "C" fn wake(_signal: libc::c_int) {}

fn set_handler(signal: libc::c_int, handler: libc::sighandler_t) {
    // SAFETY: zeroes are a valid action, and the handler is the default or does nothing.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        action.sa_sigaction = handler;
        libc::sigaction(signal, &action, ptr::null_mut());
    }
}

fn signals(fill: unsafe extern "C" fn(*mut libc::sigset_t) -> libc::c_int) -> libc::sigset_t {
    // SAFETY: a signal set is plain bits, and `fill` is one of the two functions that initialise one.
    unsafe {
        let mut set = zeroed();
        fill(&mut set);
        set
    }
}

fn set_mask(blocked: &libc::sigset_t) {
    // SAFETY: the set is initialised, and the old one is not asked for.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, blocked, ptr::null_mut()) };
}
