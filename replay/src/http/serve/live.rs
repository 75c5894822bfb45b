//! Going live: playing the start of a session, and handing the rest of the client's run to a proxy.
//!
//! | The request | [`LiveFrom::Departure`] | [`LiveFrom::Event`] |
//! | --- | --- | --- |
//! | Was recorded, before the event | Is served until the first departure | Is served |
//! | Was recorded, from the event on | | Goes live |
//! | Was not recorded | Goes live, and so does every later one | Goes live if the client has come to the event, and else is a divergence |
//! | Is on a route that the session's source does not record | Is forwarded | Is forwarded |

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use axum::response::Response;
use rollbook_trace::Seq;
use serde::Serialize;

use super::ServeReport;
use super::answer::Answer;
use super::playback::{Miss, Playback};
use super::rewrite::{ReplacedResult, Rewriter};
use crate::Divergence;
use crate::http::listener::refusal;
use crate::http::record::Recorder;
use crate::http::request::{IncomingRequest, Members};
use crate::http::{Proxy, Route, Unrouted};

/// Where a server stops playing its session.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum LiveFrom {
    /// At the first request that was not recorded. The new session is a recording of its own.
    Departure,
    /// At the requests that were sent from this event on. The new session is a fork.
    Event(Seq),
}

/// When a server goes live, and what it changes in the requests that it passes on.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct GoLive {
    /// Where the recording stops being played.
    pub from: LiveFrom,
    /// The model to ask in place of the client's. A known agent's side requests keep theirs.
    pub model: Option<String>,
    /// A result that the model is told in place of the client's.
    pub result: Option<ReplacedResult>,
}

impl GoLive {
    /// Passes the requests on as they are.
    pub fn new(from: LiveFrom) -> Self {
        Self { from, model: None, result: None }
    }
}

/// The part of a client's run that went to a provider.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct LiveReport {
    /// How many requests to a model were passed on.
    pub requests: u32,
    /// The origin of each upstream that got a request.
    pub upstreams: BTreeSet<String>,
    /// Where the client first left the recording, if it did so before the server stopped playing.
    pub departure: Option<Divergence>,
    /// If a result was to be replaced, whether any request carried it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result_replaced: Option<bool>,
}

pub(super) struct Handover {
    playback: Playback,
    from: LiveFrom,
    recorder: Recorder,
    state: Mutex<State>,
}

struct State {
    is_live: bool,
    /// The positions of the recorded requests that the client had to send, and that were served.
    served: BTreeSet<usize>,
    rewriter: Rewriter,
    report: LiveReport,
}

/// What becomes of one request.
enum Handling {
    /// It gets the answer of the recorded request at this position.
    Serve(Answer, usize),
    /// It is a side request that was not recorded. Its answer is no model's, and so is not logged.
    Placate(Answer),
    Forward,
}

impl Handover {
    pub(super) fn new(playback: Playback, GoLive { from, model, result }: GoLive, proxy: &Proxy) -> Self {
        let session = playback.recording.trace.session();
        let recorder = Recorder::of(proxy, (from != LiveFrom::Departure).then_some(&session.id));
        let rewriter = Rewriter::new(session, model, result);
        let state = State { is_live: false, served: BTreeSet::new(), rewriter, report: LiveReport::default() };
        Self { playback, from, recorder, state: state.into() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The error is a departure from the part that must be as recorded.
    pub(super) async fn respond(&self, mut arrival: IncomingRequest) -> Result<Response, Box<Divergence>> {
        let route = self.recorder.route(&mut arrival);
        let wire = arrival.wire().filter(|wire| !self.playback.has_undecoded(*wire));
        let mut readable = arrival.clone();
        if let Some(route) = arrival.route().filter(|_| wire.is_some()) {
            readable.body = route.add_to(&arrival.body).into();
        }
        let request = match wire.map(|wire| Members::parse(wire, &readable.body)).transpose() {
            Ok(request) => request,
            Err(reason) => return Ok(refusal(wire, 400, &reason)),
        };
        let is_streamed = request.as_ref().is_some_and(Members::is_streamed);
        Ok(match self.choose(&readable, request.as_ref())? {
            Handling::Serve(answer, at) => {
                let recorded = self.playback.recording.inference(at).and_then(|it| it.settings.provider.as_deref());
                let host = route.as_ref().ok().map(|route| route.upstream().host()).or(recorded).unwrap_or_default();
                self.recorder.record(arrival, host, self.send_when_due(answer, at, is_streamed)).await
            }
            Handling::Placate(answer) => answer.send(is_streamed).await,
            Handling::Forward => self.forward(route, arrival).await,
        })
    }

    fn choose(&self, arrival: &IncomingRequest, request: Option<&Members<'_>>) -> Result<Handling, Box<Divergence>> {
        let state = &mut *self.state();
        if state.is_live && !self.awaits_inherited_request() {
            return Ok(Handling::Forward);
        }
        let recording = &self.playback.recording;
        let may_come_any_time = |at: usize| {
            recording.expected[at].is_read_only || (recording.inference(at).is_some() && !recording.is_awaited(at))
        };
        match self.playback.answer(arrival, request) {
            Ok((answer, Some(at))) if self.is_played(recording.expected[at].event) || may_come_any_time(at) => {
                state.served.extend(recording.is_awaited(at).then_some(at));
                return Ok(Handling::Serve(answer, at));
            }
            Ok((_, Some(_))) => self.go_live(state, None),
            Ok((answer, None)) if !state.is_live => return Ok(Handling::Placate(answer)),
            Ok((_, None)) | Err(Miss::UnknownRoute) => {}
            Err(Miss::Diverged(_)) if request.is_none() && self.from != LiveFrom::Departure => {}
            Err(Miss::Diverged(found)) => {
                if !state.is_live && self.is_played(found.event) && self.awaits_inherited_request() {
                    return Err(found);
                }
                self.go_live(state, Some(*found));
            }
        }
        Ok(Handling::Forward)
    }

    /// Whether a request that was sent at `event` may get its recorded answer.
    fn is_played(&self, event: Seq) -> bool {
        match self.from {
            LiveFrom::Departure => true,
            LiveFrom::Event(first_live) => event < first_live,
        }
    }

    /// Whether a fork's client has yet to send a request from before the fork point.
    fn awaits_inherited_request(&self) -> bool {
        let recording = &self.playback.recording;
        let first = self.playback.state().matcher.unanswered.iter().copied().find(|at| recording.is_awaited(*at));
        self.from != LiveFrom::Departure && first.is_some_and(|at| self.is_played(recording.expected[at].event))
    }

    fn go_live(&self, state: &mut State, departure: Option<Divergence>) {
        if !std::mem::replace(&mut state.is_live, true) {
            state.report.departure = departure;
            self.recorder.note_going_live();
            self.playback.give_up_order();
        }
    }

    async fn send_when_due(&self, answer: Answer, at: usize, is_streamed: bool) -> Response {
        if !self.state().is_live {
            self.playback.wait_for_race(at).await;
            self.playback.wait_until_due(at).await;
        }
        answer.send(is_streamed).await
    }

    async fn forward(&self, route: Result<Route, Unrouted>, mut arrival: IncomingRequest) -> Response {
        if let Ok(route) = &route {
            let state = &mut *self.state();
            state.rewriter.rewrite(&mut arrival);
            state.report.requests += u32::from(arrival.wire().is_some());
            state.report.upstreams.insert(route.upstream().origin());
        }
        self.recorder.forward(route, arrival).await
    }

    /// The report, assuming that the client sends no more requests.
    pub(super) fn report(&self, diverged: Option<Divergence>) -> ServeReport {
        let state = self.state();
        let mut report = self.playback.report(None);
        let mut live = LiveReport { result_replaced: state.rewriter.has_replaced_result(), ..state.report.clone() };
        let never_sent = report.divergence.take();
        if self.from == LiveFrom::Departure {
            live.departure = live.departure.or(never_sent);
        } else {
            report.divergence = diverged.or(never_sent.filter(|it| self.is_played(it.event)));
            report.differences.retain(|difference| self.is_played(difference.event));
        }
        ServeReport { ok: report.divergence.is_none(), requests: state.served.len() as u32, live: Some(live), ..report }
    }
}
