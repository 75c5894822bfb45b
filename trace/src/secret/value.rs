//! What a value looks like, apart from its name: generated, a path, a switch.

use super::name::is_among;

const SWITCHES: &str = "0 1 true false yes no on off none null nil undefined auto always never enabled disabled";

/// Whether it only turns something on or off.
pub(super) fn is_switch(value: &[u8]) -> bool {
    is_among(value, SWITCHES)
}

/// Whether it names a file.
pub(super) fn is_path(value: &[u8]) -> bool {
    let starts_as_one = ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start.as_bytes()));
    // Base64 starts with a slash once in 64 times, and has no dot.
    let is_base64 = value.len() >= 24 && value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(byte));
    starts_as_one && !(is_base64 && value.split(|byte| *byte == b'/').any(looks_generated))
}

/// Whether it looks drawn at random, and not made of words: it is long, and often changes between digits, capitals and
/// small letters.
pub(super) fn looks_generated(value: &[u8]) -> bool {
    let is_change = |[one, next]: &&[u8; 2]| {
        let are_alphanumeric = one.is_ascii_alphanumeric() && next.is_ascii_alphanumeric();
        (are_alphanumeric && one.is_ascii_digit() != next.is_ascii_digit())
            || (one.is_ascii_lowercase() && next.is_ascii_uppercase())
    };
    let changes = value.array_windows().filter(is_change).count();
    let has_digit = value.iter().any(u8::is_ascii_digit);
    let is_one_word = value.iter().all(u8::is_ascii_graphic);
    is_one_word && value.len() >= 12 && if has_digit { changes >= 3 } else { changes * 5 >= value.len() }
}
