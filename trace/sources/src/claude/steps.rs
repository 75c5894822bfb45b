//! From a thread's messages to its steps.
//!
//! The conversation has branched only where a message does not descend from the latest prompt, reply or compaction.

use std::collections::HashSet;
use std::mem::{replace, take};

use rollbook_core::event::{Failure, FailureKind, InferenceStatus, Origin, Response};

use super::key::Key;
use super::line::{Line, LineContent, UserAction};
use super::requests::Requests;
use super::tree::{Links, Parent, Tree};
use crate::derived::{At, Derived};
use crate::transcript::{Body, Reply, Step};

/// A message whose steps have been listed.
struct ListedMessage {
    first_step: usize,
    last_step: Option<usize>,
    /// The latest anchor in its context; see [`is_anchor`].
    anchor: Option<usize>,
}

/// The steps of one thread. What is in `counted` is only history, and this thread's replies are added to it.
pub(super) fn of(
    mut lines: Vec<Line>,
    links: Links,
    mut requests: Requests,
    counted: &mut HashSet<Key>,
    out: &mut Derived,
) -> Vec<Step> {
    // A line that is written again is the same line.
    let mut seen = HashSet::with_capacity(lines.len());
    lines.retain(|line| line.uuid.is_none_or(|uuid| seen.insert(uuid)));
    let tree = Tree::of(&lines, links, out);
    let mut steps = Vec::<Step>::new();
    let mut listed = Vec::<ListedMessage>::new();
    let mut anchor = None;
    let mut abandoned = false;
    let mut kept_tail = None;
    for (index, message) in tree.messages.iter().enumerate() {
        let Line { at, uuid, ref content, .. } = lines[message[0]];
        let is_own = match content {
            LineContent::Assistant(line) if line.message.is_some() => {
                line.message.is_some_and(|key| counted.insert(key))
            }
            LineContent::Request(..) => steps.last().is_none_or(|step| step.is_own),
            _ => uuid.is_none_or(|uuid| !counted.contains(&uuid)),
        };
        if is_anchor(content) && take(&mut abandoned) {
            steps.push(Step { at, is_own, body: Body::Abandon });
        }
        let parent = match tree.parents[index] {
            Parent::Message(parent) if Some(parent) != kept_tail => {
                listed.get(parent).map(|it| (it.last_step, it.anchor))
            }
            Parent::Root => Some((None, None)),
            Parent::Message(_) | Parent::Latest => None,
        };
        if let Some((step, earlier)) = parent.filter(|(_, earlier)| *earlier != anchor) {
            anchor = earlier;
            steps.push(Step { at, is_own, body: Body::Rewind(step) });
        }
        anchor = if is_anchor(content) { Some(index) } else { anchor };
        abandoned |= tree.is_abandoned(&lines, message, links);
        let mut later = tree.messages[index + 1..].iter().map(|message| &lines[message[0]].content);
        let is_local_command =
            is_command(content) && !matches!(later.find(|content| is_anchor(content)), Some(LineContent::Assistant(_)));
        let mut keep_from = None;
        if let LineContent::Compacted { kept, .. } = *content {
            keep_from = kept.and_then(|(head, _)| listed.get(tree.message_of(head)?)).map(|head| head.first_step);
            kept_tail = kept.and_then(|(_, tail)| tree.message_of(tail));
        }
        let first_step = steps.len();
        let sent = request_of(content).filter(|_| is_own).and_then(|request| requests.sent(request));
        let content =
            message.iter().map(|line| (lines[*line].at, replace(&mut lines[*line].content, LineContent::Nothing)));
        steps.extend(bodies(content, is_local_command, keep_from).map(|(at, body)| Step { at, is_own, body }));
        if let Some(Step { body: Body::Reply(reply), .. }) = steps.get_mut(first_step) {
            reply.request = sent.map(Box::new);
        }
        listed.push(ListedMessage { first_step, last_step: steps.len().checked_sub(1), anchor });
    }
    if links == Links::Lost {
        drop_orphans(&mut steps);
    }
    steps
}

/// The steps of one message: a reply comes before its results, and they before any message that shares their line.
///
/// `is_local_command` says that the message is a slash command that the client handled by itself.
fn bodies(
    lines: impl Iterator<Item = (At, LineContent)>,
    is_local_command: bool,
    keep_from: Option<usize>,
) -> impl Iterator<Item = (At, Body)> {
    let mut head = None;
    let mut results = Vec::new();
    let mut after = Vec::new();
    for (at, content) in lines {
        match (content, &mut head) {
            (LineContent::Assistant(line), Some((_, Body::Reply(reply)))) => {
                // Each line repeats the usage, and only the last has the final count.
                let mut earlier = replace(&mut **reply, line.reply);
                earlier.parts.append(&mut reply.parts);
                reply.parts = earlier.parts;
                reply.response.usage = reply.response.usage.or(earlier.response.usage);
            }
            (LineContent::Assistant(line), _) => head = Some((at, Body::Reply(line.reply.into()))),
            (LineContent::User(user), Some((_, Body::Compaction(compaction)))) => {
                compaction.summary = user.summary().cloned()
            }
            (LineContent::User(user), _) => {
                results.extend(user.results.into_iter().map(|it| (at, Body::Result(it.result.into()))));
                if let Some((mut item, action)) = user.message {
                    item.origin = if is_local_command { Origin::Notice } else { item.origin };
                    after.extend((action == UserAction::Interrupt).then_some((at, Body::Interrupt)));
                    after.push((at, Body::Input(item)));
                }
            }
            (LineContent::Compacted { trigger, .. }, _) => {
                head = Some((at, Body::compaction(trigger, None, keep_from)))
            }
            (LineContent::Request(_, status), _) => head = Some((at, Body::Reply(unanswered(at, status).into()))),
            (LineContent::Cleared(call_ids), _) => after.push((at, Body::Clear(call_ids))),
            (LineContent::Unknown(kind), _) => after.push((at, Body::Unknown(kind))),
            (LineContent::Nothing, _) => {}
        }
    }
    head.into_iter().chain(results).chain(after)
}

fn request_of(content: &LineContent) -> Option<usize> {
    match content {
        LineContent::Assistant(line) => line.request,
        LineContent::Request(request, _) => Some(*request),
        _ => None,
    }
}

/// An attempt of which only the request was written. What follows it says how its turn went on.
fn unanswered(at: At, status: InferenceStatus) -> Reply {
    let response = match status {
        InferenceStatus::Failed => {
            Response::failed(Failure::new(FailureKind::Other, "no answer was written, and another request followed"))
        }
        status => Response::empty(status),
    };
    Reply { is_partial: true, ..Reply::new(at, response) }
}

/// In a partial copy, a result without its call shows only that the call was not copied.
fn drop_orphans(steps: &mut Vec<Step>) {
    let mut calls = HashSet::new();
    steps.retain(|step| match &step.body {
        Body::Reply(reply) => {
            calls.extend(reply.call_ids().map(str::to_owned));
            true
        }
        Body::Result(result) => calls.remove(&result.call_id),
        _ => true,
    });
}

fn is_command(content: &LineContent) -> bool {
    matches!(content, LineContent::User(user) if matches!(user.message, Some((_, UserAction::Command))))
}

/// Whether it is a prompt, a reply or a compaction. Only a fork above one of these is a branch.
fn is_anchor(content: &LineContent) -> bool {
    match content {
        LineContent::Assistant(_) | LineContent::Compacted { .. } => true,
        LineContent::User(user) => {
            user.message.as_ref().is_some_and(|(it, _)| matches!(it.origin, Origin::User | Origin::Agent))
        }
        LineContent::Nothing | LineContent::Cleared(_) | LineContent::Request(..) | LineContent::Unknown(_) => false,
    }
}
