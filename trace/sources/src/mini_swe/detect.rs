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

/// The start of a trajectory has one of these, unless a long patch comes first.
const SIGNS: [&str; 4] = ["\"mini_version\"", "\"mini-swe-agent-", "\"instance_template\"", "\"exit_status\""];

pub(super) struct Head {
    /// The hash of its content.
    digest: rollbook_core::Digest,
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
        let is_one = match checked(bytes) {
            Ok(text) => Object::parse(text.as_bytes()).is_some_and(|root| is_trajectory(&root)),
            // One that was copied while it was being written is read as far as it goes.
            Err(_) => {
                let info = document::member(bytes, "info").and_then(Object::of);
                let has_version = info.is_some_and(|info| info.get("mini_version").is_some());
                splitter.skip_damage(&is_trajectory);
                has_version
            }
        };
        // Several trajectories in one file are the rows of a dataset.
        Ok((is_one && splitter.peek().is_none()).then_some(Self { digest }))
    }

    fn group(candidates: Vec<Candidate<Self>>, _: &mut SkippedCopies) -> Vec<SessionFiles> {
        let mut ids = ContentIds::default();
        candidates.into_iter().map(|it| (ids.next_of(it.head.digest), vec![it.file])).collect()
    }
}
