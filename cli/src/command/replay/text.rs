//! A replay for people: how the session ended and why, where it diverged, or the state at which it was stopped.

use std::collections::BTreeSet;

use rollbook_replay::{Divergence, Mode, Report};
use rollbook_report::text::objects::{call_title, place};
use rollbook_report::text::timeline::Timeline;
use rollbook_report::text::{BAD, BOLD, DIM, Depth, Line, count, number, summary};
use rollbook_trace::event::{CallStatus, FailureKind, InferenceStatus, Origin, Outcome, Record};
use rollbook_trace::{Inference, Stats, Total, Trace, Turn, estimate_tokens};

use super::Arguments;
use crate::command::context::tokens;
use crate::view::divergence::{cause_and_sides, context, numbered};
use crate::view::{Out, overview};

/// How many rows are shown, up to the point that matters.
const ROWS: usize = 16;

pub(super) fn print(out: &mut Out, arguments: &Arguments, report: &Report, trace: &Trace) {
    match (&report.divergence, &report.damage) {
        (Some(divergence), _) => diverged(out, arguments, report, divergence),
        (None, Some(damage)) => {
            out.line(Line::styled(BAD, "Replay stopped at damage").text(format!(": {damage}")));
            out.line(format!("Before it, {}", replayed(report, trace).to_lowercase()));
            out.line(format!("Next: {}", arguments.session.command("check", "")));
        }
        (None, None) if arguments.until.is_some() => paused(out, report, trace),
        (None, None) => ended(out, arguments, report, trace),
    }
}

fn replayed(report: &Report, trace: &Trace) -> String {
    let requests = count(report.requests, "request");
    match report.mode {
        Mode::Verified => {
            format!("Verified {requests} and {}: this build sends the same bytes.", count(report.decisions, "decision"))
        }
        _ => format!("Rebuilt {requests}. {}", summary::not_recorded(trace).unwrap_or_default()),
    }
}

/// The last rows of `turn`, or of the session.
fn excerpt(out: &mut Out, trace: &Trace, turn: Option<&Turn>) {
    let timeline = Timeline::new(trace, Depth::Brief, false);
    let within = |record: &&Record| {
        turn.is_none_or(|turn| record.seq >= turn.id.0 && turn.life.end.is_none_or(|end| record.seq <= end))
    };
    let mut rows: Vec<_> =
        trace.records().iter().rev().filter(within).filter_map(|record| timeline.row(record)).take(ROWS + 1).collect();
    out.blank();
    if rows.len() > ROWS {
        rows.pop();
        // The prompt stays, since the rest makes little sense without it.
        let first = trace.records().iter().filter(within).find_map(|record| timeline.row(record));
        first.into_iter().for_each(|row| out.row(&timeline, row));
        out.line(Line::styled(DIM, "      …"));
    }
    rows.into_iter().rev().for_each(|row| out.row(&timeline, row));
    out.blank();
}

fn ended(out: &mut Out, arguments: &Arguments, report: &Report, trace: &Trace) {
    let session = trace.session();
    overview::headline(out, trace);
    let failed = session.turns.values().rfind(|turn| turn.outcome == Outcome::Failed);
    excerpt(out, trace, failed);
    let request = failed.and_then(|turn| session.inferences.values().rfind(|it| it.turn == Some(turn.id)));
    if let Some(sentence) = failed.zip(request).and_then(|(turn, request)| diagnosis(trace, turn, request)) {
        out.line(sentence);
    }
    let lacks_result = |status| matches!(status, CallStatus::Unfinished | CallStatus::OutcomeUnknown);
    for call in session.calls.values().filter(|call| lacks_result(call.status)) {
        let name = format!("{} ({})", call.call_id, place(trace, call.id.0));
        out.fitted(Line::from(format!("No result was recorded for {name}: {}", call_title(trace, call))));
    }
    out.line(replayed(report, trace));
    if let Some(next) = &report.next {
        out.line(format!("The log ends before the next decision, as it does after a kill: {next}"));
    }
    if arguments.changes_setup() {
        out.line("The change makes no difference to this session.");
    }
    let next = match request {
        Some(request) => arguments.session.command("context", &format!("--request {}", request.number)),
        None => arguments.session.command("show", ""),
    };
    out.line(format!("Next: {next}"));
}

/// What the session's own numbers say about a failure.
fn diagnosis(trace: &Trace, turn: &Turn, request: &Inference) -> Option<String> {
    let Inference { number: index, attempt, .. } = request;
    if turn.error.as_ref()?.kind != FailureKind::ContextOverflow {
        let gave_up = request.status == InferenceStatus::Failed && *attempt > 1;
        return gave_up.then(|| format!("Request {index} was attempt {attempt} at that step, and was not repeated."));
    }
    let size = request_tokens(trace, request)?;
    let window = match request.settings.context_window {
        Some(window @ 1..) => {
            format!("{}% of the declared window of {}", size.saturating_mul(100) / window, number(window))
        }
        _ => "and no context window was declared".into(),
    };
    let compactions = trace.session().compactions.values();
    let compactions = match compactions.filter(|it| it.thread == request.thread && it.id.0 < request.id.0).count() {
        0 => "No compaction ran".into(),
        earlier => format!("{} ran before it", count(earlier, "compaction")),
    };
    let rounded = number(size.saturating_add(50) / 100 * 100);
    Some(format!("Request {index} was about {rounded} tokens, {window}. {compactions}."))
}

/// Estimates a request's size. The provider's last count is the best start, as long as the context only grew after it.
fn request_tokens(trace: &Trace, request: &Inference) -> Option<u64> {
    let session = trace.session();
    let mut earlier = session.inferences.range(..request.id).rev().filter(|(_, it)| it.thread == request.thread);
    let counted = earlier.find_map(|(id, it)| Some((*id, it.usage?, request.context.added_since(&it.context)?)));
    let Some((counted, usage, added)) = counted else {
        let fixed = [&request.settings.instructions, &request.settings.tools].into_iter().flatten();
        let items = session.seen_by(request).map(|entry| tokens(trace, &entry.item.json));
        return Some(items.chain(fixed.map(|it| estimate_tokens(it.len()))).sum());
    };
    let added = session.threads.get(&request.thread)?.items.get(added)?.iter();
    let uncounted = added.filter(|entry| entry.item.origin != Origin::Model(counted));
    Some(uncounted.map(|entry| tokens(trace, &entry.item.json)).sum::<u64>().saturating_add(usage.total()))
}

fn diverged(out: &mut Out, arguments: &Arguments, report: &Report, divergence: &Divergence) {
    let Divergence { event, line, turn, request, call_id, .. } = divergence;
    let position = line.map_or_else(|| format!("event {event}"), |line| format!("line {line}"));
    let context = context([numbered("turn", *turn), numbered("request", *request), call_id.clone()]);
    let changed = arguments.changes_setup();
    let lead = match report.mode {
        Mode::Rebuilt => "A rebuilt request cannot be sent because of",
        _ if changed => "The change first matters at",
        _ => "Replay diverged at",
    };
    out.line(Line::styled(BAD, format!("{lead} {position}")).text(format!(" ({context})")));
    cause_and_sides(out, divergence);
    out.line(format!("Before it, {} matched.", count(report.requests, "request")));
    out.line(match report.mode {
        Mode::Rebuilt => format!("Next: {}", arguments.session.command("check", "")),
        _ if changed => {
            "The recorded answers cannot vouch for what would follow. Run the task again to see that.".into()
        }
        _ => format!(
            "If the change is intended, record the session again. The state just before it: {}",
            arguments.session.command("replay", &format!("--until {}", event.0.saturating_sub(1).max(1)))
        ),
    });
}

fn paused(out: &mut Out, report: &Report, trace: &Trace) {
    let session = trace.session();
    let last = trace.records().last().map(|last| format!("{} ({})", place(trace, last.seq), last.event.kind()));
    out.line(Line::styled(BOLD, format!("Stopped after {}", last.unwrap_or_default())));
    let turn = session.final_turn();
    excerpt(out, trace, turn);

    let mut rows = Vec::new();
    let mut add = |name: &str, value: String| rows.push(vec![Line::styled(DIM, name), value.into()]);
    if let Some(turn) = turn {
        let state = if turn.life.end.is_none() { "running" } else { turn.outcome.as_str() };
        add("Turn", format!("{}, {state}", turn.number));
    }
    if let Some(root) = session.root() {
        let size = root.context.positions().map(|at| tokens(trace, &root.items[at].item.json)).sum();
        add("Context", format!("{}, about {} tokens", count(root.context.len(), "item"), number(size)));
    }
    let Stats { tokens: spent, shortfalls, .. } = trace.stats();
    let input = summary::bounded(&shortfalls, Total::InputTokens, number(spent.input));
    let output = summary::bounded(&shortfalls, Total::OutputTokens, number(spent.output));
    add("Spent", format!("{input} in, {output} out"));
    let listed = |all: Vec<String>| if all.is_empty() { "nothing".into() } else { all.join(", ") };
    let files = session.calls.values().flat_map(|call| &call.result).flat_map(|result| &result.files);
    add("Patched", listed(Vec::from_iter(BTreeSet::from_iter(files.map(|file| file.path.clone())))));
    let requests = session.inferences.values().filter(|it| it.life.end.is_none());
    let calls = session.calls.values().filter(|call| call.life.end.is_none());
    let calls = calls.map(|call| format!("{} ({})", call.call_id, call_title(trace, call)));
    add("Open", listed(requests.map(|it| format!("request {}", it.number)).chain(calls).collect()));
    if report.mode == Mode::Verified {
        add("Next", report.next.clone().unwrap_or_else(|| "nothing to decide until something happens".into()));
    }
    out.table(rows, &[]);
    out.line(replayed(report, trace));
}
