//! Stored bytes keep their meaning: old ones in this build, and newer ones as far as it can tell.

use rmpv::Value;
use rollbook_core::build;
use rollbook_trace::event::{Failure, FailureKind, Gap};
use rollbook_trace::{Digest, Error, Seq, Trace};

use crate::support::*;

#[test]
fn event_ids_are_pinned() {
    let written = Written::new(session(&[b"inline".to_vec(), vec![b'x'; 97]]));
    let ids: Vec<_> = written.records.iter().map(|record| format!("{:.16}", record.id.unwrap())).collect();
    assert_eq!(ids, ["4c86c53f4153d002", "9dda2fc7a3827317", "9c26d7775833255f"]);
    assert_eq!(Digest::of(b"").to_string(), "af1349b9f5f9a1a6a0404dea36dcc9499bcb25c9adc112b7cc9a93cae41f3262");
}

#[test]
fn a_newer_format_is_refused_by_name_and_left_alone() {
    let file = [&file_header(2, 0), &Written::new(session(&[])).bytes[16..], b"tail"].concat();
    let home = Home::holding(&file);
    for error in [Trace::open(home.log("s")).unwrap_err(), home.store.resume("s").err().unwrap()] {
        assert!(matches!(error, Error::NewerFormat { found: 2, .. }));
        assert!(error.to_string().ends_with("s.log is in log format 2, and this build reads formats up to 1"));
    }
    assert_eq!(std::fs::read(home.log("s")).unwrap(), file);
}

fn map<const N: usize>(members: [(&str, Value); N]) -> Value {
    Value::Map(members.into_iter().map(|(key, value)| (key.into(), value)).collect())
}

#[test]
fn unknown_fields_and_events_survive_a_bundle_an_import_and_a_resume() {
    let content = noise(0, 400);
    let name = blake3::hash(&content);
    let blob = [name.as_bytes(), &400_u64.to_le_bytes()[..], &zstd::bulk::compress(&content, 1).unwrap()].concat();
    let payload = map([("blob", name.as_bytes()[..].into()), ("len", 400.into())]);
    let events = [
        map([("warned", map([("message", "hello".into()), ("colour", "red".into())]))]),
        map([("dreamt", map([("of", payload)]))]),
        map([("turn_ended", map([("turn", 1.into()), ("outcome", "postponed".into())]))]),
    ];
    let first = Written::new(session(&[]));
    let mut file = first.bytes;
    let mut prev = first.records[0].id.unwrap();
    file.extend([frame(2, &blob), frame(77, b"a kind of frame that may be skipped")].concat());
    let mut added = vec![blob];
    for (seq, event) in (2_u64..).zip(events) {
        let envelope =
            map([("signed", 1.5.into()), ("event", event), ("seq", seq.into()), ("prev", prev.as_bytes()[..].into())]);
        let mut body = Vec::new();
        rmpv::encode::write_value(&mut body, &envelope).unwrap();
        prev = Digest::of(&body);
        file.extend(frame(1, &body));
        added.push(body);
    }

    let home = Home::new();
    let bundle = bundle_of(&Trace::from_bytes("s", file).unwrap());
    home.store.import(&Trace::from_bytes("b", bundle).unwrap()).unwrap();
    let (mut log, trace) = home.store.resume("s").unwrap();
    assert_eq!(
        trace.records()[1].event,
        build!(Event::Warned { thread: None, approval: None, message: "hello".into() })
    );
    assert_eq!(trace.session().unknown_records, [("dreamt".into(), 1), ("turn_ended".into(), 1)].into());
    assert_eq!(append_all(&mut log, [output("more")])[0].seq, Seq(5));

    let again = bundle_of(&Trace::open(home.log("s")).unwrap());
    let bodies: Vec<_> = frames(&again).into_iter().map(|(_, at)| again[at.start + 16..at.end].to_vec()).collect();
    assert_eq!(bodies[1..5], added);
}

#[test]
fn a_later_releases_gap_or_kind_of_failure_costs_no_event() {
    let gaps = Value::Array(vec!["weather".into(), "approvals".into()]);
    let start = map([("id", "s".into()), ("agent", "a".into()), ("version", "9".into()), ("not_recorded", gaps)]);
    let error = map([("kind", "eclipse".into()), ("message", "dark".into())]);
    let events = [
        map([("session_started", start)]),
        map([("thread_started", map([]))]),
        map([("turn_started", map([("thread", 2.into())]))]),
        map([("turn_ended", map([("turn", 3.into()), ("outcome", "failed".into()), ("error", error)]))]),
    ];
    let mut file = file_header(1, 0);
    let mut prev = Value::Nil;
    for (seq, event) in (1_u64..).zip(events) {
        let mut body = Vec::new();
        rmpv::encode::write_value(&mut body, &map([("seq", seq.into()), ("prev", prev), ("event", event)])).unwrap();
        prev = Digest::of(&body).as_bytes()[..].into();
        file.extend(frame(1, &body));
    }
    let trace = Trace::from_bytes("s", file).unwrap();
    let session = trace.session();
    assert_eq!((session.id.as_str(), &session.not_recorded[..]), ("s", &[Gap::Approvals][..]));
    assert_eq!(session.root_turns().next().unwrap().error, Some(Failure::new(FailureKind::Other, "dark")));
    assert!(trace.flaws().is_empty() && session.unknown_records.is_empty());
    // In JSON, which people write, the same word is a typo.
    assert!(serde_json::from_str::<Failure>(r#"{"kind": "eclipse", "message": ""}"#).is_err());
}
