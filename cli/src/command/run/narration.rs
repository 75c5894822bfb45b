//! A turn for a person to watch: its progress on stderr, and only the answer on stdout.

use rollbook_report::text::objects::{answer, ending, failure, hook_ending, outcome_style};
use rollbook_report::text::{BAD, DIM, Depth, Line, WARN, duration, fold, number, one_line};
use rollbook_runtime::{Hook, Progress, TurnResult};
use rollbook_trace::event::{CallStatus, Decider, HookVerdict, Outcome, Scope};

use super::Display;
use crate::App;
use crate::view::invocation;
use crate::view::progress::{advice, heading, is_quiet};

pub(super) struct Narration {
    /// Both streams are one terminal, so messages are shown as they arrive and not repeated.
    streams: bool,
    /// A message is being streamed, and its line is not finished.
    mid_line: bool,
    /// The latest message, which is the answer unless more follows.
    held: Option<String>,
    /// The call whose start was the last thing shown.
    last_started: Option<String>,
    /// What marks each line while a sub-agent's progress is shown.
    mark: String,
    kept: bool,
    /// Whether this is a turn, and not a compaction.
    in_turn: bool,
    id: String,
}

impl Narration {
    /// `kept` says whether the session will still be there afterwards.
    pub(super) fn new(app: &App, kept: bool) -> Self {
        Self {
            streams: app.out.is_terminal() && app.err.is_terminal(),
            mid_line: false,
            held: None,
            last_started: None,
            mark: String::new(),
            in_turn: false,
            kept,
            id: String::new(),
        }
    }

    fn line(&mut self, app: &mut App, line: Line) {
        self.settle(app);
        app.err.fitted(Line::styled(DIM, &self.mark).then(line));
    }

    fn settle(&mut self, app: &mut App) {
        self.held.take().into_iter().for_each(|message| app.err.text(&(message + "\n")));
        if std::mem::take(&mut self.mid_line) {
            app.err.blank();
        }
        self.last_started = None;
    }
}

impl Display for Narration {
    fn started(&mut self, app: &mut App, id: &str) {
        self.id = app.store.short_ids(&[id]).ok().and_then(|mut ids| ids.pop()).unwrap_or_else(|| id.to_owned());
        if self.kept {
            app.err.line(Line::styled(DIM, format!("session {}", self.id)));
        }
    }

    fn progress(&mut self, app: &mut App, progress: Progress) {
        match progress {
            Progress::Child { name, progress, .. } => {
                self.mark = format!("[{name}] ");
                self.progress(app, *progress);
                self.mark.clear();
            }
            Progress::Started => self.in_turn = true,
            Progress::Message(text) if !self.mark.is_empty() => self.line(app, one_line(&text).into()),
            Progress::Ended(result) => {
                let why = result.error.map(|error| format!(": {}", one_line(&error.message))).unwrap_or_default();
                self.line(app, Line::styled(outcome_style(result.outcome), result.outcome.as_str()).text(why));
            }
            Progress::Reviewed { call, verdict, reason, .. } => {
                let why = reason.map(|reason| format!(": {}", one_line(&reason))).unwrap_or_default();
                self.line(app, heading(&call));
                self.line(app, Line::from("  ").then(answer(verdict, Decider::Reviewer, Scope::Once)).text(why));
                self.last_started = Some(call.call_id);
            }
            // A failure has a warning of its own.
            Progress::Hook { point, result, .. }
                if matches!(result.verdict, HookVerdict::Blocked | HookVerdict::Approved) || result.input.is_some() =>
            {
                self.line(
                    app,
                    Line::styled(DIM, format!("{} hook ", Hook::event_name(point))).then(hook_ending(&result)),
                );
            }
            Progress::TextDelta(text) if self.streams => {
                app.err.text(&text);
                self.mid_line = true;
            }
            Progress::Message(text) => {
                let streamed = self.mid_line;
                self.settle(app);
                self.held = (!streamed).then_some(text);
            }
            Progress::Reasoning(text) if !self.mid_line => self.line(app, Line::styled(DIM, one_line(&text))),
            Progress::CallStarted(call) if !is_quiet(&call) => {
                if self.last_started.as_ref() != Some(&call.call_id) {
                    self.line(app, heading(&call));
                }
                self.last_started = Some(call.call_id);
            }
            Progress::CallEnded { call, status, output, exit_code, changed, .. }
                if !is_quiet(&call) || status != CallStatus::Succeeded =>
            {
                if self.last_started.as_ref() != Some(&call.call_id) {
                    self.line(app, heading(&call));
                }
                for line in fold(if changed.is_empty() { &output } else { "" }, Depth::Folded) {
                    self.line(app, Line::styled(DIM, "  │ ").then(line));
                }
                self.line(
                    app,
                    Line::from("  ").then(ending(status, exit_code.filter(|_| call.files.is_empty()), None)),
                );
            }
            Progress::Plan(steps) => steps.iter().for_each(|step| self.line(app, Line::styled(DIM, step.to_string()))),
            Progress::Retrying { delay_ms, error, .. } => self
                .line(app, Line::styled(WARN, format!("{}; trying again in {}", failure(&error), duration(delay_ms)))),
            Progress::Compacted => self.line(app, Line::styled(DIM, "The context was replaced by a summary.")),
            Progress::Warning { id, message, .. } => {
                self.settle(app);
                let event = id.map(|id| format!(" (event {id:.8})")).unwrap_or_default();
                crate::sessions::warn(app, &format!("{}{message}{event}", self.mark));
            }
            _ => {}
        }
    }

    fn ended(&mut self, app: &mut App, result: &TurnResult) {
        // A warning may have come after the answer, and pushed it out to stderr.
        let answer = || self.held.take().or(result.answer.clone().filter(|_| !self.streams));
        if let Some(answer) = (result.outcome == Outcome::Completed).then(answer).flatten() {
            app.out.text(&(answer + "\n"));
            app.out.flush();
        }
        self.settle(app);
        if result.outcome == Outcome::Completed && result.answer.is_none() && self.in_turn {
            crate::sessions::warn(app, "the model ended the turn without a message");
        }
        let next = |command: &str| {
            if self.kept { format!(" · {} {command} {}", invocation(), self.id) } else { String::new() }
        };
        let spent = format!("{} tokens in, {} out", number(result.usage.input), number(result.usage.output));
        match (&result.error, result.outcome) {
            (Some(error), _) => {
                app.err.line(
                    Line::styled(BAD, format!("Turn failed: {}", failure(error)))
                        .text(format!(": {}", one_line(&error.message))),
                );
                advice(error).into_iter().for_each(|hint| app.err.line(Line::styled(DIM, "hint: ").text(hint)));
                app.err.line(Line::styled(DIM, spent + &next("replay")));
            }
            (None, Outcome::Completed) => app.err.line(Line::styled(DIM, spent + &next("show"))),
            (None, _) => app.err.line(Line::styled(WARN, "Interrupted").with(DIM, next("run resume"))),
        }
    }
}
