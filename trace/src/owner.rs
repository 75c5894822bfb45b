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

use crate::event::{Event, HookOwner, Origin, Owner, Record, Requester};
use crate::{ApprovalId, CallId, CompactionId, Context, HookId, InferenceId, Seq, Session, ThreadId, TurnId};

/// An object in the owner graph.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Node {
    /// The session itself.
    Session,
    /// A thread.
    Thread(ThreadId),
    /// A turn.
    Turn(TurnId),
    /// An attempt at a model request.
    Inference(InferenceId),
    /// A tool call or code cell.
    Call(CallId),
    /// An approval request.
    Approval(ApprovalId),
    /// One run of a hook.
    Hook(HookId),
    /// A compaction.
    Compaction(CompactionId),
    /// A file that a call changed. It has no owner.
    File(String),
}

impl Node {
    /// The event that created it.
    pub fn seq(&self) -> Option<Seq> {
        match *self {
            Self::Thread(ThreadId(seq))
            | Self::Turn(TurnId(seq))
            | Self::Inference(InferenceId(seq))
            | Self::Call(CallId(seq))
            | Self::Approval(ApprovalId(seq))
            | Self::Hook(HookId(seq))
            | Self::Compaction(CompactionId(seq)) => Some(seq),
            Self::Session | Self::File(_) => None,
        }
    }

    /// The object that an event is about.
    pub fn of(record: &Record, session: &Session) -> Self {
        let seq = record.seq;
        // An event that names only its thread belongs to the turn that was running there.
        let during = |thread: ThreadId| session.turn_at(thread, seq).map_or(Self::Thread(thread), Self::Turn);
        match &record.event {
            Event::ThreadStarted { .. } => Self::Thread(ThreadId(seq)),
            Event::TurnStarted { .. } => Self::Turn(TurnId(seq)),
            Event::InferenceStarted { .. } => Self::Inference(InferenceId(seq)),
            Event::CallRequested { .. } => Self::Call(CallId(seq)),
            Event::ApprovalRequested { .. } => Self::Approval(ApprovalId(seq)),
            Event::CompactionStarted { .. } => Self::Compaction(CompactionId(seq)),
            Event::HookStarted { .. } => Self::Hook(HookId(seq)),
            Event::HookFinished { hook, .. } => Self::Hook(*hook),
            Event::ReviewStarted { approval, .. } | Event::Warned { approval: Some(approval), .. } => {
                Self::Approval(*approval)
            }
            Event::ThreadLinked { thread, .. }
            | Event::MessageSent { thread, .. }
            | Event::ResultDelivered { thread, .. }
            | Event::ThreadClosed { thread, .. }
            | Event::Configured { thread, .. } => Self::Thread(*thread),
            Event::ItemAdded { thread, item, .. } => match item.origin {
                Origin::Model(inference) => Self::Inference(inference),
                Origin::Tool(call) => Self::Call(call),
                Origin::Hook(hook) => Self::Hook(hook),
                _ => during(*thread),
            },
            Event::InputReceived { thread, .. }
            | Event::InterruptRequested { thread, .. }
            | Event::ContextReplaced { thread, .. }
            | Event::Warned { thread: Some(thread), .. } => during(*thread),
            Event::TurnEnded { turn, .. } => Self::Turn(*turn),
            Event::BytesReceived { inference, .. }
            | Event::InferenceFinished { inference, .. }
            | Event::RetryScheduled { inference, .. }
            | Event::RetryDue { inference, .. } => Self::Inference(*inference),
            Event::CallStarted { call, .. }
            | Event::OutputReceived { call, .. }
            | Event::CallFinished { call, .. }
            | Event::CellResumed { cell: call, .. }
            | Event::CellPaused { cell: call, .. }
            | Event::CallClosed { call, .. } => Self::Call(*call),
            Event::TimerFired { timer, .. } if session.calls.contains_key(&CallId(*timer)) => {
                Self::Call(CallId(*timer))
            }
            Event::ApprovalResolved { approval, .. } => Self::Approval(*approval),
            Event::CompactionFinished { compaction, .. } => Self::Compaction(*compaction),
            Event::SnapshotTaken { snapshot, .. } => match snapshot.calls[..] {
                [call] => Self::Call(call),
                _ => Self::Session,
            },
            Event::SessionStarted { .. }
            | Event::SessionResumed { .. }
            | Event::Forked { .. }
            | Event::SessionStopped { .. }
            | Event::TimerFired { .. }
            | Event::Warned { thread: None, .. }
            | Event::HttpExchanged { .. }
            | Event::FileStored { .. }
            | Event::Unknown { .. } => Self::Session,
            _ => unreachable!("every kind is named above"),
        }
    }
}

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
        owned.extend(session.turns.values().map(|turn| (Node::Turn(turn.id), Node::Thread(turn.thread))));
        owned.extend(session.inferences.values().map(|inference| {
            let owner = match inference.owner {
                Owner::Turn(id) => Node::Turn(id),
                Owner::Compaction(id) => Node::Compaction(id),
                Owner::Approval(id) => Node::Approval(id),
                _ => unreachable!("every kind is named above"),
            };
            (Node::Inference(inference.id), owner)
        }));
        owned.extend(session.calls.values().map(|call| match call.requester {
            Requester::Model(id) => (Node::Call(call.id), Node::Inference(id)),
            Requester::CodeCell(id) => (Node::Call(call.id), Node::Call(id)),
            _ => unreachable!("every kind is named above"),
        }));
        owned.extend(
            session.approvals.values().map(|approval| (Node::Approval(approval.id), Node::Call(approval.call))),
        );
        owned.extend(
            session
                .compactions
                .values()
                .map(|it| (Node::Compaction(it.id), it.turn.map_or(Node::Thread(it.thread), Node::Turn))),
        );
        owned.extend(session.hooks.values().map(|hook| {
            let owner = match hook.owner {
                HookOwner::Turn(id) => Node::Turn(id),
                HookOwner::Call(id) => Node::Call(id),
                HookOwner::Approval(id) => Node::Approval(id),
                HookOwner::Compaction(id) => Node::Compaction(id),
                _ => unreachable!("every kind is named above"),
            };
            (Node::Hook(hook.id), owner)
        }));
        owned.sort_by_key(|(node, _)| node.seq());

        let mut this = Self { graph: DiGraph::new(), index: HashMap::new() };
        this.node(Node::Session);
        for (node, owner) in owned {
            // Only what exists already can own something, so a forged log cannot make a cycle.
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

    /// Also links the changes that only snapshots saw, where they can be pinned on one call.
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

    /// What `node` has this relation to, in order: for [`Relation::Owns`], what it owns.
    pub fn targets(&self, node: &Node, relation: Relation) -> Vec<&Node> {
        self.neighbours(node, relation, Outgoing)
    }

    /// What has this relation to `node`, in order: for [`Relation::Changed`], the calls that changed a file.
    pub fn sources(&self, node: &Node, relation: Relation) -> Vec<&Node> {
        self.neighbours(node, relation, Incoming)
    }

    /// The owner of `node`.
    pub fn owner(&self, node: &Node) -> Option<&Node> {
        self.sources(node, Relation::Owns).pop()
    }

    /// The owner of `node`, that one's owner, and so on up to the session.
    pub fn owners(&self, node: &Node) -> Vec<&Node> {
        std::iter::successors(self.owner(node), |node| self.owner(node)).collect()
    }
}
