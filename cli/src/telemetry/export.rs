//! `export --format otlp`: every span of a session, to a file or a collector.

use std::io::Write;
use std::path::Path;

use rollbook_report::spans::{Options, batches};
use rollbook_report::text::count;
use rollbook_runtime::config::{OtelSettings, otlp_endpoint};
use rollbook_trace::{Error, Trace};

use super::collector::Collector;
use crate::agent::block_on;
use crate::failure::{Failure, Result};
use crate::{App, config, sessions};

/// One export of a session's spans.
pub(crate) struct Export<'a> {
    trace: &'a Trace,
    settings: OtelSettings,
    options: Options,
}

impl<'a> Export<'a> {
    /// An export under the user's `[otel]`, which has content if that or `content` says so.
    pub(crate) fn new(app: &App, trace: &'a Trace, content: bool, keep_secrets: bool) -> Result<Self> {
        let settings = config::Options::default().load(app.store.home(), Vec::new())?.otel;
        let options = Options { content: content || settings.content, keep_secrets, ..super::span_options(&settings) };
        Ok(Self { trace, settings, options })
    }

    /// Sends the spans if `output` is a URL, and says whether it is.
    pub(crate) fn send(&self, app: &mut App, output: &Path) -> Result<bool> {
        let Some(text) = output.to_str().filter(|text| text.contains("://")) else { return Ok(false) };
        let url =
            otlp_endpoint(text).ok_or_else(|| Failure::new("the collector's address must be an http or https URL"))?;
        sessions::warn_of_flaws(app, self.trace);
        // Headers are credentials, and go only to the endpoint that they were set for.
        let is_configured = self.settings.endpoint.as_ref() == Some(&url);
        let headers = if is_configured { self.settings.headers.as_slice() } else { &[] };
        let sending = async { Collector::new(&url, headers)?.send(batches(self.trace, &self.options, |_| true)).await };
        let failed = |cause| Failure::new(cause).hint("the collector must take OTLP over HTTP, usually on port 4318");
        let sent = block_on(async { sending.await.map_err(failed) })?;
        app.err.line(format!("Sent {} to {}", count(sent, "span"), url.origin().ascii_serialization()));
        Ok(true)
    }

    /// Writes one `ExportTraceServiceRequest`: protobuf messages that follow each other read as one.
    pub(crate) fn write(&self, out: &mut dyn Write) -> Result<(), Error> {
        let written = batches(self.trace, &self.options, |_| true).try_for_each(|(_, request)| out.write_all(&request));
        written.map_err(|cause| Error::Io { action: "write", path: "the export".into(), cause })
    }
}
