//! An approval request on its way to an answer: hooks first, then the reviewer or a person.

use rollbook_core::event::{Decider, Event, Record, Verdict};
use rollbook_core::{ApprovalId, Digest, Seq};

use crate::machine::ThreadView;
use crate::machine::review::{Review, resolution};
use crate::{ApprovalRequest, Effect, Reviewer, Setup};

#[derive(Debug, Clone, PartialEq)]
pub(super) struct PendingApproval {
    pub(super) approval: ApprovalId,
    pub(super) grant: Option<Digest>,
    pub(super) request: Box<ApprovalRequest>,
    stage: ApprovalStage,
}

#[derive(Debug, Clone, PartialEq)]
enum ApprovalStage {
    /// Hooks are running. An approval by one hook holds only if no later hook objects.
    Hooks {
        approved: bool,
    },
    /// Hooks have decided, and the verdict is not logged yet.
    Decided(Verdict, Option<String>),
    Review(Box<Review>),
    User,
}

impl PendingApproval {
    pub(super) fn new(approval: ApprovalId, grant: Option<Digest>, request: ApprovalRequest) -> Self {
        Self { approval, grant, request: request.into(), stage: ApprovalStage::Hooks { approved: false } }
    }

    pub(super) fn owns(&self, object: Seq) -> bool {
        self.approval.0 == object
            || matches!(&self.stage, ApprovalStage::Review(review) if review.attempts.inference() == Some(object))
    }

    pub(super) fn open_effect(&self) -> Option<Seq> {
        match &self.stage {
            ApprovalStage::Hooks { .. } | ApprovalStage::Decided(..) => None,
            ApprovalStage::Review(review) => review.attempts.open_effect(),
            ApprovalStage::User => Some(self.approval.0),
        }
    }

    /// Whether the reviewer's request is in flight. Its end must be recorded even if the call is abandoned.
    pub(super) fn is_request_in_flight(&self) -> bool {
        matches!(&self.stage, ApprovalStage::Review(review) if review.attempts.is_waiting(true))
    }

    pub(super) fn is_with_hooks(&self) -> bool {
        matches!(self.stage, ApprovalStage::Hooks { .. })
    }

    /// Whether an answer can be recorded now. None may be given while hooks or the reviewer are running.
    pub(super) fn accepts_answer(&self) -> bool {
        self.stage == ApprovalStage::User || !(self.is_with_hooks() || self.open_effect().is_some())
    }

    /// Takes the verdict of one hook that has ended.
    pub(super) fn end_hook(&mut self, approves: bool, objection: Option<String>) {
        match (&mut self.stage, objection) {
            (_, Some(reason)) => self.stage = ApprovalStage::Decided(Verdict::Denied, Some(reason)),
            (ApprovalStage::Hooks { approved }, None) => *approved |= approves,
            _ => {}
        }
    }

    /// Hands the request to the reviewer or a person once the last hook has ended, unless a hook has decided.
    pub(super) fn pass_to_reviewer(&mut self, setup: &Setup) {
        self.stage = match (&self.stage, setup.settings.approvals_reviewer) {
            (ApprovalStage::Hooks { approved: true }, _) => ApprovalStage::Decided(Verdict::Approved, None),
            (ApprovalStage::Hooks { .. }, Reviewer::AutoReview) => ApprovalStage::Review(Box::default()),
            (ApprovalStage::Hooks { .. }, Reviewer::User) => ApprovalStage::User,
            _ => return,
        };
    }

    /// Folds in an event of its review.
    pub(super) fn apply(&mut self, record: &Record) -> Result<(), String> {
        let ApprovalStage::Review(review) = &mut self.stage else { return Err("no review is under way".into()) };
        review.apply(record)
    }

    pub(super) fn next_decision(&self, view: &ThreadView<'_>) -> Option<Event> {
        match &self.stage {
            ApprovalStage::Hooks { .. } | ApprovalStage::User => None,
            ApprovalStage::Decided(verdict, reason) => {
                Some(resolution(self.approval, *verdict, Decider::Hook, reason.clone()))
            }
            ApprovalStage::Review(review) => review.next_decision(self.approval, view, &self.request),
        }
    }

    /// What must be done for `record`, which was about this request.
    pub(super) fn effect(&self, record: &Record, setup: &Setup) -> Option<Effect> {
        match &self.stage {
            ApprovalStage::Hooks { .. } | ApprovalStage::Decided(..) => None,
            ApprovalStage::Review(review) => review.effect(record, setup),
            ApprovalStage::User => Some(Effect::Ask { approval: self.approval, request: self.request.clone() }),
        }
    }
}
