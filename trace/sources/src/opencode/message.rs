//! What one message and its parts mean. Bodies stay in the file.

use rollbook_core::builder::CallRequest;
use rollbook_core::event::{
    CallResult, CallStatus, Change, Failure, FailureKind, FileChange, InferenceStatus, Item, ItemKind, Origin, Outcome,
    Response, Role, Trigger, Usage,
};
use rollbook_core::json::{self, Object, Raw, quote};
use rollbook_core::payload::{Conversion, View};
use rollbook_core::wire::classify;
use rollbook_core::{Digest, Payload, Timestamp, ToolCall, build};

use super::tools::{INVALID, TOOLS};
use crate::derived::At;
use crate::items::{self, as_string};
use crate::lines::RawLine;
use crate::tool::{ToolKind, relative};
use crate::transcript::spawns::SpawnCall;
use crate::transcript::{Invocation, Part, Reply, ToolResult, blocks};

/// The members of a message that are parsed in the same pass as it.
pub(super) const OPENED: &[&str] = &["info", "time", "tokens", "cache", "parts", "state", "input", "metadata"];

/// The types of part that the model never sees.
const BOOKKEEPING: [&str; 6] = ["step-start", "step-finish", "patch", "snapshot", "agent", "retry"];

/// The error of a call that a person refused, which ends the turn.
const REJECTED: &str = "The user rejected permission to use this specific tool call.";

/// How the text of an error starts, where that says more than that the tool failed.
const ERRORS: [(&str, CallStatus); 4] = [
    ("The user rejected permission", CallStatus::Denied),
    ("The user has specified a rule which prevents", CallStatus::Denied),
    ("The user dismissed", CallStatus::Denied),
    ("Tool execution aborted", CallStatus::Interrupted),
];

static CALL: Conversion = Conversion(call_item);
static FILE_MESSAGE: Conversion = Conversion(file_message_item);
static RESULT_WITH_FILES: Conversion = Conversion(result_with_files_item);

pub(super) struct Message {
    pub(super) id: String,
    pub(super) at: At,
    pub(super) content: Content,
    /// The types of its parts that are not known.
    pub(super) unknown: Vec<String>,
}

pub(super) enum Content {
    User {
        items: Vec<Item>,
        prompt: Option<Digest>,
    },
    /// A message in the user's role that asks for a summary.
    Compaction {
        trigger: Trigger,
        keep_from: Option<String>,
    },
    Assistant(Box<Assistant>),
    Unknown,
}

pub(super) struct Assistant {
    pub(super) reply: Reply,
    pub(super) results: Vec<(At, ToolResult)>,
    pub(super) spawns: Vec<SpawnCall>,
    /// The calls whose outputs were cleared later, each with the time of that.
    pub(super) cleared: Vec<(Timestamp, String)>,
    /// The calls that the model is sent back in another form than it wrote.
    pub(super) sent_as: Vec<(String, Payload)>,
    pub(super) is_summary: bool,
    /// The client wrote it, for a command or a sub-agent that the user ran.
    pub(super) is_clients: bool,
    /// How the turn ends if no other reply follows, where the reply does not show that.
    pub(super) ending: Option<(Outcome, Option<Failure>)>,
}

impl Message {
    /// `cwd` is the session's folder.
    pub(super) fn read(line: RawLine<'_>, mut record: Object<'_>, cwd: Option<&str>) -> Self {
        let mut info = record.take("info");
        let times = info.take("time");
        let at = At { time: times.number("created").map(Timestamp), ..line.at(&record) };
        let parts = record.take_objects("parts").into_iter();
        let mut unknown = Vec::new();
        let content = match info.str("role").unwrap_or("(no role)".into()).as_ref() {
            "user" => user(line, parts, &mut unknown),
            "assistant" => {
                let end = At { time: times.number("completed").map(Timestamp), ..at };
                Content::Assistant(assistant(line, end, &mut info, parts, cwd, &mut unknown).into())
            }
            role => {
                unknown.push(format!("message/{role}"));
                Content::Unknown
            }
        };
        Self { id: info.string("id").unwrap_or_default(), at, content, unknown }
    }
}

fn user<'a>(
    line: RawLine<'_>,
    parts: impl Iterator<Item = (&'a str, Object<'a>)>,
    unknown: &mut Vec<String>,
) -> Content {
    let mut items = Vec::new();
    let mut prompt = None;
    for (text, part) in parts {
        let kind = part.str("type").unwrap_or("(no type)".into());
        match kind.as_ref() {
            "compaction" => {
                return Content::Compaction { trigger: trigger(&part), keep_from: part.string("tail_start_id") };
            }
            "text" | "subtask" => {
                let said = part.get(if kind == "text" { "text" } else { "prompt" }).filter(|it| it.get() != "\"\"");
                let Some(said) = said.filter(|_| part.flag("ignored") != Some(true)) else { continue };
                let origin = if part.flag("synthetic") == Some(true) { Origin::Notice } else { Origin::User };
                prompt = prompt.or_else(|| {
                    json::string(said).filter(|_| origin == Origin::User).map(|it| Digest::of(it.as_bytes()))
                });
                items.push(blocks::input(line, said, Role::User, origin));
            }
            // The content of a text file or a folder is in a synthetic text.
            "file" if matches!(part.str("mime").as_deref(), Some("text/plain" | "application/x-directory")) => {}
            "file" => items.push(Item::new(
                ItemKind::Message(Role::User),
                Origin::User,
                line.span_of(text, View::Item(&FILE_MESSAGE)),
            )),
            kind if BOOKKEEPING.contains(&kind) => {}
            kind => unknown.push(format!("part/{kind}")),
        }
    }
    Content::User { items, prompt }
}

fn trigger(part: &Object<'_>) -> Trigger {
    match (part.flag("auto"), part.flag("overflow")) {
        (_, Some(true)) => Trigger::Overflow,
        (Some(true), _) => Trigger::Limit,
        (Some(false), _) => Trigger::Manual,
        (None, _) => Trigger::Unknown,
    }
}

fn assistant<'a>(
    line: RawLine<'_>,
    end: At,
    info: &mut Object<'_>,
    parts: impl Iterator<Item = (&'a str, Object<'a>)>,
    cwd: Option<&str>,
    unknown: &mut Vec<String>,
) -> Assistant {
    let reply = Reply::new(end, Response::empty(InferenceStatus::Completed));
    let reply = Reply { model: info.string("modelID"), provider: info.string("providerID"), ..reply };
    let is_summary = info.flag("summary") == Some(true);
    let mut message = Assistant {
        reply,
        results: Vec::new(),
        spawns: Vec::new(),
        cleared: Vec::new(),
        sent_as: Vec::new(),
        is_summary,
        is_clients: false,
        ending: None,
    };
    let mut has_step = false;
    for (text, mut part) in parts {
        let kind = part.str("type").unwrap_or("(no type)".into());
        has_step |= kind == "step-start";
        let at = At { time: part.take("time").number("start").map(Timestamp), ..end };
        match kind.as_ref() {
            "text" => message.reply.parts.extend(part.get("text").and_then(|text| Part::text(line, at, text))),
            "reasoning" => {
                message.reply.parts.extend(part.get("text").and_then(|text| Part::reasoning(line, at, text)))
            }
            "tool" => message.add_call(line, text, part, cwd),
            kind if kind == "file" || BOOKKEEPING.contains(&kind) => {}
            kind => unknown.push(format!("part/{kind}")),
        }
    }
    message.conclude(info, has_step);
    message
}

impl Assistant {
    /// Adds a call and its result, which are one part.
    fn add_call(&mut self, line: RawLine<'_>, text: &str, mut part: Object<'_>, cwd: Option<&str>) {
        let Some(id) = part.get("callID") else { return };
        let mut state = part.take("state");
        let times = state.take("time");
        let metadata = state.take("metadata");
        let at = |key| At { time: times.number(key).map(Timestamp), ..self.reply.end };
        let call_id = part.string("callID").unwrap_or_default();
        let tool = part.string("tool").unwrap_or_default();
        let is_invalid = tool == INVALID;
        let input = state.get("input").map_or_else(|| "{}".into(), |input| line.span(input, View::Json));
        let arguments = state.take("input");
        let mut invocation = Invocation { request: CallRequest::new(call_id.clone(), tool, input), writes: None };
        let kind = blocks::inspect_arguments(TOOLS, line, &mut invocation, &arguments);
        let mut json = line.span_of(text, View::Item(&CALL));
        // A call that names no tool, or is not JSON, is stored and sent back as a call of another tool. Only its name is kept.
        if let Some(name) = arguments.string("tool").filter(|_| is_invalid) {
            let asked = Item::call(Origin::Carried, &ToolCall::new(&call_id, &name, "{}")).json;
            self.sent_as.push((call_id.clone(), std::mem::replace(&mut json, asked)));
            invocation.request = CallRequest::new(call_id.clone(), name, "{}".into());
        }
        if let Some(mut result) = result(line, id, text, &state, &metadata, cwd) {
            result.result.status = if is_invalid { CallStatus::Invalid } else { result.result.status };
            self.results.push((at("end"), result));
        }
        if kind == ToolKind::Spawner {
            let prompt = arguments.str("prompt").map(|prompt| Digest::of(prompt.as_bytes()));
            let agent = metadata.string("sessionId");
            let name = arguments.string("description");
            self.spawns.push(SpawnCall { call_id: call_id.clone(), agent, prompt, name, ..SpawnCall::default() });
        }
        if state.get("error").is_some_and(|error| error.get().trim_matches('"') == REJECTED) {
            self.ending = Some((Outcome::Interrupted, None));
        }
        self.cleared.extend(times.number("compacted").map(|time| (Timestamp(time), call_id.clone())));
        self.reply.parts.push(Part {
            at: at("start"),
            kind: ItemKind::Call(call_id),
            json,
            call: Some(invocation.into()),
        });
    }

    /// Works out how the request ended. `has_step` says that a response began to arrive.
    fn conclude(&mut self, info: &mut Object<'_>, has_step: bool) {
        let usage = usage(info.take("tokens"));
        let first_call = self.reply.parts.iter().find(|part| part.call.is_some()).map(|part| part.at.time);
        let finish = info.str("finish");
        let error = info.object("error");
        let response = match error.str("name").as_deref() {
            // The model had answered, and the turn was stopped while its calls ran.
            Some("MessageAbortedError") if first_call.is_some() => {
                self.ending = Some((Outcome::Interrupted, None));
                Response::empty(InferenceStatus::Completed)
            }
            Some("MessageAbortedError") => Response::empty(InferenceStatus::Cancelled),
            Some(name) => Response::failed(failure(name, &error.object("data"))),
            // The end and the tokens are written only when the calls have ended too.
            None if finish.is_none() && first_call.is_none() => Response::empty(InferenceStatus::Unfinished),
            None => Response::empty(InferenceStatus::Completed),
        };
        if let Some(reason @ ("length" | "content-filter" | "error")) =
            finish.as_deref().filter(|_| first_call.is_none())
        {
            let failure = Failure::new(FailureKind::Incomplete, format!("the answer ended with `{reason}`"));
            self.ending = Some((Outcome::Failed, Some(failure)));
        }
        let is_open = response.status == InferenceStatus::Unfinished || finish.as_deref() == Some("tool-calls");
        self.reply.is_partial = response.error.is_none() && (is_open || self.ending.is_some());
        self.is_clients = first_call.is_some() && !has_step && usage.is_none() && self.reply.end.time.is_some();
        // The time until the message was completed includes that of its calls.
        let last_call = self.reply.parts.iter().rfind(|part| part.call.is_some());
        self.reply.end.time = last_call.and_then(|part| part.at.time).or(self.reply.end.time);
        self.reply.response = build!(Response { usage, ..response });
    }
}

/// The result of the tool part whose text is `part`, unless its call is still running.
fn result(
    line: RawLine<'_>,
    id: Raw<'_>,
    part: &str,
    state: &Object<'_>,
    metadata: &Object<'_>,
    cwd: Option<&str>,
) -> Option<ToolResult> {
    let was_stopped = metadata.flag("interrupted") == Some(true);
    let (content, status) = match state.str("status")?.as_ref() {
        "completed" => (state.get("output"), CallStatus::Succeeded),
        "error" if was_stopped => (metadata.get("output").or(state.get("error")), CallStatus::Interrupted),
        "error" => (state.get("error"), status_of(state.get("error").map(blocks::raw_text).unwrap_or_default())),
        _ => return None,
    };
    let mut answer = blocks::result(line, id, content);
    if state.get("attachments").is_some_and(|list| list.get().contains('{')) {
        answer.json = line.span_of(part, View::Item(&RESULT_WITH_FILES));
    }
    let exit_code = metadata.number("exit");
    let status = if exit_code.is_some_and(|code: i32| code != 0) { CallStatus::Failed } else { status };
    let files = if status == CallStatus::Succeeded { patched_files(metadata, cwd) } else { Vec::new() };
    answer.result = build!(CallResult { status, exit_code, files, ..answer.result });
    answer.created_file = metadata.flag("exists") == Some(false);
    Some(answer)
}

fn status_of(error: &str) -> CallStatus {
    let first_words = error.split(':').next().unwrap_or_default();
    if first_words.ends_with(" tool was called with invalid arguments") {
        return CallStatus::Invalid;
    }
    ERRORS.into_iter().find(|(start, _)| error.starts_with(start)).map_or(CallStatus::Failed, |(_, status)| status)
}

/// The files that the `metadata` of a patch's result lists.
fn patched_files(metadata: &Object<'_>, cwd: Option<&str>) -> Vec<FileChange> {
    let changes = |(_, file): (&str, Object<'_>)| {
        let change = |key, change| file.str(key).map(|path| FileChange::new(relative(cwd, &path), change));
        match file.str("type").as_deref() {
            Some("add") => [change("filePath", Change::Add), None],
            Some("delete") => [change("filePath", Change::Delete), None],
            Some("move") => [change("filePath", Change::Delete), change("movePath", Change::Add)],
            Some("update") => [change("filePath", Change::Update), None],
            _ => [None, None],
        }
    };
    metadata.get("files").into_iter().flat_map(json::objects).flat_map(changes).flatten().collect()
}

/// The input leaves out the cache, and the output leaves out the reasoning. No count is written as zeros.
fn usage(mut tokens: Object<'_>) -> Option<Usage> {
    let cache = tokens.take("cache");
    let [fresh, answer, reasoning_output] =
        ["input", "output", "reasoning"].map(|key| tokens.number::<u64>(key).unwrap_or(0));
    let [cached_input, cache_write_input] = ["read", "write"].map(|key| cache.number::<u64>(key).unwrap_or(0));
    let input = fresh.saturating_add(cached_input).saturating_add(cache_write_input);
    let output = answer.saturating_add(reasoning_output);
    let usage = build!(Usage { input, cached_input, cache_write_input, output, reasoning_output, ..Usage::default() });
    (usage.total() > 0).then_some(usage)
}

fn failure(name: &str, data: &Object<'_>) -> Failure {
    let message = data.str("message").unwrap_or(name.to_owned().into());
    let kind = match (name, data.number("statusCode")) {
        ("ContextOverflowError", _) => FailureKind::ContextOverflow,
        ("ProviderAuthError", _) => FailureKind::Auth,
        ("MessageOutputLengthError" | "ContentFilterError", _) => FailureKind::Incomplete,
        (_, Some(status)) => {
            return classify(Some(status), &data.str("responseBody").filter(|it| !it.is_empty()).unwrap_or(message));
        }
        (_, None) => return blocks::failure(&message),
    };
    Failure::new(kind, message)
}

fn call_item(part: Raw<'_>) -> String {
    let part = Object::of(part).unwrap_or_default();
    let id = part.get("callID").map_or_else(|| quote(""), as_string);
    items::function_call(&id, part.get("tool"), part.object("state").get("input"))
}

fn input_file(file: &Object<'_>) -> String {
    items::input_file(&file.str("mime").unwrap_or_default(), &file.str("url").unwrap_or_default())
}

fn file_message_item(part: Raw<'_>) -> String {
    format!(r#"{{"type":"message","role":"user","content":[{}]}}"#, input_file(&Object::of(part).unwrap_or_default()))
}

fn result_with_files_item(part: Raw<'_>) -> String {
    let part = Object::of(part).unwrap_or_default();
    let state = part.object("state");
    let [id, text] = [part.get("callID"), state.get("output")].map(|it| it.map_or_else(|| quote(""), as_string));
    let files = state.get("attachments").into_iter().flat_map(json::objects).map(|(_, file)| input_file(&file));
    items::output_with_files(&id, &text, files.collect())
}
