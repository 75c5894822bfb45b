//! MCP servers: `[mcp_servers.ID]`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use toml::Value;

use super::layers::{Key, Layers, dotted, parts};
use super::{ConfigError, Result};
use crate::{McpApproval, McpServer};

pub(super) const TABLE: &str = "mcp_servers";
const KEYS: [&str; 12] = [
    "command",
    "args",
    "env",
    "cwd",
    "url",
    "bearer_token_env_var",
    "enabled",
    "enabled_tools",
    "disabled_tools",
    "startup_timeout_sec",
    "tool_timeout_sec",
    "default_tools_approval_mode",
];

/// The servers that are enabled, by id.
pub(super) fn servers(layers: &Layers) -> Result<BTreeMap<String, McpServer>> {
    let mut servers: BTreeMap<String, (McpServer, &str)> = BTreeMap::new();
    let mut disabled = BTreeSet::new();
    for (key, entry) in layers.table(TABLE) {
        let value = &entry.value;
        let outcome = match parts(key)[1..] {
            [] | [_] => table(value),
            [id, "enabled"] => {
                disabled.extend((value.as_bool() == Some(false)).then(|| id.to_owned()));
                value.as_bool().map(drop).ok_or("true or false")
            }
            [id, ref rest @ ..] => {
                let (server, _) = servers.entry(id.to_owned()).or_insert_with(|| (McpServer::default(), &entry.origin));
                set(server, rest, value)
            }
        };
        outcome.map_err(|wanted| entry.must_be(key, wanted))?;
    }
    let checked = |(id, (server, origin)): (String, (McpServer, &str))| {
        server.validate(&id).map_err(|error| ConfigError::new(error).within(origin))?;
        Ok((id, server))
    };
    servers.into_iter().filter(|(id, _)| !disabled.contains(id)).map(checked).collect()
}

/// Sets one key of a server, or says what its value must be.
fn set(server: &mut McpServer, key: &[&str], value: &Value) -> Result<(), &'static str> {
    let text = || value.as_str().map(str::to_owned).ok_or("a string");
    let list = || value.clone().try_into::<Vec<String>>().map_err(|_| "a list of strings");
    let mode = || value.clone().try_into::<McpApproval>().map_err(|_| "\"auto\", \"prompt\" or \"approve\"");
    let seconds = || {
        let seconds = value.clone().try_into::<f64>().ok().filter(|seconds| *seconds > 0.0);
        seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).ok_or("a number of seconds above 0")
    };
    match *key {
        ["command"] => server.command = Some(text()?),
        ["args"] => server.args = list()?,
        ["env", name] => drop(server.env.insert(name.to_owned(), text()?)),
        ["cwd"] => server.cwd = Some(text()?.into()),
        ["url"] => server.url = Some(text()?),
        ["bearer_token_env_var"] => server.bearer_token_env_var = Some(text()?),
        ["enabled_tools"] => server.enabled_tools = Some(list()?),
        ["disabled_tools"] => server.disabled_tools = list()?,
        ["startup_timeout_sec"] => server.startup_timeout = seconds()?,
        ["tool_timeout_sec"] => server.tool_timeout = seconds()?,
        ["default_tools_approval_mode"] => server.approval = mode()?,
        ["tools", tool, "approval_mode"] => drop(server.tool_approvals.insert(tool.to_owned(), mode()?)),
        ["env" | "tools"] | ["tools", _] => table(value)?,
        _ => {}
    }
    Ok(())
}

fn table(value: &Value) -> Result<(), &'static str> {
    value.as_table().map(drop).ok_or("a table")
}

/// If `key` is not a known key of this table, the keys that could have been meant.
pub(super) fn suggestions(key: &Key) -> Option<Vec<String>> {
    match parts(key).as_slice() {
        [TABLE, _, name] if KEYS.contains(name) => None,
        [TABLE, _, "env", _]
        | [TABLE, _, "tools"]
        | [TABLE, _, "tools", _]
        | [TABLE, _, "tools", _, "approval_mode"] => None,
        [TABLE, _, "tools", _, ..] => Some(vec![format!("{}.approval_mode", dotted(&key[..4]))]),
        [TABLE, _, _, ..] => Some(KEYS.iter().map(|name| format!("{}.{name}", dotted(&key[..2]))).collect()),
        _ => None,
    }
}
