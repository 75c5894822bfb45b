//! The tools that a request offered, whatever the shape in which its API or its agent lists them.

use serde_json::Value;

pub struct OfferedTool {
    /// For a tool that the provider runs and that has no name, its type.
    pub name: String,
    pub description: Option<String>,
    /// The JSON Schema of its arguments. A tool that takes raw text or that the provider runs has none.
    pub parameters: Option<Value>,
    pub takes_text: bool,
}

impl OfferedTool {
    /// The tools in the JSON of [`Settings::tools`](crate::event::Settings::tools), with each group's in its place.
    pub fn all(json: &[u8]) -> Vec<Self> {
        let mut all = Vec::new();
        add(&serde_json::from_slice(json).unwrap_or_default(), &mut all);
        all
    }
}

fn add(list: &Value, all: &mut Vec<OfferedTool>) {
    for entry in list.as_array().into_iter().flatten() {
        if let Some(group) =
            ["tools", "functionDeclarations", "function_declarations"].iter().find_map(|it| entry.get(it))
        {
            add(group, all);
            continue;
        }
        let spec = entry.get("function").or(entry.get("custom")).unwrap_or(entry);
        let only_key = || Some(spec.as_object().filter(|members| members.len() == 1)?.keys().next()?.as_str());
        let Some(name) = spec["name"].as_str().or(spec["type"].as_str()).or_else(only_key) else { continue };
        let schema = ["parameters", "input_schema", "parametersJsonSchema"].iter().find_map(|key| spec.get(key));
        // Rollbook's own settings have a schema as text, and null in its place for a tool that takes text.
        let parameters = schema.and_then(|schema| match schema {
            Value::String(text) => serde_json::from_str(text).ok(),
            schema => Some(schema.clone()).filter(Value::is_object),
        });
        let takes_text = entry["type"] == "custom" && parameters.is_none() || schema.is_some_and(Value::is_null);
        let description = spec["description"].as_str().map(Into::into);
        all.push(OfferedTool { name: name.into(), description, parameters, takes_text });
    }
}
