//! Reporting each match once, although forks and compactions copy what was said.

use std::collections::HashSet;

use super::matches::{Hits, Match};

/// Takes the [`Hits`] of one session after another.
///
/// A match counts for the session that said it. A copy is held back, and is given at the end only if no session that
/// was searched has its original. `T` is whatever the caller needs to know of a match's session.
pub struct MatchOrder<T> {
    originals: HashSet<u64>,
    copies: Vec<(T, u64, Match)>,
    held: HashSet<u64>,
}

impl<T> Default for MatchOrder<T> {
    fn default() -> Self {
        Self { originals: HashSet::new(), copies: Vec::new(), held: HashSet::new() }
    }
}

impl<T: Clone> MatchOrder<T> {
    /// The matches in `hits` that are the session's own, the latest first.
    pub fn add(&mut self, session: &T, hits: Hits) -> Vec<Match> {
        self.originals.extend(hits.originals);
        for (key, copy) in hits.copies {
            if !self.originals.contains(&key) && self.held.insert(key) {
                self.copies.push((session.clone(), key, copy));
            }
        }
        hits.own
    }

    /// The copies whose originals were never seen, each once.
    pub fn finish(self) -> Vec<(T, Match)> {
        let orphans = self.copies.into_iter().filter(|(_, key, _)| !self.originals.contains(key));
        orphans.map(|(session, _, copy)| (session, copy)).collect()
    }
}
