//! `rollbook checkout`

use std::path::PathBuf;

use rollbook_report::text::{Line, WARN, bytes, count};
use rollbook_trace::workspace::{Error, Kind, Tree};
use rollbook_trace::{CallId, Seq, Trace};
use serde_json::json;

use super::why::partial_snapshots;
use crate::failure::{Failure, Result};
use crate::view::invocation;
use crate::{App, Status, sessions};

/// How many of the files that were left out are named.
const MAX_NAMED: usize = 10;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    session: sessions::SessionArgument,
    /// The folder to write, which must be empty or missing
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The files as they were at this event; a call id means before that call. By default, at the end
    #[arg(long, value_name = "EVENT")]
    at: Option<String>,
    /// The files as this call left them
    #[arg(long, value_name = "CALL", conflicts_with = "at")]
    after: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let trace = arguments.session.read_and_warn(app)?;
    let at = match (&arguments.at, &arguments.after) {
        (Some(event), _) => trace.locate(event)?.seq,
        (None, Some(call)) => end_of(&trace, call)?,
        (None, None) => trace.session().life.end.unwrap_or_default(),
    };
    let tree = trace.files_at(at)?;
    app.output_guard().check_folder(&arguments.folder)?;
    tree.check_out(&arguments.folder)?;
    let written = || tree.entries().filter(|entry| entry.hash.is_some()).chain(tree.private_entries());
    let files = written().count();
    let size = written().map(|entry| entry.size).sum();
    if arguments.json {
        let left_out = tree.entries().filter(|entry| entry.left_out.is_some()).map(|entry| {
            json!({"path": entry.path.to_string_lossy(), "kind": entry.kind, "size": entry.size, "reason": entry.left_out})
        });
        let private: Vec<_> = tree.private_entries().map(|entry| entry.path.to_string_lossy()).collect();
        let earlier =
            tree.earlier_private_copies().map(|(path, event)| json!({"path": path.to_string_lossy(), "event": event}));
        app.out.json(&json!({
            "folder": arguments.folder.to_string_lossy(), "event": at, "snapshot": tree.taken(), "files": files,
            "bytes": size, "left_out": left_out.collect::<Vec<_>>(), "partial": is_partial(&trace, &tree),
            "snapshot_gaps": trace.snapshot_gaps(), "private": private, "earlier": earlier.collect::<Vec<_>>(),
        }));
        return Ok(Status::Holds);
    }
    let folder = arguments.folder.display();
    app.out.line(format!("Wrote {folder}: {}, {}, as of event {at}", count(files, "file"), bytes(size)));
    print_left_out(app, &trace, &tree);
    print_private_copies(app, &tree);
    let mut running = trace.session().calls.values().filter(|call| {
        call.start.is_some_and(|(start, _)| start <= at) && call.life.end.is_none_or(|end| end > at.next())
    });
    if let Some(call) = running.next() {
        sessions::warn(app, &format!("{} had not ended by then, so some of its changes may be missing", call.call_id));
    }
    Ok(Status::Holds)
}

fn end_of(trace: &Trace, call: &str) -> Result<Seq> {
    let calls = &trace.session().calls;
    let Some(found) = calls.get(&CallId(trace.locate(call)?.seq)) else {
        return Err(Failure::new(format!("`{call}` is not a call")).hint("give a call id, or use --at for any event"));
    };
    // A process may outlive the call that started it.
    let last = found.exit_seen_by.and_then(|poll| calls.get(&poll)).unwrap_or(found);
    let no_end = || Failure::new(format!("{call} has no recorded end")).hint("--at gives the files before it");
    last.life.end.ok_or_else(no_end)
}

fn is_partial(trace: &Trace, tree: &Tree<'_>) -> bool {
    trace.snapshots().any(|(record, snapshot)| record.seq == tree.taken() && snapshot.partial)
}

fn left_out(what: impl AsRef<str>) -> Line {
    Line::styled(WARN, "left out: ").text(what)
}

/// Lists the files that a checkout of `tree` lacks.
fn print_left_out(app: &mut App, trace: &Trace, tree: &Tree<'_>) {
    let all: Vec<_> = tree.entries().filter_map(|entry| Some((entry, entry.left_out?))).collect();
    for (entry, reason) in all.iter().take(MAX_NAMED) {
        let path = entry.path.display();
        let why = reason.describe();
        app.err.line(left_out(match entry.kind {
            Kind::Folder => format!("{path}/: {why}"),
            Kind::Special => format!("{path}: a pipe, socket or device"),
            _ => format!("{path} ({}): {why}", bytes(entry.size)),
        }));
    }
    if all.len() > MAX_NAMED {
        app.err.line(left_out(format!("{} more; `checkout --json` lists them", all.len() - MAX_NAMED)));
    }
    if is_partial(trace, tree) {
        sessions::warn(app, "the checkout is partial: the working folder had more files than its snapshots cover");
    } else {
        trace.snapshot_gaps().into_iter().for_each(|gap| sessions::warn(app, &partial_snapshots(gap)));
    }
}

/// Says which files came from private copies, and at which events earlier copies can be checked out.
fn print_private_copies(app: &mut App, tree: &Tree<'_>) {
    if let Some(first) = tree.private_entries().next() {
        let files = count(tree.private_entries().count(), "file");
        app.out.line(format!("From private copies, which no export holds: {files}, such as {}", first.path.display()));
    }
    if tree.entries().any(|entry| entry.path.ends_with(".gitignore")) {
        app.err.line(left_out("ignored files, unless the session went on to change them"));
    }
    let earlier: Vec<_> = tree.earlier_private_copies().collect();
    for (path, event) in earlier.iter().take(MAX_NAMED) {
        app.out.line(format!("{} had been changed or deleted; `--at {event}` gives it as it was", path.display()));
    }
    if earlier.len() > MAX_NAMED {
        app.out.line(format!("So had {} more; `checkout --json` lists them", earlier.len() - MAX_NAMED));
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let failure = Self::new(&error);
        match error {
            Error::Trace(error) => error.into(),
            Error::NotRecorded(_) => {
                failure.hint("only Rollbook's own runs have snapshots, unless `snapshots.enabled` is false")
            }
            Error::NotExported { .. } => {
                let command = format!("{} export SESSION --with-files -o FILE", invocation());
                failure.hint(format!("where the session was recorded, run `{command}`"))
            }
            Error::Malformed(_) => {
                failure.hint("nothing was written. Rollbook did not record this, or it was edited since")
            }
            Error::NotEmpty { .. } => failure.hint("give a new or empty folder; nothing is ever overwritten"),
            _ => failure,
        }
    }
}
