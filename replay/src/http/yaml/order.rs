//! The order of a recording's steps.
//!
//! Conversations that run at the same time interleave differently on each run. Where their timing means nothing, each is
//! written whole, and they are sorted by their first requests. Otherwise the recorded order is kept, with its overlaps.

use std::collections::BTreeMap;

use rollbook_sources::Agent;
use rollbook_trace::event::Event;
use rollbook_trace::{InferenceId, Seq, ThreadId, Trace};

/// The event of each request, with the number of later ones that were sent before its response had ended.
pub(super) fn of(trace: &Trace) -> Vec<(Seq, usize)> {
    let is_request = |event: &Event| matches!(event, Event::InferenceStarted { .. } | Event::HttpExchanged { .. });
    let requests: Vec<_> = trace.records().iter().filter(|it| is_request(&it.event)).map(|it| it.seq).collect();
    let session = trace.session();
    // The agents that Rollbook knows act on whichever answer comes first.
    let races = Agent::by_name(&session.agent).is_some_and(|agent| agent.client.is_some());
    if let Some(grouped) = (!races).then(|| grouped(trace, &requests)).flatten() {
        return grouped.into_iter().map(|event| (event, 0)).collect();
    }
    let overlaps = |at: usize| {
        let end = session.inferences.get(&InferenceId(requests[at]))?.life.end?;
        Some(requests[at + 1..].partition_point(|later| *later < end))
    };
    (0..requests.len()).map(|at| (requests[at], overlaps(at).unwrap_or(0))).collect()
}

/// A thread with its sub-agents, or a request to another route.
struct Group {
    /// Its requests, in the order in which they are written.
    requests: Vec<Seq>,
    start: Seq,
    end: Seq,
}

/// `None` if a thread went on while one of its sub-agents was running.
fn grouped(trace: &Trace, requests: &[Seq]) -> Option<Vec<Seq>> {
    let session = trace.session();
    let mut steps = BTreeMap::<ThreadId, Vec<Group>>::new();
    let mut top = Vec::new();
    let mut asides = Vec::new();
    for &event in requests {
        let inference = session.inferences.get(&InferenceId(event));
        let group =
            Group { requests: vec![event], start: event, end: inference.and_then(|it| it.life.end).unwrap_or(event) };
        inference.map_or(&mut asides, |inference| steps.entry(inference.thread).or_default()).push(group);
    }
    let (side, conversations): (Vec<_>, Vec<_>) = session.threads.values().partition(|thread| thread.side.is_some());
    asides.extend(side.iter().filter_map(|thread| joined(trace, steps.remove(&thread.id)?, Vec::new())));
    let mut inner = BTreeMap::<ThreadId, Vec<Group>>::new();
    for aside in asides {
        // What is asked beside the only running conversation stays at its place in that.
        let spans_it =
            |own: &&Vec<Group>| own[0].start < aside.start && own.last().is_some_and(|last| aside.end < last.start);
        let mut running = steps.iter().filter(|(_, own)| spans_it(own)).map(|(thread, _)| *thread);
        match (running.next(), running.next()) {
            (Some(thread), None) => inner.entry(thread).or_default().push(aside),
            _ => top.push(aside),
        }
    }
    // A sub-agent starts after its parent, so this visits it first.
    for thread in conversations.iter().rev() {
        let children = inner.remove(&thread.id).unwrap_or_default();
        let Some(own) = steps.remove(&thread.id) else {
            top.extend(children);
            continue;
        };
        let group = joined(trace, own, children)?;
        thread.parent.map_or(&mut top, |parent| inner.entry(parent).or_default()).push(group);
    }
    Some(in_order(trace, top)).filter(|all| all.len() == requests.len())
}

/// A thread's `steps`, each followed by those of `children` that ran before the next.
fn joined(trace: &Trace, steps: Vec<Group>, mut children: Vec<Group>) -> Option<Group> {
    let start = steps.first()?.start;
    let end = steps.iter().chain(&children).map(|group| group.end).max()?;
    let mut requests = Vec::new();
    for (at, step) in steps.iter().enumerate() {
        let next = steps.get(at + 1).map_or(Seq(u64::MAX), |next| next.start);
        let between: Vec<_> = children.extract_if(.., |child| child.start < next).collect();
        if between.iter().any(|child| child.end > next) {
            return None;
        }
        requests.push(step.start);
        requests.extend(in_order(trace, between));
    }
    Some(Group { requests, start, end })
}

/// The requests of `groups`, by when each group started. Those that overlap are sorted by what they first send.
fn in_order(trace: &Trace, mut groups: Vec<Group>) -> Vec<Seq> {
    let first_body = |group: &Group| match trace.record(group.start).map(|record| &record.event) {
        Some(Event::HttpExchanged { request, .. }) => trace.read(request).unwrap_or_default().to_vec(),
        _ => trace.request_body(InferenceId(group.start)).ok().flatten().unwrap_or_default(),
    };
    groups.sort_by_key(|group| group.start);
    let mut from = 0;
    let mut end = Seq::default();
    for at in 0..=groups.len() {
        if groups.get(at).is_none_or(|group| group.start > end) {
            groups[from..at].sort_by_cached_key(first_body);
            from = at;
        }
        end = groups.get(at).map_or(end, |group| end.max(group.end));
    }
    groups.into_iter().flat_map(|group| group.requests).collect()
}
