//! `rollbook export`

use std::io::Write;
use std::path::{Path, PathBuf};

use rollbook_report::page::Page;
use rollbook_report::text::{DIM, Line, bytes, count};
use rollbook_trace::{Error, Output, OutputFormat, OutputGuard, Trace, workspace};

use super::view::save;
use crate::failure::{Failure, Result};
use crate::sharing::{self, Reach, Redaction};
use crate::{App, Status, sessions, shown};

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
    redaction: Redaction,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// The session and all its content in one .rollbook file, which every command reads
    Bundle,
    /// The other agent's files that the session comes from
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
    let guard = app.output_guard().session(&trace).inputs(&arguments.redaction.pattern_files);
    let path = arguments.output.as_path();
    let redaction = &arguments.redaction;
    match arguments.format {
        Format::Bundle | Format::Original | Format::Otlp if path == "-" => {
            return Err(Failure::new("this format cannot go to standard output").hint("give -o a path"));
        }
        Format::Bundle => {
            let output = guard.check(path, OutputFormat::Bundle)?;
            redaction.around(app, &trace, reach, |app, shared| bundle(app, shared, reach, &output))?;
            if !arguments.with_files && trace.has_workspace_files() {
                app.err.line(Line::styled(DIM, "The workspace files are left out; --with-files adds them."));
            }
        }
        Format::Original => redaction.around(app, &trace, reach, |app, shared| {
            if shared.files().is_empty() && !trace.files().is_empty() {
                return Err(Failure::new(
                    "a secret cannot be masked in these files, which hold it encoded or in parts",
                )
                .hint("export a bundle, or add --keep-secrets to write the files as they are"));
            }
            original(app, shared, path, &guard)
        })?,
        Format::Jsonl => {
            let target = Target::new(path, &guard, OutputFormat::Jsonl)?;
            redaction.around(app, &trace, reach, |app, it| target.write(app, it, |out| it.export_jsonl(out)))?;
        }
        Format::Atif => {
            let target = Target::new(path, &guard, OutputFormat::Atif)?;
            redaction.around(app, &trace, reach, |app, it| target.write(app, it, |out| it.export_atif(out)))?;
        }
        Format::Otlp => redaction.around(app, &trace, reach, |app, shared| {
            let export = crate::telemetry::Export::new(app, shared, arguments.content, redaction.keep_secrets)?;
            if export.send(app, path)? {
                return Ok(());
            }
            Target::new(path, &guard, OutputFormat::Otlp)?.write(app, shared, |out| export.write(out))
        })?,
        Format::Html => {
            let target = Target::new(path, &guard, OutputFormat::Html)?;
            let mut redactor = redaction.redactor(&[&trace])?;
            if let Some(redactor) = redactor.as_ref().filter(|_| arguments.with_files) {
                sharing::refuse_secret_files(redactor, &trace)?;
            }
            let shown = shown::for_page(app, &[&trace], redaction, redactor.as_mut(), arguments.with_files)?;
            save(app, &shown[0].trace, &Page::of(&shown, None, None)?, &target)?;
            redactor.iter().for_each(|redactor| redaction.report(app, &[&trace], redactor.secrets()));
        }
    }
    Ok(Status::Holds)
}

fn bundle(app: &mut App, trace: &Trace, reach: Reach, output: &Output) -> Result<()> {
    let size =
        if reach == Reach::Files { trace.write_bundle_with_files(output)? } else { trace.write_bundle(output)? };
    announce(app, trace, output, size);
    Ok(())
}

fn original(app: &mut App, trace: &Trace, path: &Path, guard: &OutputGuard) -> Result<()> {
    let files = trace.write_original(path, guard)?;
    let place = if let [file] = files.as_slice() { file } else { path };
    let size = bytes(files.iter().filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum());
    app.err.line(format!("Wrote {}: {}, {size}", place.display(), count(files.len(), "file")));
    Ok(())
}

/// Where a format that is text goes.
pub(super) enum Target {
    Stdout,
    File(Output),
}

impl Target {
    pub(super) fn new(path: &Path, guard: &OutputGuard, format: OutputFormat) -> Result<Self> {
        Ok(if path == "-" { Self::Stdout } else { Self::File(guard.check(path, format)?) })
    }

    /// Writes what `produce` makes of `trace`: all of it, or to a file none of it.
    pub(super) fn write(
        &self,
        app: &mut App,
        trace: &Trace,
        produce: impl FnOnce(&mut dyn Write) -> Result<(), Error>,
    ) -> Result<()> {
        sessions::warn_of_flaws(app, trace);
        match self {
            Self::Stdout => produce(&mut Stdout(app, Vec::new()))?,
            Self::File(output) => announce(app, trace, output, output.write(produce)?),
        }
        Ok(())
    }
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

fn announce(app: &mut App, trace: &Trace, output: &Output, size: u64) {
    let events = count(trace.records().len(), "event");
    app.err.line(format!("Wrote {}: {events}, {}", output.path().display(), bytes(size)));
}
