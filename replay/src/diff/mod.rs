//! Where two sessions differ, and why.
//!
//! [`diff`] aligns two sessions of any agents and names each difference by its [`Cause`](crate::Cause). [`cache`]
//! compares two requests of one session. What differs between any two runs is left to [`Normalisers`].
//!
//! ```no_run
//! use rollbook_replay::diff::{Normalisers, diff};
//! use rollbook_trace::Trace;
//!
//! let found = diff(&Trace::open("yesterday.rollbook")?, &Trace::open("today.rollbook")?, &Normalisers::default());
//! assert!(found.same, "{}", found.headline());
//! # Ok::<(), rollbook_trace::Error>(())
//! ```

mod align;
pub mod batch;
pub(crate) mod body;
mod cache;
mod change;
mod comparer;
pub(crate) mod normalise;
mod report;
mod request;
mod settings;
mod side;
mod steps;
mod totals;
mod walk;

use rollbook_trace::Trace;

pub use self::cache::{CacheDiff, CacheRequest, cache};
pub use self::change::{Change, ChangedLine};
pub use self::normalise::{Normaliser, NormaliserError, Normalisers};
pub use self::report::{Diff, Difference, Location, Mark, Nature, Row, RowKind, ThreadPair};
pub use self::request::RequestChange;
#[cfg(feature = "http")]
pub(crate) use self::request::requests;
pub use self::totals::{FileDiff, Totals};

/// Compares two sessions, of the same agent or of different ones.
pub fn diff(a: &Trace, b: &Trace, normalisers: &Normalisers) -> Diff {
    walk::Walk::new(&comparer::Comparer::new(a, b, normalisers)).run()
}
