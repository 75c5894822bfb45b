//! Logging exchanges: their bytes, unpacked and with credentials masked, and how each ended.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use axum::http::HeaderMap;
use bytes::Bytes;
use rollbook_core::build;
use rollbook_core::builder::{EventWriter, SessionStart};
use rollbook_core::log::Log;
use rollbook_runtime::Secrets;
use rollbook_sources::exchanges::{ResponseReader, SentRequest, Stop, Threads};
use rollbook_sources::purpose::RequestOutline;
use rollbook_trace::event::{Ending, Event, Exchange, Gap};
use rollbook_trace::{InferenceId, Payload, Result, Seq, Store, Timestamp};

use super::{Recorded, Upstream, Upstreams, upstream};
use crate::http::coding::Unpacker;
use crate::http::request::{IncomingRequest, Members, header, text_headers, with_route};

/// A stream's bytes reach the log in batches of this size, or of this age. Ended exchanges are synced as often.
const BATCH_BYTES: usize = 64 << 10;
const BATCH_AGE: Duration = Duration::from_millis(200);
/// A request is parsed only once it is this old, so that on a machine with few cores it is forwarded first.
const FORWARDING_HEAD_START: Duration = Duration::from_millis(3);
/// No more of one response is logged. The client still gets all of it.
const MAX_RESPONSE_BYTES: usize = 256 << 20;

pub(super) enum WriterMessage {
    /// What happened to the exchange with this number, and when.
    Progress(u64, Timestamp, Progress),
    /// The session is a fork of the one with this id.
    ForkOf(String),
    /// A fork's own work starts with the next request to a model.
    GoingLive,
    ClientStopped(Stop),
    /// The client's function of this name has raised an exception.
    ClientRaised(String),
    /// Asks for all that came before to be written, and for what has been recorded.
    Sync(tokio::sync::oneshot::Sender<Recorded>),
    Stop,
}

pub(super) enum Progress {
    /// With the host of the upstream that it goes to.
    Requested(Box<IncomingRequest>, String),
    Answered {
        status: u16,
        headers: HeaderMap,
    },
    Chunk(Bytes),
    Ended(Ending),
}

/// The log, with the time of what is being written.
struct TimedLog {
    log: Log,
    now: Timestamp,
    error: Option<rollbook_trace::Error>,
    /// An event for just before the next request, and so after the results that this request is the first to carry.
    before_next_request: Option<Event>,
}

impl EventWriter for TimedLog {
    fn write(&mut self, event: Event) -> Seq {
        if let Some(earlier) = self.before_next_request.take_if(|_| matches!(event, Event::InferenceStarted { .. })) {
            self.write(earlier);
        }
        if self.error.is_some() {
            return Seq::default();
        }
        let appended = self.log.append(Some(self.now), event);
        appended.map(|record| record.seq).map_err(|error| self.error = Some(error)).unwrap_or_default()
    }
}

impl TimedLog {
    /// Fails if any event could not be written.
    fn check(&mut self) -> Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }

    fn sync(&mut self) -> Result<()> {
        self.check()?;
        self.log.sync()
    }
}

pub(super) struct ExchangeWriter {
    writer: TimedLog,
    id: String,
    path: PathBuf,
    /// The parent of a fork that has not gone live yet.
    forked_from: Option<String>,
    secrets: Vec<String>,
    threads: Threads,
    open: BTreeMap<u64, OpenExchange>,
    recorded: Recorded,
}

struct OpenExchange {
    subject: Subject,
    exchange: Exchange,
    secrets: Secrets,
    unpacker: Option<Unpacker>,
    /// Why the rest of the body cannot be logged.
    lost: Option<String>,
    /// The last bytes so far, which are held back if they could be the start of a credential.
    held: Vec<u8>,
    /// What has not been written yet.
    batch: Vec<u8>,
}

enum Subject {
    /// `reader` is gone once the response has been written down.
    Model {
        inference: InferenceId,
        reader: Option<Box<ResponseReader>>,
    },
    Other {
        method: String,
        path: String,
        request: Payload,
    },
}

impl ExchangeWriter {
    pub(super) fn new(store: &Store, upstreams: &Upstreams) -> Result<Self> {
        let id = uuid::Uuid::new_v4().to_string();
        Ok(Self {
            writer: TimedLog { log: store.create(&id)?, now: Timestamp::now(), error: None, before_next_request: None },
            path: store.find(&id)?.path().to_owned(),
            id,
            forked_from: None,
            secrets: upstreams.all().flat_map(Upstream::secrets).collect(),
            threads: Threads::default(),
            open: BTreeMap::new(),
            recorded: Recorded { session: None, requests: 0, others: 0, refused: BTreeMap::new() },
        })
    }

    pub(super) fn run(mut self, inbox: &Receiver<WriterMessage>) -> Result<Recorded> {
        let mut due = Instant::now() + BATCH_AGE;
        loop {
            match inbox.recv_timeout(due.saturating_duration_since(Instant::now())) {
                Ok(WriterMessage::Progress(number, time, progress)) => {
                    self.writer.now = time;
                    self.take(number, progress);
                    self.writer.check()?;
                }
                Ok(WriterMessage::ForkOf(parent)) => self.forked_from = Some(parent),
                Ok(WriterMessage::GoingLive) => self.writer.before_next_request = self.forked_event(),
                Ok(WriterMessage::ClientStopped(stop)) => {
                    self.writer.now = Timestamp::now();
                    self.threads.note_stop(stop, &mut self.writer);
                }
                Ok(WriterMessage::ClientRaised(function)) => self.threads.note_exception(&function, &mut self.writer),
                Ok(WriterMessage::Sync(reply)) => {
                    self.writer.sync()?;
                    let _ = reply.send(self.recorded.clone());
                }
                Ok(WriterMessage::Stop) | Err(RecvTimeoutError::Disconnected) => return self.stop(),
                Err(RecvTimeoutError::Timeout) => {}
            }
            if Instant::now() >= due {
                self.open.values_mut().for_each(|open| open.flush(&mut self.writer));
                self.writer.sync()?;
                due = Instant::now() + BATCH_AGE;
            }
        }
    }

    /// The event that parts what a fork inherited from its own work. There is only one.
    fn forked_event(&mut self) -> Option<Event> {
        let forked_from = self.forked_from.take()?;
        Some(build!(Event::Forked { id: self.id.clone(), forked_from, history: Vec::new(), behaviour: None }))
    }

    fn stop(mut self) -> Result<Recorded> {
        if self.recorded.session.is_none() {
            // An empty log is no session, and every reader passes over one that stays.
            let _ = std::fs::remove_file(&self.path);
            return Ok(self.recorded);
        }
        self.writer.now = Timestamp::now();
        for open in std::mem::take(&mut self.open).into_values() {
            open.end(Ending::Broken("the recorder was stopped".into()), &mut self.threads, &mut self.writer);
        }
        self.threads.close(&mut self.writer);
        if let Some(forked) = self.writer.before_next_request.take().or_else(|| self.forked_event()) {
            self.writer.write(forked);
        }
        self.writer.write(build!(Event::SessionStopped {}));
        self.writer.sync()?;
        Ok(self.recorded)
    }

    fn take(&mut self, number: u64, progress: Progress) {
        match (progress, self.open.get_mut(&number)) {
            (Progress::Requested(arrival, provider), _) => {
                let age = Duration::from_millis(Timestamp::now().since_ms(self.writer.now));
                std::thread::sleep(FORWARDING_HEAD_START.saturating_sub(age));
                let open = self.begin(&arrival, &provider);
                self.open.insert(number, open);
            }
            (Progress::Answered { status, headers }, Some(open)) => open.answered(status, &headers),
            (Progress::Chunk(chunk), Some(open)) => open.chunk(&chunk, &mut self.threads, &mut self.writer),
            (Progress::Ended(ending), _) => {
                if let Some(open) = self.open.remove(&number) {
                    open.end(ending, &mut self.threads, &mut self.writer);
                }
            }
            (_, None) => {}
        }
    }

    fn begin(&mut self, arrival: &IncomingRequest, provider: &str) -> OpenExchange {
        let secrets = arrival.secrets(&self.secrets);
        let mut body = arrival.body.to_vec();
        secrets.mask(&mut body);
        let body = Bytes::from(body);
        let route = arrival.route();
        let readable = with_route(route.as_ref(), &body);
        let members = arrival.wire().and_then(|wire| Members::parse(wire, &readable).ok());
        let outline = match &members {
            Some(members) => members.outline(text_headers(&arrival.headers)),
            None => RequestOutline { headers: text_headers(&arrival.headers), ..RequestOutline::default() },
        };
        if self.recorded.session.replace(self.id.clone()).is_none() {
            let (agent, version) = agent_and_version(&outline, &secrets);
            let start = SessionStart::new(&self.id, agent, vec![Gap::Approvals, Gap::ToolRuns]);
            self.writer.write(SessionStart { version, ..start }.into());
        }
        let asked = members.map(|members| {
            let wire = members.wire;
            let sent = SentRequest { members, outline, body: &body, route, provider, stated: None };
            (wire, self.threads.start_request(sent, &mut self.writer))
        });
        let subject = match asked {
            Some((wire, inference)) => {
                self.recorded.requests += 1;
                Subject::Model { inference, reader: Some(ResponseReader::new(wire, inference, None)) }
            }
            None => {
                self.recorded.others += 1;
                let method = arrival.method.to_string();
                let path = secrets.text(arrival.target());
                Subject::Other { method, path, request: Payload::new(body.clone()) }
            }
        };
        let exchange = Exchange::new(Ending::Closed);
        OpenExchange { subject, exchange, secrets, unpacker: None, lost: None, held: Vec::new(), batch: Vec::new() }
    }
}

/// The client's name and version, with any credential in its `User-Agent` masked.
fn agent_and_version(request: &RequestOutline<'_>, secrets: &Secrets) -> (String, String) {
    let user_agent = secrets.text(request.header("user-agent").unwrap_or_default().into());
    let masked = |(name, value)| (name, if name == "user-agent" { user_agent.as_str() } else { value });
    let headers = request.headers.iter().copied().map(masked).collect();
    RequestOutline { headers, system: request.system.clone(), latest: request.latest.clone(), tools: request.tools }
        .agent_and_version()
}

impl OpenExchange {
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
            *reader = ResponseReader::new(reader.wire, *inference, Some(status));
        }
    }

    fn chunk(&mut self, chunk: &[u8], threads: &mut Threads, writer: &mut TimedLog) {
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
            return self.conclude(threads, writer);
        }
        if self.batch.len() >= BATCH_BYTES {
            self.flush(writer);
        }
    }

    fn add(&mut self, bytes: &[u8]) {
        self.batch.extend_from_slice(bytes);
        if let Subject::Model { reader: Some(reader), .. } = &mut self.subject {
            reader.push(bytes);
        }
    }

    fn flush(&mut self, writer: &mut TimedLog) {
        if let Subject::Model { inference, .. } = self.subject
            && !self.batch.is_empty()
        {
            let bytes = Payload::new(std::mem::take(&mut self.batch));
            writer.write(build!(Event::BytesReceived { inference, bytes }));
        }
    }

    /// Writes the whole response, unless that has been done.
    fn conclude(&mut self, threads: &mut Threads, writer: &mut TimedLog) {
        self.flush(writer);
        let exchange = self.exchange.clone();
        match &mut self.subject {
            Subject::Model { inference, reader } => {
                if let Some(reader) = reader.take() {
                    threads.finish_request(*inference, reader.finish(&exchange.ending), exchange, writer);
                }
            }
            Subject::Other { method, path, request } => {
                writer.write(build!(Event::HttpExchanged {
                    method: method.clone(),
                    path: path.clone(),
                    request: request.clone(),
                    response: Payload::new(std::mem::take(&mut self.batch)),
                    exchange: exchange.into(),
                }));
            }
        }
    }

    fn end(mut self, ending: Ending, threads: &mut Threads, writer: &mut TimedLog) {
        let mut held = std::mem::take(&mut self.held);
        self.secrets.mask(&mut held);
        self.add(&held);
        // The request has failed, whether or not the client reads why.
        let is_error = self.exchange.status.is_some_and(|status| status >= 400);
        let ending = if is_error && ending == Ending::Cancelled { Ending::Closed } else { ending };
        self.exchange.ending = self.lost.take().map_or(ending, Ending::Broken);
        self.conclude(threads, writer);
    }
}
