//! `rollbook export`

use std::path::PathBuf;

use crate::failure::{Failure, Result};
use crate::view::{bytes, count};
use crate::{App, Status, sessions};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    session: sessions::One,
    /// What to write
    #[arg(long, value_enum, default_value_t = Format::Bundle)]
    format: Format,
    /// The file to write
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// The session and all its content in one .rollbook file, which every command reads
    Bundle,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let trace = arguments.session.read(app)?;
    let output = &arguments.output;
    if let Ok(existing) = output.canonicalize() {
        if trace
            .files()
            .into_iter()
            .chain([trace.path()])
            .any(|source| source.canonicalize().is_ok_and(|source| source == existing))
        {
            return Err(
                Failure::new(format!("{} is the session's own file", output.display())).hint("give -o another path")
            );
        }
        if !existing.is_file() {
            return Err(
                Failure::new(format!("{} is not a regular file", output.display())).hint("give -o the name of a file")
            );
        }
    }
    match arguments.format {
        Format::Bundle => trace.export_bundle(output)?,
    }
    let size = output.metadata().map_or(0, |metadata| metadata.len());
    app.err.line(format!("Wrote {}: {}, {}", output.display(), count(trace.records().len(), "event"), bytes(size)));
    Ok(Status::Holds)
}
