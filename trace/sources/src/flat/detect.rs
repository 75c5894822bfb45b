//! Recognising flat JSON Lines by their first line. Each file is one session.

use std::io::Read;

use rollbook_core::error::{IoContext, Result};

use crate::copies::SkippedCopies;
use crate::detect::{Candidate, Detect, SessionFiles};
use crate::file::SourceFile;
use crate::lines::{self, Found};
use crate::tie::Tie;

/// The first line must end within this many bytes.
const HEAD_BYTES: u64 = 1 << 20;

pub(super) struct Head {
    id: String,
}

impl Detect for Head {
    fn recognise(file: &SourceFile, start: &[u8]) -> Result<Option<Self>> {
        let first_line = start.trim_ascii_start().split(|byte| *byte == b'\n').next().unwrap_or_default();
        let has = |text: &str| lines::mentions(first_line, text);
        if !lines::mentions(start, r#""session_started""#) {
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
                // A typing mistake in the first line gets its own message when the file is read.
                Found::Flaw(..) => stem.clone().filter(|_| {
                    first_line.starts_with(br#"{"type""#) && has(r#""session_started""#) && has(r#""agent""#)
                }),
            };
            false
        });
        Ok(id.map(|id| Self { id }))
    }

    /// An export is read in place of the stream of events that has its id.
    fn ties(file: &SourceFile, start: &[u8], _: bool) -> Result<Vec<Tie>> {
        let id = Self::recognise(file, start)?.map(|head| head.id);
        Ok(Tie::names([id.filter(|id| uuid::Uuid::try_parse(id).is_ok())]))
    }

    fn group(candidates: Vec<Candidate<Self>>, _: &mut SkippedCopies) -> Vec<SessionFiles> {
        candidates.into_iter().map(|candidate| (candidate.head.id, vec![candidate.file])).collect()
    }
}
