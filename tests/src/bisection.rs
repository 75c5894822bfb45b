//! Seeded searches for a planted step, for the tests and the benchmark of `bisect`.

use rollbook_replay::bisect::{Conclusion, Probe, Search, Verdict};

/// The default of `--max-reruns`.
pub const MAX_RERUNS: u32 = 60;

/// A kind of session. The search is told only its number of steps.
#[derive(Debug, Clone, Copy)]
pub struct Planted {
    /// How many steps it has.
    pub steps: usize,
    /// The index of the step that dooms it; by default, any.
    pub culprit: Option<usize>,
    /// How often a rerun passes from that step or an earlier one, and from a later one. If they are equal, no step is
    /// to blame.
    pub rates: [f64; 2],
}

/// How a number of searches went.
#[derive(Debug, Clone, Copy, Default)]
pub struct Score {
    /// How many named the planted step.
    pub right: u32,
    /// How many named another, or any where there was none.
    pub wrong: u32,
    /// The reruns of all.
    pub reruns: u32,
}

impl Planted {
    /// Draws a culprit, and gives it with a function that draws the verdict of a trial.
    pub fn draw(self, seed: u64) -> (usize, impl FnMut(Probe) -> bool) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let culprit = self.culprit.unwrap_or_else(|| rng.usize(..self.steps));
        (culprit, move |probe| rng.f64() < self.rates[usize::from(probe > Probe::Step(culprit))])
    }

    /// Searches the sessions with the seeds from 0 up to `sessions`.
    pub fn search(self, sessions: u64) -> Score {
        let mut score = Score::default();
        for seed in 0..sessions {
            let (culprit, mut passes) = self.draw(seed);
            let mut search = Search::new(self.steps);
            while let Some(probe) = search.next(MAX_RERUNS) {
                search.record(probe, if passes(probe) { Verdict::Passed } else { Verdict::Failed });
            }
            match search.conclusion() {
                Conclusion::Culprit(step, _) if step == culprit && self.rates[0] > self.rates[1] => score.right += 1,
                Conclusion::Culprit(..) => score.wrong += 1,
                _ => {}
            }
            score.reruns += search.total().trials();
        }
        score
    }
}
