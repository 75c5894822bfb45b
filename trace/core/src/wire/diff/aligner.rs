//! Walking two lists side by side, and finding where they meet again after a difference.

use super::Appended;

/// How many items may be passed over, in both lists together, in search of a pair that is the same. It keeps the cost
/// linear. Any number may be inserted or removed in one place, since the lists' common end is paired first.
const MAX_SKIPPED: usize = 32;

pub(super) struct Aligner<T, Same, Text> {
    /// The lists, without their common end.
    lists: [Vec<T>; 2],
    /// The next item of each.
    at: [usize; 2],
    appended: Appended,
    is_same: Same,
    text: Text,
}

impl<T: Clone, Same: Fn(&T, &T) -> bool, Text: Fn(&T) -> Vec<u8>> Aligner<T, Same, Text> {
    pub(super) fn new([mut old, mut new]: [Vec<T>; 2], appended: Appended, is_same: Same, text: Text) -> Self {
        let start = old.iter().zip(&new).take_while(|(old, new)| is_same(old, new)).count();
        if appended == Appended::Differs {
            let from_end = old[start..].iter().rev().zip(new[start..].iter().rev());
            let end = from_end.take_while(|(old, new)| is_same(old, new)).count();
            old.truncate(old.len() - end);
            new.truncate(new.len() - end);
        }
        Self { lists: [old, new], at: [start; 2], appended, is_same, text }
    }

    /// The index and the sides of the next item that was changed, inserted or removed.
    pub(super) fn next_difference(&mut self) -> Option<(usize, [Option<T>; 2])> {
        while self.meet_after([0, 0]) {
            self.at = self.at.map(|at| at + 1);
        }
        let takes = match [0, 1].map(|side| self.rest(side).is_empty()) {
            [true, true] => return None,
            [true, false] if self.appended == Appended::Ignored => return None,
            [false, false] => self.sides_of_next(),
            ended => ended.map(|ended| !ended),
        };
        let index = self.at[usize::from(takes[1])];
        let sides = [0, 1].map(|side| self.rest(side).first().filter(|_| takes[side]).cloned());
        self.at = [0, 1].map(|side| self.at[side] + usize::from(takes[side]));
        Some((index, sides))
    }

    fn rest(&self, side: usize) -> &[T] {
        &self.lists[side][self.at[side]..]
    }

    fn meet_after(&self, skipped: [usize; 2]) -> bool {
        matches!([0, 1].map(|side| self.rest(side).get(skipped[side])), [Some(old), Some(new)] if (self.is_same)(old, new))
    }

    /// How many items of each list come before the nearest pair that is the same, or else before the lists' ends.
    fn gap(&self) -> [usize; 2] {
        let lengths = [0, 1].map(|side| self.rest(side).len());
        let nearest = (1..=MAX_SKIPPED.min(lengths[0] + lengths[1])).find_map(|total| {
            let splits = (0..=total).map(|old| [old, total - old]);
            // At the same distance, items that changed in place are likelier than items that moved.
            splits.filter(|skipped| self.meet_after(*skipped)).min_by_key(|[old, new]| old.abs_diff(*new))
        });
        nearest.unwrap_or(match self.appended {
            Appended::Differs => lengths,
            Appended::Ignored => [lengths[0], lengths[0].min(lengths[1])],
        })
    }

    /// Which lists the next difference takes an item from: both, unless one list has an item that the other lacks.
    fn sides_of_next(&self) -> [bool; 2] {
        let gap = self.gap();
        let longer = usize::from(gap[1] > gap[0]);
        let surplus = gap[0].abs_diff(gap[1]);
        let is_extra = gap[1 - longer] == 0 || (surplus > 0 && self.has_better_counterpart(longer, surplus));
        [0, 1].map(|side| side == longer || !is_extra)
    }

    /// Whether the other list's next item is more like one of the `surplus` later items of `longer` than like its next.
    fn has_better_counterpart(&self, longer: usize, surplus: usize) -> bool {
        let other = (self.text)(&self.rest(1 - longer)[0]);
        let likeness = |item: &T| {
            let text = (self.text)(item);
            let start = text.iter().zip(&other).take_while(|(a, b)| a == b).count();
            start + text[start..].iter().rev().zip(other[start..].iter().rev()).take_while(|(a, b)| a == b).count()
        };
        let candidates = &self.rest(longer)[..=surplus.min(MAX_SKIPPED)];
        let of_next = likeness(&candidates[0]);
        candidates[1..].iter().any(|item| likeness(item) > of_next)
    }
}
