//! The two sides of a divergence, as every kind of replay prints them.

use rollbook_replay::Divergence;
use rollbook_report::text::{DIM, Line};

use super::Out;

/// `turn 3`, if there is a number.
pub(crate) fn numbered(noun: &str, number: Option<u32>) -> Option<String> {
    Some(format!("{noun} {}", number?))
}

/// The known parts of a divergence's place, joined by commas.
pub(crate) fn context(parts: impl IntoIterator<Item = Option<String>>) -> String {
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

pub(crate) fn field(name: &str, value: &str) -> Line {
    Line::styled(DIM, format!("  {name:<10}")).text(value)
}

pub(crate) fn sides(out: &mut Out, Divergence { field: at, recorded, now, .. }: &Divergence) {
    [("at:", at), ("recorded:", recorded), ("now:", now)].into_iter().for_each(|(name, it)| out.line(field(name, it)));
}

pub(crate) fn cause_and_sides(out: &mut Out, divergence: &Divergence) {
    out.line(field("cause:", divergence.cause.describe()));
    sides(out, divergence);
}
