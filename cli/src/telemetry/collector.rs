//! Sends OTLP over HTTP. Errors leave out the endpoint's path and the headers' values, which may be credentials.

use std::time::Duration;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;
use reqwest::Url;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use rollbook_report::text::count;
use rollbook_runtime::http;

const TIMEOUT: Duration = Duration::from_secs(10);
/// How much of a response is read.
const MAX_RESPONSE_BYTES: usize = 64 << 10;

/// Sends each request of `batches` to `url` until one fails, and returns the number of spans sent.
pub(super) async fn send(
    url: &Url,
    headers: &[(String, String)],
    batches: impl Iterator<Item = (usize, Vec<u8>)>,
) -> Result<usize, String> {
    let headers = header_map(headers)?;
    let client = http::client(url).map_err(http::cause)?;
    let origin = url.origin().ascii_serialization();
    let mut sent = 0;
    for (spans, body) in batches {
        let request = client.post(url.clone()).headers(headers.clone()).timeout(TIMEOUT).body(body);
        post(request).await.map_err(|cause| format!("cannot send spans to {origin}: {cause}"))?;
        sent += spans;
    }
    Ok(sent)
}

fn header_map(configured: &[(String, String)]) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    for (name, value) in configured {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        let (name, value) = header.ok_or_else(|| format!("the header `{name}` of `[otel]` is not valid in HTTP"))?;
        headers.insert(name, value);
    }
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"));
    Ok(headers)
}

async fn post(request: reqwest::RequestBuilder) -> Result<(), String> {
    let mut response = request.send().await.map_err(http::cause)?;
    if !response.status().is_success() {
        return Err(format!("it answered HTTP {}", response.status()));
    }
    let mut answer = Vec::new();
    while answer.len() < MAX_RESPONSE_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        answer.extend(chunk);
    }
    let partial = ExportTraceServiceResponse::decode(answer.as_slice()).ok().and_then(|it| it.partial_success);
    match partial.filter(|partial| partial.rejected_spans > 0) {
        Some(it) => Err(format!("it rejected {}: {}", count(it.rejected_spans, "span"), it.error_message)),
        None => Ok(()),
    }
}
