//! Keeps a call from changing files that have no copy, and tells the model how to ask when that made it fail.

use std::path::{Path, PathBuf};

use rollbook_machine::payload::{bytes, text};
use rollbook_machine::tool::Action;
use rollbook_machine::{Job, SEND_PATCH_AGAIN};
use rollbook_trace::Payload;
use rollbook_trace::event::{CallResult, CallStatus};

use super::backup::Backups;
use crate::sandbox::{resolve, resolve_parent};

/// What programs print when a sandbox refuses a change, in lower case.
const REFUSALS: [&str; 7] =
    ["read-only", "readonly", "erofs", "resource busy", "ebusy", "permission denied", "not permitted"];
const NO_COPY: &str = "is read-only until the user approves a change: it has no copy from which a change could be \
    undone, because it is too large or cannot be copied.";
/// How many paths a note names.
const MAX_NAMED: usize = 5;

/// The paths that were made read-only for one call.
pub(super) struct Guarded {
    paths: Vec<PathBuf>,
    /// The command and its folder, or `None` for a patch.
    command: Option<String>,
}

/// The files that `job` would change if it is a patch, and those that links among them lead to.
pub(super) fn patched_files(job: &Job) -> Vec<PathBuf> {
    let Action::Patch { patch } = &job.action else { return Vec::new() };
    let named =
        rollbook_machine::patch::targets(patch).unwrap_or_default().into_iter().map(|(path, _)| job.cwd.join(path));
    let mut files: Vec<_> = named.flat_map(|path| [resolve_parent(&path), resolve(&path)]).flatten().collect();
    files.dedup();
    files
}

impl Guarded {
    /// Makes what has no copy read-only for `job`, but for what the user has approved. `None` if there is nothing.
    pub(super) fn apply(backups: &Backups, job: &mut Job) -> Option<Self> {
        backups.read_only().next()?;
        let command = match &job.action {
            Action::Exec(exec) => Some(format!("{} {}", exec.cmd, exec.workdir.clone().unwrap_or_default().display())),
            Action::WriteStdin(input) => Some(input.chars.clone()),
            Action::Patch { .. } => None,
            _ => return None,
        };
        let mut paths: Vec<_> = match command {
            Some(_) => backups.read_only().collect(),
            None => patched_files(job).into_iter().filter(|file| backups.lacking_copy(file).is_some()).collect(),
        };
        let confinement = job.confinement.as_mut()?;
        for root in &job.approved_roots {
            let was_guarded = paths.extract_if(.., |path| path.starts_with(root)).count() > 0;
            // An approved path must not also be a writable root: that would be a mount, which cannot be deleted or
            // renamed.
            if was_guarded && *root != job.cwd && root.starts_with(&job.cwd) && confinement.writable.contains(&job.cwd)
            {
                confinement.writable.retain(|writable| writable != root);
            }
        }
        confinement.protected.extend(paths.iter().cloned());
        (!paths.is_empty()).then_some(Self { paths, command })
    }

    /// Adds a note to `result` if the call seems to have failed on one of the paths. `root` is the working folder.
    pub(super) fn explain(&self, root: &Path, result: &mut CallResult) {
        let output = text(&result.output);
        let has_failed = result.status == CallStatus::Failed;
        let (paths, advice) = match &self.command {
            None if has_failed && output.contains("read-only") => (self.paths.iter().collect(), SEND_PATCH_AGAIN),
            None => return,
            Some(command) => {
                let lower = output.to_lowercase();
                let was_refused =
                    REFUSALS.iter().any(|words| lower.contains(words)) || (has_failed && lower.is_empty());
                let is_named = |path: &&PathBuf| {
                    let name = path.file_name().unwrap_or_default().to_string_lossy();
                    *path == root || output.contains(&*name) || command.contains(&*name)
                };
                let mut paths: Vec<_> = self.paths.iter().filter(|path| was_refused && is_named(path)).collect();
                // A script may fail on a file that neither its command line nor its message names.
                if paths.is_empty() && has_failed && lower.contains("read-only file system") {
                    paths.extend(&self.paths);
                }
                let advice = "To ask, run the command again with `sandbox_permissions` set to \
                    `with_additional_permissions` and that path in `additional_permissions.file_system.write`.";
                (paths, advice)
            }
        };
        if paths.is_empty() {
            return;
        }
        let mut note = String::new();
        for path in paths.iter().take(MAX_NAMED) {
            note += &format!("\n{} {NO_COPY}", path.display());
        }
        result.output = Payload::new([bytes(&result.output), format!("{note}\n{advice}\n").as_bytes()].concat());
    }
}
