//! Masking events one by one, whatever their kind.
//!
//! Every payload and every string of an event is masked unless it is known to belong to a protocol, so a new kind of
//! event needs nothing here. Only what arrives in chunks does, since a secret may lie across two.

use std::collections::{BTreeMap, HashMap, VecDeque};

use rollbook_core::build;
use rollbook_core::builder::RequestChain;
use rollbook_core::wire::Request;
use rollbook_machine::Setup;
use rollbook_trace::event::{Event, Gap, Record, Settings};
use rollbook_trace::{CallId, Digest, InferenceId, Payload, Seq, Trace};
use serde_json::Value;

use super::outline::{Outline, Token};
use super::scrub::{Scrubber, is_image_url, is_protocol_value};
use super::{WorkspaceFiles, stream};

/// Fields of events that hold a provider's or a session's id, beside those that the protocols share.
const ID_FIELDS: [&str; 5] = ["call", "result", "forked_from", "parent", "separator"];

/// What stands in the place of content that a damaged session has lost.
const LOST: &str = "[unreadable]";

pub(super) struct EventMasker<'a> {
    trace: &'a Trace,
    /// The chunks of each response and of each call's live output, by the event that they belong to.
    chunks: BTreeMap<Seq, Vec<&'a Payload>>,
    /// Those that have been masked, and wait for their event.
    masked: BTreeMap<Seq, VecDeque<Payload>>,
    /// The requests that have no known shape.
    shapeless_requests: RequestChain,
    /// What replaces each hash, so that equal hashes stay equal.
    stand_ins: HashMap<String, Digest>,
    files: WorkspaceFiles,
}

impl<'a> EventMasker<'a> {
    pub(super) fn new(trace: &'a Trace, files: WorkspaceFiles) -> Self {
        let mut chunks = BTreeMap::<_, Vec<_>>::new();
        for record in trace.records() {
            if let Event::BytesReceived { inference: InferenceId(owner), bytes, .. }
            | Event::OutputReceived { call: CallId(owner), bytes, .. } = &record.event
            {
                chunks.entry(*owner).or_default().push(bytes);
            }
        }
        Self {
            trace,
            chunks,
            masked: BTreeMap::new(),
            shapeless_requests: RequestChain::default(),
            stand_ins: HashMap::new(),
            files,
        }
    }

    /// The event of `record`, masked, with its payloads loaded. Chunks must be asked for in order.
    pub(super) fn mask(&mut self, scrubber: &mut Scrubber, record: &Record) -> Event {
        match &record.event {
            Event::BytesReceived { inference, .. } => {
                let bytes = self.next_chunk(inference.0, |body| stream::mask(scrubber, body));
                return build!(Event::BytesReceived { inference: *inference, bytes });
            }
            Event::OutputReceived { call, .. } => {
                let result = self.trace.session().calls.get(call).and_then(|call| call.result.as_ref());
                let trace = self.trace;
                let whole = || result.and_then(|result| trace.read(&result.output).ok());
                let bytes = self.next_chunk(call.0, |live| mask_live(scrubber, live, &whole().unwrap_or_default()));
                return build!(Event::OutputReceived { call: *call, bytes });
            }
            Event::InferenceStarted { owner, attempt, request: Some(request), .. } if request.wire.is_none() => {
                let request = Some(self.shapeless_request(scrubber, InferenceId(record.seq)).into());
                return build!(Event::InferenceStarted { owner: *owner, attempt: *attempt, request });
            }
            Event::SnapshotTaken { .. } if self.files == WorkspaceFiles::Kept => return record.event.clone(),
            _ => {}
        }
        let mut event = self.load(record);
        let mask: fn(&mut Scrubber, &mut [u8]) -> bool = match event {
            Event::InferenceStarted { .. } => Scrubber::fragment,
            Event::Configured { .. }
            | Event::ReviewStarted { .. }
            | Event::InputReceived { .. }
            | Event::MessageSent { .. }
            | Event::ItemAdded { .. }
            | Event::InferenceFinished { .. }
            | Event::CompactionFinished { .. }
            | Event::CellPaused { .. }
            | Event::HookStarted { .. }
            | Event::Forked { .. } => Scrubber::protocol,
            _ => Scrubber::data,
        };
        let recorded = if let Event::Configured { settings, .. } = &event { Some(settings.clone()) } else { None };
        let payloads: Vec<_> = event.payloads_mut().into_iter().map(std::mem::take).collect();
        let mut event = self.mask_fields(scrubber, event);
        for (place, payload) in event.payloads_mut().into_iter().zip(payloads) {
            let mut bytes = payload.bytes().map(|bytes| bytes.to_vec()).unwrap_or_default();
            *place = if !is_image_url(&bytes) && mask(scrubber, &mut bytes) { Payload::new(bytes) } else { payload };
        }
        if let (Event::Configured { settings, .. }, Some(recorded)) = (&mut event, recorded) {
            restore_setting_values(&recorded, settings);
        }
        if let Event::SessionStarted { not_recorded, .. } = &mut event
            && !not_recorded.contains(&Gap::Redacted)
        {
            not_recorded.push(Gap::Redacted);
        }
        event
    }

    fn load(&self, record: &Record) -> Event {
        self.trace.load(record).map(|record| record.event).unwrap_or_else(|_| {
            let mut event = record.event.clone();
            for payload in event.payloads_mut() {
                *payload = self.trace.read(payload).map_or_else(|_| LOST.into(), Payload::new);
            }
            event
        })
    }

    fn next_chunk(&mut self, owner: Seq, mask: impl FnOnce(&mut [u8])) -> Payload {
        if let Some(chunks) = self.chunks.remove(&owner) {
            let chunks: Vec<_> = chunks.into_iter().map(|chunk| self.trace.read(chunk).unwrap_or_default()).collect();
            let mut joined = chunks.concat();
            mask(&mut joined);
            let mut rest = bytes::Bytes::from(joined);
            self.masked.insert(owner, chunks.iter().map(|chunk| Payload::new(rest.split_to(chunk.len()))).collect());
        }
        self.masked.get_mut(&owner).and_then(VecDeque::pop_front).unwrap_or_default()
    }

    /// A request of no known shape was chunked by its content, so it is masked whole and chunked again.
    fn shapeless_request(&mut self, scrubber: &mut Scrubber, id: InferenceId) -> Request {
        let mut body = self.trace.request_body(id).ok().flatten().unwrap_or_default();
        scrubber.protocol(&mut body);
        let request = self.shapeless_requests.split(None, &body.into());
        self.shapeless_requests.stored_as(id, &request);
        request
    }

    /// Masks the strings of an event whose payloads are empty, and takes out the hashes of what it does not hold.
    fn mask_fields(&mut self, scrubber: &mut Scrubber, mut event: Event) -> Event {
        let Ok(mut fields) = serde_json::to_value(&event) else { return event };
        let mut texts = Vec::new();
        if self.visit(scrubber, &mut fields, "", &mut String::new(), &mut texts) {
            event = serde_json::from_value(fields.clone()).unwrap_or(event);
        }
        if texts.is_empty() {
            return event;
        }
        // An enum's value is a string here too. If masking one makes the event unreadable, that string stays.
        let with = |fields: &Value, texts: &[(String, String)]| {
            let mut fields = fields.clone();
            for (pointer, text) in texts {
                *fields.pointer_mut(pointer)? = text.as_str().into();
            }
            Some((serde_json::from_value::<Event>(fields.clone()).ok()?, fields))
        };
        if let Some((masked, _)) = with(&fields, &texts) {
            return masked;
        }
        texts.chunks(1).fold((event, fields), |kept, text| with(&kept.1, text).unwrap_or(kept)).0
    }

    /// Gathers each string that has a secret, masked, under its pointer. Says whether a hash was taken out.
    fn visit(
        &mut self,
        scrubber: &mut Scrubber,
        value: &mut Value,
        key: &str,
        pointer: &mut String,
        texts: &mut Vec<(String, String)>,
    ) -> bool {
        let mut inner = |value: &mut Value, key: &str, step: &str| {
            let len = pointer.len();
            pointer.extend(["/", &step.replace('~', "~0").replace('/', "~1")]);
            let changed = self.visit(scrubber, value, key, pointer, texts);
            pointer.truncate(len);
            changed
        };
        match value {
            Value::Object(members) => members.iter_mut().fold(false, |any, (key, value)| inner(value, key, key) | any),
            Value::Array(values) => {
                values.iter_mut().enumerate().fold(false, |any, (at, value)| inner(value, key, &at.to_string()) | any)
            }
            // Against the hash of a file or a command, a weak password could be guessed offline.
            Value::String(_) if key == "hash" => !value.take().is_null(),
            Value::String(digest) if matches!(key, "grant" | "blob") => {
                let next = Digest::of(format!("redacted {}", self.stand_ins.len()).as_bytes());
                *digest = self.stand_ins.entry(digest.clone()).or_insert(next).to_string();
                true
            }
            Value::String(text) if !ID_FIELDS.contains(&key) && !is_protocol_value(key.as_bytes(), text.as_bytes()) => {
                let mut bytes = text.clone().into_bytes();
                if scrubber.text(&mut bytes) {
                    texts.push((pointer.clone(), String::from_utf8_lossy(&bytes).into_owned()));
                }
                false
            }
            _ => false,
        }
    }
}

/// A pattern for `user` or `read` also matches values of the runtime's own enum settings, which must stay readable.
fn restore_setting_values(recorded: &Settings, masked: &mut Settings) {
    let options = |settings: &Settings| settings.options.as_ref()?.bytes().cloned();
    let (Some(old), Some(new)) = (options(recorded), options(masked)) else { return };
    if old == new || Setup::from_event(masked).is_ok() || Setup::from_event(recorded).is_err() {
        return;
    }
    let mut kept = old.to_vec();
    for Token { range, .. } in Outline::of(&old).tokens {
        if old[range.clone()] != new[range.clone()] {
            kept[range.clone()].copy_from_slice(&new[range.clone()]);
            if serde_json::from_slice::<Setup>(&kept).is_err() {
                kept[range.clone()].copy_from_slice(&old[range]);
            }
        }
    }
    masked.options = Some(Payload::new(kept));
}

/// Live output stops being logged at any byte, perhaps inside a secret. The call's result has the rest of it.
fn mask_live(scrubber: &mut Scrubber, live: &mut [u8], result: &[u8]) {
    if !result.starts_with(live) {
        scrubber.data(live);
        return;
    }
    let mut whole = result.to_vec();
    scrubber.data(&mut whole);
    live.copy_from_slice(&whole[..live.len()]);
}
