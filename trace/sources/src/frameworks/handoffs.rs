//! Telling a handoff, in which another agent takes a conversation over, from a system prompt that drifts.

use std::collections::BTreeSet;

use serde_json::Value;

use super::table::{HANDOFF_RESULT_KEY, HANDOFF_STARTS};

/// What makes an agent the one that it is, as far as a request shows.
#[derive(Default, PartialEq)]
pub(crate) struct Persona {
    pub(crate) system: String,
    pub(crate) tools: BTreeSet<String>,
}

pub(crate) struct Handoff {
    /// Which of the calls asked for it.
    pub(crate) call: Option<usize>,
    /// The name of the agent that takes over.
    pub(crate) to: Option<String>,
}

pub(super) fn is_handoff_name(name: &str) -> bool {
    agent_in_name(name).is_some()
}

fn agent_in_name(name: &str) -> Option<&str> {
    HANDOFF_STARTS.iter().find_map(|start| name.strip_prefix(start))
}

fn agent_in_result(result: &str) -> Option<String> {
    let result: Value = serde_json::from_str(result).ok()?;
    Some(result.as_object().filter(|it| it.len() == 1)?.get(HANDOFF_RESULT_KEY)?.as_str()?.to_owned())
}

impl Persona {
    /// The handoff that a request for `next` shows. `calls` has the name of each call of the last answer, and its
    /// result if the request carries that.
    pub(crate) fn handoff(&self, next: &Self, calls: &[(&str, Option<String>)], has_prompt: bool) -> Option<Handoff> {
        let mut calls_by_place = calls.iter().enumerate();
        let stated = calls_by_place.find_map(|(at, (name, result))| {
            let to = agent_in_result(result.as_deref()?).filter(|_| self != next || is_handoff_name(name))?;
            Some(Handoff { call: Some(at), to: Some(to) })
        });
        if stated.is_some() || self == next {
            return stated;
        }
        let has_other_tools = self.tools != next.tools;
        let has_other_role = !is_drift(&self.system, &next.system);
        if let Some((at, to)) = calls.iter().enumerate().find_map(|(at, (name, _))| Some((at, agent_in_name(name)?))) {
            return (has_other_tools || has_other_role).then(|| Handoff { call: Some(at), to: Some(to.to_owned()) });
        }
        // A graph passes the messages on to its next node by itself.
        let goes_on_unasked = calls.is_empty() && !has_prompt;
        (if goes_on_unasked { has_other_role || has_other_tools } else { has_other_role && has_other_tools })
            .then(|| Handoff { call: (calls.len() == 1).then_some(0), to: None })
    }
}

/// Whether two system prompts are one that has changed a little: it has other numbers, has grown, or keeps nearly all
/// its words.
fn is_drift(old: &str, new: &str) -> bool {
    const MIN_SHARED_PERCENT: usize = 85;
    let words = |text: &str| -> BTreeSet<String> {
        text.split_whitespace().filter(|word| !word.contains(|it: char| it.is_ascii_digit())).map(Into::into).collect()
    };
    let [old, new] = [old, new].map(words);
    100 * old.intersection(&new).count() >= MIN_SHARED_PERCENT * old.len().min(new.len())
}
