//! Accepting connections, and refusing the requests that neither the server nor the proxy should see.
//!
//! | Request | Status |
//! | --- | --- |
//! | From a web page, or for another host | 403 |
//! | For a WebSocket | 426, on which clients fall back to HTTP |
//! | Too large, also once it is unpacked | 413 |
//! | In an unknown encoding | 415 |
//! | Broken off, or not in the encoding that it names | 400 |

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::handler::HandlerWithoutStateExt;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::Response;
use axum::serve::ListenerExt;
use bytes::Bytes;
use futures_util::StreamExt;
use rollbook_core::wire::Wire;
use tokio::net::TcpListener;

use super::Error;
use super::coding::{self, Unpacker};
use super::request::{IncomingRequest, header, wire_of};

const MAX_BODY_BYTES: usize = 64 << 20;
/// How long a refused client may pause while it sends the rest of its body.
pub(super) const DRAIN_PAUSE: Duration = Duration::from_millis(500);
/// How long to wait before breaking a connection on purpose, since that discards any bytes not yet sent.
pub(super) const BEFORE_BREAK: Duration = Duration::from_millis(50);

/// A socket that a [`Server`](super::Server) or a [`Proxy`](super::Proxy) takes its requests from.
pub struct Listener {
    socket: TcpListener,
    guard: Guard,
}

struct Guard {
    address: SocketAddr,
    hosts: Vec<String>,
}

/// Why a request is refused.
struct Refused(u16, String);

impl Listener {
    /// Listens on `HOST:PORT`, or on loopback if only a port is given. Port 0 is any free one.
    ///
    /// # Errors
    /// If that is no address of this machine, or the port is taken.
    pub async fn bind(address: &str) -> Result<Self, Error> {
        let port = address.trim_start_matches(':').parse::<u16>();
        let address = port.map_or_else(|_| address.to_owned(), |port| format!("127.0.0.1:{port}"));
        TcpListener::bind(&address).await.and_then(Self::new).map_err(|cause| Error::Listen { address, cause })
    }

    /// Takes over a socket that listens already, such as one in another network namespace.
    ///
    /// # Errors
    /// If the socket cannot be used.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn from_std(socket: std::net::TcpListener) -> Result<Self, Error> {
        let socket = socket.set_nonblocking(true).and_then(|()| TcpListener::from_std(socket));
        socket.and_then(Self::new).map_err(|cause| Error::Listen { address: "the given socket".into(), cause })
    }

    fn new(socket: TcpListener) -> std::io::Result<Self> {
        Ok(Self { guard: Guard { address: socket.local_addr()?, hosts: Vec::new() }, socket })
    }

    /// Also takes requests that call this machine by `name`.
    #[must_use]
    pub fn allow_host(mut self, name: &str) -> Self {
        self.guard.hosts.push(name.to_ascii_lowercase());
        self
    }

    /// Whether only programs on this machine can reach it.
    pub fn is_loopback(&self) -> bool {
        self.guard.address.ip().is_loopback()
    }

    /// The start of its URLs, such as `http://127.0.0.1:8399`.
    pub fn origin(&self) -> String {
        let mut address = self.guard.address;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        format!("http://{address}")
    }

    /// Answers requests for ever.
    pub(super) async fn run<A, F>(self, answer: A)
    where
        A: Fn(IncomingRequest) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Response> + Send,
    {
        let guard = Arc::new(self.guard);
        let handle = move |request: Request| async move {
            let (head, body) = request.into_parts();
            match guard.admit(&head, body).await {
                Ok((sent, body)) => {
                    answer(IncomingRequest { method: head.method, uri: head.uri, headers: head.headers, sent, body })
                        .await
                }
                Err(Refused(status, reason)) => refusal(wire_of(&head.method, head.uri.path()), status, &reason),
            }
        };
        // A stream's events are small, and each must leave at once.
        let socket = self.socket.tap_io(|stream| drop(stream.set_nodelay(true)));
        let _ = axum::serve(socket, handle.into_make_service()).await;
    }
}

impl Guard {
    /// The body as it was sent, and unpacked.
    async fn admit(&self, head: &Parts, body: Body) -> Result<(Bytes, Bytes), Refused> {
        self.check(head)?;
        let too_large = || Refused(413, format!("the body is larger than {} MiB", MAX_BODY_BYTES >> 20));
        let declared = header(&head.headers, "content-length").and_then(|length| length.parse().ok()).unwrap_or(0);
        let mut stream = body.into_data_stream();
        let mut sent = Vec::new();
        if declared <= MAX_BODY_BYTES {
            sent.reserve(declared);
            while sent.len() <= MAX_BODY_BYTES
                && let Some(chunk) = stream.next().await
            {
                sent.extend_from_slice(&chunk.map_err(|error| Refused(400, format!("the body broke off: {error}")))?);
            }
        }
        if declared.max(sent.len()) > MAX_BODY_BYTES {
            // A client that is still sending would see a reset in place of the answer.
            while let Ok(Some(Ok(_))) = tokio::time::timeout(DRAIN_PAUSE, stream.next()).await {}
            return Err(too_large());
        }
        let sent = Bytes::from(sent);
        let Some(encoding) = header(&head.headers, "content-encoding") else { return Ok((sent.clone(), sent)) };
        let mut unpacker = Unpacker::new(encoding, MAX_BODY_BYTES).ok_or_else(|| {
            Refused(415, format!("the encoding {encoding:?} is not known; use one of {}", coding::KNOWN.join(", ")))
        })?;
        match unpacker.push(&sent) {
            Ok(plain) => Ok((sent, plain.into())),
            Err(error) if error.kind() == ErrorKind::FileTooLarge => Err(too_large()),
            Err(error) => Err(Refused(400, format!("the body is not in the encoding {encoding:?}: {error}"))),
        }
    }

    fn check(&self, head: &Parts) -> Result<(), Refused> {
        let host = header(&head.headers, "host").unwrap_or_default();
        if head.method == Method::CONNECT || head.uri.authority().is_some_and(|named| named != host) {
            return Err(Refused(403, "this is no general proxy; give its URL to the client as the base URL".into()));
        }
        if !host.parse::<Authority>().is_ok_and(|host| self.is_own(host.host())) {
            return Err(Refused(403, format!("the host {host:?} is not this machine; allow a name with --allow-host")));
        }
        // It serves no page, so every origin is foreign. A browser names none when a page only loads a URL.
        let site = header(&head.headers, "sec-fetch-site");
        if head.headers.contains_key("origin") || site.is_some_and(|site| site != "none") {
            return Err(Refused(403, "requests from web pages are refused".into()));
        }
        if header(&head.headers, "upgrade").is_some_and(|protocol| protocol.eq_ignore_ascii_case("websocket")) {
            return Err(Refused(426, "WebSocket is not spoken here; use HTTP".into()));
        }
        Ok(())
    }

    /// Guards against DNS rebinding: a web page's host name can be made to resolve to this machine, so only names that
    /// cannot be a page's are accepted.
    fn is_own(&self, host: &str) -> bool {
        let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
        let is_reachable = |ip: IpAddr| ip.is_loopback() || !self.address.ip().is_loopback();
        host == "localhost" || host.parse().is_ok_and(is_reachable) || self.hosts.contains(&host)
    }
}

pub(super) fn error_body(wire: Option<Wire>, status: u16, message: &str) -> String {
    wire.unwrap_or(Wire::Responses).error_body(status, "rollbook_error", &format!("rollbook: {message}"))
}

/// An error in the API's own shape, which the client may retry.
pub(super) fn error(wire: Option<Wire>, status: u16, message: &str) -> Response {
    let mut response = Response::new(Body::from(error_body(wire, status, message)));
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST);
    response.headers_mut().insert("content-type", HeaderValue::from_static("application/json"));
    response
}

/// An error in the API's own shape, with a header that tells the client not to retry.
pub(super) fn refusal(wire: Option<Wire>, status: u16, message: &str) -> Response {
    let mut response = error(wire, status, message);
    response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
    response
}
