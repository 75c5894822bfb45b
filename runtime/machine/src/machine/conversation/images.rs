//! Keeping the images of a context within what one request may carry.
//!
//! The oldest go first, and never come back. Leaving one out changes the request from there on, which costs the cached
//! prefix, so enough go at once that the next few fit too.

use rollbook_core::image::{MANY_IMAGES, MAX_IMAGES, MAX_SIDE_AMONG_MANY};

use super::entry::{Entry, Image};

/// Of the 32 MB that a body may have, the rest is for the text of the largest context.
const MAX_BYTES: u64 = 26_000_000;
const NO_ROOM: &str = "the request has no room for it";
const REFUSED: &str = "the provider refused it";

/// What some images add up to.
#[derive(Default, Clone, Copy)]
struct Load {
    count: usize,
    /// How many are too large to be among many.
    large: usize,
    bytes: u64,
}

impl Load {
    fn of(entries: &[Entry]) -> Self {
        let mut load = Self::default();
        for image in entries.iter().flat_map(|entry| &entry.images).filter(|image| image.left_out.is_none()) {
            load.count += 1;
            load.large += usize::from(is_large(image));
            load.bytes += image.bytes;
        }
        load
    }

    /// Whether a request has room for this load `times` over.
    fn fits(self, times: usize) -> bool {
        let max_count = if self.large > 0 { MANY_IMAGES } else { MAX_IMAGES };
        self.count * times <= max_count && self.bytes * times as u64 <= MAX_BYTES
    }
}

fn is_large(image: &Image) -> bool {
    image.header.is_some_and(|header| header.longest_side > MAX_SIDE_AMONG_MANY)
}

/// Leaves images out if they exceed a limit, and says how many. Those from the entry `unseen` on, which the model has
/// not seen yet, go only if they do not fit by themselves.
pub(super) fn fit(entries: &mut [Entry], unseen: usize) -> usize {
    if Load::of(entries).fits(1) {
        return 0;
    }
    leave_out(entries, NO_ROOM, |at, load| !load.fits(if at < unseen { 2 } else { 1 }))
}

/// Leaves out the older half of the images by size, for a provider whose own limit is lower. The newest goes last.
pub(super) fn halve(entries: &mut [Entry]) -> usize {
    let all = Load::of(entries);
    leave_out(entries, NO_ROOM, |_, load| load.bytes > all.bytes / 2 && (load.count > 1 || all.count == 1))
}

/// After a provider has refused an image: leaves out those that it has not accepted before, or if there are none, all.
pub(super) fn withdraw(entries: &mut [Entry], unseen: usize) -> usize {
    match leave_out(entries, REFUSED, |at, _| at >= unseen) {
        0 => leave_out(entries, REFUSED, |_, _| true),
        count => count,
    }
}

/// Goes through the images from the oldest. `must_go` is given an image's entry, and the load of all that are left.
fn leave_out(entries: &mut [Entry], reason: &'static str, must_go: impl Fn(usize, Load) -> bool) -> usize {
    let mut load = Load::of(entries);
    let before = load.count;
    for (at, entry) in entries.iter_mut().enumerate() {
        entry.follows_change |= load.count < before;
        for image in entry.images.iter_mut().filter(|image| image.left_out.is_none()) {
            if must_go(at, load) {
                image.left_out = Some(reason);
                load.count -= 1;
                load.large -= usize::from(is_large(image));
                load.bytes -= image.bytes;
            }
        }
    }
    before - load.count
}
