//! Deriving the events of a recording, as the proxy would have from the same traffic.

use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;

use rollbook_core::builder::{CallRequest, EventWriter, SessionStart, ThreadBuilder};
use rollbook_core::error::{Error, IoContext, Result};
use rollbook_core::event::{CallResult, CallStatus, Ending, Event, Exchange, Gap, Place, Requester};
use rollbook_core::wire::Wire;
use rollbook_core::{CallId, InferenceId, Payload, Seq, build};

use super::aftermath::{Aftermath, CellCall};
use super::load::{self, Loader};
use super::node::{Checked, Mistake, Node};
use super::parse::parse;
use super::traffic::{Header, Placement, Received, Sent, Step};
use crate::agent::Agent;
use crate::derived::{At, Derived};
use crate::exchanges::{Members, SentRequest, Threads, with_route};
use crate::file::SourceFile;
use crate::purpose::{Client, Purpose, RequestLabels, RequestOutline};

const MAX_FILE_BYTES: u64 = 256 << 20;

pub(super) fn read(id: &str, files: &[Arc<SourceFile>], out: &mut Derived) -> Result<()> {
    let Some(file) = files.first() else { return Ok(()) };
    let mut bytes = Vec::new();
    file.content()
        .and_then(|content| content.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .doing("read", &file.path)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        let reason =
            format!("a YAML recording may have {} MiB; keep a larger session as a bundle", MAX_FILE_BYTES >> 20);
        return Err(Error::Unsupported { path: file.path.clone(), reason });
    }
    let text = rollbook_core::text::decode_text(&bytes).doing("read", &file.path)?;
    parse(&text).and_then(|recording| derive(id, &recording, out)).map_err(|mistake| Error::Invalid {
        path: file.path.clone(),
        line: mistake.line.max(1),
        reason: mistake.message,
    })
}

fn derive(id: &str, recording: &Node, out: &mut Derived) -> Checked<()> {
    let Header { agent, not_recorded } = load::header(recording)?;
    let mut session = SessionWriter {
        client: Agent::by_name(&agent).and_then(|agent| agent.client.as_ref()),
        agent: agent.clone(),
        out: Amending {
            out,
            is_rebuilt: not_recorded.iter().any(|gap| matches!(gap, Gap::RequestBodies | Gap::RequestMetadata)),
            call_statuses: HashMap::new(),
        },
        threads: Threads::default(),
        open: Vec::new(),
    };
    session.out.write(SessionStart::new(id, agent, vec![Gap::Approvals, Gap::ToolRuns]).into());
    not_recorded.into_iter().for_each(|gap| session.out.out.add_gap(gap));
    let mut loader = Loader::default();
    for (number, node) in recording["steps"].require_list("`steps`")?.iter().enumerate() {
        session.start(number, node, loader.step(node)?)?;
        session.finish_responses(number)?;
    }
    session.finish_responses(usize::MAX)?;
    session.threads.close(&mut session.out);
    session.out.write(build!(Event::SessionStopped {}));
    Ok(())
}

/// Passes events on, with what the recording says beside its traffic.
struct Amending<'a, 'b> {
    out: &'a mut Derived<'b>,
    /// Whether its requests were rebuilt from a transcript. A replay must then compare only their conversations.
    /// That transcript knew how its calls ended, so those to which no step gives a status have succeeded.
    is_rebuilt: bool,
    call_statuses: HashMap<String, CallStatus>,
}

impl Amending<'_, '_> {
    /// Writes a call that a cell in the answer to `inference` made. `None` if that answer has no such cell.
    fn write_cell_call(&mut self, inference: InferenceId, made: CellCall) -> Option<()> {
        let mut since = self.out.records.iter().rev().take_while(|record| record.seq > inference.0);
        let cell =
            since.find(|it| matches!(&it.event, Event::CallRequested { call_id, .. } if *call_id == made.cell))?;
        let requester = Requester::CodeCell(CallId(cell.seq));
        let command = made.command.map(Payload::new);
        let request = CallRequest { command, inferred: made.call.input.is_empty(), ..CallRequest::from(&made.call) };
        let mut builder = ThreadBuilder::default();
        let call = builder.request_completed_call(self.out, requester, request);
        if made.status != CallStatus::Unfinished {
            let result = CallResult::new(made.status, Payload::new(made.output));
            builder.finish_call(self.out, call, build!(CallResult { exit_code: made.exit_code, ..result }));
        }
        Some(())
    }
}

impl EventWriter for Amending<'_, '_> {
    fn write(&mut self, mut event: Event) -> Seq {
        match &mut event {
            Event::InferenceStarted { request, .. } if self.is_rebuilt => *request = None,
            Event::Configured { settings, .. } if self.is_rebuilt => settings.options = None,
            Event::CallFinished { call, result, .. } if self.is_rebuilt || !self.call_statuses.is_empty() => {
                let requested =
                    self.out.records.iter().rfind(|record| record.seq == call.0).map(|record| &record.event);
                let stated = match requested {
                    Some(Event::CallRequested { call_id, .. }) => self.call_statuses.get(call_id).copied(),
                    _ => None,
                };
                let is_implied = self.is_rebuilt && result.status == CallStatus::NotRecorded;
                result.status = stated.unwrap_or(if is_implied { CallStatus::Succeeded } else { result.status });
            }
            _ => {}
        }
        self.out.write(event)
    }
}

/// A request whose response has yet to be written.
struct OpenRequest {
    wire: Wire,
    inference: InferenceId,
    received: Received,
    aftermath: Aftermath,
    line: u64,
    /// The last step whose request comes before the response.
    last_overlapped: usize,
}

struct SessionWriter<'a, 'b> {
    client: Option<&'static Client>,
    /// The session's agent. It stands for the `User-Agent`, by which some frameworks are known.
    agent: String,
    out: Amending<'a, 'b>,
    threads: Threads,
    open: Vec<OpenRequest>,
}

impl SessionWriter<'_, '_> {
    fn start(&mut self, number: usize, node: &Node, Step { sent, received, overlaps, clock }: Step) -> Checked<()> {
        self.out.out.at(At { place: Place::new(0, node.line), time: clock });
        match sent {
            Sent::ToOtherRoute { method, path, body } => {
                let exchange = received.exchange.unwrap_or(Exchange::new(Ending::Cancelled)).into();
                let request = Payload::new(body);
                self.out.write(build!(Event::HttpExchanged {
                    method,
                    path,
                    request,
                    response: Payload::new(received.body),
                    exchange
                }));
            }
            Sent::ToModel { wire, route, body, placement } => {
                let readable = with_route(route.as_ref(), &body);
                let members = Members::parse(wire, &readable).or_else(|reason| node.mistake(reason))?;
                let own_ids = placement.own_ids.iter().filter_map(|id| id.split_once(' '));
                let user_agent = self.client.is_none().then_some(("user-agent", self.agent.as_str()));
                let outline = members.outline(own_ids.chain(user_agent).collect());
                let stated = Some((self.client, self.labels(&outline, &placement)));
                let provider = placement.provider.as_deref().unwrap_or_default();
                let sent = SentRequest { members, outline, body: &body, route, provider, stated };
                self.out.call_statuses = placement.call_statuses.iter().cloned().collect();
                let inference = self.threads.start_request(sent, &mut self.out);
                let line = ["answer", "status", "ending"].iter().find_map(|key| node.get(key)).unwrap_or(node).line;
                self.open.push(OpenRequest {
                    wire,
                    inference,
                    received,
                    aftermath: placement.aftermath,
                    line,
                    last_overlapped: number.saturating_add(overlaps),
                });
            }
        }
        Ok(())
    }

    /// What the request's headers told the proxy.
    fn labels(&self, outline: &RequestOutline<'_>, placement: &Placement) -> RequestLabels {
        let name = |number: Option<usize>| number.map(|number| number.to_string());
        let purpose = match placement.side {
            Some(side) => Purpose::Side(side),
            None if placement.is_compaction => Purpose::Compaction,
            None if placement.parent.is_some() => Purpose::SubAgent,
            None => Purpose::Conversation,
        };
        RequestLabels {
            purpose,
            thread: name(placement.conversation),
            parent: name(placement.parent),
            turn: name(placement.turn),
            ..self.client.unwrap_or(&Client::UNKNOWN).labels(outline)
        }
    }

    /// Writes the responses that ended before the request after that of the step `number`.
    fn finish_responses(&mut self, number: usize) -> Checked<()> {
        let due: Vec<_> = self.open.extract_if(.., |open| open.last_overlapped <= number).collect();
        for OpenRequest { wire, inference, received, aftermath, line, .. } in due {
            self.out.out.at(At { place: Place::new(0, line), time: None });
            if !received.body.is_empty() {
                self.out.write(build!(Event::BytesReceived { inference, bytes: Payload::new(received.body.clone()) }));
            }
            if let Some((response, exchange)) = received.decode(wire, inference).zip(received.exchange) {
                self.threads.finish_request(inference, response, exchange, &mut self.out);
                self.write_aftermath(inference, aftermath, line)?;
            }
        }
        Ok(())
    }

    fn write_aftermath(&mut self, inference: InferenceId, aftermath: Aftermath, line: u64) -> Checked<()> {
        for made in aftermath.cell_calls {
            let message = format!("`cell_calls` names the cell `{}`, and this answer has no such call", made.cell);
            self.out.write_cell_call(inference, made).ok_or(Mistake { line, message })?;
        }
        if let Some(outcome) = aftermath.outcome {
            self.threads.note_outcome(inference, outcome, &mut self.out);
        }
        if aftermath.is_compacted {
            self.threads.note_compaction(inference);
        }
        Ok(())
    }
}
