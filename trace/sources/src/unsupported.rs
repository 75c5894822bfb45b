//! Files that hold an agent's work in a format that is not read. They are named, so that none is passed over, and so
//! that none is taken for the format that it resembles.

use std::io::Read;
use std::path::Path;

use rollbook_core::error::{IoContext, Result};
use rollbook_core::json::{self, Object, TokenKind};

use crate::file::SourceFile;
use crate::form::Compression;
use crate::lines::{self, mentions};

/// A format is recognised within this many records.
const SNIFF_RECORDS: u64 = 4;
/// How much of a file that nothing has recognised is searched for signs of a session.
const SEARCHED_BYTES: u64 = 256 << 10;
/// The names of sessions, and of the archives that may hold them, have one of these.
const EXTENSIONS: [&str; 14] = [
    ".json",
    ".ndjson",
    ".rollbook",
    ".yaml",
    ".yml",
    ".eval",
    ".parquet",
    ".zip",
    ".tar",
    ".tgz",
    ".txz",
    ".tbz",
    ".7z",
    ".rar",
];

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
    ("the stream of events of an agent other than Claude Code", &["\"subtype\"", "\"init\"", "\"session_id\""]),
    ("a trajectory of OpenHands", &["\"action\"", "\"observation\"", "\"source\"", "\"agent\""]),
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

/// Whether the name of a file suggests that it is a session, or an archive of them.
pub fn may_hold_sessions(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    // macOS puts a file of attributes beside each file that it packs or copies to another system.
    !name.starts_with("._") && EXTENSIONS.iter().any(|extension| name.contains(extension))
}

pub(crate) fn starts_as_json(text: &[u8]) -> bool {
    matches!(json::without_bom(text).trim_ascii_start(), [b'{' | b'[', ..])
}

/// What a `file` that no importer has recognised is, if it may hold a session all the same.
pub(crate) fn unrecognised(file: &SourceFile, start: &[u8]) -> Result<Option<String>> {
    let name = file.plain_name().rsplit('/').next().unwrap_or_default().to_ascii_lowercase();
    let is_likely = may_hold_sessions(&file.path);
    if let Some(reason) = by_first_bytes(is_likely, start) {
        return Ok(Some(reason));
    }
    if !is_likely && !starts_as_json(start) {
        return Ok(None);
    }
    let mut text = Vec::new();
    file.content().and_then(|content| content.take(SEARCHED_BYTES).read_to_end(&mut text)).doing("read", &file.path)?;
    let is_lines = [".jsonl", ".ndjson", ".rollbook"].iter().any(|extension| name.ends_with(extension));
    if (starts_as_json(start) || name.contains(".json"))
        && let Some(reason) = described_json(&text, is_lines || file.form().has_records())
    {
        return Ok(Some(reason));
    }
    let lacks_records = is_likely
        && is_lines
        && !start.trim_ascii().is_empty()
        && !any_first_record(file, |it| it.members().next().is_some())?;
    Ok(lacks_records.then(|| "it is named as sessions are, but none of its first lines is a JSON record".into()))
}

fn by_first_bytes(is_likely: bool, start: &[u8]) -> Option<String> {
    if start.trim_ascii_start().starts_with(b"# aider chat started at") {
        return Some(not_read("a history of Aider"));
    }
    if start.starts_with(b"version https://git-lfs") {
        return is_likely.then(|| "it is a pointer of Git LFS; `git lfs pull` fetches the file".into());
    }
    let packing = BY_MAGIC.iter().find(|(_, magic)| start.starts_with(magic)).map(|(what, _)| *what);
    let packing = packing.or(Compression::of(start).map(|_| "compressed twice"));
    packing.filter(|_| is_likely).map(|what| format!("it is {what}; unpack it first"))
}

fn described_json(start: &[u8], has_records: bool) -> Option<String> {
    let has_all = |words: &[&str]| words.iter().all(|word| mentions(start, word));
    if has_all(&["\"step_id\"", "\"source\"", "\"steps\""]) {
        return Some("it looks like an ATIF trajectory, but is not one JSON object with an `agent` and `steps`".into());
    }
    let known = BY_WORDS.iter().find(|(_, words)| has_all(words)).map(|(what, _)| *what);
    known.or(is_conversation(start, has_records).then_some("a conversation in an unknown format")).map(not_read)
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
