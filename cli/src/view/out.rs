//! Standard output and standard error. After a failed write all output is dropped, and a closed pipe is not an error.

use std::io::{self, BufWriter, ErrorKind, Write};
#[cfg(unix)]
use std::os::fd::AsFd as AsDescriptor;
#[cfg(windows)]
use std::os::windows::io::AsHandle as AsDescriptor;
use std::sync::{Arc, Mutex, PoisonError};

use anstream::stream::RawStream;
use clap::ColorChoice;
use rollbook_report::text::timeline::{Row, Timeline};
use rollbook_report::text::{DIM, Depth, Line, clean, is_active};

use super::meter;

/// The width of output that goes to no terminal.
const DEFAULT_WIDTH: usize = 120;

/// The first row of a table.
pub(crate) fn headings<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<Line> {
    names.into_iter().map(|name| Line::styled(DIM, name)).collect()
}

pub(crate) fn hint_line(hint: &str) -> Line {
    Line::styled(DIM, "hint: ").text(hint)
}

/// JSON on one line. Characters that JSON allows raw and a terminal would act on are escaped.
pub(crate) fn json_text(value: &impl serde::Serialize) -> serde_json::Result<String> {
    serde_json::to_string(value).map(with_active_escaped)
}

fn with_active_escaped(json: String) -> String {
    // Outside strings, only white space can be such a character.
    let escape = |c: char| match c {
        '\t' | '\n' | '\r' => " ".into(),
        _ if is_active(c) => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    };
    if json.contains(is_active) { json.chars().map(escape).collect() } else { json }
}

pub(crate) struct Out {
    writer: Box<dyn Write + Send>,
    color: bool,
    terminal: bool,
    width: usize,
    error: Option<io::Error>,
}

#[derive(Clone, Default)]
struct SharedBuffer(Arc<Mutex<Vec<u8>>>);

impl Write for SharedBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Out {
    pub(crate) fn stdout(choice: ColorChoice) -> Self {
        Self::new(Box::new(BufWriter::new(io::stdout())), &io::stdout(), choice)
    }

    pub(crate) fn stderr(choice: ColorChoice) -> Self {
        Self::new(Box::new(io::stderr()), &io::stderr(), choice)
    }

    /// What `print` writes, without colour.
    pub(crate) fn capture(print: impl FnOnce(&mut Self)) -> String {
        let buffer = SharedBuffer::default();
        print(&mut Self {
            writer: Box::new(buffer.clone()),
            color: false,
            terminal: false,
            width: DEFAULT_WIDTH,
            error: None,
        });
        String::from_utf8_lossy(&buffer.0.lock().unwrap_or_else(PoisonError::into_inner)).into_owned()
    }

    fn new(writer: Box<dyn Write + Send>, stream: &(impl RawStream + AsDescriptor), choice: ColorChoice) -> Self {
        let supports_color = anstream::AutoStream::choice(stream) != anstream::ColorChoice::Never;
        // The older console takes colours only once it has been asked.
        #[cfg(windows)]
        let supports_color = supports_color && crossterm::ansi_support::supports_ansi();
        let color = choice == ColorChoice::Always || (choice == ColorChoice::Auto && supports_color);
        let width =
            terminal_size::terminal_size_of(stream).map_or(DEFAULT_WIDTH, |(width, _)| usize::from(width.0).max(40));
        Self { writer, color, terminal: stream.is_terminal(), width, error: None }
    }

    pub(crate) fn is_terminal(&self) -> bool {
        self.terminal
    }

    /// The columns that a line may have.
    pub(crate) fn width(&self) -> usize {
        self.width
    }

    pub(crate) fn has_color(&self) -> bool {
        self.color
    }

    /// Whether a write has failed, as it does when the reader has gone.
    pub(crate) fn is_closed(&self) -> bool {
        self.error.is_some()
    }

    fn write(&mut self, bytes: &[u8]) {
        if self.error.is_some() {
            return;
        }
        let mut write = |flushes: bool| {
            self.writer.write_all(bytes)?;
            if flushes { self.writer.flush() } else { Ok(()) }
        };
        self.error = if self.terminal { meter::make_room(write) } else { write(false) }.err();
    }

    pub(crate) fn line(&mut self, line: impl Into<Line>) {
        self.write((line.into().render(self.color) + "\n").as_bytes());
    }

    /// A dim line, for a remark beside the main output.
    pub(crate) fn note(&mut self, text: impl AsRef<str>) {
        self.line(Line::styled(DIM, text));
    }

    /// A line that is cut to the terminal's width.
    pub(crate) fn fitted(&mut self, line: Line) {
        self.line(line.fitted(self.width));
    }

    /// The start of a line, such as a question.
    pub(crate) fn prompt(&mut self, line: &Line) {
        self.write((line.render(self.color) + " ").as_bytes());
        self.flush();
    }

    pub(crate) fn blank(&mut self) {
        self.write(b"\n");
    }

    /// Text of any number of lines, or part of one.
    pub(crate) fn text(&mut self, text: &str) {
        self.write(clean(text, &['\n', '\t']).as_bytes());
    }

    /// Writes bytes unchanged, except to a terminal, where control characters are escaped.
    pub(crate) fn exact(&mut self, bytes: &[u8]) {
        if self.terminal { self.text(&(String::from_utf8_lossy(bytes) + "\n")) } else { self.write(bytes) }
    }

    /// Columns that line up. Those listed in `right` are aligned to the right, and the last is cut to fit.
    pub(crate) fn table(&mut self, rows: Vec<Vec<Line>>, right: &[usize]) {
        let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
        let width = |at| rows.iter().filter_map(|row| row.get(at)).map(Line::width).max().unwrap_or(0);
        let widths: Vec<_> = (0..columns).map(width).collect();
        for row in rows {
            let last = row.len().saturating_sub(1);
            let cells = row.into_iter().enumerate().map(|(at, cell)| match (right.contains(&at), at == last) {
                (true, _) => Line::default().padded(widths[at] - cell.width()).then(cell),
                (false, false) => cell.padded(widths[at]),
                (false, true) => cell,
            });
            self.fitted(cells.reduce(|line, cell| line.text("  ").then(cell)).unwrap_or_default());
        }
    }

    /// One JSON document on one line.
    pub(crate) fn json(&mut self, value: &impl serde::Serialize) {
        match json_text(value) {
            Ok(json) => self.write((json + "\n").as_bytes()),
            Err(error) => self.error = Some(error.into()),
        }
    }

    pub(crate) fn flush(&mut self) {
        if self.error.is_none() {
            self.error = self.writer.flush().err();
        }
    }

    /// Prints one row of a timeline. Its lines are cut to the terminal's width unless everything is shown.
    pub(crate) fn row(&mut self, timeline: &Timeline<'_>, row: Row) {
        for line in timeline.lines(row) {
            if timeline.depth() == Depth::Full { self.line(line) } else { self.fitted(line) }
        }
    }

    pub(crate) fn finish(&mut self) -> io::Result<()> {
        self.flush();
        match self.error.take() {
            Some(error) if error.kind() != ErrorKind::BrokenPipe => Err(error),
            _ => Ok(()),
        }
    }
}
