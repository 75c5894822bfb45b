//! What the streams of events that agents print have in common, as CI jobs keep them.
//!
//! A job often sends standard error to the same file, so a line that is not meant as JSON is passed over.

use std::collections::BTreeMap;
use std::sync::Arc;

use rollbook_core::error::{IoContext, Result};
use rollbook_core::event::Place;
use rollbook_core::json::Object;

use crate::derived::Derived;
use crate::detect::SessionFiles;
use crate::file::SourceFile;
use crate::lines::{self, Found, RawLine};

/// The event that opens a stream is among this many lines. Hooks and warnings may print before it.
const SNIFF_LINES: u64 = 64;

/// What `read` makes of the first record of `file` that it takes.
pub(crate) fn opening<T>(file: &SourceFile, read: fn(&Object<'_>) -> Option<T>) -> Result<Option<T>> {
    lines::find_in_first(file, SNIFF_LINES, read)
}

/// Each run of a resumed session prints a stream of its own. They make one session, in the order of their names.
pub(crate) fn group(files: impl Iterator<Item = (String, Arc<SourceFile>)>) -> Vec<SessionFiles> {
    let mut by_id = BTreeMap::<_, Vec<_>>::new();
    files.for_each(|(id, file)| by_id.entry(id).or_default().push(file));
    for files in by_id.values_mut() {
        // A copy of a stream starts as that stream does, and so comes next to it.
        files.sort_by_cached_key(|file| (file.start().ok(), u64::MAX - file.stored_bytes()));
        files.dedup_by(|later, kept| match later.compare(kept) {
            Ok(Some(order)) => {
                if order.is_gt() {
                    std::mem::swap(later, kept);
                }
                true
            }
            Ok(None) | Err(_) => false,
        });
        // So `run-10` comes after `run-9`.
        files.sort_by_cached_key(|file| (file.name.len(), file.name.clone()));
    }
    by_id.into_iter().collect()
}

/// Shows `visit` every event of a session's streams. Faults go to `out`.
pub(crate) fn events(
    files: &[Arc<SourceFile>],
    out: &mut Derived,
    mut visit: impl for<'a> FnMut(RawLine<'a>, Object<'a>),
) -> Result<()> {
    for (index, file) in (0..).zip(files) {
        let mut place = Place::new(index, 1);
        let read = lines::each(file.content().doing("read", &file.path)?, index, |line, found| {
            place.line = line.number;
            match found {
                Found::Record(record) => visit(line, record),
                Found::Flaw(kind, message) if line.starts_as_object() => out.flaw(kind, place, message),
                Found::Flaw(..) => {}
            }
            true
        });
        read.doing("read", &file.path)?;
        lines::report_unpack_error(file, place, out);
    }
    Ok(())
}
