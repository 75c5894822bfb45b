//! Whether a request goes on from a thread, and how well it fits.

use std::collections::HashSet;

use rollbook_core::event::{ItemKind, Role, Settings};

use super::{Thread, steps_of};
use crate::exchanges::compaction::MIN_QUOTE_BYTES;
use crate::exchanges::parsed_request::{ItemIdentity, ParsedRequest};
use crate::frameworks::Speaker;
use crate::purpose::Purpose;

impl Thread {
    /// Whether what `request` says of its purpose allows it to be in this thread.
    pub(in crate::exchanges) fn may_take(&self, request: &ParsedRequest<'_>) -> bool {
        match request.labels.purpose {
            Purpose::Side(_) => self.side.is_some(),
            Purpose::SubAgent => self.parent.is_some() || self.name.is_some(),
            Purpose::Conversation | Purpose::Compaction => true,
        }
    }

    /// How much of this thread a request for a summary has: as items, or else quoted in a text.
    pub(in crate::exchanges) fn likeness(&self, request: &ParsedRequest<'_>) -> (usize, bool) {
        let own: HashSet<_> = self.items().map(|item| item.digest).collect();
        let shared = request.items.iter().filter(|item| own.contains(&item.digest)).count();
        (shared, self.first_prompt.len() >= MIN_QUOTE_BYTES && request.quotes(&self.first_prompt))
    }

    /// Whether `request` quotes the summary that the client has just asked for.
    pub(in crate::exchanges) fn is_summarised_in(&self, request: &ParsedRequest<'_>) -> bool {
        self.compaction.as_ref().is_some_and(|it| it.quoted_in(request, 0..request.items.len()).is_some())
    }

    pub(in crate::exchanges) fn is_start_of(&self, request: &ParsedRequest<'_>) -> bool {
        let counts = |item: &&ItemIdentity| item.kind != ItemKind::Reasoning;
        let mut theirs = request.items.iter().filter(counts);
        self.items().filter(counts).all(|own| theirs.next().is_some_and(|item| item.digest == own.digest))
    }

    /// Whether `request` goes on from this thread's latest one with what a framework made of the answer. Such a
    /// framework may drop the answer or rewrite it. The value ranks the threads for which that holds.
    pub(in crate::exchanges) fn is_reported_on_by(&self, request: &ParsedRequest<'_>) -> Option<(bool, usize, bool)> {
        let mut places = steps_of(request);
        let is_repeated =
            self.last_sent.iter().all(|own| places.next().is_some_and(|at| request.items[at].digest == *own));
        let added: Vec<_> = places.filter(|_| is_repeated && self.answers > 0).collect();
        let texts = |role| {
            added
                .iter()
                .filter(move |at| request.items[**at].kind == ItemKind::Message(role))
                .map(|at| request.text(*at))
        };
        let reply = texts(Role::User).next()?;
        let is_echo = |text: String| {
            let said = self.last_answer.trim();
            (!said.is_empty() && text.contains(said)) || self.calls.open().any(|call| text.contains(&call.call.call_id))
        };
        let is_echoed = texts(Role::Assistant).any(is_echo);
        let is_cut = || texts(Role::Assistant).all(|text| self.last_answer.contains(text.trim()));
        let is_report = request.framework.speaker(&reply) == Speaker::Framework
            || (self.calls.awaits_message() && (is_echoed || is_cut()));
        is_report.then_some((is_echoed, self.last_sent.len(), self.is_in_turn()))
    }

    /// Whether `request` is for the agent that an open call hands off to, which was given only part of the history.
    pub(in crate::exchanges) fn hands_off_to(&self, request: &ParsedRequest<'_>) -> bool {
        self.calls.awaits_handoff()
            && (self.calls.system() != request.sent.outline.system || !self.has_tools_of(request))
            && !self.last_prompt.is_empty()
            && request.quotes(&self.last_prompt)
    }

    /// Whether `request` starts another run of the agent that this thread started as, on the same prompt.
    pub(in crate::exchanges) fn is_run_again_by(&self, request: &ParsedRequest<'_>) -> bool {
        let (system, tools) = &self.first_setup;
        request.client.is_none()
            && (system, tools) == (&request.sent.outline.system, &request.settings.tools)
            && request.sent.outline.latest.last() == Some(&self.first_prompt)
    }

    pub(in crate::exchanges) fn started_as(&self, other: &Self) -> bool {
        self.first_setup == other.first_setup
    }

    pub(in crate::exchanges) fn is_of_known_agent(&self) -> bool {
        self.client.is_some()
    }

    /// Whether `request` is shorter and has the same system prompt and tools, as it would after a compaction.
    pub(in crate::exchanges) fn could_shrink_to(&self, request: &ParsedRequest<'_>) -> bool {
        let system = request.items.first().filter(|first| first.kind == ItemKind::Message(Role::Developer));
        let is_alike =
            |own: &Settings| own.instructions == request.settings.instructions && own.tools == request.settings.tools;
        self.answers > 1
            && request.items.len() < self.len()
            && self.builder.written_settings().is_some_and(is_alike)
            && system.is_none_or(|system| self.has(system))
    }
}
