//! The order of a store's logs, kept beside the catalog so that the first page of a listing need not `stat` them all.
//!
//! | A log that | Is looked at again, because |
//! | --- | --- |
//! | was added, replaced or removed | the folder's stamp changed, and its name or inode is new |
//! | had a writer when it was last seen | its entry is not settled |
//! | was resumed or extended since | that leaves a note in `changed/` |
//! | is among the newest | those always are |
//!
//! So only an old log that another program rewrites in place keeps its old place, until all are listed.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use rollbook_core::error::Result;
use rollbook_core::files;
use rollbook_core::os;
use serde::{Deserialize, Serialize};

use super::Store;

/// So many of the newest logs are looked at in any case.
const NEWEST: usize = 200;
/// The kernel stamps files from a clock that moves in ticks, and some file systems keep only every other second.
const TICK: Duration = Duration::from_millis(50);
const COARSE_TICK: Duration = Duration::from_millis(2_100);

/// A log in the store, as its folder describes it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Listing<Id = String> {
    pub(super) id: Id,
    /// In seconds and nanoseconds.
    pub(super) modified: (i64, i64),
    pub(super) bytes: u64,
    inode: u64,
    /// Nobody was writing it, so it changes no more without a note.
    settled: bool,
}

/// A folder's inode and change time.
type Stamp = (u64, i64, i64);

#[derive(Default, Serialize, Deserialize)]
struct Order<Id = String> {
    /// `None` if the folder could change again and keep its stamp.
    folder: Option<Stamp>,
    logs: Vec<Listing<Id>>,
}

impl Listing {
    fn unseen((id, inode): (String, u64)) -> Self {
        Self { id, modified: (0, 0), bytes: 0, inode, settled: false }
    }

    /// Takes its file's time and size, and says whether they are new.
    fn look(&mut self, store: &Store) -> bool {
        let found = store.path(&self.id).metadata();
        let found = found.map_or(((0, 0), 0), |file| (os::modified_at(&file), file.len()));
        let is_new = found != (self.modified, self.bytes);
        (self.modified, self.bytes) = found;
        is_new
    }

    /// The same, and finds out whether it has a writer.
    fn settle(&mut self, store: &Store) -> bool {
        let path = store.path(&self.id);
        // A new log is locked before it gets any content, and a writer that comes after this leaves a note.
        self.settled = path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0)
            && File::open(&path).is_ok_and(|file| file.try_lock_shared().is_ok());
        self.look(store) | self.settled
    }
}

impl<'a, Id: Deserialize<'a>> Order<Id> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (checksum, body) = bytes.split_first_chunk()?;
        (*checksum == crc32fast::hash(body).to_le_bytes()).then(|| rmp_serde::from_slice(body).ok())?
    }
}

impl Order {
    fn write(&self, file: &File) -> io::Result<()> {
        let body = rmp_serde::to_vec(self).map_err(io::Error::other)?;
        file.set_len(4 + body.len() as u64)?;
        os::write_all_at(file, &body, 4)?;
        os::write_all_at(file, &crc32fast::hash(&body).to_le_bytes(), 0)
    }

    /// Keeps the entries that are still among `names`, in their order, and puts the other names first.
    fn merge(&mut self, names: &[(String, u64)]) {
        let mut names: HashMap<_, _> = names.iter().map(|(id, inode)| (id.as_str(), *inode)).collect();
        self.logs.retain_mut(|log| {
            let Some(inode) = names.remove(log.id.as_str()) else { return false };
            log.settled &= std::mem::replace(&mut log.inode, inode) == inode;
            true
        });
        self.logs.splice(..0, names.into_iter().map(|(id, inode)| Listing::unseen((id.to_owned(), inode))));
    }
}

impl Store {
    fn order_file(&self) -> PathBuf {
        self.catalog().join("order")
    }

    fn notes(&self) -> PathBuf {
        self.catalog().join("changed")
    }

    /// Tells the next listing that the log `id` is changing, or has. A writer calls this once it has the log's lock.
    pub(super) fn note_change(&self, id: &str) {
        // With no folder for notes there is no order either, and with no room for one the order has to go.
        if os::private_file().create(true).append(true).open(self.notes().join(Self::name(id))).is_err() {
            let _ = fs::remove_file(self.order_file());
        }
    }

    /// The logs that have any content, the one written last first, from a look at each. It writes nothing.
    pub(super) fn listings(&self) -> Result<Vec<Listing>> {
        let mut logs: Vec<_> = self.names()?.into_iter().map(Listing::unseen).collect();
        logs.retain_mut(|log| log.look(self) && log.bytes > 0);
        newest_first(&mut logs);
        Ok(logs)
    }

    /// The same, from a look at the first `page` and at those that may have changed.
    pub(super) fn recent(&self, page: usize) -> Result<Vec<Listing>> {
        let Ok(folder) = self.folder().metadata() else { return self.listings() };
        let Ok((file, mut order, mut changed)) = self.take_order() else { return self.listings() };
        if order.folder != Some(stamp(&folder)) {
            order.folder = is_at_rest(&folder).then(|| stamp(&folder));
            order.merge(&self.names()?);
            changed = true;
        }
        for (at, log) in order.logs.iter_mut().enumerate() {
            changed |= if log.settled { at < page.max(NEWEST) && log.look(self) } else { log.settle(self) };
        }
        if changed {
            newest_first(&mut order.logs);
            if let Err(error) = order.write(&file) {
                tracing::debug!(%error, "cannot write the order of the logs");
            }
        }
        order.logs.retain(|log| log.bytes > 0);
        Ok(order.logs)
    }

    /// The order's file under its lock, the order less what the notes unsettle, and whether there were any.
    fn take_order(&self) -> io::Result<(File, Order, bool)> {
        let takes_notes = self.notes().is_dir();
        files::create_folder(&self.notes()).map_err(io::Error::other)?;
        let mut file = os::private_file().read(true).write(true).create(true).open(self.order_file())?;
        file.try_lock()?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let mut order: Order = Order::parse(&bytes).filter(|_| takes_notes).unwrap_or_default();
        let notes: HashSet<_> = fs::read_dir(self.notes())?.map(|it| Ok(it?.file_name())).collect::<io::Result<_>>()?;
        if !notes.is_empty() {
            // If this process dies before it has written the new order, the old one must not outlast its notes.
            file.set_len(0)?;
            notes.iter().try_for_each(|note| fs::remove_file(self.notes().join(note)))?;
            order.logs.iter_mut().for_each(|log| log.settled &= !notes.contains(std::ffi::OsStr::new(&log.id)));
        }
        Ok((file, order, !notes.is_empty()))
    }

    /// The ids that are `wanted`, from the order if the folder has not changed since. It writes nothing.
    pub(super) fn recent_ids(&self, wanted: impl Fn(&str) -> bool) -> Result<Vec<String>> {
        let now = self.folder().metadata().ok().as_ref().map(stamp);
        let bytes = fs::read(self.order_file()).unwrap_or_default();
        match Order::<&str>::parse(&bytes).filter(|order| order.folder.is_some() && order.folder == now) {
            Some(order) => Ok(order.logs.iter().filter(|log| wanted(log.id)).map(|log| log.id.to_owned()).collect()),
            None => Ok(self.ids()?.into_iter().filter(|id| wanted(id)).collect()),
        }
    }
}

fn newest_first(logs: &mut [Listing]) {
    logs.sort_by(|a, b| (b.modified, &b.id).cmp(&(a.modified, &a.id)));
}

fn stamp(folder: &Metadata) -> Stamp {
    let (seconds, nanoseconds) = os::changed_at(folder);
    (os::inode(folder), seconds, nanoseconds)
}

/// Whether its last change is so long ago that the next will get another time.
fn is_at_rest(folder: &Metadata) -> bool {
    let (seconds, nanoseconds) = os::changed_at(folder);
    let changed = UNIX_EPOCH.checked_add(Duration::new(seconds.unsigned_abs(), nanoseconds as u32));
    let age = changed.and_then(|time| time.elapsed().ok());
    age.is_some_and(|age| age > if nanoseconds == 0 { COARSE_TICK } else { TICK })
}
