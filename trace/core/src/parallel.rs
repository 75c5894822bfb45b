//! Maps over a list on all cores. Results arrive in the list's order, and memory use is bounded.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Condvar, Mutex, PoisonError, mpsc};
use std::time::Duration;

/// How many bytes of files may be in progress at once. A larger item runs alone.
const BUDGET_BYTES: u64 = 256 << 20;
/// How many results may wait for an earlier, slower one.
const MAX_AHEAD: usize = 256;
/// How long results gather before they are taken. Waking the caller for each small item would take a core from a worker.
const GATHERING: Duration = Duration::from_millis(2);
/// How many small items make a batch: few enough that a slow one holds up little else, and enough to be worth a thread.
const BATCH: usize = 64;

#[derive(Default)]
struct Progress {
    next: usize,
    taken: usize,
    held_bytes: u64,
    stopped: bool,
}

struct Queue {
    weights: Vec<u64>,
    progress: Mutex<Progress>,
    changed: Condvar,
}

impl Queue {
    /// Waits until there is room for the next item. Items start in order, so the caller never waits for an item
    /// that has no room.
    fn start(&self) -> Option<usize> {
        let must_wait = |it: &mut Progress| {
            let too_heavy = |weight: &u64| it.held_bytes > 0 && it.held_bytes + weight > BUDGET_BYTES;
            !it.stopped
                && self.weights.get(it.next).is_some_and(|weight| too_heavy(weight) || it.next >= it.taken + MAX_AHEAD)
        };
        let progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        let mut progress = self.changed.wait_while(progress, must_wait).unwrap_or_else(PoisonError::into_inner);
        let weight = self.weights.get(progress.next).filter(|_| !progress.stopped)?;
        progress.held_bytes += weight;
        progress.next += 1;
        Some(progress.next - 1)
    }

    fn update(&self, change: impl FnOnce(&mut Progress)) {
        change(&mut self.progress.lock().unwrap_or_else(PoisonError::into_inner));
        self.changed.notify_all();
    }
}

/// Stops the workers, however the caller's loop ends.
struct StopOnDrop<'a>(&'a Queue);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.update(|progress| progress.stopped = true);
    }
}

/// Does `work` on each of `items`, and gives the results to `take` in order, on this thread, until it fails.
///
/// An item counts against the budget only while it is worked on, so a result should be small.
pub fn in_order<I: Sync, T: Send, E>(
    items: &[I],
    bytes: impl Fn(&I) -> u64,
    work: impl Fn(&I) -> T + Sync,
    mut take: impl FnMut(&I, T) -> Result<(), E>,
) -> Result<(), E> {
    let workers = std::thread::available_parallelism().map_or(1, usize::from).min(items.len());
    if workers <= 1 {
        return items.iter().try_for_each(|item| take(item, work(item)));
    }
    let weights = items.iter().map(|item| bytes(item).min(BUDGET_BYTES)).collect();
    let queue = &Queue { weights, progress: Mutex::default(), changed: Condvar::new() };
    let work = &work;
    let caller = &std::thread::current();
    let (sender, finished) = mpsc::channel();
    std::thread::scope(|scope| {
        let _stop = StopOnDrop(queue);
        for sender in std::iter::repeat_n(sender, workers) {
            scope.spawn(move || {
                while let Some(at) = queue.start() {
                    let _ = sender.send((at, catch_unwind(AssertUnwindSafe(|| work(&items[at])))));
                    queue.update(|progress| progress.held_bytes -= queue.weights[at]);
                }
                // There is little left to gather.
                caller.unpark();
            });
        }
        let mut early = BTreeMap::new();
        let mut next = 0;
        while let Ok(first) = finished.recv() {
            std::thread::park_timeout(GATHERING);
            early.extend([first].into_iter().chain(finished.try_iter()));
            while let Some(result) = early.remove(&next) {
                take(&items[next], result.unwrap_or_else(|panic| resume_unwind(panic)))?;
                next += 1;
                queue.update(|progress| progress.taken = next);
            }
        }
        Ok(())
    })
}

/// What `work` gives for each batch of many small `items`, in their order.
pub fn map_batches<I: Sync, T: Send>(items: &[I], work: impl Fn(&[I]) -> T + Sync) -> Vec<T> {
    let batches: Vec<_> = items.chunks(BATCH).collect();
    let mut results = Vec::with_capacity(batches.len());
    let keep = |_: &_, result| {
        results.push(result);
        Ok::<_, Infallible>(())
    };
    let Ok(()) = in_order(&batches, |_| 0, |batch| work(batch), keep);
    results
}

/// What `work` gives for each of many small `items`, in their order.
pub fn map<I: Sync, T: Send>(items: &[I], work: impl Fn(&I) -> T + Sync) -> Vec<T> {
    map_batches(items, |batch| batch.iter().map(&work).collect::<Vec<_>>()).into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

    use super::*;

    #[test]
    fn results_keep_their_order_and_stay_within_the_budget() {
        let items: Vec<u64> = (0..2000).map(|at| at % 7 * BUDGET_BYTES / 6).collect();
        let held = AtomicU64::new(0);
        let mut taken = Vec::new();
        let work = |bytes: &u64| {
            held.fetch_add(*bytes, SeqCst);
            std::thread::yield_now();
            held.fetch_sub(*bytes, SeqCst)
        };
        let take = |bytes: &u64, held_then: u64| {
            taken.push(*bytes);
            if held_then <= BUDGET_BYTES { Ok(()) } else { Err(held_then) }
        };
        assert_eq!(in_order(&items, |bytes| *bytes, work, take), Ok(()));
        assert_eq!(taken, items);
    }

    #[test]
    fn a_map_gives_every_result_in_order() {
        for len in [0, 1, BATCH, 10 * BATCH + 1] {
            assert_eq!(map(&Vec::from_iter(0..len), |item| item + 1), Vec::from_iter(1..=len));
        }
    }

    #[test]
    fn a_failure_stops_the_work() {
        let items = Vec::from_iter(0..5000_u64);
        let worked = AtomicU64::new(0);
        let take = |item: &u64, _| if *item == 3 { Err(*item) } else { Ok(()) };
        assert_eq!(in_order(&items, |_| 1, |_| worked.fetch_add(1, SeqCst), take), Err(3));
        assert!(worked.into_inner() <= 3 + MAX_AHEAD as u64);
    }

    #[test]
    #[should_panic(expected = "a bug")]
    fn a_panic_reaches_the_caller() {
        let work = |item: &u64| assert_ne!(*item, 1, "a bug");
        let _ = in_order(&Vec::from_iter(0..5000), |_| 1, work, |_, ()| Ok::<_, ()>(()));
    }
}
