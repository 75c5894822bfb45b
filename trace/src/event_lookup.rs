//! Finding the event that a user names on the command line.

use std::collections::HashMap;

use rollbook_core::error::{Error, Result};

use crate::event::{Event, Record};
use crate::{Seq, Trace};

/// A shorter prefix of an event id could be mistaken for a number or a call id.
const MIN_PREFIX: usize = 4;
/// An id is never shortened to fewer characters than this.
pub(crate) const SHORT_ID: usize = 8;

impl Trace {
    /// The event that `query` names: a sequence number, `request:N`, `line:N`, a call id, or the start of an event id.
    /// `line:F:N` is a line of the session's file number F, counted from 1.
    ///
    /// # Errors
    /// If it names none, or several.
    pub fn locate(&self, query: &str) -> Result<&Record> {
        let session = self.session();
        let none = |reason: String| Error::NoSuchEvent { query: query.to_owned(), reason };
        if let Some(number) = query.strip_prefix("request:") {
            let request = number.parse().ok().and_then(|number| session.request(number));
            let reason = || format!("requests are numbered from 1, and the session has {}", session.inferences.len());
            return request.and_then(|request| self.record(request.id.0)).ok_or_else(|| none(reason()));
        }
        if let Some(line) = query.strip_prefix("line:") {
            let (file, line) = line.split_once(':').unwrap_or(("1", line));
            let file = file.parse::<u32>().ok().and_then(|file| file.checked_sub(1));
            let line = line.parse().ok();
            let named = file.zip(line).and_then(|place| self.events_by_line().remove(&place));
            let reason = if self.source_files().is_empty() {
                "a Rollbook log has no lines"
            } else {
                "no event comes from that line"
            };
            return named.and_then(|seq| self.record(seq)).ok_or_else(|| none(reason.into()));
        }
        let by_number = query.parse().ok().and_then(|seq| self.record(Seq(seq)));
        let by_call =
            || session.calls.values().find(|call| call.call_id == query).and_then(|call| self.record(call.id.0));
        if let Some(record) = by_number.or_else(by_call) {
            return Ok(record);
        }
        let prefixed = |record: &&Record| {
            query.len() >= MIN_PREFIX && record.id.is_some_and(|id| id.to_string().starts_with(query))
        };
        match self.records().iter().filter(prefixed).collect::<Vec<_>>().as_slice() {
            [record] => Ok(record),
            [] => {
                let last = self.records().last().map(|record| record.seq).unwrap_or_default();
                Err(none(format!(
                    "it is not a number from 1 to {last}, a call id, an event id, `request:N` or `line:N`"
                )))
            }
            several => Err(none(format!("{} event ids start that way; give more of it", several.len()))),
        }
    }

    /// The event that `line:N` names, for each file and line that has one. Files are counted from 0.
    pub fn events_by_line(&self) -> HashMap<(u32, u64), Seq> {
        // One line can give several events. A call's event is preferred, because it has the most owners to show.
        let is_call = |record: &&Record| matches!(record.event, Event::CallRequested { .. });
        let calls_last = self.records().iter().filter(|it| !is_call(it)).chain(self.records().iter().filter(is_call));
        calls_last.filter_map(|record| Some(((record.place?.file, record.place?.line), record.seq))).collect()
    }

    /// The shortest start of an event's id, of at least 8 digits, that names only that event.
    pub fn short_id(&self, record: &Record) -> Option<String> {
        let id = record.id?.to_string();
        let others = self.records().iter().filter(|other| other.seq != record.seq).filter_map(|other| other.id);
        Some(shortest_prefix(&id, others.map(|other| other.to_string())).to_owned())
    }
}

/// The shortest prefix of `id`, of at least 8 characters, that none of `others` shares.
pub(crate) fn shortest_prefix(id: &str, others: impl IntoIterator<Item = impl AsRef<str>>) -> &str {
    let shared = |other: &str| id.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count();
    let needed = others.into_iter().map(|other| shared(other.as_ref()) + 1).max().unwrap_or(0);
    &id[..id.ceil_char_boundary(needed.max(SHORT_ID))]
}
