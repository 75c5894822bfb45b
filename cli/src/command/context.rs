//! `rollbook context`

use rollbook_machine::instructions::{Candidate, CandidateKind, Fate};
use rollbook_report::text::objects::{permissions, place, request_ending, setup, subject, title};
use rollbook_report::text::{BOLD, DIM, Depth, GOOD, Line, WARN, count, fold, number, one_line, summary};
use rollbook_trace::event::{Item, ItemKind, Origin, Owner};
use rollbook_trace::{Content, IMAGE_TOKENS, Inference, Payload, Trace, estimate_tokens};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::failure::{Failure, Result};
use crate::{App, Status, sessions};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    session: sessions::One,
    /// Which request, counted from 1; by default the last
    #[arg(long, value_name = "N")]
    request: Option<u32>,
    /// Print every item's whole text, and the system prompt
    #[arg(long)]
    full: bool,
    /// Print the request's body exactly as it was sent
    #[arg(long, conflicts_with_all = ["full", "json"])]
    raw: bool,
    /// Print JSON, with the conversation as Responses items
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Document<'a> {
    exact: bool,
    input: Vec<&'a RawValue>,
    request: u32,
    model: Option<&'a str>,
    /// The sub-agent that sent it.
    sub_agent: Option<&'a str>,
    tools: Option<Vec<String>>,
    instructions: Option<String>,
    sources: Vec<Share>,
    candidates: Vec<Considered>,
}

/// The estimated tokens that come from one source.
#[derive(Serialize)]
struct Share {
    source: &'static str,
    tokens: u64,
}

/// An instruction file or skill, and whether it was in this request.
#[derive(Serialize)]
struct Considered {
    #[serde(flatten)]
    candidate: Candidate,
    in_request: bool,
    note: String,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let trace = arguments.session.read(app)?;
    sessions::warn_of_flaws(app, &trace);
    let requests = trace.session().inferences.len();
    let wanted = arguments.request.unwrap_or(requests as u32);
    let inference = sessions::request(&trace, wanted)?;
    if arguments.raw {
        let unrecorded = || {
            Failure::new("this session does not record the bodies of its requests")
                .hint("--json gives the rebuilt conversation")
        };
        app.out.exact(&trace.request_body(inference.id)?.ok_or_else(unrecorded)?);
        return Ok(Status::Holds);
    }
    let sent = trace.sent(inference)?;
    let sources = shares(&trace, inference);
    let candidates = considered(&trace, inference);
    let instructions = inference.settings.instructions.as_ref().map(|text| trace.text(text));
    let thread = trace.session().threads.get(&inference.thread).filter(|thread| thread.parent.is_some());
    let agent = thread.map(|thread| thread.name.as_deref().unwrap_or("a sub-agent"));
    let tools = tool_names(&trace, inference);
    if arguments.json {
        let input = sent.input.iter().map(|item| serde_json::from_slice(item)).collect::<Result<_, _>>();
        let input =
            input.map_err(|error| Failure::new(format!("request {wanted} has an item that is not JSON: {error}")))?;
        let model = inference.settings.model.as_deref();
        let exact = sent.exact;
        let request = wanted;
        app.out.json(&Document {
            exact,
            input,
            request,
            model,
            sub_agent: agent,
            tools,
            instructions,
            sources,
            candidates,
        });
        return Ok(Status::Holds);
    }

    let out = &mut app.out;
    let how = if sent.exact { "as sent" } else { "rebuilt" };
    out.line(
        Line::styled(BOLD, format!("Request {wanted} of {requests}"))
            .text(format!(", {how} ({}): ", place(&trace, inference.id.0)))
            .then(request_ending(inference)),
    );
    if let Some(agent) = agent {
        let under = setup(&trace, &inference.settings).map(|setup| format!(": {}", permissions(&setup)));
        out.line(Line::styled(DIM, "Sent by ").text(agent).text(under.unwrap_or_default()));
    }
    if let Some(tools) = tools {
        out.line(Line::styled(DIM, "Tools: ").text(if tools.is_empty() { "none".into() } else { tools.join(", ") }));
    }
    out.blank();
    let total = sources.iter().map(|share| share.tokens).sum::<u64>().max(1);
    let mut rows = vec![["SOURCE", "~TOKENS", "SHARE"].map(|name| Line::styled(DIM, name)).to_vec()];
    rows.extend(sources.iter().map(|it| {
        vec![it.source.into(), number(it.tokens).into(), Line::styled(DIM, format!("{}%", it.tokens * 100 / total))]
    }));
    out.table(rows, &[1, 2]);
    if !candidates.is_empty() {
        out.blank();
        for it in &candidates {
            out.line(
                Line::from(format!("{}  ", it.candidate.path)).with(if it.in_request { GOOD } else { WARN }, &it.note),
            );
        }
    }
    lost_instructions(&trace, inference)
        .into_iter()
        .for_each(|note| out.line(Line::styled(WARN, format!("The project's instructions were {note}."))));
    out.blank();
    let system = instructions.map(|text| ("".to_owned(), "system".to_owned(), text));
    let items = sent.input.iter().enumerate().map(|(at, item)| {
        let (label, text) = describe(Content::parse(item), arguments.full);
        (at.to_string(), label, text)
    });
    for (at, label, text) in system.into_iter().chain(items) {
        let margin = Line::styled(DIM, format!("{at:>4}  ")).with(BOLD, label).padded(17);
        if arguments.full {
            out.line(margin);
            fold(&text, Depth::Full).into_iter().for_each(|line| out.line(Line::from("      ").then(line)));
        } else {
            out.fitted(margin.text(one_line(&text)));
        }
    }
    if let Some(gaps) = summary::not_recorded(&trace) {
        out.blank();
        out.line(Line::styled(DIM, gaps));
    }
    Ok(Status::Holds)
}

/// The tools that were on offer, if the source says.
fn tool_names(trace: &Trace, inference: &Inference) -> Option<Vec<String>> {
    let tools: Vec<serde_json::Value> = serde_json::from_str(&trace.text(inference.settings.tools.as_ref()?)).ok()?;
    let name = |tool: &serde_json::Value| {
        ["/name", "/function/name", "/type"].into_iter().find_map(|at| Some(tool.pointer(at)?.as_str()?.to_owned()))
    };
    Some(tools.iter().filter_map(name).collect())
}

fn describe(Content { kind, text, images, call, .. }: Content, full: bool) -> (String, String) {
    let text = if images.is_empty() { text } else { format!("[{}] {text}", count(images.len(), "image")) };
    match (kind, call) {
        (_, Some(call)) if full => ("call".into(), format!("{} {}\n{}", call.call_id, call.name, call.input)),
        (_, Some(call)) => ("call".into(), format!("{} {}", call.call_id, title(&call.name, &subject(&call)))),
        (ItemKind::Message(role), _) => (role.to_string(), text),
        (ItemKind::Result(id), _) => ("result".into(), format!("{id}\n{text}")),
        (ItemKind::Other(kind), _) => ("other".into(), format!("{kind}\n{text}")),
        (ItemKind::Reasoning | ItemKind::Call(_), _) => ("reasoning".into(), text),
        _ => ("other".into(), text),
    }
}

/// The estimated size of an item.
pub(super) fn tokens(trace: &Trace, item: &Payload) -> u64 {
    let Content { text, images, call, .. } = trace.content(item);
    estimate_tokens((text.len() + call.map_or(0, |call| call.name.len() + call.input.len())) as u64)
        + IMAGE_TOKENS * images.len() as u64
}

fn source_of(trace: &Trace, item: &Item) -> &'static str {
    match (item.origin, &item.kind) {
        (Origin::Instructions, _) => "project instructions",
        (Origin::Environment, _) => {
            let tags = [
                ("<skill", "skills"),
                ("<permissions", "permissions"),
                ("<developer_", "developer instructions"),
                ("<project_outline", "project outline"),
                ("<sub_agent", "role"),
                ("<agent_roles", "roles"),
                ("<memory", "memory"),
            ];
            let text = trace.content(&item.json).text;
            tags.into_iter().find(|(tag, _)| text.starts_with(tag)).map_or("environment", |(_, source)| source)
        }
        (Origin::Summary, _) => "summaries",
        (Origin::Notice, _) => "notices",
        (Origin::Agent, _) => "other agents",
        (Origin::Hook(_), _) => "hooks",
        (_, ItemKind::Result(_)) => "tool results",
        (_, ItemKind::Call(_)) => "tool calls",
        (_, ItemKind::Reasoning) => "reasoning",
        (_, ItemKind::Message(rollbook_trace::event::Role::User)) => "user messages",
        _ => "model messages",
    }
}

fn shares(trace: &Trace, inference: &Inference) -> Vec<Share> {
    let fixed = [("system prompt", &inference.settings.instructions), ("tool schemas", &inference.settings.tools)];
    let fixed = fixed.into_iter().filter_map(|(source, text)| Some((source, estimate_tokens(text.as_ref()?.len()))));
    let items = trace
        .session()
        .seen_by(inference)
        .map(|entry| (source_of(trace, &entry.item), tokens(trace, &entry.item.json)));
    let reviewed = matches!(inference.owner, Owner::Approval(_)).then(|| trace.sent(inference).ok()).flatten();
    let reviewed = reviewed.into_iter().flat_map(|sent| sent.input);
    let items = items.chain(reviewed.map(|item| ("approval request", tokens(trace, &Payload::new(item)))));
    let mut shares: Vec<Share> = Vec::new();
    for (source, tokens) in fixed.chain(items) {
        match shares.iter_mut().find(|share| share.source == source) {
            Some(share) => share.tokens += tokens,
            None => shares.push(Share { source, tokens }),
        }
    }
    shares
}

/// If the thread had an item that `wanted` accepts before this request, and the request has none: how it was lost.
fn lost(trace: &Trace, inference: &Inference, wanted: impl Fn(&Item) -> bool) -> Option<String> {
    if let Owner::Approval(_) = inference.owner {
        return None;
    }
    let session = trace.session();
    let had = session
        .threads
        .get(&inference.thread)?
        .items
        .iter()
        .rfind(|entry| entry.seq < inference.id.0 && wanted(&entry.item))?;
    if session.seen_by(inference).any(|entry| wanted(&entry.item)) {
        return None;
    }
    let ends = session
        .compactions
        .values()
        .filter(|it| it.thread == inference.thread && it.succeeded())
        .filter_map(|it| it.life.end);
    let compaction = ends.filter(|end| (had.seq..inference.id.0).contains(end)).min();
    Some(
        compaction.map_or_else(
            || "lost in a rollback".into(),
            |end| format!("lost at the compaction at {}", place(trace, end)),
        ),
    )
}

fn lost_instructions(trace: &Trace, inference: &Inference) -> Option<String> {
    lost(trace, inference, |item| item.origin == Origin::Instructions)
}

fn considered(trace: &Trace, inference: &Inference) -> Vec<Considered> {
    let Some(setup) = setup(trace, &inference.settings) else { return Vec::new() };
    let judge = |candidate: &Candidate| {
        let sent = matches!(candidate.fate, Fate::Loaded | Fate::Cut { .. });
        let (in_request, note) = match candidate.kind {
            _ if !sent => (false, candidate.fate.to_string()),
            CandidateKind::Skill => skill(trace, inference, &candidate.path),
            _ => lost_instructions(trace, inference)
                .map_or_else(|| (true, candidate.fate.to_string()), |note| (false, note)),
        };
        Considered { candidate: candidate.clone(), in_request, note }
    };
    setup.candidates().iter().map(judge).collect()
}

/// A skill is only listed until the model reads its file, and a compaction drops what it read.
fn skill(trace: &Trace, inference: &Inference, path: &str) -> (bool, String) {
    let mut separators = path.rmatch_indices('/').map(|(at, _)| at + 1);
    let ending = &path[separators.nth(1).unwrap_or(0)..];
    let reads = |item: &Item| {
        let Origin::Tool(call) = item.origin else { return false };
        trace
            .session()
            .calls
            .get(&call)
            .and_then(|call| call.command.as_ref())
            .is_some_and(|command| trace.text(command).contains(ending))
    };
    match lost(trace, inference, reads) {
        Some(note) => (false, format!("listed; its text was read, and {note}")),
        None if trace.session().seen_by(inference).any(|entry| reads(&entry.item)) => (true, "listed, and read".into()),
        None => (true, "listed, not read".into()),
    }
}
