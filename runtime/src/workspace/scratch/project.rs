//! Copying a user's project, whole or around a snapshot. The project is only read.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rollbook_core::os::{self, RealPath};
use rollbook_trace::workspace::Tree;
use rollbook_trace::{Store, TemporaryFolder};

use crate::error::unusable;
use crate::gitignore::{IGNORE_FILE, Ignores};
use crate::workspace::ignored::{OuterRules, RuleFile};
use crate::workspace::scan::is_git;
use crate::workspace::within;
use crate::{Result, files};

/// A working folder, in the repository around it.
#[derive(Debug, Clone)]
pub struct Project {
    top: PathBuf,
    /// The way from the top to the working folder.
    inner: PathBuf,
    /// Rollbook's own folders, which may lie inside.
    excluded: Vec<PathBuf>,
}

/// The folder of a copy. A temporary one is removed when this is dropped, unless it is kept.
#[derive(Debug)]
pub struct ProjectCopy {
    path: PathBuf,
    temporary: Option<TemporaryFolder>,
}

impl ProjectCopy {
    /// A new, empty folder that only its owner can enter.
    ///
    /// # Errors
    /// If the system's temporary folder cannot be written.
    pub fn temporary() -> Result<Self> {
        let folder = TemporaryFolder::new("fork")?;
        Ok(Self { path: folder.path().real_path().map_err(unusable(folder.path()))?, temporary: Some(folder) })
    }

    /// The folder at `path`, which is made if it is missing, and never removed.
    ///
    /// # Errors
    /// If it cannot be made.
    pub fn at(path: &Path) -> Result<Self> {
        let path = files::create_private_folder(path).and_then(|()| path.real_path()).map_err(unusable(path))?;
        Ok(Self { path, temporary: None })
    }

    /// Its path, with no link in it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A temporary copy of this one.
    ///
    /// # Errors
    /// If the files cannot be read or written.
    pub fn duplicate(&self) -> Result<Self> {
        let copy = Self::temporary()?;
        files::copy_children(&self.path, &copy.path, &[]).map_err(copy_failed)?;
        Ok(copy)
    }

    /// Writes a new file at `inside`. It follows no link.
    ///
    /// # Errors
    /// If something is there, or the file cannot be written.
    pub fn add_file(&self, inside: &Path, content: &[u8], is_executable: bool) -> io::Result<()> {
        let (folder, name) = within::parent(&self.path, inside, true)?;
        folder.create_file(name, if is_executable { 0o777 } else { 0o666 })?.write_all(content)
    }

    /// Removes the file, the link or the empty folder at `inside`, if it is there. It follows no link.
    ///
    /// # Errors
    /// If it cannot be removed.
    pub fn remove(&self, inside: &Path) -> io::Result<()> {
        within::remove(&self.path, inside)
    }

    /// Keeps a temporary folder until the session `id` is removed from `store`.
    pub fn keep(&mut self, store: &Store, id: &str) {
        self.temporary.take().map(|folder| folder.keep(store, &[id]));
    }
}

impl Drop for ProjectCopy {
    fn drop(&mut self) {
        if self.temporary.is_some() {
            files::unlock_tree(&self.path);
        }
    }
}

fn copy_failed((path, cause): (PathBuf, io::Error)) -> crate::Error {
    unusable(&path)(cause)
}

impl Project {
    /// The project of `folder`, whose path has no links. It starts at the top of the repository, if `may_start_at` that:
    /// Git in a copy of one subfolder would work on the user's own repository.
    pub fn around(folder: &Path, excluded: Vec<PathBuf>, may_start_at: impl Fn(&Path) -> bool) -> Self {
        let top = folder.ancestors().find(|above| files::is_repository(above)).filter(|top| may_start_at(top));
        let top = top.unwrap_or(folder);
        Self { top: top.into(), inner: folder.strip_prefix(top).unwrap_or(folder).into(), excluded }
    }

    /// The folder that a copy stands for.
    pub fn top(&self) -> &Path {
        &self.top
    }

    /// The way from there to the working folder.
    pub fn inner(&self) -> &Path {
        &self.inner
    }

    /// The working folder.
    pub fn folder(&self) -> PathBuf {
        self.top.join(&self.inner).components().collect()
    }

    /// What no copy gets: Rollbook's own folders, and the copies themselves.
    fn excluded(&self, copy: &Path) -> Vec<PathBuf> {
        let is_ours =
            |path: &PathBuf| path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"rollbook-"));
        let temporary = std::env::temp_dir().real_path().ok().filter(|folder| *folder == self.top);
        let temporary = temporary.into_iter().flat_map(|folder| files::children(&folder)).filter(is_ours);
        self.excluded.iter().cloned().chain(temporary).chain([copy.to_owned()]).collect()
    }

    /// Whether it has more than this many files and folders, or more than this many bytes. It reads no further.
    pub fn is_larger_than(&self, mut entries: usize, mut bytes: u64) -> bool {
        let excluded = self.excluded(&self.top);
        let mut folders = vec![self.top.clone()];
        while let Some(folder) = folders.pop() {
            for entry in files::entries(&folder).filter(|entry| !excluded.contains(&entry.path())) {
                let size = entry.metadata().map_or(0, |found| found.len());
                let Some(left) = entries.checked_sub(1).zip(bytes.checked_sub(size)) else { return true };
                (entries, bytes) = left;
                folders.extend(files::is_folder(&entry).then(|| entry.path()));
            }
        }
        false
    }

    /// Fills the empty `copy` with all that the project holds now.
    ///
    /// # Errors
    /// If the files cannot be read or written.
    pub fn copy_whole(&self, copy: &ProjectCopy) -> Result<()> {
        files::copy_children(&self.top, &copy.path, &self.excluded(&copy.path)).map_err(copy_failed)?;
        self.detach_repository(&copy.path)
    }

    /// Adds what no snapshot has to a `copy` in whose working folder `tree` has been checked out: the rest of the
    /// repository, `.git`, ignored files, and the files that `tree` left out. Those in `absent` are passed over.
    ///
    /// # Errors
    /// If the files cannot be read or written.
    pub fn complete(&self, copy: &ProjectCopy, tree: &Tree<'_>, absent: &[PathBuf]) -> Result<()> {
        let folder = self.folder();
        let checkout = copy.path.join(&self.inner);
        let mut excluded = self.excluded(&copy.path);
        excluded.extend(absent.iter().map(|path| folder.join(path)));
        let left_out = tree.entries().filter(|entry| entry.left_out.is_some()).map(|entry| folder.join(&entry.path));
        let mut unlisted: Vec<_> = left_out.collect();
        self.walk(Some(&checkout), &mut |path, is_listed| unlisted.extend((!is_listed).then(|| path.to_owned())));
        for path in unlisted {
            let Ok(inside) = path.strip_prefix(&folder) else { continue };
            add_missing(&path, &checkout, inside, &excluded).map_err(unusable(&path))?;
        }
        excluded.push(folder);
        add_missing(&self.top, &copy.path, Path::new(""), &excluded).map_err(unusable(&self.top))?;
        self.detach_repository(&copy.path)
    }

    /// Each file, link and folder below the working folder that is not ignored, by its path from there.
    pub fn listed(&self) -> BTreeMap<PathBuf, Metadata> {
        let folder = self.folder();
        let mut all = BTreeMap::new();
        self.walk(None, &mut |path, is_listed| {
            let metadata = path.symlink_metadata().ok().filter(|_| is_listed);
            all.extend(path.strip_prefix(&folder).ok().map(Path::to_owned).zip(metadata));
        });
        all
    }

    /// Visits all in the working folder that a snapshot would list, and each outermost file or folder that it would not.
    /// The ignore rules in `checkout` count too, since they may have changed since.
    fn walk(&self, checkout: Option<&Path>, visit: &mut dyn FnMut(&Path, bool)) {
        let root = self.folder();
        let mut outer = OuterRules::of(&root);
        outer.refresh();
        let mut folders: Vec<(PathBuf, [Ignores; 2])> = vec![(PathBuf::new(), [outer.ignores(), Ignores::default()])];
        while let Some((inside, [now, then])) = folders.pop() {
            let folder = root.join(&inside);
            let rules_in = |root: &Path| RuleFile::read(&root.join(&inside).join(IGNORE_FILE)).text;
            let rules =
                [now.with(&folder, &rules_in(&root)), then.with(&folder, &checkout.map(rules_in).unwrap_or_default())];
            for entry in files::entries(&folder).filter(|entry| !self.excluded.contains(&entry.path())) {
                let path = entry.path();
                let is_folder = files::is_folder(&entry);
                let is_listed = !is_git(&entry.file_name()) && !rules.iter().any(|it| it.covers(&path, is_folder));
                if is_listed && is_folder {
                    folders.push((inside.join(entry.file_name()), rules.clone()));
                }
                visit(&path, is_listed);
            }
        }
    }

    /// The `.git` of a linked worktree or of a submodule leads to a repository elsewhere, which a commit in the copy
    /// would change. So the copy gets a whole repository of its own.
    fn detach_repository(&self, copy: &Path) -> Result<()> {
        let own = self.top.join(".git");
        let linked = own.is_symlink() && own.is_dir();
        let folders = if linked { vec![own.clone()] } else { files::git_folders(&self.top) };
        let folders: Vec<_> = folders.iter().filter_map(|folder| folder.real_path().ok()).collect();
        if folders.is_empty() {
            return Ok(());
        }
        let git = copy.join(".git");
        let detach = || {
            fs::remove_file(&git)?;
            fs::create_dir(&git)?;
            // The worktree's own `HEAD` and index come first, and so win over those of the main one.
            for folder in &folders {
                let links = ["commondir", "gitdir", "worktrees", "config.worktree"].map(|name| folder.join(name));
                add_missing(folder, &git, Path::new(""), &links)?;
            }
            let mut config = os::open_without_following(&git.join("config")).and_then(io::read_to_string)?;
            config.push_str("\n[core]\n\tbare = false\n\tworktree = ..\n");
            fs::File::create(git.join("config"))?.write_all(config.as_bytes())
        };
        detach().map_err(unusable(&own))
    }
}

/// Copies what `from` has, and the place `inside` below `root` lacks. It follows no link that the copy holds, and makes
/// the folders above that place.
fn add_missing(from: &Path, root: &Path, inside: &Path, excluded: &[PathBuf]) -> io::Result<()> {
    let Ok(source) = from.symlink_metadata() else { return Ok(()) };
    let is_in_the_way = |above: &Path| root.join(above).symlink_metadata().is_ok_and(|found| !found.is_dir());
    if excluded.iter().any(|path| path == from) || inside.ancestors().any(is_in_the_way) {
        return Ok(());
    }
    let to = root.join(inside);
    let holds_excluded = source.is_dir() && excluded.iter().any(|path| path.starts_with(from));
    if !files::is_present(&to) && !holds_excluded {
        fs::create_dir_all(to.parent().unwrap_or(root))?;
        let failed = |(path, cause): (PathBuf, io::Error)| io::Error::other(format!("{}: {cause}", path.display()));
        return files::copy_tree(from, &to, &[]).map_err(failed);
    }
    for entry in source.is_dir().then(|| fs::read_dir(from)).transpose()?.into_iter().flatten() {
        let entry = entry?;
        add_missing(&entry.path(), root, &inside.join(entry.file_name()), excluded)?;
    }
    Ok(())
}
