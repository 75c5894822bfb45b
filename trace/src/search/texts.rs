//! The texts of a session that are searched, each with the event that holds it.

use std::collections::{HashMap, HashSet};

use rollbook_core::json::{self, Raw, TokenKind};
use rollbook_core::words;
use rollbook_sources::{ToolKind, file_edits};

use crate::event::{CallKind, Event, Item, ItemKind, Origin, Record, Requester, Role};
use crate::{Call, CallId, Payload, ToolCall, Trace};

words! {
    /// A kind of text in a session.
    Field {
        /// What a person asked, or what an agent asked of its sub-agent.
        Prompt = "prompt",
        /// What the model said.
        Answer = "answer",
        /// The readable part of the model's reasoning.
        Reasoning = "reasoning",
        /// A shell command.
        Command = "command",
        /// A file that a call names or changed.
        Path = "path",
        /// Any other argument of a call, such as a patch or a file's new content.
        Input = "input",
        /// What a tool gave back.
        Output = "output",
        /// What the agent added to the conversation, such as instructions, summaries and notices, and its errors.
        Context = "context",
    }
}

/// What gives at most one match: a message, a call's arguments, or its result.
pub(super) struct Passage {
    /// Its texts, the most telling first.
    pub(super) texts: Vec<(Field, String)>,
    pub(super) tool: Option<String>,
    /// The call that it is the result of. A session has a result twice: as the tool gave it, and as the model saw it.
    pub(super) result_of: Option<CallId>,
    /// Whether it repeats what was said earlier, in this session or in one that it descends from.
    pub(super) is_copy: bool,
}

impl Passage {
    fn of(field: Field, text: String) -> Self {
        Self { texts: vec![(field, text)], tool: None, result_of: None, is_copy: false }
    }
}

/// Gives the passages of a session's events, which it must be shown in order.
pub(super) struct Passages<'a> {
    trace: &'a Trace,
    /// The tool of each call that is only an item, by the provider's id for the call.
    copied_calls: HashMap<String, String>,
    /// The provider's id of each call that has an event of its own.
    own_calls: HashSet<&'a str>,
    cells_with_commands: HashSet<CallId>,
}

impl<'a> Passages<'a> {
    pub(super) fn new(trace: &'a Trace) -> Self {
        let calls = || trace.session().calls.values();
        let cell_of = |call: &Call| if let Requester::CodeCell(cell) = call.requester { Some(cell) } else { None };
        Self {
            trace,
            copied_calls: HashMap::new(),
            own_calls: calls().map(|call| call.call_id.as_str()).collect(),
            cells_with_commands: calls().filter(|call| call.command.is_some()).filter_map(cell_of).collect(),
        }
    }

    pub(super) fn of(&mut self, record: &Record) -> Vec<Passage> {
        let calls = &self.trace.session().calls;
        let note = |message: &String| Passage::of(Field::Context, message.clone());
        match &record.event {
            Event::ItemAdded { item, .. } => Vec::from_iter(self.item(item)),
            Event::InferenceFinished { response, .. } => {
                response.output.iter().filter_map(|it| self.item(it)).collect()
            }
            Event::CompactionFinished { summary, .. } => summary.iter().filter_map(|item| self.item(item)).collect(),
            Event::Forked { history, .. } => {
                history.iter().filter_map(|item| Some(Passage { is_copy: true, ..self.item(item)? })).collect()
            }
            Event::CallRequested { .. } => Vec::from_iter(calls.get(&CallId(record.seq)).map(|it| self.request(it))),
            Event::CallFinished { call, result, .. } => vec![self.output(*call, self.text(&result.output))],
            Event::TurnEnded { error: Some(error), .. } => vec![note(&error.message)],
            _ => Vec::new(),
        }
    }

    /// Text that cannot be read has been reported as a flaw of the session, or is by `check`.
    fn text(&self, payload: &Payload) -> String {
        String::from_utf8_lossy(&self.trace.read(payload).unwrap_or_default()).into_owned()
    }

    fn item(&mut self, item: &Item) -> Option<Passage> {
        let is_copy = item.origin == Origin::Carried;
        let content = || crate::Content::parse(&self.trace.read(&item.json).unwrap_or_default());
        let passage = match (&item.kind, item.origin) {
            (ItemKind::Call(id), _) if !is_copy && self.own_calls.contains(id.as_str()) => return None,
            (ItemKind::Call(id), _) => {
                let call = content().call?;
                self.copied_calls.insert(id.clone(), call.name.clone());
                let texts = arguments(&call, call.command(), Field::Input);
                Passage { texts, tool: Some(call.name), result_of: None, is_copy }
            }
            (ItemKind::Result(_), Origin::Tool(call)) => self.output(call, content().text),
            (ItemKind::Result(id), _) => {
                Passage { tool: self.copied_calls.get(id).cloned(), ..Passage::of(Field::Output, content().text) }
            }
            (ItemKind::Reasoning, _) => Passage::of(Field::Reasoning, content().text),
            (ItemKind::Message(Role::User), Origin::User | Origin::Agent | Origin::Carried) => {
                Passage::of(Field::Prompt, content().text)
            }
            (ItemKind::Message(Role::Assistant), Origin::Model(_) | Origin::Carried) => {
                Passage::of(Field::Answer, content().text)
            }
            _ => Passage::of(Field::Context, content().text),
        };
        Some(Passage { is_copy, ..passage })
    }

    fn request(&self, call: &Call) -> Passage {
        // Where the source lacks the commands that a code cell ran, its program is all that tells of them.
        let is_command = call.kind == CallKind::CodeCell && !self.cells_with_commands.contains(&call.id);
        let asked = ToolCall::new("", &call.name, self.text(&call.input));
        let command = call.command.as_ref().map(|command| self.text(command));
        let mut texts = arguments(&asked, command, if is_command { Field::Command } else { Field::Input });
        texts.extend(call.result.iter().flat_map(|it| &it.files).map(|file| (Field::Path, file.path.clone())));
        Passage { texts, tool: Some(call.name.clone()), result_of: None, is_copy: false }
    }

    fn output(&self, call: CallId, text: String) -> Passage {
        let tool = self.trace.session().calls.get(&call).map(|call| call.name.clone());
        Passage { tool, result_of: Some(call), ..Passage::of(Field::Output, text) }
    }
}

/// The texts in a call's arguments. `raw_field` is what they count as if they are not JSON.
fn arguments(call: &ToolCall, command: Option<String>, raw_field: Field) -> Vec<(Field, String)> {
    let mut texts = Vec::from_iter(command.clone().map(|command| (Field::Command, command)));
    if ToolKind::of(&call.name) == ToolKind::Patch {
        let paths = file_edits(&call.input).into_iter().flat_map(|edit| [Some(edit.path), edit.moved_to]);
        texts.extend(paths.flatten().map(|path| (Field::Path, path)));
    }
    let Some(values) = values_in(&call.input) else {
        texts.push((raw_field, call.input.clone()));
        return texts;
    };
    for (key, value) in values.into_iter().filter(|(_, value)| Some(value) != command.as_ref()) {
        texts.push((if is_path_key(key) { Field::Path } else { Field::Input }, value));
    }
    texts.sort_by_key(|(field, _)| *field);
    texts
}

/// Tools that Rollbook does not know take paths too, so this goes by the argument's name.
fn is_path_key(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    ["path", "paths", "file", "files", "filename"].iter().any(|ending| key.ends_with(ending))
}

/// The decoded strings and the numbers in `text`, each after the latest key, if `text` is a JSON object or array.
pub(super) fn values_in(text: &str) -> Option<Vec<(&str, String)>> {
    text.trim_start().starts_with(['{', '[']).then(|| Raw::parse(text.as_bytes()))??;
    let mut key = "";
    let mut values = Vec::new();
    for (kind, place) in json::tokens(text.as_bytes()) {
        match kind {
            TokenKind::Key => key = &text[place],
            TokenKind::String => {
                let quoted = text.as_bytes().get(place.start - 1..=place.end)?;
                values.push((key, json::string(Raw::parse(quoted)?)?.into_owned()));
            }
            TokenKind::Bare => values.push((key, text[place].to_owned())),
            TokenKind::OpenObject | TokenKind::OpenArray | TokenKind::Close => {}
        }
    }
    Some(values)
}
