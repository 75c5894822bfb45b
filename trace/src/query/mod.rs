//! Typed questions about a session: its calls, turns, inferences and approvals, each with its owners.
//!
//! An answer that the source cannot give is a [`NotRecorded`], never a default.

mod call;
mod cost;
mod evicted;
mod owners;
mod unseen;

use std::collections::{HashMap, HashSet};
use std::ops::Deref;
use std::sync::Arc;

use crate::NotRecorded;
use crate::not_recorded::Known;

pub use self::call::ChangedFile;
pub(crate) use self::evicted::Evicted;
use self::evicted::Loaded;
pub(crate) use self::unseen::Unseen;
use crate::event::{Gap, Owner, Requester, Usage};
use crate::workspace::{Changed, SnapshotCoverage};
use crate::{
    Approval, Call, CallId, Inference, InferenceId, Prices, Seq, Session, Thread, ThreadId, Trace, Turn, TurnId,
};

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
    index: Arc<Index>,
    /// The calls and inferences that the trace no longer holds, and those of them that have been read back.
    evicted: Option<&'a Evicted>,
    loaded: Option<&'a Loaded>,
    prices: Prices,
}

#[derive(Default)]
struct Index {
    turns: HashMap<TurnId, TurnParts>,
    nested: HashMap<CallId, Vec<CallId>>,
    spawned: HashMap<CallId, ThreadId>,
    coverage: SnapshotCoverage,
    /// The changes that only snapshots record, under each call that may have made them.
    seen: HashMap<CallId, Vec<Changed>>,
    tokens: Tokens,
}

#[derive(Default)]
struct TurnParts {
    calls: Vec<CallId>,
    inferences: Vec<InferenceId>,
    tokens: Tokens,
}

#[derive(Default)]
struct Tokens {
    usage: Usage,
    /// Whether a response has no token counts, so that `usage` is too low.
    is_partial: bool,
}

impl Tokens {
    fn add(&mut self, usage: Option<Usage>) {
        self.usage += usage.unwrap_or_default();
        self.is_partial |= usage.is_none();
    }

    fn known(&self) -> Known<Usage> {
        if self.is_partial { Err(NO_USAGE) } else { Ok(self.usage) }
    }
}

impl Trace {
    /// Indexes the session for typed questions, in one pass.
    pub fn query(&self) -> Query<'_> {
        self.query_with(None)
    }

    /// Like [`Trace::query`], for a session that has lost the objects that were `evicted`. The lists of views then have
    /// only the objects that are left, so ask by ids.
    pub(crate) fn query_with<'a>(&'a self, evicted: Option<&'a Evicted>) -> Query<'a> {
        let evicted = evicted.filter(|evicted| evicted.has_spilled());
        let query = Query { trace: self, index: Arc::default(), evicted, loaded: None, prices: Prices::default() };
        Query { index: Index::of(&query).into(), ..query }
    }
}

impl Index {
    fn of(query: &Query<'_>) -> Self {
        let threads = query.session().threads.values();
        let spawned = threads.filter_map(|thread| Some((thread.spawned_by?, thread.id))).collect();
        let mut index = Self { spawned, coverage: SnapshotCoverage::of(query.trace), ..Self::default() };
        for changed in query.trace.file_changes().iter().filter(|changed| !changed.is_reported() && !changed.outside) {
            changed.calls.iter().for_each(|call| index.seen.entry(*call).or_default().push(changed.clone()));
        }
        for id in query.call_ids() {
            query.read_call(id, |call| index.add_call(call));
        }
        index.add_requests(query);
        index
    }

    fn add_call(&mut self, call: &Call) {
        if let Some(turn) = call.turn {
            self.turns.entry(turn).or_default().calls.push(call.id);
        }
        if let Requester::CodeCell(cell) = call.requester {
            self.nested.entry(cell).or_default().push(call.id);
        }
    }

    fn add_requests(&mut self, query: &Query<'_>) {
        let session = query.session();
        let mut owners = HashSet::new();
        for id in query.inference_ids() {
            query.read_inference(id, |inference| {
                self.add_tokens(inference.turn, usage_of(inference).ok());
                inference.turn.into_iter().for_each(|turn| self.turns.entry(turn).or_default().inferences.push(id));
                owners.extend(if let Owner::Compaction(id) = inference.owner { Some(id) } else { None });
            });
        }
        for embedding in &session.embeddings {
            self.add_tokens(turn_served_at(session, embedding.seq), embedding.usage);
        }
        if session.not_recorded.contains(&Gap::SummaryTokens) {
            let without_request = session.compactions.values().filter(|compaction| !owners.contains(&compaction.id));
            without_request.for_each(|compaction| self.add_tokens(compaction.turn, None));
        }
    }

    fn add_tokens(&mut self, turn: Option<TurnId>, usage: Option<Usage>) {
        self.tokens.add(usage);
        turn.into_iter().for_each(|turn| self.turns.entry(turn).or_default().tokens.add(usage));
    }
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
        self.index.tokens.known()
    }

    pub(crate) fn session(&self) -> &'a Session {
        self.trace.session()
    }

    /// A trace that has no records left was derived from another agent's files, and such events are numbered from 1.
    pub(crate) fn first_event(&self) -> Seq {
        let derived = self.session().life.end.map(|_| Seq(1));
        self.trace.records().first().map(|record| record.seq).or(derived).unwrap_or_default()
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
        let loaded = self.loaded.and_then(|loaded| loaded.calls.get(&id)).map(Arc::as_ref);
        loaded.or(self.session().calls.get(&id)).map(|call| self.view(call))
    }

    pub(crate) fn inference(&self, id: InferenceId) -> Option<View<'_, Inference>> {
        let loaded = self.loaded.zip(self.evicted).and_then(|(loaded, evicted)| loaded.inference(id, evicted));
        loaded.or(self.session().inferences.get(&id)).map(|inference| self.view(inference))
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
