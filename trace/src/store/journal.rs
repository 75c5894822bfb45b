//! Knowing which logs the folder of sessions has gained, without reading the names in it.
//!
//! A listing that reads the names first *stamps* the folder: it sets its time of modification to a moment in the past.
//! Any program that adds, renames or deletes a file there moves that time to the present. [`Store::create`] stamps the
//! folder again, and adds a line to `catalog/created` with the time that it found, the time that it left, and the log's
//! name. So if those lines lead from a listing's stamp to the folder's time, they name all that has changed since.
//!
//! This misses only a file that another program adds in the instant between the creation of a log and its stamp. That
//! file is found when the names are next read.

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rollbook_core::error::Result;
use rollbook_core::log::Log;
use rollbook_core::os;

use super::{Store, is_plain};

/// A folder's time of modification, in nanoseconds since 1970.
pub(super) type Stamp = u64;

/// How far a stamp lies in the past, so that no coarse clock gives the same time to a later change.
const STAMP_AGE: Duration = Duration::from_secs(5);

fn time_of(folder: &Path) -> Option<Stamp> {
    folder.metadata().ok()?.modified().ok()?.duration_since(UNIX_EPOCH).ok()?.as_nanos().try_into().ok()
}

/// `None` if the file system does not keep the time exactly. Such a one, as FAT is, may not note changes either.
fn stamp(folder: &Path) -> Option<Stamp> {
    let past = SystemTime::now().duration_since(UNIX_EPOCH).ok()?.checked_sub(STAMP_AGE)?;
    let stamp = (u64::try_from(past.as_micros()).ok()? | 1).checked_mul(1000)?;
    os::set_modified(folder, UNIX_EPOCH + Duration::from_nanos(stamp)).ok()?;
    (time_of(folder) == Some(stamp)).then_some(stamp)
}

impl Store {
    fn journal_path(&self) -> PathBuf {
        self.catalog_folder().join("created")
    }

    /// Stamps the folder and starts an empty journal. The caller holds the catalog, and reads the names afterwards.
    pub(super) fn start_journal(&self) -> Option<Stamp> {
        os::private_file().create(true).write(true).truncate(true).open(self.journal_path()).ok()?;
        stamp(&self.folder())
    }

    /// Creates the log of `id`, and adds it to the journal if a listing has started one.
    pub(super) fn create_in_journal(&self, id: &str) -> Result<Log> {
        let path = self.path(id);
        let folder = self.folder();
        let journal = File::options().append(true).open(self.journal_path()).ok();
        let before = journal.as_ref().and_then(|_| time_of(&folder));
        Log::create_then(&path, &|| {
            if let Some((mut journal, before)) = journal.as_ref().zip(before)
                && let Some(after) = stamp(&folder)
            {
                // Without this line, the next listing cannot account for the folder's time, and reads the names.
                let _ = journal.write_all(format!("{before} {after} {}\n", Self::name(id)).as_bytes());
            }
        })
    }

    /// The logs that were created since the folder had the stamp `since`. `None` if anything else has changed there.
    pub(super) fn created_since(&self, since: Stamp) -> Option<Vec<String>> {
        let now = time_of(&self.folder())?;
        let mut reached = HashSet::from([since]);
        let mut names = Vec::new();
        for line in std::fs::read_to_string(self.journal_path()).ok()?.split_inclusive('\n') {
            let (before, rest) = line.strip_suffix('\n')?.split_once(' ')?;
            let (after, name) = rest.split_once(' ').filter(|(_, name)| is_plain(name))?;
            if reached.contains(&before.parse().ok()?) {
                reached.insert(after.parse().ok()?);
            }
            names.push(name.to_owned());
        }
        reached.contains(&now).then_some(names)
    }
}
