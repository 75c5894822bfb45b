//! Sending a running agent's spans as its turns end. A thread of its own reads the log and waits for the collector.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rollbook_report::spans::batches;
use rollbook_runtime::config::OtelSettings;
use rollbook_trace::{Seq, Store, Timestamp, Trace};

use super::collector::Collector;
use crate::agent::block_on;
use crate::failure::Failure;

/// How long the end of the process waits for spans that are still on their way.
const GRACE: Duration = Duration::from_secs(1);
/// How many sessions stay read, so that only their new events are read at the next turn's end.
const OPEN_SESSIONS: usize = 4;

/// A front end's handle. Without an endpoint it does nothing. Once its last clone is dropped, it waits a moment.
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
            let mut sender = Outbox { settings, store, since, url, sent: Default::default(), open: VecDeque::new() };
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

    /// Does what dropping does, and says why spans were lost if some were.
    pub(crate) fn finish(self) -> Option<String> {
        Arc::into_inner(self.0?)?.finish()
    }
}

impl Worker {
    fn finish(&mut self) -> Option<String> {
        drop(self.ended.take()?);
        let failures = self.failures.get_mut().unwrap_or_else(PoisonError::into_inner);
        let deadline = std::time::Instant::now() + GRACE;
        let mut last = None;
        loop {
            match failures.recv_timeout(deadline.saturating_duration_since(std::time::Instant::now())) {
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

/// What has been sent, and the means to send more.
struct Outbox {
    settings: OtelSettings,
    store: Store,
    url: reqwest::Url,
    /// What ended before this was another process's to send.
    since: Timestamp,
    /// For each session, the last event that has been looked at.
    sent: std::collections::HashMap<String, Seq>,
    open: VecDeque<(String, Trace)>,
}

impl Outbox {
    fn send(&mut self, id: &str) -> Result<(), String> {
        let trace = self.read(id).map_err(|error| error.to_string())?;
        let last = trace.session().life.end.unwrap_or_default();
        let after = self.sent.insert(id.to_owned(), last).unwrap_or_default();
        let since = self.since;
        let options = super::span_options(&self.settings);
        let batches = batches(&trace, &options, |life| life.end > Some(after) && life.ended >= Some(since));
        let sending = async { Collector::new(&self.url, &self.settings.headers)?.send(batches).await };
        let sent = block_on(async { Ok::<_, Failure>(sending.await) }).map_err(|failure| failure.to_string());
        self.open.truncate(OPEN_SESSIONS - 1);
        self.open.push_front((id.to_owned(), trace));
        sent?.map(drop)
    }

    fn read(&mut self, id: &str) -> rollbook_trace::Result<Trace> {
        match self.open.iter().position(|(open, _)| open == id).and_then(|at| self.open.remove(at)) {
            Some((_, mut trace)) => trace.refresh().map(|_| trace),
            None => self.store.find(id)?.read(),
        }
    }
}
