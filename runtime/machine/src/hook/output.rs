//! What a hook's exit status and output mean.
//!
//! | The hook | Verdict |
//! | --- | --- |
//! | Exits with 0, and prints nothing or plain text | passed; at a start or a prompt, the text is context |
//! | Exits with 0, and prints a JSON object | what the object says |
//! | Exits with 2 | blocked, with standard error as the reason |
//! | Anything else, or an object that cannot be understood | failed |

use rollbook_core::event::{HookPoint, HookResult, HookVerdict};
use rollbook_core::{Payload, build};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::HookJob;

const BLOCKING_EXIT_CODE: i32 = 2;
/// How much of standard error is repeated in a reason.
const REASON_CHARS: usize = 4_000;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct HookOutput {
    #[serde(rename = "continue")]
    continues: Option<bool>,
    stop_reason: Option<String>,
    decision: Option<Permission>,
    reason: Option<String>,
    hook_specific_output: HookSpecificOutput,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct HookSpecificOutput {
    additional_context: Option<String>,
    permission_decision: Option<Permission>,
    permission_decision_reason: Option<String>,
    updated_input: Option<Map<String, Value>>,
    decision: Option<PermissionDecision>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PermissionDecision {
    behavior: Permission,
    message: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Permission {
    #[serde(alias = "approve")]
    Allow,
    #[serde(alias = "block")]
    Deny,
}

impl HookJob {
    /// The result of a hook that exited with `code` and printed these streams.
    pub fn exited(&self, code: i32, stdout: &str, stderr: &str) -> HookResult {
        let reason: String = stderr.trim().chars().take(REASON_CHARS).collect();
        let parsed = match code {
            0 => self.parse_stdout(stdout.trim_start_matches('\u{feff}').trim()),
            BLOCKING_EXIT_CODE => Ok(blocked(Some(reason))),
            _ if reason.is_empty() => Err(format!("it exited with {code}")),
            _ => Err(format!("it exited with {code}: {reason}")),
        };
        let result = parsed.unwrap_or_else(|problem| HookResult::new(HookVerdict::Failed, Some(problem)));
        build!(HookResult { exit_code: Some(code), stdout: stdout.into(), stderr: stderr.into(), ..result })
    }

    fn parse_stdout(&self, stdout: &str) -> Result<HookResult, String> {
        use HookPoint::{PermissionRequest, PreCompact, SessionStart, Stop, UserPromptSubmit};
        let mut result = HookResult::new(HookVerdict::Passed, None);
        if !stdout.starts_with('{') {
            // A guard that prints a stray line before its refusal must not be taken to agree.
            let is_answer = |line: &str| serde_json::from_str::<Map<String, Value>>(line).is_ok() || line.trim() == "{";
            if self.point.is_guard() && self.point != UserPromptSubmit && stdout.lines().any(is_answer) {
                return Err("it printed text before its JSON; send that to standard error".into());
            }
            let is_context = matches!(self.point, SessionStart | UserPromptSubmit) && !stdout.is_empty();
            return Ok(build!(HookResult { context: is_context.then(|| stdout.into()), ..result }));
        }
        let HookOutput { continues, stop_reason, decision, reason, hook_specific_output: specific } =
            serde_json::from_str(stdout).map_err(|error| format!("its answer cannot be read: {error}"))?;
        let (permission, message) = specific.decision.map(|it| (it.behavior, it.message)).unzip();
        let objections = [
            (continues == Some(false) && self.point != Stop, stop_reason),
            (decision == Some(Permission::Deny), reason),
            (specific.permission_decision == Some(Permission::Deny), specific.permission_decision_reason),
            (permission == Some(Permission::Deny), message.flatten()),
        ];
        if let Some((_, reason)) = objections.into_iter().find(|(objects, _)| *objects) {
            return Ok(blocked(reason));
        }
        if self.point == PermissionRequest && permission == Some(Permission::Allow) {
            result.verdict = HookVerdict::Approved;
        }
        if let Some(updated) = specific.updated_input {
            let call = self.call.as_ref().ok_or("only a PreToolUse hook may give `updatedInput`")?;
            let rewritten = call.rewritten(updated)?;
            result.command = call.command_of(&rewritten).map(Payload::new);
            result.input = Some(Payload::new(rewritten.input));
        }
        let wanted = |text: &String| !text.trim().is_empty() && !matches!(self.point, PreCompact | Stop);
        result.context = specific.additional_context.filter(wanted).map(Payload::new);
        Ok(result)
    }
}

fn blocked(reason: Option<String>) -> HookResult {
    let reason = reason.filter(|reason| !reason.trim().is_empty()).unwrap_or_else(|| "it gave no reason".into());
    HookResult::new(HookVerdict::Blocked, Some(reason))
}
