//! A session as a list of the requests that a client is expected to send, with the keys that find each.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rollbook_core::wire::{Request, Wire, diff};
use rollbook_trace::event::{Event, Gap, ItemKind, Origin, Owner};
use rollbook_trace::{Inference, InferenceId, Payload, Result, Seq, ThreadId, Trace};

use super::keys::{self, Key, KeyPair, Keys, Side};
use crate::http::request::{Members, member};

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

pub(super) struct Expected {
    pub(super) event: Seq,
    /// How its bytes were sent, if they were recorded.
    pub(super) sent: Option<Sent>,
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
}

/// The pieces of a recorded request, with their keys.
#[derive(Clone, Default)]
struct Pieces(Vec<Payload>, Vec<KeyPair>);

struct Loader<'a> {
    trace: &'a Trace,
    keys: &'a mut Keys,
    /// The requests that later requests are built on, each with the number of such requests that are still to come.
    bases: HashMap<InferenceId, (usize, Pieces)>,
    pieces: HashMap<Payload, KeyPair>,
    /// For each thread, the keys of each of its items.
    items: HashMap<ThreadId, Vec<Arc<[Key]>>>,
}

impl Recording {
    pub(super) fn load(trace: Trace, keys: &mut Keys) -> Result<Self> {
        let session = trace.session();
        let mut loader = Loader::new(&trace, keys)?;
        let children = session.threads.values().filter_map(|thread| Some([thread.id, thread.parent?]));
        let families: HashSet<_> = children.flatten().collect();
        let mut expected = Vec::<Expected>::new();
        let mut equal = HashMap::<_, Vec<_>>::new();
        for record in trace.records() {
            let at = expected.len();
            let mut next = Expected {
                event: record.seq,
                sent: None,
                chunks: Vec::new(),
                is_read_only: false,
                family_thread: None,
            };
            match &record.event {
                Event::InferenceStarted { request, owner, .. } => {
                    let Some(inference) = session.inferences.get(&InferenceId(record.seq)) else { continue };
                    let whole = request.as_ref().map(|request| loader.whole(inference, request)).transpose()?;
                    if let Some((sent, key)) = whole.flatten() {
                        equal.entry((Form::Whole(sent.wire), key)).or_default().push(at);
                        next.sent = Some(sent);
                    }
                    let form = if matches!(owner, Owner::Compaction(_)) { Form::Summary } else { Form::Parts };
                    equal.entry((form, loader.parts(inference))).or_default().push(at);
                    next.family_thread = families.get(&inference.thread).copied();
                }
                Event::HttpExchanged { method, path, request, response, .. } => {
                    let key = keys::other_route_key(loader.keys, method, path, &trace.read(request)?);
                    equal.entry((Form::Other, key)).or_default().push(at);
                    next.chunks.push(response.clone());
                    next.is_read_only = matches!(method.as_str(), "GET" | "HEAD" | "OPTIONS");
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
        Ok(Self { trace, expected, equal, wires_by_parts })
    }

    pub(super) fn inference(&self, at: usize) -> Option<&Inference> {
        self.trace.session().inferences.get(&InferenceId(self.expected[at].event))
    }
}

impl Expected {
    pub(super) fn is_whole_on(&self, wire: Wire) -> bool {
        self.sent.is_some_and(|sent| sent.wire == wire)
    }
}

impl<'a> Loader<'a> {
    fn new(trace: &'a Trace, keys: &'a mut Keys) -> Result<Self> {
        if trace.session().not_recorded.contains(&Gap::Instructions) {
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
                let parts = if keys::is_trigger(&entry.item.kind) { Vec::new() } else { keys.parts_of_item(&json) };
                items.entry(thread.id).or_default().push(keys::keys_of(&parts));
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
        Ok(Self { trace, keys, bases, pieces: HashMap::new(), items })
    }

    fn parts(&self, inference: &Inference) -> Key {
        let items = self.items.get(&inference.thread).map_or(&[][..], Vec::as_slice);
        keys::chain(inference.context.positions().filter_map(|at| items.get(at)).flat_map(|keys| keys.iter().copied()))
    }

    /// `None` if the bytes are of no known API.
    fn whole(&mut self, inference: &Inference, request: &Request) -> Result<Option<(Sent, Key)>> {
        let Pieces(mut payloads, mut keys) = match request.base.and_then(|base| self.bases.get_mut(&base)) {
            Some((uses @ 2.., pieces)) => {
                *uses -= 1;
                pieces.clone()
            }
            Some((_, pieces)) => std::mem::take(pieces),
            None => Pieces::default(),
        };
        let kept = request.apply(&mut payloads);
        keys.truncate(kept.unwrap_or(0));
        let found = match request.wire.filter(|_| kept.is_some()) {
            Some(wire) => {
                for payload in &payloads[keys.len()..] {
                    keys.push(self.piece(wire, payload)?);
                }
                let envelope = diff::envelope(&self.trace.read(&request.head)?, &self.trace.read(&request.tail)?);
                self.body_key(wire, &envelope, Some(&keys))
            }
            None => {
                let body = self.trace.request_body(inference.id)?.unwrap_or_default();
                let options = inference.settings.options.as_ref().map(|options| self.trace.text(options));
                let wire = options.and_then(|options| serde_json::from_str(member(&options, "api")?).ok());
                wire.and_then(|wire| self.body_key(wire, &body, None))
            }
        };
        if let Some((_, pieces)) = self.bases.get_mut(&inference.id) {
            *pieces = Pieces(payloads, keys);
        }
        Ok(found)
    }

    fn piece(&mut self, wire: Wire, payload: &Payload) -> Result<KeyPair> {
        if let Some(known) = self.pieces.get(payload) {
            return Ok(*known);
        }
        let keys = self.keys.piece(wire, &String::from_utf8_lossy(&self.trace.read(payload)?), Side::Recorded);
        self.pieces.insert(payload.clone(), keys);
        Ok(keys)
    }

    /// The key of `body`, with `rest` in place of its last piece.
    fn body_key(&mut self, wire: Wire, body: &[u8], rest: Option<&[KeyPair]>) -> Option<(Sent, Key)> {
        let members = Members::parse(wire, body).ok()?;
        let mut pieces = members.pieces();
        pieces.pop_if(|_| rest.is_some());
        let mut own = vec![self.keys.envelope(&members)];
        own.extend(pieces.iter().map(|piece| self.keys.piece(wire, piece, Side::Recorded)));
        let KeyPair { raw, normalised } = KeyPair::chain(own.iter().chain(rest.unwrap_or_default()).copied());
        Some((Sent { wire, is_streamed: members.is_streamed(), raw }, normalised))
    }
}
