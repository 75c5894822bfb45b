//! Flat JSON Lines: one event a row, with what a query would otherwise have to join in.

use std::io::{BufWriter, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use rollbook_core::error::{IoContext, Result};
use rollbook_sources::flat::row::{self, Row};
use serde_json::{Value, json};

use crate::event::{Event, Gap, Item, ItemKind, Record};
use crate::{ApprovalId, CallId, CompactionId, Content, InferenceId, Lifetime, Seq, ThreadId, Trace, TurnId};

/// These columns come first in each line, for people who read the file as text.
const LEADING: [&str; 3] = ["type", "seq", "time"];

impl Trace {
    /// Writes the session as flat JSON Lines, which [`Trace::open`] reads back. Provider traffic is left out.
    ///
    /// # Errors
    /// If some of its content is missing or damaged, or `out` fails.
    pub fn export_jsonl(&self, out: impl Write) -> Result<()> {
        let mut out = BufWriter::new(out);
        for mut record in self.records().iter().filter_map(without_traffic) {
            if let Event::SessionStarted { not_recorded, .. } = &mut record.event {
                let left_out = self.gaps_of_a_copy().filter(|gap| !not_recorded.contains(gap));
                not_recorded.extend(Vec::from_iter(left_out));
            }
            let row = self.row(&self.load(&record)?);
            write_row(&mut out, &row).doing("write", "the export".as_ref())?;
        }
        out.flush().doing("write", "the export".as_ref())
    }

    fn row(&self, record: &Record) -> Row {
        let mut row = row::row(&record.event);
        // The rows that a fork inherited get the fork's id too.
        row.insert("session".into(), json!(self.session().id));
        let mut add = |column: &str, value: Value| {
            row.entry(column).or_insert(value);
        };
        add("seq", json!(record.seq));
        add("time", json!(record.time.and_then(super::rfc3339)));
        add("time_ms", json!(record.time));
        let text = |item: &Item| Content::parse(item.json.bytes().map_or(&[], |json| json)).text;
        let mut output = None;
        match &record.event {
            Event::SessionStarted { .. } => add("format", row::FORMAT.into()),
            Event::ItemAdded { item, .. } => add("text", text(item).into()),
            Event::InferenceFinished { response, .. } => {
                let messages = response.output.iter().filter(|item| matches!(item.kind, ItemKind::Message(_)));
                add("text", messages.map(text).collect::<Vec<_>>().join("\n").into());
            }
            Event::OutputReceived { bytes, .. } => output = bytes.bytes(),
            Event::CallFinished { result, .. } => output = result.output.bytes(),
            _ => {}
        }
        let binary = output.filter(|bytes| std::str::from_utf8(bytes).is_err());
        add("output_base64", json!(binary.map(|bytes| BASE64_STANDARD.encode(bytes))));
        self.add_owners(record, &mut row);
        row.retain(|column, value| !value.is_null() && (column != "text" || value != ""));
        row
    }

    /// Copies into the row the thread, turn, model and call that the event belongs to, so that most queries need no
    /// join.
    fn add_owners(&self, record: &Record, row: &mut Row) {
        let session = self.session();
        // The event either creates the object, or names it in a column.
        let candidates =
            |column: &str| [record.seq].into_iter().chain(row.get(column).and_then(Value::as_u64).map(Seq));
        let approval = candidates("approval").find_map(|seq| session.approvals.get(&ApprovalId(seq)));
        let call =
            candidates("call").chain(approval.map(|it| it.call.0)).find_map(|seq| session.calls.get(&CallId(seq)));
        let inference = candidates("inference").find_map(|seq| session.inferences.get(&InferenceId(seq)));
        let compaction = candidates("compaction").find_map(|seq| session.compactions.get(&CompactionId(seq)));
        let turn = candidates("turn").find_map(|seq| session.turns.get(&TurnId(seq)));
        let thread = candidates("thread").map(ThreadId).find(|thread| session.threads.contains_key(thread));
        let owners: [Option<(ThreadId, Option<TurnId>, Lifetime)>; 5] = [
            call.map(|it| (it.thread, it.turn, it.life)),
            inference.map(|it| (it.thread, it.turn, it.life)),
            compaction.map(|it| (it.thread, it.turn, it.life)),
            turn.map(|it| (it.thread, Some(it.id), it.life)),
            thread.map(|thread| (thread, session.turn_at(thread, record.seq), Lifetime::default())),
        ];
        let Some((thread, turn, life)) = owners.into_iter().flatten().next() else { return };
        let mut columns = vec![("thread", json!(thread)), ("turn", json!(turn))];
        columns.extend(inference.map(|it| ("model", json!(it.settings.model))));
        if let Some(call) = call {
            let command = call.command.as_ref().map(|command| self.text(command));
            columns.extend([("call", json!(call.id)), ("call_id", json!(call.call_id))]);
            columns.extend([("name", json!(call.name)), ("command", json!(command))]);
        }
        if life.end == Some(record.seq) {
            columns.push(("elapsed_ms", json!(life.duration_ms())));
        }
        for (column, value) in columns {
            row.entry(column).or_insert(value);
        }
    }
}

/// The event without the bytes that went to and from the provider, which only a bundle keeps.
fn without_traffic(record: &Record) -> Option<Record> {
    let mut record = record.clone();
    match &mut record.event {
        Event::BytesReceived { .. } | Event::HttpExchanged { .. } => return None,
        Event::SessionStarted { behaviour, not_recorded, .. } => {
            *behaviour = None;
            if !not_recorded.contains(&Gap::RequestBodies) {
                not_recorded.push(Gap::RequestBodies);
            }
        }
        Event::SessionResumed { behaviour, .. } | Event::Forked { behaviour, .. } => *behaviour = None,
        Event::InferenceStarted { request, .. } => *request = None,
        Event::InferenceFinished { exchange, .. } => *exchange = None,
        _ => {}
    }
    Some(record)
}

fn write_row(out: &mut impl Write, row: &Row) -> std::io::Result<()> {
    let mut columns: Vec<_> = row.iter().collect();
    columns.sort_by_key(|(name, _)| (LEADING.iter().position(|first| first == name).unwrap_or(LEADING.len()), *name));
    serde::Serializer::collect_map(&mut serde_json::Serializer::new(&mut *out), columns)?;
    out.write_all(b"\n")
}
