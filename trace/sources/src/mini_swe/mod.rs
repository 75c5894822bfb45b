//! mini-swe-agent, versions 1 and 2. A trajectory is one JSON document: the run's settings and end, and its messages.
//!
//! The model gives each command as a tool call or as a fenced block. It ends the run with a command that prints a marker.

mod detect;
mod read;

pub(crate) use self::read::{write_events, wrote};
use crate::agent::{Agent, Reader};
use crate::detect::candidates;
use crate::layout::Layout;

const NAME: &str = "mini-swe-agent";

pub(crate) const AGENT: Agent = Agent {
    reader: Some(Reader { candidates: candidates::<detect::Head>, read: read::read }),
    layout: Layout { list: Some("messages"), list_only_grows: true, ..Layout::LINES },
    ..Agent::named(NAME, NAME)
};
