//! Flat JSON Lines: what `export --format jsonl` writes, and what a program in any language can write for Rollbook.
//!
//! A line is one event, or a short form that stands for several. A mistake costs at most its line, and is reported.

mod reader;
pub mod row;
mod short;

use std::io::Read;
use std::sync::Arc;

use rollbook_core::FlawKind;
use rollbook_core::error::{Error, IoContext, Result};
use rollbook_core::event::Place;

use self::reader::Reader;
use super::lines::{self, Found};
use super::{Candidate, Derived, Format, Group, SkippedCopies, SourceFile};

/// The first line must end within this many bytes.
const HEAD_BYTES: u64 = 1 << 20;

pub(super) struct Flat;

impl Format for Flat {
    /// The session's id.
    type Head = String;

    fn recognise(file: &SourceFile, start: &[u8]) -> Result<Option<String>> {
        let first_line = start.trim_ascii_start().split(|byte| *byte == b'\n').next().unwrap_or_default();
        let has = |text: &str| memchr::memmem::find(first_line, text.as_bytes()).is_some();
        if memchr::memmem::find(start, br#""session_started""#).is_none() {
            return Ok(None);
        }
        let stem = Some(file.stem().to_owned());
        let mut id = None;
        // What cannot be unpacked is reported when the file is read.
        let _ = lines::each(file.content().doing("read", &file.path)?.take(HEAD_BYTES), 0, |_, found| {
            id = match found {
                Found::Record(first) => {
                    let is_start = first.str("type").is_some_and(|kind| kind == "session_started");
                    let is_named = first.get("session").or(first.get("agent")).is_some();
                    first.string("session").or(stem.clone()).filter(|_| is_start && is_named)
                }
                // A slip in a first line that was typed by hand deserves its own message.
                Found::Flaw(..) => stem.clone().filter(|_| {
                    first_line.starts_with(br#"{"type""#) && has(r#""session_started""#) && has(r#""agent""#)
                }),
            };
            false
        });
        Ok(id)
    }

    fn group(candidates: Vec<Candidate<String>>, _: &mut SkippedCopies) -> Vec<Group> {
        candidates.into_iter().map(|candidate| (candidate.head, vec![candidate.file])).collect()
    }

    fn read(_id: &str, files: &[Arc<SourceFile>], out: &mut Derived) -> Result<()> {
        let Some(file) = files.first() else { return Ok(()) };
        // A session that does not name itself has its file's name. Its id may be a later one, from a `forked` line.
        let mut reader = Reader::new(file.stem(), out);
        let mut last = Place::new(0, 1);
        lines::each(file.content().doing("read", &file.path)?, 0, |line, found| {
            last.line = line.number;
            match found {
                Found::Record(record) => return reader.line(line, &record),
                Found::Flaw(kind, message) => reader.out.flaw(kind, last, message),
            }
            !reader.out.records.is_empty()
        })
        .doing("read", &file.path)?;
        reader.finish();
        if let Some(cause) = file.unpack_error() {
            out.flaw(FlawKind::Damage, last, format!("the rest of the file cannot be unpacked: {cause}"));
        }
        match out.flaws.first().filter(|_| out.records.is_empty()) {
            Some(flaw) => Err(Error::NotASession {
                path: file.path.clone(),
                reason: format!("on its first line, {}", flaw.message),
            }),
            None => Ok(()),
        }
    }
}
