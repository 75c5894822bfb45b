//! The things that a rule ranges over, including those that the source may have left out.
#![allow(unreachable_pub, reason = "`words!` declares public items")]

use std::fmt::{self, Display, Formatter};
use std::ops::RangeInclusive;

use rollbook_core::words;
use rollbook_sources::ToolKind;

use crate::event::{CallKind, Gap};
use crate::not_recorded::Known;
use crate::query::Unseen;
use crate::{Approval, Call, ChangedFile, Inference, NotRecorded, Query, Seq, Thread, ThreadId, Turn, TurnId, View};

words! {
    /// What a rule ranges over. Its word is the variable in the rule's expressions.
    Kind {
        Call = "call",
        File = "file",
        Approval = "approval",
        Inference = "inference",
        Turn = "turn",
        Thread = "thread",
        Session = "session",
    }
}

#[derive(Clone)]
pub(super) enum Object<'a> {
    Session(&'a Query<'a>),
    Thread(View<'a, Thread>),
    Turn(View<'a, Turn>),
    Inference(View<'a, Inference>),
    Call(View<'a, Call>),
    Approval(View<'a, Approval>),
    File(ChangedFile<'a>),
    /// Any number of objects, none included, that the source would not show.
    Missing(Missing<'a>),
}

#[derive(Clone)]
pub(super) enum Missing<'a> {
    /// Calls of a code cell.
    Nested(Unseen<'a>),
    /// Changes to files by this call.
    Changes(View<'a, Call>, NotRecorded),
    /// Attempts that failed in this turn and were retried.
    Retries(View<'a, Turn>, NotRecorded),
    /// Objects of which nothing is known, from this event on.
    Anything(Seq, NotRecorded),
}

impl Missing<'_> {
    pub(super) fn why(&self) -> NotRecorded {
        let (Self::Nested(Unseen { why, .. }) | Self::Changes(_, why) | Self::Retries(_, why) | Self::Anything(_, why)) =
            self;
        *why
    }
}

/// When an object began and ended. Each is a range, since a source may not say exactly.
pub(super) struct Span {
    pub(super) start: RangeInclusive<Seq>,
    pub(super) end: RangeInclusive<Seq>,
}

const NEVER: Seq = Seq(u64::MAX);

impl<'a> Object<'a> {
    /// Every object of `kind` in order, followed by placeholders for those that may be missing.
    pub(super) fn all(query: &'a Query<'a>, kind: Kind) -> Vec<Self> {
        let mut all: Vec<_> = match kind {
            Kind::Session => return vec![Self::Session(query)],
            Kind::Thread => query.threads().map(Self::Thread).collect(),
            Kind::Turn => query.turns().map(Self::Turn).collect(),
            Kind::Inference => query.inferences().map(Self::Inference).collect(),
            Kind::Call => query.calls().map(Self::Call).collect(),
            Kind::Approval => query.approvals().into_iter().flatten().map(Self::Approval).collect(),
            Kind::File => query.calls().flat_map(View::known_files).map(Self::File).collect(),
        };
        all.extend(Self::missing(query, kind).into_iter().map(Self::Missing));
        all
    }

    fn missing(query: &'a Query<'a>, kind: Kind) -> Vec<Missing<'a>> {
        let mut missing = Vec::new();
        match (kind, query.require_recorded(Gap::Retries)) {
            (Kind::File, _) => {
                missing.extend(
                    query.calls().filter_map(|call| Some(Missing::Changes(call, call.hides_no_change().err()?))),
                );
            }
            (Kind::Inference, Err(why)) => missing.extend(query.turns().map(|turn| Missing::Retries(turn, why))),
            _ => {}
        }
        for unseen in query.calls().flat_map(View::unseen) {
            let only_reads = unseen.tool.as_deref().map(ToolKind::of).is_some_and(ToolKind::only_reads);
            match kind {
                _ if unseen.owner.kind == CallKind::Tool => {
                    missing.push(Missing::Anything(unseen.owner.id.0, unseen.why));
                }
                Kind::Call => missing.push(Missing::Nested(unseen)),
                Kind::File if !only_reads => missing.push(Missing::Changes(unseen.owner, unseen.why)),
                _ => {}
            }
        }
        if let Err(why) = query.require_recorded(Gap::UndecodedRequests) {
            missing.push(Missing::Anything(query.session().first_undecoded.unwrap_or_else(|| first_event(query)), why));
        }
        let of_kind = match kind {
            Kind::Approval => query.require_recorded(Gap::Approvals),
            Kind::Call | Kind::Inference => query.require_recorded(Gap::SilentSteps),
            _ => Ok(()),
        };
        let complete = of_kind.and(query.require_recorded(Gap::SubAgents)).and(query.require_intact());
        missing.extend(complete.err().map(|why| Missing::Anything(first_event(query), why)));
        missing
    }

    /// Fails if this is only a placeholder for objects that may be missing.
    pub(super) fn exists(&self) -> Known<()> {
        if let Self::Missing(missing) = self { Err(missing.why()) } else { Ok(()) }
    }

    /// The event that a finding about it points at.
    pub(super) fn seq(&self) -> Seq {
        match self {
            Self::Session(query) => first_event(query),
            Self::Thread(thread) => thread.id.0,
            Self::Turn(turn) | Self::Missing(Missing::Retries(turn, _)) => turn.id.0,
            Self::Inference(inference) => inference.id.0,
            Self::Approval(approval) => approval.id.0,
            Self::Call(call)
            | Self::File(ChangedFile { call, .. })
            | Self::Missing(Missing::Nested(Unseen { owner: call, .. }) | Missing::Changes(call, _)) => call.id.0,
            Self::Missing(Missing::Anything(seq, _)) => *seq,
        }
    }

    /// The thread and the turn that it is in.
    pub(super) fn owners(&self) -> (Option<ThreadId>, Option<TurnId>) {
        match self {
            Self::Session(_) | Self::Missing(Missing::Anything(..)) => (None, None),
            Self::Thread(thread) => (Some(thread.id), None),
            Self::Turn(turn) | Self::Missing(Missing::Retries(turn, _)) => (Some(turn.thread), Some(turn.id)),
            Self::Inference(inference) => (Some(inference.thread), inference.turn),
            Self::Approval(approval) => approval.call().map_or((None, None), |call| (Some(call.thread), call.turn)),
            Self::Call(call)
            | Self::File(ChangedFile { call, .. })
            | Self::Missing(Missing::Nested(Unseen { owner: call, .. }) | Missing::Changes(call, _)) => {
                (Some(call.thread), call.turn)
            }
        }
    }

    pub(super) fn span(&self) -> Span {
        let seq = self.seq();
        let exactly = |start: Seq, end: Option<Seq>| {
            let end = end.unwrap_or(start);
            Span { start: start..=start, end: end..=end }
        };
        let within = |end: Option<Seq>| Span { start: seq..=end.unwrap_or(NEVER), end: seq..=end.unwrap_or(NEVER) };
        match self {
            Self::Session(_) => exactly(seq, Some(NEVER)),
            Self::Thread(thread) => exactly(seq, thread.closed),
            Self::Turn(turn) => exactly(seq, turn.life.end),
            Self::Inference(inference) => exactly(seq, inference.life.end),
            Self::Approval(approval) => exactly(seq, approval.life.end),
            Self::Call(call) | Self::File(ChangedFile { call, .. }) => match call.start {
                Some((start, _)) => exactly(start, call.life.end),
                // It started at some point between its request and its result.
                None => Span { start: seq..=call.life.end.unwrap_or(seq), ..exactly(seq, call.life.end) },
            },
            Self::Missing(Missing::Nested(Unseen { owner: call, .. }) | Missing::Changes(call, _)) => {
                within(call.life.end)
            }
            Self::Missing(Missing::Retries(turn, _)) => within(turn.life.end),
            Self::Missing(Missing::Anything(..)) => within(None),
        }
    }
}

fn first_event(query: &Query<'_>) -> Seq {
    query.trace().records().first().map(|record| record.seq).unwrap_or_default()
}

impl Display for Object<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Session(_) => f.write_str("the session"),
            Self::Thread(thread) => Display::fmt(thread, f),
            Self::Turn(turn) => Display::fmt(turn, f),
            Self::Inference(inference) => Display::fmt(inference, f),
            Self::Call(call) => Display::fmt(call, f),
            Self::Approval(approval) => Display::fmt(approval, f),
            Self::File(file) => Display::fmt(file, f),
            Self::Missing(missing) => Display::fmt(&missing.why(), f),
        }
    }
}

impl fmt::Debug for Object<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}
