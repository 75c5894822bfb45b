//! Copilot CLI. A session is one file of events, those of its sub-agents among them.

mod client;
mod conversation;
mod detect;
mod event;
mod launch;
mod read;
mod redrive;
mod tools;
mod varies;
mod write;

use crate::agent::{Agent, Reader};
use crate::detect::candidates;

const NAME: &str = "copilot";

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
    ..Agent::named(NAME, "Copilot CLI")
};
