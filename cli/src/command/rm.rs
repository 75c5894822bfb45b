//! `rollbook rm`

use std::collections::BTreeSet;

use serde_json::json;

use crate::failure::{Failure, Result};
use crate::view::{bytes, count, invocation};
use crate::{App, Status, sessions};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Sessions in the store: ids, their starts, or `last`. Files that they were imported from are not touched
    #[arg(value_name = "SESSION", required = true)]
    sessions: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    // A typo among the names removes nothing.
    let ids = arguments.sessions.iter().map(|name| resolve(app, name)).collect::<Result<BTreeSet<_>>>()?;
    let (mut removed, mut refused, mut freed) = (Vec::new(), Vec::new(), 0);
    for id in ids {
        match app.store.remove(&id) {
            Ok(files) => {
                freed += files.bytes;
                removed.push(id);
            }
            Err(error) => refused.push(Failure::from(error)),
        }
    }
    let fatal = if removed.is_empty() { refused.pop() } else { None };
    refused.iter().for_each(|failure| failure.print(&mut app.err));
    fatal.map_or(Ok(()), Err)?;
    let later = format!("shared content stays until `{} gc`", invocation());
    match app.store.collect(|| false) {
        Ok(Some(blobs)) => freed += blobs.bytes,
        Ok(None) => sessions::warn(app, &format!("another process is adding to the store, so {later}")),
        Err(error) => sessions::warn(app, &format!("{error}; {later}")),
    }
    if arguments.json {
        app.out.json(&json!({"removed": removed, "bytes": freed}));
    } else {
        let what = if let [id] = removed.as_slice() { id.clone() } else { count(removed.len(), "session") };
        app.out.line(format!("Removed {what}, and freed {}", bytes(freed)));
    }
    Ok(refused.is_empty().into())
}

fn resolve(app: &App, name: &str) -> Result<String> {
    app.store.find(name).map(|source| source.id()).map_err(|error| match error {
        rollbook_trace::Error::NoSuchSession { .. } => {
            Failure::new(error).hint(format!("`rm` takes the ids that `{} list` shows, not paths", invocation()))
        }
        error => error.into(),
    })
}
