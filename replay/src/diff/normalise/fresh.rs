//! Which ids and times are fresh in one run, and so may differ in the next.
//!
//! | It first appears in | A UUID is | A date or a time is |
//! | --- | --- | --- |
//! | A prompt or instructions | content, unless it is the agent's own session id | fresh if the run's clock showed it |
//! | What the model wrote | fresh | content |
//! | A result | fresh | fresh if the run's clock showed it |
//!
//! A UUID that only ever appears inside paths names a file, and is content, unless they are temporary or URLs. A random
//! name, such as a sub-agent's, is judged as a UUID is, but a temporary one is fresh in a prompt too.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;
use rollbook_core::json::Object;
use rollbook_core::wire::diff::envelope;
use rollbook_core::wire::{Request, Run};
use rollbook_sources::exchanges::{CACHE_KEY, own_ids};
use rollbook_trace::event::{Event, Gap, Item, ItemKind, Origin, Record, Role};
use rollbook_trace::{CallId, Payload, Seq, Timestamp, Trace};
use serde_json::value::RawValue;

use super::built_in::{ID_FIELDS, ID_MASK, OWN_IDS_OPTION, variations};
use super::clock::{Claim, Clock, Reading};
use super::session::is_in_lasting_path;
use super::token::{self, MINUTE_MS, Token, TokenKind, ascii_regex};

/// How much of the text before a date may say that it is today's.
const LABEL_BYTES: usize = 40;

static TODAY_LABEL: LazyLock<Regex> = LazyLock::new(|| {
    ascii_regex(r"(?:today(?:'s date)?|(?m:^)date|current[ _](?:date|time)[a-z ]*)(?: is)?[[:punct:] ]{0,4}$")
});
static READING_LABEL: LazyLock<Regex> =
    LazyLock::new(|| ascii_regex(r"\b(?:now|it is|it's|time|date|datetime|timestamp|today)(?: is)?[[:punct:] ]{0,4}$"));
static DEADLINE_LABEL: LazyLock<Regex> = LazyLock::new(|| {
    ascii_regex(r"\b(?:expir[a-z]*|before|after|until|since|due|deadline|cut-?off)(?:[ _](?:at|on))?[[:punct:] ]{0,4}$")
});
static ZONE_NAME: LazyLock<Regex> = LazyLock::new(|| ascii_regex(r"(?-i)\d(?: [AP]M)? [A-Z]{3,5}\b"));
static OWN_ID_LABEL: LazyLock<Regex> = LazyLock::new(|| {
    let labels: Vec<_> = variations().flat_map(|it| it.own_id_labels).copied().collect();
    Regex::new(&format!("(?:{})$", labels.join("|"))).expect("an agent's pattern is valid")
});

/// Who wrote a text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Author {
    /// The user, or the agent in its instructions.
    Prompt,
    Model,
    Tool,
}

struct Id {
    first: Author,
    /// Whether it has only been seen as the name of a lasting file, or with no word to say that it is random.
    is_lasting: bool,
}

#[derive(Default)]
pub(crate) struct Fresh {
    ids: HashMap<u128, Id>,
    session: Option<u128>,
    /// The ids that the agent's requests call their session's or their thread's.
    own: HashSet<u128>,
    /// The ids that they give only as a key for the cache. One that the user wrote is not the agent's.
    cache_keys: HashSet<u128>,
    written_by_user: HashSet<u128>,
    clock: Clock,
    /// Whether the model was told things that are not recorded, such as today's date.
    lacks_instructions: bool,
}

impl Fresh {
    /// Reads all the text of a session.
    #[cfg(feature = "agent")]
    pub(crate) fn of(trace: &Trace) -> Self {
        SessionReader::new(trace, None).finish()
    }

    pub(crate) fn advance(&mut self, now: Timestamp) {
        self.clock.advance(now);
    }

    /// Notes a text that came about between `since` and the time that was last advanced to.
    pub(crate) fn note(&mut self, text: &str, author: Author, since: Option<Timestamp>) {
        for Token { range, kind } in token::find(text) {
            let before = &text[..range.start];
            match kind {
                TokenKind::Id(id) => {
                    self.own.extend((author == Author::Prompt && OWN_ID_LABEL.is_match(before)).then_some(id));
                    self.note_id(id, author, is_in_lasting_path(before, &text[range.end..]));
                }
                TokenKind::Name(name) => self.note_id(name.id, author, !name.is_labelled),
                TokenKind::Moment(moment) if author != Author::Model => {
                    let label = &before[before.ceil_char_boundary(before.len().saturating_sub(LABEL_BYTES))..];
                    self.clock.note_told(moment, since, claim(author, label, &text[range]));
                }
                TokenKind::Moment(moment) if self.lacks_instructions && moment.time.is_none() => {
                    self.clock.note_told(moment, since, Claim::None);
                }
                TokenKind::Moment(moment) => self.clock.note_written(moment),
            }
        }
    }

    fn note_id(&mut self, id: u128, author: Author, is_lasting: bool) {
        self.ids.entry(id).or_insert(Id { first: author, is_lasting }).is_lasting &= is_lasting;
    }

    /// Notes the session's id in a request's header or bookkeeping member, such as `metadata`.
    pub(crate) fn note_own_ids(&mut self, name: &str, value: &str) {
        for (word, id) in own_ids(name, value) {
            if word == CACHE_KEY { &mut self.cache_keys } else { &mut self.own }.extend(token::uuid(&id));
        }
    }

    /// Who first wrote `id`, if it appears in the run at all.
    pub(crate) fn first_author(&self, id: u128) -> Option<Author> {
        self.ids.get(&id).map(|known| known.first)
    }

    pub(crate) fn is_session(&self, id: u128) -> bool {
        self.session == Some(id)
    }

    pub(crate) fn is_own(&self, id: u128) -> bool {
        self.is_session(id)
            || self.own.contains(&id)
            || (self.cache_keys.contains(&id) && !self.written_by_user.contains(&id))
    }

    /// Whether no later text can change the [mask](Self::mask) of `token`.
    fn is_settled(&self, token: &Token) -> bool {
        match token.kind {
            TokenKind::Id(id) => {
                let is_fresh = self.ids.get(&id).is_some_and(|it| it.first != Author::Prompt && !it.is_lasting);
                is_fresh || self.is_session(id) || self.own.contains(&id)
            }
            TokenKind::Name(name) => self.ids.get(&name.id).is_some_and(|known| {
                !known.is_lasting || (known.first == Author::Prompt && !name.kind.is_fresh_in_prompts)
            }),
            TokenKind::Moment(moment) => self.clock.is_settled(moment),
        }
    }

    /// What stands for a token of `text` if it is fresh. Of a time on today's date, the time of day is kept.
    pub(crate) fn mask(&self, text: &str, token: &Token) -> Option<Cow<'static, str>> {
        match token.kind {
            TokenKind::Id(id) => {
                let is_fresh = self.ids.get(&id).is_some_and(|it| it.first != Author::Prompt && !it.is_lasting);
                (is_fresh || self.is_own(id)).then_some(ID_MASK.into())
            }
            TokenKind::Name(name) => {
                let known = self.ids.get(&name.id).filter(|known| !known.is_lasting)?;
                (known.first != Author::Prompt || name.kind.is_fresh_in_prompts).then_some(name.kind.mask.into())
            }
            TokenKind::Moment(moment) => match self.clock.reading(moment) {
                Reading::Now => Some("<time>".into()),
                Reading::NowIfIn(zone) => Some(format!("<time at UTC{:+} min>", zone / MINUTE_MS).into()),
                Reading::Today => {
                    let time = token::written_time(&text[token.range.clone()]);
                    Some(time.map_or("<date>".into(), |time| format!("<date> {time}").into()))
                }
                Reading::Other => None,
            },
        }
    }
}

/// What the `label` before a moment, and the way that it is `written`, say of it.
fn claim(author: Author, label: &str, written: &str) -> Claim {
    let is_reading = match author {
        Author::Prompt if TODAY_LABEL.is_match(label) => return Claim::Today,
        Author::Prompt => READING_LABEL.is_match(label) || ZONE_NAME.is_match(written),
        // Programs print the time in each line of a log, with no word for it.
        Author::Tool | Author::Model => !DEADLINE_LABEL.is_match(label),
    };
    if is_reading { Claim::Reading } else { Claim::None }
}

/// Reads the text of a session, as far as it is asked to.
pub(crate) struct SessionReader<'a> {
    trace: &'a Trace,
    unread: std::slice::Iter<'a, Record>,
    fresh: Fresh,
    /// The settings and the parts of requests that have been read, which a session repeats many times.
    read: HashSet<&'a Payload>,
}

impl<'a> SessionReader<'a> {
    /// A reader of the events up to `last`, or of all.
    pub(crate) fn new(trace: &'a Trace, last: Option<Seq>) -> Self {
        let session = trace.session();
        let lacks_instructions = session.not_recorded.contains(&Gap::Instructions);
        let mut fresh = Fresh { session: token::uuid(&session.id), lacks_instructions, ..Fresh::default() };
        session.life.started.into_iter().for_each(|time| fresh.advance(time));
        let count = trace.records().partition_point(|record| last.is_none_or(|last| record.seq <= last));
        Self { trace, unread: trace.records()[..count].iter(), fresh, read: HashSet::new() }
    }

    /// What [`Fresh::mask`] gives once all has been read. Most tokens are settled where they first appear.
    pub(crate) fn mask(&mut self, text: &str, token: &Token) -> Option<Cow<'static, str>> {
        while !self.fresh.is_settled(token) && self.read_next().is_some() {}
        self.fresh.mask(text, token)
    }

    pub(crate) fn finish(mut self) -> Fresh {
        while self.read_next().is_some() {}
        self.fresh
    }

    fn read_next(&mut self) -> Option<()> {
        let record = self.unread.next()?;
        record.time.into_iter().for_each(|time| self.fresh.advance(time));
        self.event(&record.event);
        Some(())
    }

    fn event(&mut self, event: &'a Event) {
        match event {
            Event::Configured { settings, .. } => {
                let options = settings.options.as_ref().map(|options| self.trace.text(options)).unwrap_or_default();
                if let Some(ids) = Object::parse(options.as_bytes()).and_then(|options| options.get(OWN_IDS_OPTION)) {
                    self.fresh.note_own_ids(OWN_IDS_OPTION, ids.get());
                }
                [&settings.instructions, &settings.tools].into_iter().flatten().for_each(|it| self.prompt(it));
            }
            Event::ItemAdded { item, .. } => self.item(item),
            Event::Forked { history: items, .. } | Event::CompactionFinished { summary: items, .. } => {
                items.iter().for_each(|item| self.item(item));
            }
            // Rollbook's own requests hold nothing that its other events lack.
            Event::InferenceStarted { request: Some(request), .. } if self.trace.session().behaviour.is_none() => {
                self.request(request);
            }
            Event::InferenceFinished { response, .. } => response.output.iter().for_each(|item| self.item(item)),
            Event::CallRequested { input, command, .. } => {
                [input].into_iter().chain(command).for_each(|it| self.payload(it, Author::Model, None));
            }
            Event::CallFinished { call, result, .. } => self.payload(&result.output, Author::Tool, self.start(*call)),
            Event::TurnEnded { error: Some(error), .. } => self.fresh.note(&error.message, Author::Tool, None),
            Event::HttpExchanged { request, response, .. } => {
                self.prompt(request);
                self.payload(response, Author::Tool, None);
            }
            _ => {}
        }
    }

    fn start(&self, call: CallId) -> Option<Timestamp> {
        self.trace.session().calls.get(&call)?.life.started
    }

    fn payload(&mut self, payload: &Payload, author: Author, since: Option<Timestamp>) {
        self.fresh.note(&self.trace.text(payload), author, since);
    }

    fn prompt(&mut self, payload: &'a Payload) {
        if self.read.insert(payload) {
            self.payload(payload, Author::Prompt, None);
        }
    }

    fn item(&mut self, item: &Item) {
        let (author, since) = match (item.origin, &item.kind) {
            (Origin::Tool(call), _) => (Author::Tool, self.start(call)),
            (Origin::Notice, _) | (_, ItemKind::Result(_)) => (Author::Tool, None),
            (Origin::Model(_) | Origin::Summary, _) => (Author::Model, None),
            (Origin::Carried, ItemKind::Message(Role::Assistant) | ItemKind::Call(_)) => (Author::Model, None),
            _ => (Author::Prompt, None),
        };
        let content = self.trace.content(&item.json);
        if item.origin == Origin::User {
            let id = |token: Token| if let TokenKind::Id(id) = token.kind { Some(id) } else { None };
            self.fresh.written_by_user.extend(token::find(&content.text).filter_map(id));
        }
        self.fresh.note(&content.call.map_or(content.text, |call| call.input), author, since);
    }

    fn request(&mut self, request: &'a Request) {
        for run in &request.pieces {
            if let Run::New(piece) = run {
                self.prompt(piece);
            }
        }
        let is_new = [&request.head, &request.tail].map(|payload| self.read.insert(payload));
        if !is_new.contains(&true) {
            return;
        }
        let [head, tail] = [&request.head, &request.tail].map(|payload| self.trace.text(payload));
        let envelope = envelope(head.as_bytes(), tail.as_bytes());
        for (name, value) in serde_json::from_slice::<BTreeMap<String, &RawValue>>(&envelope).unwrap_or_default() {
            if ID_FIELDS.contains(&name.as_str()) {
                self.fresh.note_own_ids(&name, value.get());
            } else {
                self.fresh.note(value.get(), Author::Prompt, None);
            }
        }
    }
}
