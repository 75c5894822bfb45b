//! The sessions in a database, each as a file of its own. As in an archive, such a file's path leads into the
//! database: `opencode.db/ses_1.json`.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rollbook_core::Timestamp;
use rollbook_core::error::{IoContext, Result};
use rollbook_core::os;

use super::connection::{Database, with_suffix};
use super::rows::{self, Listed};
use crate::archive::Spool;
use crate::family::Member;
use crate::file::SourceFile;
use crate::form::{self, SQLITE_MAGIC};
use crate::lines::mentions;

/// How long a writer's lock is waited for.
const PATIENCE: Duration = Duration::from_secs(2);
/// How much of a database is searched for the names of OpenCode's tables.
const SEARCHED_BYTES: u64 = 256 << 10;
/// The most that a database may unpack to.
const MAX_UNPACKED_BYTES: u64 = 16 << 30;

/// The sessions in `file`, whose content has this `start`. There are none unless it is OpenCode's database.
///
/// # Errors
/// If it seems to be OpenCode's, and cannot be read. Another program's database is no concern of ours.
pub(super) fn sessions(file: &SourceFile, start: &[u8]) -> Result<Vec<Member>> {
    if !start.starts_with(SQLITE_MAGIC) {
        let damage = "the database is damaged: it does not start as SQLite's files do";
        return if has_usual_name(file) {
            Err(io::Error::other(damage)).doing("read", &file.path)
        } else {
            Ok(Vec::new())
        };
    }
    let is_likely = is_likely(file, start);
    let patience = if is_likely { PATIENCE } else { Duration::ZERO };
    let found =
        if file.is_on_disk() && file.is_plain() { in_place(file, start, patience) } else { from_copy(file, start) };
    Database::close();
    found.or_else(|error| if is_likely { Err(error) } else { Ok(Vec::new()) }).doing("read", &file.path)
}

/// Whether `file`, whose content has this `start`, seems to be OpenCode's database. It is not opened as one.
pub(super) fn is_likely(file: &SourceFile, start: &[u8]) -> bool {
    start.starts_with(SQLITE_MAGIC) && (has_usual_name(file) || names_its_tables(file))
}

/// The name is `opencode.db`, or has the channel of a preview after `opencode`.
fn has_usual_name(file: &SourceFile) -> bool {
    file.stem().starts_with("opencode") && file.plain_name().ends_with(".db")
}

fn names_its_tables(file: &SourceFile) -> bool {
    let mut start = Vec::new();
    let _ = file.content().and_then(|content| content.take(SEARCHED_BYTES).read_to_end(&mut start));
    ["session_share", "part_session_idx"].iter().any(|name| mentions(&start, name))
}

/// A database may be far larger than memory, so a session's rows are taken from it only when the session is read.
fn in_place(file: &SourceFile, header: &[u8], patience: Duration) -> io::Result<Vec<Member>> {
    let listed = Database::at(&file.path, header, patience)?.read(rows::sessions)?;
    let database = Arc::new(Database::at(&file.path, header, PATIENCE)?);
    let usual_bytes = file.stored_bytes() / listed.len().max(1) as u64;
    let member = |listed: Listed| {
        let database = database.clone();
        let id = listed.id.clone();
        let name = file_name(&id);
        let session = SourceFile::on_demand(file.path.join(&name), name, usual_bytes, move || export(&database, &id));
        member(session, listed)
    };
    Ok(listed.into_iter().map(member).collect())
}

/// SQLite reads only files, so a database from an archive or a stream is copied into a private folder. That is removed
/// at once, so all its sessions are read now.
fn from_copy(file: &SourceFile, header: &[u8]) -> io::Result<Vec<Member>> {
    let folder = os::private_temporary().tempdir()?;
    let path = folder.path().join("database");
    copy(file, &path)?;
    let name = file.plain_name().rsplit('/').next().unwrap_or_default();
    let extension = &file.name[file.plain_name().len()..];
    if let Some(log) =
        file.companion(&format!("{name}-wal{extension}")).or_else(|| file.companion(&format!("{name}-wal")))
    {
        copy(&log, &with_suffix(&path, "-wal"))?;
    }
    let database = Database::at(&path, header, Duration::ZERO)?;
    let mut spool = Spool::default();
    let member = |listed: Listed| {
        let content = spool.keep(export(&database, &listed.id)?.as_slice())?;
        let name = file_name(&listed.id);
        Ok(member(SourceFile::new(file.path.join(&name), name, content), listed))
    };
    database.read(rows::sessions)?.into_iter().map(member).collect()
}

fn copy(file: &SourceFile, path: &Path) -> io::Result<()> {
    let limit = form::unpack_limit(file.stored_bytes(), MAX_UNPACKED_BYTES);
    let content = file.form().content(&file.stored)?;
    let copied =
        io::copy(&mut content.take(limit + 1), &mut os::private_file().write(true).create_new(true).open(path)?)?;
    if copied > limit { Err(form::past_limit(limit, MAX_UNPACKED_BYTES)) } else { Ok(()) }
}

fn export(database: &Database, id: &str) -> io::Result<Vec<u8>> {
    let export = database.read(|connection| rows::export(connection, id))?;
    export.ok_or_else(|| io::Error::other("the session has been deleted from the database"))
}

/// An id may be anything, and must not lead elsewhere as part of a path.
fn file_name(id: &str) -> String {
    id.replace(|character: char| !character.is_ascii_alphanumeric() && character != '-', "_") + ".json"
}

fn member(file: SourceFile, Listed { id, parent, created_ms, updated_ms }: Listed) -> Member {
    let file = file.last_active_at(updated_ms.max(created_ms).map(Timestamp));
    Member { file: file.into(), id, parent, started: created_ms.map(Timestamp) }
}
