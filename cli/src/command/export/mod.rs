//! `rollbook export`

mod redact;

use std::io::Write;
use std::path::{Path, PathBuf};

use rollbook_trace::{Error, Trace, workspace};

use self::redact::Reach;
use crate::failure::{Failure, Result};
use crate::view::{DIM, Line, bytes, count};
use crate::viewer::Page;
use crate::{App, Status, sessions};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    session: sessions::One,
    /// What to write
    #[arg(long, value_enum, default_value_t = Format::Bundle)]
    format: Format,
    /// The file to write; a folder for several original files; `-` sends text formats to standard output
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// With `--format otlp`, include prompts, arguments and outputs
    #[arg(long)]
    content: bool,
    /// Put the workspace files into the bundle or page too
    #[arg(long)]
    with_files: bool,
    #[command(flatten)]
    redaction: redact::Options,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// The session and all its content in one .rollbook file, which every command reads
    Bundle,
    /// The other agent's files that the session comes from, byte for byte
    Original,
    /// Flat JSON Lines, one event a row, for DuckDB, pandas or jq. Every command reads it back
    Jsonl,
    /// The trajectory format of Harbor
    Atif,
    /// The visual debugger, as one page that works offline
    Html,
    /// OpenTelemetry spans, as protobuf. -o may be the URL of a collector
    Otlp,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let reach = match (arguments.format, arguments.with_files) {
        (Format::Bundle | Format::Html, true) => Reach::Files,
        (_, true) => {
            return Err(Failure::new("this format has no place for workspace files")
                .hint("--with-files is for a bundle or a page"));
        }
        (Format::Bundle | Format::Original, false) => Reach::Replay,
        (_, false) => Reach::Events,
    };
    let trace = arguments.session.read(app)?;
    let names_files = trace.snapshots().any(|(_, snapshot)| !snapshot.parts.is_empty());
    if arguments.with_files && names_files && !trace.has_workspace_files() {
        return Err(workspace::Error::NotExported { path: trace.path().to_owned() }.into());
    }
    arguments.redaction.around(app, &trace, reach, |app, trace| write(app, arguments, trace))?;
    Ok(Status::Holds)
}

fn write(app: &mut App, arguments: &Arguments, trace: &Trace) -> Result<()> {
    let output = arguments.output.as_path();
    match arguments.format {
        Format::Bundle | Format::Original | Format::Otlp if output == "-" => {
            return Err(Failure::new("this format cannot go to standard output").hint("give -o a path"));
        }
        Format::Bundle => {
            check_target(trace, output)?;
            if arguments.with_files {
                trace.export_bundle_with_files(output)?
            } else {
                trace.export_bundle(output)?
            }
            announce(app, trace, output);
            if !arguments.with_files && trace.has_workspace_files() {
                app.err.line(Line::styled(DIM, "The workspace files are left out; --with-files adds them."));
            }
        }
        Format::Original => {
            let files = trace.export_original(output)?;
            let place = if let [file] = files.as_slice() { file } else { output };
            let size = bytes(files.iter().map(|file| size(file)).sum());
            app.err.line(format!("Wrote {}: {}, {size}", place.display(), count(files.len(), "file")));
        }
        Format::Jsonl => text(app, trace, output, |out| trace.export_jsonl(out))?,
        Format::Atif => text(app, trace, output, |out| trace.export_atif(out))?,
        Format::Otlp => {
            let export = crate::telemetry::Export::new(app, trace, arguments.content)?;
            if !export.send(app, output)? {
                text(app, trace, output, |out| export.write(out))?;
            }
        }
        Format::Html => super::view::save(app, trace, &Page::to_share(trace, arguments.with_files)?, output)?,
    }
    Ok(())
}

/// Writes a format that is text: all of it, or none and no change to `output`.
pub(super) fn text(
    app: &mut App,
    trace: &Trace,
    output: &Path,
    write: impl Fn(&mut dyn Write) -> Result<(), Error>,
) -> Result<()> {
    sessions::warn_of_flaws(app, trace);
    if output == "-" {
        return Ok(write(&mut Stdout(app, Vec::new()))?);
    }
    check_target(trace, output)?;
    let failed = |cause: std::io::Error| Failure::io("write", output, &cause.kind().into());
    let folder = output.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut draft = tempfile::Builder::new().prefix(".draft-").tempfile_in(folder).map_err(failed)?;
    write(draft.as_file_mut()).map_err(|error| match error {
        // The library knows only a stream, and cannot name the file.
        Error::Io { action: "write", cause, .. } => failed(cause),
        error => error.into(),
    })?;
    draft.as_file().sync_data().map_err(failed)?;
    draft.persist(output).map_err(|error| failed(error.error))?;
    announce(app, trace, output);
    Ok(())
}

/// Standard output as a stream. It holds back the end of a line, since a terminal is sent only whole characters.
struct Stdout<'a>(&'a mut App, Vec<u8>);

impl Write for Stdout<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let Self(app, waiting) = self;
        let whole = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
        waiting.extend(&bytes[..whole]);
        if whole > 0 && app.out.is_terminal() {
            app.out.text(&String::from_utf8_lossy(&std::mem::take(waiting)));
        } else if whole > 0 {
            app.out.exact(&std::mem::take(waiting));
        }
        waiting.extend(&bytes[whole..]);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub(super) fn check_target(trace: &Trace, output: &Path) -> Result<()> {
    let Ok(existing) = output.canonicalize() else { return Ok(()) };
    let mut sources = trace.files().into_iter().chain([trace.path()]);
    if sources.any(|source| source.canonicalize().is_ok_and(|source| source == existing)) {
        return Err(
            Failure::new(format!("{} is the session's own file", output.display())).hint("give -o another path")
        );
    }
    if !existing.is_file() {
        return Err(
            Failure::new(format!("{} is not a regular file", output.display())).hint("give -o the name of a file")
        );
    }
    Ok(())
}

fn size(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| metadata.len())
}

fn announce(app: &mut App, trace: &Trace, output: &Path) {
    let events = count(trace.records().len(), "event");
    app.err.line(format!("Wrote {}: {events}, {}", output.display(), bytes(size(output))));
}
