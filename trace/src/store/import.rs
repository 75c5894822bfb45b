//! Copying sessions into a store, so that importing twice changes nothing and no import loses an earlier one's bytes.
//!
//! Another agent's id does not name one history: files grow, get rewritten, and get copied and edited. So each id has a
//! series of slots, `ID`, `ID-2`, `ID-3`. Files go to the slot whose files they extend, or else to a new slot.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rollbook_core::data::Data;
use rollbook_core::error::{Error, IoContext, Result};
use rollbook_core::files;
use rollbook_core::log::{Batch, Log, MemoryMedium, Reader, Shared, Target, Workspace, lock, undamaged};
use rollbook_core::os;
use rollbook_sources::{Packed, SourceFile, pack_files};

use super::merge::{Files, Merged, merge};
use super::{IMPORT_MARK, Store};
use crate::{Digest, Source, Trace};

/// What an import did.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Imported {
    /// The session is new to the store.
    Added,
    /// The store had an earlier part of it.
    Extended,
    /// The store has a different session with the same id. Both are kept, and this one got another name.
    Variant,
    /// The store had all of it already.
    Unchanged,
}

/// A run of imports, which any number of threads may share. Imports by other processes wait until it is dropped.
pub struct Importer<'a> {
    store: &'a Store,
    _import_lock: File,
    /// The names that are taken in the store.
    names: Mutex<BTreeSet<String>>,
    /// Imports of the same id exclude each other. The first byte of the id's hash picks the lock.
    id_locks: [Mutex<()>; 256],
}

impl Store {
    /// Starts a run of imports.
    ///
    /// # Errors
    /// If the store cannot be written.
    pub fn importer(&self) -> Result<Importer<'_>> {
        let _import_lock = self.import_lock()?;
        let names = Mutex::new(self.ids()?.into_iter().collect());
        Ok(Importer { store: self, _import_lock, names, id_locks: [const { Mutex::new(()) }; 256] })
    }

    /// Copies one session into the store, as [`Importer::import`] does.
    ///
    /// # Errors
    /// As for [`Importer::import`].
    pub fn import(&self, trace: &Trace) -> Result<Imported> {
        undamaged(trace.path(), trace.flaws())?;
        self.importer()?.import_trace(trace).map(|(_, imported)| imported)
    }

    pub(super) fn import_lock(&self) -> Result<File> {
        files::create_folder(&self.folder())?;
        let path = self.folder().join("import.lock");
        let file = os::private_file().create(true).append(true).open(&path).doing("open", &path)?;
        os::lock(&file, os::Lock::Exclusive).doing("lock", &path)?;
        Ok(file)
    }
}

impl Importer<'_> {
    /// Copies a session into the store, and gives its name there. Another agent's files are stored byte for byte.
    /// Of a database, only the session's own rows are.
    ///
    /// # Errors
    /// If the source cannot be read or the store cannot be written. For a log or bundle, also if either copy is
    /// damaged, or the store has a session with this id that it does not continue.
    pub fn import(&self, source: &Source) -> Result<(String, Imported)> {
        match source.foreign_files() {
            // Only a new session is parsed, which proves that it can be read.
            Some(files) => self.import_files(&source.id(), &SourceFile::as_of_now(files)?, &|| {
                Ok(source.read()?.session().agent.clone())
            }),
            None => self.import_trace(&source.read()?),
        }
    }

    fn import_trace(&self, trace: &Trace) -> Result<(String, Imported)> {
        undamaged(trace.path(), trace.flaws())?;
        let session = trace.session();
        if !trace.source_files().is_empty() {
            return self.import_files(&session.id, trace.source_files(), &|| Ok(session.agent.clone()));
        }
        let _locks = self.lock_id(&session.id)?;
        let name = Store::name(&session.id);
        let imported = self.import_log(trace, &self.store.path(&name))?;
        if imported == Imported::Extended {
            self.store.note_change(&name);
        }
        locked(&self.names).insert(name.clone());
        Ok((name, imported))
    }

    /// Excludes the collector and other imports of `id`. Hold the result until a log names the blobs that were stored.
    fn lock_id(&self, id: &str) -> Result<(MutexGuard<'_, ()>, File)> {
        let id_lock = locked(&self.id_locks[usize::from(Digest::of(id.as_bytes()).as_bytes()[0])]);
        Ok((id_lock, self.shared().lock()?))
    }

    fn shared(&self) -> Shared {
        Shared::of_store(self.store.home())
    }

    fn import_log(&self, trace: &Trace, path: &Path) -> Result<Imported> {
        if !path.exists() {
            return adopt(trace, &Workspace::default(), path).map(|()| Imported::Added);
        }
        let present = Source::log(path.to_owned()).read()?;
        undamaged(path, present.flaws())?;
        if continues(&present, trace) && present.lacking_from(trace).is_empty() {
            return Ok(Imported::Unchanged);
        }
        // Under the writer's lock, nothing can be appended between this comparison and the replacement.
        let writer = File::open(path).doing("open", path)?;
        lock(&writer, path)?;
        let present = Source::log(path.to_owned()).read()?;
        // Either copy may have workspace files that the other lacks.
        if continues(&present, trace) {
            return present.copy(Target::Store, &borrowing(&present, trace), path).map(|()| Imported::Extended);
        }
        if !continues(trace, &present) {
            return Err(Error::Conflict { id: trace.session().id.clone() });
        }
        adopt(trace, &borrowing(trace, &present), path).map(|()| Imported::Extended)
    }

    fn import_files(&self, id: &str, files: &Files, agent: &dyn Fn() -> Result<String>) -> Result<(String, Imported)> {
        let _locks = self.lock_id(id)?;
        let slots = self.slots(id);
        let mut extensible = None;
        for name in &slots {
            // A slot that is damaged, or holds something else, is left as it is.
            let Some((present, blobs)) = read_slot(&self.store.path(name), id) else { continue };
            let merged = merge(&present.files, files).or_else(|_| {
                // The store may have lost shared content. Storing these files' blobs again may restore it.
                self.write(id, &present.agent, files, Log::new(MemoryMedium::default()), HashSet::new())?;
                Ok::<_, Error>(merge(&present.files, files).unwrap_or(Merged::Diverged))
            })?;
            match merged {
                Merged::Unchanged => return Ok((name.clone(), Imported::Unchanged)),
                Merged::Extended(files) if extensible.is_none() => {
                    extensible = Some((name, present.agent, files, blobs))
                }
                Merged::Extended(_) | Merged::Diverged => {}
            }
        }
        if let Some((name, agent, files, blobs)) = extensible {
            self.replace(name, id, &agent, &files, blobs)?;
            self.store.note_change(name);
            return Ok((name.clone(), Imported::Extended));
        }
        let agent = agent()?;
        let name = self.free_slot(id);
        self.replace(&name, id, &agent, files, HashSet::new())?;
        let imported = if slots.is_empty() && name == Store::name(id) { Imported::Added } else { Imported::Variant };
        Ok((name, imported))
    }

    /// The slots of `id` that are in use, in order.
    fn slots(&self, id: &str) -> Vec<String> {
        let names = locked(&self.names);
        let stem = stem(id);
        let later = names.range(stem.clone()..).map_while(|name| Some((name.strip_prefix(&stem)?, name)));
        let mut numbered: Vec<(u32, _)> = later.filter_map(|(end, name)| Some((end.parse().ok()?, name))).collect();
        numbered.extend(names.get(&Store::name(id)).map(|first| (0, first)));
        numbered.sort();
        numbered.into_iter().map(|(_, name)| name.clone()).collect()
    }

    fn free_slot(&self, id: &str) -> String {
        let mut names = locked(&self.names);
        let mut name = Store::name(id);
        let mut number = 1;
        while self.store.path(&name).exists() || !names.insert(name.clone()) {
            number += 1;
            name = format!("{}{number}", stem(id));
        }
        name
    }

    fn replace(&self, name: &str, id: &str, agent: &str, files: &Files, present: HashSet<Digest>) -> Result<()> {
        let path = self.store.path(name);
        files::replace(&path, |draft| {
            let log = Log::new(draft.try_clone().doing("write", &path)?).with_path(&path);
            self.write(id, agent, files, log, present)
        })
    }

    fn write(&self, id: &str, agent: &str, files: &Files, log: Log, present: HashSet<Digest>) -> Result<()> {
        let mut batch = Batch::new(self.shared(), present);
        pack_files(id, agent, files, log, Some(&mut batch))?;
        batch.sync()
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The text before the number in the names of an id's later slots. It is cut to leave room for the number.
fn stem(id: &str) -> String {
    format!("{:.100}-", Store::name(id))
}

/// The import of `id` at `path`, and the shared blobs that it names.
fn read_slot(path: &Path, id: &str) -> Option<(Packed, HashSet<Digest>)> {
    let mut reader = Reader::new(path, Data::open(path).ok()?);
    let (scan, blobs) = reader.scan_shared().ok()?;
    let packed = Packed::of(&scan.records, &reader.blobs)?;
    (scan.flaws.is_empty() && packed.id == id).then_some((packed, blobs))
}

/// The workspace of a copy of `trace` that takes from `lender` the blobs that `trace` lacks.
fn borrowing<'a>(trace: &Trace, lender: &'a Trace) -> Workspace<'a> {
    let borrowed = lender.reader().map(|reader| (&*reader.blobs, trace.lacking_from(lender)));
    Workspace { borrowed, ..Workspace::default() }
}

fn adopt(trace: &Trace, workspace: &Workspace<'_>, path: &Path) -> Result<()> {
    // The mark is written first, so that no crash leaves imported events looking as if they were written here.
    if let Some(last) = trace.records().last().filter(|_| trace.session().behaviour.is_some()) {
        let mark = path.with_extension(IMPORT_MARK);
        files::replace(&mark, |file| writeln!(file, "{}", last.seq).doing("write", &mark))?;
    }
    trace.copy(Target::Store, workspace, path)
}

/// Whether the log `whole` has every event of the log `part`. An event's id names the whole history up to it.
fn continues(whole: &Trace, part: &Trace) -> bool {
    let last = part.records().last().filter(|last| last.id.is_some());
    last.is_some_and(|last| whole.record(last.seq).is_some_and(|same| same.id == last.id))
}
