//! A server that a proxy forwards to, and which headers cross.

use std::collections::BTreeMap;
use std::str::FromStr;

use axum::http::{HeaderMap, HeaderValue};
use reqwest::Url;
use rollbook_runtime::http::{credentials_in_url, web_url};

use crate::http::request::{IncomingRequest, header};
use crate::http::{Error, coding};

/// Headers about one connection, which end with it.
const OF_ONE_HOP: [&str; 11] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "host",
    "expect",
];

/// A provider's base URL: the one that the client would be given if there were no proxy.
#[derive(Clone)]
pub struct Upstream(pub(super) Url);

impl FromStr for Upstream {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        web_url(text)
            .map(Self)
            .ok_or_else(|| Error::Upstream { reason: "its URL must start with http:// or https://".into() })
    }
}

/// Two URLs that differ only in a final `/v1` lead to the same routes.
impl PartialEq for Upstream {
    fn eq(&self, other: &Self) -> bool {
        let base = |url: &Url| url.path().trim_end_matches('/').trim_end_matches("/v1").to_owned();
        self.0.origin() == other.0.origin() && base(&self.0) == base(&other.0)
    }
}

impl Upstream {
    /// Its host's name.
    pub fn host(&self) -> &str {
        self.0.host_str().unwrap_or_default()
    }

    /// Its scheme, host and port. The rest of a URL can hold credentials.
    pub fn origin(&self) -> String {
        self.0.origin().ascii_serialization()
    }

    pub(super) fn secrets(&self) -> Vec<String> {
        credentials_in_url(&self.0)
    }
}

/// An upstream, and how a request's path is joined to its base URL.
#[derive(Clone)]
pub struct Route {
    upstream: Upstream,
    /// What the client's base URL for the proxy ends with, if the upstream is the very URL that this replaced.
    replaced: Option<&'static str>,
}

impl Route {
    /// For a client whose own base URL was replaced by one that ends in `version`. Each request goes to exactly the URL
    /// that the client would have made.
    pub fn exact(upstream: Upstream, version: &'static str) -> Self {
        Self { upstream, replaced: Some(version) }
    }

    /// For a base URL that may be written with or without the API's version, whichever the client expects.
    pub fn adapting(upstream: Upstream) -> Self {
        Self { upstream, replaced: None }
    }

    /// Where it leads.
    pub fn upstream(&self) -> &Upstream {
        &self.upstream
    }

    /// Where a request goes, or `None` if its path leads out of the base URL.
    pub(super) fn url_for(&self, arrival: &IncomingRequest) -> Option<Url> {
        let mut url = self.upstream.0.clone();
        let base = self.upstream.0.path().trim_end_matches('/');
        let path = arrival.uri.path();
        let version = self.replaced.unwrap_or_else(|| version_in_base(base, arrival));
        let rest = path.strip_prefix(version).filter(|rest| rest.starts_with('/')).unwrap_or(path);
        url.set_path(&format!("{base}{rest}"));
        let query: Vec<_> = [self.upstream.0.query(), arrival.uri.query()].into_iter().flatten().collect();
        url.set_query(Some(query.join("&")).filter(|query| !query.is_empty()).as_deref());
        url.path().starts_with(&format!("{base}/")).then_some(url)
    }
}

/// The start of a request's path that the path `base` of its upstream stands for.
fn version_in_base(base: &str, arrival: &IncomingRequest) -> &'static str {
    // OpenAI's clients take the version as part of the base URL, and Anthropic's and Google's add it themselves.
    let has = |name| arrival.headers.contains_key(name);
    let adds_version = has("anthropic-version") || has("x-goog-api-key") || arrival.route().is_some();
    match base {
        _ if base.ends_with("/v1beta") && arrival.uri.path().starts_with("/v1beta/") => "/v1beta",
        _ if base.ends_with("/v1") || !(base.is_empty() || adds_version) => "/v1",
        _ => "",
    }
}

/// The headers that go on to the other side.
pub(super) fn passed(mut headers: HeaderMap) -> HeaderMap {
    let named = header(&headers, "connection").unwrap_or_default().to_owned();
    for name in OF_ONE_HOP.into_iter().chain(named.split(',').map(str::trim)) {
        headers.remove(name);
    }
    // An answer in any other encoding could be passed on, but not read.
    if let Some(offered) = header(&headers, "accept-encoding") {
        let is_known = |offer: &&str| coding::KNOWN.contains(&offer.split(';').next().unwrap_or_default().trim());
        let known = offered.split(',').filter(is_known).collect::<Vec<_>>().join(",");
        let known = HeaderValue::from_str(known.trim()).ok().filter(|known| !known.is_empty());
        headers.insert("accept-encoding", known.unwrap_or(HeaderValue::from_static("identity")));
    }
    headers
}

pub(super) fn logged(headers: &HeaderMap) -> BTreeMap<String, String> {
    let allowed = headers.iter().filter(|(name, _)| rollbook_sources::exchanges::is_logged_header(name.as_str()));
    allowed.filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.to_owned()))).collect()
}
