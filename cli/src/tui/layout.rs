//! Lays out one frame: the transcript, and below it the plan, the current activity, the editor and the footer.

use anstyle::{AnsiColor, Color, Effects, Style};
use ratatui::Frame;
use ratatui::style::{self, Modifier};
use ratatui::text::{Span, Text};
use rollbook_report::text::{ACCENT, BAD, DIM, Line, PLAIN, WARN, count, duration, number, one_line};
use rollbook_runtime::conversation::{Answer, Prompt, Tokens, UserRequest};
use rollbook_runtime::{ApprovalRequest, Consent, SandboxMode, StepStatus};
use rollbook_trace::event::Scope;
use serde_json::json;

use super::chat::Chat;
use super::editor::Window;
use super::wrap::Rows;
use super::{TICK, cells, keys};
use crate::view::progress::{is_patch, rule_prefix};

const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];
/// The columns before the editor's text, and the two after it for a space that hangs over and the cursor.
const EDITOR_MARGINS: (usize, usize) = (2, 2);

pub(super) fn draw(frame: &mut Frame<'_>, chat: &mut Chat, color: bool) {
    let width = usize::from(frame.area().width);
    let height = usize::from(frame.area().height);
    let (input, (column, row)) = input(chat, width, (height / 3).clamp(1, 10));
    let mut panel = if chat.picker.is_some() { Vec::new() } else { panel(chat, width, height) };
    // Three rows go to two rules and the footer. In a tiny window the editor has priority, then one row of transcript.
    let free = height.saturating_sub(input.len() + 3);
    panel.drain(..panel.len().saturating_sub(free.saturating_sub(1)));
    let room = free - panel.len();

    let (mut rows, label) = match &chat.picker {
        Some(picker) => (picker.rows(width, room), Line::default()),
        None => transcript(chat, width, room),
    };
    rows.resize(room, Line::default());
    let border = if chat.prompt().is_some() { WARN } else { DIM };
    let rule = |label: Line| {
        let rest = "─".repeat(width.saturating_sub(label.width() + 2));
        Line::styled(border, "──").then(label).with(border, rest)
    };
    rows.extend(panel.into_iter().chain([rule(label)]));
    let cursor = (column.min(width.saturating_sub(1)), (rows.len() + row).min(height.saturating_sub(1)));
    rows.extend(input.into_iter().chain([rule(Line::default()), footer(chat, width)]));
    frame.render_widget(rows.iter().map(|row| paint(row, color)).collect::<Text<'_>>(), frame.area());
    frame.set_cursor_position((cursor.0 as u16, cursor.1 as u16));
}

fn paint(line: &Line, color: bool) -> ratatui::text::Line<'_> {
    line.spans().map(|(style, text)| if color { Span::styled(text, convert(style)) } else { Span::raw(text) }).collect()
}

fn convert(style: Style) -> style::Style {
    let color = match style.get_fg_color() {
        Some(Color::Ansi(AnsiColor::Red)) => style::Color::Red,
        Some(Color::Ansi(AnsiColor::Green)) => style::Color::Green,
        Some(Color::Ansi(AnsiColor::Yellow)) => style::Color::Yellow,
        Some(Color::Ansi(AnsiColor::Magenta)) => style::Color::Magenta,
        Some(Color::Ansi(AnsiColor::Cyan)) => style::Color::Cyan,
        _ => style::Color::Reset,
    };
    let modifiers = [
        (Effects::BOLD, Modifier::BOLD),
        (Effects::DIMMED, Modifier::DIM),
        (Effects::ITALIC, Modifier::ITALIC),
        (Effects::INVERT, Modifier::REVERSED),
    ];
    let set = modifiers.into_iter().filter(|(effect, _)| style.get_effects().contains(*effect));
    set.fold(style::Style::new().fg(color), |style, (_, modifier)| style.add_modifier(modifier))
}

/// The rows of the transcript that fit, and a label that counts those that do not.
fn transcript(chat: &mut Chat, width: usize, height: usize) -> (Vec<Line>, Line) {
    let prompt = chat.conversation.as_ref().and_then(|conversation| conversation.prompts().first());
    let question = prompt.map(|Prompt { item, asked, .. }| {
        let mut rows = Rows::new(width);
        match asked {
            UserRequest::Approval(request, _) => cells::approval(&mut rows, request, is_patch(item)),
            UserRequest::Question(question, _) => cells::question(&mut rows, question),
        }
        rows.lines.push(Line::default());
        (item.id.as_str(), rows.lines)
    });
    let view = chat.transcript.view(width, height, question);
    let label = match (view.rows_below, view.question_above) {
        (0, 0) => Line::default(),
        (0, above) => Line::styled(BAD, format!(" ↑ {} of this request above: PgUp ", count(above, "more row"))),
        (below, _) => Line::styled(ACCENT, format!(" ↓ {} below: PgDn ", count(below, "more row"))),
    };
    (view.rows, label)
}

fn panel(chat: &Chat, width: usize, height: usize) -> Vec<Line> {
    let mut rows = Rows::new(width);
    match (chat.prompt(), chat.working_since()) {
        (Some(Prompt { asked: asked @ UserRequest::Approval(request, _), .. }), _) => {
            choices(&mut rows, request, asked.read(chat.editor.text()));
        }
        (Some(_), _) | (None, None) => {}
        (None, Some(since)) => {
            pinned_plan(&mut rows, chat, (height / 4).max(1));
            let elapsed = since.elapsed();
            let spinner = SPINNER[(elapsed.as_millis() / TICK.as_millis()) as usize % SPINNER.len()];
            let time = match elapsed.as_secs() {
                seconds @ 0..60 => format!("{seconds}s"),
                seconds => duration(seconds * 1000),
            };
            let line = Line::styled(ACCENT, format!("{spinner} {}", activity(chat)));
            rows.cut(line.with(DIM, format!(" {time} · Esc interrupts")));
        }
    }
    for message in &chat.queued {
        rows.cut(Line::styled(DIM, format!("  waiting to be sent: {}", one_line(message))));
    }
    keys::commands(chat.editor.text()).into_iter().for_each(|line| rows.cut(Line::from("  ").then(line)));
    rows.lines
}

/// Adds the plan's title, and up to `max_steps` steps around the first that is not done.
fn pinned_plan(rows: &mut Rows, chat: &Chat, max_steps: usize) {
    let steps = &chat.transcript.plan;
    if !steps.is_empty() {
        let mut whole = Rows::new(rows.width);
        cells::plan(&mut whole, steps);
        let done = steps.iter().take_while(|step| step.status == StepStatus::Completed).count();
        let first = done.saturating_sub(max_steps / 3).min(steps.len().saturating_sub(max_steps));
        whole.lines.drain(1..=first);
        rows.lines.extend(whole.lines.into_iter().take(max_steps + 1));
    }
}

fn activity(chat: &Chat) -> &'static str {
    let Some(projection) = chat.conversation.as_ref().map(|it| it.projection()) else { return "Opening the session" };
    match projection.turn() {
        Some(turn) if turn.outcome.is_some() => "Stopping",
        _ if projection.is_compacting() => "Compacting",
        _ => "Working",
    }
}

/// Adds the answers to an approval request, and highlights the one that Enter would give.
fn choices(rows: &mut Rows, request: &ApprovalRequest, typed: Option<Answer>) {
    let typed = typed.map(|answer| match answer {
        Answer::Consent(Consent::Deny(_)) => Answer::Consent(Consent::Deny(None)),
        answer => answer,
    });
    let always = rule_prefix(request).map(|prefix| format!("yes, and always for `{prefix}`"));
    let choices = [
        ("y", Some("yes, once".to_owned()), Consent::Approve(Scope::Once)),
        ("t", Some("yes, and the same again in this turn".into()), Consent::Approve(Scope::Turn)),
        ("s", Some("yes, and the same again in this session".into()), Consent::Approve(Scope::Session)),
        ("a", always, Consent::Approve(Scope::Rule)),
        ("n", Some("no; what you type after it tells the model why".into()), Consent::Deny(None)),
        ("q", Some("no, and stop the turn".into()), Consent::Abort),
    ];
    for (letter, meaning, consent) in choices {
        let is_typed = typed == Some(Answer::Consent(consent));
        let (mark, style) = if is_typed { ("▸ ", ACCENT.bold()) } else { ("  ", PLAIN) };
        let key = Line::styled(ACCENT, mark).with(ACCENT.bold(), letter).text("  ");
        rows.prose(key, meaning.map(|meaning| Line::styled(style, meaning)));
    }
}

/// The editor's rows, and the cursor among them.
fn input(chat: &Chat, width: usize, height: usize) -> (Vec<Line>, (usize, usize)) {
    let (before, after) = EDITOR_MARGINS;
    let placeholder = match (&chat.picker, chat.prompt().map(|prompt| &prompt.asked)) {
        (Some(_), _) => "Type to search",
        (None, Some(UserRequest::Approval(..))) => "Type a letter, then Enter",
        (None, Some(UserRequest::Question(..))) => "Type a number, or your own answer",
        (None, None) if chat.working_since().is_some() => "Type to steer this turn",
        (None, None) => "Ask for anything, or type / for commands",
    };
    let Window { mut rows, cursor: (column, row) } = match &chat.picker {
        Some(picker) => {
            let search = Line::from(picker.search());
            Window { cursor: (search.width(), 0), rows: vec![search] }
        }
        None => chat.editor.window(width.saturating_sub(before + after).max(2), height),
    };
    if chat.picker.as_ref().map_or(chat.editor.text(), |picker| picker.search()).is_empty() {
        rows = vec![Line::styled(DIM, placeholder)];
    }
    let marks = ["› "].into_iter().chain(std::iter::repeat("  "));
    (marks.zip(rows).map(|(mark, row)| Line::styled(ACCENT.bold(), mark).then(row)).collect(), (before + column, row))
}

fn footer(chat: &Chat, width: usize) -> Line {
    if chat.picker.is_some() {
        return Line::styled(DIM, "  ↑ ↓ choose · Enter resumes it in this folder · Esc goes back").fitted(width);
    }
    if let Some(notice) = &chat.notice {
        return Line::from("  ").with(WARN, notice).fitted(width);
    }
    let projection = chat.conversation.as_ref().map(|conversation| conversation.projection());
    let settings = projection.and_then(|it| it.setup()).map_or(&chat.settings, |setup| &setup.settings);
    let sandbox = json!(settings.sandbox_mode).as_str().unwrap_or_default().to_owned();
    let folder = match std::env::home_dir().and_then(|home| chat.cwd.strip_prefix(home).ok()) {
        Some(below) => std::path::Path::new("~").join(below),
        None => chat.cwd.clone(),
    };
    let model = Some(&settings.model).filter(|model| !model.is_empty()).map(|model| format!("{model} · "));
    let left = Line::styled(DIM, format!("  {}", model.unwrap_or_default()))
        .with(if settings.sandbox_mode == SandboxMode::DangerFullAccess { WARN } else { DIM }, sandbox)
        .with(DIM, format!(" · {}", folder.display()));
    let right = projection.map(|projection| tokens(projection.tokens(), width >= 72)).unwrap_or_default();
    let room = width.saturating_sub(right.width() + 3);
    left.fitted(room).padded(room + 2).then(right)
}

/// `12,400 in, 310 out · context 9%`. If there is no room for both parts, the context's size wins.
fn tokens(Tokens { total, last, window }: Tokens, is_roomy: bool) -> Line {
    let context = match (last.total(), window.and_then(|window| last.total().saturating_mul(100).checked_div(window))) {
        (0, _) => None,
        (_, Some(share)) => Some(Line::styled(if share >= 80 { WARN } else { DIM }, format!("context {share}%"))),
        (size, None) => Some(Line::styled(DIM, format!("context {}", number(size)))),
    };
    let spent = Line::styled(DIM, format!("{} in, {} out", number(total.input), number(total.output)));
    let spent = (total.total() > 0 && (is_roomy || context.is_none())).then_some(spent);
    spent.into_iter().chain(context).reduce(|spent, context| spent.with(DIM, " · ").then(context)).unwrap_or_default()
}
