//! What a scan passes on about the paths that it does not list.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use crate::folder::Stamp;

/// What a scan has learnt about the paths that it does not list.
#[derive(Default)]
pub(super) struct Unlisted {
    /// Those in the folders that it visited.
    pub(super) found: Vec<Found>,
    /// The paths that were ignored, and that it now lists.
    pub(super) now_listed: Vec<PathBuf>,
    /// The files that it has stopped listing although they were not deleted, as it last saw them.
    pub(super) were_listed: BTreeMap<PathBuf, Stamp>,
    /// The folders that it has stopped listing, and of which it never knew every file.
    pub(super) were_cut: BTreeSet<PathBuf>,
}

/// A path that may need watching.
pub(super) struct Found {
    pub(super) path: PathBuf,
    /// It may have been there unseen, so finding it is no change.
    pub(super) quiet: bool,
}
