//! Typed questions about a session: its calls, turns, inferences and approvals, each with its owners.
//!
//! An answer that the source cannot give is a [`NotRecorded`], never a default.

mod call;
mod cost;
mod owners;
mod unseen;

use std::collections::{HashMap, HashSet};
use std::ops::Deref;

use crate::NotRecorded;
use crate::not_recorded::Known;

pub use self::call::ChangedFile;
pub(crate) use self::unseen::Unseen;
use crate::event::{Gap, Owner, Requester, Usage};
use crate::workspace::{Changed, SnapshotCoverage};
use crate::{Approval, Call, CallId, Inference, Prices, Seq, Session, Thread, ThreadId, Trace, Turn, TurnId};

/// A session, indexed for questions.
///
/// ```no_run
/// let trace = rollbook_trace::Trace::open("session.rollbook")?;
/// for call in trace.query().calls().filter(|call| call.name == "apply_patch") {
///     println!("{call}, in turn {:?}", call.turn().map(|turn| turn.number));
/// }
/// # Ok::<(), rollbook_trace::Error>(())
/// ```
pub struct Query<'a> {
    trace: &'a Trace,
    turns: HashMap<TurnId, TurnParts<'a>>,
    nested: HashMap<CallId, Vec<&'a Call>>,
    spawned: HashMap<CallId, &'a Thread>,
    coverage: SnapshotCoverage,
    /// The changes that only snapshots record, under each call that may have made them.
    seen: HashMap<CallId, Vec<Changed>>,
    prices: Prices,
}

#[derive(Default)]
struct TurnParts<'a> {
    calls: Vec<&'a Call>,
    inferences: Vec<&'a Inference>,
    usage: Usage,
    /// Whether a response has no token counts, so that `usage` is too low.
    lacks_usage: bool,
}

impl Trace {
    /// Indexes the session for typed questions, in one pass.
    pub fn query(&self) -> Query<'_> {
        let session = self.session();
        let spawned = session.threads.values().filter_map(|thread| Some((thread.spawned_by?, thread))).collect();
        let mut query = Query {
            trace: self,
            turns: HashMap::new(),
            nested: HashMap::new(),
            spawned,
            coverage: SnapshotCoverage::of(self),
            seen: HashMap::new(),
            prices: Prices::default(),
        };
        for changed in self.file_changes().iter().filter(|changed| !changed.is_reported() && !changed.outside) {
            changed.calls.iter().for_each(|call| query.seen.entry(*call).or_default().push(changed.clone()));
        }
        for call in session.calls.values() {
            if let Some(turn) = call.turn {
                query.turns.entry(turn).or_default().calls.push(call);
            }
            if let Requester::CodeCell(cell) = call.requester {
                query.nested.entry(cell).or_default().push(call);
            }
        }
        for inference in session.inferences.values() {
            if let Some(turn) = inference.turn {
                let parts = query.turns.entry(turn).or_default();
                parts.inferences.push(inference);
                parts.usage += inference.usage.unwrap_or_default();
                parts.lacks_usage |= usage_of(inference).is_err();
            }
        }
        for embedding in &session.embeddings {
            if let Some(turn) = turn_served_at(session, embedding.seq) {
                let parts = query.turns.entry(turn).or_default();
                parts.usage += embedding.usage.unwrap_or_default();
                parts.lacks_usage |= embedding.usage.is_none();
            }
        }
        for turn in turns_that_lack_a_summarys_tokens(session) {
            query.turns.entry(turn).or_default().lacks_usage = true;
        }
        query
    }
}

fn turns_that_lack_a_summarys_tokens(session: &Session) -> Vec<TurnId> {
    if !session.not_recorded.contains(&Gap::SummaryTokens) {
        return Vec::new();
    }
    let compaction_of = |request: &Inference| if let Owner::Compaction(id) = request.owner { Some(id) } else { None };
    let with_request: HashSet<_> = session.inferences.values().filter_map(compaction_of).collect();
    let without_request = session.compactions.values().filter(|compaction| !with_request.contains(&compaction.id));
    without_request.filter_map(|compaction| compaction.turn).collect()
}

/// The turn that embeddings at `seq` count for: the one that was running, or else the next, or else the last.
fn turn_served_at(session: &Session, seq: Seq) -> Option<TurnId> {
    let latest = session.turns.range(..TurnId(seq)).next_back().map(|(_, turn)| turn);
    let running = latest.filter(|turn| turn.life.end.is_none_or(|end| seq < end));
    let next = session.turns.range(TurnId(seq)..).next().map(|(_, turn)| turn);
    running.or(next).or(latest).map(|turn| turn.id)
}

const NO_USAGE: NotRecorded = NotRecorded("a response has no token usage");

/// An attempt that did not complete counts as what it reported, which is usually nothing.
fn usage_of(inference: &Inference) -> Known<Usage> {
    if inference.lacks_usage() { Err(NO_USAGE) } else { Ok(inference.usage.unwrap_or_default()) }
}

impl<'a> Query<'a> {
    /// The session that it indexes.
    pub fn trace(&self) -> &'a Trace {
        self.trace
    }

    /// The root thread, then the sub-agents.
    pub fn threads(&self) -> impl DoubleEndedIterator<Item = View<'_, Thread>> {
        self.session().threads.values().map(|thread| self.view(thread))
    }

    /// The turns of all threads, in order.
    pub fn turns(&self) -> impl DoubleEndedIterator<Item = View<'_, Turn>> {
        self.session().turns.values().map(|turn| self.view(turn))
    }

    /// The recorded attempts at model requests, in order.
    pub fn inferences(&self) -> impl DoubleEndedIterator<Item = View<'_, Inference>> {
        self.session().inferences.values().map(|inference| self.view(inference))
    }

    /// The recorded tool calls and code cells, in order, whether they ran or not.
    pub fn calls(&self) -> impl DoubleEndedIterator<Item = View<'_, Call>> {
        self.session().calls.values().map(|call| self.view(call))
    }

    /// The approval requests, in order.
    ///
    /// # Errors
    /// If the source records none, so that an empty list would mislead.
    pub fn approvals(&self) -> Result<impl DoubleEndedIterator<Item = View<'_, Approval>>, NotRecorded> {
        self.require_recorded(Gap::Approvals)?;
        Ok(self.session().approvals.values().map(|approval| self.view(approval)))
    }

    /// The tokens of all requests, those of sub-agents, compactions and embeddings included.
    ///
    /// # Errors
    /// If a response has no token counts, or part of the session is missing.
    pub fn usage(&self) -> Result<Usage, NotRecorded> {
        [Gap::Usage, Gap::OutputTokens, Gap::SummaryTokens]
            .into_iter()
            .try_for_each(|gap| self.require_recorded(gap))?;
        self.require_complete()?;
        let mut total = Usage::default();
        for inference in self.session().inferences.values() {
            total += usage_of(inference)?;
        }
        for embedding in &self.session().embeddings {
            total += embedding.usage.ok_or(NO_USAGE)?;
        }
        Ok(total)
    }

    pub(crate) fn session(&self) -> &'a Session {
        self.trace.session()
    }

    pub(crate) fn view<'b, T>(&'b self, object: &'b T) -> View<'b, T> {
        View { query: self, object }
    }

    pub(crate) fn thread(&self, id: ThreadId) -> Option<View<'_, Thread>> {
        self.session().threads.get(&id).map(|thread| self.view(thread))
    }

    pub(crate) fn turn(&self, id: Option<TurnId>) -> Option<View<'_, Turn>> {
        self.session().turns.get(&id?).map(|turn| self.view(turn))
    }

    pub(crate) fn call(&self, id: CallId) -> Option<View<'_, Call>> {
        self.session().calls.get(&id).map(|call| self.view(call))
    }

    /// Fails if the source has this gap.
    pub(crate) fn require_recorded(&self, gap: Gap) -> Known<()> {
        self.trace.require_recorded(gap)
    }
}

impl Trace {
    fn require_recorded(&self, gap: Gap) -> Known<()> {
        if !self.session().not_recorded.contains(&gap) {
            return Ok(());
        }
        Err(NotRecorded(match gap {
            Gap::Approvals => "the source has no approvals",
            Gap::Usage => "the source has no token usage",
            Gap::OutputTokens => "the source lacks some output tokens; input tokens are known",
            Gap::SummaryTokens => "the source lacks the tokens of some summaries",
            Gap::Prompts => "the source has no prompts",
            Gap::SilentSteps => "the source lacks the requests and calls that printed no event",
            Gap::TurnEnds => "the source has no turn ends",
            Gap::Retries => "the source leaves out attempts that were retried",
            Gap::SubAgents => "a sub-agent's own record is missing",
            Gap::UndecodedRequests => "a POST was not decoded, and may hide calls and tokens",
            gap => gap.describe(),
        }))
    }
}

/// An object of a session, with access to its owners and its content. It dereferences to the object's own fields.
pub struct View<'a, T> {
    pub(crate) query: &'a Query<'a>,
    pub(crate) object: &'a T,
}

impl<T> Clone for View<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for View<'_, T> {}

impl<T> Deref for View<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.object
    }
}

impl<T> std::fmt::Debug for View<'_, T>
where
    Self: std::fmt::Display,
{
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}", self.to_string())
    }
}

/// An object that an assertion can point at.
pub trait Located: std::fmt::Display {
    /// Its session, and the event that created it.
    fn location(&self) -> (&Trace, Seq);

    /// Whether its session lacks nothing that could hold more objects like it.
    ///
    /// # Errors
    /// As for [`Query::require_complete`].
    fn require_complete(&self) -> Result<(), NotRecorded> {
        self.location().0.require_complete()
    }
}

macro_rules! located {
    ($($object:ty),*) => {$(
        impl Located for View<'_, $object> {
            fn location(&self) -> (&Trace, Seq) {
                (self.query.trace, self.id.0)
            }
        }
    )*};
}
located!(Thread, Turn, Inference, Call, Approval);

/// The start of `text`, on one line.
pub(crate) fn excerpt(text: &str) -> String {
    const MAX_BYTES: usize = 120;
    let text = text.trim();
    let start = &text[..text.floor_char_boundary(MAX_BYTES)];
    start.split_whitespace().collect::<Vec<_>>().join(" ") + if start.len() < text.len() { "…" } else { "" }
}
