//! Streaming sessions into the Parquet tables, for `export` and `shares`.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::path::{Path, PathBuf};

use rollbook_core::error::IoContext;
use rollbook_core::parallel;
use rollbook_report::tables::{RowOptions, Rows, SessionIds, TableWriter, UnreadableFile};
use rollbook_report::text::{bytes, count};
use rollbook_trace::{Error, ListedFile, Output, OutputFormat, OutputGuard, Source};

use crate::failure::{Failure, Result};
use crate::view::Meter;
use crate::{App, sessions};

/// Some sessions, and what could not be read beside them.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) sources: Vec<Source>,
    pub(super) unreadable: Vec<Error>,
    /// The files that could not be read and were warned of already, each with the reason.
    pub(super) skipped: Vec<(PathBuf, String)>,
    /// The files and folders that the user named, and that these are in.
    pub(super) roots: Vec<PathBuf>,
}

impl Batch {
    pub(super) fn of_share(files: &[ListedFile]) -> Self {
        let _meter = Meter::waiting(sessions::LOOKING);
        let (sources, unreadable) = Source::find_in_share(files);
        let mut roots: Vec<_> = files.iter().map(|file| file.root.clone()).collect();
        roots.dedup();
        Self { sources, unreadable, roots, skipped: Vec::new() }
    }

    /// The name of the file at `path`, which stays the same when the folder that was given is moved.
    fn name_of<'a>(&self, path: &'a Path) -> &'a Path {
        let below = self.roots.iter().find_map(|root| path.strip_prefix(root).ok());
        below.filter(|name| !name.as_os_str().is_empty()).or(path.file_name().map(Path::new)).unwrap_or(path)
    }
}

/// What an export has met.
#[derive(Default)]
pub(super) struct Exported {
    pub(super) sessions: u64,
    unreadable: u64,
    /// How many secrets of each kind were replaced.
    secrets: BTreeMap<&'static str, u64>,
    rows: Vec<String>,
    bytes: u64,
}

/// Writes the tables of `batches` into `folder`: all of them, or none if `accept` fails at the end.
pub(super) fn write(
    app: &mut App,
    folder: &Path,
    guard: &OutputGuard,
    options: &RowOptions,
    batches: &mut dyn Iterator<Item = Result<Batch>>,
    accept: &dyn Fn(&Exported) -> Result<()>,
) -> Result<Exported> {
    if folder.exists() && !folder.is_dir() {
        return Err(Failure::new(format!("{} is not a folder", folder.display()))
            .hint("each table is a file of its own, so give -o a folder"));
    }
    guard.check_folder(folder)?;
    let missing: Vec<_> = folder.ancestors().take_while(|it| !it.as_os_str().is_empty() && !it.exists()).collect();
    rollbook_core::files::create_folder(folder)?;
    let mut exported = Exported::default();
    let outputs = options.tables.iter().map(|table| guard.check(folder.join(table.file_name()), OutputFormat::Parquet));
    let written = outputs.collect::<Result<Vec<_>, _>>().map_err(Failure::from).and_then(|outputs| {
        Output::write_together(&outputs, |streams| {
            exported = Stream::new(folder, options, streams)?.run(app, batches)?;
            accept(&exported)
        })
    });
    if written.is_err() {
        missing.into_iter().for_each(|created| drop(std::fs::remove_dir(created)));
    }
    Ok(Exported { bytes: written?, ..exported })
}

impl Exported {
    pub(super) fn announce(&self, app: &mut App, folder: &Path, is_redaction_asked_for: bool) {
        app.err.line(format!("Wrote {}: {}, {}", folder.display(), self.rows.join(", "), bytes(self.bytes)));
        if self.unreadable > 0 {
            let rows = count(self.unreadable, "row");
            app.err.note(format!("Some input was not read: findings.parquet has {rows} with the rule `unreadable`."));
        }
        if !self.secrets.is_empty() {
            app.err.line(format!("Redacted {}:", count(self.secrets.values().sum::<u64>(), "value")));
            self.secrets.iter().for_each(|(kind, found)| app.err.line(format!("  {kind}, {}", count(*found, "value"))));
            app.err.note("Read it before you share it. --keep-secrets writes the exact content.");
        } else if is_redaction_asked_for {
            app.err.line("Found nothing to redact.");
        }
    }
}

/// An export that is under way.
struct Stream<'a> {
    folder: &'a Path,
    options: &'a RowOptions,
    writers: Vec<TableWriter<'a>>,
    exported: Exported,
    /// How many errors each file of the current batch has had.
    errors: HashMap<PathBuf, u64>,
}

impl<'a> Stream<'a> {
    fn new(folder: &'a Path, options: &'a RowOptions, streams: Vec<&'a mut (dyn Write + Send + '_)>) -> Result<Self> {
        let writers = options.tables.iter().zip(streams).map(|(table, stream)| TableWriter::new(*table, stream));
        let writers = writers.collect::<Result<_, _>>().doing("write", folder)?;
        Ok(Self { folder, options, writers, exported: Exported::default(), errors: HashMap::new() })
    }

    fn run(mut self, app: &mut App, batches: &mut dyn Iterator<Item = Result<Batch>>) -> Result<Exported> {
        for batch in batches {
            self.add_batch(app, &batch?)?;
        }
        for (table, writer) in self.options.tables.iter().zip(self.writers) {
            let rows = writer.finish().doing("write", self.folder)?;
            self.exported.rows.push(count(rows, table.as_str().trim_end_matches('s')));
        }
        Ok(self.exported)
    }

    fn add_batch(&mut self, app: &mut App, batch: &Batch) -> Result<()> {
        self.errors.clear();
        batch.skipped.iter().try_for_each(|(path, reason)| self.add_unreadable(batch, path, None, reason))?;
        batch.unreadable.iter().try_for_each(|error| self.add_error(app, batch, Path::new(""), error))?;
        let options = self.options;
        let ids = SessionIds::default();
        let mut copies = HashMap::new();
        let meter = Meter::reading("Reading", &batch.sources);
        let read = |source: &Source| {
            let trace = source.read()?;
            Ok((Rows::of_session(source, &trace, &ids, options)?, sessions::flaw_warnings(&trace)))
        };
        parallel::in_order(&batch.sources, sessions::weight, read, |source, read: Result<_, Error>| {
            meter.finished(source);
            match read {
                Ok((mut rows, warnings)) => {
                    let number = *copies.entry(rows.id.clone()).and_modify(|number| *number += 1).or_insert(1);
                    if number > 1 {
                        rows.number_as_copy(number);
                    }
                    warnings.iter().for_each(|warning| sessions::warn(app, &options.with_original_paths(warning)));
                    self.exported.sessions += 1;
                    self.add(rows)
                }
                Err(error) => self.add_error(app, batch, source.path(), &error),
            }
        })
    }

    /// `path` is used if the error names no file.
    fn add_error(&mut self, app: &mut App, batch: &Batch, path: &Path, error: &Error) -> Result<()> {
        let reason = &error.to_string();
        sessions::warn(app, &self.options.with_original_paths(reason));
        let line = if let Error::Invalid { line, .. } = error { Some(*line) } else { None };
        self.add_unreadable(batch, error.path().unwrap_or(path), line, reason)
    }

    fn add_unreadable(&mut self, batch: &Batch, path: &Path, line: Option<u64>, reason: &str) -> Result<()> {
        let number = *self.errors.entry(path.to_owned()).and_modify(|number| *number += 1).or_insert(1);
        self.exported.unreadable += 1;
        let file = UnreadableFile { path, name: batch.name_of(path), number, line, reason };
        self.add(Rows::of_unreadable(&file, self.options))
    }

    fn add(&mut self, mut rows: Rows) -> Result<()> {
        rows.secrets.iter().for_each(|kind| *self.exported.secrets.entry(kind).or_default() += 1);
        Ok(self.writers.iter_mut().try_for_each(|writer| writer.add(&mut rows)).doing("write", self.folder)?)
    }
}
