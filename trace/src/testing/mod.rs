//! Assertions about sessions, for a plain `#[test]`.
//!
//! A failure panics at the caller's line, with the offending events, their owners and the command to look further.
//!
//! ```no_run
//! use rollbook_trace::testing::{assert_all, assert_built_in, assert_rules_file, load};
//!
//! let trace = load("tests/sessions/fix-total.rollbook");
//! assert_built_in(&trace);
//! assert_rules_file(&trace, "tests/rules.toml");
//! assert_all(trace.query().turns(), "stays in budget", |turn| turn.usage().map(|usage| usage.total() < 50_000));
//! ```

mod failure;

use std::path::Path;

pub use self::failure::Failure;
use crate::{Located, NotRecorded, RuleSet, Severity, Source, Trace};

/// Reads the one session at `path`: a log, a bundle, or another agent's file or folder.
///
/// # Panics
/// If it cannot be read, or holds no session or several.
#[track_caller]
pub fn load(path: impl AsRef<Path>) -> Trace {
    match Trace::open(path) {
        Ok(trace) => trace,
        Err(error) => unreadable(&error),
    }
}

/// Reads every session in a folder.
///
/// # Panics
/// If it holds none, or anything in it cannot be read.
#[track_caller]
pub fn load_all(folder: impl AsRef<Path>) -> Vec<Trace> {
    let read = Source::find(&[folder]).and_then(|(sources, mut errors)| match errors.pop() {
        Some(error) => Err(error),
        None => sources.iter().map(Source::read).collect(),
    });
    match read {
        Ok(traces) => traces,
        Err(error) => unreadable(&error),
    }
}

#[track_caller]
fn unreadable(error: &dyn std::error::Error) -> ! {
    let here = std::env::current_dir().unwrap_or_default();
    Failure::new(error.to_string()).note(format!("relative paths start at {}", here.display())).raise()
}

/// Asserts that no built-in rule finds an error. For warnings too, see [`RuleSet::WARNINGS`].
#[track_caller]
pub fn assert_built_in(trace: &Trace) {
    assert_rules(trace, &RuleSet::built_in());
}

/// Asserts the built-in rules and those in a rules file, as [`assert_rules`] does.
#[track_caller]
pub fn assert_rules_file(trace: &Trace, path: impl AsRef<Path>) {
    match RuleSet::built_in().with_file(path) {
        Ok(rules) => assert_rules(trace, &rules),
        Err(error) => unreadable(&error),
    }
}

/// Asserts that `rules` find no error. A user rule also fails if the session records too little to judge it, unless
/// the set is [`RuleSet::no_strict`].
#[track_caller]
pub fn assert_rules(trace: &Trace, rules: &RuleSet) {
    let mut errors = rules.check(trace).report.findings;
    errors.retain(|finding| finding.severity == Severity::Error);
    if errors.is_empty() {
        return;
    }
    let mut names: Vec<_> = errors.iter().map(|finding| finding.rule.as_str()).collect();
    names.dedup();
    let failure = Failure::new(format!("session {} does not pass {}", trace.session().id, names.join(", ")));
    errors.iter().fold(failure, |failure, finding| failure.finding(trace, finding)).raise()
}

/// What a closure says of an object: a `bool`, or one that may be [`NotRecorded`], which fails the assertion.
pub trait Answered {
    /// The answer, if there is one.
    ///
    /// # Errors
    /// If the source does not record it.
    fn answer(self) -> Result<bool, NotRecorded>;
}

impl Answered for bool {
    fn answer(self) -> Result<bool, NotRecorded> {
        Ok(self)
    }
}

impl Answered for Result<bool, NotRecorded> {
    fn answer(self) -> Self {
        self
    }
}

/// Asserts that `test` is true of every object, and that there is one: a filter with a typo must not pass.
///
/// Like [`assert_none`], it fails if part of the objects' session is missing, since that part was not tested.
#[track_caller]
pub fn assert_all<T: Located, A: Answered>(
    objects: impl IntoIterator<Item = T>,
    claim: &str,
    test: impl FnMut(&T) -> A,
) {
    if assert_each(objects, &format!("expected that each {claim}"), test, true) == 0 {
        Failure::new(format!("expected that each {claim}, and there is none to test")).raise();
    }
}

/// Asserts that `test` is true of no object.
///
/// It fails if part of the objects' session is missing. An empty list names no session, so where there may be no
/// objects, also call [`Query::require_complete`](crate::Query::require_complete).
#[track_caller]
pub fn assert_none<T: Located, A: Answered>(
    objects: impl IntoIterator<Item = T>,
    claim: &str,
    test: impl FnMut(&T) -> A,
) {
    assert_each(objects, &format!("expected that none {claim}"), test, false);
}

/// Asserts that `test` is true of some object, and returns the first.
#[track_caller]
pub fn assert_any<T: Located, A: Answered>(
    objects: impl IntoIterator<Item = T>,
    claim: &str,
    mut test: impl FnMut(&T) -> A,
) -> T {
    let mut tried = Vec::new();
    for object in objects {
        match test(&object).answer() {
            Ok(true) => return object,
            answer => tried.push((object, answer.err())),
        }
    }
    fail(format!("expected that one {claim}, and none of {} does", tried.len()), &tried)
}

/// Returns how many objects there were.
#[track_caller]
fn assert_each<T: Located, A: Answered>(
    objects: impl IntoIterator<Item = T>,
    expectation: &str,
    mut test: impl FnMut(&T) -> A,
    wanted: bool,
) -> usize {
    let mut offenders = Vec::new();
    let mut count = 0;
    let mut incomplete = None;
    for object in objects {
        let answer = test(&object).answer();
        count += 1;
        incomplete = incomplete.or_else(|| object.require_complete().err());
        offenders.extend((answer != Ok(wanted)).then(|| (object, answer.err())));
    }
    if !offenders.is_empty() {
        fail(format!("{expectation}; {} of {count} failed", offenders.len()), &offenders);
    }
    if let Some(why) = incomplete {
        Failure::new(format!("{expectation}, and only part of the session could be tested"))
            .note(why.to_string())
            .raise();
    }
    count
}

#[track_caller]
fn fail<T: Located>(headline: String, offenders: &[(T, Option<NotRecorded>)]) -> ! {
    let mut failure = Failure::new(headline);
    for (object, why) in offenders {
        let (trace, seq) = object.location();
        failure = failure.event(trace, seq, why.map_or_else(|| object.to_string(), |why| format!("{object}: {why}")));
    }
    failure.raise()
}
