//! The HTTP client that providers and MCP servers are reached with.

use std::error::Error;
use std::time::Duration;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// A client for requests to `base`'s host.
pub(crate) fn client(base: &reqwest::Url) -> reqwest::Result<reqwest::Client> {
    // The program may have chosen another implementation already.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, and builds in a fraction of aws-lc's time")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // A redirect would carry the request, and perhaps the key, to a host that the user never named.
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("rollbook/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(reqwest::redirect::Policy::none());
    if base.scheme() == "http" {
        // Reading the system's certificates is most of the start-up time.
        builder = builder.tls_certs_only([]);
    }
    let host = base.host_str().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback()) {
        builder = builder.no_proxy();
    }
    builder.build()
}

impl super::HttpProvider {
    /// The client that providers are reached with, for a program that makes its own requests to `base`'s host.
    ///
    /// # Errors
    /// If TLS cannot be set up.
    pub fn client(base: &reqwest::Url) -> reqwest::Result<reqwest::Client> {
        client(base)
    }

    /// What went wrong with one of its requests, without the URL, which can hold credentials.
    pub fn cause(error: reqwest::Error) -> String {
        innermost(&error.without_url())
    }
}

/// The innermost cause, which is the one that says what happened.
pub(crate) fn innermost(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), innermost)
}
