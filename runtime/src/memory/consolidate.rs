//! The second phase: new notes into MEMORY.md.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use rollbook_machine::tool::name::APPLY_PATCH;

use super::{Memory, Notes, PhaseFailure, answer};
use crate::memory_file::{self, FILE, MAX_BYTES, mask};
use crate::{Agent, Result};

/// How many turns the model gets to write a valid draft.
const MAX_TURNS: usize = 3;

static LINK: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\[[\w-]+#\d+\]").expect("a valid pattern"));

impl Memory {
    /// Has `agent`'s model take the new notes into MEMORY.md. Returns its session, or `None` if no note is new.
    ///
    /// # Errors
    /// If a log or a file cannot be written. The inner error is for a model that fails or leaves a draft that does not
    /// hold; MEMORY.md is then as it was, and the notes are still new.
    pub async fn consolidate(&self, agent: &Agent) -> Result<Result<Option<String>, PhaseFailure>> {
        let mut new = self.notes()?;
        new.retain(|notes| notes.consolidated_by.is_none() && !notes.notes.is_empty());
        if new.is_empty() {
            return Ok(Ok(None));
        }
        let before = self.text()?;
        let draft = self.new_draft()?;
        let mut old = if before.trim().is_empty() { "# Memory\n".to_owned() } else { before.clone() };
        mask(&mut [&mut old]);
        self.replace(&draft.join(FILE), old.as_bytes())?;
        let offered = new.iter().map(format_notes).collect::<String>();
        let mut prompt = format!(
            "{FILE} may have {MAX_BYTES} bytes. It now reads:\n\n{old}\nThe new notes, the earliest first:\n{offered}"
        );

        let writer = agent.for_memory(&draft, include_str!("../prompts/consolidate.md"), &[APPLY_PATCH]);
        let mut thread = writer.start_thread().await?;
        let mut outcome = Err(String::new());
        for _ in 0..MAX_TURNS {
            if let Err(problem) = answer(thread.run(prompt).await?) {
                outcome = Err(problem);
                break;
            }
            let mut text = memory_file::read(&draft.join(FILE))?;
            mask(&mut [&mut text]);
            outcome = validate_draft(&text, &old, &offered).map(|()| text);
            let Err(problem) = &outcome else { break };
            prompt = format!("The draft cannot be used, because {problem}. Put that right.");
        }
        let session = thread.id().to_owned();
        thread.close()?;
        self.drop_draft()?;
        // A person's editor does not take the lock.
        if self.text()? != before {
            outcome = Err(format!("{FILE} was edited meanwhile"));
        }
        match outcome {
            Ok(text) => self.publish(&text)?,
            Err(problem) => return Ok(Err(PhaseFailure { session, problem })),
        }
        let consolidated_by = Some(session);
        new.into_iter().try_for_each(|it| self.save(&Notes { consolidated_by: consolidated_by.clone(), ..it }))?;
        Ok(Ok(consolidated_by))
    }
}

fn format_notes(notes: &Notes) -> String {
    let lines = notes.notes.iter().map(|note| format!("- {} {}\n", note.text, notes.links(note).join(" ")));
    format!("\nFrom a session in {}:\n{}", notes.cwd.as_deref().unwrap_or("no known folder"), lines.collect::<String>())
}

/// Whether `draft` may replace `old`: it fits, each new fact cites a note, and what the user wrote is still there.
fn validate_draft(draft: &str, old: &str, offered: &str) -> Result<(), String> {
    if draft.len() > MAX_BYTES {
        return Err(format!("it has {} bytes, and may have {MAX_BYTES}", draft.len()));
    }
    let facts = |text| -> BTreeSet<_> {
        str::lines(text).map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('#')).collect()
    };
    let now = facts(draft);
    let before = facts(old);
    if let Some(line) = before.difference(&now).find(|line| !LINK.is_match(line)) {
        return Err(format!("it lacks the user's own line {line:?}"));
    }
    let known: BTreeSet<_> =
        [old, offered].iter().flat_map(|text| LINK.find_iter(text)).map(|it| it.as_str()).collect();
    let cites_notes =
        |line: &str| LINK.is_match(line) && LINK.find_iter(line).all(|link| known.contains(link.as_str()));
    match now.difference(&before).find(|line| !cites_notes(line)) {
        Some(line) => Err(format!("the line {line:?} does not end in links that were given")),
        None => Ok(()),
    }
}
