//! One line of a transcript, reduced to what events are derived from. Bodies stay in the file.

use std::collections::{BTreeMap, HashSet};

use rollbook_core::error::Result;
use rollbook_core::event::{
    Failure, FailureKind, InferenceStatus, Item, ItemKind, Origin, Response, Role, Trigger, Usage,
};
use rollbook_core::json::{self, Object, Raw};
use rollbook_core::wire::classify;
use rollbook_core::{Digest, Payload, build};

use super::tools::{self, BackgroundExit, Outcome, SpawnRequest};
use crate::lines::{self, RawLine};
use crate::story::{Reply, Request};
use crate::{At, Derived, SourceFile, blocks};

/// The members that hold most of a file's bytes, and are parsed in the same pass as their line.
const OPENED: &[&str] = &["message", "data", "toolUseResult", "usage"];

/// How the texts start that are in the user's role and are not simply a prompt.
const MARKS: [(&str, Origin, Voice); 7] = [
    ("[Request interrupted by user", Origin::Notice, Voice::Interrupt),
    ("<command-name>", Origin::User, Voice::Command),
    ("<command-message>", Origin::User, Voice::Command),
    ("<task-notification>", Origin::Agent, Voice::Plain),
    ("<local-command-", Origin::Notice, Voice::Plain),
    ("<bash-input>", Origin::Notice, Voice::Plain),
    ("<bash-std", Origin::Notice, Voice::Plain),
];

/// A `uuid`, a message's id or a prompt, in few bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key([u8; 16]);

impl Key {
    pub(super) fn of(text: &str) -> Self {
        Self(uuid::Uuid::try_parse(text).map_or_else(
            |_| Digest::of(text.as_bytes()).as_bytes().first_chunk().copied().unwrap_or_default(),
            uuid::Uuid::into_bytes,
        ))
    }
}

pub(crate) struct Line {
    pub(super) at: At,
    pub(super) uuid: Option<Key>,
    pub(super) parent: Option<Key>,
    pub(super) sidechain: bool,
    pub(super) said: LineContent,
}

pub(super) enum LineContent {
    /// Nothing that the model sees. Other lines may still hang from it.
    Nothing,
    User(Box<User>),
    /// Some blocks of a reply, or an attempt that failed.
    Assistant(Box<Assistant>),
    Compacted {
        trigger: Trigger,
        /// The first and the last line that stay in the context.
        kept: Option<(Key, Key)>,
    },
    Cleared(Vec<String>),
    Unknown(String),
}

#[derive(Default)]
pub(super) struct User {
    pub(super) results: Vec<Outcome>,
    pub(super) message: Option<(Item, Voice)>,
    /// The message, if it could be a sub-agent's prompt.
    pub(super) text: Option<Key>,
    pub(super) news: Option<BackgroundExit>,
}

impl User {
    /// The summary, if that is what this line is.
    pub(super) fn summary(&self) -> Option<&Payload> {
        self.message.as_ref().filter(|(item, _)| item.origin == Origin::Summary).map(|(item, _)| &item.json)
    }
}

/// What a message in the user's role does, beyond its origin.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Voice {
    Plain,
    /// A slash command, which is a prompt only if the model answers it.
    Command,
    Interrupt,
}

pub(super) struct Assistant {
    /// What the lines of one reply share.
    pub(super) message: Option<Key>,
    pub(super) reply: Reply,
    pub(super) spawn_requests: Vec<SpawnRequest>,
}

#[derive(Default)]
pub(super) struct Transcript {
    pub(super) lines: Vec<Line>,
    pub(super) cwd: Option<String>,
    /// For each sub-agent that has no file here, the lines that were copied into progress lines.
    pub(super) copied: BTreeMap<String, Vec<Line>>,
}

/// Whether lines of this type hold only the client's own state.
pub(super) fn is_bookkeeping(kind: &str) -> bool {
    let titles = ["summary", "custom-title", "ai-title", "agent-name", "last-prompt", "pr-link"];
    let state = ["file-history-snapshot", "queue-operation", "permission-mode", "mode", "bridge-session"];
    titles.contains(&kind) || state.contains(&kind)
}

/// Reads a transcript. The sub-agents in `in_files` have files of their own, so copies of their lines are left out.
pub(super) fn read(file: &SourceFile, index: u32, in_files: &HashSet<&str>, out: &mut Derived) -> Result<Transcript> {
    let mut transcript = Transcript::default();
    lines::records(file, index, OPENED, out, |raw, mut record| {
        if transcript.cwd.is_none() {
            transcript.cwd = record.string("cwd");
        }
        let line = parse(raw, &mut record);
        let mut data = record.take("data");
        if let Some(agent) = data.string("agentId").filter(|agent| !in_files.contains(agent.as_str())) {
            let mut copy = parse(raw, &mut data.take("message"));
            copy.at.time = copy.at.time.or(line.at.time);
            if !matches!(copy.said, LineContent::Unknown(_)) {
                transcript.copied.entry(agent).or_default().push(copy);
            }
        }
        if line.uuid.is_some() || !matches!(line.said, LineContent::Nothing) {
            transcript.lines.push(line);
        }
    })?;
    Ok(transcript)
}

/// Adds the keys of the lines and replies in another session's file to `keys`.
pub(super) fn keys(file: &SourceFile, keys: &mut HashSet<Key>) -> Result<()> {
    lines::records(file, 0, OPENED, &mut Derived::default(), |_, mut record| {
        let copy = record.take("data").take("message");
        for mut record in [record, copy] {
            keys.extend(record.str("uuid").map(|uuid| Key::of(&uuid)));
            let message = record.take("message");
            keys.extend(message_key(&record, &message));
        }
    })
}

fn parse(raw: RawLine<'_>, record: &mut Object<'_>) -> Line {
    let at = At::of(raw, record);
    let said = match record.str("type").unwrap_or("(no type)".into()).as_ref() {
        "user" => LineContent::User(user(raw, record).into()),
        "assistant" => assistant(raw, at, record),
        "system" => system(at, record),
        "attachment" => attachment(raw, record),
        kind if kind == "progress" || is_bookkeeping(kind) => LineContent::Nothing,
        kind => LineContent::Unknown(kind.into()),
    };
    let key = |name| record.str(name).map(|uuid| Key::of(&uuid));
    Line { at, uuid: key("uuid"), parent: key("parentUuid"), sidechain: record.flag("isSidechain") == Some(true), said }
}

fn user(raw: RawLine<'_>, record: &mut Object<'_>) -> User {
    let Some(content) = record.take("message").get("content") else { return User::default() };
    let details = record.take("toolUseResult");
    let mut user = User { news: tools::polled(&details), ..User::default() };
    let mut first_text = content.get().starts_with('"').then_some(content);
    let mut speaks = first_text.is_some();
    for (_, block) in json::objects(content) {
        if block.str("type").is_some_and(|kind| kind == "tool_result") {
            user.results.extend(tools::outcome(raw, &block, &details));
        } else {
            speaks = true;
            first_text = first_text.or(block.get("text"));
        }
    }
    if !speaks {
        return user;
    }
    let text = first_text.map(blocks::opening).unwrap_or_default();
    let (origin, voice) = match MARKS.into_iter().find(|(mark, ..)| text.starts_with(mark)) {
        _ if record.flag("isCompactSummary") == Some(true) => (Origin::Summary, Voice::Plain),
        _ if record.flag("isMeta") == Some(true) => (Origin::Environment, Voice::Plain),
        Some((_, origin, voice)) => (origin, voice),
        None => (Origin::User, Voice::Plain),
    };
    user.message = Some((blocks::input(raw, content, Role::User, origin), voice));
    user.text = first_text.filter(|_| record.get("parentUuid").is_none()).and_then(json::string).map(|it| Key::of(&it));
    user.news = user.news.or_else(|| tools::notified(text));
    user
}

/// Context that the client adds. The model saw it in words that are not recorded, so the item holds its JSON.
fn attachment(raw: RawLine<'_>, record: &Object<'_>) -> LineContent {
    let Some(value) = record.get("attachment") else { return LineContent::Nothing };
    let attachment = Object::of(value).unwrap_or_default();
    let (content, origin) = match (attachment.str("type").unwrap_or_default().as_ref(), attachment.get("prompt")) {
        ("hook_success" | "hook_system_message" | "command_permissions", _) => return LineContent::Nothing,
        ("queued_command", Some(prompt)) => {
            let is_typed = attachment.str("commandMode").is_none_or(|mode| mode == "prompt");
            (prompt, if is_typed { Origin::User } else { Origin::Notice })
        }
        _ => (value, Origin::Environment),
    };
    let message = Some((blocks::input(raw, content, Role::User, origin), Voice::Plain));
    LineContent::User(User { message, news: tools::notified(blocks::opening(content)), ..User::default() }.into())
}

fn message_key(record: &Object<'_>, message: &Object<'_>) -> Option<Key> {
    let id = message.str("id").filter(|id| !id.is_empty())?;
    Some(Key::of(&format!("{id} {}", record.str("requestId").unwrap_or_default())))
}

fn assistant(raw: RawLine<'_>, at: At, record: &mut Object<'_>) -> LineContent {
    let mut message = record.take("message");
    let content = message.get("content");
    let model = message.string("model");
    let mut spawn_requests = Vec::new();
    let reply = if record.flag("isApiErrorMessage") == Some(true) {
        let text = content.map(rollbook_core::items::text_of).unwrap_or_default();
        Reply::new(at, Response::failed(shown_failure(record, &text)))
    } else if model.as_deref() == Some("<synthetic>") {
        // Filler that the client wrote in the model's voice.
        let message = content.map(|it| (blocks::input(raw, it, Role::Assistant, Origin::Notice), Voice::Plain));
        return LineContent::User(User { message, ..User::default() }.into());
    } else {
        let inspect = |id: &str, request: &mut Request, arguments: Option<Raw<'_>>| {
            spawn_requests.extend(tools::inspect(raw, id, request, arguments));
        };
        let parts = content.map(|content| blocks::parts(raw, at, content, inspect)).unwrap_or_default();
        let partial = match message.str("stop_reason") {
            Some(reason) => reason == "tool_use",
            None => parts.last().is_none_or(|part| part.kind == ItemKind::Reasoning),
        };
        let usage = message.take_with_text("usage").map(|(counts, _)| usage(&counts));
        let response =
            build!(Response { id: message.string("id"), usage, ..Response::empty(InferenceStatus::Completed) });
        Reply { parts, model, partial, ..Reply::new(at, response) }
    };
    LineContent::Assistant(Assistant { message: message_key(record, &message), reply, spawn_requests }.into())
}

fn usage(counts: &Object<'_>) -> Usage {
    let count = |key| counts.number::<u64>(key).unwrap_or(0);
    let cached_input = count("cache_read_input_tokens");
    let cache_write_input = count("cache_creation_input_tokens");
    let input = count("input_tokens").saturating_add(cached_input).saturating_add(cache_write_input);
    build!(Usage { input, cached_input, cache_write_input, output: count("output_tokens"), ..Usage::default() })
}

/// The error that the client showed when it gave up, such as `API Error: 529 {...}`.
fn shown_failure(record: &Object<'_>, text: &str) -> Failure {
    let mut failure = blocks::failure(text.strip_prefix("API Error: ").unwrap_or(text));
    if failure.kind == FailureKind::Other {
        failure.kind = match record.str("error").as_deref() {
            Some("rate_limit") => FailureKind::RateLimit,
            Some("authentication_failed") => FailureKind::Auth,
            Some("billing_error") => FailureKind::Quota,
            Some("invalid_request") => FailureKind::BadRequest,
            Some("server_error") => FailureKind::Server,
            _ => FailureKind::Other,
        };
    }
    failure
}

fn system(at: At, record: &Object<'_>) -> LineContent {
    match record.str("subtype").as_deref() {
        Some("compact_boundary") => {
            let metadata = record.object("compactMetadata");
            let trigger = match metadata.str("trigger").as_deref() {
                Some("auto") => Trigger::Limit,
                Some("manual") => Trigger::Manual,
                _ => Trigger::Unknown,
            };
            let end = |key| metadata.object("preservedSegment").str(key).map(|uuid| Key::of(&uuid));
            LineContent::Compacted { trigger, kept: end("headUuid").zip(end("tailUuid")) }
        }
        Some("microcompact_boundary") => {
            let ids = [&record.object("microcompactMetadata"), record].map(|it| it.array("compactedToolIds")).concat();
            LineContent::Cleared(ids.into_iter().filter_map(json::string).map(Into::into).collect())
        }
        Some("api_error") => {
            let error = record.object("error");
            let body = error.get("error").map(Raw::get).unwrap_or_default();
            let failure = match error.number("status") {
                None if body.is_empty() => Failure::new(FailureKind::Network, "no answer arrived"),
                status => classify(status, body),
            };
            let retry_ms = Some(record.number::<f64>("retryInMs").unwrap_or(0.0) as u64);
            let reply = Reply { retry_ms, ..Reply::new(at, Response::failed(failure)) };
            LineContent::Assistant(Assistant { message: None, reply, spawn_requests: Vec::new() }.into())
        }
        None | Some("stop_hook_summary" | "turn_duration" | "local_command" | "away_summary" | "bridge_status") => {
            LineContent::Nothing
        }
        Some(subtype) => LineContent::Unknown(format!("system/{subtype}")),
    }
}
