//! The importers. They are told apart by content, so their targets differ only in seeds and dictionary.

use std::path::Path;

use rollbook_trace::resume::{Homes, repair};
use rollbook_trace::{Source, Trace};

use super::{choices, session};

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xB5, 0x2F, 0xFD];

/// The input is a folder: each line `==> path` starts another file.
pub(super) fn folder(input: &[u8]) -> bool {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join("in");
    for (name, content) in files(input) {
        let path = folder.join(name);
        // One path may be both a file and a folder, and then the later one is left out.
        let _ =
            std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(&path, stored(name, content)));
    }
    let Ok((sources, _)) = Source::find(&[&folder]) else { return false };
    let mut rng = choices(input);
    let mut has_request = false;
    for source in &sources {
        let Ok(trace) = source.read() else { continue };
        has_request |= !trace.session().inferences.is_empty();
        let report = session::examine(&trace);
        // Each of these reads the files again, so an input gets only one.
        match rng.u8(..5) {
            0 => {
                let state = source.read_state().unwrap();
                assert_eq!((state.session(), state.flaws()), (trace.session(), trace.flaws()));
            }
            1 => same_when_stored(&trace, &scratch.path().join("copy.rollbook")),
            2 => {
                let homes = Homes { home: scratch.path().into(), cwd: scratch.path().into(), variable: |_| None };
                let _ = repair(source, &homes, |url| Ok(url.into()));
            }
            _ => {
                let window = rng.u64(1..16) + trace.records().len() as u64 / 100;
                assert_eq!(source.check(window).unwrap(), report, "window {window}");
            }
        }
    }
    has_request
}

fn same_when_stored(trace: &Trace, bundle: &Path) {
    if !trace.files().is_empty() {
        trace.export_bundle(bundle).unwrap();
        assert_eq!(Trace::open(bundle).unwrap().records(), trace.records());
    }
}

fn files(input: &[u8]) -> Vec<(&str, Vec<u8>)> {
    let mut files = vec![("session.jsonl", Vec::new())];
    for line in input.split_inclusive(|byte| *byte == b'\n') {
        let name = line.strip_prefix(b"==> ").and_then(|name| std::str::from_utf8(name).ok()).map(str::trim);
        match name.filter(|name| name.split('/').all(|part| !matches!(part, "" | "." | ".."))) {
            Some(name) => files.push((name, Vec::new())),
            None => files.last_mut().unwrap().1.extend(line),
        }
    }
    files.retain(|(_, content)| !content.is_empty());
    files
}

/// A `.zst` file is given plain, unless it is compressed already. In a shard of payloads, a line is `id body`.
fn stored(name: &str, mut content: Vec<u8>) -> Vec<u8> {
    if !name.ends_with(".zst") || content.starts_with(&ZSTD_MAGIC) {
        return content;
    }
    if name.contains("payloads/") {
        let record = |line: &[u8]| match memchr::memchr(b' ', line).map(|at| (&line[..at], &line[at + 1..])) {
            Some((id, body)) => {
                [&(id.len() as u16).to_le_bytes()[..], &(body.len() as u64).to_le_bytes(), id, body].concat()
            }
            None => line.to_vec(),
        };
        content = content.split(|byte| *byte == b'\n').flat_map(record).collect();
    }
    zstd::bulk::compress(&content, 1).unwrap()
}
