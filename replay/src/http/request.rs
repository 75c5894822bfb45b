//! A request that has arrived whole: its route, its credentials, and the members of its body.

use std::borrow::Cow;
use std::collections::BTreeMap;

use axum::http::{HeaderMap, Method, Uri};
use bytes::Bytes;
use rollbook_core::wire::Wire;
use rollbook_core::wire::gemini::{self, Route};
use rollbook_runtime::Secrets;
use rollbook_runtime::http::{credentials_in_header, is_credential};
use rollbook_sources::purpose::RequestOutline;
use rollbook_trace::Content;
use rollbook_trace::event::{ItemKind, Role};
use serde_json::value::RawValue;

/// Members that choose how the response is delivered, and do not affect its content.
pub(super) const STREAMING_FIELDS: [&str; 2] = ["stream", "stream_options"];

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
    let path = path.trim_end_matches('/');
    // OpenAI has routes of its own that end in `/messages`.
    let is_route = |wire: &Wire| {
        if *wire == Wire::Gemini {
            return Route::parse(path).is_some();
        }
        let base = path.strip_suffix(wire.path());
        base.is_some_and(|base| *wire != Wire::Messages || base.is_empty() || base.ends_with("/v1"))
    };
    Wire::ALL.iter().copied().find(is_route).filter(|_| method == Method::POST)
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

/// `body` with members for what only its `route` says, so that requests are read alike on every wire.
pub(super) fn with_route<'a>(route: Option<&Route>, body: &'a [u8]) -> Cow<'a, [u8]> {
    route.map_or(body.into(), |route| route.add_to(body).into())
}

/// The members of a request to a model, with their values unparsed.
pub(super) struct Members<'a> {
    pub(super) wire: Wire,
    pub(super) all: BTreeMap<String, &'a RawValue>,
}

impl<'a> Members<'a> {
    /// The error explains to the client's user why `body` is not a request to a model.
    pub(super) fn parse(wire: Wire, body: &'a [u8]) -> Result<Self, String> {
        let text = std::str::from_utf8(body).map_err(|error| format!("the body is not UTF-8: {error}"))?;
        let all = serde_json::from_str(text).map_err(|error| format!("the body is not a JSON object: {error}"))?;
        let members = Self { wire, all };
        match (members.get(wire.conversation()).and_then(|value| value.chars().next()), wire) {
            (Some('['), _) | (Some('"'), Wire::Responses) | (Some('{'), Wire::Gemini) => Ok(members),
            (None, Wire::Responses) if members.is_partial() => Ok(members),
            _ => Err(format!("the body has no list `{}`", wire.conversation())),
        }
    }

    /// A member's JSON. Null counts as absent.
    pub(super) fn get(&self, name: &str) -> Option<&'a str> {
        self.all.get(name).map(|value| value.get()).filter(|json| *json != "null")
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub(super) fn text(&self, name: &str) -> Option<String> {
        serde_json::from_str(self.get(name)?).ok()
    }

    /// Whether the request refers to a conversation or a prompt that the provider stores.
    pub(super) fn is_partial(&self) -> bool {
        ["prompt", "previous_response_id", "conversation"].iter().any(|name| self.has(name))
    }

    pub(super) fn is_streamed(&self) -> bool {
        self.get("stream") == Some("true")
    }

    /// Whether it is a streamed chat request that does not ask for the chunk with the usage.
    pub(super) fn declines_usage(&self) -> bool {
        let asks = self.get("stream_options").and_then(|options| member(options, "include_usage")) == Some("true");
        self.wire == Wire::Chat && self.is_streamed() && !asks
    }

    /// The elements of the conversation. A plain string, or a bare object, is its one element.
    pub(super) fn pieces(&self) -> Vec<&'a str> {
        match self.get(self.wire.conversation()) {
            Some(text) if text.starts_with(['"', '{']) => vec![text],
            list => elements(list.unwrap_or_default()),
        }
    }

    /// The system prompt, if it has a member of its own.
    pub(super) fn instructions(&self) -> Option<String> {
        let of_gemini = || self.get("systemInstruction").or(self.get("system_instruction")).map(gemini::system_text);
        let text = |json| Content::parse(format!(r#"{{"content":{json}}}"#).as_bytes()).text;
        self.get("instructions").or(self.get("system")).map(text).or_else(of_gemini)
    }

    /// What shows who sent the request, and what for.
    pub(super) fn outline(&self, headers: &'a HeaderMap) -> RequestOutline<'a> {
        let pieces = self.pieces();
        let contents = |piece: &&str| items(self.wire, piece).into_iter().map(|item| Content::parse(&item));
        let is_system = |content: &Content| content.kind == ItemKind::Message(Role::Developer);
        let opening = pieces.iter().flat_map(contents).take_while(is_system).map(|content| content.text);
        let is_input = |content: &Content| {
            matches!(content.kind, ItemKind::Message(Role::User | Role::Developer) | ItemKind::Result(_))
        };
        let latest = pieces.iter().flat_map(contents).rev().take_while(is_input);
        let mut latest: Vec<_> =
            latest.filter(|it| it.kind == ItemKind::Message(Role::User)).map(|it| it.text).collect();
        latest.reverse();
        RequestOutline {
            headers: text_headers(headers),
            system: self.instructions().into_iter().chain(opening).collect::<Vec<_>>().join("\n"),
            latest,
            tools: self.get("tools").unwrap_or_default(),
        }
    }
}

/// The JSON of each element of a list; none if `json` is something else.
pub(super) fn elements(json: &str) -> Vec<&str> {
    serde_json::from_str::<Vec<&RawValue>>(json).unwrap_or_default().into_iter().map(RawValue::get).collect()
}

/// The JSON of one member of an object.
pub(super) fn member<'a>(json: &'a str, name: &str) -> Option<&'a str> {
    serde_json::from_str::<BTreeMap<String, &RawValue>>(json).ok()?.get(name).map(|value| value.get())
}

/// The Responses items that one of [`Members::pieces`] carries.
pub(super) fn items(wire: Wire, piece: &str) -> Vec<Bytes> {
    if piece.starts_with('"') {
        return vec![format!(r#"{{"type":"message","role":"user","content":{piece}}}"#).into()];
    }
    wire.items(&Bytes::copy_from_slice(piece.as_bytes()))
}
