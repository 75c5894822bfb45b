//! `rollbook graph`

use std::collections::HashMap;

use rollbook_core::os::path_in_json;
use rollbook_report::text::objects::label;
use rollbook_report::text::{DIM, Line};
use rollbook_trace::{Node, OwnerGraph, Relation, Trace};
use serde_json::{Value, json};

use crate::failure::Result;
use crate::view::Out;
use crate::{App, Status, sessions};

/// How wide a title may be: in a tree it leaves room for the outcome, and in a drawing it keeps boxes small.
const TITLE_WIDTH: usize = 60;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    session: sessions::SessionArgument,
    /// How to print it
    #[arg(long, value_enum, default_value_t = Format::Tree)]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Tree,
    Dot,
    Mermaid,
    Json,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let trace = arguments.session.read_and_warn(app)?;
    let graph = OwnerGraph::of(trace.session()).with_snapshots(&trace);
    match if arguments.json { Format::Json } else { arguments.format } {
        Format::Tree => tree(&mut app.out, &trace, &graph),
        Format::Dot => draw(&mut app.out, &trace, &graph, &DOT),
        Format::Mermaid => draw(&mut app.out, &trace, &graph, &MERMAID),
        Format::Json => {
            let nodes: Vec<_> = graph.nodes().map(|node| node_json(&trace, &graph, node)).collect();
            let edge = |(from, relation, to)| json!({"from": node_id(from), "relation": relation, "to": node_id(to)});
            let edges: Vec<_> = graph.edges().map(edge).collect();
            app.out.json(&json!({"nodes": nodes, "edges": edges}));
        }
    }
    Ok(Status::Holds)
}

/// A node's id in JSON.
fn node_id(node: &Node) -> String {
    match (node, node.seq()) {
        (Node::File(path), _) => format!("file:{path}"),
        (_, Some(seq)) => format!("event:{seq}"),
        (_, None) => "session".into(),
    }
}

pub(super) fn node_json(trace: &Trace, graph: &OwnerGraph, node: &Node) -> Value {
    let label = label(trace, node);
    let place = node.seq().and_then(|seq| trace.record(seq)?.place);
    let file = place.and_then(|place| Some(path_in_json(trace.files().get(place.file as usize)?)));
    let mut value = json!({
        "id": node_id(node), "kind": label.kind, "title": label.title, "status": label.status,
        "owner": graph.owner(node).map(node_id), "event": node.seq(), "file": file, "line": place.map(|it| it.line),
    });
    if let Node::Call(id) = node
        && let Some(call) = trace.session().calls.get(id)
    {
        let files = call.result.as_ref().map_or(&[][..], |result| &result.files);
        value["call_id"] = json!(call.call_id);
        value["tool"] = json!(call.name);
        value["files"] = json!(files);
        value["owner_inferred"] = json!(call.inferred);
    }
    value
}

fn tree(out: &mut Out, trace: &Trace, graph: &OwnerGraph) {
    // A node that has lost its owner is printed as another root, so that damage hides nothing.
    let roots = graph.nodes().filter(|node| !matches!(node, Node::File(_)) && graph.owner(node).is_none());
    let mut stack: Vec<_> = roots.map(|node| (node, String::new(), "")).collect();
    stack.reverse();
    while let Some((node, indent, branch)) = stack.pop() {
        let label = label(trace, node);
        let title = if let Node::File(path) = node { format!("changed {path}") } else { label.title };
        let title = Line::from(title).fitted(TITLE_WIDTH);
        out.fitted(Line::styled(DIM, format!("{indent}{branch}")).then(title).text("  ").then(label.detail));
        let below = format!("{indent}{}", branch.replace("├─", "│ ").replace("└─", "  "));
        let children = [Relation::Owns, Relation::Changed].map(|relation| graph.targets(node, relation)).concat();
        for (from_end, child) in children.into_iter().rev().enumerate() {
            stack.push((child, below.clone(), if from_end == 0 { "└─ " } else { "├─ " }));
        }
    }
}

/// A language for drawing graphs. Titles are users' text, so each has its own escaping.
struct Language {
    opening: &'static [&'static str],
    closing: &'static [&'static str],
    node: fn(usize, &str) -> String,
    edge: fn(usize, Option<Relation>, usize) -> String,
}

const DOT: Language = Language {
    opening: &["digraph session {", "  rankdir=LR; node [shape=box];"],
    closing: &["}"],
    node: |id, title| {
        format!("  n{id} [label=\"{}\"];", title.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;"))
    },
    edge: |from, relation, to| match relation {
        None => format!("  n{from} -> n{to};"),
        Some(relation) => {
            let constraint = relation == Relation::Changed;
            format!("  n{from} -> n{to} [style=dashed, label=\"{relation}\", constraint={constraint}];")
        }
    },
};

const MERMAID: Language = Language {
    opening: &["flowchart LR"],
    closing: &[],
    node: |id, title| {
        let needs_escape = |c: char| c.is_ascii_punctuation() && !".,:_-/()".contains(c);
        let escape = |c: char| if needs_escape(c) { format!("#{};", u32::from(c)) } else { c.to_string() };
        format!("  n{id}[\"{}\"]", title.chars().map(escape).collect::<String>())
    },
    edge: |from, relation, to| match relation {
        None => format!("  n{from} --> n{to}"),
        Some(relation) => format!("  n{from} -.->|{relation}| n{to}"),
    },
};

fn draw(out: &mut Out, trace: &Trace, graph: &OwnerGraph, language: &Language) {
    language.opening.iter().for_each(|line| out.line(line));
    let ids: HashMap<_, _> = graph.nodes().zip(0..).collect();
    for node in graph.nodes() {
        let label = label(trace, node);
        let status = label.status.map(|status| format!(" ({status})")).unwrap_or_default();
        let title = Line::from(label.title).fitted(TITLE_WIDTH).text(status);
        out.line((language.node)(ids[node], &title.render(false)));
    }
    for (from, relation, to) in graph.edges() {
        out.line((language.edge)(ids[from], Some(relation).filter(|relation| *relation != Relation::Owns), ids[to]));
    }
    language.closing.iter().for_each(|line| out.line(line));
}
