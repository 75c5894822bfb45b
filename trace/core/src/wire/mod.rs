//! Providers' wire formats, as pure functions between bytes and items.
//!
//! The runtime encodes requests and decodes responses, replay decodes the recorded bytes again, and a fake provider
//! writes responses. All of them use the methods of [`Wire`], whose items are Responses items on every wire format. A
//! *piece* is one element of a request's conversation, as it is sent.

mod chat;
mod compose;
mod decoder;
pub mod diff;
mod effort;
mod failure;
mod failure_v1;
pub mod gemini;
mod messages;
mod objection;
pub mod refusal;
mod request;
mod responses;
mod sse;
mod strict_schema;
mod translate;
mod undecoded;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use self::chat::{with_reasoning_content, with_thought_signature, without_usage_chunk};
use self::decoder::EventReader;
pub use self::decoder::{Decoder, Delta, Expectation};
pub use self::effort::{effort_as_budget, effort_as_word};
pub use self::failure::classify;
pub use self::messages::{cache_writes_for_an_hour, usage_beside_totals};
pub use self::objection::{Objection, is_overload};
pub use self::request::body;
pub use self::sse::event_data;
pub use self::translate::{flat_name, fragments, is_legal_id, legal_name};
pub use self::undecoded::Undecoded;
use crate::Payload;
use crate::event::{Item, ItemKind, Usage};
pub use crate::event::{Request, Run, Wire};
use crate::json::Object;

/// Which release's way of writing requests and reading answers is meant. A replay needs the one that was recorded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Revision {
    /// That of behaviour version 1.
    V1,
    /// Today's.
    #[default]
    V2,
}

/// A tool as it is offered to the model.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolSpec {
    /// Its name.
    pub name: String,
    /// What it does and when to use it.
    pub description: String,
    /// The JSON Schema of its arguments, as text. A tool without a schema takes raw text. Where a provider has only
    /// functions, such a tool is offered and called as a function with one string parameter, `input`.
    pub parameters: Option<String>,
}

/// All of a request but its conversation.
#[derive(Debug, Clone, Default)]
pub struct Prompt<'a> {
    /// The model's name.
    pub model: &'a str,
    /// The system prompt.
    pub instructions: &'a str,
    /// The tools on offer.
    pub tools: &'a [ToolSpec],
    /// How hard the model should think, in the provider's words. For Anthropic, a number is a budget of tokens.
    pub reasoning_effort: Option<&'a str>,
    /// What summary of its reasoning to send, in the provider's words.
    pub reasoning_summary: Option<&'a str>,
    /// The most tokens that the answer may have.
    pub max_output_tokens: Option<u64>,
    /// A JSON Schema that the final answer must fit.
    pub output_schema: Option<&'a str>,
    /// Names the session to the provider's prompt cache.
    pub cache_key: &'a str,
    /// Whether the provider takes tools of the type `custom`, on Responses.
    pub custom_tools: bool,
    /// Whether the provider takes the limit as `max_completion_tokens` and not as `max_tokens`, on Chat Completions.
    pub max_completion_tokens: bool,
    /// How the request is written.
    pub revision: Revision,
}

/// A response for a fake provider to send.
#[derive(Debug, Clone)]
pub struct Reply<'a> {
    /// The response's id.
    pub id: &'a str,
    /// The model's output. Each item's payload must be loaded.
    pub items: &'a [Item],
    /// How the stream ends.
    pub end: ReplyEnd<'a>,
}

impl Reply<'_> {
    fn has_calls(&self) -> bool {
        self.items.iter().any(|item| matches!(item.kind, ItemKind::Call(_)))
    }
}

/// How a fake provider's stream ends.
#[derive(Debug, Clone, Copy)]
pub enum ReplyEnd<'a> {
    /// Properly, with this usage.
    Completed(Usage),
    /// At the limit on the answer's length, with this usage.
    Incomplete(Usage),
    /// With an error inside the stream.
    Failed {
        /// The error's code, in OpenAI's words.
        code: &'a str,
        /// Its message.
        message: &'a str,
    },
    /// Before its last event.
    Cut,
}

impl ReplyEnd<'_> {
    fn usage(self) -> Option<Usage> {
        match self {
            Self::Completed(usage) | Self::Incomplete(usage) => Some(usage),
            Self::Failed { .. } | Self::Cut => None,
        }
    }
}

/// What each wire format provides. The methods of [`Wire`] document the fields.
struct Codec {
    path: &'static str,
    conversation: &'static str,
    head: fn(&Prompt<'_>) -> String,
    encode: fn(&[Item], Revision) -> Vec<Payload>,
    restart: fn(&[Item], Revision) -> usize,
    /// `None` means that the piece is its own item.
    items: fn(&[u8]) -> Option<Vec<String>>,
    reader: fn() -> Box<dyn EventReader>,
    stream: fn(&Reply<'_>, Option<&str>) -> String,
    document: fn(&Reply<'_>, &str) -> String,
    events_of: fn(&Object<'_>) -> Option<String>,
    error_body: fn(Option<u16>, &str, &str) -> String,
}

impl Wire {
    fn codec(self) -> &'static Codec {
        match self {
            Self::Responses => &responses::CODEC,
            Self::Chat => &chat::CODEC,
            Self::Messages => &messages::CODEC,
            Self::Gemini => &gemini::CODEC,
        }
    }

    /// The route, below a base URL that ends in `/v1`. Gemini's follows the model's name: see [`gemini::Route`].
    pub fn path(self) -> &'static str {
        self.codec().path
    }

    /// The member of a request that holds the conversation.
    pub fn conversation(self) -> &'static str {
        self.codec().conversation
    }

    /// The head and the tail of a request. Its body is the head, the pieces joined by commas, and the tail.
    ///
    /// For Chat Completions the head ends with the system message and a comma, so a body needs at least one piece.
    pub fn envelope(self, prompt: &Prompt<'_>) -> (Payload, Payload) {
        (Payload::new((self.codec().head)(prompt)), "]}".into())
    }

    /// The pieces that carry `items`, whose payloads must be loaded.
    ///
    /// What the provider would refuse is mended or left out.
    pub fn encode(self, items: &[Item]) -> Vec<Payload> {
        self.encode_as(Revision::default(), items)
    }

    /// As [`Wire::encode`], in the way of `revision`.
    pub fn encode_as(self, revision: Revision, items: &[Item]) -> Vec<Payload> {
        (self.codec().encode)(items, revision)
    }

    /// How many of `items` have pieces that stay the same whatever is appended.
    ///
    /// For `n = restart(items)` and any `longer` that starts with `items`, `encode(longer)` is `encode(items)`
    /// without its last `encode(&items[n..]).len()` pieces, followed by `encode(&longer[n..])`.
    pub fn restart(self, items: &[Item]) -> usize {
        self.restart_as(Revision::default(), items)
    }

    /// As [`Wire::restart`], for [`Wire::encode_as`].
    pub fn restart_as(self, revision: Revision, items: &[Item]) -> usize {
        (self.codec().restart)(items, revision)
    }

    /// The Responses items that one piece of a request carries.
    pub fn items(self, piece: &Bytes) -> Vec<Bytes> {
        (self.codec().items)(piece)
            .map_or_else(|| vec![piece.clone()], |all| all.into_iter().map(Bytes::from).collect())
    }

    /// The body of an HTTP error with this `status`. `code` is in OpenAI's words, and is translated for the others.
    pub fn error_body(self, status: u16, code: &str, message: &str) -> String {
        (self.codec().error_body)(Some(status), code, message)
    }

    /// The body of a successful HTTP response that streams `reply`.
    pub fn stream(self, reply: &Reply<'_>) -> String {
        (self.codec().stream)(reply, None)
    }

    /// As [`Wire::stream`], and naming the `model`, as clients other than Rollbook expect.
    pub fn stream_from(self, model: &str, reply: &Reply<'_>) -> String {
        (self.codec().stream)(reply, Some(model))
    }

    /// The body of a successful HTTP response that is not streamed. A failure has none: see [`Wire::error_body`].
    pub fn document(self, model: &str, reply: &Reply<'_>) -> String {
        (self.codec().document)(reply, model)
    }

    /// A response that was not streamed, rewritten as events for a [`Decoder`]. `None` if `document` is not a response.
    pub fn events_of(self, document: &[u8]) -> Option<String> {
        match Object::parse(document) {
            Some(document) => (self.codec().events_of)(&document),
            None if self == Self::Gemini => gemini::events_of_array(document),
            None => None,
        }
    }
}
