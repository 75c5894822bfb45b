//! The requests and the runs of tools in a log, and which call each run carried out.

use std::collections::HashMap;
use std::rc::Rc;

use rollbook_core::Payload;
use rollbook_core::event::{Failure, InferenceStatus, Response, SidePurpose};
use rollbook_core::json::{self, quote};
use rollbook_core::short_hash;

use super::message::{Block, Call, Message, Output, decoded, fingerprint_of_reply};
use crate::derived::At;
use crate::transcript::Permission;

/// A run without an id is looked for among the calls of this many requests before it.
const LOOK_BACK: usize = 16;

/// One request to a model, with its answer.
pub(crate) struct Request {
    pub(crate) at: At,
    pub(crate) end: At,
    /// The index of the run that it was made in.
    pub(crate) within: Option<usize>,
    pub(crate) side: Option<SidePurpose>,
    pub(crate) agent: Option<String>,
    pub(crate) system: Option<String>,
    pub(crate) tools: Option<Payload>,
    pub(crate) input: Vec<Rc<Message>>,
    /// Whether `input` may lack some of what the model had.
    pub(crate) is_partial: bool,
    pub(crate) follows_compaction: bool,
    pub(crate) output: Vec<Block>,
    /// Whether the model is known to have asked for calls, which `output` may lack.
    pub(crate) asks_for_calls: bool,
    pub(crate) model: Option<String>,
    pub(crate) provider: Option<String>,
    pub(crate) response: Response,
    /// How the agent's work ended, if this was its last request.
    pub(crate) ending: Option<Ending>,
}

/// The end of an agent's work, with the error that it failed by.
#[derive(Clone)]
pub(crate) struct Ending {
    pub(crate) at: At,
    pub(crate) error: Option<Failure>,
}

impl Request {
    pub(crate) fn new(at: At, end: At, response: Response) -> Self {
        Self {
            at,
            end,
            within: None,
            side: None,
            agent: None,
            system: None,
            tools: None,
            input: Vec::new(),
            is_partial: false,
            follows_compaction: false,
            output: Vec::new(),
            asks_for_calls: false,
            model: None,
            provider: None,
            response,
            ending: None,
        }
    }

    pub(crate) fn calls(&self) -> impl Iterator<Item = &Call> {
        self.output.iter().filter_map(Block::call)
    }

    /// The hashes of its conversation up to the last reply in its input, if there is one, and up to its own answer. The
    /// second of one request is the first of the request that goes on from it.
    pub(crate) fn links(&self) -> (Option<u64>, Option<u64>) {
        let with_reply = |before: u64, blocks: &[Block]| {
            let ids: Vec<_> = blocks.iter().filter_map(Block::call).map(|call| &call.id).collect();
            short_hash((before, fingerprint_of_reply(blocks), ids))
        };
        let mut so_far = 0;
        let mut at_last_reply = None;
        for message in &self.input {
            so_far = match &**message {
                Message::Reply(blocks, _) => *at_last_reply.insert(with_reply(so_far, blocks)),
                Message::System(_) => so_far,
                other => short_hash((so_far, other.fingerprint())),
            };
        }
        let is_answered = self.response.status == InferenceStatus::Completed;
        (at_last_reply, if is_answered { Some(with_reply(so_far, &self.output)) } else { at_last_reply })
    }

    /// The index in `output` of the first call that has no run yet and that `fits`.
    fn free_call(&self, fits: impl Fn(&Call) -> bool) -> Option<usize> {
        self.output.iter().position(|block| block.call().is_some_and(|call| call.run.is_none() && fits(call)))
    }
}

/// One run of a tool.
pub(crate) struct ToolRun {
    /// `None` if it had not ended.
    pub(crate) end: Option<At>,
    /// How many requests had been sent when it started.
    pub(crate) after: usize,
    /// The index of the run that it was part of.
    pub(crate) within: Option<usize>,
    pub(crate) arguments: Option<String>,
    pub(crate) output: Output,
    pub(crate) permission: Option<Permission>,
}

/// Gives each call its run. A run that no logged answer asks for becomes a call of the request before it.
pub(super) fn pair(requests: &mut [Request], runs: &[ToolRun]) {
    let mut by_id = HashMap::<String, Vec<usize>>::new();
    let mut by_scope = HashMap::<Option<usize>, Vec<usize>>::new();
    let is_step = |request: &Request| request.side.is_none() && request.response.status == InferenceStatus::Completed;
    for (index, request) in requests.iter().enumerate().filter(|(_, request)| is_step(request)) {
        by_scope.entry(request.within).or_default().push(index);
        for call in request.calls().filter(|call| !call.id.is_empty()) {
            by_id.entry(call.id.clone()).or_default().push(index);
        }
    }
    for (index, run) in runs.iter().enumerate() {
        let Output { id, name, .. } = &run.output;
        let found = match by_id.get(id) {
            Some(named) => {
                latest_before(named, run).find_map(|at| Some((at, requests[at].free_call(|it| it.id == *id)?)))
            }
            None => {
                let earlier: Vec<_> =
                    by_scope.get(&run.within).into_iter().flat_map(|it| latest_before(it, run)).collect();
                find_by_name(requests, &earlier, run).or_else(|| {
                    let at = *earlier.first().filter(|at| requests[**at].calls().all(|call| call.is_inferred))?;
                    let arguments = quote(run.arguments.as_deref().unwrap_or_default());
                    let call = Call { id: id.clone(), name: name.clone(), arguments, run: None, is_inferred: true };
                    requests[at].output.push(Block::Call(call));
                    Some((at, requests[at].output.len() - 1))
                })
            }
        };
        if let Some(Block::Call(call)) = found.map(|(at, block)| &mut requests[at].output[block]) {
            call.run = Some(index);
        }
    }
}

/// Those of the `requests` that were sent shortly before `run` started, the latest first.
fn latest_before<'a>(requests: &'a [usize], run: &ToolRun) -> impl Iterator<Item = usize> + use<'a> {
    requests[..requests.partition_point(|at| *at < run.after)].iter().rev().take(LOOK_BACK).copied()
}

/// The request among `earlier`, and the block in it, that asks for `run` by its name, and if possible with its arguments.
fn find_by_name(requests: &[Request], earlier: &[usize], run: &ToolRun) -> Option<(usize, usize)> {
    let arguments = run.arguments.as_ref().map(|text| json::compact(text.as_bytes()));
    let has_name = |call: &Call| call.name == run.output.name;
    let is_same = |call: &Call| has_name(call) && arguments == Some(json::compact(decoded(&call.arguments).as_bytes()));
    let find = |fits: &dyn Fn(&Call) -> bool| earlier.iter().find_map(|at| Some((*at, requests[*at].free_call(fits)?)));
    find(&is_same).or_else(|| find(&has_name))
}
