//! Where the strings and numbers of some JSON are. It may be a fragment, such as a request's head or a cut event.

use std::ops::Range;

use serde::de::IgnoredAny;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Key,
    String,
    /// A number, `true`, `false` or `null`.
    Bare,
}

pub(super) struct Token {
    pub(super) kind: Kind,
    /// Its bytes, without quotes.
    pub(super) range: Range<usize>,
    pub(super) place: Place,
}

/// Where a token or an object stands.
#[derive(Clone, Default)]
pub(super) struct Place {
    /// The innermost object around it. The first stands for the top level.
    pub(super) object: usize,
    /// The key that it has in that object.
    pub(super) key: Range<usize>,
    /// Whether it is in a list under that key.
    pub(super) listed: bool,
}

pub(super) struct Outline {
    pub(super) tokens: Vec<Token>,
    /// Each object comes after the one that it is in.
    pub(super) objects: Vec<Place>,
}

/// Whether `bytes` are one whole object or list.
pub(super) fn is_document(bytes: &[u8]) -> bool {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    matches!(bytes.trim_ascii_start(), [b'{' | b'[', ..]) && serde_json::from_slice::<IgnoredAny>(bytes).is_ok()
}

impl Outline {
    pub(super) fn of(json: &[u8]) -> Self {
        let mut outline = Self { tokens: Vec::new(), objects: vec![Place::default()] };
        let mut place = Place::default();
        let mut outer = Vec::new();
        let mut at = 0;
        while let Some(byte) = json.get(at) {
            at += 1;
            match byte {
                b'{' => {
                    outline.objects.push(place.clone());
                    let inner = Place { object: outline.objects.len() - 1, ..Place::default() };
                    outer.push(std::mem::replace(&mut place, inner));
                }
                b'[' => {
                    outer.push(place.clone());
                    place.listed = true;
                }
                b'}' | b']' => place = outer.pop().unwrap_or_default(),
                b'"' => {
                    let range = at..end_of_string(json, at);
                    at = json.len().min(range.end + 1);
                    let kind = if json[at..].trim_ascii_start().starts_with(b":") { Kind::Key } else { Kind::String };
                    if kind == Kind::Key {
                        place.key = range.clone();
                    }
                    outline.tokens.push(Token { kind, range, place: place.clone() });
                }
                byte if ends_a_word(*byte) => {}
                _ => {
                    let start = at - 1;
                    at += json[at..].iter().take_while(|byte| !ends_a_word(**byte)).count();
                    outline.tokens.push(Token { kind: Kind::Bare, range: start..at, place: place.clone() });
                }
            }
        }
        outline
    }

    /// The objects around `place`, from the innermost.
    pub(super) fn around(&self, place: &Place) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(place.object), |object| (*object > 0).then(|| self.objects[*object].object))
    }
}

fn ends_a_word(byte: u8) -> bool {
    byte.is_ascii_whitespace() || b"{}[],:\"".contains(&byte)
}

fn end_of_string(json: &[u8], mut at: usize) -> usize {
    while let Some(byte) = json.get(at).filter(|byte| **byte != b'"') {
        at += if *byte == b'\\' { 2 } else { 1 };
    }
    at.min(json.len())
}
