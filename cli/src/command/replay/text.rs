//! A replay for people: how the session ended and why, where it diverged, or the state at which it was stopped.

use rollbook_replay::{Divergence, Mode, Report};
use rollbook_report::text::objects::{call_title, place};
use rollbook_report::text::timeline::Timeline;
use rollbook_report::text::{BAD, BOLD, DIM, Depth, Line, count, number, summary};
use rollbook_trace::event::{CallStatus, FailureKind, InferenceStatus, Origin, Outcome};
use rollbook_trace::{Inference, Stats, Trace, Turn};

use super::Arguments;
use crate::command::context::tokens;
use crate::view::divergence::cause_and_sides;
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
    let within = |record: &&rollbook_trace::event::Record| {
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
    let request =
        failed.and_then(|turn| session.inferences.values().rfind(|inference| inference.turn == Some(turn.id)));
    failed
        .zip(request)
        .and_then(|(turn, request)| diagnosis(trace, turn, request))
        .into_iter()
        .for_each(|sentence| out.line(sentence));
    for call in
        session.calls.values().filter(|call| matches!(call.status, CallStatus::Unfinished | CallStatus::OutcomeUnknown))
    {
        out.fitted(Line::from(format!(
            "No result was recorded for {} ({}): {}",
            call.call_id,
            place(trace, call.id.0),
            call_title(trace, call)
        )));
    }
    out.line(replayed(report, trace));
    if let Some(next) = &report.next {
        out.line(format!("The log ends before the next decision, as it does after a kill: {next}"));
    }
    if arguments.latest || !arguments.overrides.is_empty() {
        out.line("The change makes no difference to this session.");
    }
    let next = request.map_or_else(
        || arguments.session.command("show", ""),
        |it| arguments.session.command("context", &format!("--request {}", it.number)),
    );
    out.line(format!("Next: {next}"));
}

/// What the session's own numbers say about a failure.
fn diagnosis(trace: &Trace, turn: &Turn, request: &Inference) -> Option<String> {
    let session = trace.session();
    let earlier =
        || session.inferences.range(..request.id).rev().map(|(_, it)| it).filter(|it| it.thread == request.thread);
    if turn.error.as_ref()?.kind != FailureKind::ContextOverflow {
        let failed = request.status == InferenceStatus::Failed && request.attempt > 1;
        return failed.then(|| {
            format!("Request {} was attempt {} at that step, and was not repeated.", request.number, request.attempt)
        });
    }
    // The last count that the provider gave is the best start, as long as the context only grew after it.
    let counted = earlier().find_map(|it| Some((it, it.usage?, request.context.added_since(&it.context)?)));
    let size = match counted {
        Some((counted, usage, added)) => {
            let added = session
                .threads
                .get(&request.thread)?
                .items
                .get(added)?
                .iter()
                .filter(|entry| entry.item.origin != Origin::Model(counted.id));
            added.map(|entry| tokens(trace, &entry.item.json)).sum::<u64>().saturating_add(usage.total())
        }
        None => {
            let fixed = [&request.settings.instructions, &request.settings.tools]
                .into_iter()
                .flatten()
                .map(|it| rollbook_trace::estimate_tokens(it.len()));
            session.seen_by(request).map(|entry| tokens(trace, &entry.item.json)).chain(fixed).sum()
        }
    };
    let window = match request.settings.context_window.filter(|window| *window > 0) {
        Some(window) => {
            format!(", {}% of the declared window of {}", size.saturating_mul(100) / window, number(window))
        }
        None => ", and no context window was declared".into(),
    };
    let compactions =
        session.compactions.values().filter(|it| it.thread == request.thread && it.id.0 < request.id.0).count();
    let compactions = if compactions == 0 {
        "No compaction ran".into()
    } else {
        format!("{} ran before it", count(compactions, "compaction"))
    };
    Some(format!(
        "Request {} was about {} tokens{window}. {compactions}.",
        request.number,
        number(size.saturating_add(50) / 100 * 100)
    ))
}

fn diverged(out: &mut Out, arguments: &Arguments, report: &Report, divergence: &Divergence) {
    let Divergence { event, line, turn, request, call_id, .. } = divergence;
    let position = line.map_or_else(|| format!("event {event}"), |line| format!("line {line}"));
    let context =
        [turn.map(|turn| format!("turn {turn}")), request.map(|request| format!("request {request}")), call_id.clone()];
    let changed = arguments.latest || !arguments.overrides.is_empty();
    let lead = match report.mode {
        Mode::Rebuilt => "A rebuilt request cannot be sent because of",
        _ if changed => "The change first matters at",
        _ => "Replay diverged at",
    };
    out.line(
        Line::styled(BAD, format!("{lead} {position}"))
            .text(format!(" ({})", context.into_iter().flatten().collect::<Vec<_>>().join(", "))),
    );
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
    let last = trace
        .records()
        .last()
        .map(|record| format!("{} ({})", place(trace, record.seq), record.event.kind()))
        .unwrap_or_default();
    out.line(Line::styled(BOLD, format!("Stopped after {last}")));
    excerpt(out, trace, session.root_turns().next_back());
    let context = session.root().map(|root| {
        (root.context.len(), root.context.positions().map(|at| tokens(trace, &root.items[at].item.json)).sum::<u64>())
    });
    let requests =
        session.inferences.values().filter(|it| it.life.end.is_none()).map(|it| format!("request {}", it.number));
    let calls = session
        .calls
        .values()
        .filter(|call| call.life.end.is_none())
        .map(|call| format!("{} ({})", call.call_id, call_title(trace, call)));
    let files = session
        .calls
        .values()
        .flat_map(|call| call.result.iter().flat_map(|result| &result.files))
        .map(|file| file.path.clone());
    let spent = Stats::of(session).tokens;
    let listed = |all: Vec<String>| Some(if all.is_empty() { "nothing".into() } else { all.join(", ") });
    let rows = [
        (
            "Turn",
            session.root_turns().next_back().map(|turn| {
                format!("{}, {}", turn.number, if turn.life.end.is_none() { "running" } else { turn.outcome.as_str() })
            }),
        ),
        (
            "Context",
            context.map(|(items, tokens)| format!("{}, about {} tokens", count(items, "item"), number(tokens))),
        ),
        ("Spent", Some(format!("{} in, {} out", number(spent.input), number(spent.output)))),
        ("Patched", listed(files.collect::<std::collections::BTreeSet<_>>().into_iter().collect())),
        ("Open", listed(requests.chain(calls).collect())),
        (
            "Next",
            (report.mode == Mode::Verified)
                .then(|| report.next.clone().unwrap_or_else(|| "nothing to decide until something happens".into())),
        ),
    ];
    out.table(
        rows.into_iter().filter_map(|(name, value)| Some(vec![Line::styled(DIM, name), value?.into()])).collect(),
        &[],
    );
    out.line(replayed(report, trace));
}
