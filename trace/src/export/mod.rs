//! Exporting a session: as a bundle, as ATIF, as JSON Lines, or as its original files. `docs/guide/export.md` describes
//! each format.

mod atif;
mod bundle;
mod jsonl;
mod original;

/// The time in UTC, always with milliseconds, so that a reader can parse every value with one pattern.
fn rfc3339(time: crate::Timestamp) -> Option<String> {
    // Python and many others have no year before 1.
    const YEAR_ONE_MS: i64 = -62_135_596_800_000;
    let time = jiff::Timestamp::from_millisecond(time.0).ok().filter(|_| time.0 >= YEAR_ONE_MS)?;
    Some(format!("{time:.3}"))
}
