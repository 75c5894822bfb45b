//! Decides which objects get a span, and each span's parent and times.
//!
//! A span's parent is its nearest owner that has one. Threads have none, so each turn of the root thread is a trace,
//! and a sub-agent's turns hang from the call that spawned it.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use rollbook_trace::{Digest, Lifetime, Node, OwnerGraph, Seq, Session, Timestamp, Trace};

pub(super) struct Place {
    pub(super) node: Node,
    pub(super) life: Lifetime,
    pub(super) parent: Option<Seq>,
    /// The object at the top of its trace.
    pub(super) root: Seq,
    pub(super) start: Timestamp,
    pub(super) end: Timestamp,
}

/// Each object that gets a span, by the event that created it.
pub(super) fn places(trace: &Trace) -> BTreeMap<Seq, Place> {
    let session = trace.session();
    let mut places = BTreeMap::<Seq, Place>::new();
    let graph = OwnerGraph::of(session);
    let mut nodes: Vec<_> = graph.nodes().filter_map(|node| Some((node.seq()?, node, life(session, node)?))).collect();
    nodes.sort_by_key(|(seq, ..)| *seq);
    // A span must have a time. Where the session records none, the last recorded time is used.
    let mut known = session.life.started.unwrap_or_else(|| modified(trace));
    for (seq, node, life) in nodes {
        let mut owners = std::iter::successors(graph.owner(node), |owner| graph.owner(owner));
        let parent = owners.find_map(|owner| owner.seq().filter(|owner| places.contains_key(owner)));
        let root = parent.map_or(seq, |parent| places[&parent].root);
        known = life.started.unwrap_or(known);
        let end = life.ended.unwrap_or(known).max(known);
        places.insert(seq, Place { node: node.clone(), life, parent, root, start: known, end });
    }
    // An object that never ended lasted at least as long as everything that it owns.
    let mut latest = BTreeMap::<Seq, Timestamp>::new();
    for (seq, place) in places.iter_mut().rev() {
        let below = latest.remove(seq).unwrap_or(place.end).max(place.end);
        if place.life.ended.is_none() {
            place.end = below;
        }
        if let Some(parent) = place.parent {
            latest.entry(parent).and_modify(|end| *end = below.max(*end)).or_insert(below);
        }
    }
    places
}

fn life(session: &Session, node: &Node) -> Option<Lifetime> {
    match node {
        Node::Turn(id) => session.turns.get(id).map(|it| it.life),
        Node::Inference(id) => session.inferences.get(id).map(|it| it.life),
        Node::Call(id) => session.calls.get(id).map(|it| it.life),
        Node::Approval(id) => session.approvals.get(id).map(|it| it.life),
        Node::Compaction(id) => session.compactions.get(id).map(|it| it.life),
        Node::Hook(id) => session.hooks.get(id).map(|it| it.life),
        _ => None,
    }
}

fn modified(trace: &Trace) -> Timestamp {
    let time = trace.path().metadata().and_then(|metadata| metadata.modified()).ok();
    let millis = time.and_then(|time| time.duration_since(UNIX_EPOCH).ok()?.as_millis().try_into().ok());
    millis.map_or_else(Timestamp::now, Timestamp)
}

/// A trace id of 16 bytes, or a span id of 8. It is the same in every export, so a collector counts nothing twice.
pub(super) fn id(session: &Session, seq: Seq, bytes: usize) -> Vec<u8> {
    Digest::of(format!("{bytes} {seq} {}", session.id).as_bytes()).as_bytes()[..bytes].to_vec()
}
