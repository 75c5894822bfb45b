//! `rollbook replay --live-tools`

use rollbook_replay::Error;
use rollbook_replay::live::{self, Options, Report};
use rollbook_report::text::objects::{call_title, place};
use rollbook_report::text::{BAD, GOOD, Line, WARN, count};
use rollbook_trace::{Seq, Trace, workspace};

use super::{Arguments, INTERRUPTED};
use crate::agent::block_on_until_signal;
use crate::failure::{Failure, Result};
use crate::view::Out;
use crate::view::divergence::{context, field, numbered, sides};
use crate::{App, Status, sessions};

/// How many skipped calls, and how many missing files, are named.
const MAX_NAMED: usize = 5;

pub(super) fn run(app: &mut App, trace: &Trace, arguments: &Arguments, until: Option<Seq>) -> Result<Status> {
    let mut options = Options::default();
    options.workspace = arguments.workspace.clone();
    options.hidden = std::env::home_dir().into_iter().chain([app.store.home().to_owned()]).collect();
    options.env = std::env::vars_os().collect();
    options.until = until;
    options.normalisers = arguments.ignoring.normalisers(app)?;
    // Dropping the replay on a signal removes the scratch copy.
    let report = block_on_until_signal(live::replay(trace, &options), INTERRUPTED)?.map_err(failure)?;
    if arguments.json {
        app.out.json(&report);
    } else {
        print(&mut app.out, trace, &report, &arguments.session, arguments.workspace.is_some());
    }
    Ok(report.ok.into())
}

fn failure(error: Error) -> Failure {
    let failure = Failure::new(&error);
    match error {
        Error::Trace(error) => error.into(),
        Error::Runtime(rollbook_runtime::Error::NoBubblewrap) => failure.hint(
            "allow user namespaces, or install bubblewrap. Plain `replay` needs no sandbox, since it runs nothing",
        ),
        Error::Runtime(error) => error.into(),
        Error::Workspace(workspace::Error::NotRecorded(_)) => {
            failure.hint("give a folder with the files that the session started from, as --workspace DIR")
        }
        Error::Workspace(workspace::Error::NotExported { .. }) => {
            failure.hint("give the starting files as --workspace DIR, or have the session exported --with-files")
        }
        Error::Workspace(error) => error.into(),
        Error::Edit { event, .. } => failure
            .hint(format!("later calls rest on it. `--until {}` runs those before it", event.0.saturating_sub(1))),
        _ => failure.hint("plain `replay` checks the rest of it"),
    }
}

fn print(out: &mut Out, trace: &Trace, report: &Report, session: &sessions::SessionArgument, has_folder: bool) {
    let same = format!("{} and {}", count(report.calls, "call"), count(report.files, "changed file"));
    if let Some(divergence) = &report.divergence {
        let call = trace.session().calls.values().find(|call| call.life.end == Some(divergence.event));
        let context = context([numbered("turn", divergence.turn), divergence.call_id.clone()]);
        let headline = format!("Live tools differ at {}", place(trace, divergence.event));
        out.line(Line::styled(BAD, headline).text(format!(" ({context})")));
        let title = call.map(|call| call_title(trace, call)).unwrap_or_default();
        out.fitted(field("call:", &title));
        sides(out, divergence);
        out.line(format!("Before it, {same} were as recorded."));
    } else {
        out.line(Line::styled(GOOD, "Live tools agree").text(format!(": {same} are as recorded.")));
    }
    if !report.files_complete {
        out.line("The recording does not say which files its commands changed, so those were not compared.");
    }
    let skipped = report.skipped.iter().map(|it| format!("{} ({}), since {}", it.call_id, it.name, it.reason));
    print_some(out, "Not run: ", skipped.collect());
    print_some(out, "Not in the copy as it was: ", report.missing.clone());
    if let Some(divergence) = &report.divergence {
        if !has_folder {
            out.line(
                "The copy has no .git, and no ignored or secret files but those that the session changed. \
                 --workspace DIR starts from a folder that has them.",
            );
        }
        out.line(format!("Next: {}", session.command("why", &divergence.event.to_string())));
    }
}

fn print_some(out: &mut Out, lead: &str, all: Vec<String>) {
    let more = (all.len() > MAX_NAMED).then(|| format!("{} more; --json lists them", all.len() - MAX_NAMED));
    all.into_iter().take(MAX_NAMED).chain(more).for_each(|it| out.line(Line::styled(WARN, lead).text(it)));
}
