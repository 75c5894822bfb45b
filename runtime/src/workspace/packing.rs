//! Collects a scan's entries and their content into a snapshot's parts and blobs.

use std::io;
use std::sync::mpsc::Sender;

use rollbook_core::log::{Packed, Published, Shared};
use rollbook_trace::event::Part;
use rollbook_trace::workspace::{Entry, Packer};

use super::publisher::Publisher;

/// A snapshot is large once it has this many entries, or this much content.
const LARGE_ENTRIES: usize = 500;
const LARGE_BYTES: usize = 2 << 20;

#[derive(Default)]
pub(super) struct Packing {
    packer: Packer,
    entries: usize,
    bytes: usize,
    /// Once the snapshot is large, its blobs go to this folder as they are made.
    shared: Option<Shared>,
    publisher: Option<Publisher>,
    on_large: Option<Sender<()>>,
}

impl Packing {
    /// `on_large` gets a message if the snapshot turns out to be large.
    pub(super) fn new(whole: bool, shared: Option<Shared>, on_large: Option<Sender<()>>) -> Self {
        Self { packer: Packer::new(whole), shared, on_large, ..Self::default() }
    }

    pub(super) fn add(&mut self, entry: &Entry, content: &[u8]) -> io::Result<()> {
        self.entries += 1;
        self.bytes += content.len();
        if self.entries >= LARGE_ENTRIES || self.bytes >= LARGE_BYTES {
            if let Some(on_large) = self.on_large.take() {
                _ = on_large.send(());
            }
            if let Some(shared) = self.shared.take() {
                self.publisher = Some(Publisher::start(shared)?);
            }
        }
        self.packer.add(entry, content)?;
        if let Some(publisher) = &self.publisher {
            self.packer.take_shared_blobs().into_iter().for_each(|blob| publisher.add(blob));
        }
        Ok(())
    }

    /// The snapshot's parts, the blobs that are yet to be stored, and those that have been.
    pub(super) fn finish(self) -> io::Result<(Vec<Part>, Vec<Packed>, Option<Published>)> {
        let (parts, blobs) = self.packer.finish()?;
        Ok((parts, blobs, self.publisher.map(Publisher::finish).transpose()?))
    }
}
