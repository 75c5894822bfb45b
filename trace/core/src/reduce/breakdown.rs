//! Counts, split by session, model, agent version or tool.

use std::collections::{BTreeMap, BTreeSet};

use super::{Call, Embedding, Inference, Session, Shortfall, Shortfalls, Total};
use crate::event::{CallKind, CallStatus, Gap, InferenceStatus, Outcome, Owner, Requester, Usage};
use crate::words;

words! {
    /// What each row of a [`Breakdown`] stands for.
    By {
        /// One session.
        Session = "session",
        /// The model that a request went to.
        Model = "model",
        /// An agent, at the version that started a session.
        Version = "version",
        /// A tool's name.
        Tool = "tool",
    }
}

/// One row's counts. Each counts the same as the field of its name in [`Stats`](crate::Stats), so the rows add up to
/// the totals there.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// The session's id, the model, the version or the tool; empty if the source does not say.
    pub name: String,
    /// The agent, in a row for a session or a version.
    pub agent: String,
    /// The sessions that added to this row.
    pub sessions: u64,
    /// Root turns, in a row for a session or a version.
    pub turns: u64,
    /// Those that failed.
    pub failed_turns: u64,
    /// Attempts at a model request, other than for a compaction.
    pub inferences: u64,
    /// Those that failed.
    pub failed_inferences: u64,
    /// Tool calls, without code cells.
    pub tool_calls: u64,
    /// Those that failed or were invalid.
    pub failed_calls: u64,
    /// Those that were refused.
    pub denied_calls: u64,
    /// Reported usage, if there is any.
    pub tokens: Option<Usage>,
    /// Whether a session behind that usage lacks some output tokens, so that the row's count is a lower bound.
    pub lacks_output: bool,
    /// The time of the row's sessions, of its model's requests or of its tool's calls, if any is known.
    pub time_ms: Option<u64>,
    /// What the row leaves out. If there is anything, its counts are lower bounds.
    pub shortfalls: Shortfalls,
}

impl Tally {
    fn inference(&mut self, session: &Session, inference: &Inference) {
        if let Some(usage) = inference.usage {
            self.lacks_output |= session.not_recorded.contains(&Gap::OutputTokens);
            *self.tokens.get_or_insert_default() += usage;
        }
        self.shortfalls.extend(inference.lacks_usage().then_some(Shortfall::Usage));
        if !matches!(inference.owner, Owner::Compaction(_)) {
            self.inferences += 1;
            self.failed_inferences += u64::from(inference.status == InferenceStatus::Failed);
        }
    }

    fn embedding(&mut self, embedding: &Embedding) {
        match embedding.usage {
            Some(usage) => *self.tokens.get_or_insert_default() += usage,
            None => self.shortfalls.extend([Shortfall::Usage]),
        }
    }

    fn call(&mut self, call: &Call) {
        self.tool_calls += 1;
        self.failed_calls += u64::from(matches!(call.status, CallStatus::Failed | CallStatus::Invalid));
        self.denied_calls += u64::from(call.status == CallStatus::Denied);
    }

    fn time(&mut self, ms: Option<u64>) {
        self.time_ms = ms.map(|ms| ms.saturating_add(self.time_ms.unwrap_or(0))).or(self.time_ms);
    }
}

/// Counts over any number of sessions, in rows.
#[derive(Debug, Clone)]
pub struct Breakdown {
    by: By,
    /// Keyed by a number, the agent and the name. The number keeps apart sessions that share an id.
    rows: BTreeMap<(usize, String, String), Tally>,
    shortfalls: Shortfalls,
}

impl Breakdown {
    /// No rows yet.
    pub fn new(by: By) -> Self {
        Self { by, rows: BTreeMap::new(), shortfalls: Shortfalls::default() }
    }

    /// Adds the counts of another session.
    pub fn add(&mut self, session: &Session) {
        self.add_lacking(session, &session.shortfalls());
    }

    /// Adds the counts of a session that has these `shortfalls`, as `Trace::shortfalls` gives them.
    pub fn add_lacking(&mut self, whole: &Session, shortfalls: &Shortfalls) {
        let by = self.by;
        self.shortfalls.extend(shortfalls.iter().filter(|it| by != By::Tool || it.lowers(Total::Calls)));
        let session = &*whole.own_work();
        let calls = || session.calls.values().filter(|call| call.kind == CallKind::Tool);
        let mut names = BTreeSet::new();
        match self.by {
            By::Session | By::Version => {
                let (number, name) =
                    if self.by == By::Session { (self.rows.len(), &session.id) } else { (0, &session.version) };
                let row = self.row(number, &session.agent, name);
                row.sessions += 1;
                row.turns += session.root_turns().count() as u64;
                row.failed_turns += session.root_turns().filter(|turn| turn.outcome == Outcome::Failed).count() as u64;
                session.inferences.values().for_each(|inference| row.inference(session, inference));
                calls().for_each(|call| row.call(call));
                session.embeddings.iter().for_each(|embedding| row.embedding(embedding));
                row.time(session.life.duration_ms());
                row.shortfalls.extend(shortfalls.iter());
            }
            By::Model => {
                for inference in session.inferences.values() {
                    let row = self.shared_row(inference.settings.model.as_deref().unwrap_or_default(), &mut names);
                    row.inference(session, inference);
                    row.time(inference.life.duration_ms());
                }
                for embedding in &session.embeddings {
                    self.shared_row(embedding.model.as_deref().unwrap_or_default(), &mut names).embedding(embedding);
                }
                calls().for_each(|call| self.shared_row(model_behind(whole, call), &mut names).call(call));
            }
            By::Tool => {
                for call in calls() {
                    let row = self.shared_row(&call.name, &mut names);
                    row.call(call);
                    row.time(call.result.as_ref().and_then(|result| result.duration_ms).or(call.life.duration_ms()));
                }
            }
        }
        // A response without usage has marked the row of its own model. Other losses may belong to any row.
        let is_shared = |it: &Shortfall| it.lowers(Total::Calls) || (by == By::Model && *it == Shortfall::OutputTokens);
        for name in names {
            self.row(0, "", name).shortfalls.extend(shortfalls.iter().filter(is_shared));
        }
    }

    /// Notes that a file could not be read. It may have added to any row but that of another session.
    pub fn add_unreadable(&mut self) {
        self.shortfalls.extend([Shortfall::UnreadableFiles]);
        if self.by != By::Session {
            self.rows.values_mut().for_each(|row| row.shortfalls.extend([Shortfall::UnreadableFiles]));
        }
    }

    /// What the rows leave out between them. Whole rows may be missing for it.
    pub fn shortfalls(&self) -> &Shortfalls {
        &self.shortfalls
    }

    fn row(&mut self, number: usize, agent: &str, name: &str) -> &mut Tally {
        let new = || Tally { name: name.into(), agent: agent.into(), ..Tally::default() };
        self.rows.entry((number, agent.into(), name.into())).or_insert_with(new)
    }

    /// The row `name`. The session may add to it many times, and `counted` ensures that it counts as one session.
    fn shared_row<'a>(&mut self, name: &'a str, counted: &mut BTreeSet<&'a str>) -> &mut Tally {
        let row = self.row(0, "", name);
        row.sessions += u64::from(counted.insert(name));
        row
    }

    /// The rows: those with the most tokens first, then those with the most calls.
    pub fn rows(&self) -> Vec<&Tally> {
        let mut rows: Vec<_> = self.rows.values().collect();
        rows.sort_by_key(|row| std::cmp::Reverse((row.tokens.map(|tokens| tokens.total()), row.tool_calls)));
        rows
    }
}

/// The model that asked for `call`, or wrote the code cell that did.
fn model_behind<'a>(session: &'a Session, mut call: &'a Call) -> &'a str {
    loop {
        match call.requester {
            Requester::Model(inference) => {
                let model = session.inferences.get(&inference).and_then(|it| it.settings.model.as_deref());
                return model.unwrap_or_default();
            }
            Requester::CodeCell(cell) => match session.calls.get(&cell).filter(|cell| cell.id < call.id) {
                Some(cell) => call = cell,
                None => return "",
            },
        }
    }
}
