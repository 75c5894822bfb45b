//! What the `data` of one event means. Bodies stay in the file.

use std::collections::HashSet;
use std::sync::LazyLock;

use rollbook_core::build;
use rollbook_core::builder::CallRequest;
use rollbook_core::event::{
    CallStatus, Change, Decider, Failure, FailureKind, FileChange, InferenceStatus, Item, ItemKind, Origin, Response,
    Role, Scope, Trigger, Usage, Verdict,
};
use rollbook_core::json::{self, Object, Raw, quote};
use rollbook_core::payload::{Conversion, View};
use rollbook_core::wire::classify;

use super::tools::TOOLS;
use crate::derived::At;
use crate::items::{self, as_string};
use crate::lines::RawLine;
use crate::tool::relative;
use crate::transcript::{Compaction, Invocation, Part, Permission, Reply, ToolResult, blocks};

/// The types of event that hold nothing that the model sees or that is counted.
static BOOKKEEPING: LazyLock<HashSet<&str>> =
    LazyLock::new(|| include_str!("bookkeeping.txt").split_whitespace().collect());

static CALL: Conversion = Conversion(call_item);

pub(super) fn is_bookkeeping(kind: &str) -> bool {
    BOOKKEEPING.contains(kind)
}

/// Who a `user.message` is from.
pub(super) fn origin(data: &Object<'_>) -> Origin {
    match data.str("source") {
        _ if data.flag("isAutopilotContinuation") == Some(true) => Origin::Notice,
        Some(source) if source.starts_with("agent-") => Origin::Agent,
        Some(source) if source.starts_with("skill-") => Origin::Environment,
        Some(source) if source == "system" => Origin::Notice,
        _ => Origin::User,
    }
}

/// A `user.message` as it was `typed`, between what the client sent before and after it, such as the time.
pub(super) fn message_items(line: RawLine<'_>, typed: Raw<'_>, data: &Object<'_>, origin: Origin) -> Vec<Item> {
    let text = json::string(typed).unwrap_or_default();
    let sent = data.str("transformedContent").unwrap_or(text.clone());
    let after_time = sent.find("</current_datetime>").map_or(0, |at| at + "</current_datetime>".len());
    // A slash command is not sent as it was typed.
    let place = sent[after_time..].find(text.as_ref()).map(|at| after_time + at);
    let (before, after) = place.map_or(("", sent.as_ref()), |at| (&sent[..at], &sent[at + text.len()..]));
    let added =
        |text: &str| (!text.trim().is_empty()).then(|| Item::message(Role::User, Origin::Environment, text, &[]));
    [added(before), Some(blocks::input(line, typed, Role::User, origin)), added(after)].into_iter().flatten().collect()
}

/// The parts of an `assistant.message`.
pub(super) fn reply_parts(line: RawLine<'_>, at: At, data: &Object<'_>) -> Vec<Part> {
    let reasoning = data.get("reasoningText").and_then(|text| Part::reasoning(line, at, text));
    let text = data.get("content").and_then(|text| Part::text(line, at, text));
    let requests = data.get("toolRequests").into_iter().flat_map(|list| json::objects_opening(list, &["arguments"]));
    reasoning.into_iter().chain(text).chain(requests.map(|(text, request)| call(line, at, text, request))).collect()
}

fn call(line: RawLine<'_>, at: At, text: &str, mut request: Object<'_>) -> Part {
    let id = request.string("toolCallId").unwrap_or_default();
    // A string is a patch, or arguments that were not JSON.
    let view = |arguments: Raw<'_>| if arguments.get().starts_with('"') { View::Text } else { View::Json };
    let input = request.get("arguments").map_or_else(|| "{}".into(), |it| line.span(it, view(it)));
    let name = request.string("name").unwrap_or_default();
    let mut invocation = Invocation { request: CallRequest::new(id.clone(), name, input), writes: None };
    blocks::inspect_arguments(TOOLS, line, &mut invocation, &request.take("arguments"));
    Part { at, kind: ItemKind::Call(id), json: line.span_of(text, View::Item(&CALL)), call: Some(invocation.into()) }
}

fn call_item(request: Raw<'_>) -> String {
    let request = Object::of(request).unwrap_or_default();
    let [id, name, input] =
        ["toolCallId", "name", "arguments"].map(|key| request.get(key).map_or_else(|| quote(""), as_string));
    if request.str("type").is_some_and(|kind| kind == "custom") {
        return format!(r#"{{"type":"custom_tool_call","call_id":{id},"name":{name},"input":{input}}}"#);
    }
    items::function_call(&id, request.get("name"), request.get("arguments"))
}

/// The result in a `tool.execution_complete`. Of an error, only a shorter text is kept than the model was first sent.
pub(super) fn result(line: RawLine<'_>, data: &mut Object<'_>, cwd: Option<&str>) -> Option<ToolResult> {
    let error = data.object("error");
    let content = data.take("result").get("content").or(error.get("message"));
    let mut answer = blocks::result(line, data.get("toolCallId")?, content);
    let text = content.map(blocks::raw_text).unwrap_or_default();
    let result = &mut answer.result;
    result.exit_code = data.object("shellExecution").number("exitCode").or_else(|| exit_code_in(text));
    result.status = match (data.flag("success"), error.str("code").as_deref()) {
        (_, Some("denied" | "rejected")) => CallStatus::Denied,
        (_, Some("interrupted")) => CallStatus::OutcomeUnknown,
        (Some(false), _) if is_invalid(text) => CallStatus::Invalid,
        (Some(false), _) => CallStatus::Failed,
        _ if result.exit_code.is_some_and(|code| code != 0) && data.get("shellExecution").is_some() => {
            CallStatus::Failed
        }
        _ => CallStatus::Succeeded,
    };
    let change = |(_, edit): (&str, Object<'_>)| {
        let change = match edit.str("kind").as_deref() {
            Some("create") => Change::Add,
            Some("delete") => Change::Delete,
            _ => Change::Update,
        };
        Some(FileChange::new(relative(cwd, &edit.str("path")?), change))
    };
    result.files = data.get("fileEdits").into_iter().flat_map(json::objects).filter_map(change).collect();
    answer.created_file = text.starts_with("Created file ");
    Some(answer)
}

/// The exit status that the still escaped `text` of a command ends with. Older versions record it nowhere else.
fn exit_code_in(text: &str) -> Option<i32> {
    let rest = text.strip_suffix(">\"")?;
    let digits = rest.trim_end_matches(|character: char| character.is_ascii_digit());
    digits.ends_with(" with exit code ").then(|| rest[digits.len()..].parse().ok())?
}

/// Whether the still escaped `error` says that there is no such tool, or that an argument is missing.
fn is_invalid(error: &str) -> bool {
    (error.starts_with("Tool '") && error.contains("' does not exist.")) || error.contains("\\\": Required")
}

/// The answer in a `permission.completed`.
pub(super) fn permission(data: &Object<'_>) -> Option<Permission> {
    let result = data.object("result");
    let kind = result.str("kind")?;
    let stops_turn = result.flag("forceReject").or(result.flag("interrupt")) == Some(true);
    let (verdict, scope) = match kind.as_ref() {
        "approved-for-session" | "approved-read-only-for-session" => (Verdict::Approved, Scope::Session),
        "approved-for-location" => (Verdict::Approved, Scope::Rule),
        kind if kind.starts_with("approved") => (Verdict::Approved, Scope::Once),
        kind if kind == "cancelled" || stops_turn => (Verdict::Aborted, Scope::Once),
        _ => (Verdict::Denied, Scope::Once),
    };
    let by = match (data.str("decisionSource").as_deref(), kind.as_ref()) {
        (_, "denied-by-permission-request-hook") => Decider::Hook,
        (Some("assisted_approval"), _) => Decider::Reviewer,
        (Some("human_response"), _) => Decider::User,
        (None, kind) if verdict != Verdict::Denied || kind == "denied-interactively-by-user" => Decider::User,
        _ => Decider::Program,
    };
    let reason = ["feedback", "reason", "message"].into_iter().find_map(|key| result.string(key));
    Some(Permission { verdict, by, scope, reason })
}

/// A reply with no parts, from the `usage` of a `session.usage_record` or of a compaction.
pub(super) fn answered(at: At, usage: &Object<'_>) -> Reply {
    let names = ["inputTokens", "cacheReadTokens", "cacheWriteTokens", "outputTokens", "reasoningTokens"];
    let [input, cached_input, cache_write_input, output, reasoning_output] =
        names.map(|name| usage.number(name).unwrap_or(0));
    let counts = build!(Usage { input, cached_input, cache_write_input, output, reasoning_output, ..Usage::default() });
    let id = usage.string("apiCallId");
    let response = build!(Response {
        id,
        usage: Some(counts).filter(|it| it.total() > 0),
        ..Response::empty(InferenceStatus::Completed)
    });
    Reply { model: usage.string("model"), provider: usage.string("providerType"), ..Reply::new(at, response) }
}

/// The API that the request with this `usage` went to.
pub(super) fn wire_api(usage: &Object<'_>) -> Option<&'static str> {
    let endpoint = usage.str("apiEndpoint")?;
    let known = [("/chat/completions", "chat"), ("/messages", "messages"), ("/responses", "responses")];
    known.into_iter().find(|(ending, _)| endpoint.ends_with(ending)).map(|(_, name)| name)
}

/// The failure that `data` describes in its member `key`.
pub(super) fn failure(data: &Object<'_>, key: &str) -> Failure {
    let message = data.str(key).unwrap_or_default();
    match data.number::<u16>("statusCode") {
        Some(status) => classify(Some(status), message.strip_prefix(&format!("{status} ")).unwrap_or(&message)),
        None => blocks::failure(&message),
    }
}

/// The compaction that a `session.compaction_complete` ends. `prompts` are the user's so far.
pub(super) fn compaction(at: At, data: &Object<'_>, prompts: &[String]) -> Compaction {
    let trigger = match data.str("trigger").as_deref() {
        Some("threshold" | "memory_pressure" | "model_switch") => Trigger::Limit,
        Some("context_limit_retry") => Trigger::Overflow,
        Some("manual") => Trigger::Manual,
        _ => Trigger::Unknown,
    };
    let requests = Vec::from_iter(data.get("compactionTokensUsed").and_then(Object::of).map(|it| answered(at, &it)));
    let mut compaction = Compaction { requests, ..Compaction::new(trigger) };
    if data.flag("success") == Some(false) {
        compaction.error = Some(if data.get("error").is_some() {
            failure(data, "error")
        } else {
            let reason = ["failureReason", "outcomeReason", "outcome"].into_iter().find_map(|key| data.string(key));
            Failure::new(FailureKind::Other, reason.unwrap_or_else(|| "it was not applied".into()))
        });
    } else {
        compaction.summary = data.str("summaryContent").map(|summary| summary_item(&summary, prompts).json);
    }
    compaction
}

/// The message that takes the place of what was summarised. The file has only its ingredients.
fn summary_item(summary: &str, prompts: &[String]) -> Item {
    let prompts: String = prompts.iter().map(|prompt| format!("<user_message>\n{prompt}\n</user_message>\n")).collect();
    let text = format!(
        "Some of the conversation history has been summarized to free up context.\n\nYou were originally given \
         instructions from a user over one or more turns. Here were the user messages:\n{prompts}\nHere is a summary of \
         the prior context:\n<summary>\n{summary}\n</summary>\n"
    );
    Item::message(Role::User, Origin::Summary, &text, &[])
}
