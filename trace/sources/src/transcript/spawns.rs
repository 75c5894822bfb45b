//! Finding the call that started each sub-agent.

use std::collections::{HashMap, HashSet, VecDeque};

use rollbook_core::Digest;
use rollbook_core::event::Outcome;

use super::{Spawn, Thread};

/// A call that asks for a sub-agent.
#[derive(Default)]
pub(crate) struct SpawnCall {
    pub(crate) thread: usize,
    pub(crate) step: usize,
    pub(crate) call_id: String,
    /// The id of the sub-agent, if the call or its result has it.
    pub(crate) agent: Option<String>,
    /// The hash of its prompt.
    pub(crate) prompt: Option<Digest>,
    pub(crate) name: Option<String>,
    /// How the sub-agent ended, if the result says.
    pub(crate) ending: Option<Outcome>,
}

/// What tells a sub-agent's call from the others.
pub(crate) struct SubAgent {
    pub(crate) thread: usize,
    pub(crate) id: String,
    /// The hash of its first prompt.
    pub(crate) prompt: Option<Digest>,
}

/// Gives each of `sub_agents` the first call that has its id, or else the first free one that has its prompt.
///
/// Returns whether some call ran a sub-agent that is not among them.
pub(crate) fn link(threads: &mut [Thread], sub_agents: &[SubAgent], calls: &[SpawnCall]) -> bool {
    let mut by_agent = HashMap::new();
    let mut by_prompt = HashMap::<Digest, VecDeque<usize>>::new();
    for (index, call) in calls.iter().enumerate() {
        match (&call.agent, call.prompt) {
            (Some(agent), _) => drop(by_agent.entry(agent.as_str()).or_insert(index)),
            (None, Some(prompt)) => by_prompt.entry(prompt).or_default().push_back(index),
            (None, None) => {}
        }
    }
    let mut is_linked = vec![false; calls.len()];
    for SubAgent { thread, id, prompt } in sub_agents {
        let by_id = by_agent.get(id.as_str()).copied();
        let Some(index) = by_id.or_else(|| by_prompt.get_mut(&(*prompt)?)?.pop_front()) else { continue };
        is_linked[index] = true;
        let call = &calls[index];
        let thread = &mut threads[*thread];
        thread.spawn = Some(Spawn { thread: call.thread, step: call.step, call_id: Some(call.call_id.clone()) });
        thread.name = call.name.clone().or(thread.name.take());
        thread.ending = call.ending;
    }
    let present: HashSet<_> = sub_agents.iter().map(|it| it.id.as_str()).collect();
    calls.iter().zip(is_linked).any(|(call, is_linked)| match &call.agent {
        Some(agent) => !present.contains(agent.as_str()),
        None => call.ending.is_some() && !is_linked,
    })
}
