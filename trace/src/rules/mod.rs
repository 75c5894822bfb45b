//! The rules that a check uses: the built-in ones at the levels that the user chose, and the user's own.
//!
//! `docs/guide/testing.md` describes the file. Its expressions are CEL, and are checked when it is loaded.

mod checker;
mod fields;
mod file;
mod functions;
mod judge;
mod kind;
mod known_tools;
mod mentions;
mod missing;
mod mistakes;
mod object;
mod predicate;
mod schema;
mod sequence;
mod types;

use std::collections::BTreeMap;
use std::sync::Arc;

use rollbook_core::error::IoContext;
use rollbook_core::words;

pub use self::file::RuleFileError;
use self::judge::{Judgement, OwnRule};
use self::known_tools::{Contents, KnownTools};
use self::object::Objects;
use crate::invariant::{Keep, Places, Swept};
use crate::query::Evicted;
use crate::{Finding, Position, Prices, Query, Report, Rule, Session, Severity, Source, Standing, Trace};

words! {
    /// What a rule's findings count as.
    Level {
        /// Nothing: the rule is left out.
        Allow = "allow",
        /// Warnings.
        Warning = "warning",
        /// Errors.
        Error = "error",
    }
}

/// The built-in rules, a user's own, and their levels.
///
/// ```
/// use rollbook_trace::{Level, RuleSet};
///
/// let own = r#"
///     [rules.no-push]
///     each = "call"
///     forbid = "call.ran && call.command.matches('git +push')"
/// "#;
/// let rules = RuleSet::built_in().with_text("rules.toml", own)?.with_level("turn-succeeds", Level::Error)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct RuleSet {
    own: Vec<Arc<OwnRule>>,
    levels: BTreeMap<String, Level>,
    /// Whether an own rule that cannot be judged gives no finding.
    is_lenient: bool,
    prices: Prices,
}

/// The error for a name that no rule has. It suggests the nearest name.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct UnknownRule(String);

/// How a session came out under a [`RuleSet`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Checked {
    /// The session's id.
    pub session: String,
    /// The findings and standings, by the rules' names. A rule that is allowed has neither.
    pub report: Report<String>,
    /// For each own rule that is not recorded, what the source lacks.
    pub reasons: BTreeMap<String, String>,
    /// How many records there are of each type that this build does not know. No rule has seen them.
    pub unknown_records: BTreeMap<String, u64>,
}

impl Checked {
    fn of(trace: &Trace, built_in: Report) -> Self {
        let Session { id, unknown_records, .. } = trace.session();
        let mut checked = Self { session: id.clone(), unknown_records: unknown_records.clone(), ..Self::default() };
        checked.report.rules.extend(built_in.rules.into_iter().map(|(rule, standing)| (rule.to_string(), standing)));
        checked.report.findings.extend(built_in.findings.into_iter().map(Finding::by_name));
        checked
    }
}

impl RuleSet {
    /// The name that makes errors of all warnings, except those of rules that were given a level.
    pub const WARNINGS: &str = "warnings";

    /// The built-in rules at their own levels.
    pub fn built_in() -> Self {
        Self::default()
    }

    /// Sets the level of a built-in rule, an own rule, or [`Self::WARNINGS`].
    ///
    /// # Errors
    /// If no rule has this name.
    pub fn with_level(mut self, rule: &str, level: Level) -> Result<Self, UnknownRule> {
        if rule == Self::WARNINGS && level == Level::Allow {
            return Err(UnknownRule("warnings fail nothing, and are allowed one rule at a time".into()));
        } else if rule != Self::WARNINGS && self.names().all(|name| name != rule) {
            return Err(UnknownRule(unknown("rule", rule, self.names().chain([Self::WARNINGS]))));
        }
        self.levels.insert(rule.to_owned(), level);
        Ok(self)
    }

    /// Reports a finding for each user rule that a session records too little to judge. This is the default.
    pub fn strict(self) -> Self {
        Self { is_lenient: false, ..self }
    }

    /// Lets a user rule pass where a session records too little to judge it. Its standing is still `not-recorded`.
    pub fn no_strict(self) -> Self {
        Self { is_lenient: true, ..self }
    }

    /// Sets the prices behind `cost_usd` and a broken prompt cache. By default they are the list prices.
    pub fn with_prices(self, prices: Prices) -> Self {
        Self { prices, ..self }
    }

    /// The rules that are left out.
    pub fn allowed(&self) -> impl Iterator<Item = &str> {
        self.names().filter(|name| self.is_allowed(name))
    }

    /// Judges a session.
    pub fn check(&self, trace: &Trace) -> Checked {
        let built_in = crate::invariant::check_with_prices(trace, &self.prices);
        self.with_own_rules(trace, None, &Places::default(), built_in)
    }

    /// Reads a session as [`Source::check`] does, and judges it. For a user's rules, the old calls and inferences of a
    /// long session are kept in a temporary file.
    ///
    /// # Errors
    /// As for [`Source::read`], and if that file cannot be written.
    pub fn check_source(&self, source: &Source) -> crate::Result<Checked> {
        self.check_source_within(source, Source::WINDOW)
    }

    /// Like [`RuleSet::check_source`], with the `window` of [`Source::check`]. The result is the same for any window.
    ///
    /// # Errors
    /// As for [`RuleSet::check_source`].
    pub fn check_source_within(&self, source: &Source, window: u64) -> crate::Result<Checked> {
        let keep = if self.own_rules().next().is_some() { Keep::Evicted } else { Keep::Nothing };
        let Swept { trace, evicted, places, report } = source.check_with_state(window, &self.prices, keep)?;
        let checked = self.with_own_rules(&trace, evicted.as_ref(), &places, report);
        evicted
            .iter()
            .try_for_each(Evicted::require_whole)
            .doing("use a temporary file, in TMPDIR, for", source.path())?;
        Ok(checked)
    }

    fn own_rules(&self) -> impl Iterator<Item = &Arc<OwnRule>> {
        self.own.iter().filter(|rule| !self.is_allowed(&rule.name))
    }

    /// The `built_in` verdicts and those of the user's rules, at their levels.
    fn with_own_rules(&self, trace: &Trace, evicted: Option<&Evicted>, places: &Places, built_in: Report) -> Checked {
        let mut checked = Checked::of(trace, built_in);
        if self.own_rules().next().is_some() {
            predicate::on_deep_stack(|| {
                let query = trace.query_with(evicted).with_prices(self.prices.clone());
                let tools = self.known_tools(&query);
                let objects = Objects::of(&query);
                self.own_rules().for_each(|rule| self.add(&mut checked, &objects, places, rule, &tools));
            });
        }
        self.at_levels(checked)
    }

    /// The session's tools, as far as the rules mention them.
    fn known_tools(&self, query: &Query<'_>) -> KnownTools {
        let places = || self.own_rules().flat_map(|rule| rule.mentioned_places());
        let needed = Contents {
            arguments: places().any(|place| !place.is_in_result()),
            results: places().any(|place| place.is_in_result()),
        };
        let needs_tools = needed.arguments || needed.results || self.own_rules().any(|rule| rule.mentions_tools());
        if needs_tools { KnownTools::of(query, needed) } else { KnownTools::default() }
    }

    fn at_levels(&self, mut checked: Checked) -> Checked {
        let report = &mut checked.report;
        report.rules.retain(|name, _| !self.is_allowed(name));
        report.findings.retain_mut(|finding| {
            let is_warning = finding.severity == Severity::Warning;
            match self.levels.get(&finding.rule).or(self.levels.get(Self::WARNINGS).filter(|_| is_warning)) {
                Some(Level::Allow) => return false,
                Some(Level::Warning) => finding.severity = Severity::Warning,
                Some(Level::Error) => finding.severity = Severity::Error,
                None => {}
            }
            true
        });
        report.ok = report.findings.iter().all(|finding| finding.severity == Severity::Warning);
        checked
    }

    fn add<'a>(
        &self,
        checked: &mut Checked,
        all: &'a Objects<'a>,
        places: &Places,
        rule: &'a OwnRule,
        tools: &KnownTools,
    ) {
        let finding = |at, message, advice: String| Finding {
            advice: advice.into(),
            ..Finding::new(all.query.trace(), places, rule.name.clone(), Severity::Error, Position::Event(at), message)
        };
        let Judgement { exercised, violations, not_recorded, failed } = rule.judge(all);
        let mistakes = rule.mistakes(tools).into_iter().map(|mistake| {
            let advice = format!("As it is written, this part of the rule cannot match. {}", rule.place);
            finding(all.query.first_event(), mistake, advice)
        });
        let mut findings: Vec<_> = mistakes.collect();
        // An expression that cannot be evaluated guards nothing, and must not look as if it did. A mistake says why.
        let failed = failed.filter(|_| findings.is_empty());
        findings.extend(violations.into_iter().chain(failed).map(|(at, it)| finding(at, it, rule.advice.clone())));
        let standing = match not_recorded {
            _ if !findings.is_empty() => Standing::Violated,
            Some((at, why)) => {
                let advice = format!("Narrow the rule, or let it pass unjudged with `--no-strict`. {}", rule.place);
                findings.extend((!self.is_lenient).then(|| finding(at, format!("it cannot be judged: {why}"), advice)));
                checked.reasons.insert(rule.name.clone(), why);
                Standing::NotRecorded
            }
            None if exercised => Standing::Held,
            None => Standing::NotExercised,
        };
        checked.report.rules.insert(rule.name.clone(), standing);
        checked.report.findings.extend(findings);
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        Rule::ALL.iter().map(|rule| -> &str { rule.as_str() }).chain(self.own.iter().map(|rule| rule.name.as_str()))
    }

    fn is_allowed(&self, name: &str) -> bool {
        self.levels.get(name) == Some(&Level::Allow)
    }
}

impl std::fmt::Debug for RuleSet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let own: Vec<_> = self.own.iter().map(|rule| &rule.name).collect();
        f.debug_struct("RuleSet").field("own", &own).field("levels", &self.levels).finish_non_exhaustive()
    }
}

/// The message for an unknown `name`. It suggests the nearest of `known`, or lists them all if none is near.
fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    let distance = |other: &str| strsim::damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase());
    match known.iter().min_by_key(|other| distance(other)).filter(|other| distance(other) <= other.len().div_ceil(3)) {
        Some(nearest) => format!("`{name}` is no {what}; did you mean `{nearest}`?"),
        None => format!("`{name}` is no {what}; there are {}", known.join(", ")),
    }
}
