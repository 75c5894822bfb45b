//! Requests come back byte for byte, and a log grows only with what is new in them.

use bytes::Bytes;
use proptest::prelude::*;
use proptest::sample::Index;
use rollbook_core::build;
use rollbook_core::wire::{Request, Run, Wire};
use rollbook_trace::event::Owner;
use rollbook_trace::{Error, InferenceId, Payload, Recorder, Rule, Seq, TurnId, check};
use serde_json::json;

use crate::support::*;

/// Records `bodies`, checks that each reads back, and gives the size of the log.
#[track_caller]
fn stored_size(wire: Option<Wire>, bodies: &[Vec<u8>]) -> u64 {
    let mut recorder = Recorder::in_memory("agent", "model").unwrap();
    let turn = recorder.start_turn("Go.").unwrap();
    let ids: Vec<_> =
        bodies.iter().map(|body| recorder.start_inference_with(turn, wire, body.clone()).unwrap()).collect();
    let trace = recorder.finish().unwrap();
    for (id, body) in ids.into_iter().zip(bodies) {
        assert!(trace.request_body(id).unwrap().as_ref() == Some(body), "{}", String::from_utf8_lossy(body));
    }
    trace.intact_bytes()
}

fn text(seed: usize, len: usize) -> String {
    noise(seed as u64, len).into_iter().map(|byte| char::from(b'a' + byte % 26)).collect()
}

#[test]
fn four_times_the_steps_take_about_four_times_the_space() {
    let items: Vec<_> = (0..120).map(|step| format!(r#"{{"content":"{}"}}"#, text(step, 2000))).collect();
    type Shape = fn(&[String]) -> String;
    let shapes: [(&str, Shape); 7] = [
        ("compact", |items| format!(r#"{{"input":[{}]}}"#, items.join(","))),
        ("pretty", |items| format!("{{\r\n  \"input\": [\r\n    {}\r\n  ]\r\n}}\r\n", items.join(",\r\n    "))),
        ("an id at the front", |items| format!(r#"{{"id":{},"input":[{}]}}"#, items.len(), items.join(","))),
        ("a changing first item", |items| format!(r#"{{"input":[{},{}]}}"#, items.len(), items.join(","))),
        ("a sliding window", |items| format!(r#"{{"input":[{}]}}"#, items[items.len() / 3..].join(","))),
        ("uneven spacing", |items| format!(r#"{{"input":[1 ,{}]}}"#, items.join(","))),
        ("an unknown shape", |items| format!("request {}\n{}\nend", items.len(), items.join("\n"))),
    ];
    for (name, shape) in shapes {
        let bodies: Vec<_> = (1..=120).map(|steps| shape(&items[..steps]).into_bytes()).collect();
        let [short, long] = [&bodies[..30], &bodies].map(|bodies| stored_size(Some(Wire::Responses), bodies));
        assert!(long < short * 6, "{name}: {short} bytes, then {long}");
        assert!(long < 120 * 2000 * 5, "{name}: {long} bytes");
    }
}

fn bodies() -> impl Strategy<Value = Vec<u8>> {
    let items = || prop::collection::vec((0..6_usize).prop_map(|n| json!({"content": text(n, n * n * 80)})), 0..12);
    let odd =
        [r#"{"input":"text"}"#, r#"{"input":["\ud800", 1e999],"input":[2]}"#, "\u{feff}{\"input\":[1]}", "[]", ""];
    prop_oneof![
        items().prop_map(|items| json!({"input": items, "model": "é"}).to_string().into_bytes()),
        (items(), 0..9).prop_map(|(items, id)| format!(" {:#}\n", json!({"id": id, "input": items})).into_bytes()),
        (items(), any::<Index>()).prop_map(|(items, cut)| {
            let whole = json!({"input": items}).to_string().into_bytes();
            whole[..cut.index(whole.len())].to_vec()
        }),
        (0..3_u64, 0..40_000_usize).prop_map(|(seed, len)| noise(seed, len)),
        prop::sample::select(odd.to_vec()).prop_map(Vec::from),
    ]
}

fn pieces() -> impl Strategy<Value = Vec<Payload>> {
    prop::collection::vec((0..4_u8).prop_map(|byte| Payload::new(vec![byte])), 0..12)
}

fn request(base: Option<u64>, pieces: Vec<Run>) -> Request {
    build!(Request { base: base.map(|seq| InferenceId(Seq(seq))), pieces, ..Request::split(None, &Bytes::new(), None) })
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn any_sequence_of_bodies_reads_back(bodies in prop::collection::vec(bodies(), 1..7), known: bool) {
        stored_size(known.then_some(Wire::Responses), &bodies);
    }

    #[test]
    fn runs_do_not_depend_on_how_much_was_known_to_be_kept(base in pieces(), kept: Index, rest in pieces()) {
        let kept = kept.index(base.len() + 1);
        let whole = [&base[..kept], &rest].concat();
        let runs = Run::between(&base, kept, rest);
        prop_assert_eq!(&runs, &Run::between(&base, 0, whole.clone()));
        let mut pieces = base.clone();
        let same = base.iter().zip(&whole).take_while(|(old, new)| old == new).count();
        prop_assert_eq!((request(None, runs).apply(&mut pieces), pieces), (Some(same), whole));
    }
}

#[test]
fn a_request_that_copies_what_is_not_there_is_an_error() {
    let copy = |start, count| vec![Run::Copy { start, count }];
    let requests = [
        request(None, vec![Run::New("x".into())]),
        request(Some(2), copy(0, 2)),
        request(Some(2), copy(u32::MAX, u32::MAX)),
        request(Some(5), copy(0, 1)),
        request(Some(1), copy(0, 1)),
        request(Some(99), copy(0, 1)),
        request(Some(3), copy(0, 1)),
    ];
    let owner = Owner::Turn(TurnId(Seq(1)));
    let events =
        requests.map(|request| build!(Event::InferenceStarted { owner, attempt: 1, request: Some(request.into()) }));
    let trace = Written::new(session(&[]).chain(events)).trace();
    assert_eq!(trace.request_body(InferenceId(Seq(2))).unwrap().unwrap(), b"x");
    for seq in 3..=8 {
        assert!(matches!(trace.request_body(InferenceId(Seq(seq))), Err(Error::MissingContent { .. })), "{seq}");
    }
    let broken = check(&trace).findings.into_iter().filter(|finding| finding.rule == Rule::RecordIsIntact);
    assert_eq!(Vec::from_iter(broken.map(|finding| finding.event.unwrap().0)), [3, 4, 5, 6, 7]);
}

#[test]
fn a_piece_with_a_wrong_length_is_found_although_its_blob_was_read_before() {
    let piece = Payload::new(vec![b'x'; 200]);
    let name = json!({"blob": rollbook_trace::Digest::of(&[b'x'; 200]), "len": 199});
    let events = [piece, serde_json::from_value(name).unwrap()].map(|piece| {
        let request = Some(request(None, vec![Run::New(piece)]).into());
        build!(Event::InferenceStarted { owner: Owner::Turn(TurnId(Seq(1))), attempt: 1, request })
    });
    let report = check(&Written::new(session(&[]).chain(events)).trace());
    assert!(report.findings.iter().any(|finding| finding.rule == Rule::RecordIsIntact), "{report:?}");
}

#[test]
fn a_request_cannot_double_for_ever() {
    let mut pieces = vec![Payload::default()];
    let doubled = (0..30).take_while(|round| {
        request(None, vec![Run::Copy { start: 0, count: 1 << round }; 2]).apply(&mut pieces).is_some()
    });
    assert_eq!(doubled.count(), 22);
}
