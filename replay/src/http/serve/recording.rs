//! A session as a list of the requests that a client is expected to send, with the keys that find each.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rollbook_core::wire::gemini::Route;
use rollbook_core::wire::{Request, Undecoded, Wire, diff};
use rollbook_sources::traffic::is_compaction_trigger;
use rollbook_trace::event::{Event, Gap, ItemKind, Origin, Owner, Settings};
use rollbook_trace::{Context, Inference, InferenceId, Payload, Result, Seq, ThreadId, Trace};
use serde_json::Value;

use super::keys::{self, Key, KeyPair, Keys, Side};
use super::races::Races;
use crate::http::request::{Members, member, with_route};

/// How a key was made.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Form {
    Whole(Wire),
    Parts,
    /// The parts of a compaction's request, less the last, which asks for the summary.
    Summary,
    /// A request to another route.
    Other,
}

/// The key of a request's settings, with the wire on which they have that form.
type SettingsKey = (Wire, Key);

pub(super) struct Expected {
    pub(super) event: Seq,
    /// How its bytes were sent, if they were recorded.
    pub(super) sent: Option<Sent>,
    /// If a proxy recorded it and its bytes are gone, as in an export, the key of its settings.
    settings: Option<SettingsKey>,
    /// The bytes of its response.
    pub(super) chunks: Vec<Payload>,
    /// Whether the request only reads, as a list of models does. A client may then repeat it or leave it out.
    pub(super) is_read_only: bool,
    /// Its thread, if that has a parent or a child.
    pub(super) family_thread: Option<ThreadId>,
}

#[derive(Clone, Copy)]
pub(super) struct Sent {
    pub(super) wire: Wire,
    pub(super) is_streamed: bool,
    pub(super) declines_usage: bool,
    pub(super) raw: Key,
}

pub(super) struct Recording {
    pub(super) trace: Trace,
    /// In the order of the log.
    pub(super) expected: Vec<Expected>,
    /// For each key, the indexes in `expected` of the requests that have it.
    pub(super) equal: HashMap<(Form, Key), Vec<usize>>,
    /// The wires on which some request was not recorded as bytes, and so is compared by its parts.
    pub(super) wires_by_parts: Vec<Wire>,
    pub(super) races: Races,
    /// Whether any request is compared by its settings too.
    pub(super) has_settings: bool,
    /// Whether requests to Gemini's models are among the exchanges on other routes.
    pub(super) has_undecoded_gemini: bool,
}

/// The pieces of a recorded request, with their keys.
#[derive(Clone, Default)]
struct Pieces {
    payloads: Vec<Payload>,
    keys: Vec<KeyPair>,
    /// The chain of `keys[chain_start..]` up to each of them.
    chains: Vec<KeyPair>,
    chain_start: usize,
}

impl Pieces {
    /// The chain of the keys from `start` on. Only those that are new since the last call are visited.
    fn chain_from(&mut self, start: usize) -> KeyPair {
        if std::mem::replace(&mut self.chain_start, start) != start {
            self.chains.clear();
        }
        let mut chain = self.chains.last().copied().unwrap_or_else(|| KeyPair::chain(std::iter::empty()));
        for key in self.keys.iter().skip(start + self.chains.len()) {
            chain = chain.then(*key);
            self.chains.push(chain);
        }
        chain
    }

    fn keep_keys(&mut self, count: usize) {
        self.keys.truncate(count);
        self.chains.truncate(count.saturating_sub(self.chain_start));
    }
}

struct Loader<'a> {
    trace: &'a Trace,
    keys: &'a mut Keys,
    /// The requests that later requests are built on, each with the number of such requests that are still to come.
    bases: HashMap<InferenceId, (usize, Pieces)>,
    pieces: HashMap<Payload, KeyPair>,
    /// For each thread, the keys of each of its items.
    items: HashMap<ThreadId, Vec<Arc<[Key]>>>,
    /// For each thread, the context of its latest request and the key of that context's parts.
    contexts: HashMap<ThreadId, (Context, Key)>,
    /// The settings whose key was made last.
    settings: Option<(Arc<Settings>, Option<SettingsKey>)>,
}

impl Recording {
    pub(super) fn load(trace: Trace, keys: &mut Keys) -> Result<Self> {
        let session = trace.session();
        let mut loader = Loader::new(&trace, keys)?;
        let children = session.threads.values().filter_map(|thread| Some([thread.id, thread.parent?]));
        let families: HashSet<_> = children.flatten().collect();
        let mut expected = Vec::<Expected>::new();
        let mut equal = HashMap::<_, Vec<_>>::new();
        let mut has_undecoded_gemini = false;
        let races = Races::of(session);
        for record in trace.records() {
            let at = expected.len();
            let mut next = Expected {
                event: record.seq,
                sent: None,
                settings: None,
                chunks: Vec::new(),
                is_read_only: false,
                family_thread: None,
            };
            match &record.event {
                Event::InferenceStarted { request, owner, .. } => {
                    let Some(inference) = session.inferences.get(&InferenceId(record.seq)) else { continue };
                    let request = request.as_ref().filter(|_| !session.not_recorded.contains(&Gap::RequestMetadata));
                    let whole = request.map(|request| loader.whole(inference, request)).transpose()?;
                    if let Some((sent, key)) = whole.flatten() {
                        equal.entry((Form::Whole(sent.wire), key)).or_default().push(at);
                        next.sent = Some(sent);
                    } else if !matches!(owner, Owner::Compaction(_)) {
                        next.settings = loader.settings(inference);
                    }
                    let form = if matches!(owner, Owner::Compaction(_)) { Form::Summary } else { Form::Parts };
                    equal.entry((form, loader.parts(inference))).or_default().push(at);
                    next.family_thread = families.get(&inference.thread).copied();
                }
                Event::HttpExchanged { method, path, request, response, .. } => {
                    let key = keys::other_route_key(loader.keys, method, path, &trace.read(request)?, Side::Recorded);
                    equal.entry((Form::Other, key)).or_default().push(at);
                    next.chunks.push(response.clone());
                    has_undecoded_gemini |= method == "POST" && Route::parse(path).is_some();
                    next.is_read_only = matches!(method.as_str(), "GET" | "HEAD" | "OPTIONS")
                        || (races.is_known_agent && Undecoded::of(method, path, &[]) == Undecoded::Harmless);
                }
                Event::BytesReceived { inference, bytes, .. } => {
                    if let Ok(at) = expected.binary_search_by_key(&inference.0, |it| it.event) {
                        expected[at].chunks.push(bytes.clone());
                    }
                    continue;
                }
                _ => continue,
            }
            expected.push(next);
        }
        let inferences = || expected.iter().filter(|it| session.inferences.contains_key(&InferenceId(it.event)));
        let wires_by_parts =
            Wire::ALL.iter().copied().filter(|wire| inferences().any(|it| !it.is_whole_on(*wire))).collect();
        let has_settings = expected.iter().any(|it| it.settings.is_some());
        Ok(Self { trace, expected, equal, wires_by_parts, races, has_settings, has_undecoded_gemini })
    }

    /// The settings that a proxy would have recorded for a live request, normalised.
    pub(super) fn live_settings(&self, keys: &Keys, request: &Members<'_>) -> Value {
        keys.settings(&self.trace, request.wire, &rollbook_sources::exchanges::settings(request, ""), Side::Live)
    }

    /// Whether the request at `at` goes to a model, and the client has to send it.
    pub(super) fn is_awaited(&self, at: usize) -> bool {
        self.inference(at).is_some_and(|inference| !self.races.optional.contains(&inference.id))
    }

    /// The body of the request at `at`, with members for what only its route said.
    pub(super) fn request_body(&self, at: usize) -> Result<Vec<u8>> {
        let event = self.expected[at].event;
        let route = match self.trace.record(event).map(|record| &record.event) {
            Some(Event::InferenceStarted { request: Some(request), .. }) => {
                request.route.as_deref().and_then(Route::parse)
            }
            _ => None,
        };
        let body = self.trace.request_body(InferenceId(event))?.unwrap_or_default();
        Ok(with_route(route.as_ref(), &body).into_owned())
    }

    pub(super) fn inference(&self, at: usize) -> Option<&Inference> {
        self.trace.session().inferences.get(&InferenceId(self.expected[at].event))
    }
}

impl Expected {
    /// The key of its settings, if a request on `wire` must have the same.
    pub(super) fn settings_on(&self, wire: Wire) -> Option<Key> {
        self.settings.filter(|(own, _)| *own == wire).map(|(_, key)| key)
    }

    pub(super) fn is_whole_on(&self, wire: Wire) -> bool {
        self.sent.is_some_and(|sent| sent.wire == wire)
    }
}

impl<'a> Loader<'a> {
    fn new(trace: &'a Trace, keys: &'a mut Keys) -> Result<Self> {
        if [Gap::Instructions, Gap::RequestMetadata].iter().any(|gap| trace.session().not_recorded.contains(gap)) {
            // A transcript has the data that a reminder was made from, and not the reminder's text.
            let entries = trace.session().threads.values().flat_map(|thread| &thread.items);
            let added = entries.filter(|entry| entry.item.origin == Origin::Environment);
            let data = added.map(|entry| trace.content(&entry.item.json).text).filter(|text| text.starts_with('{'));
            keys.reminder_data = Some(data.map(|text| keys::hash(text.as_bytes())).collect());
        }
        let mut items: HashMap<_, Vec<_>> = HashMap::new();
        for thread in trace.session().threads.values() {
            for entry in &thread.items {
                let json = trace.read(&entry.item.json)?;
                if matches!(entry.item.kind, ItemKind::Result(_)) {
                    keys.ids.note_recorded(&json);
                }
                let is_trigger = is_compaction_trigger(&entry.item.kind);
                let parts = if is_trigger { Vec::new() } else { keys.parts_of_item(&json, Side::Recorded) };
                items.entry(thread.id).or_default().push(keys.keys_of(&parts));
            }
        }
        let mut bases: HashMap<_, (usize, Pieces)> = HashMap::new();
        for record in trace.records() {
            if let Event::InferenceStarted { request: Some(request), .. } = &record.event
                && let Some(base) = request.base
            {
                bases.entry(base).or_default().0 += 1;
            }
        }
        Ok(Self { trace, keys, bases, pieces: HashMap::new(), items, contexts: HashMap::new(), settings: None })
    }

    /// The key of the parts that `inference` saw. It goes on from that of the thread's previous request if it can.
    fn parts(&mut self, inference: &Inference) -> Key {
        let items = self.items.get(&inference.thread).map_or(&[][..], Vec::as_slice);
        let keys_at = |at: usize| items.get(at).into_iter().flat_map(|keys| keys.iter().copied());
        let previous = self.contexts.get(&inference.thread);
        let key = match previous.and_then(|(context, key)| Some((inference.context.added_since(context)?, *key))) {
            Some((added, start)) => keys::extend(start, added.flat_map(keys_at)),
            None => keys::chain(inference.context.positions().flat_map(keys_at)),
        };
        self.contexts.insert(inference.thread, (inference.context.clone(), key));
        key
    }

    /// The API that a proxy noted among a request's settings.
    fn noted_wire(&self, settings: &Settings) -> Option<Wire> {
        serde_json::from_str(member(&self.trace.text(settings.options.as_ref()?), "api")?).ok()
    }

    fn settings(&mut self, inference: &Inference) -> Option<SettingsKey> {
        let settings = &inference.settings;
        if let Some((_, key)) = self.settings.as_ref().filter(|(last, _)| Arc::ptr_eq(last, settings)) {
            return *key;
        }
        let by_proxy = self.trace.session().not_recorded.contains(&Gap::ToolRuns);
        let wire = self.noted_wire(settings).filter(|_| by_proxy);
        let key =
            wire.map(|wire| (wire, keys::hash_value(&self.keys.settings(self.trace, wire, settings, Side::Recorded))));
        self.settings = Some((settings.clone(), key));
        key
    }

    /// `None` if the bytes are of no known API.
    fn whole(&mut self, inference: &Inference, request: &Request) -> Result<Option<(Sent, Key)>> {
        let mut pieces = match request.base.and_then(|base| self.bases.get_mut(&base)) {
            Some((uses @ 2.., pieces)) => {
                *uses -= 1;
                pieces.clone()
            }
            Some((_, pieces)) => std::mem::take(pieces),
            None => Pieces::default(),
        };
        let kept = request.apply(&mut pieces.payloads);
        pieces.keep_keys(kept.unwrap_or(0));
        let route = request.route.as_deref().and_then(Route::parse);
        let found = match request.wire.filter(|_| kept.is_some()) {
            Some(wire) => {
                for payload in &pieces.payloads[pieces.keys.len()..] {
                    pieces.keys.push(self.piece(payload)?);
                }
                let envelope = diff::envelope(&self.trace.read(&request.head)?, &self.trace.read(&request.tail)?);
                self.body_key(wire, &with_route(route.as_ref(), &envelope), Some(&mut pieces))
            }
            None => {
                let body = self.trace.request_body(inference.id)?.unwrap_or_default();
                self.noted_wire(&inference.settings)
                    .and_then(|wire| self.body_key(wire, &with_route(route.as_ref(), &body), None))
            }
        };
        if let Some((_, base)) = self.bases.get_mut(&inference.id) {
            *base = pieces;
        }
        Ok(found)
    }

    fn piece(&mut self, payload: &Payload) -> Result<KeyPair> {
        if let Some(known) = self.pieces.get(payload) {
            return Ok(*known);
        }
        let keys = self.keys.piece(&String::from_utf8_lossy(&self.trace.read(payload)?), Side::Recorded);
        self.pieces.insert(payload.clone(), keys);
        Ok(keys)
    }

    /// The key of `body`, with `rest` in place of its last piece.
    fn body_key(&mut self, wire: Wire, body: &[u8], rest: Option<&mut Pieces>) -> Option<(Sent, Key)> {
        let members = Members::parse(wire, body).ok()?;
        let mut pieces = members.pieces();
        pieces.pop_if(|_| rest.is_some());
        let envelope = self.keys.envelope(&members, Side::Recorded);
        let mut own: Vec<_> = pieces.iter().map(|piece| self.keys.piece(piece, Side::Recorded)).collect();
        let (first, later) = match rest {
            Some(rest) if own.len() <= 1 => {
                (own.first().or(rest.keys.first()).copied(), rest.chain_from(1 - own.len()))
            }
            rest => {
                own.extend(rest.iter().flat_map(|rest| &rest.keys));
                (own.first().copied(), KeyPair::chain(own.iter().skip(1).copied()))
            }
        };
        let KeyPair { raw, normalised } = KeyPair::of_request(envelope, first, later);
        Some((
            Sent { wire, is_streamed: members.is_streamed(), declines_usage: members.declines_usage(), raw },
            normalised,
        ))
    }
}
