//! Delta debugging: finding few items that are enough.

use std::ops::Range;

use super::Result;

/// Records that only go together, such as a call and its result, are looked for among this many neighbours.
pub(super) const NEIGHBOURS: usize = 4;

/// Takes runs out of `items` for as long as `suffices` accepts what is left, and returns that.
///
/// The runs halve down to single items, and then runs of up to `neighbours` are tried at every place. Later items go
/// first, since they may depend on earlier ones.
pub(super) fn minimise<T: Clone>(
    mut items: Vec<T>,
    neighbours: usize,
    mut suffices: impl FnMut(&[T]) -> Result<bool>,
) -> Result<Vec<T>> {
    let halves = std::iter::successors(Some(items.len()), |size| (*size > 1).then(|| size.div_ceil(2)));
    let passes = halves.map(|size| (size, size)).chain((2..=neighbours).map(|size| (size, 1)));
    for (size, stride) in passes {
        let mut end = items.len();
        while end > size - stride {
            let start = end.saturating_sub(size);
            let rest = [&items[..start], &items[end..]].concat();
            if suffices(&rest)? {
                items = rest;
                end = start;
            } else {
                end = end.saturating_sub(stride);
            }
        }
    }
    Ok(items)
}

/// Ever wider ranges of `0..len` around `centre`, while they are much smaller than the whole.
pub(super) fn around(centre: usize, len: usize) -> impl Iterator<Item = Range<usize>> {
    let radii = std::iter::successors(Some(0), |radius| Some(radius * 8 + 2));
    let radii = radii.take_while(move |radius| radius * 8 + 4 < len);
    radii.map(move |radius| centre.saturating_sub(radius)..len.min(centre + radius + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scattered_items_are_found_in_few_trials() {
        let needed = [3, 5_000, 9_999];
        let mut trials = 0;
        let suffices = |items: &[u32]| {
            trials += 1;
            Ok(needed.iter().all(|item| items.contains(item)))
        };
        assert_eq!(minimise((0..10_000).collect(), 1, suffices).unwrap(), needed);
        assert!(trials < 100, "{trials}");
    }

    #[test]
    fn neighbours_that_only_go_together_go() {
        let paired = |items: &[u32]| items.iter().all(|item| items.contains(&(item ^ 1)) || *item == 1);
        let left = minimise((1..40).collect(), NEIGHBOURS, |items| Ok(paired(items) && items.contains(&20)));
        assert_eq!(left.unwrap(), [20, 21]);
    }
}
