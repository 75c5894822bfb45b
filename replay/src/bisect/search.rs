//! Finding the step at which a pass rate drops, from trials that are noisy and dear. It knows nothing of sessions.
//!
//! A trial from the culprit or an earlier step passes at one rate, and a trial from a later step at a lower one. Neither
//! rate is known, and there may be no culprit: every trial then passes at one rate. The search keeps the exact posterior
//! over the culprit, with the rates summed out on a grid, and tries next where the result says most about the culprit.
//!
//! If the last step is the culprit, all steps pass alike. Only trials of the end, after that step, tell this from
//! there being none. They cost no rerun.

use serde::Serialize;

/// The search stops once it is this sure.
const SURE: f64 = 0.98;
/// It goes on all the same while the probability that there is no culprit is above this. It looks after every trial, so
/// a looser bound would sooner or later be crossed by chance.
const MAX_DOUBT_TO_STOP: f64 = 0.001;
/// When the trials run out, a step is still named if it is this likely, and there being none is at most that likely.
const LIKELY: f64 = 0.7;
const MAX_DOUBT: f64 = 0.02;
/// The probability, before any trial, that there is no culprit.
const PRIOR_OF_NONE: f64 = 0.2;
/// What the first step has beyond an equal share. It sets the course, and only its own trials can pass if it is the one.
const PRIOR_OF_FIRST: f64 = 0.06;
/// The rates before and after the culprit, and that of every step if there is none, each with its weight.
const RATES_BEFORE: [(f64, f64); 10] =
    [(0.1, 1.), (0.2, 1.), (0.3, 1.), (0.4, 1.), (0.5, 1.), (0.6, 1.), (0.7, 1.), (0.8, 1.), (0.9, 1.), (0.99, 2.)];
const RATES_AFTER: [(f64, f64); 6] = [(0.005, 6.), (0.05, 4.), (0.1, 2.), (0.2, 1.), (0.3, 0.5), (0.45, 0.25)];
const EVEN_RATES: [(f64, f64); 12] = [
    (0.005, 4.),
    (0.05, 1.),
    (0.1, 1.),
    (0.2, 1.),
    (0.3, 1.),
    (0.4, 1.),
    (0.5, 1.),
    (0.6, 1.),
    (0.7, 1.),
    (0.8, 1.),
    (0.9, 1.),
    (0.99, 4.),
];
/// It takes this many trials to say that there is no culprit: of the first step if none has passed, and else of all.
const TRIALS_FOR_NONE: u32 = 20;
/// It takes this many trials of the last step to say that all pass.
const TRIALS_FOR_ALL: u32 = 10;
const MAX_TRIALS_OF_END: u32 = 20;

/// Where a trial starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Probe {
    /// At the step with this index, which is taken again.
    Step(usize),
    /// After the last step.
    End,
}

/// What came of a trial.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// It passed.
    Passed,
    /// It failed.
    Failed,
    /// It is no evidence either way.
    Unfinished,
}

/// The trials of one probe.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Tally {
    /// How many passed.
    pub passed: u32,
    /// How many failed.
    pub failed: u32,
    /// How many gave no verdict.
    pub unfinished: u32,
}

impl Tally {
    /// How many gave a verdict.
    pub fn finished(self) -> u32 {
        self.passed + self.failed
    }

    /// How many there were.
    pub fn trials(self) -> u32 {
        self.finished() + self.unfinished
    }

    fn log_likelihood(self, rate: f64) -> f64 {
        f64::from(self.passed) * rate.ln() + f64::from(self.failed) * (1.0 - rate).ln()
    }

    /// The chance that one more trial gives a verdict.
    fn chance_to_finish(self) -> f64 {
        f64::from(self.finished() + 1) / f64::from(self.trials() + 1)
    }
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, one| Self {
            passed: sum.passed + one.passed,
            failed: sum.failed + one.failed,
            unfinished: sum.unfinished + one.unfinished,
        })
    }
}

/// What the trials so far show.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Conclusion {
    /// The step with this index is the culprit, with this probability.
    Culprit(usize, f64),
    /// No trial of a step passed.
    NonePassed,
    /// Every trial of a step passed.
    AllPassed,
    /// Some pass and some fail, wherever they start.
    NoDrop,
    /// There are too few trials. The step with this index is the likeliest, with this probability.
    Undecided(usize, f64),
}

/// The state of a search. The same trials always lead to the same next probe.
#[derive(Debug, Clone)]
pub struct Search {
    steps: Vec<Tally>,
    end: Tally,
}

/// One hypothesis: its probability, and the rates that it expects up to its culprit and after it.
#[derive(Clone, Copy)]
struct Belief {
    probability: f64,
    before: f64,
    after: f64,
}

struct Posterior {
    by_culprit: Vec<Belief>,
    none: Belief,
}

impl Search {
    /// A search among this many steps.
    ///
    /// # Panics
    /// If there are none.
    pub fn new(steps: usize) -> Self {
        assert!(steps > 0, "a search needs a step");
        Self { steps: vec![Tally::default(); steps], end: Tally::default() }
    }

    /// Adds a trial.
    pub fn record(&mut self, probe: Probe, verdict: Verdict) {
        let tally = match probe {
            Probe::Step(step) => &mut self.steps[step],
            Probe::End => &mut self.end,
        };
        match verdict {
            Verdict::Passed => tally.passed += 1,
            Verdict::Failed => tally.failed += 1,
            Verdict::Unfinished => tally.unfinished += 1,
        }
    }

    /// The trials of each step.
    pub fn steps(&self) -> &[Tally] {
        &self.steps
    }

    /// The trials of the end.
    pub fn end(&self) -> Tally {
        self.end
    }

    /// The trials of all steps together.
    pub fn total(&self) -> Tally {
        self.steps.iter().copied().sum()
    }

    /// Whether more trials would change nothing.
    pub fn is_settled(&self) -> bool {
        self.next(u32::MAX).is_none()
    }

    /// What to try next, with at most `max_trials` of steps in all. `None` if the search is over.
    pub fn next(&self, max_trials: u32) -> Option<Probe> {
        let posterior = self.posterior();
        let total = self.total();
        let last = self.steps.len() - 1;
        let none = posterior.none.probability;
        let is_even = none + posterior.by_culprit[last].probability;
        let step = match self.conclude(&posterior) {
            Conclusion::Culprit(_, probability) if probability >= SURE && none <= MAX_DOUBT_TO_STOP => return None,
            Conclusion::NoDrop => return None,
            Conclusion::NonePassed if self.steps[0].failed >= TRIALS_FOR_NONE => return None,
            Conclusion::AllPassed if is_even >= SURE => (self.steps[last].passed < TRIALS_FOR_ALL).then_some(last)?,
            conclusion => {
                let gains = posterior.information_gains();
                let worth = |step: usize| gains[step] * self.steps[step].chance_to_finish();
                let best = (0..=last).max_by(|a, b| worth(*a).total_cmp(&worth(*b)))?;
                let is_mixed = matches!(conclusion, Conclusion::Culprit(..) | Conclusion::Undecided(..));
                let may_try_end = is_mixed && total.finished() > 0 && self.end.trials() < MAX_TRIALS_OF_END;
                if may_try_end && is_even > 0.5 && gains[last + 1] > worth(best) / 2.0 {
                    return Some(Probe::End);
                }
                best
            }
        };
        (total.trials() < max_trials).then_some(Probe::Step(step))
    }

    /// What the trials so far show.
    pub fn conclusion(&self) -> Conclusion {
        self.conclude(&self.posterior())
    }

    /// The index of the likeliest culprit, with its probability.
    pub fn likeliest(&self) -> (usize, f64) {
        self.posterior().likeliest()
    }

    fn conclude(&self, posterior: &Posterior) -> Conclusion {
        let (step, probability) = posterior.likeliest();
        let none = posterior.none.probability;
        match self.total() {
            Tally { passed: 0, failed: 1.., .. } => Conclusion::NonePassed,
            Tally { passed: 1.., failed: 0, .. } => Conclusion::AllPassed,
            _ if probability >= LIKELY && none <= MAX_DOUBT && self.steps[step].passed > 0 => {
                Conclusion::Culprit(step, probability)
            }
            total if none >= SURE && total.finished() >= TRIALS_FOR_NONE => Conclusion::NoDrop,
            _ => Conclusion::Undecided(step, probability),
        }
    }

    fn posterior(&self) -> Posterior {
        let all: Tally = [self.total(), self.end].into_iter().sum();
        // Likelihoods are taken relative to that of the best single rate, so that many trials do not underflow them.
        let scale = EVEN_RATES.iter().map(|(rate, _)| all.log_likelihood(*rate)).fold(f64::MIN, f64::max);
        let pairs = RATES_BEFORE.iter().flat_map(|before| RATES_AFTER.iter().map(move |after| (before, after)));
        let pairs = pairs.filter(|((before, _), (after, _))| 2.0 * after <= *before);
        let drops: Vec<_> = pairs.map(|((before, one), (after, other))| (*before, *after, one * other)).collect();
        let even = EVEN_RATES.map(|(rate, weight)| (rate, rate, weight));

        let none = Belief::of(&even, PRIOR_OF_NONE, [all, Tally::default()], scale);
        let prior = (1.0 - PRIOR_OF_NONE - PRIOR_OF_FIRST) / self.steps.len() as f64;
        let mut sides = [Tally::default(), all];
        let mut by_culprit: Vec<Belief> = Vec::with_capacity(self.steps.len());
        for tally in &self.steps {
            sides[0] = [sides[0], *tally].into_iter().sum();
            sides[1].passed -= tally.passed;
            sides[1].failed -= tally.failed;
            let unchanged = by_culprit.last().copied().filter(|_| tally.finished() == 0);
            by_culprit.push(unchanged.unwrap_or_else(|| Belief::of(&drops, prior, sides, scale)));
        }
        by_culprit[0].probability *= (prior + PRIOR_OF_FIRST) / prior;
        let sum: f64 = by_culprit.iter().chain([&none]).map(|belief| belief.probability).sum();
        let normalised = |belief: Belief| Belief { probability: belief.probability / sum, ..belief };
        Posterior { by_culprit: by_culprit.into_iter().map(normalised).collect(), none: normalised(none) }
    }
}

impl Belief {
    /// The belief in a hypothesis with these pairs of rates and their weights, given the trials on its two sides. Its
    /// probability is not normalised yet.
    fn of(rates: &[(f64, f64, f64)], prior: f64, [up_to, later]: [Tally; 2], scale: f64) -> Self {
        const MAX_EXPONENT: f64 = 600.0;
        let mut sum = Self { probability: 0.0, before: 0.0, after: 0.0 };
        for (before, after, weight) in rates {
            let exponent = up_to.log_likelihood(*before) + later.log_likelihood(*after) - scale;
            let likelihood = weight * exponent.clamp(-MAX_EXPONENT, MAX_EXPONENT).exp();
            sum.probability += likelihood;
            sum.before += likelihood * before;
            sum.after += likelihood * after;
        }
        let weights: f64 = rates.iter().map(|(.., weight)| weight).sum();
        Self {
            probability: prior * sum.probability / weights,
            before: sum.before / sum.probability,
            after: sum.after / sum.probability,
        }
    }
}

impl Posterior {
    fn likeliest(&self) -> (usize, f64) {
        let all = self.by_culprit.iter().map(|belief| belief.probability).enumerate();
        all.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default()
    }

    /// For each step and then for the end, the mutual information of a trial there and the culprit.
    fn information_gains(&self) -> Vec<f64> {
        // A step before every culprit is expected to pass at each one's first rate. Passing a culprit moves it to its second.
        let all = || self.by_culprit.iter().chain([&self.none]);
        let mut rate: f64 = all().map(|belief| belief.probability * belief.before).sum();
        let mut noise: f64 = all().map(|belief| belief.probability * entropy(belief.before)).sum();
        let mut gains = vec![entropy(rate) - noise];
        for Belief { probability, before, after } in &self.by_culprit {
            rate += probability * (after - before);
            noise += probability * (entropy(*after) - entropy(*before));
            gains.push(entropy(rate) - noise);
        }
        gains
    }
}

fn entropy(rate: f64) -> f64 {
    -(rate * rate.ln() + (1.0 - rate) * (1.0 - rate).ln())
}
