//! OpenCode. Its files are not read, but it can be recorded and replayed.

mod client;
mod launch;
mod varies;

use crate::agent::Agent;

pub(crate) const AGENT: Agent = Agent {
    launcher: Some(launch::LAUNCHER),
    client: Some(client::CLIENT),
    variation: varies::VARIATION,
    ..Agent::named("opencode", "OpenCode")
};
