//! Files that hold an agent's work in a format that is not read. They are named, so that none is passed over, and so
//! that none is taken for the format that it resembles.

use rollbook_core::error::Result;
use rollbook_core::json::{self, Object, TokenKind};

use crate::file::SourceFile;
use crate::lines::{self, mentions};

/// A format is recognised within this many records.
const SNIFF_RECORDS: u64 = 4;

/// A format whose first records tell it from the others.
struct Format {
    what: &'static str,
    /// The start of such a file has one of these.
    signs: &'static [&'static str],
    has_record: fn(&Object<'_>) -> bool,
}

/// These would otherwise be read as Claude Code's or pi's.
const LOOK_ALIKES: &[Format] = &[
    Format {
        what: "a session of Qwen Code",
        signs: &["\"parts\"", "\"systemPayload\""],
        has_record: |record| {
            let has_parts = record.object("message").get("parts").or(record.get("systemPayload")).is_some();
            has_parts && record.get("sessionId").and(record.get("uuid")).is_some()
        },
    },
    Format {
        what: "a session of iFlow CLI",
        signs: &["\"session-"],
        has_record: |record| {
            let id = record.str("sessionId").filter(|_| record.get("uuid").is_some()).unwrap_or_default();
            id.strip_prefix("session-").is_some_and(|id| uuid::Uuid::try_parse(id).is_ok())
        },
    },
    Format {
        what: "a session of Factory's Droid",
        signs: &["\"session_start\""],
        has_record: |record| record.str("type").is_some_and(|kind| kind == "session_start"),
    },
];

/// What a JSON file is if its start has all of these keys or values.
const BY_WORDS: &[(&str, &[&str])] = &[
    ("a session of Gemini CLI", &["\"sessionId\"", "\"projectHash\""]),
    ("a session of Copilot CLI", &["\"session.start\"", "\"sessionId\""]),
    ("a session of OpenCode", &["\"info\"", "\"ses_", "\"messages\""]),
    ("the output of `claude --output-format stream-json`", &["\"subtype\"", "\"init\"", "\"session_id\""]),
    ("the output of `codex exec --json` or `rollbook run --json`", &["\"thread.started\"", "\"thread_id\""]),
    ("a trace in OTLP", &["\"resourceSpans\"", "\"gen_ai."]),
    ("a trace in OTLP", &["\"resourceSpans\"", "\"openinference."]),
];

/// What a file is if it starts with these bytes.
const BY_MAGIC: &[(&str, &[u8])] = &[
    ("compressed with xz", b"\xFD7zXZ\0"),
    ("compressed with bzip2", b"BZh"),
    ("a 7-Zip archive", b"7z\xBC\xAF\x27\x1C"),
    ("a RAR archive", b"Rar!\x1A\x07"),
];

/// What `file` is, if it resembles a format that is read and is another. `start` is [`SourceFile::start`].
pub(crate) fn look_alike(file: &SourceFile, start: &[u8]) -> Result<Option<String>> {
    for format in LOOK_ALIKES.iter().filter(|format| format.signs.iter().any(|sign| mentions(start, sign))) {
        if any_first_record(file, format.has_record)? {
            return Ok(Some(not_read(format.what)));
        }
    }
    Ok(None)
}

/// What a `file` that no importer has recognised is, if it may hold a session all the same.
pub(crate) fn unrecognised(file: &SourceFile, start: &[u8]) -> Result<Option<String>> {
    let name = file.plain_name().rsplit('/').next().unwrap_or_default().to_ascii_lowercase();
    let is_json = matches!(json::without_bom(start).trim_ascii_start(), [b'{' | b'[', ..]) || name.contains(".json");
    if let Some((what, _)) = BY_MAGIC.iter().find(|(_, magic)| start.starts_with(magic)) {
        let may_hold_sessions = is_json || [".rollbook", ".tar", ".7z", ".rar"].iter().any(|it| name.contains(it));
        return Ok(may_hold_sessions.then(|| format!("it is {what}; unpack it first")));
    }
    if start.starts_with(b"SQLite format 3\0") {
        return Ok(name.starts_with("opencode").then(|| not_read("OpenCode's database")));
    }
    if let Some(reason) =
        is_json.then(|| described_json(start, name.ends_with(".jsonl") || file.form().has_records())).flatten()
    {
        return Ok(Some(reason));
    }
    // macOS puts a file of attributes beside each file that it packs or copies to another system.
    if name.starts_with("._") || ![".jsonl", ".ndjson", ".rollbook"].iter().any(|it| name.ends_with(it)) {
        return Ok(None);
    }
    if start.starts_with(b"version https://git-lfs") {
        return Ok(Some("it is a pointer of Git LFS; `git lfs pull` fetches the file".into()));
    }
    let has_records = start.trim_ascii().is_empty() || any_first_record(file, |it| it.members().next().is_some())?;
    Ok((!has_records).then(|| "it is named as sessions are, but none of its first lines is a JSON record".into()))
}

fn described_json(start: &[u8], has_records: bool) -> Option<String> {
    let has_all = |words: &[&str]| words.iter().all(|word| mentions(start, word));
    if has_all(&["\"step_id\"", "\"source\"", "\"steps\""]) {
        return Some("it looks like an ATIF trajectory, but is not one JSON object with an `agent` and `steps`".into());
    }
    let known = BY_WORDS.iter().find(|(_, words)| has_all(words)).map(|(what, _)| *what);
    known.or(is_conversation(start, has_records).then_some("a conversation in an unknown format")).map(not_read)
}

/// The id of the session that a stream of events with this `start` tells of.
pub(crate) fn streamed_session(start: &[u8]) -> Option<String> {
    let tokens: Vec<_> = json::tokens(start).map(|(_, place)| &start[place]).collect();
    let id = tokens.windows(2).find(|pair| matches!(pair[0], b"thread_id" | b"session_id"))?[1];
    // Only a random id is sure to be that of one session.
    uuid::Uuid::try_parse_ascii(id).ok().map(|_| String::from_utf8_lossy(id).into_owned())
}

fn not_read(what: &str) -> String {
    format!("it is {what}, which Rollbook does not read")
}

fn any_first_record(file: &SourceFile, test: fn(&Object<'_>) -> bool) -> Result<bool> {
    let mut found = false;
    lines::first_records(file, |number, record| {
        found = test(&record);
        !found && number < SNIFF_RECORDS
    })?;
    Ok(found)
}

/// Whether `start` has something that a user said. One request to a model, or one response, is no session.
fn is_conversation(start: &[u8], has_records: bool) -> bool {
    let tokens: Vec<_> = json::tokens(start).map(|(kind, place)| (kind, &start[place])).collect();
    let has_key = |key: &[u8]| tokens.contains(&(TokenKind::Key, key));
    let is_role = |pair: &[(TokenKind, &[u8])]| {
        matches!(pair, [(TokenKind::Key, b"role"), (TokenKind::String, b"user" | b"system")])
    };
    let has_messages = tokens.windows(2).any(is_role) && (has_key(b"content") || has_key(b"parts"));
    let mut depth = 0;
    let names_its_model = tokens.iter().any(|(kind, text)| {
        depth += i32::from(matches!(kind, TokenKind::OpenObject | TokenKind::OpenArray));
        depth -= i32::from(*kind == TokenKind::Close);
        depth == 1 && (*kind, *text) == (TokenKind::Key, b"model")
    });
    has_messages && (has_records || (has_key(b"messages") && !names_its_model))
}
