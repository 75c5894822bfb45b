//! The differences between two request bodies, as changes with their causes.

use rollbook_core::wire::diff::{Difference, Part};
use serde::Serialize;
use serde_json::Value;

use super::Change;
use crate::Cause;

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

impl RequestChange {
    pub(super) fn all(part: Part, cause: Cause, changes: Vec<Change>) -> impl Iterator<Item = Self> {
        let element = if let Part::Item(at) = part { Some(at) } else { None };
        changes.into_iter().map(move |change| Self { cause, element, change })
    }
}

/// Two items that are not of one kind, or an item that one side lacks, as one change.
pub(super) fn replaced_item(item: &Difference<&Value>) -> Vec<Change> {
    Vec::from_iter(Change::of_strings(&item.path, item.sides.map(|side| side.map(Value::to_string))))
}

/// Each field in which two request bodies differ, in the order of their causes, with the call that it is about.
///
/// The values are compared as they are, so [normalise](super::Normalisers::parse) them first.
#[cfg(feature = "http")]
pub(crate) fn requests(a: &Value, b: &Value) -> Vec<(RequestChange, Option<String>)> {
    if !(a.is_object() && b.is_object()) {
        let changes = RequestChange::all(Part::Settings, Cause::Settings, Change::of_values("body", a, b));
        return changes.map(|change| (change, None)).collect();
    }
    let mut found = Vec::new();
    for (part, difference) in rollbook_core::wire::diff::requests(a, b) {
        let call_id = call_id(difference.sides).filter(|_| matches!(part, Part::Item(_)));
        let (cause, changes) = match (part, difference.of_one_kind()) {
            (Part::Item(_), Some(_)) => (Cause::of_elements(difference.sides), Change::of(difference)),
            (Part::Item(_), None) => {
                let causes = difference.sides.into_iter().flatten().map(|item| Cause::of_elements([Some(item), None]));
                (causes.min().unwrap_or(Cause::Outcome), replaced_item(&difference))
            }
            _ => (Cause::of_part(part), Change::of(difference)),
        };
        found.extend(RequestChange::all(part, cause, changes).map(|change| (change, call_id.clone())));
    }
    found.sort_by_key(|(it, _)| (it.cause, it.change.field != "model"));
    found
}

/// The call that a difference between two elements of a conversation is about, on whichever wire.
#[cfg(feature = "http")]
fn call_id(sides: [Option<&Value>; 2]) -> Option<String> {
    let element = sides[0].or(sides[1])?;
    let [old, new] = sides.map(|side| side.and_then(crate::cause::parts).unwrap_or_default());
    let blocks = rollbook_core::wire::diff::elements("", old, new);
    let block = blocks.first().and_then(|(_, block)| block.sides[0].or(block.sides[1]));
    let in_block = block.into_iter().flat_map(|it| [&it["tool_use_id"], &it["functionResponse"]["id"]]);
    let ids = [&element["call_id"], &element["tool_call_id"]].into_iter().chain(in_block);
    ids.into_iter().find_map(Value::as_str).map(Into::into)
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
        let named: Vec<_> =
            found.iter().map(|(it, _)| (it.cause, it.change.field.as_str(), it.change.order_only)).collect();
        let expected = [
            (Cause::Settings, "model", false),
            (Cause::Instructions, "input[0].content[0].text", false),
            (Cause::Tools, "tools", true),
            (Cause::ToolOutput, "input[1].output", false),
        ];
        assert_eq!(named, expected);
        let added = found[1].0.change.lines().pop().unwrap();
        assert_eq!(added.words, [(false, "Be ".into()), (true, "bold".into()), (false, ".".into())]);
    }
}
