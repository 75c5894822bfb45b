//! What the model is told of the built-in tools. These texts are recorded, so changing them breaks no replay.

use rollbook_core::wire::ToolSpec;

use super::{ToolEntry, name};

const EXEC_COMMAND_SCHEMA: &str = r#"{"type":"object","required":["cmd"],"properties":{
"cmd":{"type":"string","description":"The shell command."},
"workdir":{"type":"string","description":"The folder to run it in. By default, the working folder."},
"shell":{"type":"string","description":"bash, zsh, dash or sh. By default, the user's."},
"login":{"type":"boolean","description":"Whether to use a login shell. By default, false."},
"tty":{"type":"boolean","description":"Whether to give it a terminal, which write_stdin can type into. Without one its stdin is closed."},
"yield_time_ms":{"type":"integer","description":"How long to wait for it to end, from 250 to 30000. By default, 10000."},
"max_output_tokens":{"type":"integer","description":"How much output to return. The middle of a longer output is left out."},
"sandbox_permissions":{"type":"string","enum":["use_default","with_additional_permissions","require_escalated"],"description":"Whether to ask the user for more than the sandbox gives."},
"additional_permissions":{"type":"object","description":"With with_additional_permissions: what is needed.","properties":{
"network":{"type":"object","properties":{"enabled":{"type":"boolean"}}},
"file_system":{"type":"object","properties":{"write":{"type":"array","items":{"type":"string"}}}}}},
"justification":{"type":"string","description":"When asking for more: one sentence that tells the user why."},
"prefix_rule":{"type":"array","items":{"type":"string"},"description":"When asking for more: the first words of the command, which the user may allow for good."}}}"#;

const WRITE_STDIN_SCHEMA: &str = r#"{"type":"object","required":["session_id"],"properties":{
"session_id":{"type":"integer","description":"The ID that exec_command gave."},
"chars":{"type":"string","description":"What to type. Leave it empty to only wait for output. A lone Ctrl-C character (U+0003) interrupts the command."},
"yield_time_ms":{"type":"integer","description":"How long to wait for output."},
"max_output_tokens":{"type":"integer","description":"How much output to return."}}}"#;

const UPDATE_PLAN_SCHEMA: &str = r#"{"type":"object","required":["plan"],"properties":{
"explanation":{"type":"string"},
"plan":{"type":"array","items":{"type":"object","required":["step","status"],"properties":{
"step":{"type":"string"},"status":{"type":"string","enum":["pending","in_progress","completed"]}}}}}}"#;

const VIEW_IMAGE_SCHEMA: &str = r#"{"type":"object","required":["path"],"properties":{"path":{"type":"string"}}}"#;

const REQUEST_USER_INPUT_SCHEMA: &str = r#"{"type":"object","required":["questions"],"properties":{
"questions":{"type":"array","items":{"type":"object","required":["id","question"],"properties":{
"id":{"type":"string","description":"A short name, under which the answer comes back."},
"question":{"type":"string"},
"options":{"type":"array","description":"Answers to choose from. The user may also give another.",
"items":{"type":"object","required":["label"],"properties":{"label":{"type":"string"},"description":{"type":"string"}}}}}}}}}"#;

const APPLY_PATCH_DESCRIPTION: &str =
    "Adds, changes, moves and deletes files. The patch applies whole or not at all. Its form:

*** Begin Patch
*** Add File: path/new.txt
+each line of the new file, after a plus
*** Update File: path/old.py
*** Move to: path/renamed.py
@@ def the_enclosing_function():
 a line that stays
-a line to remove
+a line to add
*** Delete File: path/gone.txt
*** End Patch

`*** Move to` is optional. Each change starts with `@@`, which may be followed by a line that comes before it in the \
file; there are no line numbers. Give about three lines that stay on each side of a change, enough to match only one \
place. Adding or moving onto a file that exists is refused. Paths are relative to the working folder.";

const EXEC_DESCRIPTION: &str = "Runs JavaScript as the body of an async function, to call tools in loops or at once and show only what \
matters. There is no Node, console, file or network. Work that is not awaited is stopped at the end.

- await tools.NAME(argument) calls any of your tools but exec, wait, request_user_input and those for sub-agents. tools.exec_command({cmd}) \
gives {output, exit_code, session_id}; tools.apply_patch(patch) takes a string; an MCP tool gives {content, isError}. A \
call that is refused or does not work throws. ALL_TOOLS lists them.
- text(value) and image(dataUrl) are all that you will see. notify(value) and yield_control() return it to you now.
- store(key, value) and load(key) keep JSON for later cells. There are also exit(), setTimeout and clearTimeout.

A script that takes over 30 seconds goes on running, and its cell ID is returned for wait. It is stopped when your turn \
ends. The first line may be: // @exec: {\"yield_time_ms\": 5000, \"max_output_tokens\": 1000}";

const WAIT_SCHEMA: &str = r#"{"type":"object","required":["cell_id"],"properties":{
"cell_id":{"type":"string"},
"yield_time_ms":{"type":"integer","description":"How long to wait. By default, 10000."},
"max_tokens":{"type":"integer","description":"How much output to return."},
"terminate":{"type":"boolean","description":"Whether to stop the cell."}}}"#;

const SPAWN_AGENT_SCHEMA: &str = r#"{"type":"object","required":["message"],"properties":{"message":{"type":"string"},
"agent_type":{"type":"string","description":"A role, if you were told of any."}}}"#;

const SEND_INPUT_SCHEMA: &str = r#"{"type":"object","required":["target","message"],"properties":{"target":{"type":"string"},
"message":{"type":"string"},"interrupt":{"type":"boolean","description":"Whether to stop its work first."}}}"#;

const WAIT_AGENT_SCHEMA: &str = r#"{"type":"object","properties":{"targets":{"type":"array","items":{"type":"string"}},
"timeout_ms":{"type":"integer"}}}"#;

const CLOSE_AGENT_SCHEMA: &str = r#"{"type":"object","required":["target"],"properties":{"target":{"type":"string"}}}"#;

/// Each tool's name, schema and description, in the order in which they are offered. One without a schema takes raw text.
const BUILT_IN: [(&str, Option<&str>, &str); 12] = [
    (
        name::EXEC_COMMAND,
        Some(EXEC_COMMAND_SCHEMA),
        "Runs a shell command and returns its output. A command that outlasts the wait goes on running, and its session \
         ID is returned for write_stdin. Start a server that way and not with `&`, since a background job may end with \
         its command.",
    ),
    (
        name::WRITE_STDIN,
        Some(WRITE_STDIN_SCHEMA),
        "Types into a running command, or waits for it, and returns its new output.",
    ),
    (name::APPLY_PATCH, None, APPLY_PATCH_DESCRIPTION),
    (name::EXEC, None, EXEC_DESCRIPTION),
    (name::WAIT, Some(WAIT_SCHEMA), "Waits for a cell that exec left running, and returns its new output."),
    (
        name::UPDATE_PLAN,
        Some(UPDATE_PLAN_SCHEMA),
        "Replaces your plan, which the user can see. At most one step may be in progress.",
    ),
    (name::VIEW_IMAGE, Some(VIEW_IMAGE_SCHEMA), "Shows you a PNG, JPEG, GIF or WebP file."),
    (
        name::REQUEST_USER_INPUT,
        Some(REQUEST_USER_INPUT_SCHEMA),
        "Asks the user up to three questions and waits. Use it only for a choice that you cannot make well from the \
         project.",
    ),
    (
        name::SPAWN_AGENT,
        Some(SPAWN_AGENT_SCHEMA),
        "Starts a sub-agent in your folder, and returns its ID at once. Use it only when the user asks for sub-agents \
         or parallel work. It sees only your message. Its last message comes back to you, and your turn waits for it.",
    ),
    (name::SEND_INPUT, Some(SEND_INPUT_SCHEMA), "Sends a sub-agent another message."),
    (name::WAIT_AGENT, Some(WAIT_AGENT_SCHEMA), "Waits until one of these sub-agents, by default any, has finished."),
    (name::CLOSE_AGENT, Some(CLOSE_AGENT_SCHEMA), "Ends a sub-agent, which frees its place."),
];

pub(crate) fn built_in() -> Vec<ToolEntry> {
    let entry = |(tool, schema, description): (&str, Option<&str>, &str)| {
        let parameters = schema.map(|schema| schema.replace('\n', ""));
        let spec = ToolSpec { name: tool.into(), description: description.into(), parameters };
        ToolEntry { spec, parallel: matches!(tool, name::EXEC_COMMAND | name::VIEW_IMAGE), custom: false, mcp: None }
    };
    BUILT_IN.map(entry).into()
}
