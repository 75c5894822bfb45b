//! Placeholders for the objects that a source may have left out.

use rollbook_sources::ToolKind;

use crate::event::{CallKind, Gap};
use crate::query::Unseen;
use crate::{Call, CallId, NotRecorded, Query, Seq, TurnId, View};

use super::kind::Kind;

/// Any number of objects, none included, that the source would not show.
#[derive(Clone)]
pub(super) struct Missing {
    pub(super) what: Absence,
    pub(super) why: NotRecorded,
}

#[derive(Clone)]
pub(super) enum Absence {
    /// Calls of this code cell, with their tool if that is known.
    Nested(CallId, Option<String>),
    /// Changes to files by this call.
    Changes(CallId),
    /// Attempts that failed in this turn and were retried.
    Retries(TurnId),
    /// Objects of which nothing is known, from this event on.
    Anything(Seq),
}

impl Missing {
    /// The calls that code cells and sub-agents may have made unseen.
    pub(super) fn calls(query: &Query<'_>) -> Vec<Self> {
        let of_unseen = |Unseen { owner, tool, why }: Unseen<'_>| {
            let is_cell = owner.kind != CallKind::Tool;
            Self { what: if is_cell { Absence::Nested(owner.id, tool) } else { Absence::Anything(owner.id.0) }, why }
        };
        let of_call = |call: View<'_, Call>| Vec::from_iter(call.unseen().into_iter().map(of_unseen));
        query.call_ids().into_iter().filter_map(|id| query.with_call(id, of_call)).flatten().collect()
    }

    /// What may be missing of `kind`, in a session that lacks these [`calls`](Self::calls).
    pub(super) fn of_kind(query: &Query<'_>, kind: Kind, calls: &[Self]) -> Vec<Self> {
        let mut missing = Vec::new();
        match (kind, query.require_recorded(Gap::Retries)) {
            (Kind::File, _) => missing.extend(query.call_ids().into_iter().filter_map(|id| {
                let why = query.with_call(id, |call| call.hides_no_change())?.err()?;
                Some(Self { what: Absence::Changes(id), why })
            })),
            (Kind::Inference, Err(why)) => {
                missing.extend(query.turns().map(|turn| Self { what: Absence::Retries(turn.id), why }));
            }
            _ => {}
        }
        missing.extend(calls.iter().filter_map(|call| call.as_kind(kind)));
        let anything = |from, why| Self { what: Absence::Anything(from), why };
        if let Err(why) = query.require_recorded(Gap::UndecodedRequests) {
            missing.push(anything(query.session().first_undecoded.unwrap_or_else(|| query.first_event()), why));
        }
        let of_kind = match kind {
            Kind::Approval => query.require_recorded(Gap::Approvals),
            Kind::Call | Kind::Inference => query.require_recorded(Gap::SilentSteps),
            _ => Ok(()),
        };
        let complete = of_kind.and(query.require_recorded(Gap::SubAgents)).and(query.require_intact());
        missing.extend(complete.err().map(|why| anything(query.first_event(), why)));
        missing
    }

    /// What these unseen calls may hide of `kind`.
    fn as_kind(&self, kind: Kind) -> Option<Self> {
        match (&self.what, kind) {
            (Absence::Anything(_), _) | (_, Kind::Call) => Some(self.clone()),
            (Absence::Nested(cell, tool), Kind::File) => {
                let only_reads = tool.as_deref().map(ToolKind::of).is_some_and(ToolKind::only_reads);
                (!only_reads).then_some(Self { what: Absence::Changes(*cell), why: self.why })
            }
            _ => None,
        }
    }
}
