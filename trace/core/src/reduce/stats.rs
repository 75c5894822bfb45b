//! Counts, which add up across sessions.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Session, Shortfalls, Timing};
use crate::event::{CallKind, InferenceStatus, Outcome, Owner, SidePurpose, Usage, Verdict};

/// What happened in one or more sessions, in numbers. Work that was later rolled back still counts.
/// What a fork inherited counts for its parent alone.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// How many sessions were added.
    pub sessions: u64,
    /// Their threads, sub-agents included and side requests left out.
    pub threads: u64,
    /// The turns of root threads.
    pub turns: BTreeMap<Outcome, u64>,
    /// Attempts at a model request, other than for a compaction or a side request.
    pub inferences: BTreeMap<InferenceStatus, u64>,
    /// Attempts at a side request, by purpose.
    pub side_requests: BTreeMap<SidePurpose, u64>,
    /// Calls that were asked for, run or not, by requester: `model` or `code_cell`.
    pub tool_calls: BTreeMap<&'static str, u64>,
    /// The same calls by name.
    pub tools: BTreeMap<String, u64>,
    /// Code cells, which are not among the calls.
    pub code_cells: u64,
    /// Compactions that replaced a context.
    pub compactions: u64,
    /// The times that another agent took a thread over.
    pub handoffs: u64,
    /// Approval requests that were answered.
    pub approvals: BTreeMap<Verdict, u64>,
    /// All reported usage, that of embeddings included.
    pub tokens: Usage,
    /// Records of a type that this build does not know, by type.
    pub unknown_records: BTreeMap<String, u64>,
    /// Where the time went.
    pub time: Timing,
    /// What the counts leave out. If there is anything, they are lower bounds.
    #[serde(flatten)]
    pub shortfalls: Shortfalls,
}

impl Stats {
    /// The counts of one session.
    pub fn of(session: &Session) -> Self {
        let mut stats = Self::default();
        stats.add(session);
        stats
    }

    /// Adds the counts of other sessions.
    pub fn merge(&mut self, other: Self) {
        fn sum<K: Ord>(counts: &mut BTreeMap<K, u64>, more: BTreeMap<K, u64>) {
            more.into_iter().for_each(|(key, count)| *counts.entry(key).or_default() += count);
        }
        // With no `..`, a new count cannot be forgotten here.
        let Self {
            sessions,
            threads,
            turns,
            inferences,
            side_requests,
            tool_calls,
            tools,
            code_cells,
            compactions,
            handoffs,
            approvals,
            tokens,
            unknown_records,
            time,
            shortfalls,
        } = other;
        self.sessions += sessions;
        self.threads += threads;
        sum(&mut self.turns, turns);
        sum(&mut self.inferences, inferences);
        sum(&mut self.side_requests, side_requests);
        sum(&mut self.tool_calls, tool_calls);
        sum(&mut self.tools, tools);
        self.code_cells += code_cells;
        self.compactions += compactions;
        self.handoffs += handoffs;
        sum(&mut self.approvals, approvals);
        self.tokens += tokens;
        sum(&mut self.unknown_records, unknown_records);
        self.time.add(time);
        self.shortfalls.extend(shortfalls.iter());
    }

    /// Adds the counts of another session.
    pub fn add(&mut self, session: &Session) {
        fn count<K: Ord>(counts: &mut BTreeMap<K, u64>, key: K) {
            *counts.entry(key).or_default() += 1;
        }
        let session = &*session.own_work();
        self.sessions += 1;
        self.threads += session.main_threads().count() as u64;
        session.root_turns().for_each(|turn| count(&mut self.turns, turn.outcome));
        for inference in session.inferences.values() {
            self.tokens += inference.usage.unwrap_or_default();
            if let Some(purpose) = session.side_purpose(inference) {
                count(&mut self.side_requests, purpose);
            } else if !matches!(inference.owner, Owner::Compaction(_)) {
                count(&mut self.inferences, inference.status);
            }
        }
        session.embeddings.iter().for_each(|embedding| self.tokens += embedding.usage.unwrap_or_default());
        self.shortfalls.extend(session.shortfalls().iter());
        for call in session.calls.values() {
            if call.kind == CallKind::CodeCell {
                self.code_cells += 1;
                continue;
            }
            count(&mut self.tool_calls, call.requester.kind());
            count(&mut self.tools, call.name.clone());
        }
        self.compactions += session.compactions.values().filter(|compaction| compaction.succeeded()).count() as u64;
        self.handoffs += session.handoffs.len() as u64;
        for (verdict, ..) in session.approvals.values().filter_map(|approval| approval.answer) {
            count(&mut self.approvals, verdict);
        }
        for (kind, count) in &session.unknown_records {
            *self.unknown_records.entry(kind.clone()).or_default() += count;
        }
        self.time.add(Timing::of(session));
    }
}
