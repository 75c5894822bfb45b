//! A store: a folder of sessions that only its owner can read.
//!
//! `sessions/<id>.log` is the only record of a session. `blobs/` holds content that sessions share, and `catalog/` is a cache for
//! listing, which may be deleted at any time. Naming a session or reading one writes nothing.

mod catalog;
mod collect;
mod fork;
mod import;
mod journal;
mod list;
mod merge;
mod summary;
mod temporary;

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub use self::collect::Freed;
pub use self::import::{Imported, Importer};
pub use self::summary::Summary;
pub use self::temporary::{RemovedFolder, TemporaryFolder};
use rollbook_core::error::{Error, IoContext, Result};
use rollbook_core::files;
use rollbook_core::log::Log;
use rollbook_core::os::{self, RealPath};

use crate::event_lookup::{SHORT_ID, shortest_prefix};
use crate::{Digest, Prices, Seq, Source, Trace};

/// The extension of the file, beside an imported log, that holds the number of its last imported event.
const IMPORT_MARK: &str = "imported";
/// The extension of the empty file, beside a log, that says that the session is a rerun.
const RERUN_MARK: &str = "rerun";
/// The folder of links to the sessions' temporary pages and checkouts.
const TEMPORARY: &str = "temporary";

/// A folder of sessions. It is created when the first one is written.
#[derive(Debug, Clone)]
pub struct Store {
    home: PathBuf,
    /// What a listing prices sessions with, if it does.
    prices: Option<Prices>,
}

impl Store {
    /// The store in the folder `home`.
    pub fn new(home: impl Into<PathBuf>) -> Self {
        Self { home: home.into(), prices: None }
    }

    /// The same store, whose [listing](Store::list) has each session's cost.
    #[must_use]
    pub fn with_prices(self, prices: Prices) -> Self {
        Self { prices: Some(prices), ..self }
    }

    /// Its folder.
    pub fn home(&self) -> &Path {
        &self.home
    }

    fn folder(&self) -> PathBuf {
        self.home.join("sessions")
    }

    fn catalog_folder(&self) -> PathBuf {
        self.home.join("catalog")
    }

    /// The folder that remembers Rollbook's outputs on file systems without extended attributes.
    pub(crate) fn output_marks(&self) -> PathBuf {
        self.home.join("outputs")
    }

    /// Whether `resolved`, a path with no link in it, is in a folder that only the store writes, or is among the
    /// settings beside them.
    pub(crate) fn holds(&self, resolved: &Path) -> bool {
        const SETTINGS: [&str; 3] = ["config.toml", "trusted.toml", "rules"];
        let blobs = rollbook_core::log::Shared::of_store(&self.home).folder().to_owned();
        let folders =
            [self.folder(), blobs, self.catalog_folder(), self.home.join(TEMPORARY), self.home.join("private")];
        let is_setting = |home: PathBuf| SETTINGS.iter().any(|name| resolved.starts_with(home.join(name)));
        folders.iter().any(|folder| folder.real_path().is_ok_and(|folder| resolved.starts_with(folder)))
            || self.home.real_path().is_ok_and(is_setting)
    }

    /// An id comes from a file that anyone may have written, so an id that is not a plain name is replaced by its hash.
    fn name(id: &str) -> String {
        if is_plain(id) { id.to_owned() } else { format!("{:.32}", Digest::of(id.as_bytes())) }
    }

    fn path(&self, id: &str) -> PathBuf {
        self.folder().join(Self::name(id) + ".log")
    }

    /// Starts the log of a new session.
    ///
    /// # Errors
    /// If the store cannot be written, or has this id already.
    pub fn create(&self, id: &str) -> Result<Log> {
        files::create_folder(&self.folder())?;
        Ok(self.create_in_journal(id)?.sharing())
    }

    /// Becomes the writer of a session, and reads it. A torn tail is saved beside the log and cut off.
    ///
    /// # Errors
    /// If another process is writing it, or its log is damaged anywhere else.
    pub fn resume(&self, id: &str) -> Result<(Log, Trace)> {
        match Trace::reopen(&self.path(id)) {
            Err(Error::Io { action: "open", cause, .. }) if cause.kind() == ErrorKind::NotFound => {
                Err(Error::NoSuchSession { query: id.to_owned(), store: self.home.clone() })
            }
            reopened => {
                let (log, trace) = reopened?;
                self.note_change(id);
                self.unmark_rerun(id);
                Ok((log.sharing(), trace))
            }
        }
    }

    /// The session that `query` names: an id, the start of one, or `last` for the one that was written last. A
    /// [rerun](Store::mark_rerun) is `last` only if there is no other session.
    ///
    /// # Errors
    /// If it names none, or several.
    pub fn find(&self, query: &str) -> Result<Source> {
        let mut ids = match query {
            "last" => {
                let names = self.log_names()?;
                let logs = self.newest_first(&names);
                let last = logs.iter().find(|log| !self.is_rerun(&log.name.id)).or(logs.first());
                Vec::from_iter(last.map(|log| log.name.id.clone()))
            }
            _ if self.path(query).is_file() => vec![query.to_owned()],
            _ => self.ids()?.into_iter().filter(|id| !query.is_empty() && id.starts_with(query)).collect::<Vec<_>>(),
        };
        ids.sort();
        match ids.as_slice() {
            [id] => Ok(Source::log(self.path(id))),
            [] => Err(Error::NoSuchSession { query: query.to_owned(), store: self.home.clone() }),
            _ => Err(Error::AmbiguousSession { query: query.to_owned(), ids }),
        }
    }

    /// For each of `ids`, the shortest prefix of at least 8 characters that names only that session in this store.
    ///
    /// # Errors
    /// If the store cannot be read.
    pub fn short_ids(&self, ids: &[&str]) -> Result<Vec<String>> {
        Ok(unique_prefixes(ids, &self.log_names()?))
    }

    /// All its sessions, starting with the one that was written last. None is read.
    ///
    /// # Errors
    /// If the store cannot be read.
    pub fn sources(&self) -> Result<Vec<Source>> {
        Ok(self.newest_first(&self.log_names()?).iter().map(|log| Source::log(self.path(&log.name.id))).collect())
    }

    /// The ids of all its sessions, in no order.
    ///
    /// # Errors
    /// If the store cannot be read.
    pub fn ids(&self) -> Result<Vec<String>> {
        Ok(self.log_names()?.into_iter().map(|name| name.id).collect())
    }

    fn log_names(&self) -> Result<Vec<LogName>> {
        let folder = self.folder();
        let mut names = Vec::new();
        let entries = match std::fs::read_dir(&folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(names),
            entries => entries.doing("read", &folder)?,
        };
        for entry in entries {
            let entry = entry.doing("read", &folder)?;
            let Ok(mut name) = entry.file_name().into_string() else { continue };
            if let Some(id) = name.strip_suffix(".log").filter(|id| is_plain(id)) {
                name.truncate(id.len());
                names.push(LogName { id: name, inode: os::listed_inode(&entry) });
            }
        }
        Ok(names)
    }

    /// The last event of a session that was imported and not written here. Approvals up to it give no lasting right.
    ///
    /// # Errors
    /// If the store cannot be read.
    pub fn imported_until(&self, id: &str) -> Result<Option<Seq>> {
        let mark = self.path(id).with_extension(IMPORT_MARK);
        match std::fs::read_to_string(&mark) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            text => Ok(Some(Seq(text.doing("read", &mark)?.trim().parse().unwrap_or(u64::MAX)))),
        }
    }
}

/// A log's entry in the store's folder.
struct LogName {
    id: String,
    inode: u64,
}

/// For each of `ids`, its shortest prefix that no other log among `names` shares.
fn unique_prefixes(ids: &[&str], names: &[LogName]) -> Vec<String> {
    let ids: Vec<_> = ids.iter().map(|id| Store::name(id)).collect();
    let start = |id: &str| id.as_bytes().first_chunk::<SHORT_ID>().copied().map(u64::from_le_bytes);
    let starts: BTreeSet<_> = ids.iter().filter_map(|id| start(id)).collect();
    let all = names.iter().map(|name| name.id.as_str());
    let mut similar: Vec<_> = all.filter(|id| start(id).is_some_and(|start| starts.contains(&start))).collect();
    similar.sort_unstable();
    let shorten = |id: &String| {
        // In a sorted list, an id shares its longest prefix with one of its neighbours.
        let at = similar.partition_point(|other| *other < id.as_str());
        let neighbours = similar[at.saturating_sub(1)..].iter().take(3);
        shortest_prefix(id, neighbours.filter(|other| **other != id)).to_owned()
    };
    ids.iter().map(shorten).collect()
}

/// Whether `id` can be both a file's name and a command's argument.
fn is_plain(id: &str) -> bool {
    // The test has no branch for each byte, because a listing applies it to thousands of random names.
    let legal = |all: bool, byte: u8| all & (byte.is_ascii_alphanumeric() | (byte == b'-') | (byte == b'_'));
    (1..=128).contains(&id.len()) && id.bytes().fold(true, legal) && !id.starts_with('-') && id != "last"
}
