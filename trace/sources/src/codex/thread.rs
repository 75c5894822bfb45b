//! Working out one thread's turns, requests and compactions from the lines of its rollouts.
//!
//! | Line | What it does to the response that is open |
//! | --- | --- |
//! | An item of the model's | Opens one, if none is. Its request is the history so far |
//! | `token_usage_record`, or `token_count` with a new total | Completes it |
//! | `token_count` with no new total | Says that its stream broke, or was interrupted |
//! | An input that no usage follows, a turn's start, `compacted` | Ends it with no word of how |
//! | `task_complete` with an error | Stands for one more request, which failed |

use rollbook_core::builder::ThreadBuilder;
use rollbook_core::event::{
    CallStatus, Failure, FailureKind, InferenceStatus, Item, ItemKind, Origin, Outcome, Owner, Response, Role, Trigger,
    Usage,
};
use rollbook_core::names::Names;
use rollbook_core::{Inference, InferenceId, Payload, Timestamp, TurnId, build};

use super::calls::{self, Calls};
use super::compaction::chose_to_compact;
use super::family::ThreadLines;
use super::head::Head;
use super::history::{History, Note};
use super::join::{BundleJoin, ResponseStart};
use super::line::{Body, ItemLine, Line, Purpose};
use super::queue::LineQueue;
use crate::derived::{At, Derived};

/// Before this minor version, a response's usage came before its items, and nothing marked its end.
const USAGE_FOLLOWS_SINCE: u32 = 60;
/// From this minor version on, a repeated total says that a stream broke or was interrupted.
const REPEATS_MEAN_FAILURE_SINCE: u32 = 144;
pub(super) struct ThreadReader<'a> {
    pub(super) thread: ThreadBuilder,
    pub(super) head: &'a Head,
    pub(super) calls: Calls,
    /// What its bundles know, if it has any.
    pub(super) join: Option<BundleJoin<'a>>,
    pub(super) lines: LineQueue<'a>,
    history: History,
    /// Whether the file marks turns. If not, each prompt starts one.
    marks_turns: bool,
    reports_usage: bool,
    /// Whether its `session_meta` has been read. Any other is a copy of its parent's.
    has_meta: bool,
    /// What Codex calls the current turn is only a compaction that the user asked for.
    in_manual_compaction: bool,
    response: Option<OpenResponse<'a>>,
    /// When the context last changed, which is when the next request could be sent.
    ready: Option<Timestamp>,
    tokens: Tokens,
}

#[derive(Default)]
struct Tokens {
    /// The thread's running total.
    total: Usage,
    /// How many the last response left in the context.
    occupied: u64,
    /// The next new total repeats what a `token_usage_record` has said.
    next_total_is_counted: bool,
    /// The responses whose usage has been counted.
    response_ids: Names,
    /// Usage that came before the items of its response.
    early_usage: Option<Usage>,
}

struct OpenResponse<'a> {
    id: InferenceId,
    last_line: At,
    /// The items of a summary, which do not join the context.
    summary: Vec<Item>,
    /// The same attempt in a bundle.
    traced: Option<&'a Inference>,
}

impl<'a> ThreadReader<'a> {
    pub(super) fn new(thread: ThreadBuilder, lines: ThreadLines<'a>, join: Option<BundleJoin<'a>>) -> Self {
        let ThreadLines { head, lines, marks_turns, reports_usage, .. } = lines;
        Self {
            history: History::new(thread.id()),
            thread,
            head,
            join,
            calls: Calls::default(),
            marks_turns,
            reports_usage,
            lines,
            has_meta: false,
            in_manual_compaction: false,
            response: None,
            ready: head.started,
            tokens: Tokens::default(),
        }
    }

    /// The time of the next line, unless there is none.
    pub(super) fn next_time(&self) -> Option<Timestamp> {
        self.lines.front().map(|line| line.at.time.filter(|_| line.is_own).max(self.head.started).unwrap_or_default())
    }

    pub(super) fn step(&mut self, out: &mut Derived) {
        let Some(Line { at, is_own, body, .. }) = self.lines.pop() else { return };
        if is_own {
            self.own_line(at, body, out);
        } else {
            self.inherited_line(body, out.at(At { time: None, ..at }));
        }
        let next = self.lines.front().map(|line| line.at.place);
        let is_before_next = |line: &mut Line| {
            next.is_none_or(|next| {
                line.at.place.file == at.place.file && (next.file != at.place.file || line.at.place.line < next.line)
            })
        };
        while let Some(line) = self.lines.unknown.pop_front_if(is_before_next) {
            if let (true, Body::Unknown(kind)) = (line.is_own, line.body) {
                out.unknown(line.at, &kind);
            }
        }
        if next.is_none() {
            self.leave_response(out);
            self.finish_bundle_turn(out);
            self.thread.write_settings(out.at(at));
        }
    }

    /// A line of another thread's work, which gives this one only its history.
    fn inherited_line(&mut self, body: Body, out: &mut Derived) {
        match body {
            Body::Item(item) => self.history.carry(&item, out),
            Body::Compacted { summary, replacement } => {
                self.history.clear(replacement.is_none());
                self.history.context.write(out);
                self.refill(summary, replacement, out);
            }
            Body::RolledBack(turns) => self.history.roll_back(turns, out),
            Body::TokenCount(Some(counts)) => self.tokens.total = counts.0,
            Body::TurnStarted { .. } | Body::TurnAborted => self.history.abort_unanswered(|_| None, out),
            body => self.configure(body),
        }
    }

    fn own_line(&mut self, at: At, body: Body, out: &mut Derived) {
        match body {
            Body::Item(item) => self.item(at, &item, out),
            Body::FileStarted => {
                self.abandon_turn(at, out);
                self.history.restart(out.at(at));
            }
            Body::TurnStarted { id, context_window } => {
                let settings = &mut self.thread.settings;
                settings.context_window = context_window.or(settings.context_window);
                self.abandon_turn(at, out);
                self.in_manual_compaction = self.only_compacts();
                if self.in_manual_compaction {
                    self.ready = at.time;
                } else if let (turn, Some(join)) = (self.start_turn(at, out), &mut self.join) {
                    join.enter(turn, id);
                }
            }
            Body::TurnComplete(error) => self.complete_turn(at, error, out),
            Body::TurnAborted => {
                self.finish_response(Response::empty(InferenceStatus::Cancelled), out);
                self.close_open_work(at, CallStatus::Interrupted, out);
                self.thread.end_turn(out.at(at), Outcome::Interrupted, None);
            }
            Body::UsageRecord { response_id: Some(ref id), .. } if !self.tokens.response_ids.add(id).1 => {}
            Body::UsageRecord { usage, response_id } => {
                self.tokens.next_total_is_counted = true;
                self.response.iter_mut().for_each(|open| open.last_line = at);
                self.complete_response(at, usage, response_id, out);
            }
            Body::TokenCount(counts) => self.token_count(at, counts.map(|counts| *counts), out),
            Body::Compacted { summary, replacement } => {
                self.leave_response(out);
                if self.thread.compaction().is_none() {
                    // A remote compaction leaves no line for its request.
                    self.open_response(at, true, ResponseStart::Empty, out);
                    self.finish_response(Response::empty(InferenceStatus::Completed), out);
                }
                self.thread.finish_compaction(out.at(at), self.history.clear(replacement.is_none()), Vec::new());
                self.refill(summary, replacement, out.at(at));
                self.ready = at.time;
            }
            Body::RolledBack(turns) => self.history.roll_back(turns, out.at(at)),
            Body::Executed(ran) if self.join.as_ref().is_some_and(|join| join.has_nested(&ran.call_id)) => {}
            Body::Executed(ran) => self.calls.executed(&mut self.thread, at, *ran, out),
            Body::Unknown(_) => {}
            body @ (Body::State | Body::Meta { .. } | Body::TurnContext { .. }) => {
                self.leave_response(out);
                self.configure(body);
            }
        }
    }

    fn configure(&mut self, body: Body) {
        let settings = &mut self.thread.settings;
        match body {
            Body::Meta { cwd, provider, instructions } if !self.has_meta => {
                self.has_meta = true;
                settings.cwd = cwd.or(settings.cwd.take());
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

    fn item(&mut self, at: At, item: &ItemLine, out: &mut Derived) {
        let origin = match &item.purpose {
            Purpose::FromModel | Purpose::Call(_) => return self.model_item(at, item, out),
            Purpose::Input(origin) => {
                if self.aborts_next() {
                    self.finish_response(Response::empty(InferenceStatus::Cancelled), out);
                }
                if !self.usage_follows() {
                    self.leave_response(out);
                }
                if *origin == Origin::User && !self.marks_turns {
                    self.abandon_turn(at, out);
                    self.start_turn(at, out);
                }
                *origin
            }
            Purpose::Output(output) => {
                self.join.iter_mut().for_each(|join| join.write_nested_calls(&self.thread, out));
                let call = if let ItemKind::Result(id) = &item.kind { self.thread.call(id) } else { None };
                if let Some(call) = call {
                    self.calls.finish(&mut self.thread, at, call, output, out);
                }
                call.map_or(Origin::Carried, Origin::Tool)
            }
        };
        self.history.add(item, origin, out.at(at));
        self.ready = at.time;
    }

    fn model_item(&mut self, at: At, item: &ItemLine, out: &mut Derived) {
        if self.response.is_none() {
            let compacts = matches!(item.purpose, Purpose::FromModel) && self.compacts_next(true);
            self.open_response(at, compacts, ResponseStart::Item(&item.json), out);
        }
        let Some(open) = &mut self.response else { return };
        open.last_line = at;
        let origin = Origin::Model(open.id);
        if self.thread.compaction().is_some() {
            return open.summary.push(Item::new(item.kind.clone(), origin, item.json.clone()));
        }
        self.history.add(item, origin, out.at(at));
        match (&item.purpose, &item.kind) {
            (Purpose::Call(call), ItemKind::Call(_)) => self.calls.request(&mut self.thread, at, open.id, call, out),
            (Purpose::Call(call), _) => calls::add_hosted(&mut self.thread, open.id, call, out.at(at)),
            _ => {}
        }
    }

    /// Adds what a compaction put in the context.
    fn refill(&mut self, summary: Option<Payload>, replacement: Option<Vec<ItemLine>>, out: &mut Derived) {
        match (replacement, summary) {
            (Some(items), _) => items.iter().for_each(|item| self.history.carry(item, out)),
            (None, Some(text)) => {
                let summary = Item::message(Role::User, Origin::Summary, &text.held_text(), &[]);
                self.history.context.add(out, summary, Note::Other);
            }
            (None, None) => {}
        }
    }

    fn start_turn(&mut self, at: At, out: &mut Derived) -> TurnId {
        self.ready = at.time;
        self.thread.start_turn(out.at(at))
    }

    /// Leaves a turn whose process died, if there is one.
    fn abandon_turn(&mut self, at: At, out: &mut Derived) {
        self.close_open_work(at, CallStatus::OutcomeUnknown, out);
        self.thread.leave_turn();
    }

    /// Closes what a turn left open when it was interrupted, or when its process died.
    fn close_open_work(&mut self, at: At, status: CallStatus, out: &mut Derived) {
        self.leave_response(out);
        self.finish_bundle_turn(out);
        self.thread.close_open_calls(out.at(at), status, "Codex wrote no output for this call.");
        self.history.abort_unanswered(|call_id| self.thread.call(call_id), out.at(at));
        self.thread.leave_compaction();
    }

    fn finish_bundle_turn(&mut self, out: &mut Derived) {
        if let (Some(join), Some(turn)) = (&mut self.join, self.thread.turn()) {
            join.finish_turn(turn, &mut self.thread, out);
        }
    }

    fn complete_turn(&mut self, at: At, error: Option<Failure>, out: &mut Derived) {
        if let Some(error) = &error {
            if self.response.is_none() {
                self.open_response(at, self.in_manual_compaction, ResponseStart::Failure, out);
            }
            self.response.iter_mut().for_each(|open| open.last_line = at);
            self.finish_response(Response::failed(error.clone()), out);
            self.thread.fail_compaction(out.at(at), error.clone());
        }
        self.finish_response(Response::empty(InferenceStatus::Completed), out);
        self.finish_bundle_turn(out);
        self.thread.leave_open_calls();
        let outcome = if error.is_some() { Outcome::Failed } else { Outcome::Completed };
        self.thread.end_turn(out.at(at), outcome, error);
    }

    fn token_count(&mut self, at: At, counts: Option<(Usage, Usage)>, out: &mut Derived) {
        let tokens = &mut self.tokens;
        tokens.occupied = counts.map(|(_, last)| last.total()).filter(|count| *count > 0).unwrap_or(tokens.occupied);
        // The total is repeated when nothing was spent, and `last` is only an estimate after a compaction or overflow.
        let new =
            counts.filter(|(total, last)| std::mem::replace(&mut tokens.total, *total) != *total && last.total() > 0);
        match new {
            Some(_) if std::mem::take(&mut tokens.next_total_is_counted) => {}
            Some((_, last)) if self.response.is_none() && self.head.is_older_than(USAGE_FOLLOWS_SINCE) => {
                tokens.early_usage = Some(last);
            }
            Some((_, last)) => self.complete_response(at, last, None, out),
            None if self.head.is_older_than(REPEATS_MEAN_FAILURE_SINCE) => {}
            None => {
                let response = self.response_without_usage();
                self.finish_response(response, out);
            }
        }
    }

    /// How the open response ended, given that it spent no tokens.
    fn response_without_usage(&mut self) -> Response {
        if self.aborts_next() {
            return Response::empty(InferenceStatus::Cancelled);
        }
        let completes_next = matches!(self.lines.front().map(|line| &line.body), Some(Body::TurnComplete(None)));
        if completes_next || !self.reports_usage {
            return Response::empty(InferenceStatus::Completed);
        }
        Response::failed(Failure::new(FailureKind::StreamCut, "the stream ended before the response completed"))
    }

    /// A response completed. If none is open, it had no item, or it was a remote compaction's.
    fn complete_response(&mut self, at: At, usage: Usage, id: Option<String>, out: &mut Derived) {
        if self.response.is_none() {
            let compacts = self.compacts_next(false);
            self.open_response(at, compacts, ResponseStart::Empty, out);
        }
        let response = build!(Response { usage: Some(usage), id, ..Response::empty(InferenceStatus::Completed) });
        self.finish_response(response, out);
    }

    fn open_response(&mut self, at: At, compacts: bool, start: ResponseStart<'_>, out: &mut Derived) {
        let sent = At { time: self.ready.or(at.time), ..at };
        self.thread.write_settings(out.at(sent));
        let owner = if compacts {
            let trigger = if self.in_manual_compaction { Trigger::Manual } else { Trigger::Limit };
            Owner::Compaction(self.thread.compaction_or_start(out.at(sent), trigger))
        } else {
            Owner::Turn(self.thread.turn().unwrap_or_else(|| self.start_turn(sent, out)))
        };
        let joined = match (&mut self.join, owner) {
            (Some(join), Owner::Turn(turn)) => join.start_matching_attempt(turn, start, &mut self.thread, out),
            _ => None,
        };
        let (id, traced) = joined.unzip();
        let id = id.unwrap_or_else(|| self.thread.start_request(out.at(sent), owner, None));
        self.response = Some(OpenResponse { id, last_line: at, summary: Vec::new(), traced });
    }

    /// Ends the open response, if there is one.
    fn finish_response(&mut self, response: Response, out: &mut Derived) {
        let Some(OpenResponse { id, last_line, summary, traced }) = self.response.take() else { return };
        let response = match self.join.as_mut().zip(traced) {
            Some((join, traced)) => join.merge(last_line, response, traced),
            None => response,
        };
        self.ready = self.ready.max(last_line.time);
        let usage = response.usage.or(self.tokens.early_usage.take());
        self.thread.finish_request(
            out.at(last_line),
            id,
            build!(Response { usage, output: summary, ..response }),
            None,
        );
    }

    /// A line shows that the open response is over. If its usage should have come first, it stays without an end.
    fn leave_response(&mut self, out: &mut Derived) {
        let traced = self.response.as_ref().and_then(|open| open.traced);
        if traced.is_some_and(|attempt| attempt.life.end.is_some())
            || self.tokens.early_usage.is_some()
            || self.head.is_older_than(USAGE_FOLLOWS_SINCE)
        {
            self.finish_response(Response::empty(InferenceStatus::Completed), out);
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
            Body::Item(item) => !(local && !counted && matches!(item.purpose, Purpose::FromModel)),
            body => !matches!(body, Body::TurnContext { .. }),
        });
        matches!(decisive, Some(Body::Compacted { summary, .. }) if summary.is_some() || !local)
    }

    /// Whether a response is open and its usage is still to come: Codex can add a note while the calls run.
    fn usage_follows(&mut self) -> bool {
        if self.response.is_none() || self.head.is_older_than(USAGE_FOLLOWS_SINCE) {
            return false;
        }
        let decisive = self.lines.find(|body| match body {
            Body::Item(item) => matches!(item.purpose, Purpose::FromModel | Purpose::Call(_)),
            body => !matches!(body, Body::Executed(_)),
        });
        match decisive {
            Some(Body::TokenCount(Some(counts))) => counts.0 != self.tokens.total && counts.1.total() > 0,
            body => matches!(body, Some(Body::UsageRecord { .. })),
        }
    }

    fn aborts_next(&mut self) -> bool {
        let is_note =
            |body: &Body| matches!(body, Body::Item(item) if matches!(item.purpose, Purpose::Input(Origin::Notice)));
        matches!(self.lines.find(|body| !is_note(body)), Some(Body::TurnAborted))
    }

    /// Whether the turn that starts here has a compaction, or the failure of one, and no prompt or call.
    fn only_compacts(&mut self) -> bool {
        let mut compacts = false;
        let decisive = self.lines.find(|body| {
            compacts |= matches!(body, Body::Compacted { .. });
            match body {
                Body::Item(item) => {
                    matches!(item.purpose, Purpose::Input(Origin::User | Origin::Agent) | Purpose::Call(_))
                }
                body => matches!(body, Body::TurnComplete(_) | Body::TurnAborted | Body::TurnStarted { .. }),
            }
        });
        match decisive {
            Some(Body::TurnComplete(Some(_))) => {
                compacts || chose_to_compact(self.tokens.occupied, &self.thread.settings)
            }
            Some(Body::TurnComplete(None)) => compacts,
            _ => false,
        }
    }
}
