//! pi sessions: a header, then one entry a line. In version 1 they are a list; from version 2 on, a tree.

mod entry;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rollbook_core::error::Result;
use rollbook_core::event::{Gap, Origin, Settings};
use rollbook_core::json::Object;
use rollbook_core::{Digest, FlawKind, Timestamp, build};

use super::story::{Body, Step, Story, Thread};
use super::{At, Candidate, Derived, Format, Group, SkippedCopies, SourceFile, lines};

/// A file is recognised within this many lines, so that a damaged header does not hide it.
const SNIFF_LINES: u64 = 4;

pub(super) struct Pi;

#[derive(Default)]
pub(super) struct Head {
    id: String,
    started: Option<Timestamp>,
    settings: Settings,
    /// The session that it was forked from. The header gives a path, which is never followed.
    parent: Option<String>,
}

impl Format for Pi {
    type Head = Head;

    fn recognise(file: &SourceFile, start: &[u8]) -> Result<Option<Head>> {
        if !["\"session\"", "\"parentId\""].iter().any(|sign| lines::mentions(start, sign)) {
            return Ok(None);
        }
        let mut head = None;
        lines::first_records(file, |line, record| {
            let has = |key| record.members().any(|(name, _)| name == key);
            match record.str("type").as_deref() {
                Some("session") if has("id") && has("cwd") => head = Some(Head::of(&record)),
                Some("message" | "model_change") if has("parentId") && has("timestamp") => {
                    head = Some(Head { id: id_in(file.stem()).into(), ..Head::default() });
                }
                _ => {}
            }
            head.is_none() && line < SNIFF_LINES
        })?;
        Ok(head)
    }

    /// Each file is a session. A fork starts with a copy of its parent's entries, so it reads its ancestors too.
    fn group(mut candidates: Vec<Candidate<Head>>, skipped_copies: &mut SkippedCopies) -> Vec<Group> {
        candidates.sort_by_cached_key(|it| (it.head.started, it.head.id.clone(), u64::MAX - it.file.stored_bytes()));
        candidates.dedup_by(|later, kept| {
            (&later.head.id, later.head.started) == (&kept.head.id, kept.head.started)
                && skipped_copies.pass_over(&later.file, &kept.file)
        });
        let (mut groups, mut by_id): (Vec<Group>, HashMap<String, usize>) = Default::default();
        for Candidate { file, head, .. } in candidates {
            // Only an older session can be a parent, which also rules out a cycle.
            let parent = head.parent.and_then(|parent| by_id.get(&parent));
            let ancestors = parent.map(|parent| groups[*parent].1.clone()).unwrap_or_default();
            by_id.insert(head.id.clone(), groups.len());
            groups.push((head.id, [file].into_iter().chain(ancestors).collect()));
        }
        groups
    }

    fn read(id: &str, files: &[Arc<SourceFile>], out: &mut Derived) -> Result<()> {
        let Some((file, ancestors)) = files.split_first() else { return Ok(()) };
        let head = Self::recognise(file, &file.start()?)?.unwrap_or_default();
        let mut copied = HashSet::new();
        for ancestor in ancestors {
            lines::records(ancestor, 0, &[], &mut Derived::default(), |_, record| copied.extend(identity(&record)))?;
        }
        let mut tree = Tree::default();
        lines::records(file, 0, &["message"], out, |line, mut record| {
            let own = copied.is_empty() || identity(&record).is_none_or(|entry| !copied.contains(&entry));
            let at = At::of(line, &record);
            tree.enter(at, own, &record);
            let keep_from = tree.first_kept(&record);
            if let Some(body) = entry::read(line, at, &mut record, keep_from) {
                tree.push(Step { at, own, body });
            }
        })?;
        for (at, message) in tree.flaws {
            out.flaw(FlawKind::MissingParent, at.place, message);
        }
        // A fork's copy is older than its header.
        let first = tree.steps.iter().filter(|step| step.own).find_map(|step| step.at.time);
        let start = At::start(0, first.into_iter().chain(head.started).min());
        let story = Story {
            id: id.into(),
            agent: "pi".into(),
            version: String::new(),
            forked_from: head.parent,
            not_recorded: vec![Gap::RequestBodies, Gap::Instructions, Gap::ToolSchemas, Gap::Approvals],
            threads: vec![Thread::new(start, head.settings, tree.steps)],
        };
        story.tell(out);
        Ok(())
    }
}

impl Head {
    fn of(header: &Object<'_>) -> Self {
        let parent = header.str("parentSession").or_else(|| header.str("branchedFrom"));
        let model = header.string("modelId");
        let provider = header.string("provider");
        Self {
            id: header.string("id").unwrap_or_default(),
            started: header.str("timestamp").and_then(|time| Timestamp::parse(&time)),
            settings: build!(Settings { model, provider, cwd: header.string("cwd"), ..Settings::default() }),
            parent: parent.and_then(|path| path.rsplit(['/', '\\']).next().map(|name| id_in(name).to_owned())),
        }
    }
}

/// The session id in a file's name, which is `<time>_<id>.jsonl`.
fn id_in(name: &str) -> &str {
    let stem = name.strip_suffix(".jsonl").unwrap_or(name);
    stem.split_once('_').map_or(stem, |(_, id)| id)
}

/// What an entry and its copy in a fork share. An id would not do: each file gets its own when it is upgraded.
fn identity(entry: &Object<'_>) -> Option<Digest> {
    Some(Digest::of(format!("{} {}", entry.str("type")?, entry.str("timestamp")?).as_bytes()))
}

/// Follows the entries' parents, and lists the steps.
#[derive(Default)]
struct Tree {
    steps: Vec<Step>,
    /// For each entry, the header included, how many steps came before it.
    entries: Vec<usize>,
    by_id: HashMap<String, usize>,
    /// How many calls of the latest reply have no result.
    open_calls: usize,
    flaws: Vec<(At, String)>,
}

impl Tree {
    /// Starts on an entry. If it is not the child of the one before it, the context goes back to its parent's.
    fn enter(&mut self, at: At, own: bool, entry: &Object<'_>) {
        let is_linked = entry.members().any(|(key, _)| key == "parentId");
        let end = match entry.str("parentId").map(|parent| (self.by_id.get(parent.as_ref()), parent)) {
            Some((Some(parent), _)) => self.entries.get(parent + 1).copied(),
            Some((None, parent)) => {
                self.flaws.push((at, format!("its parent {parent} is not among the entries before it")));
                None
            }
            None => is_linked.then_some(0),
        };
        let start = self.steps.len();
        if let Some(end) = end.filter(|end| *end != start) {
            self.steps.push(Step { at, own, body: Body::Rewind(end.checked_sub(1)) });
            self.open_calls = 0;
        }
        self.by_id.extend(entry.string("id").map(|id| (id, self.entries.len())));
        self.entries.push(start);
    }

    /// The first step that the compaction `entry` keeps.
    fn first_kept(&self, entry: &Object<'_>) -> Option<usize> {
        let by_id = entry.str("firstKeptEntryId").and_then(|id| self.by_id.get(id.as_ref()).copied());
        self.entries.get(by_id.or_else(|| entry.number("firstKeptEntryIndex"))?).copied()
    }

    fn push(&mut self, step: Step) {
        match &step.body {
            Body::Reply(reply) => self.open_calls = reply.call_ids().count(),
            Body::Answer(_) => self.open_calls = self.open_calls.saturating_sub(1),
            // The process died while calls ran, and pi repairs that as it sends.
            Body::Input(item) if item.origin == Origin::User && self.open_calls > 0 => {
                self.open_calls = 0;
                self.steps.push(Step { at: step.at, own: step.own, body: Body::Abandon });
            }
            _ => {}
        }
        self.steps.push(step);
    }
}
