//! Flat JSON Lines: what `export --format jsonl` writes, and what a program in any language can write for Rollbook.
//!
//! A line is one event, or a short form that stands for several. A mistake costs at most its line, and is reported.

mod detect;
mod read;
pub mod row;

use crate::agent::{Agent, Reader};
use crate::detect::candidates;

pub(crate) const AGENT: Agent = Agent {
    reader: Some(Reader { candidates: candidates::<detect::Head>, read: read::read }),
    ..Agent::named("jsonl", "jsonl")
};
