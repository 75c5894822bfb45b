//! The file that says what each private copy is a copy of. It has a line for each, so that a shell can read it.

use std::io;
use std::path::{Path, PathBuf};

use rollbook_core::os;

use super::INDEX;
use crate::workspace::Kind;
use crate::{Seq, Timestamp};

pub(super) struct Index {
    /// The working folder.
    pub(super) root: PathBuf,
    pub(super) rows: Vec<Row>,
}

pub(super) struct Row {
    /// The name of the copy.
    pub(super) number: u64,
    pub(super) from: Seq,
    pub(super) since: Option<Timestamp>,
    pub(super) mode: u16,
    pub(super) kind: Kind,
    pub(super) path: PathBuf,
}

impl Index {
    /// A line that a crash has cut short is skipped. No copy was made for it.
    pub(super) fn read(folder: &Path) -> io::Result<Self> {
        let text = std::fs::read(folder.join(INDEX))?;
        let mut lines = text.split_inclusive(|byte| *byte == b'\n').filter_map(|line| line.strip_suffix(b"\n"));
        let root = unescape(lines.next().ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(Self { root, rows: lines.filter_map(Row::parse).collect() })
    }
}

pub(super) fn heading(root: &Path) -> Vec<u8> {
    [escape(root), b"\n".into()].concat()
}

impl Row {
    pub(super) fn line(&self) -> Vec<u8> {
        let Self { number, from, since, mode, kind, path } = self;
        let since = since.map_or("-".into(), |since| since.0.to_string());
        [format!("{number} {from} {since} {mode:o} {kind} ./").into_bytes(), escape(path), b"\n".into()].concat()
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let mut word = || str::from_utf8(fields.next()?).ok();
        Some(Self {
            number: word()?.parse().ok()?,
            from: Seq(word()?.parse().ok()?),
            since: word()?.parse().ok().map(Timestamp),
            mode: u16::from_str_radix(word()?, 8).ok()?,
            kind: if word()? == Kind::Link.as_str() { Kind::Link } else { Kind::File },
            path: unescape(fields.next()?.strip_prefix(b"./")?),
        })
    }
}

/// Replaces each line break with a zero byte, which no path contains.
fn escape(path: &Path) -> Vec<u8> {
    os::portable_bytes(path).iter().map(|byte| if *byte == b'\n' { 0 } else { *byte }).collect()
}

fn unescape(text: &[u8]) -> PathBuf {
    os::name_from(Vec::from_iter(text.iter().map(|byte| if *byte == 0 { b'\n' } else { *byte }))).into()
}
