//! `rollbook check`

use rollbook_trace::{Finding, Report, Severity, Standing};

use crate::failure::Result;
use crate::view::{BAD, BOLD, DIM, GOOD, Line, Out, WARN, count, one_line};
use crate::{App, Status, sessions};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Ids, bundles, or other agents' files and folders
    #[arg(value_name = "SESSION", required = true)]
    sessions: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let (mut report, mut checked) = (<Report>::default(), 0_u64);
    sessions::each(app, &arguments.sessions, |_, trace| {
        report.merge(rollbook_trace::check(&trace));
        checked += 1;
        Ok(())
    })?;
    if arguments.json {
        app.out.json(&report);
        return Ok(report.ok.into());
    }
    let out = &mut app.out;
    report.findings.sort_by_key(|finding| (std::cmp::Reverse(finding.severity), finding.rule));
    report.findings.iter().for_each(|finding| print(out, finding));
    let tally = |severity| {
        count(report.findings.iter().filter(|finding| finding.severity == severity).count(), Severity::as_str(severity))
    };
    let verdict = format!("{}, {}", tally(Severity::Error), tally(Severity::Warning));
    out.line(
        Line::styled(if report.ok { GOOD } else { BAD }, verdict).text(format!(" in {}", count(checked, "session"))),
    );
    for standing in [Standing::Violated, Standing::Held, Standing::NotExercised, Standing::NotRecorded] {
        let rules: Vec<_> =
            report.rules.iter().filter(|(_, found)| **found == standing).map(|(rule, _)| rule.as_str()).collect();
        for (at, some) in rules.chunks(4).enumerate() {
            let name = if at == 0 { standing.as_str().replace('-', " ") } else { String::new() };
            out.line(Line::styled(DIM, format!("  {name:<15}{}", some.join(", "))));
        }
    }
    Ok(report.ok.into())
}

fn print(out: &mut Out, finding: &Finding) {
    let Finding { rule, severity, file, line, event, offset, message, advice, .. } = finding;
    let place = match (line, offset, event) {
        (Some(line), ..) => format!(":{line}"),
        (_, Some(offset), _) => format!(", byte {offset}"),
        (_, _, Some(event)) => format!(", event {event}"),
        _ => String::new(),
    };
    out.line(
        Line::styled(if *severity == Severity::Error { BAD } else { WARN }, severity.as_str())
            .with(BOLD, format!("[{rule}]"))
            .text(format!(": {}", one_line(message))),
    );
    out.line(Line::styled(DIM, "  at ").text(format!("{}{place}", file.display())));
    out.line(Line::styled(DIM, format!("  {advice}")));
    out.blank();
}
