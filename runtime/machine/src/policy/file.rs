//! The TOML form of rules. A file with any mistake is refused whole: a skipped `forbid` rule would go unnoticed.

use std::ops::Range;

use serde::Deserialize;
use toml::{Spanned, Value};

use super::matching::RuleMatch;
use super::rule::{Decision, Rule};
use super::script::Script;
use super::{MAX_DEPTH, wrapper};
use crate::Behaviour;

const SHAPE: &str = "write each rule as [[rule]] with prefix = [\"git\", \"push\"] and decision = \"allow\", \"ask\" \
                     or \"forbid\"; reason, sandbox, match and not_match are optional";

/// Why a rules file was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{file}:{line}: {cause}; {fix}")]
#[non_exhaustive]
pub struct RulesError {
    /// The name given to [`Rules::parse`](super::Rules::parse).
    pub file: String,
    /// The line of the mistake, from 1.
    pub line: usize,
    /// What is wrong.
    pub cause: String,
    /// What to do about it.
    pub fix: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(default)]
    rule: Vec<Spanned<Entry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[rule]] table")]
struct Entry {
    prefix: Spanned<Vec<Spellings>>,
    decision: Decision,
    reason: Option<String>,
    sandbox: Option<Spanned<bool>>,
    #[serde(default, rename = "match")]
    matching: Vec<Spanned<String>>,
    #[serde(default)]
    not_match: Vec<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "each element of `prefix` must be a word or a list of words")]
enum Spellings {
    One(String),
    Several(Vec<String>),
}

struct Source<'a> {
    name: &'a str,
    line_ends: Vec<usize>,
}

pub(super) fn parse(name: &str, text: &str) -> Result<Vec<Rule>, RulesError> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let source = Source { name, line_ends: text.match_indices('\n').map(|(at, _)| at).collect() };
    let document: Document = toml::from_str(text)
        .map_err(|error| source.error(error.span().unwrap_or_default(), error.message().trim(), SHAPE))?;
    document.rule.into_iter().map(|entry| source.rule(entry)).collect()
}

impl Source<'_> {
    fn line(&self, span: Range<usize>) -> usize {
        self.line_ends.partition_point(|end| *end < span.start) + 1
    }

    fn error(&self, span: Range<usize>, cause: impl Into<String>, fix: &str) -> RulesError {
        RulesError { file: self.name.to_owned(), line: self.line(span), cause: cause.into(), fix: fix.into() }
    }

    fn rule(&self, entry: Spanned<Entry>) -> Result<Rule, RulesError> {
        let origin = Some(format!("{}:{}", self.name, self.line(entry.span())));
        let Entry { prefix, decision, reason, sandbox, matching, not_match } = entry.into_inner();
        if let Some(sandbox) = sandbox.as_ref().filter(|_| decision != Decision::Allow) {
            return Err(self.error(sandbox.span(), "only an allow rule can set `sandbox`", "remove this line"));
        }
        let sandboxed = sandbox.is_none_or(Spanned::into_inner);
        let rule = Rule { prefix: self.prefix(prefix)?, decision, sandboxed, reason, origin };
        // A command that would only be asked about, because it is in doubt, contradicts neither list.
        for (examples, wrong, verb) in
            [(matching, RuleMatch::No, "does not match"), (not_match, RuleMatch::Yes, "matches")]
        {
            if let Some(example) = examples.iter().find(|example| best_fit(&rule, example.get_ref(), 0) == wrong) {
                let cause = format!("the rule {verb} its example {:?}", example.get_ref());
                return Err(self.error(example.span(), cause, "correct the prefix or the example"));
            }
        }
        Ok(rule)
    }

    fn prefix(&self, prefix: Spanned<Vec<Spellings>>) -> Result<Vec<Vec<String>>, RulesError> {
        let span = prefix.span();
        let listed = |spellings| match spellings {
            Spellings::One(word) => vec![word],
            Spellings::Several(words) => words,
        };
        let prefix: Vec<_> = prefix.into_inner().into_iter().map(listed).collect();
        if prefix.is_empty() || prefix.iter().any(Vec::is_empty) {
            return Err(self.error(span, "`prefix` has an empty list", "name a program, as in prefix = [\"git\"]"));
        }
        if let Some(program) = prefix[0].iter().find(|program| !is_program_name(program)) {
            let fix = "give each word on its own, as in prefix = [\"git\", \"push\"]";
            return Err(self.error(span, format!("{program:?} is not a program's name"), fix));
        }
        Ok(prefix)
    }
}

/// Catches `prefix = ["git push"]`, which would silently match nothing.
pub(super) fn is_program_name(word: &str) -> bool {
    !word.is_empty() && !word.contains(char::is_whitespace)
}

/// The best fit to `rule` of any command in `script`, including those inside wrappers.
fn best_fit(rule: &Rule, script: &str, depth: usize) -> RuleMatch {
    let mut best = RuleMatch::No;
    let mut pending: Vec<_> = Script::parse(script).commands.into_iter().map(|command| (command, depth)).collect();
    while let Some((command, depth)) = pending.pop() {
        best = best.max(rule.fit(&command, Behaviour::default()));
        let Some(wrapped) = wrapper::unwrap_command(&command).filter(|_| depth < MAX_DEPTH) else { continue };
        best = wrapped.scripts.iter().map(|inner| best_fit(rule, inner, depth + 1)).fold(best, RuleMatch::max);
        pending.extend(wrapped.commands.into_iter().map(|inner| (inner, depth + 1)));
    }
    best
}

/// An allow rule, as text to append to a rules file, whether or not that ends in a newline.
pub fn allow_rule_text(prefix: &[String], sandboxed: bool) -> String {
    let prefix = Value::from(prefix.to_vec());
    let sandbox = if sandboxed { "" } else { "sandbox = false\n" };
    format!("\n[[rule]]\nprefix = {prefix}\ndecision = \"allow\"\n{sandbox}")
}
