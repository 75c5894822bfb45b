//! The built-in rules, judged on a session's rebuilt contexts and owners, for every source alike.
//!
//! An error means that data was lost, that a provider would refuse the next request, or that a safety promise was
//! broken. What agents ordinarily write, such as an interrupted call or a torn last line, is at most a warning.
//!
//! A session may be too long to hold in memory. So [`Checker::check_swept`] sees each turn, inference, call and item
//! once, before it is evicted, and the rules keep the little that they need of it. A rule that looks only at other
//! objects, or at events that only a log has, can wait for [`Checker::finish`].

mod conduct;
mod context;
mod integrity;
mod items;
mod on_resume;
mod places;
mod polling;
mod prefix;
mod progress;
mod provider;
mod sendable;
mod streaming;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::PathBuf;

use rollbook_core::fault::{Fault, OnResume};
use rollbook_core::reduce::Sweep;
use rollbook_core::words;
use rollbook_sources::resume::Defect;
use serde::Serialize;

pub(crate) use self::places::Places;
pub(crate) use self::streaming::{Keep, Swept};
use crate::event::{Gap, Place, Record};
use crate::{Cost, Position, Prices, Seq, Severity, ThreadId, Trace};

const ACCEPTED: &str = "This provider accepted it. Another one may refuse the session.";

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
        /// The session holds no item that its provider would refuse.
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
    /// The result of a rule on a session.
    Standing {
        /// The source cannot show whether it held.
        NotRecorded = "not-recorded",
        /// The session has nothing that the rule applies to.
        NotExercised = "not-exercised",
        /// It applied, and held.
        Held = "held",
        /// It has a finding.
        Violated = "violated",
    }
}

impl Standing {
    /// Combines a rule's results on two sessions. The rule has not held on both if one of them could not be judged.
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
    #[serde(serialize_with = "rollbook_core::os::serialize_path")]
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
    /// What the session's agent does about it on a resume, where that is known and matters.
    pub on_resume: Option<OnResume>,
    /// Whether `repair` has a cure for it.
    pub repairable: bool,
    /// For a broken prompt cache, about what that cost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<Cost>,
    #[serde(skip)]
    pub(crate) defects: Vec<Defect>,
}

impl<R> Finding<R> {
    /// A finding with no advice yet. It points at the file and line that `at` came from, which `places` has if
    /// the trace has no events.
    pub(crate) fn new(
        trace: &Trace,
        places: &Places,
        rule: R,
        severity: Severity,
        at: Position,
        message: String,
    ) -> Self {
        let (place, event, offset) = match at {
            Position::Event(seq) => (places.get(seq).or_else(|| trace.record(seq)?.place), Some(seq), None),
            Position::Line { file, line } => (Some(Place::new(file, line)), None, None),
            Position::Byte { offset, after } => (None, after, Some(offset)),
            _ => (None, None, None),
        };
        let file = place.and_then(|place| trace.source_files().get(place.file as usize));
        let file = file.map_or(trace.path(), |file| &file.path).to_owned();
        let session = trace.session().id.clone();
        let line = place.map(|place| place.line);
        let advice = Cow::Borrowed("");
        let defects = Vec::new();
        Self {
            rule,
            severity,
            session,
            file,
            line,
            event,
            offset,
            message,
            advice,
            on_resume: None,
            repairable: false,
            cost: None,
            defects,
        }
    }

    /// The same finding, with its rule as a name.
    pub fn by_name(self) -> Finding<String>
    where
        R: ToString,
    {
        let Self {
            rule,
            severity,
            session,
            file,
            line,
            event,
            offset,
            message,
            advice,
            on_resume,
            repairable,
            cost,
            defects,
        } = self;
        let rule = rule.to_string();
        Finding {
            rule,
            severity,
            session,
            file,
            line,
            event,
            offset,
            message,
            advice,
            on_resume,
            repairable,
            cost,
            defects,
        }
    }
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
    fn update_standing(&mut self, rule: R, standing: Standing) {
        let current = self.rules.entry(rule).or_insert(standing);
        *current = standing.max(*current);
    }
}

impl Report {
    /// Takes back the verdicts of `rules` that found nothing, since they saw only part of the session.
    fn doubt(&mut self, rules: &[Rule]) {
        let passed =
            self.rules.iter_mut().filter(|(rule, standing)| rules.contains(rule) && **standing != Standing::Violated);
        passed.for_each(|(_, standing)| *standing = Standing::NotRecorded);
    }
}

/// The rules that a call in a request that was not decoded could break.
const RULES_ON_CALLS: [Rule; 5] =
    [Rule::CallHasResult, Rule::ResultHasCall, Rule::CallRunsOnce, Rule::ItemIsSendable, Rule::AgentMakesProgress];

/// Judges a session by every built-in rule. It reads every payload, so it also finds content that does not match its hash.
pub fn check(trace: &Trace) -> Report {
    check_with_prices(trace, &Prices::default())
}

/// Like [`check`], with the `prices` by which a broken prompt cache is reported.
pub(crate) fn check_with_prices(trace: &Trace, prices: &Prices) -> Report {
    Checker::new(prices).finish(trace).0
}

/// What the rules know of a session so far.
#[derive(Default)]
struct Checker {
    verdicts: Verdicts,
    contexts: context::ContextRules,
    progress: progress::ProgressRules,
    prefix: prefix::PrefixRule,
    /// The line that each event came from, for a session whose events are not kept.
    places: Places,
}

impl Checker {
    fn new(prices: &Prices) -> Self {
        Self { prefix: prefix::PrefixRule::new(prices), ..Self::default() }
    }

    /// Judges an event that the session has just folded in, and that is not kept.
    fn see(&mut self, trace: &Trace, record: &Record) {
        self.places.push(record.place);
        self.prefix.see(&mut Judge { trace, verdicts: &mut self.verdicts }, record);
    }

    /// Judges the objects that `sweep` evicts, which will not change again.
    fn check_swept(&mut self, trace: &Trace, sweep: &Sweep) {
        let judge = &mut Judge { trace, verdicts: &mut self.verdicts };
        self.contexts.check_new(judge);
        conduct::check_swept(judge, sweep);
        self.progress.note_swept(judge, sweep);
    }

    /// Judges all that is left of a session that has been read to its end.
    fn finish(mut self, trace: &Trace) -> (Report, Places) {
        self.check_swept(trace, &Sweep::last());
        let judge = &mut Judge { trace, verdicts: &mut self.verdicts };
        integrity::judge(judge);
        self.contexts.finish(judge);
        conduct::finish(judge);
        self.progress.finish(judge, &self.contexts);
        trace.records().iter().for_each(|record| self.prefix.see(judge, record));
        self.prefix.finish(judge);
        self.contexts.judge_resume(judge, &self.places);

        let Verdicts { mut report, mut found } = self.verdicts;
        report.ok = found.iter().all(|found| found.severity == Severity::Warning);
        if trace.session().not_recorded.contains(&Gap::UndecodedRequests) {
            report.doubt(&RULES_ON_CALLS);
        }
        found.sort_by_key(|found| (found.rule, found.object));
        report.findings.extend(found.into_iter().map(|found| found.into_finding(trace, &self.places)));
        (report, self.places)
    }
}

#[derive(Default)]
struct Verdicts {
    /// Its list of findings is filled from `found` at the end.
    report: Report,
    found: Vec<Found>,
}

struct Found {
    rule: Rule,
    /// The object that the finding is about. A rule's findings are sorted by it, whenever each was judged.
    object: Seq,
    severity: Severity,
    at: Position,
    message: String,
    /// The kind of fault, if it is one that can keep a session from going on.
    fault: Option<Fault>,
    /// The thread, if the fault is in one of its items.
    thread: Option<ThreadId>,
    on_resume: Option<OnResume>,
    /// What replaces the rule's own advice.
    advice: Option<Cow<'static, str>>,
    cost: Option<Cost>,
    defects: Vec<Defect>,
}

impl Found {
    fn new(rule: Rule, at: Position, message: String) -> Self {
        Self {
            rule,
            object: Seq::default(),
            severity: rule.severity(),
            at,
            message,
            fault: None,
            thread: None,
            on_resume: None,
            advice: None,
            cost: None,
            defects: Vec::new(),
        }
    }

    /// It is about the first item of `thread` from its event on.
    fn of_item(self, thread: ThreadId, fault: Fault) -> Self {
        Self { object: thread.0, thread: Some(thread), fault: Some(fault), ..self }
    }

    fn resumes(&mut self, on_resume: OnResume, advice: String) {
        self.severity = if on_resume == OnResume::Heals { Severity::Warning } else { Severity::Error };
        self.on_resume = Some(on_resume);
        self.advice = Some(advice.into());
    }

    fn into_finding(self, trace: &Trace, places: &Places) -> Finding {
        let Self { rule, severity, at, message, on_resume, advice, cost, defects, .. } = self;
        let advice = advice.unwrap_or(Cow::Borrowed(match (rule, severity) {
            (Rule::RecordIsIntact, Severity::Warning) => {
                "A crash, or a copy made during a write, leaves this. Every whole record was read."
            }
            (Rule::ItemIsSendable, Severity::Warning) => ACCEPTED,
            _ => rule.advice(),
        }));
        // A torn end is what any copy of a running session has.
        let repairable = !defects.is_empty() && (rule, severity) != (Rule::RecordIsIntact, Severity::Warning);
        let finding = Finding::new(trace, places, rule, severity, at, message);
        Finding { advice, on_resume, repairable, cost, defects, ..finding }
    }
}

/// The session that is being judged, and the verdicts that the rules write to.
struct Judge<'a> {
    trace: &'a Trace,
    verdicts: &'a mut Verdicts,
}

impl Judge<'_> {
    /// Records whether the session had anything for `rule` to judge.
    fn applied(&mut self, rule: Rule, exercised: bool) {
        self.verdicts.report.update_standing(rule, if exercised { Standing::Held } else { Standing::NotExercised });
    }

    fn cannot_tell(&mut self, rule: Rule) {
        self.verdicts.report.update_standing(rule, Standing::NotRecorded);
    }

    fn found(&mut self, rule: Rule, seq: Seq, message: String) {
        self.found_in(Seq::default(), rule, seq, message);
    }

    /// Like [`Judge::found`], for a finding about the object that the event `object` created.
    fn found_in(&mut self, object: Seq, rule: Rule, seq: Seq, message: String) {
        self.add(Found { object, ..Found::new(rule, Position::Event(seq), message) });
    }

    fn found_at(&mut self, rule: Rule, severity: Severity, at: Position, message: String) {
        self.add(Found { severity, ..Found::new(rule, at, message) });
    }

    fn add(&mut self, found: Found) {
        self.verdicts.report.update_standing(found.rule, Standing::Violated);
        self.verdicts.found.push(found);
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
