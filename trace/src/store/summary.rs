//! What a listing shows of one session.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::event::Outcome;
use crate::{Cost, Error, Prices, Shortfall, Source, Timestamp, Trace};

const TITLE_CHARS: usize = 200;

/// One session, as a listing shows it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// Its id.
    pub id: String,
    /// In a store's listing, what [`Store::short_ids`](crate::Store::short_ids) gives for the id. Otherwise it is empty.
    #[serde(skip)]
    pub short_id: String,
    /// The program that ran it.
    pub agent: String,
    /// Whether Rollbook's runtime ran it, and so can resume it.
    pub resumable: bool,
    /// The start of its first prompt.
    pub title: String,
    /// Its latest model.
    pub model: Option<String>,
    /// Every model that it sent a request to, its sub-agents' too.
    pub models: BTreeSet<String>,
    /// Its latest provider.
    pub provider: Option<String>,
    /// Its latest working folder.
    pub cwd: Option<String>,
    /// When it started.
    #[serde(rename = "started_ms")]
    pub started: Option<Timestamp>,
    /// When it was last at work.
    #[serde(rename = "ended_ms")]
    pub ended: Option<Timestamp>,
    /// The session that it was forked from.
    pub forked_from: Option<String>,
    /// What its own work cost, if it was [priced](Summary::priced).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<Cost>,
    /// How its [final turn](crate::Session::final_turn) ended.
    pub outcome: Outcome,
    /// How many turns it has, without those of sub-agents.
    pub turns: u64,
    /// Whether part of it was not recorded or not read, so that its totals may be too low.
    pub lower_bound: bool,
    /// Which parts.
    pub not_recorded: Vec<Shortfall>,
    /// How the last turn of each of its conversations ended. Only a recording has more than one.
    pub conversations: Vec<Outcome>,
    /// The size of its files.
    pub bytes: u64,
    /// Its file; of several, the first.
    pub path: String,
    /// Why it cannot be read.
    pub error: Option<String>,
}

impl Summary {
    /// Describes a session that has been read.
    pub fn of(trace: &Trace) -> Self {
        let session = trace.session();
        let settings = session.root().map(|root| root.settings.clone()).unwrap_or_default();
        let prompt = session.root_turns().find_map(|turn| turn.prompt.as_ref());
        let shortfalls = trace.shortfalls();
        Self {
            id: session.id.clone(),
            short_id: String::new(),
            agent: session.agent.clone(),
            resumable: session.behaviour.is_some(),
            title: prompt
                .map(|prompt| trace.content(prompt).text.trim().chars().take(TITLE_CHARS).collect())
                .unwrap_or_default(),
            model: settings.model.clone(),
            models: BTreeSet::from_iter(session.inferences.values().filter_map(|it| it.settings.model.as_ref()))
                .into_iter()
                .cloned()
                .collect(),
            provider: settings.provider.clone(),
            cwd: settings.cwd.clone(),
            started: session.life.started,
            ended: session.life.ended,
            forked_from: session.forked_from.clone(),
            cost: None,
            outcome: session.outcome(),
            turns: session.root_turns().count() as u64,
            lower_bound: !shortfalls.is_empty(),
            not_recorded: shortfalls.iter().collect(),
            conversations: session.last_turns().map(|turn| turn.outcome).collect(),
            bytes: trace.source_files().iter().map(|file| file.stored_bytes()).sum::<u64>().max(trace.intact_bytes()),
            path: trace.path().to_string_lossy().into_owned(),
            error: None,
        }
    }

    /// Describes a session by reading it. One that cannot be read is described by its error.
    pub fn read(source: &Source) -> Self {
        source.read_totals().map_or_else(|error| Self::unreadable(source, &error), |trace| Self::of(&trace))
    }

    /// Like [`Summary::of`], with its cost.
    pub fn priced(trace: &Trace, prices: &Prices) -> Self {
        Self { cost: Some(prices.of_session(trace.session())), ..Self::of(trace) }
    }

    /// Like [`Summary::read`], with its cost.
    pub fn read_priced(source: &Source, prices: &Prices) -> Self {
        source.read_totals().map_or_else(|error| Self::unreadable(source, &error), |trace| Self::priced(&trace, prices))
    }

    pub(super) fn unreadable(source: &Source, error: &Error) -> Self {
        Self {
            id: source.id(),
            short_id: String::new(),
            agent: String::new(),
            resumable: false,
            title: String::new(),
            model: None,
            models: BTreeSet::new(),
            provider: None,
            cwd: None,
            started: None,
            ended: None,
            forked_from: None,
            cost: None,
            outcome: Outcome::Unknown,
            turns: 0,
            lower_bound: true,
            not_recorded: vec![Shortfall::UnreadableFiles],
            conversations: Vec::new(),
            bytes: source.bytes(),
            path: source.path().to_string_lossy().into_owned(),
            error: Some(error.to_string()),
        }
    }
}
