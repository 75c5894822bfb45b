//! Sorting files into sessions, for the agents that keep one conversation in each file and name a sub-agent's parent.

use std::collections::HashMap;
use std::sync::Arc;

use rollbook_core::Timestamp;

use crate::copies::SkippedCopies;
use crate::detect::SessionFiles;
use crate::file::SourceFile;

/// The file of one conversation.
pub(crate) struct Member {
    pub(crate) file: Arc<SourceFile>,
    pub(crate) id: String,
    /// For a sub-agent, the id of the conversation that started it.
    pub(crate) parent: Option<String>,
    /// Two files with one id are copies of each other only if this is the same too.
    pub(crate) started: Option<Timestamp>,
}

/// Each session is a file, followed by those of its sub-agents at any depth. A sub-agent whose parent is not among
/// `members` is a session of its own.
pub(crate) fn group(mut members: Vec<Member>, skipped_copies: &mut SkippedCopies) -> Vec<SessionFiles> {
    members.sort_by_cached_key(|it| (it.started, it.id.clone(), it.parent.clone(), u64::MAX - it.file.stored_bytes()));
    members.dedup_by(|later, kept| {
        (&later.id, &later.parent, later.started) == (&kept.id, &kept.parent, kept.started)
            && skipped_copies.skip(later, kept, |it| &it.file)
    });
    let by_id: HashMap<_, usize> = members.iter().zip(0..).map(|(it, index)| (it.id.as_str(), index)).collect();
    let mut children = vec![Vec::new(); members.len()];
    let mut roots = Vec::new();
    for (index, member) in members.iter().enumerate() {
        match member.parent.as_deref().and_then(|parent| by_id.get(parent).copied()) {
            Some(parent) => children[parent].push(index),
            None => roots.push(index),
        }
    }
    let mut is_taken = vec![false; members.len()];
    let mut sessions = Vec::new();
    // Files that name each other as parents have no root, so the oldest of them becomes one.
    for root in roots.into_iter().chain(0..members.len()) {
        let mut files = Vec::new();
        let mut waiting = vec![root];
        while let Some(index) = waiting.pop() {
            if !std::mem::replace(&mut is_taken[index], true) {
                files.push(members[index].file.clone());
                waiting.extend(children[index].iter().rev());
            }
        }
        sessions.extend((!files.is_empty()).then(|| (members[root].id.clone(), files)));
    }
    sessions
}
