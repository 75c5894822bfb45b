//! `rollbook why`

use std::path::Path;

use rollbook_trace::{Node, OwnerGraph, Relation, Trace};
use serde_json::json;

use super::graph::described;
use crate::failure::{Failure, Result};
use crate::view::objects::{label, place};
use crate::view::{BOLD, DIM, Line, count};
use crate::{App, Status, sessions};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    session: sessions::One,
    /// An event (a number, an id, a call id, request:N or line:N), or a file that a patch changed
    #[arg(value_name = "EVENT|FILE")]
    target: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let trace = arguments.session.read(app)?;
    sessions::warn_of_flaws(app, &trace);
    let graph = OwnerGraph::of(trace.session());
    let files: Vec<_> =
        graph.nodes().filter_map(|node| if let Node::File(path) = node { Some(path) } else { None }).collect();
    let (heading, starts) = match (trace.locate(&arguments.target), file_named(&trace, &files, &arguments.target)) {
        (Ok(record), _) => {
            let id = trace.short_id(record).map(|id| format!(", id {id}")).unwrap_or_default();
            (
                format!("{} ({}{id})", record.event.kind(), place(&trace, record.seq)),
                vec![Node::of(record, trace.session())],
            )
        }
        (_, Some(path)) => {
            let calls: Vec<_> =
                graph.sources(&Node::File(path.clone()), Relation::Changed).into_iter().cloned().collect();
            (format!("{path} was changed by {}", count(calls.len(), "call")), calls)
        }
        (Err(error), None) if files.is_empty() => return Err(error.into()),
        (Err(error), None) => {
            let known = files.iter().take(20).map(|path| format!("changed: {path}"));
            return Err(Failure::from(error)
                .details(known)
                .hint("give an event or one of these files. What a shell command changed is not recorded"));
        }
    };
    let chains = starts.iter().map(|start| std::iter::once(start).chain(graph.owners(start)).collect::<Vec<_>>());
    if arguments.json {
        let chains: Vec<Vec<_>> =
            chains.map(|chain| chain.into_iter().map(|node| described(&trace, &graph, node)).collect()).collect();
        app.out.json(&json!({"target": arguments.target, "chains": chains}));
        return Ok(Status::Holds);
    }
    app.out.line(Line::styled(BOLD, heading));
    for chain in chains {
        app.out.blank();
        let rows = chain.into_iter().enumerate().map(|(depth, node)| {
            let label = label(&trace, node);
            let step = Line::styled(DIM, if depth == 0 { "" } else { "← " })
                .then(Line::from(label.title).fitted(70))
                .text("  ")
                .then(label.detail);
            vec![Line::styled(DIM, node.seq().map(|seq| place(&trace, seq)).unwrap_or_default()), step]
        });
        app.out.table(rows.collect(), &[0]);
    }
    Ok(Status::Holds)
}

/// The changed file that `target` names: by its path, relative or absolute, or by an ending that only it has.
fn file_named<'a>(trace: &Trace, files: &[&'a String], target: &str) -> Option<&'a String> {
    let cwd = Path::new(trace.session().root().and_then(|root| root.settings.cwd.as_deref()).unwrap_or_default());
    let exact = files.iter().find(|path| cwd.join(path) == cwd.join(target));
    let mut endings = files.iter().filter(|path| Path::new(path).ends_with(target));
    exact.or_else(|| endings.next().filter(|_| endings.next().is_none())).copied()
}
