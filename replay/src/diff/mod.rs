//! Where two sessions part, and why.

mod change;
#[allow(dead_code, unused_imports, reason = "what normalisers know of a session is for the comparison of sessions")]
mod normalise;
mod request;

pub use self::change::{Change, ChangedLine};
pub use self::normalise::{Normaliser, NormaliserError, Normalisers};
pub use self::request::{RequestChange, requests};
