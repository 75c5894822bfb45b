//! Recognising a trajectory. Each file is one session.

use rollbook_core::error::Result;
use rollbook_core::json::{self, Object};

use super::read::is_trajectory;
use crate::copies::SkippedCopies;
use crate::dataset::{self, ContentIds, Splitter, checked};
use crate::detect::{Candidate, Detect, SessionFiles};
use crate::document;
use crate::file::SourceFile;
use crate::lines::mentions;
use crate::task::Task;

/// The start of a trajectory has one of these, unless a long patch comes first.
const SIGNS: [&str; 4] = ["\"mini_version\"", "\"mini-swe-agent-", "\"instance_template\"", "\"exit_status\""];

pub(super) struct Head {
    /// The hash of its content.
    digest: rollbook_core::Digest,
    task: String,
}

impl Detect for Head {
    fn recognise(file: &SourceFile, start: &[u8]) -> Result<Option<Self>> {
        if !SIGNS.iter().any(|sign| mentions(start, sign)) {
            return Ok(None);
        }
        let mut splitter = Splitter::new(dataset::stream(file)?);
        let Some((_, bytes)) = (splitter.peek() == Some(b'{')).then(|| splitter.value()).flatten() else {
            return Ok(None);
        };
        let digest = rollbook_core::Digest::of(&json::compact(bytes));
        let head = match checked(bytes) {
            Ok(text) => Object::parse(text.as_bytes()).filter(is_trajectory).map(|root| Task::of_row(&root).key),
            // One that was copied while it was being written is read as far as it goes.
            Err(_) => {
                let info = document::member(bytes, "info").and_then(Object::of);
                let task = info.filter(|info| info.get("mini_version").is_some()).map(|_| None);
                splitter.skip_damage(&is_trajectory);
                task
            }
        };
        // Several trajectories in one file are the rows of a dataset.
        Ok(head.filter(|_| splitter.peek().is_none()).map(|task| Self { digest, task: task.unwrap_or_default() }))
    }

    fn group(candidates: Vec<Candidate<Self>>, _: &mut SkippedCopies) -> Vec<SessionFiles> {
        let mut ids = ContentIds::default();
        candidates.into_iter().map(|it| (ids.next_of(it.head.digest, &it.head.task), vec![it.file])).collect()
    }
}
