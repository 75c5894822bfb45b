//! The files at one event, and each file before and after a change: folds over the snapshots' listings.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use rollbook_core::log::MAX_BLOB_BYTES;

use super::private::{Copies, PrivateFile};
use super::{Changed, Entry, Error, Kind};
use crate::event::{BlobName, Event, Snapshot};
use crate::{Digest, Seq, Trace};

/// An entry, and where its content is.
#[derive(Debug, Clone)]
pub struct Version {
    /// The entry.
    pub entry: Entry,
    pub(super) place: Option<(Chunks, u64)>,
}

/// The blobs that, joined, are the content of a listing's entries.
type Chunks = Arc<[BlobName]>;

/// The working folder as it was at one event.
///
/// Every path in it is below the folder and outside any `.git`, and every ancestor of a path is a folder.
pub struct Tree<'a> {
    trace: &'a Trace,
    pub(super) versions: BTreeMap<PathBuf, Version>,
    /// The content that was read last. Neighbouring files are mostly in the same blob.
    open: Mutex<Option<(Chunks, Bytes)>>,
    taken: Seq,
    pub(super) private: Copies,
}

impl Trace {
    /// The files as they were just after the event `at`. A call's changes count from its result on.
    ///
    /// # Errors
    /// If no snapshot covers that event, or the snapshots' listings are missing or invalid.
    pub fn files_at(&self, at: Seq) -> Result<Tree<'_>, Error> {
        let all: Vec<_> =
            self.snapshots().map(|(record, it)| (it.as_of.unwrap_or(record.seq), record.seq, it)).collect();
        let (first, ..) = all.first().ok_or(Error::NotRecorded("the session has no snapshots"))?;
        let last = all.iter().rposition(|(from, ..)| *from <= at).unwrap_or(0);
        // A process that took no snapshots may have run calls between the last snapshot and `at`.
        let between = |from: Seq, to: Seq| self.records().iter().filter(move |it| (from..=to).contains(&it.seq));
        let mut unwatched = between(all[last].1, at)
            .skip_while(|it| !matches!(it.event, Event::SessionResumed { .. } | Event::Forked { .. }))
            .chain(between(at, *first));
        if unwatched.any(|record| matches!(record.event, Event::CallStarted { .. })) {
            return Err(Error::NotRecorded("snapshots were off in that part of the session"));
        }
        let start = all[..=last].iter().rposition(|(.., snapshot)| snapshot.whole);
        let start = start.ok_or(Error::NotRecorded("the first snapshot is missing"))?;
        // A snapshot that was lost would leave its changes out, and nobody would know.
        let damage = self.flaws().iter().filter(|flaw| match flaw.at {
            crate::Position::Byte { after, .. } => after.is_some_and(|after| (all[start].1..at).contains(&after)),
            _ => false,
        });
        rollbook_core::log::undamaged(self.path(), &damage.cloned().collect::<Vec<_>>())?;
        let mut tree = Tree::new(self);
        all[start..=last].iter().try_for_each(|(_, seq, snapshot)| tree.apply(*seq, snapshot))?;
        tree.check()?;
        tree.add_private(Copies::at(self, at.max(*first)));
        Ok(tree)
    }

    /// Reads all listings once, to give each changed file as it was before and after.
    ///
    /// # Errors
    /// If the snapshots' listings are missing or invalid.
    pub fn file_versions(&self) -> Result<Versions<'_>, Error> {
        let mut tree = Tree::new(self);
        let mut pairs = HashMap::new();
        for (record, snapshot) in self.snapshots() {
            let listed = || snapshot.changes.iter().filter(|change| !change.ignored);
            let find = |tree: &Tree<'_>| -> Vec<_> { listed().map(|it| tree.named(&it.path).cloned()).collect() };
            let before = find(&tree);
            tree.apply(record.seq, snapshot)?;
            let keys = listed().map(|change| (record.seq, change.path.as_str()));
            pairs.extend(keys.zip(before.into_iter().zip(find(&tree))));
        }
        Ok(Versions { tree, pairs })
    }
}

impl<'a> Tree<'a> {
    fn new(trace: &'a Trace) -> Self {
        Self {
            trace,
            versions: BTreeMap::new(),
            open: Mutex::default(),
            taken: Seq::default(),
            private: Copies::default(),
        }
    }

    /// The event of the latest snapshot in it.
    pub fn taken(&self) -> Seq {
        self.taken
    }

    /// Its files, links and folders, each folder before what it holds. Those that were left out are among them.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.versions.values().map(|version| &version.entry)
    }

    /// The files and links that only a private copy in the store has: ignored, secret or large ones that the session
    /// went on to change. [`Tree::check_out`] writes them, and [`Tree::read`] does not give them.
    pub fn private_entries(&self) -> impl Iterator<Item = &Entry> {
        self.private.current.values().map(|file| &file.entry)
    }

    /// The files whose private copies are from an earlier time, each with an event at which its oldest copy is valid.
    pub fn earlier_private_copies(&self) -> impl Iterator<Item = (&Path, Seq)> {
        self.private.earlier.iter().map(|(path, event)| (path.as_path(), *event))
    }

    fn add_private(&mut self, Copies { current, earlier }: Copies) {
        self.private.earlier = earlier;
        // Paths come in order, so a file that is an ancestor of a path has been added before that path is tested.
        for (path, PrivateFile { entry, copy }) in current {
            let is_taken =
                self.versions.get(&path).is_some_and(|it| it.entry.hash.is_some() || it.entry.kind == Kind::Folder);
            let is_no_folder = |above: &Path| {
                self.private.current.contains_key(above)
                    || self.versions.get(above).is_some_and(|it| it.entry.kind != Kind::Folder)
            };
            if is_plain(&path) && !is_taken && !path.ancestors().skip(1).any(is_no_folder) {
                self.versions.entry(path.clone()).and_modify(|listed| listed.entry.left_out = None);
                self.private.current.insert(path, PrivateFile { entry, copy });
            }
        }
    }

    /// The content of a file, or the target of a link; `None` if there is none, or it was left out.
    ///
    /// # Errors
    /// If the content is missing or damaged.
    pub fn read(&self, path: &Path) -> Result<Option<Bytes>, Error> {
        self.versions.get(path).map_or(Ok(None), |version| self.content(version))
    }

    pub(super) fn content(&self, Version { entry, place }: &Version) -> Result<Option<Bytes>, Error> {
        let Some(hash) = entry.hash else { return Ok(None) };
        let mut content = Bytes::new();
        if let Some((chunks, offset)) = place {
            let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
            let pack = match open.take().filter(|(last, _)| last == chunks) {
                Some((_, pack)) => pack,
                None => self.joined(chunks)?,
            };
            // `apply` checked the range against the blobs' declared lengths, and reading them checked those.
            content = pack.slice(*offset as usize..(offset + entry.size) as usize);
            *open = Some((chunks.clone(), pack));
        }
        if Digest::of(&content) != hash {
            return Err(malformed(entry, "does not match its hash"));
        }
        Ok(Some(content))
    }

    /// The file that an event calls `path`. Events have U+FFFD in place of the bytes of a name that are not UTF-8.
    fn named(&self, path: &str) -> Option<&Version> {
        let mended = || self.versions.values().find(|version| version.entry.path.to_string_lossy() == path);
        let found =
            if path.contains(char::REPLACEMENT_CHARACTER) { mended() } else { self.versions.get(Path::new(path)) };
        found.filter(|version| version.entry.kind != Kind::Folder)
    }

    fn joined(&self, chunks: &[BlobName]) -> Result<Bytes, Error> {
        if let [only] = chunks {
            return self.blob(*only);
        }
        let mut content = Vec::new();
        for chunk in chunks {
            content.extend_from_slice(&self.blob(*chunk)?);
        }
        Ok(content.into())
    }

    fn blob(&self, name: BlobName) -> Result<Bytes, Error> {
        match self.trace.reader().filter(|_| self.trace.holds(name)) {
            Some(reader) => Ok(reader.blobs.read_named(name.blob, name.len)?),
            None => {
                rollbook_core::log::undamaged(self.trace.path(), self.trace.flaws())?;
                Err(Error::NotExported { path: self.trace.path().to_owned() })
            }
        }
    }

    fn apply(&mut self, seq: Seq, snapshot: &Snapshot) -> Result<(), Error> {
        self.taken = seq;
        if snapshot.whole {
            self.versions.clear();
        }
        for parts in snapshot.parts.chunk_by(|_, next| next.continues) {
            let listing = self.blob(parts[0].listing)?;
            let chunks: Chunks = parts.iter().filter_map(|part| part.content).collect();
            let content_bytes = chunks.iter().fold(0_u64, |sum, chunk| sum.saturating_add(chunk.len));
            // A few bytes could otherwise name one chunk often enough to fill the memory.
            if content_bytes > MAX_BLOB_BYTES {
                return Err(Error::Malformed(format!("a part of event {seq} has more than 1 GiB of content")));
            }
            let mut rest = &listing[..];
            let mut offset = 0_u64;
            while !rest.is_empty() {
                let unreadable = || Error::Malformed(format!("a listing of event {seq} cannot be decoded"));
                let entry = Entry::decode(&mut rest).ok_or_else(unreadable)?;
                if !is_plain(&entry.path) {
                    return Err(malformed(&entry, "is not a plain path below the working folder"));
                }
                let size = entry.hash.map_or(0, |_| entry.size);
                let place = (size > 0).then(|| (chunks.clone(), offset));
                offset = offset.saturating_add(size);
                if offset > content_bytes {
                    return Err(malformed(&entry, "is longer than the content that holds it"));
                }
                match entry.kind {
                    Kind::Gone => self.versions.remove(&entry.path),
                    _ => self.versions.insert(entry.path.clone(), Version { entry, place }),
                };
            }
        }
        Ok(())
    }

    /// Nothing may lie below a link, which would lead a write elsewhere.
    fn check(&self) -> Result<(), Error> {
        let is_folder = |path: &Path| self.versions.get(path).is_some_and(|it| it.entry.kind == Kind::Folder);
        let is_orphan = |entry: &&Entry| entry.path.parent().is_some_and(|parent| parent != "" && !is_folder(parent));
        let Some(orphan) = self.entries().find(is_orphan) else { return Ok(()) };
        Err(malformed(orphan, "is below something that is no folder"))
    }
}

/// Whether `path` stays below the folder and outside any `.git`. A `.git` from a bundle could hold hooks that git would
/// run.
fn is_plain(path: &Path) -> bool {
    let is_name = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.eq_ignore_ascii_case(b".git");
    path.as_os_str().as_encoded_bytes().split(|byte| *byte == b'/').all(|name| is_name(name) && !name.contains(&0))
}

fn malformed(entry: &Entry, problem: &str) -> Error {
    Error::Malformed(format!("`{}` {problem}", entry.path.display()))
}

/// Each changed file, as it was before and after the change.
pub struct Versions<'a> {
    tree: Tree<'a>,
    pairs: HashMap<(Seq, &'a str), Pair>,
}

type Pair = (Option<Version>, Option<Version>);

impl Versions<'_> {
    /// The file before and after, each `None` where there was none. There is no pair if no snapshot lists the file,
    /// as with an ignored one.
    pub fn around<'b>(&'b self, changed: &'b Changed) -> Option<(Option<&'b Version>, Option<&'b Version>)> {
        let (before, after) = self.pairs.get(&(changed.snapshot?, changed.path.as_str()))?;
        Some((before.as_ref(), after.as_ref()))
    }

    /// Its content; `None` if that was left out.
    ///
    /// # Errors
    /// If the content is missing or damaged.
    pub fn read(&self, version: &Version) -> Result<Option<Bytes>, Error> {
        self.tree.content(version)
    }
}
