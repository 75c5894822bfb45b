//! An HTTP proxy that keeps a client offline where no network namespace can.
//!
//! It forwards a connection only to a loopback port that was opened after the proxy started, which is assumed to be the
//! client's own server. It refuses everything else, and resolves no names.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use reqwest::Url;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use super::Error;
use super::listener::{DRAIN_PAUSE, error_body};

const MAX_HEAD_BYTES: u64 = 64 << 10;
const MAX_REFUSED: usize = 100;
/// How long to wait when a connection cannot be accepted, as when no descriptor is free.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The proxy to name in `HTTP_PROXY` and `HTTPS_PROXY`. It runs until it is dropped.
pub struct RefusingProxy {
    address: SocketAddr,
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

struct Shared {
    /// The ports of this machine that are refused too. At first, those that it listened on before the client started.
    closed_ports: Mutex<BTreeSet<u16>>,
    /// The option that lifts a refusal.
    option: &'static str,
    refused: Mutex<BTreeSet<String>>,
}

impl RefusingProxy {
    /// Starts the proxy on a free loopback port.
    ///
    /// # Errors
    /// If there is no such port.
    pub async fn start() -> Result<Self, Error> {
        Self::start_with(listening_ports(), "--allow-network").await
    }

    /// The same, for a client that may reach every port of this machine but `closed_ports`. A refusal names `option` as
    /// the way to lift it.
    ///
    /// # Errors
    /// As for [`RefusingProxy::start`].
    pub async fn start_with(closed_ports: BTreeSet<u16>, option: &'static str) -> Result<Self, Error> {
        let failed = |cause| Error::Listen { address: "127.0.0.1:0".into(), cause };
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(failed)?;
        let address = socket.local_addr().map_err(failed)?;
        let shared = Arc::new(Shared { closed_ports: closed_ports.into(), option, refused: Mutex::default() });
        let task = tokio::spawn(shared.clone().accept(socket));
        Ok(Self { address, shared, task })
    }

    /// Its URL.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Refuses these ports of this machine from now on, in place of those so far.
    pub fn close_ports(&self, ports: BTreeSet<u16>) {
        *self.shared.closed_ports.lock().unwrap_or_else(PoisonError::into_inner) = ports;
    }

    /// Forgets what has been refused.
    pub fn clear_refused(&self) {
        self.shared.refused.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    /// Each `HOST:PORT` that was refused, in alphabetical order.
    pub fn refused(&self) -> Vec<String> {
        self.shared.refused.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
    }
}

impl Drop for RefusingProxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Shared {
    async fn accept(self: Arc<Self>, socket: TcpListener) {
        loop {
            match socket.accept().await {
                Ok((client, _)) => drop(tokio::spawn(self.clone().answer(client))),
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            }
        }
    }

    async fn answer(self: Arc<Self>, client: TcpStream) -> io::Result<()> {
        let mut client = BufReader::new(client);
        let Some(request) = ProxyRequest::read(&mut client).await? else {
            return refuse(client, "400 Bad Request", "this is not a request for a proxy").await;
        };
        let port = request.url.port_or_known_default().unwrap_or_default();
        let place = format!("{}:{port}", request.url.host_str().unwrap_or_default());
        let own = loopback_addresses(&request.url, port);
        if own.is_empty() || self.closed_ports.lock().unwrap_or_else(PoisonError::into_inner).contains(&port) {
            let reason = format!("a replay is offline, so {place} is refused; {} lifts that", self.option);
            self.note_refused(place);
            return refuse(client, "403 Forbidden", &reason).await;
        }
        let mut server = match TcpStream::connect(own.as_slice()).await {
            Ok(server) => server,
            Err(cause) => return refuse(client, "502 Bad Gateway", &format!("cannot reach {place}: {cause}")).await,
        };
        server.set_nodelay(true)?;
        client.get_ref().set_nodelay(true)?;
        if request.method == "CONNECT" {
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        } else {
            server.write_all(&request.head_for_server()).await?;
        }
        tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
    }

    fn note_refused(&self, place: String) {
        let mut refused = self.refused.lock().unwrap_or_else(PoisonError::into_inner);
        if refused.len() < MAX_REFUSED {
            refused.insert(place);
        }
    }
}

/// The head of a request to a proxy.
struct ProxyRequest {
    method: String,
    url: Url,
    /// Each with its line ending.
    header_lines: Vec<Vec<u8>>,
}

impl ProxyRequest {
    async fn read(client: &mut BufReader<TcpStream>) -> io::Result<Option<Self>> {
        let mut head = client.take(MAX_HEAD_BYTES);
        let mut first = Vec::new();
        // A client that speaks TLS or SOCKS here would wait for ever for an answer.
        if head.fill_buf().await?.first().is_some_and(u8::is_ascii_uppercase) {
            head.read_until(b'\n', &mut first).await?;
        }
        let first = String::from_utf8_lossy(&first);
        let (method, url) = match first.split_whitespace().collect::<Vec<_>>().as_slice() {
            ["CONNECT", authority, _] => ("CONNECT", Url::parse(&format!("https://{authority}"))),
            [method, target, _] => (*method, Url::parse(target)),
            _ => return Ok(None),
        };
        let Ok(url) = url else { return Ok(None) };
        let mut header_lines = Vec::new();
        loop {
            let mut line = Vec::new();
            if head.read_until(b'\n', &mut line).await? == 0 {
                return Ok(None);
            }
            if line.trim_ascii().is_empty() {
                return Ok(Some(Self { method: method.into(), url, header_lines }));
            }
            header_lines.push(line);
        }
    }

    /// The head to forward. It asks the server to close the connection, since the client's next request may be for
    /// another host.
    fn head_for_server(&self) -> Vec<u8> {
        let query = self.url.query().map(|query| format!("?{query}")).unwrap_or_default();
        let mut head =
            format!("{} {}{query} HTTP/1.1\r\nConnection: close\r\n", self.method, self.url.path()).into_bytes();
        let is_for_proxy = |line: &[u8]| {
            let line = line.to_ascii_lowercase();
            line.starts_with(b"connection:") || line.starts_with(b"proxy-")
        };
        head.extend(self.header_lines.iter().filter(|line| !is_for_proxy(line)).flatten());
        head.extend(b"\r\n");
        head
    }
}

/// The addresses of `url` if it names this machine's loopback, and otherwise none.
fn loopback_addresses(url: &Url, port: u16) -> Vec<SocketAddr> {
    let addresses: Vec<IpAddr> = match url.host_str().unwrap_or_default().trim_matches(['[', ']']) {
        "localhost" => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
        host => host.parse().ok().filter(IpAddr::is_loopback).into_iter().collect(),
    };
    addresses.into_iter().map(|address| SocketAddr::new(address, port)).collect()
}

async fn refuse(mut client: BufReader<TcpStream>, status: &str, reason: &str) -> io::Result<()> {
    let body = error_body(None, status[..3].parse().unwrap_or_default(), reason);
    let headers = "content-type: application/json\r\nx-should-retry: false\r\nconnection: close";
    let response = format!("HTTP/1.1 {status}\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    client.write_all(response.as_bytes()).await?;
    client.shutdown().await?;
    // A client that is still sending would see a reset in place of the answer.
    let mut rest = vec![0; 16 << 10];
    while let Ok(Ok(1..)) = tokio::time::timeout(DRAIN_PAUSE, client.read(&mut rest)).await {}
    Ok(())
}

/// The TCP ports that are being listened on. The set is empty on systems other than Linux.
fn listening_ports() -> BTreeSet<u16> {
    const LISTEN: &str = "0A";
    let port = |line: &str| match line.split_whitespace().collect::<Vec<_>>().as_slice() {
        [_, local, _, LISTEN, ..] => u16::from_str_radix(local.rsplit_once(':')?.1, 16).ok(),
        _ => None,
    };
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|path| std::fs::read_to_string(path).unwrap_or_default());
    tables.iter().flat_map(|table| table.lines()).filter_map(port).collect()
}
