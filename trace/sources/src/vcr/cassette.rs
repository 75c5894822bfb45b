//! A cassette's interactions as JSON values. One that is damaged costs only itself.

use std::collections::HashMap;

use granit_parser::{Event, Parser, ScalarStyle};
use rollbook_core::json::{Object, Raw};
use serde_json::{Value, json};

use crate::dataset::Splitter;
use crate::lines::mentions;

/// The member of the object that stands for YAML's `!!binary`, and holds its Base64.
pub(super) const BINARY: &str = "!!binary";
const SIDES: [&str; 2] = ["request", "response"];
const RUNS_ON: &str = "runs into the next one";
const OUTSIDE: &str = "is outside the list of `interactions`";
const MAX_DEPTH: usize = 100;
/// How much the aliases of a file may stand for. A few lines could otherwise fill any memory.
const MAX_ALIASED_BYTES: usize = 64 << 20;

/// An interaction with its line, or why there is none there.
pub(super) type Listed = (u64, Result<Value, String>);

pub(super) fn interactions(text: &str) -> Vec<Listed> {
    let text = text.trim_start_matches('\u{feff}');
    if text.trim_start().starts_with('{') { in_json(text) } else { in_yaml(text) }
}

fn in_json(text: &str) -> Vec<Listed> {
    let mut splitter = Splitter::new(text.as_bytes());
    splitter.take(b'{');
    while splitter.key().is_some_and(|key| key != "interactions") {
        splitter.value();
    }
    splitter.take(b'[');
    let mut listed = Vec::new();
    while !splitter.take(b']') {
        let Some((piece, bytes)) = splitter.value() else {
            let is_reported = listed.last().is_some_and(|(_, last): &Listed| last.is_err());
            listed.extend((!is_reported).then(|| (splitter.line(), Err("is cut off with the end of the list".into()))));
            return listed;
        };
        let sides = Object::parse(bytes).map_or(0, |it| it.members().filter(|(key, _)| SIDES.contains(key)).count());
        let value = serde_json::from_slice(bytes).map_err(|error| format!("is not valid JSON ({error} of it)"));
        if value.is_err() {
            splitter.skip_damage(&|next| SIDES.iter().all(|side| next.get(side).is_some()));
        }
        listed.extend((sides > SIDES.len()).then(|| (piece.line, Err(RUNS_ON.into()))));
        listed.push((piece.line, value));
    }
    while let Some((piece, bytes)) = splitter.value() {
        if mentions(bytes, "\"uri\"") {
            listed.push((piece.line, Err(OUTSIDE.into())));
        }
    }
    listed
}

/// After an error it starts again at the next line that begins an interaction, from where the rest is a bare list.
fn in_yaml(text: &str) -> Vec<Listed> {
    let mut listed = Vec::new();
    let mut rest = text;
    let mut lines_before = 0;
    loop {
        let mut builder = Builder { lines_before, ..Builder::default() };
        let fault = builder.parse(rest).err();
        listed.append(&mut builder.listed);
        let Some((line, reason)) = fault else { return listed };
        let start = builder.started.unwrap_or(lines_before + line);
        listed.push((start, Err(format!("is not valid YAML at line {}: {reason}", lines_before + line))));
        let mut offset = 0;
        let mut lines = rest.split_inclusive('\n').zip(lines_before + 1..).skip_while(|(text, number)| {
            let is_next = *number > start.max(lines_before + 1) && starts_interaction(text);
            offset += if is_next { 0 } else { text.len() };
            !is_next
        });
        let Some((_, number)) = lines.next() else { return listed };
        rest = &rest[offset..];
        rest = ["\nmetadata:", "\nversion:"].iter().fold(rest, |list, key| list.split(key).next().unwrap_or(list));
        lines_before = number - 1;
    }
}

/// VCR.py does not indent the list, and other writers do.
fn starts_interaction(line: &str) -> bool {
    let first_key = line.trim_start().strip_prefix("- ").and_then(|rest| rest.split_once(':'));
    line.starts_with("- ") || first_key.is_some_and(|(key, _)| SIDES.contains(&key))
}

/// A list or a map whose end has not been read.
struct Open {
    value: Value,
    anchor: usize,
    key: Option<String>,
    /// What [`Builder::bytes`] was at its start.
    bytes_before: usize,
}

/// Whether the innermost of `open` is the list of interactions.
fn is_the_list(open: &[Open]) -> bool {
    match open {
        [list] => list.value.is_array(),
        [root, list] => root.key.as_deref() == Some("interactions") && list.value.is_array(),
        _ => false,
    }
}

#[derive(Default)]
struct Builder {
    lines_before: u64,
    open: Vec<Open>,
    /// Each anchored value with its size.
    anchors: HashMap<usize, (Value, usize)>,
    /// The size of all values so far, and of those that were copied for anchors and aliases.
    bytes: usize,
    aliased_bytes: usize,
    /// The line of the interaction that is open.
    started: Option<u64>,
    listed: Vec<Listed>,
}

impl Builder {
    fn parse(&mut self, text: &str) -> Result<(), (u64, String)> {
        for event in Parser::new_from_str(text) {
            let (event, span) = event.map_err(|error| (error.marker().line() as u64, error.info().to_string()))?;
            let line = span.start.line() as u64;
            self.take(event, line).map_err(|reason| (line, reason.to_owned()))?;
        }
        Ok(())
    }

    fn is_in_list(&self) -> bool {
        is_the_list(&self.open)
    }

    /// Reports a request under this `key` that is valid YAML where it stands, and is no interaction of its own there.
    fn check_key(&mut self, key: &str, line: u64) {
        let Some((map, outer)) = self.open.split_last().filter(|(map, _)| key == SIDES[0] && map.key.is_none()) else {
            return;
        };
        let line = self.lines_before + line;
        if is_the_list(outer) && map.value.get(key).is_some() {
            self.listed.extend(self.started.replace(line).map(|first| (first, Err(RUNS_ON.into()))));
        } else if map.value.is_object() && !(1..=outer.len()).any(|depth| is_the_list(&outer[..depth])) {
            self.listed.push((line, Err(OUTSIDE.into())));
        }
    }

    fn take(&mut self, event: Event<'_>, line: u64) -> Result<(), &'static str> {
        if event.is_node() && self.is_in_list() {
            self.started = Some(self.lines_before + line);
        }
        let is_binary = event
            .tag()
            .is_some_and(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:").is_some_and(|name| name == "binary"));
        let bytes_before = self.bytes;
        self.bytes += size_of::<Value>();
        let (value, anchor) = match event {
            Event::Scalar { value, style, anchor_id, .. } => {
                self.check_key(&value, line);
                self.bytes += value.len();
                let is_plain = matches!(style, ScalarStyle::Plain { .. });
                let is_typed =
                    is_plain && !value.starts_with(['{', '[', '"']) && Raw::parse(value.as_bytes()).is_some();
                let typed = is_typed.then(|| serde_json::from_str(&value).ok()).flatten();
                let value = if is_binary { json!({BINARY: value}) } else { typed.unwrap_or_else(|| value.into()) };
                return self.add(value, anchor_id, bytes_before);
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                return self.open.pop().map_or(Ok(()), |open| self.add(open.value, open.anchor, open.bytes_before));
            }
            Event::Alias { anchor_id, .. } => {
                let (value, bytes) = self.anchors.get(&anchor_id).cloned().unwrap_or_default();
                self.bytes += bytes;
                return self.spend(bytes).and_then(|()| self.add(value, 0, bytes_before));
            }
            Event::SequenceStart { anchor_id, .. } => (json!([]), anchor_id),
            Event::MappingStart { anchor_id, .. } => (json!({}), anchor_id),
            _ => return Ok(()),
        };
        self.open.push(Open { value, anchor, key: None, bytes_before });
        if self.open.len() > MAX_DEPTH { Err("it nests too deeply") } else { Ok(()) }
    }

    fn spend(&mut self, bytes: usize) -> Result<(), &'static str> {
        self.aliased_bytes += bytes;
        if self.aliased_bytes > MAX_ALIASED_BYTES { Err("its aliases stand for too much") } else { Ok(()) }
    }

    /// Adds a whole value to the one that is open. `anchor` is 0 if it has none.
    fn add(&mut self, value: Value, anchor: usize, bytes_before: usize) -> Result<(), &'static str> {
        if anchor != 0 {
            self.spend(self.bytes - bytes_before)?;
            self.anchors.insert(anchor, (value.clone(), self.bytes - bytes_before));
        }
        if self.is_in_list() {
            self.listed.extend(self.started.take().map(|line| (line, Ok(value))));
        } else if let Some(Open { value: outer, key, .. }) = self.open.last_mut() {
            match (outer, key.take()) {
                (Value::Array(elements), _) => elements.push(value),
                (outer, Some(key)) => outer[key] = value,
                // aiohttp's names of headers are Python objects, each written as a list of its text.
                (_, None) => {
                    *key = Some(value.as_str().or(value[0].as_str()).map_or_else(|| value.to_string(), Into::into))
                }
            }
        }
        Ok(())
    }
}
