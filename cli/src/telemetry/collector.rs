//! Sending OTLP over HTTP. No message has the endpoint's path or a header's value, which may be credentials.

use std::time::Duration;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;
use reqwest::Url;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use rollbook_report::text::count;
use rollbook_runtime::http;

const TIMEOUT: Duration = Duration::from_secs(10);
/// No more of an answer is read.
const ANSWER_BYTES: usize = 64 << 10;

pub(super) struct Collector {
    client: reqwest::Client,
    url: Url,
    headers: HeaderMap,
}

impl Collector {
    pub(super) fn new(url: &Url, given: &[(String, String)]) -> Result<Self, String> {
        let mut headers = HeaderMap::new();
        for (name, value) in given {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, value) =
                header.ok_or_else(|| format!("the header `{name}` of `[otel]` is not valid in HTTP"))?;
            headers.insert(name, value);
        }
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"));
        Ok(Self { client: http::client(url).map_err(http::cause)?, url: url.clone(), headers })
    }

    /// Sends each request, and says how many spans that was. The first failure ends it.
    pub(super) async fn send(&self, batches: impl Iterator<Item = (usize, Vec<u8>)>) -> Result<usize, String> {
        let mut sent = 0;
        let place = self.url.origin().ascii_serialization();
        for (spans, request) in batches {
            self.post(request).await.map_err(|cause| format!("cannot send spans to {place}: {cause}"))?;
            sent += spans;
        }
        Ok(sent)
    }

    async fn post(&self, body: Vec<u8>) -> Result<(), String> {
        let request = self.client.post(self.url.clone()).headers(self.headers.clone()).timeout(TIMEOUT).body(body);
        let mut response = request.send().await.map_err(http::cause)?;
        if !response.status().is_success() {
            return Err(format!("it answered HTTP {}", response.status()));
        }
        let mut answer = Vec::new();
        while answer.len() < ANSWER_BYTES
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
}
