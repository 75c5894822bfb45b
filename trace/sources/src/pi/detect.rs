//! Recognising pi's files, and finding the session that each was forked from.

use std::collections::HashMap;
use std::path::PathBuf;

use rollbook_core::error::Result;
use rollbook_core::event::Settings;
use rollbook_core::json::Object;
use rollbook_core::{Timestamp, build};

use crate::copies::SkippedCopies;
use crate::detect::{Candidate, Detect, SessionFiles};
use crate::file::SourceFile;
use crate::home::{Homes, SessionFolder};
use crate::lines;
use crate::tie::Tie;

/// A file is recognised within this many lines, so that a damaged header does not hide it.
const SNIFF_LINES: u64 = 4;

/// The variable that moves pi's own folder.
pub(super) const FOLDER_VARIABLE: &str = "PI_CODING_AGENT_DIR";

pub(super) fn own_folder(homes: &Homes) -> PathBuf {
    homes.given_with_tilde(FOLDER_VARIABLE).unwrap_or_else(|| homes.home.join(".pi/agent"))
}

/// It holds a folder of sessions for each project.
pub(super) fn projects_folder(homes: &Homes) -> PathBuf {
    own_folder(homes).join("sessions")
}

pub(super) fn session_folders(homes: &Homes) -> Vec<SessionFolder> {
    let chosen = homes.given_with_tilde("PI_CODING_AGENT_SESSION_DIR");
    let chosen = chosen.map(|path| SessionFolder { enters: |depth, _| depth == 1, ..SessionFolder::of_lines(path) });
    [SessionFolder::of_lines(projects_folder(homes))].into_iter().chain(chosen).collect()
}

#[derive(Default)]
pub(super) struct Head {
    id: String,
    pub(super) started: Option<Timestamp>,
    pub(super) settings: Settings,
    /// The session that it was forked from. The header gives a path, which is never followed.
    pub(super) parent: Option<String>,
}

impl Detect for Head {
    fn recognise(file: &SourceFile, start: &[u8]) -> Result<Option<Head>> {
        if !["\"session\"", "\"parentId\""].iter().any(|sign| lines::mentions(start, sign)) {
            return Ok(None);
        }
        lines::find_in_first(file, SNIFF_LINES, |record| {
            let has = |key| record.members().any(|(name, _)| name == key);
            match record.str("type").as_deref() {
                Some("session") if has("id") && has("cwd") => Some(Head::of(record)),
                Some("message" | "model_change") if has("parentId") && has("timestamp") => {
                    Some(Head { id: id_in(file.stem()).into(), ..Head::default() })
                }
                _ => None,
            }
        })
    }

    fn ties(file: &SourceFile, start: &[u8], _: bool) -> Result<Vec<Tie>> {
        let Some(head) = Self::recognise(file, start)? else { return Ok(Vec::new()) };
        Ok(Tie::names([Some(head.id), head.parent]))
    }

    /// Each file is a session. A fork starts with a copy of its parent's entries, so it reads that file too.
    fn group(mut candidates: Vec<Candidate<Head>>, skipped_copies: &mut SkippedCopies) -> Vec<SessionFiles> {
        candidates.sort_by_cached_key(|it| (it.head.started, it.head.id.clone(), u64::MAX - it.file.stored_bytes()));
        candidates.dedup_by(|later, kept| {
            (&later.head.id, later.head.started) == (&kept.head.id, kept.head.started)
                && skipped_copies.skip(later, kept, |it| &it.file)
        });
        let mut groups = Vec::<SessionFiles>::new();
        let mut by_id = HashMap::<String, usize>::new();
        for Candidate { file, head, .. } in candidates {
            // Only an older session can be a parent, which also rules out a cycle.
            let parent = head.parent.and_then(|parent| by_id.get(&parent));
            let parent = parent.and_then(|parent| groups[*parent].1.first().cloned());
            by_id.insert(head.id.clone(), groups.len());
            groups.push((head.id, [file].into_iter().chain(parent).collect()));
        }
        groups
    }
}

impl Head {
    fn of(header: &Object<'_>) -> Self {
        let parent = header.str("parentSession").or_else(|| header.str("branchedFrom"));
        let model = header.string("modelId");
        let provider = header.string("provider");
        Self {
            id: header.string("id").unwrap_or_default(),
            started: header.str("timestamp").and_then(|time| Timestamp::parse(&time)),
            settings: build!(Settings { model, provider, cwd: header.string("cwd"), ..Settings::default() }),
            parent: parent.and_then(|path| path.rsplit(['/', '\\']).next().map(|name| id_in(name).to_owned())),
        }
    }
}

/// The session id in a file's name, which is `<time>_<id>.jsonl`.
fn id_in(name: &str) -> &str {
    let stem = name.strip_suffix(".jsonl").unwrap_or(name);
    stem.split_once('_').map_or(stem, |(_, id)| id)
}
