//! The results of parallel calls, which a client may send in the order in which the calls end.
//!
//! Each result is tied to its call by an id, so their order says nothing. Results that share one message are sorted
//! here. Those that are elements of their own get keys that [commute](super::extend). An agent's search tools look through
//! files in parallel too, so the order of the lines in their results says nothing either.

use std::collections::HashSet;

use rollbook_sources::Agent;
use rollbook_trace::Session;
use serde_json::Value;

use crate::diff::normalise::split_notes;
use crate::diff::normalise::token::edit_strings;

/// The members of a request that may hold its conversation, and those of a message that may hold its blocks.
const CONVERSATIONS: [&str; 3] = ["input", "messages", "contents"];
const BLOCKS: [&str; 2] = ["content", "parts"];

/// Whether no two calls of one response share an id. Otherwise only their order ties results to calls.
pub(super) fn ids_tell_calls_apart(session: &Session) -> bool {
    session.inferences.values().all(|inference| {
        let mut ids = HashSet::new();
        inference.calls.iter().filter_map(|id| session.calls.get(id)).all(|call| ids.insert(&call.call_id))
    })
}

/// The ids of the calls to the search tools of the session's agent.
pub(super) fn searches(session: &Session) -> HashSet<String> {
    let redriver = Agent::by_name(&session.agent).and_then(|agent| agent.redriver.as_ref());
    let tools = redriver.map_or(&[][..], |redriver| redriver.unordered_tools);
    let (searches, others): (Vec<_>, Vec<_>) = session.calls.values().partition(|call| tools.contains(&&*call.name));
    let others: HashSet<_> = others.into_iter().map(|call| &call.call_id).collect();
    searches.into_iter().map(|call| call.call_id.clone()).filter(|id| !others.contains(id)).collect()
}

/// Sorts the lines of the results of `searches`, in a result, a message or a request.
pub(super) fn sort_found_lines(value: &mut Value, searches: &HashSet<String>) {
    if answered_call(value).is_some_and(|id| searches.contains(id)) {
        return edit_strings(value, &mut |text| {
            let (found, notes) = split_notes(text).unwrap_or((text, ""));
            let (found, end) = found.split_at(found.trim_end().len());
            let mut lines: Vec<_> = found.split('\n').collect();
            lines.sort_unstable();
            [&lines.join("\n"), end, notes].concat().into()
        });
    }
    for (name, list) in value.as_object_mut().into_iter().flatten() {
        if CONVERSATIONS.iter().chain(&BLOCKS).any(|known| known == name) {
            list.as_array_mut().into_iter().flatten().for_each(|inner| sort_found_lines(inner, searches));
        }
    }
}

/// Sorts the files that an agent shows again after a compaction. Each is two notes, of which the first has this `start`.
/// They stand inside one text, or are blocks of their own.
pub(super) fn sort_restored_files(value: &mut Value, start: &str) {
    match value {
        Value::String(text) if text.contains(start) => *text = with_sorted_notes(text, start),
        Value::Array(blocks) => {
            let starts_file = |at: &usize| blocks[*at]["text"].as_str().is_some_and(|text| text.starts_with(start));
            let mut places = Vec::from_iter((0..blocks.len().saturating_sub(1)).filter(starts_file));
            places.dedup_by(|later, earlier| *later == *earlier + 1);
            let mut files = Vec::from_iter(places.iter().map(|at| blocks[*at..*at + 2].to_vec()));
            files.sort_by(|a, b| a[0]["text"].as_str().cmp(&b[0]["text"].as_str()));
            places.iter().zip(files).for_each(|(at, file)| blocks[*at..*at + 2].clone_from_slice(&file));
            blocks.iter_mut().for_each(|block| sort_restored_files(block, start));
        }
        Value::Object(members) => members.values_mut().for_each(|member| sort_restored_files(member, start)),
        _ => {}
    }
}

fn with_sorted_notes(text: &str, start: &str) -> String {
    let end = start.lines().next().unwrap_or_default().replacen('<', "</", 1);
    let mut pieces = text.split(start);
    let before = pieces.next().unwrap_or_default();
    let second_end = |piece: &str| piece.match_indices(&end).nth(1).map_or(piece.len(), |(at, _)| at);
    let (mut files, after): (Vec<_>, Vec<_>) = pieces.map(|piece| piece.split_at(second_end(piece))).unzip();
    files.sort_unstable();
    [before].into_iter().chain(files.into_iter().zip(after).flat_map(|(file, after)| [start, file, after])).collect()
}

/// Removes the ids of Gemini's calls and results, in a message or a request. Gemini pairs them by their order, and
/// frameworks make up new ids on each run.
pub(super) fn drop_gemini_ids(value: &mut Value) {
    for (name, member) in value.as_object_mut().into_iter().flatten() {
        match (name.as_str(), member) {
            ("contents" | "parts", Value::Array(list)) => list.iter_mut().for_each(drop_gemini_ids),
            ("functionCall" | "functionResponse", Value::Object(function)) => function.retain(|name, _| name != "id"),
            _ => {}
        }
    }
}

/// The id of the call that `value` is the result of, on any wire.
pub(super) fn answered_call(value: &Value) -> Option<&str> {
    let is_output = value["type"].as_str().is_some_and(|kind| kind.ends_with("_output"));
    let ids = [&value["tool_call_id"], &value["tool_use_id"], &value["functionResponse"]["id"]];
    ids.into_iter().chain(is_output.then(|| &value["call_id"])).find_map(Value::as_str)
}

fn are_results(a: &Value, b: &Value) -> bool {
    answered_call(a).is_some() && answered_call(b).is_some()
}

/// Sorts the results within a message, or within each message of a request.
pub(super) fn sort_within_messages(value: &mut Value) {
    for (name, list) in value.as_object_mut().into_iter().flatten() {
        let Some(list) = list.as_array_mut() else { continue };
        if CONVERSATIONS.contains(&name.as_str()) {
            list.iter_mut().for_each(sort_within_messages);
        } else if BLOCKS.contains(&name.as_str()) {
            list.chunk_by_mut(are_results).filter(|results| results.len() > 1).for_each(sort_results);
        }
    }
}

/// An agent's notes follow the last result, whichever that is, so they are moved to the one that is last once sorted.
fn sort_results(results: &mut [Value]) {
    let notes: String = results.iter_mut().filter_map(take_notes).collect();
    results.sort_by(|a, b| answered_call(a).cmp(&answered_call(b)));
    if notes.is_empty() {
        return;
    }
    // The agent trims the text that it appends to.
    results.iter_mut().filter_map(last_text).for_each(|text| *text = text.trim().to_owned());
    if let Some(last) = results.last_mut() {
        last["notes"] = notes.into();
    }
}

fn take_notes(result: &mut Value) -> Option<String> {
    let text = last_text(result)?;
    let (said, _) = split_notes(text)?;
    let notes = text.split_off(said.len());
    if let Some(blocks) = result["content"].as_array_mut() {
        blocks.pop_if(|block| block["text"] == "");
    }
    Some(notes)
}

fn last_text(result: &mut Value) -> Option<&mut String> {
    let text = match result.get_mut("content")? {
        Value::Array(blocks) => blocks.last_mut()?.get_mut("text")?,
        text => text,
    };
    if let Value::String(text) = text { Some(text) } else { None }
}

/// Puts each run of results in the `recorded` request's conversation into the order that the `live` request has.
pub(super) fn follow(recorded: &mut Value, live: &Value) {
    for name in CONVERSATIONS {
        let (Some(Value::Array(recorded)), Value::Array(live)) = (recorded.get_mut(name), &live[name]) else {
            continue;
        };
        for results in recorded.chunk_by_mut(are_results).filter(|results| results.len() > 1) {
            results.sort_by_cached_key(|result| {
                live.iter().rposition(|other| answered_call(other) == answered_call(result)).unwrap_or(usize::MAX)
            });
        }
    }
}
