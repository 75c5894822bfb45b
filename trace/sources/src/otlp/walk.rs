//! Going through the spans and log records of OTLP documents, without holding a whole document.

use rollbook_core::json;

use super::span::ids;
use crate::dataset::{Piece, Splitter};
use crate::lines::mentions;

/// The list in a document, the list in each of its resources, and the list in each of their scopes. Exporters and
/// backends have had several names for each.
const LISTS: [&[&str]; 3] = [
    &["resourceSpans", "resource_spans", "batches", "resourceLogs", "resource_logs"],
    &["scopeSpans", "scope_spans", "instrumentationLibrarySpans", "scopeLogs", "scope_logs"],
    &["spans", "logRecords", "log_records"],
];

const SPAN_IDS: [&str; 2] = ["\"spanId\"", "\"span_id\""];
/// A span has one of these, and a log record has none.
const START_TIMES: [&str; 2] = ["\"startTimeUnixNano\"", "\"start_time_unix_nano\""];

/// A span or a log record.
pub(super) struct Record<'a> {
    pub(super) piece: Piece,
    pub(super) json: &'a [u8],
    pub(super) is_log: bool,
    /// The JSON of its resource and of its scope.
    pub(super) origin: &'a [String; 2],
}

/// Whether a document starts at the start of some line of `text`.
pub(super) fn has_document(text: &[u8]) -> bool {
    let text = json::without_bom(text);
    let is_first_key = |at: usize| {
        let before = text[..at].trim_ascii_end().strip_suffix(b"{");
        before.is_some_and(|before| before.trim_ascii_start().is_empty() || before.ends_with(b"\n"))
    };
    let starts = |key: &[u8]| memchr::memmem::find_iter(text, key).any(is_first_key);
    let is_named = |at: usize| {
        [&b"Spans\""[..], b"_spans\"", b"Logs\"", b"_logs\"", b"Metrics\""]
            .iter()
            .any(|end| text[at..].starts_with(end))
    };
    const START: &[u8] = b"\"resource";
    memchr::memmem::find_iter(text, START).any(|at| is_first_key(at) && is_named(at + START.len()))
        || (mentions(text, "\"spans\"") && starts(b"\"batches\""))
}

/// Shows `visit` each record, which may say what is wrong with it, and shows `fault` each fault with its line.
pub(super) fn records(
    splitter: &mut Splitter<'_>,
    visit: &mut dyn FnMut(Record<'_>) -> Result<(), String>,
    fault: &mut dyn FnMut(u64, String),
) {
    let mut walk = Walk { splitter, visit, fault, origin: Default::default(), is_after_fault: false };
    while walk.splitter.peek().is_some() {
        if walk.splitter.take(b'[') || walk.splitter.take(b']') {
            continue;
        }
        let line = walk.splitter.line();
        walk.is_after_fault = false;
        if walk.object(0).is_none() {
            let is_reported = walk.is_after_fault;
            let reason = match walk.salvage() {
                true => "the document that starts here is damaged; of the rest of it, only whole spans were read",
                false => "the document that starts here is damaged, and the rest of it was not read",
            };
            if !is_reported {
                (walk.fault)(line, reason.into());
            }
            while walk.splitter.peek().is_some() && !walk.is_at_document() {
                walk.splitter.skip_line();
            }
        }
    }
}

/// A link has the ids of a span too, but no time.
fn is_record(object: &json::Object<'_>) -> bool {
    let is_time = |key: &str| key.ends_with("UnixNano") || key.ends_with("_unix_nano");
    ids(object).is_some() && object.members().any(|(key, _)| is_time(key))
}

/// Whether `text` has the time of a span or a log record. An attribute may have the name of a span's id.
fn has_record(text: &[u8]) -> bool {
    mentions(text, "UnixNano\"") || mentions(text, "_unix_nano\"")
}

struct Walk<'a, 'b> {
    splitter: &'a mut Splitter<'b>,
    visit: &'a mut dyn FnMut(Record<'_>) -> Result<(), String>,
    fault: &'a mut dyn FnMut(u64, String),
    origin: [String; 2],
    /// Whether the latest record was reported as damaged.
    is_after_fault: bool,
}

impl Walk<'_, '_> {
    fn is_at_document(&mut self) -> bool {
        self.splitter.at_margin().is_some_and(|next| {
            next.starts_with(b"{") && has_document(next.split(|it| *it == b':').next().unwrap_or_default())
        })
    }

    /// Visits the whole records on the rest of the line, whose resources are not known. Says whether there were any.
    fn salvage(&mut self) -> bool {
        self.origin.fill("{}".into());
        let mut found = false;
        while !self.is_at_document() && self.splitter.skip_to_record(&is_record) {
            let Some((piece, json)) = self.splitter.value() else { break };
            let is_log = !START_TIMES.iter().any(|name| mentions(json, name));
            found |= (self.visit)(Record { piece, json, is_log, origin: &self.origin }).is_ok();
        }
        found
    }

    /// Goes through a document, a resource or a scope. `None` if it is damaged.
    fn object(&mut self, level: usize) -> Option<()> {
        self.splitter.take(b'{').then_some(())?;
        self.origin.iter_mut().skip(level.saturating_sub(1)).for_each(|json| *json = "{}".into());
        while !self.splitter.take(b'}') {
            let key = self.splitter.key()?;
            if LISTS[level].contains(&key.as_str()) && self.splitter.take(b'[') {
                self.list(level, key.starts_with("log"))?;
                continue;
            }
            (!self.is_at_document()).then_some(())?;
            let (_, value) = self.splitter.value()?;
            // A lost bracket or a misspelt name makes spans part of a value that is passed over. Metrics may name spans.
            if SPAN_IDS.iter().any(|name| mentions(value, name)) && !key.contains("etrics") && has_record(value) {
                self.is_after_fault = false;
                self.splitter.unread_value();
                return None;
            }
            if level > 0 && matches!(key.as_str(), "resource" | "scope") && json::Object::parse(value).is_some() {
                self.origin[level - 1] = String::from_utf8_lossy(&json::compact(value)).into_owned();
            }
        }
        Some(())
    }

    fn list(&mut self, level: usize, is_log: bool) -> Option<()> {
        while !self.splitter.take(b']') {
            (!self.is_at_document()).then_some(())?;
            if level + 1 < LISTS.len() {
                self.object(level + 1)?;
                continue;
            }
            let (piece, json) = self.splitter.value()?;
            let seen = (self.visit)(Record { piece, json, is_log, origin: &self.origin });
            self.is_after_fault = seen.is_err();
            if let Err(reason) = seen {
                let what = if is_log { "log record" } else { "span" };
                (self.fault)(piece.line, format!("a {what} {reason}, and was not read"));
                // The next whole record may be of another resource, whose attributes are then not known.
                if mentions(self.splitter.skip_damage(&is_record), "\"resource\"") {
                    self.origin.fill("{}".into());
                }
            }
        }
        Some(())
    }
}
