//! One thread's lines, in order across its files, with only as many in memory as looking ahead has needed.

use std::collections::VecDeque;

use rollbook_core::Flaw;
use rollbook_core::error::{Error, Result};

use super::line::{Body, Line};
use super::segment::Segment;

#[derive(Default)]
pub(super) struct LineQueue<'a> {
    /// The lines that have been read ahead. This is empty only at the end of the thread.
    ahead: VecDeque<Line>,
    /// Records of unknown types are set aside, so that they never stand between two lines that are read together.
    pub(super) unknown: VecDeque<Line>,
    segments: VecDeque<Segment<'a>>,
    flaws: Vec<Flaw>,
    /// Why the lines ended early.
    error: Option<Error>,
}

impl<'a> LineQueue<'a> {
    pub(super) fn of(segments: Vec<Segment<'a>>) -> Self {
        let mut queue = Self { segments: segments.into(), ..Self::default() };
        queue.peek(0);
        queue
    }

    pub(super) fn front(&self) -> Option<&Line> {
        self.ahead.front()
    }

    pub(super) fn pop(&mut self) -> Option<Line> {
        let line = self.ahead.pop_front();
        self.peek(0);
        line
    }

    /// The first line ahead that passes `test`.
    pub(super) fn find(&mut self, mut test: impl FnMut(&Body) -> bool) -> Option<&Body> {
        let mut at = 0;
        while !test(&self.peek(at)?.body) {
            at += 1;
        }
        Some(&self.ahead[at].body)
    }

    /// The line that is this far ahead.
    fn peek(&mut self, at: usize) -> Option<&Line> {
        while self.ahead.len() <= at {
            let mut batch = self.segments.front_mut()?.take().map_err(|error| self.error = Some(error)).ok()?;
            if batch.is_empty() {
                self.flaws.extend(self.segments.pop_front()?.into_flaws());
            }
            self.unknown.extend(batch.extract_if(.., |line| matches!(line.body, Body::Unknown(_))));
            if self.ahead.is_empty() {
                // A batch can be a whole file, which a copy would double.
                self.ahead = batch.into();
            } else {
                self.ahead.extend(batch);
            }
        }
        self.ahead.get(at)
    }

    /// Skips any lines that are left, and returns the faults of the thread's own files.
    pub(super) fn finish(&mut self) -> Result<Vec<Flaw>> {
        while self.pop().is_some() {}
        self.error.take().map_or_else(|| Ok(std::mem::take(&mut self.flaws)), Err)
    }
}
