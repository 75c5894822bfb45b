//! The catalog: a sled cache of what `list` shows, so that listing does not read every log.
//!
//! An entry is trusted only while its log has the same size and time. sled admits one process, so the catalog is
//! open only during a listing, and a listing that cannot have it reads the logs instead.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Store;
use super::order::Listing;
use crate::event::Outcome;
use crate::{Error, Source, Timestamp, Trace};

/// Part of every entry's stamp. A build that summarises differently changes it.
const REVISION: &str = concat!(env!("CARGO_PKG_VERSION"), "/3");
const TITLE_CHARS: usize = 200;

/// One session, as a listing shows it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// Its id.
    pub id: String,
    /// The program that ran it.
    pub agent: String,
    /// Whether Rollbook's runtime ran it, and so can resume it.
    pub resumable: bool,
    /// The start of its first prompt.
    pub title: String,
    /// Its latest model.
    pub model: Option<String>,
    /// Its latest provider.
    pub provider: Option<String>,
    /// Its latest working folder.
    pub cwd: Option<String>,
    /// When it started.
    #[serde(rename = "started_ms")]
    pub started: Option<Timestamp>,
    /// How its last turn ended.
    pub outcome: Outcome,
    /// How many turns its root thread has.
    pub turns: u64,
    /// The size of its files.
    pub bytes: u64,
    /// Its file; of several, the first.
    pub path: String,
    /// Why it cannot be read.
    pub error: Option<String>,
}

impl Summary {
    /// Describes a session that has been read.
    pub fn of(trace: &Trace) -> Self {
        let session = trace.session();
        let settings = session.root().map(|root| root.settings.clone()).unwrap_or_default();
        let prompt = session.root_turns().find_map(|turn| turn.prompt.as_ref());
        Self {
            id: session.id.clone(),
            agent: session.agent.clone(),
            resumable: session.behaviour.is_some(),
            title: prompt
                .map(|prompt| trace.content(prompt).text.trim().chars().take(TITLE_CHARS).collect())
                .unwrap_or_default(),
            model: settings.model.clone(),
            provider: settings.provider.clone(),
            cwd: settings.cwd.clone(),
            started: session.life.started,
            outcome: session.outcome(),
            turns: session.root_turns().count() as u64,
            bytes: trace.source_files().iter().map(|file| file.stored_bytes()).sum::<u64>().max(trace.intact_bytes()),
            path: trace.path().to_string_lossy().into_owned(),
            error: None,
        }
    }

    /// Describes a session by reading it. One that cannot be read is described by its error.
    pub fn read(source: &Source) -> Self {
        source.read().map_or_else(|error| Self::unread(source, &error), |trace| Self::of(&trace))
    }

    fn unread(source: &Source, error: &Error) -> Self {
        Self {
            id: source.id(),
            agent: String::new(),
            resumable: false,
            title: String::new(),
            model: None,
            provider: None,
            cwd: None,
            started: None,
            outcome: Outcome::Unknown,
            turns: 0,
            bytes: source.bytes(),
            path: source.path().to_string_lossy().into_owned(),
            error: Some(error.to_string()),
        }
    }
}

pub(super) fn summaries(
    store: &Store,
    listings: Vec<Listing>,
    limit: usize,
    wanted: &dyn Fn(&Summary) -> bool,
) -> Vec<Summary> {
    let catalog = if listings.is_empty() { None } else { open(&store.catalog()) };
    let summarise = |listing: Listing| {
        let path = store.path(&listing.id);
        let stamp = format!("{REVISION} {} {:?}", listing.bytes, listing.modified);
        let cached = catalog.as_ref().and_then(|catalog| catalog.get(&listing.id).ok()?);
        if let Some((_, summary)) = cached
            .and_then(|entry| rmp_serde::from_slice::<(String, Summary)>(&entry).ok())
            .filter(|(old, _)| *old == stamp)
        {
            // The store may have been moved.
            return Some(Summary { path: path.to_string_lossy().into_owned(), ..summary });
        }
        let source = Source::log(path);
        let summary = match source.read() {
            Ok(trace) => Summary::of(&trace),
            // Another process has removed it meanwhile.
            Err(Error::Io { cause, .. }) if cause.kind() == std::io::ErrorKind::NotFound => return None,
            Err(error) => Summary::unread(&source, &error),
        };
        let summary = Summary { id: listing.id.clone(), bytes: summary.bytes.max(listing.bytes), ..summary };
        if let (Some(catalog), None, Ok(entry)) =
            (&catalog, &summary.error, rmp_serde::to_vec_named(&(stamp, &summary)))
            && let Err(error) = catalog.insert(&listing.id, entry)
        {
            tracing::debug!(%error, "cannot write to the catalog");
        }
        Some(summary)
    };
    listings.into_iter().filter_map(summarise).filter(wanted).take(limit).collect()
}

fn open(path: &Path) -> Option<sled::Db> {
    // sled would make its folder readable by everyone.
    let attempt = || {
        rollbook_core::files::create_folder(path).map_err(std::io::Error::other)?;
        sled::Config::new().path(path).cache_capacity(4 << 20).flush_every_ms(None).open()
    };
    // The lock can be refused for a moment even after the last holder has closed it.
    for pause_ms in [0, 5, 20, 80] {
        std::thread::sleep(Duration::from_millis(pause_ms));
        match attempt() {
            Ok(catalog) => return Some(catalog),
            Err(sled::Error::Io(error)) if error.to_string().contains("could not acquire lock") => {}
            Err(error) => {
                tracing::debug!(%error, "the catalog is broken, and is started again");
                std::fs::remove_dir_all(path).ok()?;
            }
        }
    }
    None
}
