//! Why a total may be lower than what really happened.

use std::collections::BTreeSet;

use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use super::{Inference, Session};
use crate::event::{Gap, InferenceStatus};
use crate::words;

words! {
    /// A part that was not recorded or not read, and that totals therefore leave out.
    Shortfall {
        /// A response has no token usage.
        Usage = "usage",
        /// Some replies lack their final count of output tokens.
        OutputTokens = "output_tokens",
        /// A transcript lacks the request that wrote a summary.
        SummaryTokens = "summary_tokens",
        /// A stream of events has no item for some requests and calls.
        SilentSteps = "silent_steps",
        /// A sub-agent's own record is missing.
        SubAgents = "sub_agents",
        /// A code cell may have made calls that the source does not show.
        CellCalls = "cell_calls",
        /// A proxy could not decode a POST.
        UndecodedRequests = "undecoded_requests",
        /// A record is damaged, cut short or missing.
        LostRecords = "lost_records",
        /// A record is of a type that this build does not know.
        UnknownRecords = "unknown_records",
        /// A file could not be read at all.
        UnreadableFiles = "unreadable_files",
    }
}

/// A group of figures that the same shortfalls lower.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Total {
    /// Root turns.
    Turns,
    /// Threads, requests, code cells, compactions and approvals.
    Requests,
    /// Tool calls.
    Calls,
    /// Input tokens, cached or not.
    InputTokens,
    /// Output tokens.
    OutputTokens,
}

impl Shortfall {
    /// Whether `total` may be too low because of it.
    pub fn lowers(self, total: Total) -> bool {
        match self {
            Self::SilentSteps => matches!(total, Total::Requests | Total::Calls),
            Self::Usage | Self::SummaryTokens => matches!(total, Total::InputTokens | Total::OutputTokens),
            Self::OutputTokens => total == Total::OutputTokens,
            Self::SubAgents => total != Total::Turns,
            Self::CellCalls => total == Total::Calls,
            Self::UndecodedRequests | Self::LostRecords | Self::UnknownRecords | Self::UnreadableFiles => true,
        }
    }

    /// The words for what is left out.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Usage => "responses without token usage",
            Self::OutputTokens => "some output tokens",
            Self::SummaryTokens => Gap::SummaryTokens.describe(),
            Self::SilentSteps => Gap::SilentSteps.describe(),
            Self::SubAgents => "sub-agents whose record is missing",
            Self::CellCalls => "some calls of code cells",
            Self::UndecodedRequests => "requests that were not decoded",
            Self::LostRecords => "damaged or missing records",
            Self::UnknownRecords => "records of unknown types",
            Self::UnreadableFiles => "files that could not be read",
        }
    }
}

/// All that some totals leave out. In JSON it is the two fields `lower_bound` and `not_recorded`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Shortfalls(BTreeSet<Shortfall>);

impl Shortfalls {
    /// Whether the totals are whole.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each of them, once.
    pub fn iter(&self) -> impl Iterator<Item = Shortfall> + '_ {
        self.0.iter().copied()
    }

    /// Whether `total` is only a lower bound.
    pub fn lowers(&self, total: Total) -> bool {
        self.iter().any(|shortfall| shortfall.lowers(total))
    }
}

impl Extend<Shortfall> for Shortfalls {
    fn extend<I: IntoIterator<Item = Shortfall>>(&mut self, more: I) {
        self.0.extend(more);
    }
}

impl FromIterator<Shortfall> for Shortfalls {
    fn from_iter<I: IntoIterator<Item = Shortfall>>(all: I) -> Self {
        Self(all.into_iter().collect())
    }
}

impl Serialize for Shortfalls {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Shortfalls", 2)?;
        fields.serialize_field("lower_bound", &!self.is_empty())?;
        fields.serialize_field("not_recorded", &self.0)?;
        fields.end()
    }
}

impl Inference {
    /// Whether it completed and reported no tokens. An attempt that did not complete counts as what it reported.
    pub fn lacks_usage(&self) -> bool {
        self.usage.is_none() && self.status == InferenceStatus::Completed
    }
}

impl Session {
    /// What its totals leave out, as far as its events tell. `Trace::shortfalls` adds what its files tell.
    pub fn shortfalls(&self) -> Shortfalls {
        let has = |gap| self.not_recorded.contains(&gap);
        let lacks_usage = self.inferences.values().any(Inference::lacks_usage)
            || self.embeddings.iter().any(|embedding| embedding.usage.is_none());
        let found = [
            (Shortfall::Usage, has(Gap::Usage) || lacks_usage),
            (Shortfall::OutputTokens, has(Gap::OutputTokens)),
            (Shortfall::SummaryTokens, has(Gap::SummaryTokens)),
            (Shortfall::SilentSteps, has(Gap::SilentSteps)),
            (Shortfall::SubAgents, has(Gap::SubAgents)),
            (Shortfall::UndecodedRequests, has(Gap::UndecodedRequests)),
            (Shortfall::LostRecords, has(Gap::LostRecords) || !self.dangling.is_empty()),
            (Shortfall::UnknownRecords, !self.unknown_records.is_empty()),
        ];
        found.into_iter().filter_map(|(shortfall, is_found)| is_found.then_some(shortfall)).collect()
    }
}
