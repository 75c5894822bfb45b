//! What comes before the first turn of a fork: finding its point, making its files, and writing its log.

use std::path::{Path, PathBuf};

use rollbook_core::os::RealPath;
use rollbook_replay::fork::files::{self, StepCopy};
use rollbook_replay::fork::{Change, Error, Fork};
use rollbook_report::text::count;
use rollbook_report::text::objects::place;
use rollbook_runtime::{Agent, Imposed};
use rollbook_trace::{Store, Trace, workspace};

use crate::agent::block_on_until_signal;
use crate::command::step_copy;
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
    /// In a scratch copy, which it sees at the session's own path.
    Copy(Box<files::Options>),
}

/// A fork that is in the store, and the agent that is to open it.
pub(super) struct Prepared {
    pub(super) fork: Fork,
    pub(super) id: String,
    pub(super) agent: Agent,
    pub(super) cwd: PathBuf,
    /// Its scratch copy, with the id of the session that this is removed with.
    pub(super) copy: Option<(StepCopy, String)>,
}

impl Request {
    /// Makes the files, writes the fork to `store`, and says what it starts from.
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
        let mut warnings: Vec<_> = fork.notes().iter().map(|note| format!("not carried over: {note}")).collect();
        let (cwd, mut copy) = match &self.folder {
            Folder::Current => (cwd.to_owned(), None),
            Folder::Into(folder) => (self.check_out(&fork, folder, &mut warnings)?, None),
            Folder::Copy(options) => self.copy(&fork, options, &mut warnings).map(|copy| (copy.cwd(), Some(copy)))?,
        };
        let id = fork.write(store)?;
        // An ephemeral fork is never given to `rm`, so its copy is removed with its parent.
        let owner = if store.home() == app.store.home() { &id } else { &parent.session().id }.clone();
        copy.iter_mut().for_each(|copy| copy.keep(&app.store, &owner));
        let after = place(parent, fork.after());
        if let Some((at, inside)) = self.at.as_ref().zip(fork.moved_out_of()) {
            sessions::warn(app, &format!("{at} is inside {inside}, so the fork point moved to just after {after}"));
        }
        let files = match (&copy, &self.folder) {
            (Some(copy), _) => describe(copy),
            (None, Folder::Current) => String::new(),
            (None, _) => format!(", with that step's files in {}", cwd.display()),
        };
        app.err.note(format!("Forked {} after {after}{files}", parent.session().id));
        // The warnings are shown, and stay in the fork's log.
        let agent = warnings.into_iter().fold(agent.cwd(&cwd), Agent::warning);
        Ok(Prepared { fork, id, agent, cwd, copy: copy.map(|copy| (copy, owner)) })
    }

    /// Checks the files of the fork's step out into `folder`, and gives its path.
    fn check_out(&self, fork: &Fork, folder: &Path, warnings: &mut Vec<String>) -> Result<PathBuf> {
        use workspace::Error::{NotExported, NotRecorded};
        let tree = match self.parent.files_at(fork.after()) {
            Err(error @ (NotRecorded(_) | NotExported { .. })) => {
                return Err(Failure::new(error).hint("put the files in a folder yourself, and give that with -C"));
            }
            tree => tree?,
        };
        tree.check_out(folder)?;
        let left_out: Vec<_> = tree.entries().filter(|entry| entry.left_out.is_some()).collect();
        if let Some(first) = left_out.first() {
            let files = count(left_out.len(), "file");
            let first = first.path.display();
            warnings.push(format!("not carried over: {files} that the snapshots left out, such as {first}"));
        }
        folder.real_path().map_err(|cause| Failure::io("work in", folder, &cause))
    }

    fn copy(&self, fork: &Fork, options: &files::Options, warnings: &mut Vec<String>) -> Result<StepCopy> {
        // Dropping the work on a signal ends the recorded commands, and removes the copy.
        let making = StepCopy::at(&self.parent, fork.after(), options);
        let made = block_on_until_signal(making, "interrupted while that step's files were made")?;
        let copy = match made {
            // Whoever goes on from the end of a session is likely to be where that session left off.
            Err(error @ (files::Error::Differs { .. } | files::Error::Rebuild(_))) if self.at.is_none() => {
                warnings.push(format!("{error}; so the fork starts from the folder as it is now"));
                StepCopy::as_it_is(&self.parent, fork.after(), options)?
            }
            made => made?,
        };
        warnings.extend(step_copy::warnings(&copy));
        Ok(copy)
    }
}

fn describe(copy: &StepCopy) -> String {
    let rebuilt = match copy.calls_run_again() {
        0 => String::new(),
        calls => format!(", made by running {} again", count(calls, "recorded call")),
    };
    format!(", in a copy of that step's files{rebuilt}. It sees them at {}", copy.cwd().display())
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
