//! Listing the steps of one file. Bodies stay in the file.

use std::collections::{HashMap, VecDeque};
use std::mem::take;

use rollbook_core::event::{
    CallStatus, Failure, FailureKind, InferenceStatus, Item, ItemKind, Origin, Outcome, Response, Role, Settings,
    SidePurpose, Trigger,
};
use rollbook_core::json::{self, Object};
use rollbook_core::{Digest, FlawKind, build};

use super::chain::{Chain, Parent, Tip};
use super::telemetry::{self, Request};
use super::tools::TOOLS;
use crate::derived::{At, Derived};
use crate::lines::RawLine;
use crate::transcript::parts::{self, UserParts};
use crate::transcript::spawns::SpawnCall;
use crate::transcript::{self, Body, Compaction, Permission, Reply, Step, StepList, ToolResult};

/// The members that hold most of a file's bytes, and are parsed in the same pass as their line.
pub(super) const OPENED: &[&str] = &["message", "systemPayload", "uiEvent", "usageMetadata", "toolCallResult"];

const USAGE_NAMES: [&str; 5] =
    ["promptTokenCount", "cachedContentTokenCount", "candidatesTokenCount", "thoughtsTokenCount", "totalTokenCount"];

/// What Qwen Code sends for a call that has no result, without recording it.
const STAND_IN: &str = "Tool execution result was not recorded — likely interrupted by network failure, abort, or \
    process exit. Treat as failure and retry if needed.";

/// The subtypes of the `system` lines that hold only the client's own state.
const BOOKKEEPING: [&str; 23] = [
    "agent_launch_prompt",
    "agent_retry",
    "agent_session_ready",
    "at_command",
    "attribution_snapshot",
    "background_task_completed",
    "branch_checkpoint",
    "custom_title",
    "file_history_snapshot",
    "goal_runtime",
    "goal_state",
    "goal_turn_end",
    "managed_session_commit_v1",
    "managed_session_event_v1",
    "managed_session_header_v1",
    "omni_recall",
    "parent_session",
    "session_artifact_event",
    "session_artifact_snapshot",
    "session_model",
    "session_source",
    "session_sources_snapshot",
    "user_text_elements",
];

/// What the root's telemetry says of the sub-agents whose files are here.
#[derive(Default)]
pub(super) struct SubAgentTelemetry {
    pub(super) requests: HashMap<String, VecDeque<Request>>,
    permissions: HashMap<String, Permission>,
}

#[derive(Default)]
pub(super) struct Conversation {
    thread: usize,
    is_sub_agent: bool,
    steps: StepList,
    chain: Chain,
    tip: Tip,
    /// For a sub-agent, its requests that the lines so far have not reached.
    due: VecDeque<Request>,
    /// The requests that were answered since the latest step, and that no line has claimed yet.
    unclaimed: Vec<Request>,
    /// The latest step, if it is a prompt that starts with a slash, and its text.
    command: Option<(usize, String)>,
    provider: Option<String>,
    pub(super) spawns: Vec<SpawnCall>,
    /// The hash of its first prompt.
    pub(super) prompt: Option<Digest>,
    pub(super) forked_from: Option<String>,
}

impl Conversation {
    pub(super) fn new(thread: usize, is_sub_agent: bool, due: VecDeque<Request>) -> Self {
        Self { thread, is_sub_agent, due, ..Self::default() }
    }

    pub(super) fn read(
        &mut self,
        line: RawLine<'_>,
        mut record: Object<'_>,
        shared: &mut SubAgentTelemetry,
        out: &mut Derived,
    ) {
        let at = line.at(&record);
        let source = record.object("forkedFrom").string("sessionId");
        if source.is_some() != self.steps.is_inherited {
            self.add_side_requests();
            self.steps.is_inherited = source.is_some();
        }
        self.forked_from = source.or(self.forked_from.take());
        while let Some(request) = self.due.pop_front_if(|request| request.reply.end.time <= at.time) {
            self.add_request(request);
        }
        let kind = record.str("type").unwrap_or("(no type)".into());
        let subtype = record.str("subtype").unwrap_or_default();
        let is_in_context = matches!(kind.as_ref(), "user" | "assistant" | "tool_result")
            || matches!(subtype.as_ref(), "rewind" | "chat_compression");
        let parent = self.parent(at, &record, out);
        if is_in_context && parent != self.tip {
            self.push(at, Body::Rewind(parent));
            self.tip = parent;
        }
        let before = self.tip;
        match kind.as_ref() {
            "user" | "tool_result" => self.user(line, at, &subtype, &mut record, shared),
            "assistant" => self.assistant(line, at, &mut record),
            "system" => self.system(line, at, &subtype, record.take("systemPayload"), shared),
            kind => self.steps.extend(at, [Body::Unknown(kind.into())]),
        }
        self.chain.add(&record, if is_in_context || self.tip != before { self.tip } else { parent });
    }

    fn parent(&self, at: At, record: &Object<'_>, out: &mut Derived) -> Tip {
        match self.chain.parent_of(record) {
            Parent::At(tip) => tip,
            Parent::Latest => self.tip,
            Parent::Missing => {
                out.flaw(
                    FlawKind::MissingParent,
                    at.place,
                    "its `parentUuid` names a line that is not before it".into(),
                );
                self.tip
            }
        }
    }

    /// Adds a step that changes the context.
    fn push(&mut self, at: At, body: Body) -> usize {
        self.add_side_requests();
        *self.tip.insert(self.steps.push(at, body))
    }

    pub(super) fn finish(mut self) -> Vec<Step> {
        take(&mut self.due).into_iter().for_each(|request| self.add_request(request));
        self.add_side_requests();
        self.steps.finish()
    }

    fn user(
        &mut self,
        line: RawLine<'_>,
        at: At,
        subtype: &str,
        record: &mut Object<'_>,
        shared: &mut SubAgentTelemetry,
    ) {
        let Some(content) = record.take("message").get("parts").filter(|_| subtype != "realtime_message") else {
            return;
        };
        let UserParts { results, has_message, first_text } = UserParts::of(line, content);
        let origin = match subtype {
            _ if !results.is_empty() => Origin::Notice,
            "" | "mid_turn_user_message" if !self.is_sub_agent => Origin::User,
            "" | "mid_turn_user_message" | "cron" => Origin::Agent,
            _ => Origin::Notice,
        };
        let details = record.take("toolCallResult");
        for mut result in results {
            self.add_details(&mut result, &details);
            let permission = shared.permissions.remove(&result.call_id);
            self.push(at, Body::Result(result.with_permission(permission).into()));
        }
        if !has_message {
            return;
        }
        let starts_turn =
            origin != Origin::Notice && subtype != "mid_turn_user_message" && record.get("externalInputKind").is_none();
        if starts_turn {
            self.add_side_requests();
            self.steps.answer_open_calls(at, CallStatus::OutcomeUnknown, STAND_IN);
            self.steps.close_turn(at);
        }
        let step = self.push(at, Body::Input(parts::user_message(line, content.get(), origin)));
        let text = || first_text.and_then(json::string);
        self.prompt = self.prompt.or_else(|| Some(Digest::of(text()?.as_bytes())));
        let is_command = starts_turn && first_text.is_some_and(|text| text.get().starts_with("\"/"));
        self.command = is_command.then(|| (step, text().unwrap_or_default().into()));
    }

    /// Adds to `result` what the client's own record of it says.
    fn add_details(&mut self, result: &mut ToolResult, details: &Object<'_>) {
        let status = &mut result.result.status;
        match (details.str("errorType").as_deref(), details.str("status").as_deref()) {
            (Some("tool_not_registered" | "invalid_tool_params"), _) => *status = CallStatus::Invalid,
            (Some("execution_denied"), _) => *status = CallStatus::Denied,
            (_, Some("cancelled")) if *status != CallStatus::Denied => *status = CallStatus::Interrupted,
            _ => {}
        }
        let latest = self.spawns.last().map(|spawn| spawn.step);
        let mut spawns = self.spawns.iter_mut().rev().take_while(|spawn| Some(spawn.step) == latest);
        let Some(spawn) = spawns.find(|spawn| spawn.call_id == result.call_id) else { return };
        // The call succeeds however the sub-agent ends.
        spawn.ending = match details.object("resultDisplay").str("status").as_deref() {
            Some("completed") => Some(Outcome::Completed),
            Some("failed") => Some(Outcome::Failed),
            Some("cancelled") => Some(Outcome::Interrupted),
            _ => None,
        };
        if spawn.ending == Some(Outcome::Failed) {
            *status = CallStatus::Failed;
        }
    }

    fn assistant(&mut self, line: RawLine<'_>, at: At, record: &mut Object<'_>) {
        let mut spawns = Vec::new();
        let on_spawn = |call_id: &str, arguments: &Object<'_>| {
            let prompt = arguments.str("prompt").map(|prompt| Digest::of(prompt.as_bytes()));
            let name = arguments.string("description");
            spawns.push(SpawnCall { call_id: call_id.into(), prompt, name, ..SpawnCall::default() });
        };
        let content = record.take("message").get("parts");
        let parts = content.map(|content| parts::of_model(TOOLS, line, at, content, on_spawn)).unwrap_or_default();
        let usage = record.take_with_text("usageMetadata").map(|(counts, _)| telemetry::usage(&counts, USAGE_NAMES));
        // A sub-agent's reply is a line with its text and its usage, and then one line for each call.
        let is_call_only = self.is_sub_agent && usage.is_none() && record.get("agentRound").is_none();
        let step = match self.tip.filter(|_| is_call_only || self.chain.has(record)) {
            Some(step) if self.steps.is_reply(step) => {
                self.steps.extend_reply(step, at, parts, usage);
                step
            }
            _ => {
                let response = build!(Response { usage, ..Response::empty(InferenceStatus::Completed) });
                let reply = Reply { parts, model: record.string("model"), ..Reply::new(at, response) };
                let reply = self.with_telemetry(at, reply);
                self.push(at, Body::Reply(reply.into()))
            }
        };
        self.spawns.extend(spawns.into_iter().map(|spawn| SpawnCall { thread: self.thread, step, ..spawn }));
    }

    /// `reply`, with what the telemetry of its request adds. That request is then not counted again.
    fn with_telemetry(&mut self, at: At, mut reply: Reply) -> Reply {
        let usage = reply.response.usage;
        let is_same = |request: &Request| request.has_usage(usage) || (usage.is_none() && !request.is_side);
        let claimed = self.unclaimed.iter().rposition(is_same).map(|index| self.unclaimed.remove(index));
        // A sub-agent's line and the root's line about it may be stamped in either order.
        let Some(Request { reply: told, .. }) = claimed.or_else(|| self.due.pop_front_if(|it| it.has_usage(usage)))
        else {
            return reply;
        };
        self.note_provider(at, &told);
        reply.response = told.response;
        reply.model = reply.model.or(told.model);
        reply
    }

    fn note_provider(&mut self, at: At, told: &Reply) {
        if told.provider.is_some() && told.provider != self.provider {
            self.provider.clone_from(&told.provider);
            let options = self.provider.as_deref().and_then(telemetry::wire_api).map(transcript::wire_option);
            let settings = build!(Settings { provider: self.provider.clone(), options, ..Settings::default() });
            self.steps.push(at, Body::Configure(settings.into()));
        }
    }

    fn system(
        &mut self,
        line: RawLine<'_>,
        at: At,
        subtype: &str,
        mut payload: Object<'_>,
        shared: &mut SubAgentTelemetry,
    ) {
        match subtype {
            "ui_telemetry" => self.telemetry(at, &payload.take("uiEvent"), shared),
            "chat_compression" => self.compaction(line, at, &payload),
            // A sub-agent that is a fork of its parent starts with a copy of that one's history.
            "agent_bootstrap" => {
                let kept = self.steps.hold(at, copied_history(line, &payload, "history"));
                self.push(at, Body::Keep(vec![kept]));
            }
            "slash_command" => self.slash_command(&payload),
            "turn_result" => {
                let ending = match payload.str("state").as_deref() {
                    Some("cancelled") => Body::EndIfRunning(Outcome::Interrupted, None),
                    Some("error") => {
                        let message = payload.object("error").string("message").unwrap_or_default();
                        Body::EndIfRunning(Outcome::Failed, Some(Failure::new(FailureKind::Other, message).into()))
                    }
                    _ => Body::EndIfRunning(Outcome::Completed, None),
                };
                self.steps.push(at, ending);
            }
            _ if subtype == "rewind" || BOOKKEEPING.contains(&subtype) => {}
            _ => self.steps.extend(at, [Body::Unknown(format!("system/{subtype}"))]),
        }
    }

    /// A command that the client answered by itself is no prompt, and the model never sees it.
    fn slash_command(&mut self, payload: &Object<'_>) {
        let is_local =
            payload.str("phase").is_some_and(|it| it == "result") && payload.flag("sentToModel") != Some(true);
        let is_this = |(step, text): &mut (usize, String)| {
            is_local && Some(*step) == self.tip && payload.str("rawCommand").is_some_and(|raw| raw == *text)
        };
        if let Some((step, _)) = self.command.take_if(is_this) {
            self.steps.steps[step].body = Body::EndIfRunning(Outcome::Unfinished, None);
        }
    }

    fn telemetry(&mut self, at: At, event: &Object<'_>, shared: &mut SubAgentTelemetry) {
        let Some(request) = Request::of(at, event) else {
            return shared.permissions.extend(telemetry::permission(event));
        };
        match request.agent.as_ref().and_then(|agent| shared.requests.get_mut(agent)) {
            Some(requests) => requests.push_back(Request { is_side: false, ..request }),
            None => self.add_request(request),
        }
    }

    fn add_request(&mut self, request: Request) {
        let at = request.reply.end;
        if request.reply.response.status == InferenceStatus::Completed || request.is_side || self.prompt.is_none() {
            // Some versions write the telemetry after the reply.
            let is_late = |reply: &&mut Reply| {
                !request.is_side
                    && reply.response.id.is_none()
                    && reply.response.usage.is_some()
                    && request.has_usage(reply.response.usage)
            };
            match self.steps.latest_reply().filter(is_late) {
                Some(reply) => reply.response = request.reply.response,
                None => self.unclaimed.push(request),
            }
        } else {
            self.add_side_requests();
            self.note_provider(at, &request.reply);
            self.steps.push(at, Body::Reply(request.reply.into()));
        }
    }

    /// Adds the requests that no line has claimed.
    fn add_side_requests(&mut self) {
        for Request { reply, is_for_memory, .. } in take(&mut self.unclaimed) {
            let purpose = if is_for_memory { SidePurpose::Memory } else { SidePurpose::Other };
            self.steps.push(reply.end, Body::Side(purpose, reply.into()));
        }
    }

    fn compaction(&mut self, line: RawLine<'_>, at: At, payload: &Object<'_>) {
        let trigger = match payload.object("info").str("triggerReason").as_deref() {
            Some("token_limit" | "image_overflow") => Trigger::Limit,
            Some("payload_overflow") => Trigger::Overflow,
            Some("manual") => Trigger::Manual,
            _ => Trigger::Unknown,
        };
        let mut items = copied_history(line, payload, "compressedHistory");
        let request = self.unclaimed.iter().rposition(|it| it.agent.is_none() || self.is_sub_agent);
        let requests = Vec::from_iter(request.map(|index| self.unclaimed.remove(index).reply));
        if let Some(summary) =
            items.first_mut().filter(|it| !requests.is_empty() && it.kind == ItemKind::Message(Role::User))
        {
            summary.origin = Origin::Summary;
        }
        let kept_steps = vec![self.steps.hold(at, items)];
        self.push(at, Body::Compaction(Compaction { kept_steps, requests, ..Compaction::new(trigger) }.into()));
    }
}

/// The items of the list of messages at `key`.
fn copied_history(line: RawLine<'_>, payload: &Object<'_>, key: &str) -> Vec<Item> {
    let items = |(_, message): (&str, Object<'_>)| {
        let role = if message.str("role").is_some_and(|role| role == "model") { Role::Assistant } else { Role::User };
        message.get("parts").map(|content| parts::copied(line, role, content)).unwrap_or_default()
    };
    payload.get(key).into_iter().flat_map(json::objects).flat_map(items).collect()
}
