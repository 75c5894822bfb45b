//! What must have happened in a thread for its client to send a request: results, compactions, turns and new items.

use rollbook_core::builder::EventWriter;
use rollbook_core::event::{Event, Item, ItemKind, Origin, Role};
use rollbook_core::json::{Object, quote};
use rollbook_core::{Payload, build};

use super::{Continuation, Entry, Thread, steps_of};
use crate::exchanges::calls::Call;
use crate::exchanges::parsed_request::ParsedRequest;

/// How the items of a request stand to its thread's context.
struct Changes {
    /// The entries that the provider has, so that the request leaves them out.
    given: Vec<Entry>,
    /// The entry of each of the request's items, and the items that have none, with their indexes.
    found: Vec<Option<Entry>>,
    new: Vec<(usize, Item)>,
    /// Whether a new message is a program's report on the last answer.
    has_feedback: bool,
    handoff: Option<Event>,
}

impl Thread {
    /// Writes what must have happened for the client to send `request`.
    pub(in crate::exchanges) fn follow(
        &mut self,
        request: &ParsedRequest<'_>,
        continuation: Continuation,
        out: &mut dyn EventWriter,
    ) {
        if request.compacts() && !self.is_carried_by(request) {
            return self.write_settings(request, out);
        }
        self.calls.forget_ended();
        let given = self.context.entries[..continuation.given.min(self.len())].to_vec();
        let digests = request.items.iter().map(|item| item.digest);
        let found = self.context.find_from(given.len(), |item| item.digest, digests);
        let mut new: Vec<_> =
            (0..found.len()).filter(|at| found[*at].is_none()).map(|at| (at, request.item(at))).collect();
        self.pair_by_name(request, &mut new);
        let mut changes = Changes { given, found, new, has_feedback: false, handoff: None };
        if self.client.is_none() && self.side.is_none() {
            self.follow_program(request, &mut changes, out);
        }
        self.write_settings(request, out);
        self.follow_context(request, continuation, changes, out);
    }

    fn write_settings(&mut self, request: &ParsedRequest<'_>, out: &mut dyn EventWriter) {
        if !request.compacts() || self.builder.written_settings().is_none() {
            self.builder.settings = request.settings.clone();
            self.builder.write_settings(out);
            self.wire = request.wire();
        }
    }

    /// Reads what a program, or its framework, says in the user's role, and whether it has changed agents.
    fn follow_program(&mut self, request: &ParsedRequest<'_>, changes: &mut Changes, out: &mut dyn EventWriter) {
        if self.answers > 0 || request.framework.flattens_history {
            changes.has_feedback = self.calls.take_feedback(request, &mut changes.new, &mut self.builder, out);
        }
        let is_first = self.builder.written_settings().is_none();
        if is_first || self.builder.settings != request.settings || self.calls.system() != request.sent.outline.system {
            changes.handoff = self.calls.follow_settings(request, &changes.new, &mut self.builder, out);
        }
        if let Some((at, _)) = changes.new.iter().rfind(|(_, item)| item.origin == Origin::User) {
            self.last_prompt = request.text(*at);
            let has_result = changes.new.iter().any(|(_, item)| self.open_call(item).is_some());
            if has_result && request.framework.adds_no_prompts && changes.handoff.is_none() && self.calls.may_end_run()
            {
                self.complete_turn(out);
            }
        }
        self.last_sent = steps_of(request).map(|at| request.items[at].digest).collect();
    }

    /// Whether a request for a summary carries the context as it is now. It may have only the older part, or a
    /// transcript of it, or an earlier summary to improve.
    fn is_carried_by(&self, request: &ParsedRequest<'_>) -> bool {
        let last = self.items().filter(|item| item.kind != ItemKind::Reasoning).last();
        let has_last = last.is_none_or(|last| request.items.iter().any(|item| item.digest == last.digest));
        (has_last || request.is_partial()) && !self.has_summary() && self.open_step.is_none()
    }

    /// Writes what made the context become what `request` carries.
    fn follow_context(
        &mut self,
        request: &ParsedRequest<'_>,
        continuation: Continuation,
        Changes { given, mut found, new, has_feedback, handoff }: Changes,
        out: &mut dyn EventWriter,
    ) {
        // Without a prompt, a program goes on in its turn unless it only took the answer back or replaced the history.
        let adds_history =
            new.iter().any(|(_, it)| (&it.kind, it.origin) == (&ItemKind::Message(Role::User), Origin::Carried));
        let has_all = given.len() + found.iter().flatten().count() == self.len();
        let goes_on = self.client.is_some()
            || has_feedback
            || handoff.is_some()
            || (!adds_history && (has_all || !new.is_empty()));
        let (is_compacted, summary) = match request.compacts() || has_feedback || handoff.is_some() {
            true => (false, None),
            false => self.find_summary(request, continuation, &found, &new),
        };

        // Results end the work before them, so they belong to its turn and to the context before a compaction.
        let last_result = new.iter().rfind(|(_, item)| self.open_call(item).is_some()).map(|(at, _)| *at);
        let is_early = |(at, item): &(usize, Item)| {
            if is_compacted { self.open_call(item).is_some() } else { Some(*at) <= last_result }
        };
        let (early, late): (Vec<_>, Vec<_>) = new.into_iter().partition(is_early);
        for (at, item) in early {
            found[at] = self.add_item(request, at, item, out);
        }
        let kept = |found: &[Option<Entry>]| given.iter().chain(found.iter().flatten()).cloned().collect::<Vec<_>>();
        self.abandon_calls(&kept(&found), out);
        // Only the request after a compaction shows what that kept.
        if is_compacted {
            self.finish_compaction(kept(&found), Vec::new(), out);
        } else if !request.compacts() && !self.compacts_in_background() {
            self.fail_compaction(out);
        }
        self.context.replace_from(out, 0, kept(&found));

        let has_prompt = late.iter().any(|(at, item)| item.origin == Origin::User && Some(*at) != summary);
        if has_prompt {
            self.calls.note_prompt();
        }
        let may_interrupt = last_result.is_none() && !is_compacted;
        self.follow_turn(request, has_prompt, may_interrupt, goes_on, out);
        handoff.map(|event| out.write(event));
        for (at, item) in late {
            let origin = if Some(at) == summary { Origin::Summary } else { item.origin };
            found[at] = self.add_item(request, at, build!(Item { origin, ..item }), out);
        }
        self.context.replace_from(out, 0, kept(&found));
    }

    /// Gives each of Gemini's results that names no open call the id of the first unanswered one of its function.
    fn pair_by_name(&self, request: &ParsedRequest<'_>, new: &mut [(usize, Item)]) {
        let answered: Vec<_> = new.iter().filter_map(|(_, item)| self.open_call(item)).collect();
        let open = self.calls.list.iter().enumerate().filter(|(at, call)| call.is_open && !answered.contains(at));
        let mut unanswered: Vec<_> = open.map(|(_, call)| &call.call).collect();
        for (at, item) in new.iter_mut().filter(|(_, item)| matches!(item.kind, ItemKind::Result(_))) {
            let Some(result) = request.function_response(*at).filter(|_| self.open_call(item).is_none()) else {
                continue;
            };
            let Some(place) = unanswered.iter().position(|call| call.name == result.name) else { continue };
            let id = &unanswered.remove(place).call_id;
            let json = item.json.bytes().and_then(|json| Object::parse(json)).unwrap_or_default();
            let json = Payload::new(json.with("call_id", Some(&quote(id))));
            *item = Item::new(ItemKind::Result(id.clone()), item.origin, json);
        }
    }

    /// Starts the turn that `request` is in, if that is new. Where the client names no turns, a prompt ends the running
    /// one if `may_interrupt`, and a request without a prompt is still in the last turn if it `goes_on`.
    fn follow_turn(
        &mut self,
        request: &ParsedRequest<'_>,
        has_prompt: bool,
        may_interrupt: bool,
        goes_on: bool,
        out: &mut dyn EventWriter,
    ) {
        let names = self.turn_name.as_ref().zip(request.labels.turn.as_ref());
        let is_new = names.map(|(old, new)| old != new);
        if self.is_in_turn() && is_new.unwrap_or(has_prompt && may_interrupt) {
            self.give_up_turn(out);
        }
        if self.is_in_turn() || request.compacts() || self.side.is_some() {
            return;
        }
        // An agent may tell the model to go on after an answer, as after a compaction or when a hook objects.
        match self.last_turn.filter(|_| goes_on && !is_new.unwrap_or(has_prompt)) {
            Some(turn) => self.builder.reopen_turn(turn),
            None => self.last_turn = Some(self.builder.start_turn(out)),
        }
        self.turn_name = request.labels.turn.clone();
    }

    /// Whether `request` shows that the context was compacted, and the `new` item that holds the summary.
    fn find_summary(
        &self,
        request: &ParsedRequest<'_>,
        continuation: Continuation,
        found: &[Option<Entry>],
        new: &[(usize, Item)],
    ) -> (bool, Option<usize>) {
        let own = self.items().skip(continuation.given).filter(|item| item.is_answer()).count();
        let lacks_answers = found.iter().flatten().filter(|entry| entry.note.is_answer()).count() < own;
        let marked = new.iter().find(|(_, item)| item.origin == Origin::Summary).map(|(at, _)| *at);
        if self.compaction.as_ref().is_some_and(|it| it.is_stated) {
            let messages = new.iter().filter(|(_, item)| item.kind == ItemKind::Message(Role::User));
            return (true, marked.or(messages.map(|(at, _)| *at).next()));
        }
        if let Some(compaction) = &self.compaction {
            // A summary may be word for word the one before it, and then no item is new.
            let summary = marked.or_else(|| compaction.quoted_in(request, new.iter().map(|(at, _)| *at)));
            return (compaction.summary.is_some() && (lacks_answers || summary.is_some()), summary);
        }
        if !lacks_answers {
            return (false, None);
        }
        let last_kept = found.iter().rposition(|entry| entry.as_ref().is_some_and(|entry| entry.note.is_answer()));
        let in_place = new.iter().find(|(at, item)| {
            let is_message = matches!(item.kind, ItemKind::Message(_)) && item.origin != Origin::Instructions;
            is_message && Some(*at) < last_kept && request.items.len() < self.len()
        });
        // A known agent says when it compacts, so its other changes to the history are not taken for that.
        let guessed = continuation.summary.or(in_place.map(|(at, _)| *at)).filter(|_| self.client.is_none());
        let summary = marked.or(guessed);
        (summary.is_some(), summary)
    }

    /// The index of the open call that `item` answers.
    fn open_call(&self, item: &Item) -> Option<usize> {
        self.calls.answered_by(item)
    }

    /// Adds the item that `request` has at `at`, and returns its entry.
    fn add_item(
        &mut self,
        request: &ParsedRequest<'_>,
        at: usize,
        mut item: Item,
        out: &mut dyn EventWriter,
    ) -> Option<Entry> {
        if let Some(call) = self.open_call(&item) {
            let result = request.call_result(at, &self.calls.list[call].call, self.client.or(request.client));
            item.origin = Origin::Tool(self.calls.list[call].id);
            self.calls.finish(call, result, &mut self.builder, out);
        }
        match item.origin {
            // No person wrote what an agent asks on the side.
            Origin::User if self.side.is_some() => item.origin = Origin::Environment,
            Origin::Instructions | Origin::Environment if self.answers == 0 => {
                self.preamble.insert(request.items[at].digest);
            }
            _ => {}
        }
        self.context.add(out, item, request.items[at].clone());
        self.context.entries.last().cloned()
    }

    /// Closes the open calls that are not in `kept`. The client may have answered them, but never on the wire.
    fn abandon_calls(&mut self, kept: &[Entry], out: &mut dyn EventWriter) {
        let is_call = |entry: &Entry, call_id: &str| matches!(&entry.note.kind, ItemKind::Call(id) if id == call_id);
        let is_gone = |call: &Call| !kept.iter().any(|entry| is_call(entry, &call.call.call_id));
        let gone = self.calls.abandon(is_gone, &mut self.builder, out);
        let rest = self.context.entries.iter().filter(|entry| !gone.iter().any(|id| is_call(entry, id)));
        self.context.replace_from(out, 0, rest.cloned().collect());
    }
}
