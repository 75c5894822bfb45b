//! Whether a smaller session still fails in the same way.
//!
//! Deleting records can cause faults of its own, so it is not enough that the rule is broken somewhere. It must be
//! broken at the same record and for the same reason, and no built-in rule may have an error that it did not have.

use std::collections::HashSet;

use rollbook_trace::event::ItemKind;
use rollbook_trace::{Finding, Level, Rule, RuleSet, Severity, Source, Trace};

use super::case::{RecordId, Written};
use super::{Error, Result, Test};

/// How much of a finding's message must stay.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum MessageMatch {
    /// All but its numbers, since only whole things were deleted.
    Names,
    /// Only the rule's own words, since text was edited.
    Reason,
}

/// The finding to keep.
struct Target {
    finding: Finding<String>,
    id: Option<RecordId>,
    /// See [`has_call_and_result`].
    pair: (bool, bool),
}

pub(super) struct Oracle<'a> {
    test: Test<'a>,
    target: Option<Target>,
    /// The errors that the session had already: by record, and by message too, since some move when records go.
    places: HashSet<(String, Option<RecordId>)>,
    messages: HashSet<(String, String)>,
    /// The session's id, which tells it from those that it inherits from.
    id: String,
}

impl<'a> Oracle<'a> {
    /// Learns how `original` fails. `copy` is the same session as it is written out, unless that is `written` itself.
    pub(super) fn new(mut test: Test<'a>, original: &Trace, written: &Written, is_copy: bool) -> Result<Self> {
        let id = original.session().id.clone();
        let mut findings = test.findings(original);
        let wanted = match &test {
            Test::Rule { rules, name, nth } => Some(choose(rules, name, *nth, &findings)?),
            Test::Custom(_) => None,
        };
        let copy = is_copy.then(|| read(written, &id).ok_or(Error::Healed)).transpose()?;
        if let Some(copy) = &copy {
            findings = test.findings(copy);
        }
        let trace = copy.as_ref().unwrap_or(original);
        let target = match wanted {
            Some((wanted, earlier)) => {
                let same = findings.iter().filter(|finding| finding.rule == wanted.rule).nth(earlier);
                let finding =
                    same.filter(|same| is_like(same, &wanted, MessageMatch::Reason)).ok_or(Error::Healed)?.clone();
                Some(Target { id: written.record_of(&finding), pair: has_call_and_result(trace, &finding), finding })
            }
            None if test.accepts(written)? => None,
            None => return Err(Error::Passes),
        };
        let mut oracle = Self { test, target, places: HashSet::new(), messages: HashSet::new(), id };
        oracle.tolerate(&findings, written);
        Ok(oracle)
    }

    /// The record that the finding points at.
    pub(super) fn anchor(&self) -> Option<RecordId> {
        self.target.as_ref()?.id
    }

    /// The finding, as the last session that failed had it.
    pub(super) fn finding(&self) -> Option<&Finding<String>> {
        self.target.as_ref().map(|target| &target.finding)
    }

    pub(super) fn read(&self, written: &Written) -> Option<Trace> {
        read(written, &self.id)
    }

    pub(super) fn still_fails(&mut self, written: &Written, matching: MessageMatch) -> Result<bool> {
        let Some(trace) = self.read(written) else { return Ok(false) };
        let findings = self.test.findings(&trace);
        let is_known = |finding: &Finding<String>| {
            self.places.contains(&(finding.rule.clone(), written.record_of(finding)))
                || self.messages.contains(&(finding.rule.clone(), words(finding, MessageMatch::Names)))
        };
        if !errors(&findings).all(is_known) {
            return Ok(false);
        }
        if let Some(target) = &mut self.target {
            let is_same = |finding: &&Finding<String>| {
                is_like(finding, &target.finding, matching)
                    && written.record_of(finding) == target.id
                    && has_call_and_result(&trace, finding) == target.pair
            };
            let Some(same) = findings.iter().find(is_same) else { return Ok(false) };
            target.finding = same.clone();
        } else if !self.test.accepts(written)? {
            return Ok(false);
        }
        self.tolerate(&findings, written);
        Ok(true)
    }

    /// Allows the errors of this session and no others, so that one that has gone cannot come back.
    fn tolerate(&mut self, findings: &[Finding<String>], written: &Written) {
        self.places = errors(findings).map(|error| (error.rule.clone(), written.record_of(error))).collect();
        self.messages = errors(findings).map(|error| (error.rule.clone(), words(error, MessageMatch::Names))).collect();
    }
}

impl Test<'_> {
    fn findings(&self, trace: &Trace) -> Vec<Finding<String>> {
        match self {
            // A rule that cannot be judged is not broken, so there would be nothing to keep.
            Self::Rule { rules, .. } => RuleSet::clone(rules).no_strict().check(trace).report.findings,
            Self::Custom(_) => RuleSet::built_in().check(trace).report.findings,
        }
    }

    fn accepts(&mut self, written: &Written) -> Result<bool> {
        match self {
            Self::Rule { .. } => Ok(true),
            Self::Custom(fails) => fails(&written.path).map_err(Error::Test),
        }
    }
}

/// The finding to keep, and how many of its rule come before it.
fn choose(rules: &RuleSet, name: &str, nth: usize, all: &[Finding<String>]) -> Result<(Finding<String>, usize)> {
    drop(rules.clone().with_level(name, Level::Error)?);
    let mut own: Vec<_> = all.iter().filter(|finding| finding.rule == name).enumerate().collect();
    own.sort_by_key(|(_, finding)| std::cmp::Reverse(finding.severity));
    let mut broken: Vec<_> = all.iter().map(|finding| finding.rule.clone()).collect();
    broken.dedup();
    match own.get(nth) {
        Some((earlier, finding)) => Ok(((*finding).clone(), *earlier)),
        None if own.is_empty() => Err(Error::NotBroken { rule: name.into(), broken }),
        None => Err(Error::NoSuchFinding { rule: name.into(), count: own.len() }),
    }
}

/// The session in `written`. Its folder may also hold sessions that it was forked from.
fn read(written: &Written, id: &str) -> Option<Trace> {
    let (sources, _) = Source::find(&[&written.path]).ok()?;
    let named = sources.iter().find(|source| source.id() == id);
    let source = named.or(sources.first().filter(|_| sources.len() == 1));
    let first = || sources.iter().find(|source| written.files.first().is_some_and(|file| file == source.path()));
    source.or_else(first)?.read().ok()
}

fn is_built_in(rule: &str) -> bool {
    Rule::ALL.iter().any(|built_in| built_in.as_str() == rule)
}

fn errors(findings: &[Finding<String>]) -> impl Iterator<Item = &Finding<String>> {
    findings.iter().filter(|finding| finding.severity == Severity::Error && is_built_in(&finding.rule))
}

fn is_like(one: &Finding<String>, other: &Finding<String>, matching: MessageMatch) -> bool {
    (&one.rule, one.severity) == (&other.rule, other.severity) && words(one, matching) == words(other, matching)
}

/// The part of a finding's message that must stay.
fn words(finding: &Finding<String>, matching: MessageMatch) -> String {
    let message = finding.message.as_str();
    if !is_built_in(&finding.rule) {
        // It quotes the session at length. An expression that has lost a field must not pass for a broken claim.
        let verdicts = ["` cannot be evaluated", "` is true", "` is false", ", and may have", ", and needs"];
        return verdicts.into_iter().find(|verdict| message.contains(verdict)).unwrap_or_default().into();
    }
    if matching == MessageMatch::Names {
        let is_counted = |word: &&str| word.contains('[') || word.trim_matches([',', ';', ':']).parse::<u64>().is_ok();
        return message.split(' ').filter(|word| !is_counted(word)).collect();
    }
    // The provider's own words follow the kind of failure.
    let parts = if finding.rule == Rule::TurnSucceeds.as_str() { 2 } else { usize::MAX };
    let unquoted = message.split(": ").take(parts).flat_map(|part| part.split('"').step_by(2));
    let words = unquoted.flat_map(|part| part.split(' ')).map(|word| word.trim_matches(['`', ',', ';']));
    words.filter(|word| word.bytes().all(|byte| byte.is_ascii_lowercase()) || *word == "NUL").collect()
}

/// Whether the call that a finding names is there, and whether its result is.
///
/// A result that a compaction parted from its call must not shrink to a result that never had one.
fn has_call_and_result(trace: &Trace, finding: &Finding<String>) -> (bool, bool) {
    let is_named = |id: &String| !id.is_empty() && finding.message.split(' ').any(|word| word == id);
    let items = trace.session().threads.values().flat_map(|thread| &thread.items);
    items.fold((false, false), |(call, result), entry| match &entry.item.kind {
        ItemKind::Call(id) => (call || is_named(id), result),
        ItemKind::Result(id) => (call, result || is_named(id)),
        _ => (call, result),
    })
}
