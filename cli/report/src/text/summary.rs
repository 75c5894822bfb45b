//! What stands above and below a timeline, or in its place: how the session ended, its turns, and where its time went.

use std::collections::BTreeMap;

use rollbook_sources::Agent;
use rollbook_trace::event::Outcome;
use rollbook_trace::{Activity, Cost, InferenceId, Seq, Shortfall, Shortfalls, Timing, Total, Trace, Turn};

use super::objects::{outcome_style, place};
use super::{Line, WARN, count, duration, number, one_line};

/// `turn 1, request 2, line 16`
pub(crate) fn whereabouts(trace: &Trace, turn: &Turn) -> String {
    let during = trace.session().inferences.range(InferenceId(turn.id.0)..).map(|(_, inference)| inference);
    let request =
        during.rev().find(|inference| inference.turn == Some(turn.id)).map(|last| format!(", request {}", last.number));
    format!("turn {}{}, {}", turn.number, request.unwrap_or_default(), place(trace, last_event(turn)))
}

fn cause(trace: &Trace, turn: &Turn) -> String {
    let reason = turn.error.as_ref().map_or("no reason recorded", |error| error.kind.describe());
    format!(": {reason} ({})", whereabouts(trace, turn))
}

/// The event that shows how a turn ended.
fn last_event(turn: &Turn) -> Seq {
    turn.life.end.unwrap_or(turn.id.0)
}

/// How the session ended, and then any earlier turn that went wrong, each with the event that shows it.
pub fn verdicts(trace: &Trace) -> Vec<(Line, Option<Seq>)> {
    let session = trace.session();
    let last = session.final_turn();
    let ending = last.map_or_else(|| Line::from("Session has no turns"), |last| ending(trace, last));
    let mut lines = vec![(ending, last.map(last_event))];
    let failed = session.turns.values().filter(|turn| turn.outcome == Outcome::Failed);
    for turn in failed.filter(|turn| Some(turn.id) != last.map(|last| last.id)) {
        let whose = match session.threads.get(&turn.thread).and_then(|thread| thread.parent) {
            _ if last.is_some_and(|last| last.thread == turn.thread) => "An earlier turn",
            Some(_) => "A sub-agent's turn",
            None => "Another conversation",
        };
        lines.push((Line::styled(WARN, format!("{whose} failed")).text(cause(trace, turn)), Some(last_event(turn))));
    }
    let is_unfinished = |turn: &&Turn| turn.outcome == Outcome::Unfinished && Some(turn.id) != last.map(|it| it.id);
    for turn in session.root_turns().rev().filter(is_unfinished).take(3) {
        let line = Line::styled(WARN, "An earlier turn never ended").text(format!(" ({})", whereabouts(trace, turn)));
        lines.push((line, Some(last_event(turn))));
    }
    lines
}

fn ending(trace: &Trace, last: &Turn) -> Line {
    let turns = bounded(&trace.shortfalls(), Total::Turns, count(trace.session().root_turns().count(), "turn"));
    let (state, details) = match last.outcome {
        Outcome::Failed => ("failed", cause(trace, last)),
        Outcome::Completed => ("completed", format!(": {turns}")),
        Outcome::Interrupted => ("interrupted", format!(" ({})", whereabouts(trace, last))),
        Outcome::Unfinished if trace.is_live() => ("running", format!(": turn {}", last.number)),
        Outcome::Unfinished => ("unfinished", format!(": no end was recorded for turn {}", last.number)),
        Outcome::Unknown => return format!("Session of {turns}; its format does not record how they ended").into(),
        outcome => (outcome.as_str(), String::new()),
    };
    Line::styled(outcome_style(trace.session().outcome()), format!("Session {state}")).text(details)
}

/// `Codex 0.177.3 · some-model · 4.1s`
pub fn facts(trace: &Trace) -> String {
    let session = trace.session();
    let agent = match session.agent.as_str() {
        "rollbook" => "Rollbook",
        name => Agent::by_name(name).map_or(name, |agent| agent.title),
    };
    let facts = [
        Some(format!("{agent} {}", session.version).trim().to_owned()),
        session.root().and_then(|root| root.settings.model.clone()),
        session.life.duration_ms().map(duration),
        session.forked_from.as_ref().map(|parent| format!("forked from {parent}")),
    ];
    facts.into_iter().flatten().filter(|fact| !fact.is_empty()).collect::<Vec<_>>().join(" · ")
}

/// The split of the time, and the longest waits. `name_sessions` is for timings of several.
pub fn time(timing: &Timing, name_sessions: bool) -> [String; 2] {
    let parts = [
        ("model", timing.model_ms),
        ("tools", timing.tools_ms),
        ("retries", timing.retries_ms),
        ("waiting for a person", timing.person_ms),
        ("other", timing.other_ms),
    ];
    let parts = parts.map(|(name, ms)| format!("{name} {}", duration(ms))).join(", ");
    let longest = timing.longest.iter().map(|wait| {
        let prefix = if wait.activity == Activity::Person { "waiting for " } else { "" };
        let session = if name_sessions { format!(" in {}", wait.session) } else { String::new() };
        format!("{} {prefix}{}{session}", duration(wait.ms), wait.label)
    });
    [format!("{}: {parts}", duration(timing.total_ms)), longest.collect::<Vec<_>>().join(", ")]
}

/// `Not recorded: tool schemas, HTTP status.`
pub fn not_recorded(trace: &Trace) -> Option<String> {
    let gaps: Vec<_> = trace.session().not_recorded.iter().map(|gap| gap.describe()).collect();
    (!gaps.is_empty()).then(|| format!("Not recorded: {}.", gaps.join(", ")))
}

/// `figure`, with `at least` before it if `total` is only a lower bound.
pub fn bounded(shortfalls: &Shortfalls, total: Total, figure: String) -> String {
    if shortfalls.lowers(total) { format!("at least {figure}") } else { figure }
}

/// `$0.42`; `at least $0.42` if tokens or prices are missing; or, if nothing is known, `no price` or `not recorded`.
pub fn dollars(cost: &Cost, shortfalls: &Shortfalls) -> String {
    let amount = Cost::format_usd(cost.usd());
    let lacks_price = !cost.unpriced().is_empty();
    match cost.usd() == 0.0 {
        true if lacks_price => "no price".into(),
        true if shortfalls.iter().any(|it| it == Shortfall::Usage) => "not recorded".into(),
        _ if lacks_price || shortfalls.lowers(Total::OutputTokens) => format!("at least {amount}"),
        _ => amount,
    }
}

/// `No price is known for some-model, so costs leave it out. …`
pub fn unpriced(cost: &Cost) -> Option<String> {
    let models: Vec<_> = cost.unpriced().iter().map(|model| one_line(model)).collect();
    let them = if models.len() == 1 { "it" } else { "them" };
    let fix = "`[prices]` in config.toml sets prices";
    (!models.is_empty())
        .then(|| format!("No price is known for {}, so costs leave {them} out. {fix}.", models.join(", ")))
}

/// `damaged or missing records, some output tokens`
pub fn left_out(shortfalls: &Shortfalls) -> String {
    shortfalls.iter().map(Shortfall::describe).collect::<Vec<_>>().join(", ")
}

/// `The totals are lower bounds. They leave out: some output tokens.`
pub fn lower_bounds(shortfalls: &Shortfalls) -> Option<String> {
    (!shortfalls.is_empty()).then(|| format!("The totals are lower bounds. They leave out: {}.", left_out(shortfalls)))
}

/// `3 records of unknown types (2 note, 1 marker)`
pub fn unknown_records(counts: &BTreeMap<String, u64>) -> Option<String> {
    let kinds: Vec<_> = counts.iter().map(|(kind, records)| format!("{} {kind}", number(*records))).collect();
    let types = if kinds.len() == 1 { "an unknown type" } else { "unknown types" };
    let records = count(counts.values().sum::<u64>(), "record");
    (!kinds.is_empty()).then(|| format!("{records} of {types} ({})", kinds.join(", ")))
}
