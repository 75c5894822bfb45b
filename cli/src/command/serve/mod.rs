//! `rollbook serve`, and what it shares with `record` and `replay -- COMMAND`.

pub(super) mod drive;
pub(super) mod report;

use std::io::ErrorKind;
use std::path::PathBuf;

use rollbook_replay::diff::Normalisers;
use rollbook_replay::http::{Error, Listener, Matching, Server};
use rollbook_report::text::{Line, count};

use self::report::ReportFile;
use super::client::vendors::{ANTHROPIC, OPENAI, VendorSetup};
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
    #[arg(long, value_name = "FILE", conflicts_with_all = ["name", "choice", "loose", "IgnoreOptions"])]
    script: Option<PathBuf>,
    #[command(flatten)]
    listening: Listening,
    #[command(flatten)]
    matching: MatchOptions,
    #[command(flatten)]
    ignoring: super::diff::IgnoreOptions,
}

#[derive(clap::Args)]
pub(super) struct Listening {
    /// Where to listen: HOST:PORT, or a port on loopback. Port 0 is any free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: String,
    /// Also take requests that call this machine by this name
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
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
}

impl MatchOptions {
    fn with(&self, normalisers: Normalisers) -> Matching {
        let mut matching = Matching::default();
        matching.normalisers = normalisers;
        matching.loose = self.loose;
        matching
    }
}

impl Listening {
    pub(super) async fn bind(&self, app: &mut App) -> Result<Listener> {
        let listener = Listener::bind(&self.listen).await?;
        if !listener.is_loopback() {
            sessions::warn(app, &format!("whoever can reach {} can use this server: it asks for no key", self.listen));
        }
        Ok(self.allow_host.iter().fold(listener, |listener, name| listener.allow_host(name)))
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
            Server::session(trace, arguments.matching.with(arguments.ignoring.normalisers(app)?))?
        }
        (None, None) => return Err(Failure::new("there is nothing to serve").hint("give a session, or --script FILE")),
    };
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

/// Says that `listener` is ready. The base URL is all that goes to stdout, for a script to read.
pub(super) fn announce(app: &mut App, listener: &Listener, doing: &str, vendors: &[&VendorSetup]) {
    let origin = listener.origin();
    app.err.line(format!("{doing} until Ctrl-C. Point the client at it with one of:"));
    for setup in vendors {
        app.err.line(Line::from(format!("  {}={}", setup.url_variables[0], setup.base_url(&origin))));
    }
    app.out.line(format!("{origin}/v1"));
    app.out.flush();
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let failure = Self::new(&error);
        match error {
            Error::Trace(error) => error.into(),
            Error::Listen { cause, .. } if cause.kind() == ErrorKind::AddrInUse => {
                failure.hint("stop the program that has this port, or give --listen another; port 0 is any free one")
            }
            Error::Listen { .. } => failure.hint("give --listen an address of this machine, such as 127.0.0.1:8399"),
            Error::Upstream { .. } => failure.hint("give --upstream a base URL, such as https://api.openai.com/v1"),
            _ => failure,
        }
    }
}
