//! Requests: cutting them into copy-runs, reading their items, and encoding those again.

use bytes::Bytes;
use rollbook_core::wire::{self, Request, Run, Wire};
use rollbook_trace::event::{Item, Origin};
use rollbook_trace::{InferenceId, Payload, Seq};

use super::{WIRES, assert_json, choices};

/// Each line of the input is a request's body, which is stored against the one before it, or a list of copy-runs.
pub(super) fn chain(input: &[u8]) -> bool {
    let mut rng = choices(input);
    let mut has_items = false;
    for wire in WIRES {
        let mut pieces = Vec::new();
        // Each list of runs can multiply the pieces, up to a limit that takes too long to reach here.
        for line in input.split(|byte| *byte == b'\n').take(4) {
            let base = pieces.clone();
            let mut request = Request::split(Some(wire), &line.to_vec().into(), Some((InferenceId(Seq(1)), &base)));
            if let Ok(runs) = serde_json::from_slice(line) {
                request.pieces = runs;
                assert_applies(&request, &base);
                continue;
            }
            let kept = request.apply(&mut pieces).unwrap();
            let held: Vec<Bytes> = pieces.iter().map(|piece| piece.bytes().unwrap().clone()).collect();
            let head = request.head.bytes().unwrap();
            let tail = request.tail.bytes().unwrap();
            assert!(wire::body(head, &held, &request.separator, tail) == line, "the body came back changed");
            let known = rng.usize(..=kept);
            assert_eq!(Run::between(&base, known, pieces[known..].to_vec()), request.pieces);

            if request.wire.is_some() {
                let _ = wire.refusal(&held);
                let carried = held.iter().flat_map(|piece| wire.items(piece)).inspect(|item| assert_json(item));
                let items: Vec<_> = carried.filter_map(|json| Item::from_json(Origin::Carried, json)).collect();
                has_items |= !items.is_empty();
                assert_encodes(WIRES[rng.usize(..WIRES.len())], &items, rng.usize(..=items.len()));
            }
        }
    }
    has_items
}

/// Runs give what they say, or else change nothing.
fn assert_applies(request: &Request, base: &[Payload]) {
    let plainly = |run: &Run| match run {
        Run::Copy { start, count } => base.get(*start as usize..*start as usize + *count as usize).map(<[_]>::to_vec),
        Run::New(piece) => Some(vec![piece.clone()]),
        other => panic!("{other:?} needs a model here"),
    };
    let expected = request.pieces.iter().map(plainly).collect::<Option<Vec<_>>>().map(|runs| runs.concat());
    let mut pieces = base.to_vec();
    assert_eq!(request.apply(&mut pieces).is_some(), expected.is_some());
    assert_eq!(pieces, expected.as_deref().unwrap_or(base));
}

/// Encoding `items` in two steps gives what one step gives.
fn assert_encodes(wire: Wire, items: &[Item], first: usize) {
    let whole = wire.encode(items);
    let mut stepwise = wire.encode(&items[..first]);
    whole.iter().for_each(|piece| assert_json(piece.bytes().unwrap()));
    let restart = wire.restart(&items[..first]);
    stepwise.truncate(stepwise.len() - wire.encode(&items[restart..first]).len());
    stepwise.extend(wire.encode(&items[restart..]));
    assert_eq!(stepwise, whole, "{wire}, after {first} items");
}
