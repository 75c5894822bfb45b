//! Reporting how a client's run against a session went.

use std::path::Path;

use rollbook_replay::Divergence;
use rollbook_replay::http::ServeReport;
use rollbook_report::text::{BAD, Line, WARN, count};
use rollbook_trace::{Output, OutputFormat, OutputGuard};

use crate::failure::{Failure, Result};
use crate::sessions;
use crate::view::Out;
use crate::view::divergence::{cause_and_sides, context, numbered};

/// How many differences of a loose run are shown. The report's file has them all.
const MAX_DIFFERENCES: usize = 5;

/// The file that `--report` names, if any.
pub(super) struct ReportFile(Option<Output>);

impl ReportFile {
    /// Call this before the run, so that a bad path fails early and an older report cannot be mistaken for this run's.
    pub(super) fn check(path: Option<&Path>, guard: &OutputGuard) -> Result<Self> {
        let output = path.map(|path| guard.check(path, OutputFormat::Report)).transpose()?;
        output.iter().try_for_each(Output::remove_earlier)?;
        Ok(Self(output))
    }

    pub(super) fn write(self, report: &impl serde::Serialize) -> Result<()> {
        let Some(output) = self.0 else { return Ok(()) };
        // A divergence quotes both requests, and a report is uploaded from CI.
        let json = rollbook_report::text::masked(serde_json::to_string(report).map_err(Failure::new)?);
        output.write_bytes(format!("{json}\n").as_bytes())?;
        Ok(())
    }
}

pub(in crate::command) fn place(divergence: &Divergence) -> String {
    let Divergence { request, turn, call_id, line, event, .. } = divergence;
    let position = line.map(|line| format!("line {line}")).or((event.0 > 0).then(|| format!("event {event}")));
    let mut all = [numbered("request", *request), numbered("turn", *turn), call_id.clone(), position].into_iter();
    let first = all.find_map(|part| part).unwrap_or_default();
    let rest = context(all);
    if rest.is_empty() { first } else { format!("{first} ({rest})") }
}

pub(in crate::command) fn divergence(out: &mut Out, divergence: &Divergence) {
    out.line(Line::styled(BAD, "The client diverged").text(format!(" at {}", place(divergence))));
    cause_and_sides(out, divergence);
}

/// Prints the report. `divergence_printed` says that its divergence was already printed when it happened.
pub(super) fn print(
    out: &mut Out,
    report: &ServeReport,
    session: Option<&sessions::SessionArgument>,
    divergence_printed: bool,
) {
    for difference in report.differences.iter().take(MAX_DIFFERENCES) {
        out.line(Line::styled(WARN, "The client differed").text(format!(" at {}", place(difference))));
        cause_and_sides(out, difference);
    }
    if let Some(found) = report.divergence.as_ref().filter(|_| !divergence_printed) {
        divergence(out, found);
    }
    if !report.unknown_routes.is_empty() {
        out.line(format!("Not recorded, and answered with 404: {}", report.unknown_routes.join(", ")));
    }
    if !report.unrecorded_side_requests.is_empty() {
        let purposes: Vec<_> = report.unrecorded_side_requests.iter().map(|purpose| purpose.as_str()).collect();
        out.line(format!("Side requests that were not recorded got a harmless answer: {}", purposes.join(", ")));
    }
    let verdict = match report.differences.len() {
        0 if report.ok && session.is_some() => ", and each matched".into(),
        0 => String::new(),
        differences => format!(", with {}", count(differences, "difference")),
    };
    let noun = if session.is_some() { "recorded request" } else { "scripted response" };
    out.line(format!("Served {} of {}{verdict}.", report.requests, count(report.recorded, noun)));
    // Side requests have numbers too, and are not among those that are counted.
    let is_recorded = |divergence: &Divergence, number| divergence.turn.is_some() || number <= report.recorded;
    let request = report.divergence.as_ref().and_then(|it| it.request.filter(|number| is_recorded(it, *number)));
    if let Some((session, number)) = session.zip(request) {
        out.line(format!("Next: {}", session.command("context", &format!("--request {number}"))));
    }
}
