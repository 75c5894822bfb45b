//! One field's two sides, as lines with the changed words marked.

use rollbook_replay::diff::{Change, ChangedLine};
use rollbook_report::text::{BAD, DIM, GOOD, Line, PLAIN, count};

use crate::view::Out;

/// How many lines of a change are printed unless all are asked for.
pub(super) const MAX_LINES: usize = 12;
/// In a line longer than this, the changed words are bracketed, and only `AROUND_CHARS` are kept on each side of them.
const SHORT_CHARS: usize = 60;
const AROUND_CHARS: usize = 30;

/// Prints `change`, indented by `indent` columns. With no `max_lines`, every line is printed uncut.
pub(super) fn print_lines(out: &mut Out, change: &Change, indent: usize, max_lines: Option<usize>) {
    let margin = " ".repeat(indent);
    let mut lines = change.lines();
    let total = lines.len();
    // A long run of removed lines must not push what replaced them out of sight.
    if let Some(max_lines) = max_lines.filter(|max_lines| total > *max_lines) {
        let has = |sign| lines.iter().any(|line| line.sign == sign);
        let mut removed = 0;
        let room = if has('-') && has('+') { max_lines / 2 } else { max_lines };
        lines.retain(|line| {
            removed += usize::from(line.sign == '-');
            line.sign != '-' || removed <= room
        });
        lines.truncate(max_lines);
    }
    for line in &lines {
        let shown = Line::from(&margin).then(marked(line, max_lines.is_some()));
        if max_lines.is_some() { out.fitted(shown) } else { out.line(shown) }
    }
    if lines.len() < total {
        out.line(Line::styled(DIM, format!("{margin}… {}", count(total - lines.len(), "more line"))));
    }
}

fn marked(ChangedLine { sign, words, .. }: &ChangedLine, brief: bool) -> Line {
    let style = match sign {
        '-' => BAD,
        '+' => GOOD,
        _ => DIM,
    };
    let length = |wanted: bool| words.iter().filter(|it| it.0 == wanted).map(|it| it.1.chars().count()).sum::<usize>();
    let changed = length(true);
    let same = length(false);
    let mut line = Line::styled(style, format!("{sign} "));
    let starts_late = words.first().is_some_and(|(is_new, text)| !is_new && text.chars().count() > SHORT_CHARS);
    if changed + same <= SHORT_CHARS || changed == 0 || (changed > same && !starts_late) {
        let rest = if changed == 0 { style } else { PLAIN };
        return words.iter().fold(line, |line, (is_new, text)| line.with(if *is_new { style } else { rest }, text));
    }
    for (at, (is_new, text)) in words.iter().enumerate() {
        line = match is_new {
            true => line.with(style, format!("[{sign}{text}{sign}]")),
            false if brief => line.text(shortened(text, at > 0, at + 1 < words.len())),
            false => line.text(text),
        };
    }
    line
}

/// The start or the end of `text`, or both.
fn shortened(text: &str, start: bool, end: bool) -> String {
    let characters: Vec<_> = text.chars().collect();
    let [head, tail] = [start, end].map(|wanted| if wanted { AROUND_CHARS } else { 0 });
    if characters.len() <= head + tail + 1 {
        return text.to_owned();
    }
    characters[..head].iter().chain(&['…']).chain(&characters[characters.len() - tail..]).collect()
}
