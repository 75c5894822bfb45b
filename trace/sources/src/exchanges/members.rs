//! The members of a request to a model, on any wire.

use std::borrow::Cow;
use std::collections::BTreeMap;

use bytes::Bytes;
use rollbook_core::Content;
use rollbook_core::event::{ItemKind, Role};
use rollbook_core::wire::Wire;
use rollbook_core::wire::gemini::{self, Route};
use serde_json::value::RawValue;

use crate::purpose::RequestOutline;

/// Members that choose how the response is delivered, and do not affect its content.
pub const STREAMING_FIELDS: [&str; 2] = ["stream", "stream_options"];

/// `body` with members for what only its `route` says, so that requests are read alike on every wire.
pub fn with_route<'a>(route: Option<&Route>, body: &'a [u8]) -> Cow<'a, [u8]> {
    route.map_or(body.into(), |route| route.add_to(body).into())
}

/// The members of a request to a model, with their values unparsed.
pub struct Members<'a> {
    pub wire: Wire,
    pub all: BTreeMap<String, &'a RawValue>,
}

impl<'a> Members<'a> {
    /// The error explains to the client's user why `body` is not a request to a model.
    pub fn parse(wire: Wire, body: &'a [u8]) -> Result<Self, String> {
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
    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.all.get(name).map(|value| value.get()).filter(|json| *json != "null")
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub fn text(&self, name: &str) -> Option<String> {
        serde_json::from_str(self.get(name)?).ok()
    }

    /// Whether the request refers to a conversation or a prompt that the provider stores.
    pub fn is_partial(&self) -> bool {
        ["prompt", "previous_response_id", "conversation"].iter().any(|name| self.has(name))
    }

    pub fn is_streamed(&self) -> bool {
        self.get("stream") == Some("true")
    }

    /// Whether it is a streamed chat request that does not ask for the chunk with the usage.
    pub fn declines_usage(&self) -> bool {
        let asks = self.get("stream_options").and_then(|options| member(options, "include_usage")) == Some("true");
        self.wire == Wire::Chat && self.is_streamed() && !asks
    }

    /// The elements of the conversation. A plain string, or a bare object, is its one element.
    pub fn pieces(&self) -> Vec<&'a str> {
        match self.get(self.wire.conversation()) {
            Some(text) if text.starts_with(['"', '{']) => vec![text],
            list => elements(list.unwrap_or_default()),
        }
    }

    /// The system prompt, if it has a member of its own.
    pub fn instructions(&self) -> Option<String> {
        let of_gemini = || self.get("systemInstruction").or(self.get("system_instruction")).map(gemini::system_text);
        let text = |json| Content::parse(format!(r#"{{"content":{json}}}"#).as_bytes()).text;
        self.get("instructions").or(self.get("system")).map(text).or_else(of_gemini)
    }

    /// What shows who sent the request, and what for.
    pub fn outline(&self, headers: Vec<(&'a str, &'a str)>) -> RequestOutline<'a> {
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
            headers,
            system: self.instructions().into_iter().chain(opening).collect::<Vec<_>>().join("\n"),
            latest,
            tools: self.get("tools").unwrap_or_default(),
        }
    }
}

/// The JSON of each element of a list; none if `json` is something else.
pub fn elements(json: &str) -> Vec<&str> {
    serde_json::from_str::<Vec<&RawValue>>(json).unwrap_or_default().into_iter().map(RawValue::get).collect()
}

/// The JSON of one member of an object.
pub fn member<'a>(json: &'a str, name: &str) -> Option<&'a str> {
    serde_json::from_str::<BTreeMap<String, &RawValue>>(json).ok()?.get(name).map(|value| value.get())
}

/// The Responses items that one of [`Members::pieces`] carries.
pub fn items(wire: Wire, piece: &str) -> Vec<Bytes> {
    if piece.starts_with('"') {
        return vec![format!(r#"{{"type":"message","role":"user","content":{piece}}}"#).into()];
    }
    wire.items(&Bytes::copy_from_slice(piece.as_bytes()))
}
