//! The lines that one rollout gives a thread, read a batch at a time so that a long file need not be held.

use std::mem::take;

use rollbook_core::error::{IoContext, Result};
use rollbook_core::event::Place;
use rollbook_core::{Flaw, FlawKind};

use super::line::{self, Line};
use super::{Head, document};
use crate::lines::{self, Found, RawLine, Start};
use crate::{At, Derived, SourceFile};

pub(super) struct Piece<'a> {
    /// Lines that have been read, and not yet taken.
    batch: Vec<Line>,
    rest: Option<Cursor<'a>>,
    /// How many of the lines to come are another thread's work.
    pub(super) copied: usize,
    /// The faults in what has been read. Those of a file that only gives history are its own session's to report.
    flaws: Option<Vec<Flaw>>,
}

/// The part of a file that is still to be read.
#[derive(Clone, Copy)]
struct Cursor<'a> {
    file: &'a SourceFile,
    index: u32,
    head: &'a Head,
    batch_bytes: u64,
    /// The lines stop before this ordinal.
    end: Option<u64>,
    next: Start,
    last_ordinal: Option<u64>,
}

impl<'a> Piece<'a> {
    /// A line that is in no file.
    pub(super) fn of(line: Line) -> Self {
        Self { batch: vec![line], rest: None, copied: 0, flaws: None }
    }

    /// The whole of a rollout or, with `end`, the history that it has before that ordinal.
    pub(super) fn open(
        (index, file, head): &'a (u32, &'a SourceFile, Head),
        end: Option<u64>,
        batch_bytes: u64,
    ) -> Result<Self> {
        let rest = Cursor { file, index: *index, head, batch_bytes, end, next: Start::FIRST, last_ordinal: None };
        let (copied, flaws) = if end.is_some() { (usize::MAX, None) } else { (0, Some(Vec::new())) };
        let mut piece = Self { batch: Vec::new(), rest: Some(rest), copied, flaws };
        piece.read()?;
        Ok(piece)
    }

    fn read(&mut self) -> Result<()> {
        if let Some(cursor) = self.rest.take() {
            let mut found = Derived::default();
            (self.batch, self.rest) = cursor.read(&mut found)?;
            self.flaws.iter_mut().for_each(|flaws| flaws.append(&mut found.flaws));
        }
        Ok(())
    }

    /// Its next lines; none at its end.
    pub(super) fn take(&mut self) -> Result<Vec<Line>> {
        while self.batch.is_empty() && self.rest.is_some() {
            self.read()?;
        }
        let copied = self.copied.min(self.batch.len());
        self.batch[..copied].iter_mut().for_each(|line| line.own = false);
        self.copied -= copied;
        Ok(take(&mut self.batch))
    }

    /// Shows `test` the lines that have not been taken, until one passes. What it reads for that is not kept.
    pub(super) fn any(&self, mut test: impl FnMut(&Line) -> bool) -> Result<bool> {
        let mut found = self.batch.iter().any(&mut test);
        let mut rest = self.rest;
        while let Some(cursor) = rest.filter(|_| !found) {
            let batch;
            (batch, rest) = cursor.read(&mut Derived::default())?;
            found = batch.iter().any(&mut test);
        }
        Ok(found)
    }

    pub(super) fn into_flaws(self) -> Vec<Flaw> {
        self.flaws.unwrap_or_default()
    }
}

impl Cursor<'_> {
    /// The next batch, and what is left after it. Faults go to `out`.
    fn read(self, out: &mut Derived) -> Result<(Vec<Line>, Option<Self>)> {
        let Self { file, index, head, next, mut last_ordinal, .. } = self;
        if head.document {
            return Ok((document::read(file, index, out)?, None));
        }
        let mut batch = Vec::new();
        let mut place = Place::new(index, (next.number - 1).max(1));
        let visit = |raw: RawLine<'_>, found: Found<'_>| {
            place.line = raw.number;
            let record = match found {
                Found::Record(record) => record,
                Found::Flaw(kind, message) => {
                    out.flaw(kind, place, message);
                    return true;
                }
            };
            let at = At::of(raw, &record);
            let ordinal = record.number::<u64>("ordinal");
            if let Some((ordinal, last)) = ordinal.zip(last_ordinal).filter(|(ordinal, last)| ordinal <= last) {
                out.flaw(FlawKind::Disorder, place, format!("ordinal {ordinal} comes after ordinal {last}"));
            }
            last_ordinal = ordinal.or(last_ordinal);
            let body = if head.bare { line::unwrapped(raw, &record) } else { line::enveloped(raw, record) };
            if body.is_some() && ordinal.zip(self.end).is_some_and(|(ordinal, end)| ordinal >= end) {
                return false;
            }
            batch.extend(body.map(|body| Line { at, ordinal, own: true, body }));
            true
        };
        let opened = if head.bare { &[] } else { line::OPENED };
        let end = next.offset.saturating_add(self.batch_bytes);
        let content = file.content_from(next.offset);
        let next = content.and_then(|content| lines::stretch(content, index, opened, next, end, visit));
        let rest = next.doing("read", &file.path)?.map(|next| Self { next, last_ordinal, ..self });
        if let Some(error) = file.unpack_error().filter(|_| rest.is_none()) {
            out.flaw(FlawKind::Damage, place, format!("the file cannot be unpacked past this line: {error}"));
        }
        Ok((batch, rest))
    }
}
