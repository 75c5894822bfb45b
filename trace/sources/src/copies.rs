//! Several copies of one agent's file, of which one is read.

use std::cmp::Ordering;

use rollbook_core::error::Error;

use super::SourceFile;

/// The copies that were passed over although they have something that the one that is read lacks.
#[derive(Default)]
pub(super) struct SkippedCopies(pub(super) Vec<Error>);

impl SkippedCopies {
    /// Notes that `kept` is read in place of `copy`. It gives `true`, to go with the test in a `dedup_by`.
    pub(super) fn pass_over(&mut self, copy: &SourceFile, kept: &SourceFile) -> bool {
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
