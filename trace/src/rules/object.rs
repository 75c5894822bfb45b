//! The things that a rule ranges over, including those that the source may have left out.
//!
//! An [`Object`] is only a name. What it names is looked up for each question, so that a rule can range over more
//! objects than fit in memory.

use std::fmt::{self, Display, Formatter};
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};

use super::kind::Kind;
use super::missing::{Absence, Missing};
use crate::event::{CallKind, Change};
use crate::not_recorded::Known;
use crate::{
    Approval, ApprovalId, Call, CallId, ChangedFile, Inference, InferenceId, Node, Query, Seq, Thread, ThreadId, Turn,
    TurnId, View,
};

/// The objects of one session.
pub(super) struct Objects<'a> {
    pub(super) query: &'a Query<'a>,
    missing_calls: OnceLock<Vec<Missing>>,
    /// The placeholders of each kind.
    missing: [OnceLock<Vec<Arc<Missing>>>; Kind::ALL.len()],
}

#[derive(Clone)]
pub(super) struct Object<'a> {
    pub(super) all: &'a Objects<'a>,
    pub(super) id: Id,
}

#[derive(Clone)]
pub(super) enum Id {
    Session,
    Thread(ThreadId),
    Turn(TurnId),
    Inference(InferenceId),
    Call(CallId),
    Approval(ApprovalId),
    File(Arc<FileId>),
    Missing(Arc<Missing>),
}

/// A [`ChangedFile`] that borrows nothing.
pub(super) struct FileId {
    path: String,
    change: Change,
    call: CallId,
    pinned: bool,
}

impl From<ChangedFile<'_>> for Id {
    fn from(ChangedFile { path, change, call, pinned }: ChangedFile<'_>) -> Self {
        Self::File(FileId { path, change, call: call.id, pinned }.into())
    }
}

/// A recorded object that has been looked up.
pub(super) enum Viewed<'a> {
    Session(&'a Objects<'a>),
    Thread(View<'a, Thread>),
    Turn(View<'a, Turn>),
    Inference(View<'a, Inference>),
    Call(View<'a, Call>),
    Approval(View<'a, Approval>),
    File(ChangedFile<'a>),
}

/// When an object began and ended. Each is a range, since a source may not say exactly.
pub(super) struct Span {
    pub(super) start: RangeInclusive<Seq>,
    pub(super) end: RangeInclusive<Seq>,
}

const NEVER: Seq = Seq(u64::MAX);

impl<'a> Objects<'a> {
    pub(super) fn of(query: &'a Query<'a>) -> Self {
        Self { query, missing_calls: OnceLock::new(), missing: Default::default() }
    }

    pub(super) fn get(&'a self, id: Id) -> Object<'a> {
        Object { all: self, id }
    }

    /// Every object of `kind` in order, followed by placeholders for those that may be missing.
    pub(super) fn of_kind(&'a self, kind: Kind) -> impl Iterator<Item = Object<'a>> {
        let missing = self.missing(kind).iter().cloned().map(Id::Missing);
        self.recorded(kind).into_iter().chain(missing).map(|id| self.get(id))
    }

    pub(super) fn recorded(&self, kind: Kind) -> Vec<Id> {
        let query = self.query;
        let files = |call: View<'_, Call>| Vec::from_iter(call.known_files().map(Id::from));
        match kind {
            Kind::Session => vec![Id::Session],
            Kind::Thread => query.threads().map(|thread| Id::Thread(thread.id)).collect(),
            Kind::Turn => query.turns().map(|turn| Id::Turn(turn.id)).collect(),
            Kind::Inference => query.inference_ids().into_iter().map(Id::Inference).collect(),
            Kind::Call => query.call_ids().into_iter().map(Id::Call).collect(),
            Kind::Approval => query.approvals().into_iter().flatten().map(|it| Id::Approval(it.id)).collect(),
            Kind::File => query.call_ids().into_iter().filter_map(|id| query.with_call(id, files)).flatten().collect(),
        }
    }

    /// Fails if an object of `kind` may be missing.
    pub(super) fn require_all(&self, kind: Kind) -> Known<()> {
        self.missing(kind).last().map_or(Ok(()), |missing| Err(missing.why))
    }

    fn missing(&self, kind: Kind) -> &[Arc<Missing>] {
        if kind == Kind::Session {
            return &[];
        }
        self.missing[kind as usize].get_or_init(|| {
            let calls = self.missing_calls.get_or_init(|| Missing::calls(self.query));
            Missing::of_kind(self.query, kind, calls).into_iter().map(Arc::new).collect()
        })
    }
}

impl Object<'_> {
    /// What `ask` makes of it. `None` for a placeholder.
    pub(super) fn view<R>(&self, ask: impl FnOnce(Viewed<'_>) -> R) -> Option<R> {
        let node = match &self.id {
            Id::Session => Node::Session,
            Id::Thread(id) => Node::Thread(*id),
            Id::Turn(id) => Node::Turn(*id),
            Id::Inference(id) => Node::Inference(*id),
            Id::Call(id) => Node::Call(*id),
            Id::Approval(id) => Node::Approval(*id),
            Id::File(file) => Node::Call(file.call),
            Id::Missing(_) => return None,
        };
        self.all.query.around(&node, |query| self.in_query(query).map(ask))
    }

    fn in_query<'b>(&'b self, query: &'b Query<'b>) -> Option<Viewed<'b>> {
        Some(match &self.id {
            Id::Session => Viewed::Session(self.all),
            Id::Thread(id) => Viewed::Thread(query.thread(*id)?),
            Id::Turn(id) => Viewed::Turn(query.turn(Some(*id))?),
            Id::Inference(id) => Viewed::Inference(query.inference(*id)?),
            Id::Call(id) => Viewed::Call(query.call(*id)?),
            Id::Approval(id) => Viewed::Approval(query.view(query.session().approvals.get(id)?)),
            Id::File(file) => {
                let FileId { ref path, change, call, pinned } = **file;
                Viewed::File(ChangedFile { path: path.clone(), change, call: query.call(call)?, pinned })
            }
            Id::Missing(_) => return None,
        })
    }

    /// Fails if this is only a placeholder for objects that may be missing.
    pub(super) fn exists(&self) -> Known<()> {
        if let Id::Missing(missing) = &self.id { Err(missing.why) } else { Ok(()) }
    }

    pub(super) fn is_code_cell(&self) -> bool {
        let is_cell = |id| self.all.query.read_call(id, |call| call.kind == CallKind::CodeCell);
        matches!(self.id, Id::Call(id) if is_cell(id) == Some(true))
    }

    /// The event that a finding about it points at.
    pub(super) fn seq(&self) -> Seq {
        match &self.id {
            Id::Session => self.all.query.first_event(),
            Id::Thread(ThreadId(seq))
            | Id::Turn(TurnId(seq))
            | Id::Inference(InferenceId(seq))
            | Id::Call(CallId(seq))
            | Id::Approval(ApprovalId(seq)) => *seq,
            Id::File(file) => file.call.0,
            Id::Missing(missing) => match missing.what {
                Absence::Nested(CallId(seq), _)
                | Absence::Changes(CallId(seq))
                | Absence::Retries(TurnId(seq))
                | Absence::Anything(seq) => seq,
            },
        }
    }

    /// The thread and the turn that it is in.
    pub(super) fn owners(&self) -> (Option<ThreadId>, Option<TurnId>) {
        let query = self.all.query;
        let of_call = |id| query.read_call(id, |call| (Some(call.thread), call.turn));
        let of_turn = |id| query.turn(Some(id)).map(|turn| (Some(turn.thread), Some(id)));
        let owners = match &self.id {
            Id::Session => None,
            Id::Thread(id) => Some((Some(*id), None)),
            Id::Turn(id) => of_turn(*id),
            Id::Inference(id) => query.read_inference(*id, |inference| (Some(inference.thread), inference.turn)),
            Id::Approval(id) => query.session().approvals.get(id).and_then(|approval| of_call(approval.call)),
            Id::Call(id) => of_call(*id),
            Id::File(file) => of_call(file.call),
            Id::Missing(missing) => match missing.what {
                Absence::Nested(call, _) | Absence::Changes(call) => of_call(call),
                Absence::Retries(turn) => of_turn(turn),
                Absence::Anything(_) => None,
            },
        };
        owners.unwrap_or_default()
    }

    pub(super) fn span(&self) -> Span {
        let query = self.all.query;
        let seq = self.seq();
        let exactly = |start: Seq, end: Option<Seq>| {
            let end = end.unwrap_or(start);
            Span { start: start..=start, end: end..=end }
        };
        let within = |end: Option<Seq>| Span { start: seq..=end.unwrap_or(NEVER), end: seq..=end.unwrap_or(NEVER) };
        let end_of_turn = |id| query.turn(Some(id))?.life.end;
        match &self.id {
            Id::Session => exactly(seq, Some(NEVER)),
            Id::Thread(id) => exactly(seq, query.thread(*id).and_then(|thread| thread.closed)),
            Id::Turn(id) => exactly(seq, end_of_turn(*id)),
            Id::Inference(id) => exactly(seq, query.read_inference(*id, |inference| inference.life.end).flatten()),
            Id::Approval(id) => exactly(seq, query.session().approvals.get(id).and_then(|it| it.life.end)),
            Id::Call(_) | Id::File(_) => {
                match query.read_call(CallId(seq), |call| (call.start, call.life.end)).unwrap_or_default() {
                    (Some((start, _)), end) => exactly(start, end),
                    // It started at some point between its request and its result.
                    (None, end) => Span { start: seq..=end.unwrap_or(seq), ..exactly(seq, end) },
                }
            }
            Id::Missing(missing) => within(match missing.what {
                Absence::Nested(call, _) | Absence::Changes(call) => query.read_call(call, |it| it.life.end).flatten(),
                Absence::Retries(turn) => end_of_turn(turn),
                Absence::Anything(_) => None,
            }),
        }
    }
}

impl Display for Object<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Err(why) = self.exists() {
            return Display::fmt(&why, f);
        }
        let written = self.view(|viewed| match viewed {
            Viewed::Session(_) => f.write_str("the session"),
            Viewed::Thread(thread) => Display::fmt(&thread, f),
            Viewed::Turn(turn) => Display::fmt(&turn, f),
            Viewed::Inference(inference) => Display::fmt(&inference, f),
            Viewed::Call(call) => Display::fmt(&call, f),
            Viewed::Approval(approval) => Display::fmt(&approval, f),
            Viewed::File(file) => Display::fmt(&file, f),
        });
        written.unwrap_or(Ok(()))
    }
}

impl fmt::Debug for Object<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}
