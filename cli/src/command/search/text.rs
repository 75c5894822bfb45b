//! Matches as text: one on each line, starting with its reference.

use std::collections::HashSet;

use rollbook_report::text::{BAD, BOLD, DIM, Line, count, date, number};
use rollbook_trace::{Field, Match};
use unicode_width::UnicodeWidthChar;

use crate::App;
use crate::view::{Out, invocation, quoted};

/// The columns after the reference start at a multiple of this, so that most lines are aligned.
const REFERENCE_STEP: usize = 20;
const AGENT_WIDTH: usize = 11;
const KIND_WIDTH: usize = 9;
/// With less room than this beside its reference, a match gets a line of its own on a terminal.
const MIN_TEXT_WIDTH: usize = 40;

#[derive(Default)]
pub(super) struct Printer {
    first_reference: Option<String>,
    sessions: HashSet<String>,
}

impl Printer {
    pub(super) fn print(&mut self, out: &mut Out, found: &Match, reference: &[String]) {
        let reference = reference.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ");
        let kind = match (&found.tool, found.field) {
            (Some(tool), Field::Input) => tool.as_str(),
            (_, field) => field.as_str(),
        };
        let time = found.time.map(date).unwrap_or_else(|| if found.inherited { "inherited" } else { "" }.into());
        let start = Line::styled(BOLD, &reference);
        let width = start.width().next_multiple_of(REFERENCE_STEP);
        let head =
            start.padded(width).with(DIM, format!("  {time:16}  {:AGENT_WIDTH$}  {kind:KIND_WIDTH$}  ", found.agent));
        match out.width().saturating_sub(head.width()) {
            _ if !out.is_terminal() => out.line(head.then(excerpt(found, usize::MAX))),
            room @ MIN_TEXT_WIDTH.. => out.fitted(head.then(excerpt(found, room))),
            _ => {
                out.line(head);
                out.fitted(Line::from("  ").then(excerpt(found, out.width() - 2)));
            }
        }
        self.first_reference.get_or_insert(reference);
        self.sessions.insert(found.session.clone());
    }

    /// Sums up on standard error, so that a pipe gets only matches.
    pub(super) fn finish(&self, app: &mut App, matches: u64, has_more: bool, searched: usize) {
        app.out.flush();
        let searched = count(searched, "session");
        let Some(reference) = &self.first_reference else { return app.err.note(format!("No match in {searched}.")) };
        if app.out.is_terminal() {
            let found = format!("{} {}", number(matches), if matches == 1 { "match" } else { "matches" });
            let more = if has_more { ", and there are more" } else { "" };
            app.err.note(format!("{found} in {} of {searched}{more}.", self.sessions.len()));
            app.err.note(format!("To see the first: {} show {reference}  (or view, or handoff)", invocation()));
        }
    }
}

/// The matching line. Its start is cut so that the match lies in the first third of `room` columns.
fn excerpt(found: &Match, room: usize) -> Line {
    let before = &found.text[..found.matched.start];
    let mut width = 0;
    let cut = before.char_indices().rfind(|(_, character)| {
        width += character.width().unwrap_or(1);
        width > room / 3 && found.text.len() > room
    });
    let start = match cut {
        Some((at, _)) => Line::styled(DIM, "…").text(&before[at..]),
        None => Line::from(before),
    };
    start.with(BAD, &found.text[found.matched.clone()]).text(&found.text[found.matched.end..])
}
