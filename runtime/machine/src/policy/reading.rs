//! Finds the words of an `ask` or `forbid` rule among a command's options and their values.
//!
//! In `tool --env prod push`, the word `prod` is a value or a subcommand, and only the program knows which. So every
//! possible reading of the command is followed at once, and the best fit counts.

use std::collections::BTreeMap;

use super::command::Word;
use super::matching::{RuleMatch, is_among};
use super::options::{self, Takes};

/// One way to read the words so far.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Reading {
    /// How many of the rule's words have been found.
    found: usize,
    last: LastWord,
}

/// What the last word was.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum LastWord {
    /// A word that does not affect how the next one is read.
    Complete,
    Flag,
    OptionWithValue,
    /// An option that is not known, or a word that may be one of its values.
    UnknownOption,
    /// A value that is known only at run time, and may become several words.
    Expansion,
}

/// How well the `arguments` of `program` fit `prefix`, which is a rule's words after the program.
pub(super) fn fit(program: &str, prefix: &[Vec<String>], arguments: &[Word]) -> RuleMatch {
    if prefix.is_empty() {
        return RuleMatch::Yes;
    }
    let mut best = RuleMatch::No;
    let mut readings = BTreeMap::from([(Reading { found: 0, last: LastWord::Complete }, RuleMatch::Yes)]);
    for word in arguments {
        for (reading, fit) in std::mem::take(&mut readings) {
            if word.is_none() && reading.last != LastWord::OptionWithValue {
                best = best.max(fit.min(RuleMatch::DependsOnExpansion));
            }
            for (next, certainty) in reading.after(word.as_deref(), program, &prefix[reading.found]) {
                let slot =
                    if next.found == prefix.len() { &mut best } else { readings.entry(next).or_insert(RuleMatch::No) };
                *slot = (*slot).max(fit.min(certainty));
            }
        }
    }
    let open = readings.into_iter().filter(|(reading, _)| reading.last == LastWord::Expansion);
    open.map(|(_, fit)| fit.min(RuleMatch::DependsOnExpansion)).fold(best, RuleMatch::max)
}

impl Reading {
    /// The readings that `word` leads to, each with how certain that step is. `wanted` is the rule's next word.
    fn after(self, word: Option<&str>, program: &str, wanted: &[String]) -> Vec<(Self, RuleMatch)> {
        let passed = |last, certainty| (Self { last, ..self }, certainty);
        let is_value = self.last == LastWord::OptionWithValue;
        let Some(word) = word else {
            return vec![passed(if is_value { LastWord::Expansion } else { LastWord::UnknownOption }, RuleMatch::Yes)];
        };
        let is_option = word.starts_with(['-', '+']);
        // A subcommand may give an option a meaning of its own.
        let is_before_subcommand = self.found == 0;
        let mut next = Vec::new();
        if is_value {
            next.push(passed(LastWord::Complete, RuleMatch::Yes));
            if is_before_subcommand && !is_option {
                return next;
            }
        }
        if is_among(Some(word), wanted) {
            next.push((Self { found: self.found + 1, last: LastWord::Complete }, RuleMatch::Yes));
        }
        if is_option {
            let last = match options::takes(program, word) {
                Takes::Value => LastWord::OptionWithValue,
                Takes::Nothing if is_before_subcommand || word.contains('=') => LastWord::Flag,
                Takes::Nothing | Takes::Unknown => LastWord::UnknownOption,
            };
            next.push(passed(last, RuleMatch::Yes));
        }
        // An option may also stand after the operands, as in `git push origin --force`.
        let wants_option = wanted.iter().all(|spelling| spelling.starts_with('-'));
        if wants_option || (self.last == LastWord::Flag && matches!(word, "true" | "false")) {
            next.push(passed(LastWord::Complete, RuleMatch::Yes));
        } else if !is_option && self.last == LastWord::UnknownOption {
            next.push(passed(LastWord::UnknownOption, RuleMatch::Ambiguous));
        } else if !is_option && word.contains('=') {
            // A setting, as in `make ENV=prod deploy`.
            next.push(passed(LastWord::Complete, RuleMatch::Ambiguous));
        }
        next
    }
}
