//! One conversation's messages as the steps of a transcript.

use rollbook_core::builder::CallRequest;
use rollbook_core::event::{CallResult, CallStatus, InferenceStatus, Item, ItemKind, Origin, Response, Role, Settings};
use rollbook_core::json::{Object, Raw, quote};
use rollbook_core::{Payload, Timestamp, ToolCall, build};

use super::message::{Block, Call, Content, Message, Output, decoded};
use crate::atif::inspect_call;
use crate::derived::At;
use crate::frameworks::{ErrorMark, Framework, Reading};
use crate::transcript::{Body, Invocation, Part, Reply, Step, Thread, ToolResult};

#[derive(Default)]
pub(crate) struct Steps {
    pub(crate) list: Vec<Step>,
    pub(crate) settings: Settings,
    /// The calls of the latest reply that have no result yet.
    pub(super) open: Vec<OpenCall>,
    /// How many calls have had no id.
    unnamed: u32,
    /// Whether the last step is a reply to which further items may belong.
    is_reply_open: bool,
}

pub(super) struct OpenCall {
    pub(super) call: ToolCall,
    pub(super) run: Option<usize>,
    /// Whether the provider's id for it is not known, so that a result with any id may be its own.
    is_unnamed: bool,
    /// Whether the model wrote it in its text, so that its result is a message.
    is_in_text: bool,
}

impl Steps {
    pub(crate) fn push(&mut self, at: At, body: Body) {
        self.is_reply_open = false;
        self.list.push(Step { at, is_own: true, body });
    }

    pub(crate) fn finish(self, at: At) -> Thread {
        Thread::new(At { time: self.list.first().and_then(|step| step.at.time), ..at }, self.settings, self.list)
    }

    /// Adds a message of a list, with the model, the usage and the time that it may have.
    pub(crate) fn add(&mut self, at: At, text: &str, message: &Object<'_>) {
        let at = At { time: at.time.or_else(|| time_of(message)), ..at };
        for read in Message::read(text, message) {
            match read {
                Message::Reply(blocks, is_item) => self.reply_in_list(at, &blocks, is_item, message),
                Message::System(content) if self.list.is_empty() && self.settings.instructions.is_none() => {
                    self.settings.instructions = Some(Payload::new(content.text()));
                }
                Message::Result(output) => self.result(at, &output),
                other => self.input(at, &other),
            }
        }
    }

    fn reply_in_list(&mut self, at: At, blocks: &[Block], is_item: bool, message: &Object<'_>) {
        if !(is_item && self.is_reply_open) {
            let usage = super::usage(&message.object("usage"));
            let response = build!(Response { usage, ..Response::empty(InferenceStatus::Completed) });
            self.reply(at, &[], Reply { model: message.string("model"), ..Reply::new(at, response) });
        }
        let parts = self.parts(at, blocks);
        if let Some(reply) = self.latest_reply() {
            reply.parts.extend(parts);
        }
        self.is_reply_open = is_item;
    }

    pub(crate) fn latest_reply(&mut self) -> Option<&mut Reply> {
        self.list.iter_mut().rev().find_map(|step| match &mut step.body {
            Body::Reply(reply) => Some(&mut **reply),
            _ => None,
        })
    }

    /// Adds a message that is neither a reply nor a result.
    pub(super) fn input(&mut self, at: At, message: &Message) {
        match message {
            Message::System(content) => self.push(at, Body::Input(item(content, Role::Developer, Origin::Environment))),
            Message::User(content) => self.push(at, Body::Input(item(content, Role::User, Origin::User))),
            Message::Unknown(role) => self.push(at, Body::Unknown(format!("message/{role}"))),
            Message::Reply(..) | Message::Result(_) => {}
        }
    }

    /// Adds a message in the user's role that a program wrote.
    pub(crate) fn notice(&mut self, at: At, content: &Content) {
        self.push(at, Body::Input(item(content, Role::User, Origin::Notice)));
    }

    pub(crate) fn reply(&mut self, at: At, blocks: &[Block], reply: Reply) {
        self.open.clear();
        let parts = self.parts(at, blocks);
        self.push(at, Body::Reply(Reply { parts, ..reply }.into()));
    }

    fn parts(&mut self, at: At, blocks: &[Block]) -> Vec<Part> {
        let part = |block: &Block| {
            let call = block.call().map(|call| self.open_call(call, false));
            let (kind, json) = block_item(block, call.as_ref().map_or("", |call| &call.request.call_id));
            Part { at, kind, json, call }
        };
        blocks.iter().map(part).collect()
    }

    fn open_call(&mut self, call: &Call, is_in_text: bool) -> Box<Invocation> {
        let is_unnamed = call.id.is_empty();
        self.unnamed += u32::from(is_unnamed);
        let id = if is_unnamed { format!("unnamed_{}", self.unnamed) } else { call.id.clone() };
        let input = decoded(&call.arguments).into_owned();
        let request = CallRequest::new(id.clone(), call.name.clone(), input.as_str().into());
        let mut invocation =
            Invocation { request: CallRequest { inferred: call.is_inferred, ..request }, writes: None };
        inspect_call(&mut invocation, Raw::parse(input.as_bytes()));
        let is_unnamed = is_unnamed || call.has_item_id();
        self.open.push(OpenCall { call: ToolCall::new(id, &call.name, input), run: call.run, is_unnamed, is_in_text });
        invocation.into()
    }

    /// Notes that the text of the latest reply asks for `call`.
    pub(crate) fn call_in_text(&mut self, call: &ToolCall) {
        let call = Call { name: call.name.clone(), arguments: quote(&call.input), ..Call::default() };
        let invocation = self.open_call(&call, true);
        match self.latest_reply().and_then(|reply| reply.parts.iter_mut().rfind(|part| part.call.is_none())) {
            Some(part) => part.call = Some(invocation),
            None => drop(self.open.pop()),
        }
    }

    pub(crate) fn has_open_calls(&self) -> bool {
        !self.open.is_empty()
    }

    /// Whether a call in the latest reply's text has yet to be answered.
    pub(crate) fn awaits_message(&self) -> bool {
        self.open.iter().any(|open| open.is_in_text)
    }

    /// Notes that the open calls will get no result.
    pub(crate) fn abandon_calls(&mut self, at: At) {
        if !std::mem::take(&mut self.open).is_empty() {
            self.push(at, Body::Abandon);
        }
    }

    /// The index of the open call that `output` answers.
    pub(super) fn answered_by(&self, output: &Output) -> Option<usize> {
        let may_be = |open: &OpenCall| open.is_unnamed || output.id.is_empty();
        let by_id = self.open.iter().position(|open| open.call.call_id == output.id);
        by_id
            .or_else(|| self.open.iter().position(|open| may_be(open) && open.call.name == output.name))
            .or_else(|| self.open.iter().position(may_be))
    }

    pub(crate) fn result(&mut self, at: At, output: &Output) {
        let open = self.answered_by(output).map(|index| self.open.remove(index));
        if open.is_none() && output.id.is_empty() {
            // The call was written in some way that is not known, so the two cannot be judged as a pair.
            return self.notice(at, &output.content);
        }
        let is_message = open.as_ref().is_some_and(|open| open.is_in_text);
        let call = open.map_or_else(|| ToolCall::new(&output.id, &output.name, ""), |open| open.call);
        let content = &output.content;
        let json = if is_message { content.message_item(Role::User) } else { content.result_item(&call.call_id) };
        let result = call_result(&call, output);
        let result = ToolResult { is_message, ..ToolResult::new(call.call_id, Payload::new(json), result) };
        self.push(at, Body::Result(result.into()));
    }

    /// The last step, if it is a result.
    pub(crate) fn latest_result(&mut self) -> Option<&mut ToolResult> {
        if let Body::Result(result) = &mut self.list.last_mut()?.body { Some(result) } else { None }
    }

    /// Adds a message that joins the context only when a later step keeps it.
    pub(super) fn hold(&mut self, at: At, message: &Message) {
        let carried = |(kind, json)| Item::new(kind, Origin::Carried, json);
        let items = match message {
            Message::System(content) => vec![item(content, Role::Developer, Origin::Carried)],
            Message::User(content) => vec![item(content, Role::User, Origin::Carried)],
            Message::Reply(blocks, _) => {
                blocks.iter().map(|it| carried(block_item(it, it.call().map_or("", |call| &call.id)))).collect()
            }
            Message::Result(Output { id, content, .. }) => {
                vec![carried((ItemKind::Result(id.clone()), Payload::new(content.result_item(id))))]
            }
            Message::Unknown(_) => Vec::new(),
        };
        items.into_iter().for_each(|item| self.push(at, Body::Held(item)));
    }
}

fn item(content: &Content, role: Role, origin: Origin) -> Item {
    Item::new(ItemKind::Message(role), origin, Payload::new(content.message_item(role)))
}

/// The Responses item for `block`. If that is a call, it gets the id `call_id`.
fn block_item(block: &Block, call_id: &str) -> (ItemKind, Payload) {
    let (kind, json) = match block {
        Block::Text(text) => (
            ItemKind::Message(Role::Assistant),
            format!(r#"{{"type":"message","role":"assistant","content":[{{"type":"output_text","text":{text}}}]}}"#),
        ),
        Block::Reasoning(text) => (
            ItemKind::Reasoning,
            format!(r#"{{"type":"reasoning","summary":[{{"type":"summary_text","text":{text}}}]}}"#),
        ),
        Block::Call(Call { name, arguments, .. }) => {
            let [id, name] = [call_id, name].map(quote);
            let json = format!(r#"{{"type":"function_call","call_id":{id},"name":{name},"arguments":{arguments}}}"#);
            (ItemKind::Call(call_id.into()), json)
        }
        Block::Other(kind, json) => (ItemKind::Other(kind.clone()), json.clone()),
    };
    (kind, Payload::new(json))
}

/// How `call` ended: as the log says, or else as far as its result shows.
fn call_result(call: &ToolCall, output: &Output) -> CallResult {
    let text = output.content.text();
    let mark = match output.status {
        Some(CallStatus::Succeeded) => ErrorMark::Unset,
        Some(_) => ErrorMark::Set,
        None if output.could_be_marked => ErrorMark::Unset,
        None => ErrorMark::Impossible,
    };
    let Reading { status, output: printed, exit_code } = Framework::NONE.read_result(call, &text, mark);
    let is_worded_as_error = ["Error:", "Error ", "ERROR:"].iter().any(|start| text.starts_with(start));
    let status = match (output.status, status) {
        // A tool that returns has not raised, though its command or its answer may still say that it failed.
        (None | Some(CallStatus::Succeeded), CallStatus::NotRecorded) if is_worded_as_error => CallStatus::Failed,
        (Some(stated), CallStatus::NotRecorded) => stated,
        (None | Some(CallStatus::Succeeded | CallStatus::Failed), read) => read,
        (Some(stated), _) => stated,
    };
    let images = output.content.images().iter().map(|url| url.as_str().into()).collect();
    build!(CallResult { exit_code, images, ..CallResult::new(status, Payload::new(printed.unwrap_or(text))) })
}

/// The time in the member `timestamp`: seconds or milliseconds since 1970, or a date, which is UTC unless it has a zone.
pub(crate) fn time_of(object: &Object<'_>) -> Option<Timestamp> {
    /// As seconds this is in the year 5138, and as milliseconds in 1973.
    const MAX_SECONDS: f64 = 1e11;
    let counted = object.number::<f64>("timestamp").filter(|count| (0.0..MAX_SECONDS * 1000.0).contains(count));
    counted.map(|count| Timestamp((if count < MAX_SECONDS { count * 1000.0 } else { count }) as i64)).or_else(|| {
        let time = object.str("timestamp")?;
        Timestamp::parse(&time).or_else(|| Timestamp::parse(&format!("{time}Z")))
    })
}
