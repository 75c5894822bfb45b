//! Which line answers each recorded request.

use std::collections::HashSet;

use rollbook_core::event::InferenceStatus;

use super::line::{Line, LineContent, UserAction};

/// Takes out the records of the requests that a line answers, and says how each other one ended.
///
/// A reply names its request. An error does not, and answers the latest.
pub(super) fn settle(lines: &mut Vec<Line>) {
    let mut answered = HashSet::new();
    // The position of the latest request's line, while nothing has been said since.
    let mut open = None;
    for at in 0..lines.len() {
        let (before, [line, ..]) = lines.split_at_mut(at) else { continue };
        let waiting = open.and_then(|open: usize| match &mut before[open].content {
            LineContent::Request(index, status) => Some((*index, status)),
            _ => None,
        });
        match (&mut line.content, waiting) {
            (LineContent::Assistant(answer), waiting) => {
                answer.request = answer.request.or(waiting.map(|(index, _)| index));
                answered.extend(answer.request);
                open = None;
            }
            (LineContent::Request(..), waiting) => {
                waiting.into_iter().for_each(|(_, status)| *status = InferenceStatus::Failed);
                open = Some(at);
            }
            (LineContent::User(user), Some((_, status))) if user.is_from_a_person() => {
                if matches!(user.message, Some((_, UserAction::Interrupt))) {
                    *status = InferenceStatus::Cancelled;
                }
                open = None;
            }
            _ => {}
        }
    }
    lines.retain(|line| !matches!(line.content, LineContent::Request(index, _) if answered.contains(&index)));
}
