//! Writing one session's rows as the document that `opencode export` prints, with one message on each line.
//!
//! This is all that is ever taken from the database, which also holds accounts and credentials.

use std::ops::Range;

use rollbook_core::json::{Raw, quote};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row};

/// The columns of a session that hold text, each with its name in an export. Its link for sharing is left out.
const TEXT_COLUMNS: [(&str, &str); 9] = [
    ("id", "id"),
    ("slug", "slug"),
    ("project_id", "projectID"),
    ("directory", "directory"),
    ("path", "path"),
    ("parent_id", "parentID"),
    ("title", "title"),
    ("agent", "agent"),
    ("version", "version"),
];
/// The columns that hold JSON.
const JSON_COLUMNS: [&str; 3] = ["model", "permission", "revert"];

/// A table of messages in a newer layout, and the member of an export that lists the types of its rows.
pub(super) const NEWER_TABLE: &str = "session_message";

/// A row of the table of sessions.
pub(super) struct Listed {
    pub(super) id: String,
    pub(super) parent: Option<String>,
    pub(super) created_ms: Option<i64>,
    pub(super) updated_ms: Option<i64>,
}

/// Every session, or none if the database is not OpenCode's.
pub(super) fn sessions(database: &Connection) -> rusqlite::Result<Vec<Listed>> {
    for table in ["session", "message", "part"] {
        if !has_table(database, table)? {
            return Ok(Vec::new());
        }
    }
    let listed = |row: &Row<'_>| {
        let [created_ms, updated_ms] = ["time_created", "time_updated"].map(|column| row.get(column).ok());
        Ok(Listed { id: row.get("id")?, parent: row.get("parent_id")?, created_ms, updated_ms })
    };
    database.prepare("SELECT * FROM session")?.query_map([], listed)?.collect()
}

fn has_table(database: &Connection, name: &str) -> rusqlite::Result<bool> {
    database.prepare("SELECT 1 FROM sqlite_schema WHERE type = 'table' AND name = ?1")?.exists([name])
}

/// The export of the session `id`, or `None` if it has been deleted.
pub(super) fn export(database: &Connection, id: &str) -> rusqlite::Result<Option<Vec<u8>>> {
    let mut session = database.prepare("SELECT * FROM session WHERE id = ?1")?;
    let Some(info) = session.query([id])?.next()?.map(info) else { return Ok(None) };
    let parts = Parts::of(database, id)?;
    let mut messages =
        database.prepare("SELECT id, data FROM message WHERE session_id = ?1 ORDER BY time_created, id")?;
    let mut messages = messages.query([id])?;
    let mut document = Vec::with_capacity(parts.text.len() * 3 / 2);
    document.extend_from_slice(format!(r#"{{"info":{info},"messages":["#).as_bytes());
    let mut is_empty = true;
    let session_member = format!(r#""sessionID":{}"#, quote(id));
    while let Some(row) = messages.next()? {
        let message: String = row.get(0)?;
        document.extend_from_slice(if std::mem::take(&mut is_empty) { b"\n{\"info\":" } else { b",\n{\"info\":" });
        write_object(&mut document, &[r#""id":"#, &quote(&message), ",", &session_member], bytes(row, 1)?);
        document.extend_from_slice(br#","parts":["#);
        for (number, part) in parts.of_message(&message).enumerate() {
            document.extend((number > 0).then_some(b','));
            document.extend_from_slice(part);
        }
        document.extend_from_slice(b"]}");
    }
    document.extend_from_slice(b"\n]");
    if is_empty && has_table(database, NEWER_TABLE)? {
        let mut rows = database.prepare("SELECT type FROM session_message WHERE session_id = ?1")?;
        let types = rows.query_map([id], |row| Ok(quote(&row.get::<_, String>(0)?)))?.collect::<Result<Vec<_>, _>>()?;
        document.extend(
            types.first().map(|_| format!(r#","{NEWER_TABLE}":[{}]"#, types.join(","))).unwrap_or_default().bytes(),
        );
    }
    document.extend_from_slice(b"}\n");
    Ok(Some(document))
}

/// A session's row as JSON. Older versions lack some of the columns.
fn info(row: &Row<'_>) -> String {
    let text = |column: &str| row.get::<_, Option<String>>(column).ok().flatten();
    let texts = TEXT_COLUMNS.iter().filter_map(|(column, name)| Some(format!(r#""{name}":{}"#, quote(&text(column)?))));
    let json = |column: &&str| Some(format!(r#""{column}":{}"#, Raw::parse(text(column)?.as_bytes())?));
    let [created, updated] = ["time_created", "time_updated"].map(|column| row.get::<_, i64>(column).unwrap_or(0));
    let time = format!(r#""time":{{"created":{created},"updated":{updated}}}"#);
    let members: Vec<_> = texts.chain([time]).chain(JSON_COLUMNS.iter().filter_map(json)).collect();
    format!("{{{}}}", members.join(","))
}

/// The parts of one session's messages.
struct Parts {
    text: Vec<u8>,
    /// Each part's message, id and place in `text`, in that order.
    index: Vec<(String, String, Range<usize>)>,
}

impl Parts {
    /// They are sorted here, since SQLite would sort a long session in a temporary file.
    fn of(database: &Connection, session: &str) -> rusqlite::Result<Self> {
        let mut parts = Self { text: Vec::new(), index: Vec::new() };
        let mut rows = database.prepare("SELECT message_id, id, data FROM part WHERE session_id = ?1")?;
        let mut rows = rows.query([session])?;
        let quoted_session = quote(session);
        while let Some(row) = rows.next()? {
            let message: String = row.get(0)?;
            let id: String = row.get(1)?;
            let start = parts.text.len();
            let ids =
                [r#""id":"#, &quote(&id), r#","sessionID":"#, &quoted_session, r#","messageID":"#, &quote(&message)];
            write_object(&mut parts.text, &ids, bytes(row, 2)?);
            parts.index.push((message, id, start..parts.text.len()));
        }
        parts.index.sort_by(|a, b| (&a.0, &a.1).cmp(&(&b.0, &b.1)));
        Ok(parts)
    }

    fn of_message(&self, id: &str) -> impl Iterator<Item = &[u8]> {
        let first = self.index.partition_point(|(message, ..)| message.as_str() < id);
        let own = self.index[first..].iter().take_while(move |(message, ..)| message == id);
        own.map(|(.., place)| &self.text[place.clone()])
    }
}

fn bytes<'a>(row: &'a Row<'_>, column: usize) -> rusqlite::Result<&'a [u8]> {
    Ok(match row.get_ref(column)? {
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => bytes,
        _ => &[],
    })
}

/// Writes the object `data` with these members put first. Anything else stays invalid, for the reader to report.
fn write_object(out: &mut Vec<u8>, members: &[&str], data: &[u8]) {
    out.push(b'{');
    members.iter().for_each(|piece| out.extend_from_slice(piece.as_bytes()));
    match data.trim_ascii().strip_prefix(b"{").map(<[u8]>::trim_ascii_start) {
        Some(b"}") => out.push(b'}'),
        rest => {
            out.push(b',');
            out.extend_from_slice(rest.unwrap_or(b"}"));
        }
    }
}
