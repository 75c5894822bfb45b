//! What stands above and below a timeline, or in its place: how the session ended, its turns, and where its time went.

use rollbook_trace::event::Outcome;
use rollbook_trace::{Activity, InferenceId, Seq, Timing, Trace, Turn};

use super::objects::{outcome_style, place};
use super::{Line, WARN, count, duration};

/// `turn 1, request 2, line 16`
pub(crate) fn whereabouts(trace: &Trace, turn: &Turn) -> String {
    let during = trace.session().inferences.range(InferenceId(turn.id.0)..).map(|(_, inference)| inference);
    let request =
        during.rev().find(|inference| inference.turn == Some(turn.id)).map(|last| format!(", request {}", last.number));
    format!("turn {}{}, {}", turn.number, request.unwrap_or_default(), place(trace, turn.life.end.unwrap_or(turn.id.0)))
}

fn cause(trace: &Trace, turn: &Turn) -> String {
    format!(
        "{} ({})",
        turn.error.as_ref().map_or("no reason recorded", |error| error.kind.describe()),
        whereabouts(trace, turn)
    )
}

/// How the session ended, and then any earlier turn that went wrong, each with the event that shows it.
pub fn verdicts(trace: &Trace) -> Vec<(Line, Option<Seq>)> {
    let event = |turn: &Turn| turn.life.end.unwrap_or(turn.id.0);
    let session = trace.session();
    let last = session.root_turns().next_back();
    let style = outcome_style(session.outcome());
    let ending =
        match last.map(|turn| (turn, turn.outcome)) {
            None => Line::from("Session has no turns"),
            Some((turn, Outcome::Failed)) => {
                Line::styled(style, "Session failed").text(format!(": {}", cause(trace, turn)))
            }
            Some((_, Outcome::Completed)) => Line::styled(style, "Session completed")
                .text(format!(": {}", count(session.root_turns().count(), "turn"))),
            Some((turn, Outcome::Interrupted)) => {
                Line::styled(style, "Session interrupted").text(format!(" ({})", whereabouts(trace, turn)))
            }
            Some((turn, Outcome::Unfinished)) if trace.is_live() => {
                Line::styled(style, "Session running").text(format!(": turn {}", turn.number))
            }
            Some((turn, Outcome::Unfinished)) => Line::styled(style, "Session unfinished")
                .text(format!(": no end was recorded for turn {}", turn.number)),
            Some((_, Outcome::Unknown)) => Line::from(format!(
                "Session of {}; its format does not record how they ended",
                count(session.root_turns().count(), "turn")
            )),
            Some((_, outcome)) => Line::styled(style, format!("Session {outcome}")),
        };
    let mut lines = vec![(ending, last.map(event))];
    for turn in session
        .turns
        .values()
        .filter(|turn| turn.outcome == Outcome::Failed && Some(turn.id) != last.map(|last| last.id))
    {
        let whose =
            if last.is_some_and(|last| last.thread == turn.thread) { "An earlier turn" } else { "A sub-agent's turn" };
        let line = Line::styled(WARN, format!("{whose} failed")).text(format!(": {}", cause(trace, turn)));
        lines.push((line, Some(event(turn))));
    }
    for turn in session.root_turns().rev().skip(1).filter(|turn| turn.outcome == Outcome::Unfinished).take(3) {
        let line = Line::styled(WARN, "An earlier turn never ended").text(format!(" ({})", whereabouts(trace, turn)));
        lines.push((line, Some(event(turn))));
    }
    lines
}

/// `Codex 0.177.3 · some-model · 4.1s`
pub fn facts(trace: &Trace) -> String {
    let session = trace.session();
    let agent = match session.agent.as_str() {
        "claude-code" => "Claude Code",
        "codex" => "Codex",
        "rollbook" => "Rollbook",
        other => other,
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
