//! What `bisect` prints: its progress, and its report.

use rollbook_replay::bisect::{Bisection, Outcome, Report, Tally, Verdict, said};
use rollbook_report::text::objects::{call_title, place};
use rollbook_report::text::{ACCENT, BAD, DIM, GOOD, Line, WARN, count, number, one_line};
use rollbook_trace::Trace;
use serde::Serialize;

use super::judge::Judgement;
use crate::view::{Out, headings};

/// What the model did in its answer to a request.
#[derive(Serialize)]
pub(super) struct Answer {
    said: String,
    /// Each call, as its tool's name and what it works on.
    calls: Vec<String>,
}

impl Answer {
    pub(super) fn to(trace: &Trace, request: u32) -> Option<Self> {
        let session = trace.session();
        let request = session.request(request)?;
        let calls = request.calls.iter().filter_map(|id| session.calls.get(id));
        Some(Self { said: said(trace, request), calls: calls.map(|call| call_title(trace, call)).collect() })
    }
}

fn percent(probability: f64) -> String {
    format!("{}%", (probability * 100.0).floor())
}

fn spent(report: &Report) -> String {
    format!("{} tokens in, {} out", number(report.tokens.input), number(report.tokens.output))
}

/// The start of a line of progress, which [`verdict`] ends.
pub(super) fn starting(request: Option<u32>, number: u32, max_reruns: u32) -> Line {
    Line::styled(
        DIM,
        match request {
            Some(request) => format!("Rerun {number} of at most {max_reruns}, from request {request}:"),
            None => "The session as it ended:".into(),
        },
    )
}

pub(super) fn verdict(judgement: &Judgement, bisection: &Bisection) -> Line {
    let verdict = match judgement.verdict {
        Verdict::Passed => Line::styled(GOOD, "passed"),
        Verdict::Failed => Line::styled(BAD, "failed"),
        Verdict::Unfinished => Line::styled(WARN, "no verdict").reason(Some(one_line(&judgement.reason))),
    };
    let suspect = bisection.suspect();
    let suspect = format!("request {} is {} likely", suspect.request, percent(suspect.probability));
    verdict.with(DIM, format!(" · {suspect} · {}", spent(&bisection.report(false))))
}

pub(super) fn report(out: &mut Out, trace: &Trace, report: &Report) {
    out.line(headline(trace, report));
    if let Some(answer) = report.request.and_then(|request| Answer::to(trace, request)) {
        let said = Some(one_line(&answer.said)).filter(|text| !text.is_empty());
        said.into_iter().for_each(|text| out.fitted(Line::styled(DIM, "  the model said:   ").text(text)));
        answer.calls.iter().for_each(|call| out.fitted(Line::styled(DIM, "  the model called: ").with(ACCENT, call)));
    }
    if let Some(suspect) = report.likeliest {
        out.line(format!("So far request {} is the likeliest, at {}.", suspect.request, percent(suspect.probability)));
    }
    if report.reruns > 0 {
        out.blank();
        table(out, report);
        out.blank();
    }
    out.line(format!("{}; {}.", count(report.reruns, "rerun"), spent(report)));
}

fn headline(trace: &Trace, report: &Report) -> Line {
    if let Some(request) = report.request.and_then(|number| trace.session().request(number)) {
        let place = place(trace, request.id.0);
        let confidence = percent(report.confidence);
        return Line::styled(BAD, format!("Request {} doomed the session", request.number))
            .text(format!(" ({place}), with a confidence of {confidence}."));
    }
    let (finding, meaning) = match report.outcome {
        Outcome::NonePassed => ("No rerun passed", "The task may be beyond this agent, or the judge may never pass."),
        Outcome::AllPassed => {
            ("Every rerun passed", "The failure may have been a rare one, or the judge may not see it.")
        }
        Outcome::NoDrop => ("Reruns pass as often from one request as from another", "The judge may be flaky."),
        Outcome::Unfinished => ("The reruns kept ending with no verdict", "Such a rerun is no evidence."),
        Outcome::Interrupted => ("The search was interrupted", ""),
        _ => ("The reruns ran out", ""),
    };
    Line::styled(WARN, finding).text(format!(", so no step is named. {meaning}").trim_end())
}

fn table(out: &mut Out, report: &Report) {
    let has_unfinished = report.end.unfinished > 0 || report.probes.iter().any(|probe| probe.tally.unfinished > 0);
    let columns = 3 + usize::from(has_unfinished);
    let row = |name: String, tally: Tally| -> Vec<Line> {
        let counts = [tally.passed, tally.failed, tally.unfinished].map(|count| count.to_string());
        [name].into_iter().chain(counts).take(columns).map(Line::from).collect()
    };
    let mut rows = vec![headings(["from request", "passed", "failed", "no verdict"].into_iter().take(columns))];
    rows.extend(report.probes.iter().map(|probe| row(probe.request.to_string(), probe.tally)));
    rows.extend((report.end.trials() > 0).then(|| row("the end".into(), report.end)));
    out.table(rows, &[0, 1, 2, 3]);
}

/// Why the latest rerun of its kind did not pass.
pub(super) fn reason(out: &mut Out, judgement: &Judgement) {
    let which = if judgement.verdict == Verdict::Failed { "that failed" } else { "with no verdict" };
    out.line(format!("In the last rerun {which}, {}", one_line(&judgement.reason)));
    judgement.output.iter().for_each(|line| out.fitted(Line::styled(DIM, "  │ ").text(line)));
}
