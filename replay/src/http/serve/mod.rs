//! A provider that plays a session, or a script. It never opens a connection of its own: going live is the work of a
//! proxy.

mod answer;
mod faults;
mod ids;
mod keys;
mod live;
mod masks;
mod matcher;
mod miss;
mod playback;
mod races;
mod recording;
mod responses;
mod rewrite;
mod scripted;
pub(crate) mod turns;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use axum::response::Response;
use rollbook_core::wire::Wire;
use rollbook_trace::event::{Outcome, SidePurpose};
use rollbook_trace::{Seq, Trace};
use serde::Serialize;
use tokio::sync::watch;

pub use self::faults::Fault;
use self::faults::Faults;
use self::live::Handover;
pub use self::live::{GoLive, LiveFrom, LiveReport};
use self::playback::{Miss, Playback};
pub(super) use self::responses::RecordedResponses;
pub use self::rewrite::ReplacedResult;
use self::turns::TurnPlayback;
use super::listener::refusal;
use super::record::Recorder;
use super::request::{IncomingRequest, Members};
use super::{Error, Listener, Proxy};
use crate::diff::Normalisers;
use crate::mismatch::Mismatch;
use crate::{Cause, Divergence, FakeProvider, Script};

const MAX_UNKNOWN_ROUTES: usize = 100;

/// How a [`Server`] tells which recorded request a live one is.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Matching {
    /// What to ignore in both.
    pub normalisers: Normalisers,
    /// Answer in the recorded order whatever is asked, and only report the differences.
    pub loose: bool,
}

/// How a client's run against a [`Server`] went.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ServeReport {
    /// Whether the client sent the recorded requests, all of them and no others.
    pub ok: bool,
    /// How many requests to a model were answered. A known agent's side requests race, and are not counted.
    pub requests: u32,
    /// How the session's last turn ended.
    pub outcome: Outcome,
    /// The first request that had no answer, or else the first recorded one that was never sent.
    pub divergence: Option<Divergence>,
    /// The session's id. A script has none.
    pub session: Option<String>,
    /// How many requests the session has, or how many replies the script has.
    pub recorded: u32,
    /// In loose matching, how each request differed from the one whose answer it got.
    pub differences: Vec<Divergence>,
    /// The routes that got a 404 because the session's source knows only requests to a model.
    pub unknown_routes: Vec<String>,
    /// The purposes of the agent's side requests that were not in the session, and got a harmless answer.
    pub unrecorded_side_requests: Vec<SidePurpose>,
    /// What went to a provider, if the server could go live.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub live: Option<LiveReport>,
}

impl ServeReport {
    fn new(requests: u32, recorded: u32, divergence: Option<Divergence>) -> Self {
        Self {
            ok: divergence.is_none(),
            requests,
            outcome: Outcome::Unknown,
            divergence,
            session: None,
            recorded,
            differences: Vec::new(),
            unknown_routes: Vec::new(),
            unrecorded_side_requests: Vec::new(),
            live: None,
        }
    }
}

/// A provider on the Responses, Chat Completions, Messages and Gemini routes, for one run of a client.
///
/// A request that was not recorded gets HTTP 400, and so does every request after it.
#[derive(Clone)]
pub struct Server(Arc<Shared>);

struct Shared {
    source: Source,
    faults: OnceLock<Faults>,
    divergence: watch::Sender<Option<Divergence>>,
    unknown_routes: Mutex<BTreeSet<String>>,
}

enum Source {
    Session(Box<Playback>),
    /// A script, with the number of replies that it started with.
    Script(FakeProvider, usize),
    /// A session for its own agent, whose caller gives the prompts.
    Turns(Arc<TurnPlayback>),
    /// The start of a session, and then a provider.
    GoingLive(Box<Handover>),
    /// Only a provider.
    Forwarding(Recorder),
}

impl Server {
    /// A server that plays `trace`.
    ///
    /// # Errors
    /// If some of the session's content cannot be read.
    pub fn session(trace: Trace, matching: Matching) -> Result<Self, Error> {
        Ok(Self::new(Source::Session(Playback::new(trace, matching)?.into())))
    }

    /// A server that plays `trace` as far as `go_live` says, and hands the rest to `proxy`, which must not be run
    /// itself. The proxy's session gets both parts.
    ///
    /// # Errors
    /// If some of the session's content cannot be read.
    pub fn going_live(trace: Trace, matching: Matching, go_live: GoLive, proxy: &Proxy) -> Result<Self, Error> {
        Ok(Self::new(Source::GoingLive(Handover::new(Playback::new(trace, matching)?, go_live, proxy).into())))
    }

    /// A server that hands every request to `proxy`, which must not be run itself.
    pub fn forwarding(proxy: &Proxy) -> Self {
        Self::new(Source::Forwarding(Recorder::of(proxy, None)))
    }

    /// Gives the requests with these numbers a fault in place of their answers. Requests to a model are numbered from 1
    /// as they arrive. Only the first call counts, and it must come before any request.
    ///
    /// A client that repeats the request then gets its answer. One that gives up need not send the rest of the session.
    #[must_use]
    pub fn with_faults(self, by_request: BTreeMap<u32, Fault>) -> Self {
        self.0.faults.get_or_init(|| Faults::new(by_request));
        self
    }

    /// A server that gives the replies of `script` in order. A request that the fake refuses is a divergence.
    pub fn script(script: Script) -> Self {
        let fake = FakeProvider::new(script);
        let replies = fake.left();
        Self::new(Source::Script(fake, replies))
    }

    pub(crate) fn turns(playback: Arc<TurnPlayback>) -> Self {
        Self::new(Source::Turns(playback))
    }

    fn new(source: Source) -> Self {
        let divergence = watch::Sender::new(None);
        Self(Shared { source, faults: OnceLock::new(), divergence, unknown_routes: Mutex::default() }.into())
    }

    /// Takes requests until the future is dropped.
    pub fn run(&self, listener: Listener) -> impl Future<Output = ()> + Send + use<> {
        let server = self.clone();
        listener.run(move |arrival| server.clone().respond(arrival))
    }

    pub(super) async fn respond(self, arrival: IncomingRequest) -> Response {
        match self.faults().strike(&arrival).await {
            Some(fault) => fault,
            None => self.0.respond(arrival).await,
        }
    }

    fn faults(&self) -> &Faults {
        self.0.faults.get_or_init(Faults::default)
    }

    /// How many requests to a model have arrived, whatever became of them.
    pub fn requests_seen(&self) -> u32 {
        self.faults().arrived()
    }

    /// The first request that had no answer, if one has come.
    pub fn divergence(&self) -> Option<Divergence> {
        self.0.divergence.borrow().clone()
    }

    /// The session that it only plays, and the events of the requests there that have not come.
    pub(super) fn unasked(&self) -> Option<(&Trace, BTreeSet<Seq>)> {
        let Source::Session(playback) = &self.0.source else { return None };
        let recording = &playback.recording;
        Some((
            &recording.trace,
            playback.state().matcher.unanswered.iter().map(|at| recording.expected[*at].event).collect(),
        ))
    }

    /// Waits for the first request that has no answer.
    pub async fn diverged(&self) -> Divergence {
        let mut changes = self.0.divergence.subscribe();
        loop {
            if let Some(divergence) = changes.borrow_and_update().clone() {
                return divergence;
            }
            let _ = changes.changed().await;
        }
    }

    /// The report, assuming that the client sends no more requests.
    pub fn report(&self) -> ServeReport {
        let divergence = self.divergence();
        let may_have_given_up = divergence.is_none() && self.faults().ended_the_run();
        let mut report = match &self.0.source {
            Source::Forwarding(_) => ServeReport::new(self.requests_seen(), 0, None),
            Source::Session(playback) => playback.report(divergence),
            Source::GoingLive(handover) => handover.report(divergence),
            Source::Turns(playback) => {
                let (requests, recorded) = playback.requests();
                ServeReport::new(requests, recorded, divergence)
            }
            Source::Script(fake, replies) => {
                ServeReport::new((replies - fake.left()) as u32, *replies as u32, divergence)
            }
        };
        report.divergence = report.divergence.filter(|_| !may_have_given_up).or_else(|| self.faults().unused());
        report.ok = report.divergence.is_none();
        let routes = self.0.unknown_routes.lock().unwrap_or_else(PoisonError::into_inner);
        ServeReport { unknown_routes: routes.iter().cloned().collect(), ..report }
    }
}

impl Shared {
    async fn respond(self: Arc<Self>, mut arrival: IncomingRequest) -> Response {
        if let Source::Forwarding(recorder) = &self.source {
            return recorder.forward(recorder.route(&mut arrival), arrival).await;
        }
        if let Source::GoingLive(handover) = &self.source
            && self.divergence.borrow().is_none()
        {
            let wire = arrival.wire();
            return handover.respond(arrival).await.unwrap_or_else(|divergence| self.diverge(wire, *divergence));
        }
        let is_undecoded = |wire: &Wire| matches!(&self.source, Source::Session(it) if it.has_undecoded(*wire));
        let wire = arrival.wire().filter(|wire| !is_undecoded(wire));
        if let Some(route) = arrival.route().filter(|_| wire.is_some()) {
            arrival.body = route.add_to(&arrival.body).into();
        }
        let request = match wire.map(|wire| Members::parse(wire, &arrival.body)).transpose() {
            Ok(request) => request,
            Err(reason) => return refusal(wire, 400, &reason),
        };
        if let Some(first) = &*self.divergence.borrow() {
            return refusal(wire, 400, &format!("nothing more is served, since earlier {}", explain(first)));
        }
        let answer = match (&self.source, &request) {
            (Source::Session(playback), request) => match playback.answer(&arrival, request.as_ref()) {
                Ok((answer, at)) => {
                    if let Some(at) = at {
                        playback.wait_for_race(at).await;
                        playback.wait_until_due(at).await;
                    }
                    Ok(answer)
                }
                Err(miss) => Err(miss),
            },
            (Source::Turns(playback), request) => playback.answer(&arrival, request.as_ref()).await,
            (Source::Script(fake, replies), Some(request)) => {
                scripted::answer(fake, request).map_err(|reason| off_script(replies - fake.left(), reason).into())
            }
            (Source::Script(..), None) | (Source::GoingLive(_) | Source::Forwarding(_), _) => Err(Miss::UnknownRoute),
        };
        match answer {
            Ok(answer) => answer.send(request.is_some_and(|request| request.is_streamed())).await,
            Err(Miss::Diverged(divergence)) => self.diverge(wire, *divergence),
            Err(Miss::UnknownRoute) => {
                let route = format!("{} {}", arrival.method, arrival.uri.path());
                let known = "the routes are POST /v1/responses, /v1/chat/completions, /v1/messages and \
                             /v1beta/models/MODEL:generateContent";
                let response = refusal(wire, 404, &format!("nothing was recorded for {route}; {known}"));
                let mut routes = self.unknown_routes.lock().unwrap_or_else(PoisonError::into_inner);
                if routes.len() < MAX_UNKNOWN_ROUTES {
                    routes.insert(route);
                }
                response
            }
        }
    }

    fn diverge(&self, wire: Option<Wire>, divergence: Divergence) -> Response {
        let message = explain(&divergence);
        self.divergence.send_modify(|first| *first = first.take().or(Some(divergence)));
        refusal(wire, 400, &message)
    }
}

fn off_script(answered: usize, reason: String) -> Divergence {
    let expected = "one that a provider would take, and that the script has a reply for";
    let found = Mismatch::new("request", expected, reason).at_event(Seq::default(), Cause::Outcome);
    Divergence { request: Some(answered as u32 + 1), ..found }
}

fn explain(divergence: &Divergence) -> String {
    let Divergence { cause, request, field, recorded, now, .. } = divergence;
    let place = request.map(|number| format!(" at request {number}")).unwrap_or_default();
    format!("the replay diverged{place}, in {field} ({}). Recorded: {recorded}. Now: {now}", cause.describe())
}
