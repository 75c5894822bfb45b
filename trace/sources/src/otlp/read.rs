//! Deriving the events of a session from its tree of spans.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rollbook_core::builder::SessionStart;
use rollbook_core::error::Result;
use rollbook_core::event::{Gap, Place};
use rollbook_core::json::{self, Object, Raw, quote};
use rollbook_core::{FlawKind, Timestamp};

use super::model::{self, ModelSpans};
use super::span::{Attributes, Event, Span, ids};
use super::walk::{self, Record};
use super::{NAME, tool};
use crate::conversation::{self, Ending, Request, ToolRun};
use crate::dataset::{Document, Splitter};
use crate::derived::{At, Derived};
use crate::file::SourceFile;
use crate::task::{Task, names_a_score};
use crate::transcript;

/// What tracers put before the names of a user's own attributes.
const METADATA_PREFIXES: [&str; 4] =
    ["traceloop.association.properties.", "ai.telemetry.metadata.", "langsmith.metadata.", "metadata."];

const EVALUATION_SCORE: &str = "gen_ai.evaluation.score.value";

pub(super) fn read(id: &str, files: &[Arc<SourceFile>], out: &mut Derived) -> Result<()> {
    let Some(file) = files.first() else { return Ok(()) };
    let document = Document::load(file)?;
    let tree = Tree::new(&document, out);
    let mut unseen = Vec::new();
    let (requests, runs) = tree.requests_and_runs(&mut unseen);
    let start = tree.nodes.first().map(Node::start).unwrap_or_default();
    let threads = conversation::threads(start, requests, runs);
    let mut gaps = conversation::gaps(&threads);
    gaps.append(&mut unseen);
    out.task = tree.task().if_any();
    transcript::write_events(SessionStart::new(id, NAME, gaps), threads, out);
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Request,
    Run,
    Other,
}

struct Node<'a> {
    span: Span<'a>,
    line: u64,
    kind: Kind,
    /// What is around it, as indexes of nodes. A request is looked for only up to the innermost run.
    run: Option<usize>,
    request: Option<usize>,
    agent: Option<String>,
}

impl Node<'_> {
    fn at(&self, time_ns: u64) -> At {
        At { place: Place::new(0, self.line), time: (time_ns > 0).then_some(Timestamp((time_ns / 1_000_000) as i64)) }
    }

    fn start(&self) -> At {
        self.at(self.span.start_ns)
    }

    fn end(&self) -> At {
        self.at(self.span.end_ns)
    }
}

struct Tree<'a> {
    /// In the order of their starts.
    nodes: Vec<Node<'a>>,
    /// The JSON of the first resource.
    resource: String,
}

impl<'a> Tree<'a> {
    fn new(document: &'a Document<'_>, out: &mut Derived) -> Self {
        let mut tree = Self { nodes: Vec::new(), resource: String::new() };
        let mut logs = HashMap::<_, Vec<Event<'a>>>::new();
        // An exporter that retries may write a record twice.
        let mut seen_spans = HashSet::new();
        let mut seen_logs = HashSet::new();
        let mut add = |Record { piece, is_log, origin, .. }: Record<'_>| {
            let text =
                document.text.get(piece.offset as usize..(piece.offset + piece.len) as usize).unwrap_or_default();
            let record = Object::parse(text.as_bytes()).ok_or("is not a valid JSON object")?;
            if is_log {
                if let Some(span) = ids(&record).filter(|_| seen_logs.insert(text)) {
                    logs.entry(span).or_default().push(Event::of(&record));
                }
            } else if let span = Span::of(&record)?
                && seen_spans.insert((span.trace.clone(), span.id.clone()))
            {
                if tree.nodes.is_empty() {
                    tree.resource.clone_from(&origin[0]);
                }
                let kind = if tool::is_run(&span) {
                    Kind::Run
                } else if model::is_request(&span) {
                    Kind::Request
                } else {
                    Kind::Other
                };
                tree.nodes.push(Node { span, line: piece.line, kind, run: None, request: None, agent: None });
            }
            Ok(())
        };
        let mut fault = |line, reason| out.flaw(FlawKind::Damage, Place::new(0, line), reason);
        walk::records(&mut Splitter::new(document.text.as_bytes()), &mut add, &mut fault);
        for Node { span, .. } in &mut tree.nodes {
            let mut events = logs.remove(&(span.trace.clone(), span.id.clone())).unwrap_or_default();
            events.sort_by_key(|event| event.time_ns);
            span.events.append(&mut events);
        }
        // The order must not depend on that of the file. With a coarse clock, a request comes before the run that it asks for.
        let order = |node: &Node<'_>| (node.span.start_ns, node.kind == Kind::Run, node.span.end_ns);
        tree.nodes.sort_by(|a, b| order(a).cmp(&order(b)).then_with(|| a.span.id.cmp(&b.span.id)));
        tree.pass_down();
        tree
    }

    /// Tells each node what is around it. Nodes in a cycle of parents are never reached, and count as roots.
    fn pass_down(&mut self) {
        let by_id: HashMap<_, _> =
            self.nodes.iter().zip(0_usize..).map(|(it, at)| ((&it.span.trace, &it.span.id), at)).collect();
        let mut children = vec![Vec::new(); self.nodes.len()];
        let mut waiting = Vec::new();
        for (at, Node { span, .. }) in self.nodes.iter().enumerate() {
            match span.parent.as_ref().and_then(|parent| by_id.get(&(&span.trace, parent))) {
                Some(parent) => children[*parent].push(at),
                None => waiting.push(at),
            }
        }
        while let Some(at) = waiting.pop() {
            let node = &mut self.nodes[at];
            node.agent = node.span.attributes.text(&["gen_ai.agent.name", "agent.name"]).or(node.agent.take());
            let agent = node.agent.clone();
            let (run, request) = match node.kind {
                Kind::Run => (Some(at), None),
                Kind::Request => (node.run, Some(at)),
                Kind::Other => (node.run, node.request),
            };
            for &child in &children[at] {
                let node = &mut self.nodes[child];
                node.run = run;
                node.request = request;
                node.agent.clone_from(&agent);
                waiting.push(child);
            }
        }
    }

    /// `gaps` gains what the spans turn out to lack.
    fn requests_and_runs(&self, gaps: &mut Vec<Gap>) -> (Vec<Request>, Vec<ToolRun>) {
        let of_kind = |kind| self.nodes.iter().enumerate().filter(move |(_, node)| node.kind == kind);
        let run_numbers: HashMap<_, _> =
            of_kind(Kind::Run).zip(0_usize..).map(|((at, _), number)| (at, number)).collect();
        // A framework's span of a request may have the spans of its client's attempts in it. Only those count.
        let last_inner: HashMap<_, _> =
            of_kind(Kind::Request).filter_map(|(at, node)| Some((node.request?, at))).collect();
        let mut requests = Vec::new();
        let mut runs = Vec::new();
        let mut last_of_trace = HashMap::new();
        let mut lacks_output = false;
        for (at, node) in self.nodes.iter().enumerate() {
            let within = node.run.and_then(|run| run_numbers.get(&run).copied());
            if node.kind == Kind::Run {
                let arguments = tool::arguments(&node.span);
                let output = tool::output(&node.span);
                runs.push(ToolRun {
                    end: Some(node.end()),
                    after: requests.len(),
                    within,
                    arguments,
                    output,
                    permission: None,
                });
            } else if node.kind == Kind::Request && !last_inner.contains_key(&at) {
                let outer = |at: &usize| self.nodes[*at].request.filter(|outer| last_inner.get(outer) == Some(at));
                let spans = std::iter::successors(Some(at), outer).map(|at| &self.nodes[at].span).collect();
                let (request, is_recorded) = ModelSpans(spans).request(node.start(), node.end());
                lacks_output |= !is_recorded;
                last_of_trace.extend(within.is_none().then_some((&node.span.trace, requests.len())));
                requests.push(Request { within, agent: node.agent.clone(), ..request });
            }
        }
        for root in self.nodes.iter().filter(|node| node.span.parent.is_none() && node.kind == Kind::Other) {
            if let Some(last) = last_of_trace.get(&root.span.trace) {
                let error = root.span.error().map(|error| conversation::failure(&error));
                requests[*last].ending = Some(Ending { at: root.end(), error });
            }
        }
        gaps.extend(lacks_output.then_some(Gap::SilentSteps));
        let has_prompts = requests.iter().flat_map(|request| &request.input).any(|message| message.is_prompt());
        if !has_prompts || requests.iter().any(|request| request.input.is_empty()) {
            gaps.extend([Gap::Prompts, Gap::Instructions]);
        }
        (requests, runs)
    }

    /// The task that the earliest span to name one names, with its own score or that of the first evaluation.
    fn task(&self) -> Task {
        let resource = Attributes::of(&Object::parse(self.resource.as_bytes()).unwrap_or_default());
        let spans = || self.nodes.iter().map(|node| &node.span);
        let named =
            spans().map(|span| &span.attributes).chain([&resource]).map(task_in).find(|task| task.key.is_some());
        let mut all =
            spans().flat_map(|span| span.events.iter().map(|event| &event.attributes).chain([&span.attributes]));
        let evaluated = all.find_map(evaluation_in);
        named.unwrap_or_default().or(evaluated.unwrap_or_default())
    }
}

/// Whether the session in `file` has a score above 1.
pub(super) fn shows_other_scale(file: &SourceFile) -> bool {
    // What keeps it from being read is reported when it is read.
    let made = file.made().ok().flatten();
    let document = Document::load(made.as_ref().unwrap_or(file));
    document.is_ok_and(|document| Tree::new(&document, &mut Derived::default()).task().shows_other_scale())
}

/// Whether a span or a log record, one of its events, or the JSON of its `resource` has a score above 1.
pub(super) fn has_score_above_one(record: &Object<'_>, resource: &str) -> bool {
    let resource = Object::parse(resource.as_bytes()).unwrap_or_default();
    let events = Vec::from_iter(record.get("events").into_iter().flat_map(json::objects).map(|(_, event)| event));
    let may_hold_score = |key: &str| key == EVALUATION_SCORE || key == "metadata" || names_a_score(bare(key));
    [record, &resource].into_iter().chain(&events).map(Attributes::of).any(|attributes| {
        attributes.0.iter().any(|(key, _)| may_hold_score(key))
            && evaluation_in(&attributes).into_iter().chain([task_in(&attributes)]).any(|it| it.shows_other_scale())
    })
}

fn evaluation_in(attributes: &Attributes<'_>) -> Option<Task> {
    let read = |key| Task::scored(Raw::parse(quote(&attributes.text(&[key]).unwrap_or_default()).as_bytes()));
    read(EVALUATION_SCORE).with_verdict(read("gen_ai.evaluation.score.label")).if_any()
}

/// The name that a user gave an attribute.
fn bare(key: &str) -> &str {
    METADATA_PREFIXES.iter().find_map(|prefix| key.strip_prefix(prefix)).unwrap_or(key)
}

/// What a user's own attributes say of a task.
fn task_in(attributes: &Attributes<'_>) -> Task {
    /// No id or score is longer, in OTLP's encoding.
    const MAX_BYTES: usize = 300;
    let short = attributes.0.iter().filter(|(_, value)| value.get().len() <= MAX_BYTES);
    let bare = short.map(|(key, value)| (bare(key).into(), *value));
    let of = |json: String| Task::of_members(&Object::parse(json.as_bytes()).unwrap_or_default());
    of(Attributes(bare.collect()).to_json()).or(of(attributes.text(&["metadata"]).unwrap_or_default()))
}
