//! The strings in a record, and the words in a string.

use std::ops::Range;

use rollbook_core::json::Node;

pub(super) type Span = Range<usize>;

/// A long word is cut at multiples of this, which keeps base64 valid.
const WORD_BYTES: usize = 16;

/// The strings of a record, with the name that each has. A record that is not JSON is one string.
pub(super) fn in_record<'a>(text: &'a [u8], nodes: Option<&[Node]>) -> Vec<(&'a [u8], Span)> {
    match nodes {
        Some(nodes) => nodes.iter().filter_map(|node| Some((node.name(text), node.string(text)?))).collect(),
        None => vec![(&[], 0..text.trim_ascii_end().len())],
    }
}

/// Cuts a string's content into words, escapes and single marks, and says which are words.
///
/// With `split_long`, long words are cut up, and a character outside ASCII stands alone. A surrogate pair is never split.
pub(super) fn atoms(text: &[u8], split_long: bool) -> Vec<(Span, bool)> {
    let in_word = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii();
    let mut atoms = Vec::new();
    let mut at = 0;
    while at < text.len() {
        let (len, is_word) = match &text[at..] {
            [b'\\', b'u', b'd' | b'D', b'8' | b'9' | b'a' | b'b' | b'A' | b'B', _, _, b'\\', b'u', ..] => (12, true),
            [b'\\', b'u', b'0', b'0', b'0' | b'1', ..] => (6, false),
            [b'\\', b'u', ..] => (6, true),
            // An escape of the JSON inside a string.
            [b'\\', b'\\', b'n' | b'r' | b't', ..] => (3, false),
            [b'\\', b'\\' | b'"' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => (2, false),
            [0x80..=0xFF, rest @ ..] if split_long => {
                (1 + rest.iter().take_while(|byte| **byte >> 6 == 2).count(), true)
            }
            rest if in_word(rest[0]) => {
                let goes_on = |(len, byte): &(usize, &u8)| !split_long || (*len < WORD_BYTES && byte.is_ascii());
                (rest.iter().take_while(|byte| in_word(**byte)).enumerate().take_while(goes_on).count(), true)
            }
            _ => (1, false),
        };
        let end = text.len().min(at + len);
        atoms.push((at..end, is_word));
        at = end;
    }
    atoms
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn atoms_keep_characters_and_escapes_whole() {
        let text = r"aéé \ud83d\ude00\ud83d\n\\nb";
        let atoms: Vec<_> = atoms(text.as_bytes(), true).into_iter().map(|(span, _)| &text[span]).collect();
        assert_eq!(atoms, ["a", "é", "é", " ", r"\ud83d\ude00", r"\ud83d", r"\n", r"\\n", "b"]);
    }
}
