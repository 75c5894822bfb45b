//! Providers' wire formats, as pure functions between bytes and items.
//!
//! The runtime encodes requests and decodes responses; replay decodes the recorded bytes again; a fake provider
//! goes the other way. All of them use this one interface, whose items are Responses items on every wire.
//! It is for Rollbook's own crates: what users get is the name of a wire, and a request as an event stores it.

mod chat;
mod compose;
mod decoder;
mod failure;
mod messages;
mod request;
mod responses;
mod sendable;
mod sse;
mod translate;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use self::decoder::Assemble;
pub use self::decoder::{Decoder, Delta};
pub use self::failure::classify;
pub use self::request::body;
pub use self::sendable::{has_legal_name, is_plain, unsendable};
use crate::Payload;
use crate::event::{Item, Usage};
pub use crate::event::{Request, Run, Wire};
use crate::json::Object;

/// A tool as the model is told of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolSpec {
    /// Its name.
    pub name: String,
    /// What it does and when to use it.
    pub description: String,
    /// The JSON Schema of its arguments, as text. A tool with none takes raw text; on a wire that has only functions,
    /// it is offered and called as a function with one string parameter, `input`.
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
}

/// A response for a fake provider to send.
#[derive(Debug, Clone)]
pub struct Reply<'a> {
    /// The response's id.
    pub id: &'a str,
    /// What the model says. Each item holds its bytes.
    pub items: &'a [Item],
    /// How the stream ends.
    pub end: ReplyEnd<'a>,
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

/// What each wire format implements. [`Wire`] documents the methods.
trait Codec: Sync {
    fn path(&self) -> &'static str;
    fn conversation(&self) -> &'static str;
    fn envelope(&self, prompt: &Prompt<'_>) -> (String, String);
    fn encode(&self, items: &[Item]) -> Vec<Payload>;
    fn restart(&self, items: &[Item]) -> usize;
    fn items(&self, piece: &Bytes) -> Vec<Bytes>;
    fn refusal(&self, pieces: &[Bytes]) -> Option<String>;
    fn assembler(&self) -> Box<dyn Assemble>;
    fn stream(&self, reply: &Reply<'_>, model: Option<&str>) -> String;
    fn document(&self, reply: &Reply<'_>, model: &str) -> String;
    fn events_of(&self, document: &Object<'_>) -> Option<String>;

    fn error_body(&self, status: u16, code: &str, message: &str) -> String {
        failure::openai_body(Some(status), code, message)
    }
}

impl Wire {
    fn codec(self) -> &'static dyn Codec {
        match self {
            Self::Responses => &responses::Responses,
            Self::Chat => &chat::Chat,
            Self::Messages => &messages::Messages,
        }
    }

    /// The route, below a base URL that ends in `/v1`.
    pub fn path(self) -> &'static str {
        self.codec().path()
    }

    /// The member of a request that holds the conversation.
    pub fn conversation(self) -> &'static str {
        self.codec().conversation()
    }
}

impl Wire {
    /// What goes before and after the conversation. A body is the first, the pieces joined by commas, and the second.
    ///
    /// For Chat Completions the first ends with the system message and a comma, so a body needs at least one piece.
    pub fn envelope(self, prompt: &Prompt<'_>) -> (Payload, Payload) {
        let (head, tail) = self.codec().envelope(prompt);
        (Payload::new(head), Payload::new(tail))
    }

    /// The pieces that carry `items`, each of which holds its bytes.
    ///
    /// What the provider would refuse is mended or left out.
    pub fn encode(self, items: &[Item]) -> Vec<Payload> {
        self.codec().encode(items)
    }

    /// How many of `items` have pieces that stay the same whatever is appended.
    ///
    /// For `n = restart(items)` and any `longer` that starts with `items`, `encode(longer)` is `encode(items)`
    /// without its last `encode(&items[n..]).len()` pieces, followed by `encode(&longer[n..])`.
    pub fn restart(self, items: &[Item]) -> usize {
        self.codec().restart(items)
    }

    /// The Responses items that one piece of a request carries.
    pub fn items(self, piece: &Bytes) -> Vec<Bytes> {
        self.codec().items(piece)
    }

    /// Why a provider would refuse these consecutive pieces, at whose start no call awaits its result.
    ///
    /// These are the wire's own rules of order, roles, ids and content. That each call has a result in the end, and
    /// that no item is [`unsendable`], hold on every wire and are for the caller to check.
    pub fn refusal(self, pieces: &[Bytes]) -> Option<String> {
        self.codec().refusal(pieces)
    }

    /// The body of an HTTP error with this `status`. `code` is in OpenAI's words, and is translated for Anthropic.
    pub fn error_body(self, status: u16, code: &str, message: &str) -> String {
        self.codec().error_body(status, code, message)
    }

    /// The body of a successful HTTP response that streams `reply`.
    pub fn stream(self, reply: &Reply<'_>) -> String {
        self.codec().stream(reply, None)
    }

    /// The same, from a provider that names its `model`, as clients other than Rollbook expect.
    pub fn stream_from(self, model: &str, reply: &Reply<'_>) -> String {
        self.codec().stream(reply, Some(model))
    }

    /// The body of a successful HTTP response that is not streamed. A failure has none: see [`Wire::error_body`].
    pub fn document(self, model: &str, reply: &Reply<'_>) -> String {
        self.codec().document(reply, model)
    }

    /// Events that say what a response which was not streamed says, for a [`Decoder`]. `None` if it is no response.
    pub fn events_of(self, document: &[u8]) -> Option<String> {
        self.codec().events_of(&Object::parse(document)?)
    }
}
