//! Counts and costs, split by session, model, agent, tool, project or date.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use jiff::tz::TimeZone;
use rollbook_core::words;

use crate::event::{CallKind, CallStatus, Gap, InferenceStatus, Outcome, Owner, Usage};
use crate::{
    Call, Cost, Embedding, Inference, Prices, Session, Shortfall, Shortfalls, Timestamp, Total, Turn, project_of,
};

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
        /// An agent.
        Agent = "agent",
        /// The Git repository that a session worked in, or else its working folder.
        Project = "project",
        /// A day, in local time.
        Day = "day",
        /// A week, which is named by its Monday.
        Week = "week",
        /// A month.
        Month = "month",
    }
}

impl By {
    /// Whether each row is a stretch of time.
    pub fn is_period(self) -> bool {
        matches!(self, Self::Day | Self::Week | Self::Month)
    }

    /// The name of the period that `time` is in: `2026-12-01`, or for a month `2026-12`.
    fn period(self, time: Timestamp, zone: &TimeZone) -> Option<String> {
        let day = zone.to_datetime(jiff::Timestamp::from_millisecond(time.0).ok()?).date();
        let since_monday = jiff::Span::new().days(day.weekday().to_monday_zero_offset());
        Some(match self {
            Self::Week => day.checked_sub(since_monday).ok()?.to_string(),
            Self::Month => day.strftime("%Y-%m").to_string(),
            _ => day.to_string(),
        })
    }
}

/// One row's counts. Each counts the same as the field of its name in [`Stats`](crate::Stats), so the rows add up to
/// the totals there.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// The session's id, the model, the tool, the date and so on; empty if the source does not say.
    pub name: String,
    /// The agent, in a row for a session or a version.
    pub agent: String,
    /// The sessions that added to this row.
    pub sessions: u64,
    /// Root turns, except in a row for a model or a tool.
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
    /// What that usage cost.
    pub cost: Cost,
    /// Whether a session behind that usage lacks some output tokens, so that the row's count is a lower bound.
    pub lacks_output: bool,
    /// The time of the row's sessions, of its model's or its period's requests, or of its tool's calls, if any is known.
    pub time_ms: Option<u64>,
    /// What the row leaves out. If there is anything, its counts are lower bounds.
    pub shortfalls: Shortfalls,
}

impl Tally {
    fn turn(&mut self, turn: &Turn) {
        self.turns += 1;
        self.failed_turns += u64::from(turn.outcome == Outcome::Failed);
    }

    fn inference(&mut self, session: &Session, inference: &Inference, prices: &Prices) {
        self.cost += prices.of_request(inference);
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

    fn embedding(&mut self, session: &Session, embedding: &Embedding, prices: &Prices) {
        self.cost += prices.of_embedding(session, embedding);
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

    fn merge(&mut self, other: Self) {
        self.sessions += other.sessions;
        self.turns += other.turns;
        self.failed_turns += other.failed_turns;
        self.inferences += other.inferences;
        self.failed_inferences += other.failed_inferences;
        self.tool_calls += other.tool_calls;
        self.failed_calls += other.failed_calls;
        self.denied_calls += other.denied_calls;
        other.tokens.into_iter().for_each(|tokens| *self.tokens.get_or_insert_default() += tokens);
        self.cost += other.cost;
        self.lacks_output |= other.lacks_output;
        self.time(other.time_ms);
        self.shortfalls.extend(other.shortfalls.iter());
    }
}

/// Counts over any number of sessions, in rows.
#[derive(Debug, Clone)]
pub struct Breakdown {
    by: By,
    /// Keyed by a number, the agent and the name. The number keeps apart sessions that share an id.
    rows: BTreeMap<(usize, String, String), Tally>,
    shortfalls: Shortfalls,
    prices: Prices,
    sessions: u64,
}

impl Breakdown {
    /// No rows yet.
    pub fn new(by: By) -> Self {
        Self { by, rows: BTreeMap::new(), shortfalls: Shortfalls::default(), prices: Prices::default(), sessions: 0 }
    }

    /// Prices the sessions that are added from now on with `prices`, and not by the list prices alone.
    #[must_use]
    pub fn with_prices(self, prices: Prices) -> Self {
        Self { prices, ..self }
    }

    /// Adds the rows of `other`, which is split in the same way and has other sessions.
    pub fn merge(&mut self, other: Self) {
        for ((_, agent, name), tally) in other.rows {
            let number = if self.by == By::Session { self.rows.len() } else { 0 };
            self.row(number, &agent, &name).merge(tally);
        }
        self.shortfalls.extend(other.shortfalls.iter());
        self.sessions += other.sessions;
    }

    /// Adds the counts of another session.
    pub fn add(&mut self, session: &Session) {
        self.add_lacking(session, &session.shortfalls());
    }

    /// Adds the counts of a session that has these `shortfalls`, as `Trace::shortfalls` gives them.
    pub fn add_lacking(&mut self, whole: &Session, shortfalls: &Shortfalls) {
        let by = self.by;
        self.shortfalls.extend(shortfalls.iter().filter(|it| by != By::Tool || it.lowers(Total::Calls)));
        self.sessions += 1;
        let session = &*whole.own_work();
        let names = match by {
            By::Model => self.add_by_model(whole, session),
            By::Tool => self.add_by_tool(session),
            By::Day | By::Week | By::Month => self.add_by_period(session),
            By::Session | By::Version | By::Agent | By::Project => return self.add_to_one_row(session, shortfalls),
        };
        // A response without usage has marked its own row. Other losses may belong to any row.
        let is_shared = |it: &Shortfall| match it {
            Shortfall::OutputTokens => by != By::Tool,
            Shortfall::SummaryTokens => by.is_period(),
            _ => it.lowers(Total::Calls),
        };
        for name in names {
            let row = self.row(0, "", &name);
            row.sessions += 1;
            row.shortfalls.extend(shortfalls.iter().filter(is_shared));
        }
    }

    fn add_to_one_row(&mut self, session: &Session, shortfalls: &Shortfalls) {
        let prices = self.prices.clone();
        let row = match self.by {
            By::Session => self.row(self.rows.len(), &session.agent, &session.id),
            By::Version => self.row(0, &session.agent, &session.version),
            By::Project => {
                let cwd = session.root().and_then(|root| root.settings.cwd.as_deref());
                self.row(0, "", &cwd.map(|cwd| project_of(Path::new(cwd))).unwrap_or_default().to_string_lossy())
            }
            _ => self.row(0, "", &session.agent),
        };
        row.sessions += 1;
        session.root_turns().for_each(|turn| row.turn(turn));
        session.inferences.values().for_each(|inference| row.inference(session, inference, &prices));
        tool_calls(session).for_each(|call| row.call(call));
        session.embeddings.iter().for_each(|embedding| row.embedding(session, embedding, &prices));
        row.time(session.life.duration_ms());
        row.shortfalls.extend(shortfalls.iter());
    }

    /// `session` is the own work of `whole`. This and the next two return the names of the rows that they added to.
    fn add_by_model(&mut self, whole: &Session, session: &Session) -> BTreeSet<String> {
        let prices = self.prices.clone();
        let mut names = BTreeSet::new();
        for inference in session.inferences.values() {
            let row = self.shared_row(inference.settings.model.as_deref(), &mut names);
            row.inference(session, inference, &prices);
            row.time(inference.life.duration_ms());
        }
        for embedding in &session.embeddings {
            self.shared_row(embedding.model.as_deref(), &mut names).embedding(session, embedding, &prices);
        }
        for call in tool_calls(session) {
            self.shared_row(whole.model_behind(call).map(String::as_str), &mut names).call(call);
        }
        names
    }

    fn add_by_tool(&mut self, session: &Session) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for call in tool_calls(session) {
            let row = self.shared_row(Some(&call.name), &mut names);
            row.call(call);
            row.time(call.result.as_ref().and_then(|result| result.duration_ms).or(call.life.duration_ms()));
        }
        names
    }

    /// A session that spans several periods adds to each. What has no time of its own counts at the session's start.
    fn add_by_period(&mut self, session: &Session) -> BTreeSet<String> {
        let prices = self.prices.clone();
        let by = self.by;
        let zone = TimeZone::system();
        let period = |time: Option<Timestamp>| by.period(time.or(session.life.started)?, &zone);
        let mut names = BTreeSet::new();
        for turn in session.root_turns() {
            self.shared_row(period(turn.life.started).as_deref(), &mut names).turn(turn);
        }
        for inference in session.inferences.values() {
            let row = self.shared_row(period(inference.time()).as_deref(), &mut names);
            row.inference(session, inference, &prices);
            row.time(inference.life.duration_ms());
        }
        for embedding in &session.embeddings {
            self.shared_row(period(None).as_deref(), &mut names).embedding(session, embedding, &prices);
        }
        for call in tool_calls(session) {
            self.shared_row(period(call.life.started).as_deref(), &mut names).call(call);
        }
        names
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

    /// The row `name`, which is added to `names`. A session may add to it many times.
    fn shared_row(&mut self, name: Option<&str>, names: &mut BTreeSet<String>) -> &mut Tally {
        let name = name.unwrap_or_default();
        if !names.contains(name) {
            names.insert(name.to_owned());
        }
        self.row(0, "", name)
    }

    /// The rows. Periods are in order of time. Of other rows, those with the most tokens come first, then those with the
    /// most calls.
    pub fn rows(&self) -> Vec<&Tally> {
        let mut rows: Vec<_> = self.rows.values().collect();
        if !self.by.is_period() {
            rows.sort_by_key(|row| std::cmp::Reverse((row.tokens.map(|tokens| tokens.total()), row.tool_calls)));
        }
        rows
    }

    /// The sum of the rows, in which each session counts once.
    pub fn total(&self) -> Tally {
        let mut total = Tally::default();
        self.rows.values().for_each(|row| total.merge(row.clone()));
        Tally { sessions: self.sessions, shortfalls: self.shortfalls.clone(), ..total }
    }
}

fn tool_calls(session: &Session) -> impl Iterator<Item = &Call> {
    session.calls.values().filter(|call| call.kind == CallKind::Tool)
}
