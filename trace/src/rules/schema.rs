//! The JSON Schema that a turn's final answer must fit.

use jsonschema::Validator;
use rollbook_core::items::strip_code_fence;
use rollbook_sources::frameworks::structured_value;
use serde_json::Value;

use crate::query::excerpt;

/// A finding names no more faults than this.
const MAX_FAULTS: usize = 3;

/// The keywords whose values are schemas, or lists of them.
const APPLICATORS: [&str; 16] = [
    "items",
    "prefixItems",
    "additionalItems",
    "unevaluatedItems",
    "contains",
    "additionalProperties",
    "unevaluatedProperties",
    "propertyNames",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
    "contentSchema",
];
/// The keywords whose values are objects of schemas.
const SCHEMA_MAPS: [&str; 5] = ["properties", "patternProperties", "dependentSchemas", "$defs", "definitions"];
const OTHER_KEYWORDS: &str = "type enum const required dependentRequired dependencies minimum maximum exclusiveMinimum \
    exclusiveMaximum multipleOf minLength maxLength pattern format minItems maxItems uniqueItems minContains maxContains \
    minProperties maxProperties $schema $id id $ref $anchor $dynamicRef $dynamicAnchor $recursiveRef $recursiveAnchor \
    $vocabulary $comment title description default examples example deprecated readOnly writeOnly contentEncoding \
    contentMediaType discriminator";

pub(super) struct AnswerSchema(Validator);

impl AnswerSchema {
    /// The error says what is wrong with `schema`.
    pub(super) fn new(schema: &Value) -> Result<Self, String> {
        if let Some(problem) = unknown_keyword(schema) {
            return Err(problem);
        }
        let validator = jsonschema::options().should_validate_formats(true).build(schema);
        validator.map(Self).map_err(|error| format!("this is no JSON Schema: {}", fault(&error)))
    }

    /// Why `answer` does not fit, if it does not.
    pub(super) fn misfit(&self, answer: &str) -> Option<String> {
        let Ok(value) = serde_json::from_str(strip_code_fence(answer)) else {
            return Some(format!("its answer is not JSON: \"{}\"", excerpt(answer)));
        };
        let mut faults: Vec<_> = self.0.iter_errors(&value).map(|error| fault(&error)).collect();
        let more = faults.split_off(faults.len().min(MAX_FAULTS)).len();
        faults.extend((more > 0).then(|| format!("and {more} more")));
        (!faults.is_empty())
            .then(|| format!("its answer `{}` does not fit the schema: {}", excerpt(answer), faults.join("; ")))
    }
}

/// The value that a turn's answer spells. Any other answer is its text.
pub(super) fn parsed_answer(answer: &str) -> Value {
    structured_value(strip_code_fence(answer)).unwrap_or_else(|| answer.into())
}

fn fault(error: &jsonschema::ValidationError<'_>) -> String {
    let value = excerpt(&error.instance().to_string());
    let fault = error.masked_with(value).to_string();
    match error.instance_path().as_str() {
        "" => fault,
        path => format!("at {path}, {fault}"),
    }
}

/// A validator passes over a keyword that it does not know, so a misspelt one would check nothing.
fn unknown_keyword(schema: &Value) -> Option<String> {
    if let Value::Array(schemas) = schema {
        return schemas.iter().find_map(unknown_keyword);
    }
    let known = || APPLICATORS.into_iter().chain(SCHEMA_MAPS).chain(OTHER_KEYWORDS.split_whitespace());
    schema.as_object()?.iter().find_map(|(key, value)| match key.as_str() {
        key if APPLICATORS.contains(&key) => unknown_keyword(value),
        key if SCHEMA_MAPS.contains(&key) => value.as_object()?.values().find_map(unknown_keyword),
        key if key.starts_with("x-") || known().any(|keyword| keyword == key) => None,
        key => {
            let nearest = known().map(|keyword| (strsim::osa_distance(key, keyword), keyword)).min();
            let fix = match nearest.filter(|(distance, keyword)| *distance <= keyword.len() / 3) {
                Some((_, keyword)) => format!("did you mean `{keyword}`?"),
                None => "put a member of the answer under `properties`, and start a note with `x-`".into(),
            };
            Some(format!("`{key}` is no keyword of JSON Schema, and would check nothing; {fix}"))
        }
    })
}
