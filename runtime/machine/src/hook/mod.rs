//! Hooks: a user's shell commands, which can block, rewrite or add to what the agent does.
//!
//! The machine says when one runs and with what input. What it printed is read outside the machine, and logged with
//! its verdict, so replay runs no hook.

mod input;
mod output;

use std::path::PathBuf;
use std::time::Duration;

use regex::Regex;
use rollbook_core::event::HookPoint;
use rollbook_core::{Payload, ThreadId};
use serde::{Deserialize, Serialize};

use crate::tool::name::SPAWN_AGENT;
use crate::{Behaviour, SettingError};

pub(crate) use self::input::ToolUse;
const DEFAULT_TIMEOUT_MS: u64 = 60_000;

/// A shell command to run at one point of the agent's work. It runs outside the sandbox, in the working folder.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[must_use]
pub struct Hook {
    pub(crate) point: HookPoint,
    pub(crate) command: String,
    matcher: Option<Matcher>,
    pub(crate) timeout_ms: u64,
}

impl Hook {
    /// A hook that runs every time `point` is reached, for up to a minute.
    pub fn new(point: HookPoint, command: impl Into<String>) -> Self {
        Self { point, command: command.into(), matcher: None, timeout_ms: DEFAULT_TIMEOUT_MS }
    }

    /// Runs the hook only if `pattern` matches the tool's name, the source of a start, or the trigger of a compaction.
    ///
    /// As in Codex, `*` and the empty string match everything, and `Edit|Write` is a list of whole names. A pattern with
    /// any character but letters, digits, `_` and `|` is a regular expression that may match anywhere in the name.
    ///
    /// # Errors
    /// If `pattern` is not a regular expression.
    pub fn matching(self, pattern: &str) -> Result<Self, SettingError> {
        let matcher = Some(pattern.to_owned()).filter(|pattern| !["", "*"].contains(&pattern.as_str()));
        let matcher = matcher.map(Matcher::try_from).transpose().map_err(|error| SettingError {
            key: format!("hooks.{}.matcher", Self::event_name(self.point)),
            problem: format!("is not a regular expression: {}", error.to_string().lines().last().unwrap_or_default()),
        })?;
        Ok(Self { matcher, ..self })
    }

    /// Sets how long the hook may run.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout_ms: u64::try_from(timeout.as_millis()).unwrap_or(u64::MAX), ..self }
    }

    /// What configuration files and a hook's own input call `point`, such as `PreToolUse`.
    pub fn event_name(point: HookPoint) -> String {
        point.as_str().split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect()
    }

    /// Whether the matcher accepts one of `names`. A point that has no names always matches.
    pub(crate) fn matches(&self, names: &[&str], behaviour: Behaviour) -> bool {
        let Some(matcher) = self.matcher.as_ref().filter(|_| !names.is_empty()) else { return true };
        let is_list = matcher.pattern.chars().all(|it| it.is_ascii_alphanumeric() || matches!(it, '_' | '|'));
        let regex = if is_list || behaviour < Behaviour::V2 { &matcher.whole } else { &matcher.anywhere };
        // Codex also knows the tool under the name that Claude Code gives it.
        let alias = (behaviour >= Behaviour::V2 && names.contains(&SPAWN_AGENT)).then_some(&"Agent");
        names.iter().chain(alias).any(|name| regex.is_match(name))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct Matcher {
    pattern: String,
    whole: Regex,
    anywhere: Regex,
}

impl TryFrom<String> for Matcher {
    type Error = regex::Error;

    fn try_from(pattern: String) -> Result<Self, regex::Error> {
        let whole = Regex::new(&format!("^(?:{pattern})$"))?;
        // Version 1 took a pattern such as `a)(b`, which is valid only between the brackets.
        Ok(Self { anywhere: Regex::new(&pattern).unwrap_or_else(|_| whole.clone()), whole, pattern })
    }
}

impl From<Matcher> for String {
    fn from(matcher: Matcher) -> Self {
        matcher.pattern
    }
}

impl PartialEq for Matcher {
    fn eq(&self, other: &Self) -> bool {
        self.pattern == other.pattern
    }
}

/// One run of a hook, with all that running it and reading its answer need.
#[derive(Debug, Clone)]
pub struct HookJob {
    /// When it runs.
    pub point: HookPoint,
    pub thread: ThreadId,
    pub command: String,
    pub input: Payload,
    pub cwd: PathBuf,
    pub timeout_ms: u64,
    /// The call that it may rewrite.
    pub(crate) call: Option<ToolUse>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_matcher_is_a_list_of_names_or_else_matches_anywhere_from_version_2_on() {
        let cases = [
            ("^Ba", "Bash", [false, true]),
            ("^mcp__", "mcp__files__read", [false, true]),
            ("files__.+", "mcp__files__read", [false, true]),
            ("^ash", "Bash", [false, false]),
            ("Ba", "Bash", [false, false]),
            ("Edit|Bash", "Bash", [true, true]),
            ("Edit|Bash", "BashOutput", [false, false]),
            ("Agent", "spawn_agent", [false, true]),
            ("Agent", "Bash", [false, false]),
            ("*", "Bash", [true, true]),
        ];
        for (pattern, name, expected) in cases {
            let hook = Hook::new(HookPoint::PreToolUse, "true").matching(pattern).unwrap();
            assert_eq!([Behaviour::V1, Behaviour::V2].map(|it| hook.matches(&[name], it)), expected, "{pattern}");
        }
    }
}
