//! Formats and truncates a tool's raw result for the model. The log keeps the whole result.

use rollbook_core::event::{CallResult, CallStatus, Item, ItemKind};
use rollbook_core::{CallId, ToolCall, estimate_tokens};

use crate::payload::{content, text};
use crate::tool::Action;
use crate::{Settings, mcp};

/// The item that tells the model of `result`. `action` is absent for a call that never ran.
pub(super) fn result_item(
    id: CallId,
    call: &ToolCall,
    action: Option<&Action>,
    result: &CallResult,
    settings: &Settings,
) -> Item {
    let requested_tokens = action.and_then(Action::max_output_tokens).unwrap_or(u64::MAX);
    let output = match action {
        Some(Action::Mcp { .. }) => mcp::result::readable(&text(&result.output)).into(),
        _ => text(&result.output),
    };
    let body = truncate(&output, result.dropped_bytes, requested_tokens.min(settings.output_limit()));
    let duration_ms = result.duration_ms.unwrap_or(0);
    let seconds = format!("{}.{:03}0", duration_ms / 1000, duration_ms % 1000);
    let state = match (result.status, result.exit_code, result.process) {
        (CallStatus::Interrupted, ..) => Some("aborted by user".to_owned()),
        (_, Some(code), _) => Some(format!("Process exited with code {code}")),
        (_, None, Some(process)) => Some(format!("Process running with session ID {process}")),
        (_, None, None) => None,
    };
    let formatted = match (action, state) {
        (Some(Action::Code(_) | Action::Wait(_)), _) => {
            let state = match (result.process, result.status) {
                (Some(cell), _) => format!("running with cell ID {cell}"),
                (None, CallStatus::Succeeded) => "completed".into(),
                (None, CallStatus::Failed) => "failed".into(),
                (None, _) => "terminated".into(),
            };
            format!("Script {state}\nWall time {seconds} seconds\nOutput:\n{body}")
        }
        (Some(Action::Exec(_) | Action::WriteStdin(_)), Some(state)) => {
            let tokens = estimate_tokens((output.len() as u64).saturating_add(result.dropped_bytes));
            format!(
                "Chunk ID: {:06x}\nWall time: {seconds} seconds\n{state}\nOriginal token count: \
                    {tokens}\nOutput:\n{body}",
                id.0.0
            )
        }
        (Some(Action::Patch { .. }), _) if result.status == CallStatus::Succeeded => {
            format!("Exit code: 0\nWall time: {seconds} seconds\nOutput:\n{body}")
        }
        (Some(_), Some(state)) if body.is_empty() => state,
        _ => body,
    };
    let images: Vec<_> = result.images.iter().map(|image| text(image).into_owned()).collect();
    Item::result(id, call, &formatted, &images)
}

fn messages(output: &[Item]) -> impl DoubleEndedIterator<Item = String> {
    output.iter().filter(|item| matches!(item.kind, ItemKind::Message(_))).map(|item| content(item).text)
}

/// The messages among a response's items, as one text.
pub(super) fn message_text(output: &[Item]) -> String {
    messages(output).collect::<Vec<_>>().join("\n")
}

/// The last message among a response's items that has any text. It is what the caller of a turn gets as its answer.
pub(super) fn final_answer(output: &[Item]) -> String {
    messages(output).rfind(|text| !text.trim().is_empty()).unwrap_or_default()
}

/// A call's raw output, truncated to about `tokens`.
pub(crate) fn truncated_output(result: &CallResult, tokens: u64) -> String {
    truncate(&text(&result.output), result.dropped_bytes, tokens)
}

/// The start and end of `text`, within about `tokens`. `dropped` bytes were already taken from its middle.
pub fn truncate(text: &str, dropped: u64, tokens: u64) -> String {
    let room = usize::try_from(tokens.saturating_mul(4)).unwrap_or(usize::MAX).min(text.len());
    if room == text.len() && dropped == 0 {
        return text.to_owned();
    }
    let head = text.floor_char_boundary(room / 2);
    let tail = text.ceil_char_boundary(text.len() - (room - room / 2));
    let missing = estimate_tokens(((tail - head) as u64).saturating_add(dropped));
    format!("{}…{missing} tokens truncated…{}", &text[..head], &text[tail..])
}
