//! A bundle is a whole session in one file, and the same session always gives the same one.

use rollbook_trace::{Error, FlawKind, Seq, Trace};

use crate::support::*;

#[test]
fn one_session_gives_one_bundle_wherever_it_has_been() {
    let outputs = [noise(0, 300 << 10), noise(1, 500), noise(1, 500), b"short".to_vec()];
    let home = Home::new();
    let bundle = bundle_of(&home.write("s", &outputs));
    drop(home);

    let trace = Trace::from_bytes("b", bundle.clone()).unwrap();
    let read: Vec<_> = trace.records()[1..].iter().map(|record| output_of(&trace, record).unwrap()).collect();
    assert!(read == outputs && trace.flaws().is_empty());

    let other = Home::new();
    other.store.import(&trace).unwrap();
    let unshared = Written::new(session(&outputs));
    let longer = Written::new(session(&[&outputs[..], &[noise(2, 500)]].concat()));
    let torn = Trace::from_bytes("s", longer.bytes[..longer.bytes.len() - 1].to_vec()).unwrap();
    for same in [trace, Trace::open(other.log("s")).unwrap(), unshared.trace(), torn, longer.trace().until(Seq(5))] {
        assert!(bundle_of(&same) == bundle, "{same:?}");
    }
}

#[test]
fn a_bundle_holds_what_was_read_while_the_log_grows() {
    let home = Home::new();
    let trace = home.write("s", &[noise(0, 500)]);
    let before = bundle_of(&trace);
    append_all(&mut home.store.resume("s").unwrap().0, [output(noise(1, 300 << 10))]);
    assert!(bundle_of(&trace) == before);
}

#[test]
fn a_bundle_that_is_cut_or_added_to_is_damaged() {
    let written = Written::new(session(&[noise(0, 200), noise(1, 5)]));
    let bundle = bundle_of(&written.trace());
    let cuts = (written.ends[0]..bundle.len()).map(|cut| bundle[..cut].to_vec());
    let longer = Written::new(session(&[noise(0, 200), noise(1, 5), noise(2, 5)]));
    let additions = [&[0][..], &[0; 600], &bundle, &longer.bytes[written.bytes.len()..]];
    for file in cuts.chain(additions.map(|more| [&bundle, more].concat())) {
        let trace = Trace::from_bytes("b", file.clone()).unwrap();
        let kinds: Vec<_> = trace.flaws().iter().map(|flaw| flaw.kind).collect();
        assert_eq!(kinds, [FlawKind::Damage], "{} bytes", file.len());
        assert!(written.records.starts_with(trace.records()));
    }
}

#[test]
fn a_bundle_cannot_name_the_blobs_of_the_store_it_is_put_in() {
    let home = Home::new();
    let last = home.write("s", &[noise(0, 300 << 10)]).records()[1].id.unwrap();
    let log = std::fs::read(home.log("s")).unwrap();
    let path = home.store.home().join("sessions/b.rollbook");
    std::fs::write(&path, [&file_header(1, 1), &log[16..], &frame(4, last.as_bytes())].concat()).unwrap();

    let trace = Trace::open(&path).unwrap();
    assert!(matches!(output_of(&trace, &trace.records()[1]), Err(Error::MissingContent { .. })));
    assert!(trace.export_bundle(home.folder.path().join("out")).is_err());
}

#[test]
#[cfg(unix)]
fn an_export_replaces_neither_its_source_nor_what_is_no_file() {
    let home = Home::new();
    let trace = home.write("s", &[]);
    let log = std::fs::read(home.log("s")).unwrap();
    let link = home.folder.path().join("link");
    std::os::unix::fs::symlink(home.folder.path(), &link).unwrap();
    for (path, reason) in [
        (home.store.home().join("sessions/../sessions/s.log"), "an input of this command"),
        (link.clone(), "not a regular file"),
        (home.folder.path().join("absent/s.rollbook"), "absent/s.rollbook"),
    ] {
        let error = trace.export_bundle(path).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
    assert!(std::fs::read(home.log("s")).unwrap() == log && link.is_symlink());
}
