//! The formats of outputs, and how a file of each is known by its first bytes.

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

/// How much of a file is read to tell its format.
const START_BYTES: u64 = 4096;

/// What an output holds. It may replace only an earlier output of the same format.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutputFormat {
    /// A session and its content in one file.
    Bundle,
    /// A copy of another agent's file.
    Original,
    /// Flat JSON Lines.
    Jsonl,
    /// A YAML recording.
    Yaml,
    /// An ATIF trajectory.
    Atif,
    /// The viewer as a page.
    Html,
    /// OpenTelemetry spans.
    Otlp,
    /// One table of a Parquet export.
    Parquet,
    /// A session that was shrunk, in the format of its source.
    Shrunk,
    /// The JUnit XML of a check.
    Junit,
    /// The report of a client's run against a recording.
    Report,
    /// The last message of a turn.
    Answer,
    /// Rollbook's debug log.
    DebugLog,
}

impl OutputFormat {
    /// How the `created_by` of a Parquet table begins, by which it is known as an earlier output.
    pub const PARQUET_WRITER: &str = "rollbook-tables version ";

    /// The format of a recording that is written to `path`: YAML if it is named so, and else a bundle.
    pub fn of_recording(path: &Path) -> Self {
        if path.extension().is_some_and(|it| it == "yaml" || it == "yml") { Self::Yaml } else { Self::Bundle }
    }

    /// Its name in a mark, and its description in a message. Marks are stored, so a name must not change.
    pub(super) fn name_and_description(self) -> (&'static str, &'static str) {
        match self {
            Self::Bundle => ("bundle", "a bundle"),
            Self::Original => ("original", "an exported original"),
            Self::Jsonl => ("jsonl", "a JSON Lines export"),
            Self::Yaml => ("yaml", "a YAML recording"),
            Self::Atif => ("atif", "an ATIF export"),
            Self::Html => ("html", "a page"),
            Self::Otlp => ("otlp", "an OTLP export"),
            Self::Parquet => ("parquet", "a Parquet table"),
            Self::Shrunk => ("shrunk", "a shrunk session"),
            Self::Junit => ("junit", "a JUnit report"),
            Self::Report => ("report", "a replay's report"),
            Self::Answer => ("answer", "an answer"),
            Self::DebugLog => ("debug-log", "a debug log"),
        }
    }

    /// Programs ask for these formats in a temporary file that they hold open, and read the result through that handle.
    pub(super) fn fills_empty_file(self) -> bool {
        matches!(self, Self::Junit | Self::Report | Self::Answer)
    }

    /// Whether the file's content shows that Rollbook wrote it in this format. Unlike a mark, the content survives a
    /// copy or a git checkout.
    pub(super) fn recognises(self, path: &Path) -> bool {
        let mut start = Vec::new();
        if std::fs::File::open(path).and_then(|file| file.take(START_BYTES).read_to_end(&mut start)).is_err() {
            return false;
        }
        let text = String::from_utf8_lossy(&start);
        match self {
            Self::Bundle => rollbook_core::log::is_bundle(&start),
            // A program that writes this format itself does not number its lines.
            Self::Jsonl => text.starts_with(r#"{"type":"session_started","seq":1,"#),
            Self::Yaml => rollbook_sources::yaml::is_recording(&start),
            Self::Html => text.starts_with("<!doctype html>") && text.contains(PAGE_HEAD),
            Self::Otlp => text.starts_with('\n') && text.contains("\x0cservice.name") && text.contains("\x08rollbook"),
            Self::Junit => text.starts_with("<?xml") && text.contains(r#"<testsuites name="rollbook check""#),
            Self::Parquet => start.starts_with(b"PAR1") && names_rollbook_as_writer(path).unwrap_or(false),
            Self::Report => is_report(&text),
            Self::DebugLog => is_debug_log(&text),
            // These look the same whoever wrote them.
            Self::Original | Self::Atif | Self::Shrunk | Self::Answer => false,
        }
    }
}

const PAGE_HEAD: &str = "<title>Rollbook</title>\n<link rel=\"icon\" href=\"data:,\">";

/// A Parquet file names the program that wrote it near its end.
fn names_rollbook_as_writer(path: &Path) -> std::io::Result<bool> {
    let mut file = std::fs::File::open(path)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(START_BYTES)))?;
    let mut end = Vec::new();
    file.take(START_BYTES).read_to_end(&mut end)?;
    Ok(memchr::memmem::find(&end, OutputFormat::PARQUET_WRITER.as_bytes()).is_some())
}

fn is_report(text: &str) -> bool {
    let rest = text.strip_prefix(r#"{"ok":true,"#).or_else(|| text.strip_prefix(r#"{"ok":false,"#));
    rest.is_some_and(|rest| rest.starts_with(r#""requests":"#) && rest.contains(r#","divergence":"#))
}

/// Each line is a time, a level, and then the module that wrote it.
fn is_debug_log(text: &str) -> bool {
    let line = text.lines().next().unwrap_or_default();
    let mut words = line.split_whitespace();
    let has_time = words.next().is_some_and(|time| time.parse::<jiff::Timestamp>().is_ok());
    let has_level = words.next().is_some_and(|level| level.parse::<tracing::Level>().is_ok());
    has_time && has_level && words.any(|word| word.starts_with("rollbook") && word.ends_with(':'))
}
