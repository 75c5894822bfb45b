//! pi. A session is a header, then one entry a line. In version 1 the entries are a list; from version 2 on, a tree.

mod client;
mod detect;
mod entry;
mod launch;
mod read;
mod redrive;
mod resume;
mod tools;
mod varies;
mod write;

use crate::agent::{Agent, Reader};
use crate::detect::candidates;

const NAME: &str = "pi";

pub(crate) const AGENT: Agent = Agent {
    name: NAME,
    title: "pi",
    reader: Some(Reader { candidates: candidates::<detect::Head>, read: read::read }),
    session_folders: Some(detect::session_folders),
    stores_text_as_json: true,
    has_random_ids: true,
    tools: tools::TOOLS,
    edits: |input| tools::EDIT_ARGUMENTS.read(input),
    reported_edits: Some(tools::reported_edits),
    layout: write::LAYOUT,
    launcher: Some(launch::LAUNCHER),
    client: Some(client::CLIENT),
    resumer: Some(resume::RESUMER),
    variation: varies::VARIATION,
    redriver: Some(redrive::REDRIVER),
};
