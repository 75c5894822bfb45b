//! Codex. It always writes rollouts, and writes trace bundles when it is asked to.
//!
//! A rollout is one file of JSON Lines for each thread, or several where a thread was reverted. It has the items of
//! the conversation and some UI events, but no requests: where each began and ended is worked out from the order of
//! its lines. A session's files are its rollouts, followed by its bundles.
//!
//! | Modules | Do |
//! | --- | --- |
//! | `head`, `family`, `copied` | Find a rollout's thread, and which of its lines are another thread's work |
//! | `line`, `document`, `segment`, `queue` | Parse a rollout's lines, a batch at a time |
//! | `thread`, `history`, `calls`, `output` | Derive one thread's events from those lines |
//! | `bundle` | Derive a session's events from its bundles alone |
//! | `stream` | Derive a session's events from what `codex exec --json` printed |
//! | `join`, `compare` | Add what the bundles know to a rollout's events, and check the two against each other |

mod bundle;
mod calls;
mod client;
mod compaction;
mod compare;
mod copied;
mod detect;
mod document;
mod family;
mod head;
mod history;
mod join;
mod launch;
mod line;
mod output;
pub mod patch;
mod queue;
mod read;
mod redrive;
mod resume;
mod segment;
mod stream;
mod thread;
mod tools;
pub mod traffic;
mod varies;
mod write;

use crate::agent::{Agent, Reader};
use crate::detect::candidates;

const NAME: &str = "codex";

pub(crate) const AGENT: Agent = Agent {
    name: NAME,
    title: "Codex",
    reader: Some(Reader { candidates: candidates::<detect::FileStart>, read: read::read }),
    session_folders: Some(detect::session_folders),
    stores_text_as_json: true,
    has_random_ids: true,
    tools: tools::TOOLS,
    edits: patch::edits_in_arguments,
    reported_edits: Some(patch::reported_edits),
    layout: write::LAYOUT,
    launcher: Some(launch::LAUNCHER),
    client: Some(client::CLIENT),
    resumer: Some(resume::RESUMER),
    variation: varies::VARIATION,
    redriver: Some(redrive::REDRIVER),
};

/// What `codex exec --json` prints.
pub(crate) const STREAM: Agent = Agent {
    reader: Some(Reader { candidates: candidates::<stream::Opening>, read: stream::read }),
    ..Agent::named(NAME, "the events of `codex exec --json`")
};
