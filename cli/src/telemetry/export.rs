//! `export --format otlp`: every span of a session, to a file or a collector.

use std::io::Write;

use rollbook_report::spans::{Options, batches};
use rollbook_report::text::count;
use rollbook_runtime::config::{OtelSettings, otlp_endpoint};
use rollbook_trace::{Error, Trace};

use super::collector;
use crate::agent::runtime;
use crate::failure::{Failure, Result};
use crate::{App, config, sessions};

/// One export of a session's spans.
pub(crate) struct Export<'a> {
    trace: &'a Trace,
    settings: OtelSettings,
    options: Options,
}

impl<'a> Export<'a> {
    /// An export under the user's `[otel]` settings. Spans have content if those or `content` ask for it.
    pub(crate) fn new(app: &App, trace: &'a Trace, content: bool, keep_secrets: bool) -> Result<Self> {
        let settings = config::Options::default().load(app.store.home(), Vec::new())?.otel;
        let options = Options { content: content || settings.content, keep_secrets, ..super::span_options(&settings) };
        Ok(Self { trace, settings, options })
    }

    /// Sends the spans to the collector at `url`.
    pub(crate) fn send(&self, app: &mut App, url: &str) -> Result<()> {
        let url =
            otlp_endpoint(url).ok_or_else(|| Failure::new("the collector's address must be an http or https URL"))?;
        sessions::warn_of_flaws(app, self.trace);
        // Headers are credentials, and go only to the endpoint that they were set for.
        let is_configured = self.settings.endpoint.as_ref() == Some(&url);
        let headers = if is_configured { self.settings.headers.as_slice() } else { &[] };
        let sending = collector::send(&url, headers, batches(self.trace, &self.options, |_| true));
        let failed = |cause| Failure::new(cause).hint("the collector must take OTLP over HTTP, usually on port 4318");
        let sent = runtime()?.block_on(sending).map_err(failed)?;
        app.err.line(format!("Sent {} to {}", count(sent, "span"), url.origin().ascii_serialization()));
        Ok(())
    }

    /// Writes one `ExportTraceServiceRequest`. Protobuf decodes concatenated messages as a single message.
    pub(crate) fn write(&self, out: &mut dyn Write) -> Result<(), Error> {
        let written = batches(self.trace, &self.options, |_| true).try_for_each(|(_, request)| out.write_all(&request));
        written.map_err(|cause| Error::Io { action: "write", path: "the export".into(), cause })
    }
}
