//! Turns, items, notifications and questions in the shapes that Codex's clients know.

use std::path::Path;

use rollbook_machine::Setup;
use rollbook_runtime::conversation::{Body, Call, Item, Prompt, Stage, Stream, Turn, Update, UserRequest};
use rollbook_runtime::{ApprovalRequest, FileEdit, SandboxMode, StepStatus};
use rollbook_trace::Timestamp;
use rollbook_trace::event::{Change, Failure, FailureKind, Outcome, Usage, Verdict};
use serde_json::{Value, json};

use crate::command::call_item::{self, CallItem};
use crate::view::progress::is_patch;

/// The notification for an update, if it has one. Its params lack `threadId`, and `turnId` if that is the running turn.
pub(super) fn notification(update: &Update, cwd: &Path) -> Option<(&'static str, Value)> {
    let now = Timestamp::now().0;
    Some(match update {
        Update::Opened | Update::ItemChanged(_) => return None,
        Update::TurnStarted(started) => ("turn/started", json!({"turn": turn(started)})),
        Update::TurnEnded(ended) => ("turn/completed", json!({"turn": turn(ended)})),
        Update::ItemStarted(it) => {
            ("item/started", json!({"turnId": it.turn.to_string(), "item": item(it, cwd), "startedAtMs": now}))
        }
        Update::ItemCompleted(it) => {
            ("item/completed", json!({"turnId": it.turn.to_string(), "item": item(it, cwd), "completedAtMs": now}))
        }
        Update::Delta { item, stream, text } => {
            let params = json!({"itemId": item, "delta": text});
            match stream {
                Stream::Message => ("item/agentMessage/delta", params),
                Stream::Reasoning => ("item/reasoning/summaryTextDelta", merged(params, json!({"summaryIndex": 0}))),
                Stream::Output => ("item/commandExecution/outputDelta", params),
            }
        }
        Update::ReviewStarted { approval, item, started } => {
            let params = review(approval.0, item, cwd, json!({"status": "inProgress"}));
            ("item/autoApprovalReview/started", merged(params, json!({"startedAtMs": started.0})))
        }
        Update::ReviewEnded { approval, item, started, verdict, reason } => {
            let status = match verdict {
                Verdict::Approved => "approved",
                Verdict::Aborted => "aborted",
                _ => "denied",
            };
            let judgement = json!({"status": status, "rationale": reason});
            let ending = json!({"startedAtMs": started.0, "completedAtMs": now, "decisionSource": "agent"});
            ("item/autoApprovalReview/completed", merged(review(approval.0, item, cwd, judgement), ending))
        }
        Update::Plan(steps) => {
            let status = |status| match status {
                StepStatus::InProgress => "inProgress",
                StepStatus::Completed => "completed",
                _ => "pending",
            };
            let steps: Vec<_> = steps.iter().map(|it| json!({"step": it.step, "status": status(it.status)})).collect();
            ("turn/plan/updated", json!({"explanation": null, "plan": steps}))
        }
        Update::Tokens(tokens) => {
            let counts =
                json!({"total": usage(tokens.total), "last": usage(tokens.last), "modelContextWindow": tokens.window});
            ("thread/tokenUsage/updated", json!({"tokenUsage": counts}))
        }
        Update::Retrying { error: failure, delay_ms } => {
            let wait = rollbook_report::text::duration(*delay_ms);
            let message = json!({"message": format!("{}; trying again in {wait}", failure.message)});
            ("error", json!({"error": merged(error(failure), message), "willRetry": true}))
        }
        Update::Warning(warning) => (
            if warning.of_review { "guardianWarning" } else { "warning" },
            json!({"message": warning.message, "eventId": warning.id, "seq": warning.seq, "subAgent": warning.agent}),
        ),
    })
}

/// The members of both objects. Those of `more` win.
pub(super) fn merged(mut object: Value, more: Value) -> Value {
    if let (Value::Object(members), Value::Object(more)) = (&mut object, more) {
        members.extend(more);
    }
    object
}

/// The turns in `past`, each with the final state of its items.
pub(super) fn turns(past: Vec<Update>, cwd: &Path) -> Vec<Value> {
    let mut turns: Vec<(Turn, Vec<Item>)> = Vec::new();
    for update in past {
        match update {
            Update::TurnStarted(started) => turns.push((started, Vec::new())),
            Update::TurnEnded(ended) => turns.last_mut().into_iter().for_each(|(turn, _)| *turn = ended.clone()),
            Update::ItemStarted(item) => {
                if let Some((_, items)) = turns.last_mut() {
                    items.retain(|before| before.id != item.id);
                    items.push(item);
                }
            }
            Update::ItemCompleted(item) => {
                let mut items = turns.iter_mut().rev().flat_map(|(_, items)| items.iter_mut().rev());
                if let Some(started) = items.find(|started| started.id == item.id) {
                    *started = item;
                }
            }
            _ => {}
        }
    }
    let whole = |(it, items): &(Turn, Vec<Item>)| {
        let items: Vec<_> = items.iter().map(|it| item(it, cwd)).collect();
        merged(turn(it), json!({"items": items, "itemsView": "full"}))
    };
    turns.iter().map(whole).collect()
}

pub(super) fn turn(turn: &Turn) -> Value {
    let status = match turn.outcome {
        None => "inProgress",
        Some(Outcome::Completed | Outcome::Unknown) => "completed",
        Some(Outcome::Failed) => "failed",
        Some(_) => "interrupted",
    };
    let seconds = |time: Option<Timestamp>| time.map(|time| time.0 / 1000);
    json!({
        "id": turn.id.to_string(), "items": [], "itemsView": "notLoaded", "status": status,
        "error": turn.error.as_ref().map(error), "startedAt": seconds(turn.started), "completedAt": seconds(turn.ended),
        "durationMs": turn.ended.zip(turn.started).map(|(ended, started)| ended.since_ms(started)),
    })
}

pub(super) fn error(failure: &Failure) -> Value {
    let status = json!({"httpStatusCode": failure.http_status});
    let info = match failure.kind {
        FailureKind::ContextOverflow => json!("contextWindowExceeded"),
        FailureKind::Quota => json!("usageLimitExceeded"),
        FailureKind::RateLimit | FailureKind::Server => json!("serverOverloaded"),
        FailureKind::Auth => json!("unauthorized"),
        FailureKind::BadRequest => json!("badRequest"),
        FailureKind::StreamCut | FailureKind::Timeout => json!({"responseStreamDisconnected": status}),
        _ => json!("other"),
    };
    let details = rollbook_report::text::objects::failure(failure);
    json!({"message": failure.message, "additionalDetails": details, "codexErrorInfo": info})
}

fn usage(usage: Usage) -> Value {
    json!({
        "inputTokens": usage.input, "cachedInputTokens": usage.cached_input,
        "cacheWriteInputTokens": usage.cache_write_input, "outputTokens": usage.output,
        "reasoningOutputTokens": usage.reasoning_output, "totalTokens": usage.total(),
    })
}

fn item(item: &Item, cwd: &Path) -> Value {
    let body = match &item.body {
        Body::User { text, images } => {
            let text = json!({"type": "text", "text": text, "text_elements": []});
            let images = images.iter().map(|url| json!({"type": "image", "url": url}));
            json!({"type": "userMessage", "content": Vec::from_iter([text].into_iter().chain(images))})
        }
        Body::Message(text) => json!({"type": "agentMessage", "text": text}),
        Body::Reasoning(text) => {
            json!({"type": "reasoning", "summary": Vec::from_iter((!text.is_empty()).then_some(text)), "content": []})
        }
        Body::Call(it) => merged(call(it, cwd), json!({"callId": it.info.call_id, "subAgent": item.agent})),
        Body::Compaction(_) => json!({"type": "contextCompaction"}),
    };
    merged(body, json!({"id": item.id}))
}

fn call(Call { info, stage, output, exit_code, process, duration_ms, .. }: &Call, cwd: &Path) -> Value {
    let (status, output) = match stage {
        Stage::Ended(status) => (call_item::status(*status), Some(output)),
        _ => ("inProgress", None),
    };
    let arguments = call_item::arguments(&info.input);
    let general = |kind: &str| {
        let status = call_item::declined_as_failed(status);
        json!({"type": kind, "tool": info.tool, "arguments": arguments, "durationMs": duration_ms, "status": status})
    };
    match CallItem::of(info) {
        CallItem::Mcp { server } => {
            let result = info.mcp_result.as_ref();
            let result =
                result.map(|it| json!({"content": it.get("content").unwrap_or(&json!([])), "structuredContent": it["structuredContent"]}));
            let error = output.filter(|_| result.is_none()).map(|message| json!({"message": message}));
            merged(general("mcpToolCall"), json!({"server": server, "result": result, "error": error}))
        }
        CallItem::Command(command) => {
            let folder = arguments["workdir"].as_str().map_or_else(|| cwd.to_owned(), |folder| cwd.join(folder));
            json!({
                "type": "commandExecution", "command": command, "commandActions": actions(command),
                "cwd": folder.to_string_lossy(), "status": status, "aggregatedOutput": output, "exitCode": exit_code,
                "durationMs": duration_ms, "processId": process.map(|number| number.to_string()),
            })
        }
        CallItem::Other if !info.edits.is_empty() => {
            let changes: Vec<_> = info.edits.iter().map(|edit| change(edit, cwd)).collect();
            json!({"type": "fileChange", "changes": changes, "status": status})
        }
        CallItem::Other => {
            let content = output.map(|text| json!([{"type": "inputText", "text": text}]));
            let success = output.map(|_| status == "completed");
            merged(general("dynamicToolCall"), json!({"contentItems": content, "success": success}))
        }
    }
}

fn actions(command: &str) -> Value {
    json!([{"type": "unknown", "command": command}])
}

/// As in Codex, the `diff` of a new file is its content.
fn change(edit: &FileEdit, cwd: &Path) -> Value {
    let absolute = |path: &String| cwd.join(path).to_string_lossy().into_owned();
    let (kind, diff) = match edit.change {
        Change::Update => {
            (json!({"type": "update", "move_path": edit.moved_to.as_ref().map(absolute)}), edit.diff.clone())
        }
        change => {
            let lines = edit.diff.split_inclusive('\n').map(|line| line.strip_prefix('+').unwrap_or(line));
            (json!({"type": change}), lines.collect())
        }
    };
    json!({"path": absolute(&edit.path), "kind": kind, "diff": diff})
}

fn review(approval: u64, target: &Item, cwd: &Path, review: Value) -> Value {
    let it = item(target, cwd);
    let cwd = cwd.to_string_lossy();
    let action = match it["type"].as_str() {
        Some("commandExecution") => {
            json!({"type": "command", "source": "unifiedExec", "command": it["command"], "cwd": it["cwd"]})
        }
        Some("fileChange") => {
            let files: Vec<_> = it["changes"].as_array().into_iter().flatten().map(|change| &change["path"]).collect();
            json!({"type": "applyPatch", "cwd": cwd, "files": files})
        }
        Some("mcpToolCall") => json!({"type": "mcpToolCall", "server": it["server"], "toolName": it["tool"]}),
        _ => json!({"type": "command", "source": "unifiedExec", "command": it["arguments"].to_string(), "cwd": cwd}),
    };
    json!({"reviewId": approval.to_string(), "targetItemId": target.id, "action": action, "review": review})
}

/// The request that asks the client to answer a prompt. Its params lack `threadId`.
pub(super) fn prompt_request(Prompt { item, asked, .. }: &Prompt) -> (&'static str, Value) {
    let about = json!({
        "turnId": item.turn.to_string(), "itemId": item.id, "startedAtMs": Timestamp::now().0, "subAgent": item.agent,
    });
    let (method, params) = match asked {
        UserRequest::Approval(request, _) if is_patch(item) => {
            ("item/fileChange/requestApproval", json!({"reason": reason(request), "grantRoot": null}))
        }
        UserRequest::Approval(request, _) => {
            let rule = request.rule.iter();
            let lasting = rule.map(|rule| json!({"acceptWithExecpolicyAmendment": {"execpolicy_amendment": rule}}));
            let decisions = [json!("accept"), json!("acceptForSession")].into_iter().chain(lasting);
            let params = json!({
                "tool": request.tool, "command": request.subject, "commandActions": actions(&request.subject),
                "cwd": request.folder.to_string_lossy(), "reason": reason(request),
                "proposedExecpolicyAmendment": request.rule,
                "availableDecisions": decisions.chain([json!("decline"), json!("cancel")]).collect::<Vec<_>>(),
            });
            ("item/commandExecution/requestApproval", params)
        }
        UserRequest::Question(asked, _) => {
            let options: Vec<_> =
                asked.options().map(|(label, text)| json!({"label": label, "description": text})).collect();
            let question = json!({
                "id": asked.id, "header": asked.id, "question": asked.question, "isOther": true, "options": options,
            });
            ("item/tool/requestUserInput", json!({"questions": [question], "isBlocking": true}))
        }
    };
    (method, merged(params, about))
}

/// A client shows only this string beside the command, so it has everything else that the user must know.
fn reason(request: &ApprovalRequest) -> String {
    let asker = request.agent.iter().map(|name| format!("The sub-agent {name} asks."));
    let cause = format!("Approval is needed because {}.", request.reason);
    let permissions = request.permissions.iter().map(|permission| format!("It may {permission}."));
    let claim = request.justification.iter().map(|why| format!("The model says: {why}"));
    asker.chain([cause]).chain(permissions).chain(claim).collect::<Vec<_>>().join(" ")
}

/// A thread's settings, as the results of `thread/start`, `thread/resume` and `thread/fork` report them.
pub(super) fn settings(Setup { settings, surroundings, .. }: &Setup) -> Value {
    let details = &settings.sandbox_workspace_write;
    let sandbox = match settings.sandbox_mode {
        SandboxMode::ReadOnly => json!({"type": "readOnly", "networkAccess": false}),
        SandboxMode::DangerFullAccess => json!({"type": "dangerFullAccess"}),
        _ => json!({
            "type": "workspaceWrite", "writableRoots": details.writable_roots, "networkAccess": details.network_access,
            "excludeSlashTmp": details.exclude_slash_tmp, "excludeTmpdirEnvVar": details.exclude_tmpdir_env_var,
        }),
    };
    json!({
        "model": settings.model, "modelProvider": settings.model_provider, "cwd": surroundings.cwd, "sandbox": sandbox,
        "approvalPolicy": settings.approval_policy, "approvalsReviewer": settings.approvals_reviewer,
        "reasoningEffort": settings.model_reasoning_effort,
    })
}
