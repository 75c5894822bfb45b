//! Several copies of one agent's file, of which one is read.

use std::cmp::Ordering;

use rollbook_core::error::Error;

use crate::file::SourceFile;

/// An error for each skipped copy that has content which the copy that is read lacks.
#[derive(Default)]
pub(crate) struct SkippedCopies(pub(crate) Vec<Error>);

impl SkippedCopies {
    /// Notes that `kept` is read in place of `copy`. Returns `true`, so that it can end the test of a `dedup_by`.
    pub(crate) fn skip(&mut self, copy: &SourceFile, kept: &SourceFile) -> bool {
        if copy.path != kept.path {
            match copy.compare(kept) {
                Ok(Some(Ordering::Less | Ordering::Equal)) => {}
                Ok(_) => self.0.push(Error::RivalCopy { path: copy.path.clone(), kept: kept.path.clone() }),
                Err(error) => self.0.push(error),
            }
        }
        true
    }
}
