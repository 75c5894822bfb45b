//! Questions about threads, turns, inferences and approvals.

use std::fmt::{self, Display, Formatter};

use rollbook_sources::frameworks::{FINAL_ANSWER, answer_in};

use super::{View, excerpt, usage_of};
use crate::event::{CallKind, CallStatus, Gap, InferenceStatus, ItemKind, Outcome, Owner, Role, Usage};
use crate::{Approval, Call, CallId, Handoff, Inference, InferenceId, NotRecorded, Thread, Turn};

impl<'a> View<'a, Thread> {
    /// The thread that started it.
    pub fn parent(self) -> Option<Self> {
        self.query.thread(self.object.parent?)
    }

    /// The call that started it.
    pub fn spawned_by(self) -> Option<View<'a, Call>> {
        self.query.call(self.object.spawned_by?)
    }
}

/// Whether `request` was for its turn itself, and not for a compaction or a review in it.
fn is_step(request: &Inference) -> bool {
    matches!(request.owner, Owner::Turn(_))
}

impl<'a> View<'a, Turn> {
    /// Its thread.
    pub fn thread(self) -> Option<View<'a, Thread>> {
        self.query.thread(self.object.thread)
    }

    /// What the user asked.
    pub fn prompt(self) -> String {
        self.object.prompt.as_ref().map(|prompt| self.query.trace.content(prompt).text).unwrap_or_default()
    }

    /// The last thing that the model said in it, or the answer that it gave by a final call. An answer that a
    /// program in the model's text computed is not recorded, and is `None` too.
    pub fn answer(self) -> Option<String> {
        self.known_answer().ok().flatten()
    }

    /// Like `answer`, but fails if a program computed the answer, so that no request has it.
    pub(crate) fn known_answer(self) -> Result<Option<String>, NotRecorded> {
        const COMPUTED: NotRecorded = NotRecorded("a program in the model's text computed the final answer");
        let Some(mut call) = self.final_call() else { return Ok(self.last_text()) };
        if call.kind == CallKind::CodeCell {
            call = call.nested().rfind(|call| call.name == FINAL_ANSWER).ok_or(COMPUTED)?;
        }
        Ok(Some(answer_in(&call.name, &call.input().map_err(|_| COMPUTED)?)))
    }

    /// How many of its own requests completed.
    pub(crate) fn steps(self) -> usize {
        let counts = |request: &Inference| is_step(request) && request.status == InferenceStatus::Completed;
        self.inference_ids().iter().filter(|id| self.query.read_inference(**id, counts) == Some(true)).count()
    }

    fn last_text(self) -> Option<String> {
        let text = |request: &Inference| is_step(request).then(|| self.query.view(request).text());
        self.inference_ids()
            .iter()
            .rev()
            .filter_map(|id| self.query.read_inference(*id, text)?)
            .find(|it| !it.is_empty())
    }

    /// The call that holds its answer. A proxy completes a turn whose last step has calls only if one of them is final.
    fn final_call(self) -> Option<View<'a, Call>> {
        (self.outcome == Outcome::Completed && self.query.trace.is_proxied()).then_some(())?;
        let last = self.inferences().rfind(|request| is_step(request))?;
        // The calls beside a final one were left without an outcome.
        last.calls().rfind(|call| call.object.command.is_none() && call.status != CallStatus::OutcomeUnknown)
    }

    /// The times that another agent took over in it.
    pub fn handoffs(self) -> impl DoubleEndedIterator<Item = &'a Handoff> {
        self.query.session().handoffs.iter().filter(move |handoff| handoff.turn == Some(self.id))
    }

    /// Its recorded calls, those of code cells included.
    pub fn calls(self) -> impl DoubleEndedIterator<Item = View<'a, Call>> {
        self.call_ids().iter().filter_map(move |call| self.query.call(*call))
    }

    /// Its recorded attempts at model requests.
    pub fn inferences(self) -> impl DoubleEndedIterator<Item = View<'a, Inference>> {
        self.inference_ids().iter().filter_map(move |inference| self.query.inference(*inference))
    }

    pub(crate) fn call_ids(self) -> &'a [CallId] {
        self.query.index.turns.get(&self.id).map_or(&[], |parts| &parts.calls)
    }

    pub(crate) fn inference_ids(self) -> &'a [InferenceId] {
        self.query.index.turns.get(&self.id).map_or(&[], |parts| &parts.inferences)
    }

    /// The tokens of its requests and embeddings. A sub-agent's tokens count for the sub-agent's own turns.
    ///
    /// # Errors
    /// If one of its responses has no final token counts, or the session has a POST that was not decoded.
    pub fn usage(self) -> Result<Usage, NotRecorded> {
        self.query.require_recorded(Gap::OutputTokens).and(self.usage_so_far())
    }

    /// Like `usage`, but accepts a source that lacks some output tokens.
    pub(crate) fn usage_so_far(self) -> Result<Usage, NotRecorded> {
        self.query.require_recorded(Gap::Usage).and(self.query.require_recorded(Gap::UndecodedRequests))?;
        self.query.index.turns.get(&self.id).map_or(Ok(Usage::default()), |parts| parts.tokens.known())
    }
}

impl<'a> View<'a, Inference> {
    /// Its thread.
    pub fn thread(self) -> Option<View<'a, Thread>> {
        self.query.thread(self.object.thread)
    }

    /// The turn that it was made in.
    pub fn turn(self) -> Option<View<'a, Turn>> {
        self.query.turn(self.object.turn)
    }

    /// The calls that its response asked for.
    pub fn calls(self) -> impl DoubleEndedIterator<Item = View<'a, Call>> {
        self.object.calls.iter().filter_map(move |call| self.query.call(*call))
    }

    /// What the model said, without its reasoning and calls.
    pub fn text(self) -> String {
        let messages = self.output.iter().filter(|item| item.kind == ItemKind::Message(Role::Assistant));
        messages.map(|item| self.query.trace.content(&item.json).text).collect::<Vec<_>>().join("\n")
    }

    /// Its tokens. They are zero for an attempt that failed and reported no usage.
    ///
    /// # Errors
    /// If it completed and has no final token counts.
    pub fn usage(self) -> Result<Usage, NotRecorded> {
        self.query.require_recorded(Gap::OutputTokens).and(self.usage_so_far())
    }

    /// Like `usage`, but accepts a source that lacks some output tokens.
    pub(crate) fn usage_so_far(self) -> Result<Usage, NotRecorded> {
        self.query.require_recorded(Gap::Usage)?;
        usage_of(self.object)
    }
}

impl<'a> View<'a, Approval> {
    /// The call that needed it.
    pub fn call(self) -> Option<View<'a, Call>> {
        self.query.call(self.object.call)
    }
}

impl Display for View<'_, Thread> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match (&self.name, self.object.parent) {
            _ if let Some(purpose) = self.side => write!(f, "a side request ({purpose})"),
            (_, None) => f.write_str("the root thread"),
            (Some(name), _) => write!(f, "sub-agent {}", excerpt(name)),
            (None, _) => f.write_str("a sub-agent"),
        }
    }
}

impl Display for View<'_, Turn> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "turn {}", self.number)?;
        if let Some(thread) = self.thread().filter(|thread| thread.parent.is_some()) {
            write!(f, " of {thread}")?;
        }
        let prompt = excerpt(&self.prompt());
        if prompt.is_empty() { Ok(()) } else { write!(f, " \"{prompt}\"") }
    }
}

impl Display for View<'_, Inference> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "request {} ({})", self.number, self.status)
    }
}

impl Display for View<'_, Approval> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let verdict = self.answer.map_or("unanswered", |(verdict, ..)| verdict.as_str());
        write!(f, "approval ({verdict})")?;
        self.call().map_or(Ok(()), |call| write!(f, " of {call}"))
    }
}
