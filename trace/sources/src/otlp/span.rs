//! A span or a log record, and its attributes.

use std::borrow::Cow;
use std::collections::BTreeMap;

use rollbook_core::json::{self, Object, Raw, quote};

/// How deeply an attribute's value, or its name, may nest.
const MAX_DEPTH: usize = 32;

/// Attributes, each with its value in OTLP's own encoding.
#[derive(Default)]
pub(super) struct Attributes<'a>(pub(super) Vec<(Cow<'a, str>, Raw<'a>)>);

impl<'a> Attributes<'a> {
    pub(super) fn of(owner: &Object<'a>) -> Self {
        Self::in_list(owner.get("attributes"))
    }

    fn in_list(list: Option<Raw<'a>>) -> Self {
        let pairs = list.into_iter().flat_map(json::objects);
        Self(pairs.filter_map(|(_, pair)| pair.str("key").zip(pair.get("value"))).collect())
    }

    fn first(&self, keys: &[&str]) -> Option<Raw<'a>> {
        keys.iter().find_map(|key| self.0.iter().find(|(own, _)| own == key)).map(|(_, value)| *value)
    }

    pub(super) fn has(&self, keys: &[&str]) -> bool {
        self.first(keys).is_some()
    }

    /// The first of `keys`: a string's own text, and the JSON of any other value.
    pub(super) fn text(&self, keys: &[&str]) -> Option<String> {
        self.first(keys).map(text_of).filter(|text| !text.is_empty())
    }

    pub(super) fn count(&self, keys: &[&str]) -> Option<u64> {
        let text = self.text(keys)?;
        text.parse().ok().or_else(|| text.parse::<f64>().ok().filter(|count| *count >= 0.0).map(|count| count as u64))
    }

    /// All of them as one JSON object.
    pub(super) fn to_json(&self) -> String {
        self.object(0)
    }

    fn object(&self, depth: usize) -> String {
        let member = |(key, value): &(Cow<'_, str>, Raw<'_>)| format!("{}:{}", quote(key), plain(*value, depth));
        format!("{{{}}}", self.0.iter().map(member).collect::<Vec<_>>().join(","))
    }

    /// The JSON list that has been flattened into attributes such as `PREFIX.0.role`. The parts of names that are in
    /// `wrappers` stand for no object of their own.
    pub(super) fn unflattened(&self, prefix: &str, wrappers: &[&str]) -> Option<String> {
        let mut root = Tree::default();
        for (key, value) in &self.0 {
            let Some(path) = key.strip_prefix(prefix).and_then(|rest| rest.strip_prefix('.')) else { continue };
            if path.starts_with(|first: char| first.is_ascii_digit()) {
                let parts = path.split('.').filter(|part| !wrappers.contains(part)).take(MAX_DEPTH);
                parts.fold(&mut root, |tree, part| tree.below.entry((part.parse().ok(), part)).or_default()).value =
                    Some(*value);
            }
        }
        (!root.below.is_empty()).then(|| root.to_json())
    }
}

#[derive(Default)]
struct Tree<'a> {
    value: Option<Raw<'a>>,
    /// By index, if it is a list, and by name.
    below: BTreeMap<(Option<u64>, &'a str), Tree<'a>>,
}

impl Tree<'_> {
    fn to_json(&self) -> String {
        if let Some(value) = self.value {
            return plain(value, 0);
        }
        if self.below.keys().all(|(index, _)| index.is_some()) {
            return format!("[{}]", self.below.values().map(Self::to_json).collect::<Vec<_>>().join(","));
        }
        let members = self.below.iter().map(|((_, name), tree)| format!("{}:{}", quote(name), tree.to_json()));
        format!("{{{}}}", members.collect::<Vec<_>>().join(","))
    }
}

/// An encoded value as text: a string's own, and otherwise its JSON.
pub(super) fn text_of(encoded: Raw<'_>) -> String {
    Object::of(encoded)
        .and_then(|value| value.string("stringValue").or_else(|| value.string("string_value")))
        .unwrap_or_else(|| plain(encoded, 0))
}

/// The JSON that an encoded value stands for.
fn plain(encoded: Raw<'_>, depth: usize) -> String {
    let wrapper = Object::of(encoded).filter(|_| depth < MAX_DEPTH).unwrap_or_default();
    let Some((kind, value)) = wrapper.members().next() else { return "null".into() };
    let values = || Object::of(value).and_then(|it| it.get("values"));
    match kind {
        "arrayValue" | "array_value" => {
            let elements = values().into_iter().flat_map(json::array).map(|element| plain(element, depth + 1));
            format!("[{}]", elements.collect::<Vec<_>>().join(","))
        }
        "kvlistValue" | "kvlist_value" => Attributes::in_list(values()).object(depth + 1),
        // A 64-bit number is written as a string.
        "intValue" | "int_value" => wrapper.number::<i64>(kind).map_or("null".into(), |number| number.to_string()),
        _ => value.get().to_owned(),
    }
}

/// Something that happened in a span. Tracers write it into the span, or as a log record that names the span.
pub(super) struct Event<'a> {
    pub(super) name: String,
    pub(super) time_ns: u64,
    pub(super) attributes: Attributes<'a>,
    pub(super) body: Option<Raw<'a>>,
}

impl<'a> Event<'a> {
    pub(super) fn of(record: &Object<'a>) -> Self {
        let attributes = Attributes::of(record);
        let name = either(record, "eventName", "event_name").or_else(|| attributes.text(&["event.name"]));
        let time = |camel, snake| either(record, camel, snake).and_then(|time| time.parse().ok());
        Self {
            name: name.or_else(|| record.string("name")).unwrap_or_default(),
            time_ns: time("timeUnixNano", "time_unix_nano")
                .or_else(|| time("observedTimeUnixNano", "observed_time_unix_nano"))
                .unwrap_or(0),
            attributes,
            body: record.get("body"),
        }
    }
}

/// The text of a member that has two spellings.
fn either(record: &Object<'_>, camel: &str, snake: &str) -> Option<String> {
    let value = record.get(camel).or(record.get(snake))?;
    Some(json::string(value).map_or_else(|| value.get().to_owned(), Cow::into_owned)).filter(|text| !text.is_empty())
}

/// The ids of a record's trace and of its span.
pub(super) fn ids(record: &Object<'_>) -> Option<(String, String)> {
    either(record, "traceId", "trace_id").zip(either(record, "spanId", "span_id"))
}

pub(super) struct Span<'a> {
    pub(super) trace: String,
    pub(super) id: String,
    pub(super) parent: Option<String>,
    pub(super) name: String,
    pub(super) start_ns: u64,
    pub(super) end_ns: u64,
    pub(super) attributes: Attributes<'a>,
    pub(super) events: Vec<Event<'a>>,
    /// Whether the tracer had no room for some of its attributes or events.
    pub(super) has_dropped: bool,
    /// The description in its status, if that is an error.
    error: Option<String>,
}

impl<'a> Span<'a> {
    pub(super) fn of(span: &Object<'a>) -> Result<Self, String> {
        let (trace, id) = ids(span).ok_or("has no `traceId` or no `spanId`")?;
        let number = |camel, snake| span.number::<u64>(camel).or_else(|| span.number(snake)).unwrap_or(0);
        let status = span.object("status");
        let has_failed = status.get("code").is_some_and(|code| code.get() == "2" || code.get().contains("ERROR"));
        let start_ns = number("startTimeUnixNano", "start_time_unix_nano");
        Ok(Self {
            trace,
            id,
            parent: either(span, "parentSpanId", "parent_span_id").filter(|id| id.bytes().any(|digit| digit != b'0')),
            name: span.string("name").unwrap_or_default(),
            start_ns,
            end_ns: number("endTimeUnixNano", "end_time_unix_nano").max(start_ns),
            attributes: Attributes::of(span),
            events: span
                .get("events")
                .into_iter()
                .flat_map(json::objects)
                .map(|(_, event)| Event::of(&event))
                .collect(),
            has_dropped: number("droppedAttributesCount", "dropped_attributes_count") > 0
                || number("droppedEventsCount", "dropped_events_count") > 0,
            error: has_failed.then(|| status.string("message").unwrap_or_default()),
        })
    }

    /// What it failed with, if it did.
    pub(super) fn error(&self) -> Option<String> {
        let kind = self.attributes.text(&["error.type"]);
        let described = self.error.clone().or(kind.as_ref().map(|_| String::new()))?;
        let raised = || self.events.iter().rev().find_map(|event| event.attributes.text(&["exception.message"]));
        Some(Some(described).filter(|it| !it.is_empty()).or_else(raised).or(kind).unwrap_or_else(|| "error".into()))
    }

    /// The conversation that its trace is a part of.
    pub(super) fn conversation(&self) -> Option<String> {
        self.attributes.text(&["gen_ai.conversation.id", "session.id"])
    }
}
