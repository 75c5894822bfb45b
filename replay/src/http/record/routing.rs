//! Choosing the upstream of a request, so that a key goes only to its own provider.
//!
//! A path that starts with `/via/N` takes the route that was added as number N. For any other, the first of these that
//! says anything gives the request's vendor:
//!
//! 1. Its credential is a key that was named for exactly one vendor.
//! 2. Its credential starts as one vendor's keys do.
//! 3. Its headers, route or client are those of one vendor's API.

use std::collections::{BTreeMap, BTreeSet};

use rollbook_core::wire::Wire;
use rollbook_sources::purpose::RequestOutline;

use super::{Route, Upstream};
use crate::http::request::{IncomingRequest, text_headers};

/// A maker of models, with its own API and its own keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Vendor {
    /// The Responses and Chat Completions APIs.
    OpenAi,
    /// The Messages API.
    Anthropic,
    /// The Gemini API.
    Google,
}

impl Vendor {
    /// Every vendor.
    pub const ALL: &[Self] = &[Self::OpenAi, Self::Anthropic, Self::Google];

    /// Its name, for a person to read.
    pub fn name(self) -> &'static str {
        match self {
            Self::OpenAi => "OpenAI",
            Self::Anthropic => "Anthropic",
            Self::Google => "Google",
        }
    }

    /// The vendor whose API alone `upstream` is known to serve.
    pub fn of(upstream: &Upstream) -> Option<Self> {
        // Google also offers OpenAI's API, below this path.
        let is_compatible = upstream.0.path().trim_end_matches('/').ends_with("/openai");
        Self::of_host(upstream).map(|vendor| if is_compatible { Self::OpenAi } else { vendor })
    }

    fn of_host(upstream: &Upstream) -> Option<Self> {
        match upstream.host().trim_end_matches('.') {
            "api.openai.com" | "chatgpt.com" => Some(Self::OpenAi),
            "api.anthropic.com" => Some(Self::Anthropic),
            "generativelanguage.googleapis.com" => Some(Self::Google),
            host => {
                [".api.openai.com", ".openai.azure.com"].iter().any(|end| host.ends_with(end)).then_some(Self::OpenAi)
            }
        }
    }

    fn of_key(key: &str) -> Option<Self> {
        let starts = [
            ("sk-ant-", Self::Anthropic),
            ("sk-proj-", Self::OpenAi),
            ("sk-svcacct-", Self::OpenAi),
            ("sk-admin-", Self::OpenAi),
            ("AIza", Self::Google),
        ];
        starts.into_iter().find_map(|(start, vendor)| key.starts_with(start).then_some(vendor))
    }

    fn of_protocol(arrival: &IncomingRequest) -> Option<Self> {
        let has = |name| arrival.headers.contains_key(name);
        let path = arrival.uri.path();
        match arrival.wire() {
            _ if has("anthropic-version") || has("anthropic-beta") => Some(Self::Anthropic),
            _ if has("x-goog-api-key") || path.starts_with("/v1beta/") => Some(Self::Google),
            Some(Wire::Messages) => Some(Self::Anthropic),
            Some(Wire::Gemini) => Some(Self::Google),
            Some(_) => Some(Self::OpenAi),
            None if has("x-api-key") || path.starts_with("/v1/messages") => Some(Self::Anthropic),
            None => Self::of_client(arrival),
        }
    }

    /// The vendor whose SDK, or whose own agent, sent the request.
    fn of_client(arrival: &IncomingRequest) -> Option<Self> {
        let outline = RequestOutline { headers: text_headers(&arrival.headers), ..RequestOutline::default() };
        let of_agent = outline.sender().and_then(|(agent, _)| agent.launcher.as_ref()?.vendor);
        let name = of_agent.or(outline.header("user-agent"))?.to_ascii_lowercase();
        Self::ALL.iter().copied().find(|vendor| name.starts_with(&vendor.name().to_ascii_lowercase()))
    }
}

/// The upstream of each vendor. A request whose key is for a vendor that has none is refused.
#[derive(Clone, Default)]
pub struct Upstreams {
    by_vendor: BTreeMap<Vendor, Upstream>,
    keys: Vec<(Vendor, String)>,
    routes: Vec<Option<Route>>,
}

/// A vendor's own API takes only that vendor's requests. Any other upstream is a gateway, which takes all.
impl From<Upstream> for Upstreams {
    fn from(upstream: Upstream) -> Self {
        let own = Vendor::of(&upstream);
        let served = Vendor::ALL.iter().filter(|vendor| own.is_none_or(|own| own == **vendor));
        Self { by_vendor: served.map(|vendor| (*vendor, upstream.clone())).collect(), ..Self::default() }
    }
}

/// Why a request has no upstream.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Unrouted {
    /// It is for this vendor, which has none.
    NoUpstream(Vendor),
    /// It has the keys of vendors with different upstreams.
    MixedKeys,
    /// It is for a provider in an agent's settings whose base URL is not known.
    UnknownProvider,
}

impl std::fmt::Display for Unrouted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::NoUpstream(vendor) => {
                write!(f, "no upstream is set up for {}, and its key must not go to another", vendor.name())
            }
            Self::MixedKeys => f.write_str("one request has the keys of two providers"),
            Self::UnknownProvider => f.write_str("the agent chose a provider for which its settings give no base URL"),
        }
    }
}

impl Upstreams {
    /// Sends the requests for `vendor` to `upstream`.
    pub fn set(&mut self, vendor: Vendor, upstream: Upstream) {
        self.by_vendor.insert(vendor, upstream);
    }

    /// Says that `key` is for `vendor`, whichever API a client uses it with.
    pub fn add_key(&mut self, vendor: Vendor, key: &str) {
        self.keys.push((vendor, key.trim().to_owned()));
    }

    /// Adds the route of the requests below `/via/N`, where N counts the routes from 0. With none, they are refused.
    pub fn add_route(&mut self, route: Option<Route>) {
        self.routes.push(route);
    }

    /// Where the requests for `vendor` go.
    pub fn get(&self, vendor: Vendor) -> Option<&Upstream> {
        self.by_vendor.get(&vendor)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Vendor, &Upstream)> {
        self.by_vendor.iter().map(|(vendor, upstream)| (*vendor, upstream))
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Upstream> {
        self.by_vendor.values().chain(self.routes.iter().flatten().map(Route::upstream))
    }

    /// The route of `arrival`. A route's number is taken out of its path, which is then what a replay will be sent.
    pub(super) fn route(&self, arrival: &mut IncomingRequest) -> Result<Route, Unrouted> {
        let target = arrival.uri.path_and_query().map_or("", |target| target.as_str());
        let Some(numbered) = target.strip_prefix("/via/").filter(|_| !self.routes.is_empty()) else {
            return self.vendor(arrival).map(|vendor| Route::adapting(self.by_vendor[&vendor].clone()));
        };
        let (number, rest) = numbered.split_at(numbered.find(['/', '?']).unwrap_or(numbered.len()));
        let route = number.parse().ok().and_then(|number: usize| self.routes.get(number)?.clone());
        let uri = format!("/{}", rest.strip_prefix('/').unwrap_or(rest)).parse();
        arrival.uri = uri.map_err(|_| Unrouted::UnknownProvider)?;
        route.ok_or(Unrouted::UnknownProvider)
    }

    /// The vendor whose upstream gets `arrival`.
    fn vendor(&self, arrival: &IncomingRequest) -> Result<Vendor, Unrouted> {
        let credentials = arrival.credentials();
        let owners: BTreeSet<_> = credentials.iter().filter_map(|key| self.owner(key)).collect();
        let first = self.by_vendor.keys().next().copied().unwrap_or(Vendor::OpenAi);
        let protocol = Vendor::of_protocol(arrival).unwrap_or(first);
        let vendor = owners.first().copied().unwrap_or(protocol);
        let found = self.serving(vendor, protocol);
        let upstream = |vendor: Option<Vendor>| self.get(vendor?);
        if owners.iter().any(|owner| upstream(self.serving(*owner, protocol)) != upstream(found)) {
            return Err(Unrouted::MixedKeys);
        }
        // A server on this machine may speak several APIs, and a request with no key has none to lose.
        let only = (credentials.is_empty() && self.by_vendor.len() == 1).then_some(first);
        found.or(only).ok_or(Unrouted::NoUpstream(vendor))
    }

    /// The vendor whose upstream may get a key of `owner`. That is the one of the `protocol` if the owner hosts it, as
    /// when OpenAI's SDK is pointed at Anthropic.
    fn serving(&self, owner: Vendor, protocol: Vendor) -> Option<Vendor> {
        let is_hosted_by_owner = self.get(protocol).and_then(Vendor::of_host) == Some(owner);
        if is_hosted_by_owner { Some(protocol) } else { self.get(owner).map(|_| owner) }
    }

    fn owner(&self, key: &str) -> Option<Vendor> {
        let named: BTreeSet<_> =
            self.keys.iter().filter(|(_, known)| known == key).map(|(vendor, _)| *vendor).collect();
        match named.len() {
            0 => Vendor::of_key(key),
            1 => named.first().copied(),
            _ => None,
        }
    }
}
