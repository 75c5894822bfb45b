//! One thread's lines, in order across its files, with only as many at hand as looking ahead has needed.

use std::collections::VecDeque;

use rollbook_core::Flaw;
use rollbook_core::error::{Error, Result};

use super::line::{Body, Line};
use super::piece::Piece;

#[derive(Default)]
pub(super) struct Queue<'a> {
    /// Once it has started, this is empty only at the end.
    known: VecDeque<Line>,
    /// Records of unknown types are set aside, so that they never stand between two lines that are read together.
    pub(super) unknown: VecDeque<Line>,
    pieces: VecDeque<Piece<'a>>,
    flaws: Vec<Flaw>,
    /// Why the lines ended early.
    error: Option<Error>,
}

impl<'a> Queue<'a> {
    pub(super) fn of(pieces: Vec<Piece<'a>>) -> Self {
        let mut queue = Self { pieces: pieces.into(), ..Self::default() };
        queue.reach(0);
        queue
    }

    pub(super) fn front(&self) -> Option<&Line> {
        self.known.front()
    }

    pub(super) fn pop(&mut self) -> Option<Line> {
        let line = self.known.pop_front();
        self.reach(0);
        line
    }

    /// What the first line to come is that passes `test`.
    pub(super) fn find(&mut self, mut test: impl FnMut(&Body) -> bool) -> Option<&Body> {
        let mut at = 0;
        while !test(&self.reach(at)?.body) {
            at += 1;
        }
        Some(&self.known[at].body)
    }

    /// The line that is this far ahead.
    fn reach(&mut self, at: usize) -> Option<&Line> {
        while self.known.len() <= at {
            let mut batch = self.pieces.front_mut()?.take().map_err(|error| self.error = Some(error)).ok()?;
            if batch.is_empty() {
                self.flaws.extend(self.pieces.pop_front()?.into_flaws());
            }
            self.unknown.extend(batch.extract_if(.., |line| matches!(line.body, Body::Unknown(_))));
            if self.known.is_empty() {
                // A batch can be a whole file, which a copy would double.
                self.known = batch.into();
            } else {
                self.known.extend(batch);
            }
        }
        self.known.get(at)
    }

    /// Passes over any lines that are left, and gives the faults of the thread's own files.
    pub(super) fn finish(&mut self) -> Result<Vec<Flaw>> {
        while self.pop().is_some() {}
        self.error.take().map_or_else(|| Ok(std::mem::take(&mut self.flaws)), Err)
    }
}
