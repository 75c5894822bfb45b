//! One of the two sessions, indexed for a comparison.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use rollbook_sources::ToolKind;
use rollbook_trace::event::{Gap, ItemKind, Origin, Owner, Requester};
use rollbook_trace::{
    Call, CallId, Content, Digest, Entry, Inference, Payload, RawPayloadReader, Seq, Session, ThreadId, Trace,
};
use serde_json::Value;

use super::align::key;
use super::normalise::token::{self, Token, TokenKind};
use super::normalise::{Fresh, Masked, SessionFacts, SessionReader};
use super::{Location, Normalisers, change};

/// Arguments in which a model explains a call, and which change nothing that it does.
const EXPLANATIONS: [&str; 4] = ["description", "justification", "explanation", "activeForm"];
/// A JSON number of more digits than this may not survive parsing.
const EXACT_DIGITS: usize = 17;

/// What is fresh in a session. Finding out may read all its text, so that goes only as far as each question needs.
pub(super) struct LazyFresh<'a> {
    trace: &'a Trace,
    /// It is taken when all has been read into `whole`.
    reader: RefCell<Option<SessionReader<'a>>>,
    whole: OnceCell<Fresh>,
}

impl<'a> LazyFresh<'a> {
    fn of(trace: &'a Trace) -> Self {
        Self { trace, reader: Some(SessionReader::new(trace, None)).into(), whole: OnceCell::new() }
    }

    pub(super) fn get(&self) -> &Fresh {
        self.whole.get_or_init(|| self.reader.take().map(SessionReader::finish).unwrap_or_default())
    }

    fn mask(&self, text: &str, token: &Token) -> Option<Cow<'static, str>> {
        let so_far = self.reader.borrow_mut().as_mut().map(|reader| reader.mask(text, token));
        so_far.unwrap_or_else(|| self.get().mask(text, token))
    }

    /// Limits it to the text up to the first request, for a caller that normalises nothing later.
    pub(super) fn read_only_the_start(&self) {
        let first_request = self.trace.session().inferences.keys().next();
        self.reader.replace(Some(SessionReader::new(self.trace, first_request.map(|id| id.0))));
    }
}

pub(super) struct Side<'a> {
    pub(super) trace: &'a Trace,
    pub(super) session: &'a Session,
    pub(super) facts: SessionFacts,
    pub(super) fresh: Rc<LazyFresh<'a>>,
    /// The same for the session that it is compared with.
    pub(super) other_fresh: Option<Rc<LazyFresh<'a>>>,
    normalisers: &'a Normalisers,
    pub(super) stored: RefCell<RawPayloadReader<'a>>,
    /// The items that carry calls' results to the model, sorted by call.
    results: Vec<(CallId, &'a Entry)>,
    /// The calls that each code cell made.
    nested: HashMap<CallId, Vec<&'a Call>>,
    /// Each thread's requests, without those of a reviewer.
    requests: HashMap<ThreadId, Vec<&'a Inference>>,
}

impl<'a> Side<'a> {
    pub(super) fn new(trace: &'a Trace, other: &Session, normalisers: &'a Normalisers) -> Self {
        let session = trace.session();
        let entries = session.threads.values().flat_map(|thread| &thread.items);
        let result =
            |entry: &'a Entry| if let Origin::Tool(call) = entry.item.origin { Some((call, entry)) } else { None };
        let mut results: Vec<_> = entries.filter_map(result).collect();
        results.sort_by_key(|(call, _)| *call);
        let mut nested: HashMap<_, Vec<_>> = HashMap::new();
        for call in session.calls.values() {
            if let Requester::CodeCell(cell) = call.requester {
                nested.entry(cell).or_default().push(call);
            }
        }
        let mut requests: HashMap<_, Vec<_>> = HashMap::new();
        for inference in session.inferences.values().filter(|it| !matches!(it.owner, Owner::Approval(_))) {
            requests.entry(inference.thread).or_default().push(inference);
        }
        let facts = SessionFacts::of(session, other);
        let fresh = LazyFresh::of(trace).into();
        let stored = trace.raw_payloads().into();
        Self { trace, session, facts, fresh, other_fresh: None, normalisers, stored, results, nested, requests }
    }

    pub(super) fn lacks(&self, gap: Gap) -> bool {
        self.session.not_recorded.contains(&gap)
    }

    /// Whether the session is a Rollbook log, whose payloads are named by their content.
    pub(super) fn is_log(&self) -> bool {
        self.trace.records().first().is_some_and(|record| record.id.is_some())
    }

    pub(super) fn location(&self, event: Seq) -> Location {
        Location { event, line: crate::report::line_of(self.trace, event) }
    }

    pub(super) fn results(&self, call: CallId) -> &[(CallId, &'a Entry)] {
        let rest = &self.results[self.results.partition_point(|(id, _)| *id < call)..];
        &rest[..rest.iter().take_while(|(id, _)| *id == call).count()]
    }

    pub(super) fn calls_of(&self, inference: &Inference) -> Vec<&'a Call> {
        inference.calls.iter().filter_map(|id| self.session.calls.get(id)).collect()
    }

    pub(super) fn nested(&self, cell: &Call) -> &[&'a Call] {
        self.nested.get(&cell.id).map_or(&[], Vec::as_slice)
    }

    /// The thread's last request up to the event `at`, and its first after it.
    pub(super) fn requests_around(&self, thread: Option<ThreadId>, at: Seq) -> [Option<&'a Inference>; 2] {
        let all = thread.and_then(|thread| self.requests.get(&thread)).map_or(&[][..], Vec::as_slice);
        let (before, after) = all.split_at(all.partition_point(|inference| inference.id.0 <= at));
        [before.last().copied(), after.first().copied()]
    }

    fn without_fresh<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let mask = |token: Token| {
            // A fixed date may be today's in the other run, and must look the same in both.
            let other = self.other_fresh.as_ref().filter(|_| matches!(token.kind, TokenKind::Moment(_)));
            let mask = self.fresh.mask(text, &token).or_else(|| other?.mask(text, &token))?;
            Some((token.range, mask))
        };
        token::replace(text, self.normalisers.tokens(text).into_iter().filter_map(mask))
    }

    /// `text` masked without regard to what stands opposite it. All fresh ids look alike in it, so it serves to align and to show
    /// steps. Whether two are the same is for the [`Comparer`](super::comparer::Comparer) to say.
    pub(super) fn normalised<'t>(&self, text: &'t str) -> Cow<'t, str> {
        match self.normalisers.text_in(&self.facts, text, &mut Masked::default()) {
            Cow::Borrowed(text) => self.without_fresh(text),
            Cow::Owned(text) => self.without_fresh(&text).into_owned().into(),
        }
    }

    /// The same for a value. `is_protocol` says that it is an item, and not a tool's data.
    pub(super) fn normalised_value(&self, mut value: Value, is_protocol: bool) -> Value {
        self.normalisers.json_in(&self.facts, &mut value, is_protocol, &mut Masked::default());
        token::edit_strings(&mut value, &mut |text| self.without_fresh(text));
        value
    }

    /// An item's text, or its whole JSON if it has no text.
    pub(super) fn content(&self, item: &Payload) -> Value {
        let json = self.trace.text(item);
        let Content { kind, mut text, images, call, .. } = Content::parse(json.as_bytes());
        images.iter().for_each(|url| text += &image(url.as_bytes()));
        match (call, kind) {
            (Some(call), _) => format!("{}: {}", call.name, call.input).into(),
            (_, ItemKind::Result(_) | ItemKind::Other(_)) if text.is_empty() && !json.contains(r#""output""#) => {
                change::parse(json.as_bytes())
            }
            _ => text.into(),
        }
    }

    /// A call's arguments: an object if they are one, and otherwise their text.
    pub(super) fn arguments(&self, call: &Call) -> Value {
        let text = self.trace.text(&call.input);
        let is_exact = || {
            text.as_bytes().split(|byte| !byte.is_ascii_digit() && *byte != b'.').all(|run| run.len() <= EXACT_DIGITS)
        };
        match (text.trim_start().starts_with('{') && is_exact()).then(|| change::parse(text.as_bytes())) {
            // A tool that takes raw text is called as a function of `input` on a wire that has only functions.
            Some(Value::Object(members)) if ToolKind::of(&call.name) == ToolKind::Patch && members.len() == 1 => {
                members.into_values().next().unwrap_or_default()
            }
            Some(value) => value,
            None => text.into(),
        }
    }

    /// A hash of what a call does: its command, under any tool's name, or else its tool and arguments.
    pub(super) fn action(&self, call: &Call) -> u64 {
        if let Some(command) = &call.command {
            return key(self.normalised(&self.trace.text(command)));
        }
        let mut arguments = self.normalised_value(self.arguments(call), false);
        if let Some(members) = arguments.as_object_mut() {
            members.retain(|name, _| !is_explanation(name));
        }
        key((&call.name, arguments))
    }

    /// A call in one text: `exec_command: ls`.
    pub(super) fn describe(&self, call: &Call) -> String {
        format!("{}: {}", call.name, self.normalised(&self.trace.text(call.command.as_ref().unwrap_or(&call.input))))
    }
}

pub(super) fn is_explanation(field: &str) -> bool {
    EXPLANATIONS.contains(&field.rsplit('.').next().unwrap_or_default())
}

/// The line that represents an image in a text.
pub(super) fn image(url: &[u8]) -> String {
    format!("\n[image {:.12}, {} bytes]", Digest::of(url), url.len())
}
