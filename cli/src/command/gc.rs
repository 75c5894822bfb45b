//! `rollbook gc`

use rollbook_report::text::{bytes, count};
use rollbook_trace::Error;

use crate::failure::{Failure, Result};
use crate::view::invocation;
use crate::{App, Status};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let wait = || {
        app.err.line("Waiting for another process that is adding to the store");
        true
    };
    let freed = app.store.collect(wait).map_err(|error| match error {
        Error::Damaged { .. } | Error::NewerFormat { .. } | Error::Io { action: "read", .. } => Failure::new(error)
            .details(["It may name any of the shared content, so nothing was deleted.".into()])
            .hint(format!("make it readable, or give it up with `{} rm ID`", invocation())),
        error => error.into(),
    })?;
    let freed = freed.unwrap_or_default();
    if arguments.json {
        app.out.json(&freed);
    } else if freed.files == 0 {
        app.out.line("Nothing to free");
    } else {
        app.out.line(format!("Freed {} in {}", bytes(freed.bytes), count(freed.files, "file")));
    }
    Ok(Status::Holds)
}
