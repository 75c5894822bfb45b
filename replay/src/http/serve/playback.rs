//! One run of a client against a session: which requests have been answered, and where the client diverged.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rollbook_core::wire::{Undecoded, Wire};
use rollbook_sources::purpose::Purpose;
use rollbook_trace::event::{Gap, SidePurpose};
use rollbook_trace::{InferenceId, Result, Trace};
use tokio::sync::watch;

use super::answer::{Answer, AnswerFormat};
use super::keys::Keys;
use super::matcher::{Match, Matcher};
use super::recording::{Expected, Recording};
use super::{Matching, ServeReport};
use crate::http::request::{IncomingRequest, Members, text_headers};
use crate::mismatch::Mismatch;
use crate::{Cause, Divergence};

/// How much longer than in the recording a related thread may take to send its next request.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
const MAX_WAIT: Duration = Duration::from_secs(60);
/// The most time that a client is given to act on a related thread's answer before it gets a sub-agent's.
const HEAD_START: Duration = Duration::from_millis(300);

pub(super) struct Playback {
    pub(super) recording: Recording,
    loose: bool,
    state: Mutex<State>,
    /// Changes with each request. It turns false once the client has failed to keep the order of related threads.
    keeps_order: watch::Sender<bool>,
}

pub(super) struct State {
    pub(super) matcher: Matcher,
    requests: u32,
    differences: Vec<Divergence>,
    unrecorded_side_requests: BTreeSet<SidePurpose>,
}

/// Why a request gets no recorded answer.
pub(super) enum Miss {
    Diverged(Box<Divergence>),
    /// It went to a route that the session's source does not record.
    UnknownRoute,
}

impl From<Divergence> for Miss {
    fn from(divergence: Divergence) -> Self {
        Self::Diverged(divergence.into())
    }
}

/// What `request` is for and what it can be told, if it is a side request of an agent that Rollbook knows.
fn side_purpose(arrival: &IncomingRequest, request: &Members<'_>) -> Option<(SidePurpose, &'static str)> {
    let labels = request.outline(text_headers(&arrival.headers)).labels();
    if let Purpose::Side(purpose) = labels.purpose { Some((purpose, labels.harmless_answer)) } else { None }
}

impl Playback {
    pub(super) fn new(trace: Trace, Matching { normalisers, loose }: Matching) -> Result<Self> {
        let mut keys = Keys::new(normalisers, &trace);
        let recording = Recording::load(trace, &mut keys)?;
        let state = State {
            matcher: Matcher::new(keys, &recording),
            requests: 0,
            differences: Vec::new(),
            unrecorded_side_requests: BTreeSet::new(),
        };
        Ok(Self { recording, loose, state: state.into(), keeps_order: watch::Sender::new(true) })
    }

    /// Whether requests on `wire` were recorded as plain exchanges, by a release that could not decode them.
    pub(super) fn has_undecoded(&self, wire: Wire) -> bool {
        wire == Wire::Gemini && self.recording.has_undecoded_gemini
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The answer, and the position of its recorded request. `request` is there if it goes to a model.
    pub(super) fn answer(
        &self,
        arrival: &IncomingRequest,
        request: Option<&Members<'_>>,
    ) -> Result<(Answer, Option<usize>), Miss> {
        let recording = &self.recording;
        let unreadable = |error: rollbook_trace::Error| {
            let mismatch = Mismatch::new("content", error.to_string(), "a request that needs it");
            recording.divergence(None, Cause::Outcome, mismatch)
        };
        let state = &mut *self.state();
        let matcher = &mut state.matcher;
        matcher.keys.note_request(&arrival.headers, request);
        let mut found = self.find(matcher, arrival, request).map_err(unreadable)?;
        if let (Match::Exhausted(_) | Match::None, Some(request)) = (found, request)
            && let Some((purpose, text)) = side_purpose(arrival, request)
        {
            let Some(at) = self.recorded_routing(matcher, purpose) else {
                state.unrecorded_side_requests.insert(purpose);
                return Ok((Answer::saying(text, &AnswerFormat::of(request)), None));
            };
            found = Match::Next(at);
        }
        let next = matcher.unanswered.iter().copied().find(|at| recording.is_awaited(*at));
        let at = match (found, request, next) {
            (Match::Next(at), ..) if !recording.is_awaited(at) => at,
            (_, Some(request), Some(next)) if self.loose => {
                if found != Match::Next(next) {
                    let difference = recording.compare_with(next, &matcher.keys, request, &arrival.body);
                    state.differences.push(difference.map_err(unreadable)?);
                }
                next
            }
            (Match::Next(at) | Match::Again(at), ..) => at,
            (Match::Exhausted(at), ..) => return Err(recording.sent_again(at).into()),
            (Match::None, Some(request), _) => {
                return Err(recording.nearest(matcher, request, &arrival.body).unwrap_or_else(unreadable).into());
            }
            (Match::None, None, _) if !self.would_have_recorded(arrival) => return Err(Miss::UnknownRoute),
            (Match::None, None, _) => {
                let difference = recording.compare_other_route(matcher, arrival).map_err(unreadable)?;
                match matcher.unanswered.iter().find(|at| recording.expected[**at].event == difference.event) {
                    Some(at) if self.loose => {
                        state.differences.push(difference);
                        *at
                    }
                    _ => return Err(difference.into()),
                }
            }
        };
        state.requests += u32::from(matcher.unanswered.remove(&at) && recording.is_awaited(at));
        self.wake_held_answers();
        let answer = recording.answer(at, request.map(AnswerFormat::of).as_ref(), &matcher.keys.ids.to_live, None);
        Ok((answer.map_err(unreadable)?, Some(at)))
    }

    /// Lets the answers that wait for other requests see whether those have come.
    pub(super) fn wake_held_answers(&self) {
        self.keeps_order.send_modify(|_| {});
    }

    /// Holds no more answers back for the order of related threads, since not all of their requests will come.
    pub(super) fn give_up_order(&self) {
        self.keeps_order.send_replace(false);
    }

    /// The answer to a question about routing chooses the model. If the question has changed, the recorded choice lets
    /// the conversation show what the change is.
    fn recorded_routing(&self, matcher: &Matcher, purpose: SidePurpose) -> Option<usize> {
        let session = self.recording.trace.session();
        let has_purpose =
            |at: &usize| self.recording.inference(*at).and_then(|it| session.side_purpose(it)) == Some(purpose);
        matcher.unanswered.iter().copied().find(has_purpose).filter(|_| purpose == SidePurpose::Routing)
    }

    fn find(&self, matcher: &mut Matcher, arrival: &IncomingRequest, request: Option<&Members<'_>>) -> Result<Match> {
        let mut look_up = |request: Option<&Members<'_>>, body: &[u8]| match request {
            Some(request) => matcher.find_model_request(&self.recording, request),
            None => matcher.find_other_request(&self.recording, arrival, body),
        };
        let found = look_up(request, &arrival.body);
        if matches!(found, Match::Next(_) | Match::Again(_)) {
            return Ok(found);
        }
        // Where a request held its own key, the log has a mask.
        let mut masked = arrival.body.to_vec();
        arrival.secrets(&[]).mask(&mut masked);
        let request = request.and_then(|request| Members::parse(request.wire, &masked).ok());
        let found = found.min(look_up(request.as_ref(), &masked));
        if matches!(found, Match::Next(_) | Match::Again(_)) {
            return Ok(found);
        }
        Ok(self.recording.find_with_masks(matcher, arrival, request.as_ref(), &masked)?.map_or(found, Match::Next))
    }

    /// Whether the session would have this request, had it been sent. Only a proxy sees other routes, and
    /// a JSON Lines export leaves them out.
    fn would_have_recorded(&self, arrival: &IncomingRequest) -> bool {
        let gaps = &self.recording.trace.session().not_recorded;
        let path = arrival.uri.path();
        let is_harmless = Undecoded::of(arrival.method.as_str(), path, &[]) == Undecoded::Harmless;
        gaps.contains(&Gap::ToolRuns)
            && !gaps.contains(&Gap::RequestBodies)
            && path.starts_with("/v1/")
            && !(self.recording.races.is_known_agent && is_harmless)
    }

    /// Waits as long as the answer at `at` must, for a compaction to take effect at its recorded step.
    pub(super) async fn wait_for_race(&self, at: usize) {
        let recording = &self.recording;
        let hold = recording.inference(at).and_then(|inference| recording.races.holds.get(&inference.id));
        let Some(hold) = hold.filter(|_| !self.loose) else { return };
        let awaited = recording.expected.partition_point(|other| other.event < hold.until.0);
        let mut changes = self.keeps_order.subscribe();
        let wait = async {
            while self.state().matcher.unanswered.contains(&awaited) {
                let _ = changes.changed().await;
            }
            tokio::time::sleep(hold.then).await;
        };
        let _ = tokio::time::timeout(hold.limit, wait).await;
    }

    /// Waits until the answer at `at` is due.
    ///
    /// A sub-agent's result enters its parent's conversation when it arrives. So among related threads, an answer
    /// waits for the requests that were sent before it ended.
    pub(super) async fn wait_until_due(&self, at: usize) {
        let expected = &self.recording.expected;
        let session = self.recording.trace.session();
        let Some((own, inference)) = expected[at].family_thread.zip(self.recording.inference(at)) else { return };
        let Some(end) = inference.life.end.filter(|_| !self.loose) else { return };
        let before = expected.partition_point(|other| other.event < end);
        let is_related = |at: &usize| expected[*at].family_thread.is_some_and(|thread| thread != own);
        let took = Duration::from_millis(inference.life.duration_ms().unwrap_or(0));
        let mut changes = self.keeps_order.subscribe();
        let wait = async {
            while *changes.borrow_and_update() && self.state().matcher.unanswered.range(..before).any(is_related) {
                let _ = changes.changed().await;
            }
        };
        if tokio::time::timeout(took.min(MAX_WAIT) + GRACE_PERIOD, wait).await.is_err() {
            self.give_up_order();
        }
        let is_child = session.threads.get(&own).is_some_and(|thread| thread.parent.is_some());
        let ended_meanwhile =
            |at: usize| self.recording.inference(at).is_some_and(|it| it.life.ended > inference.life.started);
        if is_child && *self.keeps_order.borrow() && (0..before).rfind(is_related).is_some_and(ended_meanwhile) {
            tokio::time::sleep(took.min(HEAD_START)).await;
        }
    }

    /// The report, assuming that the client sends no more requests.
    pub(super) fn report(&self, mut divergence: Option<Divergence>) -> ServeReport {
        let state = self.state();
        let session = self.recording.trace.session();
        let mut differences = state.differences.clone();
        let races = &self.recording.races;
        let is_needed = |it: &Expected| !it.is_read_only && !races.optional.contains(&InferenceId(it.event));
        let unsent = state.matcher.unanswered.iter().find(|at| is_needed(&self.recording.expected[**at]));
        let recorded = session.inferences.len() - races.optional.len();
        match unsent.map(|at| self.recording.never_sent(*at)) {
            unsent if self.loose => differences.extend(unsent),
            unsent => divergence = divergence.or(unsent),
        }
        ServeReport {
            outcome: session.outcome(),
            session: Some(session.id.clone()),
            differences,
            unrecorded_side_requests: state.unrecorded_side_requests.iter().copied().collect(),
            ..ServeReport::new(state.requests, recorded as u32, divergence)
        }
    }
}
