//! The name of each built-in tool. Recorded sessions hold these names, so they never change.

pub const EXEC_COMMAND: &str = "exec_command";
pub const WRITE_STDIN: &str = "write_stdin";
pub const APPLY_PATCH: &str = "apply_patch";
pub const EXEC: &str = "exec";
pub const WAIT: &str = "wait";
pub const UPDATE_PLAN: &str = "update_plan";
pub const VIEW_IMAGE: &str = "view_image";
pub const REQUEST_USER_INPUT: &str = "request_user_input";
pub const SPAWN_AGENT: &str = "spawn_agent";
pub const SEND_INPUT: &str = "send_input";
pub const WAIT_AGENT: &str = "wait_agent";
pub const CLOSE_AGENT: &str = "close_agent";

/// Whether `tool` is one of those with which a model runs sub-agents.
pub fn is_delegation(tool: &str) -> bool {
    matches!(tool, SPAWN_AGENT | SEND_INPUT | WAIT_AGENT | CLOSE_AGENT)
}

/// Whether the machine computes the result of a call to `tool` itself, from the state of a cell or of sub-agents.
pub fn is_answered_by_machine(tool: &str) -> bool {
    matches!(tool, EXEC | WAIT) || is_delegation(tool)
}
