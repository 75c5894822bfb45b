//! `rollbook export`
//!
//! A new format that is one stream of text needs a variant of [`Format`], and an arm in [`export_session`] that names its writer.

use std::io::Write;
use std::path::{Path, PathBuf};

use rollbook_core::error::IoContext;
use rollbook_replay::http::export_yaml;
use rollbook_report::page::Page;
use rollbook_report::tables::{RowOptions, Table};
use rollbook_report::text::{bytes, count};
use rollbook_trace::{OutputFormat, OutputGuard, Prices, RuleSet, SharePlanner, ShareSize, Trace, workspace};

use super::output::{self, Target};
use super::table_export::{self, Batch, Exported};
use crate::failure::{Failure, Result};
use crate::sharing::{self, ExportScope, Redaction};
use crate::view::Meter;
use crate::{App, Status, sessions};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    session: sessions::SessionArgument,
    /// With `--format parquet`, more sessions, files and folders
    #[arg(value_name = "PATH")]
    more: Vec<PathBuf>,
    /// What to write. By default a bundle, or YAML if the file is named so
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// The file to write; a folder for tables or several original files; `-` sends text formats to standard output
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// With `--format otlp` or `parquet`, include prompts, arguments and outputs
    #[arg(long)]
    content: bool,
    /// With `--format parquet`, add the findings of the rules in this TOML file
    #[arg(long, value_name = "FILE")]
    rules: Vec<PathBuf>,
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
    /// The tables sessions, turns, inferences, calls and findings, of any number of sessions
    Parquet,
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
    let is_text = matches!(format, Format::Jsonl | Format::Yaml | Format::Atif | Format::Html);
    if !is_text && arguments.output == Path::new("-") {
        return Err(Failure::new("this format cannot go to standard output").hint("give -o a path"));
    }
    match format {
        Format::Parquet => export_tables(app, arguments),
        _ if !arguments.more.is_empty() => {
            Err(Failure::new("this format holds one session").hint("export each by itself, or use --format parquet"))
        }
        _ if !arguments.rules.is_empty() => {
            Err(Failure::new("this format has no place for findings").hint("--rules is for --format parquet"))
        }
        _ => export_session(app, arguments, format, scope),
    }
}

fn export_tables(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let Arguments { session, output, redaction, .. } = arguments;
    let names: Vec<_> = [session.name().to_owned()].into_iter().chain(arguments.more.iter().cloned()).collect();
    let prices = crate::prices::load(app)?;
    Prices::prepare();
    let rules = arguments.rules.iter().try_fold(RuleSet::built_in(), RuleSet::with_file).map_err(Failure::new)?;
    let options = RowOptions {
        tables: Table::ALL.to_vec(),
        rules: rules.with_prices(prices.clone()),
        prices,
        has_content: arguments.content,
        finder: (!redaction.keep_secrets).then(|| redaction.finder()).transpose()?,
        copied: None,
        plain_labels: Default::default(),
    };
    let guard = app.output_guard().inputs(&names).inputs(&arguments.rules).inputs(&redaction.pattern_files);
    let mut batches = batches(app, session, &names)?;
    let has_sessions = |exported: &Exported| match exported.sessions {
        0 => Err(Failure::new("no session could be read in")
            .details(names.iter().map(|name| name.display().to_string()))
            .hint("nothing was written. Give a session id, a .rollbook bundle, or an agent's session file or folder")),
        _ => Ok(()),
    };
    let exported = table_export::write(app, output, &guard, &options, &mut batches, &has_sessions)?;
    exported.announce(app, output, redaction.is_asked_for());
    Ok(Status::Holds)
}

/// The sessions that `names` name. Files and folders are taken a share at a time, so that only one share's are in memory.
fn batches(
    app: &mut App,
    argument: &sessions::SessionArgument,
    names: &[PathBuf],
) -> Result<Box<dyn Iterator<Item = Result<Batch>>>> {
    let is_path = |name: &PathBuf| name != "-" && sessions::as_id(name).is_none() && name.exists();
    if argument.has_options() || !names.iter().all(is_path) {
        let sources = argument.find_all(app, names)?;
        let skipped = std::mem::take(&mut app.unread);
        return Ok(Box::new([Ok(Batch { sources, skipped, roots: names.to_vec(), ..Batch::default() })].into_iter()));
    }
    let _meter = Meter::waiting(sessions::LOOKING);
    let mut planner = SharePlanner::new()?;
    names.iter().try_for_each(|name| planner.add_path(name))?;
    Ok(Box::new(planner.into_shares(ShareSize::default())?.map(|share| Ok(Batch::of_share(&share?)))))
}

fn export_session(app: &mut App, arguments: &Arguments, format: Format, scope: ExportScope) -> Result<Status> {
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
        Format::Parquet => unreachable!("tables are not the export of one session"),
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
