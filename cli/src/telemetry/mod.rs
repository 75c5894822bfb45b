//! OpenTelemetry: a session's objects as spans, written or sent as OTLP.
//!
//! Nothing is instrumented. Spans are derived from the log, by the same code for an export and for a running agent.

mod collector;
mod content;
mod export;
mod live;
mod spans;
mod tree;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use prost::Message;
use rollbook_trace::{Lifetime, Trace};

pub(crate) use self::collector::endpoint;
pub(crate) use self::export::Export;
pub(crate) use self::live::Telemetry;
use self::spans::Attributes;

/// A request is closed once it has this many bytes, which is well below what collectors take.
const BATCH_BYTES: usize = 1 << 20;

/// The table `[otel]`.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub(crate) endpoint: Option<reqwest::Url>,
    pub(crate) headers: Vec<(String, String)>,
    /// Whether spans carry prompts, arguments and outputs.
    pub(crate) content: bool,
    /// Whether that content keeps its secrets. Only `export --keep-secrets` sets this.
    pub(crate) keep_secrets: bool,
    pub(crate) service_name: Option<String>,
}

/// Encoded requests for the objects that are `wanted`, each with its number of spans.
fn batches<'a>(
    trace: &'a Trace,
    settings: &'a Settings,
    wanted: impl Fn(&Lifetime) -> bool + 'a,
) -> impl Iterator<Item = (usize, Vec<u8>)> + 'a {
    let mut spans = spans::of(trace, settings, wanted);
    std::iter::from_fn(move || {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES
            && let Some(span) = spans.next()
        {
            bytes += span.encoded_len();
            batch.push(span);
        }
        (!batch.is_empty()).then(|| (batch.len(), request(trace, settings, batch).encode_to_vec()))
    })
}

fn request(trace: &Trace, settings: &Settings, spans: Vec<Span>) -> ExportTraceServiceRequest {
    let (session, mut attributes) = (trace.session(), Attributes::default());
    attributes.text("service.name", settings.service_name.as_ref().unwrap_or(&session.agent));
    attributes.text("service.version", &session.version);
    let scope = InstrumentationScope {
        name: "rollbook".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        ..Default::default()
    };
    let spans = ResourceSpans {
        resource: Some(Resource { attributes: attributes.0, ..Default::default() }),
        scope_spans: vec![ScopeSpans { scope: Some(scope), spans, ..Default::default() }],
        ..Default::default()
    };
    ExportTraceServiceRequest { resource_spans: vec![spans] }
}
