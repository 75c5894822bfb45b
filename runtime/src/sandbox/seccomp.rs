//! The system calls that every Linux backend refuses.

use std::collections::BTreeMap;
use std::{env, io};

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

use super::Network;

/// Whether Unix sockets may be made. No namespace keeps one from reaching a service of the machine by its path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum UnixSockets {
    Allowed,
    Refused,
}

/// Call numbers from here up belong to x32, a second way into the same calls on x86-64.
const X32_CALLS: u32 = 0x4000_0000;

/// The bits of a socket's type that are not flags.
const SOCKET_KIND: u64 = 0xf;

/// The filter, compiled. It fails on a processor that the compiler does not know.
pub(super) fn program(network: Network, unix_sockets: UnixSockets) -> io::Result<BpfProgram> {
    let filter =
        compile(network, unix_sockets).map_err(|error| io::Error::other(format!("no seccomp filter: {error}")))?;
    let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut program = vec![
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, X32_CALLS),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
    ];
    program.extend(filter);
    Ok(program)
}

// The types of libc's constants differ from one target to the next.
#[allow(clippy::unnecessary_cast)]
fn compile(network: Network, unix_sockets: UnixSockets) -> Result<BpfProgram, BackendError> {
    use SeccompCmpOp::{Eq, MaskedEq, Ne};
    // The kernel reads only the low half of these arguments, so the high half must not count.
    let condition = |argument, compare, value| SeccompCondition::new(argument, SeccompCmpArgLen::Dword, compare, value);
    let when = |argument, compare, value| SeccompRule::new(vec![condition(argument, compare, value)?]);
    let always = Vec::new;
    let mut refused = vec![
        // Typing into a terminal.
        (libc::SYS_ioctl, vec![when(1, Eq, libc::TIOCSTI as u64)?, when(1, Eq, libc::TIOCLINUX as u64)?]),
        // The operations on an io_uring bypass seccomp filters.
        (libc::SYS_io_uring_setup, always()),
        // Keyrings are shared with the user's other processes.
        (libc::SYS_add_key, always()),
        (libc::SYS_keyctl, always()),
        (libc::SYS_request_key, always()),
    ];
    // Listing the interfaces is harmless, and some runtimes do not start without it.
    let mut families = vec![libc::AF_NETLINK];
    families.extend((unix_sockets == UnixSockets::Allowed).then_some(libc::AF_UNIX));
    let mut sockets = Vec::new();
    if network == Network::None {
        let netlink = condition(0, Eq, libc::AF_NETLINK as u64)?;
        sockets.push(SeccompRule::new(vec![netlink, condition(2, Ne, libc::NETLINK_ROUTE as u64)?])?);
    } else {
        families.extend([libc::AF_INET, libc::AF_INET6]);
    }
    let other_family: Result<_, _> = families.into_iter().map(|family| condition(0, Ne, family as u64)).collect();
    sockets.push(SeccompRule::new(other_family?)?);
    refused.push((libc::SYS_socket, sockets));

    let mut pairs = vec![when(0, Ne, libc::AF_UNIX as u64)?];
    if unix_sockets == UnixSockets::Refused {
        // A pair of streams reaches only itself, but either end of a datagram pair can send to any address.
        let of_kind = |kind: i32| when(1, MaskedEq(SOCKET_KIND), kind as u64);
        pairs.extend([of_kind(libc::SOCK_DGRAM)?, of_kind(libc::SOCK_RAW)?]);
    }
    refused.push((libc::SYS_socketpair, pairs));
    let refused: BTreeMap<_, _> = refused.into_iter().map(|(call, rules)| (call as i64, rules)).collect();
    let refusal = SeccompAction::Errno(libc::EPERM as u32);
    SeccompFilter::new(refused, SeccompAction::Allow, refusal, env::consts::ARCH.try_into()?)?.try_into()
}
