//! Deriving the events of a run from its messages.

use std::sync::Arc;

use rollbook_core::builder::SessionStart;
use rollbook_core::error::Result;
use rollbook_core::event::{CallStatus, Failure, FailureKind, Gap, InferenceStatus, Response};
use rollbook_core::json::{self, Object};
use rollbook_core::{Payload, ToolCall, build};

use super::NAME;
use crate::conversation::{self, Block, Content, Message, Output, Steps, time_of};
use crate::dataset::Document;
use crate::derived::{At, Derived};
use crate::document;
use crate::file::SourceFile;
use crate::frameworks::{Framework, Opening, Speaker, TextProtocol};
use crate::task::Task;
use crate::transcript::{self, Body, Reply};

const SUBMITTED: &str = "Submitted";

/// A message, with its place and its JSON.
type Listed<'a> = (At, &'a str, Object<'a>);

pub(super) fn read(id: &str, files: &[Arc<SourceFile>], out: &mut Derived) -> Result<()> {
    let Some(file) = files.first() else { return Ok(()) };
    let document = Document::load(file)?;
    let text = &*document.text;
    let mut messages = Vec::new();
    let frame;
    let root = match document.root() {
        Some(root) => {
            let listed = root.get("messages").into_iter().flat_map(json::objects);
            messages.extend(listed.map(|(text, message)| (document.at(text), text, message)));
            root
        }
        None => {
            document::records((file, 0), text, "messages", &[], out, |line, message| {
                messages.push((At { time: None, ..line.at(&message) }, "{}", message));
            });
            frame = format!(r#"{{"info":{}}}"#, document::member(text.as_bytes(), "info").map_or("{}", |it| it.get()));
            Object::parse(frame.as_bytes()).unwrap_or_default()
        }
    };
    write_events(id, &root, &messages, out);
    Ok(())
}

pub(super) fn is_trajectory(root: &Object<'_>) -> bool {
    root.str("trajectory_format").is_some_and(|format| format.starts_with(NAME))
        || root.object("info").get("mini_version").is_some()
}

/// Whether `messages`, which are in the dataset's `row`, are a run of this agent.
pub(crate) fn wrote(row: &Object<'_>, messages: &[Listed<'_>]) -> bool {
    is_trajectory(row) || Prompts::of(messages).framework().name == Some(NAME)
}

/// The texts of the first two messages.
struct Prompts([String; 2]);

impl Prompts {
    fn of(messages: &[Listed<'_>]) -> Self {
        let text = |at: usize| Some(Content::of(messages.get(at)?.2.get("content")?).text());
        Self([0, 1].map(|at| text(at).unwrap_or_default()))
    }

    fn opening(&self) -> Opening<'_> {
        Opening { user_agent: "", system: &self.0[0], prompt: &self.0[1], offers_tools: false }
    }

    fn framework(&self) -> &'static Framework {
        Framework::of(&self.opening())
    }
}

/// Derives the events of the run that has these `messages`. `root` is what else is known of it.
pub(crate) fn write_events(id: &str, root: &Object<'_>, messages: &[Listed<'_>], out: &mut Derived) {
    let info = root.object("info");
    let config = info.object("config");
    let mut run = Run::new(&Prompts::of(messages));
    let model = config.object("model").string("model_name").or_else(|| root.string("model"));
    let (provider, name) = model.as_deref().and_then(|model| model.split_once('/')).unzip();
    run.steps.settings.provider = provider.map(Into::into);
    run.steps.settings.model = name.map(Into::into).or(model.clone());
    run.steps.settings.cwd = config.object("environment").string("cwd").filter(|cwd| !cwd.is_empty());
    let status = info.string("exit_status").filter(|status| !status.is_empty());
    for (index, (at, text, message)) in messages.iter().enumerate() {
        let at = At { time: time_of(message).or_else(|| time_of(&message.object("extra"))), ..*at };
        // Version 1 puts the submission, or the reason why it stopped, in a last message of the user's.
        let is_last_word =
            index > 1 && index + 1 == messages.len() && message.str("role").is_some_and(|it| it == "user");
        let said = || message.get("content").map(Content::of).unwrap_or_default();
        match status.as_deref() {
            _ if message.str("role").is_some_and(|role| role == "exit") => {
                let own = message.object("extra").string("exit_status");
                run.end(at, own.as_deref().or(status.as_deref()).unwrap_or(SUBMITTED), said());
            }
            Some(status)
                if is_last_word && (status == SUBMITTED || !run.steps.has_open_calls()) && is_limit_or_end(status) =>
            {
                run.end(at, status, said());
            }
            _ => run.add(at, text, message),
        }
    }
    if let Some(status) = status.as_deref().filter(|_| !run.has_ended) {
        let at = run.steps.list.last().map(|step| step.at).unwrap_or_default();
        run.end(at, status, info.get("submission").map(Content::of).unwrap_or_default());
    }
    let is_end_known = run.has_ended || is_trajectory(root);
    let threads = vec![run.steps.finish(At::default())];
    let mut gaps = conversation::gaps(&threads);
    gaps.extend((!is_end_known).then_some(Gap::TurnEnds));
    out.task = Task::of_row(root).if_any();
    let version = info.string("mini_version").unwrap_or_default();
    transcript::write_events(SessionStart { version, ..SessionStart::new(id, NAME, gaps) }, threads, out);
}

fn is_limit(status: &str) -> bool {
    matches!(status, "LimitsExceeded" | "TimeExceeded")
}

fn is_limit_or_end(status: &str) -> bool {
    status == SUBMITTED || is_limit(status)
}

struct Run {
    steps: Steps,
    framework: &'static Framework,
    protocol: TextProtocol,
    has_replied: bool,
    has_ended: bool,
}

impl Run {
    fn new(prompts: &Prompts) -> Self {
        // Its user may have rewritten the prompts that it is known by.
        let framework = Framework::named(NAME);
        let protocol = TextProtocol::of(framework, &prompts.opening());
        Self { steps: Steps::default(), framework, protocol, has_replied: false, has_ended: false }
    }

    fn add(&mut self, at: At, text: &str, message: &Object<'_>) {
        let extra = message.object("extra");
        // On the Responses API, the whole response stands for the message.
        if let Some(items) = message.get("output").filter(|_| message.get("call_id").is_none()) {
            return self.reply(at, &Message::blocks_in(Message::read_all(items)), message, &extra);
        }
        for read in Message::read(text, message) {
            match read {
                Message::Reply(blocks, _) => self.reply(at, &blocks, &extra.object("response"), &extra),
                Message::Result(output) => self.observation(at, &output, &extra),
                Message::User(content) if self.has_replied || extra.get("interrupt_type").is_some() => {
                    self.feedback(at, content, text, message);
                }
                _ => self.steps.add(at, text, message),
            }
        }
    }

    fn reply(&mut self, at: At, blocks: &[Block], response: &Object<'_>, extra: &Object<'_>) {
        self.has_replied = true;
        // A person refused the calls that have no result, and the agent says so in a message.
        self.steps.abandon_calls(at);
        self.steps.reply(at, blocks, reply_of(at, response));
        if self.steps.has_open_calls() {
            return;
        }
        let command = |(_, action): (&str, Object<'_>)| ToolCall::new("", "bash", action.only(&["command"]));
        let calls = match extra.get("actions") {
            Some(actions) => json::objects(actions).map(command).collect(),
            None => self.protocol.calls(&Block::text_of(blocks)),
        };
        calls.iter().take(1).for_each(|call| self.steps.call_in_text(call));
    }

    /// Adds a message in the user's role that follows the task: what a command did, a complaint, or a person's words.
    fn feedback(&mut self, at: At, content: Content, text: &str, message: &Object<'_>) {
        let extra = message.object("extra");
        let interruption = extra.str("interrupt_type");
        if interruption.as_deref() == Some("FormatError") {
            // Version 2 leaves an answer that it cannot parse out of the conversation, though it was paid for.
            self.steps.reply(at, &[], reply_of(at, &extra.object("response")));
            self.steps.notice(at, &content);
        } else if self.framework.speaker(&content.text()) == Speaker::Person {
            self.steps.abandon_calls(at);
            self.steps.push(at, Body::Interrupt);
            self.steps.add(at, text, message);
        } else if self.steps.awaits_message() {
            self.observation(at, &Output { content, ..Output::default() }, &extra);
        } else {
            self.steps.notice(at, &content);
        }
    }

    fn observation(&mut self, at: At, output: &Output, extra: &Object<'_>) {
        self.steps.result(at, output);
        let Some(result) = self.steps.latest_result().map(|it| &mut it.result) else { return };
        if let Some(code) = extra.number("returncode") {
            result.exit_code = Some(code);
            result.status = if code == 0 { CallStatus::Succeeded } else { CallStatus::Failed };
        }
        // The model may have been shown only its start and its end.
        if let Some(printed) = extra.string("raw_output") {
            let exception = extra.string("exception_info").unwrap_or_default();
            result.output = Payload::new(printed + &exception);
        }
    }

    fn end(&mut self, at: At, status: &str, said: Content) {
        self.has_ended = true;
        let message = Some(said.text()).filter(|it| !it.is_empty() && it != status);
        let message = message.map_or_else(|| status.to_owned(), |said| format!("{status}: {said}"));
        let body = match status {
            SUBMITTED => {
                if self.steps.has_open_calls() {
                    self.steps.result(at, &Output { content: said, ..Output::default() });
                    self.steps.latest_result().into_iter().for_each(|it| it.result.status = CallStatus::Succeeded);
                }
                Body::TurnEnd(None)
            }
            "KeyboardInterrupt" | "UserInterruption" => Body::Interrupt,
            _ if is_limit(status) => Body::TurnEnd(Some(Failure::new(FailureKind::Limit, message))),
            _ => Body::TurnEnd(Some(conversation::failure(&message))),
        };
        self.steps.push(at, body);
    }
}

/// A reply without its parts, from the provider's `response`.
fn reply_of(at: At, response: &Object<'_>) -> Reply {
    let usage = conversation::usage(&response.object("usage"));
    let answer = build!(Response { usage, id: response.string("id"), ..Response::empty(InferenceStatus::Completed) });
    Reply { model: response.string("model"), ..Reply::new(at, answer) }
}
