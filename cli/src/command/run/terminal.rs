//! Reads what the user types during `run`. A line answers the open question, or else steers the turn.

use std::collections::VecDeque;
use std::io::IsTerminal;

use rollbook_report::text::{ACCENT, BOLD, DIM, Line, WARN};
use rollbook_runtime::Consent;
use rollbook_runtime::conversation::{Answer, ChannelApprover, UserRequest};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::view::Out;
use crate::view::progress::{approval_details, rule_prefix};

pub(super) enum Event {
    /// A line, or `None` once the terminal is closed.
    Typed(Option<String>),
    UserRequest(UserRequest),
}

impl From<UserRequest> for Event {
    fn from(asked: UserRequest) -> Self {
        Self::UserRequest(asked)
    }
}

pub(super) struct Terminal {
    sender: UnboundedSender<Event>,
    events: UnboundedReceiver<Event>,
    /// The questions that wait for an answer. The first is on the screen.
    open: VecDeque<UserRequest>,
    closed: bool,
}

impl Terminal {
    /// `None` unless there is a terminal that this process may read: a background job would be stopped for trying.
    pub(super) fn attach() -> Option<Self> {
        if !std::io::stdin().is_terminal() || !std::io::stderr().is_terminal() || crate::signals::is_in_background() {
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

    pub(super) fn approver(&self) -> ChannelApprover<Event> {
        ChannelApprover::new(self.sender.clone(), true)
    }

    pub(super) async fn next(&mut self) -> Option<Event> {
        self.events.recv().await
    }

    /// Acts on an event. Returns a message that is meant for the model.
    pub(super) fn handle(&mut self, err: &mut Out, event: Event) -> Option<String> {
        match event {
            Event::UserRequest(asked) => {
                self.open.push_back(asked);
                if self.open.len() > 1 && !self.closed {
                    return None;
                }
            }
            Event::Typed(None) => self.closed = true,
            Event::Typed(Some(line)) => match self.open.pop_front() {
                None => return Some(line).filter(|line| !line.trim().is_empty()),
                Some(asked) => match asked.read(&line) {
                    Some(answer) => asked.answer(answer),
                    None => self.open.push_front(asked),
                },
            },
        }
        if self.closed {
            let refusal = || Answer::Consent(Consent::Deny(Some("the terminal was closed.".into())));
            self.open.drain(..).for_each(|asked| asked.answer(refusal()));
        }
        show(self.open.front()?, err);
        None
    }
}

fn show(asked: &UserRequest, err: &mut Out) {
    match asked {
        UserRequest::Approval(request, _) => {
            let whose = request.agent.as_ref().map(|agent| format!(" by {agent}")).unwrap_or_default();
            let title = Line::styled(WARN, format!("Approval needed{whose}"));
            err.line(title.text(format!(", because {}.", request.reason)));
            // Never folded or cut: this is exactly what will run.
            for line in request.subject.trim_end_matches('\n').split('\n') {
                err.line(Line::styled(DIM, "  │ ").with(BOLD, line));
            }
            approval_details(request).into_iter().for_each(|line| err.line(Line::from("  ").then(line)));
            let always = rule_prefix(request).map(|prefix| format!(", [a]lways for `{prefix}`")).unwrap_or_default();
            let choices = format!("[y]es, this [t]urn, this [s]ession{always}, [n]o and why, [q]uit the turn:");
            err.prompt(&Line::styled(ACCENT, choices));
        }
        UserRequest::Question(question, _) => {
            err.line(Line::styled(BOLD, &question.question));
            for (number, (label, description)) in (1..).zip(question.options()) {
                err.line(Line::from(format!("  {number}. {label}  ")).with(DIM, description));
            }
            err.prompt(&Line::styled(ACCENT, "Answer:"));
        }
    }
}
