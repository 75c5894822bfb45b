//! Turning rows into events: filling in what a row may leave out, and resolving what it names.

mod short;

use std::collections::HashMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rollbook_core::builder::{EventWriter, ThreadBuilder};
use rollbook_core::error::{Error, IoContext};
use rollbook_core::event::{Event, Gap, Place, Settings};
use rollbook_core::json::{self, Object, Raw};
use rollbook_core::payload::View;
use rollbook_core::{CallId, FlawKind, InferenceId, Payload, Seq, Session, ThreadId, Timestamp, build};
use serde_json::{Value, json};

use super::row::{self, Row};
use crate::derived::{At, Derived};
use crate::file::SourceFile;
use crate::lines::{self, Found, RawLine};

/// Columns that hold the `seq` of an earlier row, or a list of them.
const REFERENCES: [&str; 15] = [
    "thread",
    "parent",
    "turn",
    "inference",
    "call",
    "code_cell",
    "spawned_by",
    "approval",
    "compaction",
    "hook",
    "cell",
    "result_of",
    "timer",
    "as_of",
    "calls",
];
/// Columns that any row may have. An export repeats them from the row's owners, so most types ignore them.
const COMMON: [&str; 12] =
    ["type", "seq", "time", "time_ms", "session", "thread", "turn", "model", "call_id", "name", "elapsed_ms", "extra"];
/// Columns that an export repeats on the rows of whole events, but that a short form must not have.
const REPEATED: [&str; 6] = ["call", "command", "text", "output_base64", "format", "cwd"];
/// Longer content is left in the file.
const HELD_BYTES: u64 = 1 << 10;

/// What is wrong with a row.
pub(super) struct Mistake(FlawKind, String);

impl<T: Into<String>> From<T> for Mistake {
    fn from(message: T) -> Self {
        Self(FlawKind::Damage, message.into())
    }
}

pub(super) fn read(_id: &str, files: &[Arc<SourceFile>], out: &mut Derived) -> rollbook_core::Result<()> {
    let Some(file) = files.first() else { return Ok(()) };
    // A session that does not name itself has its file's name. Its id may be a later one, from a `forked` line.
    let mut reader = RowReader::new(file.stem(), out);
    let mut last = Place::new(0, 1);
    lines::each(file.content().doing("read", &file.path)?, 0, |line, found| {
        last.line = line.number;
        match found {
            Found::Record(record) => return reader.line(line, &record),
            Found::Flaw(kind, message) => reader.out.flaw(kind, last, message),
        }
        !reader.out.records.is_empty()
    })
    .doing("read", &file.path)?;
    reader.finish();
    if let Some(cause) = file.unpack_error() {
        out.flaw(FlawKind::Damage, last, format!("the rest of the file cannot be unpacked: {cause}"));
    }
    match out.flaws.first().filter(|_| out.records.is_empty()) {
        Some(flaw) => {
            Err(Error::NotASession { path: file.path.clone(), reason: format!("on its first line, {}", flaw.message) })
        }
        None => Ok(()),
    }
}

pub(super) struct RowReader<'a, 'sink> {
    id: &'a str,
    out: &'a mut Derived<'sink>,
    /// The state so far, which says what a row means by leaving a reference out.
    pub(super) session: Session,
    at: At,
    /// The event that each `seq` of the file became.
    labels: HashMap<u64, Seq>,
    last_label: Option<u64>,
    pub(super) calls: HashMap<String, CallId>,
    /// For each thread, the response that a `tool_call` row would be part of.
    pub(super) responding: HashMap<ThreadId, InferenceId>,
    /// The settings on the first line, until there is a thread for them.
    settings: Option<Settings>,
    declares_gaps: bool,
}

impl<'a, 'sink> RowReader<'a, 'sink> {
    fn new(id: &'a str, out: &'a mut Derived<'sink>) -> Self {
        Self {
            id,
            out,
            session: Session::default(),
            at: At::default(),
            labels: HashMap::new(),
            last_label: None,
            calls: HashMap::new(),
            responding: HashMap::new(),
            settings: None,
            declares_gaps: false,
        }
    }

    /// Reads one line, and says whether to go on.
    fn line(&mut self, line: RawLine<'_>, record: &Object<'_>) -> bool {
        self.at = At { place: Place::new(0, line.number), time: None };
        if record.str("type").is_some_and(|kind| kind == "session_started") && !self.out.records.is_empty() {
            self.report("a second session starts here, and is not read; give each its own file".into());
            return false;
        }
        if let Err(Mistake(kind, message)) = self.row(line, record) {
            let cost = if self.out.records.is_empty() { "" } else { "; the line is left out" };
            self.report(Mistake(kind, message + cost));
        }
        !self.out.records.is_empty()
    }

    fn report(&mut self, Mistake(kind, message): Mistake) {
        self.out.flaw(kind, self.at.place, message);
    }

    fn row(&mut self, line: RawLine<'_>, record: &Object<'_>) -> Result<(), Mistake> {
        let mut row = Row::new();
        for (name, value) in record.members().filter(|(name, value)| *name != "extra" && value.get() != "null") {
            let value = serde_json::from_str(&json::mend_surrogates(value.get()));
            row.insert(name.into(), value.map_err(|error| format!("`{name}`: {error}"))?);
        }
        // Arguments and items may be written as JSON, not only as a string of it. They are kept as they were written.
        for name in ["input", "item", "tools", "options"] {
            if let Some(value) = record.get(name).filter(|value| value.get().starts_with(['{', '['])) {
                row.insert(name.into(), value.get().into());
            }
        }
        let kind = record.string("type").ok_or("it lacks a `type`, as a string")?;
        self.at.time = time(&row)?;
        let label = self.label(&row)?;
        self.resolve(&mut row)?;
        let columns: Vec<String> = row.keys().filter(|name| !COMMON.contains(&name.as_str())).cloned().collect();
        let (seq, known): (_, Vec<String>) = match short::columns(&kind) {
            Some(known) => (self.short(&kind, row, line, record)?, known.iter().map(|&name| name.to_owned()).collect()),
            None => self.whole(&kind, row, line, record)?,
        };
        self.labels.extend(label.map(|label| (label, seq)));
        for name in columns.iter().filter(|name| !known.contains(name)) {
            self.report(format!("`{kind}` has no column `{name}`; put data of your own under `extra`").into());
        }
        Ok(())
    }

    fn label(&mut self, row: &Row) -> Result<Option<u64>, Mistake> {
        let Some(seq) = row.get("seq") else { return Ok(None) };
        let label = seq.as_u64().ok_or("`seq` is not a whole number")?;
        if let Some(last) = self.last_label.replace(label).filter(|last| label <= *last) {
            self.report(Mistake(FlawKind::Disorder, format!("`seq` is {label}, after {last}")));
        }
        Ok(Some(label))
    }

    /// Replaces each `seq` that the row names by the number of the event that it became.
    fn resolve(&mut self, row: &mut Row) -> Result<(), Mistake> {
        let own = row.get("seq").cloned();
        // An export gives the row that starts an object its own number in that object's column.
        row.retain(|name, value| !REFERENCES.contains(&name.as_str()) || Some(&*value) != own.as_ref());
        for (name, value) in row.iter_mut() {
            if let ("items", Value::Array(items)) = (name.as_str(), &mut *value) {
                items.iter_mut().filter_map(Value::as_object_mut).try_for_each(|item| self.resolve(item))?;
            } else if REFERENCES.contains(&name.as_str()) {
                let values = match value {
                    Value::Array(values) if name == "calls" => values.as_mut_slice(),
                    value => std::slice::from_mut(value),
                };
                for value in values {
                    let missing = || {
                        let message = format!("`{name}` is {value}, and no earlier line has that `seq`");
                        Mistake(FlawKind::MissingParent, message)
                    };
                    *value = json!(value.as_u64().and_then(|label| self.labels.get(&label)).ok_or_else(missing)?);
                }
            }
        }
        Ok(())
    }

    /// Reads a row that is one event, and gives the columns that its type has.
    fn whole(
        &mut self,
        kind: &str,
        mut row: Row,
        line: RawLine<'_>,
        record: &Object<'_>,
    ) -> Result<(Seq, Vec<String>), Mistake> {
        let event = match kind {
            "unknown" => build!(Event::Unknown { kind: record.string("kind").unwrap_or_default() }),
            "bytes_received" | "http_exchanged" | "file_stored" => {
                return Err(format!("`{kind}` is only for logs").into());
            }
            _ => {
                if kind == "session_started" {
                    self.session_start(&mut row)?;
                }
                // Nothing in a text file can show that Rollbook's runtime wrote it, or what went over the wire.
                row.retain(|name, _| !["behaviour", "request", "exchange"].contains(&name.as_str()));
                self.decode(kind, row)?
            }
        };
        let mut known: Vec<String> = row::row(&event).into_iter().map(|(name, _)| name).collect();
        known.extend(REPEATED.map(String::from));
        let seq = self.push_from(event, line, record);
        Ok((seq, known))
    }

    fn session_start(&mut self, row: &mut Row) -> Result<(), Mistake> {
        if let Some(format) = row.get("format").filter(|format| **format != row::FORMAT) {
            return Err(format!("`format` is {format}, and this build reads only {}", row::FORMAT).into());
        }
        row.entry("session").or_insert(self.id.into());
        self.declares_gaps = row.contains_key("not_recorded");
        let text = |name| row.get(name).and_then(Value::as_str).map(String::from);
        let settings = build!(Settings { model: text("model"), cwd: text("cwd"), ..Settings::default() });
        self.settings = Some(settings).filter(|settings| *settings != Settings::default());
        Ok(())
    }

    /// The event that `row` describes, once what it leaves out is filled in.
    pub(super) fn decode(&mut self, kind: &str, mut row: Row) -> Result<Event, Mistake> {
        let binary = row.get("output_base64").map(|text| text.as_str().and_then(|it| BASE64_STANDARD.decode(it).ok()));
        let binary = binary.map(|bytes| bytes.ok_or("`output_base64` is not base64")).transpose()?;
        let Value::Object(defaults) = self.defaults(kind, &row) else { return Err("it has no defaults".into()) };
        for (name, value) in defaults.into_iter().filter(|(_, value)| !value.is_null()) {
            row.entry(name).or_insert(value);
        }
        let mut event = row::event(kind, row)?;
        if event.payloads_mut().iter().any(|payload| payload.bytes().is_none()) {
            return Err("content must be a string".into());
        }
        match (&mut event, binary) {
            (Event::OutputReceived { bytes, .. }, Some(binary)) => *bytes = Payload::new(binary),
            (Event::CallFinished { result, .. }, Some(binary)) => result.output = Payload::new(binary),
            _ => {}
        }
        Ok(event)
    }

    /// What a row of this kind means by leaving a column out. A reference is to the latest object of its sort.
    fn defaults(&mut self, kind: &str, row: &Row) -> Value {
        let in_thread = ["configured", "input_received", "interrupt_requested", "turn_started", "item_added"];
        if in_thread.contains(&kind) {
            return json!({"thread": self.thread(row)});
        }
        let thread = (kind == "compaction_started").then(|| self.thread(row));
        let session = &self.session;
        let named = row.get("thread").and_then(Value::as_u64).map(|seq| ThreadId(Seq(seq)));
        let turn = named.map_or(session.root(), |id| session.threads.get(&id)).and_then(|thread| thread.turn);
        let inference = session.inferences.keys().next_back();
        let call = match row.get("call_id").and_then(Value::as_str) {
            Some(call_id) => self.calls.get(call_id),
            None => session.calls.keys().next_back(),
        };
        let unless_error = |word| if row.contains_key("error_message") { "failed" } else { word };
        match kind {
            "session_started" => json!({"agent": "unknown", "version": "", "not_recorded": []}),
            "session_resumed" => json!({"version": session.version}),
            "turn_ended" => json!({"turn": turn, "outcome": unless_error("completed")}),
            "inference_started" => json!({"owner": "turn", "turn": turn, "attempt": 1}),
            "inference_finished" => json!({"inference": inference, "status": unless_error("completed"), "items": []}),
            "retry_scheduled" | "retry_due" => json!({"inference": inference}),
            "call_requested" => {
                json!({"requester": "model", "inference": inference, "inferred": false, "kind": "tool", "input": ""})
            }
            "call_finished" => {
                let status = if row.get("exit_code").is_none_or(|code| code == 0) { "succeeded" } else { "failed" };
                json!({"call": call, "status": status, "output": "", "dropped_bytes": 0, "images": [], "files": []})
            }
            "call_started" | "output_received" | "call_closed" | "approval_requested" => {
                json!({"call": call, "message": "", "reason": ""})
            }
            "approval_resolved" => {
                json!({"approval": session.approvals.keys().next_back(), "decided_by": "user", "scope": "once"})
            }
            "compaction_started" => json!({"thread": thread, "trigger": "unknown"}),
            "compaction_finished" => {
                json!({"compaction": session.compactions.keys().next_back(), "keep": [], "items": []})
            }
            _ => json!({}),
        }
    }

    /// The thread that `row` names, or else the root, which starts when it is first needed.
    pub(super) fn thread(&mut self, row: &Row) -> ThreadId {
        let named = row.get("thread").and_then(Value::as_u64).map(|seq| ThreadId(Seq(seq)));
        let known = named.or(self.session.root().map(|root| root.id));
        known.unwrap_or_else(|| ThreadBuilder::start(self, None, None, None).id())
    }

    /// Adds `event`, leaving in the file whatever long content is a string on its line.
    pub(super) fn push_from(&mut self, mut event: Event, line: RawLine<'_>, record: &Object<'_>) -> Seq {
        let items = record.array("items").into_iter().filter_map(|item| Object::of(item)?.get("item"));
        let values = record.members().map(|(_, value)| value).chain(items).chain(record.array("images"));
        let long: Vec<Raw<'_>> = values.filter(|value| value.get().len() as u64 > HELD_BYTES).collect();
        for payload in event.payloads_mut().into_iter().filter(|payload| payload.len() > HELD_BYTES) {
            let holds = |value: &&Raw<'_>| {
                json::string(**value).is_some_and(|text| payload.bytes().is_some_and(|bytes| bytes == text.as_bytes()))
            };
            if let Some(value) = long.iter().find(holds) {
                *payload = line.span(*value, View::Text);
            }
        }
        self.write(event)
    }

    /// If the file does not declare what it leaves unrecorded, whatever it never mentions counts as not recorded.
    fn finish(self) {
        let session = &self.session;
        let mentioned = [
            (Gap::RequestBodies, false),
            (Gap::ToolSchemas, session.threads.values().any(|thread| thread.settings.tools.is_some())),
            (Gap::Approvals, !session.approvals.is_empty()),
            (Gap::TurnEnds, session.turns.values().any(|turn| turn.life.end.is_some())),
            (Gap::Usage, session.inferences.values().any(|inference| inference.usage.is_some())),
        ];
        if let Some(Event::SessionStarted { not_recorded, .. }) = self.out.records.first_mut().map(|it| &mut it.event)
            && !self.declares_gaps
        {
            not_recorded.extend(mentioned.into_iter().filter(|(_, mentioned)| !mentioned).map(|(gap, _)| gap));
        }
    }
}

impl EventWriter for RowReader<'_, '_> {
    fn write(&mut self, event: Event) -> Seq {
        let seq = self.out.at(self.at).write(event);
        let Some(record) = self.out.records.last() else { return seq };
        self.session.apply(record);
        match &record.event {
            Event::CallRequested { call_id, .. } => drop(self.calls.insert(call_id.clone(), CallId(seq))),
            Event::ThreadStarted { .. } => {
                if let Some(settings) = self.settings.take() {
                    self.write(build!(Event::Configured { thread: ThreadId(seq), settings: settings.into() }));
                }
            }
            _ => {}
        }
        seq
    }
}

fn time(row: &Row) -> Result<Option<Timestamp>, Mistake> {
    Ok(match (row.get("time_ms"), row.get("time")) {
        (Some(ms), _) => Some(Timestamp(ms.as_i64().ok_or("`time_ms` is not a whole number")?)),
        (None, Some(text)) => {
            let parsed = text.as_str().and_then(Timestamp::parse);
            Some(parsed.ok_or("`time` is not a time with its zone, such as \"2026-01-31T09:30:00Z\"")?)
        }
        (None, None) => None,
    })
}
