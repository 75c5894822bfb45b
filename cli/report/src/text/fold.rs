//! How much of a long text is shown.

use super::{DIM, Line};

/// How many lines of a long text are shown at its start, and at its end.
const FOLD: (usize, usize) = (2, 2);

/// How much of each row is shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// One line, and the start of what went wrong.
    Brief,
    /// Long text is folded.
    Folded,
    /// All text, and the preamble too.
    Full,
}

/// The lines of `text`, with the middle of a long one left out.
pub fn fold(text: &str, depth: Depth) -> Vec<Line> {
    // Colours and cursor movements are noise in a summary. In full they are spelt out.
    let text = if depth == Depth::Full { text.to_owned() } else { anstream::adapter::strip_str(text).to_string() };
    let lines: Vec<_> = text.trim_matches(['\n', '\r']).lines().collect();
    let (head, tail) = match depth {
        Depth::Full => (usize::MAX / 2, 0),
        Depth::Folded => FOLD,
        Depth::Brief => (1, 1),
    };
    let shown = |line: &&str| Line::styled(DIM, line);
    if lines.len() <= head + tail + 1 {
        return lines.iter().map(shown).collect();
    }
    let gap = Line::styled(DIM, format!("… {} more lines", lines.len() - head - tail));
    lines[..head].iter().map(shown).chain([gap]).chain(lines[lines.len() - tail..].iter().map(shown)).collect()
}
