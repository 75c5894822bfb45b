//! Finding values that are known to be secret, whole, wrapped or cut, where nothing around them says so.
//!
//! A text is read once. Each window of four letters or digits that a secret has too is a seed, from which
//! [`SecretCopy`] follows the secret in both directions.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::OnceLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

use super::copy::{Piece, SecretCopy};
use super::weight::Weighted;

const FILTER_BITS: u32 = 18;
/// A secret that repeats itself is indexed by the first few places of each window.
const MAX_PLACES: usize = 4;
/// No more places are indexed for a window once it has this many. Later secrets are found by their other windows.
const MAX_SHARED_PLACES: usize = 64;
/// A secret with fewer windows than this is also searched for as a whole.
const MIN_WINDOWS: usize = 3;
/// Up to this many whole secrets are found fastest by one search for each.
const MAX_SEARCHES: usize = 16;
/// A stream holds back at most this much.
const MAX_UNSETTLED_BYTES: usize = 64 << 10;

/// Secrets whose values are known.
///
/// A part of one is found if it is unlikely to be there by chance. Words, a vendor's prefix and a URL's host count for
/// little or nothing, so text that shares only those with a secret is left alone.
///
/// ```
/// let mut known = rollbook_core::secret::Known::default();
/// known.add(b"sk-proj-Zq7Wm2Kd9Jp4Hv8Rb5");
/// let found = known.find(b"1 sk-proj-Zq7Wm2Kd9\n2 Jp4Hv8Rb5\nKeys start with sk-proj-.");
/// assert_eq!(Vec::from_iter(found.into_iter().map(|it| it.range)), [2..19, 22..31]);
/// ```
#[derive(Clone, Default)]
pub struct Known {
    secrets: Vec<Weighted>,
    /// For each window: which secret has it, and where it ends there.
    windows: HashMap<u32, Vec<(usize, usize)>>,
    /// One bit for each hash of a window, so that most of a text needs no look-up.
    filter: Vec<u64>,
    unindexed: Vec<usize>,
    /// Finds whole secrets, much faster than windows do. It is built when it is first needed.
    wholes: OnceLock<Option<AhoCorasick>>,
}

/// Some bytes of a text that are those of a known secret.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sighting {
    /// Which secret, counted from 0 in the order in which they were added.
    pub secret: usize,
    /// Where the bytes start in the secret.
    pub offset: usize,
    /// Where they are in the text.
    pub range: Range<usize>,
}

impl Known {
    /// Adds a secret.
    pub fn add(&mut self, value: &[u8]) {
        let secret = self.secrets.len();
        let weighted = Weighted::new(value);
        let mut indexed = 0;
        self.filter.resize(1 << FILTER_BITS >> 6, 0);
        for_each_window(value, |last, window| {
            let is_padding = window.rotate_left(8) == window;
            if is_padding || weighted.bits(last..last + 1) == 0 {
                return;
            }
            let places = self.windows.entry(window).or_default();
            let own = places.iter().rev().take_while(|place| place.0 == secret).count();
            if own < MAX_PLACES && places.len() < MAX_SHARED_PLACES {
                places.push((secret, last));
                self.filter[slot(window) >> 6] |= 1 << (slot(window) & 63);
                indexed += 1;
            }
        });
        if indexed < MIN_WINDOWS && !value.is_empty() {
            self.unindexed.push(secret);
        }
        self.secrets.push(weighted);
        self.wholes = OnceLock::new();
    }

    /// Whether a secret stands whole in `text`.
    pub fn has_whole_secret(&self, text: &[u8]) -> bool {
        let values = || self.secrets.iter().map(|secret| &secret.bytes);
        let wholes = self.wholes.get_or_init(|| {
            let mut builder = AhoCorasick::builder();
            builder.match_kind(MatchKind::LeftmostFirst).kind(Some(AhoCorasickKind::ContiguousNFA));
            (self.secrets.len() > MAX_SEARCHES).then(|| builder.build(values()).ok()).flatten()
        });
        match wholes {
            Some(wholes) => wholes.is_match(text),
            None => values().any(|value| memchr::memmem::find(text, value).is_some()),
        }
    }

    /// The secrets and parts of secrets in `text`. They may overlap.
    pub fn find(&self, text: &[u8]) -> Vec<Sighting> {
        let mut sightings = Vec::new();
        self.scan(text, |secret, copy| add_if(copy.is_certain(), &mut sightings, secret, copy));
        sightings
    }

    /// Like [`find`](Self::find), for a text that may begin or end inside a secret, as one poll of a process may. At
    /// those edges, a shorter part of a secret is enough.
    pub fn find_in_excerpt(&self, text: &[u8]) -> Vec<Sighting> {
        let mut sightings = Vec::new();
        self.scan(text, |secret, copy| {
            add_if(copy.is_certain() || copy.is_cut_by_edge(), &mut sightings, secret, copy)
        });
        sightings
    }

    /// Like [`find`](Self::find), for a text that continues. It also returns the length of the part that is settled.
    /// The rest may turn out to be a secret, and must be searched again together with the next bytes.
    pub fn find_in_stream(&self, text: &[u8]) -> (Vec<Sighting>, usize) {
        let mut sightings = Vec::new();
        let mut spans = Vec::new();
        let mut settled = self.secrets.iter().filter_map(|secret| start_at_end(&secret.bytes, text)).min();
        self.scan(text, |secret, copy| {
            if copy.may_go_on() {
                settled = Some(copy.span().start.min(settled.unwrap_or(text.len())));
            }
            let is_certain = copy.is_certain();
            spans.extend(is_certain.then(|| copy.span()));
            add_if(is_certain, &mut sightings, secret, copy)
        });
        // Never split a copy, because its second part might not be recognised alone.
        let mut settled = settled.unwrap_or(text.len());
        spans.sort_by_key(|span| span.end);
        for span in spans.iter().rev() {
            if span.end > settled {
                settled = settled.min(span.start);
            }
        }
        (sightings, settled.max(text.len().saturating_sub(MAX_UNSETTLED_BYTES)))
    }

    /// Calls `accept` with each copy that a seed leads to, and with the number of its secret.
    fn scan(&self, text: &[u8], mut accept: impl FnMut(usize, &SecretCopy<'_>) -> bool) {
        if self.secrets.is_empty() {
            return;
        }
        // The last piece of each secret at each alignment with the text, so that none is followed twice.
        let mut followed = HashMap::<_, Range<usize>>::new();
        for_each_window(text, |at, window| {
            if self.filter[slot(window) >> 6] >> (slot(window) & 63) & 1 == 0 {
                return;
            }
            for &(secret, offset) in self.windows.get(&window).into_iter().flatten() {
                if followed.get(&(secret, at.wrapping_sub(offset))).is_some_and(|piece| piece.contains(&at)) {
                    continue;
                }
                let Some(copy) = SecretCopy::around(&self.secrets[secret], offset, text, at) else { continue };
                let is_accepted = accept(secret, &copy);
                for Piece { offset, range } in copy.maximal_pieces() {
                    if range.end > at + 1 && (is_accepted || range.start <= at) {
                        followed.insert((secret, range.start.wrapping_sub(*offset)), range.clone());
                    }
                }
            }
        });
        for &secret in &self.unindexed {
            for at in memchr::memmem::find_iter(text, &self.secrets[secret].bytes) {
                if let Some(copy) = SecretCopy::around(&self.secrets[secret], 0, text, at) {
                    accept(secret, &copy);
                }
            }
        }
    }
}

/// Adds the pieces of `copy` if it `is_accepted`, and returns `is_accepted`.
fn add_if(is_accepted: bool, sightings: &mut Vec<Sighting>, secret: usize, copy: &SecretCopy<'_>) -> bool {
    if is_accepted {
        sightings.extend(copy.maskable_pieces().map(|Piece { offset, range }| Sighting { secret, offset, range }));
    }
    is_accepted
}

/// The start of the longest suffix of `text` that is a proper prefix of `secret`.
fn start_at_end(secret: &[u8], text: &[u8]) -> Option<usize> {
    let from = text.len().saturating_sub(secret.len().checked_sub(1)?);
    memchr::memchr_iter(secret[0], &text[from..]).map(|at| from + at).find(|at| secret.starts_with(&text[*at..]))
}

fn slot(window: u32) -> usize {
    (window.wrapping_mul(0x9E37_79B1) >> (32 - FILTER_BITS)) as usize
}

/// Visits each letter and digit with the window that ends in it. Windows pass over everything else, line breaks
/// included, so a secret is found however narrowly it is wrapped.
fn for_each_window(text: &[u8], mut visit: impl FnMut(usize, u32)) {
    let mut window = 0_u32;
    let mut at = 0;
    while at < text.len() {
        match text[at] {
            byte @ (b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' | 0x80..) => {
                window = window << 8 | byte as u32;
                if window >> 24 != 0 {
                    visit(at, window);
                }
            }
            b'\\' if matches!(text.get(at + 1), Some(b'n' | b'r' | b't')) => at += 1,
            _ => {}
        }
        at += 1;
    }
}
