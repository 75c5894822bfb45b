//! Why a request could not reuse the prompt cache of an earlier one.
//!
//! A cache matches exact tokens, so no text is normalised here: a changed date in the system prompt breaks it.

use std::collections::BTreeMap;

use bytes::Bytes;
use rollbook_core::wire::diff::{self, Appended, CACHE_PREFIX, Difference, Part};
use rollbook_trace::{Inference, Trace, estimate_tokens};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::change::parse;
use super::request::replaced_item;
use super::{Change, RequestChange};
use crate::{Cause, Error};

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
const BOOKKEEPING: [&str; 3] = ["id", "status", "internal_chat_message_metadata_passthrough"];

/// Whether a later request can reuse the prompt cache of an earlier request.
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
    /// What it costs not to read those from the cache. It is left for a caller that has prices to fill in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost_cost: Option<rollbook_trace::Cost>,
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

struct CachedRequest {
    summary: CacheRequest,
    /// Each member but the conversation, as JSON text.
    members: BTreeMap<String, String>,
    items: Vec<Bytes>,
}

impl CachedRequest {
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
            if Part::of_member(&key) != Part::Conversation {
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
fn as_model_sees(json: &[u8], is_item: bool) -> Value {
    let mut value = parse(json);
    let blocks = if is_item { value.get_mut("content") } else { Some(&mut value) };
    for block in blocks.and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut) {
        block.remove("cache_control");
    }
    if let Some(members) = value.as_object_mut().filter(|_| is_item) {
        members.retain(|key, member| !BOOKKEEPING.contains(&key.as_str()) && !member.is_null());
    }
    value
}

fn member_changes(Difference { path, sides }: Difference<&String>) -> Vec<Change> {
    // A schema is written into the prompt with its keys in the order sent.
    let packed = |json: &String| json.split_whitespace().collect::<String>();
    if let ("tools", [Some(a), Some(b)]) = (path.as_str(), sides)
        && parse(a.as_bytes()) == parse(b.as_bytes())
        && packed(a) != packed(b)
    {
        return Vec::from_iter(Change::of_texts(path, Some(a), Some(b)).map(|it| Change { order_only: true, ..it }));
    }
    let values = sides.map(|json| json.map(|json| as_model_sees(json.as_bytes(), false)));
    Change::of(Difference { path, sides: values.each_ref().map(Option::as_ref) })
}

/// The cause of a difference in an item, and its changes.
fn item_changes(Difference { path, sides }: Difference<&Bytes>) -> (Cause, Vec<Change>) {
    let values = sides.map(|item| item.map(|item| as_model_sees(item, true)));
    let item = Difference { path, sides: values.each_ref().map(Option::as_ref) };
    let cause = Cause::of_elements(item.sides);
    let same_type = matches!(item.sides, [Some(old), Some(new)] if old["type"] == new["type"]);
    (cause, if same_type { Change::of(item) } else { replaced_item(&item) })
}

fn was_compacted_between(trace: &Trace, earlier: &Inference, later: &Inference) -> bool {
    let mut compactions = trace.session().compactions.values().filter(|it| it.thread == later.thread && it.succeeded());
    compactions.any(|it| it.life.end.is_some_and(|end| (earlier.id.0..later.id.0).contains(&end)))
}

/// Compares two requests of one session as a provider's prompt cache would.
///
/// # Errors
/// If some of their content is missing or damaged.
pub fn cache(trace: &Trace, earlier: &Inference, later: &Inference) -> Result<CacheDiff, Error> {
    let a = CachedRequest::of(trace, earlier)?;
    let b = CachedRequest::of(trace, later)?;
    let size = |items: &[Bytes]| items.iter().map(Bytes::len).sum::<usize>();
    let mut changes = Vec::new();
    let mut lost_bytes = 0;

    // A member that only a recorded request has is not missing from a rebuilt request.
    let is_comparable =
        |key: &&str| a.summary.exact == b.summary.exact || [&a, &b].iter().all(|it| it.members.contains_key(*key));
    let keys = CACHE_PREFIX.into_iter().chain(ALSO_KEYED).filter(is_comparable);
    for member in diff::members(keys, |key| [a.members.get(key), b.members.get(key)]) {
        let part = Part::of_member(&member.path);
        let from_there = CACHE_PREFIX.into_iter().skip_while(|key| *key != member.path);
        let lost = from_there.filter_map(|key| a.members.get(key)).map(String::len).sum::<usize>() + size(&a.items);
        for change in RequestChange::all(part, Cause::of_part(part), member_changes(member)) {
            lost_bytes = lost_bytes.max(lost);
            changes.push(change);
        }
    }

    let mut shared_items = a.items.len();
    let is_same = |a: &&Bytes, b: &&Bytes| a == b || as_model_sees(a, true) == as_model_sees(b, true);
    let lists = [&a.items, &b.items].map(Vec::from_iter);
    if let Some((at, item)) = diff::items("input", lists, Appended::Ignored, is_same, |item| item.to_vec()).next() {
        shared_items = at;
        lost_bytes = lost_bytes.max(size(&a.items[at..]));
        let (cause, found) = item_changes(item);
        let cause = if was_compacted_between(trace, earlier, later) { Cause::Compaction } else { cause };
        changes.extend(RequestChange::all(Part::Item(at), cause, found));
    }
    let lost_tokens =
        estimate_tokens(lost_bytes as u64).min(a.summary.input_tokens.filter(|it| *it > 0).unwrap_or(u64::MAX));
    let same = changes.is_empty();
    let first = changes.first().cloned();
    Ok(CacheDiff { same, first, changes, a: a.summary, b: b.summary, shared_items, lost_tokens, lost_cost: None })
}
