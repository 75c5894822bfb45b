//! A provider on the other end of HTTP or HTTPS.

use bytes::Bytes;
use reqwest::Url;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};

use super::request_body::RequestBody;
use super::{Body, BoxFuture, Incoming, Outgoing, Provider};
use crate::http::{cause, client, credentials_in_header, credentials_in_url, is_credential, web_url};
use crate::{Error, Result};

/// A server that speaks one of the wire formats.
#[derive(Clone)]
pub struct HttpProvider {
    client: reqwest::Client,
    base: Url,
    headers: HeaderMap,
    secrets: Vec<String>,
}

impl HttpProvider {
    /// A provider whose routes are below `base_url`, such as `https://api.openai.com/v1`.
    ///
    /// # Errors
    /// If that is not an HTTP or HTTPS URL, or TLS cannot be set up.
    pub fn new(base_url: &str) -> Result<Self> {
        let base = web_url(base_url)
            .ok_or_else(|| Error::Provider("its base_url must be a URL that starts with http:// or https://".into()))?;
        let client = client(&base).map_err(|error| Error::Provider(cause(error)))?;
        Ok(Self { client, base, headers: HeaderMap::new(), secrets: Vec::new() })
    }

    /// Sends `key` as a bearer token.
    ///
    /// # Errors
    /// If it has a character that a header cannot carry.
    pub fn bearer(self, key: &str) -> Result<Self> {
        self.header("authorization", &format!("Bearer {key}"))
    }

    /// Sends a header whose value is a credential, whatever its name.
    ///
    /// # Errors
    /// If the name or the value has a character that a header cannot carry.
    pub fn secret_header(mut self, name: &str, value: &str) -> Result<Self> {
        self.secrets.extend(credentials_in_header(name, value));
        self.header(name, value)
    }

    /// Sends a header with every request. It counts as a credential if its name says so, as `X-Api-Key` does.
    ///
    /// # Errors
    /// If the name or the value has a character that a header cannot carry.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self> {
        let illegal = |part| {
            Error::Provider(format!("the {part} of the header {name:?} has a character that HTTP does not allow"))
        };
        if is_credential(name) {
            self.secrets.extend(credentials_in_header(name, value));
        }
        let mut value = HeaderValue::from_str(value).map_err(|_| illegal("value"))?;
        value.set_sensitive(true);
        self.headers.insert(HeaderName::try_from(name).map_err(|_| illegal("name"))?, value);
        Ok(self)
    }

    /// Adds a parameter whose value is a credential to the URL of every request.
    #[must_use]
    pub fn secret_query(mut self, name: &str, value: &str) -> Self {
        self.secrets.push(value.to_owned());
        self.query(name, value)
    }

    /// Adds a parameter to the URL of every request. It counts as a credential if its name says so.
    #[must_use]
    pub fn query(mut self, name: &str, value: &str) -> Self {
        self.base.query_pairs_mut().append_pair(name, value);
        self
    }
}

impl Provider for HttpProvider {
    fn send(&self, request: Outgoing) -> BoxFuture<'_, Result<Incoming, String>> {
        Box::pin(async move {
            let mut url = self.base.clone();
            url.set_path(&format!("{}{}", self.base.path().trim_end_matches('/'), request.wire.path()));
            // The rest of a URL can hold credentials.
            let origin = url.origin().ascii_serialization();
            tracing::debug!(origin, pieces = request.pieces.len(), "sending a request");
            let sending =
                self.client.post(url).header(CONTENT_TYPE, "application/json").header(ACCEPT, "text/event-stream");
            let body = reqwest::Body::wrap(RequestBody::new(request));
            let sent = sending.headers(self.headers.clone()).body(body).send().await;
            let response = sent.map_err(|error| format!("cannot reach {origin}: {}", cause(error)))?;
            let as_text =
                |(name, value): (&HeaderName, &HeaderValue)| Some((name.to_string(), value.to_str().ok()?.into()));
            let headers: Vec<_> = response.headers().iter().filter_map(as_text).collect();
            Ok(Incoming::new(response.status().as_u16(), headers, HttpBody(response)))
        })
    }

    fn host(&self) -> Option<String> {
        self.base.host_str().map(str::to_owned)
    }

    fn secrets(&self) -> Vec<String> {
        self.secrets.iter().cloned().chain(credentials_in_url(&self.base)).collect()
    }
}

struct HttpBody(reqwest::Response);

impl Body for HttpBody {
    fn chunk(&mut self) -> BoxFuture<'_, Result<Option<Bytes>, String>> {
        Box::pin(async { self.0.chunk().await.map_err(|error| format!("the connection broke: {}", cause(error))) })
    }
}
