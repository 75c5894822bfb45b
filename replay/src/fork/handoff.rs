//! Carrying a session's conversation over to another agent.

use std::collections::{HashMap, HashSet};

use rollbook_core::build;
use rollbook_core::items::is_marked_failed;
use rollbook_core::wire::refusal::MAX_CHAT_ID_CHARS;
use rollbook_core::wire::{is_legal_id, legal_name};
use rollbook_sources::Agent;
use rollbook_trace::event::{ItemKind, Role};
use rollbook_trace::resume::{Attempt, Change, Homes, Said, Target};
use rollbook_trace::{Content, Seq, ToolCall, Trace};

use super::carry::{ImportedConversation, carry};
use super::{Error, Fork};

/// Anthropic takes no conversation that the model opens.
const NO_PROMPT: &str = "[The prompt that started this conversation was not recorded.]";

/// A session for `target` with the conversation of `source`, up to the event `at` or else to its end.
///
/// It holds prompts, answers, calls and results, and no setting, permission or hook. Its changes say what was left out.
///
/// # Errors
/// If `source` cannot be read, or has no conversation by then.
pub fn handoff(source: &Trace, at: Option<Seq>, target: Target, homes: &Homes) -> Result<Attempt, Error> {
    let cut = at.map(|at| Fork::at(source, at, &super::Change::default())).transpose()?;
    let kept = cut.as_ref().map_or(source, |cut| &cut.kept);
    let has_tool = |name: &str| Agent::tools_of(target.name()).any(|(known, _)| known == name);
    let carried = carry(kept, None, &|name| source.session().agent == target.name() || has_tool(name))?;
    let conversation = conversation(&carried);
    if conversation.is_empty() {
        return Err(Error::Empty);
    }
    let mut attempt = target.session_of(&conversation, homes, rollbook_runtime::image::fitted_url)?;
    attempt.changes.splice(0..0, carried.notes.iter().map(|note| Change::general(format!("left out {note}"))));
    Ok(attempt)
}

fn conversation(carried: &ImportedConversation) -> Vec<Said> {
    let mut calls = HashMap::<String, ToolCall>::new();
    let mut taken_ids = HashSet::new();
    let mut conversation = Vec::new();
    for item in &carried.items {
        let Content { kind, text, images, call, .. } = Content::parse(item.json.held_text().as_bytes());
        conversation.extend(match (kind, call) {
            (ItemKind::Message(Role::Assistant), _) => Some(Said::Answer(text)),
            (ItemKind::Call(id), Some(call)) => {
                let call_id = free_id(&id, &mut taken_ids);
                let call = build!(ToolCall { call_id, name: legal_name(&call.name), ..call });
                calls.insert(id, call.clone());
                Some(Said::Call(call))
            }
            (ItemKind::Result(id), _) => {
                let is_error = is_marked_failed(item);
                calls.remove(&id).map(|call| Said::Result { call, text, images, is_error })
            }
            _ => Some(Said::Prompt { text, images }),
        });
    }
    if conversation.first().is_some_and(|first| !matches!(first, Said::Prompt { .. })) {
        conversation.insert(0, Said::Prompt { text: NO_PROMPT.into(), images: Vec::new() });
    }
    conversation
}

/// `id` if every provider takes it, and otherwise a new one.
fn free_id(id: &str, taken: &mut HashSet<String>) -> String {
    let own = (is_legal_id(id) && id.len() <= MAX_CHAT_ID_CHARS).then(|| id.to_owned());
    let numbered = (taken.len()..).map(|number| format!("call_handoff_{number}"));
    own.into_iter().chain(numbered).find(|id| taken.insert(id.clone())).unwrap_or_default()
}
