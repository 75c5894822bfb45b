//! A server on the other end of streamable HTTP.

use std::error::Error;
use std::net::IpAddr;

use reqwest::Url;
use reqwest::header::HeaderValue;
use rmcp::transport::streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError};
use rmcp::transport::{DynamicTransportError, StreamableHttpClientTransport};

use super::{Host, McpServer};

pub(super) fn transport(
    url: &str,
    server: &McpServer,
    host: &Host,
) -> Result<StreamableHttpClientTransport<reqwest::Client>, String> {
    let mut config = StreamableHttpClientTransportConfig::with_uri(url);
    if let Some(name) = &server.bearer_token_env_var {
        let token = host.keys.get(name).filter(|token| !token.is_empty());
        let token = token.ok_or_else(|| format!("{name} is not set; put the server's token in it"))?;
        HeaderValue::from_str(token).map_err(|_| format!("{name} has a character that HTTP does not allow"))?;
        config = config.auth_header(token);
    }
    let client = client(&Url::parse(url).map_err(|error| error.to_string())?).map_err(|error| innermost(&error))?;
    Ok(StreamableHttpClientTransport::with_client(client, config))
}

fn client(url: &Url) -> reqwest::Result<reqwest::Client> {
    #[allow(deprecated, reason = "the providers' client uses ring too")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // A redirect would carry the call, and perhaps the token, to a host that the user never named.
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("rollbook/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none());
    if url.scheme() == "http" {
        builder = builder.tls_certs_only([]);
    }
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
        builder = builder.no_proxy();
    }
    builder.build()
}

/// What went wrong with a transport, without the URL that the HTTP client would quote.
pub(super) fn explain(error: &DynamicTransportError) -> String {
    match error.error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
        Some(StreamableHttpError::AuthRequired(_) | StreamableHttpError::InsufficientScope(_)) => {
            "it refused access; check the token that `bearer_token_env_var` names".into()
        }
        Some(StreamableHttpError::Client(error)) => match (error.status(), error.source()) {
            (Some(status), _) => format!("it answered HTTP {status}"),
            (None, Some(cause)) => format!("it cannot be reached: {}", innermost(cause)),
            (None, None) => "it cannot be reached".into(),
        },
        _ => innermost(error),
    }
}

fn innermost(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), innermost)
}
