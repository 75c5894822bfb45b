//! The agent's questions as values, which a front end answers when its user does.

use rollbook_trace::event::Scope;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use crate::{ApprovalRequest, Approver, BoxFuture, Consent, Question};

/// A question that the agent waits on. Dropping it answers nothing.
pub enum UserRequest {
    Approval(Box<ApprovalRequest>, oneshot::Sender<Consent>),
    Question(Question, oneshot::Sender<Option<String>>),
}

#[derive(Debug, PartialEq)]
pub enum Answer {
    Consent(Consent),
    Text(String),
}

impl UserRequest {
    /// What a line that the user typed means as an answer, if it is one.
    pub fn read(&self, line: &str) -> Option<Answer> {
        let line = line.trim();
        match self {
            Self::Approval(request, _) => {
                let (word, reason) = line.split_once([' ', ',']).unwrap_or((line, ""));
                Some(Answer::Consent(match (word.to_lowercase().as_str(), reason.trim()) {
                    ("y" | "yes", "") => Consent::Approve(Scope::Once),
                    ("t" | "turn", "") => Consent::Approve(Scope::Turn),
                    ("s" | "session", "") => Consent::Approve(Scope::Session),
                    ("a" | "always", "") if request.rule.is_some() => Consent::Approve(Scope::Rule),
                    ("n" | "no", reason) => Consent::Deny(Some(reason.to_owned()).filter(|reason| !reason.is_empty())),
                    ("q" | "quit", "") => Consent::Abort,
                    _ => return None,
                }))
            }
            Self::Question(..) if line.is_empty() => None,
            Self::Question(question, _) => {
                let chosen =
                    line.parse::<usize>().ok().and_then(|number| question.options().nth(number.checked_sub(1)?));
                Some(Answer::Text(chosen.map_or(line, |(label, _)| label).to_owned()))
            }
        }
    }

    /// Sends the answer to the agent. An answer of the wrong kind denies the call, or leaves the question unanswered.
    pub fn answer(self, answer: Answer) {
        match (self, answer) {
            (Self::Approval(_, reply), Answer::Consent(consent)) => drop(reply.send(consent)),
            (Self::Approval(_, reply), Answer::Text(_)) => drop(reply.send(Consent::Deny(None))),
            (Self::Question(_, reply), Answer::Text(text)) => drop(reply.send(Some(text))),
            (Self::Question(_, reply), Answer::Consent(_)) => drop(reply.send(None)),
        }
    }
}

/// An approver that sends each question into a channel, converted to an `E`.
pub struct ChannelApprover<E> {
    asked: UnboundedSender<E>,
    takes_questions: bool,
}

impl<E: From<UserRequest>> ChannelApprover<E> {
    pub fn new(asked: UnboundedSender<E>, takes_questions: bool) -> Self {
        Self { asked, takes_questions }
    }

    fn ask<T: Send + 'static>(&self, question: impl FnOnce(oneshot::Sender<T>) -> UserRequest) -> BoxFuture<'_, T> {
        let (reply, answer) = oneshot::channel();
        let _ = self.asked.send(question(reply).into());
        Box::pin(async {
            match answer.await {
                Ok(answer) => answer,
                Err(_) => std::future::pending().await,
            }
        })
    }
}

impl<E: From<UserRequest> + Send> Approver for ChannelApprover<E> {
    fn approve(&self, request: ApprovalRequest) -> BoxFuture<'_, Consent> {
        self.ask(|reply| UserRequest::Approval(request.into(), reply))
    }

    fn takes_questions(&self) -> bool {
        self.takes_questions
    }

    fn answer(&self, question: Question) -> BoxFuture<'_, Option<String>> {
        self.ask(|reply| UserRequest::Question(question, reply))
    }
}
