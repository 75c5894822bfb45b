//! Recognising Copilot CLI's files. Each is one session, with its sub-agents in it.

use std::path::{Path, PathBuf};

use rollbook_core::Timestamp;
use rollbook_core::error::Result;

use crate::copies::SkippedCopies;
use crate::detect::{Candidate, Detect, SessionFiles};
use crate::family::{self, Member};
use crate::file::SourceFile;
use crate::home::{Homes, SessionFolder};
use crate::lines::{self, mentions};
use crate::tie::Tie;

/// A file is recognised within this many lines, so that a damaged first line does not hide it.
const SNIFF_LINES: u64 = 4;

pub(super) fn own_folder(homes: &Homes) -> PathBuf {
    homes.folder("COPILOT_HOME", ".copilot")
}

/// A session's folder also has its checkpoints, and the files that it made.
pub(super) fn session_folders(homes: &Homes) -> Vec<SessionFolder> {
    vec![SessionFolder {
        enters: |depth, name| depth == 1 && !name.starts_with('.'),
        opens: |depth, name| if depth == 1 { name.ends_with(".jsonl") } else { name == "events.jsonl" },
        ..SessionFolder::of_lines(own_folder(homes).join("session-state"))
    }]
}

#[derive(Default)]
pub(super) struct Head {
    id: String,
    pub(super) started: Option<Timestamp>,
    pub(super) version: String,
}

impl Detect for Head {
    fn recognise(file: &SourceFile, start: &[u8]) -> Result<Option<Self>> {
        if !mentions(start, "\"session.start\"") && !mentions(start, "\"user.message\"") {
            return Ok(None);
        }
        lines::find_in_first(file, SNIFF_LINES, |record| {
            let data = record.object("data");
            match record.str("type").as_deref() {
                Some("session.start") => data.string("sessionId").map(|id| Self {
                    id,
                    started: record.str("timestamp").and_then(|time| Timestamp::parse(&time)),
                    version: data.string("copilotVersion").unwrap_or_default(),
                }),
                Some("user.message") if data.get("content").and(record.get("parentId")).is_some() => {
                    Some(Self { id: id_in_path(file), ..Self::default() })
                }
                _ => None,
            }
        })
    }

    fn ties(file: &SourceFile, start: &[u8], _: bool) -> Result<Vec<Tie>> {
        Ok(Tie::names([Self::recognise(file, start)?.map(|head| head.id)]))
    }

    fn group(candidates: Vec<Candidate<Self>>, skipped_copies: &mut SkippedCopies) -> Vec<SessionFiles> {
        let member = |Candidate { file, head, .. }: Candidate<Self>| Member {
            file,
            id: head.id,
            parent: None,
            started: head.started,
        };
        family::group(candidates.into_iter().map(member).collect(), skipped_copies)
    }
}

/// The file is `<id>/events.jsonl`, or in older versions `<id>.jsonl`.
fn id_in_path(file: &SourceFile) -> String {
    let folder = file.path.parent().and_then(Path::file_name).filter(|_| file.stem() == "events");
    folder.map_or(file.stem().into(), |folder| folder.to_string_lossy().into_owned())
}
