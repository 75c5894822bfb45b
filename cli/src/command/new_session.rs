//! What `repair` and `handoff` share: writing the new session, and saying what it is.

use rollbook_report::text::objects::finding_place;
use rollbook_report::text::{BAD, BOLD, DIM, Line, count, one_line};
use rollbook_trace::resume::{Attempt, Change, Destination, Homes};
use serde_json::json;

use crate::failure::Result;
use crate::view::{Out, quoted};
use crate::{App, Status};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// List the changes, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    pub(super) json: bool,
}

/// Writes the session of `attempt`, if it has one, and prints the outcome.
pub(super) fn conclude(app: &mut App, attempt: &Attempt, homes: &Homes, options: &Options) -> Result<Status> {
    let session = attempt.session.as_ref().filter(|_| !options.dry_run);
    session.map(|session| session.write()).transpose()?;
    let destination = session.map(|session| &session.destination);
    if options.json {
        app.out.json(&json!({
            "session": destination.map(|it| &it.id),
            "path": destination.map(|it| it.path.display().to_string()),
            "folder": destination.map(|it| it.project.display().to_string()),
            "resume": destination.map(|it| &it.command),
            "changes": attempt.changes,
            "unmended": attempt.unmended,
        }));
    } else {
        print(&mut app.out, attempt, destination, homes);
    }
    Ok(attempt.unmended.is_empty().into())
}

fn print(out: &mut Out, attempt: &Attempt, destination: Option<&Destination>, homes: &Homes) {
    print_changes(out, &attempt.changes);
    for finding in &attempt.unmended {
        let label = Line::styled(BAD, "cannot mend").with(BOLD, format!("[{}]", finding.rule));
        out.line(label.reason(Some(one_line(&finding.message))));
        out.line(Line::styled(DIM, "  at ").text(finding_place(finding)));
    }
    let Some(Destination { path, project, command, .. }) = destination else {
        if attempt.session.is_some() {
            out.line(format!("A real run makes {}. Nothing was written.", count(attempt.changes.len(), "change")));
        } else if !attempt.unmended.is_empty() {
            out.line("Nothing was written.");
        }
        return;
    };
    out.line(Line::styled(BOLD, format!("Wrote {}", path.display())));
    let command = command.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ");
    let enter = (*project != homes.cwd).then(|| format!("cd {} && ", quoted(&project.to_string_lossy())));
    out.line(format!("Go on with: {}{command}", enter.unwrap_or_default()));
}

fn print_changes(out: &mut Out, changes: &[Change]) {
    for of_file in changes.chunk_by(|one, next| one.file == next.file) {
        of_file[0].file.iter().for_each(|file| out.line(file.as_str()));
        for Change { rule, line, action, .. } in of_file {
            let place = line.map(|line| format!("line {line}: ")).unwrap_or_default();
            let rule = rule.map(|rule| format!(" [{rule}]")).unwrap_or_default();
            out.line(Line::from(format!("  {place}{}", one_line(action))).with(DIM, rule));
        }
    }
}
