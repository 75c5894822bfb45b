//! Renders each cell of the transcript as rows.

use anstyle::{AnsiColor, Style};
use rollbook_report::text::objects::{answer, ending, failure};
use rollbook_report::text::{ACCENT, BAD, BOLD, DIM, GOOD, Line, PLAIN, WARN, count, duration, one_line};
use rollbook_runtime::conversation::{Body, Call, Item, Stage, Turn, Warning};
use rollbook_runtime::{ApprovalRequest, FileEdit, PlanStep, Question, StepStatus};
use rollbook_trace::event::{CallStatus, Change, Failure, Outcome};

use super::markdown;
use super::wrap::{Break, Rows};
use crate::view::progress::{COMPACTED, approval_details, failure_hint, has_own_view, retry_line, tool_name};

const REMOVED: Style = AnsiColor::Red.on_default();
/// How many lines a folded cell shows. Output keeps lines at its start and at its end, and the others at their start.
const FOLDED_OUTPUT: (usize, usize) = (2, 4);
const FOLDED_SOURCE: usize = 3;
const FOLDED_DIFF: usize = 30;
const FOLDED_MESSAGE: usize = 12;

pub(super) enum Cell {
    Item(Item),
    Plan(Vec<PlanStep>),
    /// A turn that did not complete.
    Ending(Turn),
    Retry {
        delay_ms: u64,
        error: Failure,
    },
    Warning(Warning),
    /// A message from the UI itself.
    Note(Vec<Line>),
    /// Keys or commands, each with what it does.
    Help(&'static [(&'static str, &'static str)]),
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Detail {
    #[default]
    Folded,
    Full,
}

impl Cell {
    pub(super) fn add_to(&self, rows: &mut Rows, detail: Detail) {
        match self {
            Self::Item(it) => item(rows, it, detail),
            Self::Plan(steps) => plan(rows, steps),
            Self::Ending(Turn { error: Some(error), .. }) => {
                let title = Line::styled(BAD, format!("Failed: {}", failure(error)));
                let body = [title].into_iter().chain(lines(PLAIN, &error.message)).chain(failure_hint(error));
                rows.prose(Line::styled(BAD, "✗ "), body);
            }
            Self::Ending(turn) => {
                let is_interrupted = turn.outcome == Some(Outcome::Interrupted);
                let text = if is_interrupted { "Interrupted" } else { "This turn was left unfinished" };
                rows.prose(Line::styled(WARN, "■ "), [Line::styled(WARN, text)]);
            }
            Self::Retry { delay_ms, error } => rows.prose(Line::styled(WARN, "! "), [retry_line(error, *delay_ms)]),
            Self::Warning(Warning { seq, id, message, agent, .. }) => {
                let id = id.map(|id| format!(" · {id:.12}")).unwrap_or_default();
                let title =
                    agent_prefix(agent.as_deref()).with(WARN, "Warning").with(DIM, format!(" · event {seq}{id}"));
                rows.prose(Line::styled(WARN, "! "), [title].into_iter().chain(lines(PLAIN, message)));
            }
            Self::Help(entries) => {
                for (name, purpose) in *entries {
                    rows.prose(Line::styled(ACCENT, format!("  {name}")).padded(21), [Line::from(purpose)]);
                }
            }
            Self::Note(lines) => rows.prose(Line::from("  "), lines.iter().cloned()),
        }
    }
}

fn lines(style: Style, text: &str) -> impl Iterator<Item = Line> {
    text.lines().map(move |line| Line::styled(style, line))
}

/// The prefix that names a sub-agent.
fn agent_prefix(agent: Option<&str>) -> Line {
    agent.map(|name| Line::styled(AnsiColor::Magenta.on_default(), format!("{name} › "))).unwrap_or_default()
}

fn more_lines(hidden: usize) -> Line {
    Line::styled(DIM, format!("… {} (Ctrl-O)", count(hidden, "more line")))
}

fn item(rows: &mut Rows, item: &Item, detail: Detail) {
    match &item.body {
        Body::User { text, images } => {
            let limit = if detail == Detail::Full { usize::MAX } else { FOLDED_MESSAGE };
            let hidden = text.lines().count().checked_sub(limit).filter(|hidden| *hidden > 0).map(more_lines);
            let images = (!images.is_empty()).then(|| Line::styled(DIM, count(images.len(), "image")));
            rows.prose(Line::styled(ACCENT.bold(), "› "), lines(BOLD, text).take(limit).chain(hidden).chain(images));
        }
        Body::Message(text) => markdown::add(rows, Line::from("• "), text),
        Body::Reasoning(text) if text.trim().is_empty() => {}
        Body::Reasoning(text) if detail == Detail::Full => {
            rows.prose(Line::styled(DIM, "· "), lines(DIM.italic(), text.trim()));
        }
        Body::Reasoning(text) => rows.cut(Line::styled(DIM, "· ").with(DIM.italic(), one_line(text).replace("**", ""))),
        Body::Call(it) => call(rows, it, item.agent.as_deref(), detail),
        Body::Compaction(Some(true)) => rows.cut(Line::styled(DIM, format!("· {COMPACTED}"))),
        Body::Compaction(_) => {}
    }
}

fn call(rows: &mut Rows, call: &Call, agent: Option<&str>, detail: Detail) {
    let Call { info, stage, .. } = call;
    let succeeded = *stage == Stage::Ended(CallStatus::Succeeded);
    let has_ended = matches!(stage, Stage::Ended(_));
    if has_own_view(info) && (!has_ended || (succeeded && info.tool == "update_plan")) {
        return;
    }
    match &info.command {
        _ if !info.edits.is_empty() => info.edits.iter().for_each(|it| edit(rows, it, agent, detail)),
        Some(command) => source(rows, agent_prefix(agent).with(ACCENT, "$ "), command, detail),
        None => source(rows, agent_prefix(agent).with(ACCENT, format!("▪ {} ", tool_name(info))), &info.input, detail),
    }
    if info.edits.is_empty() || !succeeded {
        output(rows, &call.output, has_ended, detail);
    }
    let status = match stage {
        Stage::Requested => Line::styled(DIM, "waiting"),
        Stage::Asking(_) => Line::styled(WARN, "waiting for approval"),
        Stage::Reviewing(_) => Line::styled(WARN, "being reviewed"),
        Stage::Running => Line::styled(DIM, "running"),
        Stage::Ended(status) => ending(*status, call.exit_code.filter(|_| info.edits.is_empty()), call.process),
    };
    let time = call.duration_ms.filter(|ms| *ms >= 1000).map(|ms| Line::styled(DIM, duration(ms)));
    let approval = call.approval.map(|(verdict, by, scope)| answer(verdict, by, scope));
    // Without this, the line would read "denied · denied by the user".
    let status = (approval.is_none() || *stage != Stage::Ended(CallStatus::Denied)).then_some(status);
    let parts = [status, time, approval].into_iter().flatten().reduce(|line, part| line.with(DIM, " · ").then(part));
    rows.cut(Line::styled(DIM, "  └ ").then(parts.unwrap_or_default()));
}

/// Adds a command, a program or a tool's arguments, after `mark`.
fn source(rows: &mut Rows, mut mark: Line, text: &str, detail: Detail) {
    let mut whole = Rows::new(rows.width);
    let indent = Line::from("  ");
    for line in text.trim_end().split('\n') {
        let line = std::mem::replace(&mut mark, indent.clone()).with(ACCENT, line);
        whole.hang(&Line::default(), &indent, &line, Break::Anywhere);
    }
    let hidden = whole.lines.len().checked_sub(FOLDED_SOURCE).filter(|hidden| *hidden > 1 && detail == Detail::Folded);
    whole.lines.truncate(whole.lines.len() - hidden.unwrap_or(0));
    rows.lines.extend(whole.lines.into_iter().chain(hidden.map(|hidden| indent.then(more_lines(hidden)))));
}

/// Adds a call's output: the latest lines while the call runs, and the first and last lines afterwards.
fn output(rows: &mut Rows, text: &str, has_ended: bool, detail: Detail) {
    let bar = Line::styled(DIM, "  │ ");
    // As on a terminal, a progress bar shows its last state, and colours are not text.
    let shown = |line: &&str| {
        let last = line.trim_end_matches('\r').rsplit('\r').next().unwrap_or_default();
        Line::styled(DIM, anstream::adapter::strip_str(last).to_string())
    };
    let all: Vec<_> = text.trim_matches(['\n', '\r']).lines().collect();
    let (head, tail) = if has_ended { FOLDED_OUTPUT } else { (0, FOLDED_OUTPUT.0 + FOLDED_OUTPUT.1) };
    if detail == Detail::Full || all.len() <= 2 {
        let limit = if detail == Detail::Full { usize::MAX } else { rows.width * (head + tail) / 2 };
        return all.iter().for_each(|line| rows.hang(&bar, &bar, &shown(line).fitted(limit), Break::Anywhere));
    }
    let hidden = all.len().checked_sub(head + tail).filter(|hidden| *hidden > 1).unwrap_or(0);
    let (first, rest) = all.split_at(head);
    let gap = (hidden > 0 && has_ended).then(|| more_lines(hidden));
    for line in first.iter().map(shown).chain(gap).chain(rest[hidden..].iter().map(shown)) {
        rows.cut(bar.clone().then(line));
    }
}

fn diff_style(line: &str) -> Style {
    match line.chars().next() {
        Some('+') => GOOD,
        Some('-') => REMOVED,
        Some('@') => DIM,
        _ if line.starts_with("*** ") => BOLD,
        _ => PLAIN,
    }
}

fn edit(rows: &mut Rows, edit: &FileEdit, agent: Option<&str>, detail: Detail) {
    let verb = match edit.change {
        Change::Add => "Add",
        Change::Delete => "Delete",
        _ => "Edit",
    };
    let moved = edit.moved_to.as_ref().map(|path| format!(" → {path}")).unwrap_or_default();
    let mut title = agent_prefix(agent).with(ACCENT, format!("± {verb} {}{moved}", edit.path));
    for (sign, style) in [('+', GOOD), ('-', REMOVED)] {
        let changed = edit.diff.lines().filter(|line| line.starts_with(sign)).count();
        title = title.with(style, if changed > 0 { format!(" {sign}{changed}") } else { String::new() });
    }
    rows.cut(title);
    let all: Vec<_> = edit.diff.strip_prefix("@@\n").unwrap_or(&edit.diff).lines().collect();
    let limit = if detail == Detail::Full || all.len() <= FOLDED_DIFF + 1 { all.len() } else { FOLDED_DIFF };
    let bar = Line::styled(DIM, "  │ ");
    for line in &all[..limit] {
        rows.hang(&bar, &bar.clone().text(" "), &Line::styled(diff_style(line), line), Break::Anywhere);
    }
    if limit < all.len() {
        rows.cut(bar.then(more_lines(all.len() - limit)));
    }
}

pub(super) fn plan(rows: &mut Rows, steps: &[PlanStep]) {
    let done = steps.iter().filter(|step| step.status == StepStatus::Completed).count();
    rows.cut(Line::styled(BOLD, "≡ Plan").with(DIM, format!(" {done}/{}", steps.len())));
    for step in steps {
        let (mark, style) = match step.status {
            StepStatus::Completed => (Line::styled(GOOD, "  ✓ "), DIM),
            StepStatus::InProgress => (Line::styled(ACCENT, "  ▸ "), ACCENT),
            _ => (Line::styled(DIM, "  ○ "), PLAIN),
        };
        rows.cut(mark.with(style, one_line(&step.step)));
    }
}

/// The request is never folded or cut, since it is exactly what will run. A wrapped row has a dashed bar.
pub(super) fn approval(rows: &mut Rows, request: &ApprovalRequest, is_patch: bool) {
    let title = agent_prefix(request.agent.as_deref()).with(WARN.bold(), "Approval needed");
    rows.prose(Line::styled(WARN.bold(), "? "), [title.text(format!(", because {}.", request.reason))]);
    for line in request.subject.trim_end_matches('\n').split('\n') {
        let line = Line::styled(if is_patch { diff_style(line) } else { BOLD }, line);
        rows.hang(&Line::styled(WARN, "  │ "), &Line::styled(WARN, "  ┊ "), &line, Break::Anywhere);
    }
    approval_details(request).into_iter().for_each(|line| rows.prose(Line::from("  "), [line]));
}

pub(super) fn question(rows: &mut Rows, question: &Question) {
    rows.prose(Line::styled(WARN.bold(), "? "), lines(BOLD, &question.question));
    for (number, (label, description)) in (1..).zip(question.options()) {
        let option = Line::from(label).with(DIM, format!("  {description}"));
        rows.prose(Line::styled(ACCENT, format!("  {number}. ")), [option]);
    }
}
