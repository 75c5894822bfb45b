//! Reading messages that are lists of the Gemini API's parts. Gemini CLI keeps them so, and so does Qwen Code, which
//! began as a fork of it and has many of its tools and their words.

use rollbook_core::ToolCall;
use rollbook_core::builder::CallRequest;
use rollbook_core::event::{CallResult, CallStatus, Item, ItemKind, Origin, Role};
use rollbook_core::json::{self, Object, Raw, quote};
use rollbook_core::payload::{Conversion, View};

use super::{Invocation, Part, ToolResult, blocks};
use crate::derived::At;
use crate::items::{self, as_string};
use crate::lines::RawLine;
use crate::purpose::{StatedEnd, success_by_start};
use crate::tool::{ToolKind, Tools};

const CALL_KEY: &str = "functionCall";
const RESULT_KEY: &str = "functionResponse";
const OPENED: &[&str] = &[CALL_KEY, RESULT_KEY, "response", "args"];

pub(crate) const SHELL: &str = "run_shell_command";

/// How the text of an error starts, where that says more than that the tool failed. Quotes are escaped, as in the file.
const ERRORS: [(&str, CallStatus); 10] = [
    ("Tool \\\"", CallStatus::Invalid),
    ("params must ", CallStatus::Invalid),
    ("params/", CallStatus::Invalid),
    ("[Operation Cancelled] Reason: User denied", CallStatus::Denied),
    ("[Operation Cancelled] Reason: User did not allow", CallStatus::Denied),
    ("[Operation Cancelled]", CallStatus::Interrupted),
    ("Tool execution denied by policy", CallStatus::Denied),
    ("Tool execution for \\\"", CallStatus::Denied),
    ("Qwen Code requires permission", CallStatus::Denied),
    // The stand-in for the result of a call that was running when the agent was killed.
    ("Operation interrupted or cancelled.", CallStatus::OutcomeUnknown),
];

/// The lines that may follow a command's output, from the last to the first.
const TRAILERS: [&str; 5] = ["</untrusted_context>", "Process Group PGID: ", "Background PIDs: ", SIGNAL, EXIT_CODE];
const SIGNAL: &str = "Signal: ";
const EXIT_CODE: &str = "Exit Code: ";

static USER_MESSAGE: Conversion = Conversion(user_message_item);
static CALL: Conversion = Conversion(call_item);
static PRINTED: Conversion = Conversion(printed);
static RESULT: Conversion = Conversion(result_item);

/// The parts of a list, each with its text.
pub(crate) fn each(parts: Raw<'_>) -> impl Iterator<Item = (&str, Object<'_>)> {
    json::objects_opening(parts, OPENED)
}

/// A message in the user's role. `content` is a string, one part or a list of parts; any results in it are left out.
pub(crate) fn user_message(line: RawLine<'_>, content: &str, origin: Origin) -> Item {
    Item::new(ItemKind::Message(Role::User), origin, line.span_of(content, View::Item(&USER_MESSAGE)))
}

/// What a list of parts in the user's role holds.
#[derive(Default)]
pub(crate) struct UserParts<'a> {
    pub(crate) results: Vec<ToolResult>,
    /// Whether it has more than results.
    pub(crate) has_message: bool,
    pub(crate) first_text: Option<Raw<'a>>,
}

impl<'a> UserParts<'a> {
    pub(crate) fn of(line: RawLine<'_>, content: Raw<'a>) -> Self {
        let first_text = content.get().starts_with('"').then_some(content);
        let mut found = Self { has_message: first_text.is_some(), first_text, results: Vec::new() };
        for (_, mut part) in each(content) {
            if let Some((function, text)) = part.take_with_text(RESULT_KEY) {
                found.results.push(result(line, text, function));
            } else {
                found.has_message = true;
                found.first_text = found.first_text.or(part.get("text"));
            }
        }
        found
    }

    /// Its first text, still escaped.
    pub(crate) fn raw_text(&self) -> &'a str {
        self.first_text.map(blocks::raw_text).unwrap_or_default()
    }
}

/// The parts of a reply whose `content` is a string or a list. `on_spawn` sees each call for a sub-agent.
pub(crate) fn of_model(
    tools: &[Tools],
    line: RawLine<'_>,
    at: At,
    content: Raw<'_>,
    mut on_spawn: impl FnMut(&str, &Object<'_>),
) -> Vec<Part> {
    if content.get().starts_with('"') {
        return Vec::from_iter(Part::text(line, at, content));
    }
    let read = |(_, mut part): (&str, Object<'_>)| match part.take_with_text(CALL_KEY) {
        Some((mut function, text)) => Some(call(tools, line, at, text, &mut function, &mut on_spawn)),
        None if part.flag("thought") == Some(true) => Part::reasoning(line, at, part.get("text")?),
        None => Part::text(line, at, part.get("text")?),
    };
    each(content).filter_map(read).collect()
}

/// The call in `function`, which has an `id`, a `name` and `args`, and whose text is `text`.
pub(crate) fn call(
    tools: &[Tools],
    line: RawLine<'_>,
    at: At,
    text: &str,
    function: &mut Object<'_>,
    mut on_spawn: impl FnMut(&str, &Object<'_>),
) -> Part {
    let id = call_id(function);
    let input = function.get("args").map_or_else(|| "{}".into(), |arguments| line.span(arguments, View::Json));
    let request = CallRequest::new(id.clone(), function.string("name").unwrap_or_default(), input);
    let mut invocation = Invocation { request, writes: None };
    let arguments = function.take("args");
    if blocks::inspect_arguments(tools, line, &mut invocation, &arguments) == ToolKind::Spawner {
        on_spawn(&id, &arguments);
    }
    let json = line.span_of(text, View::Item(&CALL));
    Part { at, kind: ItemKind::Call(id), json, call: Some(invocation.into()) }
}

/// The provider's id for a call or a result. Gemini CLI puts the tool's name before it, and never sends that.
pub(crate) fn call_id(function: &Object<'_>) -> String {
    let [id, name] = ["id", "name"].map(|key| function.str(key).unwrap_or_default());
    id.strip_prefix(name.as_ref()).and_then(|rest| rest.strip_prefix("__")).unwrap_or(&id).to_owned()
}

/// The result in the `functionResponse` `function`, whose text is `text`.
fn result(line: RawLine<'_>, text: &str, mut function: Object<'_>) -> ToolResult {
    let response = function.take("response");
    let error = response.get("error");
    let shown = response.get("output").or(error).or(function.get("response"));
    let status = error.map(blocks::raw_text).map_or(CallStatus::Succeeded, |error| {
        ERRORS.into_iter().find(|(start, _)| error.starts_with(start)).map_or(CallStatus::Failed, |(_, status)| status)
    });
    let is_command = function.str("name").is_some_and(|name| name == SHELL);
    let view = if is_command { View::Printed(&PRINTED) } else { View::Text };
    let output = shown.map(|shown| line.span(shown, view)).unwrap_or_default();
    let json = line.span_of(text, View::Item(&RESULT));
    let mut answer = ToolResult::new(call_id(&function), json, CallResult::new(status, output));
    let shown = shown.map(blocks::raw_text).unwrap_or_default();
    if is_command {
        answer.result.exit_code = shown.strip_suffix('"').and_then(|shown| exit_code(shown, "\\n", status));
        if answer.result.exit_code.is_some_and(|code| code != 0) {
            answer.result.status = CallStatus::Failed;
        }
    }
    answer.created_file = ["Successfully created", "Created new file"].iter().any(|start| shown.starts_with(start));
    answer
}

/// How a call ended, by the `text` that the model was sent. An API other than Gemini's may have no mark for an error.
pub(crate) fn stated_end(call: &ToolCall, text: &str) -> Option<StatedEnd> {
    if call.name == SHELL {
        return exit_code(text, "\n", CallStatus::NotRecorded).map(StatedEnd::Exited);
    }
    let is_updated = text.starts_with("The file: ") && text.lines().next()?.contains(" has been updated.");
    let starts = ["Successfully created ", "Successfully overwrote ", "Created new file"];
    success_by_start(text, &starts).or(is_updated.then_some(StatedEnd::Status(CallStatus::Succeeded)))
}

/// The exit status in what a shell call showed the model, whose lines end in `newline`. Gemini CLI leaves out a 0.
fn exit_code(shown: &str, newline: &str, status: CallStatus) -> Option<i32> {
    let mut rest = shown;
    let mut was_signalled = false;
    for trailer in TRAILERS {
        let Some((before, last)) = rest.rsplit_once(newline) else { break };
        let Some(value) = last.strip_prefix(trailer) else { continue };
        if trailer == EXIT_CODE {
            return value.parse().ok();
        }
        was_signalled |= trailer == SIGNAL && value != "(none)";
        rest = before;
    }
    // A command that was cancelled, or that still runs in the background, is told of in other words.
    let inside = shown.strip_prefix("<untrusted_context>").and_then(|rest| rest.strip_prefix(newline));
    let ran_to_its_end = inside.unwrap_or(shown).starts_with("Output: ");
    (ran_to_its_end && !was_signalled && status == CallStatus::Succeeded).then_some(0)
}

/// What a command printed, without the lines that the agent puts around it for the model.
fn printed(shown: Raw<'_>) -> String {
    let shown = rollbook_core::items::text_of(shown);
    let body = shown.strip_prefix("<untrusted_context>\n").unwrap_or(&shown);
    let after_command =
        || Some(body.strip_prefix("Command: ")?.split_once("\nDirectory: ")?.1.split_once("\nOutput: ")?.1);
    let Some(mut output) = body.strip_prefix("Output: ").or_else(after_command) else { return shown };
    for trailer in TRAILERS.into_iter().chain(["Error: (none)"]) {
        let has_it = |(_, last): &(&str, &str)| last.starts_with(trailer);
        output = output.rsplit_once('\n').filter(has_it).map_or(output, |(before, _)| before);
    }
    if output == "(empty)" { String::new() } else { output.into() }
}

/// The items of one message of a history that the agent copied.
pub(crate) fn copied(line: RawLine<'_>, role: Role, content: Raw<'_>) -> Vec<Item> {
    let carried = |kind, json| Item::new(kind, Origin::Carried, json);
    if role == Role::Assistant {
        let parts = of_model(&[], line, At::default(), content, |_, _| {});
        return parts.into_iter().map(|part| carried(part.kind, part.json)).collect();
    }
    let UserParts { results, has_message, .. } = UserParts::of(line, content);
    let results = results.into_iter().map(|result| carried(ItemKind::Result(result.call_id), result.json));
    results.chain(has_message.then(|| user_message(line, content.get(), Origin::Carried))).collect()
}

fn user_message_item(content: Raw<'_>) -> String {
    let parts: Vec<_> = match Object::of(content) {
        Some(only) => Vec::from_iter(input_part(&only)),
        None if content.get().starts_with('[') => json::objects(content).filter_map(|it| input_part(&it.1)).collect(),
        None => vec![items::input_text(&as_string(content))],
    };
    format!(r#"{{"type":"message","role":"user","content":[{}]}}"#, parts.join(","))
}

fn input_part(part: &Object<'_>) -> Option<String> {
    if let Some(text) = part.get("text") {
        return Some(items::input_text(&as_string(text)));
    }
    let inline = part.object("inlineData");
    if let Some((media_type, data)) = inline.str("mimeType").zip(inline.str("data")) {
        return Some(items::input_file(&media_type, &format!("data:{media_type};base64,{data}")));
    }
    let file = part.object("fileData");
    Some(items::input_file(&file.str("mimeType").unwrap_or_default(), &file.str("fileUri")?))
}

fn call_item(function: Raw<'_>) -> String {
    let function = Object::of(function).unwrap_or_default();
    items::function_call(&quote(&call_id(&function)), function.get("name"), function.get("args"))
}

/// The model is told a response's one `output` or `error`, or else all its JSON.
fn result_item(function: Raw<'_>) -> String {
    let function = Object::of(function).unwrap_or_default();
    let response = function.object("response");
    let only = response.get("output").or(response.get("error")).filter(|_| response.members().count() == 1);
    let text = only.filter(|only| only.get().starts_with('"')).or(function.get("response"));
    let files = function.array("parts").into_iter().filter_map(|part| input_part(&Object::of(part)?));
    items::output_with_files(&quote(&call_id(&function)), &text.map_or_else(|| quote(""), as_string), files.collect())
}
