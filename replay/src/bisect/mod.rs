//! Finding the request after which a session could no longer succeed.
//!
//! A [`Bisection`] says from which request to run the session again, and is told each verdict. Its caller forks, runs
//! and judges. The [`Search`] behind it knows only steps and verdicts.

mod journal;
mod search;
mod steps;

use rollbook_trace::Result;
use serde::Serialize;

pub use self::journal::{Journal, Rerun};
pub use self::search::{Conclusion, Probe, Search, Tally, Verdict};
pub use self::steps::{Step, agent_steps, client_steps, later_prompts, provider_failure, said};

/// After this many reruns in a row without a verdict, more would only cost money. The first is for a search that has
/// had no verdict at all.
const MAX_UNFINISHED: [usize; 2] = [5, 12];

/// A search among the requests of one session.
pub struct Bisection {
    steps: Vec<Step>,
    search: Search,
    journal: Journal,
    reruns: Vec<Rerun>,
    /// How many of them are from an earlier process.
    earlier: usize,
}

/// What a bisection is to do next.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Task {
    /// Run the session again from this step, and judge the result.
    Rerun(Step),
    /// Judge the session as it ended.
    JudgeEnd,
    /// Judge this rerun, which an earlier process ran to its end.
    Judge(Rerun),
}

/// How a bisection ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// A request is named.
    Found,
    /// No rerun passed.
    NonePassed,
    /// Every rerun passed.
    AllPassed,
    /// Reruns pass as often from one request as from another.
    NoDrop,
    /// The reruns ran out first.
    Undecided,
    /// The provider or the judge kept failing.
    Unfinished,
    /// The user stopped it.
    Interrupted,
}

/// The result of a bisection.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// A rerun from this request can still pass, and one from the next cannot.
    pub request: Option<u32>,
    /// The probability that this is so; 0 if no request is named.
    pub confidence: f64,
    /// How many reruns there were, the unfinished ones included.
    pub reruns: u32,
    /// The reruns from each request that had any, in the order of the requests.
    pub probes: Vec<RequestTally>,
    /// How it ended.
    pub outcome: Outcome,
    /// Whether more reruns would change nothing.
    pub settled: bool,
    /// The likeliest request, if the search ended too early to name one.
    pub likeliest: Option<Suspect>,
    /// The verdicts on the session as it ended, which are asked for only if its last request is suspected.
    pub end: Tally,
    /// The id of a rerun from `request` that passed.
    pub passing_fork: Option<String>,
    /// What the reruns cost.
    pub tokens: Tokens,
}

/// The reruns from one request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RequestTally {
    /// Its number.
    pub request: u32,
    /// Their verdicts.
    #[serde(flatten)]
    pub tally: Tally,
}

/// A request, and the probability that it doomed the session.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are named for what they hold")]
pub struct Suspect {
    pub request: u32,
    pub probability: f64,
}

/// Tokens that a provider reported.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are named for what they hold")]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
}

impl Bisection {
    /// Starts a search among `steps`, or goes on with the one in `journal`.
    ///
    /// # Errors
    /// If the journal cannot be read or written.
    ///
    /// # Panics
    /// If there are no steps.
    pub fn open(steps: Vec<Step>, journal: Journal) -> Result<Self> {
        let reruns = journal.read()?;
        journal.write(&reruns)?;
        let mut bisection =
            Self { search: Search::new(steps.len()), steps, journal, reruns: Vec::new(), earlier: reruns.len() };
        reruns.into_iter().for_each(|rerun| bisection.add(rerun));
        Ok(bisection)
    }

    fn add(&mut self, rerun: Rerun) {
        let step = |request| self.steps.iter().position(|step| step.request == request).map(Probe::Step);
        if let Some((probe, verdict)) = rerun.request.map_or(Some(Probe::End), step).zip(rerun.verdict) {
            self.search.record(probe, verdict);
        }
        self.reruns.push(rerun);
    }

    /// What to do next, with at most `max_reruns` in all. `None` if the search is over.
    pub fn next(&self, max_reruns: u32) -> Option<Task> {
        if let Some(unjudged) = self.reruns.last().filter(|rerun| rerun.verdict.is_none()) {
            return Some(Task::Judge(unjudged.clone()));
        }
        match self.search.next(max_reruns).filter(|_| !self.keeps_failing())? {
            Probe::Step(step) => Some(Task::Rerun(self.steps[step])),
            Probe::End => Some(Task::JudgeEnd),
        }
    }

    /// Adds a rerun, in the place of the one that waited for its verdict, and saves it.
    ///
    /// # Errors
    /// If the journal cannot be written.
    pub fn record(&mut self, rerun: Rerun) -> Result<()> {
        self.reruns.pop_if(|last| last.verdict.is_none());
        self.earlier = self.earlier.min(self.reruns.len());
        self.add(rerun);
        self.journal.write(&self.reruns)
    }

    /// An earlier process's failures do not count, since their cause may have been mended.
    fn keeps_failing(&self) -> bool {
        let latest = self.reruns[self.earlier..].iter().rev();
        let unfinished = latest.take_while(|rerun| rerun.verdict == Some(Verdict::Unfinished)).count();
        unfinished >= MAX_UNFINISHED[usize::from(self.search.total().finished() > 0)]
    }

    /// The step of the request with this number.
    pub fn step(&self, request: u32) -> Option<Step> {
        self.steps.iter().copied().find(|step| step.request == request)
    }

    /// The likeliest request so far.
    pub fn suspect(&self) -> Suspect {
        let (step, probability) = self.search.likeliest();
        Suspect { request: self.steps[step].request, probability: rounded(probability) }
    }

    /// The report on the reruns so far.
    pub fn report(&self, is_interrupted: bool) -> Report {
        let settled = self.search.is_settled();
        let conclusion = self.search.conclusion();
        let outcome = match conclusion {
            _ if is_interrupted && !settled => Outcome::Interrupted,
            Conclusion::Culprit(..) => Outcome::Found,
            _ if self.keeps_failing() || self.search.total().finished() == 0 => Outcome::Unfinished,
            Conclusion::NonePassed => Outcome::NonePassed,
            Conclusion::AllPassed => Outcome::AllPassed,
            Conclusion::NoDrop => Outcome::NoDrop,
            Conclusion::Undecided(..) => Outcome::Undecided,
        };
        let suspect = self.suspect();
        let found = Some(suspect).filter(|_| outcome == Outcome::Found);
        let request = found.map(|found| found.request);
        let is_passing = |it: &&Rerun| found.is_some() && it.request == request && it.verdict == Some(Verdict::Passed);
        let probes = self.steps.iter().zip(self.search.steps()).filter(|(_, tally)| tally.trials() > 0);
        let total = self.search.total();
        Report {
            request,
            confidence: found.map_or(0.0, |found| found.probability),
            reruns: total.trials(),
            probes: probes.map(|(step, tally)| RequestTally { request: step.request, tally: *tally }).collect(),
            outcome,
            settled,
            likeliest: Some(suspect).filter(|_| found.is_none() && !settled && total.passed > 0 && total.failed > 0),
            end: self.search.end(),
            passing_fork: self.reruns.iter().rfind(is_passing).and_then(|rerun| rerun.session.clone()),
            tokens: Tokens {
                input: self.reruns.iter().map(|rerun| rerun.input_tokens).sum(),
                output: self.reruns.iter().map(|rerun| rerun.output_tokens).sum(),
            },
        }
    }

    /// Forgets a search that is settled, or has learnt nothing, so that the same question is asked afresh next time.
    ///
    /// # Errors
    /// If the journal cannot be deleted.
    pub fn close(self, is_interrupted: bool) -> Result<()> {
        let has_nothing = !is_interrupted && self.search.total().finished() == 0;
        if self.search.is_settled() || has_nothing { self.journal.remove() } else { Ok(()) }
    }
}

/// To three places, and never up to certainty.
fn rounded(probability: f64) -> f64 {
    ((probability * 1000.0).round() / 1000.0).min(0.999)
}
