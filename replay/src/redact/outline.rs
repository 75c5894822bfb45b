//! The key and the object that each string and number of some JSON stands under. The JSON may be a fragment, such as a request's head or a cut event.

use std::ops::Range;

use rollbook_core::json::{self, TokenKind};
use serde::de::IgnoredAny;

pub(super) struct Token {
    pub(super) kind: TokenKind,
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
    let bytes = json::without_bom(bytes);
    matches!(bytes.trim_ascii_start(), [b'{' | b'[', ..]) && serde_json::from_slice::<IgnoredAny>(bytes).is_ok()
}

impl Outline {
    pub(super) fn of(json: &[u8]) -> Self {
        let mut outline = Self { tokens: Vec::new(), objects: vec![Place::default()] };
        let mut place = Place::default();
        let mut outer = Vec::new();
        for (kind, range) in json::tokens(json) {
            match kind {
                TokenKind::OpenObject => {
                    outline.objects.push(place.clone());
                    let inner = Place { object: outline.objects.len() - 1, ..Place::default() };
                    outer.push(std::mem::replace(&mut place, inner));
                }
                TokenKind::OpenArray => {
                    outer.push(place.clone());
                    place.listed = true;
                }
                TokenKind::Close => place = outer.pop().unwrap_or_default(),
                TokenKind::Key | TokenKind::String | TokenKind::Bare => {
                    if kind == TokenKind::Key {
                        place.key = range.clone();
                    }
                    outline.tokens.push(Token { kind, range, place: place.clone() });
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
