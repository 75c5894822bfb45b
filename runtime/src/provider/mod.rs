//! Carrying a request to a model and its answer back, as bytes. Encoding, decoding and retries happen elsewhere.

mod http;

use std::pin::Pin;

use bytes::Bytes;
use rollbook_trace::wire::{self, Wire};

pub use self::http::HttpProvider;

/// A future that a trait object can return.
pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Something that answers model requests: a server, or a fake.
pub trait Provider: Send + Sync {
    /// Sends one attempt. An error says, for a person, why no HTTP status came back.
    fn send(&self, request: Outgoing) -> BoxFuture<'_, Result<Incoming, String>>;

    /// The credentials that it sends. They are masked in all that is logged, and kept from child processes.
    fn secrets(&self) -> Vec<String> {
        Vec::new()
    }
}

/// A request to a model. [`Outgoing::body`] has its bytes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Outgoing {
    /// Its API.
    pub wire: Wire,
    /// The sub-agent that sends it, or `reviewer`. It is not part of the body.
    pub agent: Option<String>,
    /// What comes before the conversation.
    #[doc(hidden)]
    pub head: Bytes,
    /// The elements of the conversation.
    #[doc(hidden)]
    pub pieces: Vec<Bytes>,
    /// How many pieces at the start are those of the thread's last request.
    #[doc(hidden)]
    pub kept: usize,
    /// What comes after the conversation.
    #[doc(hidden)]
    pub tail: Bytes,
}

impl Outgoing {
    /// Cuts a request that arrived whole. `None` unless its conversation is a list whose elements only commas part.
    #[doc(hidden)]
    pub fn parse(wire: Wire, body: impl Into<Bytes>) -> Option<Self> {
        let request = wire::Request::split(Some(wire), &body.into(), None);
        let mut pieces = Vec::new();
        request.apply(&mut pieces).filter(|_| request.wire.is_some() && request.separator == ",")?;
        let pieces = pieces.iter().map(|piece| piece.bytes().cloned()).collect::<Option<_>>()?;
        Some(Self {
            wire,
            agent: None,
            head: request.head.bytes()?.clone(),
            pieces,
            kept: 0,
            tail: request.tail.bytes()?.clone(),
        })
    }

    /// The whole body.
    pub fn body(&self) -> Vec<u8> {
        wire::body(&self.head, &self.pieces, ",", &self.tail)
    }
}

/// The start of a response.
#[non_exhaustive]
pub struct Incoming {
    /// Its HTTP status.
    pub status: u16,
    /// Its headers, with lower-case names. Only those about request ids, retries and rate limits are logged.
    pub headers: Vec<(String, String)>,
    /// The rest of it.
    pub body: Box<dyn Body>,
}

impl Incoming {
    /// A response with this status. The names of `headers` may be in any case.
    pub fn new(status: u16, headers: impl IntoIterator<Item = (String, String)>, body: impl Body + 'static) -> Self {
        let headers = headers.into_iter().map(|(name, value)| (name.to_ascii_lowercase(), value)).collect();
        Self { status, headers, body: Box::new(body) }
    }
}

/// A response's body, as it arrives.
pub trait Body: Send {
    /// The next bytes, or `None` at the end. An error says how the connection broke.
    fn chunk(&mut self) -> BoxFuture<'_, Result<Option<Bytes>, String>>;
}
