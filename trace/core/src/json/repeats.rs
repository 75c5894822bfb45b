//! The long arrays that this thread has checked lately.
//!
//! Agents write their prompt and their tools into every session, and often several times. That can be most of a file, and
//! comparing it is far quicker than checking it again.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::RangeInclusive;

/// A shorter array is soon checked, and a longer one is not worth a copy.
const REMEMBERED_BYTES: RangeInclusive<usize> = 8 << 10..=256 << 10;
const MAX_REMEMBERED: usize = 12;

thread_local! {
    /// The one that was last of use comes first.
    static ARRAYS: RefCell<VecDeque<Box<str>>> = const { RefCell::new(VecDeque::new()) };
}

/// The length of the remembered array that `text` starts with.
pub(super) fn length_at_start(text: &str) -> Option<usize> {
    (text.len() >= *REMEMBERED_BYTES.start()).then_some(())?;
    ARRAYS.with_borrow_mut(|arrays| {
        let at = arrays.iter().position(|array| text.starts_with(&**array))?;
        let array = arrays.remove(at)?;
        let length = array.len();
        arrays.push_front(array);
        Some(length)
    })
}

/// Remembers an `array` that is valid, if it is long.
pub(super) fn remember(array: &str) {
    if REMEMBERED_BYTES.contains(&array.len()) {
        ARRAYS.with_borrow_mut(|arrays| {
            arrays.truncate(MAX_REMEMBERED - 1);
            arrays.push_front(array.into());
        });
    }
}
