//! Reading a session's files into threads of steps.

use std::ops::Range;
use std::sync::Arc;

use rollbook_core::builder::SessionStart;
use rollbook_core::error::Result;
use rollbook_core::event::{CallStatus, Gap, Item, Origin, Outcome, Response, Settings, Trigger};
use rollbook_core::{Digest, build};

use super::NAME;
use super::detect::Head;
use super::history::{Cause, Change, Entry, History, OPENED};
use super::message::{Message, Model, User};
use crate::derived::{At, Derived};
use crate::detect::Detect;
use crate::file::SourceFile;
use crate::transcript::spawns::{self, SpawnCall, SubAgent};
use crate::transcript::{self, Body, Compaction, Reply, StepList, Thread, ToolResult};
use crate::{document, lines};

const NOT_RECORDED: [Gap; 6] =
    [Gap::RequestBodies, Gap::Instructions, Gap::ToolSchemas, Gap::HttpStatus, Gap::Retries, Gap::Approvals];

/// The first file is the session's own, and the others are its sub-agents'.
pub(super) fn read(id: &str, files: &[Arc<SourceFile>], out: &mut Derived) -> Result<()> {
    let mut threads = Vec::<Thread>::new();
    let mut sub_agents = Vec::new();
    let mut calls = Vec::new();
    let mut has_compacted = false;
    for (index, file) in (0..).zip(files) {
        let Some(head) = Head::recognise(file, &file.start()?)? else { continue };
        let mut listing = Listing { thread: threads.len(), ..Listing::default() };
        history(file, index, &head, out)?.entries.into_iter().for_each(|entry| listing.add(entry));
        listing.add_kept_results();
        has_compacted |= listing.has_compacted;
        sub_agents.extend((listing.thread > 0).then_some(SubAgent {
            thread: listing.thread,
            id: head.id,
            prompt: listing.prompt,
        }));
        calls.append(&mut listing.spawns);
        let cwd = listing.cwd.or_else(|| threads.first()?.settings.cwd.clone());
        let settings =
            build!(Settings { cwd, options: Some(transcript::wire_option("gemini")), ..Settings::default() });
        threads.push(Thread::new(At::start(index, head.started), settings, listing.steps.finish()));
    }
    let mut not_recorded = NOT_RECORDED.to_vec();
    not_recorded.extend(has_compacted.then_some(Gap::SummaryTokens));
    not_recorded.extend(spawns::link(&mut threads, &sub_agents, &calls).then_some(Gap::SubAgents));
    transcript::write_events(SessionStart::new(id, NAME, not_recorded), threads, out);
    Ok(())
}

fn history(file: &SourceFile, index: u32, head: &Head, out: &mut Derived) -> Result<History> {
    let mut history = History::default();
    if head.is_document {
        let text = document::load(file)?;
        document::records((file, index), &text, "messages", OPENED, out, |line, record| history.read(line, record));
    } else {
        lines::records(file, index, OPENED, out, |line, record, _| history.read(line, record))?;
    }
    Ok(history)
}

/// Turns the entries of one file into steps.
#[derive(Default)]
struct Listing {
    thread: usize,
    steps: StepList,
    /// The steps of each entry so far.
    steps_of: Vec<Range<usize>>,
    /// The results that the latest reply keeps with its calls.
    kept_results: Vec<(At, ToolResult)>,
    spawns: Vec<SpawnCall>,
    /// The hash of its first prompt.
    prompt: Option<Digest>,
    cwd: Option<String>,
    has_compacted: bool,
}

impl Listing {
    fn add(&mut self, Entry { at, change, .. }: Entry) {
        let has_results = matches!(&change, Change::Said(Message::User(user)) if !user.results.is_empty());
        if !has_results && !matches!(change, Change::Said(Message::Shown | Message::Unknown(_))) {
            self.add_kept_results();
        }
        let start = self.steps.len();
        match change {
            Change::Said(message) => self.add_message(at, message),
            Change::Copied(message) => drop(self.steps.hold(at, message.into_copy())),
            Change::Replaced(entries, cause) => self.replace(at, &entries, cause),
        }
        self.steps_of.push(start..self.steps.len());
    }

    /// Adds the results that no message has carried. Older versions write no such message, and none follows a
    /// sub-agent's last call.
    fn add_kept_results(&mut self) {
        for (at, result) in std::mem::take(&mut self.kept_results) {
            if self.steps.open_calls().contains(&result.call_id) {
                self.add_result(at, result);
            }
        }
        self.steps_of.last_mut().into_iter().for_each(|latest| latest.end = self.steps.len());
    }

    fn add_result(&mut self, at: At, mut result: ToolResult) {
        let mut spawns =
            self.spawns.iter().rev().take_while(|it| self.spawns.last().is_some_and(|last| last.step == it.step));
        if spawns.any(|spawn| spawn.call_id == result.call_id && spawn.ending == Some(Outcome::Failed)) {
            result.result.status = CallStatus::Failed;
        }
        // A stand-in is written when the session is resumed, and says nothing of when the call ended.
        let time = at.time.filter(|_| result.result.status != CallStatus::OutcomeUnknown);
        self.steps.push(At { time, ..at }, Body::Result(result.into()));
    }

    fn add_message(&mut self, at: At, message: Message) {
        let body = match message {
            Message::User(user) => return self.add_user(at, *user),
            Message::Model(model) => return self.add_reply(at, *model),
            Message::Filler { items, .. } => {
                let notices = items.into_iter().map(|item| build!(Item { origin: Origin::Notice, ..item }));
                return self.steps.extend(at, notices.map(Body::Input));
            }
            Message::Failed(error) if self.steps.awaits_reply() => {
                Body::Reply(Reply::new(at, Response::failed(error)).into())
            }
            Message::Cancelled => Body::EndIfRunning(Outcome::Interrupted, None),
            Message::Unknown(kind) => Body::Unknown(kind),
            Message::Failed(_) | Message::Shown => return,
        };
        self.steps.push(at, body);
    }

    fn add_user(&mut self, at: At, User { results, mut items, prompt, cwd }: User) {
        self.cwd = self.cwd.take().or(cwd);
        results.into_iter().for_each(|result| self.add_result(at, result));
        if prompt.is_some() && self.thread > 0 {
            // A sub-agent has one task. Any later message is the client's, such as a last warning.
            let origin = if self.prompt.is_none() { Origin::Agent } else { Origin::Notice };
            items.iter_mut().filter(|item| item.origin == Origin::User).for_each(|item| item.origin = origin);
        } else if prompt.is_some() {
            self.abandon_open_calls(at);
            self.steps.close_turn(at);
        }
        self.prompt = self.prompt.or(prompt);
        self.steps.extend(at, items.into_iter().map(Body::Input));
    }

    fn add_reply(&mut self, at: At, Model { reply, results, spawns }: Model) {
        let step = self.steps.push(at, Body::Reply(reply.into()));
        self.kept_results = results;
        self.spawns.extend(spawns.into_iter().map(|spawn| SpawnCall { thread: self.thread, step, ..spawn }));
    }

    fn abandon_open_calls(&mut self, at: At) {
        if !self.steps.open_calls().is_empty() {
            self.steps.push(at, Body::Abandon);
        }
    }

    fn replace(&mut self, at: At, entries: &[Range<usize>], cause: Cause) {
        let steps = |entries: &Range<usize>| self.steps_of[entries.start].start..self.steps_of[entries.end - 1].end;
        let kept = entries.iter().map(steps).collect();
        if cause == Cause::Rewind {
            self.steps.push(at, Body::EndIfRunning(Outcome::Interrupted, None));
            self.abandon_open_calls(at);
        }
        self.has_compacted |= cause == Cause::Compaction;
        let body = match cause {
            Cause::Compaction => {
                Body::Compaction(Compaction { kept_steps: kept, ..Compaction::new(Trigger::Unknown) }.into())
            }
            Cause::Rewind | Cause::Edit => Body::Keep(kept),
        };
        self.steps.push(at, body);
    }
}
