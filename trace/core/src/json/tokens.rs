//! The one lexer for JSON text that may be damaged or only a fragment. It finds where things are, and checks nothing.

use std::ops::Range;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TokenKind {
    OpenObject,
    OpenArray,
    /// The end of an object or an array.
    Close,
    /// A string that a colon follows.
    Key,
    String,
    /// A number, `true`, `false`, `null`, or a word that is not JSON.
    Bare,
}

/// The tokens of `json` but for commas and colons, each with its place. The place of a key or a string leaves out the
/// quotes.
pub fn tokens(json: &[u8]) -> impl Iterator<Item = (TokenKind, Range<usize>)> {
    let is_separator = |byte: &u8| byte.is_ascii_whitespace() || b",:".contains(byte);
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = at + json.get(at..)?.iter().position(|byte| !is_separator(byte))?;
        at = start + 1;
        let kind = match json[start] {
            b'{' => TokenKind::OpenObject,
            b'[' => TokenKind::OpenArray,
            b'}' | b']' => TokenKind::Close,
            b'"' => {
                let end = closing_quote(json, at);
                at = json.len().min(end + 1);
                let is_key = json[at..].trim_ascii_start().starts_with(b":");
                return Some((if is_key { TokenKind::Key } else { TokenKind::String }, start + 1..end));
            }
            _ => {
                at += json[at..].iter().take_while(|byte| !is_separator(byte) && !b"{}[]\"".contains(byte)).count();
                TokenKind::Bare
            }
        };
        Some((kind, start..at))
    })
}

/// Where the string ends whose content starts at `at`: at its closing quote, or else at the end of `json`.
fn closing_quote(json: &[u8], mut at: usize) -> usize {
    while let Some(next) = json.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if json[at + next] == b'"' {
            return at + next;
        }
        at += next + 2;
    }
    json.len()
}

/// `json` without the space between its tokens.
pub fn compact(json: &[u8]) -> Vec<u8> {
    let mut kept = Vec::with_capacity(json.len());
    let mut at = 0;
    while at < json.len() {
        let quote = memchr::memchr(b'"', &json[at..]).map_or(json.len(), |offset| at + offset);
        kept.extend(json[at..quote].iter().filter(|byte| !byte.is_ascii_whitespace()));
        at = json.len().min(closing_quote(json, quote + 1) + 1);
        kept.extend_from_slice(&json[quote..at]);
    }
    kept
}

/// Whether the objects and arrays of `json` nest more than `max_depth` levels deep.
pub fn nests_deeper_than(json: &[u8], max_depth: usize) -> bool {
    // Counting brackets is many times faster than following strings, and clears nearly every text.
    let count = |byte| memchr::memchr_iter(byte, json).count();
    if json.len() <= max_depth || count(b'[') + count(b'{') <= max_depth {
        return false;
    }
    let mut depth = 0_usize;
    tokens(json).any(|(kind, _)| {
        match kind {
            TokenKind::OpenObject | TokenKind::OpenArray => depth += 1,
            TokenKind::Close => depth = depth.saturating_sub(1),
            TokenKind::Key | TokenKind::String | TokenKind::Bare => {}
        }
        depth > max_depth
    })
}

#[cfg(test)]
mod tests {
    use super::TokenKind::{Bare, Close, Key, OpenArray, String};
    use super::*;

    #[test]
    fn a_fragment_that_stops_inside_a_string_has_tokens() {
        let json = r#"], "a\"" : [1.5e3,"x\\", "cut\"#;
        let found: Vec<_> = tokens(json.as_bytes()).map(|(kind, range)| (kind, &json[range])).collect();
        let expected =
            [(Close, "]"), (Key, r#"a\""#), (OpenArray, "["), (Bare, "1.5e3"), (String, r"x\\"), (String, r"cut\")];
        assert_eq!(found, expected);
    }

    #[test]
    fn space_and_brackets_inside_strings_are_text() {
        let json = br#"{ "a \" [[[" : [ 1 , "b\\" ] }"#;
        assert_eq!(compact(json), br#"{"a \" [[[":[1,"b\\"]}"#);
        assert!(nests_deeper_than(json, 1) && !nests_deeper_than(json, 2));
    }
}
