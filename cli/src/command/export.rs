//! `rollbook export`
//!
//! A new format that is one stream of text needs a variant of [`Format`], and an arm in [`run`] that names its writer.

use std::io::Write;
use std::path::{Path, PathBuf};

use rollbook_core::error::IoContext;
use rollbook_replay::http::export_yaml;
use rollbook_report::page::Page;
use rollbook_report::text::{bytes, count};
use rollbook_trace::{OutputFormat, OutputGuard, Trace, workspace};

use super::output::{self, Target};
use crate::failure::{Failure, Result};
use crate::sharing::{self, ExportScope, Redaction};
use crate::{App, Status, sessions};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    session: sessions::SessionArgument,
    /// What to write. By default a bundle, or YAML if the file is named so
    #[arg(long, value_enum)]
    format: Option<Format>,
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
    /// A recording for a test, which a person can read and edit. Every command reads it back
    Yaml,
    /// The trajectory format of Harbor
    Atif,
    /// The viewer, as one page that works offline
    Html,
    /// OpenTelemetry spans, as protobuf. -o may be the URL of a collector
    Otlp,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let format = arguments.format.unwrap_or(match OutputFormat::of_recording(&arguments.output) {
        OutputFormat::Yaml => Format::Yaml,
        _ => Format::Bundle,
    });
    let scope = match (format, arguments.with_files) {
        (Format::Bundle | Format::Html, true) => ExportScope::Files,
        (_, true) => {
            return Err(Failure::new("this format has no place for workspace files")
                .hint("--with-files is for a bundle or a page"));
        }
        (Format::Bundle | Format::Original, false) => ExportScope::Replay,
        (_, false) => ExportScope::Events,
    };
    if matches!(format, Format::Bundle | Format::Original | Format::Otlp) && arguments.output == Path::new("-") {
        return Err(Failure::new("this format cannot go to standard output").hint("give -o a path"));
    }
    let trace = arguments.session.read(app)?;
    let names_files = trace.snapshots().any(|(_, snapshot)| !snapshot.parts.is_empty());
    if arguments.with_files && names_files && !trace.has_workspace_files() {
        return Err(workspace::Error::NotExported { path: trace.path().to_owned() }.into());
    }
    let guard = app.output_guard().session(&trace).inputs(&arguments.redaction.pattern_files);
    let path = arguments.output.as_path();
    let redaction = &arguments.redaction;
    let export_text = |app: &mut App, format, write: fn(&Trace, &mut dyn Write) -> rollbook_trace::Result<()>| {
        let target = Target::new(path, &guard, format)?;
        redaction.with_redacted(app, &trace, scope, |app, shared| target.write(app, shared, |out| write(shared, out)))
    };
    match format {
        Format::Yaml => export_text(app, OutputFormat::Yaml, |trace, out| {
            out.write_all(export_yaml(trace)?.as_bytes()).doing("write", trace.path())
        })?,
        Format::Jsonl => export_text(app, OutputFormat::Jsonl, |trace, out| trace.export_jsonl(out))?,
        Format::Atif => export_text(app, OutputFormat::Atif, |trace, out| trace.export_atif(out))?,
        Format::Bundle => {
            let file = guard.check(path, OutputFormat::Bundle)?;
            let write = if arguments.with_files { Trace::write_bundle_with_files } else { Trace::write_bundle };
            redaction.with_redacted(app, &trace, scope, |app, shared| {
                output::announce(app, shared, &file, write(shared, &file)?);
                Ok(())
            })?;
            if !arguments.with_files && trace.has_workspace_files() {
                app.err.note("The workspace files are left out; --with-files adds them.");
            }
        }
        // This is refused, and there is no need to look for secrets first.
        Format::Original if trace.files().is_empty() => write_original(app, &trace, path, &guard)?,
        Format::Original => redaction.with_redacted(app, &trace, scope, |app, shared| {
            if shared.files().is_empty() && !trace.files().is_empty() {
                let problem = "a secret cannot be masked in these files, which hold it encoded or in parts";
                let hint = "export a bundle, or add --keep-secrets to write the files as they are";
                return Err(Failure::new(problem).hint(hint));
            }
            write_original(app, shared, path, &guard)
        })?,
        Format::Otlp => {
            let url = path.to_str().filter(|text| text.contains("://"));
            let file = url.is_none().then(|| Target::new(path, &guard, OutputFormat::Otlp)).transpose()?;
            redaction.with_redacted(app, &trace, scope, |app, shared| {
                let export = crate::telemetry::Export::new(app, shared, arguments.content, redaction.keep_secrets)?;
                match &file {
                    Some(file) => file.write(app, shared, |out| export.write(out)),
                    None => export.send(app, &path.to_string_lossy()),
                }
            })?;
        }
        Format::Html => {
            Page::check_size(&[&trace])?;
            let target = Target::new(path, &guard, OutputFormat::Html)?;
            let mut redactor = redaction.redactor(&[&trace])?;
            if let Some(redactor) = redactor.as_ref().filter(|_| arguments.with_files) {
                sharing::refuse_secret_files(redactor, &trace)?;
            }
            let sessions = redaction.page_sessions(app, &[&trace], redactor.as_mut(), arguments.with_files)?;
            let page = Page::of(&sessions, None, None, &crate::prices::load(app)?)?;
            target.write_page(app, &sessions[0].trace, &page)?;
            redactor.iter().for_each(|redactor| redaction.report(app, &[&trace], redactor.secrets()));
        }
    }
    Ok(Status::Holds)
}

fn write_original(app: &mut App, trace: &Trace, path: &Path, guard: &OutputGuard) -> Result<()> {
    let files = trace.write_original(path, guard)?;
    let place = if let [file] = files.as_slice() { file } else { path };
    let size = bytes(files.iter().filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum());
    app.err.line(format!("Wrote {}: {}, {size}", place.display(), count(files.len(), "file")));
    Ok(())
}
