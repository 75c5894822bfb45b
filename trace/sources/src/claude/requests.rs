//! Rebuilding the requests that a transcript records.
//!
//! | Line | Holds |
//! | --- | --- |
//! | `api-request-shape` | A system prompt and tools, under a hash |
//! | `api-request-blob` | One message as it was sent, under a hash, unless a [run](super::message_runs) of lines is that message |
//! | `api-request` | One attempt: its options, its shape, how many messages it keeps of an earlier request, and the hashes of the rest |
//!
//! Marks for the cache are not put back, since each would make a copy of its message.

use std::collections::HashMap;

use rollbook_core::event::{Item, Origin, Role, Wire};
use rollbook_core::json::{self, Object, Raw};
use rollbook_core::payload::{Conversion, View};
use rollbook_core::{Payload, Timestamp};

use super::key::Key;
use super::message_runs::{MessageHash, Run, parse_hash};
use crate::lines::{self, RawLine};
use crate::transcript::{RequestBody, SentRequest, blocks};

/// The words with which the text of CLAUDE.md and its kin is introduced.
const INSTRUCTIONS_SIGN: &str = "Codebase and user instructions";
/// How far into its text block that stands.
const SIGN_WITHIN_BYTES: usize = 400;
/// A request is followed back through at most this many that have no body, so that a lost message costs little.
const MAX_SKIPPED_REQUESTS: usize = 64;
const HEAD: View = View::Item(&Conversion(|shape| {
    let members = Object::of(shape).unwrap_or_default().only(&["system", "tools"]);
    let members = members.strip_suffix('}').unwrap_or_default();
    format!(r#"{members}{}"messages":["#, if members == "{" { "" } else { "," })
}));

#[derive(Clone)]
struct Shape {
    head: Payload,
    system_prompt: Option<Payload>,
    tools: Option<Payload>,
}

struct Recorded {
    time: Option<Timestamp>,
    model: Option<String>,
    shape: Option<Shape>,
    /// What follows the messages.
    options: Payload,
    /// The index of the request whose first `keep` messages it starts with.
    base: Option<usize>,
    keep: usize,
    /// The other messages. One that the file lacks is `None`.
    tail: Vec<Option<Payload>>,
    /// The project's instructions, and the index of the message that has them.
    instructions: Option<(usize, Item)>,
}

/// Which runs are hashed. That is a tenth of the time of a `check`, and only the bodies of requests need it.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Hashing {
    /// No body is wanted.
    #[default]
    Never,
    /// All, unless a reply comes before any record of a request. An older version wrote that reply.
    IfRecorded,
    /// Such a reply has come.
    Stopped,
    Always,
}

/// The requests of one file, by their indexes.
#[derive(Default)]
pub(super) struct Requests {
    hashing: Hashing,
    /// Redaction changes messages, and leaves their hashes as they were.
    is_redacted: bool,
    shapes: HashMap<MessageHash, Shape>,
    messages: HashMap<MessageHash, Payload>,
    instructions: HashMap<MessageHash, Item>,
    run: Option<Run>,
    /// The runs since the latest request.
    new_runs: Vec<Payload>,
    all: Vec<Recorded>,
    by_id: HashMap<Key, usize>,
    /// The latest request that was given a body.
    latest_body: Option<usize>,
}

impl Requests {
    pub(super) fn new(hashing: Hashing, is_redacted: bool) -> Self {
        Self { hashing, is_redacted, ..Self::default() }
    }

    /// Whether a newer version went on with an older one's session, so that its requests name runs that were not hashed.
    pub(super) fn lacks_runs(&self) -> bool {
        self.hashing == Hashing::Stopped && !self.all.is_empty()
    }

    fn finds_messages(&self) -> bool {
        matches!(self.hashing, Hashing::IfRecorded | Hashing::Always)
    }

    /// `None` if the record is not understood, as for a message.
    pub(super) fn add_shape(&mut self, line: RawLine<'_>, record: &mut Object<'_>) -> Option<()> {
        let (members, shape) = record.take_with_text("shape")?;
        self.shapes.entry(parse_hash(&record.str("shapeHash")?)?).or_insert_with(|| Shape {
            head: line.span_of(shape, HEAD),
            system_prompt: members.get("system").map(|system| line.span(system, View::Text)),
            tools: members.get("tools").map(|tools| line.span(tools, View::Json)),
        });
        Some(())
    }

    pub(super) fn add_message(&mut self, line: RawLine<'_>, record: &mut Object<'_>) -> Option<()> {
        let hash = parse_hash(&record.str("hash")?)?;
        let (message, text) = record.take_with_text("message")?;
        self.messages.entry(hash).or_insert_with(|| line.span_of(text, View::Json));
        let content = message.get("content").filter(|_| lines::mentions(text.as_bytes(), INSTRUCTIONS_SIGN));
        let mut texts = content.into_iter().flat_map(json::objects).filter_map(|(_, block)| block.get("text"));
        if let Some(found) = texts.find(|text| is_instructions(*text)) {
            self.instructions.insert(hash, blocks::input(line, found, Role::User, Origin::Instructions));
        }
        Some(())
    }

    /// Notes the `message` of a line of the user or the model.
    pub(super) fn add_line(&mut self, line: RawLine<'_>, message: &Object<'_>) -> Option<()> {
        let is_reply = || message.str("role").is_some_and(|role| role == "assistant");
        if self.hashing == Hashing::IfRecorded && self.all.is_empty() && is_reply() {
            self.hashing = Hashing::Stopped;
        }
        self.finds_messages().then_some(())?;
        let going_on = self.run.take().filter(|run| run.takes(message));
        let content = message.get("content")?;
        if going_on.is_some() {
            self.new_runs.pop();
        }
        let run = self.run.insert(going_on.or_else(|| Run::new(line, message))?);
        let hash = run.extend(line, content);
        self.new_runs.push(run.payload());
        self.messages.entry(hash?).or_insert_with(|| run.payload());
        Some(())
    }

    /// A compaction ends the current run.
    pub(super) fn end_run(&mut self) {
        self.run = None;
    }

    /// Returns the request's index.
    pub(super) fn add_request(&mut self, time: Option<Timestamp>, record: &Object<'_>) -> usize {
        let hash = |hex: Raw<'_>| parse_hash(&json::string(hex)?);
        let hashes: Vec<_> = record.array("tail").into_iter().map(hash).collect();
        let keep = record.number("keep").unwrap_or(0);
        let base = self.index_of(record.str("base").as_deref()).filter(|_| keep > 0);
        let kept_instructions = base.and_then(|base| self.all[base].instructions.clone()).filter(|(at, _)| *at < keep);
        let mut numbered = hashes.iter().enumerate();
        let new_instructions =
            || numbered.find_map(|(at, hash)| Some((keep.checked_add(at)?, self.instructions.get(&(*hash)?)?.clone())));
        let instructions = kept_instructions.or_else(new_instructions);
        let params = record.object("params");
        let request = Recorded {
            time,
            model: params.string("model"),
            shape: record.get("shapeHash").and_then(hash).and_then(|hash| self.shapes.get(&hash)).cloned(),
            options: self.options(&params),
            base,
            keep,
            tail: self.find_messages(&hashes),
            instructions,
        };
        self.by_id.extend(record.str("id").map(|id| (Key::of(&id), self.all.len())));
        self.all.push(request);
        self.all.len() - 1
    }

    /// The end of a request's body. Its `betas` were sent as a header.
    fn options(&self, params: &Object<'_>) -> Payload {
        if !self.finds_messages() {
            return Payload::default();
        }
        let members = params.with("betas", None);
        let text = format!("]{}{}", if members == "{}" { "" } else { "," }, &members[1..]);
        let same = self.all.last().filter(|last| last.options.bytes().is_some_and(|bytes| *bytes == text));
        same.map_or_else(|| Payload::new(text), |last| last.options.clone())
    }

    fn find_messages(&mut self, hashes: &[Option<MessageHash>]) -> Vec<Option<Payload>> {
        let runs = std::mem::take(&mut self.new_runs);
        if self.is_redacted {
            // A request ends with the runs since the one before it.
            for (hash, run) in hashes.iter().rev().zip(runs.into_iter().rev()) {
                hash.iter().for_each(|hash| _ = self.messages.entry(*hash).or_insert_with(|| run.clone()));
            }
        }
        hashes.iter().map(|hash| self.messages.get(&(*hash)?).cloned()).collect()
    }

    pub(super) fn index_of(&self, id: Option<&str>) -> Option<usize> {
        self.by_id.get(&Key::of(id?)).copied()
    }

    /// A request whose shape is in the file. Ask for a thread's requests in order, since each body builds on the last.
    pub(super) fn sent(&mut self, index: usize) -> Option<SentRequest> {
        let Recorded { time, model, shape, options, instructions, .. } = &self.all[index];
        let Shape { head, system_prompt, tools } = shape.clone()?;
        let head_and_tail = (head, options.clone());
        let body = self.messages_since(self.latest_body, index).filter(|_| self.finds_messages());
        let body = body.map(|(kept, rest)| RequestBody { wire: Wire::Messages, head_and_tail, kept, rest });
        let instructions = instructions.clone().map(|(_, item)| item);
        let sent = SentRequest { time: *time, model: model.clone(), system_prompt, tools, instructions, body };
        self.latest_body = sent.body.as_ref().map(|_| index).or(self.latest_body);
        Some(sent)
    }

    /// How many messages the request at `index` keeps of the one at `earlier`, and the rest of its messages.
    fn messages_since(&self, earlier: Option<usize>, index: usize) -> Option<(usize, Vec<Payload>)> {
        let mut request = &self.all[index];
        let mut kept = request.keep;
        let mut parts = vec![&request.tail[..]];
        while kept > 0 {
            if parts.len() > MAX_SKIPPED_REQUESTS || parts.last()?.contains(&None) {
                return None;
            }
            let base = request.base?;
            request = &self.all[base];
            let in_tail = request.tail.get(..kept.saturating_sub(request.keep))?;
            if Some(base) == earlier {
                break;
            }
            parts.push(in_tail);
            kept = kept.min(request.keep);
        }
        Some((kept, parts.into_iter().rev().flatten().cloned().collect::<Option<_>>()?))
    }
}

fn is_instructions(text: Raw<'_>) -> bool {
    let text = text.get().as_bytes();
    text.starts_with(b"\"<system-reminder>")
        && lines::mentions(&text[..text.len().min(SIGN_WITHIN_BYTES)], INSTRUCTIONS_SIGN)
}
