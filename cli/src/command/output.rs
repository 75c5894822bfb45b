//! Writes what `export` and `view` produce to a file or to standard output, and reports what was written.

use std::io::Write;
use std::path::Path;

use rollbook_report::page::Page;
use rollbook_report::text::{bytes, count};
use rollbook_trace::{Error, Output, OutputFormat, OutputGuard, Trace};

use crate::failure::Result;
use crate::view::Out;
use crate::{App, sessions};

/// Where an export goes.
pub(super) enum Target {
    Stdout,
    File(Output),
}

impl Target {
    pub(super) fn new(path: &Path, guard: &OutputGuard, format: OutputFormat) -> Result<Self> {
        Ok(if path == "-" { Self::Stdout } else { Self::File(guard.check(path, format)?) })
    }

    /// Writes what `produce` makes of `trace`. A file gets all of it or is left as it was.
    pub(super) fn write(
        &self,
        app: &mut App,
        trace: &Trace,
        produce: impl FnOnce(&mut dyn Write) -> Result<(), Error>,
    ) -> Result<()> {
        sessions::warn_of_flaws(app, trace);
        match self {
            Self::Stdout => produce(&mut LineWriter { out: &mut app.out, pending: Vec::new() })?,
            Self::File(output) => announce(app, trace, output, output.write(produce)?),
        }
        Ok(())
    }

    pub(super) fn write_page(&self, app: &mut App, trace: &Trace, page: &Page) -> Result<()> {
        warn_of_cut_texts(app, page);
        self.write(app, trace, |out| page.write(out))
    }

    /// Writes a page that lists `sessions`, which is their number in words.
    pub(super) fn write_list(&self, app: &mut App, sessions: &str, page: &Page) -> Result<()> {
        warn_of_cut_texts(app, page);
        match self {
            Self::Stdout => page.write(&mut LineWriter { out: &mut app.out, pending: Vec::new() })?,
            Self::File(output) => {
                let size = output.write(|out| page.write(out))?;
                app.err.line(format!("Wrote {}: {sessions}, {}", output.path().display(), bytes(size)));
            }
        }
        Ok(())
    }
}

pub(super) fn warn_of_cut_texts(app: &mut App, page: &Page) {
    if page.cut > 0 {
        let texts = count(page.cut, "long text");
        sessions::warn(app, &format!("the page leaves out the middle of {texts}; `show --full` has all of it"));
    }
}

/// Passes on only complete lines, so that no character is split before it is cleaned for a terminal.
struct LineWriter<'a> {
    out: &'a mut Out,
    pending: Vec<u8>,
}

impl Write for LineWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let complete = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
        if complete > 0 {
            self.pending.extend(&bytes[..complete]);
            let lines = std::mem::take(&mut self.pending);
            if self.out.is_terminal() {
                self.out.text(&String::from_utf8_lossy(&lines))
            } else {
                self.out.exact(&lines)
            }
        }
        self.pending.extend(&bytes[complete..]);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub(super) fn announce(app: &mut App, trace: &Trace, output: &Output, size: u64) {
    let events = count(trace.records().len(), "event");
    app.err.line(format!("Wrote {}: {events}, {}", output.path().display(), bytes(size)));
}
