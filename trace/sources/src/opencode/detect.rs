//! Recognising OpenCode's database, and what `opencode export` prints.

use std::collections::HashMap;
use std::path::PathBuf;

use rollbook_core::Timestamp;
use rollbook_core::error::Result;
use rollbook_core::json::{self, Cursor, Object};

use super::connection::with_suffix;
use super::database;
use crate::copies::SkippedCopies;
use crate::detect::{Candidate, Detect, SessionFiles};
use crate::document;
use crate::family::{self, Member};
use crate::file::SourceFile;
use crate::form::SQLITE_MAGIC;
use crate::home::{Homes, SessionFolder};
use crate::lines::mentions;
use crate::tie::Tie;

/// The start of an export has one of these, beside `"info"`.
const SIGNS: [&str; 4] = ["\"parts\"", "\"ses_", "\"projectID\"", "\"sessionID\""];

/// Ties together the databases whose sessions are not known, and all that may be copies of those sessions.
const UNREAD_DATABASE: &str = "a database of OpenCode";

/// The folder of its databases and its logins.
pub(super) fn data_folder(homes: &Homes) -> PathBuf {
    homes.folder("XDG_DATA_HOME", ".local/share").join("opencode")
}

/// `OPENCODE_DB` names the one database in use. Without it, each release channel has its own.
pub(super) fn session_folders(homes: &Homes) -> Vec<SessionFolder> {
    let usual = SessionFolder {
        path: data_folder(homes),
        enters: |_, _| false,
        opens: |_, name| name.starts_with("opencode") && name.ends_with(".db"),
        holds_databases: true,
    };
    vec![match (homes.variable)("OPENCODE_DB") {
        Some(file) => SessionFolder { path: usual.path.join(file), opens: |depth, _| depth == 0, ..usual },
        None => usual,
    }]
}

pub(super) enum Head {
    Export(Info),
    Database(Vec<Member>),
}

/// What an export says of its session.
#[derive(Default)]
pub(super) struct Info {
    pub(super) id: String,
    parent: Option<String>,
    pub(super) created: Option<Timestamp>,
    pub(super) title: Option<String>,
    pub(super) cwd: Option<String>,
    pub(super) version: String,
    /// The first message that an undo has taken back.
    pub(super) undone_from: Option<String>,
}

impl Info {
    /// The ids alone, from the `start` of an export.
    fn at_start(start: &[u8]) -> Option<Self> {
        let text = |key| {
            let mut cursor = Cursor::new(start);
            cursor.enter("info")?;
            cursor.enter(key)?;
            json::string(cursor.value()?).map(String::from)
        };
        Some(Self { id: text("id")?, parent: text("parentID"), ..Self::default() })
    }

    /// `None` unless `text` is an export, up to its list of messages at least.
    pub(super) fn of(text: &[u8]) -> Option<Self> {
        let info = Object::of(document::member(text, "info")?)?;
        Cursor::new(text).enter("messages")?;
        Some(Self {
            id: info.string("id")?,
            parent: info.string("parentID"),
            created: info.object("time").number("created").map(Timestamp),
            title: info.string("title"),
            cwd: info.string("directory"),
            version: info.string("version").unwrap_or_default(),
            undone_from: info.object("revert").string("messageID"),
        })
    }
}

impl Detect for Head {
    fn recognise(file: &SourceFile, start: &[u8]) -> Result<Option<Self>> {
        let sessions = database::sessions(file, start)?;
        if !sessions.is_empty() {
            return Ok(Some(Self::Database(sessions)));
        }
        if !SIGNS.iter().any(|sign| mentions(start, sign)) || Cursor::new(start).enter("info").is_none() {
            return Ok(None);
        }
        // After an undo, `info` holds a diff of any length.
        let is_long = document::member(start, "info").is_none() || Cursor::new(start).enter("messages").is_none();
        Ok(if is_long { Info::of(document::load(file)?.as_bytes()) } else { Info::of(start) }.map(Self::Export))
    }

    fn ties(file: &SourceFile, start: &[u8], may_read_whole: bool) -> Result<Vec<Tie>> {
        let mut ties = Vec::new();
        if !(may_read_whole && file.is_on_disk()) && database::is_likely(file, start) {
            ties.push(Tie::Name(UNREAD_DATABASE.into()));
            let extension = &file.name[file.plain_name().len()..];
            let plain = if extension.is_empty() { file.path.clone() } else { file.path.with_extension("") };
            ties.extend(["", extension].map(|extension| Tie::Opens(with_suffix(&plain, &format!("-wal{extension}")))));
            return Ok(ties);
        }
        if start.starts_with(SQLITE_MAGIC) && !file.is_on_disk() {
            return Ok(ties);
        }
        // Recognising a long export would read all of it, and its ids come first.
        let head = match may_read_whole || Cursor::new(start).enter("info").is_none() {
            true => Self::recognise(file, start)?,
            false => Info::at_start(start).map(Self::Export),
        };
        match head {
            Some(Self::Export(info)) => ties = Tie::names([Some(info.id), info.parent]),
            Some(Self::Database(sessions)) => {
                ties = Tie::names(sessions.into_iter().flat_map(|it| [Some(it.id), it.parent]))
            }
            None => return Ok(ties),
        }
        ties.push(Tie::Follows(UNREAD_DATABASE));
        Ok(ties)
    }

    fn group(candidates: Vec<Candidate<Self>>, skipped_copies: &mut SkippedCopies) -> Vec<SessionFiles> {
        let mut members = Vec::new();
        let mut exports = Vec::new();
        for Candidate { file, head, .. } in candidates {
            match head {
                Self::Export(Info { id, parent, created, .. }) => {
                    exports.push(Member { file, id, parent, started: created })
                }
                Self::Database(sessions) => members.extend(sessions),
            }
        }
        let stored: HashMap<_, _> = members.iter().map(|member| (&member.id, &member.file)).collect();
        exports.retain(|export| stored.get(&export.id).is_none_or(|stored| !has_all_messages(stored, &export.file)));
        members.append(&mut exports);
        family::group(members, skipped_copies)
    }
}

/// Whether the session `stored` in a database has every message of its `export`. Their bytes never agree, since OpenCode
/// orders the members in its own way.
fn has_all_messages(stored: &SourceFile, export: &SourceFile) -> bool {
    let ids = |file: &SourceFile| {
        let made = file.made().ok()?;
        let text = document::load(made.as_ref().unwrap_or(file)).ok()?;
        let messages = json::objects(document::member(text.as_bytes(), "messages")?);
        messages.map(|(_, message)| message.object("info").string("id")).collect::<Option<Vec<_>>>()
    };
    ids(stored).zip(ids(export)).is_some_and(|(stored, exported)| stored.starts_with(&exported))
}
