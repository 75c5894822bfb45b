//! Listing the steps of the root or of one sub-agent.
//!
//! Events are written as they happen. The model gets results in the order of their calls, and a compaction that ended
//! in the background only with its next request, so both wait here until the conversation moves on.

use std::collections::VecDeque;
use std::mem::take;

use rollbook_core::build;
use rollbook_core::event::{
    CallStatus, Failure, InferenceStatus, Item, Origin, Outcome, Response, Role, Settings, SidePurpose, Usage,
};
use rollbook_core::json::{self, Object};

use super::event;
use super::tools::TASK_COMPLETE;
use crate::derived::At;
use crate::lines::RawLine;
use crate::transcript::{self, Body, Compaction, Part, Reply, Step, StepList, ToolResult};

/// What Copilot CLI sends for a call that has no result, without recording it.
const STAND_IN: &str = "The execution of this tool, or a previous tool was interrupted.";
/// Each summary repeats the user's prompts. Beyond this many bytes, which few models take, the oldest are left out.
const MAX_PROMPT_BYTES: usize = 512 << 10;

#[derive(Default)]
pub(super) struct Conversation {
    pub(super) steps: StepList,
    is_sub_agent: bool,
    /// The requests that were answered, and whose message has not come yet.
    answered: Vec<Reply>,
    /// Reasoning that an older version wrote as an event of its own.
    reasoning: Option<Part>,
    results: Vec<(At, ToolResult)>,
    compactions: Vec<(At, Compaction)>,
    /// Where a person stopped the turn. Results may still follow.
    abort: Option<At>,
    /// How many steps and prompts there were when the latest compaction started.
    compaction_start: Option<(usize, usize)>,
    prompts: VecDeque<String>,
    prompt_bytes: usize,
    /// The steps that make the context: these, and then all from `context_from` on.
    context: Vec<usize>,
    context_from: usize,
    /// The step of the latest reply, and the provider's id for it.
    latest_reply: Option<(usize, Option<String>)>,
    wire_api: Option<&'static str>,
    /// Some reply has only its count of output tokens.
    pub(super) lacks_usage: bool,
}

impl Conversation {
    pub(super) fn of_sub_agent() -> Self {
        Self { is_sub_agent: true, ..Self::default() }
    }

    pub(super) fn configure(&mut self, at: At, settings: Settings) {
        self.steps.push(at, Body::Configure(settings.into()));
    }

    /// Adds the steps that were waiting. With `stand_in`, the calls that are still open get a stand-in there.
    fn move_on(&mut self, stand_in: Option<At>) {
        let mut results = take(&mut self.results);
        let open = self.steps.open_calls();
        results.sort_by_cached_key(|(_, it)| open.iter().position(|id| *id == it.call_id).unwrap_or(usize::MAX));
        for (at, result) in results {
            self.steps.push(at, Body::Result(result.into()));
        }
        if let Some(at) = self.abort.take() {
            self.steps.answer_open_calls(at, CallStatus::Interrupted, STAND_IN);
            self.steps.push(at, Body::EndIfRunning(Outcome::Interrupted, None));
        } else if let Some(at) = stand_in {
            self.steps.answer_open_calls(at, CallStatus::OutcomeUnknown, STAND_IN);
        }
        for (at, compaction) in take(&mut self.compactions) {
            let kept_from = compaction.keep_from.filter(|_| compaction.error.is_none());
            let step = self.steps.push(at, Body::Compaction(compaction.into()));
            if let Some(from) = kept_from {
                let kept = self.context_steps().filter(|kept| (from..step).contains(kept));
                self.set_context([step].into_iter().chain(kept).collect());
            }
        }
    }

    fn context_steps(&self) -> impl Iterator<Item = usize> {
        self.context.iter().copied().chain(self.context_from..self.steps.len())
    }

    fn set_context(&mut self, steps: Vec<usize>) {
        self.context = steps;
        self.context_from = self.steps.len();
    }

    pub(super) fn finish(mut self) -> Vec<Step> {
        self.settle();
        self.steps.finish()
    }

    /// Adds all that was waiting, as at the end of the file.
    pub(super) fn settle(&mut self) {
        self.end_request();
        self.move_on(None);
    }

    pub(super) fn user_message(&mut self, line: RawLine<'_>, at: At, data: &Object<'_>) {
        let Some(typed) = data.get("content") else { return };
        let origin = match event::origin(data) {
            Origin::User if self.is_sub_agent => Origin::Agent,
            origin => origin,
        };
        let is_prompt = matches!(origin, Origin::User | Origin::Agent);
        let starts_turn = is_prompt && data.str("delivery").is_none_or(|delivery| delivery != "steering");
        self.end_request();
        self.move_on(starts_turn.then_some(at));
        if starts_turn {
            self.steps.close_turn(at);
        }
        self.steps.extend(at, event::message_items(line, typed, data, origin).into_iter().map(Body::Input));
        if is_prompt {
            self.remember_prompt(json::string(typed).unwrap_or_default().into());
        }
    }

    fn remember_prompt(&mut self, prompt: String) {
        self.prompt_bytes += prompt.len() + 1;
        self.prompts.push_back(prompt);
        while let Some(oldest) = self.prompts.pop_front_if(|_| self.prompt_bytes > MAX_PROMPT_BYTES) {
            self.prompt_bytes -= oldest.len() + 1;
            self.compaction_start.iter_mut().for_each(|(_, prompts)| *prompts = prompts.saturating_sub(1));
        }
    }

    /// Adds a message that the client wrote.
    pub(super) fn notice(&mut self, at: At, item: Item) {
        self.move_on(None);
        self.steps.push(at, Body::Input(item));
    }

    pub(super) fn usage(&mut self, at: At, usage: &Object<'_>) {
        // A compaction's tokens are counted from its own event.
        if usage.str("interactionType").is_some_and(|kind| kind.ends_with("compaction")) {
            return;
        }
        let wire_api = event::wire_api(usage).filter(|name| self.wire_api.replace(name) != Some(name));
        if let Some(name) = wire_api {
            self.configure(
                at,
                build!(Settings { options: Some(transcript::wire_option(name)), ..Settings::default() }),
            );
        }
        let reply = event::answered(at, usage);
        match self.reply_with_id(reply.response.id.as_deref()) {
            Some(step) => self.steps.extend_reply(step, at, Vec::new(), reply.response.usage),
            None => self.answered.push(reply),
        }
    }

    /// The step of the latest reply, if the provider gave it this id and none of its calls has been answered.
    fn reply_with_id(&self, id: Option<&str>) -> Option<usize> {
        let (step, latest) = self.latest_reply.as_ref()?;
        (id.is_some() && latest.as_deref() == id && self.results.is_empty()).then_some(*step)
    }

    pub(super) fn reasoning(&mut self, line: RawLine<'_>, at: At, data: &Object<'_>) {
        self.reasoning = data.get("content").and_then(|text| Part::reasoning(line, at, text));
    }

    /// Adds an `assistant.message`, and returns the step of its reply.
    pub(super) fn assistant_message(&mut self, line: RawLine<'_>, at: At, data: &Object<'_>) -> usize {
        let mut parts = event::reply_parts(line, at, data);
        parts.splice(..0, self.reasoning.take().filter(|_| data.get("reasoningText").is_none()));
        let id = data.string("apiCallId");
        // A long response is written as several messages.
        if let Some(step) = self.reply_with_id(id.as_deref()) {
            self.steps.extend_reply(step, at, parts, None);
            return step;
        }
        self.move_on(None);
        let answered = self
            .answered
            .iter()
            .rposition(|reply| id.is_none() || reply.response.id.is_none() || reply.response.id == id);
        let reply = answered.map(|index| self.answered.remove(index)).unwrap_or_else(|| {
            // Older versions record only the output's tokens.
            let usage = data.number("outputTokens").map(|output| Usage::new(0, output));
            self.lacks_usage |= usage.is_some();
            Reply::new(at, build!(Response { id: id.clone(), usage, ..Response::empty(InferenceStatus::Completed) }))
        });
        let model = data.string("model").or(reply.model);
        let step = self.steps.push(at, Body::Reply(Reply { parts, model, end: at, ..reply }.into()));
        self.latest_reply = Some((step, id));
        step
    }

    /// Notes that a request and its calls are over. A request that gave no message was a side request.
    pub(super) fn end_request(&mut self) {
        self.reasoning = None;
        self.latest_reply = None;
        for reply in take(&mut self.answered) {
            self.steps.push(reply.end, Body::Side(SidePurpose::Other, reply.into()));
        }
    }

    pub(super) fn result(&mut self, at: At, mut result: ToolResult, tool: Option<&str>) {
        result.ends_turn = tool == Some(TASK_COMPLETE) && result.result.status == CallStatus::Succeeded;
        // A stand-in is written when the session is resumed, and says nothing of when the call ended.
        let time = at.time.filter(|_| result.result.status != CallStatus::OutcomeUnknown);
        self.results.push((At { time, ..at }, result));
    }

    pub(super) fn abort(&mut self, at: At) {
        self.abort = Some(at);
    }

    pub(super) fn error(&mut self, at: At, error: Failure) {
        self.move_on(None);
        let body = if self.steps.awaits_reply() {
            Body::Reply(Reply::new(at, Response::failed(error)).into())
        } else {
            Body::EndIfRunning(Outcome::Failed, Some(error.into()))
        };
        self.steps.push(at, body);
    }

    pub(super) fn start_compaction(&mut self) {
        self.move_on(None);
        self.compaction_start = Some((self.steps.len(), self.prompts.len()));
    }

    pub(super) fn end_compaction(&mut self, at: At, data: &Object<'_>) {
        if self.compaction_start.is_none() {
            self.start_compaction();
        }
        let (step, prompts) = self.compaction_start.take().unwrap_or_default();
        let compaction = event::compaction(at, data, &self.prompts.make_contiguous()[..prompts]);
        self.compactions.push((at, Compaction { keep_from: Some(step), ..compaction }));
    }

    /// Drops the oldest `count` messages, with the results of their calls. The latest prompt stays.
    pub(super) fn truncate(&mut self, at: At, mut count: u64) {
        if count == 0 {
            return;
        }
        self.move_on(None);
        let body = |step: usize| &self.steps.steps[step].body;
        let is_prompt = |step: &usize| matches!(body(*step), Body::Input(item) if matches!(item.origin, Origin::User | Origin::Agent));
        let prompt = self.context_steps().filter(is_prompt).last();
        let mut is_dropping = true;
        let is_kept = |step: &usize| {
            let is_message = match body(*step) {
                Body::Input(item) => item.origin != Origin::Environment,
                Body::Reply(_) | Body::Result(_) | Body::Compaction(_) => true,
                _ => false,
            };
            is_dropping &= count > 0 || matches!(body(*step), Body::Result(_));
            let is_kept = !is_dropping || Some(*step) == prompt;
            count = count.saturating_sub(u64::from(is_message && !is_kept));
            is_kept
        };
        let kept = self.context_steps().filter(is_kept).collect();
        self.keep(at, kept);
    }

    pub(super) fn clear(&mut self, at: At, data: &Object<'_>) {
        self.move_on(Some(at));
        self.keep(at, Vec::new());
        self.prompts.clear();
        self.prompt_bytes = 0;
        self.compaction_start = None;
        let first = data.str("initialMessage").map(|text| Item::message(Role::User, Origin::Notice, &text, &[]));
        first.into_iter().for_each(|item| self.notice(at, item));
    }

    fn keep(&mut self, at: At, steps: Vec<usize>) {
        self.steps.push(at, Body::Keep(transcript::ranges(steps.iter().copied())));
        self.set_context(steps);
    }
}
