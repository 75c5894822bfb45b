//! A turn for a person to watch: its progress on stderr, and only the answer on stdout.

use rollbook_report::text::objects::{answer, ending, failure, hook_ending, outcome_style};
use rollbook_report::text::{BAD, DIM, Depth, Line, WARN, fold, one_line};
use rollbook_runtime::{CallInfo, Hook, Progress, TurnResult};
use rollbook_trace::event::{CallStatus, Decider, HookVerdict, Outcome, Scope};

use super::Reporter;
use crate::App;
use crate::view::invocation;
use crate::view::progress::{COMPACTED, failure_hint, has_own_view, heading, retry_line, tokens_spent};

#[derive(Default)]
pub(super) struct TextReporter {
    /// Both streams are one terminal, so messages are shown as they arrive and not repeated.
    is_streaming: bool,
    /// A message is being streamed, and its line is not finished.
    mid_line: bool,
    /// The latest message, which is the answer unless more follows.
    held: Option<String>,
    /// The call whose heading was the last thing shown.
    last_started: Option<String>,
    /// The prefix of each line while a sub-agent's progress is shown.
    prefix: String,
    /// Whether the session stays in the store afterwards.
    is_kept: bool,
    /// Whether this is a turn, and not a compaction.
    in_turn: bool,
    id: String,
}

impl TextReporter {
    pub(super) fn new(app: &App, is_kept: bool) -> Self {
        Self { is_streaming: app.out.is_terminal() && app.err.is_terminal(), is_kept, ..Self::default() }
    }

    fn line(&mut self, app: &mut App, line: Line) {
        self.finish_message(app);
        app.err.fitted(Line::styled(DIM, &self.prefix).then(line));
    }

    /// Prints a call's heading, unless that was the last thing shown.
    fn call_heading(&mut self, app: &mut App, call: &CallInfo) {
        if self.last_started.as_ref() != Some(&call.call_id) {
            self.line(app, heading(call));
        }
    }

    /// Prints the held message or ends the streamed one, so that something else can follow.
    fn finish_message(&mut self, app: &mut App) {
        self.held.take().into_iter().for_each(|message| app.err.text(&(message + "\n")));
        if std::mem::take(&mut self.mid_line) {
            app.err.blank();
        }
        self.last_started = None;
    }
}

impl Reporter for TextReporter {
    fn started(&mut self, app: &mut App, id: &str) {
        self.id = app.short_id(id).unwrap_or_else(|_| id.to_owned());
        if self.is_kept {
            app.err.note(format!("session {}", self.id));
        }
    }

    fn progress(&mut self, app: &mut App, progress: Progress) {
        match progress {
            Progress::Child { name, progress, .. } => {
                self.prefix = format!("[{name}] ");
                self.progress(app, *progress);
                self.prefix.clear();
            }
            Progress::Started => self.in_turn = true,
            Progress::Message(text) if !self.prefix.is_empty() => self.line(app, one_line(&text).into()),
            Progress::Ended(result) => {
                let outcome = Line::styled(outcome_style(result.outcome), result.outcome.as_str());
                self.line(app, outcome.reason(result.error.map(|error| one_line(&error.message))));
            }
            Progress::Reviewed { call, verdict, reason, .. } => {
                let verdict = answer(verdict, Decider::Reviewer, Scope::Once).reason(reason.as_deref().map(one_line));
                self.line(app, heading(&call));
                self.line(app, Line::from("  ").then(verdict));
                self.last_started = Some(call.call_id);
            }
            // A hook that failed is reported by a warning.
            Progress::Hook { point, result, .. }
                if matches!(result.verdict, HookVerdict::Blocked | HookVerdict::Approved) || result.input.is_some() =>
            {
                let label = Line::styled(DIM, format!("{} hook ", Hook::event_name(point)));
                self.line(app, label.then(hook_ending(&result)));
            }
            Progress::TextDelta(text) if self.is_streaming => {
                app.err.text(&text);
                self.mid_line = true;
            }
            Progress::Message(text) => {
                let was_streamed = self.mid_line;
                self.finish_message(app);
                self.held = (!was_streamed).then_some(text);
            }
            Progress::Reasoning(text) if !self.mid_line => self.line(app, Line::styled(DIM, one_line(&text))),
            Progress::CallStarted(call) if !has_own_view(&call) => {
                self.call_heading(app, &call);
                self.last_started = Some(call.call_id);
            }
            Progress::CallEnded { call, status, output, exit_code, changed, .. }
                if !has_own_view(&call) || status != CallStatus::Succeeded =>
            {
                self.call_heading(app, &call);
                for line in fold(if changed.is_empty() { &output } else { "" }, Depth::Folded) {
                    self.line(app, Line::styled(DIM, "  │ ").then(line));
                }
                let exit_code = exit_code.filter(|_| call.files.is_empty());
                self.line(app, Line::from("  ").then(ending(status, exit_code, None)));
            }
            Progress::Plan(steps) => steps.iter().for_each(|step| self.line(app, Line::styled(DIM, step.to_string()))),
            Progress::Retrying { delay_ms, error, .. } => self.line(app, retry_line(&error, delay_ms)),
            Progress::Compacted => self.line(app, Line::styled(DIM, COMPACTED)),
            Progress::Warning { id, message, .. } => {
                self.finish_message(app);
                let event = id.map(|id| format!(" (event {id:.8})")).unwrap_or_default();
                crate::sessions::warn(app, &format!("{}{message}{event}", self.prefix));
            }
            _ => {}
        }
    }

    fn ended(&mut self, app: &mut App, result: &TurnResult) {
        // A warning may have come after the answer, and pushed it out to stderr.
        if result.outcome == Outcome::Completed
            && let Some(answer) = self.held.take().or(result.answer.clone().filter(|_| !self.is_streaming))
        {
            app.out.text(&(answer + "\n"));
            app.out.flush();
        }
        self.finish_message(app);
        if result.outcome == Outcome::Completed && result.answer.is_none() && self.in_turn {
            crate::sessions::warn(app, "the model ended the turn without a message");
        }
        let next = |command: &str| {
            if self.is_kept { format!(" · {} {command} {}", invocation(), self.id) } else { String::new() }
        };
        let spent = tokens_spent(result.usage);
        match (&result.error, result.outcome) {
            (Some(error), _) => {
                let title = Line::styled(BAD, format!("Turn failed: {}", failure(error)));
                app.err.line(title.reason(Some(one_line(&error.message))));
                failure_hint(error).into_iter().for_each(|hint| app.err.line(hint));
                app.err.note(spent + &next("replay"));
            }
            (None, Outcome::Completed) => app.err.note(spent + &next("show")),
            (None, _) => app.err.line(Line::styled(WARN, "Interrupted").with(DIM, next("run resume"))),
        }
    }
}
