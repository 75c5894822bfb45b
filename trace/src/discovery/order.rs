//! Ordering sessions by when they were last at work, without reading them.

use std::cmp::Reverse;
use std::collections::HashSet;

use rollbook_core::parallel;

use crate::{Source, Timestamp};

/// `sources`, starting with the one that was at work last, as far as the ends of their files tell.
pub fn newest_first(sources: Vec<Source>) -> Vec<Source> {
    with_times(sources).into_iter().map(|(_, source)| source).collect()
}

/// Like [`newest_first`], with the time of each.
pub(super) fn with_times(sources: Vec<Source>) -> Vec<(Option<Timestamp>, Source)> {
    let first_files: HashSet<_> = sources.iter().map(Source::path).collect();
    let times = parallel::map(&sources, |source| match source.foreign_files() {
        Some([first, others @ ..]) => {
            // A parent may have gone on after it was forked. And a trace bundle has a document for each payload.
            let own =
                others.iter().filter(|it| !first_files.contains(&*it.path) && !it.plain_name().ends_with(".json"));
            own.chain([first]).filter_map(|file| file.last_active()).max()
        }
        _ => Timestamp::modified(source.path()),
    });
    let mut timed: Vec<_> = times.into_iter().zip(sources).collect();
    timed.sort_by_key(|(time, _)| Reverse(*time));
    timed
}
