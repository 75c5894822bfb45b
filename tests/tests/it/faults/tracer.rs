//! Running the binary under ptrace, to see each system call that changes a file, and to kill it just before any one.
//!
//! A kill after a pause lands wherever the machine's speed puts it. These land where the test says.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use libc::{c_long, pid_t};

const TRACE_ME: c_long = 0;
const RUN_TO_NEXT_CALL: c_long = 24;
const SET_OPTIONS: c_long = 0x4200;
const GET_CALL: c_long = 0x420e;
/// The first byte of what [`GET_CALL`] gives, when a call is about to be made.
const ENTRY: u8 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Act {
    /// A new file or folder.
    Create,
    Write,
    Sync,
    /// An extended attribute.
    Mark,
    /// A link or a rename, which gives the step's file the step's path.
    Name,
    Remove,
}

/// One system call.
#[derive(Debug, Clone)]
pub(super) struct Step {
    pub(super) act: Act,
    pub(super) path: PathBuf,
    /// The inode, or 0 if there is none yet. A draft has no name to be known by.
    pub(super) file: u64,
}

pub(super) struct Traced {
    /// The steps that were made.
    pub(super) steps: Vec<Step>,
    pub(super) status: ExitStatus,
    pub(super) stderr: String,
}

/// Runs `command`, and notes its steps on the paths that `is_watched` accepts. Its child processes are not traced.
///
/// `is_fatal` is shown the steps so far and the next. If it says so, the process gets SIGKILL and never makes that step.
pub(super) fn trace(
    command: &mut Command,
    is_watched: impl Fn(&Path) -> bool,
    is_fatal: impl Fn(&[Step], &Step) -> bool,
) -> Traced {
    let mut errors = tempfile::tempfile().unwrap();
    command.process_group(0).stdout(Stdio::null()).stderr(errors.try_clone().unwrap());
    // SAFETY: the closure makes one system call, which a forked child may do.
    unsafe { command.pre_exec(|| ptrace(TRACE_ME, 0, 0, 0)) };
    #[allow(clippy::zombie_processes, reason = "`next_stop` waits for it")]
    let process = command.spawn().expect("a child may be traced").id() as pid_t;
    next_stop(process);
    let options = libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_EXITKILL;
    ptrace(SET_OPTIONS, process, 0, options as usize).and_then(|()| ptrace(RUN_TO_NEXT_CALL, process, 0, 0)).unwrap();

    let mut steps = Vec::new();
    let mut is_killed = false;
    let status = loop {
        let (thread, status) = next_stop(process);
        let signal = match status.stopped_signal() {
            None if thread == process => break status,
            None => continue,
            Some(_) if is_killed => 0,
            Some(signal) if signal == libc::SIGTRAP | 0x80 => {
                match Thread(thread).step().filter(|step| is_watched(&step.path)) {
                    Some(step) if is_fatal(&steps, &step) => {
                        is_killed = true;
                        let group = rustix::process::Pid::from_raw(process).unwrap();
                        rustix::process::kill_process_group(group, rustix::process::Signal::KILL).unwrap();
                    }
                    step => steps.extend(step),
                }
                0
            }
            // These announce a new thread.
            Some(libc::SIGTRAP | libc::SIGSTOP) => 0,
            Some(signal) => signal,
        };
        // It fails if the process has ended meanwhile.
        _ = ptrace(RUN_TO_NEXT_CALL, thread, 0, signal as usize);
    };
    let mut stderr = String::new();
    errors.rewind().and_then(|()| errors.read_to_string(&mut stderr)).unwrap();
    Traced { steps, status, stderr }
}

fn ptrace(request: c_long, thread: pid_t, address: usize, data: usize) -> std::io::Result<()> {
    // SAFETY: only `GET_CALL` writes to this process, and its caller gives a buffer and the size of that.
    let result = unsafe { libc::syscall(libc::SYS_ptrace, request, c_long::from(thread), address, data) };
    if result < 0 { Err(std::io::Error::last_os_error()) } else { Ok(()) }
}

/// Waits for any thread of `process`. Asking by its group leaves the children of other tests alone.
fn next_stop(process: pid_t) -> (pid_t, ExitStatus) {
    let mut status = 0;
    // SAFETY: it writes only to `status`.
    let thread = unsafe { libc::waitpid(-process, &mut status, libc::__WALL) };
    assert!(thread > 0, "{}", std::io::Error::last_os_error());
    (thread, ExitStatus::from_raw(status))
}

/// A thread that is stopped at a system call.
struct Thread(pid_t);

impl Thread {
    /// The step that it is about to make, if its call is one.
    fn step(&self) -> Option<Step> {
        let mut call = [0_u64; 11];
        ptrace(GET_CALL, self.0, size_of_val(&call), call.as_mut_ptr().expose_provenance()).ok()?;
        let [stage, _, _, number, first, second, third, fourth, ..] = call;
        if stage.to_ne_bytes()[0] != ENTRY {
            return None;
        }
        #[cfg(target_arch = "x86_64")]
        let cwd = libc::AT_FDCWD as u64;
        let creates = |flags: u64| flags as i32 & libc::O_CREAT != 0;
        match number as c_long {
            libc::SYS_write | libc::SYS_writev | libc::SYS_pwrite64 => self.on_open_file(Act::Write, first),
            libc::SYS_sendfile | libc::SYS_ftruncate => self.on_open_file(Act::Write, first),
            libc::SYS_copy_file_range => self.on_open_file(Act::Write, third),
            libc::SYS_fsync | libc::SYS_fdatasync => self.on_open_file(Act::Sync, first),
            libc::SYS_fsetxattr => self.on_open_file(Act::Mark, first),
            libc::SYS_linkat | libc::SYS_renameat | libc::SYS_renameat2 => {
                naming(&self.path(first, second)?, self.path(third, fourth)?)
            }
            libc::SYS_unlinkat => removal(self.path(first, second)?),
            libc::SYS_mkdirat => creation(self.path(first, second)?),
            libc::SYS_openat if creates(third) => creation(self.path(first, second)?),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_link | libc::SYS_rename => naming(&self.path(cwd, first)?, self.path(cwd, second)?),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_unlink => removal(self.path(cwd, first)?),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_mkdir => creation(self.path(cwd, first)?),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_open if creates(second) => creation(self.path(cwd, first)?),
            _ => None,
        }
    }

    fn in_proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }

    fn on_open_file(&self, act: Act, descriptor: u64) -> Option<Step> {
        let link = self.in_proc(&format!("fd/{}", descriptor as i32));
        Some(Step { act, path: link.read_link().ok()?, file: link.metadata().ok()?.ino() })
    }

    /// The path at `address` in the thread's memory, which starts from the open `folder`.
    fn path(&self, folder: u64, address: u64) -> Option<PathBuf> {
        let mut bytes = [0; 1024];
        File::open(self.in_proc("mem")).ok()?.read_at(&mut bytes, address).ok()?;
        let path = std::ffi::CStr::from_bytes_until_nul(&bytes).ok()?.to_str().ok()?;
        if let Some(own) = path.strip_prefix("/proc/self/") {
            return Some(self.in_proc(own));
        }
        let start = if folder as i32 == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{}", folder as i32) };
        Some(self.in_proc(&start).read_link().ok()?.join(path).components().collect())
    }
}

fn naming(from: &Path, path: PathBuf) -> Option<Step> {
    Some(Step { act: Act::Name, file: from.metadata().ok()?.ino(), path })
}

fn removal(path: PathBuf) -> Option<Step> {
    Some(Step { act: Act::Remove, file: path.metadata().ok()?.ino(), path })
}

fn creation(path: PathBuf) -> Option<Step> {
    (!path.exists()).then_some(Step { act: Act::Create, file: 0, path })
}
