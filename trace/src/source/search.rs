//! Looking through files, folders, links and archives for those that hold sessions.

use std::collections::{HashSet, VecDeque};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rollbook_core::error::{Error, IoContext, Result};
use rollbook_core::log::looks_like_log;
use rollbook_core::os;
use rollbook_sources::archive::{self, Allowance, ArchiveKind, MAX_NESTING, Spool};
use rollbook_sources::{Finder, SourceFile, may_hold_sessions};

use super::listing::{ListedFile, leads_up};

/// Why a file or folder holds no session, if it holds none.
type Refusal = Option<String>;

#[derive(Default)]
pub(super) struct Search {
    /// Rollbook's own logs and bundles.
    pub(super) logs: Vec<SourceFile>,
    pub(super) foreign: Finder,
    pub(super) unreadable: Vec<Error>,
    /// The device and inode of each file that holds a session, since paths and links may overlap.
    seen: HashSet<(u64, u64)>,
    spool: Spool,
    /// How many archives are open, and what the outermost may still unpack to.
    nesting: usize,
    allowance: Option<Allowance>,
}

impl Search {
    /// Searches a file or folder that the user named, which must hold a session.
    pub(super) fn path(&mut self, path: &Path) -> Result<()> {
        let is_folder = path.metadata().doing("read", path)?.is_dir();
        require_session(path, if is_folder { self.folder(path)? } else { self.file_on_disk(path, None)? })
    }

    /// Searches what `stream` gives, which must hold a session.
    pub(super) fn stream(&mut self, path: &Path, stream: impl Read) -> Result<()> {
        let file = SourceFile::new(path.to_owned(), "stdin".into(), self.spool.keep(stream).doing("read", path)?);
        require_session(
            path,
            if file.stored_bytes() == 0 { Some("it is empty".into()) } else { self.file(file, false)? },
        )
    }

    /// Searches these files in the order that a search of their folders would.
    pub(super) fn listed(&mut self, files: &[ListedFile]) {
        let mut files = Vec::from_iter(files);
        files.sort_by_cached_key(|&it| (it.path().is_symlink(), &it.root, it.name.parent(), it.name.file_name()));
        let mut claimed = None::<PathBuf>;
        for file in files {
            let path = file.path();
            if claimed.as_ref().is_none_or(|folder| !path.starts_with(folder)) {
                let mut folders = path.ancestors().skip(1).take(file.name.components().count());
                claimed = folders.find(|folder| self.foreign.has_claimed(folder)).map(Path::to_owned);
            }
            let _ = claimed.is_none() && self.tolerate(|search| search.listed_file(file, &path));
        }
    }

    fn listed_file(&mut self, file: &ListedFile, path: &Path) -> Result<Refusal> {
        if file.is_named() {
            return self.path(path).map(|()| None);
        }
        // A folder is listed only if it cannot be read.
        if path.is_dir() {
            path.read_dir().doing("read", path)?;
        }
        self.file_on_disk(path, Some(&file.root))
    }

    fn folder(&mut self, given: &Path) -> Result<Refusal> {
        let faults_before = self.unreadable.len();
        let mut entered = HashSet::new();
        // Links come last, so that a file that has its own name here is known by that.
        let mut links = VecDeque::new();
        let mut found = self.walk(given, given, &mut entered, &mut links);
        while let Some(link) = links.pop_front() {
            found |= match link.metadata() {
                Ok(target) if target.is_dir() => !leads_up(&link) && self.walk(&link, given, &mut entered, &mut links),
                Err(_) if !may_hold_sessions(&link) => false,
                _ => self.tolerate(|search| search.file_on_disk(&link, Some(given))),
            };
        }
        self.conclude(found, faults_before, "folder")
    }

    /// Searches the files below `folder`, adds the links there to `links`, and says whether it found a session.
    fn walk(
        &mut self,
        folder: &Path,
        given: &Path,
        entered: &mut HashSet<(u64, u64)>,
        links: &mut VecDeque<PathBuf>,
    ) -> bool {
        let mut found = false;
        // Files come before folders, so that a file can claim a folder beside it.
        let order = |entry: &walkdir::DirEntry| (entry.file_type().is_dir(), entry.file_name().to_owned());
        let mut entries = walkdir::WalkDir::new(folder).sort_by_key(order).into_iter();
        while let Some(entry) = entries.next() {
            match entry {
                Ok(entry) if entry.file_type().is_file() => {
                    found |= self.tolerate(|search| search.file_on_disk(entry.path(), Some(given)));
                }
                Ok(entry) if entry.file_type().is_dir() || entry.depth() == 0 => {
                    let identity = entry.path().metadata().and_then(|it| os::identity(entry.path(), &it));
                    let is_new = identity.is_ok_and(|identity| entered.insert(identity));
                    if self.foreign.has_claimed(entry.path()) || !is_new {
                        entries.skip_current_dir();
                    }
                }
                Ok(entry) => links.extend(entry.path_is_symlink().then(|| entry.into_path())),
                Err(error) => {
                    let path = error.path().unwrap_or(given).to_owned();
                    let cause = error.into_io_error().unwrap_or_else(|| io::Error::other("links form a loop"));
                    self.unreadable.push(Error::Io { action: "read", path, cause });
                }
            }
        }
        found
    }

    /// Searches one file among many, whose error does not end the search. Says whether it holds a session.
    fn tolerate(&mut self, search: impl FnOnce(&mut Self) -> Result<Refusal>) -> bool {
        search(self).map_err(|error| self.unreadable.push(error)).is_ok_and(|refusal| refusal.is_none())
    }

    /// The result for a folder or archive. If it holds no session, its last fault is the likeliest reason.
    fn conclude(&mut self, found: bool, faults_before: usize, container: &str) -> Result<Refusal> {
        let has_faults = self.unreadable.len() > faults_before;
        let last_fault = self.unreadable.pop_if(|_| !found && has_faults);
        let nothing = format!("no file in this {container} is a Rollbook log or bundle, or another agent's session");
        last_fault.map_or(Ok((!found).then_some(nothing)), Err)
    }

    fn file_on_disk(&mut self, path: &Path, folder: Option<&Path>) -> Result<Refusal> {
        if folder.is_some() && is_draft(path) {
            return Ok(Some("it is a draft that a killed command left behind".into()));
        }
        let metadata = path.metadata().doing("read", path)?;
        // Opening a pipe or a device could wait for ever.
        if !metadata.is_file() {
            return Ok(Some(
                "it is not a regular file; save it to one, or pipe it to standard input and give `-`".into(),
            ));
        }
        if metadata.len() == 0 {
            return Ok(Some("the file is empty".into()));
        }
        let identity = os::identity(path, &metadata).doing("read", path)?;
        if self.seen.contains(&identity) {
            return Ok(None);
        }
        let name = folder.and_then(|folder| path.strip_prefix(folder).ok());
        let name = os::portable_name(name.unwrap_or(Path::new(path.file_name().unwrap_or_default())));
        // What belongs with a link's target is beside that, and so outside the folder.
        let is_named = folder.is_none() || path.is_symlink();
        let refusal = self.file(SourceFile::on_disk(path, name), is_named)?;
        self.seen.extend(refusal.is_none().then_some(identity));
        Ok(refusal)
    }

    fn file(&mut self, file: SourceFile, is_named: bool) -> Result<Refusal> {
        let start = file.start()?;
        if looks_like_log(&start[..start.len().min(64)]) {
            self.logs.push(file);
            return Ok(None);
        }
        if let Some(kind) = ArchiveKind::of(&start) {
            return self.archive(&file, kind);
        }
        let is_known = self.foreign.offer(file, &start, is_named)?;
        Ok((!is_known).then(|| Finder::refusal(&start)))
    }

    fn archive(&mut self, archive: &SourceFile, kind: ArchiveKind) -> Result<Refusal> {
        if self.nesting == MAX_NESTING {
            let reason = format!("it is an archive inside {MAX_NESTING} others; unpack them first");
            return Err(Error::Unsupported { path: archive.path.clone(), reason });
        }
        let faults_before = self.unreadable.len();
        self.allowance.take_if(|_| self.nesting == 0);
        let allowance = self.allowance.get_or_insert_with(|| Allowance::of(archive));
        let (members, errors) = archive::unpack(archive, kind, &mut self.spool, allowance);
        self.nesting += 1;
        let mut found = false;
        let mut claimed = None::<PathBuf>;
        for member in members {
            // The members of one folder follow each other, and then those of the folders in it.
            if claimed.as_ref().is_none_or(|folder| !member.path.starts_with(folder)) {
                let mut folders = member.path.ancestors().skip(1).take_while(|folder| *folder != archive.path);
                claimed = folders.find(|folder| self.foreign.has_claimed(folder)).map(Path::to_owned);
            }
            found |= claimed.is_none() && self.tolerate(|search| search.file(member, false));
        }
        self.nesting -= 1;
        self.unreadable.extend(errors);
        self.conclude(found, faults_before, "archive")
    }
}

/// Whether `path` has the temporary name of an output. Where a file cannot be written without a name, it may be half of one.
fn is_draft(path: &Path) -> bool {
    let random = path.file_name().and_then(|name| name.to_str()?.strip_prefix(".draft-"));
    random.is_some_and(|random| random.len() == 6 && random.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

fn require_session(path: &Path, refusal: Refusal) -> Result<()> {
    refusal.map_or(Ok(()), |reason| Err(Error::NotASession { path: path.to_owned(), reason }))
}
