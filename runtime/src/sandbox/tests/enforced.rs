//! What the Linux backends do to real processes. Each denial has a control, in which the same action works.

use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use rollbook_trace::event::CallResult;

use super::{Site, confine};
use crate::process::Command;
use crate::process::tests::{self as process, processes, run, send, shell, start, text, this_test};
use crate::sandbox::{Backend, Confinement, bubblewrap};

macro_rules! with_each_backend {
    ($($check:ident),* $(,)?) => {$(
        mod $check {
            #[tokio::test]
            #[ignore = "needs bubblewrap"]
            async fn bubblewrap() {
                super::$check(super::Backend::Bubblewrap).await;
            }

            #[tokio::test]
            #[ignore = "needs Landlock"]
            async fn landlock() {
                super::$check(super::Backend::Landlock).await;
            }
        }
    )*};
}

with_each_backend!(
    writes_stay_inside_the_roots,
    read_only_writes_nothing,
    sockets_need_the_network,
    ordinary_work_is_possible,
    no_capability_is_left,
    a_terminal_works,
    no_keys_can_be_faked,
    cancel_ends_everything,
    nothing_outlives_a_killed_agent,
);

async fn run_in(site: &Site, confinement: Option<Confinement>, script: &str) -> CallResult {
    run(&processes(), Command { confinement, ..shell(script, &site.project) }).await
}

/// `script` has its `effect` under `allowed` only. Under `denied` it must still have started.
async fn check_denied(
    site: &Site,
    script: &str,
    effect: impl Fn() -> bool,
    denied: Confinement,
    allowed: Option<Confinement>,
) {
    let result = run_in(site, Some(denied), &format!("echo began; {script}")).await;
    assert!(text(&result).starts_with("began\n") && result.exit_code != Some(0) && !effect(), "{script}: {result:?}");
    let result = run_in(site, allowed, script).await;
    assert!(result.exit_code == Some(0) && effect(), "control of {script}: {result:?}");
}

async fn writes_stay_inside_the_roots(backend: Backend) {
    for script in [
        "echo new >../outside/file",
        "echo new >link/file",
        "ln -s ../outside/file fresh$$ && echo new >fresh$$; status=$?; rm fresh$$; exit $status",
        "sh -c 'sh -c \"echo new >../outside/file\" & wait $!' & wait $!",
        "rm ../outside/file",
        "truncate -s 0 ../outside/file",
        "mv ../outside/file ../outside/moved",
    ] {
        let site = Site::new();
        let file = site.outside.join("file");
        fs::write(&file, "old").unwrap();
        symlink(&site.outside, site.project.join("link")).unwrap();
        let changed = || fs::read(&file).ok().as_deref() != Some(b"old");
        let (denied, allowed) =
            (confine(Some(backend), &[&site.project]), confine(Some(backend), &[&site.project, &site.outside]));
        check_denied(&site, script, changed, denied, Some(allowed)).await;
    }
}

async fn read_only_writes_nothing(backend: Backend) {
    let site = Site::new();
    let (denied, allowed) = (confine(Some(backend), &[]), confine(Some(backend), &[&site.project]));
    check_denied(&site, "touch file", || site.project.join("file").exists(), denied, Some(allowed)).await;
}

/// The test runs itself in the sandbox as the client of its own listeners.
async fn sockets_need_the_network(backend: Backend) {
    const TARGET: &str = "ROLLBOOK_TEST_REACH";
    if let Ok(target) = env::var(TARGET) {
        return println!("outcome: {:?}", reach(&target).map_err(|error| error.kind()));
    }
    let site = Site::new();
    let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let (stream_path, datagram_path) = (site.project.join("stream"), site.project.join("datagram"));
    let (stream, datagram) = (UnixListener::bind(&stream_path).unwrap(), UnixDatagram::bind(&datagram_path).unwrap());
    tcp.set_nonblocking(true).unwrap();
    udp.set_nonblocking(true).unwrap();
    stream.set_nonblocking(true).unwrap();
    datagram.set_nonblocking(true).unwrap();
    let listeners: [(String, &dyn Fn() -> bool); 4] = [
        (format!("tcp {}", tcp.local_addr().unwrap()), &|| tcp.accept().is_ok()),
        (format!("udp {}", udp.local_addr().unwrap()), &|| udp.recv(&mut [0]).is_ok()),
        (format!("stream {}", stream_path.display()), &|| stream.accept().is_ok()),
        (format!("pair {}", datagram_path.display()), &|| datagram.recv(&mut [0]).is_ok()),
    ];
    for (target, was_reached) in listeners {
        for (network, outcome) in [(false, "outcome: Err(PermissionDenied)"), (true, "outcome: Ok(())")] {
            let confinement = Some(Confinement { network, ..confine(Some(backend), &[&site.project]) });
            let argv = ["env".into(), format!("{TARGET}={target}")].into_iter().chain(this_test()).collect();
            let result = run(&processes(), Command { argv, confinement, ..shell("", &site.project) }).await;
            assert!(text(&result).contains(outcome), "{target}: {}", text(&result));
            if network { process::eventually(&target, was_reached) } else { assert!(!was_reached(), "{target}") }
        }
    }
}

fn reach(target: &str) -> io::Result<()> {
    match target.split_once(' ').unwrap() {
        ("tcp", address) => TcpStream::connect(address).map(drop),
        ("udp", address) => UdpSocket::bind("127.0.0.1:0")?.send_to(b"x", address).map(drop),
        ("stream", path) => UnixStream::connect(path).map(drop),
        (_, path) => UnixDatagram::pair()?.0.send_to(b"x", path).map(drop),
    }
}

async fn ordinary_work_is_possible(backend: Backend) {
    let site = Site::new();
    fs::write(site.outside.join("file"), "read\n").unwrap();
    let script = "set -e; mkdir a b; cp ../outside/file a; ln a/file b; chmod +x b/file; cat b/file >/dev/stderr; \
                  rm -r a b; echo >/dev/null; exit 3";
    let result = run_in(&site, Some(confine(Some(backend), &[&site.project, &site.top.join("missing")])), script).await;
    assert_eq!((result.exit_code, text(&result)), (Some(3), "read\n".into()));
    assert_eq!(site.project.read_dir().unwrap().count(), 0, "the sandbox left litter");
}

async fn no_capability_is_left(backend: Backend) {
    let script = "cat /proc/self/status";
    let status = text(&run_in(&Site::new(), Some(confine(Some(backend), &[])), script).await);
    for line in ["CapPrm:\t0000000000000000", "CapEff:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"] {
        assert!(status.contains(line), "{status}");
    }
}

async fn a_terminal_works(backend: Backend) {
    process::check_terminal(Some(confine(Some(backend), &[]))).await;
}

/// The test runs itself on a terminal of its own, and tries to type into that.
#[allow(unsafe_code)]
async fn no_keys_can_be_faked(backend: Backend) {
    if env::var_os("ROLLBOOK_TEST_TYPE").is_some() {
        // SAFETY: the request reads one byte, from a string that has it.
        let failed = unsafe { libc::ioctl(0, libc::TIOCSTI, c" ".as_ptr()) } != 0;
        // A kernel that has turned the request off for everybody gives another error.
        return println!("refused: {}", failed && io::Error::last_os_error().raw_os_error() == Some(libc::EPERM));
    }
    for (confinement, outcome) in [(Some(confine(Some(backend), &[])), "refused: true"), (None, "refused: false")] {
        let argv = ["env".into(), "ROLLBOOK_TEST_TYPE=1".into()].into_iter().chain(this_test()).collect();
        let result = run(&processes(), Command { argv, confinement, tty: true, ..shell("", Path::new("/")) }).await;
        assert!(text(&result).contains(outcome), "{}", text(&result));
    }
}

async fn cancel_ends_everything(backend: Backend) {
    process::check_cancel_ends_everything(|folder| Some(confine(Some(backend), &[folder]))).await;
}

async fn nothing_outlives_a_killed_agent(backend: Backend) {
    process::check_nothing_outlives_a_killed_agent(|folder| Some(confine(Some(backend), &[folder]))).await;
}

fn in_bubblewrap(roots: &[&Path]) -> Confinement {
    confine(Some(Backend::Bubblewrap), roots)
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn protected_paths_cannot_be_written_made_or_moved_aside() {
    for (script, effect) in [
        ("touch .git/hooks/pre-commit", "project/.git/hooks/pre-commit"),
        ("mv .git aside", "project/aside"),
        ("mkdir -p .rollbook && touch .rollbook/config.toml", "project/.rollbook/config.toml"),
        ("rm -rf .agents; mkdir -p .agents/skills", "project/.agents/skills"),
        ("touch ../outside/home/config.toml", "outside/home/config.toml"),
        ("mkdir -p ../later/home", "later/home"),
        ("mv ../outside ../aside", "aside/home"),
        ("mv ../project ../aside", "aside/.git"),
    ] {
        let site = Site::new();
        fs::create_dir_all(site.project.join(".git/hooks")).unwrap();
        fs::create_dir(site.outside.join("home")).unwrap();
        let protected = vec![site.outside.join("home"), site.top.join("later/home")];
        let denied = Confinement { protected, ..in_bubblewrap(&[&site.top, &site.project]) };
        let happened = || site.top.join(effect).exists();
        check_denied(&site, script, happened, denied, Some(in_bubblewrap(&[&site.top]))).await;
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_command_that_ends_leaves_another_s_protection_in_place() {
    let (site, session) = (Site::new(), processes());
    let confinement = Some(in_bubblewrap(&[&site.project]));
    let script = "echo ready; until test -e go; do sleep 0.01; done; mkdir -p .git/hooks";
    start(&session, Command { confinement: confinement.clone(), ..shell(script, &site.project) }).await;
    assert_eq!(run_in(&site, confinement, "true").await.exit_code, Some(0));
    fs::write(site.project.join("go"), "").unwrap();
    assert_eq!(send(&session, "", process::LONG).await.exit_code, Some(1));
    assert_eq!(site.project.read_dir().unwrap().count(), 1);
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn bubblewrap_hides_other_processes_and_keeps_modes_outside() {
    let site = Site::new();
    assert_eq!(Backend::detect_in(&site.project, false), Some(Backend::Bubblewrap));
    let namespace = text(&run_in(&site, Some(in_bubblewrap(&[])), "readlink /proc/self/ns/pid").await);
    assert!(
        namespace.starts_with("pid:") && Path::new(namespace.trim()) != fs::read_link("/proc/self/ns/pid").unwrap()
    );
    assert_eq!(run_in(&site, Some(in_bubblewrap(&[])), "test -w /proc/sys/vm/swappiness").await.exit_code, Some(1));

    let changed = || fs::metadata(&site.outside).unwrap().permissions().mode() & 0o777 == 0o711;
    check_denied(&site, "chmod 711 ../outside", changed, in_bubblewrap(&[&site.project]), None).await;
}

#[test]
fn bwrap_is_never_taken_from_a_relative_entry_or_the_working_folder() {
    let site = Site::new();
    for folder in [&site.project, &site.outside] {
        fs::write(folder.join("bwrap"), "").unwrap();
        fs::set_permissions(folder.join("bwrap"), fs::Permissions::from_mode(0o755)).unwrap();
    }
    symlink(site.project.join("bwrap"), site.top.join("bwrap")).unwrap();
    let up: PathBuf = env::current_dir().unwrap().iter().skip(1).map(|_| "..").collect();
    let relative = up.join(site.outside.strip_prefix("/").unwrap());
    assert!(relative.join("bwrap").exists());

    let find = |folders: &[&PathBuf]| {
        bubblewrap::find(&env::join_paths(folders).unwrap(), "bwrap", std::slice::from_ref(&site.project))
    };
    assert_eq!(find(&[&relative, &site.project, &site.top]), None);
    assert_eq!(find(&[&site.project, &site.outside]), Some(site.outside.join("bwrap")));
}
