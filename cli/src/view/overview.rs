//! A session in brief: its headline, and a table of its turns.

use rollbook_report::text::objects::outcome_style;
use rollbook_report::text::summary::{facts, verdicts};
use rollbook_report::text::{DIM, Line, WARN, count, duration, one_line};
use rollbook_trace::event::CallStatus;
use rollbook_trace::{Trace, TurnId};

use super::Out;

/// How the session ended, any earlier turn that failed, and what ran it.
pub(crate) fn headline(out: &mut Out, trace: &Trace) {
    verdicts(trace).into_iter().for_each(|(line, _)| out.line(line));
    out.note(facts(trace));
}

/// One line for each turn of the root thread.
pub(crate) fn turn_table(out: &mut Out, trace: &Trace) {
    let session = trace.session();
    let mut counts = std::collections::BTreeMap::<Option<TurnId>, [usize; 3]>::new();
    session.inferences.values().for_each(|inference| counts.entry(inference.turn).or_default()[0] += 1);
    for call in session.calls.values() {
        let [_, calls, failed] = counts.entry(call.turn).or_default();
        *calls += 1;
        *failed += usize::from(!matches!(call.status, CallStatus::Succeeded | CallStatus::NotRecorded));
    }
    let rows = session.root_turns().map(|turn| {
        let [requests, calls, failed] = counts.get(&Some(turn.id)).copied().unwrap_or_default();
        vec![
            Line::from(format!("turn {}", turn.number)),
            Line::styled(outcome_style(turn.outcome), turn.outcome.as_str()),
            Line::styled(DIM, count(requests, "request")),
            Line::styled(DIM, count(calls, "call")),
            Line::styled(WARN, if failed > 0 { format!("{failed} failed") } else { String::new() }),
            Line::styled(DIM, turn.life.duration_ms().map(duration).unwrap_or_default()),
            Line::from(turn.prompt.as_ref().map(|it| one_line(&trace.content(it).text)).unwrap_or_default()),
        ]
    });
    out.table(rows.collect(), &[2, 3, 4, 5]);
}
