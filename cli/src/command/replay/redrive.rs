//! `rollbook replay --redrive`

use std::path::PathBuf;
use std::time::Duration;

use rollbook_replay::Cause;
use rollbook_replay::redrive::{self, AgentReport, Error, Options, Report};
use rollbook_report::text::{BAD, DIM, GOOD, Line, WARN, count};
use rollbook_trace::Trace;

use super::{Arguments, INTERRUPTED};
use crate::agent::block_on_until_signal;
use crate::command::serve::report::place;
use crate::failure::{Failure, Result};
use crate::sessions::SessionArgument;
use crate::view::Out;
use crate::view::divergence::cause_and_sides;
use crate::{App, Status};

/// How many of the things that were not compared are named.
const MAX_NAMED: usize = 8;

#[derive(clap::Args)]
#[command(next_help_heading = "With --redrive")]
pub(super) struct AgentOptions {
    /// Let the agent read this file or folder although it is in a hidden home, such as a toolchain
    #[arg(long, value_name = "PATH", requires = "redrive")]
    allow_read: Vec<PathBuf>,
    /// How long the agent may be silent, beyond what its calls took in the session, before it counts as hung
    #[arg(long, value_name = "SECONDS", requires = "redrive", default_value_t = 60)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

pub(super) fn run(app: &mut App, trace: Trace, arguments: &Arguments) -> Result<Status> {
    let mut options = Options::new(arguments.workspace.clone().unwrap_or_else(|| ".".into()));
    options.home = std::env::home_dir();
    options.hidden = vec![app.store.home().to_owned()];
    options.readable.clone_from(&arguments.agent.allow_read);
    options.env = std::env::vars_os().collect();
    options.timeout = Duration::from_secs(arguments.agent.timeout.into());
    options.normalisers = arguments.ignoring.normalisers(app)?;
    // Dropping the replay on a signal ends the agent and removes the scratch copy.
    let report = block_on_until_signal(redrive::replay(trace, &options), INTERRUPTED)?;
    let report = report.map_err(|error| failure(error, &arguments.session))?;
    if arguments.json {
        app.out.json(&report);
    } else {
        print(&mut app.out, &report, &arguments.session);
    }
    Ok(report.ok.into())
}

fn failure(error: Error, session: &SessionArgument) -> Failure {
    let failure = Failure::new(&error);
    let replay = |rest| session.command("replay", rest);
    let by_hand = format!("to serve its answers to a command of your own, run {}", replay("-- COMMAND"));
    match error {
        Error::Trace(error) => error.into(),
        Error::Http(error) => error.into(),
        Error::Runtime(rollbook_runtime::Error::NoBubblewrap) => failure.hint(format!(
            "allow user namespaces, or install bubblewrap. Plain {} runs nothing, and needs neither",
            replay("")
        )),
        Error::Runtime(error) => error.into(),
        Error::OwnSession => failure.hint(format!(
            "{} makes its decisions again, and {} runs its commands again",
            replay(""),
            replay("--live-tools")
        )),
        Error::MissingSubAgents => {
            failure.hint("name the folder that holds the session's file and those of its sub-agents")
        }
        Error::NotInstalled { package, version, .. } => {
            let version = version.map(|version| format!("@{version}")).unwrap_or_default();
            failure.hint(format!("install it with `npm install -g {package}{version}`"))
        }
        Error::HomeAsWorkspace { .. } => {
            failure.hint("run this in the project's folder, or name that with --workspace DIR")
        }
        Error::Path { .. } => failure.hint("check the paths given to --workspace and --allow-read"),
        _ => failure.hint(by_hand),
    }
}

fn versions(AgentReport { title, program, recorded_version, version, .. }: &AgentReport) -> String {
    let [recorded, ran] = [recorded_version, version].map(|it| it.as_deref().unwrap_or("(version not known)"));
    format!("Recorded by {title} {recorded}, and run again by {title} {ran} from {program}.")
}

fn print(out: &mut Out, report: &Report, session: &SessionArgument) {
    let title = report.agent.title;
    if let Some(divergence) = &report.divergence {
        out.line(Line::styled(BAD, format!("{title} diverged")).text(format!(" at {}", place(divergence))));
        cause_and_sides(out, divergence);
        print_last_output(out, report.last_output.as_deref());
        out.line(format!("Before it, {} of {} matched.", report.requests, count(report.recorded, "request")));
    } else {
        let same = format!("{} in {}", count(report.requests, "request"), count(report.turns, "turn"));
        out.line(
            Line::styled(GOOD, format!("{title} did the same")).text(format!(": {same}, with the recorded results.")),
        );
    }
    out.line(versions(&report.agent));
    if !report.side_requests.is_empty() {
        let kinds: Vec<_> = report.side_requests.iter().map(|(kind, times)| format!("{kind} ({times})")).collect();
        out.line(format!("Side requests that got a harmless answer: {}", kinds.join(", ")));
    }
    if !report.unknown_routes.is_empty() {
        out.line(format!("Not recorded, and answered with 404: {}", report.unknown_routes.join(", ")));
    }
    let more = report.not_compared.len().checked_sub(MAX_NAMED).filter(|more| *more > 0);
    let named = report.not_compared.iter().take(MAX_NAMED).cloned();
    for phrase in named.chain(more.map(|more| format!("{more} more; --json lists them"))) {
        out.line(Line::styled(WARN, "Not compared: ").text(phrase));
    }
    suggest(out, report, session);
}

fn print_last_output(out: &mut Out, output: Option<&str>) {
    match output {
        Some("") => out.line("It printed nothing."),
        Some(output) => {
            out.line("Its last output:");
            output.lines().for_each(|line| out.line(format!("  {line}")));
        }
        None => {}
    }
}

fn suggest(out: &mut Out, report: &Report, session: &SessionArgument) {
    let Some(divergence) = &report.divergence else { return };
    let hint = match divergence.cause {
        Cause::ToolOutput | Cause::Instructions => Some(
            "the folder must be as it was before the session; --workspace DIR copies another. Your home is hidden, and \
             --allow-read PATH shows a part of it",
        ),
        Cause::Outcome if report.requests == 0 => {
            Some("your home is hidden but for the agent's installation; if it needs more there, add --allow-read PATH")
        }
        _ => None,
    };
    hint.into_iter().for_each(|hint| out.line(Line::styled(DIM, "hint: ").text(hint)));
    if let Some(request) = divergence.request {
        out.line(format!("Next: {}", session.command("context", &format!("--request {request}"))));
    }
}
