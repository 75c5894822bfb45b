//! Writing any session as a YAML recording: finding the traffic that it had, or would have had.

mod aftermath;
mod order;

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use rollbook_core::json::{self, Object, quote};
use rollbook_core::wire::Wire;
use rollbook_core::wire::gemini::Route;
use rollbook_sources::Agent;
use rollbook_sources::exchanges::OWN_IDS_OPTION;
use rollbook_sources::yaml::{Aftermath, Header, Placement, Received, STATED_STATUSES, Sent, Step, Writer};
use rollbook_trace::event::{CallStatus, Event, Gap, ItemKind, Origin, Owner, SidePurpose};
use rollbook_trace::{Call, CallId, Digest, Inference, InferenceId, Payload, Result, Seq, ThreadId, Trace};

use super::request::{Members, member};
use super::serve::RecordedResponses;
use crate::diff::Normalisers;
use crate::diff::normalise::Fresh;
use crate::diff::normalise::token::TokenKind;

/// What a proxy never knows, and a recording of one need not say; and what only a transcript's own events can lack.
const IMPLIED_GAPS: [Gap; 4] = [Gap::Approvals, Gap::ToolRuns, Gap::TurnEnds, Gap::UndecodedRequests];

/// The text of a `*.rollbook.yaml` recording of `trace`. It is not redacted: see [`redact`](crate::redact).
///
/// # Errors
/// If some of the session's content cannot be read.
pub fn export_yaml(trace: &Trace) -> Result<String> {
    export_requests(trace, &|_| true)
}

/// The same, with only the requests whose events are `wanted`.
pub(super) fn export_requests(trace: &Trace, wanted: &dyn Fn(Seq) -> bool) -> Result<String> {
    let mut exporter = Exporter::new(trace);
    let mut writer = Writer::new(exporter.header());
    for (event, overlaps) in order::of(trace).into_iter().filter(|(event, _)| wanted(*event)) {
        if let Some((sent, received)) = exporter.exchange(event)? {
            let clock = trace.record(event).and_then(|record| record.time).filter(|_| exporter.shows_clock(&sent));
            writer.add(&Step { sent, received, overlaps, clock });
        }
    }
    Ok(writer.finish())
}

struct Exporter<'a> {
    trace: &'a Trace,
    /// Whether some request's bytes are missing, so that all are rebuilt from the session's items.
    is_rebuilt: bool,
    is_by_proxy: bool,
    /// Whether the session's source said which turn and thread each request is in.
    has_labels: bool,
    /// The number of each thread, and of each review beside one.
    conversations: HashMap<(ThreadId, Option<Seq>), usize>,
    chunks: HashMap<InferenceId, Vec<&'a Payload>>,
    /// The responses of a session that has only their items, once one is needed.
    built: Option<RecordedResponses>,
    fresh: Fresh,
    normalisers: Normalisers,
    /// The parts of requests that have been searched for the clock, and the readings that were found.
    searched: HashSet<Digest>,
    calls_with_status: HashSet<CallId>,
    aftermaths: HashMap<InferenceId, Aftermath>,
}

impl<'a> Exporter<'a> {
    fn new(trace: &'a Trace) -> Self {
        let session = trace.session();
        let mut chunks = HashMap::<_, Vec<_>>::new();
        for record in trace.records() {
            if let Event::BytesReceived { inference, bytes, .. } = &record.event {
                chunks.entry(*inference).or_default().push(bytes);
            }
        }
        let is_by_proxy = session.not_recorded.contains(&Gap::ToolRuns);
        let is_known = Agent::by_name(&session.agent).is_some_and(|agent| agent.client.is_some());
        let is_rebuilt = session.inferences.values().any(|inference| recorded_wire(trace, inference).is_none());
        Self {
            trace,
            is_rebuilt,
            is_by_proxy,
            has_labels: is_known || !is_by_proxy,
            conversations: HashMap::new(),
            chunks,
            built: None,
            fresh: Fresh::of(trace),
            normalisers: Normalisers::default(),
            searched: HashSet::new(),
            calls_with_status: HashSet::new(),
            aftermaths: aftermath::of(trace, is_by_proxy && !is_rebuilt),
        }
    }

    fn header(&self) -> Header {
        let session = self.trace.session();
        let mut not_recorded = self.trace.gaps_of_export();
        not_recorded.extend(self.is_rebuilt.then_some(Gap::RequestBodies));
        not_recorded.retain(|gap| !IMPLIED_GAPS.contains(gap) && (self.is_rebuilt || *gap != Gap::RequestBodies));
        not_recorded.sort();
        not_recorded.dedup();
        Header { agent: session.agent.clone(), not_recorded }
    }

    fn exchange(&mut self, event: Seq) -> Result<Option<(Sent, Received)>> {
        let trace = self.trace;
        if let Some(Event::HttpExchanged { method, path, request, response, exchange, .. }) = event_at(trace, event) {
            let sent = Sent::ToOtherRoute { method: method.clone(), path: path.clone(), body: trace.read(request)? };
            return Ok(Some((sent, Received { exchange: Some((**exchange).clone()), body: trace.read(response)? })));
        }
        let Some(inference) = trace.session().inferences.get(&InferenceId(event)) else { return Ok(None) };
        let (wire, route, body) = match recorded_wire(trace, inference).filter(|_| !self.is_rebuilt) {
            Some((wire, route)) => (wire, route, trace.request_body(inference.id)?.unwrap_or_default().into()),
            None => (Wire::Responses, None, rebuilt_request(trace, inference)?),
        };
        let received = match self.recorded_response(inference)? {
            Some(received) => received,
            None => {
                let built = self.built.take().map_or_else(|| RecordedResponses::of(trace.clone()), Ok)?;
                self.built.insert(built).to(event, wire, route.as_ref(), &body)?
            }
        };
        Ok(Some((Sent::ToModel { wire, route, body, placement: self.placement(inference) }, received)))
    }

    /// The response as it arrived, if the session has its bytes.
    fn recorded_response(&self, inference: &Inference) -> Result<Option<Received>> {
        let exchange = match inference.life.end.and_then(|end| event_at(self.trace, end)) {
            _ if self.is_rebuilt => return Ok(None),
            Some(Event::InferenceFinished { exchange: Some(exchange), .. }) => Some((**exchange).clone()),
            Some(_) => return Ok(None),
            None => None,
        };
        let chunks = self.chunks.get(&inference.id).into_iter().flatten().map(|chunk| self.trace.read(chunk));
        let body = chunks.collect::<Result<Vec<_>>>()?.concat();
        let has_lost_body = body.is_empty() && !inference.output.is_empty();
        Ok((!has_lost_body).then(|| Received { exchange, body: body.into() }))
    }

    fn placement(&mut self, inference: &'a Inference) -> Placement {
        let session = self.trace.session();
        let thread = session.threads.get(&inference.thread);
        let review = if let Owner::Approval(approval) = inference.owner { Some(approval.0) } else { None };
        let next = self.conversations.len() + 1;
        let number = *self.conversations.entry((inference.thread, review)).or_insert(next);
        let parent = thread.and_then(|thread| thread.parent).filter(|_| review.is_none());
        let turn = inference.turn.and_then(|turn| session.turns.get(&turn)).filter(|_| self.has_labels);
        Placement {
            provider: inference.settings.provider.clone().filter(|provider| !provider.is_empty()),
            conversation: (self.has_labels || session.threads.len() > 1).then_some(number),
            parent: parent.and_then(|parent| self.conversations.get(&(parent, None)).copied()),
            side: review.map(|_| SidePurpose::Check).or(thread.and_then(|thread| thread.side)),
            is_compaction: matches!(inference.owner, Owner::Compaction(_)),
            turn: turn.map(|turn| turn.number as usize),
            own_ids: self.own_ids(inference),
            call_statuses: self.new_statuses(inference),
            aftermath: self.aftermaths.remove(&inference.id).unwrap_or_default(),
        }
    }

    fn own_ids(&self, inference: &Inference) -> Vec<String> {
        let options = inference.settings.options.as_ref().filter(|_| self.is_by_proxy);
        let options = options.map(|options| self.trace.text(options)).unwrap_or_default();
        let ids = Object::parse(options.as_bytes()).unwrap_or_default().array(OWN_IDS_OPTION);
        let named =
            |id: Object<'_>| id.members().next().and_then(|(word, id)| Some(format!("{word} {}", json::string(id)?)));
        ids.into_iter().filter_map(Object::of).filter_map(named).collect()
    }

    /// A transcript knows how a call ended where a request does not show it.
    fn new_statuses(&mut self, inference: &'a Inference) -> Vec<(String, CallStatus)> {
        if self.is_by_proxy && !self.is_rebuilt {
            return Vec::new();
        }
        let session = self.trace.session();
        // A reader tells a success by its exit code, and in a rebuilt session by the lack of another status.
        let is_rebuilt = self.is_rebuilt;
        let goes_without_saying = |call: &Call| {
            let has_exit_code = call.result.as_ref().is_some_and(|result| result.exit_code.is_some());
            call.status == CallStatus::Succeeded && (is_rebuilt || has_exit_code)
        };
        let calls = session.seen_by(inference).filter_map(|entry| match entry.item.origin {
            Origin::Tool(call) => session.calls.get(&call).filter(|call| STATED_STATUSES.contains(&call.status)),
            _ => None,
        });
        let calls = calls.filter(|call| !goes_without_saying(call));
        calls.filter(|it| self.calls_with_status.insert(it.id)).map(|it| (it.call_id.clone(), it.status)).collect()
    }

    /// Whether a request is the first to hold some reading of the run's own clock. A replay accepts another date or time
    /// there only if it can tell that, and so only such a request needs its time.
    fn shows_clock(&mut self, sent: &Sent) -> bool {
        let texts = match sent {
            Sent::ToModel { wire, body, .. } => Members::parse(*wire, body).map_or(Vec::new(), |members| {
                let others = members.all.iter().filter(|(name, _)| *name != wire.conversation());
                others.map(|(_, value)| value.get()).chain(members.pieces()).collect()
            }),
            Sent::ToOtherRoute { body, .. } => Vec::from_iter(str::from_utf8(body)),
        };
        let mut shows_clock = false;
        for text in texts {
            if !self.searched.insert(Digest::of(text.as_bytes())) {
                continue;
            }
            for token in self.normalisers.tokens(text) {
                let is_reading = matches!(token.kind, TokenKind::Moment(_)) && self.fresh.mask(text, &token).is_some();
                shows_clock |= is_reading && self.searched.insert(Digest::of(text[token.range].as_bytes()));
            }
        }
        shows_clock
    }
}

fn event_at(trace: &Trace, event: Seq) -> Option<&Event> {
    trace.record(event).map(|record| &record.event)
}

/// The API of a request whose bytes were recorded, and its route on Gemini's.
fn recorded_wire(trace: &Trace, inference: &Inference) -> Option<(Wire, Option<Route>)> {
    let Event::InferenceStarted { request: Some(request), .. } = event_at(trace, inference.id.0)? else { return None };
    let noted = || serde_json::from_str(member(&trace.text(inference.settings.options.as_ref()?), "api")?).ok();
    Some((request.wire.or_else(noted)?, request.route.as_deref().and_then(Route::parse)))
}

/// A request on the Responses API, whose items are Rollbook's own. So nothing is mended or left out, as a codec would.
fn rebuilt_request(trace: &Trace, inference: &Inference) -> Result<Bytes> {
    let settings = &inference.settings;
    let mut members = Vec::new();
    members.extend(settings.model.as_deref().map(|model| format!(r#""model":{}"#, quote(model))));
    members
        .extend(settings.instructions.as_ref().map(|text| format!(r#""instructions":{}"#, quote(&trace.text(text)))));
    let tools =
        settings.tools.as_ref().map(|tools| trace.text(tools)).filter(|it| json::Raw::parse(it.as_bytes()).is_some());
    members.extend(tools.map(|tools| format!(r#""tools":{tools}"#)));
    let mut items = Vec::new();
    for item in trace.session().seen_by(inference).map(|entry| &entry.item) {
        // A transcript has the data that a reminder was made from, which the model never saw.
        let is_data = item.origin == Origin::Environment
            && matches!(item.kind, ItemKind::Message(_))
            && trace.content(&item.json).text.starts_with('{');
        if !is_data {
            items.push(String::from_utf8_lossy(&trace.read(&item.json)?).into_owned());
        }
    }
    if matches!(inference.owner, Owner::Compaction(_)) {
        items.push(r#"{"type":"compaction_trigger"}"#.into());
    }
    members.push(format!(r#""stream":true,"input":[{}]"#, items.join(",")));
    Ok(format!("{{{}}}", members.join(",")).into())
}
