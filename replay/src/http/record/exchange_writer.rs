//! Writing down exchanges: their bytes, unpacked and with credentials masked, and how each ended.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use axum::http::HeaderMap;
use bytes::Bytes;
use rollbook_core::build;
use rollbook_core::log::Log;
use rollbook_core::wire::{Decoder, Wire};
use rollbook_runtime::Secrets;
use rollbook_trace::event::{Ending, Event, Exchange, Gap, Response};
use rollbook_trace::{InferenceId, Payload, Result, Seq, Store, Timestamp};

use super::story::Story;
use super::{Recorded, Upstreams, upstream};
use crate::http::coding::Unpacker;
use crate::http::request::{Arrival, header};

/// A stream's bytes reach the log in batches of this size, or of this age. Ended exchanges are synced as often.
const BATCH_BYTES: usize = 64 << 10;
const BATCH_AGE: Duration = Duration::from_millis(200);
/// A request is read only once it is this old, so that on a machine with few cores it is on its way first.
const RIGHT_OF_WAY: Duration = Duration::from_millis(3);
/// No more of one response is logged. The client still gets all of it.
const MAX_RESPONSE_BYTES: usize = 256 << 20;

pub(super) enum WriterMessage {
    /// What happened to the exchange with this number, and when.
    About(u64, Timestamp, Note),
    Stop,
}

pub(super) enum Note {
    /// With the host of the upstream that it goes to.
    Asked(Box<Arrival>, String),
    Answered {
        status: u16,
        headers: HeaderMap,
    },
    Chunk(Bytes),
    Ended(Ending),
}

/// The log, with the time of what is being written down.
pub(super) struct EventWriter {
    log: Log,
    now: Timestamp,
}

impl EventWriter {
    pub(super) fn write(&mut self, event: Event) -> Result<Seq> {
        Ok(self.log.append(Some(self.now), event)?.seq)
    }
}

pub(super) struct ExchangeWriter {
    writer: EventWriter,
    id: String,
    path: PathBuf,
    secrets: Vec<String>,
    story: Story,
    open: BTreeMap<u64, Open>,
    recorded: Recorded,
}

struct Open {
    subject: Subject,
    exchange: Exchange,
    secrets: Secrets,
    unpacker: Option<Unpacker>,
    /// Why the rest of the body cannot be logged.
    lost: Option<String>,
    /// An ending that could be the start of a credential.
    held: Vec<u8>,
    /// What has not been written yet.
    batch: Vec<u8>,
}

enum Subject {
    /// `reader` is gone once the response has been written down.
    Model {
        inference: InferenceId,
        reader: Option<Box<Reader>>,
    },
    Other {
        method: String,
        path: String,
        request: Payload,
    },
}

/// Decodes a response, which may turn out to be a stream or one document.
struct Reader {
    wire: Wire,
    decoder: Decoder,
    /// The body so far, until it is known to be a stream.
    document: Option<Vec<u8>>,
}

impl Reader {
    fn new(wire: Wire, inference: InferenceId, status: Option<u16>) -> Box<Self> {
        let document = status.is_some_and(|status| (200..300).contains(&status)).then(Vec::new);
        Self { wire, decoder: Decoder::new(wire, inference, status), document }.into()
    }

    fn push(&mut self, bytes: &[u8]) {
        let Some(document) = &mut self.document else { return self.decoder.push(bytes, &mut |_| {}) };
        document.extend_from_slice(bytes);
        if let Some(start) = self.document.take_if(|it| it.trim_ascii_start().first().is_some_and(|it| *it != b'{')) {
            self.push(&start);
        }
    }

    fn finish(mut self, ending: &Ending) -> Response {
        if let Some(document) = self.document.take() {
            self.push(self.wire.events_of(&document).as_ref().map_or(&document, |events| events.as_bytes()));
        }
        self.decoder.finish(ending)
    }
}

impl ExchangeWriter {
    pub(super) fn new(store: &Store, upstreams: &Upstreams) -> Result<Self> {
        let id = uuid::Uuid::new_v4().to_string();
        Ok(Self {
            writer: EventWriter { log: store.create(&id)?, now: Timestamp::now() },
            path: store.find(&id)?.path().to_owned(),
            id,
            secrets: upstreams.iter().flat_map(|(_, upstream)| upstream.secrets()).collect(),
            story: Story::default(),
            open: BTreeMap::new(),
            recorded: Recorded { session: None, requests: 0, others: 0, refused: BTreeMap::new() },
        })
    }

    pub(super) fn run(mut self, inbox: &Receiver<WriterMessage>) -> Result<Recorded> {
        let mut due = Instant::now() + BATCH_AGE;
        loop {
            match inbox.recv_timeout(due.saturating_duration_since(Instant::now())) {
                Ok(WriterMessage::About(number, time, note)) => {
                    self.writer.now = time;
                    self.take(number, note)?;
                }
                Ok(WriterMessage::Stop) | Err(RecvTimeoutError::Disconnected) => return self.stop(),
                Err(RecvTimeoutError::Timeout) => {}
            }
            if Instant::now() >= due {
                self.open.values_mut().try_for_each(|open| open.flush(&mut self.writer))?;
                self.writer.log.sync()?;
                due = Instant::now() + BATCH_AGE;
            }
        }
    }

    fn stop(mut self) -> Result<Recorded> {
        if self.recorded.session.is_none() {
            // An empty log is no session, and every reader passes over one that stays.
            let _ = std::fs::remove_file(&self.path);
            return Ok(self.recorded);
        }
        self.writer.now = Timestamp::now();
        for open in std::mem::take(&mut self.open).into_values() {
            open.end(Ending::Broken("the recorder was stopped".into()), &mut self.story, &mut self.writer)?;
        }
        self.story.close(&mut self.writer)?;
        self.writer.write(build!(Event::SessionStopped {}))?;
        self.writer.log.sync()?;
        Ok(self.recorded)
    }

    fn take(&mut self, number: u64, note: Note) -> Result<()> {
        match (note, self.open.get_mut(&number)) {
            (Note::Asked(arrival, provider), _) => {
                let age = Duration::from_millis(Timestamp::now().since_ms(self.writer.now));
                std::thread::sleep(RIGHT_OF_WAY.saturating_sub(age));
                let open = self.begin(&arrival, &provider)?;
                self.open.insert(number, open);
            }
            (Note::Answered { status, headers }, Some(open)) => open.answered(status, &headers),
            (Note::Chunk(chunk), Some(open)) => open.chunk(&chunk, &mut self.story, &mut self.writer)?,
            (Note::Ended(ending), _) => {
                if let Some(open) = self.open.remove(&number) {
                    open.end(ending, &mut self.story, &mut self.writer)?;
                }
            }
            (_, None) => {}
        }
        Ok(())
    }

    fn begin(&mut self, arrival: &Arrival, provider: &str) -> Result<Open> {
        let secrets = arrival.secrets(&self.secrets);
        if self.recorded.session.replace(self.id.clone()).is_none() {
            let (agent, version) = product(&secrets.text(header(&arrival.headers, "user-agent").unwrap_or("").into()));
            let id = self.id.clone();
            let not_recorded = vec![Gap::Approvals, Gap::ToolRuns];
            let behaviour = None;
            let forked_from = None;
            self.writer.write(build!(Event::SessionStarted {
                id,
                agent,
                version,
                behaviour,
                forked_from,
                not_recorded
            }))?;
        }
        let mut body = arrival.body.to_vec();
        secrets.mask(&mut body);
        let body = Bytes::from(body);
        let asked = match arrival.wire() {
            Some(wire) => Some(wire).zip(self.story.ask(wire, &body, &arrival.headers, provider, &mut self.writer)?),
            None => None,
        };
        let subject = match asked {
            Some((wire, inference)) => {
                self.recorded.requests += 1;
                Subject::Model { inference, reader: Some(Reader::new(wire, inference, None)) }
            }
            None => {
                self.recorded.others += 1;
                let method = arrival.method.to_string();
                let path = secrets.text(arrival.target());
                Subject::Other { method, path, request: Payload::new(body) }
            }
        };
        let exchange = Exchange::new(Ending::Closed);
        Ok(Open { subject, exchange, secrets, unpacker: None, lost: None, held: Vec::new(), batch: Vec::new() })
    }
}

/// The name and version that a `User-Agent` starts with. The official SDKs write `OpenAI/Python 3.0.0`.
fn product(user_agent: &str) -> (String, String) {
    let mut words = user_agent.split([' ', '/']).filter(|word| !word.is_empty()).take(3).peekable();
    let is_version = |word: &&str| word.starts_with(|first: char| first.is_ascii_digit());
    let name: Vec<_> = std::iter::from_fn(|| words.next_if(|word| !is_version(word))).collect();
    let name = if name.is_empty() { "unknown".into() } else { name.join("-").to_lowercase() };
    (name, words.next().unwrap_or_default().into())
}

impl Open {
    fn answered(&mut self, status: u16, headers: &HeaderMap) {
        let logged = upstream::logged(headers).into_iter().map(|(name, value)| (name, self.secrets.text(value)));
        self.exchange.status = Some(status);
        self.exchange.headers = logged.collect();
        let encoding = header(headers, "content-encoding").unwrap_or_default();
        self.unpacker = Unpacker::new(encoding, MAX_RESPONSE_BYTES).or_else(|| {
            // The bytes are kept as they came, so a replay must name their encoding.
            self.exchange.headers.insert("content-encoding".into(), encoding.into());
            Unpacker::new("", MAX_RESPONSE_BYTES)
        });
        if let Subject::Model { inference, reader: Some(reader) } = &mut self.subject {
            *reader = Reader::new(reader.wire, *inference, Some(status));
        }
    }

    fn chunk(&mut self, chunk: &[u8], story: &mut Story, writer: &mut EventWriter) -> Result<()> {
        match self.unpacker.as_mut().map(|unpacker| unpacker.push(chunk)) {
            Some(Ok(plain)) => {
                let masked = self.secrets.stream(&mut self.held, &plain);
                self.add(&masked);
            }
            Some(Err(cause)) => {
                let cause = match cause.kind() {
                    std::io::ErrorKind::FileTooLarge => format!("it is larger than {} MiB", MAX_RESPONSE_BYTES >> 20),
                    _ => cause.to_string(),
                };
                self.unpacker = None;
                self.lost = Some(format!("the rest was not logged: {cause}"));
            }
            None => {}
        }
        // A client may act on a stream's last event, and send its next request, before the body has ended.
        if matches!(&self.subject, Subject::Model { reader: Some(reader), .. } if reader.decoder.is_done()) {
            return self.conclude(story, writer);
        }
        if self.batch.len() >= BATCH_BYTES { self.flush(writer) } else { Ok(()) }
    }

    fn add(&mut self, bytes: &[u8]) {
        self.batch.extend_from_slice(bytes);
        if let Subject::Model { reader: Some(reader), .. } = &mut self.subject {
            reader.push(bytes);
        }
    }

    fn flush(&mut self, writer: &mut EventWriter) -> Result<()> {
        if let Subject::Model { inference, .. } = self.subject
            && !self.batch.is_empty()
        {
            writer.write(build!(Event::BytesReceived {
                inference,
                bytes: Payload::new(std::mem::take(&mut self.batch))
            }))?;
        }
        Ok(())
    }

    fn conclude(&mut self, story: &mut Story, writer: &mut EventWriter) -> Result<()> {
        self.flush(writer)?;
        match &mut self.subject {
            Subject::Model { inference, reader } => reader.take().map_or(Ok(()), |reader| {
                story.answer(*inference, reader.finish(&self.exchange.ending), self.exchange.clone(), writer)
            }),
            Subject::Other { method, path, request } => {
                let method = method.clone();
                let path = path.clone();
                let request = request.clone();
                let response = Payload::new(std::mem::take(&mut self.batch));
                let exchange = self.exchange.clone().into();
                writer.write(build!(Event::HttpExchanged { method, path, request, response, exchange })).map(drop)
            }
        }
    }

    fn end(mut self, ending: Ending, story: &mut Story, writer: &mut EventWriter) -> Result<()> {
        let mut held = std::mem::take(&mut self.held);
        self.secrets.mask(&mut held);
        self.add(&held);
        self.exchange.ending = self.lost.take().map_or(ending, Ending::Broken);
        self.conclude(story, writer)
    }
}
