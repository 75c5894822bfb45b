//! Claude Code. A session is a tree of JSON Lines, and each of its sub-agents has a file of its own.
//!
//! A transcript has every message, with one line for each block. Recent versions also record each request.

mod answers;
mod attachment;
mod client;
mod detect;
mod key;
mod launch;
mod line;
mod message_runs;
mod read;
mod redrive;
mod requests;
mod resume;
mod steps;
mod stream;
mod sub_agents;
mod thread_lines;
mod tools;
mod tree;
mod varies;
mod write;

pub(crate) use self::tools::IN_BACKGROUND;
use crate::agent::{Agent, Reader};
use crate::detect::candidates;

const NAME: &str = "claude-code";

pub(crate) const AGENT: Agent = Agent {
    name: NAME,
    title: "Claude Code",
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

/// What `claude -p --output-format stream-json` prints.
pub(crate) const STREAM: Agent = Agent {
    reader: Some(Reader { candidates: candidates::<stream::Opening>, read: stream::read }),
    ..Agent::named(NAME, "Claude Code's stream-json")
};
