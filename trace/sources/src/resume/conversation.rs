//! A conversation that belongs to no agent, and what the writers of several agents make of it alike.

use rollbook_core::image::split_data_url;
use rollbook_core::wire::flat_name;
use rollbook_core::{Timestamp, ToolCall};
use serde_json::{Value, json};

/// One step of a conversation. Each call has a legal, unique id, and its result follows the reply that it is in.
#[derive(Debug, Clone)]
pub enum Said {
    /// `images` are URLs.
    Prompt {
        text: String,
        images: Vec<String>,
    },
    Answer(String),
    Call(ToolCall),
    Result {
        call: ToolCall,
        text: String,
        images: Vec<String>,
        is_error: bool,
    },
}

impl Said {
    fn is_from_model(&self) -> bool {
        matches!(self, Self::Answer(_) | Self::Call(_))
    }
}

/// Each prompt, whole reply and result of `conversation`, with times that rise by a millisecond and end now.
pub(crate) fn messages(conversation: &[Said]) -> impl Iterator<Item = (Timestamp, &[Said])> {
    let start = Timestamp::now().0.saturating_sub_unsigned(conversation.len() as u64);
    (start..).map(Timestamp).zip(conversation.chunk_by(|one, next| one.is_from_model() && next.is_from_model()))
}

/// The blocks of a reply. A call's block has the type `kind`, and its arguments in the member `key`.
pub(crate) fn reply_blocks(reply: &[Said], kind: &str, key: &str) -> Vec<Value> {
    let block = |said: &Said| match said {
        Said::Answer(text) => Some(json!({"type": "text", "text": text})),
        Said::Call(call) => Some(json!({"type": kind, "id": call.call_id, "name": flat_name(call), key: input(call)})),
        Said::Prompt { .. } | Said::Result { .. } => None,
    };
    reply.iter().filter_map(block).collect()
}

/// Anthropic takes only an object, so free text and malformed arguments are wrapped in one.
fn input(call: &ToolCall) -> Value {
    let parsed = serde_json::from_str(&call.input).ok().filter(|input: &Value| input.is_object() && !call.freeform);
    parsed.unwrap_or_else(|| json!({"input": call.input}))
}

/// The blocks of a prompt or a result. `image` makes one from a media type and its data.
pub(crate) fn input_blocks(text: &str, images: &[String], image: fn(&str, &str) -> Value) -> Vec<Value> {
    let text_block = |text: &str| json!({"type": "text", "text": text});
    let image = |url: &String| match split_data_url(url) {
        Some((media_type, data)) => image(media_type, data),
        None => text_block(&format!("[image: {url}]")),
    };
    (!text.is_empty()).then(|| text_block(text)).into_iter().chain(images.iter().map(image)).collect()
}
