//! The first phase: notes from one session.

use rollbook_machine::layout;
use rollbook_trace::{Seq, Summary};
use serde::Deserialize;

use super::{Memory, Note, Notes, PhaseFailure, answer, digest};
use crate::memory_file::mask;
use crate::{Agent, Error, Result};

/// How much of a session is read, where the model's window is not smaller.
const MAX_TOKENS: u64 = 40_000;
const MAX_NOTES: usize = 20;
const NOTE_TOKENS: u64 = 150;

#[derive(Deserialize)]
struct Answer {
    notes: Vec<RawNote>,
}

#[derive(Deserialize)]
struct RawNote {
    text: String,
    events: Vec<Seq>,
}

impl Memory {
    /// Has `agent`'s model read the session `id` in its store, and keeps the notes. They replace any that it had.
    ///
    /// # Errors
    /// If that session cannot be read, or a log or the notes cannot be written. The inner error is for a model that
    /// fails or cites an event that it was not shown; the session is then still unread.
    pub async fn extract(&self, agent: &Agent, id: &str) -> Result<Result<Notes, PhaseFailure>> {
        let trace = agent.store().find(id)?.read()?;
        let summary = Summary::of(&trace);
        if !summary.resumable {
            return Err(Error::Foreign { agent: summary.agent });
        }
        let room = agent.settings().compaction_limit().map_or(MAX_TOKENS, |limit| MAX_TOKENS.min(limit / 2));
        let shown = digest::of(&trace, room);
        let prompt: String = shown.values().map(|line| format!("{line}\n")).collect();

        let reader = agent.for_memory(&self.new_draft()?, include_str!("../prompts/extract.md"), &[]);
        let mut thread = reader.start_thread().await?;
        let turn = thread.run(format!("The record of session {}:\n{prompt}", summary.id)).await?;
        let session = thread.id().to_owned();
        thread.close()?;
        self.drop_draft()?;

        let note = |RawNote { mut text, events }| {
            if events.is_empty() || events.iter().any(|seq| !shown.contains_key(seq)) {
                return Err("a note does not cite events that the model was shown".to_owned());
            }
            mask(&mut [&mut text]);
            let text = layout::truncate(&text.split_whitespace().collect::<Vec<_>>().join(" "), 0, NOTE_TOKENS);
            let events = events.into_iter().map(|seq| (seq, trace.record(seq).and_then(|it| it.id))).collect();
            Ok(Note { text, events })
        };
        let read = |answer: String| {
            let Answer { notes } = serde_json::from_str(rollbook_core::items::strip_code_fence(&answer))
                .map_err(|_| "the model's answer is not the JSON that it was asked for")?;
            notes.into_iter().take(MAX_NOTES).map(note).collect()
        };
        let notes = match answer(turn).and_then(read) {
            Ok(notes) => notes,
            Err(problem) => return Ok(Err(PhaseFailure { session, problem })),
        };
        let Summary { id, cwd, started, turns, .. } = summary;
        let notes =
            Notes { session: id, cwd, started, turns, extracted_by: Some(session), consolidated_by: None, notes };
        self.save(&notes).map(|()| Ok(notes))
    }
}
