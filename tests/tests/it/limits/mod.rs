//! The limits of docs/reference/limits.md, each tried on a process whose memory and processor time are capped.

mod bombs;
mod nesting;
mod sizes;

use std::io::{Seek, SeekFrom, Write};

use rollbook_tests::Rollout;

use crate::support::{Place, Ran};

const MIB: usize = 1 << 20;

/// Every command that reads a session. Each ends with where the session goes.
const READERS: [&str; 15] = [
    "check",
    "show --full",
    "stats",
    "context",
    "graph",
    "replay",
    "list",
    "diff SESSION",
    "view -o page.html",
    "export -o copy.rollbook",
    "export --redact -o copy.rollbook",
    "export --format jsonl -o copy.jsonl",
    "export --format atif -o copy.json",
    "export --format otlp --content -o copy.otlp",
    "import",
];

/// It ended by its own will: not by a panic, a full stack, a failed allocation or the cap on time.
#[track_caller]
fn survived(what: &str, ran: Ran) -> Ran {
    let is_orderly = matches!(ran.status, Some(0..=2)) && !ran.stderr.contains("panicked");
    assert!(is_orderly, "{what} ended with {:?}: {:.600}", ran.status, ran.stderr);
    ran
}

/// Runs every reader on `session`, and gives what `check` did.
#[track_caller]
fn read_with_each(place: &Place, session: &str) -> Ran {
    let lines = READERS.map(|command| format!("{} {session}", command.replace("SESSION", session)));
    let [check, ..] = lines.map(|line| survived(&line, place.run(&Vec::from_iter(line.split(' ')))));
    check
}

/// What the model was told in the last request.
fn told(place: &Place) -> Ran {
    place.run(&["context", "last", "--json"]).exits(0)
}

/// Writes `head`, then zeros that take no space, then `tail`.
fn write_with_hole(place: &Place, name: &str, head: &[u8], hole: usize, tail: &[u8]) {
    place.write(name, head);
    let mut file = std::fs::OpenOptions::new().write(true).open(place.project().join(name)).unwrap();
    file.set_len((head.len() + hole) as u64).and_then(|()| file.seek(SeekFrom::End(0))).unwrap();
    file.write_all(tail).unwrap();
}

fn packed(plain: &[u8]) -> Vec<u8> {
    zstd::encode_all(plain, 1).unwrap()
}

/// zstd frames of some dozen bytes for each MiB of `byte`.
fn zstd_bomb(byte: u8, mebibytes: usize) -> Vec<u8> {
    packed(&vec![byte; MIB]).repeat(mebibytes)
}

fn rollout() -> String {
    let mut rollout = Rollout::new(1, "m", "Be brief.", "Go.");
    rollout.step("Look.", "ls", 0, "a\n");
    rollout.answer("Done.")
}

/// A frame of the log format, with checksums that hold.
fn frame(kind: u8, body: &[u8]) -> Vec<u8> {
    let checksum = |bytes: &[u8]| {
        let mut crc = flate2::Crc::new();
        crc.update(bytes);
        crc.sum().to_le_bytes()
    };
    let header = [&[0xF7, 0xB0, kind, 0][..], &(body.len() as u32).to_le_bytes(), &checksum(body)].concat();
    [&header[..], &checksum(&header), body].concat()
}

/// A log or bundle with the body of each frame put through `change`.
fn reframed(file: &[u8], mut change: impl FnMut(u8, &mut Vec<u8>)) -> Vec<u8> {
    let mut out = file[..16].to_vec();
    let mut rest = &file[16..];
    while !rest.is_empty() {
        let end = 16 + u32::from_le_bytes(rest[4..8].try_into().unwrap()) as usize;
        let mut body = rest[16..end].to_vec();
        change(rest[2], &mut body);
        out.extend(frame(rest[2], &body));
        rest = &rest[end..];
    }
    out
}
