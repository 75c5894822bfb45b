//! The servers' tools as entries of the registry: names and schemas that every provider takes, in a stable order.

use std::collections::BTreeMap;

use rollbook_core::wire::ToolSpec;
use rollbook_machine::mcp::{McpTool, PREFIX};
use rollbook_machine::spelling::nearest;
use rollbook_machine::tool::ToolEntry;
use rollbook_trace::Digest;
use serde_json::{Map, Value, json};

use super::McpServer;

const MAX_NAME: usize = 64;
const HASH_DIGITS: usize = 8;

pub(super) fn is_legal(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
}

/// The entries for the tools that a server listed, by name, and what the user should know about them.
pub(super) fn entries(id: &str, server: &McpServer, listed: Vec<rmcp::model::Tool>) -> (Vec<ToolEntry>, Vec<String>) {
    let listed: BTreeMap<_, _> = listed.into_iter().map(|tool| (tool.name.to_string(), tool)).collect();
    // A misspelt name would leave a tool unguarded.
    let named = server.enabled_tools.iter().flatten().chain(&server.disabled_tools).chain(server.tool_approvals.keys());
    let mut warnings = Vec::new();
    for name in named.filter(|name| !listed.contains_key(*name)) {
        let nearest = nearest(name, listed.keys());
        let nearest = nearest.map(|known| format!("; the nearest that it has is {known:?}")).unwrap_or_default();
        warnings.push(format!("the MCP server `{id}` has no tool {name:?}, which its settings name{nearest}"));
    }
    warnings.extend(listed.is_empty().then(|| format!("the MCP server `{id}` has no tools")));

    let entry = |(name, tool): (String, rmcp::model::Tool)| {
        let read_only = tool.annotations.and_then(|hints| hints.read_only_hint).unwrap_or(false);
        let approval = server.tool_approvals.get(&name).copied().unwrap_or(server.approval);
        let spec = ToolSpec {
            name: format!("{PREFIX}{id}__{name}").replace(|character| !is_legal(character), "_"),
            description: tool.description.map(String::from).or(tool.title).unwrap_or_else(|| name.clone()),
            parameters: Some(portable(tool.input_schema.as_ref().clone()).to_string()),
        };
        let mcp = McpTool { server: id.to_owned(), name, read_only, approval };
        ToolEntry { spec, parallel: read_only, custom: true, mcp: Some(mcp) }
    };
    (listed.into_iter().filter(|(name, _)| server.is_enabled(name)).map(entry).collect(), warnings)
}

/// Appends a hash to each MCP tool's name that is too long or not unique. Neither of two equal names stays plain, so
/// that a name cannot come to mean the other tool when the order changes.
pub(super) fn make_names_unique(registry: &mut [ToolEntry]) {
    let mut uses: BTreeMap<String, usize> = BTreeMap::new();
    registry.iter().for_each(|entry| *uses.entry(entry.spec.name.clone()).or_default() += 1);
    for ToolEntry { spec, mcp, .. } in registry {
        let Some(tool) = mcp.as_ref().filter(|_| spec.name.len() > MAX_NAME || uses[&spec.name] > 1) else { continue };
        let hash = Digest::of(format!("{}\0{}", tool.server, tool.name).as_bytes()).to_string();
        spec.name.truncate(MAX_NAME - HASH_DIGITS - 1);
        spec.name = format!("{}_{}", spec.name, &hash[..HASH_DIGITS]);
    }
}

/// A schema that is a plain object at its top. A provider refuses the whole request over one tool whose schema is not,
/// and the server checks the arguments against its own in any case.
fn portable(mut schema: Map<String, Value>) -> Value {
    let mut properties = match schema.remove("properties") {
        Some(Value::Object(properties)) => properties,
        _ => Map::new(),
    };
    for branches in ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|word| schema.remove(word)) {
        let members = branches.as_array().into_iter().flatten().filter_map(|branch| branch["properties"].as_object());
        for (name, member) in members.flatten() {
            let known = properties.entry(name).or_insert_with(|| member.clone());
            if known != member {
                *known = json!({"anyOf": [known.take(), member]});
            }
        }
    }
    schema.insert("type".into(), "object".into());
    schema.insert("properties".into(), properties.into());
    schema.into()
}
