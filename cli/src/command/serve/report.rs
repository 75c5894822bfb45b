//! Telling how a client's run against a session went.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use rollbook_replay::Divergence;
use rollbook_replay::http::ServeReport;

use crate::failure::{Failure, Result};
use crate::sessions;
use crate::view::divergence::cause_and_sides;
use crate::view::{BAD, Line, Out, WARN, count};

/// How many differences of a loose run are shown. The report's file has them all.
const MOST_DIFFERENCES: usize = 5;

/// It is opened before the run, so that a bad path costs no run and no older report passes for this one.
pub(super) struct ReportFile(Option<(File, PathBuf)>);

impl ReportFile {
    pub(super) fn open(path: Option<&Path>) -> Result<Self> {
        // As in `serve --report *.rollbook`, where the shell supplies a session.
        if let Some(path) = path.filter(|path| path.is_file() && rollbook_trace::Source::one(path).is_ok()) {
            return Err(Failure::new(format!(
                "{} holds a session, so it is not replaced by the report",
                path.display()
            ))
            .hint("give --report a name of its own, such as report.json"));
        }
        let open = |path: &Path| File::create(path).map_err(|cause| Failure::io("write", path, &cause));
        Ok(Self(path.map(open).transpose()?.zip(path.map(Into::into))))
    }

    pub(super) fn write(self, report: &ServeReport) -> Result<()> {
        let Some((mut file, path)) = self.0 else { return Ok(()) };
        let json = serde_json::to_string(report).map_err(Failure::new)?;
        writeln!(file, "{json}").map_err(|cause| Failure::io("write", &path, &cause))
    }
}

fn place(divergence: &Divergence) -> String {
    let Divergence { request, turn, call_id, line, event, .. } = divergence;
    let position = line.map(|line| format!("line {line}")).or((event.0 > 0).then(|| format!("event {event}")));
    let mut all =
        [request.map(|it| format!("request {it}")), turn.map(|it| format!("turn {it}")), call_id.clone(), position]
            .into_iter()
            .flatten();
    match (all.next().unwrap_or_default(), all.collect::<Vec<_>>().join(", ")) {
        (first, rest) if rest.is_empty() => first,
        (first, rest) => format!("{first} ({rest})"),
    }
}

pub(super) fn divergence(out: &mut Out, divergence: &Divergence) {
    out.line(Line::styled(BAD, "The client diverged").text(format!(" at {}", place(divergence))));
    cause_and_sides(out, divergence);
}

/// `told` says that its divergence was printed when it happened.
pub(super) fn print(out: &mut Out, report: &ServeReport, session: Option<&sessions::One>, told: bool) {
    for difference in report.differences.iter().take(MOST_DIFFERENCES) {
        out.line(Line::styled(WARN, "The client differed").text(format!(" at {}", place(difference))));
        cause_and_sides(out, difference);
    }
    report.divergence.iter().filter(|_| !told).for_each(|it| divergence(out, it));
    if !report.unknown_routes.is_empty() {
        out.line(format!("Not recorded, and answered with 404: {}", report.unknown_routes.join(", ")));
    }
    let verdict = match report.differences.len() {
        0 if report.ok && session.is_some() => ", and each matched".into(),
        0 => String::new(),
        differences => format!(", with {}", count(differences, "difference")),
    };
    let noun = if session.is_some() { "recorded request" } else { "scripted response" };
    out.line(format!("Served {} of {}{verdict}.", report.requests, count(report.recorded, noun)));
    let request = report.divergence.as_ref().and_then(|it| it.request).filter(|number| *number <= report.recorded);
    if let Some((session, number)) = session.zip(request) {
        out.line(format!("Next: {}", session.command("context", &format!("--request {number}"))));
    }
}
