//! Exporting a session: as a bundle, as ATIF, as JSON Lines, or as its original files. `docs/guide/export.md` describes
//! each format.

mod atif;
mod bundle;
mod jsonl;
mod original;

use crate::Trace;
use crate::event::Gap;

/// The time in UTC, always with milliseconds, so that a reader can parse every value with one pattern.
fn rfc3339(time: crate::Timestamp) -> Option<String> {
    // Python and many others have no year before 1.
    const YEAR_ONE_MS: i64 = -62_135_596_800_000;
    let time = jiff::Timestamp::from_millisecond(time.0).ok().filter(|_| time.0 >= YEAR_ONE_MS)?;
    Some(format!("{time:.3}"))
}

impl Trace {
    /// What an export that keeps all its exchanges must say that it lacks.
    pub fn gaps_of_export(&self) -> Vec<Gap> {
        let lost = self.require_intact().is_err().then_some(Gap::LostRecords);
        self.session().not_recorded.iter().copied().chain(lost).collect()
    }

    /// What a copy of its events must say that it lacks, since the copy has no flaws and no exchanges that show it.
    fn gaps_of_a_copy(&self) -> impl Iterator<Item = Gap> {
        let session = self.session();
        let found = [
            (Gap::UndecodedRequests, session.not_recorded.contains(&Gap::UndecodedRequests)),
            (Gap::Usage, !session.embeddings.is_empty()),
            (Gap::LostRecords, self.require_intact().is_err()),
        ];
        found.into_iter().filter_map(|(gap, applies)| applies.then_some(gap))
    }
}
