//! The owner graph: who caused what.
//!
//! session → thread → turn → inference → call or code cell → nested call → approval or child thread.
//! Every object has the one owner that its event names. Other edges say which files a call changed, which
//! request first saw a call's result, and what passed between a sub-agent and its parent.

use std::collections::{BTreeMap, HashMap, HashSet};

use petgraph::Direction::{Incoming, Outgoing};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::EdgeRef;
use rollbook_core::words;

use crate::event::{Origin, Owner};
use crate::{CallId, Context, Node, Session, ThreadId};

words! {
    /// What an edge says of its two ends.
    Relation {
        /// The first owns the second.
        Owns = "owns",
        /// The call changed the file.
        Changed = "changed",
        /// The call's result first reached the model in this request.
        SeenBy = "seen_by",
        /// The call sent the sub-agent a message, other than the one that it was started with.
        Messaged = "messaged",
        /// The sub-agent's result went into this call's result, or as a message into this thread.
        DeliveredTo = "delivered_to",
    }
}

/// The objects of a session and the edges between them.
#[derive(Debug, Clone)]
pub struct OwnerGraph {
    graph: DiGraph<Node, Relation>,
    index: HashMap<Node, NodeIndex>,
}

impl OwnerGraph {
    /// The graph of `session`. An object whose owner is missing has none here: owners are never guessed.
    pub fn of(session: &Session) -> Self {
        let mut owned: Vec<(Node, Node)> = Vec::new();
        owned.extend(session.threads.values().map(|thread| {
            let owner = thread.spawned_by.map(Node::Call).or(thread.parent.map(Node::Thread));
            (Node::Thread(thread.id), owner.unwrap_or(Node::Session))
        }));
        owned.extend(session.turns.values().map(|it| (Node::Turn(it.id), Node::Thread(it.thread))));
        owned.extend(session.inferences.values().map(|it| (Node::Inference(it.id), it.owner.into())));
        owned.extend(session.calls.values().map(|it| (Node::Call(it.id), it.requester.into())));
        owned.extend(session.approvals.values().map(|it| (Node::Approval(it.id), Node::Call(it.call))));
        owned.extend(session.hooks.values().map(|it| (Node::Hook(it.id), it.owner.into())));
        for compaction in session.compactions.values() {
            let owner = compaction.turn.map_or(Node::Thread(compaction.thread), Node::Turn);
            owned.push((Node::Compaction(compaction.id), owner));
        }
        owned.sort_by_key(|(node, _)| node.seq());

        let mut this = Self { graph: DiGraph::new(), index: HashMap::new() };
        this.node(Node::Session);
        for (node, owner) in owned {
            // An owner must precede what it owns, so a forged log cannot make a cycle.
            let owner = this.index.get(&owner).copied();
            let node = this.node(node);
            owner.map(|owner| this.graph.add_edge(owner, node, Relation::Owns));
        }
        for call in session.calls.values() {
            for file in call.result.iter().flat_map(|result| &result.files) {
                this.link(Node::Call(call.id), Node::File(file.path.clone()), Relation::Changed);
            }
        }
        this.link_results(session);
        this.link_children(session);
        this
    }

    fn link_children(&mut self, session: &Session) {
        let known = |call: &CallId| session.calls.contains_key(call);
        for child in session.threads.values() {
            for call in child.messaged_by.iter().filter(|call| known(call) && Some(**call) != child.spawned_by) {
                self.link(Node::Call(*call), Node::Thread(child.id), Relation::Messaged);
            }
            let parent = child.parent.filter(|parent| session.threads.contains_key(parent)).map(Node::Thread);
            let receiver = |call: &Option<CallId>| call.filter(known).map(Node::Call).or(parent.clone());
            for receiver in child.delivered_by.iter().filter_map(receiver) {
                self.link(Node::Thread(child.id), receiver, Relation::DeliveredTo);
            }
        }
    }

    /// Adds edges for the changes that only snapshots saw, where a change can be attributed to one call.
    #[must_use]
    pub fn with_snapshots(mut self, trace: &crate::Trace) -> Self {
        let seen = trace.file_changes().into_iter().filter(|changed| !changed.is_reported());
        let pinned: std::collections::BTreeSet<_> = seen.filter_map(|it| Some((it.call()?, it.path))).collect();
        for (call, path) in pinned {
            self.link(Node::Call(call), Node::File(path), Relation::Changed);
        }
        self
    }

    fn link_results(&mut self, session: &Session) {
        let mut last_seen: BTreeMap<ThreadId, &Context> = BTreeMap::new();
        let mut linked = HashSet::new();
        for inference in session.inferences.values().filter(|it| !matches!(it.owner, Owner::Approval(_))) {
            let Some(thread) = session.threads.get(&inference.thread) else { continue };
            let added = last_seen
                .insert(thread.id, &inference.context)
                .and_then(|earlier| inference.context.added_since(earlier));
            // After a compaction or a rollback, a result that no request has seen may be anywhere.
            let positions: Vec<_> = added.map_or_else(|| inference.context.positions().collect(), Iterator::collect);
            for entry in positions.into_iter().filter_map(|at| thread.items.get(at)) {
                if let Origin::Tool(call) = entry.item.origin
                    && session.calls.contains_key(&call)
                    && linked.insert(call)
                {
                    self.link(Node::Call(call), Node::Inference(inference.id), Relation::SeenBy);
                }
            }
        }
    }

    fn node(&mut self, node: Node) -> NodeIndex {
        *self.index.entry(node).or_insert_with_key(|node| self.graph.add_node(node.clone()))
    }

    fn link(&mut self, from: Node, to: Node, relation: Relation) {
        let from = self.node(from);
        let to = self.node(to);
        self.graph.add_edge(from, to, relation);
    }

    /// Every object: the session, then the others in the order of their events, then files.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.graph.node_weights()
    }

    /// Every edge.
    pub fn edges(&self) -> impl Iterator<Item = (&Node, Relation, &Node)> {
        self.graph
            .edge_references()
            .map(|edge| (&self.graph[edge.source()], *edge.weight(), &self.graph[edge.target()]))
    }

    fn neighbours(&self, node: &Node, relation: Relation, direction: petgraph::Direction) -> Vec<&Node> {
        let edges = self.index.get(node).into_iter().flat_map(|node| self.graph.edges_directed(*node, direction));
        let related = edges.filter(|edge| *edge.weight() == relation);
        let mut ends: Vec<_> =
            related.map(|edge| if direction == Outgoing { edge.target() } else { edge.source() }).collect();
        ends.sort_unstable();
        ends.into_iter().map(|end| &self.graph[end]).collect()
    }

    /// The targets of the `relation` edges from `node`, in order. For [`Relation::Owns`], these are what `node` owns.
    pub fn targets(&self, node: &Node, relation: Relation) -> Vec<&Node> {
        self.neighbours(node, relation, Outgoing)
    }

    /// The sources of the `relation` edges to `node`, in order. For [`Relation::Changed`], these are the calls that
    /// changed a file.
    pub fn sources(&self, node: &Node, relation: Relation) -> Vec<&Node> {
        self.neighbours(node, relation, Incoming)
    }

    /// The owner of `node`.
    pub fn owner(&self, node: &Node) -> Option<&Node> {
        self.sources(node, Relation::Owns).pop()
    }

    /// The chain of owners from that of `node` up to the session.
    pub fn owners(&self, node: &Node) -> Vec<&Node> {
        std::iter::successors(self.owner(node), |node| self.owner(node)).collect()
    }
}
