//! Masking what is fresh on both sides of a comparison, at the same place.
//!
//! Two fresh ids are paired where they first meet. From then on each equals the other, and nothing else. What is not
//! masked stays as it was written, so a date that both sides spell alike is equal whenever they ran.

use std::borrow::Cow;
use std::collections::HashMap;

use super::token::{self, Token, TokenKind};
use super::{Fresh, Normalisers};
use crate::diff::align::{Keys, align, key};

#[derive(Default)]
pub(crate) struct Pairing {
    /// For each side, the other side's id for each of its own.
    partners: [HashMap<u128, u128>; 2],
}

impl Pairing {
    /// Both texts, with the same mask wherever they differ only in something fresh. `fresh` is called only if needed.
    pub(crate) fn mask<'t, 'f>(
        &mut self,
        normalisers: &Normalisers,
        texts: [&'t str; 2],
        fresh: impl Fn(usize) -> &'f Fresh,
    ) -> [Cow<'t, str>; 2] {
        let tokens = texts.map(|text| normalisers.tokens(text));
        let [keys_a, keys_b] = [0, 1].map(|side| keys(texts[side], &tokens[side]));
        let mut masks = [Vec::new(), Vec::new()];
        for places in align(&keys_a, &keys_b).pairs {
            let [Some(a), Some(b)] = places else { continue };
            let both = [&tokens[0][a], &tokens[1][b]];
            if texts[0][both[0].range.clone()] == texts[1][both[1].range.clone()] {
                continue;
            }
            let fresh = [0, 1].map(&fresh);
            let [Some(mask), Some(other)] = [0, 1].map(|side| fresh[side].mask(texts[side], both[side])) else {
                continue;
            };
            let is_same = match both.map(|token| token.kind) {
                [TokenKind::Id(a), TokenKind::Id(b)] => self.pair([a, b], fresh),
                [TokenKind::Name(a), TokenKind::Name(b)] => mask == other && self.pair([a.id, b.id], fresh),
                _ => mask == other,
            };
            if is_same {
                masks[0].push((both[0].range.clone(), mask));
                masks[1].push((both[1].range.clone(), other));
            }
        }
        masks[1].sort_by_key(|(range, _)| range.start);
        [0, 1].map(|side| token::replace(texts[side], std::mem::take(&mut masks[side])))
    }

    /// Whether two fresh ids are partners. They become so if neither has one, and neither appears in the other's run.
    fn pair(&mut self, ids: [u128; 2], fresh: [&Fresh; 2]) -> bool {
        // A fork's history may mention its parent's id.
        if self.partners[0].get(&ids[0]) == Some(&ids[1]) || (0..2).all(|side| fresh[side].is_session(ids[side])) {
            return true;
        }
        let is_free = |side: usize| {
            !self.partners[side].contains_key(&ids[side]) && fresh[1 - side].first_author(ids[side]).is_none()
        };
        let are_free = is_free(0) && is_free(1);
        if are_free {
            self.partners[0].insert(ids[0], ids[1]);
            self.partners[1].insert(ids[1], ids[0]);
        }
        are_free
    }
}

/// Tokens correspond if the same words lead up to them in their lines.
fn keys(text: &str, tokens: &[Token]) -> Vec<Keys> {
    let starts = [0].into_iter().chain(tokens.iter().map(|token| token.range.end));
    let keys = |(token, start): (&Token, usize)| {
        let kind = key(std::mem::discriminant(&token.kind));
        Keys::new(key((kind, text[start..token.range.start].rsplit('\n').next())), kind, kind)
    };
    tokens.iter().zip(starts).map(keys).collect()
}
