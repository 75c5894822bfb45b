//! Carrying a request to a model and its answer back, as bytes. Encoding, decoding and retries happen elsewhere.

mod http;
mod request_body;

use std::pin::Pin;

use bytes::Bytes;
use rollbook_machine::Outgoing;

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

    /// The host that it sends to. Reasoning goes back only to the host that wrote it. Only a hash of it is logged.
    fn host(&self) -> Option<String> {
        None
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
