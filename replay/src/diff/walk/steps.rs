//! Comparing the steps of two turns: inputs, requests and compactions.

use rollbook_trace::event::{Gap, InferenceStatus, Item, ItemKind, Role, Settings};
use rollbook_trace::{Inference, Payload, Seq};
use serde_json::Value;

use super::notes::Note;
use super::{Both, Walk, either, only, pick};
use crate::Cause;
use crate::diff::align::align;
use crate::diff::settings::recorded_request;
use crate::diff::side::Side;
use crate::diff::steps::{Calls, Compacted, Input, Request, Step, TurnSteps};
use crate::diff::{Change, Nature, RowKind};

impl<'a> Walk<'a> {
    /// Unless `compared`, the steps get rows and no differences. `endings_equal` says that the turns end the same way.
    pub(super) fn steps(&mut self, both: Both<&TurnSteps<'a>>, compared: bool, mut endings_equal: bool) {
        let lists = both.map(|turn| turn.map_or(&[][..], |turn| &turn.steps));
        let [keys_a, keys_b] = both.map(|turn| turn.map_or(&[][..], |turn| &turn.keys));
        let alignment = align(keys_a, keys_b);
        let last_requests = lists.map(|list| list.iter().rfind(|it| matches!(it, Step::Request(_))).map(Step::seq));
        for (at, places) in alignment.pairs.into_iter().enumerate() {
            let steps = pick(lists, places);
            let events = steps.map(|step| step.map(Step::seq));
            let Some(step) = either(steps) else { continue };
            let (kind, cause, nature) = match step {
                Step::Input(input) => (RowKind::Item, input.cause, Nature::Input),
                Step::Request(_) => (RowKind::Request, Cause::ModelOutput, Nature::Action),
                Step::Compaction(_) => (RowKind::Compaction, Cause::Compaction, Nature::Action),
                Step::Rollback(..) => (RowKind::Item, Cause::Compaction, Nature::Input),
            };
            self.row(kind, events);
            if alignment.reordered == Some(at) {
                let next = [0, 1].map(|side| lists[side].get(at));
                let shown = self.comparer.each(next, |side, step| step.map(|step| describe(side, step)));
                self.note(Note::new(cause, nature, "the same steps", events).with_texts("next", shown).of_order());
            }
            let requests = steps.map(|step| if let Some(Step::Request(it)) = step { Some(it) } else { None });
            match steps {
                _ if !compared => {}
                [Some(Step::Input(a)), Some(Step::Input(b))] => self.inputs([a, b]),
                [Some(Step::Compaction(a)), Some(Step::Compaction(b))] => self.compactions([a, b]),
                [Some(Step::Rollback(_, a)), Some(Step::Rollback(_, b))] => {
                    let counts = [a, b].map(|count| Some(count.to_string()));
                    self.kept_context("a rollback", events, Change::of_strings("items kept", counts));
                }
                [Some(Step::Request(a)), Some(Step::Request(b))] => self.requests([a, b]),
                _ => {
                    let other = usize::from(steps[0].is_some());
                    let other_stopped = last_requests[other].is_none_or(|last| last <= self.here.latest_step[other]);
                    if !other_stopped || either(requests).is_none() {
                        self.unpaired_step(steps, cause, nature);
                    } else if std::mem::take(&mut endings_equal) {
                        // That the other side stopped is one difference, however long this one goes on.
                        let subject = format!("the turn goes on {}", only(&steps));
                        self.note(Note::new(Cause::Outcome, Nature::Outcome, subject, events));
                    }
                }
            }
            self.advance(events);
            if either(requests).is_some() {
                let none = Calls::default();
                let [a, b] = requests.map(|request| request.map(|it| it.inference.status));
                self.calls(requests.map(|it| it.map_or(&none, |it| &it.calls)), a == b, 0);
            }
        }
    }

    /// A step that the other side lacks.
    fn unpaired_step(&mut self, steps: Both<&Step<'a>>, cause: Cause, nature: Nature) {
        let events = steps.map(|step| step.map(Step::seq));
        let lacking = usize::from(steps[0].is_some());
        let lacks = |gap| !self.comparer.same_source() && self.comparer.sides[lacking].lacks(gap);
        let (what, nature) = match either(steps) {
            Some(Step::Input(input)) if input.is_preamble && lacks(Gap::Instructions) => return,
            Some(Step::Input(_)) if cause == Cause::UserInput && self.comparer.sides[lacking].lacks(Gap::Prompts) => {
                return;
            }
            // A recorded request may carry its system prompt and its tools as items, which a rebuilt one then lacks.
            Some(Step::Input(input))
                if self.comparer.same_agent
                    && lacks(Gap::RequestBodies)
                    && input.is_preamble
                    && matches!(input.subject.as_str(), "instructions" | "tools") =>
            {
                self.unchecked.push(if cause == Cause::Tools { Gap::ToolSchemas } else { Gap::Instructions });
                return;
            }
            Some(Step::Input(input)) if input.cause == Cause::Outcome => (input.subject.as_str(), Nature::Outcome),
            Some(Step::Input(input)) => (input.subject.as_str(), nature),
            Some(Step::Request(Request { inference, retried, .. })) => {
                let next = self.comparer.sides[lacking]
                    .requests_around(self.here.threads[lacking], self.here.latest_step[lacking]);
                let unrecorded = *retried && inference.output.is_empty() && lacks(Gap::Retries);
                if let Some(next) = next[1] {
                    self.configurations(if lacking == 0 { [next, inference] } else { [inference, next] }, events);
                }
                match retried {
                    _ if unrecorded => return,
                    true => ("a failed attempt", Nature::Input),
                    false => ("a step", nature),
                }
            }
            Some(Step::Compaction(_)) => ("a compaction", nature),
            Some(Step::Rollback(..)) | None => ("a rollback", nature),
        };
        let shown = self.comparer.each(steps, |side, step| step.map(|step| describe(side, step)));
        self.note(Note::new(cause, nature, format!("{what} {}", only(&steps)), events).with_texts("", shown));
    }

    fn inputs(&mut self, [a, b]: [&Input; 2]) {
        let field = if a.cause == Cause::Tools { "" } else { &a.subject };
        let changes = match [&a.content, &b.content] {
            [Value::String(a), Value::String(b)] => Vec::from_iter(self.comparer.texts(field, [a, b])),
            content => self.comparer.values(field, content.map(Value::clone), true),
        };
        // An agent repeats its preamble to each sub-agent and after each compaction.
        let changes = if a.is_preamble { self.unreported(changes) } else { changes };
        if !changes.is_empty() {
            let nature = if a.cause == Cause::Outcome { Nature::Outcome } else { Nature::Input };
            self.note(Note::new(a.cause, nature, &a.subject, [Some(a.seq), Some(b.seq)]).with(changes));
        }
    }

    fn unreported(&mut self, mut changes: Vec<Change>) -> Vec<Change> {
        changes.retain(|change| self.reported.insert(change.clone()));
        changes
    }

    /// Compares the settings of two requests, unless they are the same as for the previous pair.
    fn configurations(&mut self, both: [&'a Inference; 2], events: Both<Seq>) {
        let settings = both.map(|inference| &*inference.settings);
        self.settings(settings, events);
        if let [Some(a), Some(b)] = self.comparer.each(both, recorded_request) {
            let envelopes = |both: [&'a rollbook_core::wire::Request; 2]| both.map(|it| (&it.head, &it.tail));
            if self.last_requests.replace([a, b]).map(envelopes) != Some(envelopes([a, b])) {
                self.report(self.comparer.envelopes([a, b], settings), events);
            }
        }
    }

    pub(super) fn settings(&mut self, both: [&'a Settings; 2], events: Both<Seq>) {
        let is_same = |last: [&Settings; 2]| (0..2).all(|side| std::ptr::eq(last[side], both[side])) || last == both;
        if !self.last_settings.replace(both).is_some_and(is_same) {
            self.report(self.comparer.settings(both), events);
        }
    }

    fn report(&mut self, found: Vec<(Cause, Vec<Change>)>, events: Both<Seq>) {
        for (cause, changes) in found {
            let changes = self.unreported(changes);
            if !changes.is_empty() {
                let subject = Vec::from_iter(changes.iter().map(|change| change.field.as_str())).join(", ");
                self.note(Note::new(cause, Nature::Input, subject, events).with(changes));
            }
        }
    }

    fn requests(&mut self, both: [&Request<'a>; 2]) {
        let inferences = both.map(|request| request.inference);
        let events = inferences.map(|inference| Some(inference.id.0));
        self.here.shared_request = Some(inferences[0].number);
        self.configurations(inferences, events);
        let [a, b] = inferences.map(ending);
        if let Some(change) = self.comparer.texts("response", [&a, &b]) {
            let (cause, nature) = match inferences.map(|inference| inference.status) {
                [InferenceStatus::Failed, _] | [_, InferenceStatus::Failed] => (Cause::ModelOutput, Nature::Input),
                _ => (Cause::Outcome, Nature::Outcome),
            };
            return self.note(Note::new(cause, nature, "how the request ended", events).with([change]));
        }
        let mut changes = Vec::new();
        for (field, kind) in [("reasoning", ItemKind::Reasoning), ("text", ItemKind::Message(Role::Assistant))] {
            let [a, b] = inferences.map(|inference| bodies(&inference.output, |item| item.kind == kind));
            changes.extend(self.comparer.items(field, [&a, &b]));
        }
        let [a, b] = both.map(|request| &request.calls.keys);
        self.same_steps += usize::from(a == b && (!a.is_empty() || changes.is_empty()));
        if !changes.is_empty() {
            self.note(Note::new(Cause::ModelOutput, Nature::Wording, "what the model said", events).with(changes));
        }
    }

    fn compactions(&mut self, compacted: [&Compacted<'a>; 2]) {
        let both = compacted.map(|it| it.compaction);
        let events = both.map(|compaction| Some(compaction.life.end.unwrap_or(compaction.id.0)));
        let [a, b] = both.map(|compaction| match &compaction.error {
            Some(error) => format!("failed: {}", error.message),
            None if compaction.succeeded() => "completed".into(),
            None => "unfinished".into(),
        });
        if let Some(change) = self.comparer.texts("compaction", [&a, &b]) {
            self.note(Note::new(Cause::Compaction, Nature::Input, "how a compaction ended", events).with([change]));
        } else {
            let changes = |field, is_summary| {
                let wanted = |it: &&Input| (it.cause == Cause::Compaction) == is_summary;
                let [a, b] = self.comparer.each(compacted, |side, it| {
                    let written = |input: &Input| input.content.as_str().map_or_else(|| text(side, input), Into::into);
                    String::from_iter(it.added.iter().filter(wanted).map(|input| written(input) + "\n"))
                });
                Vec::from_iter(self.comparer.texts(field, [&a, &b]))
            };
            let summary = changes("summary", true);
            let mut kept = changes("kept", false);
            kept.extend(Change::of_strings("items kept", compacted.map(|it| Some(it.kept.to_string()))));
            self.kept_context("what a compaction kept", events, kept);
            if !summary.is_empty() {
                self.note(Note::new(Cause::Compaction, Nature::Wording, "a summary", events).with(summary));
            }
        }
        self.advance(events);
    }

    /// Notes a difference in what two contexts kept. After any earlier difference, it is only a consequence.
    fn kept_context(&mut self, subject: &str, events: Both<Seq>, changes: impl IntoIterator<Item = Change>) {
        let changes = Vec::from_iter(changes);
        if self.found.is_empty() && self.comparer.same_source() && !changes.is_empty() {
            self.note(Note::new(Cause::Compaction, Nature::Input, subject, events).with(changes));
        }
    }
}

fn bodies(items: &[Item], is_wanted: impl Fn(&Item) -> bool) -> Vec<&Payload> {
    items.iter().filter(|item| is_wanted(item)).map(|item| &item.json).collect()
}

fn text(side: &Side<'_>, input: &Input) -> String {
    match side.normalised_value(input.content.clone(), true) {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

/// A provider's message holds ids and counts, so only its class is compared.
fn ending(inference: &Inference) -> std::borrow::Cow<'static, str> {
    match &inference.error {
        Some(error) => format!("{}: {}", inference.status, error.kind.describe()).into(),
        None => inference.status.as_str().into(),
    }
}

/// A step as a text.
fn describe(side: &Side<'_>, step: &Step<'_>) -> String {
    match step {
        Step::Input(input) => text(side, input),
        Step::Request(Request { inference, .. }) if inference.status != InferenceStatus::Completed => {
            ending(inference).into()
        }
        Step::Request(Request { inference, calls, .. }) if calls.list.is_empty() => {
            let texts = bodies(&inference.output, |item| matches!(item.kind, ItemKind::Message(_)));
            Vec::from_iter(texts.into_iter().map(|item| side.trace.content(item).text)).join("\n")
        }
        Step::Request(Request { calls, .. }) => {
            Vec::from_iter(calls.list.iter().map(|call| side.describe(call))).join("\n")
        }
        Step::Compaction(Compacted { compaction: it, .. }) => {
            format!("{} items compacted (trigger: {})", it.before.len(), it.trigger)
        }
        Step::Rollback(_, kept) => format!("the context is cut back to {kept} items"),
    }
}
