//! Sends a running agent's spans as its turns end. A worker thread reads the log and waits for the collector.

use std::collections::{HashMap, VecDeque};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rollbook_report::spans::batches;
use rollbook_runtime::config::OtelSettings;
use rollbook_trace::{Seq, Store, Timestamp, Trace};

use super::collector;
use crate::agent::runtime;

/// How long the end of the process waits for spans that are still on their way.
const GRACE: Duration = Duration::from_secs(1);
/// How many sessions are kept in memory, so that only their new events are read when the next turn ends.
const OPEN_SESSIONS: usize = 4;

/// A handle to the worker, which does nothing without an endpoint. Dropping the last clone waits up to [`GRACE`].
#[derive(Clone, Default)]
pub(crate) struct Telemetry(Option<Arc<Worker>>);

struct Worker {
    ended: Option<Sender<String>>,
    failures: Mutex<Receiver<String>>,
}

impl Telemetry {
    /// Call this before the first turn: what ended earlier is not sent.
    pub(crate) fn start(settings: &OtelSettings, store: &Store) -> Self {
        let Some(url) = settings.endpoint.clone() else { return Self(None) };
        let (ended, sessions) = channel::<String>();
        let (failed, failures) = channel();
        let settings = settings.clone();
        let store = store.clone();
        let since = Timestamp::now();
        std::thread::spawn(move || {
            let mut sender = SpanSender { settings, store, since, url, sent: HashMap::new(), open: VecDeque::new() };
            for cause in sessions.into_iter().filter_map(|id| sender.send(&id).err()) {
                tracing::warn!(cause, "spans were lost");
                let _ = failed.send(cause);
            }
        });
        Self(Some(Arc::new(Worker { ended: Some(ended), failures: failures.into() })))
    }

    /// Sends what has ended in this session since the last call. It returns at once.
    pub(crate) fn turn_ended(&self, session: &str) {
        if let Some(ended) = self.0.as_ref().and_then(|worker| worker.ended.as_ref()) {
            let _ = ended.send(session.to_owned());
        }
    }

    /// [`turn_ended`](Self::turn_ended), for a conversation to call.
    pub(crate) fn listener(&self) -> impl Fn(&str) + Send + Sync + use<> {
        let telemetry = self.clone();
        move |session| telemetry.turn_ended(session)
    }

    /// Waits as dropping does, and returns the reason if spans were lost.
    pub(crate) fn finish(self) -> Option<String> {
        Arc::into_inner(self.0?)?.finish()
    }
}

impl Worker {
    fn finish(&mut self) -> Option<String> {
        drop(self.ended.take()?);
        let failures = self.failures.get_mut().unwrap_or_else(PoisonError::into_inner);
        let deadline = Instant::now() + GRACE;
        let mut last = None;
        loop {
            match failures.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(cause) => last = Some(cause),
                Err(RecvTimeoutError::Disconnected) => return last,
                Err(RecvTimeoutError::Timeout) => {
                    return Some("the collector has not answered, so spans may be lost".into());
                }
            }
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.finish();
    }
}

/// The worker thread's state.
struct SpanSender {
    settings: OtelSettings,
    store: Store,
    url: reqwest::Url,
    /// Spans that ended before this time belong to an earlier process, and are not sent.
    since: Timestamp,
    /// For each session, the last event that has been looked at.
    sent: HashMap<String, Seq>,
    open: VecDeque<(String, Trace)>,
}

impl SpanSender {
    fn send(&mut self, id: &str) -> Result<(), String> {
        let trace = self.read(id).map_err(|error| error.to_string())?;
        let last = trace.session().life.end.unwrap_or_default();
        let after = self.sent.insert(id.to_owned(), last).unwrap_or_default();
        let since = self.since;
        let options = super::span_options(&self.settings);
        let batches = batches(&trace, &options, |life| life.end > Some(after) && life.ended >= Some(since));
        let runtime = runtime().map_err(|failure| failure.to_string())?;
        let sent = runtime.block_on(collector::send(&self.url, &self.settings.headers, batches));
        self.open.truncate(OPEN_SESSIONS - 1);
        self.open.push_front((id.to_owned(), trace));
        sent.map(drop)
    }

    fn read(&mut self, id: &str) -> rollbook_trace::Result<Trace> {
        match self.open.iter().position(|(open, _)| open == id).and_then(|at| self.open.remove(at)) {
            Some((_, mut trace)) => trace.refresh().map(|_| trace),
            None => self.store.find(id)?.read(),
        }
    }
}
