//! `rollbook serve`, and what it shares with `replay -- COMMAND`.

pub(super) mod drive;
pub(super) mod extend;
pub(super) mod report;

use std::path::PathBuf;

use rollbook_replay::diff::Normalisers;
use rollbook_replay::http::{Fault, Matching, Server};
use rollbook_report::text::count;

use self::extend::ExtendOptions;
use self::report::ReportFile;
use super::client::vendors::{ANTHROPIC, OPENAI};
use super::listening::{Listening, announce};
use crate::failure::{Failure, Result};
use crate::signals::Signals;
use crate::{App, Status, sessions};

#[derive(clap::Args)]
#[command(override_usage = "rollbook serve [OPTIONS] <SESSION>\n       rollbook serve [OPTIONS] --script <FILE>")]
#[command(mut_arg("name", |name| name.required(false).required_unless_present("script")))]
pub(crate) struct Arguments {
    #[command(flatten)]
    session: Option<sessions::SessionArgument>,
    /// Serve the replies in this script, and no session
    #[arg(long, value_name = "FILE", conflicts_with_all = ["name", "choice", "agents", "loose", "IgnoreOptions", "extend"])]
    script: Option<PathBuf>,
    #[command(flatten)]
    listening: Listening,
    #[command(flatten)]
    matching: MatchOptions,
    #[command(flatten)]
    ignoring: super::diff::IgnoreOptions,
    #[command(flatten)]
    extending: ExtendOptions,
}

/// How a client's requests are compared with a session's.
#[derive(clap::Args)]
pub(super) struct MatchOptions {
    /// Answer the client in the recorded order whatever it asks, and only report the differences
    #[arg(long)]
    loose: bool,
    /// At the end, write how the client's run went to this file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Give the Nth request to a model an HTTP status such as 429, a `cut` stream or a `stall`, and not its answer
    #[arg(long = "fault", value_name = "N=FAULT", value_parser = parse_fault, conflicts_with = "extend")]
    faults: Vec<(u32, Fault)>,
}

fn parse_fault(text: &str) -> Result<(u32, Fault), String> {
    let parts =
        text.split_once('=').and_then(|(number, fault)| Some((number.parse().ok().filter(|it| *it > 0)?, fault)));
    let (number, fault) = parts.ok_or("give a request's number, from 1, and its fault, as in 2=429")?;
    Ok((number, fault.parse()?))
}

impl MatchOptions {
    fn with_faults(&self, server: Server) -> Server {
        server.with_faults(self.faults.iter().copied().collect())
    }

    fn with(&self, normalisers: Normalisers) -> Matching {
        let mut matching = Matching::default();
        matching.normalisers = normalisers;
        matching.loose = self.loose;
        matching
    }
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let guard = app.output_guard().inputs(&arguments.script);
    let guard = guard.inputs(arguments.session.as_ref().map(sessions::SessionArgument::name));
    let file = ReportFile::check(arguments.matching.report.as_deref(), &guard)?;
    let server = match (&arguments.script, &arguments.session) {
        (Some(path), _) => Server::script(crate::agent::read_script(path)?),
        (None, Some(session)) => {
            let trace = session.read(app)?;
            sessions::warn_of_flaws(app, &trace);
            let matching = arguments.matching.with(arguments.ignoring.normalisers(app)?);
            if arguments.extending.extend {
                return arguments.extending.serve(app, trace, matching, &arguments.listening, file);
            }
            Server::session(trace, matching)?
        }
        (None, None) => return Err(Failure::new("there is nothing to serve").hint("give a session, or --script FILE")),
    };
    let server = arguments.matching.with_faults(server);
    let divergence_printed = crate::agent::block_on(async {
        let mut signals = Signals::listen()?;
        let listener = arguments.listening.bind(app).await?;
        let what = count(server.report().recorded, if arguments.script.is_some() { "response" } else { "request" });
        announce(app, &listener, &format!("Serving {what}"), &[&OPENAI, &ANTHROPIC]);
        tokio::spawn(server.run(listener));
        let divergence = tokio::select! {
            _ = signals.next() => return Ok::<_, Failure>(false),
            divergence = server.diverged() => divergence,
        };
        report::divergence(&mut app.err, &divergence);
        signals.next().await;
        Ok(true)
    })?;
    let report = server.report();
    report::print(&mut app.err, &report, arguments.session.as_ref(), divergence_printed);
    file.write(&report)?;
    Ok(report.ok.into())
}
