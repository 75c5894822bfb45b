//! JSON as text with places in it. Whatever is not edited keeps its bytes, a lone surrogate included.

use std::collections::HashSet;
use std::ops::Range;

pub(super) type Span = Range<usize>;

/// A long word is cut at multiples of this, which keeps base64 valid.
const WORD_BYTES: usize = 16;

/// One value in a document.
#[derive(Debug, Clone)]
pub(super) struct Node {
    pub(super) value: Span,
    /// For a member of an object, its name without the quotes.
    pub(super) key: Option<Span>,
    /// The position of its container among the nodes.
    pub(super) parent: Option<usize>,
    pub(super) depth: usize,
}

impl Node {
    /// The value, with its name if it has one.
    pub(super) fn whole(&self) -> Span {
        self.key.as_ref().map_or(self.value.start, |key| key.start - 1)..self.value.end
    }

    pub(super) fn name<'a>(&self, text: &'a [u8]) -> &'a [u8] {
        self.key.clone().map_or(&[], |key| &text[key])
    }

    /// What is between the quotes, if it is a string.
    pub(super) fn string(&self, text: &[u8]) -> Option<Span> {
        (text[self.value.start] == b'"').then(|| self.value.start + 1..self.value.end - 1)
    }

    pub(super) fn is_container(&self, text: &[u8]) -> bool {
        matches!(text[self.value.start], b'{' | b'[')
    }

    pub(super) fn number(&self, text: &[u8]) -> Option<u64> {
        serde_json::from_slice(&text[self.value.clone()]).ok()
    }
}

/// The values of `text` down to `most_depth`, each before those inside it. `None` unless it is one JSON value.
pub(super) fn nodes(text: &[u8], most_depth: usize) -> Option<Vec<Node>> {
    let mut at = text.len() - rollbook_core::json::without_bom(text).len();
    serde_json::from_slice::<serde::de::IgnoredAny>(&text[at..]).ok()?;
    let mut nodes = Vec::<Node>::new();
    // For each open container: whether it is an object, and its node unless it is too deep.
    let mut open = Vec::<(bool, Option<usize>)>::new();
    let mut key = None;
    while let Some(&byte) = text.get(at) {
        let start = at;
        at += 1;
        match byte {
            b' ' | b'\t' | b'\r' | b'\n' | b',' | b':' => continue,
            b'}' | b']' => {
                if let Some((_, Some(node))) = open.pop() {
                    nodes[node].value.end = at;
                }
                continue;
            }
            b'"' => at = string_end(text, at),
            b'{' | b'[' => {}
            _ => at += text[at..].iter().take_while(|byte| !b" \t\r\n,]}".contains(byte)).count(),
        }
        if key.is_none() && open.last().is_some_and(|(is_object, _)| *is_object) {
            key = Some(start + 1..at - 1);
            continue;
        }
        let parent = open.last().and_then(|(_, node)| *node);
        let node = Node { value: start..at, key: key.take(), parent, depth: open.len() };
        let place = (node.depth <= most_depth).then_some(nodes.len());
        nodes.extend(place.map(|_| node));
        if matches!(byte, b'{' | b'[') {
            open.push((byte == b'{', place));
        }
    }
    Some(nodes)
}

/// Just past the quote that closes the string whose content starts at `at`.
fn string_end(text: &[u8], mut at: usize) -> usize {
    while let Some(&byte) = text.get(at) {
        at += if byte == b'\\' { 2 } else { 1 };
        if byte == b'"' {
            break;
        }
    }
    at.min(text.len())
}

/// The place of the value of the outermost object's member `name`.
pub(super) fn member(text: &[u8], nodes: &[Node], name: &str) -> Option<Span> {
    nodes.iter().find(|node| node.depth == 1 && node.name(text) == name.as_bytes()).map(|node| node.value.clone())
}

/// `text` with each span replaced. The spans are in order, and one inside an earlier one is passed over.
pub(super) fn splice(text: &[u8], edits: impl IntoIterator<Item = (Span, impl AsRef<[u8]>)>) -> Vec<u8> {
    let mut result = Vec::with_capacity(text.len());
    let mut at = 0;
    for (span, replacement) in edits {
        if span.start >= at {
            result.extend_from_slice(&text[at..span.start]);
            result.extend_from_slice(replacement.as_ref());
            at = span.end;
        }
    }
    result.extend_from_slice(&text[at..]);
    result
}

/// `text` without some of its nodes, and without their commas.
pub(super) fn cut(text: &[u8], nodes: &[Node], is_cut: impl Fn(usize) -> bool) -> Vec<u8> {
    let mut spans = Vec::new();
    let mut has_kept = HashSet::new();
    let is_between = |byte: &&u8| byte.is_ascii_whitespace() || **byte == b',';
    for (at, node) in nodes.iter().enumerate() {
        let Span { start, end } = node.whole();
        if !is_cut(at) {
            has_kept.insert(node.parent);
        } else if has_kept.contains(&node.parent) {
            spans.push(start - text[..start].iter().rev().take_while(is_between).count()..end);
        } else {
            spans.push(start..end + text[end..].iter().take_while(is_between).count());
        }
    }
    splice(text, spans.into_iter().map(|span| (span, "")))
}

/// A JSON value without the space between its tokens.
pub(super) fn compact(text: &[u8]) -> Vec<u8> {
    let mut result = Vec::with_capacity(text.len());
    let mut at = 0;
    while let Some(&byte) = text.get(at) {
        let end = if byte == b'"' { string_end(text, at + 1) } else { at + 1 };
        if !byte.is_ascii_whitespace() {
            result.extend_from_slice(&text[at..end]);
        }
        at = end;
    }
    result
}

/// The strings of a record, with the name that each has. A record that is no JSON is one string.
pub(super) fn strings<'a>(text: &'a [u8], nodes: Option<&[Node]>) -> Vec<(&'a [u8], Span)> {
    match nodes {
        Some(nodes) => nodes.iter().filter_map(|node| Some((node.name(text), node.string(text)?))).collect(),
        None => vec![(&[], 0..text.trim_ascii_end().len())],
    }
}

/// Cuts a string's content into words, escapes and single marks, and says which are words.
///
/// With `is_fine`, long words are cut up, and a character outside ASCII stands alone. A surrogate pair is never split.
pub(super) fn atoms(text: &[u8], is_fine: bool) -> Vec<(Span, bool)> {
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
            [0x80..=0xFF, rest @ ..] if is_fine => (1 + rest.iter().take_while(|byte| **byte >> 6 == 2).count(), true),
            rest if in_word(rest[0]) => {
                let goes_on = |(len, byte): &(usize, &u8)| !is_fine || (*len < WORD_BYTES && byte.is_ascii());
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
    fn any_choice_of_members_and_elements_can_be_cut() {
        let text = br#"{ "a" : [1, "x,]" ,{"b":null}], "c\"":true , "d":[] }"#;
        let nodes = nodes(text, usize::MAX).unwrap();
        assert_eq!(nodes.len(), 8);
        for choice in (0..1 << nodes.len()).step_by(2) {
            let is_cut = |at: usize| choice >> at & 1 == 1;
            let is_left = |at: usize| !std::iter::successors(Some(at), |at| nodes[*at].parent).any(is_cut);
            let left = super::nodes(&cut(text, &nodes, is_cut), usize::MAX).unwrap();
            assert_eq!(left.len(), (0..nodes.len()).filter(|at| is_left(*at)).count(), "{choice:b}");
        }
    }

    #[test]
    fn atoms_keep_characters_and_escapes_whole() {
        let text = r"aéé \ud83d\ude00\ud83d\n\\nb";
        let atoms: Vec<_> = atoms(text.as_bytes(), true).into_iter().map(|(span, _)| &text[span]).collect();
        assert_eq!(atoms, ["a", "é", "é", " ", r"\ud83d\ude00", r"\ud83d", r"\n", r"\\n", "b"]);
    }
}
