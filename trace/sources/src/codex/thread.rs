//! Cutting one thread's lines into turns, requests and compactions.
//!
//! | Line | What it does to the response that is open |
//! | --- | --- |
//! | An item of the model's | Opens one, if none is. Its request is the history so far |
//! | `token_usage_record`, or `token_count` with a new total | Completes it |
//! | `token_count` with no new total | Says that its stream broke, or was interrupted |
//! | An input that no usage follows, a turn's start, `compacted` | Ends it with no word of how |
//! | `task_complete` with an error | Stands for one more request, which failed |

use rollbook_core::event::{
    CallStatus, Failure, FailureKind, InferenceStatus, Item, ItemKind, Origin, Outcome, Owner, Response, Role,
    Settings, Trigger, Usage,
};
use rollbook_core::names::Names;
use rollbook_core::{CompactionId, Inference, InferenceId, Payload, ThreadId, Timestamp, TurnId, build};

use super::Head;
use super::calls::Calls;
use super::family::ThreadLines;
use super::guide::{BundleJoin, Sign};
use super::history::History;
use super::line::{Body, ItemLine, Line, Part};
use super::queue::Queue;
use crate::{At, Derived};

/// By default, Codex compacts by itself when this much of the window is taken.
const AUTO_COMPACT_PERCENT: u64 = 90;

/// Whether a turn that failed before it had a prompt was a compaction that the user asked for.
///
/// Codex also compacts by itself before it writes a prompt, but only when `occupied` nearly fills the window.
pub(super) fn chose_to_compact(occupied: u64, settings: &Settings) -> bool {
    let limit = settings.context_window.map(|window| window.saturating_mul(AUTO_COMPACT_PERCENT) / 100);
    occupied > 0 && limit.is_none_or(|limit| occupied < limit)
}

pub(super) struct ThreadReader<'a> {
    pub(super) id: ThreadId,
    pub(super) head: &'a Head,
    pub(super) calls: Calls,
    /// What its bundles know, if it has any.
    pub(super) guide: Option<BundleJoin<'a>>,
    pub(super) lines: Queue<'a>,
    history: History,
    settings: Settings,
    /// The settings that were last written as an event.
    announced: Option<Settings>,
    /// Whether the file marks turns. If not, each prompt starts one.
    marks_turns: bool,
    reports_usage: bool,
    turn: Option<TurnId>,
    /// Inside what Codex calls a turn, and is only a compaction that the user asked for.
    manual_compaction: bool,
    /// A compaction whose summary has been asked for, and whose `compacted` line is still to come.
    compaction: Option<CompactionId>,
    response: Option<Open<'a>>,
    failed_attempts: u32,
    /// When the context last changed, which is when the next request could be sent.
    ready: Option<Timestamp>,
    total: Usage,
    /// How many tokens the last response left in the context.
    occupied: u64,
    /// The next new total repeats what a `token_usage_record` has said.
    recorded: bool,
    /// The responses whose usage has been counted.
    response_ids: Names,
    /// Usage that came before the items of its response.
    early_usage: Option<Usage>,
}

struct Open<'a> {
    id: InferenceId,
    last: At,
    /// The items of a summary, which do not join the context.
    summary: Vec<Item>,
    /// The same attempt in a bundle.
    traced: Option<&'a Inference>,
}

impl<'a> ThreadReader<'a> {
    pub(super) fn new(id: ThreadId, at: At, thread: ThreadLines<'a>, guide: Option<BundleJoin<'a>>) -> Self {
        let ThreadLines { head, lines, marks_turns, reports_usage, .. } = thread;
        Self {
            id,
            head,
            guide,
            calls: Calls::default(),
            history: History::new(id),
            settings: Settings::default(),
            announced: None,
            marks_turns,
            reports_usage,
            lines,
            turn: None,
            manual_compaction: false,
            compaction: None,
            response: None,
            failed_attempts: 0,
            ready: at.time,
            total: Usage::default(),
            occupied: 0,
            recorded: false,
            response_ids: Names::default(),
            early_usage: None,
        }
    }

    /// The time of the next line, unless there is none.
    pub(super) fn next_time(&self) -> Option<Timestamp> {
        self.lines.front().map(|line| line.at.time.filter(|_| line.own).max(self.head.started).unwrap_or_default())
    }

    pub(super) fn step(&mut self, out: &mut Derived) {
        let Some(Line { at, own, body, .. }) = self.lines.pop() else { return };
        if own {
            self.work(at, body, out)
        } else {
            self.inherit(At { time: None, ..at }, body, out)
        }
        let next = self.lines.front().map(|line| line.at.place);
        let is_due = |line: &mut Line| {
            next.is_none_or(|next| {
                line.at.place.file == at.place.file && (next.file != at.place.file || line.at.place.line < next.line)
            })
        };
        while let Some(line) = self.lines.unknown.pop_front_if(is_due) {
            if let (true, Body::Unknown(kind)) = (line.own, line.body) {
                out.unknown(line.at, &kind);
            }
        }
        if next.is_none() {
            self.leave_response(out);
            self.leave_turn(out);
            self.announce_settings(at, out);
        }
    }

    /// A line of another thread's work, which gives this one only its history.
    fn inherit(&mut self, at: At, body: Body, out: &mut Derived) {
        match body {
            Body::Item(item) => self.history.carry(at, &item, out),
            Body::Compacted { summary, replacement } => {
                let keep = self.history.clear(replacement.is_none());
                out.push(at, build!(Event::ContextReplaced { thread: self.id, keep }));
                self.refill(at, summary, replacement, out);
            }
            Body::RolledBack(turns) => self.history.roll_back(turns, at, out),
            Body::TokenCount(Some(counts)) => self.total = counts.0,
            Body::TurnStarted { .. } | Body::TurnAborted => self.history.abort_unanswered(at, |_| None, out),
            body => self.configure(body),
        }
    }

    fn work(&mut self, at: At, body: Body, out: &mut Derived) {
        match body {
            Body::Item(item) => self.item(at, &item, out),
            Body::FileStarted => {
                self.cut_short(at, CallStatus::OutcomeUnknown, out);
                self.history.restart(at, out);
            }
            Body::TurnStarted { id, context_window } => {
                self.settings.context_window = context_window.or(self.settings.context_window);
                self.cut_short(at, CallStatus::OutcomeUnknown, out);
                self.manual_compaction = self.only_compacts();
                if self.manual_compaction {
                    self.ready = at.time;
                } else {
                    let turn = self.start_turn(at, out);
                    self.guide.iter_mut().for_each(|guide| guide.enter(turn, id.clone()));
                }
            }
            Body::TurnComplete(error) => self.complete_turn(at, error, out),
            Body::TurnAborted => {
                self.finish(Response::empty(InferenceStatus::Cancelled), out);
                let turn = self.turn;
                self.cut_short(at, CallStatus::Interrupted, out);
                turn.map(|turn| {
                    out.push(at, build!(Event::TurnEnded { turn, outcome: Outcome::Interrupted, error: None }))
                });
            }
            Body::UsageRecord { response_id: Some(ref id), .. } if !self.response_ids.add(id).1 => {}
            Body::UsageRecord { usage, response_id } => {
                self.recorded = true;
                self.response.iter_mut().for_each(|open| open.last = at);
                self.spent(at, usage, response_id, out);
            }
            Body::TokenCount(counts) => self.token_count(at, counts.map(|counts| *counts), out),
            Body::Compacted { summary, replacement } => {
                self.leave_response(out);
                let compaction = self.compaction.take().unwrap_or_else(|| {
                    // A remote compaction leaves no line for its request.
                    self.open_response(at, true, Sign::Empty, out);
                    self.finish(Response::empty(InferenceStatus::Completed), out);
                    self.compaction.take().unwrap_or_default()
                });
                let keep = self.history.clear(replacement.is_none());
                out.push(at, build!(Event::CompactionFinished { compaction, keep, summary: Vec::new(), error: None }));
                self.refill(at, summary, replacement, out);
                self.ready = at.time;
            }
            Body::RolledBack(turns) => self.history.roll_back(turns, at, out),
            Body::Executed(ran) if self.guide.as_ref().is_some_and(|guide| guide.has_nested(&ran.call_id)) => {}
            Body::Executed(ran) => self.calls.executed(at, &ran, self.settings.cwd.as_deref(), out),
            Body::Unknown(_) => {}
            body @ (Body::State | Body::Meta { .. } | Body::TurnContext { .. }) => {
                self.leave_response(out);
                self.configure(body);
            }
        }
    }

    fn configure(&mut self, body: Body) {
        let settings = &mut self.settings;
        match body {
            Body::Meta { cwd, provider, instructions } if settings.cwd.is_none() => {
                settings.cwd = cwd;
                settings.provider = provider;
                settings.instructions = instructions;
            }
            Body::TurnContext { model, cwd, options } => {
                settings.model = model;
                settings.cwd = cwd.or(settings.cwd.take());
                settings.options = Some(options);
            }
            _ => {}
        }
    }

    fn announce_settings(&mut self, at: At, out: &mut Derived) {
        out.configure(at, self.id, &self.settings, &mut self.announced);
    }

    fn item(&mut self, at: At, item: &ItemLine, out: &mut Derived) {
        match (&item.part, &item.kind) {
            (Part::Input(origin), _) => {
                if self.aborts_next() {
                    self.finish(Response::empty(InferenceStatus::Cancelled), out);
                }
                if !self.usage_follows() {
                    self.leave_response(out);
                }
                if *origin == Origin::User && !self.marks_turns {
                    self.cut_short(at, CallStatus::OutcomeUnknown, out);
                    self.start_turn(at, out);
                }
                self.history.add(at, item, *origin, out);
                self.ready = at.time;
            }
            (Part::Output(output), kind) => {
                self.guide.iter_mut().for_each(|guide| guide.catch_up(&self.calls, out));
                let call = if let ItemKind::Result(id) = kind {
                    self.calls.answer(at, id, output, self.settings.cwd.as_deref(), out)
                } else {
                    None
                };
                self.history.add(at, item, call.map_or(Origin::Carried, Origin::Tool), out);
                self.ready = at.time;
            }
            (Part::Said | Part::Call(_), kind) => {
                if self.response.is_none() {
                    let compacts = matches!(item.part, Part::Said) && self.compacts_next(true);
                    self.open_response(at, compacts, Sign::Item(&item.json), out);
                }
                let Some(open) = &mut self.response else { return };
                open.last = at;
                let inference = open.id;
                let origin = Origin::Model(open.id);
                if self.compaction.is_some() {
                    return open.summary.push(Item::new(kind.clone(), origin, item.json.clone()));
                }
                self.history.add(at, item, origin, out);
                if let Part::Call(call) = &item.part {
                    self.calls.request(at, inference, call, !matches!(kind, ItemKind::Call(_)), out);
                }
            }
        }
    }

    fn refill(&mut self, at: At, summary: Option<Payload>, replacement: Option<Vec<ItemLine>>, out: &mut Derived) {
        match (replacement, summary.as_ref().and_then(Payload::bytes)) {
            (Some(items), _) => items.iter().for_each(|item| self.history.carry(at, item, out)),
            (None, Some(text)) => {
                let summary = Item::message(Role::User, Origin::Summary, &String::from_utf8_lossy(text), &[]);
                self.history.push(at, summary, Origin::Summary, out);
            }
            (None, None) => {}
        }
    }

    fn start_turn(&mut self, at: At, out: &mut Derived) -> TurnId {
        self.ready = at.time;
        self.failed_attempts = 0;
        *self.turn.insert(TurnId(out.push(at, build!(Event::TurnStarted { thread: self.id }))))
    }

    /// Closes what a turn left open when it was interrupted, or when its process died.
    fn cut_short(&mut self, at: At, status: CallStatus, out: &mut Derived) {
        self.leave_response(out);
        self.leave_turn(out);
        self.calls.abandon(at, Some(status), out);
        self.history.abort_unanswered(at, |call_id| self.calls.id(call_id), out);
        self.turn = None;
        self.compaction = None;
    }

    fn leave_turn(&mut self, out: &mut Derived) {
        if let (Some(guide), Some(turn)) = (&mut self.guide, self.turn) {
            guide.leave(turn, &self.calls, out);
        }
    }

    fn complete_turn(&mut self, at: At, error: Option<Failure>, out: &mut Derived) {
        if let Some(error) = &error {
            if self.response.is_none() {
                self.open_response(at, self.manual_compaction, Sign::Failure, out);
            }
            self.response.iter_mut().for_each(|open| open.last = at);
            self.finish(Response::failed(error.clone()), out);
            if let Some(compaction) = self.compaction.take() {
                out.push(
                    at,
                    build!(Event::CompactionFinished {
                        compaction,
                        keep: Default::default(),
                        summary: Default::default(),
                        error: Some(error.clone())
                    }),
                );
            }
        }
        self.finish(Response::empty(InferenceStatus::Completed), out);
        self.leave_turn(out);
        self.calls.abandon(at, None, out);
        let outcome = if error.is_some() { Outcome::Failed } else { Outcome::Completed };
        self.turn.take().map(|turn| out.push(at, build!(Event::TurnEnded { turn, outcome, error })));
    }

    fn token_count(&mut self, at: At, counts: Option<(Usage, Usage)>, out: &mut Derived) {
        self.occupied = counts.map(|(_, last)| last.total()).filter(|tokens| *tokens > 0).unwrap_or(self.occupied);
        // The total is repeated when nothing was spent, and `last` is only an estimate after a compaction or overflow.
        let new =
            counts.filter(|(total, last)| std::mem::replace(&mut self.total, *total) != *total && last.total() > 0);
        match new {
            Some(_) if std::mem::take(&mut self.recorded) => {}
            Some((_, last)) if self.response.is_none() && self.head.before(60) => self.early_usage = Some(last),
            Some((_, last)) => self.spent(at, last, None, out),
            None if self.head.before(144) => {}
            None if self.aborts_next() => self.finish(Response::empty(InferenceStatus::Cancelled), out),
            None if !self.reports_usage
                || matches!(self.lines.front().map(|line| &line.body), Some(Body::TurnComplete(None))) =>
            {
                self.finish(Response::empty(InferenceStatus::Completed), out);
            }
            None => self.finish(
                Response::failed(Failure::new(
                    FailureKind::StreamCut,
                    "the stream ended before the response completed",
                )),
                out,
            ),
        }
    }

    /// A response completed. If none is open, it had no item, or it was a remote compaction's.
    fn spent(&mut self, at: At, usage: Usage, id: Option<String>, out: &mut Derived) {
        if self.response.is_none() {
            let compacts = self.compacts_next(false);
            self.open_response(at, compacts, Sign::Empty, out);
        }
        self.finish(build!(Response { usage: Some(usage), id, ..Response::empty(InferenceStatus::Completed) }), out);
    }

    fn open_response(&mut self, at: At, compacts: bool, sign: Sign<'_>, out: &mut Derived) {
        let sent = At { time: self.ready.or(at.time), ..at };
        self.announce_settings(sent, out);
        let owner = if compacts {
            let trigger = if self.manual_compaction { Trigger::Manual } else { Trigger::Limit };
            let started = build!(Event::CompactionStarted { thread: self.id, turn: self.turn, trigger });
            Owner::Compaction(*self.compaction.get_or_insert_with(|| CompactionId(out.push(sent, started))))
        } else {
            Owner::Turn(self.turn.unwrap_or_else(|| self.start_turn(sent, out)))
        };
        if let (Some(guide), Owner::Turn(turn)) = (&mut self.guide, owner)
            && let Some((id, traced)) = guide.open(turn, sign, &self.calls, out)
        {
            self.response = Some(Open { id, last: at, summary: Vec::new(), traced: Some(traced) });
            return;
        }
        let id = InferenceId(
            out.push(sent, build!(Event::InferenceStarted { owner, attempt: self.failed_attempts + 1, request: None })),
        );
        self.response = Some(Open { id, last: at, summary: Vec::new(), traced: None });
    }

    fn finish(&mut self, response: Response, out: &mut Derived) {
        let Some(Open { id, last, summary, traced }) = self.response.take() else { return };
        let response = match self.guide.as_mut().zip(traced) {
            Some((guide, traced)) => guide.merge(last, response, traced),
            None => response,
        };
        self.failed_attempts = if response.status == InferenceStatus::Failed { self.failed_attempts + 1 } else { 0 };
        self.ready = self.ready.max(last.time);
        let response =
            build!(Response { usage: response.usage.or(self.early_usage.take()), output: summary, ..response });
        out.push(last, build!(Event::InferenceFinished { inference: id, response: response.into(), exchange: None }));
    }

    /// Something shows that the open response is over. Where its usage should have followed it, it never ended.
    fn leave_response(&mut self, out: &mut Derived) {
        let traced = self.response.as_ref().and_then(|open| open.traced);
        if traced.is_some_and(|attempt| attempt.life.end.is_some())
            || self.early_usage.is_some()
            || self.head.before(60)
        {
            self.finish(Response::empty(InferenceStatus::Completed), out);
        }
        self.response = None;
    }

    /// Whether `compacted` follows with only counts between, or, for a `local` one, the rest of one plain answer.
    fn compacts_next(&mut self, local: bool) -> bool {
        let mut counted = false;
        let decisive = self.lines.find(|body| match body {
            Body::TokenCount(_) | Body::UsageRecord { .. } => {
                counted = true;
                false
            }
            Body::Item(item) => !(local && !counted && matches!(item.part, Part::Said)),
            body => !matches!(body, Body::TurnContext { .. }),
        });
        matches!(decisive, Some(Body::Compacted { summary, .. }) if summary.is_some() || !local)
    }

    /// Whether a response is open and its usage is still to come: Codex can add a note while the calls run.
    fn usage_follows(&mut self) -> bool {
        if self.response.is_none() || self.head.before(60) {
            return false;
        }
        let decisive = self.lines.find(|body| match body {
            Body::Item(item) => matches!(item.part, Part::Said | Part::Call(_)),
            body => !matches!(body, Body::Executed(_)),
        });
        match decisive {
            Some(Body::TokenCount(Some(counts))) => counts.0 != self.total && counts.1.total() > 0,
            body => matches!(body, Some(Body::UsageRecord { .. })),
        }
    }

    fn aborts_next(&mut self) -> bool {
        let is_note =
            |body: &Body| matches!(body, Body::Item(item) if matches!(item.part, Part::Input(Origin::Notice)));
        matches!(self.lines.find(|body| !is_note(body)), Some(Body::TurnAborted))
    }

    /// Whether the turn that starts here has a compaction, or the failure of one, and no prompt or call.
    fn only_compacts(&mut self) -> bool {
        let mut compacts = false;
        let decisive = self.lines.find(|body| {
            compacts |= matches!(body, Body::Compacted { .. });
            match body {
                Body::Item(item) => matches!(item.part, Part::Input(Origin::User | Origin::Agent) | Part::Call(_)),
                body => matches!(body, Body::TurnComplete(_) | Body::TurnAborted | Body::TurnStarted { .. }),
            }
        });
        match decisive {
            Some(Body::TurnComplete(Some(_))) => compacts || chose_to_compact(self.occupied, &self.settings),
            Some(Body::TurnComplete(None)) => compacts,
            _ => false,
        }
    }
}
