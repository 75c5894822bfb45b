//! Sharing many small tasks among all cores.

use std::sync::atomic::{AtomicUsize, Ordering};

/// Few enough that one slow task holds up little else, and enough to be worth a thread.
const BATCH: usize = 64;

/// What `work` gives for each batch of `items`, in their order.
pub(crate) fn map_batches<I: Sync, T: Send>(items: &[I], work: impl Fn(&[I]) -> T + Sync) -> Vec<T> {
    let batches: Vec<_> = items.chunks(BATCH).collect();
    let next = AtomicUsize::new(0);
    let worker = || {
        let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        turns.map_while(|at| Some((at, work(batches.get(at)?)))).collect::<Vec<_>>()
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut done = std::thread::scope(|scope| {
        let helpers: Vec<_> = (1..cores.min(batches.len())).map(|_| scope.spawn(worker)).collect();
        let mut done = worker();
        for helper in helpers {
            done.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        done
    });
    done.sort_unstable_by_key(|(at, _)| *at);
    done.into_iter().map(|(_, result)| result).collect()
}

/// What `work` gives for each of `items`, in their order.
pub(crate) fn map<I: Sync, T: Send>(items: &[I], work: impl Fn(&I) -> T + Sync) -> Vec<T> {
    map_batches(items, |batch| batch.iter().map(&work).collect::<Vec<_>>()).into_iter().flatten().collect()
}
