//! A session's objects as OpenTelemetry spans, in OTLP.
//!
//! Nothing is instrumented. Spans are derived from the log, by the same code for an export and for a running agent.

mod attributes;
mod content;
mod objects;
mod provider;
mod tree;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use prost::Message;
use rollbook_trace::{Lifetime, Trace};

use self::attributes::Attributes;

/// A request is closed once it has this many bytes, which is well below what collectors take.
const BATCH_BYTES: usize = 1 << 20;

/// What spans carry.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Whether they carry prompts, arguments and outputs.
    pub content: bool,
    /// Whether that content keeps its secrets.
    pub keep_secrets: bool,
    /// The service's name, in place of the agent's.
    pub service_name: Option<String>,
}

/// Encoded requests for the objects that are `wanted`, each with its number of spans.
pub fn batches<'a>(
    trace: &'a Trace,
    options: &'a Options,
    wanted: impl Fn(&Lifetime) -> bool + 'a,
) -> impl Iterator<Item = (usize, Vec<u8>)> + 'a {
    let mut spans = objects::of(trace, options, wanted);
    std::iter::from_fn(move || {
        let mut batch = Vec::new();
        let mut bytes = 0;
        while bytes < BATCH_BYTES
            && let Some(span) = spans.next()
        {
            bytes += span.encoded_len();
            batch.push(span);
        }
        (!batch.is_empty()).then(|| (batch.len(), request(trace, options, batch).encode_to_vec()))
    })
}

fn request(trace: &Trace, options: &Options, spans: Vec<Span>) -> ExportTraceServiceRequest {
    let session = trace.session();
    let mut attributes = Attributes::default();
    attributes.text("service.name", options.service_name.as_ref().unwrap_or(&session.agent));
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
