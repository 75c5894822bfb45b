//! Writing one session's rows as the document that `opencode export` prints, with one message on each line.
//!
//! This is all that is ever taken from the database, which also holds accounts and credentials.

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
    let mut document = format!(r#"{{"info":{info},"messages":["#).into_bytes();
    let is_empty = write_messages(&mut document, database, id)? == 0;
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

/// Writes each message of the session `id` with its parts, and says how many there are.
fn write_messages(document: &mut Vec<u8>, database: &Connection, id: &str) -> rusqlite::Result<usize> {
    // With the rowid in the order and the `+`, OpenCode's indexes give this order. SQLite would otherwise sort a long
    // session in a temporary file.
    let mut rows = database.prepare(
        "SELECT m.rowid, m.id, m.data, p.id, p.data FROM message m \
         LEFT JOIN part p ON p.message_id = m.id AND +p.session_id = ?1 \
         WHERE m.session_id = ?1 ORDER BY m.time_created, m.id, m.rowid, p.id",
    )?;
    let mut rows = rows.query([id])?;
    let session_member = format!(r#","sessionID":{}"#, quote(id));
    let mut count = 0;
    let mut open_row = None;
    let mut message_id = String::new();
    while let Some(row) = rows.next()? {
        let row_id: i64 = row.get(0)?;
        if open_row.replace(row_id) == Some(row_id) {
            document.push(b',');
        } else {
            document.extend_from_slice(if count == 0 { b"\n{\"info\":" } else { b"]},\n{\"info\":" });
            count += 1;
            message_id = quote(row.get_ref(1)?.as_str()?);
            write_object(document, &[r#""id":"#, &message_id, &session_member], bytes(row, 2)?);
            document.extend_from_slice(br#","parts":["#);
        }
        if let Some(part_id) = row.get_ref(3)?.as_str_or_null()? {
            let ids = [r#""id":"#, &quote(part_id), &session_member, r#","messageID":"#, &message_id];
            write_object(document, &ids, bytes(row, 4)?);
        }
    }
    if count > 0 {
        document.extend_from_slice(b"]}");
    }
    Ok(count)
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
