//! The entries of a snapshot, and their bytes in a listing. `docs/reference/format.md` gives the layout.
//!
//! A kind and a reason are stored as their positions in the lists below, so a new variant must go last.

use std::path::PathBuf;

use rollbook_core::os;
use rollbook_core::words;

use crate::Digest;

words! {
    /// What is at a path.
    Kind {
        /// A regular file.
        File = "file",
        /// A symbolic link. Its content is its target.
        Link = "link",
        /// A folder.
        Folder = "folder",
        /// A pipe, socket or device.
        Special = "special",
        /// Nothing: the path was deleted.
        Gone = "gone",
    }
}

words! {
    /// Why a snapshot lacks a file's content, or some of a folder's files.
    Reason {
        /// The file is larger than the limit for one.
        TooLarge = "too_large",
        /// The snapshot had reached its limit of bytes or time.
        OverBudget = "over_budget",
        /// The folder's files went past the limit on their number.
        TooMany = "too_many",
        /// It holds one of the session's keys, or is a secret as a whole, as `.env` and a private key are.
        Secret = "secret",
        /// It could not be read, or is of a kind that has no content.
        Unreadable = "unreadable",
    }
}

impl Reason {
    /// The reason in a few words.
    pub fn describe(self) -> &'static str {
        match self {
            Self::TooLarge => "larger than snapshots.max_file_bytes",
            Self::OverBudget => "past snapshots.max_bytes or the time limit",
            Self::TooMany => "has files past snapshots.max_files or the time limit",
            Self::Secret => "holds a key or another secret",
            Self::Unreadable => "could not be read",
        }
    }
}

/// One path in a snapshot.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Relative to the working folder.
    pub path: PathBuf,
    /// What is there.
    pub kind: Kind,
    /// Its permission bits.
    pub mode: u16,
    /// The size of its content, also if that is left out.
    pub size: u64,
    /// The hash of its content, if that is kept.
    pub hash: Option<Digest>,
    /// Why its content, or some of its files, are not kept.
    pub left_out: Option<Reason>,
}

impl Entry {
    /// An entry with no content.
    pub fn bare(path: PathBuf, kind: Kind, mode: u16) -> Self {
        Self { path, kind, mode, size: 0, hash: None, left_out: None }
    }

    pub(super) fn encode(&self, listing: &mut Vec<u8>) {
        let path = os::portable_bytes(&self.path);
        listing.extend([self.kind as u8, self.left_out.map_or(0, |reason| reason as u8 + 1)]);
        listing.extend(self.mode.to_le_bytes());
        listing.extend((path.len() as u32).to_le_bytes());
        listing.extend(self.size.to_le_bytes());
        listing.extend_from_slice(&path);
        listing.extend(self.hash.iter().flat_map(Digest::as_bytes));
    }

    /// Takes one entry from the start of `listing`.
    pub(super) fn decode(listing: &mut &[u8]) -> Option<Self> {
        fn take<const N: usize>(listing: &mut &[u8]) -> Option<[u8; N]> {
            listing.split_off(..N)?.try_into().ok()
        }
        let [kind, reason] = take(listing)?;
        let kind = *Kind::ALL.get(usize::from(kind))?;
        let left_out = match reason.checked_sub(1) {
            Some(reason) => Some(*Reason::ALL.get(usize::from(reason))?),
            None => None,
        };
        let mode = u16::from_le_bytes(take(listing)?);
        let path_bytes = u32::from_le_bytes(take(listing)?) as usize;
        let size = u64::from_le_bytes(take(listing)?);
        let path = os::name_from(listing.split_off(..path_bytes)?).into();
        let has_content = matches!(kind, Kind::File | Kind::Link) && left_out.is_none();
        let hash = if has_content { Some(Digest::from(take::<32>(listing)?)) } else { None };
        Some(Self { path, kind, mode, size, hash, left_out })
    }
}
