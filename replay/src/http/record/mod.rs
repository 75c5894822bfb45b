//! A proxy that records. It only passes bytes on; a thread of its own reads them and writes the log.

mod exchange_writer;
mod routing;
mod served;
mod upstream;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use axum::body::Body;
use axum::http::Method;
use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use rollbook_runtime::http;
use rollbook_sources::exchanges::Stop;
use rollbook_trace::event::Ending;
use rollbook_trace::{Store, Timestamp};
use tokio::sync::watch;

use self::exchange_writer::{ExchangeWriter, Progress, WriterMessage};
pub use self::routing::{Unrouted, Upstreams, Vendor};
pub(super) use self::served::Recorder;
pub use self::upstream::{Route, Upstream};
use super::listener::{BEFORE_BREAK, error, refusal};
use super::request::{IncomingRequest, Members};
use super::{Error, Listener};

/// How long a client that has exited may take to be seen to have gone, and an error's body to follow its status.
const LINGER: Duration = Duration::from_millis(500);
const LOG_FAILED: &str = "the log cannot be written, so nothing more is forwarded";

/// Forwards each request to its vendor's upstream, passes the answer on as it arrives, and writes both to a new session.
pub struct Proxy {
    shared: Arc<Shared>,
    exchange_writer: JoinHandle<Result<Recorded, rollbook_trace::Error>>,
}

/// What a proxy has recorded.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recorded {
    /// The session's id. No session is made before the first request.
    pub session: Option<String>,
    /// How many requests went to a model.
    pub requests: u32,
    /// How many went to other routes.
    pub others: u32,
    /// How many were refused because they had no upstream, for each reason. They are not in the session.
    pub refused: BTreeMap<Unrouted, u32>,
}

struct Shared {
    upstreams: Upstreams,
    /// A client for each upstream, made when it is first needed.
    clients: Mutex<Vec<(Upstream, reqwest::Client)>>,
    refused: Mutex<BTreeMap<Unrouted, u32>>,
    to_writer: mpsc::Sender<WriterMessage>,
    begun: AtomicU64,
    /// How many exchanges have begun and not ended.
    open: watch::Sender<usize>,
}

impl Proxy {
    /// A proxy whose session goes into `store`. Unless `upstream` is one vendor's own API, it gets every request.
    ///
    /// # Errors
    /// If the store cannot be written, or TLS cannot be set up for a vendor.
    pub fn new(upstream: Upstream, store: &Store) -> Result<Self, Error> {
        Self::with_upstreams(upstream.into(), store)
    }

    /// The same, with an upstream for each vendor.
    ///
    /// # Errors
    /// As for [`Proxy::new`].
    pub fn with_upstreams(upstreams: Upstreams, store: &Store) -> Result<Self, Error> {
        let clients = Mutex::default();
        for (_, upstream) in upstreams.iter() {
            client_for(&clients, upstream).map_err(|reason| Error::Upstream { reason })?;
        }
        let exchange_writer = ExchangeWriter::new(store, &upstreams)?;
        let (to_writer, inbox) = mpsc::channel();
        let exchange_writer =
            std::thread::Builder::new().spawn(move || exchange_writer.run(&inbox)).map_err(|_| Error::Writer)?;
        Ok(Self { shared: Shared { clients, ..Shared::new(upstreams, to_writer) }.into(), exchange_writer })
    }

    /// A proxy that only forwards. It has no session.
    ///
    /// # Panics
    /// If no thread can be started.
    pub fn without_log(upstreams: Upstreams) -> Self {
        let (to_writer, inbox) = mpsc::channel();
        let exchange_writer = std::thread::spawn(move || {
            inbox.iter().find(|message| matches!(message, WriterMessage::Stop));
            Ok(Recorded { session: None, requests: 0, others: 0, refused: BTreeMap::new() })
        });
        Self { shared: Shared::new(upstreams, to_writer).into(), exchange_writer }
    }

    /// What has been recorded. The session in the store then has every exchange that has ended.
    ///
    /// # Errors
    /// If the log could not be written, or the proxy has none.
    pub async fn recorded_so_far(&self) -> Result<Recorded, Error> {
        let (reply, synced) = tokio::sync::oneshot::channel();
        let _ = self.shared.to_writer.send(WriterMessage::Sync(reply));
        let recorded = synced.await.map_err(|_| Error::Writer)?;
        Ok(Recorded { refused: self.shared.refused.lock().unwrap_or_else(PoisonError::into_inner).clone(), ..recorded })
    }

    /// Says that the client has stopped working on its runs so far, by design if it `has_succeeded` and otherwise by an
    /// error. That decides whether a run whose last answer has a call is completed. More runs may follow.
    pub fn note_client_stop(&self, has_succeeded: bool) {
        let stop = if has_succeeded { Stop::Returned } else { Stop::Died };
        let _ = self.shared.to_writer.send(WriterMessage::ClientStopped(stop));
    }

    /// Says that the client's `function` has raised an exception. A run that has an open call of that name has died in
    /// it, unless another request follows.
    pub fn note_client_exception(&self, function: &str) {
        let _ = self.shared.to_writer.send(WriterMessage::ClientRaised(function.into()));
    }

    /// Takes requests until the future is dropped.
    pub fn run(&self, listener: Listener) -> impl Future<Output = ()> + Send + use<> {
        let shared = self.shared.clone();
        listener.run(move |arrival| shared.clone().forward(arrival))
    }

    /// Ends the session. An exchange that is still open is logged as broken.
    ///
    /// # Errors
    /// If the log could not be written. No request was forwarded once that was known.
    pub async fn finish(self) -> Result<Recorded, Error> {
        let _ = tokio::time::timeout(LINGER, self.shared.open.subscribe().wait_for(|open| *open == 0)).await;
        let _ = self.shared.to_writer.send(WriterMessage::Stop);
        let joined = tokio::task::spawn_blocking(|| self.exchange_writer.join()).await;
        let recorded = joined.ok().and_then(Result::ok).ok_or(Error::Writer)??;
        let refused = self.shared.refused.lock().unwrap_or_else(PoisonError::into_inner).clone();
        Ok(Recorded { refused, ..recorded })
    }
}

fn client_for(
    clients: &Mutex<Vec<(Upstream, reqwest::Client)>>,
    upstream: &Upstream,
) -> Result<reqwest::Client, String> {
    let mut clients = clients.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, client)) = clients.iter().find(|(known, _)| known == upstream) {
        return Ok(client.clone());
    }
    let client = http::client(&upstream.0).map_err(http::cause)?;
    clients.push((upstream.clone(), client.clone()));
    Ok(client)
}

impl Shared {
    fn new(upstreams: Upstreams, to_writer: mpsc::Sender<WriterMessage>) -> Self {
        Self {
            upstreams,
            clients: Mutex::default(),
            refused: Mutex::default(),
            to_writer,
            begun: AtomicU64::new(0),
            open: watch::Sender::new(0),
        }
    }

    async fn forward(self: Arc<Self>, mut arrival: IncomingRequest) -> Response {
        let route = self.upstreams.route(&mut arrival);
        self.forward_on(route, arrival).await
    }

    async fn forward_on(self: Arc<Self>, route: Result<Route, Unrouted>, arrival: IncomingRequest) -> Response {
        let wire = arrival.wire();
        if let Some(Err(reason)) = wire.map(|wire| Members::parse(wire, &arrival.body)) {
            return refusal(wire, 400, &reason);
        }
        let route = match route {
            Ok(route) => route,
            Err(reason) => {
                *self.refused.lock().unwrap_or_else(PoisonError::into_inner).entry(reason).or_default() += 1;
                return refusal(wire, 400, &reason.to_string());
            }
        };
        let upstream = route.upstream();
        let Some(url) = route.url_for(&arrival) else {
            return refusal(wire, 400, "the path leads out of the upstream's base URL");
        };
        let client = match client_for(&self.clients, upstream) {
            Ok(client) => client,
            Err(reason) => return error(wire, 502, &format!("cannot reach {}: {reason}", upstream.origin())),
        };
        let has_no_body = arrival.method == Method::HEAD;
        let request = client.request(arrival.method.clone(), url);
        let request = request.headers(upstream::passed(arrival.headers.clone())).body(arrival.sent.clone());
        let Some(mut exchange) = Exchange::begin(&self, arrival, upstream.host()) else {
            return refusal(wire, 507, LOG_FAILED);
        };
        let mut answer = match request.send().await {
            Ok(answer) => answer,
            Err(cause) => {
                let reason = format!("cannot reach {}: {}", upstream.origin(), http::cause(cause));
                exchange.end(Ending::Broken(reason.clone()));
                return error(wire, 502, &reason);
            }
        };
        let status = answer.status();
        let length = answer.content_length();
        let headers = std::mem::take(answer.headers_mut());
        exchange.report(Progress::Answered { status: status.as_u16(), headers: headers.clone() });
        let body = if has_no_body || length == Some(0) {
            exchange.end(Ending::Closed);
            Body::empty()
        } else {
            let mut chunks = Box::pin(stream::unfold(Relay { answer, exchange, left: length }, Relay::next).fuse());
            // A client that retries leaves as soon as it has seen an error's status, and the log would lack the reason.
            let first = match status.as_u16() {
                400.. => tokio::time::timeout(LINGER, chunks.next()).await.ok().flatten(),
                _ => None,
            };
            Body::from_stream(stream::iter(first).chain(chunks))
        };
        let mut response = Response::new(body);
        *response.status_mut() = status;
        *response.headers_mut() = upstream::passed(headers);
        response
    }
}

/// Reports one exchange to the log's writer. If it is dropped before its end, the client has gone.
struct Exchange {
    shared: Arc<Shared>,
    number: u64,
    has_ended: bool,
}

impl Exchange {
    fn begin(shared: &Arc<Shared>, arrival: IncomingRequest, host: &str) -> Option<Self> {
        shared.open.send_modify(|open| *open += 1);
        let number = shared.begun.fetch_add(1, Ordering::Relaxed);
        let exchange = Self { shared: shared.clone(), number, has_ended: false };
        exchange.report(Progress::Requested(arrival.into(), host.into())).then_some(exchange)
    }

    /// Says whether the log is still being written.
    fn report(&self, progress: Progress) -> bool {
        self.shared.to_writer.send(WriterMessage::Progress(self.number, Timestamp::now(), progress)).is_ok()
    }

    fn end(&mut self, ending: Ending) {
        if !std::mem::replace(&mut self.has_ended, true) {
            self.report(Progress::Ended(ending));
            self.shared.open.send_modify(|open| *open -= 1);
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.end(Ending::Cancelled);
    }
}

/// An answer's body on its way to the client. Each chunk is reported first, so the log has it before the next request.
struct Relay {
    answer: reqwest::Response,
    exchange: Exchange,
    /// How much is still to come, if the upstream said. A client that has it all never asks for the end.
    left: Option<u64>,
}

impl Relay {
    async fn next(mut self) -> Option<(std::io::Result<Bytes>, Self)> {
        if self.exchange.has_ended {
            return None;
        }
        match self.answer.chunk().await {
            Ok(Some(chunk)) => {
                self.exchange.report(Progress::Chunk(chunk.clone()));
                self.left = self.left.map(|left| left.saturating_sub(chunk.len() as u64));
                if self.left == Some(0) {
                    self.exchange.end(Ending::Closed);
                }
                Some((Ok(chunk), self))
            }
            Ok(None) => {
                self.exchange.end(Ending::Closed);
                None
            }
            Err(cause) => {
                let reason = format!("the connection broke: {}", http::cause(cause));
                self.exchange.end(Ending::Broken(reason.clone()));
                tokio::time::sleep(BEFORE_BREAK).await;
                Some((Err(std::io::Error::other(reason)), self))
            }
        }
    }
}
