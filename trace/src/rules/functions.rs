//! The functions that rules have beside CEL's own.

use std::sync::Arc;

use cel::extractors::This;
use cel::objects::Key;
use cel::{Context, ExecutionError, Value};

pub(super) const SUM: &str = "sum";
/// `has` is rewritten to this, because the crate's own fails on text, and a result may be text or an object.
pub(super) const HAS_MEMBER: &str = "hasMember";

pub(super) fn add_to(context: &mut Context<'_, '_>) {
    let added = [
        context.add_function("lower", |This(text): This<Arc<String>>| Arc::new(text.to_lowercase())),
        context.add_function("lowerAscii", |This(text): This<Arc<String>>| Arc::new(text.to_ascii_lowercase())),
        context.add_function(HAS_MEMBER, has_member),
        context.add_function(SUM, |This(terms): This<Arc<Vec<Value>>>| sum(&terms)),
    ];
    assert!(added.iter().all(Result::is_ok), "the standard library has no functions of these names");
}

fn has_member(This(value): This<Value>, name: Arc<String>) -> bool {
    matches!(value, Value::Map(members) if members.map.contains_key(&Key::String(name)))
}

/// A sum of whole numbers is whole. Any other is rounded to 13 digits, so that 0.1 and 0.2 make 0.3.
fn sum(terms: &[Value]) -> Result<Value, ExecutionError> {
    let whole = |sum: i64, term: &Value| if let Value::Int(term) = term { sum.checked_add(*term) } else { None };
    if let Some(sum) = terms.iter().try_fold(0, whole) {
        return Ok(Value::Int(sum));
    }
    let number = |term: &Value| match term {
        Value::Int(number) => Ok(*number as f64),
        Value::UInt(number) => Ok(*number as f64),
        Value::Float(number) => Ok(*number),
        other => {
            let shown = shown(other).unwrap_or_else(|| "an element".into());
            Err(ExecutionError::function_error(
                SUM,
                format!("{shown} is no number to add; convert text with `double(...)`"),
            ))
        }
    };
    let sum = terms.iter().map(number).sum::<Result<f64, _>>()?;
    Ok(Value::Float(format!("{sum:.12e}").parse().unwrap_or(sum)))
}

/// A plain value, or a list of them, as a finding shows it.
pub(super) fn shown(value: &Value) -> Option<String> {
    Some(crate::query::excerpt(&match value {
        Value::Null => "null".into(),
        Value::Bool(truth) => truth.to_string(),
        Value::Int(number) => number.to_string(),
        Value::UInt(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::String(text) => format!("\"{text}\""),
        Value::List(elements) => format!("[{}]", elements.iter().map(shown).collect::<Option<Vec<_>>>()?.join(", ")),
        _ => return None,
    }))
}
