//! Validating what the model wrote. Whatever is wrong with a call goes back to the model as its result.

use std::path::{Path, PathBuf};

use rollbook_core::ToolCall;
use serde::Deserialize;
use serde_json::Value;

use crate::tool::arguments::{arguments, invalid, parse, raw_text};
use crate::tool::{Action, Code, Delegation, Exec, Plan, SendInput, Spawn, StepStatus, ToolEntry, name};
use crate::{Question, Setup, patch};

/// Shells whose language the command rules understand.
const SHELLS: [&str; 4] = ["bash", "zsh", "dash", "sh"];

/// The shell on a Windows that has none of those.
pub const CMD: &str = "cmd.exe";

pub fn is_cmd(shell: &str) -> bool {
    shell == CMD
}

pub fn is_shell(program: &Path) -> bool {
    program.file_name().is_some_and(|name| SHELLS.iter().any(|shell| name == *shell))
}

/// Parses `call` into an action, or says what is wrong with it. A `nested` call is made by a code cell.
pub fn route(call: &ToolCall, setup: &Setup, nested: bool) -> Result<Action, String> {
    let is_callable = |entry: &&ToolEntry| !nested || entry.is_nestable();
    let Some(entry) = setup.tool_for(call).filter(is_callable) else {
        let names: Vec<_> = setup.offered().filter(is_callable).map(|entry| entry.spec.name.as_str()).collect();
        return Err(format!("unsupported call: {}. The tools are: {}.", call.name, names.join(", ")));
    };
    match call.name.as_str() {
        _ if entry.custom => {
            check_top_level(&parse(call)?, entry.spec.parameters.as_deref().unwrap_or_default())?;
            let arguments = arguments(call).to_owned();
            Ok(match &entry.mcp {
                Some(tool) => Action::Mcp { tool: tool.clone(), arguments },
                None => Action::Custom { name: call.name.clone(), arguments },
            })
        }
        name::EXEC_COMMAND => parse(call).and_then(validate_exec),
        name::WRITE_STDIN => parse(call).map(Action::WriteStdin),
        name::APPLY_PATCH => {
            let patch = raw_text(call)?;
            patch::targets(&patch).map_err(|problem| format!("apply_patch verification failed: {problem}"))?;
            Ok(Action::Patch { patch })
        }
        name::EXEC => raw_text(call).and_then(validate_code),
        name::WAIT => parse(call).map(Action::Wait),
        name::SPAWN_AGENT => parse(call).map(Delegation::Spawn).and_then(validate_delegation),
        name::SEND_INPUT => parse(call).map(Delegation::Send).and_then(validate_delegation),
        name::WAIT_AGENT => parse(call).map(Delegation::Wait).and_then(validate_delegation),
        name::CLOSE_AGENT => parse(call).map(Delegation::Close).and_then(validate_delegation),
        name::UPDATE_PLAN => parse(call).and_then(validate_plan),
        name::VIEW_IMAGE => {
            #[derive(Deserialize)]
            struct Arguments {
                path: PathBuf,
            }
            parse(call).map(|Arguments { path }| Action::ViewImage { path })
        }
        name::REQUEST_USER_INPUT => {
            #[derive(Deserialize)]
            struct Arguments {
                questions: Vec<Question>,
            }
            let Arguments { questions } = parse(call)?;
            if questions.is_empty() { Err(invalid("`questions` is empty")) } else { Ok(Action::Questions(questions)) }
        }
        name => Err(format!("unsupported call: {name}. This build of Rollbook does not have that tool.")),
    }
}

fn validate_exec(exec: Exec) -> Result<Action, String> {
    // Rules judge `cmd` as a shell script, which means nothing if any program may be named as the shell.
    let is_system_shell = |shell: &Path| {
        is_shell(shell)
            && shell.parent().is_some_and(|folder| ["", "/bin", "/usr/bin"].map(Path::new).contains(&folder))
    };
    match &exec.shell {
        _ if exec.cmd.trim().is_empty() => Err(invalid("`cmd` is empty")),
        _ if exec.cmd.contains('\0') => Err(invalid("`cmd` holds a NUL character")),
        Some(shell) if !is_system_shell(Path::new(shell)) => {
            Err(invalid(format!("`shell` must be one of {}", SHELLS.join(", "))))
        }
        _ => Ok(Action::Exec(exec)),
    }
}

fn validate_code(source: String) -> Result<Action, String> {
    let options =
        source.lines().next().and_then(|line| line.trim().strip_prefix("// @exec:")).map(serde_json::from_str);
    let options = options.transpose().map_err(|error| invalid(format!("in the `// @exec:` line, {error}")))?;
    Ok(Action::Code(Code { source, options: options.unwrap_or_default() }))
}

fn validate_delegation(delegation: Delegation) -> Result<Action, String> {
    match &delegation {
        Delegation::Spawn(Spawn { message, .. }) | Delegation::Send(SendInput { message, .. })
            if message.trim().is_empty() =>
        {
            Err(invalid("`message` is empty"))
        }
        _ => Ok(Action::Delegate(delegation)),
    }
}

fn validate_plan(plan: Plan) -> Result<Action, String> {
    if plan.plan.iter().filter(|step| step.status == StepStatus::InProgress).count() > 1 {
        return Err(invalid("at most one step may be `in_progress`"));
    }
    Ok(Action::Plan(plan))
}

/// Checks the top level of a custom tool's arguments: required members, and the types of those that are given.
fn check_top_level(arguments: &Value, schema: &str) -> Result<(), String> {
    let schema: Value = serde_json::from_str(schema).unwrap_or_default();
    let mut required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    if let Some(name) = required.find(|name| arguments.get(name).is_none()) {
        return Err(invalid(format!("missing field `{name}`")));
    }
    let mut members: Vec<_> = arguments.as_object().into_iter().flatten().collect();
    members.sort_by_key(|(name, _)| *name);
    for (name, value) in members {
        let Some(expected) = schema["properties"][name]["type"].as_str() else { continue };
        let fits = match expected {
            "string" => value.is_string(),
            "integer" => value.is_i64() || value.is_u64(),
            "number" => value.is_number(),
            "boolean" => value.is_boolean(),
            "array" => value.is_array(),
            "object" => value.is_object(),
            _ => true,
        };
        if !fits {
            return Err(invalid(format!("`{name}` must be of type {expected}")));
        }
    }
    Ok(())
}
