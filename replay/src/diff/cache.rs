//! Why a request could not reuse the prompt cache of an earlier one.
//!
//! A cache goes by exact tokens, so no text is normalised here: a date in the system prompt is just what to look for.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use rollbook_trace::{Inference, Trace, estimate_tokens};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::change::parse;
use super::request::{CONVERSATION, cause_of_element, cause_of_member, or_absent};
use super::{Change, RequestChange};
use crate::{Cause, Error};

/// The members that come before the conversation in a cache's key, in their order.
const PREFIX: [&str; 4] = ["model", "tools", "instructions", "system"];
/// Members that a provider writes into the prompt, or by which it picks a cache.
const ALSO_KEYED: [&str; 8] = [
    "prompt_cache_key",
    "tool_choice",
    "thinking",
    "reasoning",
    "reasoning_effort",
    "text",
    "response_format",
    "output_config",
];
/// Members of an item that never reach the model.
const UNSEEN: [&str; 3] = ["id", "status", "internal_chat_message_metadata_passthrough"];

/// How a later request stands to the cache that an earlier one left.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct CacheDiff {
    /// Whether the later request starts with the whole of the earlier one.
    pub same: bool,
    /// The first of `changes`: the field that broke the cache.
    pub first: Option<RequestChange>,
    /// The fields that differ in the earlier request's prefix. Of its conversation, only the first item that does.
    pub changes: Vec<RequestChange>,
    /// The earlier request.
    pub a: CacheRequest,
    /// The later request.
    pub b: CacheRequest,
    /// How many items at the start of the conversations are the same.
    pub shared_items: usize,
    /// About how many of the earlier request's tokens come at or after the first change.
    pub lost_tokens: u64,
}

/// One of the two requests.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CacheRequest {
    /// Its number.
    pub request: u32,
    /// Whether its bytes were recorded. Otherwise it was rebuilt from the session's items and settings.
    pub exact: bool,
    /// How many items it carried.
    pub items: usize,
    /// Its input tokens, by the provider's count.
    pub input_tokens: Option<u64>,
    /// How many of those the provider read from its cache.
    pub cached_tokens: Option<u64>,
}

struct Prompt {
    summary: CacheRequest,
    /// Each member but the conversation, as JSON text.
    members: BTreeMap<String, String>,
    items: Vec<Bytes>,
}

impl Prompt {
    fn of(trace: &Trace, inference: &Inference) -> Result<Self, Error> {
        let sent = trace.sent(inference)?;
        let body = trace.request_body(inference.id)?.unwrap_or_default();
        let recorded: BTreeMap<String, &RawValue> = serde_json::from_slice(&body).unwrap_or_default();
        let mut members = BTreeMap::new();
        if recorded.is_empty() {
            let settings = &inference.settings;
            let instructions = settings.instructions.as_ref().map(|text| json!(trace.text(text)).to_string());
            members.extend(settings.model.as_ref().map(|model| ("model".into(), json!(model).to_string())));
            members.extend(instructions.map(|text| ("instructions".into(), text)));
            members.extend(settings.tools.as_ref().map(|tools| ("tools".into(), trace.text(tools))));
        }
        for (key, value) in recorded {
            if !CONVERSATION.contains(&key.as_str()) {
                members.insert(key, value.get().to_owned());
            } else if let Some(first) = serde_json::from_str::<Vec<&RawValue>>(value.get()).unwrap_or_default().first()
            {
                // Chat Completions has its system prompt in the conversation.
                let is_system = parse(first.get().as_bytes())["role"] == "system";
                members.extend(is_system.then(|| ("system".into(), first.get().to_owned())));
            }
        }
        let summary = CacheRequest {
            request: inference.number,
            exact: sent.exact,
            items: sent.input.len(),
            input_tokens: inference.usage.map(|usage| usage.input),
            cached_tokens: inference.usage.map(|usage| usage.cached_input),
        };
        Ok(Self { summary, members, items: sent.input })
    }
}

/// `json` without what the model does not see: the marks that say where to cache, and an item's bookkeeping.
fn seen(json: &[u8], is_item: bool) -> Value {
    let mut value = parse(json);
    let blocks = if is_item { value.get_mut("content") } else { Some(&mut value) };
    for block in blocks.and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut) {
        block.remove("cache_control");
    }
    if let Some(members) = value.as_object_mut().filter(|_| is_item) {
        members.retain(|key, member| !UNSEEN.contains(&key.as_str()) && !member.is_null());
    }
    value
}

fn member(key: &str, [a, b]: [Option<&String>; 2]) -> Vec<Change> {
    if a == b {
        return Vec::new();
    }
    let values = [a, b].map(|json| json.map(|json| seen(json.as_bytes(), false)));
    let changes = or_absent(key, values[0].as_ref(), values[1].as_ref());
    // A schema is written into the prompt with its keys in the order sent.
    let packed = |json: &String| json.split_whitespace().collect::<String>();
    let reordered = a.zip(b).filter(|(a, b)| parse(a.as_bytes()) == parse(b.as_bytes()) && packed(a) != packed(b));
    match reordered.filter(|_| key == "tools").and_then(|(a, b)| Change::of_texts(key, Some(a), Some(b))) {
        Some(change) => vec![Change { order_only: true, ..change }],
        None => changes,
    }
}

/// Compares two requests of one session as a provider's prompt cache would.
///
/// # Errors
/// If some of their content is missing or damaged.
pub fn cache(trace: &Trace, earlier: &Inference, later: &Inference) -> Result<CacheDiff, Error> {
    let a = Prompt::of(trace, earlier)?;
    let b = Prompt::of(trace, later)?;
    let differs = |(a, b): (&Bytes, &Bytes)| a != b && seen(a, true) != seen(b, true);
    let shared_items = a.items.iter().zip(&b.items).position(differs).unwrap_or(a.items.len().min(b.items.len()));
    let size = |items: &[Bytes]| items.iter().map(Bytes::len).sum::<usize>();

    let mut changes = Vec::new();
    let mut lost_bytes = 0;
    // What only a recorded request has is not missing from a rebuilt one.
    let comparable =
        |key: &&str| a.summary.exact == b.summary.exact || [&a, &b].iter().all(|it| it.members.contains_key(*key));
    let mut broken = BTreeSet::new();
    for key in PREFIX.into_iter().chain(ALSO_KEYED).filter(comparable) {
        let found = member(key, [a.members.get(key), b.members.get(key)]);
        broken.extend((!found.is_empty()).then_some(key));
        changes.extend(found.into_iter().map(|change| RequestChange {
            cause: cause_of_member(key),
            element: None,
            change,
        }));
    }
    if !broken.is_empty() {
        let from_there = PREFIX.into_iter().skip_while(|key| !broken.contains(key));
        lost_bytes = from_there.filter_map(|key| a.members.get(key)).map(String::len).sum::<usize>() + size(&a.items);
    }
    if let Some(old) = a.items.get(shared_items) {
        lost_bytes = lost_bytes.max(size(&a.items[shared_items..]));
        let old = seen(old, true);
        let new = b.items.get(shared_items).map(|item| seen(item, true));
        let between = earlier.id.0..later.id.0;
        let mut compactions =
            trace.session().compactions.values().filter(|it| it.thread == later.thread && it.succeeded());
        let compacted = compactions.any(|it| it.life.end.is_some_and(|end| between.contains(&end)));
        let parts = old["content"].as_array().zip(new.as_ref().and_then(|new| new["content"].as_array()));
        let part = parts.and_then(|(old, new)| old.iter().zip(new).find(|(a, b)| a != b)).map(|(a, _)| a);
        let cause = if compacted { Cause::Compaction } else { cause_of_element(&old, part) };
        let field = format!("input[{shared_items}]");
        let found = match &new {
            Some(new) if new["type"] == old["type"] => Change::of_values(&field, &old, new),
            _ => {
                Vec::from_iter(Change::of_texts(field, Some(&old.to_string()), new.map(|it| it.to_string()).as_deref()))
            }
        };
        changes.extend(found.into_iter().map(|change| RequestChange { cause, element: Some(shared_items), change }));
    }
    let lost_tokens =
        estimate_tokens(lost_bytes as u64).min(a.summary.input_tokens.filter(|it| *it > 0).unwrap_or(u64::MAX));
    let same = changes.is_empty();
    let first = changes.first().cloned();
    Ok(CacheDiff { same, first, changes, a: a.summary, b: b.summary, shared_items, lost_tokens })
}
