//! Replaying a session that another agent ran. Each request is rebuilt, and checked against what providers refuse.

use std::collections::BTreeMap;

use rollbook_core::wire::refusal::{Checker, Refusal};
use rollbook_trace::event::{Event, Wire};
use rollbook_trace::{Context, Inference, Seq, ThreadId, Trace};

use crate::mismatch::Mismatch;
use crate::pieces::RequestPieces;
use crate::{Cause, Divergence, Error, Report};

#[derive(Default)]
struct Thread<'a> {
    checker: Checker,
    /// The context of its last request, if that was rebuilt, and the positions of its items.
    context: Option<&'a Context>,
    positions: Vec<usize>,
}

pub(crate) fn rebuild(trace: &Trace, report: &mut Report) -> Result<(), Error> {
    let mut threads: BTreeMap<ThreadId, Thread<'_>> = BTreeMap::new();
    let mut earlier = RequestPieces::default();
    for inference in trace.session().inferences.values() {
        let thread = threads.entry(inference.thread).or_default();
        let recorded = match trace.record(inference.id.0).map(|record| &record.event) {
            Some(Event::InferenceStarted { request: Some(request), .. }) => {
                request.wire.zip(earlier.advance(inference.id, request)).map(|found| (found, request))
            }
            _ => None,
        };
        report.divergence = match recorded {
            Some(((wire, pieces), request)) => {
                let kept = if thread.context.take().is_some() { 0 } else { request.kept() };
                let refusal = thread.checker.check(Some(wire), pieces.len(), kept, |at| trace.read(&pieces[at]))?;
                refusal.map(|refusal| {
                    let piece = refusal.place.element().and_then(|at| trace.read(pieces.get(at)?).ok());
                    let cause = Cause::of_piece(wire, piece.as_ref());
                    divergence(trace, inference, wire, refusal, cause, inference.id.0)
                })
            }
            None => thread.check_rebuilt(trace, inference)?,
        };
        if report.divergence.is_some() {
            break;
        }
        report.requests += 1;
    }
    Ok(())
}

impl<'a> Thread<'a> {
    fn check_rebuilt(&mut self, trace: &'a Trace, inference: &'a Inference) -> Result<Option<Divergence>, Error> {
        let items = trace.session().threads.get(&inference.thread).map_or(&[][..], |thread| &thread.items);
        let added = self.context.replace(&inference.context).and_then(|last| inference.context.added_since(last));
        let kept = if added.is_some() { self.positions.len() } else { 0 };
        match added {
            Some(added) => self.positions.extend(added),
            None => self.positions = inference.context.positions().collect(),
        }
        let entry = |at: usize| &items[self.positions[at]];
        let refusal = self.checker.check(None, self.positions.len(), kept, |at| trace.read(&entry(at).item.json))?;
        Ok(refusal.map(|refusal| {
            let entry = entry(refusal.place.element().unwrap_or_default());
            // A fault in pairing is a missing or extra result, so it counts as tool output even if it is found at a
            // call.
            let cause = if refusal.call_id.is_some() { Cause::ToolOutput } else { Cause::of_item(&entry.item) };
            divergence(trace, inference, Wire::Responses, refusal, cause, entry.seq)
        }))
    }
}

fn divergence(
    trace: &Trace,
    inference: &Inference,
    wire: Wire,
    refusal: Refusal,
    cause: Cause,
    event: Seq,
) -> Divergence {
    let recorded = match &inference.error {
        Some(error) => format!("the request failed: {}", error.message),
        None => format!("the request {}", inference.status),
    };
    let now = format!("a provider would refuse it: {}", refusal.reason);
    let mismatch = Mismatch::new(refusal.place.path(wire), recorded, now);
    let found = mismatch.in_trace(trace, event, inference.turn, cause);
    Divergence { request: Some(inference.number), call_id: refusal.call_id, ..found }
}
