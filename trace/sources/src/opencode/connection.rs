//! Reading an SQLite database that another program may be writing, without writing anything in or beside it.
//!
//! Even for a reader, SQLite creates the `-wal` and `-shm` files of a database in WAL mode, and writes to the second. So
//! how the database is opened depends on which of them are there.
//!
//! | Beside it | Because | It is read |
//! | --- | --- | --- |
//! | Both, or it is not in WAL mode | Its program runs, or was killed | Under SQLite's locks, with the `-shm` file opened read-only |
//! | No `-wal` | Its program has closed it | As immutable |
//! | A `-wal` and no `-shm` | It is a copy | With no locks, and the log's index in memory |
//!
//! With no locks the program could start writing meanwhile, so such a reading counts only if no file changed during it.

use std::cell::RefCell;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rollbook_core::os::{self, RealPath};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};

/// How often a reading is repeated because the files changed during it.
const ATTEMPTS: usize = 5;

thread_local! {
    /// Opening a database costs more than reading a short session, so each thread keeps its latest connection.
    static LATEST: RefCell<Option<(Files, Connection)>> = const { RefCell::new(None) };
}

/// A database on this machine.
pub(super) struct Database {
    /// It has no link in it, since SQLite looks for the other files beside a link's target.
    path: PathBuf,
    uses_wal: bool,
    /// How long to wait for a lock that a writer holds.
    patience: Duration,
}

/// The state of a database's files at one moment.
#[derive(Clone, PartialEq)]
struct Files {
    database: Stamp,
    wal: Option<Stamp>,
    shm: Option<(u64, u64)>,
}

/// A file's identity, size and time of its last change.
type Stamp = ((u64, u64), u64, (i64, i64));

impl Database {
    /// `header` is the start of the file.
    pub(super) fn at(path: &Path, header: &[u8], patience: Duration) -> io::Result<Self> {
        // The format's versions for writing and for reading are 2 in WAL mode.
        Ok(Self { path: path.real_path()?, uses_wal: header.get(19) == Some(&2), patience })
    }

    /// What `read` gives for one state of the database.
    pub(super) fn read<T>(&self, read: impl Fn(&Connection) -> rusqlite::Result<T>) -> io::Result<T> {
        for _ in 0..ATTEMPTS {
            let files = self.files()?;
            let latest = LATEST.take().filter(|(known, _)| *known == files).map(|(_, connection)| connection);
            let result = latest.map_or_else(|| self.open(&files), Ok).and_then(|mut connection| {
                let value = read(&*connection.transaction()?)?;
                Ok((value, connection))
            });
            let is_settled = (result.is_ok() && self.has_locks(&files)) || self.files()? == files;
            if is_settled {
                let (value, connection) = result.map_err(explain)?;
                LATEST.set(Some((files, connection)));
                return Ok(value);
            }
        }
        Err(io::Error::other("the database kept changing while it was read; try again"))
    }

    /// Closes this thread's connection. Closing any other descriptor of its file would take away its locks.
    pub(super) fn close() {
        LATEST.take();
    }

    fn files(&self) -> io::Result<Files> {
        let stamp = |suffix| {
            let path = with_suffix(&self.path, suffix);
            let file = path.metadata()?;
            io::Result::Ok((os::identity(&path, &file)?, file.len(), os::modified_at(&file)))
        };
        let shm = stamp("-shm").ok().map(|(identity, ..)| identity);
        Ok(Files { database: stamp("")?, wal: stamp("-wal").ok(), shm })
    }

    fn has_locks(&self, files: &Files) -> bool {
        if files.wal.is_some() { files.shm.is_some() } else { !self.uses_wal }
    }

    fn open(&self, files: &Files) -> rusqlite::Result<Connection> {
        if self.has_locks(files) {
            return self.connect("readonly_shm=1");
        }
        if files.wal.is_none() {
            return self.connect("immutable=1");
        }
        // A program that locks the whole database has no `-shm` file either. Only asking for a lock tells, and on
        // Windows that would create the file.
        if cfg!(unix)
            && let Err(error) = self.connect("readonly_shm=1")?.pragma_query(None, "schema_version", |_| Ok(()))
            && error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
        {
            return Err(error);
        }
        let connection = self.connect(if cfg!(unix) { "vfs=unix-none" } else { "vfs=win32-none" })?;
        connection.pragma_update(None, "locking_mode", "exclusive")?;
        Ok(connection)
    }

    fn connect(&self, parameters: &str) -> rusqlite::Result<Connection> {
        let path = percent_encode(self.path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(format!("file:{path}?{parameters}"), flags)?;
        connection.busy_timeout(self.patience)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        // The file may be a stranger's, whose schema must not run anything.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false)?;
        Ok(connection)
    }
}

pub(super) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn explain(error: rusqlite::Error) -> io::Error {
    io::Error::other(match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
            "another program has locked the database; try again when it has finished".into()
        }
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
            format!("the database is damaged ({error}); `sqlite3 COPY .recover` can save what is left of a copy")
        }
        Some(ErrorCode::ReadOnly) => "the database was left in the middle of a change; start OpenCode once".into(),
        _ => format!("the database is not as OpenCode 1 keeps it: {error}"),
    })
}
