//! One test's run against its recording, or against a provider.

use std::collections::BTreeMap;
use std::path::Path;

use rollbook_replay::Divergence;
use rollbook_replay::http::{GoLive, LiveFrom, Matching, Proxy, Recorded, Server, Unrouted};
use rollbook_trace::{Source, Store, TemporaryFolder, Trace};
use serde_json::json;

use super::protocol::{Problem, RecordMode, Reply, Start};
use super::saving::RecordingFile;
use crate::command::client::vendors::VENDORS;
use crate::failure::{Failure, Result};
use crate::view::Out;
use crate::view::divergence::{cause_and_sides, numbered};

pub(super) struct TestRun {
    pub(super) server: Server,
    start: Start,
    /// Set if requests may reach a provider.
    live: Option<Live>,
}

struct Live {
    proxy: Proxy,
    /// It holds the run with its secrets, and goes with its folder when the test ends.
    store: (Store, TemporaryFolder),
    file: RecordingFile,
}

impl TestRun {
    /// `loaded` is the server that plays its recording, if that was read ahead.
    pub(super) fn start(start: Start, loaded: Option<Server>) -> Result<Self, Problem> {
        let faults =
            start.faults.iter().map(|(request, fault)| Ok((request.get(), fault.parse().map_err(Failure::new)?)));
        let faults = faults.collect::<Result<BTreeMap<_, _>>>()?;
        if let Some(server) = loaded {
            return Ok(Self { server: server.with_faults(faults), start, live: None });
        }
        let mut matching = Matching::default();
        for pattern in &start.ignore {
            let with_pattern = matching.normalisers.with_pattern("ignore", pattern);
            matching.normalisers = with_pattern.map_err(|error| Failure::new(error).within(pattern))?;
        }
        let exists = start.path.try_exists().map_err(|cause| Failure::io("read", &start.path, &cause))?;
        let recorded = match start.record {
            RecordMode::None if !exists => {
                let message = format!("This test has no recording: {} does not exist.", shown(&start.path));
                return Err(Problem::new(message, Some(RecordMode::Missing)));
            }
            RecordMode::All => None,
            _ => exists.then(|| open(&start.path)).transpose()?,
        };
        let (server, live) = match recorded {
            Some(trace) if start.record != RecordMode::Extend => (Server::session(trace, matching)?, None),
            Some(trace) => {
                let live = Live::new(&start)?;
                (Server::going_live(trace, matching, GoLive::new(LiveFrom::Departure), &live.proxy)?, Some(live))
            }
            None => {
                let live = Live::new(&start)?;
                (Server::forwarding(&live.proxy), Some(live))
            }
        };
        Ok(Self { server: server.with_faults(faults), start, live })
    }

    pub(super) fn is_live(&self) -> bool {
        self.live.is_some()
    }

    /// How it was started, if it may go live and has had no request.
    pub(super) async fn start_if_unused(&self) -> Result<Option<Start>> {
        let Some(live) = self.live.as_ref().filter(|_| self.server.requests_seen() == 0) else { return Ok(None) };
        Ok(live.proxy.recorded_so_far().await?.session.is_none().then(|| self.start.clone()))
    }

    /// Fails if the client has left the recording. If the run is `complete`, also if it has left some of it out.
    pub(super) async fn verdict(&self, complete: bool) -> Result<(), Problem> {
        if let Some(live) = &self.live {
            require_upstreams(&live.proxy.recorded_so_far().await?)?;
        }
        let divergence = if complete { self.server.report().divergence } else { self.server.divergence() };
        divergence.map_or(Ok(()), |divergence| Err(self.problem(&divergence)))
    }

    fn problem(&self, divergence: &Divergence) -> Problem {
        if divergence.field == "fault" {
            return Problem::new(format!("The test asked for {}, but {}.", divergence.recorded, divergence.now), None);
        }
        let request = numbered(" at request", divergence.request).unwrap_or_default();
        let line = divergence.line.map(|line| format!(":{line}")).unwrap_or_default();
        let message = Out::capture(|out| {
            out.line(format!("The agent left its recording{request} ({}{line})", shown(&self.start.path)));
            cause_and_sides(out, divergence);
        });
        Problem::new(message, Some(RecordMode::Extend))
    }

    /// A replay needs no word of this, since its recording says how each run ended.
    pub(super) fn note_stop(&self, has_returned: bool) {
        // The proxy never sees a request that gets a fault, and an agent that gave up there did not stop by design.
        let gave_up = self.start.faults.iter().any(|(request, _)| request.get() == self.server.requests_seen());
        self.live.iter().for_each(|live| live.proxy.note_client_stop(has_returned && !gave_up));
    }

    pub(super) fn note_exception(&self, function: &str) {
        self.live.iter().for_each(|live| live.proxy.note_client_exception(function));
    }

    /// The run up to now, as its recording has it or would have it. A test asks for it once its agent has returned.
    pub(super) async fn so_far(&self) -> Result<Trace, Problem> {
        self.note_stop(true);
        self.verdict(false).await?;
        let Some(live) = &self.live else {
            return Ok(self.server.played()?.ok_or_else(|| Failure::new("no recording is being played"))?);
        };
        let trace = read(&live.store.0, &live.proxy.recorded_so_far().await?)?;
        let (text, _) = live.file.text(trace.as_ref())?;
        Ok(Source::only(&self.start.path, Source::find_in_stream(&self.start.path, text.as_bytes())?.0)?.read()?)
    }

    /// Ends the run, and writes its recording if it `passed` and went live.
    pub(super) async fn finish(self, passed: bool) -> Reply {
        if passed {
            self.note_stop(true);
            self.verdict(true).await?;
        }
        let Some(Live { proxy, store, file }) = self.live else { return Ok(json!({})) };
        let extension = self.server.report().live;
        if extension.as_ref().is_some_and(|it| it.departure.is_none() && it.upstreams.is_empty()) {
            return Ok(json!({}));
        }
        let recorded = proxy.finish().await?;
        if !passed {
            return Ok(
                json!({ "note": format!("{} was not written, since the test did not pass", shown(&self.start.path)) }),
            );
        }
        let live_requests = extension.map_or(recorded.requests, |it| it.requests);
        let note = file.save(read(&store.0, &recorded)?.as_ref(), live_requests, self.server.requests_seen())?;
        Ok(json!({ "note": format!("{} {note}", shown(&self.start.path)) }))
    }
}

impl Live {
    fn new(start: &Start) -> Result<Self> {
        let file = RecordingFile::new(&start.path, &start.redact)?;
        let folder = TemporaryFolder::new("test")?;
        let store = Store::new(folder.path());
        Ok(Self { proxy: Proxy::with_upstreams(start.variables.upstreams()?, &store)?, store: (store, folder), file })
    }
}

fn open(path: &Path) -> Result<Trace, Problem> {
    Trace::open(path)
        .map_err(|error| Problem::new(format!("The recording cannot be read: {error}"), Some(RecordMode::All)))
}

fn read(store: &Store, recorded: &Recorded) -> Result<Option<Trace>> {
    Ok(recorded.session.as_ref().map(|id| store.find(id)?.read()).transpose()?)
}

fn require_upstreams(recorded: &Recorded) -> Result<()> {
    let Some(reason) = recorded.refused.keys().next() else { return Ok(()) };
    Err(match VENDORS.into_iter().find(|setup| *reason == Unrouted::NoUpstream(setup.vendor)) {
        Some(setup) => {
            Failure::new(format!("Recording needs a provider, and none is set up for {}.", setup.vendor.name())).hint(
                format!("set {}, or {} for a server that needs no key", setup.key_variables[0], setup.url_variables[0]),
            )
        }
        None => Failure::new(format!("A request was not passed on: {reason}.")),
    })
}

/// `path` as a user who is in the current folder would write it.
fn shown(path: &Path) -> String {
    path.strip_prefix(std::env::current_dir().unwrap_or_default()).unwrap_or(path).display().to_string()
}
