//! A request's body in chunks, so that a long conversation is never copied whole.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use rollbook_machine::Outgoing;

const CHUNK_BYTES: usize = 64 << 10;

/// The bytes of [`Outgoing::body`]. Their length is known, so they are sent with a `Content-Length`.
pub(super) struct RequestBody {
    request: Outgoing,
    next_piece: usize,
    bytes_left: usize,
}

impl RequestBody {
    pub(super) fn new(request: Outgoing) -> Self {
        let Outgoing { head, pieces, tail, .. } = &request;
        let commas = pieces.len().saturating_sub(1);
        let bytes_left = pieces.iter().chain([head, tail]).map(Bytes::len).sum::<usize>() + commas;
        Self { request, next_piece: 0, bytes_left }
    }

    fn next_chunk(&mut self) -> Option<Bytes> {
        if self.bytes_left == 0 {
            return None;
        }
        let mut chunk = Vec::with_capacity(self.bytes_left.min(CHUNK_BYTES));
        chunk.extend_from_slice(&std::mem::take(&mut self.request.head));
        while let Some(piece) = self.request.pieces.get(self.next_piece)
            && (chunk.is_empty() || chunk.len() + piece.len() < CHUNK_BYTES)
        {
            chunk.extend((self.next_piece > 0).then_some(b','));
            chunk.extend_from_slice(piece);
            self.next_piece += 1;
        }
        if self.next_piece == self.request.pieces.len() {
            chunk.extend_from_slice(&self.request.tail);
        }
        self.bytes_left -= chunk.len();
        Some(chunk.into())
    }
}

impl http_body::Body for RequestBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.get_mut().next_chunk().map(|chunk| Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.bytes_left == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.bytes_left as u64)
    }
}

#[cfg(test)]
mod tests {
    use rollbook_core::wire::Wire;

    use super::*;

    #[test]
    fn the_chunks_are_the_body_and_have_the_announced_length() {
        let around_a_chunk = [CHUNK_BYTES - 3, 1, CHUNK_BYTES, 3 * CHUNK_BYTES];
        for sizes in [&[][..], &[1], &[4000; 50], &around_a_chunk] {
            let mut request = Outgoing::parse(Wire::Responses, r#"{"model":"m","input":[1],"stream":true}"#).unwrap();
            let pieces = sizes.iter().zip(b'A'..).map(|(size, letter)| Bytes::from(vec![letter; *size]));
            request.pieces = Vec::from_iter(pieces).into();
            let mut body = RequestBody::new(request.clone());
            assert_eq!(http_body::Body::size_hint(&body).exact(), Some(request.body().len() as u64));
            assert!(std::iter::from_fn(|| body.next_chunk()).flatten().eq(request.body()), "{sizes:?}");
        }
    }
}
