//! The system calls that both Linux backends refuse.

use std::collections::BTreeMap;
use std::{env, io};

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

/// Call numbers from here up belong to x32, a second way into the same calls on x86-64.
const X32_CALLS: u32 = 0x4000_0000;

/// The bits of a socket's type that are not flags.
const SOCKET_KIND: u64 = 0xf;

/// The filter, compiled. It fails on a processor that the compiler does not know.
pub(super) fn program(network: bool) -> io::Result<BpfProgram> {
    let filter = compile(network).map_err(|error| io::Error::other(format!("no seccomp filter: {error}")))?;
    let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut program = vec![
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, X32_CALLS),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
    ];
    program.extend(filter);
    Ok(program)
}

/// `program` as the kernel lays it out.
pub(super) fn bytes(program: &[sock_filter]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for step in program {
        bytes.extend(step.code.to_ne_bytes());
        bytes.extend([step.jt, step.jf]);
        bytes.extend(step.k.to_ne_bytes());
    }
    bytes
}

// The types of libc's constants differ from one target to the next.
#[allow(clippy::unnecessary_cast)]
fn compile(network: bool) -> Result<BpfProgram, BackendError> {
    use SeccompCmpOp::{Eq, MaskedEq, Ne};
    // The kernel reads only the low half of these arguments, so the high half must not count.
    let when = |argument, compare, value| {
        SeccompRule::new(vec![SeccompCondition::new(argument, SeccompCmpArgLen::Dword, compare, value)?])
    };
    let always = Vec::new;
    let mut refused = vec![
        // Typing into a terminal.
        (libc::SYS_ioctl, vec![when(1, Eq, libc::TIOCSTI as u64)?, when(1, Eq, libc::TIOCLINUX as u64)?]),
        // A ring makes calls that no filter sees.
        (libc::SYS_io_uring_setup, always()),
        // Keyrings are shared with the user's other processes.
        (libc::SYS_add_key, always()),
        (libc::SYS_keyctl, always()),
        (libc::SYS_request_key, always()),
    ];
    if !network {
        let of_kind = |kind: i32| when(1, MaskedEq(SOCKET_KIND), kind as u64);
        refused.extend([
            // Listing the interfaces is harmless, and some runtimes do not start without it.
            (libc::SYS_socket, vec![when(0, Ne, libc::AF_NETLINK as u64)?, when(2, Ne, libc::NETLINK_ROUTE as u64)?]),
            // A pair of streams reaches only itself, but either end of a datagram pair can send to any address.
            (
                libc::SYS_socketpair,
                vec![when(0, Ne, libc::AF_UNIX as u64)?, of_kind(libc::SOCK_DGRAM)?, of_kind(libc::SOCK_RAW)?],
            ),
            (libc::SYS_connect, always()),
        ]);
    }
    let refused: BTreeMap<_, _> = refused.into_iter().map(|(call, rules)| (call as i64, rules)).collect();
    let refusal = SeccompAction::Errno(libc::EPERM as u32);
    SeccompFilter::new(refused, SeccompAction::Allow, refusal, env::consts::ARCH.try_into()?)?.try_into()
}
