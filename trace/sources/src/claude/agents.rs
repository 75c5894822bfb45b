//! Joining a session's threads: which call started each sub-agent, and what was learnt of a call after its result.

use std::collections::{HashMap, HashSet, VecDeque};

use rollbook_core::event::{CallStatus, Outcome};

use super::ThreadLines;
use super::line::{Key, LineContent};
use super::tools::SpawnRequest;
use crate::Derived;
use crate::story::{Body, Spawn, Thread};

/// A summary's last line and the boundary that follows it are stamped within this time of each other.
const SUMMARY_MS: u64 = 60_000;

pub(super) struct Family {
    pub(super) threads: Vec<Thread>,
    /// Whether a sub-agent ran whose own lines are not here.
    pub(super) lacks_files: bool,
}

/// A call for a sub-agent, and what its result said.
struct Asked {
    spawn_request: SpawnRequest,
    agent: Option<String>,
    /// `None` while the sub-agent may still be running.
    status: Option<CallStatus>,
    is_found: bool,
}

/// The first of `strands` is the root.
pub(super) fn assemble(mut strands: Vec<ThreadLines>, mut counted: HashSet<Key>, out: &mut Derived) -> Family {
    strands.iter_mut().for_each(settle_background_commands);
    let mut asked = spawn_requests(&mut strands);
    let mut by_agent = HashMap::new();
    let mut by_prompt = HashMap::<Key, VecDeque<usize>>::new();
    for (index, call) in asked.iter().enumerate() {
        match (&call.agent, call.spawn_request.prompt) {
            (Some(agent), _) => drop(by_agent.entry(agent.clone()).or_insert(index)),
            (None, Some(prompt)) => by_prompt.entry(prompt).or_default().push_back(index),
            (None, None) => {}
        }
    }
    let mut threads = Vec::new();
    let mut spawns = Vec::new();
    let mut lacks_files = false;
    // Summaries come last, when the threads whose compactions they serve are there.
    strands.get_mut(1..).unwrap_or_default().sort_by_key(ThreadLines::writes_summary);
    for strand in strands {
        let agent = strand.agent.clone();
        let prompt = strand.prompt();
        let is_copy = strand.is_copy;
        let writes_summary = strand.writes_summary();
        let mut thread = Thread { name: agent.clone(), ..strand.into_thread(&mut counted, out) };
        if !threads.is_empty() {
            if thread.steps.iter().all(|step| !step.own) || (writes_summary && lend(&mut thread, &mut threads)) {
                continue;
            }
            let named = agent.and_then(|agent| by_agent.get(&agent).copied());
            let call = named.or_else(|| by_prompt.get_mut(&prompt?)?.pop_front()).map(|index| &mut asked[index]);
            thread.ending = match call.as_ref().map(|call| call.status) {
                Some(None) => None,
                Some(Some(CallStatus::Succeeded)) => Some(Outcome::Completed),
                Some(Some(_)) => Some(Outcome::Interrupted),
                // Nobody waits for the agents that the client starts by itself, such as to warm the cache.
                None => Some(Outcome::Unknown),
            };
            if let Some(call) = call {
                call.is_found = true;
                thread.name = call.spawn_request.description.clone().or(thread.name);
                spawns.push((threads.len(), call.spawn_request.call_id.clone()));
            }
            lacks_files |= is_copy;
        }
        threads.push(thread);
    }
    let callers = callers(&threads, &asked);
    for (child, call_id) in spawns {
        let caller = callers.get(&call_id).copied();
        threads[child].spawn = caller.map(|(thread, step)| Spawn { thread, step, call_id: Some(call_id) });
    }
    let found: HashSet<_> = asked.iter().filter(|call| call.is_found).filter_map(|call| call.agent.as_ref()).collect();
    let is_lost = |call: &Asked| match &call.agent {
        Some(agent) => !found.contains(agent),
        None => !call.is_found && call.status == Some(CallStatus::Succeeded),
    };
    lacks_files |= asked.iter().any(|call| is_lost(call) && callers.contains_key(&call.spawn_request.call_id));
    Family { threads, lacks_files }
}

/// Every call for a sub-agent, in order.
fn spawn_requests(strands: &mut [ThreadLines]) -> Vec<Asked> {
    let mut asked = Vec::new();
    let mut by_call = HashMap::new();
    for line in strands.iter_mut().flat_map(|strand| &mut strand.lines) {
        let LineContent::Assistant(line) = &mut line.said else { continue };
        for spawn_request in line.spawn_requests.drain(..) {
            by_call.entry(spawn_request.call_id.clone()).or_insert_with(|| {
                asked.push(Asked { spawn_request, agent: None, status: None, is_found: false });
                asked.len() - 1
            });
        }
    }
    for line in strands.iter().flat_map(|strand| &strand.lines) {
        let LineContent::User(user) = &line.said else { continue };
        for result in &user.results {
            if let Some(call) = by_call.get(&result.answer.call_id).map(|index| &mut asked[*index]) {
                call.agent.clone_from(&result.agent);
                call.status = result.task.is_none().then_some(result.answer.result.status);
            }
        }
    }
    asked
}

/// The thread and step of each of those calls that is this session's own work.
fn callers(threads: &[Thread], asked: &[Asked]) -> HashMap<String, (usize, usize)> {
    let wanted: HashSet<_> = asked.iter().map(|call| call.spawn_request.call_id.as_str()).collect();
    let mut callers = HashMap::new();
    for (thread, Thread { steps, .. }) in threads.iter().enumerate() {
        for (index, step) in steps.iter().enumerate().filter(|(_, step)| step.own) {
            let Body::Reply(reply) = &step.body else { continue };
            let ids = reply.call_ids().filter(|id| wanted.contains(id));
            callers.extend(ids.map(|id| (id.to_owned(), (thread, index))));
        }
    }
    callers
}

/// Gives the replies of the agent that wrote a summary to the compaction that it was for, if that is here.
fn lend(worker: &mut Thread, threads: &mut [Thread]) -> bool {
    let Some(ended) = worker.steps.iter().filter_map(|step| step.at.time).max() else { return false };
    let compactions = threads.iter_mut().flat_map(|thread| &mut thread.steps).filter_map(|step| match &mut step.body {
        Body::Compaction(compaction) if step.own => Some((step.at.time?.0.abs_diff(ended.0), compaction)),
        _ => None,
    });
    let nearest = compactions.filter(|(apart, _)| *apart <= SUMMARY_MS).min_by_key(|(apart, _)| *apart);
    let Some((_, compaction)) = nearest else { return false };
    for step in worker.steps.drain(..).filter(|step| step.own) {
        if let Body::Reply(reply) = step.body {
            compaction.requests.push(*reply);
        }
    }
    true
}

/// An exit status that arrives through a later poll or note belongs to the call that started the command.
fn settle_background_commands(strand: &mut ThreadLines) {
    let mut exits = HashMap::new();
    for line in strand.lines.iter_mut().rev() {
        let LineContent::User(user) = &mut line.said else { continue };
        exits.extend(user.news.take().map(|news| (news.task, news.exit_code)));
        for result in &mut user.results {
            if let Some(code) = result.task.as_ref().and_then(|task| exits.remove(task)) {
                result.answer.result.exit_code = Some(code);
                result.answer.result.status = if code == 0 { CallStatus::Succeeded } else { CallStatus::Failed };
            }
        }
    }
}
