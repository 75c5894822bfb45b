//! `rollbook why`

use std::collections::BTreeSet;
use std::path::Path;

use rollbook_report::text::objects::{label, place};
use rollbook_report::text::{BOLD, DIM, Line, PLAIN, WARN, count};
use rollbook_trace::event::Change;
use rollbook_trace::workspace::{Changed, SnapshotGap};
use rollbook_trace::{Node, OwnerGraph, Trace};
use serde_json::{Value, json};

use super::graph::node_json;
use crate::failure::{Failure, Result};
use crate::view::Out;
use crate::{App, Status, sessions};

/// How many changed files an error lists.
const MAX_LISTED: usize = 20;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    session: sessions::SessionArgument,
    /// An event (a number, an id, a call id, request:N or line:N), or a file that changed
    #[arg(value_name = "EVENT|FILE")]
    target: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let trace = arguments.session.read_and_warn(app)?;
    let owners = Owners { trace: &trace, graph: OwnerGraph::of(trace.session()) };
    let target = &arguments.target;
    let out = &mut app.out;
    let error = match trace.locate(target) {
        Ok(record) => {
            let start = Node::of(record, trace.session());
            if arguments.json {
                out.json(&json!({"target": target, "chains": [owners.json(&start)]}));
            } else {
                let id = trace.short_id(record).map(|id| format!(", id {id}")).unwrap_or_default();
                out.line(Line::styled(BOLD, format!("{} ({}{id})", record.event.kind(), place(&trace, record.seq))));
                out.blank();
                owners.print(out, &start);
            }
            return Ok(Status::Holds);
        }
        Err(error) => error,
    };
    let all = trace.file_changes();
    let files: BTreeSet<_> = all.iter().map(|changed| changed.path.as_str()).collect();
    let path = file_named(&trace, &files, target).ok_or_else(|| unknown_target(&trace, error, &files, target))?;
    let changes: Vec<_> = all.iter().filter(|changed| changed.path == path).collect();
    let gaps = trace.snapshot_gaps();
    if arguments.json {
        let calls = changes.iter().flat_map(|changed| &changed.calls);
        let chains: Vec<_> = calls.map(|call| owners.json(&Node::Call(*call))).collect();
        let changes = changes.iter().map(|it| {
            json!({
                "change": it.change, "hash": it.hash, "event": it.event, "calls": it.calls,
                "pinned": it.call().is_some(), "outside": it.outside, "ignored": it.ignored,
            })
        });
        out.json(&json!({
            "target": target, "path": path, "changes": changes.collect::<Vec<_>>(), "chains": chains,
            "partial": !gaps.is_empty(), "snapshot_gaps": gaps,
        }));
    } else {
        owners.print_history(out, path, &changes);
        gaps.into_iter().for_each(|gap| sessions::warn(app, &partial_snapshots(gap)));
    }
    Ok(Status::Holds)
}

/// Says that a list of changes may be incomplete, and why.
pub(super) fn partial_snapshots(gap: SnapshotGap) -> String {
    format!("the snapshots are partial, so a change may be missing: {}", gap.describe())
}

struct Owners<'a> {
    trace: &'a Trace,
    graph: OwnerGraph,
}

impl Owners<'_> {
    fn chain<'a>(&'a self, start: &'a Node) -> impl Iterator<Item = &'a Node> {
        std::iter::once(start).chain(self.graph.owners(start))
    }

    fn json(&self, start: &Node) -> Vec<Value> {
        self.chain(start).map(|node| node_json(self.trace, &self.graph, node)).collect()
    }

    fn print(&self, out: &mut Out, start: &Node) {
        let rows = self.chain(start).enumerate().map(|(depth, node)| {
            let label = label(self.trace, node);
            let arrow = Line::styled(DIM, if depth == 0 { "" } else { "← " });
            let step = arrow.then(Line::from(label.title).fitted(70)).text("  ").then(label.detail);
            vec![Line::styled(DIM, node.seq().map(|seq| place(self.trace, seq)).unwrap_or_default()), step]
        });
        out.table(rows.collect(), &[0]);
    }

    fn print_history(&self, out: &mut Out, path: &str, changes: &[&Changed]) {
        let how = match changes.iter().map(|changed| changed.call()).collect::<Option<BTreeSet<_>>>() {
            Some(calls) => format!("by {}", count(calls.len(), "call")),
            None => count(changes.len(), "time"),
        };
        out.line(Line::styled(BOLD, format!("{path} was changed {how}")));
        for changed in changes {
            out.blank();
            out.line(Line::styled(if changed.call().is_some() { PLAIN } else { WARN }, self.change_heading(changed)));
            for (index, call) in changed.calls.iter().enumerate() {
                if index > 0 {
                    out.line(Line::styled(WARN, "or by:"));
                }
                self.print(out, &Node::Call(*call));
            }
        }
    }

    fn change_heading(&self, changed: &Changed) -> String {
        let done = match changed.change {
            Change::Add => "Added",
            Change::Delete => "Deleted",
            _ => "Updated",
        };
        let seen = place(self.trace, changed.event);
        match (changed.calls.len(), changed.outside) {
            (0, _) => {
                format!("{done} while no call could write (seen at {seen}): by a person, a hook or another program")
            }
            (_, true) => format!("{done} while the session was not running (seen at {seen}), or before that by:"),
            (1, false) => format!("{done} by:"),
            (calls, false) => {
                format!("{done} while {calls} calls were running, so it cannot be pinned on one. Either by:")
            }
        }
    }
}

/// The changed file that `target` names: by its relative or absolute path, or by an ending that no other file has.
fn file_named<'a>(trace: &Trace, files: &BTreeSet<&'a str>, target: &str) -> Option<&'a str> {
    let cwd = Path::new(trace.session().root().and_then(|root| root.settings.cwd.as_deref()).unwrap_or_default());
    let exact = files.iter().find(|path| cwd.join(path) == cwd.join(target));
    let mut endings = files.iter().filter(|path| Path::new(path).ends_with(target));
    exact.or_else(|| endings.next().filter(|_| endings.next().is_none())).copied()
}

fn unknown_target(trace: &Trace, error: rollbook_trace::Error, files: &BTreeSet<&str>, target: &str) -> Failure {
    let has_snapshots = trace.snapshots().next().is_some();
    let gaps = trace.snapshot_gaps();
    if files.is_empty() && gaps.is_empty() && !(has_snapshots && target.contains(['.', '/'])) {
        return error.into();
    }
    let mut listed: Vec<_> = files.iter().collect();
    listed.sort_by_key(|path| !Path::new(path).ends_with(target));
    let more = (listed.len() > MAX_LISTED).then(|| format!("and {} more", listed.len() - MAX_LISTED));
    let known = listed.into_iter().take(MAX_LISTED).map(|path| format!("changed: {path}")).chain(more);
    let known = known.chain(gaps.into_iter().map(partial_snapshots));
    let advice = if files.is_empty() { "no file was seen to change" } else { "give an event or one of these files" };
    let unseen = match has_snapshots {
        true => "What a command does to build output, or outside the working folder, is not recorded",
        false => "What a shell command changed is not recorded",
    };
    Failure::from(error).details(known).hint(format!("{advice}. {unseen}"))
}
