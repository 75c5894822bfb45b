//! The list of sessions to resume.

use std::path::Path;

use rollbook_report::text::objects::outcome_style;
use rollbook_report::text::{ACCENT, BOLD, DIM, Line, PLAIN, count, date, one_line};
use rollbook_trace::{Store, Summary};

use super::wrap::Rows;
use crate::failure::Result;

const MAX_SESSIONS: usize = 500;

pub(super) struct Picker {
    /// The sessions and their short ids. Those of the working folder come first, and within each group the latest.
    sessions: Vec<(String, Summary)>,
    cwd: Option<String>,
    search: String,
    /// An index into the sessions that match the search.
    selected: usize,
}

impl Picker {
    pub(super) fn new(store: &Store, cwd: &Path) -> Result<Self> {
        let cwd = cwd.to_str().map(str::to_owned);
        let mut summaries = store.list(MAX_SESSIONS, |summary| summary.resumable && summary.turns > 0)?;
        summaries.sort_by_key(|summary| summary.cwd != cwd);
        let ids = store.short_ids(&summaries.iter().map(|summary| summary.id.as_str()).collect::<Vec<_>>())?;
        Ok(Self { sessions: ids.into_iter().zip(summaries).collect(), cwd, search: String::new(), selected: 0 })
    }

    pub(super) fn search(&self) -> &str {
        &self.search
    }

    pub(super) fn edit_search(&mut self, edit: impl FnOnce(&mut String)) {
        edit(&mut self.search);
        self.selected = 0;
    }

    fn matching(&self) -> Vec<&(String, Summary)> {
        let search = self.search.to_lowercase();
        let matches = |(_, it): &&(String, Summary)| {
            let text = format!("{} {} {}", it.id, it.title, it.cwd.as_deref().unwrap_or_default()).to_lowercase();
            search.split_whitespace().all(|word| text.contains(word))
        };
        self.sessions.iter().filter(matches).collect()
    }

    pub(super) fn step(&mut self, by: isize) {
        self.selected = self.selected.saturating_add_signed(by).min(self.matching().len().saturating_sub(1));
    }

    pub(super) fn chosen(&self) -> Option<String> {
        self.matching().get(self.selected).map(|(_, summary)| summary.id.clone())
    }

    pub(super) fn rows(&self, width: usize, height: usize) -> Vec<Line> {
        let mut rows = Rows::new(width);
        let matching = self.matching();
        rows.cut(Line::styled(BOLD, "Resume a session").with(DIM, format!("  {}", count(matching.len(), "session"))));
        rows.cut(Line::default());
        let room = height.saturating_sub(rows.lines.len()).max(1);
        for (at, (id, summary)) in matching.into_iter().enumerate().skip(self.selected / room * room).take(room) {
            let (mark, style) = if at == self.selected { ("› ", BOLD) } else { ("  ", PLAIN) };
            let mut line = Line::styled(ACCENT, mark).with(style, id);
            if width >= 80 {
                let started = summary.started.map(date).unwrap_or_default();
                line = line.with(DIM, format!("  {started}  {:>8}", count(summary.turns, "turn")));
                line = line.with(outcome_style(summary.outcome), format!("  {:11}", summary.outcome));
            }
            let elsewhere = summary.cwd.as_ref().filter(|_| summary.cwd != self.cwd).map(|cwd| format!("  in {cwd}"));
            let elsewhere = Line::styled(DIM, elsewhere.unwrap_or_default()).fitted(width / 4);
            let title = Line::from("  ").with(style, one_line(&summary.title));
            let room = width.saturating_sub(line.width() + elsewhere.width());
            rows.cut(line.then(title.fitted(room)).then(elsewhere));
        }
        rows.lines
    }
}
