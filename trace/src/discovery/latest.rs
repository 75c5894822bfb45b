//! The latest few of many sessions, without parsing the files of the others.
//!
//! The end of each file tells when it was last at work. Only a *selection* of the files is sorted into sessions: at
//! first the newest. It grows until it fills the page, and has every file that belongs with a session on the page:
//!
//! | A file that | Is selected, because |
//! | --- | --- |
//! | holds a sub-agent, or a sub-agent's parent | it was at work after that session began |
//! | holds the lines that a session starts with a copy of | those lines keep their times, so the same holds |
//! | holds a session that another names as its origin | it has that session's id in its path |

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use rollbook_core::parallel;

use super::{Discovery, order};
use crate::{Error, SessionFilter, Source, Summary, Timestamp};

/// The first selection has this many files for each session that is wanted, and it grows by this factor.
const GROWTH: usize = 4;
/// An agent may start a sub-agent of its own this long before the first prompt.
const MARGIN_MS: i64 = 10 * 60 * 1000;

/// A page of sessions.
#[non_exhaustive]
pub struct Latest {
    /// The sessions, starting with the one that was at work last.
    pub sessions: Vec<Summary>,
    /// The ids that a short id must be told from: those of the sessions that were seen, and those in files' names.
    pub ids: HashSet<String>,
    /// What could not be read.
    pub unreadable: Vec<Error>,
}

impl Discovery {
    /// Up to `limit` sessions that `filter` accepts. `summarise` reads some sessions, and gives a summary of each.
    pub fn latest(
        mut self,
        limit: usize,
        filter: &SessionFilter,
        summarise: impl FnMut(&[Source]) -> Vec<Summary>,
    ) -> Latest {
        let ids_in_paths = parallel::map(&self.transcripts, |file| (file.last_active(), id_in(&file.path)));
        let mut files: Vec<_> = ids_in_paths.into_iter().zip(&self.transcripts).collect();
        files.sort_by_key(|((time, _), _)| Reverse(*time));
        let mut reader = PageReader { limit, filter, summarise, known: HashMap::new() };
        // A session may have used a model only in a sub-agent, so it cannot be refused until all its files are known.
        let mut newest = if filter.model.is_some() { files.len() } else { limit.saturating_mul(GROWTH).max(1) };
        let mut named = BTreeSet::new();
        loop {
            let is_selected =
                |at: usize, id: &Option<String>| at < newest || id.as_ref().is_some_and(|it| named.contains(it));
            let selection = files.iter().enumerate().filter(|(at, ((_, id), _))| is_selected(*at, id));
            let (sources, unreadable) = self.sessions_in(selection.map(|(_, (_, file))| *file));
            let sources = order::with_times(sources);
            let page = reader.page(&sources);
            let origins = reader.origins(&page, &sources);
            let oldest = page.iter().filter_map(|(time, summary)| summary.started.or(*time)).min();
            let from = oldest.map(|time| Timestamp(time.0.saturating_sub(MARGIN_MS)));
            let needed = if page.len() < limit {
                newest.saturating_mul(GROWTH)
            } else {
                files.partition_point(|((time, _), _)| *time >= from && limit > 0)
            };
            let lacks_origin = files
                .iter()
                .enumerate()
                .any(|(at, ((_, id), _))| !is_selected(at, id) && id.as_ref().is_some_and(|id| origins.contains(id)));
            if newest >= files.len() || (needed <= newest && !lacks_origin) {
                let ids = files.into_iter().filter_map(|((_, id), _)| id);
                let ids = ids.chain(sources.iter().map(|(_, source)| source.id())).collect();
                self.unlisted.extend(unreadable);
                let sessions = page.into_iter().map(|(_, summary)| summary).collect();
                return Latest { sessions, ids, unreadable: self.unlisted };
            }
            newest = newest.max(needed);
            named.extend(origins);
        }
    }
}

/// A session, or its summary, with when it was last at work.
type Timed<T> = (Option<Timestamp>, T);

struct PageReader<'a, F> {
    limit: usize,
    filter: &'a SessionFilter,
    summarise: F,
    /// The summaries so far, by their sessions' files. A larger selection may give a session more files.
    known: HashMap<Vec<PathBuf>, Summary>,
}

impl<F: FnMut(&[Source]) -> Vec<Summary>> PageReader<'_, F> {
    /// Reads `sources` in their order, until none of the rest can be on the page.
    fn page(&mut self, sources: &[Timed<Source>]) -> Vec<Timed<Summary>> {
        let sources: Vec<_> = sources.iter().filter(|(_, source)| self.filter.may_accept(source)).collect();
        let mut page = Vec::<Timed<Summary>>::new();
        let mut read = 0;
        while let Some((next_time, _)) = sources.get(read) {
            let certain = page.partition_point(|(time, _)| time >= next_time);
            if certain >= self.limit {
                break;
            }
            // A filter may accept very few, so the batches grow.
            let count = (self.limit - certain).max(read / GROWTH).min(sources.len() - read);
            let batch = &sources[read..read + count];
            let summaries = self.summaries(batch.iter().map(|(_, source)| source).collect());
            let timed = batch.iter().zip(summaries).map(|((time, _), summary)| (summary.ended.or(*time), summary));
            page.extend(timed.filter(|(_, summary)| self.filter.accepts(summary)));
            page.sort_by_key(|(time, _)| Reverse(*time));
            read += count;
        }
        page.truncate(self.limit);
        page
    }

    /// The ids of the sessions on `page`, and of those that they descend from, as far as `sources` tell.
    fn origins(&mut self, page: &[Timed<Summary>], sources: &[Timed<Source>]) -> BTreeSet<String> {
        let mut ids: BTreeSet<_> = page.iter().map(|(_, summary)| summary.id.clone()).collect();
        let mut parents: BTreeSet<_> = page.iter().filter_map(|(_, summary)| summary.forked_from.clone()).collect();
        while !parents.is_empty() {
            parents.retain(|id| ids.insert(id.clone()));
            let found = sources.iter().map(|(_, source)| source).filter(|source| parents.contains(&source.id()));
            parents = self.summaries(found.collect()).into_iter().filter_map(|it| it.forked_from).collect();
        }
        ids
    }

    fn summaries(&mut self, sources: Vec<&Source>) -> Vec<Summary> {
        let key = |source: &Source| Vec::from_iter(source.paths().into_iter().map(Path::to_owned));
        let unknown: Vec<_> =
            sources.iter().copied().filter(|it| !self.known.contains_key(&key(it))).cloned().collect();
        self.known.extend(unknown.iter().map(key).zip((self.summarise)(&unknown)));
        sources.into_iter().filter_map(|source| self.known.get(&key(source)).cloned()).collect()
    }
}

/// The first UUID in the file's name, or else in that of its folder. Most agents name their files by a session's id.
fn id_in(path: &Path) -> Option<String> {
    const UUID_BYTES: usize = 36;
    let is_uuid = |text: &&[u8]| text[8] == b'-' && text[13] == b'-' && uuid::Uuid::try_parse_ascii(text).is_ok();
    let found = path.iter().rev().take(2).find_map(|name| name.as_encoded_bytes().windows(UUID_BYTES).find(is_uuid))?;
    Some(String::from_utf8_lossy(found).into_owned())
}
