//! Comparing calls: their arguments, then their approvals, then their results.
//!
//! Each stage is compared only if the stage before it is the same, since it would otherwise differ as a consequence.

use rollbook_trace::event::{CallResult, CallStatus, Gap, Requester, Verdict};
use rollbook_trace::{Call, Seq};

use super::notes::Note;
use super::{Both, Walk, only, pick};
use crate::Cause;
use crate::diff::align::align;
use crate::diff::normalise::built_in::{CALL_IDS, CALL_ORDER};
use crate::diff::normalise::split_notes;
use crate::diff::side::{Side, image, is_explanation};
use crate::diff::steps::Calls;
use crate::diff::{Change, Mark, Nature, RowKind};

/// How much the lengths of two result items for one output can differ because of the times and ids in their headings.
const HEADING_SLACK_BYTES: u64 = 2;
/// Code cells cannot nest, but a damaged file may say that they do.
const MAX_DEPTH: usize = 8;

impl<'a> Walk<'a> {
    /// Compares the calls of two responses or, at a `depth` above 0, of two code cells. Unless `compared`, the calls
    /// get rows and no differences.
    pub(super) fn calls(&mut self, both: [&Calls<'a>; 2], compared: bool, depth: usize) {
        let comparer = self.comparer;
        let alignment = align(&both[0].keys, &both[1].keys);
        // Given the same program, a code cell's calls follow from what earlier ones returned, and when.
        let (cause, nature) =
            if depth == 0 { (Cause::ModelOutput, Nature::Action) } else { (Cause::ToolOutput, Nature::Input) };
        let mut ends = Vec::new();
        for (at, places) in alignment.pairs.into_iter().enumerate() {
            let calls = pick(both.map(|calls| calls.list.as_slice()), places).map(Option::<&&Call>::copied);
            let events = calls.map(|call| call.map(|call| call.id.0));
            self.row(RowKind::Call, events);
            if compared && alignment.reordered == Some(at) && !(depth > 0 && comparer.apply_if_on(CALL_ORDER)) {
                let listed = comparer.each(both, |side, calls| {
                    Some(String::from_iter(calls.list.iter().map(|call| side.describe(call) + "\n")))
                });
                let note = Note::new(cause, nature, "the same calls", events).of_call(calls).of_order();
                self.note(note.with_texts("calls", listed));
            }
            let mut same = false;
            match calls {
                [Some(a), Some(b)] if compared => {
                    self.paired_calls.insert(a.id, b.id);
                    same = self.compare_arguments([a, b], cause, nature);
                    // What a cell's call returned is in no item, so each kind of source keeps it in its own form.
                    if same && self.compare_verdicts([a, b]) && (depth == 0 || comparer.same_source()) {
                        self.compare_results([a, b]);
                    }
                    ends.extend(a.life.end.zip(b.life.end).map(|ends| (ends, [a, b])));
                }
                // Some sources have only some of a cell's calls.
                _ if compared && (depth == 0 || comparer.same_source()) => {
                    let shown = comparer.each(calls, |side, call| call.map(|call| side.describe(call)));
                    let note = Note::new(cause, nature, format!("a call {}", only(&calls)), events);
                    self.note(note.of_call(calls).with_texts("", shown));
                }
                _ if compared => {}
                [Some(_), Some(_)] => self.mark_unlike(both, places),
                _ => {}
            }
            let nested = comparer.each(calls, |side, call| call.map_or(&[][..], |call| side.nested(call)).to_vec());
            if depth < MAX_DEPTH && nested.iter().any(|list| !list.is_empty()) {
                self.calls(comparer.each(nested, Calls::new).each_ref(), same, depth + 1);
            }
        }
        self.compare_end_order(ends);
    }

    /// Notes the first pair of parallel calls that ended in another order in B.
    fn compare_end_order(&mut self, mut ends: Vec<((Seq, Seq), [&'a Call; 2])>) {
        ends.sort_by_key(|(ends, _)| *ends);
        let swapped = ends.windows(2).find(|pair| pair[0].0.1 > pair[1].0.1);
        if let Some(pair) = swapped.filter(|_| !self.comparer.apply_if_on(CALL_ORDER)) {
            let ((a, b), calls) = pair[0];
            let note = Note::new(Cause::ToolOutput, Nature::Input, "the ends of parallel calls", [Some(a), Some(b)]);
            self.note(note.of_call(calls.map(Some)).of_order());
        }
    }

    /// Marks the row of two calls that are not compared, if they plainly differ.
    fn mark_unlike(&mut self, both: [&Calls<'a>; 2], places: Both<usize>) {
        let [a, b] = pick(both.map(|calls| calls.keys.as_slice()), places);
        if let Some(row) = self.threads.last_mut().and_then(|thread| thread.rows.last_mut()).filter(|_| a != b) {
            row.mark = Mark::Changed;
        }
    }

    /// Compares what two calls ask for, and says whether they do the same.
    fn compare_arguments(&mut self, calls @ [a, b]: [&'a Call; 2], cause: Cause, nature: Nature) -> bool {
        let comparer = self.comparer;
        let same_tool = a.name == b.name && (comparer.same_source() || matches!(a.requester, Requester::Model(_)));
        let mut changes = match (&a.command, &b.command) {
            // A source may keep the command of a cell's call, and not its arguments.
            _ if same_tool && !a.input.is_empty() && comparer.stored_equal([&a.input, &b.input]) => Vec::new(),
            (Some(x), Some(y)) if !same_tool || !comparer.same_agent || a.input.is_empty() => {
                let [x, y] = comparer.each([x, y], |side, command| side.trace.text(command));
                Vec::from_iter(comparer.texts("command", [&x, &y]))
            }
            _ if same_tool => comparer.values("", comparer.each(calls, Side::arguments), false),
            _ if a.name == b.name => Vec::new(),
            _ => Vec::from_iter(Change::of_strings("", comparer.each(calls, |side, call| Some(side.describe(call))))),
        };
        if a.name != b.name && comparer.same_source() && changes.is_empty() {
            changes.extend(Change::of_strings("tool's name", calls.map(|call| Some(call.name.clone()))));
        }
        if a.call_id != b.call_id && !comparer.apply_if_on(CALL_IDS) {
            changes.extend(Change::of_strings("call_id", calls.map(|call| Some(call.call_id.clone()))));
        }
        let same = changes
            .iter()
            .all(|change| is_explanation(&change.field) || ["call_id", "tool's name"].contains(&&*change.field));
        if !changes.is_empty() {
            let (nature, subject) =
                if same { (Nature::Wording, "how a call is put") } else { (nature, "another call") };
            let note = Note::new(cause, nature, subject, calls.map(|call| Some(call.id.0)));
            self.note(note.of_call(calls.map(Some)).with(changes));
        }
        same
    }

    /// Compares the verdicts on two calls, and says whether both or neither could run.
    fn compare_verdicts(&mut self, calls: [&'a Call; 2]) -> bool {
        let recorded = !self.comparer.either_lacks(Gap::Approvals);
        let verdicts = self.comparer.each(calls, |side, call| {
            let approval = call.approval.filter(|_| recorded).and_then(|id| side.session.approvals.get(&id));
            match approval.map(|approval| approval.answer.map(|(verdict, ..)| verdict)) {
                Some(Some(verdict)) => (verdict.as_str(), verdict == Verdict::Approved),
                Some(None) => ("unanswered", false),
                None if call.status == CallStatus::Denied => ("denied without a question", false),
                None => ("allowed without a question", true),
            }
        });
        if verdicts[0] == verdicts[1] {
            return true;
        }
        // Where approvals are not recorded, whether anyone was asked is not known.
        let word = |(word, ran): (&str, bool)| match ran {
            _ if recorded => word.into(),
            true => "allowed".into(),
            false => "denied".into(),
        };
        let events = calls.map(|call| Some(call.approval.map_or(call.id.0, |approval| approval.0)));
        let note = Note::new(Cause::Approval, Nature::Input, "whether a call may run", events).of_call(calls.map(Some));
        self.note(note.with_texts("verdict", verdicts.map(|verdict| Some(word(verdict)))));
        verdicts.iter().all(|(_, ran)| *ran)
    }

    fn compare_results(&mut self, calls @ [a, b]: [&'a Call; 2]) {
        let is_cut = |call: &Call| {
            matches!(call.status, CallStatus::Interrupted | CallStatus::OutcomeUnknown | CallStatus::Unfinished)
        };
        // The exit of a process that outlived its call is compared at the later call that saw it.
        let own_ends = calls.iter().all(|call| call.exit_seen_by.is_none());
        let codes = calls.map(|call| call.result.as_ref().and_then(|result| result.exit_code));
        let mut changes = Vec::from_iter(match codes {
            _ if !own_ends => None,
            [Some(x), Some(y)] if x != y => Change::of_strings("exit code", [x, y].map(|code| Some(code.to_string()))),
            _ if calls.iter().any(|call| call.status == CallStatus::NotRecorded) && !is_cut(a) && !is_cut(b) => None,
            _ if a.status != b.status => Change::of_strings("status", calls.map(|call| Some(call.status.to_string()))),
            _ => None,
        });
        let (cause, nature, subject) = if a.status != b.status && (is_cut(a) || is_cut(b)) {
            (Cause::Outcome, Nature::Outcome, "how a call ended")
        } else {
            if let (Some(x), Some(y)) = (&a.result, &b.result) {
                let found = self.outputs(calls, [x, y]);
                changes.extend(if found.is_empty() { found } else { self.with_moved_notes(calls).unwrap_or(found) });
            }
            (Cause::ToolOutput, Nature::Input, "a call's result")
        };
        if !changes.is_empty() {
            let events = self.comparer.each(calls, |side, call| Some(result_event(side, call)));
            self.note(Note::new(cause, nature, subject, events).of_call(calls.map(Some)).with(changes));
        }
    }

    /// How two results differ, if an agent appended its notes to only one of them because its call ended last. The notes
    /// are compared wherever they stand among the results of the same response.
    fn with_moved_notes(&self, calls: [&'a Call; 2]) -> Option<Vec<Change>> {
        let comparer = self.comparer;
        let text = |side: &Side<'_>, call: &Call| -> String {
            let contents = side.results(call.id).iter().map(|(_, entry)| side.content(&entry.item.json));
            contents.map(|content| content.as_str().map_or_else(|| content.to_string(), Into::into)).collect()
        };
        let texts = comparer.each(calls, text);
        let [a, b] = texts.each_ref().map(|text| split_notes(text));
        let siblings = comparer.each(calls, |side, call| match call.requester {
            Requester::Model(inference) => side.session.inferences.get(&inference).map(|it| side.calls_of(it)),
            _ => None,
        });
        let [Some(siblings_a), Some(siblings_b)] = siblings else { return None };
        if a.is_some() == b.is_some() || siblings_a.len() < 2 || !comparer.apply_if_on(CALL_ORDER) {
            return None;
        }
        let notes = comparer.each([siblings_a, siblings_b], |side, calls| -> String {
            calls.iter().filter_map(|call| Some(split_notes(&text(side, call))?.1.to_owned())).collect()
        });
        // The agent trims the text that it appends to.
        let said = [(a, &texts[0]), (b, &texts[1])].map(|(split, whole)| split.map_or(&**whole, |it| it.0).trim());
        let notes = comparer.texts("notes after the results", [&notes[0], &notes[1]]);
        Some(comparer.texts("output", said).into_iter().chain(notes).collect())
    }

    /// How two outputs differ or, if they are equal, how the items that carried them to the model differ.
    fn outputs(&self, calls: [&'a Call; 2], results: [&CallResult; 2]) -> Vec<Change> {
        let comparer = self.comparer;
        let identical =
            comparer.identical(results.map(|result| &result.output)) && results[0].images == results[1].images;
        let result_items =
            comparer.each(calls, |side, call| Vec::from_iter(side.results(call.id).iter().map(|it| &it.1.item.json)));
        let mut as_seen = Vec::new();
        // One kind of source may lack a result that was compacted before any recorded request carried it.
        let sides_with_items = result_items.iter().filter(|items| !items.is_empty()).count();
        if comparer.same_agent && (sides_with_items == 2 || (sides_with_items == 1 && comparer.same_source())) {
            let size = |side: usize| {
                result_items[side].iter().map(|item| item.len()).sum::<u64>() + calls[1 - side].call_id.len() as u64
            };
            // In a log the item is laid out from the output, so at equal size it was cut at the same place.
            if identical && comparer.are_logs() && !comparer.strict && size(0).abs_diff(size(1)) <= HEADING_SLACK_BYTES
            {
                return Vec::new();
            }
            as_seen = comparer.items("output as the model saw it", [&result_items[0], &result_items[1]]);
            // In another agent's file the output is derived from the item, so equal items mean equal outputs.
            if as_seen.is_empty() && !comparer.sides.iter().any(Side::is_log) {
                return Vec::new();
            }
        }
        if identical {
            return as_seen;
        }
        let [a, b] = comparer.each(results, |side, result| {
            let mut text = side
                .trace
                .read(&result.output)
                .map_or_else(|_| side.trace.text(&result.output), |it| escape_invalid_utf8(&it));
            // Some agents trim what a command printed.
            text.truncate(if comparer.same_agent { text.len() } else { text.trim_end().len() });
            result.images.iter().fold(text, |text, url| text + &image(side.trace.text(url).as_bytes()))
        });
        comparer.texts("output", [&a, &b]).map_or(as_seen, |change| vec![change])
    }
}

/// `bytes` as text, with invalid UTF-8 escaped so that different bytes stay different.
fn escape_invalid_utf8(bytes: &[u8]) -> String {
    bytes
        .utf8_chunks()
        .fold(String::new(), |text, chunk| text + chunk.valid() + &chunk.invalid().escape_ascii().to_string())
}

/// The event at which the model was given a call's result, or the nearest to it.
fn result_event(side: &Side<'_>, call: &Call) -> Seq {
    side.results(call.id).first().map(|(_, entry)| entry.seq).or(call.life.end).unwrap_or(call.id.0)
}
