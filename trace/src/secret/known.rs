//! Finding values that are known to be secret, whole or in part, where nothing around them says so.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

/// A text is sampled at every fourth byte, which finds any match of seven bytes or more.
const WINDOW: usize = 4;
/// Output is truncated and streams are cut, wherever a secret may be. This much of one is still taken for it.
const LEAST_PART_BYTES: usize = 16;

#[derive(Default)]
pub(super) struct Known {
    values: Vec<(usize, Vec<u8>)>,
    /// For each window of each value: which value, and where in it.
    windows: HashMap<[u8; WINDOW], Vec<(usize, usize)>>,
}

/// Some bytes of a text that are those of a secret from `offset` on.
pub(super) struct Sighting {
    pub(super) secret: usize,
    pub(super) offset: usize,
    pub(super) range: Range<usize>,
}

impl Known {
    /// Whether `value` is unlikely to turn up by chance. A password `postgres` must not take that word everywhere.
    pub(super) fn is_distinctive(value: &[u8]) -> bool {
        value.len() >= LEAST_PART_BYTES || (value.len() >= 8 && !value.iter().all(u8::is_ascii_lowercase))
    }

    pub(super) fn add(&mut self, secret: usize, value: &[u8]) {
        for (offset, window) in value.array_windows().enumerate() {
            self.windows.entry(*window).or_default().push((self.values.len(), offset));
        }
        self.values.push((secret, value.to_vec()));
    }

    pub(super) fn find(&self, text: &[u8]) -> Vec<Sighting> {
        let (mut sightings, mut at) = (Vec::new(), 0);
        while let Some(window) = text.get(at..).and_then(<[u8]>::first_chunk).filter(|_| !self.values.is_empty()) {
            let candidates = self.windows.get(window).into_iter().flatten();
            let best = candidates.filter_map(|(value, offset)| self.extend(*value, *offset, text, at));
            let best = best.max_by_key(|(sighting, whole)| (sighting.range.len(), *whole));
            // The next secret may overlap this one's last bytes.
            at = best.as_ref().map_or(0, |(sighting, _)| sighting.range.end - WINDOW + 1).max(at + WINDOW);
            sightings.extend(best.map(|(sighting, _)| sighting));
        }
        sightings
    }

    /// The match around a window that `text` and a value share, if it is long enough, and whether it is whole.
    fn extend(&self, value: usize, offset: usize, text: &[u8], at: usize) -> Option<(Sighting, bool)> {
        let (secret, value) = &self.values[value];
        let before = text[..at].iter().rev().zip(value[..offset].iter().rev()).take_while(|(a, b)| a == b).count();
        let after = text[at..].iter().zip(&value[offset..]).take_while(|(a, b)| a == b).count();
        let range = at - before..at + after;
        let whole = range.len() == value.len();
        // Several words are more likely to be prose that the two have in common, and one letter repeated is padding.
        let is_part = || {
            let mut words = text[range.clone()].split(|byte| !byte.is_ascii_graphic());
            words.any(|word| word.len() >= LEAST_PART_BYTES && word.iter().collect::<HashSet<_>>().len() > 4)
        };
        (whole || is_part()).then(|| (Sighting { secret: *secret, offset: offset - before, range }, whole))
    }
}
