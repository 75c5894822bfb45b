//! Recognising transcripts, and sorting them into sessions.
//!
//! A sub-agent's lines carry its parent's session id. A resumed or forked session starts with a copy of another's
//! lines, under the same `uuid`s. It is a session of its own, which reads that file to know what not to count again.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, Read};
use std::path::PathBuf;
use std::sync::Arc;

use rollbook_core::Timestamp;
use rollbook_core::error::Result;
use rollbook_core::files::folder_of;
use rollbook_core::json::Object;

use super::key::Key;
use super::line::is_bookkeeping;
use crate::copies::SkippedCopies;
use crate::detect::{Candidate, Detect, SessionFiles};
use crate::file::SourceFile;
use crate::home::{Homes, SessionFolder};
use crate::lines;
use crate::tie::Tie;

/// A file with this many lines that are not Claude Code's before its first message is something else.
const SNIFF_LINES: u64 = 4;
/// The start of a transcript has at least one of these.
const SIGNS: [&str; 6] = [
    "\"parentUuid\"",
    "\"sessionId\"",
    "\"leafUuid\"",
    "\"isSidechain\"",
    "\"file-history-snapshot\"",
    "\"queue-operation\"",
];
/// A compaction's boundary is a far shorter line than this.
const BOUNDARY_BYTES: u64 = 1 << 20;

/// The variable that moves Claude Code's own folder.
pub(super) const FOLDER_VARIABLE: &str = "CLAUDE_CONFIG_DIR";

pub(super) fn own_folder(homes: &Homes) -> PathBuf {
    homes.folder(FOLDER_VARIABLE, ".claude")
}

/// It holds a folder of sessions for each project.
pub(super) fn projects_folder(homes: &Homes) -> PathBuf {
    own_folder(homes).join("projects")
}

pub(super) fn session_folders(homes: &Homes) -> Vec<SessionFolder> {
    // A few releases of version 1 kept their files there.
    let older = homes.given(FOLDER_VARIABLE).is_none().then(|| homes.folder("XDG_CONFIG_HOME", ".config"));
    let paths = [projects_folder(homes)].into_iter().chain(older.map(|folder| folder.join("claude/projects")));
    let enters = |depth, name: &str| depth == 1 || !matches!(name, "memory" | "tool-results");
    paths.map(|path| SessionFolder { enters, ..SessionFolder::of_lines(path) }).collect()
}

#[derive(Clone, Default)]
pub(super) struct Head {
    pub(super) id: String,
    /// The session that its first lines name: a sub-agent's parent, and often the one that a copy was made from.
    session: String,
    /// For a sub-agent's file, that agent's id.
    pub(super) agent: Option<String>,
    pub(super) forked_from: Option<String>,
    pub(super) version: String,
    /// Its first message or compaction, which a copy of the file shares, and the time of that.
    first: Option<Key>,
    started: Option<Timestamp>,
    starts_compacted: bool,
}

impl Detect for Head {
    /// A transcript with no conversation is not recognised.
    fn recognise(file: &SourceFile, start: &[u8]) -> Result<Option<Self>> {
        if !SIGNS.iter().any(|sign| lines::mentions(start, sign)) {
            return Ok(None);
        }
        let mut head: Option<Self> = None;
        let mut foreign_lines = 0;
        lines::first_records(file, |_, record| {
            let kind = record.str("type").unwrap_or_default();
            let in_tree = record.members().any(|(key, _)| key == "parentUuid" || key == "isSidechain");
            let Some(uuid) = record.str("uuid").filter(|_| in_tree && !kind.is_empty()) else {
                foreign_lines += u64::from(!is_bookkeeping(&kind) && record.get("sessionId").is_none());
                return foreign_lines < SNIFF_LINES;
            };
            let head = head.get_or_insert_with(|| Self::of(file, &record));
            head.starts_compacted = record.str("subtype").is_some_and(|subtype| subtype == "compact_boundary");
            head.first = (head.starts_compacted || record.get("message").is_some()).then(|| Key::of(&uuid));
            head.started = record.str("timestamp").and_then(|time| Timestamp::parse(&time));
            head.first.is_none()
        })?;
        Ok(head.inspect(|head| file.remember(head.clone())))
    }

    fn ties(file: &SourceFile, start: &[u8], _: bool) -> Result<Vec<Tie>> {
        let Some(head) = Self::recognise(file, start)? else { return Ok(Vec::new()) };
        let first = head.first.map(|first| format!("{first:?}"));
        let mut ties = Tie::names([Some(head.id), Some(head.session), head.forked_from, first]);
        // The session that it is a copy of may be any in its folder.
        ties.extend(
            file.path.parent().filter(|_| head.starts_compacted && head.agent.is_none()).map(|it| Tie::Path(it.into())),
        );
        Ok(ties)
    }

    fn group(mut candidates: Vec<Candidate<Head>>, skipped_copies: &mut SkippedCopies) -> Vec<SessionFiles> {
        candidates.extend(agents_beside(&candidates));
        // Of several copies of one file, the longest should have all that the others have.
        candidates.sort_by_cached_key(|it| (it.head.identity(), u64::MAX - it.file.stored_bytes()));
        candidates.dedup_by(|later, kept| {
            later.head.identity() == kept.head.identity() && skipped_copies.skip(later, kept, |it| &it.file)
        });
        // Lines that two files share count for the file that comes first in this order, so they count exactly once.
        candidates.sort_by_cached_key(|it| {
            (it.head.started, it.head.source().is_some(), it.file.stored_bytes(), it.file.path.clone())
        });
        let (agents, sessions): (Vec<_>, Vec<_>) = candidates.into_iter().partition(|it| it.head.agent.is_some());

        let mut by_id: HashMap<&str, Vec<usize>> = HashMap::new();
        let mut holders = compactions(&sessions);
        let mut groups: Vec<SessionFiles> = Vec::new();
        for (index, Candidate { file, head, .. }) in sessions.iter().enumerate() {
            let same_start = head.first.map(|first| holders.entry(first).or_default());
            let named = head.source().and_then(|source| by_id.get(source));
            let earlier = same_start.as_deref().into_iter().chain(named).flatten().copied().filter(|it| *it < index);
            let mut bases: Vec<_> = earlier.collect();
            bases.sort_unstable();
            bases.dedup();
            let bases = bases.into_iter().map(|base| sessions[base].file.clone());
            groups.push((head.id.clone(), [file.clone()].into_iter().chain(bases).collect()));
            same_start.into_iter().for_each(|holders| holders.push(index));
            by_id.entry(&head.id).or_default().push(index);
        }
        for Candidate { file, head, .. } in agents {
            let nearness = |index: &&usize| {
                sessions[**index].file.path.components().zip(file.path.components()).take_while(|(a, b)| a == b).count()
            };
            match by_id.get(head.session.as_str()).and_then(|parents| parents.iter().max_by_key(nearness)) {
                Some(parent) => groups[*parent].1.push(file),
                None => groups.push((head.id, vec![file])),
            }
        }
        add_originals_of_agents(&mut groups, &sessions);
        groups
    }
}

/// A repaired session has copies of its original's sub-agents, and reads those too to know what not to count again.
fn add_originals_of_agents(groups: &mut [SessionFiles], sessions: &[Candidate<Head>]) {
    let by_id: HashMap<_, _> = sessions.iter().enumerate().map(|(index, it)| (it.head.id.as_str(), index)).collect();
    for (index, Candidate { head, .. }) in sessions.iter().enumerate() {
        let original = head.forked_from.as_deref().and_then(|id| by_id.get(id)).filter(|it| **it < index);
        let Some(original) = original else { continue };
        let own: HashSet<_> = groups[index].1.iter().map(|file| file.stem()).collect();
        let is_copied = |file: &&Arc<SourceFile>| file.stem().starts_with("agent-") && own.contains(file.stem());
        let copied: Vec<_> = groups[*original].1.iter().filter(is_copied).cloned().collect();
        groups[index].1.extend(copied);
    }
}

impl Head {
    /// The head that `file` had when it was found, or else the one that it has now.
    pub(super) fn of_file(file: &SourceFile) -> Result<Option<Self>> {
        file.recall().map_or_else(|| Self::recognise(file, &file.start()?), |head| Ok(Some(head)))
    }

    /// What a file shares with a mere copy of it. A sub-agent that was copied into another session is not one.
    fn identity(&self) -> (String, Option<Key>, Option<String>) {
        (self.id.clone(), self.first, self.agent.as_ref().map(|_| self.session.clone()))
    }

    /// Whether this is the file of a sub-agent of the session that `root` starts.
    pub(super) fn is_agent_of(&self, root: &Self) -> bool {
        self.agent.is_some() && self.session == root.id
    }

    fn of(file: &SourceFile, record: &Object<'_>) -> Self {
        let stem = file.stem();
        let session = record.string("sessionId").unwrap_or_default();
        let named = stem.strip_prefix("agent-").map(str::to_owned);
        let agent = record.string("agentId").or(named).filter(|_| record.flag("isSidechain") == Some(true));
        let id = match &agent {
            Some(agent) => format!("agent-{agent}"),
            // Copied lines can keep the id of their old session, and the file is named for the new one.
            None if session.is_empty() || uuid::Uuid::try_parse(stem).is_ok() => stem.to_owned(),
            None => session.clone(),
        };
        let forked_from = record.object("forkedFrom").string("sessionId");
        let version = record.string("version").unwrap_or_default();
        Self { id, session, agent, forked_from, version, ..Self::default() }
    }

    /// The other session that its first lines name.
    fn source(&self) -> Option<&str> {
        self.forked_from.as_deref().or(Some(self.session.as_str()).filter(|session| *session != self.id))
    }
}

/// The files of the sub-agents of each session that was named by its file.
fn agents_beside(candidates: &[Candidate<Head>]) -> Vec<Candidate<Head>> {
    let named = || candidates.iter().filter(|it| it.is_named && it.head.agent.is_none());
    let ids: HashSet<_> = named().map(|it| &it.head.id).collect();
    let mut searched = HashSet::<PathBuf>::new();
    let mut found = Vec::new();
    let targets: Vec<_> = named().filter_map(|it| it.file.link_target()).collect();
    for file in named().map(|it| &*it.file).chain(&targets) {
        let folder = folder_of(&file.path);
        for (place, depth) in [(folder.to_owned(), 1), (folder.join(file.stem()).join("subagents"), usize::MAX)] {
            if !searched.insert(place.clone()) {
                continue;
            }
            let entries = walkdir::WalkDir::new(place).max_depth(depth).sort_by_file_name().into_iter().flatten();
            let agent = |entry: walkdir::DirEntry| {
                entry.file_name().to_str()?.strip_prefix("agent-")?;
                let file = file.companion(entry.path().strip_prefix(folder).ok()?.to_str()?)?;
                let head = Head::of_file(&file).ok()??;
                (head.agent.is_some() && ids.contains(&head.session)).then_some(Candidate {
                    file,
                    head,
                    is_named: false,
                })
            };
            found.extend(entries.filter_map(agent));
        }
    }
    found
}

/// The indexes of the sessions that hold each compaction, in the folders where a later file starts with one.
///
/// A copy of a compacted session starts at the compaction, so only a search tells whose copy it is.
fn compactions(sessions: &[Candidate<Head>]) -> HashMap<Key, Vec<usize>> {
    let copies = sessions.iter().enumerate().filter(|(_, it)| it.head.starts_compacted);
    let latest_copy: HashMap<_, _> = copies.map(|(index, copy)| (folder_of(&copy.file.path), index)).collect();
    let mut holders: HashMap<Key, Vec<usize>> = HashMap::new();
    for (index, Candidate { file, .. }) in sessions.iter().enumerate() {
        if latest_copy.get(folder_of(&file.path)).is_some_and(|copy| index < *copy) {
            boundaries(file).into_iter().for_each(|boundary| holders.entry(boundary).or_default().push(index));
        }
    }
    holders
}

/// The compactions in `file`, found without parsing its other lines. A fault is reported when the file is read.
fn boundaries(file: &SourceFile) -> Vec<Key> {
    let Ok(mut content) = file.content() else { return Vec::new() };
    let finder = memchr::memmem::Finder::new("\"compact_boundary\"");
    let mut line = Vec::new();
    let mut found = Vec::new();
    while content.by_ref().take(BOUNDARY_BYTES).read_until(b'\n', &mut line).is_ok_and(|len| len > 0) {
        let record = finder.find(&line).and_then(|_| Object::parse(&line));
        found.extend(record.and_then(|record| Some(Key::of(&record.str("uuid")?))));
        line.clear();
    }
    found
}
