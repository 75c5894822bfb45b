//! Which parameters a request about a thread may carry.
//!
//! Codex has many that Rollbook lacks, and some of them narrow what a thread may do or know. So a parameter is refused
//! unless it is honoured, is known to narrow nothing, or asks for nothing.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::rpc::{Request, RpcError};

const SETTINGS: &str = "model modelProvider cwd approvalPolicy approvalsReviewer sandbox sandboxPolicy permissions config \
    baseInstructions developerInstructions effort summary outputSchema collaborationMode";
/// Labels, choices about billing and display, and switches for what Rollbook does not have.
const HARMLESS: &str = "allowProviderModelFallback attachToSource clientUserMessageId cyberAccessProgram daybreakEnabled \
    daybreakProgramPropagationEnrolled deferGoalContinuation disabledPluginIds excludeTurns experimentalRawEvents historyMode \
    initialTurnsPage multiAgentMode parentTurnId persistExtendedHistory personality projectId responsesapiClientMetadata \
    responsesapiClientMetadataPatch rootTurnId serviceName serviceTier serviceTierForTurn sessionStartSource threadSource \
    turnTrigger useSearchMcp";
/// Each of these adds something, so it asks for nothing when it is empty or false.
const ADDITIONS: &str = "additionalContext dynamicTools experimentalDisablePredictionMcp experimentalPredictionMode";

pub(super) fn refuse_unhonoured(request: &Request) -> Result<(), RpcError> {
    let honoured = match request.method.as_str() {
        "thread/start" => [SETTINGS, "ephemeral"],
        "thread/resume" => [SETTINGS, "threadId"],
        "thread/fork" => [SETTINGS, "threadId ephemeral lastTurnId beforeTurnId"],
        "turn/start" => [SETTINGS, "threadId input"],
        "turn/steer" => ["", "threadId input expectedTurnId"],
        _ => return Ok(()),
    };
    let params: BTreeMap<String, Box<RawValue>> = request.params()?;
    for (name, value) in params {
        let is_in = |list: &str| list.split_ascii_whitespace().any(|known| known == name);
        let is_empty = || serde_json::from_str(value.get()).is_ok_and(|value: Value| is_empty(&value));
        if !(value.get() == "null"
            || honoured.into_iter().any(is_in)
            || is_in(HARMLESS)
            || (is_in(ADDITIONS) && is_empty()))
        {
            let problem = format!("{name}: Rollbook does not honour it in {}; leave it out", request.method);
            return Err(RpcError::params(problem));
        }
    }
    Ok(())
}

/// Refuses a value in `config` with which Codex would narrow a thread, and which Rollbook lacks. Clients send many keys
/// that narrow nothing, so any other unknown key is only a warning.
pub(super) fn refuse_unhonoured_key(key: &[String], value: &toml::Value) -> Result<(), RpcError> {
    let names: Vec<_> = key.iter().map(String::as_str).collect();
    let narrows = match names[..] {
        ["features", "shell_tool" | "view_image" | "collab"]
        | ["tools", "view_image"]
        | ["agents", "enabled"]
        | ["include_apply_patch_tool" | "allow_login_shell"] => value.as_bool() == Some(false),
        ["shell_environment_policy", "inherit"] => value.as_str() != Some("all"),
        ["shell_environment_policy", "exclude" | "include_only" | "filters", ..] => !is_empty(&json!(value)),
        ["projects", .., "trust_level"] => value.as_str() == Some("untrusted"),
        ["profile"] => true,
        _ => false,
    };
    if narrows {
        let problem =
            format!("config: Rollbook does not honour `{}`, which may narrow a thread; leave it out", key.join("."));
        return Err(RpcError::params(problem));
    }
    Ok(())
}

fn is_empty(value: &Value) -> bool {
    *value == false || value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(|it| it.is_empty())
}
