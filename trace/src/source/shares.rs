//! Dividing many files into shares that can be read one after another, or on different machines.
//!
//! Files that make one session, that inherit from each other, or that are copies of each other are in one share. So the
//! sessions of all the shares are those that one search of all the files finds.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use petgraph::unionfind::UnionFind;
use rollbook_core::data::Data;
use rollbook_core::error::{IoContext, Result};
use rollbook_core::os;
use rollbook_core::{parallel, short_hash};
use rollbook_sources::{SourceFile, Tie, ties_of_file, ties_of_prefix};
use tempfile::NamedTempFile;

use super::fingerprint::{file_fingerprint, fingerprint};
use super::listing::{self, ListedFile};

/// A file weighs this much more than its size, which bounds the number of files in a share.
const BYTES_PER_FILE: u64 = 128 << 10;
/// The ties of this many files are found at a time, on all cores.
const FILES_AT_ONCE: usize = 1024;

/// How large shares are.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct ShareSize {
    /// The most that a share weighs, unless files that must stay together weigh more. A file weighs its size and 128 KiB.
    pub max_bytes: u64,
    /// Shares are made smaller than that if there would be fewer than this.
    pub min_shares: u64,
}

impl Default for ShareSize {
    fn default() -> Self {
        Self { max_bytes: 256 << 20, min_shares: 1 }
    }
}

/// Collects files, and divides them into shares. It keeps their names in a temporary file, and about 100 bytes for
/// each in memory.
pub struct SharePlanner {
    files: FileList,
    /// The hash of each name that a file has, with the file's number. A collision only keeps more files together.
    names: Vec<(u64, u32)>,
    /// The same for the names that a file follows, and for the paths that it is tied to.
    followed: Vec<(u64, u32)>,
    paths: Vec<(u64, u32)>,
    /// The same for each file's fingerprint, and for its inode or its key, since links and named folders may overlap.
    fingerprints: Vec<(u64, u32)>,
    identities: Vec<(u64, u32)>,
    /// The files whose ties have not been looked for yet. They are needed only if there is more than one share.
    unexamined: Vec<u32>,
}

impl SharePlanner {
    /// How much of a file to give [`Self::add_remote`] at first.
    pub const PREFIX_BYTES: u64 = 16 << 10;
    const MAX_PREFIX_BYTES: u64 = 64 << 20;

    /// No files yet.
    ///
    /// # Errors
    /// If no temporary file can be made.
    pub fn new() -> Result<Self> {
        let names = tempfile::tempfile().doing("create a file in", &std::env::temp_dir())?;
        let files = FileList { names, entries: Vec::new(), roots: Vec::new() };
        Ok(Self {
            files,
            names: Vec::new(),
            followed: Vec::new(),
            paths: Vec::new(),
            fingerprints: Vec::new(),
            identities: Vec::new(),
            unexamined: Vec::new(),
        })
    }

    /// Adds the file at `root`, or those below it. Any of them may be read whole to learn what it belongs with.
    ///
    /// # Errors
    /// If there is nothing at `root`.
    pub fn add_path(&mut self, root: &Path) -> Result<()> {
        listing::list(root, |file, bytes| self.files.push(&file, bytes).map(|number| self.unexamined.push(number)))
    }

    /// Like [`Self::add_path`], but only as much of each file is read as [`Self::add_remote`] would ask for.
    ///
    /// # Errors
    /// If there is nothing at `root`.
    pub fn add_path_by_prefixes(&mut self, root: &Path) -> Result<()> {
        let before = self.unexamined.len();
        self.add_path(root)?;
        let added = self.unexamined.split_off(before);
        self.examine(&added, ties_by_prefix)
    }

    /// Adds a file that is elsewhere and has `size` bytes, of which `start` gives the first. Its share's files are to be
    /// copied to their paths below one folder. If `start` is too short, nothing is added, and the length to try next is
    /// returned.
    ///
    /// # Errors
    /// If `start` cannot be read, or a temporary file cannot be written.
    pub fn add_remote(&mut self, file: &ListedFile, size: u64, start: &mut dyn Read) -> Result<Option<u64>> {
        let path = file.path();
        let mut prefix = Vec::new();
        start.take(Self::MAX_PREFIX_BYTES).read_to_end(&mut prefix).doing("read the start of", &path)?;
        let prefix = Bytes::from(prefix);
        let copy = copy_if_longer(&prefix, start).doing("copy", &path)?;
        let fingerprint = fingerprint(size, &prefix);
        let mut ties = ties_of_prefix(&path, &file.relative_name(), size, prefix.clone());
        if let Some(longer) = longer_prefix(prefix.len() as u64, size).filter(|_| ties.is_none()) {
            return Ok(Some(longer));
        }
        if ties.as_ref().is_some_and(|ties| ties.contains(&Tie::NeedsWholeFile)) {
            let whole = match &copy {
                Some(copy) => Data::Path(copy.path().into()),
                None if prefix.len() as u64 >= size => Data::Memory(prefix),
                None => return Ok(Some(size)),
            };
            ties = Some(ties_of_file(&SourceFile::new(path, file.relative_name(), whole)));
        }
        let number = self.files.push(file, size)?;
        self.fingerprints.push((short_hash(fingerprint), number));
        self.identities.push((short_hash(file.path()), number));
        let copied = |tie| if let Tie::Opens(path) = tie { Tie::Path(path) } else { tie };
        ties.into_iter().flatten().for_each(|tie| self.tie(number, copied(tie)));
        Ok(None)
    }

    /// The shares. Every file is in one of them.
    ///
    /// # Errors
    /// If the temporary file cannot be read.
    pub fn into_shares(mut self, size: ShareSize) -> Result<impl Iterator<Item = Result<Vec<ListedFile>>>> {
        let total = self.files.entries.iter().map(Entry::weight).fold(0, u64::saturating_add);
        let max_bytes = size.max_bytes.min(total.div_ceil(size.min_shares.max(1)));
        if total > max_bytes {
            let unexamined = std::mem::take(&mut self.unexamined);
            self.examine(&unexamined, |file, _| ties_by_whole_file(file))?;
        }
        let order = self.in_groups()?;
        let files = self.files;
        let mut done = 0;
        Ok(std::iter::from_fn(move || {
            let mut weight = 0_u64;
            let groups = order[done..].chunk_by(|a, b| a.0 == b.0).take_while(|group| {
                let is_first = weight == 0;
                let weights = group.iter().map(|(_, number)| files.entries[*number as usize].weight());
                weight = weights.fold(weight, u64::saturating_add);
                is_first || weight <= max_bytes
            });
            let mut numbers: Vec<_> = groups.flatten().map(|(_, number)| *number).collect();
            numbers.sort_unstable();
            done += numbers.len();
            (!numbers.is_empty()).then(|| numbers.into_iter().map(|number| files.get(number)).collect())
        }))
    }

    /// Notes the ties that `find` gives for each of these files on this machine.
    fn examine(&mut self, numbers: &[u32], find: fn(&ListedFile, u64) -> Vec<Tie>) -> Result<()> {
        for numbers in numbers.chunks(FILES_AT_ONCE) {
            let files = numbers.iter().map(|number| self.files.get(*number)).collect::<Result<Vec<_>>>()?;
            let found = parallel::map(&files, |file| {
                let path = file.path();
                let metadata = path.metadata().ok()?;
                Some((file_fingerprint(&path)?, os::identity(&path, &metadata).ok()?, find(file, metadata.len())))
            });
            for (number, (fingerprint, identity, ties)) in
                numbers.iter().zip(found).filter_map(|(at, it)| Some((*at, it?)))
            {
                self.fingerprints.push((short_hash(fingerprint), number));
                self.identities.push((short_hash(identity), number));
                ties.into_iter().for_each(|tie| self.tie(number, tie));
            }
        }
        Ok(())
    }

    fn tie(&mut self, number: u32, tie: Tie) {
        let (list, key) = match tie {
            Tie::Name(name) => (&mut self.names, short_hash(name.as_str())),
            Tie::Follows(name) => (&mut self.followed, short_hash(name)),
            Tie::Path(path) => (&mut self.paths, short_hash(path)),
            Tie::Opens(_) | Tie::NeedsWholeFile => return,
        };
        if list.last() != Some(&(key, number)) {
            list.push((key, number));
        }
    }

    /// Each file's number after that of the first file in its group, in order.
    fn in_groups(&mut self) -> Result<Vec<(u32, u32)>> {
        let count = self.files.entries.len() as u32;
        let mut groups = UnionFind::<u32>::new(count as usize);
        let is_companion = self.join_by_paths(&mut groups)?;
        // Every run's folder may have a copy of some script, which must not join them all.
        self.fingerprints.retain(|(_, number)| !is_companion[*number as usize]);
        for keys in [&mut self.names, &mut self.fingerprints, &mut self.identities] {
            keys.sort_unstable();
            for pair in keys.windows(2).filter(|pair| pair[0].0 == pair[1].0) {
                groups.union(pair[0].1, pair[1].1);
            }
        }
        for (name, follower) in &self.followed {
            if let Ok(at) = self.names.binary_search_by_key(name, |(name, _)| *name) {
                groups.union(*follower, self.names[at].1);
            }
        }
        let mut firsts = vec![None; count as usize];
        let with_first = |number| (*firsts[groups.find_mut(number) as usize].get_or_insert(number), number);
        let mut order: Vec<_> = (0..count).map(with_first).collect();
        order.sort_unstable();
        Ok(order)
    }

    /// Joins the files that are tied to a path with those at or below it. A path with no file joins nothing.
    ///
    /// Says of each file whether it is only a companion: below such a path, and with no tie of its own.
    fn join_by_paths(&self, groups: &mut UnionFind<u32>) -> Result<Vec<bool>> {
        let mut is_companion = vec![false; self.files.entries.len()];
        if self.paths.is_empty() {
            return Ok(is_companion);
        }
        let mut first_there: HashMap<u64, Option<u32>> = self.paths.iter().map(|(path, _)| (*path, None)).collect();
        for number in 0..self.files.entries.len() as u32 {
            for place in self.files.get(number)?.path().ancestors() {
                if let Some(first) = first_there.get_mut(&short_hash(place)) {
                    groups.union(*first.get_or_insert(number), number);
                    is_companion[number as usize] = true;
                }
            }
        }
        for (path, number) in &self.paths {
            groups.union(first_there[path].unwrap_or(*number), *number);
        }
        self.names.iter().chain(&self.paths).for_each(|(_, number)| is_companion[*number as usize] = false);
        Ok(is_companion)
    }
}

/// The length to try after a prefix of `len` bytes was too short, unless there is no more to try.
fn longer_prefix(len: u64, size: u64) -> Option<u64> {
    let longer = len.saturating_mul(4).clamp(SharePlanner::PREFIX_BYTES, SharePlanner::MAX_PREFIX_BYTES).min(size);
    (longer > len).then_some(longer)
}

/// A file with `prefix` and then `rest`, unless `rest` is empty. An archive may be larger than memory.
fn copy_if_longer(prefix: &[u8], rest: &mut dyn Read) -> io::Result<Option<NamedTempFile>> {
    let mut next = Vec::new();
    if rest.take(1).read_to_end(&mut next)? == 0 {
        return Ok(None);
    }
    let mut copy = NamedTempFile::new()?;
    io::copy(&mut prefix.chain(next.as_slice()).chain(rest), &mut copy)?;
    Ok(Some(copy))
}

fn ties_by_whole_file(file: &ListedFile) -> Vec<Tie> {
    ties_of_file(&SourceFile::on_disk(&file.path(), file.relative_name()))
}

fn ties_by_prefix(file: &ListedFile, size: u64) -> Vec<Tie> {
    let path = file.path();
    let lengths = std::iter::successors(longer_prefix(0, size), |len| longer_prefix(*len, size));
    let mut prefixes = lengths.map_while(|len| {
        let mut prefix = Vec::with_capacity(len as usize);
        File::open(&path).and_then(|file| file.take(len).read_to_end(&mut prefix)).ok().map(|_| prefix)
    });
    let ties = prefixes.find_map(|prefix| ties_of_prefix(&path, &file.relative_name(), size, prefix.into()));
    let ties = ties.unwrap_or_default();
    if ties.contains(&Tie::NeedsWholeFile) { ties_by_whole_file(file) } else { ties }
}

/// Files by their numbers.
struct FileList {
    /// Their names, one after another.
    names: File,
    entries: Vec<Entry>,
    roots: Vec<PathBuf>,
}

struct Entry {
    name_end: u64,
    kibibytes: u32,
    root: u32,
}

impl Entry {
    fn weight(&self) -> u64 {
        (u64::from(self.kibibytes) << 10) + BYTES_PER_FILE
    }
}

impl FileList {
    fn push(&mut self, file: &ListedFile, bytes: u64) -> Result<u32> {
        let name = file.name.as_os_str().as_encoded_bytes();
        let written = self.names.seek(SeekFrom::End(0)).and_then(|_| self.names.write_all(name));
        written.doing("write a file in", &std::env::temp_dir())?;
        if self.roots.last() != Some(&file.root) {
            self.roots.push(file.root.clone());
        }
        let name_end = self.entries.last().map_or(0, |last| last.name_end) + name.len() as u64;
        let kibibytes = u32::try_from(bytes >> 10).unwrap_or(u32::MAX);
        self.entries.push(Entry { name_end, kibibytes, root: self.roots.len() as u32 - 1 });
        Ok(self.entries.len() as u32 - 1)
    }

    fn get(&self, number: u32) -> Result<ListedFile> {
        let entry = &self.entries[number as usize];
        let start = number.checked_sub(1).map_or(0, |before| self.entries[before as usize].name_end);
        let mut name = vec![0; (entry.name_end - start) as usize];
        let mut names = &self.names;
        names
            .seek(SeekFrom::Start(start))
            .and_then(|_| names.read_exact(&mut name))
            .doing("read a file in", &std::env::temp_dir())?;
        Ok(ListedFile { root: self.roots[entry.root as usize].clone(), name: os::name_from(name).into() })
    }
}
