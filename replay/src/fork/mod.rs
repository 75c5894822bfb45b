//! Continuing from any step of a session, in a new session.
//!
//! A fork of a Rollbook session starts with its parent's events, byte for byte. A fork of any other starts with that
//! session's conversation. Either takes its settings, rules and tools from the [`Agent`] that opens it, and needs
//! nothing of its parent once it is written.
//!
//! ```no_run
//! use rollbook_replay::fork::{Change, Fork};
//!
//! # async fn example(store: rollbook_trace::Store, agent: rollbook_runtime::Agent) -> Result<(), Box<dyn std::error::Error>> {
//! let parent = store.find("last")?.read()?;
//! let fork = Fork::at(&parent, parent.locate("request:3")?.seq, &Change::default())?;
//! let mut thread = fork.open(&agent, &fork.write(&store)?).await?;
//! let result = match fork.prompt() {
//!     Some(prompt) => thread.run(prompt).await?,
//!     None => thread.proceed().finish().await?,
//! };
//! # Ok(()) }
//! ```

mod carry;
pub mod files;
mod handoff;
mod point;

use std::collections::BTreeSet;

use rollbook_core::build;
use rollbook_machine::BEHAVIOUR;
use rollbook_runtime::driver::fold;
use rollbook_runtime::{Agent, Imposed, Thread};
use rollbook_trace::event::{CallResult, Event, Origin, Record, Requester, Scope, Verdict};
use rollbook_trace::{Call, CallId, Seq, Store, Trace};

use self::carry::ImportedConversation;
pub use self::handoff::handoff;
use self::point::{CutDirection, ForkPoints, call_of};

/// The prompt for a fork or a resume when the user gives none.
pub const CONTINUE: &str = "Continue where you left off.";

/// What changes at the fork point, apart from the agent's settings.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Change {
    /// Whether the caller has a prompt for the fork. If the fork point is a prompt, the new prompt replaces it.
    pub prompt: bool,
    /// A verdict or a result to impose on the call at the fork point.
    pub call: Option<Imposed>,
}

/// Why a session cannot be forked there.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Error {
    #[error(transparent)]
    Trace(#[from] rollbook_trace::Error),
    #[error(transparent)]
    Runtime(#[from] rollbook_runtime::Error),
    #[error("the session ends before it has begun, so there is nothing to fork")]
    Empty,
    #[error("event {event} is {kind}, and only a call can be given a verdict or a result")]
    #[non_exhaustive]
    NotACall { event: Seq, kind: String },
    #[error("the call {call_id} cannot be changed: {reason}")]
    #[non_exhaustive]
    FixedCall { call_id: String, reason: &'static str },
}

/// A fork that has been planned. Nothing is written before [`Fork::write`].
pub struct Fork {
    /// The parent, as far as it is kept.
    kept: Trace,
    parent: String,
    /// The conversation to start from, if another agent ran the parent.
    carried: Option<ImportedConversation>,
    mid_turn: bool,
    prompt: Option<String>,
    imposed: Option<(CallId, Imposed)>,
    moved_out_of: Option<String>,
}

impl Fork {
    /// A fork of all of `parent`. It opens as a resume would: a call that was running is closed, not repeated.
    ///
    /// # Errors
    /// If the session's content cannot be read, or this build cannot run it.
    pub fn at_end(parent: &Trace) -> Result<Self, Error> {
        let fork = Self::from_prefix(parent, parent.records().len(), None)?;
        Ok(Self { mid_turn: false, prompt: Some(CONTINUE.into()), ..fork })
    }

    /// A fork that takes over at `event`. If the event begins a request, a call or a compaction, the fork repeats that
    /// step. Otherwise it continues after the event, or from the nearest point at which nothing is in progress.
    ///
    /// # Errors
    /// As for [`Fork::at_end`], and if `change` does not fit the event.
    pub fn at(parent: &Trace, event: Seq, change: &Change) -> Result<Self, Error> {
        let missing =
            || rollbook_trace::Error::NoSuchEvent { query: event.to_string(), reason: "it is not there".into() };
        let record = parent.record(event).ok_or_else(missing)?;
        let cuts = ForkPoints::of(parent);
        let is_ours = parent.session().behaviour.is_some();
        let imposed = match &change.call {
            Some(imposed) => Some((target_call(parent, record, imposed)?, imposed.clone())),
            None => None,
        };
        let (wanted, direction) = match &imposed {
            Some((call, _)) if is_ours => (cuts.before_call(call.id), CutDirection::Earlier),
            Some((call, _)) => (cuts.index(call.id.0) + 1, CutDirection::Later),
            None => requested_cut(parent, &cuts, record, change.prompt),
        };
        let (mut cut, inside) = cuts.nearest_valid(wanted, direction).ok_or(Error::Empty)?;
        let root = parent.session().root().map(|root| root.id);
        // If only the end of the turn remains, the fork keeps that too.
        if let Some(Record { event: Event::TurnEnded { turn, .. }, .. }) = parent.records().get(cut) {
            cut += usize::from(parent.session().turns.get(turn).map(|turn| turn.thread) == root);
        }
        if !is_ours {
            let replaced = imposed.as_ref().and_then(|(call, it)| Some((call.id, result_text(parent, it.result()?))));
            let mut fork =
                Self::from_prefix(parent, cut, replaced.as_ref().map(|(call, text)| (*call, text.as_str())))?;
            fork.moved_out_of = inside.filter(|_| imposed.is_none()).map(str::to_owned);
            if let Some(carried) = fork.carried.as_mut().filter(|it| it.unanswered.is_some() && !change.prompt) {
                carried.items.pop();
                fork.prompt = carried.unanswered.take();
            }
            return Ok(fork);
        }
        // A cut before the call's response would ask the model again, and the call would no longer be the same.
        if let Some((call, _)) = imposed.as_ref().filter(|(call, _)| cut <= cuts.index(call.id.0)) {
            let reason = "a sub-agent or a code cell was at work from before it was asked for";
            return Err(Error::FixedCall { call_id: call.call_id.clone(), reason });
        }
        let imposed = imposed.map(|(call, imposed)| (call.id, imposed));
        Ok(Self { imposed, moved_out_of: inside.map(str::to_owned), ..Self::from_prefix(parent, cut, None)? })
    }

    fn from_prefix(parent: &Trace, cut: usize, replaced: Option<(CallId, &str)>) -> Result<Self, Error> {
        let kept = parent.until(parent.records()[..cut].last().ok_or(Error::Empty)?.seq);
        let mut carried = None;
        let mut mid_turn = false;
        if kept.session().behaviour.is_some() {
            // What this build cannot fold must be refused before a copy of it is made.
            let machine = fold(&kept)?;
            if machine.root().is_none() {
                return Err(Error::Empty);
            }
            mid_turn = machine.can_continue();
        } else {
            carried = Some(carry::carry(&kept, replaced, &|name| carry::SHARED_TOOLS.contains(&name))?);
        }
        let parent = parent.session().id.clone();
        let prompt = (!mid_turn).then(|| CONTINUE.into());
        Ok(Self { kept, parent, carried, mid_turn, prompt, imposed: None, moved_out_of: None })
    }

    /// The last event of the parent that the fork keeps.
    pub fn after(&self) -> Seq {
        self.kept.records().last().map(|record| record.seq).unwrap_or_default()
    }

    /// If the fork point had to move, what was in progress at the requested point.
    pub fn moved_out_of(&self) -> Option<&str> {
        self.moved_out_of.as_deref()
    }

    /// What to run if the caller has no prompt. `None` if a turn is under way, for [`Thread::proceed`] to take up.
    pub fn prompt(&self) -> Option<&str> {
        self.prompt.as_deref()
    }

    /// What could not be carried over, each in a few words.
    pub fn notes(&self) -> Vec<String> {
        if let Some(carried) = &self.carried {
            return carried.notes.clone();
        }
        let session = self.kept.session();
        let is_opening = |record: &&Record| matches!(record.event, Event::SessionResumed { .. } | Event::Forked { .. });
        let since = self.kept.records().iter().rfind(is_opening).map(|record| record.seq).unwrap_or_default();
        let is_running = |call: &&Call| {
            let lives_on = call.result.as_ref().is_some_and(|it| it.process.is_some() && it.exit_code.is_none());
            lives_on && call.command.is_some() && call.id.0 > since
        };
        let processes = session.calls.values().filter(is_running);
        let mut notes: Vec<_> =
            processes.map(|call| format!("the process that {} left running", call.call_id)).collect();
        let granted = session.approvals.values().filter(|approval| {
            let lasts = matches!(approval.answer, Some((Verdict::Approved, _, Scope::Session)));
            lasts && session.forked_at.is_none_or(|(forked, _)| approval.id.0 > forked)
        });
        let granted = granted.count();
        if granted > 0 {
            notes.push(format!("approvals for the session, which are asked for again ({granted})"));
        }
        notes
    }

    /// Creates the fork in `store`, and gives its id. Its parent is only read.
    ///
    /// # Errors
    /// If the parent's log is damaged, or the store cannot be written.
    pub fn write(&self, store: &Store) -> Result<String, Error> {
        let id = uuid::Uuid::new_v4().to_string();
        let parent = self.parent.clone();
        let history = self.carried.as_ref().map(|carried| carried.items.clone()).unwrap_or_default();
        let forked =
            build!(Event::Forked { id: id.clone(), forked_from: parent.clone(), history, behaviour: Some(BEHAVIOUR) });
        if self.carried.is_none() {
            store.fork(&id, Some(&self.kept), vec![forked])?;
            return Ok(id);
        }
        let started = build!(Event::SessionStarted {
            id: id.clone(),
            agent: "rollbook".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            behaviour: Some(BEHAVIOUR),
            forked_from: Some(parent),
            not_recorded: Vec::new(),
        });
        let root = build!(Event::ThreadStarted { name: None, parent: None, spawned_by: None, side: None });
        store.fork(&id, None, vec![started, root, forked])?;
        Ok(id)
    }

    /// Opens the fork that [`Fork::write`] gave this id, in the store of `agent`.
    ///
    /// # Errors
    /// As for [`Agent::resume_thread`], which does the same unless the fork is in the middle of a turn.
    pub async fn open(&self, agent: &Agent, id: &str) -> Result<Thread, rollbook_runtime::Error> {
        if self.mid_turn { agent.take_over(id, self.imposed.clone()).await } else { agent.resume_thread(id).await }
    }
}

/// Of `events`, which each begin a request or a compaction, those at which a fork takes over without moving.
pub(crate) fn exact_points(parent: &Trace, events: impl Iterator<Item = Seq>) -> BTreeSet<Seq> {
    let cuts = ForkPoints::of(parent);
    events.filter(|event| cuts.is_valid(cuts.index(*event))).collect()
}

/// The call at `event`, if a client's fork can give it another result.
///
/// # Errors
/// If the event is about no call that a model asked for.
pub fn call_to_answer(parent: &Trace, event: Seq) -> Result<&Call, Error> {
    let session = parent.session();
    let record = parent.record(event);
    let kind = record.map(|record| record.event.kind().into()).unwrap_or_default();
    let call = record.and_then(|record| session.calls.get(&call_of(record, session)?));
    match call.ok_or(Error::NotACall { event, kind })? {
        call if matches!(call.requester, Requester::Model(_)) => Ok(call),
        call => Err(Error::FixedCall { call_id: call.call_id.clone(), reason: "the model never sees its result" }),
    }
}

/// An imposed result as text, for a conversation from another agent.
pub fn result_text(parent: &Trace, result: CallResult) -> String {
    let heading = result.exit_code.map(|code| format!("Process exited with code {code}\nOutput:\n"));
    heading.unwrap_or_default() + &parent.text(&result.output)
}

/// The cut for a fork at `record`, and the direction in which it may move.
fn requested_cut(parent: &Trace, cuts: &ForkPoints<'_>, record: &Record, new_prompt: bool) -> (usize, CutDirection) {
    let at = cuts.index(record.seq);
    if let Some(prompt) = prompt_of(parent, at) {
        return if new_prompt { (prompt, CutDirection::Earlier) } else { (prompt + 1, CutDirection::Nearest) };
    }
    let begins_call = matches!(
        record.event,
        Event::CallRequested { .. } | Event::CallStarted { .. } | Event::ApprovalRequested { .. }
    );
    match (&record.event, call_of(record, parent.session())) {
        (_, Some(call)) if begins_call => (cuts.before_call(call), CutDirection::Earlier),
        (Event::InferenceStarted { .. } | Event::CompactionStarted { .. } | Event::HookStarted { .. }, _) => {
            (at, CutDirection::Earlier)
        }
        // A result ends its call, but only a later event adds it to the conversation.
        (Event::CallFinished { .. } | Event::CallClosed { .. } | Event::InferenceFinished { .. }, _) => {
            (at + 1, CutDirection::Later)
        }
        _ => (at + 1, CutDirection::Nearest),
    }
}

/// If the record at `at` is a user's message or the start of a turn, the index of the record that received that
/// message.
fn prompt_of(parent: &Trace, at: usize) -> Option<usize> {
    let records = parent.records();
    let root = parent.session().root()?.id;
    let message = match &records[at].event {
        Event::InputReceived { thread, message, .. } if *thread == root => Some(message),
        Event::ItemAdded { thread, item, .. } if *thread == root && item.origin == Origin::User => Some(&item.json),
        Event::TurnStarted { thread, .. } if *thread == root => None,
        _ => return None,
    };
    if parent.session().behaviour.is_some() {
        return (0..=at).rfind(|earlier| {
            matches!(&records[*earlier].event, Event::InputReceived { message: received, .. } if message.is_none_or(|it| it == received))
        });
    }
    let later = records.iter().enumerate().skip(at);
    let mut before_answer = later.take_while(|(_, record)| !matches!(record.event, Event::InferenceStarted { .. }));
    before_answer.find_map(|(at, record)| {
        matches!(&record.event, Event::ItemAdded { thread, item, .. } if *thread == root && item.origin == Origin::User)
            .then_some(at)
    })
}

/// The call that `record` is about, if `imposed` can be applied to it.
fn target_call<'a>(parent: &'a Trace, record: &Record, imposed: &Imposed) -> Result<&'a Call, Error> {
    let session = parent.session();
    let not_a_call = || Error::NotACall { event: record.seq, kind: record.event.kind().into() };
    let call = call_of(record, session).and_then(|call| session.calls.get(&call)).ok_or_else(not_a_call)?;
    let is_ours = session.behaviour.is_some();
    let reason = match call.requester {
        _ if Some(call.thread) != session.root().map(|root| root.id) => "it is a sub-agent's",
        Requester::CodeCell(_) => "a code cell made it, and a cell cannot be taken up halfway",
        _ if !is_ours && matches!(imposed, Imposed::Approval) => {
            "it is for another agent's tool, which cannot run here"
        }
        _ if is_ours && !Imposed::fits(&call.name) => "the agent itself answers such a call",
        _ => return Ok(call),
    };
    Err(Error::FixedCall { call_id: call.call_id.clone(), reason })
}
