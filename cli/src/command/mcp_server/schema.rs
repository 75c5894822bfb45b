//! Derives tool definitions from an enum that has a variant for each tool, and parses a call into that enum.

use rmcp::model::{JsonObject, Tool, ToolAnnotations, object};
use schemars::{JsonSchema, schema_for};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// One tool for each variant of `Call`.
pub(super) fn tools<Call: JsonSchema>(is_read_only: bool) -> Vec<Tool> {
    let schema = schema_for!(Call).to_value();
    let tool = |variant: &Value| {
        let (name, input) = variant["properties"].as_object()?.iter().next()?;
        let mut input = input.clone();
        // Keep the schema plain: an optional argument is one that is not `required`, not one that may be null.
        for property in input["properties"].as_object_mut()?.values_mut() {
            let kind = property["type"].get(0).unwrap_or(&property["type"]);
            *property = json!({"type": kind, "description": property["description"]});
        }
        let mut input = object(input);
        input.entry("required").or_insert(json!([]));
        let hints = ToolAnnotations::new().read_only(is_read_only).open_world(!is_read_only);
        Some(Tool::new(name.clone(), variant["description"].as_str()?.to_owned(), input).with_annotations(hints))
    };
    schema["oneOf"].as_array().into_iter().flatten().filter_map(tool).collect()
}

/// Parses the arguments of `tool`, or says what is wrong with them in words that a model can act on.
pub(super) fn parse<Call: DeserializeOwned>(tool: &Tool, mut arguments: JsonObject) -> Result<Call, String> {
    let tool_name = &*tool.name;
    let deserialize = |arguments| Call::deserialize(json!({tool_name: arguments})).map_err(|error| error.to_string());
    arguments.retain(|_, value| !value.is_null());
    for (name, value) in &arguments {
        let (fits, expected) = match tool.input_schema["properties"][name]["type"].as_str() {
            Some("integer") => (value.is_u64(), "a whole number, 0 or more"),
            Some("boolean") => (value.is_boolean(), "true or false"),
            Some(_) => (value.as_str().is_some_and(|text| !text.trim().is_empty()), "a string, not empty"),
            None => {
                // The schema sorts the names. Serde's error quotes them as declared, with the required ones first.
                let error = deserialize(json!({"": null})).err().unwrap_or_default();
                let known: Vec<_> = error.split('`').skip(3).step_by(2).collect();
                return Err(format!("`{tool_name}` has no argument `{name:.100}`; it takes {}", known.join(", ")));
            }
        };
        if !fits {
            return Err(format!("`{name}` must be {expected}"));
        }
    }
    let mut required = tool.input_schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    match required.find(|name| !arguments.contains_key(*name)) {
        Some(name) => Err(format!("`{tool_name}` needs the argument `{name}`")),
        None => deserialize(arguments.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::super::debugging::ReadCall;
    use super::*;

    #[test]
    fn a_derived_schema_has_only_plain_types_and_descriptions() {
        let tools = tools::<ReadCall>(true);
        let path = "A folder of agents' files to list in place of Rollbook's own sessions";
        let properties = json!({
            "path": {"type": "string", "description": path},
            "limit": {"type": "integer", "description": "How many to list; 30 by default"},
            "offset": {"type": "integer", "description": "Where the page starts, as the page before it says"},
        });
        assert_eq!(
            json!(tools[0].input_schema),
            json!({"type": "object", "properties": properties, "required": [], "additionalProperties": false})
        );
    }

    #[test]
    fn an_unknown_argument_is_answered_with_the_known_ones_in_their_declared_order() {
        let error = parse::<ReadCall>(&tools::<ReadCall>(true)[0], object(json!({"x": 1}))).err();
        assert_eq!(error.unwrap(), "`list` has no argument `x`; it takes path, limit, offset");
    }
}
