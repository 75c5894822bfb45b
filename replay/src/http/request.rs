//! A request that has arrived whole: its route and its credentials.

use axum::http::{HeaderMap, Method, Uri};
use bytes::Bytes;
use rollbook_core::wire::Wire;
use rollbook_core::wire::gemini::Route;
use rollbook_runtime::Secrets;
use rollbook_runtime::http::{credentials_in_header, is_credential};
pub(super) use rollbook_sources::exchanges::{Members, STREAMING_FIELDS, elements, items, member, with_route};

#[derive(Clone)]
pub(super) struct IncomingRequest {
    pub(super) method: Method,
    pub(super) uri: Uri,
    pub(super) headers: HeaderMap,
    /// The body as it was sent.
    pub(super) sent: Bytes,
    /// The body after decompression.
    pub(super) body: Bytes,
}

/// The API of a request to a model. Any other request has none.
pub(super) fn wire_of(method: &Method, path: &str) -> Option<Wire> {
    rollbook_sources::exchanges::wire_of_path(path).filter(|_| method == Method::POST)
}

pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub(super) fn text_headers(headers: &HeaderMap) -> Vec<(&str, &str)> {
    headers.iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?))).collect()
}

fn parameters(query: Option<&str>) -> impl Iterator<Item = (&str, &str)> {
    query.into_iter().flat_map(|query| query.split('&')).map(|pair| pair.split_once('=').unwrap_or((pair, "")))
}

impl IncomingRequest {
    pub(super) fn wire(&self) -> Option<Wire> {
        wire_of(&self.method, self.uri.path())
    }

    /// What its URL says that its body does not, if it is a request to Gemini.
    pub(super) fn route(&self) -> Option<Route> {
        Route::parse(self.uri.path_and_query()?.as_str()).filter(|_| self.method == Method::POST)
    }

    /// The path and the query, with `*` for each credential.
    pub(super) fn target(&self) -> String {
        let shown = |(name, value)| format!("{name}={}", if is_credential(name) { "*" } else { value });
        let query: Vec<_> = parameters(self.uri.query()).map(shown).collect();
        format!("{}{}{}", self.uri.path(), if query.is_empty() { "" } else { "?" }, query.join("&"))
    }

    /// The credentials that it carries.
    pub(super) fn credentials(&self) -> Vec<String> {
        let headers = self.headers.iter().filter(|(name, _)| is_credential(name.as_str()));
        let in_headers =
            headers.flat_map(|(name, value)| credentials_in_header(name.as_str(), value.to_str().unwrap_or_default()));
        let in_query = parameters(self.uri.query()).filter(|(name, _)| is_credential(name));
        in_headers.chain(in_query.map(|(_, value)| value.to_owned())).collect()
    }

    /// Its credentials and `more`, to be masked.
    pub(super) fn secrets(&self, more: &[String]) -> Secrets {
        Secrets::new(self.credentials().into_iter().chain(more.iter().cloned()))
    }
}
