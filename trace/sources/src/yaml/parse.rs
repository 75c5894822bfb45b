//! Reading YAML text into nodes. Plain scalars have the types of JSON, so `no` and `1_000` are texts.

use std::collections::{HashMap, HashSet};

use granit_parser::{Event, Parser, ScalarStyle};
use rollbook_core::json::Raw;

use super::node::{Checked, MAX_DEPTH, Mistake, Node, Value};

/// How much the aliases of a file may stand for. A few lines could otherwise fill any memory.
const MAX_ALIASED_BYTES: usize = 256 << 20;

/// A node, and what an alias of it costs.
#[derive(Clone, Default)]
struct Measured {
    node: Node,
    bytes: usize,
    depth: usize,
}

/// A list or a map whose end has not been read.
#[derive(Default)]
struct Open {
    content: Measured,
    anchor: usize,
    /// The key whose value comes next, with its line.
    key: Option<(String, u64)>,
    keys: HashSet<String>,
}

#[derive(Default)]
struct Builder {
    open: Vec<Open>,
    anchors: HashMap<usize, Measured>,
    aliased_bytes: usize,
    root: Option<Node>,
}

pub(super) fn parse(text: &str) -> Checked<Node> {
    let mut builder = Builder::default();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| {
            // The parser notices an open quote or bracket only past the last line.
            let line = error.marker().line().clamp(1, text.lines().count().max(1));
            Mistake { line: line as u64, message: format!("this is not valid YAML: {}", error.info()) }
        })?;
        let line = span.start.line() as u64;
        builder.take(event, line).map_err(|message| Mistake { line, message })?;
    }
    Ok(builder.root.unwrap_or(Node { value: Value::Null, line: 1 }))
}

impl Builder {
    fn take(&mut self, event: Event<'_>, line: u64) -> Result<(), String> {
        let is_tagged_text = event.tag().is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
        if event.tag().is_some() && !is_tagged_text {
            return Err("a recording has no tags; put a text that starts with ! in quotes".into());
        }
        let measured =
            |value, bytes| Measured { node: Node { value, line }, bytes: bytes + size_of::<Node>(), depth: 1 };
        match event {
            Event::Scalar { value, style, anchor_id, .. } => {
                let is_key = self.open.last().is_some_and(|open| open.content.node.is_map() && open.key.is_none());
                let is_typed = matches!(style, ScalarStyle::Plain { .. }) && !is_tagged_text && !is_key;
                let bytes = value.len();
                let value = if is_typed { typed(&value) } else { Value::Text(value.into_owned()) };
                self.add(measured(value, bytes), anchor_id)
            }
            Event::SequenceStart { anchor_id, .. } => self.start(measured(Value::List(Vec::new()), 0), anchor_id),
            Event::MappingStart { anchor_id, .. } => self.start(measured(Value::Map(Vec::new()), 0), anchor_id),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Open { content, anchor, .. } = self.open.pop().unwrap_or_default();
                self.add(content, anchor)
            }
            Event::Alias { anchor_id, .. } => {
                let target = self.anchors.get(&anchor_id).ok_or("an alias cannot be inside what it names")?.clone();
                self.add(target, usize::MAX)
            }
            _ => Ok(()),
        }
    }

    fn start(&mut self, content: Measured, anchor: usize) -> Result<(), String> {
        self.require_room(&content)?;
        self.open.push(Open { content, anchor, ..Open::default() });
        Ok(())
    }

    fn require_room(&self, inner: &Measured) -> Result<(), String> {
        if self.open.is_empty() && self.root.is_some() {
            return Err("a recording is one YAML document; remove the second".into());
        }
        if self.open.len() + inner.depth > MAX_DEPTH {
            return Err(format!("it nests more than {MAX_DEPTH} levels deep"));
        }
        Ok(())
    }

    /// Adds a whole node to the one that is open. `anchor` is 0 if it has none, and the largest number for an alias.
    fn add(&mut self, inner: Measured, anchor: usize) -> Result<(), String> {
        self.require_room(&inner)?;
        if anchor != 0 {
            self.aliased_bytes += inner.bytes;
            if self.aliased_bytes > MAX_ALIASED_BYTES {
                return Err(format!("its aliases stand for more than {} MiB", MAX_ALIASED_BYTES >> 20));
            }
            if anchor != usize::MAX {
                self.anchors.insert(anchor, inner.clone());
            }
        }
        let Some(Open { content, key, keys, .. }) = self.open.last_mut() else {
            self.root = Some(inner.node);
            return Ok(());
        };
        content.bytes += inner.bytes;
        content.depth = content.depth.max(inner.depth + 1);
        match (&mut content.node.value, key.take()) {
            (Value::Map(members), Some((key, line))) => members.push((key, Node { line, ..inner.node })),
            (Value::Map(_), None) => {
                let name = inner.node.text().ok_or("a key must be a text; put a text that starts with { in quotes")?;
                if !keys.insert(name.to_owned()) {
                    return Err(format!("`{name}` is given twice; keep one"));
                }
                *key = Some((name.to_owned(), inner.node.line));
            }
            _ => content.node.push(inner.node),
        }
        Ok(())
    }
}

fn typed(plain: &str) -> Value {
    let is_number =
        || plain.starts_with(|it: char| it == '-' || it.is_ascii_digit()) && Raw::parse(plain.as_bytes()).is_some();
    match plain {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => Value::Flag(true),
        "false" | "False" | "FALSE" => Value::Flag(false),
        _ if is_number() => Value::Number(plain.into()),
        _ => Value::Text(plain.into()),
    }
}
