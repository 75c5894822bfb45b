//! One rule, and which commands meet it.
//!
//! A rule that restricts matches broadly and a rule that allows matches narrowly, so doubt never widens access.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::command::{Command, Word, base_name};
use super::matching::{RuleMatch, is_among};
use super::reading;
use crate::Behaviour;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Rule {
    /// For each leading word of a command, the spellings that match. Never empty.
    pub prefix: Vec<Vec<String>>,
    pub decision: Decision,
    pub sandboxed: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// `file:line`, for a rule that came from a file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Decision {
    Allow,
    Ask,
    Forbid,
}

impl Rule {
    pub(super) fn fit(&self, command: &Command, behaviour: Behaviour) -> RuleMatch {
        let Some((programs, rest)) = self.prefix.split_first() else { return RuleMatch::No };
        if self.decision == Decision::Allow {
            let named = is_among(command.word(0), programs) || is_among(command.system_program(), programs);
            let follows = rest.iter().enumerate().all(|(at, spellings)| is_among(command.word(at + 1), spellings));
            return if named && follows && command.is_literal() { RuleMatch::Yes } else { RuleMatch::No };
        }
        if !programs.iter().any(|program| Some(base_name(program)) == command.program()) {
            return RuleMatch::No;
        }
        if behaviour >= Behaviour::V2 {
            let fit = reading::fit(command.program().unwrap_or_default(), rest, &command.words[1..]);
            return if defines_git_alias(command) { fit.max(RuleMatch::DependsOnExpansion) } else { fit };
        }
        let fit = fit_past_options(rest, &command.words[1..]);
        if command.program() != Some("git") {
            return fit;
        }
        let (options, subcommand) = command.words.split_at(command.git_subcommand_at());
        let renamed = options.iter().flatten().any(|option| option.to_ascii_lowercase().starts_with("alias."));
        let behind_options =
            fit_past_options(rest, subcommand).max(if renamed { RuleMatch::DependsOnExpansion } else { RuleMatch::No });
        // An unknown value of `-C` is no reason to doubt a subcommand that is spelt out.
        if fit == RuleMatch::Yes { fit } else { behind_options }
    }
}

/// With `git -c alias.p=push p`, any subcommand may stand for any other.
fn defines_git_alias(command: &Command) -> bool {
    let is_alias = |option: &String| option.trim_start_matches("--config-env=").to_lowercase().starts_with("alias.");
    command.program() == Some("git") && command.words[..command.git_subcommand_at()].iter().flatten().any(is_alias)
}

/// How sessions of the first behaviour version matched `prefix`: past options, but not past their values.
fn fit_past_options(mut prefix: &[Vec<String>], words: &[Word]) -> RuleMatch {
    let mut failure = RuleMatch::No;
    for word in words {
        let Some((spellings, rest)) = prefix.split_first() else { break };
        let wants_option = spellings.iter().all(|spelling| spelling.starts_with('-'));
        match word.as_deref() {
            None => failure = RuleMatch::DependsOnExpansion,
            word if is_among(word, spellings) => prefix = rest,
            // An option may also stand after the operands, as in `git push origin --force`.
            Some(word) if wants_option || word.starts_with(['-', '+']) => {}
            Some(_) => break,
        }
    }
    if prefix.is_empty() { RuleMatch::Yes } else { failure }
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words: Vec<_> = self.prefix.iter().map(|spellings| spellings.join("|")).collect();
        let verb = match self.decision {
            Decision::Allow => "allows",
            Decision::Ask => "asks before",
            Decision::Forbid => "forbids",
        };
        write!(out, "a rule {verb} `{}`", words.join(" "))?;
        if let Some(origin) = &self.origin {
            write!(out, " ({origin})")?;
        }
        self.reason.iter().try_for_each(|reason| write!(out, ": {reason}"))
    }
}
