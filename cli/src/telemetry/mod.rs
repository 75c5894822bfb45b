//! Writing a session's spans, or sending them to a collector.

mod collector;
mod export;
mod live;

use rollbook_report::spans;
use rollbook_runtime::config::OtelSettings;

pub(crate) use self::export::Export;
pub(crate) use self::live::Telemetry;

/// What spans carry under the user's `[otel]`.
fn span_options(settings: &OtelSettings) -> spans::Options {
    spans::Options { content: settings.content, keep_secrets: false, service_name: settings.service_name.clone() }
}
