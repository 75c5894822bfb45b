//! Pairing the elements of two lists, in order or in any order.
//!
//! The equal start and end are paired first. The rest is paired so as to maximise the total similarity, which keeps one
//! test run from being paired with a much later run only because both are the same command. Where that would take too
//! long, the lists are first cut at their equal elements, and then at their similar elements.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffOp};

use super::change::sorted;

/// After this long, what is left of two huge lists is paired by a weaker key. The first difference stays the same.
const TIME_LIMIT: Duration = Duration::from_secs(5);

/// The most pairs that are weighed against each other.
const MAX_WEIGHED: usize = 1 << 14;

/// The hashes by which an element is paired.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Keys {
    /// Equal for equal elements.
    pub(super) exact: u64,
    /// Equal for similar elements, such as two runs of one program.
    pub(super) similar: u64,
    /// Equal for elements that may be paired at all.
    pub(super) kind: u64,
    /// The [`bits`] of the element's parts.
    pub(super) parts: u64,
}

impl Keys {
    pub(super) fn new(exact: u64, similar: u64, kind: u64) -> Self {
        Self { exact, similar, kind, parts: 0 }
    }
}

/// The keys at which long lists are cut, strongest first.
const LEVELS: [fn(&Keys) -> u64; 3] = [|keys| keys.exact, |keys| keys.similar, |keys| keys.kind];

/// A Bloom filter of `keys` in one word, so that the bits of a subset are a subset of the bits.
pub(super) fn bits(keys: impl Iterator<Item = u64>) -> u64 {
    keys.flat_map(|key| [0, 6, 12, 18].map(|shift| 1 << (key >> shift & 63))).fold(0, |all, bit| all | bit)
}

fn similarity(a: &Keys, b: &Keys) -> u32 {
    let shared = a.parts & b.parts;
    match () {
        () if a.exact == b.exact => 10,
        () if shared != 0 && (shared == a.parts || shared == b.parts) => 7,
        () if a.similar == b.similar => 4,
        () => u32::from(a.kind == b.kind),
    }
}

pub(super) fn key(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Two lists side by side.
pub(super) struct Alignment {
    /// Every element's index once, in the first list's order. An element that only the second list has appears where it
    /// was inserted.
    pub(super) pairs: Vec<[Option<usize>; 2]>,
    /// If both lists have the same elements in another order, the first of `pairs` that is out of place.
    pub(super) reordered: Option<usize>,
}

pub(super) fn align(a: &[Keys], b: &[Keys]) -> Alignment {
    let exact = |list: &[Keys]| sorted(list.iter().map(|keys| keys.exact).collect());
    let first = a.iter().zip(b).position(|(a, b)| a.exact != b.exact);
    if let Some(first) = first.filter(|_| a.len() == b.len() && exact(a) == exact(b)) {
        let mut places: HashMap<u64, Vec<usize>> = HashMap::new();
        b.iter().enumerate().rev().for_each(|(at, keys)| places.entry(keys.exact).or_default().push(at));
        let pairs = a.iter().enumerate().map(|(at, keys)| [Some(at), places.get_mut(&keys.exact).and_then(Vec::pop)]);
        return Alignment { pairs: pairs.collect(), reordered: Some(first) };
    }
    let mut pairs = Vec::with_capacity(a.len().max(b.len()));
    pair(0, (0, a), (0, b), &mut pairs);
    Alignment { pairs, reordered: None }
}

/// Pairs two lists whose order does not matter: by each of their keys in turn, and then as `suggest` does.
///
/// `suggest` gets the indexes that are left on each side, and returns pairs of them, best first. The result has every
/// index once, in the first list's order, followed by those that only the second list has.
pub(super) fn pair_in_any_order<const KEYS: usize>(
    [a, b]: [&[[u64; KEYS]]; 2],
    suggest: impl FnOnce([&[usize]; 2]) -> Vec<[usize; 2]>,
) -> Vec<[Option<usize>; 2]> {
    let mut partners = vec![None; a.len()];
    let mut left: BTreeSet<usize> = (0..b.len()).collect();
    for level in 0..KEYS {
        let mut places: HashMap<u64, Vec<usize>> = HashMap::new();
        left.iter().rev().for_each(|at| places.entry(b[*at][level]).or_default().push(*at));
        for (keys, partner) in a.iter().zip(&mut partners).filter(|(_, partner)| partner.is_none()) {
            *partner = places.get_mut(&keys[level]).and_then(Vec::pop).and_then(|at| left.take(&at));
        }
    }
    let unpaired = Vec::from_iter((0..a.len()).filter(|at| partners[*at].is_none()));
    for [x, y] in suggest([&unpaired, &Vec::from_iter(left.iter().copied())]) {
        partners[x] = partners[x].or_else(|| left.take(&y));
    }
    let paired = partners.into_iter().enumerate().map(|(at, partner)| [Some(at), partner]);
    paired.chain(left.into_iter().map(|at| [None, Some(at)])).collect()
}

/// Pairs by the key at `level`, and then what lies between those pairs by the next. Each list comes with its offset.
fn pair(
    level: usize,
    (from_a, a): (usize, &[Keys]),
    (from_b, b): (usize, &[Keys]),
    pairs: &mut Vec<[Option<usize>; 2]>,
) {
    let is_equal = |(a, b): &(&Keys, &Keys)| a.exact == b.exact;
    let start = a.iter().zip(b).take_while(is_equal).count();
    let end = a[start..].iter().rev().zip(b[start..].iter().rev()).take_while(is_equal).count();
    if start + end > 0 {
        let rest_a = a.len() - end;
        let rest_b = b.len() - end;
        pairs.extend((0..start).map(|at| [Some(from_a + at), Some(from_b + at)]));
        pair(level, (from_a + start, &a[start..rest_a]), (from_b + start, &b[start..rest_b]), pairs);
        return pairs.extend((0..end).map(|at| [Some(from_a + rest_a + at), Some(from_b + rest_b + at)]));
    }
    if a.is_empty() || b.is_empty() || level == LEVELS.len() {
        pairs.extend((0..a.len()).map(|at| [Some(from_a + at), None]));
        return pairs.extend((0..b.len()).map(|at| [None, Some(from_b + at)]));
    }
    if a.len().saturating_mul(b.len()) <= MAX_WEIGHED {
        let weighed = best_pairing(a, b).into_iter();
        return pairs.extend(weighed.map(|[a, b]| [a.map(|at| from_a + at), b.map(|at| from_b + at)]));
    }
    let at_level = |list: &[Keys]| Vec::from_iter(list.iter().map(LEVELS[level]));
    let mut next_a = 0;
    let mut next_b = 0;
    for (at_a, at_b) in common_subsequence(&at_level(a), &at_level(b)) {
        pair(level + 1, (from_a + next_a, &a[next_a..at_a]), (from_b + next_b, &b[next_b..at_b]), pairs);
        pairs.push([Some(from_a + at_a), Some(from_b + at_b)]);
        next_a = at_a + 1;
        next_b = at_b + 1;
    }
    pair(level + 1, (from_a + next_a, &a[next_a..]), (from_b + next_b, &b[next_b..]), pairs);
}

/// The pairing with the greatest total similarity. Ties go to the pairing that pairs earliest.
fn best_pairing(a: &[Keys], b: &[Keys]) -> Vec<[Option<usize>; 2]> {
    // `best[x][y]` is that sum for what comes from `a[x]` and `b[y]` on.
    let mut best = vec![vec![0; b.len() + 1]; a.len() + 1];
    for x in (0..a.len()).rev() {
        for y in (0..b.len()).rev() {
            best[x][y] = (best[x + 1][y + 1] + similarity(&a[x], &b[y])).max(best[x + 1][y]).max(best[x][y + 1]);
        }
    }
    let mut pairs = Vec::new();
    let mut x = 0;
    let mut y = 0;
    while x < a.len() || y < b.len() {
        let own = a.get(x).zip(b.get(y)).map_or(0, |(a, b)| similarity(a, b));
        let is_pair = own > 0 && best[x][y] == best[x + 1][y + 1] + own;
        let takes_a = is_pair || (x < a.len() && best[x][y] == best[x + 1][y]);
        let takes_b = is_pair || !takes_a;
        pairs.push([takes_a.then_some(x), takes_b.then_some(y)]);
        x += usize::from(takes_a);
        y += usize::from(takes_b);
    }
    pairs
}

/// The positions of a longest common subsequence that starts with the whole of the common prefix.
fn common_subsequence(a: &[u64], b: &[u64]) -> Vec<(usize, usize)> {
    let same = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    // Leaving out the keys that only one side has keeps this fast for two runs that have little in common.
    let shared = |own: &[u64], other: &[u64]| -> (Vec<usize>, Vec<u64>) {
        let theirs: HashSet<_> = other[same..].iter().collect();
        own.iter().copied().enumerate().skip(same).filter(|(_, key)| theirs.contains(key)).unzip()
    };
    let (places_a, old) = shared(a, b);
    let (places_b, new) = shared(b, a);
    let mut found: Vec<_> = (0..same).map(|at| (at, at)).collect();
    if old.is_empty() {
        return found;
    }
    let mut capture = similar::algorithms::Capture::new();
    let deadline = Some(Instant::now() + TIME_LIMIT);
    let Ok(()) = similar::algorithms::diff_slices_deadline(Algorithm::Myers, &mut capture, &old, &new, deadline);
    for operation in capture.into_ops() {
        if let DiffOp::Equal { old_index, new_index, len } = operation {
            found.extend((0..len).map(|at| (places_a[old_index + at], places_b[new_index + at])));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Letters are equal if they are the same, and may be paired if they have the same case.
    fn aligned(a: &str, b: &str) -> String {
        let keys =
            |text: &str| Vec::from_iter(text.chars().map(|it| Keys::new(key(it), key(it), key(it.is_uppercase()))));
        let letter = |text: &str, at: Option<usize>| at.map_or('-', |at| text.as_bytes()[at].into());
        let pairs = align(&keys(a), &keys(b)).pairs.into_iter();
        Vec::from_iter(pairs.map(|[x, y]| format!("{}{}", letter(a, x), letter(b, y)))).join(" ")
    }

    #[test]
    fn lists_realign_after_an_insertion_a_gap_and_a_change() {
        assert_eq!(aligned("abcde", "aXbdf"), "aa -X bb c- dd ef");
        assert_eq!(aligned("aab", "aXcab"), "aa -X -c aa bb");
        assert_eq!(aligned("abc", "acb"), "aa bb cc");
    }

    #[test]
    fn lists_that_are_too_long_to_weigh_realign_too() {
        let middle = "abcdefg".repeat(40);
        let found = aligned(&format!("x{middle}y"), &format!("Xz{middle}"));
        assert!(found.starts_with("-X xz aa bb") && found.ends_with("ff gg y-"), "{found}");
    }
}
