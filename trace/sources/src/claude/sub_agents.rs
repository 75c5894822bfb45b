//! Joining a session's threads: which call started each sub-agent, and what was learnt of a call after its result.

use std::collections::{HashMap, HashSet, VecDeque};

use rollbook_core::event::{CallStatus, Outcome, Settings};

use super::key::Key;
use super::line::LineContent;
use super::thread_lines::ThreadLines;
use super::tools::{BackgroundExit, SpawnRequest};
use crate::derived::{At, Derived};
use crate::transcript::{Body, Spawn, Step, Thread};

/// A summary's last line and the boundary that follows it are stamped within this time of each other.
const SUMMARY_MS: u64 = 60_000;

/// A call for a sub-agent, and what its result said.
struct SpawnCall {
    spawn_request: SpawnRequest,
    agent: Option<String>,
    /// `None` while the sub-agent may still be running.
    status: Option<CallStatus>,
    is_found: bool,
}

/// Links each sub-agent to its call. The first of `sources` is the root.
///
/// Also returns whether a sub-agent ran whose own lines are not here.
pub(super) fn join(mut sources: Vec<ThreadLines>, mut counted: HashSet<Key>, out: &mut Derived) -> (Vec<Thread>, bool) {
    sources.iter_mut().for_each(settle_background_tasks);
    let mut spawn_calls = take_spawn_calls(&mut sources);
    let mut by_agent = HashMap::new();
    let mut by_prompt = HashMap::<Key, VecDeque<usize>>::new();
    for (index, call) in spawn_calls.iter().enumerate() {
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
    sources.get_mut(1..).unwrap_or_default().sort_by_key(ThreadLines::writes_summary);
    for source in sources {
        let agent = source.agent.clone();
        let prompt = source.prompt();
        let is_copy = source.is_copy;
        let writes_summary = source.writes_summary();
        let mut thread = Thread { name: agent.clone(), ..source.into_thread(&mut counted, out) };
        if !threads.is_empty() {
            if thread.steps.iter().all(|step| !step.is_own)
                || (writes_summary && move_into_compaction(&mut thread, &mut threads))
            {
                continue;
            }
            let named = agent.and_then(|agent| by_agent.get(&agent).copied());
            let call = named.or_else(|| by_prompt.get_mut(&prompt?)?.pop_front()).map(|index| &mut spawn_calls[index]);
            thread.ending = ending(call.as_deref());
            if let Some(call) = call {
                call.is_found = true;
                thread.name = call.spawn_request.description.clone().or(thread.name);
                spawns.push((threads.len(), call.spawn_request.call_id.clone()));
            }
            lacks_files |= is_copy;
        }
        threads.push(thread);
    }
    let callers = callers(&threads, &spawn_calls);
    for (child, call_id) in spawns {
        let caller = callers.get(&call_id).copied();
        threads[child].spawn = caller.map(|(thread, step)| Spawn { thread, step, call_id: Some(call_id) });
    }
    for call in without_thread(&spawn_calls) {
        let Some(&(thread, step)) = callers.get(&call.spawn_request.call_id) else { continue };
        lacks_files = true;
        let spawn = Spawn { thread, step, call_id: Some(call.spawn_request.call_id.clone()) };
        let at = threads[thread].steps[step].at;
        threads.extend(known_to_have_failed(call, spawn, at));
    }
    (threads, lacks_files)
}

/// The thread of a sub-agent whose own lines are missing, if it failed. It has only its task and that ending.
fn known_to_have_failed(call: &SpawnCall, spawn: Spawn, at: At) -> Option<Thread> {
    let task = call.spawn_request.task.clone().filter(|_| call.status == Some(CallStatus::Failed))?;
    let steps = vec![Step { at, is_own: true, body: Body::Input(task) }];
    let name = call.spawn_request.description.clone().or_else(|| call.agent.clone());
    Some(Thread {
        name,
        spawn: Some(spawn),
        ending: Some(Outcome::Failed),
        ..Thread::new(at, Settings::default(), steps)
    })
}

/// How a sub-agent's last turn ended, going by the `call` that started it.
fn ending(call: Option<&SpawnCall>) -> Option<Outcome> {
    // Nobody waits for the agents that Claude Code starts by itself, such as to warm the cache.
    let Some(call) = call else { return Some(Outcome::Unknown) };
    call.status.map(|status| match status {
        CallStatus::Succeeded => Outcome::Completed,
        CallStatus::Failed => Outcome::Failed,
        _ => Outcome::Interrupted,
    })
}

/// The calls that ran a sub-agent whose thread was not found.
fn without_thread(calls: &[SpawnCall]) -> impl Iterator<Item = &SpawnCall> {
    let found: HashSet<_> = calls.iter().filter(|call| call.is_found).filter_map(|call| call.agent.as_ref()).collect();
    calls.iter().filter(move |call| match &call.agent {
        Some(agent) => !found.contains(agent),
        None => !call.is_found && call.status == Some(CallStatus::Succeeded),
    })
}

/// Every call for a sub-agent, in order.
fn take_spawn_calls(sources: &mut [ThreadLines]) -> Vec<SpawnCall> {
    let mut spawn_calls = Vec::new();
    let mut by_call = HashMap::new();
    for line in sources.iter_mut().flat_map(|source| &mut source.lines) {
        let LineContent::Assistant(line) = &mut line.content else { continue };
        for spawn_request in line.spawn_requests.drain(..) {
            by_call.entry(spawn_request.call_id.clone()).or_insert_with(|| {
                spawn_calls.push(SpawnCall { spawn_request, agent: None, status: None, is_found: false });
                spawn_calls.len() - 1
            });
        }
    }
    for line in sources.iter().flat_map(|source| &source.lines) {
        let LineContent::User(user) = &line.content else { continue };
        for block in &user.results {
            if let Some(call) = by_call.get(&block.result.call_id).map(|index| &mut spawn_calls[*index]) {
                call.agent.clone_from(&block.agent);
                call.status = block.task.is_none().then_some(block.result.result.status);
            }
        }
    }
    spawn_calls
}

/// The thread and step of each of those calls that is this session's own work.
fn callers(threads: &[Thread], spawn_calls: &[SpawnCall]) -> HashMap<String, (usize, usize)> {
    let wanted: HashSet<_> = spawn_calls.iter().map(|call| call.spawn_request.call_id.as_str()).collect();
    let mut callers = HashMap::new();
    for (thread, Thread { steps, .. }) in threads.iter().enumerate() {
        for (index, step) in steps.iter().enumerate().filter(|(_, step)| step.is_own) {
            let Body::Reply(reply) = &step.body else { continue };
            let ids = reply.call_ids().filter(|id| wanted.contains(id));
            callers.extend(ids.map(|id| (id.to_owned(), (thread, index))));
        }
    }
    callers
}

/// Moves the replies of an agent that wrote a summary into the compaction that it was for, if `threads` have that.
fn move_into_compaction(worker: &mut Thread, threads: &mut [Thread]) -> bool {
    let Some(ended) = worker.steps.iter().filter_map(|step| step.at.time).max() else { return false };
    let compactions = threads.iter_mut().flat_map(|thread| &mut thread.steps).filter_map(|step| match &mut step.body {
        Body::Compaction(compaction) if step.is_own => Some((step.at.time?.0.abs_diff(ended.0), compaction)),
        _ => None,
    });
    let nearest = compactions.filter(|(apart, _)| *apart <= SUMMARY_MS).min_by_key(|(apart, _)| *apart);
    let Some((_, compaction)) = nearest else { return false };
    for step in worker.steps.drain(..).filter(|step| step.is_own) {
        if let Body::Reply(reply) = step.body {
            compaction.requests.push(*reply);
        }
    }
    true
}

/// An ending that arrives through a later poll or note belongs to the call that started the command or sub-agent.
fn settle_background_tasks(source: &mut ThreadLines) {
    let mut exits = HashMap::<String, BackgroundExit>::new();
    for line in source.lines.iter_mut().rev() {
        let LineContent::User(user) = &mut line.content else { continue };
        // A sub-agent can be given more work, so it may end several times. The last time counts.
        if let Some(exit) = user.background_exit.take() {
            let last = exits.remove(&exit.task).filter(|last| last.exit_code.is_some() || exit.exit_code.is_none());
            exits.insert(exit.task.clone(), last.unwrap_or(exit));
        }
        for block in &mut user.results {
            if let Some(exit) = block.task.as_ref().and_then(|task| exits.remove(task)) {
                block.task = None;
                block.result.result.exit_code = exit.exit_code;
                block.result.result.status = exit.status;
            }
        }
    }
}
