//! The lines that one rollout gives a thread, read a batch at a time so that a long file need not be held.

use std::mem::take;
use std::sync::Arc;

use rollbook_core::error::{IoContext, Result};
use rollbook_core::event::Place;
use rollbook_core::{Flaw, FlawKind};

use super::document;
use super::head::Head;
use super::line::{self, Body, Line};
use crate::derived::Derived;
use crate::file::SourceFile;
use crate::lines::{self, Found, RawLine, Start};

/// A rollout, with its index among the session's files.
pub(super) type Member<'a> = (u32, &'a SourceFile, Arc<Head>);

pub(super) struct Segment<'a> {
    /// Lines that have been read, and not yet taken.
    batch: Vec<Line>,
    rest: Option<Unread<'a>>,
    /// How many of the lines to come are another thread's work.
    pub(super) copied: usize,
    /// The faults in what has been read. `None` for a file that only gives history, whose own session reports them.
    flaws: Option<Vec<Flaw>>,
}

/// The part of a file that is still to be read.
#[derive(Clone, Copy)]
struct Unread<'a> {
    file: &'a SourceFile,
    index: u32,
    head: &'a Head,
    batch_bytes: u64,
    /// The lines stop before this ordinal.
    end: Option<u64>,
    next: Start,
    last_ordinal: Option<u64>,
}

impl<'a> Segment<'a> {
    /// A line that is in no file.
    pub(super) fn of(line: Line) -> Self {
        Self { batch: vec![line], rest: None, copied: 0, flaws: None }
    }

    /// The whole of a rollout or, with `end`, the history that it has before that ordinal.
    pub(super) fn open((index, file, head): &'a Member<'a>, end: Option<u64>, batch_bytes: u64) -> Result<Self> {
        let rest = Unread { file, index: *index, head, batch_bytes, end, next: Start::FIRST, last_ordinal: None };
        let (copied, flaws) = if end.is_some() { (usize::MAX, None) } else { (0, Some(Vec::new())) };
        let mut segment = Self { batch: Vec::new(), rest: Some(rest), copied, flaws };
        segment.read()?;
        Ok(segment)
    }

    fn read(&mut self) -> Result<()> {
        if let Some(unread) = self.rest.take() {
            let mut found = Derived::default();
            (self.batch, self.rest) = unread.read(&mut found)?;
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
        self.batch[..copied].iter_mut().for_each(|line| line.is_own = false);
        self.copied -= copied;
        Ok(take(&mut self.batch))
    }

    /// Shows `test` the lines that have not been taken, until one passes. Lines that it reads for this are not kept.
    pub(super) fn any(&self, mut test: impl FnMut(&Line) -> bool) -> Result<bool> {
        let mut found = self.batch.iter().any(&mut test);
        let mut rest = self.rest;
        while let Some(unread) = rest.filter(|_| !found) {
            let batch;
            (batch, rest) = unread.read(&mut Derived::default())?;
            found = batch.iter().any(&mut test);
        }
        Ok(found)
    }

    pub(super) fn into_flaws(self) -> Vec<Flaw> {
        self.flaws.unwrap_or_default()
    }
}

impl Unread<'_> {
    /// The next batch, and what is left after it. Faults go to `out`.
    fn read(self, out: &mut Derived) -> Result<(Vec<Line>, Option<Self>)> {
        let Self { file, index, head, next, mut last_ordinal, .. } = self;
        if head.is_document {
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
            let at = raw.at(&record);
            let ordinal = record.number::<u64>("ordinal");
            if let Some((ordinal, last)) = ordinal.zip(last_ordinal).filter(|(ordinal, last)| ordinal <= last) {
                out.flaw(FlawKind::Disorder, place, format!("ordinal {ordinal} comes after ordinal {last}"));
            }
            last_ordinal = ordinal.or(last_ordinal);
            let body = if head.is_bare { line::unwrapped(raw, &record) } else { line::enveloped(raw, record) };
            if body.is_some() && ordinal.zip(self.end).is_some_and(|(ordinal, end)| ordinal >= end) {
                return false;
            }
            // A fork's provider and instructions are those of its own first line.
            let body = body.filter(|body| self.end.is_none() || !matches!(body, Body::Meta { .. }));
            batch.extend(body.map(|body| Line { at, ordinal, is_own: true, body }));
            true
        };
        let opened = if head.is_bare { &[] } else { line::OPENED };
        let end = next.offset.saturating_add(self.batch_bytes);
        let content = file.content_from(next.offset);
        let next = content.and_then(|content| lines::read_range(content, index, opened, next, end, visit));
        let rest = next.doing("read", &file.path)?.map(|next| Self { next, last_ordinal, ..self });
        if rest.is_none() {
            lines::report_unpack_error(file, place, out);
        }
        Ok((batch, rest))
    }
}
