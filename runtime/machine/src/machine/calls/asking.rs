//! An approval request on its way to an answer: hooks first, then the reviewer or a person.

use rollbook_core::event::{Decider, Event, Record, Scope, Verdict};
use rollbook_core::{ApprovalId, Digest, Seq, build};

use crate::machine::Scene;
use crate::machine::review::Review;
use crate::{ApprovalRequest, Effect, Reviewer, Setup};

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Asking {
    pub(super) approval: ApprovalId,
    pub(super) grant: Option<Digest>,
    pub(super) request: Box<ApprovalRequest>,
    judge: Judge,
}

#[derive(Debug, Clone, PartialEq)]
enum Judge {
    /// One hook's yes holds only if no later one says no.
    Hooks {
        approved: bool,
    },
    Ruled(Verdict, Option<String>),
    Model(Box<Review>),
    Person,
}

impl Asking {
    pub(super) fn new(approval: ApprovalId, grant: Option<Digest>, request: ApprovalRequest) -> Self {
        Self { approval, grant, request: request.into(), judge: Judge::Hooks { approved: false } }
    }

    pub(super) fn knows(&self, object: Seq) -> bool {
        self.approval.0 == object || matches!(&self.judge, Judge::Model(review) if review.inference() == Some(object))
    }

    pub(super) fn open_effect(&self) -> Option<Seq> {
        match &self.judge {
            Judge::Hooks { .. } | Judge::Ruled(..) => None,
            Judge::Model(review) => review.open_effect(),
            Judge::Person => Some(self.approval.0),
        }
    }

    pub(super) fn is_out(&self) -> bool {
        matches!(&self.judge, Judge::Model(review) if review.is_out())
    }

    pub(super) fn is_with_hooks(&self) -> bool {
        matches!(self.judge, Judge::Hooks { .. })
    }

    /// Whether an answer can be recorded now. Nobody else may give one while hooks or the reviewer are at work.
    pub(super) fn takes_answer(&self) -> bool {
        self.judge == Judge::Person || !(self.is_with_hooks() || self.open_effect().is_some())
    }

    /// One hook has ended.
    pub(super) fn hooked(&mut self, approves: bool, objection: Option<String>) {
        match (&mut self.judge, objection) {
            (_, Some(reason)) => self.judge = Judge::Ruled(Verdict::Denied, Some(reason)),
            (Judge::Hooks { approved }, None) => *approved |= approves,
            _ => {}
        }
    }

    /// No hook is left.
    pub(super) fn pass_on(&mut self, setup: &Setup) {
        self.judge = match (&self.judge, setup.settings.approvals_reviewer) {
            (Judge::Hooks { approved: true }, _) => Judge::Ruled(Verdict::Approved, None),
            (Judge::Hooks { .. }, Reviewer::AutoReview) => Judge::Model(Box::default()),
            (Judge::Hooks { .. }, Reviewer::User) => Judge::Person,
            _ => return,
        };
    }

    /// Folds in an event of its review.
    pub(super) fn apply(&mut self, record: &Record) -> Result<(), String> {
        if let Judge::Model(review) = &mut self.judge {
            review.apply(record)
        } else {
            Err("no review is under way".into())
        }
    }

    pub(super) fn next_decision(&self, scene: &Scene<'_>) -> Option<Event> {
        match &self.judge {
            Judge::Hooks { .. } | Judge::Person => None,
            Judge::Ruled(verdict, reason) => Some(build!(Event::ApprovalResolved {
                approval: self.approval,
                verdict: *verdict,
                by: Decider::Hook,
                scope: Scope::Once,
                reason: reason.clone(),
            })),
            Judge::Model(review) => review.next_decision(self.approval, scene, &self.request),
        }
    }

    /// What must be done for `record`, which was about this request.
    pub(super) fn effect(&self, record: &Record, setup: &Setup) -> Option<Effect> {
        match &self.judge {
            Judge::Hooks { .. } | Judge::Ruled(..) => None,
            Judge::Model(review) => review.effect(record, setup),
            Judge::Person => Some(Effect::Ask { approval: self.approval, request: self.request.clone() }),
        }
    }
}
