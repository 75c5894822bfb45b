//! The body of an exchange on a route that no codec decodes, as a value that can be compared.

use rollbook_trace::Digest;
use serde_json::Value;

use super::change::parse;

/// Reads a body: JSON, the events of a stream, a form without its random boundary, or text. Of other bytes it gives the
/// hash.
pub(crate) fn read(body: &[u8]) -> Value {
    let form = without_boundary(body);
    let body = form.as_deref().unwrap_or(body);
    match str::from_utf8(body) {
        Ok(text) if text.starts_with("data:") || text.starts_with("event:") => {
            text.lines().filter_map(|line| line.strip_prefix("data:")).map(|data| parse(data.as_bytes())).collect()
        }
        Ok(_) => parse(body),
        Err(_) => format!("{} bytes with the hash {}", body.len(), Digest::of(body)).into(),
    }
}

/// Whether a request is to a model's API, where members such as `id` and `user` are bookkeeping and not data.
pub(crate) fn is_for_model(request: &Value) -> bool {
    // The objects in the `input` of other routes, such as documents to rank, are data.
    let is_data = |element: &Value| element.is_object() && element.get("role").or(element.get("type")).is_none();
    request.get("model").is_some() && !request["input"].as_array().is_some_and(|input| input.iter().any(is_data))
}

/// The parts of a multipart form are separated by a random boundary, which is also its first line.
fn without_boundary(body: &[u8]) -> Option<Vec<u8>> {
    let boundary = &body[..memchr::memmem::find(body.starts_with(b"--").then_some(body)?, b"\r\n")?];
    let mut rest = Vec::new();
    let mut done = 0;
    for at in memchr::memmem::find_iter(body, boundary) {
        rest.extend_from_slice(&body[done..at]);
        rest.extend_from_slice(b"--");
        done = at + boundary.len();
    }
    rest.extend_from_slice(&body[done..]);
    Some(rest)
}
