//! Damage is reported where it is, costs only the frames that it touches, and is never cut away.

use proptest::prelude::*;
use proptest::sample::Index;
use rollbook_trace::{Error, FlawKind, OwnerGraph, Position, Trace, check};

use crate::support::*;

fn flipped(file: &[u8], bit: usize) -> Vec<u8> {
    let mut file = file.to_vec();
    file[bit / 8] ^= 1 << (bit % 8);
    file
}

#[track_caller]
fn stays_local(written: &Written, outputs: &[Vec<u8>], file: &[u8], bit: usize) {
    let trace = Trace::from_bytes("s", flipped(file, bit)).unwrap();
    let frames = frames(file);
    let hit = frames.iter().find(|(_, extent)| extent.contains(&(bit / 8)));
    let [flaw] = trace.flaws() else { panic!("bit {bit}: {:?}", trace.flaws()) };
    assert_eq!(flaw.kind, FlawKind::Damage, "bit {bit}");
    let start = hit.map_or(0, |(_, extent)| extent.start as u64);
    assert!(matches!(flaw.at, Position::Byte { offset, .. } if offset == start), "bit {bit}: {flaw:?}");

    let events = frames.iter().filter(|(kind, _)| *kind == 1);
    let spared = written.records.iter().zip(events).filter(|(_, frame)| Some(*frame) != hit);
    assert!(trace.records().iter().eq(spared.map(|(record, _)| record)), "bit {bit}");
    for record in trace.records().iter().filter(|record| record.seq.0 > 1) {
        let expected = &outputs[record.seq.0 as usize - 2];
        let lost = hit.is_some_and(|(_, at)| file[at.start + 16..].starts_with(blake3::hash(expected).as_bytes()));
        assert_eq!(output_of(&trace, record).ok().as_ref(), (!lost).then_some(expected), "bit {bit}");
    }
}

#[test]
fn every_bit_of_one_log_and_its_bundle_is_covered() {
    // The zeros cross a sector boundary at the end of the log, as those of a power cut would.
    let outputs = [noise(0, 250), noise(1, 20), vec![0; 96]];
    let written = Written::new(session(&outputs));
    for file in [written.bytes.clone(), bundle_of(&written.trace())] {
        (0..file.len() * 8).for_each(|bit| stays_local(&written, &outputs, &file, bit));
    }
}

#[test]
fn damage_to_a_last_event_that_ends_in_zeros_is_no_power_cut() {
    for len in (97..620).step_by(8) {
        let outputs = [noise(0, len), vec![0; 96]];
        let written = Written::new(session(&outputs));
        stays_local(&written, &outputs, &written.bytes, (written.ends[1] + 20) * 8);
    }
}

#[test]
fn frames_that_an_output_quotes_are_not_taken_for_the_logs_own() {
    let outputs = [quoting_a_log(), noise(0, 5)];
    let written = Written::new(session(&outputs));
    (0..128).for_each(|bit| stays_local(&written, &outputs, &written.bytes, written.ends[0] * 8 + bit));
}

#[test]
fn a_quoted_header_does_not_hide_what_follows_a_wiped_one() {
    let written = Written::new(session(&[frame(2, &[0; 9000])[..16].to_vec(), noise(0, 5)]));
    let mut file = written.bytes.clone();
    file[written.ends[0]..][..16].fill(0xFF);
    assert_eq!(Trace::from_bytes("s", file).unwrap().records().last(), written.records.last());
}

#[test]
fn frames_that_are_removed_repeated_or_swapped_are_reported() {
    let written = Written::new(session(&[noise(0, 5), noise(1, 500), noise(2, 5)]));
    let frames = frames(&written.bytes);
    let kinds = |order: &[usize]| {
        let mut file = file_header(1, 0);
        order.iter().for_each(|at| file.extend(&written.bytes[frames[*at].1.clone()]));
        Trace::from_bytes("s", file).unwrap().flaws().iter().map(|flaw| flaw.kind).collect::<Vec<_>>()
    };
    assert_eq!(kinds(&[0, 1, 2, 3, 4]), []);
    assert_eq!(kinds(&[1, 2, 3, 4]), [FlawKind::Damage]);
    assert_eq!(kinds(&[0, 2, 3, 4]), [FlawKind::Damage]);
    assert_eq!(kinds(&[0, 1, 3, 4]), [FlawKind::Damage]);
    assert_eq!(kinds(&[0, 1, 1, 2, 3, 4]), [FlawKind::Disorder]);
    assert_eq!(kinds(&[0, 2, 3, 1, 4]), [FlawKind::Damage, FlawKind::Disorder]);
}

#[test]
fn a_blob_with_other_content_and_a_right_checksum_is_not_read_or_copied() {
    let written = Written::new(session(&[noise(0, 500)]));
    let (_, blob) = frames(&written.bytes).remove(1);
    let mut body = written.bytes[blob.start + 16..blob.end].to_vec();
    body[300] ^= 1;
    let mut file = written.bytes.clone();
    file.splice(blob, frame(2, &body));

    let trace = Trace::from_bytes("s", file).unwrap();
    assert!(matches!(output_of(&trace, &trace.records()[1]), Err(Error::MissingContent { .. })));
    assert!(check(&trace).findings.iter().any(|finding| finding.message.contains("does not match its hash")));
    assert!(matches!(Home::new().store.import(&trace), Err(Error::MissingContent { .. })));
}

#[test]
fn files_that_hold_no_session_are_named() {
    let home = Home::new();
    let path = home.folder.path().join("wröng.log");
    assert!(Trace::open(&path).unwrap_err().to_string().contains("wröng.log"));
    for content in [&b""[..], b"ROLL", b"hello\n", b"{}\n", &file_header(1, 0), &noise(0, 5000), &[0; 5000]] {
        std::fs::write(&path, content).unwrap();
        let error = Trace::open(&path).unwrap_err();
        assert!(matches!(error, Error::NotASession { .. }) && error.to_string().contains("wröng.log"), "{error}");
    }
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn any_flipped_bit_is_reported_and_nothing_is_built_on_it(outputs in outputs(), bit: Index) {
        let written = Written::new(session(&outputs));
        let bundle = bundle_of(&written.trace());
        stays_local(&written, &outputs, &bundle, bit.index(bundle.len() * 8));
        let bit = bit.index(written.bytes.len() * 8);
        stays_local(&written, &outputs, &written.bytes, bit);

        let damaged = flipped(&written.bytes, bit);
        let home = Home::holding(&damaged);
        let trace = Trace::open(home.log("s")).unwrap();
        let out = home.folder.path().join("out");
        let refusals = [
            home.store.resume("s").err(),
            trace.export_bundle(&out).err(),
            Home::new().store.import(&trace).err(),
        ];
        for refusal in refusals {
            assert!(matches!(refusal, Some(Error::Damaged { .. })), "{refusal:?}");
        }
        prop_assert!(std::fs::read(home.log("s")).unwrap() == damaged && home.tails().is_empty() && !out.exists());
    }

    #[test]
    fn a_wiped_stretch_spares_the_events_outside_it(
        sizes in prop::collection::vec(0..600_usize, 3..9),
        start: Index,
        len in 1..500_usize,
    ) {
        let outputs: Vec<_> = sizes.iter().map(|size| noise(*size as u64, *size)).collect();
        let written = Written::new(session(&outputs));
        let start = written.ends[0] + start.index(written.bytes.len() - written.ends[0]);
        let end = written.bytes.len().min(start + len);
        let mut file = written.bytes.clone();
        file[start..end].iter_mut().for_each(|byte| *byte = !*byte);

        let trace = Trace::from_bytes("s", file).unwrap();
        let events = frames(&written.bytes).into_iter().filter(|(kind, _)| *kind == 1);
        let spared = written.records.iter().zip(events).filter(|(_, (_, at))| at.end <= start || at.start >= end);
        prop_assert!(trace.records().iter().eq(spared.map(|(record, _)| record)));
        prop_assert!(trace.flaws().iter().any(|flaw| flaw.kind == FlawKind::Damage));
    }
}

proptest! {
    #![proptest_config(seeded(1024))]

    /// With its checksum made right, a changed event reaches the decoder, the reducers and the rules.
    #[test]
    fn a_forged_event_breaks_the_chain_and_no_reader(which: Index, at: Index, change in 1..=255_u8) {
        let mut file = crate::recording::BUNDLE.clone();
        let events: Vec<_> = frames(&file).into_iter().filter(|(kind, _)| *kind == 1).collect();
        let extent = which.get(&events).1.clone();
        let mut body = file[extent.start + 16..extent.end].to_vec();
        *at.get_mut(&mut body) ^= change;
        file.splice(extent, frame(1, &body));

        let trace = Trace::from_bytes("s", file).unwrap();
        prop_assert!(!check(&trace).ok);
        let graph = OwnerGraph::of(trace.session());
        prop_assert!(graph.nodes().all(|node| !graph.owners(node).contains(&node)));
        for inference in trace.session().inferences.values() {
            let _ = (trace.sent(inference), trace.request_body(inference.id));
        }
    }
}
