//! The recording that a person can read and edit: `*.rollbook.yaml`. `docs/reference/recording.md` describes it.
//!
//! The file holds traffic and nothing that is derived from it. [`Writer`] reduces each exchange to what it adds, `load`
//! makes whole exchanges again, and `read` derives the session from those as the proxy does.
//!
//! It is a stored format. What a file of version 1 means must not change, and neither should the text that is written
//! for the same traffic, since users have it under version control.

mod aftermath;
mod answer;
mod detect;
mod echo;
mod emit;
mod ids;
mod load;
mod message;
mod node;
mod parse;
mod part;
mod read;
mod settings;
mod stream;
mod traffic;
mod write;

pub use self::aftermath::{Aftermath, CellCall};
pub use self::detect::is_recording;
pub use self::ids::differ_only_in_ids;
pub use self::traffic::{Header, Placement, Received, STATED_STATUSES, Sent, Step};
pub use self::write::Writer;
use crate::agent::{Agent, Reader};
use crate::detect::candidates;

pub(crate) const AGENT: Agent = Agent {
    reader: Some(Reader { candidates: candidates::<detect::Head>, read: read::read }),
    ..Agent::named("yaml", "YAML recording")
};
