//! `rollbook rm`

use std::collections::BTreeSet;

use rollbook_report::text::{bytes, count};
use rollbook_trace::RemovedFolder;
use serde_json::json;

use crate::failure::{Failure, Result};
use crate::view::invocation;
use crate::{App, Status, sessions};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Sessions in the store: ids, their starts, or `last`. Their temporary pages and checkouts go too, and files that
    /// they were imported from stay
    #[arg(value_name = "SESSION", required = true)]
    sessions: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    // A typo among the names removes nothing.
    let ids = arguments.sessions.iter().map(|name| resolve(app, name)).collect::<Result<BTreeSet<_>>>()?;
    let mut removed = Vec::new();
    let mut refused = Vec::new();
    let mut freed = 0;
    for id in ids {
        match app.store.remove(&id) {
            Ok(files) => {
                freed += files.bytes;
                removed.push(id);
            }
            Err(error) => refused.push(Failure::from(error)),
        }
    }
    let all_removed = refused.is_empty();
    Failure::print_or_fail(refused, !removed.is_empty(), &mut app.err)?;
    let later = format!("shared content stays until `{} gc`", invocation());
    match app.store.collect(|| false) {
        Ok(Some(blobs)) => freed += blobs.bytes,
        Ok(None) => sessions::warn(app, &format!("another process is adding to the store, so {later}")),
        Err(error) => sessions::warn(app, &format!("{error}; {later}")),
    }
    let (folders, all_deleted) = remove_temporary_folders(app);
    freed += folders.iter().map(|folder| folder.bytes).sum::<u64>();
    if arguments.json {
        let folders: Vec<_> = folders.iter().map(folder_json).collect();
        app.out.json(&json!({"removed": removed, "bytes": freed, "temporary": folders}));
    } else {
        folders.iter().for_each(|folder| app.out.line(describe(folder)));
        let what = if let [id] = removed.as_slice() { id.clone() } else { count(removed.len(), "session") };
        app.out.line(format!("Removed {what}, and freed {}", bytes(freed)));
    }
    Ok((all_removed && all_deleted).into())
}

/// Deletes the pages and checkouts of removed sessions. Also returns whether every deletion succeeded.
fn remove_temporary_folders(app: &mut App) -> (Vec<RemovedFolder>, bool) {
    let mut folders = Vec::new();
    let mut all_deleted = true;
    for result in app.store.remove_temporary_folders() {
        match result {
            Ok(folder) => folders.push(folder),
            Err(error) => {
                let failure = Failure::new(error).hint("it holds content of a removed session; delete it by hand");
                failure.print(&mut app.err);
                all_deleted = false;
            }
        }
    }
    (folders, all_deleted)
}

fn describe(folder: &RemovedFolder) -> String {
    let path = folder.path.display();
    match &folder.kept_for {
        Some(id) => format!("Kept the temporary folder {path}, because session {id} works in it"),
        None => format!("Removed the temporary folder {path}, with {}", count(folder.files, "file")),
    }
}

fn folder_json(folder: &RemovedFolder) -> serde_json::Value {
    let path = folder.path.to_string_lossy();
    json!({"path": path, "files": folder.files, "bytes": folder.bytes, "kept_for": folder.kept_for})
}

fn resolve(app: &App, name: &str) -> Result<String> {
    app.store.find(name).map(|source| source.id()).map_err(|error| match error {
        rollbook_trace::Error::NoSuchSession { .. } => {
            Failure::new(error).hint(format!("`rm` takes the ids that `{} list` shows, not paths", invocation()))
        }
        error => error.into(),
    })
}
