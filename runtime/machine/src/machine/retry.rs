//! The attempts at one model request, and when a failed one is repeated.
//!
//! | Failure | Repeated |
//! | --- | --- |
//! | An overloaded provider | up to `overload_max_retries` times, which takes minutes |
//! | No connection, HTTP 408, 409, 429 or 5xx, or `x-should-retry: true` | up to `request_max_retries` times |
//! | A stream that is cut, silent, or ends in a passing error | up to `stream_max_retries` times |
//! | Anything else, `x-should-retry: false`, or advice to wait over five minutes | never |

use rollbook_core::event::{Event, Exchange, Failure, FailureKind, InferenceStatus, Owner, Record, Response};
use rollbook_core::wire::{Objection, Request, is_overload};
use rollbook_core::{InferenceId, Seq, build};

use super::conversation::Conversation;
use crate::{Behaviour, Effect, Settings, Setup};

const FIRST_DELAY_MS: u64 = 200;
const MAX_BACKOFF_MS: u64 = 30_000;
const MAX_OVERLOAD_BACKOFF_MS: u64 = 60_000;
const MAX_ADVICE_MS: u64 = 300_000;

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Attempts {
    /// How many attempts have failed.
    failures: u32,
    /// How many of those failed because the provider was overloaded.
    overloads: u32,
    state: State,
}

#[derive(Debug, Clone, Default, PartialEq)]
enum State {
    #[default]
    Ready,
    Waiting(InferenceId),
    Failed {
        inference: InferenceId,
        failure: Failure,
        /// The header `x-should-retry`.
        should_retry: Option<bool>,
        advice_ms: Option<u64>,
        jitter_seed: u64,
    },
    Pausing(InferenceId),
}

impl Attempts {
    /// The decision to send `request` as the next attempt.
    pub(super) fn start_event(&self, owner: Owner, request: Request) -> Event {
        build!(Event::InferenceStarted { owner, attempt: self.failures + 1, request: Some(request.into()) })
    }

    pub(super) fn inference(&self) -> Option<Seq> {
        match &self.state {
            State::Ready => None,
            State::Waiting(inference) | State::Pausing(inference) | State::Failed { inference, .. } => {
                Some(inference.0)
            }
        }
    }

    pub(super) fn open_effect(&self) -> Option<Seq> {
        self.inference().filter(|_| self.failure().is_none())
    }

    /// An interrupt ends a pause at once. A request must first be reported as cancelled.
    pub(super) fn is_waiting(&self, interrupted: bool) -> bool {
        matches!(self.state, State::Waiting(_)) || (matches!(self.state, State::Pausing(_)) && !interrupted)
    }

    pub(super) fn failure(&self) -> Option<&Failure> {
        if let State::Failed { failure, .. } = &self.state { Some(failure) } else { None }
    }

    /// Applies the start or the end of an attempt, or of the pause before the next. Requests belong to `conversation`.
    pub(super) fn apply(&mut self, record: &Record, conversation: &mut Conversation) -> Result<(), String> {
        self.state = match (&record.event, &self.state) {
            (Event::InferenceStarted { owner, request, .. }, _) => {
                let request = request.as_ref().ok_or("it has no request")?;
                conversation.sent(InferenceId(record.seq), request, matches!(owner, Owner::Turn(_)))?;
                State::Waiting(InferenceId(record.seq))
            }
            (Event::InferenceFinished { inference, .. }, state) if *state != State::Waiting(*inference) => {
                return Err("that request is not waiting for an answer".into());
            }
            (Event::InferenceFinished { response, .. }, _) if response.status == InferenceStatus::Completed => {
                self.failures = 0;
                self.overloads = 0;
                State::Ready
            }
            (Event::InferenceFinished { inference, response, exchange, .. }, _) => {
                self.failures += 1;
                self.overloads += u32::from(response.error.as_ref().is_some_and(is_overload));
                failed(*inference, response, exchange.as_deref(), record.time.unwrap_or_default().0)
            }
            (Event::RetryScheduled { .. }, State::Failed { inference, .. }) => State::Pausing(*inference),
            (Event::RetryDue { .. }, State::Pausing(_)) => State::Ready,
            _ => return Err("no retry is due".into()),
        };
        Ok(())
    }

    /// The request or the pause that `record` begins, if it belongs to these attempts. `agent` names the sender.
    pub(super) fn effect(
        &self,
        record: &Record,
        conversation: &Conversation,
        settings: &Settings,
        agent: Option<&str>,
    ) -> Option<Effect> {
        match (&record.event, &self.state) {
            (Event::InferenceStarted { request: Some(request), .. }, State::Waiting(inference))
                if inference.0 == record.seq =>
            {
                let request = conversation.outgoing(settings.wire_api, request, agent);
                Some(Effect::Infer { inference: *inference, request, idle_timeout_ms: settings.stream_idle_timeout_ms })
            }
            (Event::RetryScheduled { inference, delay_ms, .. }, State::Pausing(paused)) if inference == paused => {
                Some(Effect::Pause { inference: *inference, delay_ms: *delay_ms })
            }
            _ => None,
        }
    }

    /// The decision to repeat the failed attempt, or the failure to give up with.
    pub(super) fn retry(&self, setup: &Setup) -> Result<Event, Failure> {
        let State::Failed { inference, failure, should_retry, advice_ms, jitter_seed } = &self.state else {
            return Err(Failure::new(FailureKind::Other, "no attempt has failed"));
        };
        let give_up =
            |why: String| Err(build!(Failure { message: format!("{} ({why})", failure.message), ..failure.clone() }));
        let is_v1 = setup.behaviour < Behaviour::V2;
        let is_overloaded = !is_v1 && is_overload(failure);
        let (failures, max_backoff_ms) = match is_overloaded {
            true => (self.overloads, MAX_OVERLOAD_BACKOFF_MS),
            false => (self.failures - if is_v1 { 0 } else { self.overloads }, MAX_BACKOFF_MS),
        };
        let max_retries = match (should_retry, max_retries(failure, &setup.settings)) {
            (Some(false), _) => 0,
            (Some(true), None) if !is_v1 && failure.http_status.is_some() => setup.settings.request_max_retries,
            (_, Some(0)) if failure.http_status.is_none() => 0,
            _ if is_overloaded => setup.settings.overload_retries(),
            (_, max_retries) => max_retries.unwrap_or(0),
        };
        match advice_ms {
            _ if max_retries == 0 => Err(failure.clone()),
            _ if failures > max_retries => give_up(format!("gave up after {} attempts", self.failures)),
            Some(ms) if *ms > MAX_ADVICE_MS => give_up(format!("the provider asks to wait {} seconds", ms / 1000)),
            _ => {
                let backoff_ms =
                    (FIRST_DELAY_MS << (failures - 1).min(16)).min(max_backoff_ms) * (90 + jitter_seed % 21) / 100;
                // Advice to come back in a second would use up the attempts long before an overload ends.
                let least_ms = if is_overloaded { backoff_ms } else { 0 };
                let delay_ms = advice_ms.unwrap_or(backoff_ms).max(least_ms);
                Ok(build!(Event::RetryScheduled { inference: *inference, delay_ms }))
            }
        }
    }
}

/// How often a failure that may pass is repeated. `None` for one that does not pass.
fn max_retries(failure: &Failure, settings: &Settings) -> Option<u32> {
    match failure.kind {
        FailureKind::Network => Some(settings.request_max_retries),
        FailureKind::RateLimit | FailureKind::Server | FailureKind::Timeout if failure.http_status.is_some() => {
            Some(settings.request_max_retries)
        }
        FailureKind::RateLimit | FailureKind::Server | FailureKind::Timeout | FailureKind::StreamCut => {
            Some(settings.stream_max_retries)
        }
        _ => None,
    }
}

/// Whether only a smaller context can get past `failure`.
pub(super) fn needs_less_context(failure: &Failure, behaviour: Behaviour) -> bool {
    failure.kind == FailureKind::ContextOverflow
        || (behaviour >= Behaviour::V2 && Objection::of(failure) == Some(Objection::BodySize))
}

/// The state after an attempt that did not complete, with the provider's advice on repeating it.
fn failed(inference: InferenceId, response: &Response, exchange: Option<&Exchange>, now_ms: i64) -> State {
    let failure =
        response.error.clone().unwrap_or_else(|| Failure::new(FailureKind::Other, "the request was cancelled"));
    let header = |name: &str| exchange?.headers.get(name).map(|value| value.trim());
    let retry_after = |value| millis(value, 1000.0).or_else(|| millis_until(value, now_ms));
    let advice_ms = header("retry-after-ms")
        .and_then(|ms| millis(ms, 1.0))
        .or_else(|| header("retry-after").and_then(retry_after))
        .or_else(|| advice_in_message(&failure.message));
    let should_retry = header("x-should-retry").and_then(|value| value.parse().ok());
    // The recorded time spreads clients' retries apart, and is the same in a replay.
    State::Failed { inference, failure, should_retry, advice_ms, jitter_seed: now_ms.unsigned_abs() }
}

fn millis(number: &str, unit_ms: f64) -> Option<u64> {
    number.parse::<f64>().ok().filter(|number| *number >= 0.0).map(|number| (number * unit_ms).ceil() as u64)
}

fn millis_until(http_date: &str, now_ms: i64) -> Option<u64> {
    let time = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(http_date).ok()?;
    Some(u64::try_from(time.as_millisecond().saturating_sub(now_ms)).unwrap_or(0))
}

/// The wait in a message such as "Please try again in 1.5s."
fn advice_in_message(message: &str) -> Option<u64> {
    let (_, rest) = message.split_once("try again in ")?;
    let (number, unit) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    match unit.trim_start() {
        unit if unit.starts_with("ms") => millis(number, 1.0),
        unit if unit.starts_with('s') => millis(number, 1000.0),
        _ => None,
    }
}
