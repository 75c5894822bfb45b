//! Reading a session from its rollouts, from its bundles, or from both.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::sync::Arc;

use rollbook_core::builder::{EventWriter, SessionStart, ThreadBuilder};
use rollbook_core::error::{Error, Result};
use rollbook_core::event::{Event, Gap};
use rollbook_core::{FlawKind, Position, Timestamp};

use super::bundle::{self, Bundle};
use super::family::{Family, ThreadLines};
use super::head::Head;
use super::join::{BundleJoin, BundleSession};
use super::thread::ThreadReader;
use super::{NAME, compare};
use crate::derived::{At, Derived};
use crate::file::SourceFile;

pub(super) fn read(id: &str, files: &[Arc<SourceFile>], out: &mut Derived) -> Result<()> {
    let (bundles, rollouts) = Bundle::among(files)?;
    let family = Family::of(&files[..rollouts])?;
    if bundles.is_empty() {
        let readers = read_rollouts(id, &family, None, out)?;
        note_missing_children(&readers, out);
        return Ok(());
    }
    if !family.has(id) {
        return bundle::read(id, &bundles, out).map(drop);
    }
    let traced = BundleSession::read(id, &bundles, files, out)?;
    let mut readers = read_rollouts(id, &family, Some(&traced), out)?;
    let shared_threads = compare_with_bundles(&mut readers, &traced, out);
    if shared_threads < traced.ids.threads.len() {
        add_threads_without_rollouts(&readers, &bundles, out)?;
    }
    note_missing_children(&readers, out);
    for record in traced.records.iter().filter(|it| matches!(it.event, Event::Warned { .. } | Event::Unknown { .. })) {
        out.at(traced.at(record.seq)).write(record.event.clone());
    }
    Ok(())
}

/// Derives the events of the session whose root thread is `id`.
fn read_rollouts<'a>(
    id: &str,
    family: &'a Family<'_>,
    traced: Option<&'a BundleSession<'a>>,
    out: &mut Derived,
) -> Result<Vec<ThreadReader<'a>>> {
    // Comparing with bundles needs every event, so only rollouts alone are streamed.
    let buffer_bytes = if traced.is_none() { out.stream() } else { u64::MAX };
    let earlier_flaws = out.flaws.len();
    let mut waiting = family.threads(id, buffer_bytes, out)?;
    let Some(root) = waiting.first() else {
        let reason = "its first lines are no longer those of a Codex rollout".into();
        return Err(Error::NotASession { path: family.path(), reason });
    };
    start_session(id, root, traced.is_some(), out);
    let mut readers = read_by_time(&mut waiting, traced, out);

    let unread = waiting.iter_mut().map(|thread| &mut thread.lines);
    for lines in readers.iter_mut().map(|reader| &mut reader.lines).chain(unread) {
        out.flaws.extend(lines.finish()?);
    }
    // File by file, and in each the faults of its lines before those of its ancestry.
    out.flaws[earlier_flaws..].sort_by_key(|flaw| {
        let file = if let Position::Line { file, .. } = flaw.at { Some(file) } else { None };
        (file, flaw.kind == FlawKind::MissingParent)
    });
    let by_thread: HashMap<_, _> = readers.iter().map(|reader| (&reader.head.thread, reader)).collect();
    for child in &readers {
        if let Some(parent) = child.head.parent.as_ref().and_then(|parent| by_thread.get(parent)) {
            parent.calls.children.link(child.thread.id(), child.head.names(), out);
        }
    }
    Ok(readers)
}

fn start_session(id: &str, root: &ThreadLines<'_>, has_bundles: bool, out: &mut Derived) {
    let mut not_recorded = match has_bundles {
        true => bundle::NOT_RECORDED.to_vec(),
        false => vec![Gap::RequestBodies, Gap::ToolSchemas, Gap::HttpStatus, Gap::Retries, Gap::Approvals],
    };
    not_recorded.extend((!root.marks_turns).then_some(Gap::TurnEnds));
    not_recorded.extend(root.head.is_bare.then_some(Gap::Usage));
    let Head { version, forked_from, started, .. } = root.head.clone();
    let start = SessionStart { version, forked_from, ..SessionStart::new(id, NAME, not_recorded) };
    out.at(At::start(root.file, started)).write(start.into());
}

/// Reads the `waiting` threads, whose lines are merged by time since they ran at once. A child waits for its parent to
/// start, and stays in `waiting` if that never does.
fn read_by_time<'a>(
    waiting: &mut Vec<ThreadLines<'a>>,
    traced: Option<&'a BundleSession<'a>>,
    out: &mut Derived,
) -> Vec<ThreadReader<'a>> {
    let mut threads = std::mem::take(waiting).into_iter().enumerate();
    // The threads whose parents have started, in the order of their files, each with its parent.
    let mut ready: BTreeMap<_, _> = threads.by_ref().take(1).map(|(at, root)| (at, (root, None))).collect();
    let mut by_parent = HashMap::<_, Vec<_>>::new();
    for (at, child) in threads {
        by_parent.entry(child.head.parent.as_ref()).or_default().push((at, child));
    }
    let mut readers: Vec<ThreadReader<'a>> = Vec::new();
    let mut next_lines = BinaryHeap::<Reverse<(Timestamp, usize)>>::new();
    loop {
        let line_time = next_lines.peek().map(|Reverse((time, _))| *time);
        let starts_first =
            |lines: &ThreadLines<'_>| line_time.is_none_or(|it| lines.head.started.unwrap_or_default() < it);
        let at = if let Some(next) = ready.first_entry().filter(|next| starts_first(&next.get().0)) {
            let (lines, parent) = next.remove();
            let thread = ThreadBuilder::start(
                out.at(At::start(lines.file, lines.head.started)),
                lines.head.name(),
                parent,
                None,
            );
            let children = by_parent.remove(&Some(&lines.head.thread)).unwrap_or_default();
            ready.extend(children.into_iter().map(|(at, child)| (at, (child, Some(thread.id())))));
            let join = traced.and_then(|traced| BundleJoin::new(traced, &lines.head.thread));
            readers.push(ThreadReader::new(thread, lines, join));
            readers.len() - 1
        } else if let Some(Reverse((_, at))) = next_lines.pop() {
            readers[at].step(out);
            at
        } else {
            waiting.extend(by_parent.into_values().flatten().map(|(_, child)| child));
            return readers;
        };
        next_lines.extend(readers[at].next_time().map(|time| Reverse((time, at))));
    }
}

fn note_missing_children(readers: &[ThreadReader<'_>], out: &mut Derived) {
    if readers.iter().any(|reader| reader.calls.children.any_missing()) {
        out.add_gap(Gap::SubAgents);
    }
}

/// Compares what `readers` have read with the bundles, and returns how many of their threads the bundles have.
fn compare_with_bundles(readers: &mut [ThreadReader<'_>], traced: &BundleSession<'_>, out: &mut Derived) -> usize {
    let mut turns = HashMap::new();
    let mut differences = Vec::new();
    for join in readers.iter_mut().filter_map(|reader| reader.join.take()) {
        turns.extend(join.turns);
        differences.extend(join.differences);
    }
    let shared: Vec<_> = readers.iter().filter_map(|it| traced.ids.threads.get(&it.head.thread).copied()).collect();
    out.comparison = Some(compare::compare(&out.records, &turns, traced, &shared, differences));
    shared.len()
}

fn add_threads_without_rollouts(readers: &[ThreadReader<'_>], bundles: &[Bundle<'_>], out: &mut Derived) -> Result<()> {
    let mut rest = bundle::Reader::except(readers.iter().map(|it| (it.head.thread.clone(), it.thread.id())).collect());
    // The bundles' faults were reported when they were first read.
    let reported = out.flaws.len();
    bundles.iter().try_for_each(|bundle| rest.read(bundle, out))?;
    out.flaws.truncate(reported);
    for (child, parent, names) in rest.threads() {
        if let Some(parent) = readers.iter().find(|reader| Some(reader.thread.id()) == parent) {
            parent.calls.children.link(child, names, out);
        }
    }
    rest.finish(out);
    Ok(())
}
