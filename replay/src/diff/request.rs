//! How two request bodies differ, on any of the three wires.

#[cfg(feature = "http")]
use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;

use super::Change;
use crate::Cause;

/// The members that hold a conversation.
pub(super) const CONVERSATION: [&str; 2] = ["input", "messages"];

/// A field in which two requests differ.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RequestChange {
    /// What kind of thing it is.
    pub cause: Cause,
    /// The position in the conversation of the element that it is in.
    pub element: Option<usize>,
    /// The field, with both sides.
    #[serde(flatten)]
    pub change: Change,
}

/// Each field in which two request bodies differ, in the order of their causes.
///
/// The values are compared as they are, so [normalise](super::Normalisers::parse) them first. Once the conversations
/// have elements of different kinds, the rest of them is not compared.
#[cfg(feature = "http")]
pub(crate) fn requests(a: &Value, b: &Value) -> Vec<RequestChange> {
    let mut found = Vec::new();
    let mut add = |cause, element, changes: Vec<Change>| {
        found.extend(changes.into_iter().map(|change| RequestChange { cause, element, change }));
    };
    let (Some(old), Some(new)) = (a.as_object(), b.as_object()) else {
        add(Cause::Settings, None, Change::of_values("body", a, b));
        return found;
    };
    for key in BTreeSet::from_iter(old.keys().chain(new.keys())) {
        let is_conversation = CONVERSATION.contains(&key.as_str());
        let Some((old, new)) = a[key].as_array().zip(b[key].as_array()).filter(|_| is_conversation) else {
            add(cause_of_member(key), None, or_absent(key, old.get(key), new.get(key)));
            continue;
        };
        for at in (0..old.len().max(new.len())).filter(|at| old.get(*at) != new.get(*at)) {
            let field = format!("{key}[{at}]");
            let old = old.get(at);
            let new = new.get(at);
            if let Some((old, new)) = old.zip(new).filter(|(a, b)| a["type"] == b["type"] && a["role"] == b["role"]) {
                let parts = old["content"].as_array().zip(new["content"].as_array());
                let part = parts.and_then(|(old, new)| old.iter().zip(new).find(|(a, b)| a != b)).map(|(a, _)| a);
                add(cause_of_element(old, part), Some(at), Change::of_values(&field, old, new));
                continue;
            }
            let cause = [old, new].into_iter().flatten().map(|element| cause_of_element(element, None)).min();
            let shown = [old, new].map(|element| element.map(Value::to_string));
            let change = Change::of_texts(field, shown[0].as_deref(), shown[1].as_deref());
            add(cause.unwrap_or(Cause::Outcome), Some(at), Vec::from_iter(change));
            break;
        }
    }
    found.sort_by_key(|it| (it.cause, it.change.field != "model"));
    found
}

pub(super) fn or_absent(field: &str, a: Option<&Value>, b: Option<&Value>) -> Vec<Change> {
    let shown = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    match a.zip(b) {
        Some((a, b)) => Change::of_values(field, a, b),
        None => Vec::from_iter(Change::of_texts(field, a.map(shown).as_deref(), b.map(shown).as_deref())),
    }
}

pub(super) fn cause_of_member(key: &str) -> Cause {
    match key {
        "instructions" | "system" => Cause::Instructions,
        "tools" => Cause::Tools,
        "input" | "messages" => Cause::UserInput,
        _ => Cause::Settings,
    }
}

/// What kind of thing an element of a conversation is, going by `part` of its content or else by the first.
pub(super) fn cause_of_element(element: &Value, part: Option<&Value>) -> Cause {
    let part = part.unwrap_or(&element["content"][0]);
    let text = part["text"].as_str().or(element["content"].as_str()).unwrap_or_default();
    match (element["type"].as_str().unwrap_or("message"), element["role"].as_str()) {
        ("additional_tools", _) => Cause::Tools,
        ("agent_message", _) => Cause::UserInput,
        (kind, _) if kind.starts_with("compaction") => Cause::Compaction,
        (kind, role) if kind.ends_with("_output") || role == Some("tool") => Cause::ToolOutput,
        _ if part["type"] == "tool_result" => Cause::ToolOutput,
        (_, Some("system" | "developer")) => cause_of_topic(topic(text)).unwrap_or(Cause::Instructions),
        (_, Some("user")) => cause_of_topic(topic(text)).unwrap_or(Cause::UserInput),
        _ => Cause::ModelOutput,
    }
}

/// What a text that an agent wrote for its model is about: the tag that it opens with, or `AGENTS.md`.
pub(super) fn topic(text: &str) -> Option<&str> {
    let tag = || text.trim_start().strip_prefix('<')?.split(['>', ' ', '\n']).next();
    let topic = if text.starts_with("# AGENTS.md") { Some("AGENTS.md") } else { tag() };
    topic.filter(|topic| (1..40).contains(&topic.len()))
}

pub(super) fn cause_of_topic(topic: Option<&str>) -> Option<Cause> {
    Some(match topic? {
        "environment_context" | "permissions" | "project_outline" => Cause::Settings,
        "AGENTS.md" | "skills" | "memory" | "system-reminder" => Cause::Instructions,
        "tools" => Cause::Tools,
        "turn_aborted" => Cause::Outcome,
        "command_sessions" | "subagent_notification" => Cause::ToolOutput,
        topic if topic.ends_with("instructions") => Cause::Instructions,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_field_is_named_with_its_cause_in_the_order_of_causes() {
        let request = |model, rule, output, tools: [&str; 2]| {
            let input = json!([
                {"role": "user", "content": [{"text": format!("# AGENTS.md instructions\n{rule}")}]},
                {"type": "function_call_output", "output": output},
            ]);
            json!({"input": input, "model": model, "tools": tools.map(|name| json!({"name": name}))})
        };
        let found = requests(&request("m1", "Be brief.", "1", ["a", "b"]), &request("m2", "Be bold.", "2", ["b", "a"]));
        let named: Vec<_> = found.iter().map(|it| (it.cause, it.change.field.as_str(), it.change.order_only)).collect();
        let expected = [
            (Cause::Settings, "model", false),
            (Cause::Instructions, "input[0].content[0].text", false),
            (Cause::Tools, "tools", true),
            (Cause::ToolOutput, "input[1].output", false),
        ];
        assert_eq!(named, expected);
        let added = found[1].change.lines().pop().unwrap();
        assert_eq!(added.words, [(false, "Be ".into()), (true, "bold".into()), (false, ".".into())]);
    }
}
