//! One line of a transcript, reduced to what events are derived from. Bodies stay in the file.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use rollbook_core::error::Result;
use rollbook_core::event::{Failure, FailureKind, InferenceStatus, Item, ItemKind, Origin, Response, Role, Trigger};
use rollbook_core::json::{self, Object, Raw};
use rollbook_core::wire::{classify, usage_beside_totals};
use rollbook_core::{Payload, build};

use super::attachment;
use super::key::Key;
use super::requests::{Hashing, Requests};
use super::tools::{self, BackgroundExit, ResultBlock, SpawnRequest};
use crate::derived::{At, Derived};
use crate::file::SourceFile;
use crate::lines::{self, RawLine};
use crate::transcript::{Invocation, Reply, blocks};

/// The members that hold most of a file's bytes, and are parsed in the same pass as their line.
const OPENED: &[&str] = &["message", "data", "toolUseResult", "usage", "attachment", "shape"];

pub(super) const USAGE_NAMES: [&str; 4] =
    ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens"];

/// The prefixes of the messages in the user's role that are not simply a prompt.
const PREFIXES: [(&str, Origin, UserAction); 7] = [
    ("[Request interrupted by user", Origin::Notice, UserAction::Interrupt),
    ("<command-name>", Origin::User, UserAction::Command),
    ("<command-message>", Origin::User, UserAction::Command),
    ("<task-notification>", Origin::Agent, UserAction::Say),
    ("<local-command-", Origin::Notice, UserAction::Say),
    ("<bash-input>", Origin::Notice, UserAction::Say),
    ("<bash-std", Origin::Notice, UserAction::Say),
];

pub(super) struct Line {
    pub(super) at: At,
    pub(super) uuid: Option<Key>,
    pub(super) parent: Option<Key>,
    pub(super) is_sidechain: bool,
    pub(super) content: LineContent,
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
    /// The record of a request, by its index. It stays only if no line answers it, and then has how it ended.
    Request(usize, InferenceStatus),
    Unknown(String),
}

#[derive(Default)]
pub(super) struct User {
    pub(super) results: Vec<ResultBlock>,
    pub(super) message: Option<(Item, UserAction)>,
    /// The message, if it could be a sub-agent's prompt.
    pub(super) prompt: Option<Key>,
    pub(super) background_exit: Option<BackgroundExit>,
}

impl User {
    pub(super) fn is_from_a_person(&self) -> bool {
        self.message
            .as_ref()
            .is_some_and(|(item, action)| item.origin == Origin::User || *action == UserAction::Interrupt)
    }

    /// The summary, if that is what this line is.
    pub(super) fn summary(&self) -> Option<&Payload> {
        self.message.as_ref().filter(|(item, _)| item.origin == Origin::Summary).map(|(item, _)| &item.json)
    }
}

/// What a message in the user's role does, beyond its origin.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum UserAction {
    Say,
    /// A slash command, which is a prompt only if the model answers it.
    Command,
    Interrupt,
}

pub(super) struct Assistant {
    /// The id that the lines of one reply share.
    pub(super) message: Option<Key>,
    pub(super) reply: Reply,
    /// The index of the request that it answers.
    pub(super) request: Option<usize>,
    pub(super) spawn_requests: Vec<SpawnRequest>,
}

#[derive(Default)]
pub(super) struct ParsedFile {
    pub(super) lines: Vec<Line>,
    pub(super) cwd: Option<String>,
    pub(super) requests: Requests,
    /// For each sub-agent that has no file here, the lines that were copied into progress lines.
    pub(super) copied: BTreeMap<String, Vec<Line>>,
}

/// The types of the lines that hold only the client's own state.
#[rustfmt::skip]
const BOOKKEEPING: [&str; 23] = [
    "summary", "custom-title", "ai-title", "agent-name", "agent-color", "agent-setting", "last-prompt", "pr-link", "tag",
    "file-history-snapshot", "file-history-delta", "attribution-snapshot", "queue-operation", "permission-mode", "mode",
    "bridge-session", "atis-latch", "isolation-latch", "tools-used", "cost-state", "worktree-state", "session-owner",
    "api-request-resumed",
];

pub(super) fn is_bookkeeping(kind: &str) -> bool {
    BOOKKEEPING.contains(&kind)
}

/// Reads a transcript. The sub-agents in `agents_with_files` have files of their own, so copies of their lines are left out.
pub(super) fn read(
    file: &SourceFile,
    index: u32,
    agents_with_files: &HashSet<&str>,
    out: &mut Derived,
) -> Result<ParsedFile> {
    let hashing = if out.needs_requests() { Hashing::IfRecorded } else { Hashing::Never };
    let parsed = read_hashing(hashing, file, index, agents_with_files, out)?;
    if !parsed.requests.lacks_runs() {
        return Ok(parsed);
    }
    drop(parsed);
    // The file's faults have been reported.
    read_hashing(Hashing::Always, file, index, agents_with_files, &mut Derived::default())
}

fn read_hashing(
    hashing: Hashing,
    file: &SourceFile,
    index: u32,
    agents_with_files: &HashSet<&str>,
    out: &mut Derived,
) -> Result<ParsedFile> {
    let mut parsed = ParsedFile { requests: Requests::new(hashing, file.redacted), ..ParsedFile::default() };
    let mut are_rendered = false;
    lines::records(file, index, OPENED, out, |raw, mut record, _| {
        if parsed.cwd.is_none() {
            parsed.cwd = record.string("cwd");
        }
        are_rendered = are_rendered || record.get("rendered").is_some();
        let line = parse(raw, &mut record, &mut parsed.requests, are_rendered);
        let mut data = record.take("data");
        if let Some(agent) = data.string("agentId").filter(|agent| !agents_with_files.contains(agent.as_str())) {
            let mut copy = parse(raw, &mut data.take("message"), &mut Requests::default(), are_rendered);
            copy.at.time = copy.at.time.or(line.at.time);
            if !matches!(copy.content, LineContent::Unknown(_)) {
                parsed.copied.entry(agent).or_default().push(copy);
            }
        }
        if line.uuid.is_some() || !matches!(line.content, LineContent::Nothing) {
            parsed.lines.push(line);
        }
    })?;
    Ok(parsed)
}

/// The keys of the lines and replies in another session's file. It is read once, however many sessions copy it.
pub(super) fn keys(file: &SourceFile) -> Result<Arc<[Key]>> {
    file.remembered(|| {
        let mut keys = Vec::new();
        lines::records(file, 0, OPENED, &mut Derived::default(), |_, mut record, _| {
            let copy = record.take("data").take("message");
            for mut record in [record, copy] {
                keys.extend(record.str("uuid").map(|uuid| Key::of(&uuid)));
                let message = record.take("message");
                keys.extend(message_key(&record, &message));
            }
        })?;
        Ok(keys.into())
    })
}

fn parse<'a>(raw: RawLine<'_>, record: &mut Object<'a>, requests: &mut Requests, are_rendered: bool) -> Line {
    let at = raw.at(record);
    let mut message = |record: &mut Object<'a>| {
        let message = record.take("message");
        requests.add_line(raw, &message);
        message
    };
    let content = match record.str("type").unwrap_or("(no type)".into()).as_ref() {
        "user" => LineContent::User(user(raw, &message(record), record).into()),
        "assistant" => {
            let message = message(record);
            assistant(raw, at, message, record, requests.index_of(record.str("requestRef").as_deref()))
        }
        "system" => system(at, record),
        "attachment" => attachment(raw, record, are_rendered),
        "api-request" => LineContent::Request(requests.add_request(at.time, record), InferenceStatus::Unfinished),
        kind @ "api-request-shape" => kept_or_unknown(requests.add_shape(raw, record), kind),
        kind @ "api-request-blob" => kept_or_unknown(requests.add_message(raw, record), kind),
        kind if kind == "progress" || is_bookkeeping(kind) => LineContent::Nothing,
        kind => LineContent::Unknown(kind.into()),
    };
    if let LineContent::Compacted { .. } = content {
        requests.end_run();
    }
    let key = |name| record.str(name).map(|uuid| Key::of(&uuid));
    let is_sidechain = record.flag("isSidechain") == Some(true);
    Line { at, uuid: key("uuid"), parent: key("parentUuid"), is_sidechain, content }
}

fn kept_or_unknown(kept: Option<()>, kind: &str) -> LineContent {
    kept.map_or_else(|| LineContent::Unknown(kind.into()), |()| LineContent::Nothing)
}

fn user(raw: RawLine<'_>, message: &Object<'_>, record: &mut Object<'_>) -> User {
    let Some(content) = message.get("content") else { return User::default() };
    let details = record.take("toolUseResult");
    let mut user = User { background_exit: tools::polled_exit(&details), ..User::default() };
    let mut first_text = content.get().starts_with('"').then_some(content);
    let mut has_message = first_text.is_some();
    for (_, block) in json::objects(content) {
        if block.str("type").is_some_and(|kind| kind == "tool_result") {
            user.results.extend(tools::result_block(raw, &block, &details));
        } else {
            has_message = true;
            first_text = first_text.or(block.get("text"));
        }
    }
    if let Some(last) = user.results.last_mut() {
        last.result.ends_turn = record.flag("toolEndsTurn") == Some(true);
        tools::add_permission(&mut last.result, &record.object("permissionDecision"));
    }
    if !has_message {
        return user;
    }
    let text = first_text.map(blocks::raw_text).unwrap_or_default();
    let (origin, action) = match PREFIXES.into_iter().find(|(prefix, ..)| text.starts_with(prefix)) {
        _ if record.flag("isCompactSummary") == Some(true) => (Origin::Summary, UserAction::Say),
        _ if record.flag("isMeta") == Some(true) => (Origin::Environment, UserAction::Say),
        Some((_, origin, action)) => (origin, action),
        None => (Origin::User, UserAction::Say),
    };
    user.message = Some((blocks::input(raw, content, Role::User, origin), action));
    user.prompt =
        first_text.filter(|_| record.get("parentUuid").is_none()).and_then(json::string).map(|it| Key::of(&it));
    user.background_exit = user.background_exit.or_else(|| tools::notified_exit(text));
    user
}

fn attachment(raw: RawLine<'_>, record: &mut Object<'_>, are_rendered: bool) -> LineContent {
    let Some((item, content)) = attachment::item(raw, record, are_rendered) else { return LineContent::Nothing };
    let background_exit = tools::notified_exit(blocks::raw_text(content));
    LineContent::User(User { message: Some((item, UserAction::Say)), background_exit, ..User::default() }.into())
}

fn message_key(record: &Object<'_>, message: &Object<'_>) -> Option<Key> {
    let id = message.str("id").filter(|id| !id.is_empty())?;
    Some(Key::of(&format!("{id} {}", record.str("requestId").unwrap_or_default())))
}

pub(super) fn assistant(
    raw: RawLine<'_>,
    at: At,
    mut message: Object<'_>,
    record: &Object<'_>,
    request: Option<usize>,
) -> LineContent {
    let content = message.get("content");
    let model = message.string("model");
    let mut spawn_requests = Vec::new();
    // A stream of events spells its members in another way.
    let reply = if record.flag("isApiErrorMessage").or(record.flag("is_api_error_message")) == Some(true) {
        let text = content.map(rollbook_core::items::text_of).unwrap_or_default();
        Reply::new(at, Response::failed(shown_failure(record, &text)))
    } else if model.as_deref() == Some("<synthetic>") {
        // Filler that the client wrote as if the model had.
        let message = content.map(|it| (blocks::input(raw, it, Role::Assistant, Origin::Notice), UserAction::Say));
        return LineContent::User(User { message, ..User::default() }.into());
    } else {
        let inspect = |call: &mut Invocation, arguments: Option<Raw<'_>>| {
            spawn_requests.extend(tools::inspect(raw, call, arguments));
        };
        let parts = content.map(|content| blocks::parts(raw, at, content, inspect)).unwrap_or_default();
        let is_partial = match message.str("stop_reason") {
            Some(reason) => reason == "tool_use",
            None => parts.last().is_none_or(|part| part.kind == ItemKind::Reasoning),
        };
        let counts = message.take("usage");
        let has_counts = ["input_tokens", "output_tokens"].iter().any(|name| counts.number::<u64>(name).is_some());
        let usage = has_counts.then(|| {
            let mut usage = blocks::usage(&counts, USAGE_NAMES);
            usage += usage_beside_totals(&counts);
            usage
        });
        let response =
            build!(Response { id: message.string("id"), usage, ..Response::empty(InferenceStatus::Completed) });
        Reply { parts, model, is_partial, ..Reply::new(at, response) }
    };
    LineContent::Assistant(Assistant { message: message_key(record, &message), reply, request, spawn_requests }.into())
}

/// The error that the client showed when it gave up, such as `API Error: 529 {...}`.
pub(super) fn shown_failure(record: &Object<'_>, text: &str) -> Failure {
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

/// Why the compaction with this `metadata` ran.
pub(super) fn trigger(metadata: &Object<'_>) -> Trigger {
    match metadata.str("trigger").as_deref() {
        Some("auto") => Trigger::Limit,
        Some("manual") => Trigger::Manual,
        _ => Trigger::Unknown,
    }
}

fn system(at: At, record: &Object<'_>) -> LineContent {
    match record.str("subtype").as_deref() {
        Some("compact_boundary") => {
            let metadata = record.object("compactMetadata");
            let end = |key| metadata.object("preservedSegment").str(key).map(|uuid| Key::of(&uuid));
            LineContent::Compacted { trigger: trigger(&metadata), kept: end("headUuid").zip(end("tailUuid")) }
        }
        Some("microcompact_boundary") => {
            let ids = [&record.object("microcompactMetadata"), record].map(|it| it.array("compactedToolIds")).concat();
            LineContent::Cleared(ids.into_iter().filter_map(json::string).map(Into::into).collect())
        }
        Some("api_error") => {
            let error = record.object("error");
            let shown = error.str("formatted").unwrap_or_default();
            let body = error.get("error").map_or(&*shown, Raw::get);
            let failure = match error.number("status") {
                None if error.get("error").is_none() => Failure::new(FailureKind::Network, "no answer arrived"),
                status => classify(status, body),
            };
            let retry_ms = Some(record.number::<f64>("retryInMs").unwrap_or(0.0) as u64);
            let reply = Reply { retry_ms, ..Reply::new(at, Response::failed(failure)) };
            LineContent::Assistant(Assistant { message: None, reply, request: None, spawn_requests: Vec::new() }.into())
        }
        None
        | Some(
            "informational" | "stop_hook_summary" | "turn_duration" | "local_command" | "away_summary"
            | "bridge_status",
        ) => LineContent::Nothing,
        Some(subtype) => LineContent::Unknown(format!("system/{subtype}")),
    }
}
