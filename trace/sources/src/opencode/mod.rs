//! OpenCode. One SQLite database holds all its sessions, and each sub-agent is a session with a parent.
//!
//! | Modules | Do |
//! | --- | --- |
//! | `connection`, `rows`, `database` | Turn each session's rows into the document that `opencode export` prints |
//! | `message`, `conversation`, `read` | Derive the events from such documents |

mod client;
mod connection;
mod conversation;
mod database;
mod detect;
mod launch;
mod message;
mod read;
mod redrive;
mod rows;
mod tools;
mod varies;
mod write;

use crate::agent::{Agent, Reader};
use crate::detect::candidates;

const NAME: &str = "opencode";

pub(crate) const AGENT: Agent = Agent {
    reader: Some(Reader { candidates: candidates::<detect::Head>, read: read::read }),
    session_folders: Some(detect::session_folders),
    has_random_ids: true,
    stores_text_as_json: true,
    tools: tools::TOOLS,
    edits: |input| tools::EDIT_ARGUMENTS.read(input),
    reported_edits: Some(tools::reported_edits),
    layout: write::LAYOUT,
    launcher: Some(launch::LAUNCHER),
    client: Some(client::CLIENT),
    variation: varies::VARIATION,
    redriver: Some(redrive::REDRIVER),
    ..Agent::named(NAME, "OpenCode")
};
