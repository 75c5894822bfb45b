//! Every object has the one owner that its event names.

use rollbook_core::build;
use rollbook_trace::event::{CallKind, Event, Owner, Requester};
use rollbook_trace::{CallId, InferenceId, Node, OwnerGraph, Relation, Seq, ThreadId, ToolCall, TurnId};

use crate::recording::sample;
use crate::support::*;

#[test]
fn an_approval_is_owned_all_the_way_up_and_files_and_results_are_linked() {
    let trace = sample();
    let session = trace.session();
    let graph = OwnerGraph::of(trace.session());
    let request = |number| Node::Inference(session.request(number).unwrap().id);
    let call = |id| Node::of(trace.locate(id).unwrap(), session);
    let turn = session.turns.values().next().unwrap();

    let approval = Node::Approval(*session.approvals.keys().next().unwrap());
    let owners = [call("c"), request(3), Node::Turn(turn.id), Node::Thread(turn.thread), Node::Session];
    assert_eq!(graph.owners(&approval), owners.each_ref());
    assert_eq!(graph.targets(&request(2), Relation::Owns), [&call("a"), &call("b")]);
    assert_eq!(graph.sources(&Node::File("main.rs".into()), Relation::Changed), [&call("b")]);
    assert_eq!(graph.targets(&call("a"), Relation::SeenBy), [&request(3)]);
    // A compaction came between this result and the request that first carried it.
    assert_eq!(graph.targets(&call("c"), Relation::SeenBy), [&request(4)]);

    for node in graph.nodes().filter(|node| node.seq().is_some()) {
        assert_eq!(graph.sources(node, Relation::Owns).len(), 1, "{node:?}");
    }
    assert!(trace.records().iter().all(|record| graph.nodes().any(|node| *node == Node::of(record, session))));
}

fn up_to_a_child_thread() -> Vec<Event> {
    let call = |requester, kind| Event::call_requested(requester, kind, &ToolCall::new("id", "name", "{}"));
    vec![
        started("s"),
        build!(Event::ThreadStarted { name: None, parent: None, spawned_by: None, side: None }),
        build!(Event::TurnStarted { thread: ThreadId(Seq(2)) }),
        build!(Event::InferenceStarted { owner: Owner::Turn(TurnId(Seq(3))), attempt: 1, request: None }),
        call(Requester::Model(InferenceId(Seq(4))), CallKind::CodeCell),
        call(Requester::CodeCell(CallId(Seq(5))), CallKind::Tool),
        build!(Event::ThreadStarted { name: None, parent: Some(ThreadId(Seq(2))), spawned_by: None, side: None }),
    ]
}

fn owners_of(events: Vec<Event>, thread: u64) -> Vec<u64> {
    let graph = OwnerGraph::of(Written::new(events).trace().session());
    graph.owners(&Node::Thread(ThreadId(Seq(thread)))).iter().filter_map(|node| Some(node.seq()?.0)).collect()
}

#[test]
fn a_late_link_gives_a_thread_to_the_nested_call_that_spawned_it() {
    let mut events = up_to_a_child_thread();
    assert_eq!(owners_of(events.clone(), 7), [2]);
    events.push(build!(Event::ThreadLinked { thread: ThreadId(Seq(7)), spawned_by: CallId(Seq(6)) }));
    assert_eq!(owners_of(events, 7), [6, 5, 4, 3, 2]);
}

#[test]
fn a_thread_cannot_be_owned_by_its_own_call() {
    let mut events = up_to_a_child_thread();
    events.push(build!(Event::ThreadLinked { thread: ThreadId(Seq(2)), spawned_by: CallId(Seq(6)) }));
    assert_eq!(owners_of(events, 2), [0; 0]);
}
