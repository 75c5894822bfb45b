//! The conversation, as the passages that a person reads: what was said, what was done, and what went wrong.

use std::collections::{BTreeMap, HashMap, HashSet};

use rollbook_trace::event::{Event, InferenceStatus, Item, ItemKind, Origin, Outcome, Owner, Record, Role};
use rollbook_trace::{CallId, Seq, ThreadId, Trace};
use serde::Serialize;
use serde_json::json;

use super::events::{self, logged_items};
use super::items::{ItemId, Items};
use super::markdown;
use super::texts::{TextId, Texts};
use crate::text::objects::belonging;

/// A longer text is a pasted log or file, and is shown as it is.
const MAX_MARKDOWN_BYTES: usize = 200_000;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Prompt,
    /// What another agent sent, such as a sub-agent's task.
    Message,
    Answer,
    Reasoning,
    /// Items that no one said in this session: instructions, notices, and history that was carried over.
    Context,
    Call,
    /// A sub-agent, whose passages belong inside this one.
    Thread,
    /// A compaction, a failed request, a warning or the like.
    Step,
    /// The end of a turn that did not complete.
    Ending,
}

#[derive(Serialize)]
pub(super) struct Passage {
    kind: Kind,
    /// Its event, or its object's.
    seq: Seq,
    thread: ThreadId,
    items: Vec<ItemId>,
    /// Its text's [`markdown::tokens`], as JSON.
    markdown: Option<TextId>,
}

/// `events` has an entry for each of the trace's records. `changing` has those under which changes to files are shown.
pub(super) fn of(
    trace: &Trace,
    events: &[events::Entry],
    changing: &HashSet<Seq>,
    items: &Items,
    texts: &mut Texts,
) -> Vec<Passage> {
    let session = trace.session();
    let mut spawned = HashMap::<_, Vec<_>>::new();
    for thread in session.threads.values() {
        let call = thread.spawned_by.filter(|call| session.calls.contains_key(call));
        call.into_iter().for_each(|call| spawned.entry(call).or_default().push(thread.id));
    }
    let mut writer = PassageWriter { trace, changing, items, texts, spawned, threads: BTreeMap::new() };
    for (record, entry) in trace.records().iter().zip(events) {
        let thread = belonging(record, session).0.and_then(|id| session.threads.get(&id)).or(session.root());
        if let Some(thread) = thread.filter(|thread| thread.side.is_none()) {
            writer.add(thread.id, record, &entry.items);
        }
    }
    writer.threads.into_values().flatten().collect()
}

struct PassageWriter<'a> {
    trace: &'a Trace,
    changing: &'a HashSet<Seq>,
    items: &'a Items,
    texts: &'a mut Texts,
    /// The sub-agents that each call started.
    spawned: HashMap<CallId, Vec<ThreadId>>,
    threads: BTreeMap<ThreadId, Vec<Passage>>,
}

impl PassageWriter<'_> {
    fn add(&mut self, thread: ThreadId, record: &Record, items: &[ItemId]) {
        let session = self.trace.session();
        let seq = record.seq;
        match &record.event {
            Event::ItemAdded { .. } => self.add_items(thread, record, items),
            Event::InferenceFinished { inference, response, .. } => {
                let owner = session.inferences.get(inference).map(|inference| inference.owner);
                if matches!(owner, Some(Owner::Turn(_))) {
                    self.add_items(thread, record, items);
                    if response.status == InferenceStatus::Failed {
                        self.push(thread, Kind::Step, inference.0);
                    }
                }
            }
            Event::CallRequested { .. } => {
                self.push(thread, Kind::Call, seq);
                for child in self.spawned.get(&CallId(seq)).cloned().unwrap_or_default() {
                    self.push(thread, Kind::Thread, child.0);
                }
            }
            Event::ThreadStarted { .. } => {
                let child = &session.threads[&thread];
                let has_call = child.spawned_by.is_some_and(|call| self.spawned.contains_key(&call));
                if let Some(parent) = child.parent.filter(|parent| !has_call && session.threads.contains_key(parent)) {
                    self.push(parent, Kind::Thread, seq);
                }
            }
            Event::TurnEnded { outcome: Outcome::Failed | Outcome::Interrupted, .. } => {
                self.push(thread, Kind::Ending, seq);
            }
            Event::SnapshotTaken { .. } if !self.changing.contains(&seq) => {}
            Event::SnapshotTaken { .. }
            | Event::CompactionStarted { .. }
            | Event::ContextReplaced { .. }
            | Event::Forked { .. }
            | Event::Warned { .. } => _ = self.push(thread, Kind::Step, seq),
            _ => {}
        }
    }

    fn add_items(&mut self, thread: ThreadId, record: &Record, ids: &[ItemId]) {
        for (item, id) in logged_items(&record.event).iter().zip(ids) {
            let entry = &self.items.table[*id];
            match kind_of(item) {
                None => {}
                Some(Kind::Context) => match self.threads.get_mut(&thread).and_then(|passages| passages.last_mut()) {
                    Some(last) if last.kind == Kind::Context => last.items.push(*id),
                    _ => self.push(thread, Kind::Context, record.seq).items.push(*id),
                },
                // Encrypted reasoning and empty texts give nothing to read.
                Some(Kind::Answer | Kind::Reasoning) if entry.summary.is_empty() => {}
                Some(kind) => {
                    let text = Some(self.texts.read(entry.text)).filter(|text| text.len() <= MAX_MARKDOWN_BYTES);
                    let tokens = text.and_then(|text| markdown::tokens(&text));
                    let markdown = tokens.map(|tokens| self.texts.add(&json!(tokens).to_string()));
                    let passage = self.push(thread, kind, record.seq);
                    passage.items.push(*id);
                    passage.markdown = markdown;
                }
            }
        }
    }

    fn push(&mut self, thread: ThreadId, kind: Kind, seq: Seq) -> &mut Passage {
        self.threads.entry(thread).or_default().push_mut(Passage {
            kind,
            seq,
            thread,
            items: Vec::new(),
            markdown: None,
        })
    }
}

/// `None` for a call or its result, which the call's own passage shows.
fn kind_of(item: &Item) -> Option<Kind> {
    Some(match (item.origin, &item.kind) {
        (Origin::Tool(_), _) | (Origin::Model(_), ItemKind::Call(_)) => return None,
        (Origin::User, ItemKind::Message(Role::User)) => Kind::Prompt,
        (Origin::Agent, ItemKind::Message(_)) => Kind::Message,
        (Origin::Model(_), ItemKind::Message(_)) => Kind::Answer,
        (Origin::Model(_), ItemKind::Reasoning) => Kind::Reasoning,
        _ => Kind::Context,
    })
}
