//! ATIF, the Agent Trajectory Interchange Format: one JSON document for each trajectory.
//!
//! A sub-agent's trajectory is embedded in its parent's, or is a file that a result names. A long one can go on in
//! another file. A file that is named is used only if it is in the folder that the user gave.

mod detect;
mod document;
mod read;
mod steps;
mod tools;
mod write;

pub(crate) use self::tools::{KEYSTROKES, inspect as inspect_call};
use crate::agent::{Agent, Reader};
use crate::detect::candidates;

const NAME: &str = "atif";

pub(crate) const AGENT: Agent = Agent {
    reader: Some(Reader { candidates: candidates::<detect::Head>, read: read::read }),
    stores_text_as_json: true,
    layout: write::LAYOUT,
    ..Agent::named(NAME, NAME)
};
