//! Listing one thread's steps, for an importer that goes through its records in order.

use std::ops::Range;

use rollbook_core::event::{CallResult, CallStatus, Item, Origin, Outcome, Usage};

use super::{Body, Part, Reply, Step, ToolResult};
use crate::derived::At;
use crate::items;

#[derive(Default)]
pub(crate) struct StepList {
    pub(crate) steps: Vec<Step>,
    /// The steps that are added now are copies of work that is counted elsewhere.
    pub(crate) is_inherited: bool,
    /// The calls of the latest reply that have no result yet, in order.
    open_calls: Vec<String>,
    awaits_reply: bool,
    /// A person stopped one of the latest reply's calls.
    was_stopped: bool,
}

impl StepList {
    /// Adds a step, and returns its index.
    pub(crate) fn push(&mut self, at: At, body: Body) -> usize {
        match &body {
            Body::Reply(reply) => {
                self.open_calls.clear();
                self.open_calls.extend(reply.call_ids().map(str::to_owned));
                self.awaits_reply = false;
                self.was_stopped = false;
            }
            Body::Result(result) => {
                self.open_calls.retain(|open| *open != result.call_id);
                self.awaits_reply = true;
                self.was_stopped |= result.result.status == CallStatus::Interrupted;
            }
            Body::Input(item) => self.awaits_reply |= matches!(item.origin, Origin::User | Origin::Agent),
            Body::EndIfRunning(..) | Body::Rewind(_) => {
                self.awaits_reply = false;
                self.was_stopped = false;
            }
            Body::Abandon => self.open_calls.clear(),
            _ => {}
        }
        self.steps.push(Step { at, is_own: !self.is_inherited, body });
        self.steps.len() - 1
    }

    pub(crate) fn extend(&mut self, at: At, bodies: impl IntoIterator<Item = Body>) {
        for body in bodies {
            self.push(at, body);
        }
    }

    pub(crate) fn is_reply(&self, step: usize) -> bool {
        matches!(self.steps[step].body, Body::Reply(_))
    }

    /// The last step, if it is a reply.
    pub(crate) fn latest_reply(&mut self) -> Option<&mut Reply> {
        if let Body::Reply(reply) = &mut self.steps.last_mut()?.body { Some(reply) } else { None }
    }

    /// Adds to the latest reply, which is at `step`, more of it that was written later.
    pub(crate) fn extend_reply(&mut self, step: usize, end: At, parts: Vec<Part>, usage: Option<Usage>) {
        let Body::Reply(reply) = &mut self.steps[step].body else { return };
        let calls = parts.iter().filter_map(|part| part.call.as_ref());
        self.open_calls.extend(calls.map(|call| call.request.call_id.clone()));
        reply.parts.extend(parts);
        reply.response.usage = usage.or(reply.response.usage);
        reply.end = end;
    }

    pub(crate) fn len(&self) -> usize {
        self.steps.len()
    }

    pub(crate) fn open_calls(&self) -> &[String] {
        &self.open_calls
    }

    /// Whether the model has yet to answer a prompt or a result.
    pub(crate) fn awaits_reply(&self) -> bool {
        self.awaits_reply
    }

    /// Gives each open call the result `text`, as an agent does that sends a stand-in and does not record it.
    pub(crate) fn answer_open_calls(&mut self, at: At, status: CallStatus, text: &str) {
        for call_id in std::mem::take(&mut self.open_calls) {
            let json = items::output_with_text(&call_id, text);
            let result = ToolResult::new(call_id, json, CallResult::new(status, text));
            self.push(At { time: None, ..at }, Body::Result(result.into()));
        }
    }

    /// Notes that nothing more happens in the latest turn. If that was still running, it was stopped or killed.
    pub(crate) fn close_turn(&mut self, at: At) {
        let outcome = if self.was_stopped { Outcome::Interrupted } else { Outcome::Unfinished };
        self.push(at, Body::EndIfRunning(outcome, None));
    }

    /// Adds `items` as [`Body::Held`], and returns their steps.
    pub(crate) fn hold(&mut self, at: At, items: impl IntoIterator<Item = Item>) -> Range<usize> {
        let start = self.len();
        self.extend(at, items.into_iter().map(Body::Held));
        start..self.len()
    }

    pub(crate) fn finish(mut self) -> Vec<Step> {
        if let Some(at) = self.steps.last().map(|step| step.at).filter(|_| self.was_stopped) {
            self.close_turn(at);
        }
        self.steps
    }
}
