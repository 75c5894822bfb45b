//! The line that each event came from, in about a byte an event.

use rollbook_core::build;

use crate::Seq;
use crate::event::Place;

/// An anchor is stored at least this often, which bounds the steps that a lookup adds up.
const MAX_STEPS: usize = 1024;

#[derive(Default)]
pub(crate) struct Places {
    /// For each event, the distance from the previous event's line to its own.
    steps: Vec<i8>,
    /// The events whose places are given in full, by their positions in `steps`.
    anchors: Vec<(usize, Option<Place>)>,
    last: Option<Place>,
}

impl Places {
    /// Adds the place of the next event. Events are numbered from 1, with no gap.
    pub(super) fn push(&mut self, place: Option<Place>) {
        let step = std::mem::replace(&mut self.last, place)
            .zip(place)
            .filter(|(last, place)| last.file == place.file && !self.steps.len().is_multiple_of(MAX_STEPS))
            .and_then(|(last, place)| i8::try_from(place.line.checked_signed_diff(last.line)?).ok());
        if step.is_none() {
            self.anchors.push((self.steps.len(), place));
        }
        self.steps.push(step.unwrap_or(0));
    }

    pub(super) fn get(&self, seq: Seq) -> Option<Place> {
        let at = usize::try_from(seq.0).ok()?.checked_sub(1)?;
        let (from, anchor) = *self.anchors[..self.anchors.partition_point(|(from, _)| *from <= at)].last()?;
        let distance = self.steps.get(from..=at)?.iter().map(|step| i64::from(*step)).sum();
        Some(build!(Place { line: anchor?.line.checked_add_signed(distance)?, ..anchor? }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_place_comes_back_across_jumps_files_and_long_runs() {
        let place = |at: u64| match at {
            0..3000 => Some(Place::new(0, 5 + at / 2 - at % 3)),
            _ => (!at.is_multiple_of(50)).then_some(Place::new((at / 7 % 2) as u32, at * at % 300)),
        };
        let mut places = Places::default();
        (0..4000).for_each(|at| places.push(place(at)));
        (0..4000).for_each(|at| assert_eq!(places.get(Seq(at + 1)), place(at), "{at}"));
        assert_eq!([places.get(Seq(0)), places.get(Seq(4001))], [None; 2]);
    }
}
