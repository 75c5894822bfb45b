//! How the agent reaches a person.

use rollbook_core::event::{Decider, Scope, Verdict};
use rollbook_machine::{ApprovalRequest, Question};

use crate::BoxFuture;

/// Answers the agent's approval requests and the model's questions. Without one, every request is denied.
///
/// A future is dropped if the turn is interrupted. If the process dies first, the request is made again after a resume.
pub trait Approver: Send + Sync {
    /// Whether a call may run.
    fn approve(&self, request: ApprovalRequest) -> BoxFuture<'_, Consent>;

    /// Who gives the answers, for the record.
    fn decider(&self) -> Decider {
        Decider::User
    }

    /// Whether it answers questions. If not, the model is not offered `request_user_input`.
    fn takes_questions(&self) -> bool {
        false
    }

    /// The answer to one of the model's questions, or `None` if there is none.
    fn answer(&self, _question: Question) -> BoxFuture<'_, Option<String>> {
        Box::pin(async { None })
    }
}

/// The answer to an [`ApprovalRequest`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Consent {
    /// Run the call. Within this scope, identical calls run without another question.
    Approve(Scope),
    /// Do not run it. The turn goes on, and the model is told the reason if there is one.
    Deny(Option<String>),
    /// Do not run it, and interrupt the turn.
    Abort,
}

impl Consent {
    pub(crate) fn into_parts(self) -> (Verdict, Scope, Option<String>) {
        match self {
            Self::Approve(scope) => (Verdict::Approved, scope, None),
            Self::Deny(reason) => (Verdict::Denied, Scope::Once, reason),
            Self::Abort => (Verdict::Aborted, Scope::Once, None),
        }
    }
}
