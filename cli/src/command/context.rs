//! `rollbook context`

use rollbook_core::offered_tool::OfferedTool;
use rollbook_machine::instructions::{Candidate, CandidateKind, Inclusion};
use rollbook_report::text::objects::{permissions, place, request_ending, setup, title};
use rollbook_report::text::{BOLD, DIM, Depth, GOOD, Line, WARN, count, fold, number, one_line, summary};
use rollbook_sources::call_subject;
use rollbook_trace::event::{Gap, Item, ItemKind, Origin, Owner, Role};
use rollbook_trace::{Content, IMAGE_TOKENS, Inference, Payload, Trace, estimate_tokens};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::failure::{Failure, Result};
use crate::view::{Out, headings};
use crate::{App, Status, sessions};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    session: sessions::SessionArgument,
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
/// What is known of one request. `--json` prints it as it is.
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
    candidates: Vec<CandidateUse>,
}

/// The estimated tokens that come from one source.
#[derive(Serialize)]
struct Share {
    source: &'static str,
    tokens: u64,
}

/// An instruction file or skill, and whether it was in this request.
#[derive(Serialize)]
struct CandidateUse {
    #[serde(flatten)]
    candidate: Candidate,
    in_request: bool,
    note: String,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let trace = arguments.session.read_and_warn(app)?;
    let requests = trace.session().inferences.len();
    let wanted = arguments.request.unwrap_or(requests as u32);
    let inference = sessions::request(&trace, wanted)?;
    if arguments.raw {
        let unrecorded = || {
            Failure::new("this session does not record the bodies of its requests")
                .hint("--json gives the rebuilt conversation")
        };
        app.out.exact(&trace.request_body(inference.id)?.ok_or_else(unrecorded)?);
        if trace.session().not_recorded.contains(&Gap::RequestMetadata) {
            sessions::warn(
                app,
                &format!("this body is rebuilt, since {} are not recorded", Gap::RequestMetadata.describe()),
            );
        }
        return Ok(Status::Holds);
    }
    let sent = trace.sent(inference)?;
    let thread = trace.session().threads.get(&inference.thread).filter(|thread| thread.parent.is_some());
    let mut document = Document {
        exact: sent.exact,
        input: Vec::new(),
        request: wanted,
        model: inference.settings.model.as_deref(),
        sub_agent: thread.map(|thread| thread.name.as_deref().unwrap_or("a sub-agent")),
        tools: tool_names(&trace, inference),
        instructions: inference.settings.instructions.as_ref().map(|text| trace.text(text)),
        sources: shares(&trace, inference),
        candidates: candidate_uses(&trace, inference),
    };
    if arguments.json {
        let input = sent.input.iter().map(|item| serde_json::from_slice(item)).collect::<Result<_, _>>();
        document.input =
            input.map_err(|error| Failure::new(format!("request {wanted} has an item that is not JSON: {error}")))?;
        app.out.json(&document);
        return Ok(Status::Holds);
    }

    let out = &mut app.out;
    print_summary(out, &trace, inference, &document);
    out.blank();
    if let Some(text) = &document.instructions {
        print_item(out, "", "system", text, arguments.full);
    }
    for (at, item) in sent.input.iter().enumerate() {
        let (label, text) = describe(Content::parse(item), arguments.full);
        print_item(out, &at.to_string(), &label, &text, arguments.full);
    }
    if let Some(gaps) = summary::not_recorded(&trace) {
        out.blank();
        out.note(gaps);
    }
    Ok(Status::Holds)
}

/// Prints how the request ended, who sent it, where its tokens came from, and which instructions it had.
fn print_summary(out: &mut Out, trace: &Trace, inference: &Inference, document: &Document<'_>) {
    let how = if document.exact { "as sent" } else { "rebuilt" };
    let title = Line::styled(BOLD, format!("Request {} of {}", document.request, trace.session().inferences.len()));
    out.line(title.text(format!(", {how} ({}): ", place(trace, inference.id.0))).then(request_ending(inference)));
    if let Some(agent) = document.sub_agent {
        let permissions = setup(trace, &inference.settings).as_ref().map(permissions);
        out.line(Line::styled(DIM, "Sent by ").text(agent).reason(permissions));
    }
    if let Some(tools) = &document.tools {
        out.line(Line::styled(DIM, "Tools: ").text(if tools.is_empty() { "none".into() } else { tools.join(", ") }));
    }
    out.blank();
    let total = document.sources.iter().map(|share| share.tokens).sum::<u64>().max(1);
    let mut rows = vec![headings(["SOURCE", "~TOKENS", "SHARE"])];
    rows.extend(document.sources.iter().map(|it| {
        vec![it.source.into(), number(it.tokens).into(), Line::styled(DIM, format!("{}%", it.tokens * 100 / total))]
    }));
    out.table(rows, &[1, 2]);
    if !document.candidates.is_empty() {
        out.blank();
    }
    for CandidateUse { candidate, in_request, note } in &document.candidates {
        out.line(Line::from(format!("{}  ", candidate.path)).with(if *in_request { GOOD } else { WARN }, note));
    }
    if let Some(note) = lost_instructions(trace, inference) {
        out.line(Line::styled(WARN, format!("The project's instructions were {note}.")));
    }
}

fn print_item(out: &mut Out, position: &str, label: &str, text: &str, full: bool) {
    let margin = Line::styled(DIM, format!("{position:>4}  ")).with(BOLD, label).padded(17);
    if full {
        out.line(margin);
        fold(text, Depth::Full).into_iter().for_each(|line| out.line(Line::from("      ").then(line)));
    } else {
        out.fitted(margin.text(one_line(text)));
    }
}

/// The tools that were on offer, if the session records them.
fn tool_names(trace: &Trace, inference: &Inference) -> Option<Vec<String>> {
    let tools = OfferedTool::all(&trace.read(inference.settings.tools.as_ref()?).ok()?);
    Some(tools.into_iter().map(|tool| tool.name).collect())
}

/// An item's label and text.
fn describe(Content { kind, text, images, call, .. }: Content, full: bool) -> (String, String) {
    let text = if images.is_empty() { text } else { format!("[{}] {text}", count(images.len(), "image")) };
    match (kind, call) {
        (_, Some(call)) if full => ("call".into(), format!("{} {}\n{}", call.call_id, call.name, call.input)),
        (_, Some(call)) => ("call".into(), format!("{} {}", call.call_id, title(&call.name, &call_subject(&call)))),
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
        (_, ItemKind::Message(Role::User)) => "user messages",
        _ => "model messages",
    }
}

fn shares(trace: &Trace, inference: &Inference) -> Vec<Share> {
    let fixed = [("system prompt", &inference.settings.instructions), ("tool schemas", &inference.settings.tools)];
    let fixed = fixed.into_iter().filter_map(|(source, text)| Some((source, estimate_tokens(text.as_ref()?.len()))));
    let entries = trace.session().seen_by(inference);
    let items = entries.map(|entry| (source_of(trace, &entry.item), tokens(trace, &entry.item.json)));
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

/// If the thread had an item that `wanted` accepts before this request, and the request has none, says how it was lost.
fn how_lost(trace: &Trace, inference: &Inference, wanted: impl Fn(&Item) -> bool) -> Option<String> {
    if let Owner::Approval(_) = inference.owner {
        return None;
    }
    let session = trace.session();
    let items = &session.threads.get(&inference.thread)?.items;
    let latest = items.iter().rfind(|entry| entry.seq < inference.id.0 && wanted(&entry.item))?;
    if session.seen_by(inference).any(|entry| wanted(&entry.item)) {
        return None;
    }
    let compactions = session.compactions.values().filter(|it| it.thread == inference.thread && it.succeeded());
    let ends = compactions.filter_map(|compaction| compaction.life.end);
    Some(match ends.filter(|end| (latest.seq..inference.id.0).contains(end)).min() {
        Some(end) => format!("lost at the compaction at {}", place(trace, end)),
        None => "lost in a rollback".into(),
    })
}

fn lost_instructions(trace: &Trace, inference: &Inference) -> Option<String> {
    how_lost(trace, inference, |item| item.origin == Origin::Instructions)
}

fn candidate_uses(trace: &Trace, inference: &Inference) -> Vec<CandidateUse> {
    let Some(setup) = setup(trace, &inference.settings) else { return Vec::new() };
    let judge = |candidate: &Candidate| {
        let sent = matches!(candidate.fate, Inclusion::Loaded | Inclusion::Cut { .. });
        let (in_request, note) = match candidate.kind {
            _ if !sent => (false, candidate.fate.to_string()),
            CandidateKind::Skill => skill_use(trace, inference, &candidate.path),
            _ => lost_instructions(trace, inference)
                .map_or_else(|| (true, candidate.fate.to_string()), |note| (false, note)),
        };
        CandidateUse { candidate: candidate.clone(), in_request, note }
    };
    setup.found.candidates.iter().map(judge).collect()
}

/// A skill is only listed until the model reads its file, and a compaction drops what it read.
fn skill_use(trace: &Trace, inference: &Inference, path: &str) -> (bool, String) {
    let mut separators = path.rmatch_indices('/').map(|(at, _)| at + 1);
    let ending = &path[separators.nth(1).unwrap_or(0)..];
    let reads = |item: &Item| {
        let Origin::Tool(call) = item.origin else { return false };
        let command = trace.session().calls.get(&call).and_then(|call| call.command.as_ref());
        command.is_some_and(|command| trace.text(command).contains(ending))
    };
    match how_lost(trace, inference, reads) {
        Some(note) => (false, format!("listed; its text was read, and {note}")),
        None if trace.session().seen_by(inference).any(|entry| reads(&entry.item)) => (true, "listed, and read".into()),
        None => (true, "listed, not read".into()),
    }
}
