//! What comes before the first turn of a fork: finding its point, checking its files out, and writing its log.

use std::path::{Path, PathBuf};

use rollbook_replay::fork::{Change, Error, Fork};
use rollbook_report::text::count;
use rollbook_report::text::objects::place;
use rollbook_runtime::{Agent, Imposed};
use rollbook_trace::{Store, TemporaryFolder, Trace, workspace};

use crate::failure::{Failure, Result};
use crate::view::invocation;
use crate::{App, sessions};

/// What to fork, where, and with what change.
pub(crate) struct Request {
    pub(crate) parent: Trace,
    pub(crate) at: Option<String>,
    pub(crate) imposed: Option<Imposed>,
    /// The file that the imposed result was read from.
    pub(crate) result_file: Option<PathBuf>,
    pub(crate) folder: Folder,
}

/// Where a fork works.
pub(crate) enum Folder {
    /// In the working folder, with no checkout.
    Current,
    /// In a checkout in this folder.
    Into(PathBuf),
    /// In a checkout in a temporary folder if the session has its files, and otherwise in the working folder.
    Temporary,
}

/// The folder that has the files of a fork's step.
struct Checkout {
    path: PathBuf,
    temporary: Option<TemporaryFolder>,
}

/// A fork that is in the store, and the agent that is to open it.
pub(super) struct Prepared {
    pub(super) fork: Fork,
    pub(super) id: String,
    pub(super) agent: Agent,
    pub(super) cwd: PathBuf,
}

impl Request {
    /// Checks the files out, writes the fork to `store`, and says what it starts from.
    pub(super) fn prepare(
        self,
        app: &mut App,
        store: &Store,
        agent: Agent,
        cwd: &Path,
        has_prompt: bool,
    ) -> Result<Prepared> {
        if let Folder::Into(folder) = &self.folder {
            app.output_guard().check_folder(folder)?;
        }
        let parent = &self.parent;
        sessions::warn_of_flaws(app, parent);
        let asked = self.at.as_deref().map(|at| parent.locate(at)).transpose()?.map(|record| record.seq);
        let fork = match asked {
            Some(event) => {
                let mut change = Change::default();
                change.prompt = has_prompt;
                change.call = self.imposed.clone();
                Fork::at(parent, event, &change)?
            }
            None => Fork::at_end(parent)?,
        };
        let mut notes = fork.notes();
        let checkout = self.check_out(&fork, cwd, &mut notes)?;
        let id = fork.write(store)?;
        // An ephemeral fork is never given to `rm`, so its checkout is removed with its parent.
        let owner = if store.home() == app.store.home() { &id } else { &parent.session().id };
        let checkout = checkout.map(|Checkout { path, temporary }| {
            if let Some(folder) = temporary {
                folder.keep(&app.store, &[owner]);
            }
            path
        });
        let after = place(parent, fork.after());
        if let Some((at, inside)) = self.at.as_ref().zip(fork.moved_out_of()) {
            sessions::warn(app, &format!("{at} is inside {inside}, so the fork point moved to just after {after}"));
        }
        let files = checkout.as_ref().map(|folder| format!(", with that step's files in {}", folder.display()));
        app.err.note(format!("Forked {} after {after}{}", parent.session().id, files.unwrap_or_default()));
        let cwd = checkout.unwrap_or_else(|| cwd.to_owned());
        // The notes become warnings, so that they are shown and stay in the fork's log.
        let agent =
            notes.iter().fold(agent.cwd(&cwd), |agent, note| agent.warning(format!("not carried over: {note}")));
        Ok(Prepared { fork, id, agent, cwd })
    }

    /// Checks out the files of the fork's step, if the fork is to have a checkout.
    fn check_out(&self, fork: &Fork, cwd: &Path, notes: &mut Vec<String>) -> Result<Option<Checkout>> {
        use workspace::Error::{NotExported, NotRecorded};
        if matches!(self.folder, Folder::Current) {
            return Ok(None);
        }
        let tree = match (self.parent.files_at(fork.after()), &self.folder) {
            (Err(error @ (NotRecorded(_) | NotExported { .. })), Folder::Temporary) => {
                notes.push(format!("that step's files, so the fork works in {} as it is ({error})", cwd.display()));
                return Ok(None);
            }
            (Err(error @ (NotRecorded(_) | NotExported { .. })), _) => {
                return Err(Failure::new(error).hint("put the files in a folder yourself, and give that with -C"));
            }
            (tree, _) => tree?,
        };
        let (folder, temporary) = match &self.folder {
            Folder::Into(folder) => (folder.clone(), None),
            _ => TemporaryFolder::new("fork").map(|made| (made.path().to_owned(), Some(made)))?,
        };
        tree.check_out(&folder)?;
        let left_out: Vec<_> = tree.entries().filter(|entry| entry.left_out.is_some()).collect();
        if let Some(first) = left_out.first() {
            let files = count(left_out.len(), "file");
            notes.push(format!("{files} that the snapshots left out, such as {}", first.path.display()));
        }
        let path = folder.canonicalize().map_err(|cause| Failure::io("work in", &folder, &cause))?;
        Ok(Some(Checkout { path, temporary }))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let failure = Self::new(&error);
        match error {
            Error::Trace(error) => error.into(),
            Error::Runtime(error) => error.into(),
            Error::NotACall { .. } => {
                failure.hint(format!("give --at a call's id or number, which `{} show` has", invocation()))
            }
            Error::FixedCall { .. } => {
                failure.hint("fork at its request, and say in a prompt what should be otherwise")
            }
            _ => failure,
        }
    }
}
