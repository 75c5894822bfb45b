//! Replacing secrets in place.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::known::{Known, Sighting};
use super::replacement::replacement;
use super::{Finder, Found, RangeSet, Unescaped, value};

/// Gives each secret one replacement of its own length, such as `REDACTED1xxxxxxxxxxx`.
///
/// A value that has been found once is from then on also replaced where no pattern would find it. To replace it in
/// earlier texts too, mask copies of them all first.
#[derive(Default)]
pub struct Masker {
    finder: Finder,
    /// Each secret's kind and replacement.
    secrets: Vec<(&'static str, Vec<u8>)>,
    numbers: HashMap<Vec<u8>, usize>,
    known: Known,
    /// The position in `secrets` of each value that `known` has.
    known_secrets: Vec<usize>,
}

impl Masker {
    /// A masker of what `finder` finds.
    pub fn new(finder: Finder) -> Self {
        Self { finder, ..Self::default() }
    }

    /// Replaces the secrets in `text`, and says whether there were any. UTF-8 stays UTF-8.
    pub fn mask(&mut self, text: &mut [u8]) -> bool {
        let Some(plain) = Unescaped::at_any_depth(text) else {
            let sightings = self.sightings(text, |_| true);
            self.cover(text, &sightings);
            return !sightings.is_empty();
        };
        let inner = self.sightings(plain.text(), |_| true);
        let mut masked = plain.text().to_vec();
        self.cover(&mut masked, &inner);
        // A backslash need not be an escape: `DOMAIN\nancy` has a name in it, not a line break.
        let taken = RangeSet::new(inner.iter().map(|sighting| plain.source_of(sighting.range.clone())));
        let literal = self.sightings(text, |range| !taken.overlaps(range));
        if !inner.is_empty() {
            plain.write_back(&masked, text);
        }
        self.cover(text, &literal);
        !inner.is_empty() || !literal.is_empty()
    }

    /// The kind of each different secret that has been found, in the order of their numbers.
    pub fn kinds(&self) -> impl ExactSizeIterator<Item = &'static str> {
        self.secrets.iter().map(|(kind, _)| *kind)
    }

    /// The kind of a secret that has been found before and is still in `text`, if there is one.
    pub fn remnant(&self, text: &[u8]) -> Option<&'static str> {
        let within = |text: &[u8]| self.find_known(text).pop().map(|sighting| self.secrets[sighting.secret].0);
        within(text).or_else(|| within(Unescaped::at_any_depth(text)?.text()))
    }

    /// The secrets in `text`, shortest first, so that where two overlap the longer one's replacement is written last.
    fn sightings(&mut self, text: &[u8], wanted: impl Fn(&std::ops::Range<usize>) -> bool) -> Vec<Sighting> {
        let mut found = self.finder.matches(text);
        found.retain(|found| wanted(&found.range));
        let mut sightings = self.find_known(text);
        // A cut copy of a known secret may match a pattern too, and is no new secret.
        let copies: HashSet<_> = sightings.iter().map(|sighting| sighting.range.clone()).collect();
        let known_before = self.known_secrets.len();
        let mut matches = Vec::new();
        for Found { kind, range } in found {
            if !copies.contains(&range) || self.numbers.contains_key(&text[range.clone()]) {
                matches.push(Sighting { secret: self.number(kind, &text[range.clone()]), offset: 0, range });
            }
        }
        if self.known_secrets.len() > known_before {
            sightings = self.find_known(text);
        }
        sightings.retain(|sighting| wanted(&sighting.range));
        sightings.append(&mut matches);
        sightings.sort_by_key(|sighting| (sighting.range.len(), Reverse(self.secrets[sighting.secret].1.len())));
        sightings
    }

    fn find_known(&self, text: &[u8]) -> Vec<Sighting> {
        let numbered = |sighting: Sighting| Sighting { secret: self.known_secrets[sighting.secret], ..sighting };
        self.known.find(text).into_iter().map(numbered).collect()
    }

    fn number(&mut self, kind: &'static str, value: &[u8]) -> usize {
        if let Some(number) = self.numbers.get(value) {
            return *number;
        }
        let number = self.secrets.len();
        self.secrets.push((kind, replacement(value, number + 1)));
        self.numbers.insert(value.to_vec(), number);
        if is_distinctive(value) {
            self.known.add(value);
            self.known_secrets.push(number);
        }
        number
    }

    fn cover(&self, text: &mut [u8], sightings: &[Sighting]) {
        for Sighting { secret, offset, range } in sightings {
            let mask = &self.secrets[*secret].1[*offset..];
            // A part of a secret may begin or end inside a character, which must then stay whole.
            let inside = |at: usize| mask.get(at).is_some_and(|byte| byte & 0xC0 == 0x80);
            let start = (0..range.len()).find(|at| !inside(*at)).unwrap_or(range.len());
            let end = (start..=range.len()).rfind(|at| !inside(*at)).unwrap_or(start);
            text[range.start + start..range.start + end].copy_from_slice(&mask[start..end]);
        }
    }
}

/// Whether `value` is unlikely to occur by chance. A password `postgres` must not mask that word everywhere.
fn is_distinctive(value: &[u8]) -> bool {
    let min_len = match value {
        _ if value::mixes_letters_and_digits(value) => 7,
        _ if value.iter().all(u8::is_ascii_lowercase) => 10,
        _ => 8,
    };
    value.len() >= min_len && !value::is_default_password(value)
}
