//! A transcript's tree of lines, as a tree of messages. A reply with all its results counts as one message.
//!
//! Most forks among the lines are not branches of the conversation, since progress lines, hooks and the results of
//! parallel calls hang side by side. Among messages those forks are gone.

use std::collections::{HashMap, HashSet};
use std::mem::replace;

use rollbook_core::FlawKind;

use super::key::Key;
use super::line::{Line, LineContent};
use crate::derived::Derived;

/// Whether the parents of these lines are among them.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Links {
    Kept,
    /// The lines are only some of a thread's, in order.
    Lost,
}

/// Takes out the sub-agents that old versions wrote into their parent's file. Each has a root of its own.
pub(super) fn split_sidechains(lines: Vec<Line>) -> (Vec<Line>, Vec<Vec<Line>>) {
    if lines.iter().find(|line| line.uuid.is_some()).is_some_and(|first| first.is_sidechain) {
        return (lines, Vec::new());
    }
    let (side, main): (Vec<_>, Vec<_>) = lines.into_iter().partition(|line| line.is_sidechain);
    let mut chains = Vec::<Vec<Line>>::new();
    let mut chain_of = HashMap::<Key, usize>::new();
    for line in side {
        // A line whose parent is lost stays with the latest chain, where the gap is reported.
        let known = line.parent.and_then(|parent| chain_of.get(&parent).copied().or(chains.len().checked_sub(1)));
        let chain = known.unwrap_or_else(|| {
            chains.push(Vec::new());
            chains.len() - 1
        });
        chain_of.extend(line.uuid.map(|uuid| (uuid, chain)));
        chains[chain].push(line);
    }
    (main, chains)
}

/// What a message follows.
#[derive(Clone, Copy)]
pub(super) enum Parent {
    Message(usize),
    /// Nothing: the conversation starts afresh.
    Root,
    /// Whatever came last, since the file does not say.
    Latest,
}

pub(super) struct Tree {
    /// The lines of each message, in the order of their first.
    pub(super) messages: Vec<Vec<usize>>,
    pub(super) parents: Vec<Parent>,
    by_uuid: HashMap<Key, usize>,
    /// For each line: its message, its parent line, and whether a later message descends from it.
    line_message: Vec<Option<usize>>,
    line_parent: Vec<Option<usize>>,
    is_continued: Vec<bool>,
}

impl Tree {
    pub(super) fn of(lines: &[Line], links: Links, out: &mut Derived) -> Self {
        let by_uuid: HashMap<_, _> = lines.iter().zip(0..).filter_map(|(line, at)| Some((line.uuid?, at))).collect();
        let line_parent = lines.iter().map(|line| by_uuid.get(&line.parent?).copied()).collect();
        let (messages, line_message) = group_lines(lines);
        let parents = vec![Parent::Latest; messages.len()];
        let mut tree =
            Self { messages, parents, by_uuid, line_message, line_parent, is_continued: vec![false; lines.len()] };
        if links == Links::Kept {
            let mut found = vec![None; lines.len()];
            for message in 0..tree.messages.len() {
                tree.parents[message] = tree.parent(lines, message, &mut found, out);
                let mut line = tree.line_parent[tree.messages[message][0]];
                while let Some(at) = line.filter(|at| !replace(&mut tree.is_continued[*at], true)) {
                    line = tree.line_parent[at];
                }
            }
            tree.report_cycles(lines, out);
        }
        tree
    }

    pub(super) fn message_of(&self, uuid: Key) -> Option<usize> {
        self.line_message[*self.by_uuid.get(&uuid)?]
    }

    /// The nearest message above `message`. `found` caches the answer for the lines on the way that are in no message.
    fn parent(&self, lines: &[Line], message: usize, found: &mut [Option<Parent>], out: &mut Derived) -> Parent {
        let mut at = self.messages[message][0];
        if lines[at].uuid.is_none() || matches!(lines[at].content, LineContent::Compacted { .. }) {
            return Parent::Latest;
        }
        let mut passed = Vec::new();
        let parent = loop {
            if lines[at].parent.is_none() {
                break Parent::Root;
            }
            let Some(above) = self.line_parent[at] else {
                // A file can begin in the middle of a conversation.
                if self.messages[..message].iter().any(|earlier| lines[earlier[0]].uuid.is_some()) {
                    let problem = "its `parentUuid` names a line that is not in the file".into();
                    let before = lines[..at].iter().rfind(|line| line.uuid.is_some()).and_then(|line| line.at.time);
                    let pause_ms = lines[at].at.time.zip(before).map(|(time, before)| time.since_ms(before));
                    out.broken_chain(lines[at].at.place, problem, pause_ms);
                }
                break Parent::Latest;
            };
            match (self.line_message[above], found[above]) {
                (Some(other), _) => break Parent::Message(other),
                (None, Some(known)) => break known,
                (None, None) => {
                    // Until the answer is known, this ends a walk that comes round again.
                    found[above] = Some(Parent::Latest);
                    passed.push(above);
                    at = above;
                }
            }
        };
        passed.into_iter().for_each(|line| found[line] = Some(parent));
        parent
    }

    fn report_cycles(&self, lines: &[Line], out: &mut Derived) {
        let mut reached_from = vec![None; lines.len()];
        for start in 0..lines.len() {
            let mut next = Some(start);
            while let Some(at) = next.take() {
                match reached_from[at] {
                    None => {
                        reached_from[at] = Some(start);
                        next = self.line_parent[at];
                    }
                    Some(walk) if walk == start => {
                        let problem = "its `parentUuid` leads round in a circle, back to this line".into();
                        out.flaw(FlawKind::MissingParent, lines[at].at.place, problem);
                    }
                    Some(_) => {}
                }
            }
        }
    }

    /// Whether the message has calls with no result, and the conversation went on from before them. A resume does that.
    pub(super) fn is_abandoned(&self, lines: &[Line], message: &[usize], links: Links) -> bool {
        let answered: HashSet<_> = message.iter().flat_map(|line| results(&lines[*line])).collect();
        let mut open = message.iter().filter(|line| calls(&lines[**line]).any(|id| !answered.contains(id))).peekable();
        open.peek().is_some() && (links == Links::Lost || open.all(|line| !self.is_continued[*line]))
    }
}

fn calls(line: &Line) -> impl Iterator<Item = &str> {
    let reply = if let LineContent::Assistant(line) = &line.content { Some(&line.reply) } else { None };
    reply.into_iter().flat_map(|reply| reply.call_ids())
}

fn results(line: &Line) -> impl Iterator<Item = &str> {
    let results = if let LineContent::User(user) = &line.content { user.results.as_slice() } else { &[] };
    results.iter().map(|block| block.result.call_id.as_str())
}

/// The messages, and the message of each line that is in one.
fn group_lines(lines: &[Line]) -> (Vec<Vec<usize>>, Vec<Option<usize>>) {
    // A result can be written before its call, so each id starts as that of its first call.
    let mut callers: HashMap<&str, usize> = HashMap::new();
    for (index, line) in lines.iter().enumerate().rev() {
        callers.extend(calls(line).map(|id| (id, index)));
    }
    let mut replies = HashMap::<Key, usize>::new();
    let mut boundary = None;
    // For each line, the first of its message; or for a result, the line of its call.
    let mut leads: Vec<Option<usize>> = Vec::with_capacity(lines.len());
    for (index, line) in lines.iter().enumerate() {
        callers.extend(calls(line).map(|id| (id, index)));
        leads.push(match &line.content {
            LineContent::Nothing => None,
            LineContent::Assistant(line) => {
                Some(line.message.map_or(index, |key| *replies.entry(key).or_insert(index)))
            }
            LineContent::Compacted { .. } => Some(*boundary.insert(index)),
            LineContent::User(user) if user.summary().is_some() => Some(boundary.take().unwrap_or(index)),
            _ => Some(results(line).find_map(|id| callers.get(id).copied()).unwrap_or(index)),
        });
    }
    let mut messages = Vec::new();
    let mut message_of = vec![None; lines.len()];
    for index in (0..lines.len()).filter(|index| leads[*index] == Some(*index)) {
        message_of[index] = Some(messages.len());
        messages.push(vec![index]);
    }
    for index in (0..lines.len()).filter(|index| leads[*index] != Some(*index)) {
        message_of[index] = leads[index].and_then(|lead| message_of[leads[lead]?]);
        if let Some(message) = message_of[index] {
            messages[message].push(index);
        }
    }
    (messages, message_of)
}
