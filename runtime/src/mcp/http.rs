//! A server on the other end of streamable HTTP.

use std::error::Error;

use reqwest::Url;
use reqwest::header::HeaderValue;
use rmcp::transport::streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError};
use rmcp::transport::{DynamicTransportError, StreamableHttpClientTransport};

use super::{Host, McpServer};
use crate::http::{client, innermost};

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
