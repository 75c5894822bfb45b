//! Sockets. The test runs itself in the sandbox as the client of its own listeners.

use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener, UnixStream};
use std::{env, fs, io, thread};

use landlock::{AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr};
use rollbook_machine::{Backend, Confinement, Unreadable};

use super::{Site, confine};
use crate::process::tests::{LONG, eventually, processes, run, shell, start, text, this_test};
use crate::process::{Command, Processes};

with_each_backend!(the_machine_s_ports_need_the_network, the_machine_s_unix_sockets_must_be_opened);
with_each_backend!(namespaces: a_server_is_reached_by_later_commands_and_by_nobody_else);

const TASK: &str = "ROLLBOOK_TEST_SOCKET";

/// Does the task that the test was started again for, if it was.
fn is_client() -> bool {
    let Ok(task) = env::var(TASK) else { return false };
    println!("outcome: {:?}", perform(&task).map_err(|error| error.kind()));
    true
}

fn perform(task: &str) -> io::Result<()> {
    match task.split_once(' ').unwrap() {
        ("tcp", address) => TcpStream::connect(address).map(drop),
        ("udp", address) => UdpSocket::bind("127.0.0.1:0")?.send_to(b"x", address).map(drop),
        ("stream", path) => UnixStream::connect(path).map(drop),
        ("abstract", name) => UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?).map(drop),
        ("pair", path) => UnixDatagram::pair()?.0.send_to(b"x", path).map(drop),
        ("own", path) => UnixListener::bind(path).and_then(|_listener| UnixStream::connect(path)).map(drop),
        (_, address) => TcpListener::bind(address).map(|_listener| {
            println!("ready");
            thread::sleep(LONG);
        }),
    }
}

fn command(site: &Site, confinement: &Confinement, task: &str) -> Command {
    let argv = ["env".into(), format!("{TASK}={task}")].into_iter().chain(this_test()).collect();
    Command { number: 2, argv, confinement: Some(confinement.clone()), ..shell("", &site.project) }
}

async fn succeeds(session: &Processes, site: &Site, confinement: &Confinement, task: &str) -> bool {
    let printed = text(&run(session, command(site, confinement, task)).await);
    assert!(printed.contains("outcome: "), "{task}: {printed}");
    printed.contains("outcome: Ok(())")
}

async fn the_machine_s_ports_need_the_network(backend: Backend) {
    if is_client() {
        return;
    }
    let site = Site::new();
    let session = processes();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    tcp.set_nonblocking(true).unwrap();
    udp.set_nonblocking(true).unwrap();
    let listeners: [(String, &dyn Fn() -> bool); 2] = [
        (format!("tcp {}", tcp.local_addr().unwrap()), &|| tcp.accept().is_ok()),
        (format!("udp {}", udp.local_addr().unwrap()), &|| udp.recv(&mut [0]).is_ok()),
    ];
    let off = confine(Some(backend), &[&site.project]);
    for (task, was_reached) in listeners {
        succeeds(&session, &site, &off, &task).await;
        assert!(!was_reached(), "{task}");
        assert!(succeeds(&session, &site, &Confinement { network: true, ..off.clone() }, &task).await);
        eventually(&task, was_reached);
    }
}

async fn the_machine_s_unix_sockets_must_be_opened(backend: Backend) {
    if is_client() {
        return;
    }
    let site = Site::new();
    let session = processes();
    let stream = site.project.join("stream");
    let datagram = site.project.join("datagram");
    let name = site.top.to_str().unwrap();
    let _listeners = (
        UnixListener::bind(&stream).unwrap(),
        UnixDatagram::bind(&datagram).unwrap(),
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap(),
    );
    let tasks =
        [format!("stream {}", stream.display()), format!("pair {}", datagram.display()), format!("abstract {name}")];
    tasks.iter().for_each(|task| perform(task).unwrap());
    let closed = confine(Some(backend), &[&site.project]);
    for network in [false, true] {
        for task in &tasks {
            assert!(!succeeds(&session, &site, &Confinement { network, ..closed.clone() }, task).await, "{task}");
        }
    }
    let unreadable = Unreadable { except: vec![stream], ..Unreadable::default() };
    assert!(succeeds(&session, &site, &Confinement { unreadable, ..closed.clone() }, &tasks[0]).await);

    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let tells_sockets_apart = strict.handle_access(AccessFs::ResolveUnix).is_ok();
    assert_eq!(succeeds(&session, &site, &closed, "own mine").await, tells_sockets_apart);
}

async fn a_server_is_reached_by_later_commands_and_by_nobody_else(backend: Backend) {
    if is_client() {
        return;
    }
    let site = Site::new();
    let session = processes();
    // The machine's own listener on the same port shows that the two do not meet.
    let machine = TcpListener::bind("127.0.0.1:0").unwrap();
    machine.set_nonblocking(true).unwrap();
    let address = machine.local_addr().unwrap();
    let policy = confine(Some(backend), &[&site.project]);
    start(&session, Command { number: 1, ..command(&site, &policy, &format!("listen {address}")) }).await;
    let connect = format!("tcp {address}");
    assert!(succeeds(&session, &site, &policy, &connect).await);

    // Another protected path takes a new sandbox, which joins the loopback of the old one.
    fs::create_dir_all(site.project.join("clone/.git")).unwrap();
    let later = Confinement { protected: vec![site.project.join("clone/.git")], ..policy.clone() };
    assert!(succeeds(&session, &site, &later, &connect).await);

    assert!(!succeeds(&session, &site, &confine(Some(backend), &[]), &connect).await, "another policy");
    assert!(!succeeds(&processes(), &site, &policy, &connect).await, "another session");
    assert!(machine.accept().is_err());
}
