//! Several copies of one agent's file, of which one is read.

use std::cmp::Ordering;

use rollbook_core::error::{Error, Result};

use crate::file::SourceFile;

/// An error for each skipped copy that has content which the copy that is read lacks, and for each record of a
/// file of many sessions that is in none of them.
#[derive(Default)]
pub(crate) struct SkippedCopies(pub(crate) Vec<Error>);

impl SkippedCopies {
    /// Notes that `kept` is read in place of `copy`, after swapping them if `copy` has more. Returns `true`, so that it
    /// can end the test of a `dedup_by`.
    pub(crate) fn skip<T>(&mut self, copy: &mut T, kept: &mut T, file: fn(&T) -> &SourceFile) -> bool {
        if file(copy).path != file(kept).path {
            match compare(file(copy), file(kept)) {
                Ok(Some(Ordering::Less | Ordering::Equal)) => {}
                // Sizes mislead where the copies are in different forms.
                Ok(Some(Ordering::Greater)) => std::mem::swap(copy, kept),
                Ok(None) => {
                    self.0.push(Error::RivalCopy { path: file(copy).path.clone(), kept: file(kept).path.clone() })
                }
                Err(error) => self.0.push(error),
            }
        }
        true
    }
}

fn compare(copy: &SourceFile, kept: &SourceFile) -> Result<Option<Ordering>> {
    let made = [copy.made()?, kept.made()?];
    let [copy, kept] = [made[0].as_ref().unwrap_or(copy), made[1].as_ref().unwrap_or(kept)];
    copy.compare(kept)
}
