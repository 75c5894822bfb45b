//! `rollbook replay SESSION -- COMMAND`

use std::ffi::OsString;

use rollbook_replay::Cause;
use rollbook_replay::diff::Normalisers;
use rollbook_replay::http::{ServeReport, Server};
use rollbook_report::text::{DIM, Line};
use rollbook_trace::Trace;

use super::MatchOptions;
use super::extend::ExtendOptions;
use super::report::{self, ReportFile};
use crate::command::client::network::{Network, NetworkReport};
use crate::command::client::vendors::VENDORS;
use crate::command::client::{self, keys};
use crate::failure::Result;
use crate::{App, Status, sessions};

#[derive(clap::Args)]
#[command(next_help_heading = "With a command")]
#[command(mut_arg("loose", |it| it.requires("command")), mut_arg("report", |it| it.requires("command")))]
#[command(mut_arg("extend", |it| it.requires("command")), mut_arg("faults", |it| it.requires("command")))]
pub(in crate::command) struct ClientOptions {
    #[command(flatten)]
    matching: MatchOptions,
    /// Leave the command its network and its real keys. By default it reaches only Rollbook and its own servers
    #[arg(long, requires = "command")]
    allow_network: bool,
    /// A real client to serve the session to. The model's answers are recorded ones; the client's own tools really run
    #[arg(last = true, value_name = "COMMAND", conflicts_with_all = ["until", "overrides", "latest", "live_tools"])]
    command: Vec<OsString>,
    #[command(flatten)]
    extending: ExtendOptions,
}

#[derive(serde::Serialize)]
struct Report {
    #[serde(flatten)]
    served: ServeReport,
    #[serde(flatten)]
    network: NetworkReport,
}

impl ClientOptions {
    pub(in crate::command) fn has_command(&self) -> bool {
        !self.command.is_empty()
    }

    pub(in crate::command) fn run(
        &self,
        app: &mut App,
        session: &sessions::SessionArgument,
        trace: Trace,
        normalisers: Normalisers,
        json: bool,
    ) -> Result<Status> {
        let file = ReportFile::check(self.matching.report.as_deref(), &app.output_guard().session(&trace))?;
        if self.extending.extend {
            return self.extending.drive(app, trace, self.matching.with(normalisers), &self.command, file, json);
        }
        let (succeeded, report) = crate::agent::block_on(async {
            let (network, listener) = Network::create(self.allow_network).await?;
            let mut launch = client::launch(&self.command, &listener.origin());
            client::redirect_sdks(&mut launch, &VENDORS);
            keys::add_missing(&mut launch);
            if !self.allow_network {
                keys::replace_real(&mut launch);
            }
            let _settings = client::redirect_agent(&mut launch, trace.session())?;
            let server = self.matching.with_faults(Server::session(trace, self.matching.with(normalisers))?);
            network.warning().iter().for_each(|warning| sessions::warn(app, warning));
            let (mut command, network_report) = network.command(launch);
            if json {
                command.stdout(std::io::stderr());
            }
            tokio::spawn(server.run(listener));
            let reach = if self.allow_network { "with the network" } else { "offline" };
            app.err.line(format!(
                "The model's answers come from the recording. The client's own tools really run, {reach}."
            ));
            let succeeded = client::run(app, &mut command).await?;
            Ok((succeeded, Report { served: server.report(), network: network_report() }))
        })?;
        if !report.network.refused.is_empty() {
            sessions::warn(app, &format!("the command was refused these hosts: {}", report.network.refused.join(", ")));
        }
        let holds = succeeded && report.served.ok;
        if json {
            app.out.json(&report);
            app.out.flush();
        } else {
            report::print(&mut app.err, &report.served, Some(session), false);
            self.suggest(app, &report.served, holds);
        }
        file.write(&report)?;
        Ok(holds.into())
    }

    /// Names the causes of a failure that the report cannot show.
    fn suggest(&self, app: &mut App, report: &ServeReport, holds: bool) {
        let hint = |text: &str| Line::styled(DIM, "hint: ").text(text);
        if report.requests == 0 && report.divergence.as_ref().is_some_and(|it| it.cause == Cause::Outcome) {
            app.err.line(hint("if the client's own settings name its provider, have them name $ROLLBOOK_BASE_URL"));
        }
        if !holds && !self.allow_network {
            app.err.line(hint("if its tools need the network, a server on this machine or a key, add --allow-network"));
        }
    }
}
