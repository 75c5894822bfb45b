//! Pairing the conversations of two recordings by their content. A program may hold them in any order.

use std::collections::HashSet;

use rollbook_trace::Thread;
use rollbook_trace::event::Origin;

use super::Both;
use crate::diff::align::{key, pair_in_any_order};
use crate::diff::comparer::Comparer;
use crate::diff::side::Side;
use crate::diff::steps::words;

/// The most pairs of conversations whose words are compared. Any more are paired in their order.
const MAX_WEIGHED: usize = 1 << 16;

/// The pairs of `threads`, as indexes.
pub(super) fn pair(comparer: &Comparer<'_>, threads: [&[&Thread]; 2]) -> Vec<Both<usize>> {
    if let [[_], [_]] = threads {
        return vec![[Some(0), Some(0)]];
    }
    let [a, b] = comparer.each(threads, |side, threads| Vec::from_iter(threads.iter().map(|it| keys(side, it))));
    pair_in_any_order([&a, &b], |left| {
        if left[0].len().saturating_mul(left[1].len()) > MAX_WEIGHED {
            return left[0].iter().zip(left[1]).map(|(a, b)| [*a, *b]).collect();
        }
        let [a, b] = comparer.each([0, 1], |side, which| {
            Vec::from_iter(left[which].iter().map(|at| (*at, words(&texts(side, threads[which][*at]).join(" ")))))
        });
        let mut pairs: Vec<_> =
            a.iter().flat_map(|(x, ours)| b.iter().map(|(y, theirs)| (shared(ours, theirs), [*x, *y]))).collect();
        pairs.sort_by_key(|(shared, _)| std::cmp::Reverse(*shared));
        pairs.into_iter().map(|(_, pair)| pair).collect()
    })
}

/// The share of their words that two conversations have in common, in thousandths.
fn shared(a: &HashSet<String>, b: &HashSet<String>) -> usize {
    2000 * a.intersection(b).count() / (a.len() + b.len()).max(1)
}

/// A thread's system prompt, and then each of its items, normalised.
fn texts(side: &Side<'_>, thread: &Thread) -> Vec<String> {
    let system = thread.settings.instructions.as_ref().map(|text| side.trace.text(text)).unwrap_or_default();
    let items = thread.items.iter().map(|entry| match side.normalised_value(side.content(&entry.item.json), true) {
        serde_json::Value::String(text) => text,
        other => other.to_string(),
    });
    [side.normalised(&system).into_owned()].into_iter().chain(items).collect()
}

/// The keys of a conversation: all of it with its settings and its end, all its text, and what led to its first answer.
fn keys(side: &Side<'_>, thread: &Thread) -> [u64; 3] {
    let texts = texts(side, thread);
    let asked = thread.items.iter().take_while(|entry| !matches!(entry.item.origin, Origin::Model(_))).count();
    let outcome = thread.turn.and_then(|turn| side.session.turns.get(&turn)).map(|turn| turn.outcome.as_str());
    let settings = &thread.settings;
    let opening = key(&texts[..=asked]);
    [key((&texts, outcome, &settings.model, &settings.tools, &settings.options)), key(&texts), opening]
}
