//! The session that a client has had so far, as a YAML recording of it would be read.

use rollbook_trace::{Result, Source, Trace};

use super::Server;
use super::yaml::export_requests;

impl Server {
    /// The part of its session that the client has asked for. `None` unless this server only plays a session.
    ///
    /// # Errors
    /// If some of the session's content cannot be read.
    pub fn played(&self) -> Result<Option<Trace>> {
        let Some((trace, unasked)) = self.unasked() else { return Ok(None) };
        if unasked.is_empty() {
            return Ok(Some(trace.clone()));
        }
        let text = export_requests(trace, &|event| !unasked.contains(&event))?;
        Source::only(trace.path(), Source::find_in_stream(trace.path(), text.as_bytes())?.0)?.read().map(Some)
    }
}
