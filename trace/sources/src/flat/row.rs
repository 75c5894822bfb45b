//! An event as one row of columns, and back: the shape of flat JSON Lines.
//!
//! Both directions start from the event's own JSON, so a new field becomes a column of the same name. What is nested
//! there is spread out here, and each column has one type in all rows, which is what table tools need.

use rollbook_core::event::{Event, Item, Origin, Role};
use serde_json::{Map, Value, json};

pub type Row = Map<String, Value>;

/// The version of the row format.
pub const FORMAT: u64 = 1;

/// The record whose fields become columns of its event's row.
fn record_of(kind: &str) -> Option<&'static str> {
    match kind {
        "configured" | "review_started" => Some("settings"),
        "item_added" => Some("item"),
        "inference_finished" => Some("response"),
        "call_finished" | "hook_finished" => Some("result"),
        "snapshot_taken" => Some("snapshot"),
        _ => None,
    }
}

/// Fields that have another name as a column: the kind of event, the field and the column.
const RENAMED: [(&str, &str, &str); 11] = [
    ("session_started", "id", "session"),
    ("forked", "id", "session"),
    ("forked", "history", "items"),
    ("input_received", "message", "item"),
    ("message_sent", "message", "item"),
    ("inference_finished", "id", "response_id"),
    ("inference_finished", "output", "items"),
    ("compaction_finished", "summary", "items"),
    ("output_received", "bytes", "output"),
    ("cell_paused", "json", "report"),
    ("approval_resolved", "by", "decided_by"),
];

/// Optional records that are spread out: the record, its field and the column.
const SPREAD: [(&str, &str, &str); 9] = [
    ("usage", "input", "input_tokens"),
    ("usage", "cached_input", "cached_input_tokens"),
    ("usage", "cache_write_input", "cache_write_input_tokens"),
    ("usage", "cache_write_1h_input", "cache_write_1h_input_tokens"),
    ("usage", "output", "output_tokens"),
    ("usage", "reasoning_output", "reasoning_output_tokens"),
    ("error", "kind", "error_kind"),
    ("error", "message", "error_message"),
    ("error", "http_status", "http_status"),
];

/// Words that carry a value. The word stays in its field, and the value gets a column: the field, word and column.
const CARRIED: [(&str, &str, &str); 14] = [
    ("owner", "turn", "turn"),
    ("owner", "compaction", "compaction"),
    ("owner", "approval", "approval"),
    ("owner", "call", "call"),
    ("owner", "side", "thread"),
    ("requester", "model", "inference"),
    ("requester", "code_cell", "code_cell"),
    ("origin", "model", "inference"),
    ("origin", "tool", "call"),
    ("origin", "hook", "hook"),
    ("kind", "message", "role"),
    ("kind", "call", "call_id"),
    ("kind", "result", "call_id"),
    ("kind", "other", "item_type"),
];

fn object(value: Option<Value>) -> Row {
    if let Some(Value::Object(row)) = value { row } else { Row::new() }
}

fn rename(row: &mut Row, from: &str, to: &str) {
    if let Some(value) = row.remove(from) {
        row.insert(to.into(), value);
    }
}

/// The columns of `event`, whose payloads hold their bytes. A field with no value is there as null.
pub fn row(event: &Event) -> Row {
    let tagged = object(serde_json::to_value(event).ok());
    let Some((kind, fields)) = tagged.into_iter().next() else { return Row::new() };
    let mut row = object(Some(fields));
    let record = object(record_of(&kind).and_then(|record| row.remove(record)));
    row.extend(record);
    RENAMED.iter().filter(|(of, ..)| *of == kind).for_each(|(_, field, column)| rename(&mut row, field, column));
    spread(&mut row);
    if let Some(Value::Array(items)) = row.get_mut("items") {
        items.iter_mut().filter_map(Value::as_object_mut).for_each(spread);
    }
    row.insert("type".into(), kind.into());
    row
}

fn spread(row: &mut Row) {
    for (record, field, column) in SPREAD {
        if let Some(value) = row.get(record).map(|record| record[field].clone()) {
            row.insert(column.into(), value);
        }
    }
    row.retain(|name, _| SPREAD.iter().all(|(record, ..)| name != record));
    for (field, word, column) in CARRIED {
        if let Some(value) = row.get(field).and_then(|choice| choice.get(word)).cloned() {
            row.insert(field.into(), word.into());
            row.insert(column.into(), value);
        }
    }
    rename(row, "json", "item");
}

/// The event of this `kind` that `row` describes, or what is wrong with it. Columns that it does not need are ignored.
pub(crate) fn event(kind: &str, mut row: Row) -> Result<Event, String> {
    if kind == "item_added" {
        gather_item(&mut row)?;
    } else if let Some(Value::Array(items)) = row.get_mut("items") {
        items.iter_mut().filter_map(Value::as_object_mut).try_for_each(gather_item)?;
    }
    gather(&mut row, &["owner", "requester"])?;
    for (record, field, column) in SPREAD {
        let Some(value) = row.remove(column) else { continue };
        let empty = match record {
            "usage" => json!(rollbook_core::event::Usage::default()),
            _ => json!({"kind": "other", "message": ""}),
        };
        match row.entry(record).or_insert(empty) {
            Value::Object(fields) => drop(fields.insert(field.into(), value)),
            _ => return Err(format!("there is no column `{record}`")),
        }
    }
    RENAMED.iter().filter(|(of, ..)| *of == kind).for_each(|(_, field, column)| rename(&mut row, column, field));
    if let Some(record) = record_of(kind) {
        // The few columns that belong to the event itself are numbers, so only those are copied.
        let own: Row = row.iter().filter(|(_, value)| value.is_number()).map(|(k, v)| (k.clone(), v.clone())).collect();
        let fields = std::mem::replace(&mut row, own);
        row.insert(record.into(), fields.into());
    }
    let tagged = Value::Object(Row::from_iter([(kind.to_owned(), row.into())]));
    serde_path_to_error::deserialize(tagged).map_err(|error| {
        let path: Vec<_> = error.path().iter().map(ToString::to_string).collect();
        match path.as_slice() {
            [] => format!("there is no type `{kind}`"),
            [_] => plainly(error.inner()),
            [.., record, field] => {
                let renamed = RENAMED.iter().find(|(of, name, _)| *of == kind && name == field);
                let spread = SPREAD.iter().find(|(of, name, _)| of == record && name == field);
                let column = spread.or(renamed).map_or(field.as_str(), |(.., column)| column);
                format!("`{column}`: {}", plainly(error.inner()))
            }
        }
    })
}

/// serde's message, in the words of the format's page.
pub(crate) fn plainly(error: &serde_json::Error) -> String {
    let words = [
        ("missing field", "it lacks"),
        ("unknown variant", "there is no word"),
        ("invalid type: ", "found "),
        ("invalid value: ", "found "),
        ("bytes, or the name and length of a blob", "a string"),
        ("expected u64", "expected a whole number, 0 or more"),
        ("expected u32", "expected a whole number, 0 or more"),
        ("expected i32", "expected a whole number"),
        ("expected i64", "expected a whole number"),
    ];
    words.into_iter().fold(error.to_string(), |message, (theirs, ours)| message.replace(theirs, ours))
}

fn gather(row: &mut Row, fields: &[&str]) -> Result<(), String> {
    for (field, word, column) in CARRIED.into_iter().filter(|(field, ..)| fields.contains(field)) {
        if row.get(field).is_some_and(|found| found == word) {
            let value = row.get(column).ok_or_else(|| format!("`{field}` is `{word}`, so it needs `{column}`"))?;
            row.insert(field.into(), json!({word: value}));
        }
    }
    Ok(())
}

/// An item is given as Responses JSON, or as a role and a text.
fn gather_item(row: &mut Row) -> Result<(), String> {
    let json = match row.remove("item") {
        Some(Value::String(json)) => json,
        Some(item) => item.to_string(),
        None => {
            let role = row.get("role").cloned().map_or(Ok(Role::User), serde_json::from_value);
            let role = role.map_err(|error| format!("`role`: {}", plainly(&error)))?;
            let text = row.get("text").and_then(Value::as_str).ok_or("it lacks `item` or `text`")?;
            Item::message(role, Origin::User, text, &[]).json.held_text()
        }
    };
    if !row.contains_key("kind") {
        let item = rollbook_core::json::Object::parse(json.as_bytes()).ok_or("`item` is not a JSON object")?;
        row.insert("kind".into(), json!(rollbook_core::items::kind_of(&item)));
    }
    row.entry("origin").or_insert("user".into());
    row.insert("json".into(), json.into());
    gather(row, &["kind", "origin"])
}
