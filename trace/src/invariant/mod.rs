//! The built-in rules, judged on a session's rebuilt contexts and owners, for every source alike.
//!
//! An error means that data was lost, that a provider would refuse the next request, or that a safety promise was
//! broken. What agents ordinarily write, such as an interrupted call or a torn last line, is at most a warning.

mod conduct;
mod context;
mod integrity;
mod prefix;
mod sendable;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

use crate::event::words;
use crate::{Position, Seq, Trace};

words! {
    /// A built-in rule. Each is named for what it claims.
    Rule {
        /// Every record is whole, and every hash matches.
        RecordIsIntact = "record-is-intact",
        /// Sequence numbers and ordinals increase.
        OrderIsKept = "order-is-kept",
        /// Every parent or owner that a record names is there.
        ParentExists = "parent-exists",
        /// Every call is answered before the conversation moves on or is compacted.
        CallHasResult = "call-has-result",
        /// Every result's call is in the context that carries it.
        ResultHasCall = "result-has-call",
        /// No call is run or answered twice.
        CallRunsOnce = "call-runs-once",
        /// No lone surrogate, illegal tool name or broken data URL reaches the model.
        ItemIsSendable = "item-is-sendable",
        /// Every turn that starts ends.
        TurnEnds = "turn-ends",
        /// No turn failed.
        TurnSucceeds = "turn-succeeds",
        /// Every sub-agent delivers, fails or is closed.
        ChildHasOutcome = "child-has-outcome",
        /// What needed approval ran only after it, as approved.
        ApprovalPrecedesRun = "approval-precedes-run",
        /// Compactions free space, and do not repeat around the same calls.
        CompactionMakesProgress = "compaction-makes-progress",
        /// Project instructions are in every request.
        InstructionsSurvive = "instructions-survive",
        /// Each request extends the last, unless an event explains why not.
        PrefixIsStable = "prefix-is-stable",
        /// The same call does not fail the same way again and again.
        AgentMakesProgress = "agent-makes-progress",
        /// A rollout and its trace bundles tell the same story.
        SourcesAgree = "sources-agree",
    }
}

words! {
    /// How bad a finding is.
    Severity {
        /// Worth a look.
        Warning = "warning",
        /// Data was lost, a provider would refuse the next request, or a safety promise was broken.
        Error = "error",
    }
}

words! {
    /// How a rule came out.
    Standing {
        /// The source cannot show whether it held.
        NotRecorded = "not-recorded",
        /// Nothing happened that it applies to.
        NotExercised = "not-exercised",
        /// It applied, and held.
        Held = "held",
        /// It has a finding.
        Violated = "violated",
    }
}

impl Standing {
    /// How a rule came out over two sessions. It has not held over both if one could not be judged.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        let worst_first = [Self::Violated, Self::NotRecorded, Self::Held];
        worst_first.into_iter().find(|it| [self, other].contains(it)).unwrap_or(Self::NotExercised)
    }
}

/// One place where a rule does not hold. `R` is a [`Rule`], or a name where users' own rules are judged too.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding<R = Rule> {
    /// The rule.
    pub rule: R,
    /// How bad it is.
    pub severity: Severity,
    /// The session's id.
    pub session: String,
    /// The file.
    #[serde(serialize_with = "lossy_path")]
    pub file: PathBuf,
    /// The line, from 1, in another agent's file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    /// The event, or for damage to a log the last event before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<Seq>,
    /// The byte offset of damage to a log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
    /// What happened.
    pub message: String,
    /// What that causes, and what to do.
    pub advice: Cow<'static, str>,
}

impl<R> Finding<R> {
    /// A finding with no advice yet, which points at the file and line behind `at`.
    pub(crate) fn new(trace: &Trace, rule: R, severity: Severity, at: Position, message: String) -> Self {
        let (place, event, offset) = match at {
            Position::Event(seq) => {
                (trace.record(seq).and_then(|record| record.place).map(|at| (at.file, at.line)), Some(seq), None)
            }
            Position::Line { file, line } => (Some((file, line)), None, None),
            Position::Byte { offset, after } => (None, after, Some(offset)),
        };
        let file = place.and_then(|(file, _)| trace.source_files().get(file as usize));
        let file = file.map_or(trace.path(), |file| &file.path).to_owned();
        let (session, line) = (trace.session().id.clone(), place.map(|(_, line)| line));
        Self { rule, severity, session, file, line, event, offset, message, advice: Cow::Borrowed("") }
    }
}

fn lossy_path<S: serde::Serializer>(path: &std::path::Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

/// The verdict on one or more sessions.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Report<R = Rule> {
    /// False if any finding is an error.
    pub ok: bool,
    /// The findings, in the order of their rules.
    pub findings: Vec<Finding<R>>,
    /// How each rule came out.
    pub rules: BTreeMap<R, Standing>,
}

impl<R> Default for Report<R> {
    fn default() -> Self {
        Self { ok: true, findings: Vec::new(), rules: BTreeMap::new() }
    }
}

impl<R: Ord> Report<R> {
    /// Adds the verdict on another session.
    pub fn merge(&mut self, other: Self) {
        self.ok &= other.ok;
        self.findings.extend(other.findings);
        for (rule, standing) in other.rules {
            self.rules.entry(rule).and_modify(|current| *current = current.and(standing)).or_insert(standing);
        }
    }

    /// Within one session, the later of two standings in their declared order wins.
    fn raise(&mut self, rule: R, standing: Standing) {
        let current = self.rules.entry(rule).or_insert(standing);
        *current = standing.max(*current);
    }
}

/// Judges a session by every built-in rule. It reads every payload, so it also finds content that does not match its hash.
pub fn check(trace: &Trace) -> Report {
    let mut judge = Judge { trace, report: Report::default() };
    integrity::judge(&mut judge);
    context::judge(&mut judge);
    conduct::judge(&mut judge);
    prefix::judge(&mut judge);
    judge.report.findings.sort_by_key(|finding| finding.rule);
    judge.report
}

/// What the rules write their verdicts to.
struct Judge<'a> {
    trace: &'a Trace,
    report: Report,
}

impl Judge<'_> {
    /// Says whether the session had anything for `rule` to judge.
    fn applied(&mut self, rule: Rule, exercised: bool) {
        self.report.raise(rule, if exercised { Standing::Held } else { Standing::NotExercised });
    }

    fn cannot_tell(&mut self, rule: Rule) {
        self.report.raise(rule, Standing::NotRecorded);
    }

    fn found(&mut self, rule: Rule, seq: Seq, message: String) {
        self.found_at(rule, rule.severity(), Position::Event(seq), message);
    }

    fn found_at(&mut self, rule: Rule, severity: Severity, at: Position, message: String) {
        let advice = if (rule, severity) == (Rule::RecordIsIntact, Severity::Warning) {
            "A crash, or a copy made during a write, leaves this. Every whole record was read."
        } else {
            rule.advice()
        };
        let finding = Finding::new(self.trace, rule, severity, at, message);
        self.report.findings.push(Finding { advice: advice.into(), ..finding });
        self.report.ok &= severity == Severity::Warning;
        self.report.raise(rule, Standing::Violated);
    }
}

impl Rule {
    fn severity(self) -> Severity {
        match self {
            Self::RecordIsIntact
            | Self::OrderIsKept
            | Self::ParentExists
            | Self::CallHasResult
            | Self::ResultHasCall
            | Self::CallRunsOnce
            | Self::ItemIsSendable
            | Self::ApprovalPrecedesRun
            | Self::SourcesAgree => Severity::Error,
            Self::TurnEnds
            | Self::TurnSucceeds
            | Self::ChildHasOutcome
            | Self::CompactionMakesProgress
            | Self::InstructionsSurvive
            | Self::PrefixIsStable
            | Self::AgentMakesProgress => Severity::Warning,
        }
    }

    fn advice(self) -> &'static str {
        match self {
            Self::RecordIsIntact => {
                "What the record held is missing from every view. Restore the file from a copy if you have one."
            }
            Self::OrderIsKept => {
                "A reader that goes by these numbers skips or repeats records. Look for two writers on one file."
            }
            Self::ParentExists => {
                "The history or ownership before this point is incomplete. Give the folder that has all of the session's files."
            }
            Self::CallHasResult => {
                "Providers refuse a request with an unanswered call. Give every call a result, if only an error."
            }
            Self::ResultHasCall => {
                "Providers refuse a request with such a result. Keep or drop a call and its result together."
            }
            Self::CallRunsOnce => {
                "Its effects may have happened twice. Look for a retry or resume that repeats finished calls."
            }
            Self::ItemIsSendable => {
                "Providers refuse every request that carries it. Remove the item, or go on from before it."
            }
            Self::TurnEnds => "The agent was killed or is still running. Check what its last calls left behind.",
            Self::TurnSucceeds => "The request was not carried out. `rollbook replay` shows how it failed.",
            Self::ChildHasOutcome => "Its work never reached its parent. Have the parent wait for it or close it.",
            Self::ApprovalPrecedesRun => {
                "Something ran without consent. Check its effects, and the agent's approval code."
            }
            Self::CompactionMakesProgress => {
                "The agent spends tokens without getting further. Raise the limit, or make tool outputs smaller."
            }
            Self::InstructionsSurvive => {
                "The model no longer follows the project's rules. Add them again after each compaction."
            }
            Self::PrefixIsStable => {
                "The provider's prompt cache is lost from that point. Append changes instead of editing earlier parts."
            }
            Self::AgentMakesProgress => {
                "The agent is stuck. Fix what the call fails on, or tell the agent another way."
            }
            Self::SourcesAgree => {
                "One source is incomplete or was edited, and views follow the rollout. Read each alone to see its side."
            }
        }
    }
}
