//! Starting a session from the events of another.

use rollbook_core::error::{IoContext, Result};
use rollbook_core::files;
use rollbook_core::log::{Log, Shared, Target, Workspace};

use super::{RERUN_MARK, Store};
use crate::event::Event;
use crate::{Timestamp, Trace};

impl Store {
    /// Creates the session `id`: the events of `inherited` as they are stored, if it is given, and then `own`.
    ///
    /// The new log does not depend on the log that it copies. It appears whole or not at all.
    ///
    /// # Errors
    /// If `inherited` is damaged, the store cannot be written, or it has this id already.
    pub fn fork(&self, id: &str, inherited: Option<&Trace>, own: Vec<Event>) -> Result<()> {
        files::create_folder(&self.folder())?;
        // Until the log has its name, the collector does not see which blobs it needs.
        let _no_collector = Shared::of_store(&self.home).lock()?;
        let path = self.path(id);
        let draft = self.folder().join(format!(".draft-{}", Self::name(id)));
        let draft = tempfile::TempPath::try_from_path(draft).doing("create", &path)?;
        let mut log = match inherited {
            Some(inherited) => {
                inherited.copy(Target::Store, &Workspace::default(), &draft)?;
                Trace::reopen(&draft)?.0.sharing()
            }
            None => Log::create(&draft)?.sharing(),
        };
        for event in own {
            log.append(Some(Timestamp::now()), event)?;
        }
        log.sync()?;
        draft.persist_noclobber(&path).map_err(|error| error.error).doing("create", &path)?;
        files::sync_name(&path)
    }

    /// Notes that a search ran the session `id`, so that it is not taken for the user's latest until it is resumed.
    ///
    /// # Errors
    /// If the store cannot be written.
    pub fn mark_rerun(&self, id: &str) -> Result<()> {
        files::replace(&self.path(id).with_extension(RERUN_MARK), |_| Ok(()))
    }

    /// Whether the session `id` has [that mark](Store::mark_rerun).
    pub fn is_rerun(&self, id: &str) -> bool {
        self.path(id).with_extension(RERUN_MARK).exists()
    }

    pub(super) fn unmark_rerun(&self, id: &str) {
        // Most sessions have no mark.
        let _ = std::fs::remove_file(self.path(id).with_extension(RERUN_MARK));
    }
}
