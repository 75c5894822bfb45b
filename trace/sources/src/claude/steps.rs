//! From a thread's beats to its steps.
//!
//! The conversation has branched only where a beat does not descend from the latest prompt, reply or compaction.

use std::collections::HashSet;
use std::mem::{replace, take};

use rollbook_core::event::Origin;

use super::beats::{Links, Parent, Tree};
use super::line::{Key, Line, LineContent, Voice};
use crate::story::{Body, Compaction, Step};
use crate::{At, Derived};

/// A beat whose steps have been listed.
struct ListedBeat {
    first_step: usize,
    last_step: Option<usize>,
    /// The latest prompt, reply or compaction in its context.
    anchor: Option<usize>,
}

/// The steps of one thread. What is in `counted` is only history, and this thread's replies are added to it.
pub(super) fn of(mut lines: Vec<Line>, links: Links, counted: &mut HashSet<Key>, out: &mut Derived) -> Vec<Step> {
    // A line that is written again is the same line.
    let mut seen = HashSet::with_capacity(lines.len());
    lines.retain(|line| line.uuid.is_none_or(|uuid| seen.insert(uuid)));
    let tree = Tree::of(&lines, links, out);
    let (mut steps, mut told): (Vec<Step>, Vec<ListedBeat>) = Default::default();
    let mut anchor = None;
    let mut abandoned = false;
    let mut kept_tail = None;
    for (index, beat) in tree.beats.iter().enumerate() {
        let Line { at, uuid, ref said, .. } = lines[beat[0]];
        let own = match said {
            LineContent::Assistant(line) if line.message.is_some() => {
                line.message.is_some_and(|key| counted.insert(key))
            }
            _ => uuid.is_none_or(|uuid| !counted.contains(&uuid)),
        };
        if is_anchor(said) && take(&mut abandoned) {
            steps.push(Step { at, own, body: Body::Abandon });
        }
        let parent = match tree.parents[index] {
            Parent::Beat(parent) if Some(parent) != kept_tail => told.get(parent).map(|it| (it.last_step, it.anchor)),
            Parent::Root => Some((None, None)),
            Parent::Beat(_) | Parent::Latest => None,
        };
        if let Some((step, earlier)) = parent.filter(|(_, earlier)| *earlier != anchor) {
            anchor = earlier;
            steps.push(Step { at, own, body: Body::Rewind(step) });
        }
        anchor = if is_anchor(said) { Some(index) } else { anchor };
        abandoned |= tree.is_abandoned(&lines, beat, links);
        let mut later = tree.beats[index + 1..].iter().map(|beat| &lines[beat[0]].said);
        let is_idle =
            is_command(said) && !matches!(later.find(|said| is_anchor(said)), Some(LineContent::Assistant(_)));
        let mut keep_from = None;
        if let LineContent::Compacted { kept, .. } = *said {
            keep_from = kept.and_then(|(head, _)| told.get(tree.beat_of(head)?)).map(|head| head.first_step);
            kept_tail = kept.and_then(|(_, tail)| tree.beat_of(tail));
        }
        let first_step = steps.len();
        let said = beat.iter().map(|line| (lines[*line].at, replace(&mut lines[*line].said, LineContent::Nothing)));
        steps.extend(bodies(said, is_idle, keep_from).map(|(at, body)| Step { at, own, body }));
        told.push(ListedBeat { first_step, last_step: steps.len().checked_sub(1), anchor });
    }
    if links == Links::Lost {
        drop_orphans(&mut steps);
    }
    steps
}

/// The steps of one beat: a reply comes before its results, and they before any message that shares their line.
///
/// `is_idle` says that the beat is a slash command that the client handled by itself.
fn bodies(
    lines: impl Iterator<Item = (At, LineContent)>,
    is_idle: bool,
    keep_from: Option<usize>,
) -> impl Iterator<Item = (At, Body)> {
    let mut head = None;
    let mut results = Vec::new();
    let mut after = Vec::new();
    for (at, said) in lines {
        match (said, &mut head) {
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
                results.extend(user.results.into_iter().map(|it| (at, Body::Answer(it.answer.into()))));
                if let Some((mut item, voice)) = user.message {
                    item.origin = if is_idle { Origin::Notice } else { item.origin };
                    after.extend((voice == Voice::Interrupt).then_some((at, Body::Interrupt)));
                    after.push((at, Body::Input(item)));
                }
            }
            (LineContent::Compacted { trigger, .. }, _) => {
                let compaction = Compaction { trigger, summary: None, keep_from, requests: Vec::new() };
                head = Some((at, Body::Compaction(compaction.into())));
            }
            (LineContent::Cleared(call_ids), _) => after.push((at, Body::Clear(call_ids))),
            (LineContent::Unknown(kind), _) => after.push((at, Body::Unknown(kind))),
            (LineContent::Nothing, _) => {}
        }
    }
    head.into_iter().chain(results).chain(after)
}

/// In a partial copy, a result without its call shows only that the call was not copied.
fn drop_orphans(steps: &mut Vec<Step>) {
    let mut calls = HashSet::new();
    steps.retain(|step| match &step.body {
        Body::Reply(reply) => {
            calls.extend(reply.call_ids().map(str::to_owned));
            true
        }
        Body::Answer(answer) => calls.remove(&answer.call_id),
        _ => true,
    });
}

fn is_command(said: &LineContent) -> bool {
    matches!(said, LineContent::User(user) if matches!(user.message, Some((_, Voice::Command))))
}

fn is_anchor(said: &LineContent) -> bool {
    match said {
        LineContent::Assistant(_) | LineContent::Compacted { .. } => true,
        LineContent::User(user) => {
            user.message.as_ref().is_some_and(|(it, _)| matches!(it.origin, Origin::User | Origin::Agent))
        }
        LineContent::Nothing | LineContent::Cleared(_) | LineContent::Unknown(_) => false,
    }
}
