//! What one message of Gemini CLI means. Bodies stay in the file.

use rollbook_core::event::{Failure, InferenceStatus, Item, ItemKind, Origin, Outcome, Response, Role, Usage};
use rollbook_core::json::{self, Object, Raw, quote};
use rollbook_core::payload::{Conversion, View};
use rollbook_core::{Digest, Timestamp, build};

use super::tools::{COMPLETE_TASK, TOOLS};
use crate::derived::At;
use crate::lines::RawLine;
use crate::transcript::parts::{self, UserParts};
use crate::transcript::spawns::SpawnCall;
use crate::transcript::{Part, Reply, ToolResult, blocks};

pub(super) const SESSION_CONTEXT: &str = "<session_context>";
/// What the client answers a summary with, in the model's name.
const ACKNOWLEDGEMENT: &str = "Got it. Thanks for the additional context!";

/// How the messages in the user's role start that are no prompt.
const PREFIXES: [(&str, Origin); 5] = [
    (SESSION_CONTEXT, Origin::Environment),
    ("<hook_context>", Origin::Environment),
    ("<state_snapshot>", Origin::Summary),
    ("System: Please continue", Origin::Notice),
    ("System: Potential loop", Origin::Notice),
];

static THOUGHTS: Conversion = Conversion(thoughts_item);

pub(super) enum Message {
    User(Box<User>),
    Model(Box<Model>),
    /// What the client wrote in the model's name.
    Filler {
        items: Vec<Item>,
        acknowledges_summary: bool,
    },
    /// The request that was due failed.
    Failed(Failure),
    /// A person stopped the turn.
    Cancelled,
    /// It was only shown to the user.
    Shown,
    Unknown(String),
}

pub(super) struct User {
    pub(super) results: Vec<ToolResult>,
    pub(super) items: Vec<Item>,
    /// The hash of its text, if it is a prompt.
    pub(super) prompt: Option<Digest>,
    pub(super) cwd: Option<String>,
}

pub(super) struct Model {
    pub(super) reply: Reply,
    /// The results that are kept with the calls. They count only where no later message has them.
    pub(super) results: Vec<(At, ToolResult)>,
    pub(super) spawns: Vec<SpawnCall>,
}

impl Message {
    pub(super) fn read(line: RawLine<'_>, at: At, record: &mut Object<'_>) -> Self {
        let content = record.get("content");
        let text = || content.map(rollbook_core::items::text_of).unwrap_or_default();
        match record.str("type").unwrap_or("(no type)".into()).as_ref() {
            "user" => content.map_or(Self::Shown, |content| Self::User(user(line, content, record).into())),
            "gemini" if ["tokens", "model", "toolCalls"].iter().any(|key| record.get(key).is_some()) => {
                Self::Model(model(line, at, record).into())
            }
            "gemini" => Self::Filler {
                items: content.map(|content| parts::copied(line, Role::Assistant, content)).unwrap_or_default(),
                acknowledges_summary: text() == ACKNOWLEDGEMENT,
            },
            "error" => text().strip_prefix("[API Error: ").map_or(Self::Shown, |error| Self::Failed(failure(error))),
            "info" if text() == "Request cancelled." => Self::Cancelled,
            "info" | "warning" => Self::Shown,
            kind => Self::Unknown(kind.into()),
        }
    }

    /// Its items, as part of a history that was copied.
    pub(super) fn into_copy(self) -> Vec<Item> {
        match self {
            Self::User(user) => {
                let result = |it: ToolResult| Item::new(ItemKind::Result(it.call_id), Origin::Carried, it.json);
                let origin = |item: &Item| if item.origin == Origin::User { Origin::Carried } else { item.origin };
                let items = user.items.into_iter().map(|item| build!(Item { origin: origin(&item), ..item }));
                user.results.into_iter().map(result).chain(items).collect()
            }
            Self::Filler { items, .. } => items,
            Self::Model(_) | Self::Failed(_) | Self::Cancelled | Self::Shown | Self::Unknown(_) => Vec::new(),
        }
    }
}

pub(super) fn user(line: RawLine<'_>, content: Raw<'_>, record: &Object<'_>) -> User {
    let found = UserParts::of(line, content);
    let text = found.raw_text();
    let origin = match PREFIXES.into_iter().find(|(prefix, _)| text.starts_with(prefix)) {
        Some((_, origin)) => origin,
        None if found.results.is_empty() => Origin::User,
        None => Origin::Notice,
    };
    let items = match record.get("displayContent").filter(|_| origin == Origin::User) {
        Some(typed) => typed_and_added(line, typed, content),
        None => Vec::from_iter(found.has_message.then(|| parts::user_message(line, content.get(), origin))),
    };
    let decoded = || found.first_text.and_then(json::string).unwrap_or_default();
    let prompt = (origin == Origin::User && found.has_message).then(|| Digest::of(decoded().as_bytes()));
    let cwd = text.starts_with(SESSION_CONTEXT).then(|| working_folder(&decoded())).flatten();
    User { results: found.results, items, prompt, cwd }
}

/// A prompt as it was `typed`, and then what else was `sent` for it, such as the files that it mentions.
fn typed_and_added(line: RawLine<'_>, typed: Raw<'_>, sent: Raw<'_>) -> Vec<Item> {
    let typed_text = rollbook_core::items::text_of(typed);
    let added = parts::each(sent).filter(|(_, part)| part.str("text").is_none_or(|text| text != typed_text));
    let added = added.map(|(part, _)| parts::user_message(line, part, Origin::Environment));
    [parts::user_message(line, typed.get(), Origin::User)].into_iter().chain(added).collect()
}

/// The first folder that the text of a `<session_context>` names as its workspace.
fn working_folder(context: &str) -> Option<String> {
    let introductions = ["**Workspace Directories:**\n", "following directories:\n", "working in the directory: "];
    let (_, rest) = introductions.iter().find_map(|introduction| context.split_once(introduction))?;
    Some(rest.lines().next()?.trim_start().trim_start_matches("- ").into())
}

fn model(line: RawLine<'_>, at: At, record: &mut Object<'_>) -> Model {
    let mut spawns = Vec::new();
    let mut results = Vec::new();
    let content = record.get("content");
    let mut all = content.map(|content| parts::of_model(TOOLS, line, at, content, |_, _| {})).unwrap_or_default();
    // After a resume the content is a list of parts, which has the thoughts and the calls again.
    if record.get("toolCalls").is_some() {
        all.retain(|part| part.call.is_none());
    }
    let thoughts = record.get("thoughts").filter(|thoughts| thoughts.get().contains('{'));
    if let Some(thoughts) = thoughts.filter(|_| all.iter().all(|part| part.kind != ItemKind::Reasoning)) {
        all.insert(
            0,
            Part { at, kind: ItemKind::Reasoning, json: line.span(thoughts, View::Item(&THOUGHTS)), call: None },
        );
    }
    for (text, mut call) in
        record.get("toolCalls").into_iter().flat_map(|calls| json::objects_opening(calls, &["args"]))
    {
        let mut spawn = None;
        all.push(parts::call(TOOLS, line, at, text, &mut call, |_, arguments| spawn = Some(spawn_call(arguments))));
        // Older versions offer each sub-agent as a tool of its own.
        let named = || call.get("agentId").map(|_| SpawnCall { name: call.string("name"), ..SpawnCall::default() });
        spawns.extend(spawn.or_else(named).map(|spawn| with_outcome(spawn, &call)));
        results.extend(kept_result(line, at, &call));
    }
    let usage = record.take_with_text("tokens").map(|(tokens, _)| usage(&tokens));
    let response = build!(Response { usage, ..Response::empty(InferenceStatus::Completed) });
    Model { reply: Reply { parts: all, model: record.string("model"), ..Reply::new(at, response) }, results, spawns }
}

/// The result that is kept with `call`. After a resume each call has those of its parallel calls too.
fn kept_result(line: RawLine<'_>, at: At, call: &Object<'_>) -> Option<(At, ToolResult)> {
    let results = UserParts::of(line, call.get("result")?).results;
    let id = parts::call_id(call);
    let mut result = results.into_iter().find(|result| result.call_id == id)?;
    result.ends_turn = call.str("name")? == COMPLETE_TASK && call.str("status").is_some_and(|it| it == "success");
    let time = call.str("timestamp").and_then(|time| Timestamp::parse(&time));
    Some((At { time: time.or(at.time), ..at }, result))
}

fn spawn_call(arguments: &Object<'_>) -> SpawnCall {
    let prompt = arguments.str("prompt").map(|prompt| Digest::of(prompt.as_bytes()));
    SpawnCall { prompt, name: arguments.string("agent_name"), ..SpawnCall::default() }
}

/// `spawn`, with what its `call` says of the sub-agent. The call succeeds however the sub-agent ends.
fn with_outcome(spawn: SpawnCall, call: &Object<'_>) -> SpawnCall {
    let agent = call.string("agentId");
    let display = call.object("resultDisplay");
    let ending = match (display.str("state").as_deref(), display.str("terminateReason").as_deref()) {
        (Some("cancelled"), _) | (_, Some("ABORTED")) => Some(Outcome::Interrupted),
        (Some("completed"), None) | (_, Some("GOAL")) => Some(Outcome::Completed),
        (Some("error"), _) | (_, Some(_)) => Some(Outcome::Failed),
        _ => None,
    };
    SpawnCall { call_id: parts::call_id(call), agent, ending, ..spawn }
}

fn usage(tokens: &Object<'_>) -> Usage {
    let [input, cached_input, answer, reasoning_output] =
        ["input", "cached", "output", "thoughts"].map(|key| tokens.number::<u64>(key).unwrap_or(0));
    let output = answer.saturating_add(reasoning_output);
    build!(Usage { input, cached_input, output, reasoning_output, ..Usage::default() })
}

/// The failure in the rest of a message that starts with `[API Error: `.
fn failure(text: &str) -> Failure {
    blocks::failure(text.rsplit_once(']').map_or(text, |(error, _)| error))
}

fn thoughts_item(thoughts: Raw<'_>) -> String {
    let summary = |(_, thought): (&str, Object<'_>)| {
        let [subject, description] = ["subject", "description"].map(|key| thought.str(key).unwrap_or_default());
        let text = if subject.is_empty() { description } else { format!("**{subject}** {description}").into() };
        format!(r#"{{"type":"summary_text","text":{}}}"#, quote(&text))
    };
    let summaries: Vec<_> = json::objects(thoughts).map(summary).collect();
    format!(r#"{{"type":"reasoning","summary":[{}]}}"#, summaries.join(","))
}
