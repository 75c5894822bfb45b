//! The person at the terminal. A line that they type answers the open question, or else steers the turn.

use std::collections::VecDeque;
use std::io::IsTerminal;

use rollbook_runtime::{ApprovalRequest, Approver, BoxFuture, Consent, Question};
use rollbook_trace::event::Scope;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;

use crate::view::{ACCENT, BOLD, DIM, Line, Out, WARN, quoted};

pub(super) enum Event {
    /// A line, or `None` once the terminal is closed.
    Typed(Option<String>),
    Asked(Asked),
}

pub(super) enum Asked {
    Approval(Box<ApprovalRequest>, oneshot::Sender<Consent>),
    Question(Question, oneshot::Sender<String>),
}

pub(super) struct Terminal {
    sender: UnboundedSender<Event>,
    events: UnboundedReceiver<Event>,
    /// The first is on the screen.
    open: VecDeque<Asked>,
    closed: bool,
}

/// The end of a [`Terminal`] that the agent holds.
pub(super) struct Person(UnboundedSender<Event>);

impl Approver for Person {
    fn approve(&self, request: ApprovalRequest) -> BoxFuture<'_, Consent> {
        let (reply, consent) = oneshot::channel();
        let _ = self.0.send(Event::Asked(Asked::Approval(request.into(), reply)));
        Box::pin(async { consent.await.unwrap_or_else(|_| Consent::Deny(Some("the terminal was closed.".into()))) })
    }

    fn takes_questions(&self) -> bool {
        true
    }

    fn answer(&self, question: Question) -> BoxFuture<'_, Option<String>> {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send(Event::Asked(Asked::Question(question, reply)));
        Box::pin(async { answer.await.ok() })
    }
}

impl Terminal {
    /// `None` unless there is a terminal that this process may read: a background job would be stopped for trying.
    pub(super) fn attach() -> Option<Self> {
        let in_background =
            rustix::termios::tcgetpgrp(std::io::stdin()).is_ok_and(|group| group != rustix::process::getpgrp());
        if !std::io::stdin().is_terminal() || !std::io::stderr().is_terminal() || in_background {
            return None;
        }
        let (sender, events) = unbounded_channel();
        let typed = sender.clone();
        std::thread::spawn(move || {
            let lines = std::io::stdin().lines().map_while(Result::ok).map(Some);
            lines.chain([None]).try_for_each(|line| typed.send(Event::Typed(line)).ok())
        });
        Some(Self { sender, events, open: VecDeque::new(), closed: false })
    }

    pub(super) fn approver(&self) -> Person {
        Person(self.sender.clone())
    }

    pub(super) async fn next(&mut self) -> Option<Event> {
        self.events.recv().await
    }

    /// Acts on an event. Returns a message that is meant for the model.
    pub(super) fn handle(&mut self, err: &mut Out, event: Event) -> Option<String> {
        match event {
            Event::Asked(_) if self.closed => return None,
            Event::Asked(asked) => {
                self.open.push_back(asked);
                if self.open.len() > 1 {
                    return None;
                }
            }
            Event::Typed(None) => (self.closed, self.open) = (true, VecDeque::new()),
            Event::Typed(Some(line)) => match self.open.pop_front() {
                None => return Some(line).filter(|line| !line.trim().is_empty()),
                Some(asked) => asked.answer(line.trim()).into_iter().for_each(|again| self.open.push_front(again)),
            },
        }
        self.open.front()?.show(err);
        None
    }
}

impl Asked {
    fn show(&self, err: &mut Out) {
        match self {
            Self::Approval(request, _) => {
                let whose = request.agent.as_ref().map(|agent| format!(" by {agent}")).unwrap_or_default();
                err.line(
                    Line::styled(WARN, format!("Approval needed{whose}"))
                        .text(format!(", because {}.", request.reason)),
                );
                // Never folded or cut: this is exactly what will run.
                request
                    .subject
                    .trim_end_matches('\n')
                    .split('\n')
                    .for_each(|line| err.line(Line::styled(DIM, "  │ ").with(BOLD, line)));
                err.line(Line::styled(DIM, "  in ").text(request.folder.to_string_lossy()));
                request
                    .permissions
                    .iter()
                    .for_each(|permission| err.line(Line::styled(DIM, "  it may ").with(WARN, permission)));
                request
                    .justification
                    .iter()
                    .for_each(|why| err.line(Line::styled(DIM, "  the model says: ").text(why)));
                let rule = request.rule.as_ref().map(|words| {
                    format!(", [a]lways for `{}`", words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" "))
                });
                err.prompt(&Line::styled(
                    ACCENT,
                    format!(
                        "[y]es, this [t]urn, this [s]ession{}, [n]o and why, [q]uit the turn:",
                        rule.unwrap_or_default()
                    ),
                ));
            }
            Self::Question(question, _) => {
                err.line(Line::styled(BOLD, &question.question));
                for (number, (label, description)) in (1..).zip(question.options()) {
                    err.line(Line::from(format!("  {number}. {label}  ")).with(DIM, description));
                }
                err.prompt(&Line::styled(ACCENT, "Answer:"));
            }
        }
    }

    /// Gives the answer, or gives the question back if `line` is none.
    fn answer(self, line: &str) -> Option<Self> {
        match self {
            Self::Approval(request, reply) => {
                let (word, reason) = line.split_once([' ', ',']).unwrap_or((line, ""));
                let consent = match (word.to_lowercase().as_str(), reason.trim()) {
                    ("y" | "yes", "") => Consent::Approve(Scope::Once),
                    ("t" | "turn", "") => Consent::Approve(Scope::Turn),
                    ("s" | "session", "") => Consent::Approve(Scope::Session),
                    ("a" | "always", "") if request.rule.is_some() => Consent::Approve(Scope::Rule),
                    ("n" | "no", reason) => Consent::Deny(Some(reason.to_owned()).filter(|reason| !reason.is_empty())),
                    ("q" | "quit", "") => Consent::Abort,
                    _ => return Some(Self::Approval(request, reply)),
                };
                let _ = reply.send(consent);
            }
            Self::Question(question, reply) if line.is_empty() => return Some(Self::Question(question, reply)),
            Self::Question(question, reply) => {
                let chosen =
                    line.parse::<usize>().ok().and_then(|number| question.options().nth(number.checked_sub(1)?));
                let _ = reply.send(chosen.map_or(line, |(label, _)| label).to_owned());
            }
        }
        None
    }
}
