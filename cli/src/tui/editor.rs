//! The message that is being typed: text of any number of lines, a cursor, and the messages sent before.

use rollbook_report::text::Line;
use unicode_segmentation::UnicodeSegmentation;

use super::wrap::{Break, breaks, glyphs, join};

#[derive(Default)]
pub(super) struct Editor {
    text: String,
    /// A byte offset.
    cursor: usize,
    history: Vec<String>,
    /// While a message is recalled: how far back in the history it is, and the draft that it replaced.
    recalled: Option<(usize, String)>,
}

/// Where the cursor moves to, or how far a deletion reaches.
#[derive(Clone, Copy)]
pub(super) enum Motion {
    Left,
    Right,
    WordLeft,
    WordRight,
    LineStart,
    LineEnd,
}

/// The part of the text that is on the screen.
pub(super) struct Window {
    pub(super) rows: Vec<Line>,
    /// A column and a row.
    pub(super) cursor: (usize, usize),
}

impl Editor {
    pub(super) fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn set(&mut self, text: String) {
        self.cursor = text.len();
        self.text = text;
    }

    /// Terminals paste a line's end as CR.
    pub(super) fn insert(&mut self, text: &str) {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        self.text.insert_str(self.cursor, &text);
        self.cursor += text.len();
    }

    pub(super) fn take(&mut self) -> String {
        self.cursor = 0;
        self.recalled = None;
        std::mem::take(&mut self.text)
    }

    /// Keeps a message for recalling.
    pub(super) fn remember(&mut self, text: &str) {
        if !text.trim().is_empty() && self.history.last().is_none_or(|last| last != text) {
            self.history.push(text.to_owned());
        }
    }

    /// Shows the message before the one that is shown, or the one after it.
    pub(super) fn recall(&mut self, earlier: bool) {
        let (back, draft) = self.recalled.take().unwrap_or_else(|| (0, self.text.clone()));
        match if earlier { (back + 1).min(self.history.len()) } else { back.saturating_sub(1) } {
            0 => self.set(draft),
            back => {
                self.set(self.history[self.history.len() - back].clone());
                self.recalled = Some((back, draft));
            }
        }
    }

    fn target(&self, motion: Motion) -> usize {
        let (before, after) = self.text.split_at(self.cursor);
        let in_word = |character: char| !character.is_whitespace();
        match motion {
            Motion::Left => self.cursor - before.graphemes(true).next_back().map_or(0, str::len),
            Motion::Right => self.cursor + after.graphemes(true).next().map_or(0, str::len),
            Motion::WordLeft => before.trim_end().trim_end_matches(in_word).len(),
            Motion::WordRight => self.text.len() - after.trim_start().trim_start_matches(in_word).len(),
            Motion::LineStart => before.rfind('\n').map_or(0, |at| at + 1),
            Motion::LineEnd => self.cursor + after.find('\n').unwrap_or(after.len()),
        }
    }

    pub(super) fn go(&mut self, motion: Motion) {
        self.cursor = self.target(motion);
    }

    pub(super) fn delete(&mut self, motion: Motion) {
        let target = self.target(motion);
        let range = target.min(self.cursor)..target.max(self.cursor);
        self.cursor = range.start;
        self.text.replace_range(range, "");
    }

    /// Moves to the line above or below. Returns whether there is one.
    pub(super) fn change_line(&mut self, up: bool) -> bool {
        let start = self.target(Motion::LineStart);
        let end = self.target(Motion::LineEnd);
        let column = self.text[start..self.cursor].graphemes(true).count();
        self.cursor = match up {
            true if start > 0 => start - 1,
            false if end < self.text.len() => end + 1,
            _ => return false,
        };
        self.go(Motion::LineStart);
        let line = &self.text[self.cursor..self.target(Motion::LineEnd)];
        self.cursor += line.graphemes(true).take(column).map(str::len).sum::<usize>();
        true
    }

    /// At most `height` rows around the cursor. Only the lines near it are laid out, since a paste can be huge.
    pub(super) fn window(&self, width: usize, height: usize) -> Window {
        let start = self.target(Motion::LineStart);
        let end = self.target(Motion::LineEnd);
        let rows_of = |text: &str| {
            let line = Line::from(text);
            let glyphs = glyphs(&line);
            breaks(&glyphs, width, Break::Words).into_iter().map(|row| join(&glyphs[row])).collect::<Vec<_>>()
        };
        let above: Vec<_> = self.text[..start].split_terminator('\n').rev().take(height).collect();
        let mut rows: Vec<_> = above.into_iter().rev().flat_map(rows_of).collect();

        let line = Line::from(&self.text[start..end]);
        let own = glyphs(&line);
        let index = glyphs(&Line::from(&self.text[start..self.cursor])).len().min(own.len());
        let ranges = breaks(&own, width, Break::Words);
        let row = ranges.iter().rposition(|range| range.start <= index).unwrap_or(0);
        let column = own[ranges[row].start..index].iter().map(|glyph| glyph.width).sum();
        let row = rows.len() + row;
        rows.extend(ranges.into_iter().map(|range| join(&own[range])));
        rows.extend(self.text[end..].split('\n').skip(1).take(height).flat_map(rows_of));

        let first = row.saturating_sub(height / 2).min(rows.len().saturating_sub(height));
        Window { rows: rows.into_iter().skip(first).take(height).collect(), cursor: (column, row - first) }
    }
}

#[cfg(test)]
mod tests {
    use super::{Editor, Motion};

    #[test]
    fn the_cursor_moves_by_whole_characters_and_stays_in_the_window() {
        let mut editor = Editor::default();
        editor.insert("one\r\ntwo\rthree\n日本👩‍💻");
        assert_eq!(editor.window(10, 2).cursor, (6, 1));
        editor.delete(Motion::Left);
        assert!(!editor.change_line(false) && editor.change_line(true));
        editor.insert("-");
        editor.delete(Motion::WordRight);
        assert_eq!(editor.text(), "one\ntwo\nth-\n日本");
        editor.change_line(true);
        editor.change_line(true);
        let window = editor.window(10, 2);
        assert_eq!((window.rows[0].render(false).as_str(), window.cursor), ("one", (3, 0)));
    }

    #[test]
    fn recalling_keeps_the_draft() {
        let mut editor = Editor::default();
        for text in ["first", "second", "second"] {
            editor.remember(text);
        }
        editor.insert("draft");
        let recalled = [true, true, true, false, false, false].map(|earlier| {
            editor.recall(earlier);
            editor.text().to_owned()
        });
        assert_eq!(recalled, ["second", "first", "first", "second", "draft", "draft"]);
    }
}
