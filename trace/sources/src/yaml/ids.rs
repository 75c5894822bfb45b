//! Taking the provider's random ids out of a recording, so that recording it again changes nothing.
//!
//! | An id of | Is |
//! | --- | --- |
//! | A call | Numbered in the order of the file, wherever it is mentioned |
//! | A response or an item | Left out, unless a request names it or it is tied to encrypted reasoning. The provider must be given those again if the recording is extended |

use std::collections::{HashMap, HashSet};

use super::node::{Node, Value};
use super::parse::parse;

/// A shorter id could be any word.
const MIN_ID_BYTES: usize = 6;
/// Mistral takes only ids of this many letters and digits.
const MISTRAL_ID_BYTES: usize = 9;
/// The keys of what a provider makes up anew for each response, and only it can read.
const OPAQUE: [&str; 6] =
    ["id", "response_id", "previous_response_id", "signature", "encrypted_content", "thoughtSignature"];

fn is_in_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_' || character == '-'
}

/// Visits each text in `node`.
fn visit_texts(node: &mut Node, visit: &mut impl FnMut(&mut String)) {
    node.visit_mut("", &mut |_, node| {
        if let Value::Text(text) = &mut node.value {
            visit(text);
        }
    });
}

fn count_words(node: &mut Node, counts: &mut HashMap<String, usize>) {
    visit_texts(node, &mut |text| {
        for word in text.split(|it| !is_in_word(it)).filter(|word| word.len() >= MIN_ID_BYTES || word.contains('_')) {
            *counts.entry(word.into()).or_default() += 1;
        }
    });
}

pub(super) fn settle(steps: &mut [Node]) {
    let mut counts = HashMap::new();
    let mut calls = Vec::new();
    for step in steps.iter_mut() {
        step.members_mut()
            .iter_mut()
            .filter(|(key, _)| key != "answer")
            .for_each(|(_, it)| count_words(it, &mut counts));
        // An id that the client sent before the model did is the client's own.
        let ids = step["answer"].elements().iter().filter(|entry| entry.get("call").is_some());
        let ids = ids.filter_map(|call| call["id"].text()).filter(|id| !counts.contains_key(*id));
        calls.extend(ids.filter(|id| id.len() >= MIN_ID_BYTES && id.chars().all(is_in_word)).map(String::from));
        step.get_mut("answer").into_iter().for_each(|answer| count_words(answer, &mut counts));
    }
    let names = numbered(&calls, &counts);
    for step in steps {
        drop_unnamed_ids(step, &counts);
        visit_texts(step, &mut |text| {
            let renamed = |piece: &str| {
                let word = piece.trim_end_matches(|it| !is_in_word(it));
                names.get(word).map_or(piece.to_owned(), |name| format!("{name}{}", &piece[word.len()..]))
            };
            if text.split(|it| !is_in_word(it)).any(|word| word.len() >= MIN_ID_BYTES && names.contains_key(word)) {
                *text = text.split_inclusive(|it| !is_in_word(it)).map(renamed).collect();
            }
        });
    }
}

/// A new name for each of `calls`, which is no other word of the recording.
fn numbered<'a>(calls: &'a [String], words: &HashMap<String, usize>) -> HashMap<&'a str, String> {
    let renamed: HashSet<_> = calls.iter().collect();
    let mut names = HashMap::new();
    let mut number = 0;
    for id in calls {
        while !names.contains_key(id.as_str()) {
            number += 1;
            let name = match id.split_once('_') {
                Some(("toolu", _)) => format!("toolu_{number}"),
                None if id.len() == MISTRAL_ID_BYTES => format!("call{number:05}"),
                _ => format!("call_{number}"),
            };
            if !words.contains_key(&name) || renamed.contains(&name) {
                names.insert(id.as_str(), name);
            }
        }
    }
    names
}

fn drop_unnamed_ids(step: &mut Node, counts: &HashMap<String, usize>) {
    let is_unnamed = |id: &Node| id.text().is_some_and(|id| counts.get(id) == Some(&1));
    step.retain_members(|key, id| key != "response_id" || !is_unnamed(id));
    let Some(answer) = step.get_mut("answer") else { return };
    if answer.elements().iter().any(|entry| entry.get("reasoning").is_some() || entry["raw"]["type"].is("reasoning")) {
        return;
    }
    for entry in answer.elements_mut() {
        for (_, more) in entry.members_mut().iter_mut().filter(|(key, _)| key == "with" || key == "item") {
            more.retain_members(|key, id| key != "id" || !is_unnamed(id));
        }
        entry.retain_members(|key, more| !(key == "with" || key == "item") || !more.is_empty());
    }
}

/// Whether two recordings say the same, but for their layout, their times and the ids and signatures that a provider made up.
pub fn differ_only_in_ids(old: &str, new: &str) -> bool {
    let settled = |text: &str| {
        let mut recording = parse(text.trim_start_matches('\u{feff}')).ok()?;
        let mut numbers = HashMap::new();
        let mut number = |key: &str, node: &mut Node| {
            if let Some(id) = node.text().filter(|_| OPAQUE.contains(&key)) {
                let next = numbers.len();
                *node = (*numbers.entry(id.to_owned()).or_insert(next)).into();
            }
        };
        // An `id` in a call's arguments or in a result is data.
        for step in recording.get_mut("steps")?.elements_mut() {
            step.take("clock");
            for (key, value) in step.members_mut() {
                number(key, value);
                let entries = value.elements_mut().iter_mut().filter(|_| key == "send" || key == "answer");
                let details = entries
                    .flat_map(Node::members_mut)
                    .filter(|(key, _)| ["with", "item", "raw"].contains(&key.as_str()));
                details.flat_map(|(_, more)| more.members_mut()).for_each(|(key, value)| number(key, value));
            }
        }
        Some(recording)
    };
    settled(old).is_some_and(|old| Some(old) == settled(new))
}
