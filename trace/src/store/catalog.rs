//! The catalog: a sled cache that lets `list` avoid reading every log, and calling `stat` on every log.
//!
//! sled admits one process, so the catalog is open only during a listing. A listing that cannot open it reads the logs
//! instead, and a writer reports a changed log by creating an empty file, called a note, in `catalog/changed/`.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use rollbook_core::{files, os};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Store;

/// The order has a tree of its own, with this one key. It is large, and sled writes all of a page's values together.
const ORDER: &str = "order";

pub(super) struct Catalog {
    db: sled::Db,
    notes_folder: PathBuf,
}

impl Store {
    fn notes_folder(&self) -> PathBuf {
        self.catalog_folder().join("changed")
    }

    /// Tells the next listing that the log `id` has changed or is about to. The caller holds the log's lock.
    pub(super) fn note_change(&self, id: &str) {
        let folder = self.notes_folder();
        if os::private_file().create(true).append(true).open(folder.join(Self::name(id))).is_err() {
            // The disk may be full. A listing that finds no folder for notes discards the stored order.
            let _ = fs::remove_dir_all(folder);
        }
    }
}

impl Catalog {
    /// Returns `None` if another process has the catalog, or if it cannot be created.
    pub(super) fn open(store: &Store) -> Option<Self> {
        let path = store.catalog_folder();
        let attempt = || {
            // sled would make its folder readable by everyone.
            files::create_folder(&path).map_err(io::Error::other)?;
            sled::Config::new().path(&path).cache_capacity(4 << 20).flush_every_ms(None).open()
        };
        // The lock can be refused for a moment even after the last holder has closed it.
        for pause_ms in [0, 5, 20, 80] {
            std::thread::sleep(Duration::from_millis(pause_ms));
            match attempt() {
                Ok(db) => return Some(Self { db, notes_folder: store.notes_folder() }),
                Err(sled::Error::Io(error)) if error.to_string().contains("could not acquire lock") => {}
                Err(error) => {
                    tracing::debug!(%error, "the catalog is broken, and is started again");
                    fs::remove_dir_all(&path).ok()?;
                }
            }
        }
        None
    }

    pub(super) fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        rmp_serde::from_slice(&self.db.get(key).ok()??).ok()
    }

    pub(super) fn put(&self, key: &str, value: &impl Serialize) -> io::Result<()> {
        self.db.insert(key, rmp_serde::to_vec_named(value).map_err(io::Error::other)?)?;
        Ok(())
    }

    pub(super) fn order<T: DeserializeOwned>(&self) -> Option<T> {
        rmp_serde::from_slice(&self.db.open_tree(ORDER).ok()?.get(ORDER).ok()??).ok()
    }

    pub(super) fn put_order(&self, order: &impl Serialize) -> io::Result<()> {
        self.db.open_tree(ORDER)?.insert(ORDER, rmp_serde::to_vec_named(order).map_err(io::Error::other)?)?;
        Ok(())
    }

    /// The ids of the logs that writers have noted. The stored order is valid only if this succeeds.
    pub(super) fn notes(&self) -> io::Result<HashSet<OsString>> {
        if !self.notes_folder.is_dir() {
            // Without the folder, changes may have gone unnoted.
            if self.db.open_tree(ORDER)?.remove(ORDER)?.is_some() {
                self.db.flush()?;
            }
            os::private_folder().create(&self.notes_folder)?;
        }
        fs::read_dir(&self.notes_folder)?.map(|entry| Ok(entry?.file_name())).collect()
    }

    /// Deletes `notes`, after making durable the order that takes them into account.
    pub(super) fn clear_notes(&self, notes: &HashSet<OsString>) -> io::Result<()> {
        if !notes.is_empty() {
            self.db.flush()?;
        }
        notes.iter().try_for_each(|note| fs::remove_file(self.notes_folder.join(note)))
    }
}
