//! The two sides of a divergence, as every kind of replay prints them.

use rollbook_replay::Divergence;
use rollbook_report::text::{DIM, Line};

use super::Out;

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
