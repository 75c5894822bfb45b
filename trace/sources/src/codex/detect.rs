//! Recognising rollouts and bundles, and sorting them into sessions.
//!
//! A sub-agent's rollout names its parent, and belongs to that one's session. A fork or a revert needs the rollout that
//! it inherits from too.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use rollbook_core::error::Result;

use super::bundle::{self, Bundle};
use super::family::{MAX_BASES, parents, roots};
use super::head::Head;
use crate::copies::SkippedCopies;
use crate::detect::{Candidate, Detect, SessionFiles};
use crate::file::SourceFile;
use crate::home::{Homes, SessionFolder};
use crate::lines::mentions;
use crate::tie::Tie;

type Rollout = Candidate<Head>;

/// The start of a rollout of any age, or of a bundle's log, has one of these.
const SIGNS: [&str; 4] = ["\"payload\"", "\"record_type\"", "\"instructions\"", "\"session\""];

/// The folders of live and of archived rollouts, in Codex's own.
pub(super) const SESSIONS: &str = "sessions";
const ARCHIVED_SESSIONS: &str = "archived_sessions";

pub(super) fn own_folder(homes: &Homes) -> PathBuf {
    homes.folder("CODEX_HOME", ".codex")
}

pub(super) fn session_folders(homes: &Homes) -> Vec<SessionFolder> {
    let rollouts = [SESSIONS, ARCHIVED_SESSIONS].map(|name| SessionFolder {
        opens: |_, name| name.ends_with(".jsonl") || (name.starts_with("rollout-") && name.ends_with(".json")),
        ..SessionFolder::of_lines(own_folder(homes).join(name))
    });
    let bundles = homes.given("CODEX_ROLLOUT_TRACE_ROOT").map(|path| SessionFolder {
        enters: |depth, _| depth == 1,
        opens: |_, name| name == "trace.jsonl",
        ..SessionFolder::of_lines(path)
    });
    rollouts.into_iter().chain(bundles).collect()
}

/// The start of one of Codex's files.
pub(super) enum FileStart {
    Rollout(Box<Head>),
    /// A bundle's event log.
    Bundle(bundle::Start),
}

impl Detect for FileStart {
    fn recognise(file: &SourceFile, start: &[u8]) -> Result<Option<Self>> {
        match bundle::Start::of(start) {
            Some(start) => Ok(Some(Self::Bundle(start))),
            None => Ok(Head::read(file)?.map(|head| Self::Rollout(head.into()))),
        }
    }

    fn claimed_folder(&self, file: &SourceFile) -> Option<PathBuf> {
        matches!(self, Self::Bundle(_)).then(|| bundle::payloads_folder(file))
    }

    fn ties(file: &SourceFile, start: &[u8], may_read_whole: bool) -> Result<Vec<Tie>> {
        // Recognising a rollout reads the first line of any JSON, which may be all of a large file.
        if !may_read_whole && !SIGNS.iter().any(|sign| mentions(start, sign)) {
            return Ok(Vec::new());
        }
        Ok(match Self::recognise(file, start)? {
            Some(Self::Rollout(head)) => {
                let base = head.base.map(|(rollout, _)| rollout);
                Tie::names([Some(head.thread), Some(head.rollout), head.parent, head.forked_from, base])
            }
            Some(Self::Bundle(bundle)) => {
                let folder = file.path.parent().map(|folder| Tie::Path(folder.into()));
                Tie::names([Some(bundle.root), bundle.trace]).into_iter().chain(folder).collect()
            }
            None => Vec::new(),
        })
    }

    fn group(candidates: Vec<Candidate<Self>>, skipped_copies: &mut SkippedCopies) -> Vec<SessionFiles> {
        let mut rollouts = Vec::new();
        let mut bundles = Vec::new();
        for Candidate { file, head, is_named } in candidates {
            match head {
                Self::Rollout(head) => rollouts.push(Candidate { file, head: *head, is_named }),
                Self::Bundle(start) => bundles.push((start, file)),
            }
        }
        // Folder names do not sort by time. Of two copies of one bundle, the longer wins.
        bundles.sort_by_cached_key(|(start, file)| (start.time, start.trace.clone(), u64::MAX - file.stored_bytes()));
        bundles.dedup_by(|later, kept| {
            later.0.trace.is_some()
                && (&later.0.trace, later.0.time) == (&kept.0.trace, kept.0.time)
                && skipped_copies.skip(later, kept, |(_, file)| file)
        });
        let traced = bundles.iter().map(|(start, _)| start.root.as_str()).collect();
        let (mut sessions, roots) = group_rollouts(rollouts, &traced, skipped_copies);
        let mut places: HashMap<_, _> = sessions.iter().enumerate().map(|(at, (id, _))| (id.clone(), at)).collect();
        let mut folders = HashSet::new();
        for (start, log) in &bundles {
            let id = roots.get(&start.root).unwrap_or(&start.root);
            let at = *places.entry(id.clone()).or_insert_with(|| {
                sessions.push((id.clone(), Vec::new()));
                sessions.len() - 1
            });
            sessions[at].1.extend(bundle::files(log, &mut folders));
        }
        sessions
    }

    fn files_with_spans(files: &[Arc<SourceFile>]) -> Result<usize> {
        Ok(Bundle::among(files)?.1)
    }
}

/// Sorts rollouts into sessions. A session's own files come first, its root's before all.
///
/// `traced` are the threads that have bundles, which hold their sub-agents too. Also returns each thread's session.
fn group_rollouts(
    mut candidates: Vec<Rollout>,
    traced: &HashSet<&str>,
    skipped_copies: &mut SkippedCopies,
) -> (Vec<SessionFiles>, HashMap<String, String>) {
    // Of two copies of one rollout, the plain one wins, and then the longer.
    candidates
        .sort_by_cached_key(|it| (it.head.rollout.clone(), !it.file.is_plain(), u64::MAX - it.file.stored_bytes()));
    candidates.dedup_by(|later, kept| {
        later.head.rollout == kept.head.rollout && skipped_copies.skip(later, kept, |it| &it.file)
    });
    candidates.sort_by(|a, b| (a.head.started, &a.file.path).cmp(&(b.head.started, &b.file.path)));
    let mut parents = parents(candidates.iter().map(|it| &it.head));
    for thread in traced {
        parents.entry(thread).or_default();
    }
    let roots = roots(&parents);
    let mut nearby = Nearby::default();
    let by_rollout: HashMap<&str, &Rollout> = candidates.iter().map(|it| (it.head.rollout.as_str(), it)).collect();
    let mut sessions: BTreeMap<&str, Vec<&Rollout>> = BTreeMap::new();
    for candidate in &candidates {
        sessions.entry(roots[candidate.head.thread.as_str()]).or_default().push(candidate);
    }
    let with_bases = |(id, mut own): (&str, Vec<&Rollout>)| {
        own.sort_by_key(|it| it.head.thread != id);
        let mut files: Vec<_> = own.iter().map(|it| it.file.clone()).collect();
        let mut known: HashSet<String> = own.iter().map(|it| it.head.rollout.clone()).collect();
        for candidate in &own {
            let mut next = inherits_from(&candidate.head);
            // One base past the limit is kept, so that reading the session finds out that there are too many.
            for _ in 0..=MAX_BASES {
                let Some(rollout) = next.take().filter(|rollout| known.insert(rollout.clone())) else { break };
                let given = by_rollout.get(rollout.as_str()).map(|base| (base.file.clone(), inherits_from(&base.head)));
                let wanted = candidate.is_named && candidate.head.base.is_some();
                if let Some((file, earlier)) =
                    given.or_else(|| wanted.then(|| nearby.find(&candidate.file, &rollout))?)
                {
                    files.push(file);
                    next = earlier;
                }
            }
        }
        (own.first().and_then(|it| it.head.started), id.to_owned(), files)
    };
    let mut sessions: Vec<_> = sessions.into_iter().map(with_bases).collect();
    sessions.sort_by_key(|(started, ..)| *started);
    let roots = traced.iter().map(|thread| (thread.to_string(), roots[thread].to_owned())).collect();
    (sessions.into_iter().map(|(_, id, files)| (id, files)).collect(), roots)
}

fn inherits_from(head: &Head) -> Option<String> {
    head.base.as_ref().map(|(rollout, _)| rollout.clone()).or_else(|| head.forked_from.clone())
}

/// The files in each place where a rollout has been looked for.
#[derive(Default)]
pub(super) struct Nearby(HashMap<PathBuf, Vec<walkdir::DirEntry>>);

impl Nearby {
    /// The files in the folder of `file` or, if that is in a Codex home, among its live and archived sessions.
    fn entries(&mut self, file: &SourceFile) -> Option<&[walkdir::DirEntry]> {
        let file = std::path::absolute(file.link_target().map_or_else(|| file.path.clone(), |it| it.path)).ok()?;
        let above = |levels, name| file.ancestors().nth(levels).filter(|folder| folder.ends_with(name))?.parent();
        let home = above(4, SESSIONS).or(above(1, ARCHIVED_SESSIONS)).or(above(4, ARCHIVED_SESSIONS));
        let (folders, depth) = match home {
            Some(home) => (vec![home.join(SESSIONS), home.join(ARCHIVED_SESSIONS)], 4),
            None => (vec![file.parent()?.to_owned()], 1),
        };
        Some(self.0.entry(folders[0].clone()).or_insert_with(|| {
            let walks = folders.iter().flat_map(|it| walkdir::WalkDir::new(it).max_depth(depth).sort_by_file_name());
            walks.flatten().filter(|entry| entry.file_type().is_file()).collect()
        }))
    }

    /// Looks for a rollout near `file`. Also gives the rollout that this one inherits from.
    fn find(&mut self, file: &SourceFile, rollout: &str) -> Option<(Arc<SourceFile>, Option<String>)> {
        let mut named = self.entries(file)?.iter().filter(|it| it.file_name().to_string_lossy().contains(rollout));
        let (file, head) = named.find_map(|entry| open(entry).filter(|(_, head)| head.rollout == rollout))?;
        Some((file, inherits_from(&head)))
    }

    /// The rollouts near `file` that, by the times in their names, were not started before it.
    pub(super) fn later_than(&mut self, file: &SourceFile) -> Vec<(Arc<SourceFile>, Arc<Head>)> {
        let start = file.stem().get(.."rollout-2000-01-01".len()).filter(|it| it.starts_with("rollout-"));
        let is_later = |entry: &&walkdir::DirEntry| {
            let name = entry.file_name().to_string_lossy();
            name.starts_with("rollout-") && Some(&*name) >= start
        };
        self.entries(file).unwrap_or_default().iter().filter(is_later).filter_map(open).collect()
    }
}

fn open(entry: &walkdir::DirEntry) -> Option<(Arc<SourceFile>, Arc<Head>)> {
    let file = SourceFile::on_disk(entry.path(), entry.file_name().to_str()?);
    let head = Head::remembered(&file).ok()??;
    Some((file.into(), head))
}
