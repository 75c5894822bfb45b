//! Which output schemas OpenAI takes in strict mode. It refuses a request that calls any other schema strict.

use serde_json::Value;

const UNSUPPORTED_KEYWORDS: [&str; 8] =
    ["allOf", "oneOf", "not", "if", "then", "else", "dependentRequired", "dependentSchemas"];

/// Whether `schema` is for an object, and each object in it requires all of its properties and allows no other.
pub(super) fn is_strict(schema: &str) -> bool {
    serde_json::from_str::<Value>(schema).is_ok_and(|schema| schema["type"] == "object" && is_closed(&schema))
}

fn is_closed(schema: &Value) -> bool {
    let named = |keyword: &str| schema[keyword].as_object().into_iter().flatten();
    let lists = |keyword: &str, word: &str| schema[keyword].as_array().is_some_and(|all| all.contains(&word.into()));
    let is_object = schema["type"] == "object" || lists("type", "object") || schema.get("properties").is_some();
    let requires_all = named("properties").all(|(name, _)| lists("required", name));
    let by_name = ["properties", "$defs", "definitions"].into_iter().flat_map(named).map(|(_, inner)| inner);
    let mut inner = by_name.chain(schema["anyOf"].as_array().into_iter().flatten()).chain(schema.get("items"));
    (!is_object || (requires_all && schema["additionalProperties"] == false))
        && UNSUPPORTED_KEYWORDS.iter().all(|keyword| schema.get(keyword).is_none())
        && inner.all(is_closed)
}
