//! What stands in for reasoning that a provider demands back, in a message that it did not write.

use super::{EXTRA_CONTENT, REASONING_FIELDS};
use crate::Payload;
use crate::json::Object;
use crate::wire::compose::{Json, list};

/// The signature that Google documents for a call that another model made.
const NO_SIGNATURE: &str = r#"{"google":{"thought_signature":"skip_thought_signature_validator"}}"#;
/// Some models refuse an empty string as well.
const NO_REASONING: &str = " ";

/// A chat message whose first call has a thought signature, as Gemini 3 demands. One that it has already stays.
pub fn with_thought_signature(piece: Payload) -> Payload {
    let signed = assistant_message(&piece).and_then(|message| {
        let calls = message.array("tool_calls");
        let (first, rest) = calls.split_first()?;
        let first = Object::of(*first).filter(|call| call.get(EXTRA_CONTENT).is_none())?;
        let first = Json::without(&first, EXTRA_CONTENT).raw(EXTRA_CONTENT, NO_SIGNATURE).to_string();
        let calls = list([first.as_str()].into_iter().chain(rest.iter().map(|call| call.get())));
        Some(message.with("tool_calls", Some(&calls)))
    });
    signed.map_or(piece, Payload::new)
}

/// A chat message that has `reasoning_content` if it is the assistant's, as DeepSeek and Kimi demand.
pub fn with_reasoning_content(piece: Payload) -> Payload {
    let field = REASONING_FIELDS[0];
    let bare = assistant_message(&piece).filter(|message| message.get(field).is_none());
    let filled = bare.map(|message| Json::without(&message, field).text(field, NO_REASONING).to_string());
    filled.map_or(piece, Payload::new)
}

fn assistant_message(piece: &Payload) -> Option<Object<'_>> {
    Object::parse(piece.bytes()?).filter(|message| message.str("role").as_deref() == Some("assistant"))
}
