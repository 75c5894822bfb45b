//! Messages in the user's role that a framework wrote: what became of an action, or why an answer was refused.

use std::sync::LazyLock;

use regex::Regex;
use rollbook_core::ToolCall;
use rollbook_core::event::CallStatus;

use super::framework::{Framework, Prompts};
use super::results::{ErrorMark, Reading, exit_code_and_output, written_status};
use super::table::{ERROR_END, ERROR_START, JOINED_STARTS, OBSERVATION_START, REJECTIONS};

static ERROR_LINE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!("(?m)^{ERROR_START}")).expect("the pattern is valid"));

/// Who wrote a message in the user's role.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Speaker {
    Person,
    Framework,
    /// The message does not show.
    Either,
}

/// Whether a framework refuses the model's last answer with this message.
fn is_rejection(text: &str) -> bool {
    static START: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!("(?s)^(?:{})", REJECTIONS.join("|"))).expect("the patterns are valid"));
    START.is_match(text.trim())
}

impl Framework {
    /// Who wrote `text`, which is not the conversation's first message.
    pub(crate) fn speaker(&self, text: &str) -> Speaker {
        match self.prompts {
            Prompts::Start(starts) if starts.iter().any(|start| text.starts_with(start)) => Speaker::Person,
            Prompts::Start(_) => Speaker::Framework,
            Prompts::Unmarked if is_rejection(text) => Speaker::Framework,
            Prompts::Unmarked => Speaker::Either,
        }
    }

    /// The messages that a framework that flattens its history has joined into `text`.
    pub(crate) fn joined_messages(text: &str) -> Vec<&str> {
        let error_before = |(end, _)| ERROR_LINE.find_iter(&text[..end]).last().map(|start| start.start());
        let others = JOINED_STARTS.iter().flat_map(|start| text.match_indices(start)).map(|(at, _)| at);
        let starts = text.match_indices(ERROR_END).filter_map(error_before).chain(others);
        let mut cuts: Vec<_> = starts.filter(|at| text[..*at].ends_with('\n')).chain([0, text.len()]).collect();
        cuts.sort_unstable();
        cuts.dedup();
        cuts.windows(2).map(|ends| text[ends[0]..ends[1]].trim_end()).collect()
    }

    /// How each of the `calls` of one answer ended, by the messages that followed it.
    pub(crate) fn read_feedback(&self, calls: &[&ToolCall], messages: &[String]) -> Vec<Reading> {
        if self.flattens_history {
            return read_step(calls, messages);
        }
        let read = |(call, text): (&&ToolCall, &String)| self.read_result(call, text, ErrorMark::Impossible);
        match (calls, messages) {
            (_, [first, ..]) if is_rejection(first) && exit_code_and_output(first).is_none() => {
                calls.iter().map(|_| Reading::new(CallStatus::Invalid, first)).collect()
            }
            _ if calls.len() == messages.len() => calls.iter().zip(messages).map(read).collect(),
            ([only], _) => vec![read((only, &messages.join("\n")))],
            _ => calls.iter().map(|_| Reading::without_output(CallStatus::NotRecorded)).collect(),
        }
    }
}

/// smolagents reports a step as one observation for all its calls, or as the first error.
fn read_step(calls: &[&ToolCall], messages: &[String]) -> Vec<Reading> {
    let observed = messages.iter().find_map(|text| text.strip_prefix(OBSERVATION_START.trim_end()));
    let observed = observed.map(|text| text.strip_prefix('\n').unwrap_or(text));
    let error = messages.iter().find_map(|text| {
        let start = ERROR_LINE.find(text).filter(|start| start.start() == 0)?;
        Some(text[start.end()..].rsplit_once(ERROR_END)?.0)
    });
    let is_blamed = |call: &ToolCall, error: &str| {
        let mut named = calls
            .iter()
            .filter(|call| error.split(" with ").next().is_some_and(|it| it.contains(&format!("'{}'", call.name))));
        calls.len() == 1 || (named.next().is_some_and(|first| first.call_id == call.call_id) && named.next().is_none())
    };
    let lines: Vec<_> = observed.unwrap_or_default().split('\n').collect();
    let read = |call: &&ToolCall| match (error, observed) {
        (Some(error), _) if is_blamed(call, error) => {
            let output = observed.into_iter().chain([error]).collect::<Vec<_>>().join("\n");
            Reading::new(written_status(error).unwrap_or(CallStatus::Failed), &output)
        }
        (Some(_), _) | (None, None) => Reading::without_output(CallStatus::NotRecorded),
        (None, Some(observed)) if calls.len() == 1 => Reading::new(CallStatus::Succeeded, observed),
        // Each result starts a line, in the order of the calls' ids.
        (None, Some(_)) if lines.len() == calls.len() => {
            Reading::new(CallStatus::Succeeded, lines[calls.iter().filter(|it| it.call_id < call.call_id).count()])
        }
        (None, Some(_)) => Reading::without_output(CallStatus::Succeeded),
    };
    calls.iter().map(read).collect()
}
