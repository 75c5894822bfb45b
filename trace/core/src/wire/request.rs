//! Cutting a request into pieces, storing it as copy-runs, and putting it together again.

use std::collections::HashMap;

use bytes::Bytes;

use super::{Request, Run, Wire};
use crate::json::{self, Object};
use crate::{InferenceId, Payload, payload};

/// No request has more pieces. Copy-runs could otherwise double a request's size with each few bytes of a log.
const MAX_PIECES: usize = 1 << 22;

impl Run {
    /// The runs for a request that keeps the first `kept` pieces of `base` and goes on with `rest`.
    ///
    /// The runs depend only on the resulting pieces, so `kept` may be any length that is known to be unchanged.
    pub fn between(base: &[Payload], kept: usize, rest: Vec<Payload>) -> Vec<Self> {
        let kept = kept.min(base.len());
        let same = base[kept..].iter().zip(&rest).take_while(|(old, new)| old == new).count();
        let kept = kept + same;
        let mut runs = Vec::from_iter((kept > 0).then_some(Self::Copy { start: 0, count: kept as u32 }));
        let later: HashMap<&Payload, usize> =
            base.iter().enumerate().skip(kept).rev().map(|(at, piece)| (piece, at)).collect();
        for piece in rest.into_iter().skip(same) {
            match runs.last_mut() {
                Some(Self::Copy { start, count }) if base.get((*start + *count) as usize) == Some(&piece) => {
                    *count += 1
                }
                _ => runs.push(match later.get(&piece) {
                    Some(at) => Self::Copy { start: *at as u32, count: 1 },
                    None => Self::New(piece),
                }),
            }
        }
        runs
    }
}

impl Request {
    /// A request whose pieces are the elements of `wire`'s conversation, inside its envelope.
    pub fn new(wire: Wire, (head, tail): (Payload, Payload), base: Option<InferenceId>, pieces: Vec<Run>) -> Self {
        Self { wire: Some(wire), base, head, pieces, separator: ",".into(), tail, route: None }
    }

    /// Cuts a whole body at its items, or by content if it has no known shape, and stores it against `base`.
    pub fn split(wire: Option<Wire>, body: &Bytes, base: Option<(InferenceId, &[Payload])>) -> Self {
        let (mut request, pieces) = wire.and_then(|wire| Self::split_at_items(wire, body)).unwrap_or_else(|| {
            let empty = Self::new(Wire::Responses, Default::default(), None, Vec::new());
            (Self { wire: None, separator: String::new(), ..empty }, payload::chunked(body))
        });
        request.base = base.map(|(inference, _)| inference);
        request.pieces = Run::between(base.map_or(&[], |(_, pieces)| pieces), 0, pieces);
        request
    }

    fn split_at_items(wire: Wire, body: &Bytes) -> Option<(Self, Vec<Payload>)> {
        let range = |element: json::Raw<'_>| {
            let start = json::offset_in(body, element);
            start..start + element.get().len()
        };
        let ranges: Vec<_> = Object::parse(body)?.array(wire.conversation()).into_iter().map(range).collect();
        let mut gaps = ranges.windows(2).map(|pair| &body[pair[0].end..pair[1].start]);
        let separator = gaps.next().unwrap_or(b",");
        if !gaps.all(|gap| gap == separator) {
            return None;
        }
        let head = Payload::new(body[..ranges.first()?.start].to_vec());
        let tail = Payload::new(body[ranges.last()?.end..].to_vec());
        let separator = String::from_utf8(separator.to_vec()).ok()?;
        let request = Self { separator, ..Self::new(wire, (head, tail), None, Vec::new()) };
        Some((request, ranges.into_iter().map(|range| Payload::new(body[range].to_vec())).collect()))
    }

    /// How many pieces at the start it shares with its base.
    pub fn kept(&self) -> usize {
        if let Some(Run::Copy { start: 0, count }) = self.pieces.first() { *count as usize } else { 0 }
    }

    /// How many pieces the request has, if its base has `base` pieces. `None` where [`Request::apply`] would fail.
    pub fn count(&self, base: usize) -> Option<usize> {
        self.pieces.iter().try_fold(0, |sum, run| {
            let more = match *run {
                Run::Copy { start, count } => {
                    Some(count as usize).filter(|_| u64::from(start) + u64::from(count) <= base as u64)?
                }
                Run::New(_) => 1,
            };
            Some(sum + more).filter(|sum| *sum <= MAX_PIECES)
        })
    }

    /// Turns the base request's `pieces` into this one's, and says how many at the start stayed as they were.
    ///
    /// The cost depends on what changed, and not on what was kept. `None` means that a run copies missing pieces.
    pub fn apply(&self, pieces: &mut Vec<Payload>) -> Option<usize> {
        let kept = self.kept();
        let runs = &self.pieces[usize::from(kept > 0)..];
        pieces.get(..kept)?;
        let mut rest = Vec::new();
        for run in runs {
            match run {
                Run::Copy { start, count } => {
                    rest.extend_from_slice(pieces.get(*start as usize..)?.get(..*count as usize)?)
                }
                Run::New(piece) => rest.push(piece.clone()),
            }
            if kept + rest.len() > MAX_PIECES {
                return None;
            }
        }
        pieces.truncate(kept);
        pieces.append(&mut rest);
        Some(kept)
    }
}

/// The bytes of a request with these parts.
pub fn body(head: &[u8], pieces: &[impl AsRef<[u8]>], separator: &str, tail: &[u8]) -> Vec<u8> {
    let len: usize = pieces.iter().map(|piece| piece.as_ref().len() + separator.len()).sum();
    let mut body = Vec::with_capacity(head.len() + len + tail.len());
    body.extend_from_slice(head);
    for (at, piece) in pieces.iter().enumerate() {
        if at > 0 {
            body.extend_from_slice(separator.as_bytes());
        }
        body.extend_from_slice(piece.as_ref());
    }
    body.extend_from_slice(tail);
    body
}
