//! `--extend` of `serve` and of `replay -- COMMAND`: playing a session while the client matches, and then going live.

use std::ffi::OsString;
use std::path::PathBuf;

use rollbook_replay::http::{GoLive, Listener, LiveFrom, Matching, Proxy, Recorded, ServeReport, Server};
use rollbook_report::text::{Line, WARN, count};
use rollbook_trace::Trace;

use super::report::{self, ReportFile};
use crate::agent::block_on;
use crate::command::client;
use crate::command::listening::{Listening, announce};
use crate::command::record::agent::{self, Plan};
use crate::command::record::saving::Saving;
use crate::command::record::warn_of_refusals;
use crate::failure::Result;
use crate::sharing::Redaction;
use crate::signals::Signals;
use crate::view::divergence::cause_and_sides;
use crate::view::invocation;
use crate::{App, Status, sessions};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Going live")]
#[command(mut_arg("keep_secrets", |it| it.requires("extend")), mut_arg("redact", |it| it.requires("extend")))]
#[command(mut_arg("patterns", |it| it.requires("extend")), mut_arg("pattern_files", |it| it.requires("extend")))]
pub(in crate::command) struct ExtendOptions {
    /// At the first request that was not recorded, go on with the real provider, and record the whole run anew
    #[arg(long, conflicts_with = "loose")]
    pub(super) extend: bool,
    /// The provider's base URL, as for `record`. By default, the one that the client would use
    #[arg(long, value_name = "URL", requires = "extend")]
    upstream: Vec<String>,
    /// Also write the new recording to this file, as `record -o` does. It may be the SESSION's own
    #[arg(short, long, value_name = "FILE", requires = "extend")]
    output: Option<PathBuf>,
    #[command(flatten)]
    redaction: Redaction,
}

#[derive(serde::Serialize)]
struct Report {
    #[serde(flatten)]
    served: ServeReport,
    /// The id of the new recording, if any request came.
    new_session: Option<String>,
    /// Whether the file that `-o` names now has this run.
    written: bool,
}

/// The client of a server that goes live.
pub(in crate::command) struct Client<'a> {
    /// Its command line, which is empty if the user starts it.
    pub(in crate::command) words: &'a [OsString],
    /// The values of `--upstream`.
    pub(in crate::command) upstream: &'a [String],
}

/// A server that goes live, with all that must last as long as its client runs.
pub(in crate::command) struct LiveServer {
    pub(in crate::command) server: Server,
    pub(in crate::command) plan: Plan,
    pub(in crate::command) command: tokio::process::Command,
    pub(in crate::command) proxy: Proxy,
}

impl LiveServer {
    /// Finds the upstreams as `record` does, and points the client's command at `listener`.
    pub(in crate::command) fn new(
        app: &App,
        client: &Client<'_>,
        listener: &Listener,
        (trace, matching): (Trace, Matching),
        go_live: GoLive,
    ) -> Result<Self> {
        let mut launch = client::launch(client.words, &listener.origin());
        let plan = agent::plan(client.upstream, &mut launch)?;
        let proxy = Proxy::with_upstreams(plan.choice.upstreams.clone(), &app.store)?;
        let server = Server::going_live(trace, matching, go_live, &proxy)?;
        Ok(Self { server, plan, command: client::command(&launch), proxy })
    }

    /// Ends the new session.
    pub(in crate::command) async fn finish(self) -> Result<(ServeReport, Recorded)> {
        let recorded = self.proxy.finish().await?;
        Ok((self.server.report(), recorded))
    }
}

impl ExtendOptions {
    /// `serve SESSION --extend`
    pub(super) fn serve(
        &self,
        app: &mut App,
        trace: Trace,
        matching: Matching,
        listening: &Listening,
        file: ReportFile,
    ) -> Result<Status> {
        let saving = Saving::check(app, self.output.as_deref(), &self.redaction)?;
        let ended = block_on(async {
            let mut signals = Signals::listen()?;
            let listener = listening.bind(app).await?;
            let live = self.server(app, &[], &listener, (trace, matching))?;
            announce(app, &listener, &doing(&live), &live.plan.choice.redirected);
            tokio::spawn(live.server.run(listener));
            signals.next().await;
            live.finish().await
        })?;
        let report = self.conclude(app, &saving, ended, true)?;
        file.write(&report)?;
        Ok(report.served.ok.into())
    }

    /// `replay SESSION --extend -- COMMAND`
    pub(super) fn drive(
        &self,
        app: &mut App,
        trace: Trace,
        matching: Matching,
        words: &[OsString],
        file: ReportFile,
        json: bool,
    ) -> Result<Status> {
        let saving = Saving::check(app, self.output.as_deref(), &self.redaction)?;
        let (ran, ended) = block_on(async {
            let listener = Listener::bind("127.0.0.1:0").await?;
            let mut live = self.server(app, words, &listener, (trace, matching))?;
            app.err.line(format!("{}.", doing(&live)));
            if json {
                live.command.stdout(std::io::stderr());
            }
            tokio::spawn(live.server.run(listener));
            let ran = client::run(app, &mut live.command).await.inspect(|ran| live.proxy.note_client_stop(*ran));
            Ok((ran, live.finish().await?))
        })?;
        let report = self.conclude(app, &saving, ended, ran?)?;
        if json {
            app.out.json(&report);
        }
        file.write(&report)?;
        Ok(report.served.ok.into())
    }

    fn server(
        &self,
        app: &mut App,
        words: &[OsString],
        listener: &Listener,
        played: (Trace, Matching),
    ) -> Result<LiveServer> {
        let client = Client { words, upstream: &self.upstream };
        let live = LiveServer::new(app, &client, listener, played, GoLive::new(LiveFrom::Departure))?;
        live.plan.warnings.iter().for_each(|warning| sessions::warn(app, warning));
        Ok(live)
    }

    /// Says how the run went, and saves it. The report is `ok` if the new recording can take the place of the old.
    fn conclude(
        &self,
        app: &mut App,
        saving: &Saving<'_>,
        (mut served, recorded): (ServeReport, Recorded),
        client_succeeded: bool,
    ) -> Result<Report> {
        warn_of_refusals(app, &recorded);
        let Some(id) = recorded.session else {
            sessions::warn(app, "no request arrived, so there is no new session");
            served.ok = false;
            return Ok(Report { served, new_session: None, written: false });
        };
        let live = served.live.clone().unwrap_or_default();
        if let Some(departure) = &live.departure {
            let place = report::place(departure);
            app.err.line(Line::styled(WARN, "The client left the recording").text(format!(" at {place}")));
            cause_and_sides(&mut app.err, departure);
        }
        let short = app.short_id(&id)?;
        app.err.line(format!("{}. The whole run is session {short}.", served_and_live(&served)));
        let is_answered = live.requests == 0 || provider_answered(app, &id, live.requests)?;
        served.ok = client_succeeded && recorded.refused.is_empty() && is_answered;
        let written = saving.save(app, &id, served.ok)? && self.output.is_some();
        app.err.line(format!("Next: {} show {short}", invocation()));
        Ok(Report { served, new_session: Some(id), written })
    }
}

fn doing(live: &LiveServer) -> String {
    let recorded = count(live.server.report().recorded, "request");
    format!("Serving {recorded} while the client matches, and then recording {}", live.plan.destinations)
}

/// `Served 2 of 4 recorded requests, and passed 3 on to http://…`
pub(in crate::command) fn served_and_live(report: &ServeReport) -> String {
    let live = report.live.clone().unwrap_or_default();
    let passed = match live.requests {
        0 => "none on to a model".into(),
        requests => format!("{requests} on to {}", Vec::from_iter(live.upstreams).join(" and ")),
    };
    format!("Served {} of {}, and passed {passed}", report.requests, count(report.recorded, "recorded request"))
}

/// Whether the provider completed any of the last `live` requests of the session `id`. The served ones always are.
fn provider_answered(app: &mut App, id: &str, live: u32) -> Result<bool> {
    let trace = app.store.find(id)?.read()?;
    let mut requests = trace.session().inferences.values().rev().take(live as usize);
    let is_answered = requests.any(|request| request.status == rollbook_trace::event::InferenceStatus::Completed);
    if !is_answered {
        sessions::warn(app, "the provider completed none of the requests that it got");
    }
    Ok(is_answered)
}
