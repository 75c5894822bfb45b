//! The lines of one thread of a session, before they become steps.

use std::collections::HashSet;

use rollbook_core::build;
use rollbook_core::event::Settings;

use super::key::Key;
use super::line::{Line, LineContent};
use super::requests::Requests;
use super::steps;
use super::tree::Links;
use crate::derived::{At, Derived};
use crate::transcript::Thread;

pub(super) struct ThreadLines {
    pub(super) start: At,
    pub(super) cwd: Option<String>,
    /// A sub-agent's id, in the versions that give one.
    pub(super) agent: Option<String>,
    /// The lines are the partial copy that its parent's progress lines carry.
    pub(super) is_copy: bool,
    pub(super) lines: Vec<Line>,
    pub(super) requests: Requests,
}

impl ThreadLines {
    pub(super) fn writes_summary(&self) -> bool {
        self.agent.as_ref().is_some_and(|agent| agent.starts_with("acompact"))
    }

    /// What it was first asked.
    pub(super) fn prompt(&self) -> Option<Key> {
        self.lines.iter().find_map(|line| if let LineContent::User(user) = &line.content { user.prompt } else { None })
    }

    pub(super) fn into_thread(self, counted: &mut HashSet<Key>, out: &mut Derived) -> Thread {
        let links = if self.is_copy || self.writes_summary() { Links::Lost } else { Links::Kept };
        let steps = steps::of(self.lines, links, self.requests, counted, out);
        // A fork began with its own work, not with the copy before that.
        let first_own = steps.iter().find(|step| step.is_own && step.at.time.is_some());
        let start = first_own.filter(|_| steps.first().is_some_and(|step| !step.is_own)).map_or(self.start, |it| it.at);
        Thread::new(start, build!(Settings { cwd: self.cwd, ..Settings::default() }), steps)
    }
}
