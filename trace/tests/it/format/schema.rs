//! The tables of `docs/reference/format.md`, as a schema for generic MessagePack values.

use std::collections::{BTreeMap, HashMap};

use rmpv::Value as Packed;
use serde_json::{Value, json};

const PAGE: &str = include_str!("../../../../docs/reference/format.md");

/// For each row, its fields or words, each with its type if it has one.
pub(super) type Table = BTreeMap<&'static str, Vec<(&'static str, Option<&'static str>)>>;

fn table(heading: &str) -> Table {
    let lines = PAGE.lines().skip_while(|line| !line.starts_with(heading)).skip(2);
    let row = |line: &'static str| {
        let cells: Vec<_> = line.split('|').collect();
        let members = cells[2].split('`').skip(1).step_by(2);
        let members = members.map(|it| it.split_once(": ").map_or((it, None), |(name, kind)| (name, Some(kind))));
        (cells[1].trim().trim_matches('`'), members.collect())
    };
    lines.take_while(|line| line.starts_with('|')).map(row).collect()
}

pub(super) struct Schema {
    pub(super) events: Table,
    pub(super) records: Table,
    pub(super) choices: Table,
}

/// Plain content by its hash in hex.
pub(super) type Blobs = HashMap<String, Vec<u8>>;

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Schema {
    pub(super) fn new() -> Self {
        Self { events: table("| Kind | Fields"), records: table("| Record |"), choices: table("| Choice |") }
    }

    /// `value` as JSON, with hashes in hex and payloads as text. It panics unless `value` is exactly of type `kind`.
    pub(super) fn read(&self, kind: &str, value: &Packed, blobs: &Blobs) -> Value {
        if let Some(kind) = kind.strip_suffix('?') {
            return if value.is_nil() { Value::Null } else { self.read(kind, value, blobs) };
        }
        match (kind, value) {
            ("str", Packed::String(text)) => json!(text.as_str().unwrap()),
            ("int" | "seq", Packed::Integer(number)) => json!(number.as_i64().unwrap()),
            ("bool", Packed::Boolean(flag)) => json!(flag),
            ("hash", Packed::Binary(bytes)) if bytes.len() == 32 => json!(hex(bytes)),
            ("payload", Packed::Binary(bytes)) if bytes.len() <= 96 => payload(bytes),
            ("payload", Packed::Map(_)) => {
                let name = self.read("BlobName", value, blobs);
                let content = &blobs[name["blob"].as_str().unwrap()];
                assert!(name["len"] == content.len() && content.len() > 96);
                payload(content)
            }
            ("headers", Packed::Map(entries)) => {
                entries.iter().map(|(name, value)| (name.as_str().unwrap(), value.as_str().unwrap())).collect()
            }
            (_, Packed::Array(values)) if kind.starts_with('[') => {
                values.iter().map(|value| self.read(&kind[1..kind.len() - 1], value, blobs)).collect()
            }
            (_, Packed::Map(_)) if self.records.contains_key(kind) => self.fields(&self.records[kind], value, blobs),
            ("Event", Packed::Map(entries)) if entries.len() == 1 => {
                let kind = entries[0].0.as_str().unwrap();
                json!({kind: self.fields(&self.events[kind], &entries[0].1, blobs)})
            }
            (_, Packed::Map(entries)) if entries.len() == 1 => {
                let word = entries[0].0.as_str().unwrap();
                let (_, inner) = self.choices[kind].iter().find(|(name, _)| *name == word).unwrap();
                json!({word: self.read(inner.unwrap(), &entries[0].1, blobs)})
            }
            (_, Packed::String(word)) if self.choices[kind].contains(&(word.as_str().unwrap(), None)) => {
                json!(word.as_str())
            }
            _ => panic!("docs/reference/format.md says {kind} where the log has {value}"),
        }
    }

    fn fields(&self, fields: &[(&str, Option<&str>)], value: &Packed, blobs: &Blobs) -> Value {
        let stored: Vec<_> = value.as_map().unwrap().iter().map(|(name, _)| name.as_str().unwrap()).collect();
        let is_expected = |(name, kind): &&(&str, Option<&str>)| stored.contains(name) || !kind.unwrap().ends_with('?');
        let expected = || fields.iter().filter(is_expected);
        assert_eq!(stored, Vec::from_iter(expected().map(|(name, _)| *name)), "the log, then docs/reference/format.md");
        expected().map(|(name, kind)| (*name, self.read(kind.unwrap(), &value[*name], blobs))).collect()
    }
}

/// Text, or else a list of bytes.
fn payload(bytes: &[u8]) -> Value {
    std::str::from_utf8(bytes).map_or_else(|_| json!(bytes), Value::from)
}
