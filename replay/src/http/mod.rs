//! Sessions over HTTP: a [`Server`] that plays one to a real client, and a [`Proxy`] that records one from any client.
//!
//! Both take their connections from a [`Listener`], which refuses web pages and malformed requests, and both need a
//! tokio runtime. The server opens no connection of its own. The proxy opens them only to its [`Upstreams`].
//! [`Server::going_live`] joins the two: it plays the start of a session, and hands the rest to a proxy.
//!
//! ```no_run
//! use rollbook_replay::http::{Listener, Matching, Server};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let server = Server::session(rollbook_trace::Trace::open("regression.rollbook")?, Matching::default())?;
//! let listener = Listener::bind("127.0.0.1:0").await?;
//! let base_url = format!("{}/v1", listener.origin());
//! tokio::spawn(server.run(listener));
//! // Run the client against `base_url`, and then:
//! assert!(server.report().ok);
//! # Ok(()) }
//! ```

mod coding;
mod listener;
mod played;
mod record;
mod refusing;
mod request;
pub(crate) mod serve;
mod switch;
mod yaml;

pub use self::listener::Listener;
pub use self::record::{Proxy, Recorded, Route, Unrouted, Upstream, Upstreams, Vendor};
pub use self::refusing::RefusingProxy;
pub use self::serve::{Fault, GoLive, LiveFrom, LiveReport, Matching, ReplacedResult, ServeReport, Server};
pub use self::switch::Switch;
pub use self::yaml::export_yaml;

/// Why a server or a proxy could not do its work.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Error {
    #[error(transparent)]
    Trace(#[from] rollbook_trace::Error),
    #[error("cannot listen on {address}: {cause}")]
    #[non_exhaustive]
    Listen { address: String, cause: std::io::Error },
    #[error("the upstream cannot be used: {reason}")]
    #[non_exhaustive]
    Upstream { reason: String },
    #[error("the thread that writes the log has failed")]
    Writer,
}
