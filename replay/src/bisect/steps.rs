//! The requests from which a session can be run again, and what a rerun from one of them needs and shows.

use std::collections::BTreeMap;

use rollbook_runtime::Input;
use rollbook_trace::event::{FailureKind, InferenceStatus, ItemKind, Owner, Role};
use rollbook_trace::{Inference, Seq, Trace};

use crate::fork::exact_points;

/// A request that may have doomed its session.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// Its number.
    pub request: u32,
    /// The event at which to fork, so that the request is sent again.
    pub event: Seq,
}

/// The requests that changed a conversation. A failed attempt did not, unless it was the last of its thread.
fn answered(trace: &Trace) -> Vec<&Inference> {
    let steps =
        || trace.session().inferences.values().filter(|it| matches!(it.owner, Owner::Turn(_) | Owner::Compaction(_)));
    let last: BTreeMap<_, _> = steps().map(|request| (request.thread, request.id)).collect();
    steps().filter(|it| it.status == InferenceStatus::Completed || last[&it.thread] == it.id).collect()
}

/// The steps for a client, which takes each step again itself, and so can go live at any.
pub fn client_steps(trace: &Trace) -> Vec<Step> {
    answered(trace).into_iter().map(|request| Step { request: request.number, event: request.id.0 }).collect()
}

/// The steps for Rollbook's agent: the root's requests that were sent while nothing else was at work.
pub fn agent_steps(trace: &Trace) -> Vec<Step> {
    let root = trace.session().root().map(|root| root.id);
    let step = |request: &Inference| Step {
        request: request.number,
        event: if let Owner::Compaction(id) = request.owner { id.0 } else { request.id.0 },
    };
    let mut steps: Vec<_> = answered(trace).into_iter().filter(|it| Some(it.thread) == root).map(step).collect();
    steps.dedup_by_key(|step| step.event);
    let exact = exact_points(trace, steps.iter().map(|step| step.event));
    steps.retain(|step| exact.contains(&step.event));
    steps
}

/// The prompts of the turns that began after `event`. A rerun is given them too, so that it comes to the same end.
pub fn later_prompts(trace: &Trace, event: Seq) -> Vec<Input> {
    let root = trace.session().root().map(|root| root.id);
    let later = trace.session().root_turns().filter(|turn| turn.id.0 > event && Some(turn.thread) == root);
    let prompts = later.filter_map(|turn| Some(trace.content(turn.prompt.as_ref()?)));
    // An image that no provider would take is left out.
    let with_image = |input: Input, url: &String| input.clone().image_url(url).unwrap_or(input);
    prompts.map(|prompt| prompt.images.iter().fold(Input::from(prompt.text.as_str()), with_image)).collect()
}

/// What the provider did, if it kept a conversation of `rerun` from its end. Running out of room is the run's own doing.
pub fn provider_failure(rerun: &Trace) -> Option<String> {
    let session = rerun.session();
    let is_own_work = |request: &&Inference| session.forked_at.is_none_or(|(forked, _)| request.id.0 > forked);
    answered(rerun).into_iter().filter(is_own_work).find_map(|request| {
        let is_main = matches!(request.owner, Owner::Turn(_)) && session.threads[&request.thread].parent.is_none();
        match (request.status, &request.error) {
            (InferenceStatus::Completed, _) => None,
            (InferenceStatus::Failed, Some(error)) => match error.kind {
                FailureKind::ContextOverflow | FailureKind::Incomplete | FailureKind::Limit => None,
                kind => Some(format!("{}: {}", kind.describe(), error.message)),
            },
            _ => is_main.then(|| format!("request {} got no whole answer", request.number)),
        }
    })
}

/// The text of the messages in the answer to `request`.
pub fn said(trace: &Trace, request: &Inference) -> String {
    let messages = request.output.iter().filter(|item| item.kind == ItemKind::Message(Role::Assistant));
    messages.map(|item| trace.content(&item.json).text).collect::<Vec<_>>().join("\n")
}
