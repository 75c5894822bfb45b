//! Holds a turn's final answer to the JSON Schema in `output_schema`.
//!
//! The reasons go into requests and into the log, so a replay must give the same bytes. They are therefore worded and
//! sorted here, and take from the validator only which keyword failed where.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use jsonschema::error::{TypeKind, ValidationErrorKind as Kind};
use jsonschema::{Draft, ValidationError, Validator};
use serde_json::Value;

/// How many of an answer's faults are named.
const MAX_FAULTS: usize = 5;
/// How much is shown of one fault, which may quote the schema or the name of a property.
const MAX_FAULT_BYTES: usize = 400;

/// A schema that is ready for use.
#[derive(Clone)]
pub(crate) struct OutputSchema {
    text: Arc<str>,
    validator: Arc<Validator>,
}

impl OutputSchema {
    /// Compiles `text`, and reads or fetches nothing. An error completes the sentence "The schema ...".
    pub(crate) fn new(text: &str) -> Result<Self, String> {
        let schema = serde_json::from_str(text).ok().filter(Value::is_object).ok_or("is not a JSON object")?;
        // What counts as an e-mail address, say, differs from one version of the validator to the next.
        let mut options = jsonschema::options()
            .offline()
            .should_validate_formats(false)
            .without_content_media_type_support("application/json")
            .without_content_encoding_support("base64");
        if schema.get("$schema").is_none() {
            options = options.with_draft(Draft::Draft202012);
        }
        let validator = options.build(&schema).map_err(|error| match error.kind() {
            Kind::Referencing(_) => format!(
                "has a reference that cannot be followed: {error}. No file or URL is read, so put what it names \
                 under `$defs`"
            ),
            _ => format!("is not a valid JSON Schema: at `#{}`, {error}", error.instance_path()),
        })?;
        Ok(Self { text: text.into(), validator: validator.into() })
    }

    /// Why `answer` does not fit, if it does not.
    pub(super) fn mismatch(&self, answer: &str) -> Option<String> {
        if answer.trim().is_empty() {
            return Some("it is empty".into());
        }
        let Ok(answer) = serde_json::from_str::<Value>(answer) else { return Some("it is not JSON".into()) };
        let mut faults = BTreeSet::new();
        for error in self.validator.iter_errors(&answer) {
            let place = match error.instance_path().as_str() {
                "" => "it".to_owned(),
                pointer => format!("`{pointer}`"),
            };
            for problem in describe_error(&error) {
                faults.insert(shortened(format!("{place} {problem}")));
                if faults.len() > MAX_FAULTS {
                    faults.pop_last();
                }
            }
        }
        (!faults.is_empty()).then(|| Vec::from_iter(faults).join("; "))
    }
}

/// What the model is told before its second try.
pub(super) fn correction(mismatch: &str) -> String {
    format!(
        "<output_schema>\nYour final answer does not fit the required JSON Schema: {mismatch}. Answer again with only \
         a JSON value that fits it, with no code fence and no other text.\n</output_schema>"
    )
}

/// What is wrong with the value that `error` is about.
fn describe_error(error: &ValidationError<'_>) -> Vec<String> {
    let problem = match error.kind() {
        Kind::AdditionalProperties { unexpected } | Kind::UnevaluatedProperties { unexpected } => {
            let problem = |name: &String| format!("must not have the property {}", Value::from(name.as_str()));
            return unexpected.iter().map(problem).collect();
        }
        Kind::Required { property } => format!("lacks the property {property}"),
        Kind::Type { kind: TypeKind::Single(kind) } => format!("must be of type {kind}"),
        Kind::Type { kind: TypeKind::Multiple(kinds) } => {
            let names: BTreeSet<_> = kinds.iter().map(|kind| kind.to_string()).collect();
            format!("must be of type {}", Vec::from_iter(names).join(" or "))
        }
        Kind::Enum { options } => format!("must be one of {}", sorted(options)),
        Kind::Constant { expected_value } => format!("must be {}", sorted(expected_value)),
        Kind::Minimum { limit } => format!("must be at least {limit}"),
        Kind::Maximum { limit } => format!("must be at most {limit}"),
        Kind::ExclusiveMinimum { limit } => format!("must be more than {limit}"),
        Kind::ExclusiveMaximum { limit } => format!("must be less than {limit}"),
        Kind::MultipleOf { multiple_of } => format!("must be a multiple of {multiple_of}"),
        Kind::MinLength { limit } => format!("must have a length of at least {limit}"),
        Kind::MaxLength { limit } => format!("must have a length of at most {limit}"),
        Kind::MinItems { limit } => format!("must have {limit} or more items"),
        Kind::MaxItems { limit } => format!("must have {limit} or fewer items"),
        Kind::AdditionalItems { limit } => format!("must have {limit} or fewer items"),
        Kind::MinProperties { limit } => format!("must have {limit} or more properties"),
        Kind::MaxProperties { limit } => format!("must have {limit} or fewer properties"),
        Kind::UniqueItems => "must not have the same item twice".into(),
        Kind::Pattern { pattern } => format!("must match the pattern `{pattern}`"),
        Kind::AnyOf { .. } => "fits none of the schemas in `anyOf`".into(),
        Kind::OneOfNotValid { .. } => "fits none of the schemas in `oneOf`".into(),
        Kind::OneOfMultipleValid { .. } => "fits more than one of the schemas in `oneOf`".into(),
        Kind::Not { .. } => "fits the schema in `not`".into(),
        Kind::Contains | Kind::MinContains { .. } | Kind::MaxContains { .. } => {
            "has the wrong number of items that fit `contains`".into()
        }
        Kind::PropertyNames { .. } => "has a property whose name does not fit `propertyNames`".into(),
        _ => "is not allowed by the schema".into(),
    };
    vec![problem]
}

/// Another crate in the same build may make `serde_json` keep the order of an object's members.
fn sorted(value: &Value) -> Value {
    let mut value = value.clone();
    value.sort_all_objects();
    value
}

fn shortened(fault: String) -> String {
    if fault.len() <= MAX_FAULT_BYTES {
        return fault;
    }
    format!("{}…", &fault[..fault.floor_char_boundary(MAX_FAULT_BYTES)])
}

impl PartialEq for OutputSchema {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl fmt::Debug for OutputSchema {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("OutputSchema").field(&self.text).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::OutputSchema;

    /// Recorded sessions hold these words. If a new version of the validator changes one, they no longer replay.
    #[test]
    fn each_keyword_has_its_fixed_reason() {
        let cases = [
            (r#"{"type": "object"}"#, " ", "it is empty"),
            (r#"{"type": "object"}"#, "```json\n{}\n```", "it is not JSON"),
            (r#"{"type": "object"}"#, "{} {}", "it is not JSON"),
            (r#"{"type": "object"}"#, "[]", "it must be of type object"),
            (r#"{"type": ["string", "null"]}"#, "1", "it must be of type null or string"),
            (r#"{"required": ["b", "a"]}"#, "{}", r#"it lacks the property "a"; it lacks the property "b""#),
            (
                r#"{"properties": {"a": {"items": {"type": "integer"}}}, "additionalProperties": false}"#,
                r#"{"z": 0, "a": [1, 1.5]}"#,
                r#"`/a/1` must be of type integer; it must not have the property "z""#,
            ),
            (r#"{"unevaluatedProperties": false}"#, r#"{"z": 0}"#, r#"it must not have the property "z""#),
            (r#"{"enum": ["b", {"y": 1, "x": 2}]}"#, "0", r#"it must be one of ["b",{"x":2,"y":1}]"#),
            (r#"{"const": true}"#, "0", "it must be true"),
            (r#"{"minimum": 2, "maximum": 0}"#, "1", "it must be at least 2; it must be at most 0"),
            (
                r#"{"exclusiveMinimum": 1, "exclusiveMaximum": 1}"#,
                "1",
                "it must be less than 1; it must be more than 1",
            ),
            (r#"{"multipleOf": 2}"#, "1", "it must be a multiple of 2"),
            (r#"{"minLength": 2}"#, r#""é""#, "it must have a length of at least 2"),
            (r#"{"maxLength": 0}"#, r#""a""#, "it must have a length of at most 0"),
            (r#"{"pattern": "^b"}"#, r#""a""#, "it must match the pattern `^b`"),
            (r#"{"minItems": 2, "maxItems": 0}"#, "[1]", "it must have 0 or fewer items; it must have 2 or more items"),
            (r#"{"minProperties": 1}"#, "{}", "it must have 1 or more properties"),
            (r#"{"maxProperties": 0}"#, r#"{"a": 1}"#, "it must have 0 or fewer properties"),
            (r#"{"uniqueItems": true}"#, "[1, 1]", "it must not have the same item twice"),
            (r#"{"anyOf": [{"const": 1}, {"const": 2}]}"#, "0", "it fits none of the schemas in `anyOf`"),
            (r#"{"oneOf": [{"const": 1}, {"const": 2}]}"#, "0", "it fits none of the schemas in `oneOf`"),
            (r#"{"oneOf": [{"const": 1}, {"minimum": 0}]}"#, "1", "it fits more than one of the schemas in `oneOf`"),
            (r#"{"not": {"const": 1}}"#, "1", "it fits the schema in `not`"),
            (r#"{"contains": {"const": 1}}"#, "[]", "it has the wrong number of items that fit `contains`"),
            (r#"{"properties": {"a": false}}"#, r#"{"a": 1}"#, "`/a` is not allowed by the schema"),
            (r##"{"$ref": "#/$defs/n", "$defs": {"n": {"type": "null"}}}"##, "1", "it must be of type null"),
        ];
        for (schema, answer, reason) in cases {
            assert_eq!(OutputSchema::new(schema).unwrap().mismatch(answer).as_deref(), Some(reason), "{schema}");
        }
    }

    #[test]
    fn a_reason_stays_short() {
        let schema = OutputSchema::new(r#"{"properties": {"a": {}}, "additionalProperties": false}"#).unwrap();
        let members: Vec<_> = (0..100).map(|number| format!(r#""{number}{}": 0"#, "é".repeat(1_000))).collect();
        assert!(schema.mismatch(&format!("{{{}}}", members.join(","))).unwrap().len() < 2_100);
    }

    #[test]
    fn a_format_is_not_checked_and_a_circular_schema_ends() {
        let draft_7 = r#"{"$schema": "http://json-schema.org/draft-07/schema#", "format": "email"}"#;
        for schema in [draft_7, r##"{"$ref": "#"}"##, r##"{"allOf": [{"$ref": "#"}]}"##] {
            assert_eq!(OutputSchema::new(schema).unwrap().mismatch(r#""x""#), None, "{schema}");
        }
    }
}
