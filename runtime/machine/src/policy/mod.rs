//! Judges a shell script before it runs, by the user's rules and by built-in classes.
//!
//! Everything here is pure, because the replayed machine calls it. A judgement comes from the text alone, so it
//! catches mistakes and saves questions; what confines a command is the sandbox.
//!
//! Each part of a script is judged, and the highest row that any part reaches is the result:
//!
//! | A part that | Is |
//! | --- | --- |
//! | meets a `forbid` rule | `Forbidden` |
//! | meets an `ask` rule, or would meet either kind if an expansion or an option were read that way | `Ask` |
//! | is built in as destructive, and has no `allow` rule | `Destructive` |
//! | cannot be known from the text, or has no rule and no class | `Unknown` |
//! | meets an `allow` rule | `Allowed` |
//! | is built in as read-only | `ReadOnly` |

mod command;
mod destructive;
mod file;
mod matching;
mod options;
mod read_only;
mod reading;
mod rule;
mod runner;
mod saved_prefix;
mod script;
#[cfg(test)]
mod tests;
mod wrapper;

use serde::{Deserialize, Serialize};

use command::Command;
pub use file::{RulesError, allow_rule_text};
use matching::RuleMatch;
use rule::{Decision, Rule};
pub(crate) use saved_prefix::prefix_to_save;
use script::Script;
use wrapper::Wrapped;

use crate::Behaviour;

/// How many wrappers and `sh -c` scripts may enclose one another. It bounds both the stack and the work.
const MAX_DEPTH: usize = 16;
/// A runner counts as this many wrappers, since each has several readings.
const RUNNER_DEPTH: usize = 5;

/// Rules that allow, ask about or forbid commands by their first words.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Rules {
    rules: Vec<Rule>,
}

/// What is known about a script. Each text is a reason, for people and for the model.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Judgement {
    Forbidden(String),
    Ask(String),
    Allowed { sandboxed: bool },
    ReadOnly,
    Destructive(String),
    Unknown,
}

impl Judgement {
    fn strictness(&self) -> u8 {
        match self {
            Self::ReadOnly => 0,
            Self::Allowed { .. } => 1,
            Self::Unknown => 2,
            Self::Destructive(_) => 3,
            Self::Ask(_) => 4,
            Self::Forbidden(_) => 5,
        }
    }

    /// The judgement of two parts that run together.
    fn and(self, other: Self) -> Self {
        let agreed = self == other;
        match if other.strictness() > self.strictness() { other } else { self } {
            // A part that may leave the sandbox must not take the other part out with it.
            Self::Allowed { .. } if !agreed => Self::Allowed { sandboxed: true },
            strictest => strictest,
        }
    }
}

impl Rules {
    /// Reads the TOML text of a rules file. `file_name` appears in errors and in reasons.
    ///
    /// # Errors
    /// On bad syntax, an unknown key, a rule that makes no sense, or an example that contradicts its rule.
    pub fn parse(file_name: &str, text: &str) -> Result<Self, RulesError> {
        Ok(Self { rules: file::parse(file_name, text)? })
    }

    /// Adds the rules of `other`. Order decides nothing but which of two equally strict reasons is given.
    pub fn extend(&mut self, other: Self) {
        self.rules.extend(other.rules);
    }

    /// Adds the rule that [`allow_rule_text`] writes.
    pub(crate) fn allow(&mut self, prefix: &[String], sandboxed: bool) {
        let prefix: Vec<_> = prefix.iter().map(|word| vec![word.clone()]).collect();
        let rule = Rule { prefix, decision: Decision::Allow, sandboxed, reason: None, origin: None };
        if !rule.prefix.is_empty() && !self.rules.contains(&rule) {
            self.rules.push(rule);
        }
    }

    pub fn judge(&self, script: &str, behaviour: Behaviour) -> Judgement {
        Judge { rules: &self.rules, behaviour }.judge_script(script, 0)
    }
}

/// Rules, and the version of the way in which they are matched.
struct Judge<'a> {
    rules: &'a [Rule],
    behaviour: Behaviour,
}

impl Judge<'_> {
    fn judge_script(&self, text: &str, depth: usize) -> Judgement {
        let script = Script::parse(text);
        let parts = script.commands.iter().map(|command| self.judge_command(command, depth));
        let judgement = parts.reduce(Judgement::and).unwrap_or(Judgement::Unknown);
        if script.opaque { judgement.and(Judgement::Unknown) } else { judgement }
    }

    fn judge_command(&self, command: &Command, depth: usize) -> Judgement {
        if depth > MAX_DEPTH {
            // Not `Unknown`, which may run unasked: enough wrappers would then hide a command from every rule.
            return Judgement::Destructive("the command is nested too deeply to be checked".into());
        }
        let judgement = match wrapper::unwrap_command(command) {
            Some(wrapped) => self.judge_wrapper(command, &wrapped, depth),
            None => self.permission(command, 0).unwrap_or_else(|| built_in_class(command)),
        };
        let restrictions = [self.restriction(command), self.restriction_behind_runner(command, depth)];
        restrictions.into_iter().flatten().fold(judgement, Judgement::and)
    }

    /// The strictest objection to what a tool such as `uv run` may run. Nothing is allowed because of what it runs.
    fn restriction_behind_runner(&self, command: &Command, depth: usize) -> Option<Judgement> {
        if self.behaviour < Behaviour::V2 {
            return None;
        }
        let inside = self.judge_inside(&runner::possible_commands(command), depth + RUNNER_DEPTH);
        Some(inside).filter(|it| matches!(it, Judgement::Forbidden(_) | Judgement::Ask(_) | Judgement::Destructive(_)))
    }

    fn judge_inside(&self, wrapped: &Wrapped, depth: usize) -> Judgement {
        let commands = wrapped.commands.iter().map(|inner| self.judge_command(inner, depth));
        let scripts = wrapped.scripts.iter().map(|inner| self.judge_script(inner, depth));
        commands.chain(scripts).reduce(Judgement::and).unwrap_or(Judgement::Unknown)
    }

    fn judge_wrapper(&self, command: &Command, wrapped: &Wrapped, depth: usize) -> Judgement {
        let inside = self.judge_inside(wrapped, depth + 1);
        if matches!(inside, Judgement::Forbidden(_) | Judgement::Ask(_)) {
            return inside;
        }
        // A rule for `sudo apt update` allows the wrapped command. A rule for `sudo` alone does not.
        if let Some(allowed) = wrapped.program_at.and_then(|at| self.permission(command, at)) {
            return allowed;
        }
        if wrapped.transparent && command.is_literal() && command.system_program().is_some() {
            return inside;
        }
        inside.and(destructive::reason(command).map_or(Judgement::Unknown, Judgement::Destructive))
    }

    /// The strictest of the `forbid` and `ask` rules that `command` meets.
    fn restriction(&self, command: &Command) -> Option<Judgement> {
        let restricting = self.rules.iter().filter(|rule| rule.decision != Decision::Allow);
        let met = restricting.filter_map(|rule| match rule.fit(command, self.behaviour) {
            RuleMatch::No => None,
            RuleMatch::Ambiguous => {
                Some(Judgement::Ask(format!("an argument may be the value of an option, and {rule}")))
            }
            RuleMatch::DependsOnExpansion => {
                Some(Judgement::Ask(format!("an argument is known only at run time, and {rule}")))
            }
            RuleMatch::Yes if rule.decision == Decision::Forbid => Some(Judgement::Forbidden(rule.to_string())),
            RuleMatch::Yes => Some(Judgement::Ask(rule.to_string())),
        });
        met.reduce(Judgement::and)
    }

    /// What the `allow` rules grant to `command`. Only rules whose prefix includes the word at `last_index` count.
    fn permission(&self, command: &Command, last_index: usize) -> Option<Judgement> {
        let allowing =
            self.rules.iter().filter(|rule| rule.decision == Decision::Allow && rule.prefix.len() > last_index);
        let sandboxed = allowing
            .filter(|rule| rule.fit(command, self.behaviour) == RuleMatch::Yes)
            .map(|rule| rule.sandboxed)
            .min()?;
        Some(Judgement::Allowed { sandboxed })
    }
}

fn built_in_class(command: &Command) -> Judgement {
    match destructive::reason(command) {
        Some(reason) => Judgement::Destructive(reason),
        None if read_only::is_read_only(command) => Judgement::ReadOnly,
        None => Judgement::Unknown,
    }
}
