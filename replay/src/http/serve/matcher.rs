//! Finding the recorded request that a live one repeats. Equal requests are answered first in, first out.

use std::collections::{BTreeSet, HashMap};

use rollbook_trace::event::{Gap, InferenceStatus};

use super::keys::{self, Key, KeyPair, Keys, Side};
use super::recording::{Form, Recording};
use crate::http::request::{IncomingRequest, Members};

/// Among this many equal requests, one with the very same bytes goes first.
const LOOKAHEAD: usize = 256;

pub(super) struct Matcher {
    pub(super) keys: Keys,
    /// The positions of the recorded requests that have not been answered.
    pub(super) unanswered: BTreeSet<usize>,
    /// For each key, how many of its first requests are known to have been answered.
    answered_prefix: HashMap<(Form, Key), usize>,
}

/// Which recorded request a live request matches, from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Match {
    /// The unanswered request at this index.
    Next(usize),
    /// A request that was answered already, and may be answered again.
    Again(usize),
    /// A request that was already answered as often as it was recorded.
    Exhausted(usize),
    None,
}

impl Matcher {
    pub(super) fn new(keys: Keys, recording: &Recording) -> Self {
        Self { keys, unanswered: (0..recording.expected.len()).collect(), answered_prefix: HashMap::new() }
    }

    pub(super) fn find_model_request(&mut self, recording: &Recording, request: &Members<'_>) -> Match {
        let wire = request.wire;
        let pieces = request.pieces();
        let mut best = Match::None;
        if recording.expected.iter().any(|it| it.is_whole_on(wire)) {
            let envelope = self.keys.envelope(request, Side::Live);
            let each: Vec<_> = pieces.iter().map(|piece| self.keys.piece(piece, Side::Live)).collect();
            let later = KeyPair::chain(each.iter().skip(1).copied());
            let KeyPair { raw, normalised } = KeyPair::of_request(envelope, each.first().copied(), later);
            best = self.find_by_key(recording, (Form::Whole(wire), normalised), Some(raw), |_| true);
        }
        if matches!(best, Match::Next(_)) || !recording.wires_by_parts.contains(&wire) {
            return best;
        }
        let each: Vec<_> = pieces.iter().map(|piece| self.keys.keys_of_piece(wire, piece)).collect();
        let parts: Vec<_> = each.concat().into_iter().map(|key| self.keys.as_masked(key)).collect();
        let system = each.first().filter(|_| keys::is_system(pieces[0])).map(|keys| keys.len());
        let model = request.text("model");
        let settings = recording.has_settings.then(|| keys::hash_value(&recording.live_settings(&self.keys, request)));
        let fits = |at: usize, start: usize| {
            let recorded = recording.inference(at).and_then(|inference| inference.settings.model.as_deref());
            let expected = &recording.expected[at];
            !expected.is_whole_on(wire)
                && is_same_model(recorded, model.as_deref())
                && expected.settings_on(wire).is_none_or(|recorded| start == 0 && Some(recorded) == settings)
        };
        for start in [Some(0), system].into_iter().flatten() {
            let parts = &parts[start..];
            let fits = |at: usize| fits(at, start);
            best = best.min(self.find_by_key(recording, (Form::Parts, keys::chain(parts.iter().copied())), None, fits));
            let summary = (Form::Summary, keys::chain(parts[..parts.len().saturating_sub(1)].iter().copied()));
            if let Some(last) = pieces.last().filter(|_| recording.equal.contains_key(&summary))
                && self.keys.parts_of_piece(wire, last).last().is_some_and(keys::asks_for_summary)
            {
                best = best.min(self.find_by_key(recording, summary, None, fits));
            }
        }
        best
    }

    pub(super) fn find_other_request(
        &mut self,
        recording: &Recording,
        arrival: &IncomingRequest,
        body: &[u8],
    ) -> Match {
        let key = keys::other_route_key(&self.keys, arrival.method.as_str(), &arrival.target(), body, Side::Live);
        self.find_by_key(recording, (Form::Other, key), None, |_| true)
    }

    fn find_by_key(
        &mut self,
        recording: &Recording,
        key: (Form, Key),
        raw: Option<Key>,
        fits: impl Fn(usize) -> bool,
    ) -> Match {
        let Some(equal) = recording.equal.get(&key) else { return Match::None };
        let answered_prefix = self.answered_prefix.entry(key).or_default();
        *answered_prefix += equal[*answered_prefix..].iter().take_while(|at| !self.unanswered.contains(at)).count();
        let mut open = equal[*answered_prefix..].iter().copied().filter(|at| self.unanswered.contains(at) && fits(*at));
        let is_same = |at: &usize| raw.is_none() || recording.expected[*at].sent.map(|it| it.raw) == raw;
        if let Some(at) = open.clone().take(LOOKAHEAD).find(is_same).or_else(|| open.next()) {
            return Match::Next(at);
        }
        let Some(at) = equal.iter().copied().rfind(|at| fits(*at)) else { return Match::None };
        // A source that records no retries has one failure for all the attempts that the client made.
        let stands_for_retries = recording.trace.session().not_recorded.contains(&Gap::Retries)
            && recording.inference(at).is_some_and(|inference| inference.status == InferenceStatus::Failed);
        if stands_for_retries || recording.expected[at].is_read_only { Match::Again(at) } else { Match::Exhausted(at) }
    }
}

/// A transcript names the model that answered, which may be a dated version of the one that was asked for.
pub(super) fn is_same_model(recorded: Option<&str>, live: Option<&str>) -> bool {
    let Some(recorded) = recorded else { return true };
    let is_date = |rest: &str| rest.len() > 8 && rest.bytes().all(|byte| byte == b'-' || byte.is_ascii_digit());
    live.and_then(|live| recorded.strip_prefix(live)).is_some_and(|rest| rest.is_empty() || is_date(rest))
}
