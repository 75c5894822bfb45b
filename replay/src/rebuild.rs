//! Replaying a session that another agent ran: each request is put together again and shown to the strict fake.

use std::collections::BTreeMap;

use rollbook_trace::event::Event;
use rollbook_trace::{Content, Context, Inference, ThreadId, Trace};

use crate::cause::{cause_of_item, cause_of_kind};
use crate::fake::{Refusal, Strict};
use crate::report::line_of;
use crate::sent::Sent;
use crate::{Cause, Divergence, Error, Report};

#[derive(Default)]
struct Thread<'a> {
    strict: Strict,
    /// The context of its last request, if that was rebuilt, and the positions of its items.
    context: Option<&'a Context>,
    positions: Vec<usize>,
}

pub(crate) fn rebuild(trace: &Trace, report: &mut Report) -> Result<(), Error> {
    let mut threads: BTreeMap<ThreadId, Thread<'_>> = BTreeMap::new();
    let mut sent = Sent::default();
    for inference in trace.session().inferences.values() {
        let thread = threads.entry(inference.thread).or_default();
        let recorded = match trace.record(inference.id.0).map(|record| &record.event) {
            Some(Event::InferenceStarted { request: Some(request), .. }) => {
                request.wire.zip(sent.advance(inference.id, request)).map(|found| (found, request))
            }
            _ => None,
        };
        report.divergence = match recorded {
            Some(((wire, pieces), request)) => {
                let kept = if thread.context.take().is_some() { 0 } else { request.kept() };
                let refusal = thread.strict.judge(Some(wire), pieces.len(), kept, |at| trace.read(&pieces[at]))?;
                refusal.map(|refusal| {
                    let item = pieces.get(refusal.at).and_then(|piece| wire.items(&trace.read(piece).ok()?).pop());
                    let cause = item.map_or(Cause::Outcome, |item| cause_of_kind(&Content::parse(&item).kind));
                    divergence(trace, inference, wire.conversation(), refusal, cause, inference.id.0)
                })
            }
            None => thread.rebuilt(trace, inference)?,
        };
        if report.divergence.is_some() {
            break;
        }
        report.requests += 1;
    }
    Ok(())
}

impl<'a> Thread<'a> {
    fn rebuilt(&mut self, trace: &'a Trace, inference: &'a Inference) -> Result<Option<Divergence>, Error> {
        let items = trace.session().threads.get(&inference.thread).map_or(&[][..], |thread| &thread.items);
        let added = self.context.replace(&inference.context).and_then(|last| inference.context.added_since(last));
        let kept = if added.is_some() { self.positions.len() } else { 0 };
        match added {
            Some(added) => self.positions.extend(added),
            None => self.positions = inference.context.positions().collect(),
        }
        let entry = |at: usize| &items[self.positions[at]];
        let refusal = self.strict.judge(None, self.positions.len(), kept, |at| trace.read(&entry(at).item.json))?;
        Ok(refusal.map(|refusal| {
            let entry = entry(refusal.at);
            // A call that is refused lacks its result, which is the tools' side of the conversation.
            let cause = if refusal.call_id.is_some() { Cause::ToolOutput } else { cause_of_item(&entry.item) };
            divergence(trace, inference, "input", refusal, cause, entry.seq)
        }))
    }
}

fn divergence(
    trace: &Trace,
    inference: &Inference,
    conversation: &str,
    refusal: Refusal,
    cause: Cause,
    event: rollbook_trace::Seq,
) -> Divergence {
    Divergence {
        cause,
        request: Some(inference.number),
        call_id: refusal.call_id,
        event,
        line: line_of(trace, event),
        turn: inference.turn.and_then(|turn| trace.session().turns.get(&turn)).map(|turn| turn.number),
        field: format!("{conversation}[{}]", refusal.at),
        recorded: inference.error.as_ref().map_or_else(
            || format!("the request {}", inference.status),
            |error| format!("the request failed: {}", error.message),
        ),
        now: format!("a provider would refuse it: {}", refusal.reason),
    }
}
