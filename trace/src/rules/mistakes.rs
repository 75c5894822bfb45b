//! Finding the parts of a rule that cannot match in a session, and that would therefore guard nothing.
//!
//! | The rule has | It is a mistake if | Unless the rule also has |
//! | --- | --- | --- |
//! | A tool's name or a pattern for one | It fits no known tool, and is close to one | That tool |
//! | The key of an argument, or in a result | No known tool takes it, and one takes a key that is close | That key |
//! | A comparison with an argument | The argument has another type | A comparison with that type |
//!
//! A name that is close to nothing is no mistake: a rule may forbid a tool that this session never had.

use std::collections::BTreeSet;

use rollbook_sources::Agent;

use super::judge::{Claim, OwnRule};
use super::known_tools::{KnownTool, KnownTools};
use super::mentions::{Argument, ELEMENT, Mentions, RESULT, Scalar, ToolTest};

/// In a shorter name, one other letter makes another word.
const MIN_LETTERS_FOR_ONE_TYPO: usize = 4;
const MIN_LETTERS_FOR_TWO_TYPOS: usize = 10;

impl OwnRule {
    /// What each of its conditions mentions, and whether that condition is about the rule's own subject.
    fn mentions(&self) -> impl Iterator<Item = (&Mentions, bool)> {
        let claims = self.claims.iter().flat_map(|claim| match claim {
            Claim::Require(predicate) | Claim::Forbid(predicate) => vec![(&predicate.mentions, true)],
            Claim::FollowedBy(predicate) | Claim::PrecededBy(predicate) => vec![(&predicate.mentions, false)],
            Claim::Sequence(sequence) => sequence.steps.iter().map(|step| (&step.predicate.mentions, true)).collect(),
            Claim::AtLeast(_) | Claim::AtMost(_) | Claim::AnswerFits(_) => Vec::new(),
        });
        self.only.iter().map(|only| (&only.mentions, true)).chain(claims)
    }

    pub(super) fn mentions_tools(&self) -> bool {
        self.mentions().any(|(mentions, _)| !mentions.tools.is_empty())
    }

    /// The places in calls' arguments and results that it reads or compares.
    pub(super) fn mentioned_places(&self) -> impl Iterator<Item = &Argument> {
        let compared = self.mentions().flat_map(|(mentions, _)| &mentions.comparisons).map(|(place, _)| place);
        self.mentions().flat_map(|(mentions, _)| &mentions.arguments).chain(compared)
    }

    /// A message for each of its mistakes in a session that has these tools.
    pub(super) fn mistakes(&self, known: &KnownTools) -> BTreeSet<String> {
        let selected = self.only.as_ref().map_or(&[][..], |only| &only.mentions.only_tools);
        let mut mistakes = BTreeSet::new();
        for (mentions, is_about_subject) in self.mentions() {
            let only_tools =
                if mentions.only_tools.is_empty() && is_about_subject { selected } else { &mentions.only_tools };
            let scope = |argument: &Argument| Scope::of(known, if argument.is_of_subject { only_tools } else { &[] });
            mistakes.extend(mentions.tools.iter().filter_map(|test| wrong_tool(test, &mentions.tools, known)));
            mistakes.extend(mentions.arguments.iter().filter_map(|it| self.wrong_key(it, &scope(it))));
            mistakes
                .extend(mentions.comparisons.iter().filter_map(|(it, other)| self.wrong_type(it, *other, &scope(it))));
        }
        mistakes
    }

    fn wrong_key(&self, argument: &Argument, scope: &Scope<'_>) -> Option<String> {
        let (key, parent) = argument.path.split_last().filter(|(key, _)| *key != ELEMENT)?;
        if scope.tools.iter().any(|tool| tool.arguments.contains_key(&argument.path)) {
            return None;
        }
        let paths = scope.tools.iter().flat_map(|tool| tool.arguments.keys());
        let siblings = paths.filter_map(|path| path.split_last().filter(|(_, above)| *above == parent));
        // Among the few keys of the tools that the rule names, a looser likeness is still telling.
        let is_alike = |other: &str| {
            is_close(key, other) || (scope.is_narrowed && (abbreviates(key, other) || abbreviates(other, key)))
        };
        let alike: Vec<_> = siblings.map(|(other, _)| other.as_str()).filter(|other| is_alike(other)).collect();
        let mut mentioned = self.mentions().flat_map(|(mentions, _)| &mentions.arguments);
        if mentioned.any(|other| other.path.last().is_some_and(|other| alike.contains(&other.as_str()))) {
            return None;
        }
        let what = if argument.is_in_result() { "in no result" } else { "no argument" };
        Some(format!("`{key}` is {what} of {}; did you mean `{}`?", scope.title, nearest(key, alike)?))
    }

    fn wrong_type(&self, argument: &Argument, other: Scalar, scope: &Scope<'_>) -> Option<String> {
        // A whole result is whatever its text happens to spell, and an error's text is none of the tool's values.
        if argument.path == [RESULT] && other.base() != Scalar::Text {
            return None;
        }
        let types = scope.tools.iter().filter_map(|tool| tool.arguments.get(&argument.path));
        let types: BTreeSet<_> = types.flatten().copied().collect();
        let is_never_alike = types.iter().all(|found| found.base() != other.base());
        // A model may write 100 in one call and "100" in the next, and a rule must not miss either.
        let is_missed = |found: &Scalar| {
            is_never_alike
                || matches!((*found, other), (Scalar::Digits, Scalar::Number) | (Scalar::Number, Scalar::Digits))
        };
        let is_compared_too = |found: &Scalar| {
            let mut comparisons = self.mentions().flat_map(|(mentions, _)| &mentions.comparisons);
            comparisons.any(|(compared, with)| compared.path == argument.path && with.base() == found.base())
        };
        let found = types.into_iter().find(|found| is_missed(found) && !is_compared_too(found))?;
        let fix = match (found, other) {
            (Scalar::Digits, Scalar::Number) => "convert it with `double(...)`",
            (Scalar::Text | Scalar::Digits, _) => "put the value in quotes",
            _ => "write the value without quotes, or convert the other side with `string(...)`",
        };
        let name = match argument.path.join(".").strip_prefix(RESULT) {
            Some(rest) => format!("`result{rest}`"),
            None => format!("the argument `{}`", argument.path.join(".")),
        };
        let found = found.describe();
        Some(format!("{name} is {found} in this session, and is compared with {}; {fix}", other.describe()))
    }
}

/// The tools whose arguments a condition may read.
struct Scope<'a> {
    tools: Vec<&'a KnownTool>,
    /// Whether the rule names them.
    is_narrowed: bool,
    title: String,
}

impl<'a> Scope<'a> {
    fn of(known: &'a KnownTools, only_tools: &[String]) -> Self {
        if only_tools.is_empty() {
            return Self {
                tools: known.0.values().collect(),
                is_narrowed: false,
                title: "this session's tools".into(),
            };
        }
        let named = only_tools.iter().filter_map(|name| Some((format!("`{name}`"), known.0.get(name)?)));
        let (names, tools): (Vec<_>, _) = named.unzip();
        Self { tools, is_narrowed: true, title: names.join(" or ") }
    }
}

/// `beside` has all the tests of names in the same condition.
fn wrong_tool(test: &ToolTest, beside: &[ToolTest], known: &KnownTools) -> Option<String> {
    let is_named = |name: &str| beside.iter().any(|test| test.accepts(name));
    let literal = &test.literal;
    // A rule for several agents lists the tools of each.
    let is_for_another_agent = Agent::any_has_tool(literal) && known.0.keys().any(|name| is_named(name));
    if known.0.keys().any(|name| test.accepts(name)) || is_for_another_agent {
        return None;
    }
    let is_alike = |name: &str, tool: &KnownTool| {
        if test.is_pattern() {
            return nearly_matches(test, name);
        }
        is_close(literal, name)
            || is_permission_for(literal, name)
            || (tool.is_in_session && (qualifies(literal, name) || qualifies(name, literal)))
    };
    let alike: Vec<_> = known.0.iter().filter(|(name, tool)| is_alike(name, tool)).map(|it| it.0.as_str()).collect();
    if alike.iter().any(|name| is_named(name)) {
        return None;
    }
    let problem = if test.is_pattern() { "matches no tool" } else { "is no tool" };
    Some(format!("`{literal}` {problem} of this session; did you mean `{}`?", nearest(literal, alike)?))
}

/// Whether a pattern would match `name` but for letter case, or for a typo in the whole name or in its start.
fn nearly_matches(test: &ToolTest, name: &str) -> bool {
    let mut words = test.literal.split(|it: char| !it.is_alphanumeric() && !matches!(it, '_' | '-'));
    let is_typo = |word: &str| {
        let mut meant = name.match_indices("__").map(|(at, _)| &name[..at]).chain([name]);
        meant.any(|meant| is_close(word, meant) && test.accepts_if_corrected(word, meant, name))
    };
    test.accepts_in_any_case(name) || words.any(is_typo)
}

/// `name` without letter case and separators.
fn letters(name: &str) -> String {
    name.chars().filter(|character| character.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Whether two names differ only by letter case, separators or a typo. `create_file` and `delete_file` do not.
fn is_close(written: &str, known: &str) -> bool {
    let written = letters(written);
    let known = letters(known);
    let allowed = match written.chars().count().max(known.chars().count()) {
        ..MIN_LETTERS_FOR_ONE_TYPO => 0,
        // Two other letters at the start make an opposite, as in `lock` and `unlock`.
        MIN_LETTERS_FOR_TWO_TYPOS.. if written.chars().next() == known.chars().next() => 2,
        _ => 1,
    };
    !written.is_empty()
        && written.len().abs_diff(known.len()) <= 4 * allowed
        && strsim::osa_distance(&written, &known) <= allowed
}

/// Whether `written` names the tool `name` as an agent's permissions do: `Bash(git push:*)`, or `mcp__bank__*`.
fn is_permission_for(written: &str, name: &str) -> bool {
    written.split_once('(').is_some_and(|(tool, _)| tool == name)
        || written.strip_suffix('*').is_some_and(|start| name.starts_with(start))
}

/// Whether `long` is `short` with a namespace in front.
fn qualifies(long: &str, short: &str) -> bool {
    long.strip_suffix(short).is_some_and(|namespace| namespace.ends_with("__") || namespace.ends_with(['.', ':', '/']))
}

/// Whether `short` is the last word of `long`, as `path` is of `file_path`, or its contraction, as `cmd` is of `command`.
fn abbreviates(short: &str, long: &str) -> bool {
    let is_last_word = long.strip_suffix(short).is_some_and(|start| start.ends_with(['_', '-']));
    let mut rest = long.chars();
    let is_contraction = short.len() >= 3
        && !long.contains(['_', '-'])
        && short.chars().next() == long.chars().next()
        && short.chars().next_back() == long.chars().next_back()
        && short.chars().all(|letter| rest.any(|other| other == letter));
    is_last_word || is_contraction
}

fn nearest<'a>(written: &str, candidates: Vec<&'a str>) -> Option<&'a str> {
    candidates.into_iter().min_by_key(|candidate| strsim::osa_distance(&letters(written), &letters(candidate)))
}
