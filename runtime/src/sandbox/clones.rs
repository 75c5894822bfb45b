//! The repositories inside and around the working folder. Git runs their hooks outside the sandbox, as it does the
//! folder's own.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rollbook_machine::PROTECTED_NAMES;

use crate::files;
use crate::files::git_folders;
use crate::sync::Cache;

/// Each repository takes two mounts or more, and bubblewrap has room for about 3,000.
const MAX_CLONES: usize = 1000;

/// The paths to protect, or why no command can be confined here.
type Found = Result<Vec<PathBuf>, String>;

/// The repositories that were below a folder when the turn began. One that a command creates stays writable until the
/// next turn.
pub(crate) struct Clones {
    folder: Arc<Path>,
    /// It is cleared at the end of each turn.
    found: Cache<Found>,
}

impl Clones {
    pub(crate) fn below(folder: &Path) -> Self {
        Self { folder: folder.into(), found: Cache::new() }
    }

    /// Starts this turn's search on another thread, so that it runs beside the turn's first request.
    pub(crate) fn begin_turn(&self) {
        let found = self.found.cell();
        let folder = Arc::clone(&self.folder);
        if found.get().is_none() {
            // If no thread can be started, the first command does the search.
            _ = std::thread::Builder::new().name("rollbook-clones".into()).spawn(move || {
                found.get_or_init(|| search(&folder));
            });
        }
    }

    pub(crate) fn end_turn(&self) {
        self.found.clear();
    }

    /// The `.git` of each repository, and the folders that a `.git` file names. It blocks until the search is over.
    pub(crate) fn protected(&self) -> Found {
        let found = self.found.cell().get_or_init(|| search(&self.folder)).clone();
        // An approved command may have removed one, and a placeholder must not take its place.
        found.map(|paths| paths.into_iter().filter(|path| files::is_present(path)).collect())
    }
}

fn search(top: &Path) -> Found {
    let mut clones = Vec::new();
    let mut pending = vec![top.to_owned()];
    while let Some(folder) = pending.pop() {
        for entry in files::entries(&folder) {
            if entry.file_name() == ".git" {
                let is_repository = entry.path().join("HEAD").exists() || !git_folders(&folder).is_empty();
                clones.extend((is_repository && folder != top).then(|| folder.clone()));
            } else if files::is_folder(&entry) {
                pending.extend(Some(entry.path()).filter(|path| path != "/proc" && path != "/sys"));
            }
        }
        if clones.len() > MAX_CLONES {
            return Err(format!(
                "Not run: {} holds more than {MAX_CLONES} Git repositories, which is more than the sandbox can \
                 protect. The user can start the session in a folder further down.",
                top.display()
            ));
        }
    }
    clones.sort();
    let inside = clones.iter().flat_map(|clone| [clone.join(".git")].into_iter().chain(git_folders(clone)));
    // The project's top may be above the working folder and still in a writable root, such as /tmp.
    let in_folder =
        |folder| PROTECTED_NAMES.map(|name| Path::join(folder, name)).into_iter().chain(git_folders(folder));
    Ok(inside.chain(top.ancestors().skip(1).flat_map(in_folder).filter(|path| path.exists())).collect())
}
