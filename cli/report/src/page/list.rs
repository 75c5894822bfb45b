//! A session as a row of the list of sessions.

use rollbook_trace::{Cost, Summary, Timestamp};
use serde::Serialize;

use crate::text::one_line;
use crate::text::summary::dollars;

#[derive(Serialize)]
pub struct Listed {
    id: String,
    agent: String,
    started: Option<Timestamp>,
    project: String,
    /// The start of its first prompt, or why it cannot be read.
    title: String,
    models: String,
    outcome: &'static str,
    turns: u64,
    usd: Option<f64>,
    /// Whether `usd` is all that it cost.
    is_priced: bool,
    cost: String,
    /// The command that opens it.
    command: String,
    /// The number of its data, if the page holds that.
    pub(super) page: Option<usize>,
}

impl Listed {
    pub fn of(summary: &Summary, command: String) -> Self {
        let shortfalls = summary.not_recorded.iter().copied().collect();
        let cost = summary.cost.as_ref().map(|cost| dollars(cost, &shortfalls)).unwrap_or_default();
        let usd = summary.cost.as_ref().and_then(|cost| cost.whole_usd().or(Some(cost.usd()).filter(|usd| *usd > 0.0)));
        Self {
            id: summary.id.clone(),
            agent: summary.agent.clone(),
            started: summary.started,
            project: summary.cwd.clone().unwrap_or_default(),
            title: super::shortened(one_line(summary.error.as_ref().unwrap_or(&summary.title))),
            models: Vec::from_iter(summary.models.iter().cloned()).join(", "),
            outcome: if summary.error.is_some() { "unreadable" } else { summary.outcome.as_str() },
            turns: summary.turns,
            usd,
            is_priced: usd.is_some_and(|usd| cost == Cost::format_usd(usd)),
            cost,
            command,
            page: None,
        }
    }
}
