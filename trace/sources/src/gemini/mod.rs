//! Gemini CLI. A session is a log of edits to a list of messages, and each of its sub-agents has a file of its own.
//! Older versions wrote the list as one JSON document.

mod client;
mod detect;
mod history;
mod launch;
mod message;
mod read;
mod redrive;
mod tools;
mod varies;
mod write;

use crate::agent::{Agent, Reader};
use crate::detect::candidates;

const NAME: &str = "gemini";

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
    ..Agent::named(NAME, "Gemini CLI")
};
