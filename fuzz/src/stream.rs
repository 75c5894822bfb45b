//! The decoders of responses.

use std::collections::BTreeSet;

use rollbook_core::wire::refusal::unsendable;
use rollbook_core::wire::{Decoder, Wire};
use rollbook_trace::event::{Ending, InferenceStatus, Response};
use rollbook_trace::{Content, InferenceId, Seq};

use super::{WIRES, assert_json, choices};

/// A response, and the progress that was shown on the way to it.
pub(super) fn decoded<'a>(wire: Wire, status: u16, chunks: impl IntoIterator<Item = &'a [u8]>) -> (Response, String) {
    let mut decoder = Decoder::new(wire, InferenceId(Seq(1)), Some(status));
    let mut shown = String::new();
    for chunk in chunks {
        decoder.push(chunk, &mut |delta| shown += &format!("{delta:?}"));
    }
    (decoder.finish(&Ending::Closed), shown)
}

/// The response to `inference` that `body` streams on the Responses wire.
pub(super) fn response_to(inference: InferenceId, body: &[u8]) -> Response {
    let mut decoder = Decoder::new(Wire::Responses, inference, Some(200));
    decoder.push(body, &mut |_| {});
    decoder.finish(&Ending::Closed)
}

/// The input is a body: a stream, a response that was not streamed, or an error.
pub(super) fn decode(wire: Wire, body: &[u8]) -> bool {
    let size = choices(body).usize(1..40);
    let whole = decoded(wire, 200, [body]);
    assert_eq!(decoded(wire, 200, body.chunks(size)), whole, "in chunks of {size}");
    assert_usable(&whole.0);

    if !body.contains(&b'\r') {
        let lines = body.split(|byte| *byte == b'\n').collect::<Vec<_>>().join(b"\r\n".as_slice());
        let (other, shown) = decoded(wire, 200, lines.chunks(size));
        assert_eq!((other.status, &other.output, &shown), (whole.0.status, &whole.0.output, &whole.1), "with CRLF");
    }

    let refused = decoded(wire, 429, [body]);
    assert_eq!(decoded(wire, 429, body.chunks(size)), refused);
    assert!(refused.0.error.is_some() && refused.0.output.is_empty());

    let document = wire.events_of(body).map(|events| decoded(wire, 200, [events.as_bytes()]).0);
    document.iter().for_each(assert_usable);
    document.unwrap_or(whole.0).id.is_some()
}

/// Whatever a provider said, the session can go on with it, on any wire.
fn assert_usable(response: &Response) {
    assert_eq!(response.status == InferenceStatus::Completed, response.error.is_none());
    if let Some(usage) = response.usage {
        assert!(usage.cached_input + usage.cache_write_input <= usage.input && usage.reasoning_output <= usage.output);
    }
    let mut ids = BTreeSet::new();
    for json in response.output.iter().map(|item| item.json.bytes().unwrap()) {
        assert_json(json);
        if let Some(call) = Content::parse(json).call {
            assert!(!call.call_id.is_empty() && ids.insert(call.call_id), "a call has no id of its own: {json:?}");
        }
    }
    for wire in WIRES {
        for piece in wire.encode(&response.output) {
            assert_json(piece.bytes().unwrap());
            for item in wire.items(piece.bytes().unwrap()) {
                assert_eq!(unsendable(&item), None, "{wire}: {item:?}");
            }
        }
    }
}
