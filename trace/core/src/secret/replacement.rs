//! The text that stands in for a secret.
//!
//! A replacement is numbered, not hashed, so it is no help in guessing a weak password. It keeps white space, quotes
//! and slashes, and the width of every other character. So a text keeps its length however it is encoded, and a
//! command or a path keeps its parts.

const WORD: &str = "REDACTED";

fn is_kept(character: char) -> bool {
    character.is_ascii_control() || matches!(character, ' ' | '"' | '\'' | '/' | '\\')
}

pub(super) fn replacement(value: &[u8], number: usize) -> Vec<u8> {
    let room = value.iter().filter(|byte| byte.is_ascii() && !is_kept(char::from(**byte))).count();
    let label = match format!("{WORD}{number}") {
        // It may be a number in JSON or in a program.
        _ if value.iter().all(u8::is_ascii_digit) => format!("9{number:0>width$}", width = room.saturating_sub(1)),
        label if label.len() <= room => label,
        _ => format!("{number:x>room$}"),
    };
    let mut label = label.chars();
    let mut mask = Vec::with_capacity(value.len());
    for chunk in value.utf8_chunks() {
        let masked = chunk.valid().chars().map(|character| match character.len_utf8() {
            _ if is_kept(character) => character,
            1 => label.next().unwrap_or('x'),
            2 => '×',
            3 => '✕',
            _ => '𝑥',
        });
        mask.extend_from_slice(masked.collect::<String>().as_bytes());
        mask.extend(chunk.invalid().iter().map(|_| b'x'));
    }
    mask
}

/// Whether `value` has the form of a replacement, so that what has been redacted is not found again.
pub(super) fn is_mask(value: &[u8]) -> bool {
    let shown: Vec<_> = value.iter().copied().filter(|byte| byte.is_ascii() && !is_kept(char::from(*byte))).collect();
    let is_short = shown.starts_with(b"x") && shown.iter().all(|byte| *byte == b'x' || byte.is_ascii_digit());
    let is_number = shown.starts_with(b"900") && shown.iter().all(u8::is_ascii_digit);
    is_short || is_number || memchr::memmem::find(&shown, WORD.as_bytes()).is_some()
}
