//! A request's exact bytes, stored as what changed since an earlier request.

use serde::{Deserialize, Serialize};

use crate::{InferenceId, Payload, words};

words! {
    /// A provider's API.
    Wire {
        /// OpenAI Responses.
        Responses = "responses",
        /// Chat Completions: OpenAI's, and that of most other servers.
        Chat = "chat",
        /// Anthropic Messages.
        Messages = "messages",
        /// Google's `generateContent`.
        Gemini = "gemini",
    }
}

/// The body of a request: `head`, then its pieces with `separator` between them, then `tail`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Request {
    /// The API, if each piece is one element of its conversation. Otherwise the pieces are content-defined chunks.
    pub wire: Option<Wire>,
    /// The request whose pieces are copied from.
    pub base: Option<InferenceId>,
    /// What comes before the first piece.
    pub head: Payload,
    /// The pieces.
    pub pieces: Vec<Run>,
    /// What comes between two pieces.
    pub separator: String,
    /// What comes after the last piece.
    pub tail: Payload,
    /// The end of the URL, on a wire that names the model there and not in the body. It has no credential.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub route: Option<String>,
}

/// Some of a request's pieces.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Run {
    /// Pieces of the base request.
    Copy {
        /// The first, counted from 0.
        start: u32,
        /// How many.
        count: u32,
    },
    /// A piece that the base request lacks.
    New(Payload),
}
