//! Codex rollouts: one file of JSON Lines for each thread, or several where a thread was reverted.
//!
//! A rollout has the items of the conversation and some UI events, but no requests. Where each request began and
//! ended is worked out from the order of its lines.

mod calls;
mod document;
mod family;
mod head;
mod history;
mod landmarks;
mod line;
mod output;
mod patch;
mod thread;

use std::sync::Arc;

use self::family::Family;
pub(super) use self::head::Head;
use self::line::Body;
pub(super) use self::line::as_sent;
pub(super) use self::output::without_heading;
use self::thread::ThreadReader;
use super::{At, Candidate, Derived, Format, Group, SourceFile};
use crate::ThreadId;
use crate::error::{Error, Result};
use crate::event::{Event, Gap, Place};

pub(super) struct Codex;

impl Format for Codex {
    type Head = Head;

    fn recognise(file: &SourceFile, _start: &[u8]) -> Result<Option<Head>> {
        Head::read(file)
    }

    fn group(candidates: Vec<Candidate<Head>>) -> Vec<Group> {
        family::group(candidates)
    }

    fn read(id: &str, files: &[Arc<SourceFile>], out: &mut Derived) -> Result<()> {
        read(id, files, out)
    }
}

/// Derives the events of the session whose root thread is `id`.
fn read(id: &str, files: &[Arc<SourceFile>], out: &mut Derived) -> Result<()> {
    let family = Family::of(files)?;
    let mut waiting = family.threads(id, out)?;
    let Some(root) = waiting.first() else {
        let path = files.first().map(|file| file.path.clone()).unwrap_or_default();
        return Err(Error::NotASession {
            path,
            reason: "its first lines are no longer those of a Codex rollout".into(),
        });
    };
    let has = |wanted: fn(&Body) -> bool| root.lines.iter().any(|line| wanted(&line.body));
    let mut not_recorded = vec![Gap::RequestBodies, Gap::ToolSchemas, Gap::HttpStatus, Gap::Retries, Gap::Approvals];
    not_recorded.extend((!has(|body| matches!(body, Body::TurnStarted { .. }))).then_some(Gap::TurnEnds));
    not_recorded.extend(root.head.bare.then_some(Gap::Usage));
    let start = |head: &Head, file| At { place: Place { file, line: 1 }, time: head.started };
    let (version, forked_from) = (root.head.version.clone(), root.head.forked_from.clone());
    let started = Event::SessionStarted {
        id: id.into(),
        agent: "codex".into(),
        version,
        behaviour: None,
        forked_from,
        not_recorded,
    };
    out.push(start(root.head, root.file), started);

    // Threads ran at once, so their lines are merged by time. A child waits for its parent's start.
    let mut readers: Vec<ThreadReader<'_>> = Vec::new();
    loop {
        let next_line = readers.iter().enumerate().filter_map(|(at, reader)| Some((reader.next_time()?, at))).min();
        let parent_of = |head: &Head| {
            readers.iter().find(|reader| Some(&reader.head.thread) == head.parent.as_ref()).map(|reader| reader.id)
        };
        let next_thread = waiting.iter().position(|thread| readers.is_empty() || parent_of(thread.head).is_some());
        match (next_thread, next_line) {
            (Some(at), line) if line.is_none_or(|(time, _)| waiting[at].head.started.unwrap_or_default() < time) => {
                let thread = waiting.remove(at);
                let (at, parent) = (start(thread.head, thread.file), parent_of(thread.head));
                let id =
                    ThreadId(out.push(at, Event::ThreadStarted { name: thread.head.name(), parent, spawned_by: None }));
                readers.push(ThreadReader::new(id, at, thread.head, thread.lines));
            }
            (_, Some((_, at))) => readers[at].step(out),
            _ => break,
        }
    }
    for child in &readers {
        if let Some(parent) = readers.iter().find(|parent| Some(&parent.head.thread) == child.head.parent.as_ref()) {
            parent.calls.children.link(child.id, child.head.names(), out);
        }
    }
    if readers.iter().any(|reader| reader.calls.children.any_missing()) {
        lacks(Gap::SubAgents, out);
    }
    Ok(())
}

/// Adds to what the session's first event says is not recorded.
fn lacks(gap: Gap, out: &mut Derived) {
    if let Some(Event::SessionStarted { not_recorded, .. }) = out.records.first_mut().map(|record| &mut record.event)
        && !not_recorded.contains(&gap)
    {
        not_recorded.push(gap);
    }
}
