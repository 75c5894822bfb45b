//! The page's entry for each event: the object that it is about, a one-line summary, and its raw record.

use std::collections::HashSet;

use rollbook_trace::event::{Event, Item, Origin, Record};
use rollbook_trace::{Digest, Node, Seq, Timestamp, Trace};
use serde::Serialize;
use serde_json::{Value, json};

use super::items::{ItemId, Items};
use super::lines::Lines;
use super::shortened;
use super::texts::{TextId, Texts};
use crate::text::objects::{call_ending, line_number, request_ending};
use crate::text::timeline::Timeline;
use crate::text::{Depth, bytes, one_line};

const BATCH_RECORDS: usize = 64;
const BATCHES_AHEAD: usize = 8;

#[derive(Serialize)]
pub(super) struct Entry {
    seq: Seq,
    time: Option<Timestamp>,
    id: Option<Digest>,
    kind: String,
    /// The object that it is about; 0 for the session.
    object: Seq,
    /// Empty for an event that creates an object, since the object's title is shown instead.
    summary: String,
    /// Its name in the owner graph, if it has a row there without being an object.
    step: Option<String>,
    pub(super) items: Vec<ItemId>,
    raw: TextId,
    /// Its line in another agent's file: the number as `line:` takes it, and the text.
    line: Option<String>,
    source: Option<TextId>,
}

/// `changing` has the events under which changes to files are shown.
pub(super) fn of(
    trace: &Trace,
    texts: &mut Texts,
    items: &mut Items,
    lines: &Lines,
    changing: &HashSet<Seq>,
) -> Vec<Entry> {
    let timeline = Timeline::new(trace, Depth::Folded, false);
    let entry = |(record, raw): (&Record, String)| {
        let logged: Vec<_> =
            logged_items(&record.event).iter().map(|it| items.add_logged(trace, texts, it, record.seq)).collect();
        let object = Node::of(record, trace.session()).seq().unwrap_or_default();
        let summary = match (&record.event, logged.first()) {
            (Event::Warned { message, .. }, _) => message.clone(),
            _ if object == record.seq => String::new(),
            (Event::ItemAdded { .. }, Some(item)) => shortened(items.table[*item].summary.clone()),
            _ => shortened(summary(trace, record).unwrap_or_else(|| fallback_summary(&timeline, record))),
        };
        Entry {
            seq: record.seq,
            time: record.time,
            id: record.id,
            kind: record.event.kind().to_owned(),
            object,
            summary,
            step: step_name(trace, record, changing).filter(|_| object != record.seq),
            items: logged,
            raw: texts.add(&raw),
            line: record.place.map(line_number),
            source: record.place.and_then(|place| lines.at(place)).map(|index| lines.table[index].text),
        }
    };
    // Unpacking the records and writing them as JSON is half of the work, so another thread does that.
    std::thread::scope(|scope| {
        let (sender, batches) = std::sync::mpsc::sync_channel(BATCHES_AHEAD);
        let batch = move |records: &[Record]| sender.send(Vec::from_iter(records.iter().map(|it| raw(trace, it)))).ok();
        scope.spawn(move || trace.records().chunks(BATCH_RECORDS).try_for_each(batch));
        trace.records().iter().zip(batches.into_iter().flatten()).map(entry).collect()
    })
}

/// A record as JSON. If its content is lost to damage, the record has the content's hash instead.
fn raw(trace: &Trace, record: &Record) -> String {
    let json = serde_json::to_string(trace.load(record).as_ref().unwrap_or(record));
    json.unwrap_or_else(|error| format!("[unreadable: {error}]"))
}

pub(super) fn logged_items(event: &Event) -> &[Item] {
    match event {
        Event::ItemAdded { item, .. } => std::slice::from_ref(item),
        Event::InferenceFinished { response, .. } => &response.output,
        Event::CompactionFinished { summary, .. } => summary,
        _ => &[],
    }
}

/// The kinds of event that are shown as part of their object. Every other kind, a new one too, is a step of its own.
const PART_OF_OBJECT: [&str; 22] = [
    "session_started",
    "session_stopped",
    "thread_linked",
    "configured",
    "input_received",
    "turn_ended",
    "item_added",
    "bytes_received",
    "inference_finished",
    "retry_due",
    "call_started",
    "output_received",
    "call_finished",
    "call_closed",
    "cell_resumed",
    "cell_paused",
    "timer_fired",
    "approval_resolved",
    "review_started",
    "hook_finished",
    "compaction_finished",
    "file_stored",
];

fn step_name(trace: &Trace, record: &Record, changing: &HashSet<Seq>) -> Option<String> {
    let name = match &record.event {
        Event::ItemAdded { item: Item { origin: origin @ (Origin::User | Origin::Agent), json, .. }, .. } => {
            // A turn's first message is its title.
            if let Node::Turn(turn) = Node::of(record, trace.session())
                && trace.session().turns.get(&turn)?.prompt.as_ref() == Some(json)
            {
                return None;
            }
            if *origin == Origin::User { "user" } else { "agent" }
        }
        Event::SnapshotTaken { .. } => changing.contains(&record.seq).then_some("files changed")?,
        Event::Warned { .. } => "warning",
        Event::RetryScheduled { .. } => "retry",
        Event::InterruptRequested { .. } => "interrupt",
        // Another agent may write an unknown record at every step.
        Event::Unknown { .. } if record.place.is_some() => return None,
        event if PART_OF_OBJECT.contains(&event.kind()) => return None,
        event => return Some(event.kind().replace('_', " ")),
    };
    Some(name.into())
}

fn summary(trace: &Trace, record: &Record) -> Option<String> {
    let session = trace.session();
    Some(match &record.event {
        Event::InferenceFinished { inference, .. } => request_ending(session.inferences.get(inference)?).render(false),
        Event::CallFinished { call, .. } | Event::CallClosed { call, .. } => {
            call_ending(session.calls.get(call)?).render(false)
        }
        Event::BytesReceived { bytes: payload, .. } | Event::OutputReceived { bytes: payload, .. } => {
            bytes(payload.len())
        }
        Event::InputReceived { message, .. } | Event::MessageSent { message, .. } => {
            one_line(&trace.content(message).text)
        }
        Event::Configured { settings, .. } => settings.model.clone().unwrap_or_default(),
        Event::SnapshotTaken { snapshot, .. } => {
            one_line(&snapshot.changes.iter().map(|file| file.path.as_str()).collect::<Vec<_>>().join(", "))
        }
        Event::TurnEnded { outcome, error: Some(error), .. } => format!("{outcome}: {}", one_line(&error.message)),
        Event::TurnEnded { outcome, .. } => outcome.to_string(),
        Event::Unknown { .. } => "a record of a kind that this build does not know".into(),
        _ => return None,
    })
}

/// The text of the event's row in `show`, or else its scalar fields.
fn fallback_summary(timeline: &Timeline<'_>, record: &Record) -> String {
    let row = timeline.row(record).map(|row| one_line(&row.text())).filter(|text| !text.is_empty());
    row.unwrap_or_else(|| {
        let event = json!(record.event);
        let fields = event[record.event.kind()].as_object().into_iter().flatten();
        let plain = fields.filter_map(|(name, value)| match value {
            Value::String(text) => Some(format!("{name}: {text}")),
            Value::Number(_) | Value::Bool(_) => Some(format!("{name}: {value}")),
            _ => None,
        });
        one_line(&plain.collect::<Vec<_>>().join(", "))
    })
}
