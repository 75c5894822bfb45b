//! Judging one of a user's rules on one session, in a few passes over its objects.
//!
//! Only what is certain can violate a rule. If the answer depends on something that is not recorded, the rule's
//! standing is `not-recorded`.

use std::collections::BTreeMap;

use super::kind::Kind;
use super::object::{Id, Object, Objects, Viewed};
use super::predicate::{Predicate, Truth, Undecided};
use super::schema::AnswerSchema;
use super::sequence::{Candidate, Departure, Presence, Sequence};
use crate::event::Outcome;
use crate::{Seq, Turn, View};

pub(super) struct OwnRule {
    pub(super) name: String,
    pub(super) advice: String,
    /// The sentence that says where it is written.
    pub(super) place: String,
    pub(super) each: Kind,
    pub(super) only: Option<Predicate>,
    /// The scope within which it counts and orders objects: a turn, a thread or the session.
    pub(super) per: Kind,
    pub(super) claims: Vec<Claim>,
}

pub(super) enum Claim {
    Require(Predicate),
    Forbid(Predicate),
    FollowedBy(Predicate),
    PrecededBy(Predicate),
    AtLeast(usize),
    AtMost(usize),
    Sequence(Sequence),
    AnswerFits(AnswerSchema),
}

#[derive(Default)]
pub(super) struct Judgement {
    pub(super) exercised: bool,
    pub(super) violations: Vec<(Seq, String)>,
    /// The first place where the source left the answer open.
    pub(super) not_recorded: Option<(Seq, String)>,
    /// The first place where an expression could not be evaluated.
    pub(super) failed: Option<(Seq, String)>,
}

/// An object that a condition selects, or may select.
struct Selected<'a> {
    object: Object<'a>,
    /// Why it is not certain that the object exists and is selected.
    doubt: Option<Undecided>,
}

impl<'a> Selected<'a> {
    /// How it stands to the steps that `tests` test for. A code cell is no call of a tool, unless a step asks for it.
    fn candidate(&self, tests: &mut [impl FnMut(&Object<'a>) -> Truth]) -> Option<Candidate> {
        let meets: Vec<_> = tests.iter_mut().map(|test| test(&self.object)).collect();
        let presence = match &self.object.id {
            _ if self.object.is_code_cell() && !meets.contains(&Ok(true)) => return None,
            Id::Missing(_) => Presence::Unseen,
            _ if self.doubt.is_some() => Presence::Doubtful,
            _ => Presence::Certain,
        };
        Some(Candidate { presence, meets })
    }
}

/// Why the final answer of a turn does not fit `schema`, if it does not.
fn answer_misfit(schema: &AnswerSchema, turn: &Object<'_>) -> Result<Option<String>, Undecided> {
    turn.exists()?;
    turn.view(|viewed| if let Viewed::Turn(turn) = viewed { recorded_misfit(schema, turn) } else { Ok(None) })
        .unwrap_or(Ok(None))
}

fn recorded_misfit(schema: &AnswerSchema, turn: View<'_, Turn>) -> Result<Option<String>, Undecided> {
    if !matches!(turn.outcome, Outcome::Completed | Outcome::Unknown) {
        return Ok(Some(format!("it has no final answer, since it is {}", turn.outcome)));
    }
    Ok(turn.known_answer()?.map_or(Some("it has no final answer".into()), |answer| schema.misfit(&answer)))
}

impl Judgement {
    fn undecided(&mut self, at: Seq, why: Undecided) {
        match why {
            Undecided::NotRecorded(why) => self.not_recorded.get_or_insert_with(|| (at, why.to_string())),
            Undecided::Failed(why) => self.failed.get_or_insert_with(|| (at, why.to_string())),
        };
    }

    /// Records whether a claim holds for `subject`, and returns whether that was a violation.
    fn record(&mut self, subject: &Selected<'_>, holds: Truth, message: impl FnOnce() -> String) -> bool {
        let at = subject.object.seq();
        match (holds, &subject.doubt) {
            (Ok(true), _) => {}
            (Ok(false), None) => {
                self.violations.push((at, format!("{}: {}", subject.object, message())));
                return true;
            }
            (_, Some(why)) => self.undecided(at, why.clone()),
            (Err(why), None) => self.undecided(at, why),
        }
        false
    }

    fn select<'a>(&mut self, all: &'a Objects<'a>, kind: Kind, only: Option<&'a Predicate>) -> Vec<Selected<'a>> {
        let mut test = only.map(|only| only.over(all));
        let mut selected = Vec::<Selected<'a>>::new();
        for object in all.of_kind(kind) {
            let doubt = match test.as_mut().map_or(Ok(true), |test| test(&object)) {
                Ok(false) => continue,
                Ok(true) => object.exists().err().map(Undecided::from),
                Err(why) => Some(why),
            };
            if let Some(why @ Undecided::Failed(_)) = &doubt {
                self.undecided(object.seq(), why.clone());
            }
            // A run of objects with the same doubt shares its text.
            let previous = selected.last().map(|it| &it.doubt).filter(|previous| **previous == doubt);
            selected.push(Selected { object, doubt: previous.cloned().unwrap_or(doubt) });
        }
        selected
    }
}

/// Objects by the turn, thread or session that they are in. The key `None` has those that may be in any.
type Groups<'s, 'a> = BTreeMap<Option<Seq>, Vec<&'s Selected<'a>>>;

impl OwnRule {
    pub(super) fn judge<'a>(&'a self, all: &'a Objects<'a>) -> Judgement {
        let mut judgement = Judgement::default();
        let subjects = judgement.select(all, self.each, self.only.as_ref());
        judgement.exercised = subjects.iter().any(|subject| subject.doubt.is_none());
        for claim in &self.claims {
            match claim {
                Claim::Require(predicate) | Claim::Forbid(predicate) => {
                    let wanted = matches!(claim, Claim::Require(_));
                    let mut test = predicate.over(all);
                    for subject in &subjects {
                        let message = || {
                            let values = predicate.values(&subject.object);
                            format!("`{}` is {}{values}", predicate.source, !wanted)
                        };
                        judgement.record(subject, test(&subject.object).map(|truth| truth == wanted), message);
                    }
                }
                Claim::FollowedBy(predicate) => self.order(all, &subjects, predicate, Side::After, &mut judgement),
                Claim::PrecededBy(predicate) => self.order(all, &subjects, predicate, Side::Before, &mut judgement),
                Claim::AtLeast(min) => self.count(all, &subjects, *min, usize::MAX, &mut judgement),
                Claim::AtMost(max) => self.count(all, &subjects, 0, *max, &mut judgement),
                Claim::Sequence(sequence) => self.arrange(all, &subjects, sequence, &mut judgement),
                Claim::AnswerFits(schema) => {
                    for subject in &subjects {
                        let misfit = answer_misfit(schema, &subject.object);
                        let holds = misfit.clone().map(|misfit| misfit.is_none());
                        judgement.record(subject, holds, || misfit.ok().flatten().unwrap_or_default());
                    }
                }
            }
        }
        // A damaged session can lack what would change a sum or a list, whatever kind the rule ranges over.
        if let Err(why) = all.query.require_intact() {
            judgement.undecided(all.query.first_event(), why.into());
        }
        judgement.violations.sort_by_key(|(at, _)| *at);
        judgement
    }

    fn group<'s, 'a>(&self, all: &Objects<'_>, objects: &'s [Selected<'a>]) -> Groups<'s, 'a> {
        let mut groups = Groups::new();
        let session = all.query.first_event();
        for selected in objects {
            let (thread, turn) = selected.object.owners();
            let scope = match self.per {
                Kind::Turn => turn.map(|turn| turn.0).or(thread.map(|thread| thread.0)),
                Kind::Thread => thread.map(|thread| thread.0),
                _ => Some(session),
            };
            groups.entry(scope).or_default().push(selected);
        }
        groups
    }

    fn count<'a>(&self, all: &'a Objects<'a>, subjects: &[Selected<'a>], min: usize, max: usize, out: &mut Judgement) {
        let groups = self.group(all, subjects);
        let anywhere = groups.get(&None).and_then(|group| group.first());
        let condition = self.only.as_ref().map(|only| format!(" where `{}`", only.source)).unwrap_or_default();
        let counted = |count| format!("{count} {}{}{condition}", self.each, if count == 1 { "" } else { "s" });
        for scope in all.of_kind(self.per) {
            if let Err(why) = scope.exists() {
                // A missing turn or thread may have too few objects. Whether it has too many is left to the missing
                // subjects.
                if min > 0 {
                    out.undecided(scope.seq(), why.into());
                }
                continue;
            }
            out.exercised = true;
            let group = groups.get(&Some(scope.seq())).into_iter().flatten().chain(anywhere);
            let (sure, doubtful): (Vec<&&Selected<'_>>, Vec<_>) = group.partition(|it| it.doubt.is_none());
            let stands_for_many = doubtful.iter().any(|it| it.object.exists().is_err());
            let possible = if stands_for_many { usize::MAX } else { sure.len() + doubtful.len() };
            if let Some(extra) = sure.get(max) {
                let message = format!("{scope} has {}, and may have {max}", counted(sure.len()));
                out.violations.push((extra.object.seq(), format!("{}: {message}", extra.object)));
            } else if possible < min {
                out.violations.push((scope.seq(), format!("{scope} has {}, and needs {min}", counted(sure.len()))));
            } else if let Some(Selected { object, doubt: Some(why) }) = doubtful.first()
                && (sure.len() < min || possible > max)
            {
                out.undecided(object.seq(), why.clone());
            }
        }
    }

    /// Compares the calls of each scope, in the order in which they were asked for, with the steps of `sequence`.
    fn arrange<'a>(
        &self,
        all: &'a Objects<'a>,
        subjects: &[Selected<'a>],
        sequence: &'a Sequence,
        out: &mut Judgement,
    ) {
        let groups = self.group(all, subjects);
        let mut tests: Vec<_> = sequence.steps.iter().map(|step| step.predicate.over(all)).collect();
        for scope in all.of_kind(self.per) {
            if let Err(why) = scope.exists() {
                out.undecided(scope.seq(), why.into());
                continue;
            }
            out.exercised = true;
            let group = [Some(scope.seq()), None].into_iter().filter_map(|key| groups.get(&key)).flatten();
            let compared = group.filter_map(|call| Some((*call, call.candidate(&mut tests)?)));
            let (calls, candidates): (Vec<_>, Vec<_>) = compared.unzip();
            if sequence.surely_holds(&candidates) {
                continue;
            }
            let Some(departure) = sequence.departure(&candidates) else {
                for (call, candidate) in calls.iter().zip(candidates) {
                    let doubts =
                        call.doubt.clone().into_iter().chain(candidate.meets.into_iter().filter_map(Result::err));
                    doubts.for_each(|why| out.undecided(call.object.seq(), why));
                }
                continue;
            };
            let names = calls.iter().filter_map(|call| {
                if let Id::Call(id) = call.object.id { all.query.read_call(id, |it| it.name.clone()) } else { None }
            });
            let message = sequence.explain(&departure, names, |at| calls[at].object.to_string());
            let at = match departure {
                Departure::Other { call, .. } | Departure::Extra { call } => calls[call].object.seq(),
                Departure::Missing { .. } => scope.seq(),
            };
            out.violations.push((at, format!("{scope} {message}")));
        }
    }

    /// Checks that each subject has another object on `side` of it. Within a scope, it is enough to compare with the
    /// object that is furthest to that side.
    fn order<'a>(
        &self,
        all: &'a Objects<'a>,
        subjects: &[Selected<'a>],
        predicate: &'a Predicate,
        side: Side,
        out: &mut Judgement,
    ) {
        let others = out.select(all, predicate.kind, Some(predicate));
        let groups = self.group(all, &others);
        let anywhere = groups.get(&None).map_or(&[][..], Vec::as_slice);
        for (scope, mut subjects) in self.group(all, subjects) {
            let others = || groups.get(&scope).into_iter().flatten().chain(anywhere).copied();
            let sure = others().filter(|it| it.doubt.is_none()).map(|it| side.near_edge(&it.object).0).max();
            // A subject is not its own neighbour, so the second furthest may be needed.
            let mut possible: Vec<_> = others().map(|it| (side.near_edge(&it.object).1, it)).collect();
            possible.sort_by_key(|(reach, _)| std::cmp::Reverse(*reach));
            subjects.sort_by_cached_key(|subject| std::cmp::Reverse(side.far_edge(&subject.object)));
            for subject in subjects {
                let (min, max) = side.far_edge(&subject.object);
                let is_itself = |other: &Selected<'_>| {
                    other.object.seq() == subject.object.seq()
                        && other.object.exists().and(subject.object.exists()).is_ok()
                };
                let holds = match possible.iter().find(|(_, other)| !is_itself(other)) {
                    _ if sure.is_some_and(|sure| sure > max) => Ok(true),
                    Some((reach, other)) if *reach > min => Err(other.doubt.clone().unwrap_or_else(|| {
                        Undecided::NotRecorded("the source does not say in which order two calls ran".to_owned().into())
                    })),
                    _ => Ok(false),
                };
                let message = || {
                    let word = if side == Side::After { "after" } else { "before" };
                    let kind = predicate.kind;
                    format!("no {kind} {word} it in the {} has `{}`", self.per, predicate.source)
                };
                // The rest of the scope's subjects would only repeat this finding.
                if out.record(subject, holds, message) {
                    break;
                }
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    After,
    Before,
}

/// An edge is the minimum and the maximum of a position. Positions are signed so that they grow towards the side.
impl Side {
    /// The edge of a neighbour that faces the subject. For a neighbour after the subject, that is its start.
    fn near_edge(self, object: &Object<'_>) -> (i128, i128) {
        let span = object.span();
        self.measure(if self == Self::After { span.start } else { span.end })
    }

    /// The edge of a subject that faces the side.
    fn far_edge(self, object: &Object<'_>) -> (i128, i128) {
        let span = object.span();
        self.measure(if self == Self::After { span.end } else { span.start })
    }

    fn measure(self, range: std::ops::RangeInclusive<Seq>) -> (i128, i128) {
        let first = i128::from(range.start().0);
        let last = i128::from(range.end().0);
        if self == Self::After { (first, last) } else { (-last, -first) }
    }
}
