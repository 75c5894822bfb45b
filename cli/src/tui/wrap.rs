//! Breaking lines into rows of the screen, by the columns that each character takes.

use std::borrow::Cow;
use std::ops::Range;

use anstyle::Style;
use rollbook_report::text::Line;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

/// What a reader sees as one character.
pub(super) struct Glyph<'a> {
    style: Style,
    text: Cow<'a, str>,
    pub(super) width: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Break {
    /// At a space where there is one, as prose is. A space that a row breaks at may be out of sight.
    Words,
    /// At the last column, so that every character is seen.
    Anywhere,
}

/// Splits a line into glyphs. A glyph of zero width is escaped, since it would be invisible.
pub(super) fn glyphs(line: &Line) -> Vec<Glyph<'_>> {
    let mut glyphs = Vec::new();
    for (style, text) in line.spans() {
        for text in text.graphemes(true) {
            let spelt: Cow<'_, str> = if text.width() == 0 { text.escape_unicode().collect() } else { text.into() };
            glyphs.push(Glyph { style, width: spelt.width(), text: spelt });
        }
    }
    glyphs
}

/// The range of `glyphs` in each row. Rows are never empty, except for the single row of an empty line.
pub(super) fn breaks(glyphs: &[Glyph<'_>], width: usize, at: Break) -> Vec<Range<usize>> {
    let mut rows = Vec::new();
    let mut start = 0;
    let mut used = 0;
    let mut word = None;
    for (index, glyph) in glyphs.iter().enumerate() {
        let is_space = at == Break::Words && glyph.text == " ";
        // One space may hang over the edge, so that the next row starts with a word.
        while used + glyph.width > width + usize::from(is_space) && start < index {
            let end = word.take().unwrap_or(index);
            rows.push(start..end);
            start = end;
            used = glyphs[end..index].iter().map(|glyph| glyph.width).sum();
        }
        used += glyph.width;
        // Text in wide characters has no spaces, and may break after any of them.
        if is_space || (at == Break::Words && glyph.width == 2) {
            word = Some(index + 1);
        }
    }
    rows.push(start..glyphs.len());
    rows
}

pub(super) fn join(glyphs: &[Glyph<'_>]) -> Line {
    let runs = glyphs.chunk_by(|a, b| a.style == b.style);
    runs.fold(Line::default(), |line, run| line.with(run[0].style, run.iter().map(|it| &*it.text).collect::<String>()))
}

/// The rows of a block of the screen.
pub(super) struct Rows {
    pub(super) width: usize,
    pub(super) lines: Vec<Line>,
}

impl Rows {
    pub(super) fn new(width: usize) -> Self {
        Self { width, lines: Vec::new() }
    }

    /// Adds one row, cut to fit.
    pub(super) fn cut(&mut self, line: Line) {
        self.lines.push(line.fitted(self.width));
    }

    /// Adds `body` in as many rows as it needs, with the margin `first` on the first row and `rest` on the others.
    pub(super) fn hang(&mut self, first: &Line, rest: &Line, body: &Line, at: Break) {
        let glyphs = glyphs(body);
        let rows = breaks(&glyphs, self.width.saturating_sub(first.width().max(rest.width())).max(2), at);
        let margins = [first].into_iter().chain(std::iter::repeat(rest));
        self.lines.extend(margins.zip(rows).map(|(margin, row)| margin.clone().then(join(&glyphs[row]))));
    }

    /// Adds lines of prose, with `mark` before the first and the same indentation before the others.
    pub(super) fn prose(&mut self, mark: Line, lines: impl IntoIterator<Item = Line>) {
        let indent = Line::default().padded(mark.width());
        for (index, line) in lines.into_iter().enumerate() {
            self.hang(if index == 0 { &mark } else { &indent }, &indent, &line, Break::Words);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Break, Line, Rows};

    fn wrapped(text: &str, width: usize, at: Break) -> Vec<String> {
        let mut rows = Rows::new(width);
        rows.hang(&Line::default(), &Line::default(), &text.into(), at);
        rows.lines.iter().map(|line| line.render(false)).collect()
    }

    #[test]
    fn rows_break_between_words_and_never_inside_a_character() {
        assert_eq!(wrapped("one two three", 7, Break::Words), ["one two", "three"]);
        assert_eq!(wrapped("a abcdefghi", 4, Break::Words), ["a", "abcd", "efgh", "i"]);
        assert_eq!(wrapped("日本語です", 5, Break::Words), ["日本", "語で", "す"]);
        assert_eq!(wrapped("a👩‍💻b", 2, Break::Anywhere), ["a", "👩‍💻", "b"]);
        assert_eq!(wrapped("", 5, Break::Words), [""]);
    }

    #[test]
    fn what_has_no_width_is_spelt_out() {
        assert_eq!(wrapped("rm\u{200b} x", 20, Break::Anywhere), [r"rm\u{200b} x"]);
    }
}
