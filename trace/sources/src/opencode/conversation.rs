//! Listing the steps of one session's messages.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::iter::Peekable;

use rollbook_core::event::{
    CallStatus, Failure, FailureKind, InferenceStatus, Item, Origin, Outcome, Response, Role, Trigger,
};
use rollbook_core::{Digest, Timestamp};

use super::detect::Info;
use super::message::{Assistant, Content, Message};
use crate::derived::At;
use crate::transcript::spawns::SpawnCall;
use crate::transcript::{Body, Compaction, Part, StepList};

/// What OpenCode sends for a call that has no result, without recording it.
const STAND_IN: &str = "[Tool execution was interrupted]";
/// What it sends before a summary, as if the user had asked.
const SUMMARY_QUESTION: &str = "What did we do so far?";

type Messages = Peekable<std::vec::IntoIter<Message>>;

#[derive(Default)]
pub(super) struct Conversation {
    thread: usize,
    is_sub_agent: bool,
    pub(super) steps: StepList,
    /// The first step of each message.
    first_steps: HashMap<String, usize>,
    /// The outputs that are still to be cleared, the earliest first.
    to_clear: BinaryHeap<Reverse<(Timestamp, String)>>,
    /// The next message repeats the prompt that a request was too long with.
    repeats_prompt: bool,
    pub(super) spawns: Vec<SpawnCall>,
    /// The hash of its first prompt.
    pub(super) prompt: Option<Digest>,
}

impl Conversation {
    pub(super) fn of(thread: usize, info: &Info, messages: Vec<Message>) -> Self {
        let mut conversation = Self { thread, is_sub_agent: thread > 0, ..Self::default() };
        let mut messages = messages.into_iter().peekable();
        while let Some(message) = messages.next() {
            // A fork starts with copies of its parent's messages, which keep their times.
            let is_inherited = message.at.time.zip(info.created).is_some_and(|(said, created)| said < created);
            conversation.add(message, is_inherited, &mut messages);
        }
        conversation.finish(info);
        conversation
    }

    fn add(&mut self, Message { id, at, content, unknown }: Message, is_inherited: bool, rest: &mut Messages) {
        let was_killed = !self.steps.open_calls().is_empty();
        if was_killed {
            self.steps.answer_open_calls(at, CallStatus::OutcomeUnknown, STAND_IN);
            self.steps.close_turn(at);
        }
        self.steps.is_inherited = is_inherited;
        self.clear_outputs(at, at.time);
        self.first_steps.insert(id, self.steps.len());
        let repeats_prompt = std::mem::take(&mut self.repeats_prompt);
        match content {
            Content::User { items, prompt } => {
                self.prompt = self.prompt.or(prompt);
                self.add_items(at, items, repeats_prompt);
            }
            Content::Compaction { trigger, keep_from } => self.add_compaction(at, trigger, keep_from, rest),
            Content::Assistant(message) => self.add_reply(at, *message, rest.peek().map(|next| &next.content)),
            Content::Unknown => {}
        }
        self.steps.extend(at, unknown.into_iter().map(Body::Unknown));
    }

    fn add_items(&mut self, at: At, items: Vec<Item>, repeats_prompt: bool) {
        for mut item in items {
            item.origin = match item.origin {
                Origin::User if repeats_prompt => Origin::Carried,
                Origin::User if self.is_sub_agent => Origin::Agent,
                origin => origin,
            };
            self.steps.push(at, Body::Input(item));
        }
    }

    fn add_reply(&mut self, at: At, message: Assistant, next: Option<&Content>) {
        let Assistant { mut reply, results, spawns, cleared, sent_as, is_clients, ending, .. } = message;
        // A request that was too long leaves no error, only a compaction.
        if reply.response.status == InferenceStatus::Unfinished
            && matches!(next, Some(Content::Compaction { trigger: Trigger::Overflow, .. }))
        {
            reply.response = Response::failed(Failure::new(FailureKind::ContextOverflow, "the request was too long"));
        }
        // What had arrived of an answer that was stopped is sent back all the same.
        let was_cut = matches!(reply.response.status, InferenceStatus::Cancelled | InferenceStatus::Unfinished);
        let resent: Vec<_> = reply.parts.iter().filter(|_| was_cut).map(|part| item(part, Origin::Carried)).collect();
        let end = reply.end;
        let was_inherited = self.steps.is_inherited;
        self.steps.is_inherited |= is_clients;
        let step = self.steps.push(at, Body::Reply(reply.into()));
        for (at, result) in results {
            self.steps.push(at, Body::Result(result.into()));
        }
        self.steps.is_inherited = was_inherited;
        self.steps.extend(end, sent_as.into_iter().map(|(call_id, json)| Body::SendCallAs(call_id, json)));
        self.steps.extend(end, resent.into_iter().map(Body::Input));
        if !was_inherited {
            self.spawns.extend(spawns.into_iter().map(|spawn| SpawnCall { thread: self.thread, step, ..spawn }));
        }
        self.to_clear.extend(cleared.into_iter().map(Reverse));
        if let Some((outcome, error)) = ending.filter(|_| !matches!(next, Some(Content::Assistant(_)))) {
            self.steps.push(end, Body::EndIfRunning(outcome, error.map(Into::into)));
        }
    }

    /// A compaction is a message that asks for a summary, and the next message, which is that summary.
    fn add_compaction(&mut self, at: At, trigger: Trigger, keep_from: Option<String>, rest: &mut Messages) {
        let is_summary = |next: &Message| matches!(&next.content, Content::Assistant(message) if message.is_summary);
        let Some(Message { id, content: Content::Assistant(summary), .. }) = rest.next_if(is_summary) else { return };
        self.first_steps.insert(id, self.steps.len());
        let reply = summary.reply;
        let end = At { time: reply.end.time.or(at.time), ..reply.end };
        let mut compaction = Compaction::new(trigger);
        if reply.response.status == InferenceStatus::Completed {
            let question = Item::message(Role::User, Origin::Notice, SUMMARY_QUESTION, &[]);
            let answer = reply.parts.iter().filter(|part| part.call.is_none()).map(|part| item(part, Origin::Summary));
            compaction.kept_steps = vec![self.steps.hold(end, [question].into_iter().chain(answer))];
            compaction.keep_from = keep_from.and_then(|id| self.first_steps.get(&id).copied());
            self.repeats_prompt = trigger == Trigger::Overflow;
        } else {
            let unfinished = || Failure::new(FailureKind::Other, "the summary was not finished");
            compaction.error = Some(reply.response.error.clone().unwrap_or_else(unfinished));
        }
        let error = reply.response.error.clone();
        compaction.requests.push(reply);
        self.steps.push(end, Body::Compaction(compaction.into()));
        if let Some(error) = error {
            self.steps.push(end, Body::EndIfRunning(Outcome::Failed, Some(error.into())));
        }
    }

    /// Clears the outputs that had been cleared by the time `until`.
    fn clear_outputs(&mut self, at: At, until: Option<Timestamp>) {
        let mut call_ids = Vec::new();
        while self.to_clear.peek().is_some_and(|Reverse((time, _))| Some(*time) <= until) {
            call_ids.extend(self.to_clear.pop().map(|Reverse((_, call_id))| call_id));
        }
        if !call_ids.is_empty() {
            self.steps.push(At { time: None, ..at }, Body::Clear(call_ids));
        }
    }

    fn finish(&mut self, info: &Info) {
        let Some(at) = self.steps.steps.last().map(|step| step.at) else { return };
        self.clear_outputs(at, Some(Timestamp(i64::MAX)));
        // The rows stay until the next prompt, which deletes them.
        if let Some(step) = info.undone_from.as_ref().and_then(|id| self.first_steps.get(id)) {
            self.steps.push(at, Body::Rewind(step.checked_sub(1)));
        }
    }
}

fn item(part: &Part, origin: Origin) -> Item {
    Item::new(part.kind.clone(), origin, part.json.clone())
}
