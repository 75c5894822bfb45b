//! Codex's files: rollouts, which it always writes, and trace bundles, which it writes when asked to.
//!
//! A rollout is one file of JSON Lines for each thread, or several where a thread was reverted. It has the items of
//! the conversation and some UI events, but no requests: where each began and ended is worked out from the order of
//! its lines. A session's files are its rollouts, followed by its bundles.

mod bundle;
mod calls;
mod compare;
mod document;
mod family;
mod guide;
mod head;
mod history;
mod landmarks;
mod line;
mod output;
mod patch;
mod piece;
mod queue;
mod thread;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use rollbook_core::build;

use self::bundle::Bundle;
use self::family::Family;
use self::guide::{BundleJoin, Traced};
pub(super) use self::head::Head;
pub(super) use self::line::as_sent;
pub use self::line::injected_origin;
pub(super) use self::output::without_heading;
use rollbook_core::error::{Error, Result};
use rollbook_core::event::{Event, Gap, Place};
use rollbook_core::{FlawKind, Position, ThreadId};

use self::thread::ThreadReader;
use super::{At, Candidate, Derived, Format, Group, SkippedCopies, SourceFile};

pub(super) struct Codex;

/// The start of one of its files.
pub(super) enum Start {
    Rollout(Box<Head>),
    /// A bundle's event log.
    Bundle(bundle::Start),
}

impl Format for Codex {
    type Head = Start;

    fn recognise(file: &SourceFile, start: &[u8]) -> Result<Option<Start>> {
        match bundle::Start::of(start) {
            Some(start) => Ok(Some(Start::Bundle(start))),
            None => Ok(Head::read(file)?.map(|head| Start::Rollout(head.into()))),
        }
    }

    fn claims(file: &SourceFile, start: &Start) -> Option<PathBuf> {
        matches!(start, Start::Bundle(_)).then(|| bundle::payloads_folder(file))
    }

    fn group(candidates: Vec<Candidate<Start>>, skipped_copies: &mut SkippedCopies) -> Vec<Group> {
        let mut rollouts = Vec::new();
        let mut bundles = Vec::new();
        for Candidate { file, head, alone } in candidates {
            match head {
                Start::Rollout(head) => rollouts.push(Candidate { file, head: *head, alone }),
                Start::Bundle(start) => bundles.push((start, file)),
            }
        }
        // Folder names do not sort by time. Of two copies of one bundle, the longer wins.
        bundles.sort_by_cached_key(|(start, file)| (start.time, start.trace.clone(), u64::MAX - file.stored_bytes()));
        bundles.dedup_by(|(later, copy), (kept, file)| {
            later.trace.is_some()
                && (&later.trace, later.time) == (&kept.trace, kept.time)
                && skipped_copies.pass_over(copy, file)
        });
        let traced = bundles.iter().map(|(start, _)| start.root.as_str()).collect();
        let (mut sessions, roots) = family::group(rollouts, &traced, skipped_copies);
        let mut places: HashMap<_, _> = sessions.iter().enumerate().map(|(at, (id, _))| (id.clone(), at)).collect();
        let mut folders = HashSet::new();
        for (start, log) in &bundles {
            let id = roots.get(&start.root).unwrap_or(&start.root);
            let at = *places.entry(id.clone()).or_insert_with(|| {
                sessions.push((id.clone(), Vec::new()));
                sessions.len() - 1
            });
            sessions[at].1.extend(bundle::files(log, &mut folders));
        }
        sessions
    }

    fn read_in_place(files: &[Arc<SourceFile>]) -> Result<usize> {
        Ok(Bundle::among(files)?.1)
    }

    fn read(id: &str, files: &[Arc<SourceFile>], out: &mut Derived) -> Result<()> {
        let (bundles, rollouts) = Bundle::among(files)?;
        let family = Family::of(&files[..rollouts])?;
        if bundles.is_empty() {
            return read_rollouts(id, &family, None, out).map(drop);
        }
        if !family.has(id) {
            return bundle::read(id, &bundles, out).map(drop);
        }
        let traced = Traced::read(id, &bundles, files, out)?;
        let readers = read_rollouts(id, &family, Some(&traced), out)?;
        join(readers, &bundles, &traced, out)
    }
}

/// Derives the events of the session whose root thread is `id`. What that says of sub-agents is final unless `traced`.
fn read_rollouts<'a>(
    id: &str,
    family: &'a Family<'_>,
    traced: Option<&'a Traced<'a>>,
    out: &mut Derived,
) -> Result<Vec<ThreadReader<'a>>> {
    // Comparing with bundles needs every event.
    let bytes_at_hand = if traced.is_none() { out.stream() } else { u64::MAX };
    let earlier_flaws = out.flaws.len();
    let mut waiting = family.threads(id, bytes_at_hand, out)?;
    let Some(root) = waiting.first() else {
        let reason = "its first lines are no longer those of a Codex rollout".into();
        return Err(Error::NotASession { path: family.path(), reason });
    };
    let mut not_recorded = match traced {
        Some(_) => vec![Gap::HttpStatus, Gap::Approvals],
        None => vec![Gap::RequestBodies, Gap::ToolSchemas, Gap::HttpStatus, Gap::Retries, Gap::Approvals],
    };
    not_recorded.extend((!root.marks_turns).then_some(Gap::TurnEnds));
    not_recorded.extend(root.head.bare.then_some(Gap::Usage));
    let start = |head: &Head, file| At { place: Place::new(file, 1), time: head.started };
    let version = root.head.version.clone();
    let forked_from = root.head.forked_from.clone();
    let started = build!(Event::SessionStarted {
        id: id.into(),
        agent: "codex".into(),
        version,
        behaviour: None,
        forked_from,
        not_recorded,
    });
    out.push(start(root.head, root.file), started);

    // Threads ran at once, so their lines are merged by time. A child waits for its parent's start.
    let mut readers: Vec<ThreadReader<'a>> = Vec::new();
    loop {
        let next_line = readers.iter().enumerate().filter_map(|(at, reader)| Some((reader.next_time()?, at))).min();
        let parent_of = |head: &Head| {
            readers.iter().find(|reader| Some(&reader.head.thread) == head.parent.as_ref()).map(|reader| reader.id)
        };
        let next_thread = waiting.iter().position(|thread| readers.is_empty() || parent_of(thread.head).is_some());
        match (next_thread, next_line) {
            (Some(at), line) if line.is_none_or(|(time, _)| waiting[at].head.started.unwrap_or_default() < time) => {
                let thread = waiting.remove(at);
                let at = start(thread.head, thread.file);
                let parent = parent_of(thread.head);
                let id = ThreadId(
                    out.push(at, build!(Event::ThreadStarted { name: thread.head.name(), parent, spawned_by: None })),
                );
                let guide = traced.and_then(|traced| BundleJoin::new(traced, &thread.head.thread));
                readers.push(ThreadReader::new(id, at, thread, guide));
            }
            (_, Some((_, at))) => readers[at].step(out),
            _ => break,
        }
    }
    let unread = waiting.iter_mut().map(|thread| &mut thread.lines);
    for lines in readers.iter_mut().map(|reader| &mut reader.lines).chain(unread) {
        out.flaws.extend(lines.finish()?);
    }
    // File by file, and in each the faults of its lines before those of its ancestry.
    out.flaws[earlier_flaws..].sort_by_key(|flaw| {
        let file = if let Position::Line { file, .. } = flaw.at { Some(file) } else { None };
        (file, flaw.kind == FlawKind::MissingParent)
    });
    for child in &readers {
        if let Some(parent) = readers.iter().find(|parent| Some(&parent.head.thread) == child.head.parent.as_ref()) {
            parent.calls.children.link(child.id, child.head.names(), out);
        }
    }
    if traced.is_none() {
        note_missing_children(&readers, out);
    }
    Ok(readers)
}

fn note_missing_children(readers: &[ThreadReader<'_>], out: &mut Derived) {
    if readers.iter().any(|reader| reader.calls.children.any_missing()) {
        out.lacks(Gap::SubAgents);
    }
}

/// Compares the rollouts that `readers` have read with their bundles, and adds the threads that only those have.
fn join(
    mut readers: Vec<ThreadReader<'_>>,
    bundles: &[Bundle<'_>],
    traced: &Traced<'_>,
    out: &mut Derived,
) -> Result<()> {
    let mut turns = HashMap::new();
    let mut differences = Vec::new();
    for guide in readers.iter_mut().filter_map(|reader| reader.guide.take()) {
        turns.extend(guide.turns);
        differences.extend(guide.differences);
    }
    let shared: Vec<_> = readers.iter().filter_map(|it| traced.names.threads.get(&it.head.thread).copied()).collect();
    out.comparison = Some(compare::compare(&out.records, &turns, traced, &shared, differences));

    if shared.len() < traced.names.threads.len() {
        let mut rest = bundle::Reader::except(readers.iter().map(|it| (it.head.thread.clone(), it.id)).collect());
        // Their faults have been reported.
        let faults = out.flaws.len();
        bundles.iter().try_for_each(|bundle| rest.read(bundle, out))?;
        out.flaws.truncate(faults);
        for (child, parent, names) in rest.threads() {
            let parent = readers.iter().find(|reader| Some(reader.id) == parent);
            parent.into_iter().for_each(|parent| parent.calls.children.link(child, names, out));
        }
        rest.finish(out);
    }
    note_missing_children(&readers, out);
    for record in traced.records.iter().filter(|it| matches!(it.event, Event::Warned { .. } | Event::Unknown { .. })) {
        out.push(traced.at(record.seq), record.event.clone());
    }
    Ok(())
}
